import { batched } from '../batched.ts';
import { type CountedRun, countsOf } from '../history/activity.ts';
import type { HistoryEntry } from '../history/run-history.ts';
import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';
import { type OfferReply, parseOffers, type Ticket, uniqueToken } from './scheduling.ts';

/** A write that the mirror has yet to show. For a deletion, `version` is the one that was deleted. */
export type Write = [stream: string, version: string, deletedKey?: string];

/** Why a key is failing. */
export interface Failure {
  count: number;
  message: string;
}

/** A key's lock, and what its run starts from. */
export interface Begun {
  token: string;
  epoch: string;
  waitedMs: number;
  cause: string;
  /** By stream, for those that are synced: the object with the key's name as JSON, or `''` if there is none. */
  objects: Map<string, string>;
  /** Writes of earlier runs that the mirror does not show yet. */
  unseen: Write[];
  /** What the previous run asked to keep. */
  memo: string;
  failures: number;
}

export interface Ending {
  /** Milliseconds until the key runs again, if it should without a change. */
  delay?: number;
  failure?: Failure;
  /** The run was interrupted, so its failures stand as they were. */
  interrupted?: boolean;
  writes: Write[];
  /** The versions that the run wrote and whose events would tell it nothing new. See `Trigger.versions`. */
  echoes: string[];
  memo: string;
  enqueue: [controller: string, key: string, cause: string][];
  history?: HistoryEntry;
}

type BeginReply = [string, number, string, (string | 0)[], string, string, string] | 0;

const beginAll = script<BeginReply[]>('workqueue/begin');

const begin = batched((shard, calls: string[][]) => beginAll(shard, ...calls));

/**
 * Trades a ticket for the key's lock, and reads the objects of that name in `streams`. Undefined if the ticket is
 * stale or reconciling is on hold.
 */
export async function beginRun(
  shard: Keyspace,
  offer: Ticket,
  streams: string[] = [],
): Promise<Begun | undefined> {
  const token = uniqueToken();
  const [replies, place] = await begin(shard, [
    token,
    offer.controller,
    offer.key,
    offer.ticket,
    streams.join(' '),
  ]);
  const reply = replies[place];
  if (!reply) return undefined;
  const [epoch, waitedMs, cause, found, written, memo, failure] = reply;
  const objects = new Map<string, string>();
  for (const [i, json] of found.entries()) if (json !== 0) objects.set(streams[i]!, json);
  return {
    token,
    epoch,
    waitedMs,
    cause,
    objects,
    unseen: written ? (JSON.parse(written) as { writes: Write[] }).writes : [],
    memo,
    failures: failure ? (JSON.parse(failure) as Failure).count : 0,
  };
}

const checkSeen = script<0 | 1>('mirror/meets');

export async function mirrorHasSeen(shard: Keyspace, writes: Write[]): Promise<boolean> {
  return (await checkSeen(shard, JSON.stringify(writes))) === 1;
}

const renew = script<(0 | 1)[]>('workqueue/renew');

export type HeldKey = Pick<Ticket, 'controller' | 'key'> & Pick<Begun, 'token' | 'epoch'>;

/** Extends locks, and says of each whether it is still held. */
export async function renewLocks(shard: Keyspace, locks: HeldKey[]): Promise<boolean[]> {
  const args = locks.flatMap(({ controller, key, token, epoch }) => [controller, key, token, epoch]);
  return (await renew(shard, args)).map(Boolean);
}

const finishAll = script<OfferReply[]>('workqueue/finish');

const finish = batched((shard, calls: { args: string[]; run: CountedRun | undefined }[]) => {
  const runs = calls.flatMap(({ run }) => run ?? []);
  const counts = runs.length > 0 ? countsOf(runs) : '';
  return finishAll(shard, uniqueToken(), counts, ...calls.map(({ args }) => args));
});

function counted({ record, sort }: HistoryEntry): CountedRun {
  const { waitedMs, durationMs, observed, writes, moreWrites } = record;
  return {
    waitedMs,
    durationMs,
    failed: sort === 'failed',
    writes: observed ? 0 : writes.length + moreWrites,
  };
}

function shownBy({ history, interrupted }: Ending): string {
  if (!history?.record.observed || interrupted) return '';
  const { writes, moreWrites } = history.record;
  return writes.length + moreWrites > 0 ? JSON.stringify({ writes, moreWrites }) : 'nothing';
}

/**
 * Releases the lock and schedules what follows. Safe to repeat, and to call with a lock that was lost. Of the runs
 * that finish together, the first gets the offers.
 */
export async function finishRun(shard: Keyspace, held: HeldKey, ending: Ending): Promise<Ticket[]> {
  const { delay, writes, failure, enqueue, history } = ending;
  const echoes = ending.echoes.join(' ');
  const args = [
    held.controller,
    held.key,
    held.token,
    delay === undefined ? '' : String(Math.ceil(delay)),
    echoes,
    writes.length > 0 ? JSON.stringify({ epoch: held.epoch, echoes, writes }) : '',
    ending.memo,
    ending.interrupted ? 'unchanged' : failure ? JSON.stringify(failure) : '',
    history?.sort ?? '',
    history?.likeness ?? '-',
    history ? JSON.stringify(history.record) : '',
    shownBy(ending),
    String(enqueue.length),
    ...enqueue.flat(),
  ];
  const [offers, place] = await finish(shard, { args, run: history && counted(history) });
  return place === 0 ? parseOffers(offers) : [];
}

const reissue = script<OfferReply[]>('workqueue/return-ticket');

/** Gives back a ticket that this worker will not use. */
export async function returnTicket(shard: Keyspace, offer: Ticket): Promise<Ticket[]> {
  return parseOffers(await reissue(shard, uniqueToken(), offer.controller, offer.key, offer.ticket, 0));
}

const hold = script<null>('workqueue/hold');

/** Has no ticket of the cluster given or repeated for `ms`. Zero ends a hold. */
export async function holdCluster(shard: Keyspace, ms: number): Promise<void> {
  await hold(shard, ms);
}
