import { messageOf } from '../../../infra/telemetry/message.ts';
import { streamId } from '../../model/catalog.ts';
import type { Member, Registration } from '../../model/cluster.ts';
import { checkedKey } from '../../model/key.ts';
import type { Controller } from '../../sdk/controller.ts';
import { declaredKind } from '../../sdk/declarations.ts';
import type { ObjectKey } from '../../sdk/kind.ts';
import { type ObservedKey, type Page, type PageRequest, REMOTE_LANE } from '../../store/workqueue/lanes.ts';
import { CLUSTER_PATH } from './cluster-routes.ts';
import type { FleetData } from './fleet-data.ts';
import { isoTime, keyFields, optionalTime, runView, writeFields } from './key-views.ts';
import { definitionOf, type Lane, lanesOf, onlyMember, pageOver } from './lanes.ts';
import { Refusal } from './refusal.ts';
import { ClusterPath, FailingQuery, KeyQuery, PageQuery } from './requests.ts';
import { route, type Route } from './route.ts';
import { FailingPage, KeyReport, ObservedPage } from './schemas.ts';

const MAX_COUNTED_VISITS = 5000;

export function keyRoutes(data: FleetData): Route[] {
  return [
    route({
      id: 'listFailingKeys',
      method: 'get',
      path: '/failing',
      summary: 'List the keys whose last run failed',
      access: 'get',
      query: FailingQuery,
      answer: FailingPage,
      handle: ({ clusters, query }) => data.use(() => failingPage(data, clusters, query)),
    }),
    route({
      id: 'getKey',
      method: 'get',
      path: `${CLUSTER_PATH}/key`,
      summary: "Show a key's state and its recent runs",
      access: 'get',
      params: ClusterPath,
      query: KeyQuery,
      answer: KeyReport,
      handle: ({ clusters, query }) => data.use(async () => (await lookUpKey(data, clusters, query)).report),
    }),
    route({
      id: 'listObservedWrites',
      method: 'get',
      path: `${CLUSTER_PATH}/observed`,
      summary: 'List what an observed cluster would change',
      access: 'get',
      params: ClusterPath,
      query: PageQuery,
      answer: ObservedPage,
      handle: ({ clusters, query }) => data.use(() => observedPage(data, onlyMember(clusters), query)),
    }),
  ];
}

/** The lanes that have a failing key, and how many there are in all. */
async function failingLanes(data: FleetData, lanes: Lane[]): Promise<{ lanes: Lane[]; total: number }> {
  const counts = await Promise.all(
    lanes.map(async ({ member, controller }) => {
      const health = await data.health(member);
      return health.lanes.find((lane) => lane.controller === controller)?.failing ?? 0;
    }),
  );
  return { lanes: lanes.filter((_lane, i) => counts[i]! > 0), total: counts.reduce((sum, n) => sum + n, 0) };
}

async function failingPage(
  data: FleetData,
  clusters: Registration[],
  query: PageQuery,
): Promise<FailingPage> {
  const { lanes, total } = await failingLanes(data, lanesOf(data, clusters, query.controller));
  const page = await pageOver(lanes, query, ({ member, controller }, request) =>
    data.of(member).lanes.failing(controller, request),
  );
  const items = page.items.map(
    ({ member: { ref }, controller, key, message, count, retrying, nextRunAt }) => ({
      tenant: ref.tenant,
      cluster: ref.name,
      ...keyFields(controller, key),
      error: message,
      failures: count,
      retrying,
      nextRunAt: optionalTime(nextRunAt),
    }),
  );
  // The counts can be a second older than the page.
  const isWhole = query.cursor === undefined && page.next === null;
  return { items, total: isWhole ? items.length : Math.max(total, items.length), next: page.next };
}

async function observedPage(data: FleetData, member: Member, query: PageQuery): Promise<ObservedPage> {
  if (member.mode === 'active') return { items: [], total: 0, next: null };
  const stored = data.of(member);
  const isWanted = ({ controller }: { controller: string }): boolean =>
    controller === (query.controller ?? controller);
  const lanes = data.runtime.controllers
    .map(({ controller }) => ({ member, controller: controller.name }))
    .filter(isWanted);
  const read = async (lane: Lane, request: PageRequest): Promise<Page<ObservedKey & { remote: boolean }>> => {
    const remote = lane.controller === REMOTE_LANE;
    const page = await (remote
      ? stored.lanes.observedRemote(request)
      : stored.lanes.observed(lane.controller, request));
    const items = page.items.map((item) => ({ controller: lane.controller, ...item, remote }));
    return { ...page, items: items.filter(isWanted) };
  };
  // The visitors of all controllers share a lane, so those of one have to be read to be counted.
  const visitors = { member, controller: REMOTE_LANE };
  const [page, sizes, visits] = await Promise.all([
    pageOver([...lanes, visitors], query, read),
    Promise.all(lanes.map((lane) => read(lane, { limit: 0 }))),
    read(visitors, { limit: query.controller ? MAX_COUNTED_VISITS : 0 }),
  ]);
  const items = page.items.map((item) => ({
    ...keyFields(item.controller, item.key),
    remote: item.remote,
    at: isoTime(item.at),
    ...writeFields(item),
  }));
  const own = sizes.reduce((sum, { total }) => sum + total, 0);
  return { items, total: own + (query.controller ? visits.items.length : visits.total), next: page.next };
}

/** Finds the one key that a request names, and what Redis has on it. */
export async function lookUpKey(
  data: FleetData,
  clusters: Registration[],
  named: ObjectKey & { controller: string },
): Promise<Lane & { key: string; report: KeyReport }> {
  const member = onlyMember(clusters);
  const [{ controller }] = lanesOf(data, clusters, named.controller) as [Lane];
  const definition = definitionOf(data, controller);
  const key = keyOf(definition, member, named);
  const { history, mirror } = data.of(member);
  const [{ state, nextRunAt, failure, runs }, exists = null] = await Promise.all([
    history.ofKey(controller, key),
    definition.for &&
      mirror.contains(streamId(member, declaredKind(definition, definition.for)!, named.namespace), key),
  ]);
  const report: KeyReport = {
    tenant: member.ref.tenant,
    cluster: member.ref.name,
    ...keyFields(controller, key),
    exists,
    state,
    nextRunAt: optionalTime(nextRunAt),
    failure: failure ? { error: failure.message, failures: failure.count } : null,
    runs: runs.map(runView),
  };
  return { member, controller, key, report };
}

function keyOf(controller: Controller, member: Member, named: ObjectKey): string {
  if (named.namespace && controller.for?.namespaced === false) {
    throw new Refusal(
      'invalid',
      `A key of ${controller.name} has no namespace: ${controller.for.kind} is cluster-scoped`,
    );
  }
  let key: string | undefined;
  try {
    key = checkedKey(controller, member, named);
  } catch (error) {
    throw new Refusal('invalid', messageOf(error));
  }
  if (key === undefined)
    throw new Refusal('missing', `The namespace ${named.namespace} is not watched there`);
  return key;
}
