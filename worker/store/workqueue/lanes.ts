import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';
import { type OfferReply, parseOffers, type Ticket, uniqueToken } from './scheduling.ts';

/** One controller's keys in one cluster, counted. */
export interface LaneCounts {
  /** Waiting for room in a queue. */
  pending: number;
  queued: number;
  running: number;
  delayed: number;
  failing: number;
  /** Pending and queued keys, delays that have ended and locks that have expired. */
  due: number;
  /** A pass over every key is wanted or under way. */
  resyncing: boolean;
  /** Workers run more than one version, so that pass has to wait until one is left. */
  mixedVersions: boolean;
  /** How long the next of the queued keys has been due. Zero if none is queued. */
  waitedMs: number;
  /** Writes have been withheld, so every key is to run again once the cluster is active. */
  observed: boolean;
}

const markKeys = script<OfferReply[]>('workqueue/enqueue');

export interface Marking {
  controller: string;
  /** A cause is one word, for diagnosis. */
  keys: [key: string, cause: string][];
  list: 'fresh' | 'backlog';
  resync?: boolean;
  /** The commit up to which a stream's changes have now been mapped. */
  mapped?: { stream: string; batch: string };
}

export async function mark(shard: Keyspace, marking: Marking): Promise<Ticket[]> {
  const { controller, list, resync, mapped, keys } = marking;
  const [stream, batch] = [mapped?.stream ?? '', mapped?.batch ?? ''];
  return parseOffers(
    await markKeys(shard, uniqueToken(), controller, list, resync ? 1 : 0, stream, batch, keys.flat()),
  );
}

const defer = script<OfferReply[]>('workqueue/return-ticket');

/** Gives a ticket back, and has its namespace get none for a few seconds, so that the room goes to the others. */
export async function deferTicket(shard: Keyspace, { controller, key, ticket }: Ticket): Promise<Ticket[]> {
  return parseOffers(await defer(shard, uniqueToken(), controller, key, ticket, 1));
}

const resume = script<OfferReply[]>('workqueue/resume-namespace');

/** Ends the deferral of a key's namespace, if there is one. */
export async function resumeNamespace(shard: Keyspace, { controller, key }: Ticket): Promise<Ticket[]> {
  return parseOffers(await resume(shard, uniqueToken(), controller, key));
}

type CountsReply = [number, number, number, number, number, number, 0 | 1, 0 | 1, 0 | 1, number];

const count = script<[0 | 1, number, CountsReply[]]>('workqueue/count');

/** `watched` is false until a watcher has begun an epoch; no key can run before that. */
export async function countLanes(
  shard: Keyspace,
  controllers: string[],
): Promise<{ watched: boolean; heldMs: number; lanes: LaneCounts[] }> {
  const [watched, heldMs, replies] = await count(shard, controllers);
  const lanes = replies.map((reply) => {
    const [all, queued, running, delayed, failing, overdue, resyncing, observed, mixed, waitedMs] = reply;
    const pending = all - queued - running - delayed;
    return {
      pending,
      queued,
      running,
      delayed,
      failing,
      due: pending + queued + overdue,
      resyncing: !!resyncing,
      mixedVersions: !!mixed,
      waitedMs,
      observed: !!observed,
    };
  });
  return { watched: watched === 1, heldMs, lanes };
}
