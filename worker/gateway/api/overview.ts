// The routes that sum up the caller's part of the fleet: who they are, totals, controllers, workers and charts.
// Workers and controllers are shared between tenants, so what concerns only other tenants is left out.

import type { Registration } from '../../model/cluster.ts';
import { laneNames, loadedControllers } from '../../model/functions.ts';
import { type ApiCaller, candidateTenants } from './authorization.ts';
import { worstFirst } from './cluster-order.ts';
import { judgeClusters } from './clusters.ts';
import { type FleetData, membersOf, sum, sumCounts } from './fleet-data.ts';
import { ScopeQuery, TenantQuery } from './requests.ts';
import { READ, route, type Route } from './router.ts';
import { Health } from './schemas/clusters.ts';
import { clusterFields, isoTime, keyFields } from './schemas/common.ts';
import { ControllerList, Identity, Series, Summary, Verb, WorkerList } from './schemas/overview.ts';
import { SeriesReader } from './series.ts';

const MOST_CELLS = 500;

export function overviewRoutes(data: FleetData, version: string): Route[] {
  const { fleet } = data.runtime;
  const series = new SeriesReader(data);
  const reading = { ...READ, query: ScopeQuery };
  return [
    route({
      id: 'whoami',
      method: 'get',
      path: '/whoami',
      summary: 'Show who holds the token, and what they may do',
      access: 'any-token',
      query: TenantQuery,
      returns: Identity,
      handle: async ({ caller, query: { tenant } }) => ({
        user: caller.user,
        administrator: caller.administrator,
        hub: fleet.registry !== undefined,
        findings: loadedControllers(data.runtime).some(({ controller }) => controller.findings),
        version,
        tenants: await (tenant
          ? rightsIn(tenant, caller)
          : rightsAmong(candidateTenants(fleet, caller), caller)),
      }),
    }),
    route({
      ...reading,
      id: 'getSummary',
      path: '/summary',
      summary: 'Count clusters, keys and workers',
      returns: Summary,
      handle: ({ clusters }) => summaryOf(data, clusters),
    }),
    route({
      ...reading,
      id: 'listControllers',
      path: '/controllers',
      summary: 'List the controllers, with their keys counted',
      returns: ControllerList,
      handle: ({ caller, clusters }) => controllersOf(data, clusters, caller),
    }),
    route({
      ...reading,
      id: 'listWorkers',
      path: '/workers',
      summary: 'List the live workers',
      returns: WorkerList,
      handle: ({ caller, clusters }) => workersOf(data, clusters, caller),
    }),
    route({
      ...reading,
      id: 'getSeries',
      path: '/series',
      summary: 'Queue depth, throughput and latency over the last hour',
      returns: Series,
      handle: ({ clusters }) => series.read(membersOf(clusters)),
    }),
  ];
}

async function rightsIn(name: string, caller: ApiCaller): Promise<Identity['tenants']> {
  const allowed = await Promise.all(Verb.options.map((verb) => caller.may({ verb, namespace: name })));
  const verbs = Verb.options.filter((_verb, index) => allowed[index]);
  return verbs.length > 0 ? [{ name, verbs }] : [];
}

async function rightsAmong(candidates: string[], caller: ApiCaller): Promise<Identity['tenants']> {
  const readable = await caller.tenantsFor('get', candidates);
  const allowed = await Promise.all(Verb.options.map((verb) => caller.tenantsFor(verb, readable)));
  return readable.map((name) => ({
    name,
    verbs: Verb.options.filter((_verb, i) => allowed[i]!.includes(name)),
  }));
}

async function summaryOf(data: FleetData, clusters: Registration[]): Promise<Summary> {
  const { verdicts, processes, redisProblem } = await judgeClusters(data, clusters);
  const health = Object.fromEntries(Health.options.map((name) => [name, 0])) as Summary['health'];
  const modes = { active: 0, paused: 0, observe: 0 };
  for (const verdict of verdicts) {
    health[verdict.health]++;
    modes[verdict.registration.mode]++;
  }
  const held = verdicts
    .map(({ registration, counts }) =>
      registration.mode === 'paused' && counts ? counts.pending + counts.queued : 0,
    )
    .filter(Boolean);
  return {
    clusters: verdicts.length,
    health,
    modes,
    counts: redisProblem ? null : sumCounts(verdicts.flatMap(({ counts }) => counts ?? [])),
    paused: redisProblem ? null : { clusters: held.length, waiting: sum(held) },
    cells: worstFirst(verdicts)
      .slice(0, MOST_CELLS)
      .map((each) => ({ ...each.registration.ref, health: each.health, mode: each.registration.mode })),
    ageMs: data.ageOfHealth(membersOf(clusters)),
    watchers: processes?.watchers ?? null,
    workers: processes?.workers.length ?? null,
    redisProblem,
  };
}

/** How many of the clusters a controller is enabled in. One of another pool's image may be unknown to the store. */
function clustersWith(controller: string, { store, runtime }: FleetData, clusters: Registration[]): number {
  const isDeployed = laneNames({ ...runtime, controllers: [] }).includes(controller);
  return membersOf(clusters).filter((member) =>
    isDeployed
      ? store.cluster(member.id)?.controllers.some((each) => each.controller.name === controller)
      : member.runs(controller),
  ).length;
}

/** A tenant is not shown a controller that runs only for others. */
function isShown(controller: string, data: FleetData, clusters: Registration[], caller: ApiCaller): boolean {
  return caller.administrator || clustersWith(controller, data, clusters) > 0;
}

async function controllersOf(
  data: FleetData,
  clusters: Registration[],
  caller: ApiCaller,
): Promise<ControllerList> {
  const { verdicts, redisProblem } = await judgeClusters(data, clusters);
  const lanes = verdicts.flatMap(({ state }) => state?.lanes ?? []);
  const items = loadedControllers(data.runtime)
    .filter(
      ({ controller }, at, all) => all.findIndex((each) => each.controller.name === controller.name) === at,
    )
    .filter(({ controller }) => isShown(controller.name, data, clusters, caller))
    .map(({ controller: { name, for: kind }, version }) => ({
      name,
      kind: kind?.kind ?? null,
      namespaced: kind?.namespaced ?? null,
      version,
      clusters: clustersWith(name, data, clusters),
      counts: redisProblem ? null : sumCounts(lanes.filter(({ controller }) => controller === name)),
    }));
  return { items, redisProblem };
}

async function workersOf(data: FleetData, clusters: Registration[], caller: ApiCaller): Promise<WorkerList> {
  const refs = new Map(membersOf(clusters).map(({ id, ref }) => [id, ref]));
  const items = (await data.processes()).workers.map((worker) => ({
    id: worker.id,
    host: worker.host,
    version: worker.version,
    startedAt: isoTime(worker.startedAt),
    controllers: [...new Set(worker.controllers.map(({ name }) => name))].filter((name) =>
      isShown(name, data, clusters, caller),
    ),
    concurrency: worker.concurrency,
    running: caller.administrator ? worker.running : null,
    runs: worker.runs.flatMap(({ cluster, controller, key, startedAt }) => {
      const ref = refs.get(cluster);
      return ref
        ? { ...clusterFields(ref), ...keyFields(controller, key), startedAt: isoTime(startedAt) }
        : [];
    }),
  }));
  return { items };
}
