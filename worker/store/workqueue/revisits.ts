import type { Keyspace } from '../keyspace.ts';
import { type Script, script } from '../script.ts';
import { type OfferReply, parseOffers, type Ticket, uniqueToken } from './scheduling.ts';

type Page = [cursor: string, offers: OfferReply[]];

async function* scan(
  run: Script<Page>,
  shard: Keyspace,
  controller: string,
  ...args: string[]
): AsyncGenerator<Ticket[]> {
  let cursor = '0';
  do {
    const [next, offers] = await run(shard, uniqueToken(), controller, cursor, args);
    yield parseOffers(offers);
    cursor = next;
  } while (cursor !== '0');
}

const markRunning = script<null>('workqueue/enqueue-running');

const markUnseen = script<Page>('workqueue/enqueue-unmet');

/**
 * Marks the keys that may have written to a stream since its checkpoint. A relist cannot see a child that was created
 * and deleted while nobody watched. Running keys come first, since a run's writes are recorded as it ends.
 */
export async function* markRecentWriters(
  shard: Keyspace,
  controller: string,
  stream: string,
): AsyncGenerator<Ticket[]> {
  await markRunning(shard, controller);
  yield* scan(markUnseen, shard, controller, stream);
}

const markEach = script<Page>('workqueue/enqueue-each');

const forgetSeen = script<Page>('workqueue/forget-met');

/** Clears what runs have left for keys that no object leads to any more. One more run removes a failure or a memo. */
export async function* tidyLane(shard: Keyspace, controller: string): AsyncGenerator<Ticket[]> {
  yield* scan(forgetSeen, shard, controller);
  yield* scan(markEach, shard, controller, 'failures', 'backlog', 'resync');
  yield* scan(markEach, shard, controller, 'carried', 'backlog', 'resync');
  yield* scan(markEach, shard, controller, 'observed', 'backlog', 'resync');
}

const checkFindings = script<Page>('workqueue/enqueue-publishers');

/** Drops the findings of objects that went unseen, and has every key that had findings run, so that it can withdraw them. */
export function tidyFindings(shard: Keyspace, controller: string): AsyncGenerator<Ticket[]> {
  return scan(checkFindings, shard, controller);
}

/** Marks every key whose last run failed. */
export function markFailing(shard: Keyspace, controller: string, cause: string): AsyncGenerator<Ticket[]> {
  return scan(markEach, shard, controller, 'failures', 'fresh', cause);
}
