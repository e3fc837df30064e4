// The route about one object. It joins the object's conditions in the mirror with the runs and Events of every key that
// works for it. One object can have thousands of keys, so only those with the most to tell are read.

import { fieldOf, isMapping } from '../../../infra/primitives/json.ts';
import { abridged } from '../../../infra/telemetry/message.ts';
import { answersForState, stateOf } from '../../model/object-state.ts';
import { objectId } from '../../model/works-for.ts';
import type { ObjectName } from '../../sdk/kind.ts';
import type { KeyHistory, PastRun } from '../../store/history/history.ts';
import { type FleetData, onlyMember } from './fleet-data.ts';
import { describeRun, keyStateOf, objectFields } from './keys.ts';
import { type Found, ObjectFinder, ownersOf, type RankedKey } from './object-finder.ts';
import { CLUSTER_PATH, ClusterPath, ObjectQuery } from './requests.ts';
import { READ, route, type Route } from './router.ts';
import { clusterFields, isoTime, keyFields } from './schemas/common.ts';
import { ObjectReport, type TimelineEntry } from './schemas/objects.ts';

const MOST_KEYS = 50;
/** Of the keys that do not work for the object, and may have written it. */
const MOST_OTHER_KEYS = 20;
/** Each sort has its own room, so that runs with nothing to tell push out no other. */
const MOST_RUNS = { failed: 50, wrote: 50, quiet: 10 };
/** One change runs every key, and most of those runs would only bury the few that wrote. */
const MOST_QUIET_KEYS = 3;
const MOST_CONDITIONS = 50;
const MAX_TEXT_LENGTH = 2048;

type ReadKey = RankedKey & KeyHistory;

export function objectRoute(data: FleetData): Route {
  return route({
    ...READ,
    id: 'getObject',
    path: `${CLUSTER_PATH}/object`,
    summary: "Show an object's state and its timeline",
    params: ClusterPath,
    query: ObjectQuery,
    returns: ObjectReport,
    handle: ({ clusters, query }) =>
      data.withRedis(async () => {
        const finder = await ObjectFinder.open(data.requireCluster(onlyMember(clusters)));
        return reportOn(finder, await finder.resolve(query.kind, query));
      }),
  });
}

const byTelling = (a: RankedKey, b: RankedKey): number => b.tellingAt - a.tellingAt;
const isBusy = ({ phase }: RankedKey): boolean => phase === 'due' || phase === 'running';
const urgencyOf = (key: RankedKey): number => 2 * Number(key.isFailing) + Number(isBusy(key));

async function reportOn(finder: ObjectFinder, found: Found): Promise<ObjectReport> {
  const { cluster } = finder;
  const all = (await finder.keysOf(found)).sort(byTelling);
  const own = all.filter((key) => key.isOwn);
  const listed = own.toSorted((a, b) => urgencyOf(b) - urgencyOf(a)).slice(0, MOST_KEYS);
  const wanted = new Set([
    ...listed,
    ...own.filter(({ isFailing }) => !isFailing).slice(0, MOST_KEYS),
    ...all.filter(({ isOwn, tellingAt }) => !isOwn && tellingAt > 0).slice(0, MOST_OTHER_KEYS),
  ]);
  const read = await Promise.all(
    [...wanted].map(async (key) => ({
      ...key,
      ...(await cluster.history.ofKey(key.controller.name, key.key)),
    })),
  );
  // A controller with `for` has a key for any name, so that of a missing object is listed only with a trace.
  const keys = read
    .slice(0, listed.length)
    .filter(({ state, runs, failure }) => found.exists !== false || state !== 'idle' || runs[0] || failure);
  const conditions = conditionsOf(found);
  const { entries, moreRuns } = entriesOfRuns(finder, found.name, read);
  for (const { since, ...condition } of conditions)
    if (since) entries.push({ type: 'condition', at: since, condition });
  return {
    ...clusterFields(cluster.ref),
    ...objectFields(found.name),
    exists: found.exists ?? null,
    unknown: found.unknown ?? null,
    ...verdictOn(found, own, keys),
    conditions,
    owners: ownersOf(found, finder.kinds).map(objectFields),
    keys: keys.map((key) => ({ ...keyFields(key.controller.name, key.key), ...keyStateOf(key) })),
    moreKeys: own.length - listed.length,
    timeline: entries.sort((a, b) => Date.parse(b.at) - Date.parse(a.at)),
    moreRuns,
  };
}

/** An object's state and the controllers that work for it, without the runs of its keys. */
export async function glanceAt(
  finder: ObjectFinder,
  name: ObjectName,
): Promise<{ state: ObjectReport['state']; controllers: string[] }> {
  const found = await finder.find(name);
  const own = (await finder.keysOf(found)).filter(({ isOwn }) => isOwn);
  return {
    state: own.some(({ isFailing }) => isFailing) ? 'failing' : verdictOn(found, own, []).state,
    controllers: [...new Set(own.map(({ controller }) => controller.name))].sort(),
  };
}

function verdictOn(
  found: Found,
  own: RankedKey[],
  read: ReadKey[],
): Pick<ObjectReport, 'state' | 'reason' | 'message'> {
  const keepers = own.filter(({ controller }) => controller.for?.kind === found.name.kind);
  const judged = keepers.some(({ controller }) => answersForState(controller)) ? found.copies : [];
  const verdict = judged.map(({ object }) => stateOf(object)).find(Boolean);
  const told = { reason: verdict?.reason || null, message: verdict?.message || null };
  const untold = { reason: null, message: null };
  const failure = read.find((key) => key.failure)?.failure;
  if (failure) {
    const reason = verdict?.state === 'not-ready' ? told.reason : null;
    return { state: 'failing', reason, message: failure.message };
  }
  if (verdict && verdict.state !== 'ready') return { state: verdict.state, ...told };
  if (own.some(({ phase }) => phase === 'due')) return { state: 'waiting', ...untold };
  if (verdict) return { state: 'ready', ...told };
  // Without a verdict, only a controller whose object it is can vouch for it.
  if (!found.exists || keepers.length === 0) return { state: null, ...untold };
  if (keepers.some(isBusy)) return { state: 'progressing', ...untold };
  return { state: judged.length > 0 ? null : 'ready', ...untold };
}

/** It takes a status of any shape. */
function conditionsOf({ copies }: Found): ObjectReport['conditions'] {
  const lists = copies.map(({ object }) => fieldOf(fieldOf(object, 'status'), 'conditions'));
  const textOf = (value: unknown): string | null =>
    typeof value === 'string' && value ? abridged(value, MAX_TEXT_LENGTH) : null;
  const list: unknown[] = lists.find(Array.isArray) ?? [];
  return list
    .filter(isMapping)
    .slice(0, MOST_CONDITIONS)
    .map(({ type, status, reason, message, lastTransitionTime }) => {
      const since = new Date(textOf(lastTransitionTime) ?? NaN).toJSON() as string | null;
      return {
        type: textOf(type) ?? '',
        status: textOf(status) ?? 'Unknown',
        reason: textOf(reason),
        message: textOf(message),
        since: since && /^\d/.test(since) ? since : null,
      };
    });
}

/** Of a key that does not work for the object, only the runs that wrote it, or an Event about it, count. */
function entriesOfRuns(
  { cluster }: ObjectFinder,
  object: ObjectName,
  keys: ReadKey[],
): { entries: TimelineEntry[]; moreRuns: number } {
  const isIt = (other: ObjectName): boolean => objectId(other) === objectId(object);
  const wroteIt = ({ writes }: PastRun): boolean => writes.some((write) => !write.cluster && isIt(write));
  const runs = keys
    .flatMap((key) => key.runs.filter((run) => key.isOwn || wroteIt(run)).map((run) => ({ key, run })))
    .sort((a, b) => b.run.startedAt - a.run.startedAt);
  const room = { ...MOST_RUNS };
  const sortOf = ({ error, writes }: PastRun): keyof typeof room =>
    error ? 'failed' : writes[0] ? 'wrote' : 'quiet';
  const quietKeys = [...new Set(runs.flatMap(({ key, run }) => (sortOf(run) === 'quiet' ? key : [])))].slice(
    0,
    MOST_QUIET_KEYS,
  );
  const kept = runs.filter(
    ({ key, run }) => (sortOf(run) !== 'quiet' || quietKeys.includes(key)) && room[sortOf(run)]-- > 0,
  );
  const entries = kept.flatMap(({ key: { controller, key, isOwn }, run }): TimelineEntry[] => [
    ...(run.events ?? [])
      .filter(({ regarding }) => isOwn || isIt(regarding))
      .map(({ regarding, ...event }): TimelineEntry => ({
        type: 'event',
        at: isoTime(run.startedAt + Math.round(run.durationMs)),
        event: {
          ...event,
          controller: controller.name,
          regarding: objectFields(regarding),
          observed: run.observed,
        },
      })),
    {
      type: 'run',
      at: isoTime(run.startedAt),
      key: keyFields(controller.name, key),
      run: describeRun(cluster, run),
    },
  ]);
  return { entries, moreRuns: runs.length - kept.length };
}
