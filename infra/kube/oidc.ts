// The login of kubectl's `oidc` auth provider: it uses the kubeconfig's id-token, trades the refresh token for new ones,
// and writes those back. No error quotes a token.

import { type IncomingMessage, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { isDeepStrictEqual } from 'node:util';
import { createDial } from '../net/dial.ts';
import { describeCause } from '../net/errors.ts';
import { holdingExit } from '../os/exit-hold.ts';
import { isMapping, parseJson } from '../primitives/json.ts';
import { Semaphore } from '../primitives/limiters.ts';
import type { IssuedCredential, LogIn, OidcConfig, OidcTokens } from './config.ts';
import { readPem, tokenExpiry } from './stored-credential.ts';
import { excludingOthers, readTokens, writeTokens } from './token-store.ts';
import { warnOnce } from './warnings.ts';

const MAX_REDIRECTS = 10;

/** What all clients of one kubeconfig user share, so that they spend a token once even if the file is read-only. */
interface Session {
  tokens: OidcTokens;
  /** What the file last held. Anything else in it is somebody's later login or refresh. */
  stored: OidcTokens;
  turns: Semaphore;
}

const sessions = new Map<string, Session>();

export function oidcLogIn(oidc: OidcConfig, cluster: string, timeoutMs: number): LogIn {
  const key = JSON.stringify([oidc.file, oidc.user, oidc.issuer, oidc.clientId]);
  const first = { idToken: oidc.idToken, refreshToken: oidc.refreshToken };
  const session = sessions.get(key) ?? { tokens: first, stored: first, turns: new Semaphore(1) };
  sessions.set(key, session);
  /** A second login means that this id-token is about to expire, or was refused. */
  let used: string | undefined;

  function use(token: string): IssuedCredential {
    used = token;
    return { token, expiresAt: expiryOf(token) };
  }

  async function unusedToken(): Promise<string | undefined> {
    const stored = await readTokens(oidc);
    if (stored && !isDeepStrictEqual(stored, session.stored)) session.tokens = session.stored = stored;
    const { idToken, refreshToken } = session.tokens;
    if (idToken && expiryOf(idToken) > Date.now() && (idToken !== used || !refreshToken)) return idToken;
    if (!refreshToken) throw new Error('the OIDC id-token has expired, and there is no refresh-token');
    return undefined;
  }

  async function refreshedToken(signal: AbortSignal): Promise<string> {
    const spent = session.tokens.refreshToken!;
    try {
      const answer = await refresh(oidc, spent, timeoutMs, signal);
      const [idToken, refreshToken = spent] = [answer.id_token, answer.refresh_token].map((token) =>
        typeof token === 'string' && token ? token : undefined,
      );
      await keep({ idToken, refreshToken });
      if (!idToken) throw new Error('its answer has no id_token');
      return idToken;
    } catch (error) {
      throw new Error(
        `the OIDC provider ${new URL(oidc.issuer).host} gave no token: ${describeCause(error)}`,
      );
    }
  }

  async function keep(tokens: OidcTokens): Promise<void> {
    session.tokens = tokens;
    try {
      await writeTokens(oidc, session.stored.refreshToken!, tokens);
      session.stored = tokens;
    } catch (error) {
      if (tokens.refreshToken === session.stored.refreshToken) return;
      warnOnce(
        cluster,
        `The OIDC provider replaced the refresh token, and ${oidc.file} cannot be updated: ${describeCause(error)}. ` +
          'This process goes on, but any other must log in again',
      );
    }
  }

  function refreshInTurn(signal: AbortSignal): Promise<string> {
    return excludingOthers(oidc, signal, async () => (await unusedToken()) ?? refreshedToken(signal));
  }

  return async (_clusterCa, closed) => {
    await session.turns.acquire(closed);
    try {
      return use((await unusedToken()) ?? (await holdingExit(closed, refreshInTurn)));
    } finally {
      session.turns.release();
    }
  };
}

async function refresh(
  { issuer, clientId, clientSecret, ca }: OidcConfig,
  refreshToken: string,
  timeoutMs: number,
  signal: AbortSignal,
): Promise<Record<string, unknown>> {
  const tls = { ca: ca && (await readPem(ca, 'certificate authority')) };

  /** `signal` ends all but a POST. Once a token has been sent, its successor must be waited for. */
  async function send(url: URL, headers: Record<string, string>, body?: string): Promise<IncomingMessage> {
    if (url.protocol !== 'https:') throw new Error('it names an endpoint that is not https');
    const socket = await createDial({ server: url.origin }, tls, timeoutMs, signal)(['http/1.1']);
    socket.setTimeout(timeoutMs, () => socket.destroy(new Error('it did not answer in time')));
    return new Promise((resolve, reject) => {
      const target = {
        method: body ? 'POST' : 'GET',
        path: url.pathname + url.search,
        signal: body ? undefined : signal,
      };
      request({ ...target, headers: { host: url.host, ...headers }, createConnection: () => socket }, resolve)
        .on('error', reject)
        .end(body);
    });
  }

  let url = new URL(`${issuer.replace(/\/$/, '')}/.well-known/openid-configuration`);
  let discovery = await send(url, {});
  for (
    let hops = 0;
    discovery.statusCode !== 200 && discovery.headers.location && hops < MAX_REDIRECTS;
    hops++
  )
    discovery = await send((url = new URL(discovery.destroy().headers.location!, url)), {});
  const { token_endpoint: endpoint, token_endpoint_auth_methods_supported: methods } =
    await jsonOf(discovery);
  if (typeof endpoint !== 'string' || !URL.canParse(endpoint)) {
    throw new Error('its discovery document has no token_endpoint');
  }
  const form = new URLSearchParams({ grant_type: 'refresh_token', refresh_token: refreshToken });
  const headers: Record<string, string> = { 'content-type': 'application/x-www-form-urlencoded' };
  if (clientSecret && (!Array.isArray(methods) || methods.includes('client_secret_basic'))) {
    headers.authorization = `Basic ${btoa([clientId, clientSecret].map(encodeURIComponent).join(':'))}`;
  } else {
    form.set('client_id', clientId);
    if (clientSecret) form.set('client_secret', clientSecret);
  }
  return jsonOf(await send(new URL(endpoint), headers, form.toString()));
}

async function jsonOf(response: IncomingMessage): Promise<Record<string, unknown>> {
  const answer = parseJson(await text(response));
  if (response.statusCode === 200 && isMapping(answer)) return answer;
  // The code is one of a few fixed words, while error_description may quote the token.
  const code = isMapping(answer) && typeof answer.error === 'string' ? answer.error : '';
  throw new Error(`it answered ${response.statusCode}${/^[a-z_]+$/.test(code) ? ` ${code}` : ''}`);
}

/** A token that states no expiry is used until the API server refuses it. */
function expiryOf(jwt: string): number {
  return tokenExpiry(jwt) ?? Infinity;
}
