// The agent's HTTP server. It takes the connections that come through its tunnels, and sends each request to its own API
// server under its own credential. Of a request it passes on the method, the path, the body and a few headers, so
// nothing in one can choose a host or a user. It follows no redirect, and sends nothing twice.

import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders, type IncomingMessage, type ServerResponse } from 'node:http';
import { constants, createServer as createHttp2Server, Http2ServerResponse } from 'node:http2';
import { unescape } from 'node:querystring';
import type { Duplex } from 'node:stream';
import { LoginError } from '../kube/errors.ts';
import type { RestClient } from '../kube/rest-client.ts';
import { ConnectionError, describeCause } from '../net/errors.ts';
import { type HttpResponse, IDLE_MS } from '../net/exchange.ts';
import { EXPIRY_HEADER, UNSENT_HEADER } from '../net/relay.ts';
import { Cancellation, unlessAborted, WaitGroup } from '../primitives/waiting.ts';

const METHODS = ['GET', 'POST', 'PUT', 'PATCH', 'DELETE'];
const REQUEST_HEADERS = ['accept', 'content-type', 'user-agent', 'traceparent'];
const RESPONSE_HEADERS = ['content-type', 'retry-after', 'warning', 'x-kubernetes-pf-prioritylevel-uid'];
/** Through these the API server would connect onwards, to a pod, a node or a Service. */
const ONWARD = ['proxy', 'exec', 'attach', 'portforward'];
/** The API server's own limit is 3 MiB. */
const MAX_BODY_BYTES = 8 * 2 ** 20;
/** The API server gives up on any request but a watch after a minute. */
const DEADLINE_MS = 65_000;
/** Expiry is an age of the connection, so the two clocks must not drift apart for longer than this. */
const MAX_CONNECTION_AGE_MS = 300_000;

/** The agent's Secret, whose name its ServiceAccount has too. */
export interface OwnName {
  namespace: string;
  name: string;
}

/** Why a request is not sent on, if it is not. The path is read as the API server does: decoded, and then split. */
export function objectionTo(method: string, url: string, own: OwnName): string | undefined {
  const [before, root, ...steps] = unescape(url.split('?')[0]!).replace(/\/$/, '').split('/');
  const isApi = root === 'api' || root === 'apis' || (['version', 'livez'].includes(root!) && !steps.length);
  const isPlain = url.startsWith('/') && !before && !steps.some((step) => /^\.{0,2}$/.test(step));
  if (!METHODS.includes(method) || !isApi || !isPlain)
    return 'The agent carries only requests to the Kubernetes API';

  const rest = steps.slice(root === 'api' ? 1 : 2);
  const prefix = ['watch', 'proxy'].includes(rest[0]!) ? rest.shift() : undefined;
  const [, namespace] = rest[0] === 'namespaces' && rest.length > 2 ? rest.splice(0, 2) : [];
  const [resource, name, subresource = ''] = rest;
  if (prefix === 'proxy' || ONWARD.includes(subresource))
    return `The agent does not carry ${ONWARD.join(', ')}`;
  const isCredential = resource === 'secrets' || (resource === 'serviceaccounts' && subresource === 'token');
  const isOwn = root === 'api' && namespace === own.namespace && name === own.name;
  return isCredential && isOwn ? "The agent's own credentials stay in its cluster" : undefined;
}

export class Forwarder {
  readonly #http1 = createServer({ keepAliveTimeout: 2 * IDLE_MS }, (request, response) => {
    void this.#serve(request, response);
  });
  /** Its requests and responses imitate those of HTTP/1.1. */
  readonly #http2 = createHttp2Server((request, response) => {
    void this.#serve(request as unknown as IncomingMessage, response as unknown as ServerResponse);
  });
  /** By both clocks, since the monotonic one stands still while a machine is suspended. */
  readonly #acceptedAt = new WeakMap<Duplex, { monotonic: number; wall: number }>();
  readonly #writes = new WaitGroup();
  #isDraining = false;

  constructor(
    private readonly client: Pick<RestClient, 'sendOnce'>,
    private readonly own: OwnName,
  ) {}

  /** Call it before the client is told that its connection is accepted. */
  accept(connection: Duplex, protocol: unknown): void {
    this.#acceptedAt.set(connection, { monotonic: performance.now(), wall: Date.now() });
    (protocol === 'h2' ? this.#http2 : this.#http1).emit('connection', connection);
  }

  /** Turns new requests away as unsent, so that they go to another agent, and waits for the writes under way. */
  drain(): Promise<void> {
    this.#isDraining = true;
    return this.#writes.wait();
  }

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { method = '', url = '' } = request;
    const gone = new Cancellation();
    response.once('close', () => gone.abort('the client has gone'));
    try {
      const objection = objectionTo(method, url, this.own);
      if (objection) return refuse(response, 403, 'Forbidden', objection);
      if (this.#isDraining) throw new ConnectionError('unsent', 'the agent is stopping');
      const sending = method === 'GET' ? this.#read(request) : this.#writes.add(this.#write(request, gone));
      const answer = await sending;
      if (this.#ageOf(request) > MAX_CONNECTION_AGE_MS) response.shouldKeepAlive = false;
      await respond(response, answer, gone);
    } catch (error) {
      fail(response, error);
    }
  }

  /** A read outlives its client until the headers come, so that a server that hangs is noticed and dialled anew. */
  #read({ url: path = '', headers }: IncomingMessage): Promise<HttpResponse> {
    const call = { method: 'GET', path, headers: pick(headers, REQUEST_HEADERS), deadlineMs: DEADLINE_MS };
    // Every answer is streamed as a watch is, so that none is held in memory.
    return this.client.sendOnce({ ...call, watchPath: () => path });
  }

  async #write(request: IncomingMessage, signal: Cancellation): Promise<HttpResponse> {
    const { method = '', url: path = '' } = request;
    const body = await bodyOf(request);
    const headers = { ...pick(request.headers, REQUEST_HEADERS), 'content-length': String(body.length) };
    const beforeSend = (): void => {
      // A write without an expiry fails this too.
      if (this.#ageOf(request) <= Number(request.headers[EXPIRY_HEADER])) return;
      throw new ConnectionError('unsent', 'the write expired on its way through the tunnel');
    };
    return this.client.sendOnce({ method, path, headers, body, deadlineMs: DEADLINE_MS, signal, beforeSend });
  }

  /** NaN for HTTP/2, which carries only reads. */
  #ageOf({ socket }: IncomingMessage): number {
    const { monotonic = NaN, wall = NaN } = this.#acceptedAt.get(socket) ?? {};
    return Math.max(performance.now() - monotonic, Date.now() - wall);
  }
}

function bodyOf(request: IncomingMessage): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    request.on('data', (chunk: Buffer) => {
      if ((size += chunk.length) <= MAX_BODY_BYTES) chunks.push(chunk);
    });
    request.on('error', reject).on('end', () => {
      if (size <= MAX_BODY_BYTES) resolve(Buffer.concat(chunks));
      else reject(new RangeError(`The request is over ${MAX_BODY_BYTES / 2 ** 20} MiB`));
    });
  });
}

/** Reads from the API server no faster than the client does from here. */
async function respond(response: ServerResponse, answer: HttpResponse, gone: Cancellation): Promise<void> {
  const { status, headers, text, stream } = answer;
  if (gone.aborted) return stream?.cancel();
  gone.onAbort(() => stream?.cancel());
  response.writeHead(status, pick(headers, RESPONSE_HEADERS));
  if (!stream) return void response.end(text);
  response.flushHeaders();
  for (let chunk; (chunk = await stream.read());) {
    if (!response.write(chunk)) await unlessAborted(once(response, 'drain'), gone);
  }
  response.end();
}

/** Fails as the connection to the API server did, since the client decides from that what it may send again. */
function fail(response: ServerResponse, error: unknown): void {
  const failure = error instanceof ConnectionError && !response.headersSent ? error.failure : undefined;
  const message = describeCause(error);
  const stream = response instanceof Http2ServerResponse ? response.stream : undefined;
  if (error instanceof RangeError) return refuse(response, 413, 'RequestEntityTooLarge', message);
  if (failure !== 'unsent' && failure !== 'unreachable' && !(error instanceof LoginError))
    return void response.destroy(new Error(message));
  // On a new connection the client may get another agent, which is better off.
  response.shouldKeepAlive = false;
  if (failure !== 'unsent') refuse(response, 502, 'BadGateway', `From the agent: ${message}`);
  else if (stream) stream.close(constants.NGHTTP2_REFUSED_STREAM);
  else response.writeHead(503, { [UNSENT_HEADER]: message.replace(/[^ -~]/g, '?') }).end();
  stream?.session?.close();
}

function refuse(response: ServerResponse, code: number, reason: string, message: string): void {
  const status = { apiVersion: 'v1', kind: 'Status', status: 'Failure', code, reason, message };
  response.writeHead(code, { 'content-type': 'application/json' }).end(JSON.stringify(status));
}

function pick(headers: IncomingHttpHeaders, names: string[]): Record<string, string | string[]> {
  const picked: Record<string, string | string[]> = {};
  for (const name of names) if (headers[name] !== undefined) picked[name] = headers[name];
  return picked;
}
