// The routes about keys: one key's state and recent runs, the writes that an observed cluster withholds, and
// requeueing.

import { messageOf } from '../../../infra/telemetry/message.ts';
import { requestCause, sourceOfCause } from '../../model/cause.ts';
import type { Member, Registration } from '../../model/cluster.ts';
import { laneNames } from '../../model/functions.ts';
import { checkedKey, displayKey } from '../../model/key.ts';
import { isObserverLane } from '../../model/observers.ts';
import { objectOfKey } from '../../model/works-for.ts';
import type { ShownWrites } from '../../model/writes.ts';
import type { Controller } from '../../sdk/controller.ts';
import type { ObjectKey, ObjectName } from '../../sdk/kind.ts';
import type { KeyHistory, PastRun } from '../../store/history/history.ts';
import type { StoredCluster } from '../../store/store.ts';
import { type ObservedKey, type Page, type PageRequest, REMOTE_LANE } from '../../store/workqueue/lanes.ts';
import { judgeClusters } from './clusters.ts';
import { HttpError } from './errors.ts';
import { describeName, ObjectFinder, ownersOf } from './object-finder.ts';
import { pageOver } from './paging.ts';
import { type FleetData, type Lane, onlyMember, sum, sumCounts } from './fleet-data.ts';
import { CLUSTER_PATH, ClusterPath, KeyQuery, PageQuery, Requeue } from './requests.ts';
import { READ, route, type Route } from './router.ts';
import { clusterFields, isoTime, keyFields, optionalTime } from './schemas/common.ts';
import { KeyReport, type ObjectRef, ObservedPage, Requeued, type Run } from './schemas/keys.ts';
import { whyIncomplete } from './withheld.ts';

const MOST_COUNTED_REMOTE_KEYS = 5000;
/** Bounds the made-up keys that a tenant can leave in the shared Redis while its cluster is paused. */
const MOST_PENDING_FOR_UNKNOWN_KEY = 1000;

export function keyRoutes(data: FleetData): Route[] {
  return [
    route({
      ...READ,
      id: 'getKey',
      path: `${CLUSTER_PATH}/key`,
      summary: "Show a key's state and its recent runs",
      params: ClusterPath,
      query: KeyQuery,
      returns: KeyReport,
      handle: ({ clusters, query }) =>
        data.withRedis(async () => (await lookUpKey(data, clusters, query)).report),
    }),
    route({
      ...READ,
      id: 'listObservedWrites',
      path: `${CLUSTER_PATH}/observed`,
      summary: 'List what an observed cluster would change',
      params: ClusterPath,
      query: PageQuery,
      returns: ObservedPage,
      handle: ({ clusters, query }) => data.withRedis(() => observedPage(data, clusters, query)),
    }),
  ];
}

async function observedPage(
  data: FleetData,
  clusters: Registration[],
  query: PageQuery,
): Promise<ObservedPage> {
  const member = onlyMember(clusters);
  // This is asked first, so that a list which was still growing never reads as complete.
  const { verdicts, processes } = await judgeClusters(data, clusters);
  const stored = data.dataOf(member);
  const isWanted = ({ controller }: { controller: string }): boolean =>
    controller === (query.controller ?? controller);
  // An active cluster withholds only the writes of candidates.
  const lanes = laneNames(data.runtime)
    .filter((name) => member.mode !== 'active' || isObserverLane(name))
    .map((controller) => ({ member, controller }))
    .filter(isWanted);
  const read = async (lane: Lane, request: PageRequest): Promise<Page<ObservedKey & { remote: boolean }>> => {
    const remote = lane.controller === REMOTE_LANE;
    const page = await (remote
      ? stored.lanes.observedRemote(request)
      : stored.lanes.observed(lane.controller, request));
    const items = page.items.map((item) => ({ controller: lane.controller, ...item, remote }));
    return { ...page, items: items.filter(isWanted) };
  };
  // Keys that run in another cluster share one lane, so those of one controller must be read to be counted.
  const remoteLanes = member.mode === 'active' ? [] : [{ member, controller: REMOTE_LANE }];
  const [page, sizes, remoteKeys = { items: [], total: 0 }] = await Promise.all([
    pageOver([...lanes, ...remoteLanes], query, read),
    Promise.all(lanes.map((lane) => read(lane, { limit: 0 }))),
    remoteLanes[0] && read(remoteLanes[0], { limit: query.controller ? MOST_COUNTED_REMOTE_KEYS : 0 }),
  ]);
  const items = page.items.map((item) => ({
    ...keyFields(item.controller, item.key),
    remote: item.remote,
    at: isoTime(item.at),
    ...writeFields(item),
  }));
  const own = sum(sizes.map(({ total }) => total));
  return {
    items,
    total: own + (query.controller ? remoteKeys.items.length : remoteKeys.total),
    next: page.next,
    incomplete: whyIncomplete(verdicts[0]!, processes),
  };
}

/** Finds the one key that a request names, and what Redis has on it. */
async function lookUpKey(
  data: FleetData,
  clusters: Registration[],
  named: ObjectKey & { controller: string },
): Promise<{ member: Member; key: string; report: KeyReport }> {
  const member = onlyMember(clusters);
  const [{ controller }] = data.lanesOf(clusters, named.controller) as [Lane];
  const cluster = data.requireCluster(member);
  const definition = controllerNamed(cluster, controller)!;
  const key = keyOf(definition, member, named);
  const [history, finder] = await Promise.all([
    cluster.history.ofKey(controller, key),
    ObjectFinder.open(cluster),
  ]);
  const hasTrace = history.state !== 'idle' || history.failure !== undefined || history.runs.length > 0;
  const object = objectOfKey(definition, key);
  const report: KeyReport = {
    ...clusterFields(member.ref),
    ...keyFields(controller, key),
    object: object ? objectFields(object) : null,
    exists: (await finder.keyExists(definition, key, hasTrace)) ?? null,
    ...keyStateOf(history),
    runs: history.runs.map((run) => describeRun(cluster, run)),
  };
  return { member, key, report };
}

function controllerNamed({ controllers }: StoredCluster, name: string | undefined): Controller | undefined {
  return controllers.find(({ controller }) => controller.name === name)?.controller;
}

export function keyStateOf({
  state,
  nextRunAt,
  failure,
}: KeyHistory): Pick<KeyReport, 'state' | 'nextRunAt' | 'failure'> {
  return {
    state,
    nextRunAt: optionalTime(nextRunAt),
    failure: failure ? { error: failure.message, failures: failure.count } : null,
  };
}

export function objectFields({ kind, namespace, name }: ObjectName): ObjectRef {
  return { kind, namespace: namespace ?? null, name };
}

function keyOf(controller: Controller, member: Member, named: ObjectKey): string {
  if (named.namespace && controller.for?.namespaced === false) {
    throw new HttpError(
      'invalid',
      `A key of ${controller.name} has no namespace: ${controller.for.kind} is cluster-scoped`,
    );
  }
  let key: string | undefined;
  try {
    key = checkedKey(controller, member, named);
  } catch (error) {
    throw new HttpError('invalid', messageOf(error));
  }
  if (key === undefined)
    throw new HttpError('missing', `The namespace ${named.namespace} is not watched there`);
  return key;
}

export function requeueRoute(data: FleetData): Route {
  return route({
    id: 'requeue',
    method: 'post',
    path: '/requeue',
    summary: 'Run keys again: one, all of an object, a controller or a cluster, or those that fail',
    access: 'requeue',
    body: Requeue,
    returns: Requeued,
    status: 202,
    handle: ({ body, clusters, caller }) =>
      data.withRedis(() => requeue(data, clusters, body, requestCause(caller.user))),
  });
}

async function requeue(
  data: FleetData,
  clusters: Registration[],
  request: Requeue,
  cause: string,
): Promise<Requeued> {
  const { cluster, controller, kind, namespace, name, failing } = request;
  if (cluster !== undefined) onlyMember(clusters);
  const lanes = data.lanesOf(clusters, controller);
  const members = [...new Set(lanes.map(({ member }) => member))];

  if (failing) {
    const counts = await Promise.all(
      members.map((member) => data.requireCluster(member).requeueFailing(controller, cause)),
    );
    const touched = members.filter((_member, index) => counts[index]! > 0);
    return resultOf(touched, { keys: sum(counts) });
  }
  if (name === undefined) {
    for (const member of members) await data.requireCluster(member).requeueAll(controller);
    return resultOf(members, { controllers: lanes.length });
  }
  if (kind !== undefined) {
    const finder = await ObjectFinder.open(data.requireCluster(onlyMember(clusters)));
    return resultOf(members, {
      keys: await requeueObject(finder, { kind, namespace, name }, controller, cause),
    });
  }

  const { member, key, report } = await lookUpKey(data, clusters, {
    controller: controller!,
    namespace,
    name,
  });
  if (!report.exists && report.state === 'idle' && !report.failure) {
    if (report.exists === false)
      throw new HttpError(
        'missing',
        `No such object: ${controller} has none for the key ${JSON.stringify(displayKey(key))}`,
      );
    const { pending, queued } = sumCounts((await data.health(member)).lanes);
    if (pending + queued >= MOST_PENDING_FOR_UNKNOWN_KEY) {
      throw new HttpError(
        'too-many',
        `Over ${MOST_PENDING_FOR_UNKNOWN_KEY} keys wait in that cluster already`,
      );
    }
  }
  await data.requireCluster(member).requeue(report.controller, key, cause);
  return resultOf(members, { keys: 1 });
}

/**
 * Runs the keys that work for an object, and those that a change to it would run. Of an object that is gone, it runs
 * only those that fail or still have work. Resolves to their number.
 */
async function requeueObject(
  finder: ObjectFinder,
  named: ObjectName,
  only: string | undefined,
  cause: string,
): Promise<number> {
  const found = await finder.resolve(named.kind, named);
  const chosen = (await finder.keysOf(found))
    .filter(({ controller }) => controller.name === (only ?? controller.name))
    // Where the mirror cannot tell, a key that follows from the name alone may be made up.
    .filter(
      (key) =>
        key.isFailing ||
        key.phase !== 'idle' ||
        (found.exists ?? key.controller.for?.kind !== found.name.kind),
    );
  if (chosen.length === 0) {
    const name = describeName(found.name);
    if (found.exists === false) throw new HttpError('missing', `No such object: ${name}`);
    if (found.unknown) throw new HttpError('conflict', `Nothing is known of ${name}. ${found.unknown}`);
    const [owner] = ownersOf(found, finder.kinds);
    const hint = owner ? `. Its owner is ${describeName(owner)}` : '';
    throw new HttpError('conflict', `No key${only ? ` of ${only}` : ''} works for ${name}${hint}`);
  }
  for (const controller of new Set(chosen.map((key) => key.controller))) {
    const own = chosen.filter((key) => key.controller === controller).map(({ key }) => key);
    await finder.cluster.requeue(controller.name, own, cause);
  }
  return chosen.length;
}

function resultOf(members: Member[], { keys = 0, controllers = 0 }: Partial<Requeued>): Requeued {
  return {
    clusters: members.length,
    keys,
    controllers,
    paused: members.filter(({ mode }) => mode === 'paused').length,
  };
}

export function writeFields({ writes, moreWrites }: ShownWrites): Pick<Run, 'writes' | 'moreWrites'> {
  return {
    writes: writes.map(({ action, kind, namespace = null, name, fields = [], request, cluster = null }) => ({
      action,
      kind,
      namespace,
      name,
      fields,
      request,
      cluster,
    })),
    moreWrites,
  };
}

function causeFields(cluster: StoredCluster, cause: string): Run['cause'] {
  const { controller, key, object: changed } = sourceOfCause(cause);
  const enqueuer = controllerNamed(cluster, controller);
  const object = changed ?? (enqueuer && objectOfKey(enqueuer, key!));
  return {
    object: object ? objectFields(object) : null,
    key: controller ? keyFields(controller, key!) : null,
  };
}

export function describeRun(cluster: StoredCluster, run: PastRun): Run {
  const { startedAt, trigger, worker, waitedMs, durationMs, result, error = null, observed, repeats } = run;
  const timing = { startedAt: isoTime(startedAt), trigger, worker, waitedMs, durationMs };
  return {
    ...timing,
    cause: causeFields(cluster, run.cause),
    result,
    error,
    observed,
    ...writeFields(run),
    repeats,
  };
}
