// The HTTPS server of the webhooks. It bounds connections and the bytes of the bodies in flight, gives each review
// its timeout, and closes without losing a request. Errors are sent as a Kubernetes Status.

import { once } from 'node:events';
import type { IncomingMessage as Request, ServerResponse as Response } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import type { SecureContext } from 'node:tls';
import type { Counter, Gauge, Histogram } from 'prom-client';
import type { TokenBucket } from '../../../infra/primitives/limiters.ts';
import { pause, settlesWithin, unlessAborted } from '../../../infra/primitives/waiting.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { Member } from '../../model/cluster.ts';
import type { Metrics } from '../../model/metrics.ts';
import type { ClusterInfo } from '../../sdk/context.ts';
import type { KeyPair } from '../../sdk/certificates.ts';
import { awaitsClient, limitConnections } from '../connection-limit.ts';
import { ReviewError, type WebhookEndpoint } from './review.ts';

/** The memory that a chunk takes beside its bytes. It counts, since a chunk may hold a single byte. */
const CHUNK_OVERHEAD = 512;
/** An API server keeps an idle connection for 90 s. This is longer, so that it never sends on one as we close it. */
const KEEP_ALIVE_MS = 120_000;
const RECEIVE_MS = 30_000;
/** Lets a connection that has just been accepted send its request. */
const LINGER_MS = 500;
/** What the bodies in flight may take beside the largest that is allowed. */
const SPARE_BYTES = 24 * 2 ** 20;
const MOST_CONNECTIONS = 1024;
/** What one share may have in flight: reviews, and bytes beside those of one body. */
const SHARE = { reviews: 64, bytes: 4 * 2 ** 20 };
const SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30];

export interface WebhookServer {
  port: number;
  /** New connections get this certificate. Until the first call, every handshake fails. */
  use(pair: KeyPair): void;
  /** Goes on accepting for `delay` ms while callers are steered away, then finishes the requests in progress. */
  close(delay: number): Promise<void>;
}

/** What one of many callers is using of the server. */
export interface Share {
  reviews: number;
  bytes: number;
  rate: TokenBucket;
}

/** Who asks at a path, and what answers. */
export interface Destination {
  endpoint: WebhookEndpoint;
  cluster: ClusterInfo;
  log: Logger;
  /** Without one, the caller may use the whole server. */
  share?: Share;
}

/** A copy for each review, since a function could change it. */
export function callerOf({ ref: { name, tenant }, labels }: Member): ClusterInfo {
  return { name, tenant, labels: { ...labels } };
}

/** The label keeps the series away until there is a certificate: a zero would read as expired. */
export function expiryGauge(metrics: Metrics): Gauge {
  const help = 'When the served certificate expires';
  return metrics.gauge('webhook_certificate_expiry_timestamp_seconds', help, ['host']);
}

export function reviewMetrics(metrics: Metrics): { requests: Counter; time: Histogram } {
  return {
    requests: metrics.counter('webhook_requests_total', 'Reviews by result', ['webhook', 'result']),
    time: metrics.histogram('webhook_seconds', 'Time to answer a review', ['webhook'], SECONDS),
  };
}

interface ServerOptions {
  mostConnections?: number;
  /** The certificate for a name that a caller asks for, if that is not the one from `use`. */
  contextFor?: (host: string) => Promise<SecureContext> | undefined;
}

/** `route` throws a `ReviewError` for a path that it does not serve. */
export async function startServer(
  route: (path: string) => Destination,
  { host, port }: { host: string; port: number },
  allMetrics: Metrics,
  { mostConnections = MOST_CONNECTIONS, contextFor }: ServerOptions = {},
): Promise<WebhookServer> {
  const metrics = reviewMetrics(allMetrics);
  let longestTimeout = 0;
  let isClosing = false;
  const send = (response: Response, status: number, json: string): void => {
    // With this header a caller does not reuse the connection, and so cannot lose a request to its closing.
    if (isClosing) response.setHeader('connection', 'close');
    response.statusCode = status;
    response.setHeader('content-type', 'application/json').end(json);
  };

  const reader = new BodyReader();

  async function serve(
    { endpoint, cluster, log: clusterLog, share }: Destination,
    request: Request,
    response: Response,
  ): Promise<void> {
    const { path: webhook, timeout } = endpoint;
    if (share) {
      if (share.reviews >= SHARE.reviews || !share.rate.tryTake())
        throw new ReviewError(429, 'This cluster sends too many reviews; try again');
      share.reviews++;
      response.once('close', () => share.reviews--);
    }
    longestTimeout = Math.max(longestTimeout, timeout);
    const log = clusterLog.child({ webhook });
    const review = await reader.read(request, response, endpoint.mostBytes, share);
    const stopTimer = metrics.time.startTimer({ webhook });
    const abort = new AbortController();
    const { signal } = abort;
    const timer = setTimeout(() => abort.abort(new Error(`it took longer than ${timeout} ms`)), timeout);
    response.once('close', () => response.writableEnded || abort.abort(new Error('the caller has left')));
    try {
      const { result, json } = await unlessAborted(endpoint.answer(review, { cluster, log, signal }), signal);
      send(response, 200, json);
      metrics.requests.inc({ webhook, result });
    } catch (error) {
      if (error instanceof ReviewError) throw error;
      const stack = signal.aborted ? undefined : (error as Error | undefined)?.stack;
      log.error({ error: messageOf(error), stack }, 'A webhook failed');
      // This becomes an error status, and not a denial, so that the API server applies the failure policy.
      throw new Error(`The webhook failed: ${messageOf(error)}`, { cause: error });
    } finally {
      clearTimeout(timer);
      stopTimer();
    }
  }

  /** It does without Express, whose routing is a large part of the work of a review. */
  async function handle(request: Request, response: Response): Promise<void> {
    let webhook = '';
    try {
      const destination = route(request.url!.split('?', 1)[0]!);
      webhook = destination.endpoint.path;
      if (request.method !== 'POST') throw new ReviewError(405, 'A review must be sent with POST');
      await serve(destination, request, response);
    } catch (error) {
      const code = error instanceof ReviewError ? error.status : 500;
      metrics.requests.inc({ webhook, result: code < 500 ? 'refused' : 'error' });
      // Spares reading the rest of a request that was refused for its size.
      if (code === 413) response.setHeader('connection', 'close');
      // The API server sends a review again when it is told how long to wait.
      if (code === 429) response.setHeader('retry-after', '1');
      // The API server passes the message of a Status on to its client.
      const status = {
        apiVersion: 'v1',
        kind: 'Status',
        status: 'Failure',
        code,
        message: (error as Error).message,
      };
      send(response, code, JSON.stringify(status));
    }
  }

  const server = createServer(
    {
      keepAliveTimeout: KEEP_ALIVE_MS,
      requestTimeout: RECEIVE_MS,
      handshakeTimeout: 5000,
      SNICallback:
        contextFor &&
        ((name, done) => void Promise.resolve(contextFor(name)).then((context) => done(null, context), done)),
    },
    (request, response) => void handle(request, response),
  );
  limitConnections(server, mostConnections);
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
      const deadline = performance.now() + longestTimeout;
      while (!(await settlesWithin(closed, LINGER_MS))) {
        if (inProgress === 0 || performance.now() > deadline) server.closeAllConnections();
      }
    },
  };
}

interface BufferedBody {
  bytes: number;
  share: Share | undefined;
  /** Frees the bytes. */
  evict(): void;
}

/**
 * Reads request bodies within one budget. A body counts from its first byte until its answer has left. When the budget
 * is spent, the oldest exchanges that await their clients make room: a real review arrives in a moment, so those are
 * the slow ones. Where none does, the request that needs the room is itself refused, as is one whose share is spent.
 */
class BodyReader {
  /** The oldest is first. */
  private readonly bodies = new Map<Response, BufferedBody>();
  private bytes = 0;
  private budget = 0;

  /** Rejects with a `ReviewError`. What arrives after that is dropped, so that the client gets to read the answer. */
  read(request: Request, response: Response, mostBytes: number, share?: Share): Promise<Buffer> {
    this.budget = Math.max(this.budget, mostBytes + SPARE_BYTES);
    const tooLarge = (): ReviewError =>
      new ReviewError(413, `The request is larger than ${mostBytes / 2 ** 20} MiB`);
    return new Promise((resolve, reject) => {
      const { 'content-type': type = '', 'content-encoding': encoding = 'identity' } = request.headers;
      if (Number(request.headers['content-length']) > mostBytes) throw tooLarge();
      if (!/^application\/json\s*(;|$)/i.test(type) || encoding !== 'identity')
        throw new ReviewError(415, 'A review must be a body of type application/json, and not compressed');
      const chunks: Buffer[] = [];
      let length = 0;
      const refuse = (error: ReviewError): void => {
        request.off('data', take).off('end', end);
        chunks.length = 0;
        this.release(response);
        reject(error);
      };
      const body: BufferedBody = {
        bytes: 0,
        share,
        evict: () => {
          if (response.writableEnded) response.destroy();
          refuse(new ReviewError(429, 'The webhook holds too many bytes of other requests; try again'));
        },
      };
      const take = (chunk: Buffer): void => {
        chunks.push(chunk);
        length += chunk.length;
        if (length > mostBytes) refuse(tooLarge());
        else this.charge(body, chunk.length + CHUNK_OVERHEAD);
      };
      const end = (): void => resolve(Buffer.concat(chunks.splice(0)));
      this.bodies.set(response, body);
      request.on('data', take).once('end', end);
      response.once('close', () => {
        this.release(response);
        if (!request.complete) refuse(new ReviewError(400, 'The request was cut short'));
      });
    });
  }

  private charge(body: BufferedBody, bytes: number): void {
    body.bytes += bytes;
    this.bytes += bytes;
    if (body.share && (body.share.bytes += bytes) - body.bytes > SHARE.bytes) return body.evict();
    for (const [response, other] of this.bodies) {
      if (this.bytes <= this.budget) return;
      if (other === body || (other.bytes > 0 && awaitsClient(response))) other.evict();
    }
  }

  private release(response: Response): void {
    const { bytes = 0, share } = this.bodies.get(response) ?? {};
    this.bytes -= bytes;
    if (share) share.bytes -= bytes;
    this.bodies.delete(response);
  }
}
