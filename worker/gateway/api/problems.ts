// The routes that list what is not in its declared state: objects at /problems, and keys at /failing. Each cluster's
// health says which lanes have anything to list, so that a page reads only those.

import { messageOf } from '../../../infra/telemetry/message.ts';
import { statusKindOf } from '../../model/catalog.ts';
import { describeCause, parseCause } from '../../model/cause.ts';
import { refText, type Registration } from '../../model/cluster.ts';
import { parseKey } from '../../model/key.ts';
import { answersForState, type ObjectState, stateOf } from '../../model/object-state.ts';
import { isObserverLane } from '../../model/observers.ts';
import { objectOfKey } from '../../model/works-for.ts';
import type { Controller } from '../../sdk/controller.ts';
import { NotSyncedError } from '../../sdk/errors.ts';
import { type ClusterHealth, stateStreamsOf } from '../../store/health.ts';
import type { StoredCluster } from '../../store/store.ts';
import type { LaneCounts, Listing, PageRequest } from '../../store/workqueue/lanes.ts';
import { type FleetData, type Lane, membersOf, sum } from './fleet-data.ts';
import { pageOver } from './paging.ts';
import { FailingQuery, type PageQuery, ProblemsQuery } from './requests.ts';
import { READ, route, type Route } from './router.ts';
import { clusterFields, keyFields, optionalTime } from './schemas/common.ts';
import { FailingPage } from './schemas/keys.ts';
import { type ObjectProblem, ProblemPage, type ProblemState } from './schemas/problems.ts';

const SIZES: Record<ProblemState, (lane: LaneCounts) => number> = {
  failing: ({ failing }) => failing,
  'not-ready': ({ notReady }) => notReady,
  progressing: ({ progressing }) => progressing,
  waiting: ({ pending, queued }) => pending + queued,
};

/** What one lane has in one state. */
interface LanePart extends Lane {
  part: ProblemState;
  size: number;
}

/** A problem as the store has it. Times are in epoch milliseconds. */
interface Found extends Pick<ObjectProblem, 'reason' | 'message' | 'retrying'> {
  key: string;
  since: number | undefined;
  nextRunAt?: number | undefined;
}

export function problemRoutes(data: FleetData): Route[] {
  return [
    route({
      ...READ,
      id: 'listProblems',
      path: '/problems',
      summary: 'List the objects that fail or are not ready, or else those that are in progress or wait',
      query: ProblemsQuery,
      returns: ProblemPage,
      handle: ({ clusters, query }) => data.withRedis(() => problemPage(data, clusters, query)),
    }),
    route({
      ...READ,
      id: 'listFailingKeys',
      path: '/failing',
      summary: 'List the keys whose last run failed',
      query: FailingQuery,
      returns: FailingPage,
      handle: ({ clusters, query }) => data.withRedis(() => failingPage(data, clusters, query)),
    }),
  ];
}

async function failingPage(
  data: FleetData,
  clusters: Registration[],
  query: PageQuery,
): Promise<FailingPage> {
  const members = membersOf(clusters);
  const lanes = data.lanesOf(clusters, query.controller);
  const healths = await Promise.all(data.healthOfEach(members));
  const parts = partsOf(lanes, new Map(members.map(({ id }, i) => [id, healths[i]!])), ['failing']);
  const page = await pageOfParts(parts, query, ({ member, controller }, request) =>
    data.dataOf(member).lanes.failing(controller, request),
  );
  const items = page.items.map((item) => ({
    ...clusterFields(item.member.ref),
    ...keyFields(item.controller, item.key),
    error: item.message,
    failures: item.count,
    retrying: item.retrying,
    nextRunAt: optionalTime(item.nextRunAt),
  }));
  return { ...page, items };
}

async function problemPage(
  data: FleetData,
  clusters: Registration[],
  query: ProblemsQuery,
): Promise<ProblemPage> {
  const members = membersOf(clusters);
  // A candidate that only observes keeps no object from its declared state.
  const lanes = data
    .lanesOf(clusters, query.controller)
    .filter(({ controller }) => query.controller ?? !isObserverLane(controller));
  const results = await Promise.allSettled(data.healthOfEach(members));
  const [healths, errors] = [new Map<string, ClusterHealth>(), new Map<string, unknown>()];
  for (const [i, result] of results.entries()) {
    if (result.status === 'fulfilled') healths.set(members[i]!.id, result.value);
    else errors.set(members[i]!.id, result.reason);
  }
  if (errors.size > 0 && healths.size === 0) throw errors.values().next().value;

  const parts = partsOf(lanes, healths, query.state ? [query.state] : ['failing', 'not-ready']);
  const page = await pageOfParts(parts, query, (part, request) => readPart(data, part, request));
  const gaps = clusters.flatMap(({ ref, member }) => {
    const health = member && healths.get(member.id);
    const gap = health
      ? gapOf(health)
      : member
        ? messageOf(errors.get(member.id))
        : 'its registration is refused';
    return gap ? `${refText(ref)}: ${gap}` : [];
  });
  const others = gaps.length > 1 ? ` (and ${gaps.length - 1} more)` : '';
  return {
    ...page,
    items: page.items.map(({ problem }) => problem),
    incomplete: gaps[0] ? gaps[0] + others : null,
  };
}

function gapOf({ streams, lanes }: ClusterHealth): string | undefined {
  const unsynced = streams.filter(({ synced }) => !synced);
  const broken = streams.find(({ problem }) => problem);
  if (broken) return `${broken.id}: ${broken.problem}`;
  const isKnown = unsynced.length === 0 && lanes.every(({ knowsStates }) => knowsStates);
  return isKnown ? undefined : 'its mirror is not synced';
}

/** `healths` is by cluster id. */
function partsOf(lanes: Lane[], healths: Map<string, ClusterHealth>, states: ProblemState[]): LanePart[] {
  return lanes.flatMap((lane) => {
    const counts = healths
      .get(lane.member.id)
      ?.lanes.find(({ controller }) => controller === lane.controller);
    return states.flatMap((part) => {
      const size = counts ? SIZES[part](counts) : 0;
      return size > 0 ? { ...lane, part, size } : [];
    });
  });
}

async function pageOfParts<Item>(
  parts: LanePart[],
  query: PageQuery,
  read: (part: LanePart, request: PageRequest) => Promise<Listing<Item>>,
): Promise<{ items: (LanePart & Item)[]; total: number; next: string | null }> {
  const { items, next } = await pageOver(parts, query, read);
  // The counts can be older than the page.
  const isWhole = query.cursor === undefined && next === null;
  const total = isWhole ? items.length : Math.max(sum(parts.map(({ size }) => size)), items.length);
  return { items, total, next };
}

async function readPart(
  data: FleetData,
  { member, controller: name, part: state }: LanePart,
  request: PageRequest,
): Promise<Listing<{ problem: ObjectProblem }>> {
  const cluster = data.store.cluster(member.id);
  const controller = cluster?.controllers.find((each) => each.controller.name === name)?.controller;
  if (!cluster || !controller) return { items: [], next: undefined };
  const { items, next } = await find(cluster, controller, state, request);
  const problems = items.map(({ key, reason, message, since, retrying, nextRunAt }): ObjectProblem => {
    const { namespace = null, name: keyName } = parseKey(key);
    const isOfKey = state === 'failing' || state === 'waiting';
    const object = isOfKey ? objectOfKey(controller, key) : { kind: controller.for!.kind, ...parseKey(key) };
    return {
      ...clusterFields(member.ref),
      kind: object?.kind ?? null,
      namespace: object ? (object.namespace ?? null) : namespace,
      name: object?.name ?? keyName,
      controller: name,
      key: isOfKey ? { namespace, name: keyName } : null,
      state,
      reason,
      message,
      since: optionalTime(since),
      retrying,
      nextRunAt: optionalTime(nextRunAt),
    };
  });
  return { items: problems.map((problem) => ({ problem })), next };
}

async function find(
  cluster: StoredCluster,
  controller: Controller,
  state: ProblemState,
  request: PageRequest,
): Promise<Listing<Found>> {
  const { lanes, mode } = cluster;
  if (state === 'waiting') {
    const { items, next } = await lanes.waiting(controller.name, request);
    const reason = mode === 'paused' ? 'Paused' : 'Queued';
    const found = items.map(({ key, since, cause }) => {
      return { key, since, reason, message: describeCause(parseCause(cause).cause), retrying: true };
    });
    return { items: found, next };
  }
  if (state === 'failing') {
    const { items, next } = await lanes.failing(controller.name, request);
    const verdicts = await verdictsOn(cluster, controller, items);
    const found = items.map((item, i) => {
      // The status has the reason of a failure, unless it could not be written.
      const shown = verdicts[i]?.state === 'not-ready' && verdicts[i].message === item.message && verdicts[i];
      return {
        ...item,
        reason: shown ? shown.reason : 'ReconcileFailed',
        since: shown ? shown.since : undefined,
      };
    });
    return { items: found, next };
  }
  const { items, next } = await lanes.inState(
    controller.name,
    stateStreamsOf(cluster, controller),
    state,
    request,
  );
  const verdicts = await verdictsOn(cluster, controller, items);
  return {
    items: items.flatMap((item, i) => (verdicts[i]?.state === state ? { ...item, ...verdicts[i] } : [])),
    next,
  };
}

/** What the controller has said in the status of each key's own object, if the mirror can tell. */
async function verdictsOn(
  { mirror }: StoredCluster,
  controller: Controller,
  keys: { key: string }[],
): Promise<(ObjectState | undefined)[]> {
  if (!answersForState(controller)) return [];
  const source = mirror.source(await mirror.epoch());
  return Promise.all(
    keys.map(async ({ key }) => {
      const object = await source.get(statusKindOf(controller)!, parseKey(key)).catch((error: unknown) => {
        if (!(error instanceof NotSyncedError)) throw error;
      });
      return object ? stateOf(object, controller.name) : undefined;
    }),
  );
}
