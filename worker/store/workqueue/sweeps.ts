import type { ViewAge } from '../../model/cluster.ts';
import type { Keyspace } from '../keyspace.ts';
import { type Living, livingArgument } from '../membership/board.ts';
import { script } from '../script.ts';
import { type OfferReply, parseOffers, type Ticket, uniqueToken } from './scheduling.ts';

export interface Sweep {
  /** The enabled controllers. A worker gives the `version` of each that it runs. */
  lanes: { controller: string; version?: string }[];
  mode: 'active' | 'paused' | 'observe';
  /** A digest of what else the registration says that bears on a run. */
  terms?: string;
  /** Other clusters use the same queues. */
  shared?: boolean;
  /** Default: it is all current. */
  age?: ViewAge;
  /** The worker that sweeps. */
  worker?: string;
  workers: Living;
  /** Repeats every outstanding offer now, since some may have been declined. */
  repeatOffers?: boolean;
}

export interface Swept {
  offers: Ticket[];
  /** Undefined where no watcher has begun one. Nothing was done then, and no version announced. */
  epoch: string | undefined;
  /** When time next makes something due, if it does. */
  nextInMs: number | undefined;
  /** It asked for a resync, which only a watcher can make. */
  wantsResync: boolean;
  /** Another process has learnt otherwise of the registration since, and the sweep went by that. */
  isOverruled: boolean;
}

const sweepLanes = script<[string, number, 0 | 1, OfferReply[], 0 | 1]>('workqueue/sweep');

/**
 * Does what time has made due: reclaims expired locks, ends delays, and repeats offers that nobody took, in case
 * their jobs were lost. Untaken keys of a namespace that no watcher works in are dropped. It also copies the
 * cluster's mode into Redis, unless a newer one is there.
 */
export async function sweepCluster(shard: Keyspace, sweep: Sweep): Promise<Swept> {
  const { lanes, mode, terms = '', shared, age, worker = '', workers, repeatOffers } = sweep;
  const [epoch, nextInMs, wantsResync, offers, isOverruled] = await sweepLanes(
    shard,
    uniqueToken(),
    `${mode} ${terms}`,
    Math.ceil(age?.registrationMs ?? 0),
    shared ? 'several' : 'one',
    Math.ceil(age?.sizeMs ?? 0),
    [worker, livingArgument(workers), repeatOffers ? '1' : ''],
    lanes.flatMap(({ controller, version = '' }) => [controller, version]),
  );
  return {
    offers: parseOffers(offers),
    epoch: epoch || undefined,
    nextInMs: nextInMs < 0 ? undefined : nextInMs,
    wantsResync: wantsResync === 1,
    isOverruled: isOverruled === 1,
  };
}

const close = script<0 | 1>('workqueue/close-lanes');

/**
 * Empties the lanes of disabled controllers, and has every key run should one be enabled again. Running keys keep
 * their locks: while there are any it resolves to true, and is to be called again.
 */
export async function closeLanes(shard: Keyspace, controllers: string[]): Promise<boolean> {
  return (await close(shard, controllers)) === 1;
}
