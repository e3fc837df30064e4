// Renews the tokens of `cluster add` at half their life. A token asks its own cluster for a successor that is bound to
// the same Secret, so deleting that Secret revokes both. The successor goes into the hub's Secret, from which every
// process takes it like any new credential. The member stores nothing, so a cluster's mode makes no difference.
//
// Each process that may patch the hub's Secret picks a moment of its own, and its write names the version that it read.
// Every process can tell from the token alone that a renewal is overdue.

import { createClient } from '../../infra/kube/client.ts';
import type { ClusterConfig } from '../../infra/kube/config.ts';
import { isApiError } from '../../infra/kube/errors.ts';
import { backoff } from '../../infra/primitives/waiting.ts';
import { USER_AGENT } from '../model/release.ts';
import { Secret, ServiceAccount } from '../sdk/builtin.ts';
import { isOverdue, type IssuedToken, lifeOf, RENEWED_KEY, renewalOf } from './issued-token.ts';
import { keyText } from './kept-settings.ts';
import { type ClusterAccess, problemOf, type Renewable } from './registration.ts';
import type { HubDeps } from './sources.ts';

const TICK_MS = 1000;
/** None is waited for, so clusters that hang delay no other. */
const STARTS_PER_TICK = 8;
const REQUEST_MS = 20_000;
/** The processes' moments are spread over this share of a token's life. */
const SPREAD = 0.02;
const MINUTE_MS = 60_000;
const HOUR_MS = 3_600_000;

/** The renewals of one token's lineage in one Secret. */
interface RenewalState {
  config: ClusterConfig;
  renewable: Renewable;
  /** The share of a token's life at which this process renews it. */
  dueShare: number;
  /** By `performance.now()`. Infinity during an attempt. */
  notBefore: number;
  failures: number;
  /** Why the last attempt failed. */
  cause?: string | undefined;
  /** When the last token that this process stored was issued. */
  storedAt?: number;
  /** As the fleet was last told. */
  problem?: string | undefined;
}

export class TokenRenewer {
  readonly #deps: HubDeps;
  #states = new Map<string, RenewalState>();

  constructor(deps: HubDeps) {
    this.#deps = deps;
    if (deps.isBrief) return;
    const timer = setInterval(() => this.#tick(), TICK_MS).unref();
    deps.signal.addEventListener('abort', () => clearInterval(timer));
  }

  /** Takes all the credentials that are in use. */
  follow(accesses: ClusterAccess[]): void {
    const last = this.#states;
    this.#states = new Map();
    for (const { config, renewable } of accesses) {
      if (!renewable) continue;
      const key = keyOf(renewable);
      const known = last.get(key) ?? { dueShare: 0.5 + SPREAD * Math.random(), notBefore: 0, failures: 0 };
      const state: RenewalState = Object.assign(known, { config, renewable });
      state.problem = overdueProblem(state);
      this.#states.set(key, state);
    }
  }

  problemOf(access: ClusterAccess | undefined): string | undefined {
    return access?.renewable && this.#states.get(keyOf(access.renewable))?.problem;
  }

  #tick(): void {
    const states = [...this.#states.values()];
    if (states.some((state) => state.problem !== overdueProblem(state))) this.#deps.changed();
    const due = states.filter(
      ({ renewable: { token }, dueShare, notBefore }) =>
        Date.now() >= token.issuedAt + dueShare * lifeOf(token) && performance.now() >= notBefore,
    );
    for (const state of due.sort((a, b) => a.notBefore - b.notBefore).slice(0, STARTS_PER_TICK)) {
      state.notBefore = Infinity;
      void this.#attempt(state).then((wait) => (state.notBefore = performance.now() + wait));
    }
  }

  /** Resolves to the time before the next attempt. */
  async #attempt(state: RenewalState): Promise<number> {
    const { log, signal, mayWrite } = this.#deps;
    const { config, renewable } = state;
    const { token, secret } = renewable;
    try {
      if (!(await mayWrite('patch', secret.namespace))) return MINUTE_MS;
      const renewed = await requestRenewal(config, token, signal);
      await this.#store(renewable, renewed);
      [state.failures, state.cause, state.storedAt] = [0, undefined, renewed.issuedAt];
      log.info({ secret: keyText(secret), expires: timeText(renewed.expiresAt) }, 'Renewed a token');
      // This limits the writes if something undoes each one, or if the cluster's clock makes each token due at once.
      return Math.min(Math.max(lifeOf(renewed) / 10, MINUTE_MS), HOUR_MS);
    } catch (error) {
      // A conflict means that the Secret has changed, most likely by another process's renewal.
      if (!isApiError(error, 409) && !signal.aborted) {
        const cause = problemOf(error);
        if (cause !== state.cause) log.info({ secret: keyText(secret), cause }, 'Cannot renew a token yet');
        state.cause = cause;
      }
      return backoff(++state.failures, 2000, Math.min(Math.max(lifeOf(token) / 100, 10_000), HOUR_MS));
    }
  }

  async #store({ secret, kubeconfig, stated }: Renewable, { value }: IssuedToken): Promise<void> {
    const { home, signal } = this.#deps;
    const { namespace, name, resourceVersion } = secret;
    const stringData = { kubeconfig: kubeconfig.replaceAll(stated, value), [RENEWED_KEY]: value };
    await home.client.request({
      method: 'PATCH',
      patchType: 'merge',
      type: Secret,
      namespace,
      name,
      query: { fieldManager: 'longshore-renewal' },
      body: { metadata: { resourceVersion }, stringData },
      signal,
    });
  }
}

/** It has a client of its own, so that it does not wait behind a busy cluster's rate limit. */
async function requestRenewal(
  config: ClusterConfig,
  token: IssuedToken,
  stop: AbortSignal,
): Promise<IssuedToken> {
  const client = await createClient(config, { userAgent: USER_AGENT });
  const boundObjectRef = { apiVersion: 'v1', kind: 'Secret', ...token.boundTo };
  const timer = setTimeout(() => void client.close(), REQUEST_MS);
  try {
    const { status } = await client.request<{ status?: { token?: unknown } }>({
      method: 'POST',
      type: ServiceAccount,
      ...token.account,
      subresource: 'token',
      body: { spec: { expirationSeconds: Math.round(lifeOf(token) / 1000), boundObjectRef } },
      signal: stop,
    });
    const renewed = renewalOf(token, String(status?.token));
    if (!renewed) throw new Error("the cluster's answer is no newer token of the same account");
    return renewed;
  } catch (cause) {
    if (isApiError(cause, 403))
      throw new Error('its account may not renew it. `longshore cluster sync` allows that', { cause });
    if (isApiError(cause, 401, 404, 409))
      throw new Error('it has been revoked. Run `longshore cluster add` again', { cause });
    throw cause;
  } finally {
    clearTimeout(timer);
    await client.close();
  }
}

/** `doctor` chooses its advice by these words. */
function overdueProblem({ renewable: { token }, cause, storedAt = 0 }: RenewalState): string | undefined {
  if (!isOverdue(token)) return undefined;
  const time = timeText(token.expiresAt);
  if (token.expiresAt <= Date.now())
    return `the token expired on ${time}. Run \`longshore cluster add\` again`;
  const reason =
    storedAt > token.issuedAt
      ? `something puts the old one back, and drops the Secret's key ${RENEWED_KEY}`
      : cause;
  return `the token expires on ${time}, and has not been renewed${reason ? `: ${reason}` : ''}`;
}

function keyOf({ secret, token }: Renewable): string {
  return `${keyText(secret)} ${token.lineage}`;
}

function timeText(at: number): string {
  return new Date(at).toISOString().replace(/\.\d+/, '');
}
