import type { Severity } from '../../sdk/severity.ts';
import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';
import { COUNTERS, type Listed, parseList, rankBelow, type SubjectRecord } from './findings.ts';

/** Occurrences are counted in this many of a lane's lists, so that a count is cheap whatever the id. */
const LISTS_COUNTED = 100;

export type Counts = SubjectRecord['counts'];

/** Why a lane's findings may be missing or old. */
export type Gap = 'unwatched' | 'unlisted' | 'broken' | 'unrun' | 'failing';

export interface Published extends SubjectRecord {
  key: string;
  /** In epoch milliseconds. */
  changedAt: number;
}

const storeOf = ({ base }: Keyspace, controller: string): string => `${base}lane:${controller}:findings:`;
/** As Lua does it, which knows only ASCII. */
const upperCase = (id: string): string => id.replace(/[a-z]+/g, (letters) => letters.toUpperCase());

function parsePublished(key: string, value: string): Published {
  const space = value.indexOf(' ');
  const record = JSON.parse(value.slice(space + 1)) as SubjectRecord;
  return { ...record, key, changedAt: Number(value.slice(0, space)) };
}

const count = script<[counts: (string | null)[], gap: Gap | '', problem: string][]>('findings/count');

/** Each lane's counts, in one namespace or in all, and whether they are the whole truth. */
export async function countFindings(
  shard: Keyspace,
  lanes: { controller: string; streams: string[] }[],
  namespace = '*',
): Promise<{ counts: Counts; gap: Gap | undefined; problem: string }[]> {
  const args = lanes.flatMap(({ controller, streams }) => [controller, streams.join(' ')]);
  return (await count(shard, namespace, COUNTERS.join(' '), args)).map(([values, gap, problem]) => ({
    counts: Object.fromEntries(COUNTERS.map((counter, i) => [counter, Number(values[i])])) as Counts,
    gap: gap || undefined,
    problem,
  }));
}

export interface Ranked {
  rank: string;
  key: string;
}

/** A lane's subjects that are not clean, worst first. */
export class Ranking {
  private readonly shard: Keyspace;
  private readonly store: string;
  private readonly prefix: string;
  private readonly end: string;

  constructor(
    shard: Keyspace,
    controller: string,
    only: { namespace?: string | undefined; severity?: Severity | undefined; failed?: boolean },
  ) {
    this.shard = shard;
    this.store = storeOf(shard, controller);
    this.prefix = `${only.failed ? 'failed' : 'all'}\t${only.namespace ?? '*'}\t`;
    this.end = `(${this.prefix}${only.severity ? rankBelow(only.severity) : ':'}`;
  }

  size(): Promise<number> {
    return this.shard.redis.zlexcount(`${this.store}order`, `[${this.prefix}`, this.end);
  }

  /** Those after a place. `first` and `last` stand for the two ends of a rank. */
  async after(rank: string, key: 'first' | 'last' | { key: string }, limit: number): Promise<Ranked[]> {
    const rest = key === 'first' ? '' : key === 'last' ? '\n' : `\t${key.key}`;
    const start = `(${this.prefix}${rank}${rest}`;
    const entries = await this.shard.redis.zrangebylex(
      `${this.store}order`,
      start,
      this.end,
      'LIMIT',
      0,
      limit,
    );
    return entries.map((entry) => {
      const tab = entry.indexOf('\t', this.prefix.length);
      return { rank: entry.slice(this.prefix.length, tab), key: entry.slice(tab + 1) };
    });
  }

  /** Undefined if its findings have gone meanwhile. */
  async published(key: string): Promise<Published | undefined> {
    const value = await this.shard.redis.hget(`${this.store}subjects`, key);
    return value === null ? undefined : parsePublished(key, value);
  }
}

const subject = script<[key: string, value: string, lists: string[]][]>('findings/read-subject');

/** What a controller has published about a subject, with the list of each part. */
export async function readSubject(
  shard: Keyspace,
  controller: string,
  { kind, namespace, name }: SubjectRecord['subject'],
): Promise<(Published & { lists: Listed[][] })[]> {
  const replies = await subject(shard, controller, [kind, namespace, name].join('\t'));
  return replies.map(([key, value, lists]) => ({
    ...parsePublished(key, value),
    lists: lists.map(parseList),
  }));
}

const countUsers = script<number>('findings/count-occurrences');

/** How often an id occurs in a lane: once for each key and list that has it. If not exact, it is at least that. */
export async function countOccurrences(
  shard: Keyspace,
  controller: string,
  id: string,
): Promise<{ total: number; exact: boolean }> {
  const word = upperCase(id);
  const lists = await shard.redis.zlexcount(`${storeOf(shard, controller)}ids`, `[${word}\t`, `(${word}\n`);
  if (lists === 0) return { total: 0, exact: true };
  // Each list that is not counted has a key at least.
  const uncounted = Math.max(0, lists - LISTS_COUNTED);
  return {
    total: (await countUsers(shard, controller, word, LISTS_COUNTED)) + uncounted,
    exact: uncounted === 0,
  };
}

const occurrences =
  script<[list: string, key: string, value: string, lines: string][]>('findings/read-occurrences');

/** A key with a list that has the id. */
export interface Occurrence extends Published {
  list: string;
  /** Those of the list that have the id. */
  findings: Listed[];
}

/** Where an id occurs in a lane, by list and key. */
export async function readOccurrences(
  shard: Keyspace,
  controller: string,
  id: string,
  after: Pick<Occurrence, 'list' | 'key'> | undefined,
  limit: number,
): Promise<Occurrence[]> {
  const replies = await occurrences(
    shard,
    controller,
    upperCase(id),
    after?.list ?? '',
    after?.key ?? '',
    limit,
  );
  return replies.map(([list, key, value, lines]) => ({
    ...parsePublished(key, value),
    list,
    findings: parseList(lines),
  }));
}
