import type { Keyspace } from '../keyspace.ts';
import { pairs, script } from '../script.ts';
import { uniqueToken } from '../workqueue/scheduling.ts';
import { type Living, livingArgument } from './board.ts';

/** A job that one watcher does at a time: a stream, or a controller's resyncs. Its scripts check the token. */
export interface Duty {
  id: string;
  token: string;
  epoch: string;
}

/** The duties that a watcher can do, each with whether it is fit to. */
export type Abilities = Record<string, boolean>;

export interface Attendance {
  abilities: Abilities;
  /** Where the watcher works. Undefined for all namespaces. */
  namespaces?: readonly string[] | undefined;
  watchers: Living;
  /** The controllers whose resyncs it could make, each with the version that it would make them with. */
  resyncs?: { periodMs: number; versions: [controller: string, version: string][] };
}

export interface Roster {
  epoch: string;
  watchers: Map<string, Abilities>;
  /** The token of each duty that a live watcher holds. */
  holders: Map<string, string>;
  /** What this call did that the other watchers should hear of. */
  change: 'joined' | 'updated' | undefined;
  /** When the entry of a watcher that is not on the board runs out. */
  nextInMs: number | undefined;
  /** The controllers that are due for a resync, each with the number of the last one asked for. */
  resyncs: Map<string, string>;
}

const watcherOf = (token: string): string => token.split('/')[0]!;

const attend =
  script<[string, string[], string[], 'joined' | 'updated' | '', number, string[]]>('membership/join');

/**
 * Puts a watcher on a cluster's roster, takes the dead ones off, and begins an epoch if there is none. It retires
 * the streams that nobody on the roster has.
 */
export async function attendRoster(
  shard: Keyspace,
  watcher: string,
  attendance: Attendance,
): Promise<Roster> {
  const { abilities, namespaces, resyncs } = attendance;
  const entry = `${namespaces ? `${namespaces.join()},` : '*'} ${JSON.stringify(abilities)}`;
  const [epoch, live, held, change, nextInMs, due] = await attend(
    shard,
    [watcher, entry, uniqueToken(), livingArgument(attendance.watchers)],
    resyncs?.periodMs ?? 0,
    resyncs?.versions.flat() ?? [],
  );
  const watchers = new Map(pairs(live).map(([id, json]) => [id, JSON.parse(json) as Abilities]));
  return {
    epoch,
    watchers,
    holders: new Map(pairs(held).filter(([, token]) => watchers.has(watcherOf(token)))),
    change: change || undefined,
    nextInMs: nextInMs < 0 ? undefined : nextInMs,
    resyncs: new Map(pairs(due)),
  };
}

const claim = script<string | null>('membership/acquire');

/** Takes a duty that no live watcher holds, or that this one still holds under a token it has given up. */
export async function claimDuty(
  shard: Keyspace,
  watcher: string,
  id: string,
  ownToken = '',
): Promise<Duty | undefined> {
  const token = `${watcher}/${uniqueToken()}`;
  const epoch = await claim(shard, id, token, ownToken);
  return epoch ? { id, token, epoch } : undefined;
}

export function isHeldBy(watcher: string, token: string): boolean {
  return watcherOf(token) === watcher;
}

const release = script<null>('membership/release');

export async function releaseDuty(shard: Keyspace, duty: Duty): Promise<void> {
  await release(shard, duty.id, duty.token);
}

const leave = script<null>('membership/leave');

/** Frees every duty of a watcher at once. */
export async function leaveRoster(shard: Keyspace, watcher: string): Promise<void> {
  await leave(shard, watcher);
}

const end = script<null>('mirror/end-epoch');

/** Discards what is known of the cluster: every stream relists and every key runs. */
export async function endEpoch(shard: Keyspace, epoch: string): Promise<void> {
  await end(shard, epoch);
}

const identify = script<0 | 1>('mirror/identify');

/** Notes which cluster the data is of. False, and the end of the epoch, if it was of another. */
export async function isSameCluster(shard: Keyspace, epoch: string, uid: string): Promise<boolean> {
  return (await identify(shard, epoch, uid)) === 1;
}
