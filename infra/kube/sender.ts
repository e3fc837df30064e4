import { createDial } from '../net/dial.ts';
import { sleep, unlessAborted } from '../primitives/waiting.ts';
import type { ApiError } from './api-error.ts';
import type { ClusterConfig, Impersonation, Timeouts } from './config.ts';
import type { StoredCredential, TlsIdentity } from './credential-files.ts';
import { type Credential, Credentials } from './credentials.ts';
import { ConnectionError } from './errors.ts';
import type { Answer, Outgoing } from './exchange.ts';
import { refusalOf } from './refusal.ts';
import { JITTER_MS, type Limits, Throttle } from './throttle.ts';
import { Transport } from './transport.ts';

const MAX_RESENDS = 2;
/** Higher, as the server did no work, and one GOAWAY can turn away a whole burst of watches. */
const MAX_RESENDS_OF_UNSENT = 10;
const MAX_WAITS = 10;
/** For the waits of one request together, and for one hold on the client. */
const MAX_WAIT_MS = 30_000;
const MIN_WAIT_MS = 1000;
/** These ask for patience with one kind, whose cache is behind. Holding back the others would not help. */
const TROUBLE_OF_ONE_KIND = /storage is \(re\)initializing|Too large resource version/;

/** One attempt that went out. `seconds` runs to the end of the answer, or to the headers of a watch. */
export interface RequestReport {
  method: string;
  code: number | 'error';
  seconds: number;
}

export interface SenderOptions {
  userAgent: string;
  timeouts: Timeouts;
  limits: Limits;
  onRequest?: (report: RequestReport) => void;
}

/** A request, with what decides whether it may be tried again. */
export interface Call extends Outgoing {
  /** A shorter deadline for the first attempt, after which it is tried on a new connection. */
  firstDeadlineMs?: number;
  /** Whether sending it twice can do no more than sending it once. */
  repeatable: boolean;
  /** A 429 is then the answer itself, as for an eviction. */
  keeps429?: boolean;
  hideValues?: boolean;
  /** It passes the limits and holds, and is not repeated when the server asks for patience. */
  isProbe?: boolean;
  /** Sees the headers of each answer, refusals included. */
  onHeaders?: (headers: Answer['headers']) => void;
  /** Makes it a watch, and gives the path in place of `path`. */
  watchPath?: (isPinged: boolean) => string;
}

/** What follows from one config. */
interface Access {
  config: ClusterConfig;
  credentials: Credentials;
  pathPrefix: string;
  headers: Outgoing['headers'];
}

/** Sends requests to one cluster with the current credential, and retries where that is safe. */
export class Sender {
  readonly #options: SenderOptions;
  readonly #closing = new AbortController();
  readonly #throttle: Throttle;
  #access: Access;
  #replacing = new AbortController();
  #underWay = 0;
  #silentSince = 0;
  #current: { tls: TlsIdentity; transport: Transport } | undefined;
  #retired: Transport[] = [];

  constructor(config: ClusterConfig, stored: StoredCredential, options: SenderOptions) {
    this.#options = options;
    this.#throttle = new Throttle(options.limits, this.closed);
    this.#access = this.#accessBy(config, stored);
  }

  get server(): string {
    return this.#access.config.server;
  }

  get unansweredMs(): number {
    return this.#underWay > 0 ? performance.now() - this.#silentSince : 0;
  }

  /** Aborts when the current config is replaced. */
  get replaced(): AbortSignal {
    return this.#replacing.signal;
  }

  setConfig(config: ClusterConfig, stored: StoredCredential): void {
    const replacing = this.#replacing;
    this.#access = this.#accessBy(config, stored);
    this.#replacing = new AbortController();
    replacing.abort(new Error(`The config of cluster ${config.name} was replaced`));
  }

  setLimits(limits: Limits): void {
    this.#throttle.setLimits(limits);
  }

  get closed(): AbortSignal {
    return this.#closing.signal;
  }

  /** Resolves with a 2xx answer. */
  async send(call: Call): Promise<Answer> {
    let [resends, waits, waitedMs, reauthenticated] = [0, 0, 0, false];
    for (;;) {
      let answer: Answer;
      let credential: Credential;
      const isHasty = resends === 0 && call.firstDeadlineMs !== undefined;
      try {
        [answer, credential] = await this.#attempt(call, isHasty ? call.firstDeadlineMs! : call.deadlineMs);
      } catch (error) {
        this.closed.throwIfAborted();
        if (resends++ < resendLimit(call, error, isHasty)) continue;
        throw error;
      }
      call.onHeaders?.(answer.headers);
      if (answer.status >= 200 && answer.status < 300) return answer;

      const refusal = refusalOf(answer, {
        hideValues: call.hideValues ?? false,
        statusOnly: this.#access.config.guard !== undefined,
      });
      if (answer.status === 401 && !reauthenticated) {
        reauthenticated = true;
        this.#access.credentials.refused(credential);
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

  close(): void {
    const reason = new Error(`The client of cluster ${this.#access.config.name} is closed`);
    this.#closing.abort(reason);
    this.#current?.transport.close(reason);
    for (const transport of this.#retired) transport.close(reason);
  }

  #accessBy(config: ClusterConfig, stored: StoredCredential): Access {
    return {
      config,
      credentials: new Credentials(config, stored, this.#options.timeouts, this.closed),
      pathPrefix: new URL(config.server).pathname.replace(/\/$/, ''),
      headers: { 'user-agent': this.#options.userAgent, ...impersonationHeaders(config.impersonate) },
    };
  }

  #attempt(call: Call, deadlineMs: number): Promise<[Answer, Credential]> {
    const send = (): Promise<[Answer, Credential]> => this.#authenticated(call, deadlineMs);
    return call.isProbe ? send() : this.#throttle.run(call.signal, send);
  }

  async #authenticated(call: Call, deadlineMs: number): Promise<[Answer, Credential]> {
    if (this.#underWay++ === 0) this.#silentSince = performance.now();
    try {
      for (;;) {
        this.closed.throwIfAborted();
        const { credentials } = this.#access;
        const credential =
          credentials.fresh() ?? (await unlessAborted(credentials.refresh(), call.signal, this.closed));
        // The credential of a replaced config must not go to the new one's address.
        if (credentials !== this.#access.credentials) continue;
        const answer = await this.#exchange(call, credential, deadlineMs);
        this.#silentSince = performance.now();
        return [answer, credential];
      }
    } finally {
      this.#underWay--;
    }
  }

  async #exchange(call: Call, { authorization, tls }: Credential, deadlineMs: number): Promise<Answer> {
    const { method, body, maxBytes, signal, beforeSend, watchPath } = call;
    const { pathPrefix } = this.#access;
    const headers = { ...this.#access.headers, ...call.headers };
    if (authorization) headers.authorization = authorization;
    const outgoing = {
      method,
      path: pathPrefix + call.path,
      headers,
      body,
      deadlineMs,
      maxBytes,
      signal,
      beforeSend,
    };
    const transport = this.#transportFor(tls);
    const startedAt = performance.now();
    let code: RequestReport['code'] | undefined;
    try {
      const answer = await (watchPath
        ? transport.stream(outgoing, (isPinged) => pathPrefix + watchPath(isPinged))
        : transport.send(outgoing));
      code = answer.status;
      return answer;
    } catch (error) {
      // An abort or a closed fence says nothing about the server.
      if (error instanceof ConnectionError && !this.closed.aborted) code = 'error';
      throw error;
    } finally {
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
    const { timeouts } = this.#options;
    const { config } = this.#access;
    const dial = createDial(config, tls.context, timeouts.connect, this.closed);
    this.#current = { tls, transport: new Transport(config.server, dial, timeouts) };
    return this.#current.transport;
  }
}

function resendLimit(call: Call, error: unknown, wasHasty: boolean): number {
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
      return wasHasty ? 1 : 0;
    case 'unreachable':
      return 0;
  }
}

function requestedWait(call: Call, { status, retryAfterMs }: ApiError): number | undefined {
  const asked = status === 429 ? !call.keeps429 : status >= 500 && retryAfterMs !== undefined;
  return asked ? Math.max(retryAfterMs ?? 0, MIN_WAIT_MS) : undefined;
}

function impersonationHeaders(impersonate: Impersonation | undefined): Outgoing['headers'] {
  if (!impersonate) return {};
  // Node writes a header one byte per character, and the API server reads it as UTF-8.
  const bytes = (text: string): string => Buffer.from(text).toString('latin1');
  const headers: Outgoing['headers'] = { 'impersonate-user': bytes(impersonate.user) };
  if (impersonate.uid) headers['impersonate-uid'] = bytes(impersonate.uid);
  if (impersonate.groups.length > 0) headers['impersonate-group'] = impersonate.groups.map(bytes);
  for (const [key, values] of Object.entries(impersonate.extra)) {
    const escaped = encodeURIComponent(key).replaceAll('(', '%28').replaceAll(')', '%29');
    if (values.length > 0) headers[`impersonate-extra-${escaped}`] = values.map(bytes);
  }
  return headers;
}
