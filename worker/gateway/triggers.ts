// Serves the controllers' `onRequest` triggers. They have a listener of their own, which can face the internet while
// the API does not. A request passes these steps, and the first that fails gives the answer:
//
//   route ──> size ──> signature ──> rate ──> map, in each cluster ──> keys in Redis ──> 202
//
// The rate is limited after the signature, so that strangers cannot use up a sender's share. What they can take is
// bounded by the number of connections, the size of a body and the time to send it. No answer repeats an error of `map`.
import { createHmac } from 'node:crypto';
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { createServer, type IncomingMessage } from 'node:http';
import { isSameSecret } from '../../infra/primitives/secrets.ts';
import { TokenBucket } from '../../infra/primitives/limiters.ts';
import { settlesWithin } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { triggerCause } from '../model/cause.ts';
import { loadedControllers } from '../model/functions.ts';
import type { ObjectSource } from '../model/object-source.ts';
import type { Runtime } from '../model/runtime.ts';
import { checkedKeys } from '../reconcile/mapping.ts';
import { createReader } from '../reconcile/reader.ts';
import type { Controller } from '../sdk/controller.ts';
import { requestTriggers } from '../sdk/declarations.ts';
import { NotSyncedError, TerminalError } from '../sdk/errors.ts';
import type { ListenAddress } from '../sdk/parsers.ts';
import type { RequestTrigger, SignatureOptions, SignedRequest } from '../sdk/triggers.ts';
import { openStore, type Store, type StoredCluster } from '../store/store.ts';
import { limitConnections } from './connection-limit.ts';
import { type Listener, urlOf } from './listener.ts';

const DEFAULT_MAX_BYTES = 2 ** 20;
const MOST_CONNECTIONS = 64;
const RATE = { rate: 50, burst: 200 };
/** GitHub waits 10 s for an answer. */
const MAP_TIMEOUT_MS = 5000;
const SERVER_TIMEOUTS = { headersTimeout: 10_000, requestTimeout: 10_000, connectionsCheckingInterval: 1000 };
const KEYS_PER_SCRIPT = 500;

interface Route {
  controller: Controller;
  trigger: RequestTrigger;
  limiter: TokenBucket;
  /** What was last logged of its secret. Anyone can cause that error, so it is logged once. */
  secretProblem?: string | undefined;
}

class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    /** For the log alone. */
    cause?: unknown,
  ) {
    super(message, { cause });
  }
}

export async function startTriggers(runtime: Runtime, { host, port }: ListenAddress): Promise<Listener> {
  const server = createServer(SERVER_TIMEOUTS);
  const endConnections = limitConnections(server, MOST_CONNECTIONS);
  await once(server.listen(port, host || undefined), 'listening');
  const handler = new TriggerHandler(runtime);
  const answering = new Set<Promise<void>>();
  server.on('request', (request, response) => {
    const answered = handler.answer(request).then(([status, body]) => {
      answering.delete(answered);
      response.setHeader('content-type', 'application/json');
      if (status === 405) response.setHeader('allow', 'POST');
      if (status === 429 || status === 503) response.setHeader('retry-after', 1);
      response.writeHead(status).end(`${JSON.stringify(body)}\n`);
    });
    answering.add(answered);
  });
  await handler.checkSecrets();
  runtime.log.info({ url: urlOf(server, 'http'), paths: [...handler.routes.keys()] }, 'Serving triggers');
  return {
    url: urlOf(server, 'http'),
    async close() {
      handler.unsubscribe?.();
      const closed = once(server.close(), 'close');
      await settlesWithin(Promise.all(answering), MAP_TIMEOUT_MS);
      endConnections();
      await Promise.all([closed, handler.store.close()]);
    },
  };
}

class TriggerHandler {
  /** By path. While a function has two versions, a request is verified as the current one says. */
  routes = new Map<string, Route>();
  readonly unsubscribe: (() => void) | undefined;
  readonly store: Store;

  constructor(private readonly runtime: Runtime) {
    this.store = openStore(runtime);
    this.defineRoutes();
    this.unsubscribe = runtime.deployed?.subscribe(() => {
      this.defineRoutes();
      void this.checkSecrets();
    });
  }

  private defineRoutes(): void {
    const earlier = this.routes;
    this.routes = new Map();
    for (const { controller } of loadedControllers(this.runtime)) {
      for (const trigger of requestTriggers(controller)) {
        const path = `/triggers/${controller.name}/${trigger.request}`;
        if (this.routes.has(path)) continue;
        this.routes.set(path, { limiter: new TokenBucket(RATE), ...earlier.get(path), controller, trigger });
      }
    }
  }

  /** Logs a missing secret before the first request finds it. */
  async checkSecrets(): Promise<void> {
    await Promise.allSettled([...this.routes.values()].map((route) => this.secretOf(route)));
  }

  /** Never rejects. */
  async answer(request: IncomingMessage): Promise<[status: number, body: object]> {
    try {
      const route = this.routes.get(request.url!.split('?')[0]!);
      if (!route && this.runtime.deployed?.unknown) throw new Refusal(503, 'The functions are not known yet');
      if (!route) throw new Refusal(404, 'There is no such trigger');
      if (request.method !== 'POST') throw new Refusal(405, 'A trigger takes only POST');
      const signed = await this.verified(route, request);
      if (!route.limiter.tryTake()) throw new Refusal(429, `Over ${RATE.rate} requests a second`);
      return [202, { keys: await this.enqueue(route, signed) }];
    } catch (error) {
      if (error instanceof Refusal) return [error.status, { error: error.message }];
      return [400, { error: 'The request is incomplete' }];
    }
  }

  private async verified(route: Route, request: IncomingMessage): Promise<SignedRequest> {
    const { signature = {}, maxBytes = DEFAULT_MAX_BYTES } = route.trigger;
    const { header = 'X-Hub-Signature-256' } = signature;
    const body = await bodyOf(request, maxBytes);
    const secret = await this.secretOf(route);
    const joined = Object.entries(request.headersDistinct).map(([name, all]) => [name, all?.join(', ')]);
    const { [header.toLowerCase()]: given, ...headers } = Object.fromEntries(
      joined,
    ) as SignedRequest['headers'];
    if (!given || !isSigned(body, given, secret, signature)) {
      throw new Refusal(401, `${header} is missing, or is not the signature of this body`);
    }
    return { body: body.toString(), headers };
  }

  private async secretOf(route: Route): Promise<string> {
    const { secret } = route.trigger;
    try {
      const text = 'env' in secret ? process.env[secret.env] : await readFile(secret.file, 'utf8');
      // A file or a Secret often ends in a newline that the sender's copy lacks.
      if (!text?.trim()) throw new Error(`${'env' in secret ? secret.env : secret.file} is unset or empty`);
      route.secretProblem = undefined;
      return text.trim();
    } catch (error) {
      const problem = messageOf(error);
      if (problem !== route.secretProblem)
        this.log(route, `refuses every request, for want of its secret: ${problem}`);
      route.secretProblem = problem;
      throw new Refusal(503, 'The trigger has no secret');
    }
  }

  /** A cluster that fails keeps no other from its keys, but fails the request, so that the sender tries again. */
  private async enqueue(route: Route, request: SignedRequest): Promise<number> {
    await this.store.whenConnected();
    if (this.runtime.fleet.unready()) throw new Refusal(503, 'The clusters are not known yet');
    const clusters = this.store.clusters.filter((cluster) => routeIn(cluster, route));
    const results = await Promise.allSettled(
      clusters.map((each) => this.enqueueIn(each, routeIn(each, route)!, request)),
    );
    const failed = results.findIndex(({ status }) => status === 'rejected');
    if (failed < 0) return results.reduce((sum, each) => sum + ('value' in each ? each.value : 0), 0);
    // A fleet's clusters mostly fail alike, so only the first is logged.
    const refusal = (results[failed] as PromiseRejectedResult).reason as Refusal;
    this.log(route, `failed in ${clusters[failed]!.name}: ${messageOf(refusal.cause)}`);
    throw refusal;
  }

  /** Resolves to the number of keys, or rejects with a `Refusal`. */
  private async enqueueIn(cluster: StoredCluster, route: Route, request: SignedRequest): Promise<number> {
    const keys = await requestedKeys(cluster, route, request);
    if (keys.length === 0) return 0;
    const cause = triggerCause(route.trigger.request);
    try {
      // Redis drops the keys of a cluster that no watcher has begun.
      await epochOf(cluster);
      for (let at = 0; at < keys.length; at += KEYS_PER_SCRIPT) {
        const batch = keys.slice(at, at + KEYS_PER_SCRIPT).map((key): [string, string] => [key, cause]);
        await cluster.workqueue.enqueue({ controller: route.controller.name, keys: batch, list: 'fresh' });
      }
    } catch (error) {
      throw unavailable(error);
    }
    // A watcher repeats the ticket if it is lost. Should this fail, its periodic sync does.
    void this.store.membership.wakeUp(cluster.id).catch(() => {});
    return keys.length;
  }

  private log({ controller, trigger }: Route, message: string): void {
    this.runtime.log.error({ controller: controller.name }, `The trigger ${trigger.request} ${message}`);
  }
}

/** A route with the version of its controller that runs in a cluster, if that has the trigger. */
function routeIn({ controllers }: StoredCluster, route: Route): Route | undefined {
  const controller = controllers.find((each) => each.controller.name === route.controller.name)?.controller;
  const trigger =
    controller && requestTriggers(controller).find(({ request }) => request === route.trigger.request);
  return trigger && { ...route, controller, trigger };
}

/** The rest of a body that is too large is read and dropped, so that its sender gets to read the answer. */
function bodyOf(request: IncomingMessage, maxBytes: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    let [chunks, bytes]: [Buffer[], number] = [[], 0];
    request.on('data', (chunk: Buffer) => {
      if ((bytes += chunk.length) <= maxBytes) return void chunks.push(chunk);
      chunks = [];
      reject(new Refusal(413, `The body is over ${maxBytes} bytes`));
    });
    request.on('end', () => resolve(Buffer.concat(chunks))).on('error', reject);
  });
}

function isSigned(body: Buffer, given: string, secret: string, options: SignatureOptions): boolean {
  const { algorithm = 'sha256', encoding = 'hex' } = options;
  const text = given.startsWith(`${algorithm}=`) ? given.slice(algorithm.length + 1) : given;
  const ours = createHmac(algorithm, secret).update(body).digest(encoding);
  return isSameSecret(encoding === 'hex' ? text.toLowerCase() : text, ours);
}

async function requestedKeys(
  cluster: StoredCluster,
  { controller, trigger }: Route,
  request: SignedRequest,
): Promise<string[]> {
  // Redis is asked only by a `map` that reads, so the clusters that a request is not about cost nothing.
  let source: Promise<ObjectSource> | undefined;
  const opened = (): Promise<ObjectSource> =>
    (source ??= epochOf(cluster).then((epoch) => cluster.mirror.source(epoch)));
  const mirror: ObjectSource = {
    get: async (kind, key) => (await opened()).get(kind, key),
    list: async (query) => (await opened()).list(query),
  };
  try {
    const reader = createReader({ controller, cluster, mirror, live: { get: refuseLive, list: refuseLive } });
    return await checkedKeys(controller, cluster, trigger.map(request, reader), MAP_TIMEOUT_MS);
  } catch (error) {
    if (error instanceof NotSyncedError) throw unavailable(error);
    // These are what `JSON.parse` and a schema throw.
    const isMalformed = error instanceof SyntaxError || (error instanceof Error && error.name === 'ZodError');
    if (isMalformed || error instanceof TerminalError) {
      // The message of a SyntaxError quotes the body.
      throw new Refusal(
        400,
        'The body is not understood',
        error instanceof SyntaxError ? 'it is not JSON' : error,
      );
    }
    throw new Refusal(500, 'The trigger failed', error);
  }
}

/** A gateway has no permissions for a controller's kinds. */
function refuseLive(): Promise<never> {
  return Promise.reject(new TypeError('the map of a request reads only the mirror, and so no Secret'));
}

async function epochOf({ mirror }: StoredCluster): Promise<string> {
  const epoch = await mirror
    .epoch()
    .catch((error: unknown) => Promise.reject(new NotSyncedError(messageOf(error))));
  if (!epoch) throw new NotSyncedError('no watcher has begun to follow the cluster');
  return epoch;
}

function unavailable(cause: unknown): Refusal {
  return new Refusal(503, 'The keys cannot be stored now', cause);
}
