// What the listener serves beside the probes: /metrics, /due and, loaded on demand, the API with the console. The
// gauges declared here are set at each scrape, and exist only in a process that is scraped.

import type { RequestListener } from 'node:http';
import { pipeline } from 'node:stream/promises';
import express, { type RequestHandler } from 'express';
import { readMemory } from '../../infra/redis/check.ts';
import { outageOf } from '../../infra/redis/outage-log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { collectProcessMetrics } from '../../infra/telemetry/process-metrics.ts';
import { refText } from '../model/cluster.ts';
import { gaugeText, type SeriesTable } from '../model/custom-metrics.ts';
import { laneNames } from '../model/functions.ts';
import type { Metrics } from '../model/metrics.ts';
import type { Runtime } from '../model/runtime.ts';
import type { Store } from '../store/store.ts';
import type { Api, ApiOptions } from './api/api.ts';
import { BacklogReader, demandOf } from './backlog.ts';
import { GaugeReader } from './gauges.ts';
import type { TenantMetrics } from './tenant-metrics.ts';

export interface ListenerRoutes {
  handle: RequestListener;
  close(): Promise<void>;
}

/** `serve` may have no Redis, and then has neither due work nor an API. */
export type ListenerRuntime = Omit<Runtime, 'redis'> & Partial<Pick<Runtime, 'redis'>>;

export function createRoutes(
  runtime: ListenerRuntime,
  isReady: () => boolean,
  options?: ApiOptions,
): ListenerRoutes {
  const { metrics, redis, fleet } = runtime;
  collectProcessMetrics(metrics.registry);
  const report = redis && new BacklogReader({ ...runtime, redis });

  // Requests that overlap share one read, so that a slow Redis does not pile them up.
  let reading: ReturnType<BacklogReader['read']> | undefined;
  const readWork = (): typeof reading => (reading ??= report?.read().finally(() => (reading = undefined)));
  let scraping: Promise<[SeriesTable[] | undefined, ...unknown[]]> | undefined;

  const setProcessGauges = processGauges(runtime, isReady);
  const setRedisGauges = report && redisGauges(metrics, report.store);
  const gauges = report && new GaugeReader(runtime, report.store);
  async function hasWorkData(): Promise<boolean> {
    try {
      return !(await readWork())?.unreadable.length;
    } catch {
      // The series are dropped: an old value would mislead, and a zero would scale the workers away.
      const { queueDepth, dueWork, failingKeys, overQuota, quotaUsage } = metrics;
      for (const gauge of [queueDepth, dueWork, failingKeys, overQuota, quotaUsage]) gauge.reset();
      // A fleet that is not known yet is no fault of Redis.
      return (fleet.unready() ?? runtime.deployed?.unready()) !== undefined;
    }
  }

  const app = express().disable('x-powered-by').disable('etag').set('env', 'production');

  // A process that is only scraped does not load the API, nor open its connection to Redis.
  let api: Promise<Api> | undefined;
  const loadApi = redis && options && (() => (api ??= importApi({ ...runtime, redis }, options)));

  // /metrics and /due name every tenant's clusters, so they need a token wherever tenants can reach the listener.
  const guard =
    (path: string): RequestHandler =>
    async (request, response, next) => {
      if (!loadApi || !fleet.registry || (await (await loadApi()).permits(path, request, response))) next();
    };

  /** Sets the registry's gauges, and resolves to the functions'. */
  async function scrape(): Promise<SeriesTable[]> {
    scraping ??= Promise.all([
      gauges?.read(),
      report?.readFindings(),
      setRedisGauges?.(hasWorkData()),
    ]).finally(() => (scraping = undefined));
    const [tables = []] = await scraping;
    setProcessGauges();
    return tables;
  }

  async function* allMetrics(): AsyncGenerator<string> {
    const tables = await scrape();
    yield await metrics.registry.metrics();
    yield* gaugeText(tables);
  }

  let tenantMetrics: Promise<TenantMetrics> | undefined;
  const loadTenantMetrics = (): Promise<TenantMetrics> =>
    (tenantMetrics ??= import('./tenant-metrics.ts').then(
      (loaded) => new loaded.TenantMetrics(fleet, metrics.registry, scrape, gauges!),
    ));

  app.get('/metrics', async (request, response) => {
    const scope = loadApi && fleet.registry ? await (await loadApi()).metricsScope(request, response) : 'all';
    if (!scope) return;
    const text = scope === 'all' ? allMetrics() : (await loadTenantMetrics()).text(scope);
    // It fails only if the scraper has hung up.
    await pipeline(text, response.set('content-type', metrics.registry.contentType)).catch(() => {});
  });

  app.get('/due', guard('/due'), async (request, response, next) => {
    if (!redis) return next();
    const loaded = laneNames(runtime);
    const query = new URLSearchParams(request.url.split('?')[1]);
    const given = query.getAll('controllers');
    const withDeployed = query.get('deployed') === 'true';
    const names = given.length > 0 || withDeployed ? given.flatMap((list) => list.split(',')) : loaded;
    if (withDeployed) names.push(...laneNames({ ...runtime, controllers: [] }));
    // A mistyped name is an error, since a zero would keep its pool without workers.
    const unknown = names.find((name) => !loaded.includes(name));
    if (unknown !== undefined) {
      response.status(400).json({ error: `No controller is named ${JSON.stringify(unknown)}` });
      return;
    }
    try {
      response.json(demandOf((await readWork())!, names));
    } catch (error) {
      response.status(503).json({ error: outageOf(redis) ?? `Redis cannot be read: ${messageOf(error)}` });
    }
  });

  if (loadApi) app.use(async (request, response, next) => (await loadApi()).router(request, response, next));

  app.use((_request, response) => {
    response
      .status(404)
      .type('text')
      .send(`Not found. Try /healthz, /readyz${redis ? ', /metrics or /due' : ' or /metrics'}\n`);
  });

  return {
    handle: app,
    async close() {
      report?.close();
      await (await api)?.close();
    },
  };
}

async function importApi(runtime: Runtime, options: ApiOptions): Promise<Api> {
  const [{ createApi }, { consoleRouter }] = await Promise.all([
    import('./api/api.ts'),
    import('./console/router.ts'),
  ]);
  return createApi(runtime, options, consoleRouter());
}

/** Returns a function that sets the gauges of what the process knows by itself. */
function processGauges({ metrics, fleet, deployed }: ListenerRuntime, isReady: () => boolean): () => void {
  const ready = metrics.gauge('ready', 'Whether /readyz answers 200');
  const clusters = metrics.gauge('clusters', 'Registrations by mode, or refused', ['state']);
  const problems = metrics.gauge('registration_problem', '1 while a registration has one', ['cluster']);
  const functions = metrics.gauge('function_problem', '1 while a deployed function has one', [
    'function',
    'reason',
  ]);
  const expiries = metrics.gauge('token_expiry_timestamp_seconds', 'When a token expires', ['cluster']);
  const renewing = metrics.gauge('token_renewing', '1 while Longshore renews a token on time', ['cluster']);

  return () => {
    ready.set(Number(isReady()));
    for (const each of [clusters, problems, expiries, renewing]) each.reset();
    functions.reset();
    for (const { name, errors } of deployed?.all ?? []) {
      const { versions = [], problems: lacking = [] } = deployed!.objectOf(name)?.status ?? {};
      if (errors.size > 0 || versions.some(({ error }) => error))
        functions.set({ function: name, reason: 'LoadFailed' }, 1);
      for (const { reason } of lacking) functions.set({ function: name, reason }, 1);
    }
    if (fleet.unready()) return;
    for (const state of ['active', 'observe', 'paused', 'refused']) clusters.set({ state }, 0);
    for (const { ref, member, mode, problem, tokenExpiresAt, isTokenRenewed } of fleet.registrations()) {
      const cluster = member?.name ?? refText(ref);
      clusters.inc({ state: member ? mode : 'refused' });
      if (problem) problems.set({ cluster }, 1);
      if (!member || !tokenExpiresAt) continue;
      expiries.set({ cluster }, tokenExpiresAt / 1000);
      renewing.set({ cluster }, isTokenRenewed ? 1 : 0);
    }
  };
}

/** Returns a function that sets the gauges of Redis, given whether every cluster could be read. It never throws. */
function redisGauges(metrics: Metrics, store: Store): (hasData: Promise<boolean>) => Promise<void> {
  const up = metrics.gauge('redis_up', 'Whether this scrape could read all that it needs from Redis');
  const processes = metrics.gauge('processes', 'Processes with a live heartbeat', ['role']);
  const used = metrics.gauge('redis_memory_bytes', "A master's used_memory", ['server']);
  const limit = metrics.gauge('redis_memory_limit_bytes', "A master's maxmemory, if it has one", ['server']);

  return async (hasData) => {
    await store.whenConnected();
    const [live, masters] = await Promise.all([
      store.membership.live().catch(() => undefined),
      readMemory(store.redis),
    ]);
    up.set(Number((await hasData) && live !== undefined));
    for (const each of [processes, used, limit]) each.reset();
    if (live) {
      processes.set({ role: 'watcher' }, live.watchers.length);
      processes.set({ role: 'worker' }, live.workers.length);
    }
    for (const { server, usedBytes, limitBytes } of masters) {
      used.set({ server }, usedBytes);
      if (limitBytes > 0) limit.set({ server }, limitBytes);
    }
  };
}
