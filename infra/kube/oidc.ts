import type { IncomingMessage } from 'node:http';
import { request, type RequestOptions } from 'node:https';
import { text } from 'node:stream/consumers';
import type { OidcConfig } from './config.ts';
import { readPem } from './credential-files.ts';
import type { LogIn } from './credentials.ts';
import { describeCause } from './errors.ts';
import { isMapping, parseJson } from '../primitives/json.ts';
import { tokenExpiry } from './token-expiry.ts';

/** Starts with the kubeconfig's id-token, then trades the refresh token for new ones. Nothing is written back. */
export function oidcLogIn(oidc: OidcConfig, timeoutMs: number): LogIn {
  let { idToken: unused, refreshToken } = oidc;
  return async (_clusterCa, signal) => {
    const token = unused;
    if (refreshToken) unused = undefined;
    if (token && expiryOf(token) > Date.now()) return { token, expiresAt: expiryOf(token) };
    if (!refreshToken) throw new Error('the OIDC id-token has expired, and there is no refresh-token');
    try {
      const ca = oidc.ca && (await readPem(oidc.ca, 'certificate authority'));
      const answer = await refresh(oidc, refreshToken, { ca, signal, timeout: timeoutMs, agent: false });
      if (typeof answer.refresh_token === 'string') refreshToken = answer.refresh_token;
      if (typeof answer.id_token !== 'string') throw new Error('its answer has no id_token');
      return { token: answer.id_token, expiresAt: expiryOf(answer.id_token) };
    } catch (error) {
      throw new Error(
        `the OIDC provider ${new URL(oidc.issuer).host} gave no token: ${describeCause(error)}`,
      );
    }
  };
}

async function refresh(
  { issuer, clientId, clientSecret }: OidcConfig,
  refreshToken: string,
  options: RequestOptions,
): Promise<Record<string, unknown>> {
  const discovery = await call(`${issuer.replace(/\/$/, '')}/.well-known/openid-configuration`, options);
  const { token_endpoint: endpoint, token_endpoint_auth_methods_supported: methods } = discovery;
  if (typeof endpoint !== 'string' || !endpoint.startsWith('https://')) {
    throw new Error('its discovery document has no https token_endpoint');
  }
  const form = new URLSearchParams({ grant_type: 'refresh_token', refresh_token: refreshToken });
  const headers: Record<string, string> = { 'content-type': 'application/x-www-form-urlencoded' };
  if (clientSecret && (!Array.isArray(methods) || methods.includes('client_secret_basic'))) {
    headers.authorization = `Basic ${btoa([clientId, clientSecret].map(encodeURIComponent).join(':'))}`;
  } else {
    form.set('client_id', clientId);
    if (clientSecret) form.set('client_secret', clientSecret);
  }
  return call(endpoint, { ...options, method: 'POST', headers }, form.toString());
}

async function call(url: string, options: RequestOptions, body?: string): Promise<Record<string, unknown>> {
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    const sent = request(url, options, resolve).on('error', reject);
    sent.on('timeout', () => sent.destroy(new Error('it did not answer in time'))).end(body);
  });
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
