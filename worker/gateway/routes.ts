import type { RequestListener } from 'node:http';
import express from 'express';
import { collectDefaultMetrics } from 'prom-client';
import { outageOf } from '../../infra/redis/outage-log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Runtime } from '../runtime/runtime.ts';
import { WorkReport } from '../runtime/work-report.ts';

export interface Routes {
  handle: RequestListener;
  close(): void;
}

/** `serve` has no Redis, and so no due work to show. */
export type ListenerRuntime = Omit<Runtime, 'redis'> & Partial<Pick<Runtime, 'redis'>>;

export function createRoutes(runtime: ListenerRuntime): Routes {
  const { metrics, redis } = runtime;
  collectDefaultMetrics({ register: metrics.registry });
  const report = redis && new WorkReport({ ...runtime, redis });

  // Requests that overlap share one read, so that a slow Redis does not pile them up.
  let reading: ReturnType<WorkReport['read']> | undefined;
  const readWork = (): typeof reading => (reading ??= report?.read().finally(() => (reading = undefined)));

  const app = express().disable('x-powered-by').disable('etag').set('env', 'production');

  app.get('/metrics', async (_request, response) => {
    await readWork()?.catch(() => {
      // No series is better than an old one, or than a zero that would scale the workers away.
      for (const gauge of [metrics.queueDepth, metrics.dueWork, metrics.failingKeys]) gauge.reset();
    });
    response.set('content-type', metrics.registry.contentType).end(await metrics.registry.metrics());
  });

  app.get('/due', async (_request, response, next) => {
    if (!redis) return next();
    try {
      response.json(await readWork());
    } catch (error) {
      response.status(503).json({ error: outageOf(redis) ?? `Redis cannot be read: ${messageOf(error)}` });
    }
  });

  app.use((_request, response) => {
    response
      .status(404)
      .type('text')
      .send(`Not found. Try /healthz, /readyz${redis ? ', /metrics or /due' : ' or /metrics'}\n`);
  });

  return { handle: app, close: () => report?.close() };
}
