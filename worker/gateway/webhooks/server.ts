import { once } from 'node:events';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import express, { type ErrorRequestHandler, type RequestHandler, type Response } from 'express';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { pause, settlesWithin } from '../../../infra/primitives/waiting.ts';
import type { Pair } from '../certificates/pem.ts';
import { limitConnections } from '../connection-limit.ts';
import { BodyReader } from './body-reader.ts';
import type { WebhookMetrics } from './metrics.ts';
import { type Endpoint, Refusal } from './review.ts';

/** Longer than the 90 s for which an API server keeps an idle connection, so that it never sends on one as we close it. */
const KEEP_ALIVE_MS = 120_000;
const RECEIVE_MS = 30_000;
/** Lets a connection that has just been accepted send its request. */
const LINGER_MS = 500;
/** What the bodies in flight may take beside the largest that is allowed. */
const SPARE_BYTES = 24 * 2 ** 20;
const MOST_CONNECTIONS = 1024;

export interface WebhookServer {
  port: number;
  /** New connections get this certificate. Until the first call, every handshake fails. */
  use(pair: Pair): void;
  /** Goes on accepting for `delay` ms while callers are steered away, then finishes the requests in progress. */
  close(delay: number): Promise<void>;
}

interface Instruments {
  log: Logger;
  metrics: WebhookMetrics;
}

export async function startServer(
  endpoints: Endpoint[],
  { host, port }: { host: string; port: number },
  instruments: Instruments,
): Promise<WebhookServer> {
  let isClosing = false;
  const send = (response: Response, status: number, json: string): void => {
    // A caller that is told so does not reuse the connection, and so cannot lose a request to its closing.
    if (isClosing) response.set('connection', 'close');
    response.status(status).type('json').send(json);
  };

  const app = express().disable('x-powered-by').disable('etag').set('env', 'production');
  const reader = new BodyReader(Math.max(0, ...endpoints.map(({ mostBytes }) => mostBytes)) + SPARE_BYTES);
  for (const endpoint of endpoints) {
    app
      .route(endpoint.path)
      .post(answerWith(endpoint, reader, send, instruments))
      .all(() => {
        throw new Refusal(405, 'A review must be sent with POST');
      });
  }
  app.use(() => {
    throw new Refusal(404, 'This Longshore has no webhook at this path');
  });
  app.use(((error: Error & { status?: number }, request, response, _next) => {
    const code = error.status ?? 500;
    const webhook = (request.route as { path: string } | undefined)?.path ?? '';
    instruments.metrics.requests.inc({ webhook, result: code < 500 ? 'refused' : 'error' });
    // Spares reading the rest of a request that was refused for its size.
    if (code === 413) response.set('connection', 'close');
    // The API server sends a review again when it is told how long to wait.
    if (code === 429) response.set('retry-after', '1');
    // It passes the message of a Status on to its client.
    const status = { apiVersion: 'v1', kind: 'Status', status: 'Failure', code, message: error.message };
    send(response, code, JSON.stringify(status));
  }) satisfies ErrorRequestHandler);

  const server = createServer(
    { keepAliveTimeout: KEEP_ALIVE_MS, requestTimeout: RECEIVE_MS, handshakeTimeout: 5000 },
    app,
  );
  limitConnections(server, MOST_CONNECTIONS);
  let inProgress = 0;
  server.on('request', (_request, response) => {
    inProgress++;
    response.once('close', () => inProgress--);
  });
  await once(server.listen(port, host || undefined), 'listening');
  return {
    port: (server.address() as AddressInfo).port,
    use: (pair) => server.setSecureContext(pair),
    async close(delay) {
      isClosing = true;
      await pause(delay);
      const closed = once(server.close(), 'close');
      // An API server may hold a connection that it has never used, which Node does not count as idle.
      const deadline = performance.now() + Math.max(...endpoints.map(({ timeout }) => timeout));
      while (!(await settlesWithin(closed, LINGER_MS))) {
        if (inProgress === 0 || performance.now() > deadline) server.closeAllConnections();
      }
    },
  };
}

function answerWith(
  endpoint: Endpoint,
  reader: BodyReader,
  send: (response: Response, status: number, json: string) => void,
  instruments: Instruments,
): RequestHandler {
  const { path: webhook, timeout } = endpoint;
  const { metrics } = instruments;
  const log = instruments.log.child({ webhook });
  return async (request, response) => {
    const review = await reader.read(request, response, endpoint.mostBytes);
    const stopTimer = metrics.time.startTimer({ webhook });
    const abort = new AbortController();
    const { signal } = abort;
    const aborted = new Promise<never>((_resolve, reject) =>
      signal.addEventListener('abort', () => reject(signal.reason as Error)),
    );
    const timer = setTimeout(() => abort.abort(new Error(`it took longer than ${timeout} ms`)), timeout);
    response.once('close', () => response.writableEnded || abort.abort(new Error('the caller has left')));
    try {
      const { result, json } = await Promise.race([aborted, endpoint.answer(review, { log, signal })]);
      send(response, 200, json);
      metrics.requests.inc({ webhook, result });
    } catch (error) {
      if (error instanceof Refusal) throw error;
      // An error status, and not a denial, so that the API server applies the failure policy.
      log.error(
        { error: messageOf(error), stack: signal.aborted ? undefined : (error as Error | undefined)?.stack },
        'A webhook failed',
      );
      throw new Error(`The webhook failed: ${messageOf(error)}`, { cause: error });
    } finally {
      clearTimeout(timer);
      stopTimer();
    }
  };
}
