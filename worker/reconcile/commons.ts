import type { LeaseRequest, NewResult } from '../model/leases.ts';
import { uniqueToken } from '../model/token.ts';

export interface LeaseGrant {
  state: 'held';
  id: string;
  /** Never rejects, and does nothing the second time. */
  release(result?: NewResult): Promise<void>;
}

/** Where leases and shared results are kept: in Redis for a worker, and in memory for a plan. */
export interface LeaseStore {
  /** Takes all the leases or none, unless a result is kept under the first one's name. With `mayWait`, a key queues. */
  acquire(
    wanted: LeaseRequest[],
    mayWait: boolean,
  ): Promise<LeaseGrant | { state: 'busy'; name: string } | { state: 'ready'; result: string }>;
  read(name: string): Promise<string | undefined>;
  isHeld(id: string): Promise<boolean>;
}

/** For runs that go one at a time. Only calls of the same run can then compete, so no key ever has to queue. */
export function localCommons(): LeaseStore {
  const holds = new Map<string, LeaseRequest[]>();
  const results = new Map<string, { text: string; endsAt: number }>();
  const holders = (name: string): number =>
    [...holds.values()].flat().filter((its) => its.name === name).length;
  function read(name: string): string | undefined {
    const result = results.get(name);
    return result && result.endsAt > performance.now() ? result.text : undefined;
  }
  return {
    async acquire(wanted) {
      const { name } = wanted[0]!;
      const kept = read(name);
      if (kept !== undefined) return { state: 'ready', result: kept };
      const full = wanted.find((lease) => holders(lease.name) >= lease.limit);
      if (full) return { state: 'busy', name: full.name };
      const id = uniqueToken();
      holds.set(id, wanted);
      return {
        state: 'held',
        id,
        async release(result) {
          if (!holds.delete(id) || !result) return;
          results.set(name, { text: result.text, endsAt: performance.now() + result.ttl });
        },
      };
    },
    read: async (name) => read(name),
    isHeld: async (id) => holds.has(id),
  };
}
