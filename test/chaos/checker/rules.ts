import { isWrite, type Request } from './audit-log.ts';
import { type Model, STEADY } from './model.ts';

export interface Finding {
  rule:
    | 'overlap'
    | 'deletion'
    | 'recreation'
    | 'lease'
    | 'storm'
    | 'noise'
    | 'state'
    | 'exit'
    | 'version'
    | 'stray'
    | 'relist';
  detail: string;
}

export const STORM_WINDOW_MS = 5000;

/** The most that all processes together may do in one window. A retry loop without a pause does thousands. */
export const STORM_LIMITS = { requests: 2500, 'lists and watches': 400, refusals: 400, connections: 1500 };

const clock = (time: number) => new Date(time).toISOString().slice(11, 23);
const describe = ({ verb, id, code, receivedAt, stamp }: Request) =>
  `${verb} ${id} (${code}) at ${clock(receivedAt)}${stamp ? `, by release ${stamp.release} for ${stamp.home}` : ''}`;

interface Run {
  name: string;
  startedAt: number;
  lastAskedAt: number;
  lastReceivedAt: number;
}

/** Each run that wrote, paired with the next one of its key. */
function successions(requests: Request[]): [id: string, earlier: Run, later: Run][] {
  const byKey = new Map<string, Map<string, Run>>();
  for (const { id, stamp, receivedAt } of requests) {
    if (!stamp) continue;
    const runs = byKey.get(id) ?? new Map<string, Run>();
    const known = runs.get(stamp.run);
    runs.set(stamp.run, {
      name: stamp.run,
      startedAt: stamp.startedAt,
      lastAskedAt: Math.max(stamp.askedAt, known?.lastAskedAt ?? 0),
      lastReceivedAt: Math.max(receivedAt, known?.lastReceivedAt ?? 0),
    });
    byKey.set(id, runs);
  }
  return [...byKey].flatMap(([id, runs]) => {
    const ordered = [...runs.values()].sort(
      (a, b) => a.startedAt - b.startedAt || a.lastAskedAt - b.lastAskedAt,
    );
    return ordered.slice(1).map((later, i): [string, Run, Run] => [id, ordered[i]!, later]);
  });
}

/** A write that was asked for after the key's next run had begun cannot have been on its way, however slow the machine. */
function overlaps(requests: Request[]): Finding[] {
  return successions(requests)
    .filter(([, earlier, later]) => earlier.lastAskedAt > later.startedAt)
    .map(([id, earlier, later]) => ({
      rule: 'overlap',
      detail: `run ${earlier.name} began a write to ${id} at ${clock(earlier.lastAskedAt)}, after run ${later.name} had started at ${clock(later.startedAt)}`,
    }));
}

/** The writes that no lock can stop: asked for in time, and received after the key's next run had begun. */
export function countLateWrites(requests: Request[]): number {
  return successions(requests).filter(
    ([, earlier, later]) =>
      earlier.lastAskedAt <= later.startedAt && earlier.lastReceivedAt > later.startedAt,
  ).length;
}

/** An attempt counts even if the API server refused it. */
function wrongWrite(request: Request, model: Model, steadySince: number): Finding['rule'] | undefined {
  const { verb, resource, id, receivedAt, stamp } = request;
  if (stamp && stamp.home !== model.cluster) return 'stray';
  if (stamp && !model.mayWrite(stamp.release, receivedAt)) return 'version';
  if (resource === 'leases') return 'lease';
  if (verb.startsWith('delete')) return model.mayDelete(id, receivedAt) ? undefined : 'deletion';
  if (!isWrite(request) || !id.includes(STEADY) || receivedAt < steadySince) return undefined;
  if (verb === 'create' && resource !== 'events') return 'recreation';
  return resource.endsWith('bindings') ? 'noise' : undefined;
}

function busiestWindow(times: number[]): { count: number; from: number } {
  const sorted = times.toSorted((a, b) => a - b);
  let busiest = { count: 0, from: 0 };
  for (let first = 0, last = 0; last < sorted.length; last++) {
    while (sorted[last]! - sorted[first]! > STORM_WINDOW_MS) first++;
    if (last - first + 1 > busiest.count) busiest = { count: last - first + 1, from: sorted[first]! };
  }
  return busiest;
}

/** `connections` are the times at which one was opened, which is all that shows while the API server is down. */
export function peaks(requests: Request[], connections: number[]) {
  const timesOf = (counts: (request: Request) => boolean) => requests.filter(counts).map((r) => r.receivedAt);
  const times: Record<keyof typeof STORM_LIMITS, number[]> = {
    requests: timesOf(() => true),
    'lists and watches': timesOf(({ verb }) => verb === 'list' || verb === 'watch'),
    refusals: timesOf(({ code }) => code >= 400 && code !== 404 && code !== 409),
    connections,
  };
  return Object.entries(times).map(([what, all]) => ({
    what,
    limit: STORM_LIMITS[what],
    ...busiestWindow(all),
  }));
}

/** What must hold at every moment. */
export function checkHistory(history: {
  requests: Request[];
  connections: number[];
  model: Model;
  steadySince: number;
}): Finding[] {
  const { requests, connections, model, steadySince } = history;
  const findings = overlaps(requests);
  for (const request of requests) {
    const rule = wrongWrite(request, model, steadySince);
    if (rule) findings.push({ rule, detail: describe(request) });
  }
  for (const { what, count, limit, from } of peaks(requests, connections)) {
    if (count > limit)
      findings.push({ rule: 'storm', detail: `${count} ${what} from ${clock(from)}; the limit is ${limit}` });
  }
  return findings;
}

/** For a time in which every watch could be resumed. No function lists these kinds, so only a watcher does. */
export function checkNoRelist(requests: Request[], since: number): Finding[] {
  return requests
    .filter(({ verb, isProbe, receivedAt }) => verb === 'list' && !isProbe && receivedAt >= since)
    .filter(({ id }) => ['tallies//', 'configmaps//', 'rbacdefinitions//'].includes(id))
    .map((request) => ({ rule: 'relist', detail: describe(request) }));
}

/** For a time in which there was nothing to change. */
export function checkSilence(requests: Request[], since: number): Finding[] {
  return requests
    .filter((request) => isWrite(request) && request.receivedAt >= since)
    .map((request) => ({ rule: 'noise', detail: describe(request) }));
}
