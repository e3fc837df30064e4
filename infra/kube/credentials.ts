import type { ClusterConfig, Timeouts } from './config.ts';
import { bearer, readStoredCredential, type StoredCredential, tlsIdentity } from './credential-files.ts';
import { describeCause, LoginError } from './errors.ts';

/** What a plugin or an identity provider hands out. */
export interface Grant {
  token?: string;
  cert?: string;
  key?: string;
  /** In epoch milliseconds; Infinity if it lasts until it is refused. */
  expiresAt: number;
}

export type LogIn = (ca: string | undefined, signal: AbortSignal) => Promise<Grant>;

export type Credential = StoredCredential;

const RENEW_EARLY_MS = 10_000;
/** However many requests fail, logins are at least this far apart. */
const LOGIN_PAUSE_MS = 1000;

/** The credential to send now. Files are read again, and logins repeated, one at a time and only on demand. */
export class Credentials {
  readonly #config: ClusterConfig;
  readonly #timeouts: Timeouts;
  readonly #closed: AbortSignal;
  #stored: StoredCredential;
  #current: Credential | undefined;
  #freshUntil = 0;
  #refreshing: Promise<Credential> | undefined;
  #logIn: LogIn | undefined;
  #grant: Grant | undefined;
  #renewAt = 0;
  #failure: { error: LoginError; until: number } | undefined;
  #ignoreRefusalsUntil = 0;

  constructor(config: ClusterConfig, stored: StoredCredential, timeouts: Timeouts, closed: AbortSignal) {
    this.#config = config;
    this.#stored = stored;
    this.#timeouts = timeouts;
    this.#closed = closed;
  }

  /** Undefined when it is time for `refresh`. */
  fresh(): Credential | undefined {
    return Date.now() < this.#freshUntil ? this.#current : undefined;
  }

  refresh(): Promise<Credential> {
    return (this.#refreshing ??= this.#load().finally(() => (this.#refreshing = undefined)));
  }

  /** Reports a 401. Of many requests that carried the same credential, only the first has it replaced. */
  refused({ authorization, tls }: Credential): void {
    if (authorization !== this.#current?.authorization || tls !== this.#current?.tls) return;
    this.#freshUntil = 0;
    if (Date.now() < this.#ignoreRefusalsUntil) return;
    this.#renewAt = 0;
  }

  async #load(): Promise<Credential> {
    // Halfway through a rotation a file may be missing, or a key may not match its certificate.
    this.#stored = await readStoredCredential(this.#config, this.#stored).catch(() => this.#stored);
    const { type } = this.#config.login;
    const logsIn = type === 'exec' || type === 'oidc';
    this.#current = logsIn ? await this.#granted() : this.#stored;
    this.#freshUntil = Math.min(Date.now() + this.#timeouts.reread, logsIn ? this.#renewAt : Infinity);
    return this.#current;
  }

  async #granted(): Promise<Credential> {
    if (this.#failure && Date.now() < this.#failure.until) throw this.#failure.error;
    try {
      const held = Date.now() < this.#renewAt ? this.#grant : undefined;
      const { token, cert, key } = held ?? (await this.#renew());
      const { tls } = this.#stored;
      return {
        authorization: token ? bearer(token) : undefined,
        tls: cert ? tlsIdentity({ ca: tls.ca, cert, key }, this.#current?.tls) : tls,
      };
    } catch (cause) {
      const error = new LoginError(`cluster ${this.#config.name}: ${describeCause(cause)}`);
      this.#renewAt = 0;
      this.#failure = { error, until: Date.now() + LOGIN_PAUSE_MS };
      throw error;
    }
  }

  async #renew(): Promise<Grant> {
    this.#logIn ??= await loadLogIn(this.#config, this.#timeouts.login);
    const grant = await this.#logIn(this.#stored.tls.ca, this.#closed);
    const pauseEnd = Date.now() + LOGIN_PAUSE_MS;
    // The first grant may come from a stale cache, so its refusal is acted on at once.
    if (this.#grant) this.#ignoreRefusalsUntil = pauseEnd;
    this.#renewAt = Math.max(grant.expiresAt - RENEW_EARLY_MS, pauseEnd);
    return (this.#grant = grant);
  }
}

async function loadLogIn(config: ClusterConfig, timeoutMs: number): Promise<LogIn> {
  const { login } = config;
  if (login.type === 'exec')
    return (await import('./exec-plugin.ts')).execLogIn(login.exec, config, timeoutMs);
  if (login.type === 'oidc') return (await import('./oidc.ts')).oidcLogIn(login.oidc, timeoutMs);
  throw new TypeError(`${login.type} credentials need no login`);
}
