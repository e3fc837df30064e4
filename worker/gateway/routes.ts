import type { RequestListener } from 'node:http';
import express, { type RequestHandler } from 'express';
import { collectDefaultMetrics } from 'prom-client';
import { outageOf } from '../../infra/redis/outage-log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Runtime } from '../model/runtime.ts';
import type { Api } from './api/api.ts';
import type { ApiOptions } from './api/options.ts';
import { processVitals, redisVitals } from './vitals.ts';
import { demandOf, WorkReport } from './work-report.ts';

export interface Routes {
  handle: RequestListener;
  close(): Promise<void>;
}

/** `serve` may have no Redis, and then has neither due work nor an API. */
export type ListenerRuntime = Omit<Runtime, 'redis'> & Partial<Pick<Runtime, 'redis'>>;

export function createRoutes(runtime: ListenerRuntime, isReady: () => boolean, options?: ApiOptions): Routes {
  const { metrics, redis, fleet } = runtime;
  collectDefaultMetrics({ register: metrics.registry });
  const report = redis && new WorkReport({ ...runtime, redis });

  // Requests that overlap share one read, so that a slow Redis does not pile them up.
  let reading: ReturnType<WorkReport['read']> | undefined;
  const readWork = (): typeof reading => (reading ??= report?.read().finally(() => (reading = undefined)));
  let scraping: Promise<unknown> | undefined;

  const setProcessVitals = processVitals(metrics.registry, fleet, isReady);
  const setRedisVitals = report && redisVitals(metrics.registry, report.store);
  async function hasWorkData(): Promise<boolean> {
    try {
      return !(await readWork())?.unreadable.length;
    } catch {
      // No series is better than an old one, or than a zero that would scale the workers away.
      for (const gauge of [metrics.queueDepth, metrics.dueWork, metrics.failingKeys]) gauge.reset();
      // A fleet that is not known yet is no fault of Redis.
      return fleet.unready() !== undefined;
    }
  }

  const app = express().disable('x-powered-by').disable('etag').set('env', 'production');

  // A process that is only scraped does not load the API, nor open its connection to Redis.
  let api: Promise<Api> | undefined;
  const loadApi =
    redis &&
    options &&
    (() =>
      (api ??= import('./api/api.ts').then(({ createApi }) => createApi({ ...runtime, redis }, options))));

  // These two name every tenant's clusters, and tenants can reach a listener that serves the API.
  const guard =
    (path: string): RequestHandler =>
    async (request, response, next) => {
      if (!loadApi || !fleet.registry || (await (await loadApi()).permits(path, request, response))) next();
    };

  app.get('/metrics', guard('/metrics'), async (_request, response) => {
    scraping ??= Promise.all([report?.readFindings(), setRedisVitals?.(hasWorkData())]).finally(
      () => (scraping = undefined),
    );
    await scraping;
    setProcessVitals();
    response.set('content-type', metrics.registry.contentType).end(await metrics.registry.metrics());
  });

  app.get('/due', guard('/due'), async (request, response, next) => {
    if (!redis) return next();
    const loaded = runtime.controllers.map(({ controller }) => controller.name);
    const given = new URLSearchParams(request.url.split('?')[1]).getAll('controllers');
    const names = given.length > 0 ? given.flatMap((list) => list.split(',')) : loaded;
    // Zero for a mistyped name would keep its pool without workers.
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
