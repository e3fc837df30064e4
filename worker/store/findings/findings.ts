// The findings that one cluster's keys have published, such as CVEs and failed checks. They are indexed as they are
// written, so that a read of a whole fleet costs little for each cluster. ../lua/findings.lua has the indexes.
import { throwUnreachable } from '../../../infra/redis/outage-log.ts';
import {
  BUILT_IN_MARK,
  type FindingsChange,
  isCut,
  type ListedFinding,
  parseList,
  type PreparedFindings,
} from '../../model/findings.ts';
import { SEVERITIES, type Severity, sumTotals } from '../../sdk/severity.ts';
import type { Keyspace } from '../keyspace.ts';
import { batched, pairs, script } from '../script.ts';
import type { HeldKey } from '../workqueue/workqueue.ts';

/** The most findings in all of a lane's distinct lists. Past it, a part is stored with its totals and no list. */
const MAX_LISTED_IN_LANE = 250_000;
/** Occurrences are counted in this many of a lane's lists, so that a count is cheap whatever the id. */
const LISTS_COUNTED = 100;
/** What a lane counts, in all and for each namespace. The last five count subjects. */
const COUNTERS = [...SEVERITIES, 'subjects', 'failed', 'pending', 'uncovered', 'cut'] as const;
/** A rank has this many digits for each severity. They count down, so that the worst subject sorts first. */
const RANK_DIGITS = 6;
const RANK_MOST = 10 ** RANK_DIGITS - 1;
/** One script of a search goes through this many subjects, since Redis runs nothing else meanwhile. */
const SEARCHED_AT_ONCE = 2000;

export type Counters = Record<(typeof COUNTERS)[number], number>;

/** The counts of all subjects, and those of the built-in ones among them. */
export interface FindingsCounts extends Counters {
  builtIn: Counters;
}

/** Why a lane's findings may be missing or old. */
export type FindingsGap = 'unwatched' | 'unlisted' | 'broken' | 'unrun' | 'failing';

/** What is stored for a key. */
interface SubjectRecord extends Omit<PreparedFindings, 'lists'> {
  counts: Counters;
  /** Empty for a subject that is clean. */
  rank: string;
}

export interface PublishedFindings extends SubjectRecord {
  key: string;
  /** In epoch milliseconds. */
  changedAt: number;
}

/** A key with a list that has a certain id. */
export interface Occurrence extends PublishedFindings {
  list: string;
  /** Those of the list that have the id. */
  findings: ListedFinding[];
}

export interface RankingFilter {
  namespace?: string | undefined;
  /** The built-in subjects, in place of all others. */
  builtIn?: boolean | undefined;
  /** Only subjects with a finding of this severity or a worse one. */
  severity?: Severity | undefined;
  /** Only subjects with a part whose scan failed, or that is not covered. */
  only?: 'failed' | 'uncovered' | undefined;
}

export interface OccurrenceFilter {
  /** That of the keys. */
  namespace?: string | undefined;
  /** Default: true. */
  withBuiltIn?: boolean;
}

export interface RankedKey {
  rank: string;
  key: string;
}

type KeyBound = 'first' | 'last' | { key: string };

/** Some of a lane's subjects, worst first. */
export interface Ranking {
  size(): Promise<number>;
  /** The keys that follow one key of a rank. `first` starts before all keys of that rank, and `last` after them. */
  after(rank: string, key: KeyBound, limit: number): Promise<RankedKey[]>;
  /** Undefined if the key's findings have gone meanwhile. */
  published(key: string): Promise<PublishedFindings | undefined>;
}

const scripts = {
  publish: script<(string[] | 'full' | 0)[]>('findings/publish'),
  forgetUnused: script('findings/forget-unused'),
  count: script<[counts: (string | null)[], gap: FindingsGap | '', problem: string][]>('findings/count'),
  search: script<[last: string, found: string[]]>('findings/search'),
  readSubject: script<[key: string, value: string, lists: string[]][]>('findings/read-subject'),
  countOccurrences: script<[keys: number, uncountedLists: number]>('findings/count-occurrences'),
  readOccurrences:
    script<[list: string, key: string, value: string, lines: string][]>('findings/read-occurrences'),
};

/** Changes only ASCII letters, to agree with the ids that Lua's `string.upper` has indexed. */
const upperCase = (id: string): string => id.replace(/[a-z]+/g, (letters) => letters.toUpperCase());

const lowerCase = (text: string): string => text.replace(/[A-Z]+/g, (letters) => letters.toLowerCase());

const argsOf = ({ namespace, withBuiltIn = true }: OccurrenceFilter): string[] => [
  namespace ? `${namespace}/` : '',
  withBuiltIn ? '1' : '0',
];

const countersOf = (valueAt: (place: number) => number): Counters =>
  Object.fromEntries(COUNTERS.map((counter, place) => [counter, valueAt(place)])) as Counters;

export const withoutBuiltIn = (counts: FindingsCounts): Counters =>
  countersOf((place) => counts[COUNTERS[place]!] - counts.builtIn[COUNTERS[place]!]);

/** How the entries of one sort in a lane's order start, and where those end that pass a filter. */
function rangeOf(sort: string, filter: RankingFilter): { prefix: string; end: string } {
  const { namespace = '*', builtIn, severity } = filter;
  const prefix = `${sort}\t${builtIn ? BUILT_IN_MARK : ''}${namespace}\t`;
  // A rank that starts with nines has no finding of those severities, and a colon sorts after every digit.
  const end = `(${prefix}${severity ? '9'.repeat(RANK_DIGITS * (SEVERITIES.indexOf(severity) + 1)) : ':'}`;
  return { prefix, end };
}

/** The text after which the wanted `RANK KEY` entries sort. */
const placeAfter = (rank: string, key: KeyBound): string =>
  rank + (key === 'first' ? '' : key === 'last' ? '\n' : `\t${key.key}`);

function recordText({ lists: _lists, ...record }: PreparedFindings): string {
  const { parts } = record;
  const totals = sumTotals(parts.map((part) => part.totals));
  const failed = Number(parts.some(({ error }) => error));
  const pending = Number(parts.some((part) => part.pending));
  const uncovered = Number(parts.some((part) => part.uncovered));
  const digits = SEVERITIES.map((severity) =>
    String(RANK_MOST - Math.min(totals[severity], RANK_MOST)).padStart(RANK_DIGITS, '0'),
  );
  const isClean =
    failed + pending + uncovered === 0 && SEVERITIES.every((severity) => totals[severity] === 0);
  const counts = { ...totals, subjects: 1, failed, pending, uncovered, cut: Number(parts.some(isCut)) };
  const rank = isClean ? '' : `${digits.join('')}${1 - failed}`;
  return JSON.stringify({ ...record, counts, rank } satisfies SubjectRecord);
}

function parsePublished(key: string, value: string): PublishedFindings {
  const space = value.indexOf(' ');
  const record = JSON.parse(value.slice(space + 1)) as SubjectRecord;
  return { ...record, key, changedAt: Number(value.slice(0, space)) };
}

export class Findings {
  private readonly publishTogether = batched((calls: string[][]) => scripts.publish(this.keyspace, ...calls));

  constructor(private readonly keyspace: Keyspace) {}

  /** Changes a key's findings, if its lock is still held. A list is sent only if Redis lacks it. It is safe to repeat. */
  async publish(
    { controller, key, token, epoch }: HeldKey,
    change: FindingsChange,
    maxListed = MAX_LISTED_IN_LANE,
  ): Promise<void> {
    const head = (text: string): string[] => [controller, key, token, epoch, text, String(maxListed)];
    const text = typeof change === 'string' ? change : recordText(change);
    let reply = await this.publishTogether([...head(text), '0']);
    if (typeof change === 'string') return;
    // Another key can free a list between two calls, so more may be asked for. Lists go alone, to keep scripts short.
    const lists: string[] = [];
    while (Array.isArray(reply)) {
      lists.push(...reply.flatMap((digest) => [digest, change.lists.get(digest)!]));
      reply = (await scripts.publish(this.keyspace, head(text), lists.length / 2, lists))[0]!;
    }
    if (reply !== 'full') return;
    const parts = change.parts.map((part) => ({ ...part, list: '', listed: 0 }));
    // The totals are stored without their version, so that the next run tries again to list them.
    await this.publishTogether([...head(recordText({ ...change, parts, version: undefined })), '0']);
  }

  /** What a key has published, without its lists. */
  async published(controller: string, key: string): Promise<PublishedFindings | undefined> {
    const value = await this.keyspace.redis
      .hget(this.redisKey(controller, 'subjects'), key)
      .catch(throwUnreachable);
    return value === null ? undefined : parsePublished(key, value);
  }

  async forgetUnused(loaded: string[], unusedMs: number): Promise<void> {
    await scripts.forgetUnused(this.keyspace, unusedMs, loaded);
  }

  /** Each lane's counts, in one namespace or in all, and whether they are the whole truth. */
  async count(
    lanes: { controller: string; streams: string[] }[],
    namespace = '*',
  ): Promise<{ counts: FindingsCounts; gap: FindingsGap | undefined; problem: string }[]> {
    const args = lanes.flatMap(({ controller, streams }) => [controller, streams.join(' ')]);
    const replies = await scripts.count(this.keyspace, namespace, COUNTERS.join(' '), args);
    return replies.map(([values, gap, problem]) => {
      const builtIn = (place: number): number => Number(values[COUNTERS.length + place]);
      const all = countersOf((place) => Number(values[place]) + builtIn(place));
      return { counts: { ...all, builtIn: countersOf(builtIn) }, gap: gap || undefined, problem };
    });
  }

  /** The subjects that are not clean. */
  ranking(controller: string, filter: RankingFilter): Ranking {
    const { redis } = this.keyspace;
    const order = this.redisKey(controller, 'order');
    const { prefix, end } = rangeOf(filter.only ?? 'all', filter);
    return {
      size: () => redis.zlexcount(order, `[${prefix}`, end).catch(throwUnreachable),
      async after(rank, key, limit) {
        const entries = await redis
          .zrangebylex(order, `(${prefix}${placeAfter(rank, key)}`, end, 'LIMIT', 0, limit)
          .catch(throwUnreachable);
        return entries.map((entry) => {
          const tab = entry.indexOf('\t', prefix.length);
          return { rank: entry.slice(prefix.length, tab), key: entry.slice(tab + 1) };
        });
      },
      published: (key) => this.published(controller, key),
    };
  }

  /**
   * The subjects, clean ones too, whose kind, namespace or name has each word of a text. It goes through them worst
   * first, and is not exact if it stops at one of the limits.
   */
  async search(
    controller: string,
    filter: RankingFilter,
    text: string,
    most: { read: number; found: number },
  ): Promise<Ranking & { isExact: boolean }> {
    const { prefix, end } = rangeOf('named', filter);
    const words = lowerCase(text).split(/\s+/).filter(Boolean);
    const found: RankedKey[] = [];
    let last = prefix;
    for (let left = most.read; last && left > 0 && found.length < most.found; left -= SEARCHED_AT_ONCE) {
      const limits = [Math.min(left, SEARCHED_AT_ONCE), most.found - found.length].map(String);
      const range = [`(${last}`, end, filter.only ?? ''];
      const reply = await scripts.search(this.keyspace, controller, range, limits, words);
      last = reply[0];
      found.push(...pairs(reply[1]).map(([rank, key]) => ({ rank, key })));
    }
    const place = ({ rank, key }: RankedKey): string => `${rank}\t${key}`;
    found.sort((a, b) => (place(a) < place(b) ? -1 : 1));
    return {
      isExact: !last,
      size: async () => found.length,
      after: async (rank, key, limit) =>
        found.filter((entry) => place(entry) > placeAfter(rank, key)).slice(0, limit),
      published: (key) => this.published(controller, key),
    };
  }

  /** What a controller has published about a subject or its revisions, with the list of each part. */
  async about(
    controller: string,
    { kind, namespace, name }: PreparedFindings['subject'],
  ): Promise<(PublishedFindings & { lists: ListedFinding[][] })[]> {
    const replies = await scripts.readSubject(this.keyspace, controller, [kind, namespace, name].join('\t'));
    return replies.map(([key, value, lists]) => ({
      ...parsePublished(key, value),
      lists: lists.map(parseList),
    }));
  }

  /**
   * How often an id, or an alias of one, occurs in a lane: once for each key and list that has it. If not exact, it is
   * at least that.
   */
  async countOccurrences(
    controller: string,
    id: string,
    filter: OccurrenceFilter = {},
  ): Promise<{ total: number; exact: boolean }> {
    const word = upperCase(id);
    const { redis } = this.keyspace;
    // Most lanes of a fleet lack the id, and these two commands spare them the script.
    const known = await Promise.all([
      redis.zlexcount(this.redisKey(controller, 'ids'), `[${word}\t`, `(${word}\n`),
      redis.hexists(this.redisKey(controller, 'aliases'), word),
    ]).catch(throwUnreachable);
    if (!known.some(Boolean)) return { total: 0, exact: true };
    const [counted, uncounted] = await scripts.countOccurrences(
      this.keyspace,
      controller,
      word,
      argsOf(filter),
      LISTS_COUNTED,
    );
    // Each list that is not counted has one key at least.
    return { total: counted + uncounted, exact: uncounted === 0 };
  }

  /** Where an id occurs in a lane, by list and key. */
  async occurrences(
    controller: string,
    id: string,
    after: Pick<Occurrence, 'list' | 'key'> | undefined,
    limit: number,
    filter: OccurrenceFilter = {},
  ): Promise<Occurrence[]> {
    const args = [controller, upperCase(id), ...argsOf(filter), after?.list ?? '', after?.key ?? ''];
    return (await scripts.readOccurrences(this.keyspace, args, limit)).map(([list, key, value, lines]) => ({
      ...parsePublished(key, value),
      list,
      findings: parseList(lines),
    }));
  }

  /** For the reads that are one command and need no script. It must agree with `findingsOf` in Lua. */
  private redisKey(controller: string, part: 'subjects' | 'order' | 'ids' | 'aliases'): string {
    return `${this.keyspace.base}lane:${controller}:findings:${part}`;
  }
}
