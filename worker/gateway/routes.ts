import type { RequestListener } from 'node:http';
import express from 'express';
import { collectDefaultMetrics } from 'prom-client';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Runtime } from '../runtime/runtime.ts';
import { WorkReport } from '../runtime/work-report.ts';

export interface Routes {
  handle: RequestListener;
  close(): void;
}

export function createRoutes(runtime: Runtime): Routes {
  const { metrics } = runtime;
  collectDefaultMetrics({ register: metrics.registry });
  const report = new WorkReport(runtime);

  // Requests that overlap share one read, so that a slow Redis does not pile them up.
  let reading: ReturnType<WorkReport['read']> | undefined;
  const readWork = (): ReturnType<WorkReport['read']> =>
    (reading ??= report.read().finally(() => (reading = undefined)));

  const app = express().disable('x-powered-by').disable('etag').set('env', 'production');

  app.get('/metrics', async (_request, response) => {
    await readWork().catch(() => {
      // No series is better than an old one, or than a zero that would scale the workers away.
      for (const gauge of [metrics.queueDepth, metrics.dueWork, metrics.failingKeys]) gauge.reset();
    });
    response.set('content-type', metrics.registry.contentType).end(await metrics.registry.metrics());
  });

  app.get('/due', async (_request, response) => {
    try {
      response.json(await readWork());
    } catch (error) {
      response.status(503).json({ error: `Redis cannot be read: ${messageOf(error)}` });
    }
  });

  app.use((_request, response) => {
    response.status(404).type('text').send('Not found. Try /healthz, /readyz, /metrics or /due\n');
  });

  return { handle: app, close: () => report.close() };
}
