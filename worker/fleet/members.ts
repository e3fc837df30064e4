// The fleet without a hub: a set of members, and the subscribers who are told of each change to it. Every process loads
// this module, so it imports nothing that only a hub needs.

import { pause } from '../../infra/primitives/waiting.ts';
import type {
  Cluster,
  ClusterTraits,
  Fleet,
  Member,
  MemberChange,
  Registration,
  Registry,
} from '../model/cluster.ts';

/** A fleet whose members are whatever its owner or a subclass puts in it. */
export class SimpleFleet implements Fleet {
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

const DEFAULT_TENANT = 'longshore-system';

/** A kubeconfig's cluster as a member: active, and with every controller enabled unless `rest` says otherwise. */
export function memberOf(cluster: Cluster, rest: Partial<Member> = {}): Member {
  const { name, client, namespaces } = cluster;
  return {
    name,
    client,
    namespaces,
    id: `${name}.${client.identity}`,
    ref: { tenant: DEFAULT_TENANT, name },
    labels: {},
    mode: 'active',
    isHub: false,
    runs: () => true,
    grants: [],
    ...rest,
  };
}

/** Copies the traits and nothing else, so that no other field of the argument reaches a member or the API. */
export function traitsOf(from: Omit<ClusterTraits, 'namespaces'> & Partial<ClusterTraits>): ClusterTraits {
  const { ref, labels, namespaces, mode, grants } = from;
  return { ref, labels, namespaces, mode, grants };
}

/** Waits until the registrations are known. Throws with the reason after `ms`, or once the signal aborts. */
export async function whenKnown(fleet: Fleet, ms: number, signal?: AbortSignal): Promise<void> {
  const reason = await waitWhile(() => fleet.unready(), ms, signal);
  if (reason) throw new Error(`The fleet is not known: ${reason}`);
}

/** Polls until there is no reason to wait. Gives the last reason after `ms`, or once the signal aborts. */
export async function waitWhile(
  reasonToWait: () => string | false | undefined,
  ms: number,
  signal?: AbortSignal,
): Promise<string | undefined> {
  const deadline = performance.now() + ms;
  for (let reason = reasonToWait(); reason; reason = reasonToWait()) {
    if (signal?.aborted || performance.now() >= deadline) return reason;
    await pause(10, signal);
  }
  return undefined;
}
