import { pause } from '../../infra/primitives/waiting.ts';
import type { Cluster, Fleet, Member, MemberChange } from '../model/cluster.ts';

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

/** Waits until the registrations are known. Throws with the reason after `ms`, or once the signal aborts. */
export async function whenKnown(fleet: Fleet, ms: number, signal?: AbortSignal): Promise<void> {
  const deadline = performance.now() + ms;
  for (let reason = fleet.unready(); reason; reason = fleet.unready()) {
    if (signal?.aborted || performance.now() >= deadline)
      throw new Error(`The fleet is not known: ${reason}`);
    await pause(10, signal);
  }
}

/** The current members, and those who follow their changes. */
export class MemberSet {
  private readonly byId = new Map<string, Member>();
  private readonly listeners = new Set<(change: MemberChange) => void>();

  members(): Member[] {
    return [...this.byId.values()];
  }

  member(id: string): Member | undefined {
    return this.byId.get(id);
  }

  subscribe(listener: (change: MemberChange) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  put(after: Member): void {
    const before = this.byId.get(after.id);
    this.byId.set(after.id, after);
    this.announce({ before, after });
  }

  drop(id: string): void {
    const before = this.byId.get(id);
    if (this.byId.delete(id)) this.announce({ before, after: undefined });
  }

  private announce(change: MemberChange): void {
    for (const listener of this.listeners) listener(change);
  }
}
