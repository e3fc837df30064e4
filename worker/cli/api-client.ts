// The client of Longshore's HTTP API, for `status` and `requeue`, and the reading of operands that name a cluster.
import { readFile } from 'node:fs/promises';
import { type IncomingMessage, request as plainRequest } from 'node:http';
import { request as secureRequest } from 'node:https';
import { text as readText } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { secureContextOf } from '../../infra/net/trust.ts';
import { parseJson } from '../../infra/primitives/json.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Cluster, ClusterList } from '../gateway/api/schemas/clusters.ts';
import type { Problem } from '../gateway/api/schemas/common.ts';
import { certificatesIn } from '../sdk/certificates.ts';
import { API_CLIENT, bearerToken } from '../manager/settings/api.ts';
import { nameOf, type Setting, type SettingValues } from '../manager/settings/settings.ts';
import { parseNamed, type Parser } from '../sdk/parsers.ts';
import { harmless } from '../tools/output.ts';

export interface ClusterName {
  tenant: string | undefined;
  cluster: string | undefined;
}

/**
 * Reads `NAME` or `TENANT/NAME`. A context such as an ARN has a slash of its own, so only a namespace's name before
 * the slash counts as a tenant, and only if `--tenant` does not name another.
 */
export function clusterName(operand: string | undefined, tenant: string | undefined): ClusterName {
  const [, prefix, name] = /^([a-z0-9-]{1,63})\/(.+)$/.exec(operand ?? '') ?? [];
  return prefix && (tenant ?? prefix) === prefix
    ? { tenant: prefix, cluster: name }
    : { tenant, cluster: operand };
}

export function pathOf({ tenant, name }: Cluster): string {
  return `/clusters/${encodeURIComponent(tenant)}/${encodeURIComponent(name)}`;
}

/** The one cluster of a name, among those that the token may read. */
export async function findCluster(
  call: CallApi,
  name: ClusterName,
): Promise<ClusterList & { found: Cluster }> {
  const list = await call<ClusterList>('GET', '/clusters', { query: { ...name } });
  if (list.items.length === 1) return { ...list, found: list.items[0]! };
  const matches = list.items.map((cluster) => `${cluster.tenant}/${cluster.name}`).join(', ');
  throw new Error(harmless(`Several tenants have that cluster. Name one of: ${matches}`));
}

const RESPONSE_TIMEOUT_MS = 30_000;
const RATE_LIMIT_RETRIES = 3;

export interface CallOptions {
  query?: Record<string, string | undefined>;
  body?: unknown;
}

/** Calls a path under /api/v1. An error's message is safe to print on a terminal. */
export type CallApi = <Body>(method: string, path: string, options?: CallOptions) => Promise<Body>;

/** Reads the token and the CA, and sends nothing. No redirect is followed, so the token goes to the server alone. */
export async function connectApi(settings: SettingValues<typeof API_CLIENT>): Promise<CallApi> {
  const { server, tokenFile, caFile } = settings;
  const token = tokenFile ? await fromFile(API_CLIENT.tokenFile, tokenFile, bearerToken) : settings.apiToken;
  if (!token)
    throw new Error(`A token is needed: set LONGSHORE_API_TOKEN, or give ${nameOf(API_CLIENT.tokenFile)}`);
  const ca = caFile ? await fromFile(API_CLIENT.caFile, caFile, someCertificates) : undefined;
  const isSecure = server.startsWith('https:');
  if (ca && !isSecure)
    throw new Error(`${nameOf(API_CLIENT.caFile)} needs an https:// server, not ${server}`);
  const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' };
  const tls = isSecure && { secureContext: secureContextOf({ ca: ca?.join('') }) };

  async function exchange(
    method: string,
    url: URL,
    body: unknown,
  ): Promise<{ status: number; text: string }> {
    const signal = AbortSignal.timeout(RESPONSE_TIMEOUT_MS);
    try {
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        (isSecure ? secureRequest : plainRequest)(url, { method, headers, signal, ...tls }, resolve)
          .on('error', reject)
          .end(JSON.stringify(body));
      });
      return { status: response.statusCode!, text: await readText(response) };
    } catch (error) {
      const cause = signal.aborted
        ? `no answer in ${RESPONSE_TIMEOUT_MS / 1000} s`
        : harmless(messageOf(error));
      const setting = /certificate/i.test(cause) ? API_CLIENT.caFile : API_CLIENT.server;
      throw new Error(`${server} cannot be reached: ${cause}. See ${nameOf(setting)}`, { cause: error });
    }
  }

  return async <Body>(method: string, path: string, { query = {}, body }: CallOptions = {}) => {
    const url = new URL(`${server}/api/v1${path}`);
    for (const [name, value] of Object.entries(query))
      if (value !== undefined) url.searchParams.set(name, value);
    let { status, text } = await exchange(method, url, body);
    for (let retries = 0; status === 429 && retries < RATE_LIMIT_RETRIES; retries++) {
      await delay(1000);
      ({ status, text } = await exchange(method, url, body));
    }
    if (status === 204) return undefined as Body;
    const answer = parseJson(text);
    if (answer && status < 300) return answer as Body;
    const { error } = (answer ?? {}) as Partial<Problem>;
    if (typeof error === 'string') throw new Error(harmless(error));
    throw new Error(`${server} answers ${status}, and not as Longshore's API, which run, serve and dev have`);
  };
}

async function fromFile<Value>(setting: Setting, path: string, parse: Parser<Value>): Promise<Value> {
  const text = await readFile(path, 'utf8').catch((error: unknown) => {
    throw new Error(`${nameOf(setting)} cannot be read: ${messageOf(error)}`, { cause: error });
  });
  return parseNamed(`The text of ${nameOf(setting)}`, text, parse);
}

function someCertificates(text: string): string[] {
  const certificates = certificatesIn(text);
  if (certificates.length === 0) throw new Error('holds no PEM certificate');
  return certificates;
}
