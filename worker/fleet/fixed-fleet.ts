import type { Cluster, Fleet, Member, MemberChange, Registration, Registry } from '../model/cluster.ts';
import { memberOf, traitsOf } from './members.ts';

/** A fleet whose members are whatever its owner or a subclass puts in it. */
export class FixedFleet implements Fleet {
  registry: Registry | undefined;
  private readonly byId = new Map<string, Member>();
  private readonly listeners = new Set<(change: MemberChange) => void>();

  constructor(
    readonly home: Cluster,
    members: Member[] = [memberOf(home)],
    public view = memberOf(home).id,
  ) {
    for (const member of members) this.put(member);
  }

  members(): Member[] {
    return [...this.byId.values()];
  }

  member(id: string): Member | undefined {
    return this.byId.get(id);
  }

  registrations(): Registration[] {
    return this.members().map((member) => ({
      ...traitsOf(member),
      source: 'kubeconfig',
      server: member.client.server,
      member,
      problem: undefined,
    }));
  }

  unready(): string | undefined {
    return undefined;
  }

  subscribe(listener: (change: MemberChange) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  put(after: Member): void {
    const before = this.byId.get(after.id);
    this.byId.set(after.id, after);
    for (const listener of this.listeners) listener({ before, after });
  }

  drop(id: string): void {
    const before = this.byId.get(id);
    if (this.byId.delete(id)) for (const listener of this.listeners) listener({ before, after: undefined });
  }

  async close(): Promise<void> {
    const clients = new Set([this.home, ...this.members()].map(({ client }) => client));
    await Promise.all([...clients].map((client) => client.close()));
  }
}
