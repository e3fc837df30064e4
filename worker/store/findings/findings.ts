// The findings that keys publish. A list of findings is stored once for all the parts that have it.
import { SEVERITIES, type Severity, sumTotals, type Totals } from '../../sdk/severity.ts';
import { batched } from '../batched.ts';
import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';
import type { HeldKey } from '../workqueue/key-runs.ts';

/** The findings in a lane's distinct lists. Past it, parts keep their totals and list nothing. */
export const MAX_LISTED_IN_LANE = 250_000;
/** What a lane counts, in all and for each namespace. The last four count subjects. */
export const COUNTERS = [...SEVERITIES, 'subjects', 'failed', 'pending', 'cut'] as const;
const RANK_DIGITS = 6;
const RANK_MOST = 10 ** RANK_DIGITS - 1;

/** Its texts have no control characters. */
export interface Listed {
  id: string;
  severity: Severity;
  detail: string;
}

export interface PartRecord {
  name: string;
  image: string;
  error: string;
  pending: boolean;
  totals: Totals;
  /** The digest of its list. Empty if it has none. */
  list: string;
  listed: number;
}

export interface Prepared {
  /** The namespace is empty for a cluster-scoped object. */
  subject: { kind: string; namespace: string; name: string };
  /** The objects without which the findings go. */
  needs: [mirrorId: string, key: string][];
  parts: PartRecord[];
  version: string | undefined;
  /** Each list's text, by its digest. */
  lists: Map<string, string>;
}

/** What is stored for a key. */
export interface SubjectRecord extends Omit<Prepared, 'lists'> {
  counts: Record<(typeof COUNTERS)[number], number>;
  /** Sorts the worst subject first. Empty for one that is clean. */
  rank: string;
}

export function listText(findings: Listed[]): string {
  return findings.map(({ id, severity, detail }) => `\n${id}\t${severity}\t${detail}`).join('');
}

export function parseList(text: string): Listed[] {
  return text
    .split('\n')
    .slice(1)
    .map((line) => {
      const [id, severity, detail] = line.split('\t') as [string, Severity, string];
      return { id, severity, detail };
    });
}

export function isCut({ totals, listed }: PartRecord): boolean {
  return SEVERITIES.reduce((sum, severity) => sum + totals[severity], 0) > listed;
}

/** Subjects with a finding of this severity or a worse one have a rank below it. */
export function rankBelow(severity: Severity): string {
  return '9'.repeat(RANK_DIGITS * (SEVERITIES.indexOf(severity) + 1));
}

function recordOf({ subject, needs, parts, version }: Prepared): SubjectRecord {
  const totals = sumTotals(parts.map((part) => part.totals));
  const failed = Number(parts.some(({ error }) => error));
  const pending = Number(parts.some((part) => part.pending));
  const digits = SEVERITIES.map((severity) =>
    String(RANK_MOST - Math.min(totals[severity], RANK_MOST)).padStart(RANK_DIGITS, '0'),
  );
  const isClean = !failed && !pending && SEVERITIES.every((severity) => totals[severity] === 0);
  const counts = { ...totals, subjects: 1, failed, pending, cut: Number(parts.some(isCut)) };
  return { subject, needs, parts, version, counts, rank: isClean ? '' : `${digits.join('')}${1 - failed}` };
}

/** The digests of the lists that Redis lacks, `full` if it has no room for them, or 0 when nothing is left to do. */
type Reply = string[] | 'full' | 0;

const publishAll = script<Reply[]>('findings/publish');

const publishTogether = batched((shard, calls: string[][]) => publishAll(shard, ...calls));

/** `keep` and `wait` leave a key's findings unless their object is gone. `wait` says that some are yet to come. */
export type FindingsChange = Prepared | 'withdraw' | 'keep' | 'wait';

/** Changes a key's findings, if its lock is still held. A list is sent only if Redis lacks it. Safe to repeat. */
export async function storeFindings(
  shard: Keyspace,
  { controller, key, token, epoch }: HeldKey,
  prepared: FindingsChange,
  room = MAX_LISTED_IN_LANE,
): Promise<void> {
  const head = (json: string): string[] => [controller, key, token, epoch, json, String(room)];
  if (typeof prepared === 'string') {
    await publishTogether(shard, [...head(prepared), '0']);
    return;
  }
  const json = JSON.stringify(recordOf(prepared));
  const [replies, place] = await publishTogether(shard, [...head(json), '0']);
  let reply = replies[place]!;
  // Another key can free a list between two calls, so more may be asked for. Lists go alone, to keep scripts short.
  const sent: string[] = [];
  while (Array.isArray(reply)) {
    sent.push(...reply.flatMap((digest) => [digest, prepared.lists.get(digest)!]));
    reply = (await publishAll(shard, head(json), sent.length / 2, sent))[0]!;
  }
  if (reply !== 'full') return;
  const parts = prepared.parts.map((part) => ({ ...part, list: '', listed: 0 }));
  // Without its version, the next run tries again.
  const unlisted = recordOf({ ...prepared, parts, version: undefined });
  await publishTogether(shard, [...head(JSON.stringify(unlisted)), '0']);
}

/** The version that a key gave its stored findings. */
export async function storedVersion(
  { redis, base }: Keyspace,
  { controller, key }: HeldKey,
): Promise<string | undefined> {
  const value = await redis.hget(`${base}lane:${controller}:findings:subjects`, key);
  return value === null ? undefined : (JSON.parse(value.slice(value.indexOf(' '))) as SubjectRecord).version;
}

const forget = script<null>('findings/forget-unused');

/** Notes that `wanted` still publish, and removes the findings of those that no watcher has loaded for `unusedMs`. */
export async function forgetUnusedFindings(
  shard: Keyspace,
  wanted: string[],
  unusedMs: number,
): Promise<void> {
  await forget(shard, unusedMs, wanted);
}
