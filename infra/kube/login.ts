// The logins that issue short-lived credentials: client-go's exec plugins, and OIDC refresh tokens. This module is
// loaded only for a config that has one. No error quotes a token, an argument or a secret variable.

import { execFile, type ExecFileException } from 'node:child_process';
import type { IncomingMessage } from 'node:http';
import { request, type RequestOptions } from 'node:https';
import { text } from 'node:stream/consumers';
import { promisify } from 'node:util';
import { describeCause } from '../net/errors.ts';
import { isMapping, parseJson } from '../primitives/json.ts';
import type { ClusterConfig, ExecConfig, OidcConfig } from './config.ts';
import { readPem, tokenExpiry } from './stored-credential.ts';

/** What a plugin or an identity provider hands out. */
export interface IssuedCredential {
  token?: string;
  cert?: string;
  key?: string;
  /** In epoch milliseconds; Infinity if it lasts until it is refused. */
  expiresAt: number;
}

/** Gets a new credential. `ca` is the cluster's, which a plugin may ask to be told. */
export type LogIn = (ca: string | undefined, signal: AbortSignal) => Promise<IssuedCredential>;

export function createLogIn(config: ClusterConfig, timeoutMs: number): LogIn {
  const { login } = config;
  if (login.type === 'exec') return execLogIn(login.exec, config, timeoutMs);
  if (login.type === 'oidc') return oidcLogIn(login.oidc, timeoutMs);
  throw new TypeError(`${login.type} credentials need no login`);
}

const MAX_OUTPUT_BYTES = 2 ** 20;
const SECRET_NAME = /secret|token|password|key/i;
/** Shorter values of inherited variables are switches such as `1`, and masking those would garble the text. */
const MIN_INHERITED_SECRET_LENGTH = 6;

/** Runs a client-go credential plugin, without a shell or a terminal. */
function execLogIn(exec: ExecConfig, cluster: ClusterConfig, timeoutMs: number): LogIn {
  return async (ca, signal) => {
    const env = { ...process.env, ...exec.env, KUBERNETES_EXEC_INFO: execInfo(exec, cluster, ca) };
    const options = {
      env,
      signal,
      timeout: timeoutMs,
      maxBuffer: MAX_OUTPUT_BYTES,
      killSignal: 'SIGKILL' as const,
    };
    const running = promisify(execFile)(exec.command, exec.args, options);
    running.child.stdin?.end();
    const { stdout } = await running.catch((error: ExecFileException) => {
      throw pluginError(exec, describeFailure(exec, error, timeoutMs));
    });
    return readExecCredential(exec, stdout);
  };
}

function execInfo(exec: ExecConfig, config: ClusterConfig, ca: string | undefined): string {
  const cluster = {
    server: config.server,
    'tls-server-name': config.tlsServerName,
    'insecure-skip-tls-verify': config.insecureSkipTlsVerify || undefined,
    'certificate-authority-data': ca && Buffer.from(ca).toString('base64'),
    'proxy-url': config.proxyUrl,
    config: exec.clusterExtension,
  };
  const spec = { interactive: false, cluster: exec.provideClusterInfo ? cluster : undefined };
  return JSON.stringify({ apiVersion: exec.apiVersion, kind: 'ExecCredential', spec });
}

function readExecCredential(exec: ExecConfig, output: string): IssuedCredential {
  const credential = parseJson(output);
  if (!isMapping(credential) || !isMapping(credential.status)) {
    throw pluginError(exec, 'did not print an ExecCredential with a status, as JSON');
  }
  if (credential.apiVersion !== exec.apiVersion) {
    throw pluginError(exec, `did not answer in ${exec.apiVersion}, which the kubeconfig asks for`);
  }
  const { status } = credential;
  const field = (name: string): string | undefined =>
    (typeof status[name] === 'string' && status[name]) || undefined;
  const [token, cert, key] = ['token', 'clientCertificateData', 'clientKeyData'].map(field);
  if (!cert !== !key || !(token || cert)) {
    throw pluginError(exec, 'must give a token, or a client certificate with its key');
  }
  const expiry = field('expirationTimestamp');
  const expiresAt = expiry ? Date.parse(expiry) : Infinity;
  if (Number.isNaN(expiresAt)) throw pluginError(exec, 'gave an expirationTimestamp that is not a time');
  return { token, cert, key, expiresAt };
}

/** Node's own message quotes the arguments, where client secrets are often passed. */
function describeFailure(exec: ExecConfig, error: ExecFileException, timeoutMs: number): string {
  if (error.code === 'ENOENT')
    return `was not found${exec.installHint ? `. ${exec.installHint.trim()}` : ''}`;
  if (error.code === 'ERR_CHILD_PROCESS_STDIO_MAXBUFFER') return 'printed more than 1 MiB';
  if (typeof error.code === 'string') return `could not be run (${error.code})`;
  const ending = error.killed
    ? `did not finish within ${timeoutMs / 1000} s`
    : `ended with ${error.signal ?? `status ${error.code}`}`;
  const said = maskSecrets(exec, error.stderr ?? '')
    .replace(/\s+/g, ' ')
    .trim()
    .slice(-400);
  return said ? `${ending}: ${said}` : ending;
}

/** A plugin's stderr says how to log in again, but may echo its settings, Longshore's own or a token. */
function maskSecrets({ env, args }: ExecConfig, text: string): string {
  const named = [...Object.entries(env).map(([name, value]) => `${name}=${value}`), ...args];
  const secrets = named.flatMap((entry, index) => {
    const [name = '', ...value] = entry.split('=');
    if (!SECRET_NAME.test(name)) return [];
    return value.length > 0 ? [value.join('=')] : name.startsWith('-') ? [named[index + 1] ?? ''] : [];
  });
  const inherited = Object.entries(process.env).flatMap(([name, value = '']) =>
    SECRET_NAME.test(name) && value.length >= MIN_INHERITED_SECRET_LENGTH ? [value] : [],
  );
  return [...secrets, ...inherited]
    .filter(Boolean)
    .sort((a, b) => b.length - a.length)
    .reduce((masked, secret) => masked.replaceAll(secret, '***'), text)
    .replace(/:\/\/[^\s/]{1,512}@/g, '://***@')
    .replace(/[\w+/=.~-]{24,}/g, (word) => (/\d/.test(word) ? '***' : word));
}

function pluginError({ command }: ExecConfig, problem: string): Error {
  return new Error(`the exec plugin ${command} ${problem}`);
}

/** Starts with the kubeconfig's id-token, then trades the refresh token for new ones. Nothing is written back. */
function oidcLogIn(oidc: OidcConfig, timeoutMs: number): LogIn {
  let { idToken, refreshToken } = oidc;
  return async (_clusterCa, signal) => {
    const token = idToken;
    // A second login means that the id-token has expired or was refused, so that one goes to the provider.
    if (refreshToken) idToken = undefined;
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
  const discovery = await fetchJson(`${issuer.replace(/\/$/, '')}/.well-known/openid-configuration`, options);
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
  return fetchJson(endpoint, { ...options, method: 'POST', headers }, form.toString());
}

async function fetchJson(
  url: string,
  options: RequestOptions,
  body?: string,
): Promise<Record<string, unknown>> {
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
