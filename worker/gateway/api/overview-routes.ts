import type { Registration } from '../../model/cluster.ts';
import type { Caller } from './caller.ts';
import { describeClusters, sumOf } from './cluster-views.ts';
import { type FleetData, membersOf } from './fleet-data.ts';
import { isoTime, keyFields } from './key-views.ts';
import { ScopeQuery, TenantQuery } from './requests.ts';
import { route, type Route } from './route.ts';
import { ControllerList, Health, Identity, Series, Summary, Verb, WorkerList } from './schemas.ts';
import { candidateTenants } from './scope.ts';
import { SeriesReader } from './series.ts';

export function overviewRoutes(data: FleetData, version: string): Route[] {
  const { fleet } = data.runtime;
  const series = new SeriesReader(data);
  const reading = { method: 'get', access: 'get', query: ScopeQuery } as const;
  return [
    route({
      id: 'whoami',
      method: 'get',
      path: '/whoami',
      summary: 'Show who holds the token, and what they may do',
      access: 'any-token',
      query: TenantQuery,
      answer: Identity,
      handle: async ({ caller, query: { tenant } }) => ({
        user: caller.user,
        administrator: caller.administrator,
        hub: fleet.registry !== undefined,
        findings: data.runtime.controllers.some(({ controller }) => controller.findings),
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
      answer: Summary,
      handle: ({ clusters }) => summaryOf(data, clusters),
    }),
    route({
      ...reading,
      id: 'listControllers',
      path: '/controllers',
      summary: 'List the controllers, with their keys counted',
      answer: ControllerList,
      handle: ({ caller, clusters }) => controllersOf(data, clusters, caller),
    }),
    route({
      ...reading,
      id: 'listWorkers',
      path: '/workers',
      summary: 'List the live workers',
      answer: WorkerList,
      handle: ({ caller, clusters }) => workersOf(data, clusters, caller),
    }),
    route({
      ...reading,
      id: 'getSeries',
      path: '/series',
      summary: 'Queue depth, throughput and latency over the last hour',
      answer: Series,
      handle: ({ clusters }) => series.read(membersOf(clusters)),
    }),
  ];
}

async function rightsIn(name: string, caller: Caller): Promise<Identity['tenants']> {
  const allowed = await Promise.all(
    Verb.options.map((verb) => caller.may({ verb, resource: 'clusters', namespace: name })),
  );
  const verbs = Verb.options.filter((_verb, index) => allowed[index]);
  return verbs.length > 0 ? [{ name, verbs }] : [];
}

async function rightsAmong(candidates: string[], caller: Caller): Promise<Identity['tenants']> {
  const readable = await caller.tenantsFor('get', 'clusters', candidates);
  const allowed = await Promise.all(
    Verb.options.map((verb) => caller.tenantsFor(verb, 'clusters', readable)),
  );
  return readable.map((name) => ({
    name,
    verbs: Verb.options.filter((_verb, i) => allowed[i]!.includes(name)),
  }));
}

async function summaryOf(data: FleetData, clusters: Registration[]): Promise<Summary> {
  const [{ items, redisProblem }, processes] = await Promise.all([
    describeClusters(data, clusters),
    data.processes().catch(() => undefined),
  ]);
  const health = Object.fromEntries(Health.options.map((name) => [name, 0])) as Summary['health'];
  const modes = { active: 0, paused: 0, observe: 0 };
  for (const cluster of items) {
    health[cluster.health]++;
    modes[cluster.mode]++;
  }
  return {
    clusters: items.length,
    health,
    modes,
    counts: redisProblem ? null : sumOf(items.flatMap(({ counts }) => counts ?? [])),
    watchers: processes?.watchers ?? null,
    workers: processes?.workers.length ?? null,
    redisProblem,
  };
}

/** A function that runs only for other tenants is none of this one's business. */
function isShown(controller: string, clusters: Registration[], caller: Caller): boolean {
  return caller.administrator || clusters.some(({ member }) => member?.runs(controller));
}

async function controllersOf(
  data: FleetData,
  clusters: Registration[],
  caller: Caller,
): Promise<ControllerList> {
  const { items: described, redisProblem } = await describeClusters(data, clusters);
  const lanes = described.flatMap((cluster) => cluster.lanes ?? []);
  const items = data.runtime.controllers
    .filter(({ controller }) => isShown(controller.name, clusters, caller))
    .map(({ controller: { name, for: kind }, version }) => ({
      name,
      kind: kind?.kind ?? null,
      namespaced: kind?.namespaced ?? null,
      version,
      clusters: clusters.filter(({ member }) => member?.runs(name)).length,
      counts: redisProblem
        ? null
        : sumOf(lanes.filter(({ controller }) => controller === name).map(({ counts }) => counts)),
    }));
  return { items, redisProblem };
}

async function workersOf(data: FleetData, clusters: Registration[], caller: Caller): Promise<WorkerList> {
  const refs = new Map(membersOf(clusters).map(({ id, ref }) => [id, ref]));
  const items = (await data.processes()).workers.map((worker) => ({
    id: worker.id,
    host: worker.host,
    version: worker.version,
    startedAt: isoTime(worker.startedAt),
    controllers: worker.controllers.map(({ name }) => name).filter((name) => isShown(name, clusters, caller)),
    concurrency: worker.concurrency,
    running: caller.administrator ? worker.running : null,
    runs: worker.runs.flatMap(({ cluster, controller, key, startedAt }) => {
      const ref = refs.get(cluster);
      if (!ref) return [];
      return {
        tenant: ref.tenant,
        cluster: ref.name,
        ...keyFields(controller, key),
        startedAt: isoTime(startedAt),
      };
    }),
  }));
  return { items };
}
