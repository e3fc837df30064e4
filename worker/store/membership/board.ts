import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';
import { uniqueToken } from '../workqueue/scheduling.ts';

/** What the board's shard has in place of a cluster's id. No member's id is without a dot. */
export const BOARD = 'fleet';

export type ProcessRole = 'watcher' | 'worker';

export interface LiveProcesses {
  watchers: string[];
  workers: string[];
}

export interface Beat {
  role: ProcessRole;
  id: string;
  lifeMs: number;
  /** The `time` of the last answer. Without it no notice is read. */
  since: number | undefined;
  /** Clusters that the watchers should look at. */
  notices: string[];
}

export interface BoardState extends LiveProcesses {
  /** Changes when Redis may have lost writes. */
  epoch: string;
  time: number;
  /** The process was not counted as alive until now. */
  isNew: boolean;
  /** The board is old enough for every live process to be on it. */
  isComplete: boolean;
  notices: string[];
}

function byRole(entries: string[]): LiveProcesses {
  const of = (role: ProcessRole): string[] =>
    entries.filter((entry) => entry.startsWith(role)).map((entry) => entry.slice(role.length + 1));
  return { watchers: of('watcher'), workers: of('worker') };
}

const beat = script<[string, number, 0 | 1, 0 | 1, string[], string[]]>('membership/heartbeat');

/** Keeps a process alive for every cluster at once, and trades notices with the others. */
export async function beatOnBoard(
  board: Keyspace,
  { role, id, lifeMs, since, notices }: Beat,
): Promise<BoardState> {
  const args = [`${role} ${id}`, lifeMs, uniqueToken(), since ?? '', notices];
  const [epoch, time, isNew, isComplete, live, news] = await beat(board, ...args);
  return { ...byRole(live), epoch, time, isNew: isNew === 1, isComplete: isComplete === 1, notices: news };
}

const leave = script<null>('membership/end-heartbeat');

export async function leaveBoard(board: Keyspace, role: ProcessRole, id: string): Promise<void> {
  await leave(board, `${role} ${id}`);
}

const notify = script<null>('membership/wake-up');

/** Has the watchers look at a cluster soon. Losing a notice only delays that. */
export async function postNotice(board: Keyspace, cluster: string): Promise<void> {
  await notify(board, cluster);
}

const live = script<string[]>('membership/live');

export async function liveProcesses(board: Keyspace): Promise<LiveProcesses> {
  return byRole(await live(board));
}

/** The ids of the live processes of one role, or undefined while the board cannot tell. */
export type Living = readonly string[] | undefined;

export function livingArgument(living: Living): string {
  return living ? ` ${living.join(' ')} ` : '*';
}

const publish = script<null>('membership/publish-coverage');

/** Stores what a watcher follows, and removes what dead ones have left. */
export async function publishCoverage(
  board: Keyspace,
  watcher: string,
  digest: string,
  json: string,
): Promise<void> {
  await publish(board, watcher, digest, json);
}

export interface StoredCoverage {
  /** The live watchers, and how many of them have published. */
  watchers: number;
  published: number;
  /** Changes when `documents` would. */
  revision: string;
  /** Those of the live watchers, or else the last that were published. Empty if the caller has this revision. */
  documents: string[];
}

const read = script<[number, number, string, string[]]>('membership/read-coverage');

export async function readCoverage(board: Keyspace, knownRevision = ''): Promise<StoredCoverage> {
  const [watchers, published, revision, documents] = await read(board, knownRevision);
  return { watchers, published, revision, documents };
}
