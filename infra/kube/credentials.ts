// Keeps one cluster's credential current. It has no timer: a request that finds the credential old, or gets a 401, has
// the files read again and the login repeated. Requests that come meanwhile share that one refresh.

import { describeCause } from '../net/errors.ts';
import type { ClusterConfig, IssuedCredential, LogIn, Timeouts } from './config.ts';
import { LoginError } from './errors.ts';
import { bearer, type Credential, readStoredCredential, tlsIdentity } from './stored-credential.ts';

const RENEW_EARLY_MS = 10_000;
/** However many requests fail, logins are at least this far apart. */
const LOGIN_PAUSE_MS = 1000;

export class CredentialProvider {
  private current: Credential | undefined;
  private freshUntil = 0;
  private refreshing: Promise<Credential> | undefined;
  private logIn: LogIn | undefined;
  private issued: IssuedCredential | undefined;
  private renewAt = 0;
  private failure: { error: LoginError; until: number } | undefined;
  private ignoreRefusalsUntil = 0;

  constructor(
    private readonly config: ClusterConfig,
    private stored: Credential,
    private readonly timeouts: Timeouts,
    private readonly closed: AbortSignal,
  ) {}

  /** The credential to send now, or undefined when it is time for `refresh`. */
  fresh(): Credential | undefined {
    return Date.now() < this.freshUntil ? this.current : undefined;
  }

  refresh(): Promise<Credential> {
    return (this.refreshing ??= this.load().finally(() => (this.refreshing = undefined)));
  }

  /** Reports a 401. Of many requests that carried the same credential, only the first has it replaced. */
  refused({ authorization, tls }: Credential): void {
    if (authorization !== this.current?.authorization || tls !== this.current?.tls) return;
    this.freshUntil = 0;
    if (Date.now() < this.ignoreRefusalsUntil) return;
    this.renewAt = 0;
  }

  private async load(): Promise<Credential> {
    // Halfway through a rotation a file may be missing, or a key may not match its certificate.
    this.stored = await readStoredCredential(this.config, this.stored).catch(() => this.stored);
    const { type } = this.config.login;
    const logsIn = type === 'exec' || type === 'oidc';
    this.current = logsIn ? await this.loggedIn() : this.stored;
    this.freshUntil = Math.min(Date.now() + this.timeouts.reread, logsIn ? this.renewAt : Infinity);
    return this.current;
  }

  private async loggedIn(): Promise<Credential> {
    if (this.failure && Date.now() < this.failure.until) throw this.failure.error;
    try {
      const held = Date.now() < this.renewAt ? this.issued : undefined;
      const { token, cert, key } = held ?? (await this.renew());
      const { tls } = this.stored;
      return {
        authorization: token ? bearer(token) : undefined,
        tls: cert ? tlsIdentity({ ca: tls.ca, cert, key }, this.current?.tls) : tls,
      };
    } catch (cause) {
      const error = new LoginError(`cluster ${this.config.name}: ${describeCause(cause)}`);
      this.renewAt = 0;
      this.failure = { error, until: Date.now() + LOGIN_PAUSE_MS };
      throw error;
    }
  }

  private async renew(): Promise<IssuedCredential> {
    this.logIn ??= (await import('./login.ts')).createLogIn(this.config, this.timeouts.login);
    const issued = await this.logIn(this.stored.tls.ca, this.closed);
    const pauseEnd = Date.now() + LOGIN_PAUSE_MS;
    // The first credential may come from the plugin's stale cache, so a 401 for it brings a new login at once.
    if (this.issued) this.ignoreRefusalsUntil = pauseEnd;
    this.renewAt = Math.max(issued.expiresAt - RENEW_EARLY_MS, pauseEnd);
    return (this.issued = issued);
  }
}
