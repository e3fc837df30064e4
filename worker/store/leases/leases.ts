// Pool-wide leases and shared results. They live on the board, whose epoch tells when Redis may have lost holders.
import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';
import { type OfferReply, parseOffers, type Ticket, uniqueToken } from '../workqueue/scheduling.ts';
import { RESULT_OVERHEAD_BYTES } from './shared-results.ts';

/** A lease's name is `CONTROLLER:DIGEST`. */
export interface Wanted {
  name: string;
  limit: number;
}

/** A key of the lease's controller. */
export interface Waiter {
  /** A member's id. */
  cluster: string;
  key: string;
}

/** A waiter that should run again. */
export interface Call extends Waiter {
  name: string;
}

/** What every script on leases answers. Whoever gets a call must deliver it. */
export interface Upkeep {
  calls: Call[];
  /** Some key waits, so someone must go on looking. */
  isContended: boolean;
}

type UpkeepReply = [calls: string[], isContended: 0 | 1];

const waiterText = ({ cluster, key }: Waiter): string => `${encodeURIComponent(cluster)} ${key}`;

function parseUpkeep([calls, isContended]: UpkeepReply): Upkeep {
  return {
    isContended: isContended === 1,
    calls: calls.map((text) => {
      const [, name, cluster, key] = /^(\S+) (\S+) (.*)$/s.exec(text)!;
      return { name: name!, cluster: decodeURIComponent(cluster!), key: key! };
    }),
  };
}

const acquire = script<[state: 'held' | 'busy' | 'ready', detail: string, UpkeepReply]>('leases/acquire');

export type Answer =
  { state: 'held'; epoch: string } | { state: 'busy'; name: string } | { state: 'ready'; result: string };

/** Takes all the leases or none, unless a result is kept under the first one's name. */
export async function acquireLeases(
  board: Keyspace,
  request: { id: string; waiter: Waiter; mayWait: boolean; wanted: Wanted[] },
): Promise<[Answer, Upkeep]> {
  const { id, waiter, mayWait, wanted } = request;
  const leases = wanted.flatMap(({ name, limit }) => [name, String(limit)]);
  const [state, detail, upkeep] = await acquire(board, id, waiterText(waiter), mayWait ? 1 : 0, leases);
  const answer: Answer =
    state === 'held'
      ? { state, epoch: detail }
      : state === 'busy'
        ? { state, name: detail }
        : { state, result: detail };
  return [answer, parseUpkeep(upkeep)];
}

/** The leases that were taken together. */
export interface HeldLeases {
  id: string;
  epoch: string;
  names: string[];
}

const renew = script<[(0 | 1)[], UpkeepReply]>('leases/renew');

/**
 * Extends leases, and says of each whether it has been held without a break. One that was lost is entered again all
 * the same, so that nobody is let in while its work winds down.
 */
export async function renewLeases(board: Keyspace, held: HeldLeases[]): Promise<[boolean[], Upkeep]> {
  const args = held.flatMap(({ id, epoch, names }) => [id, epoch, names.join(' ')]);
  const [kept, upkeep] = await renew(board, args);
  return [kept.map(Boolean), parseUpkeep(upkeep)];
}

/** What to keep under the name of the first lease. */
export interface NewResult {
  text: string;
  ttl: number;
  /** For all the results of its controller. */
  maxBytes: number;
}

const release = script<UpkeepReply>('leases/release');

export async function releaseLeases(board: Keyspace, held: HeldLeases, result?: NewResult): Promise<Upkeep> {
  const { text = '', ttl = 0, maxBytes = 0 } = result ?? {};
  return parseUpkeep(
    await release(
      board,
      held.id,
      held.epoch,
      text,
      text.length + RESULT_OVERHEAD_BYTES,
      ttl,
      maxBytes,
      held.names,
    ),
  );
}

const settle = script<UpkeepReply>('leases/end-calls');

/** Ends calls. A waiter that is not coming also gives up its turn and its place in the line. */
export async function settleCalls(board: Keyspace, calls: [Call, isComing: boolean][]): Promise<Upkeep> {
  const args = calls.flatMap(([call, isComing]) => [call.name, waiterText(call), isComing ? '1' : '0']);
  return parseUpkeep(await settle(board, args));
}

const check = script<-1 | 0 | 1>('leases/is-held');

/** Undefined just after a loss of data, when a live holder may have yet to renew. */
export async function isHeld(board: Keyspace, id: string): Promise<boolean | undefined> {
  const reply = await check(board, id);
  return reply === -1 ? undefined : reply === 1;
}

const wake = script<[(0 | 1)[], OfferReply[]]>('workqueue/enqueue-called');

/** Has one cluster's called keys run, and says of each whether it can do so now. */
export async function wakeKeys(cluster: Keyspace, calls: Call[]): Promise<[boolean[], Ticket[]]> {
  const keys = calls.flatMap(({ name, key }) => [name.slice(0, name.indexOf(':')), key]);
  const [coming, offers] = await wake(cluster, uniqueToken(), keys);
  return [coming.map(Boolean), parseOffers(offers)];
}
