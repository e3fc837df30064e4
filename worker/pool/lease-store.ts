// A run's leases and shared results as a worker keeps them, in Redis.
import { messageOf } from '../../infra/telemetry/message.ts';
import type { LeaseStore } from '../reconcile/commons.ts';
import { NotSyncedError } from '../sdk/errors.ts';
import type { ClusterWorker } from './cluster-worker.ts';
import type { Lock } from './locks.ts';

function unsynced(error: unknown): never {
  throw new NotSyncedError(`Redis cannot tell of leases and shared results: ${messageOf(error)}`);
}

export function poolLeaseStore(
  { workshop: { leases, store }, cluster }: ClusterWorker,
  lock: Lock,
): LeaseStore {
  return {
    async acquire(wanted, mayWait) {
      const waiter = { cluster: cluster.id, key: lock.held.key };
      const answer = await leases.acquire(lock, { waiter, mayWait, wanted }).catch(unsynced);
      if (answer.state !== 'held') return answer;
      lock.abortIfExpired();
      return { state: 'held', id: answer.hold.id, release: (result) => leases.release(answer.hold, result) };
    },
    read: (name) => store.leases.readResult(name).catch(unsynced),
    isHeld: async (id) =>
      (await store.leases.isHeld(id).catch(unsynced)) ?? unsynced('it has just lost data'),
  };
}
