// Sends requests to one API server, like client-go's `rest` package. Each attempt passes the throttle, gets the current
// credential and goes out on a `Transport`. A request is tried again
// - after a connection failure, if it cannot take effect twice (see `resendLimit`);
// - once after a 401, with a fresh credential;
// - after a 429, or a 5xx with Retry-After, when the wait is over. The client's other requests wait too.
//
// Every wait lies before the transport, which calls `beforeSend` anew for each attempt.

import type { Socket } from 'node:net';
import { ByteBudget } from '../net/byte-budget.ts';
import { createDial, forwardingProxyOf } from '../net/dial.ts';
import { ConnectionError } from '../net/errors.ts';
import { type HttpRequest, type HttpResponse, MAX_ANSWER_BYTES } from '../net/exchange.ts';
import { proxyAuthorization } from '../net/proxy.ts';
import { Transport } from '../net/transport.ts';
import type { TlsIdentity } from '../net/trust.ts';
import { holdsEnded } from '../os/exit-hold.ts';
import { sleep, unlessAborted } from '../primitives/waiting.ts';
import { type ClusterConfig, DEFAULT_TIMEOUTS, type Impersonation, type Timeouts } from './config.ts';
import { CredentialProvider } from './credentials.ts';
import type { ApiError } from './errors.ts';
import { refusalOf } from './status.ts';
import { type Credential, readStoredCredential } from './stored-credential.ts';
import { JITTER_MS, type Limits, Throttle } from './throttle.ts';
import type { ClientUpdate } from './types.ts';
import { warnOfHeader } from './warnings.ts';

const MAX_RESENDS = 2;
/** This limit is higher, as the server did no work, and one GOAWAY can turn away a whole burst of watches. */
const MAX_RESENDS_OF_UNSENT = 10;
const MAX_WAITS = 10;
/** The most that one request waits in all for Retry-After, and the longest hold on the client. */
const MAX_WAIT_MS = 30_000;
const MIN_WAIT_MS = 1000;
/** With these messages only one kind's watch cache is behind, so holding back other requests would not help. */
const TROUBLE_OF_ONE_KIND = /storage is \(re\)initializing|Too large resource version/;

/** One attempt that went out. `seconds` runs to the end of the answer, or to the headers of a watch. */
interface RequestAttempt {
  method: string;
  code: number | 'error';
  seconds: number;
}

export interface ClientOptions {
  /** Default: `longshore`. The API server takes the field manager's default name from it. */
  userAgent?: string;
  /** Called for each attempt, retries included. */
  onRequest?: (report: RequestAttempt) => void;
  timeouts?: Partial<Timeouts>;
  limits?: Partial<Limits>;
}

/** A request, with what decides whether it may be tried again. */
export interface RestRequest extends HttpRequest {
  /** A shorter deadline for the first attempt, after which it is tried on a new connection. */
  firstDeadlineMs?: number;
  /** Whether sending it twice can do no more than sending it once. */
  repeatable: boolean;
  /** A 429 is thrown and not waited out. For an eviction it means that a disruption budget refuses. */
  keeps429?: boolean;
  hideValues?: boolean;
  /** A probe bypasses the throttle, and is not repeated after a 429 or a Retry-After. */
  isProbe?: boolean;
  /** Sees the headers of each answer, refusals included. */
  onHeaders?: (headers: HttpResponse['headers']) => void;
  /** Makes it a watch, and gives the path in place of `path`. */
  watchPath?: (isPinged: boolean) => string;
  /** Sends it on a connection of its own, which a 101 turns into a tunnel. */
  upgrade?: (server: string, socket: Socket, outgoing: HttpRequest) => Promise<HttpResponse>;
}

/** All that is derived from one config, and is replaced with it. */
interface Endpoint {
  config: ClusterConfig;
  credentials: CredentialProvider;
  pathPrefix: string;
  headers: HttpRequest['headers'];
}

/** Whatever leads to a credential is in a `#` field, which neither `inspect` nor a logger can see. */
export class RestClient {
  protected readonly timeouts: Timeouts;
  /** Only a server that a stranger chose has a limit. */
  protected readonly budget: ByteBudget;
  readonly #options: ClientOptions;
  readonly #closing = new AbortController();
  readonly #throttle: Throttle;
  #endpoint: Endpoint;
  #replacing = new AbortController();
  #underWay = 0;
  #silentSince = 0;
  #current: { tls: TlsIdentity; transport: Transport } | undefined;
  #retired: Transport[] = [];

  constructor(config: ClusterConfig, stored: Credential, options: ClientOptions) {
    this.timeouts = { ...DEFAULT_TIMEOUTS, ...options.timeouts };
    this.budget = new ByteBudget(
      config.guard || config.relay ? MAX_ANSWER_BYTES : Infinity,
      () => this.server,
    );
    this.#options = options;
    this.#throttle = new Throttle(options.limits, this.closed);
    this.#endpoint = this.#endpointOf(config, stored);
  }

  get server(): string {
    return this.#endpoint.config.server;
  }

  get isRelayed(): boolean {
    return this.#endpoint.config.relay !== undefined;
  }

  get unansweredMs(): number {
    return this.#underWay > 0 ? performance.now() - this.#silentSince : 0;
  }

  async update({ config, limits }: ClientUpdate): Promise<void> {
    if (config) {
      this.#endpoint = this.#endpointOf(config, await readStoredCredential(config));
      const replacing = this.#replacing;
      this.#replacing = new AbortController();
      replacing.abort(new Error(`The config of cluster ${config.name} was replaced`));
    }
    if (limits) this.#throttle.setLimits(limits);
  }

  /** Aborts when the current config is replaced. */
  protected get replaced(): AbortSignal {
    return this.#replacing.signal;
  }

  protected get closed(): AbortSignal {
    return this.#closing.signal;
  }

  /** Resolves with a 2xx answer, or a tunnel. */
  protected async send(call: RestRequest): Promise<HttpResponse> {
    let [resends, waits, waitedMs, reauthenticated] = [0, 0, 0, false];
    for (;;) {
      let answer: HttpResponse;
      let credential: Credential;
      const hasShortDeadline = resends === 0 && call.firstDeadlineMs !== undefined;
      const deadlineMs = hasShortDeadline ? call.firstDeadlineMs! : call.deadlineMs;
      const attempt = (): Promise<[HttpResponse, Credential]> => this.#attempt(call, deadlineMs);
      try {
        [answer, credential] = await (call.isProbe ? attempt() : this.#throttle.run(call.signal, attempt));
      } catch (error) {
        this.closed.throwIfAborted();
        if (resends++ < resendLimit(call, error, hasShortDeadline)) continue;
        throw error;
      }
      call.onHeaders?.(answer.headers);
      if (answer.headers.warning) {
        const request = `${call.method} ${call.path.split('?')[0]}`;
        warnOfHeader(answer.headers.warning, this.#endpoint.config.name, request, call.hideValues ?? false);
      }
      if ((answer.status >= 200 && answer.status < 300) || answer.tunnel) return answer;

      const refusal = refusalOf(answer, {
        hideValues: call.hideValues ?? false,
        statusOnly: this.#endpoint.config.guard !== undefined,
      });
      if (answer.status === 401 && !reauthenticated) {
        reauthenticated = true;
        this.#endpoint.credentials.refused(credential);
        continue;
      }
      const waitMs = requestedWait(call, refusal);
      if (waitMs === undefined || call.isProbe) throw refusal;
      if (!TROUBLE_OF_ONE_KIND.test(answer.text)) this.#throttle.hold(Math.min(waitMs, MAX_WAIT_MS));
      waitedMs += waitMs;
      if (++waits > MAX_WAITS || waitedMs > MAX_WAIT_MS) throw refusal;
      await sleep(waitMs + Math.random() * JITTER_MS, call.signal, this.closed);
    }
  }

  /** For a relay, whose own client decides what is tried again: one unthrottled attempt, and its answer of any status. */
  async sendOnce(call: Omit<RestRequest, 'repeatable'>): Promise<HttpResponse> {
    const [answer, credential] = await this.#attempt({ ...call, repeatable: false }, call.deadlineMs);
    if (answer.status === 401) this.#endpoint.credentials.refused(credential);
    return answer;
  }

  async close(): Promise<void> {
    const reason = new Error(`The client of cluster ${this.#endpoint.config.name} is closed`);
    this.#closing.abort(reason);
    this.#current?.transport.close(reason);
    for (const transport of this.#retired) transport.close(reason);
    // An OIDC refresh may have spent its token, and has yet to store the next.
    await holdsEnded(this.closed);
  }

  #endpointOf(config: ClusterConfig, stored: Credential): Endpoint {
    const { userAgent = 'longshore' } = this.#options;
    const proxy = forwardingProxyOf(config);
    return {
      config,
      credentials: new CredentialProvider(config, stored, this.timeouts, this.closed),
      pathPrefix: proxy ? config.server : new URL(config.server).pathname.replace(/\/$/, ''),
      headers: {
        'user-agent': userAgent,
        ...impersonationHeaders(config.impersonate),
        ...(proxy && proxyAuthorization(proxy)),
      },
    };
  }

  async #attempt(call: RestRequest, deadlineMs: number): Promise<[HttpResponse, Credential]> {
    if (this.#underWay++ === 0) this.#silentSince = performance.now();
    try {
      for (;;) {
        this.closed.throwIfAborted();
        const { credentials } = this.#endpoint;
        const credential =
          credentials.fresh() ?? (await unlessAborted(credentials.refresh(), call.signal, this.closed));
        // The credential of a replaced config must not go to the new one's address.
        if (credentials !== this.#endpoint.credentials) continue;
        const answer = await this.#exchange(call, credential, deadlineMs);
        this.#silentSince = performance.now();
        return [answer, credential];
      }
    } finally {
      this.#underWay--;
    }
  }

  async #exchange(call: RestRequest, credential: Credential, deadlineMs: number): Promise<HttpResponse> {
    const { method, body, maxBytes, signal, beforeSend, watchPath, upgrade } = call;
    const { pathPrefix } = this.#endpoint;
    // A second spread would take V8's slow path.
    const headers = Object.assign({}, this.#endpoint.headers, call.headers);
    if (credential.authorization) headers.authorization = credential.authorization;
    const path = pathPrefix + call.path;
    const share = this.budget.share();
    const outgoing: HttpRequest = {
      method,
      path,
      headers,
      body,
      deadlineMs,
      maxBytes,
      share,
      signal,
      beforeSend,
    };
    const transport = this.#transportFor(credential.tls);
    const startedAt = performance.now();
    let code: RequestAttempt['code'] | undefined;
    try {
      const answer = await (watchPath
        ? transport.stream(outgoing, (isPinged) => pathPrefix + watchPath(isPinged))
        : upgrade
          ? upgrade(this.server, await transport.dial(['http/1.1']), outgoing)
          : transport.send(outgoing));
      code = answer.status;
      return answer;
    } catch (error) {
      // An abort, or an error from `beforeSend`, says nothing about the server.
      if (error instanceof ConnectionError && !this.closed.aborted) code = 'error';
      throw error;
    } finally {
      share.release();
      if (code) this.#options.onRequest?.({ method, code, seconds: (performance.now() - startedAt) / 1000 });
    }
  }

  /** A connection keeps the certificate of its handshake, so a new certificate needs new connections. */
  #transportFor(tls: TlsIdentity): Transport {
    if (this.#current?.tls === tls) return this.#current.transport;
    this.#retired = this.#retired.filter(({ isEmpty }) => !isEmpty);
    if (this.#current) {
      this.#current.transport.retire();
      this.#retired.push(this.#current.transport);
    }
    const { config } = this.#endpoint;
    const dial = createDial(config, tls, this.timeouts.connect, this.closed);
    const transport = new Transport(config.server, dial, this.timeouts.silence, this.isRelayed);
    this.#current = { tls, transport };
    return transport;
  }
}

function resendLimit(call: RestRequest, error: unknown, hadShortDeadline: boolean): number {
  if (!(error instanceof ConnectionError)) return 0;
  switch (error.failure) {
    case 'unsent':
      return MAX_RESENDS_OF_UNSENT;
    case 'stale':
      return call.repeatable ? MAX_RESENDS : 0;
    case 'silent':
    case 'broken':
      return call.method === 'GET' ? MAX_RESENDS : 0;
    case 'deadline':
      return hadShortDeadline ? 1 : 0;
    case 'unreachable':
      return 0;
  }
}

function requestedWait(call: RestRequest, { status, retryAfterMs }: ApiError): number | undefined {
  const asked = status === 429 ? !call.keeps429 : status >= 500 && retryAfterMs !== undefined;
  return asked ? Math.max(retryAfterMs ?? 0, MIN_WAIT_MS) : undefined;
}

function impersonationHeaders(impersonate: Impersonation | undefined): HttpRequest['headers'] {
  if (!impersonate) return {};
  // Node writes a header one byte per character, and the API server reads it as UTF-8.
  const bytes = (text: string): string => Buffer.from(text).toString('latin1');
  const headers: HttpRequest['headers'] = { 'impersonate-user': bytes(impersonate.user) };
  if (impersonate.uid) headers['impersonate-uid'] = bytes(impersonate.uid);
  if (impersonate.groups.length > 0) headers['impersonate-group'] = impersonate.groups.map(bytes);
  for (const [key, values] of Object.entries(impersonate.extra)) {
    const escaped = encodeURIComponent(key).replaceAll('(', '%28').replaceAll(')', '%29');
    if (values.length > 0) headers[`impersonate-extra-${escaped}`] = values.map(bytes);
  }
  return headers;
}
