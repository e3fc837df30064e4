// Where a run's leases and shared results are kept: in Redis for a worker, and in memory for a plan.
import { messageOf } from '../../infra/telemetry/message.ts';
import type { ClusterWorker } from '../pool/cluster-worker.ts';
import type { Lock } from '../pool/locks.ts';
import { NotSyncedError } from '../sdk/errors.ts';
import { isHeld, type NewResult, type Wanted } from '../store/leases/leases.ts';
import { readResult } from '../store/leases/shared-results.ts';
import { uniqueToken } from '../store/workqueue/scheduling.ts';

export interface Grant {
  state: 'held';
  id: string;
  /** Never rejects, and does nothing the second time. */
  release(result?: NewResult): Promise<void>;
}

export interface LeaseStore {
  /** All the leases or none, unless a result is kept under the first one's name. With `mayWait` a refused key queues. */
  acquire(
    wanted: Wanted[],
    mayWait: boolean,
  ): Promise<Grant | { state: 'busy'; name: string } | { state: 'ready'; result: string }>;
  read(name: string): Promise<string | undefined>;
  isHeld(id: string): Promise<boolean>;
}

function unsynced(error: unknown): never {
  throw new NotSyncedError(`Redis cannot tell of leases and shared results: ${messageOf(error)}`);
}

export function poolCommons({ workshop: { leases, store }, cluster }: ClusterWorker, lock: Lock): LeaseStore {
  return {
    async acquire(wanted, mayWait) {
      const waiter = { cluster: cluster.id, key: lock.held.key };
      const answer = await leases.acquire(lock, { waiter, mayWait, wanted }).catch(unsynced);
      if (answer.state !== 'held') return answer;
      lock.abortIfExpired();
      return { state: 'held', id: answer.hold.id, release: (result) => leases.release(answer.hold, result) };
    },
    read: (name) => readResult(store.board, name).catch(unsynced),
    isHeld: async (id) =>
      (await isHeld(store.board, id).catch(unsynced)) ?? unsynced('it has just lost data'),
  };
}

/** For runs that take turns in one process. Only the calls of one run can meet, and those wait for each other. */
export function localCommons(): LeaseStore {
  const holds = new Map<string, Wanted[]>();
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
