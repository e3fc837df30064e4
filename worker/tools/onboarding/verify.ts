import { isApiError } from '../../../infra/kube/api-error.ts';
import { createClient } from '../../../infra/kube/client.ts';
import type { ClusterConfig } from '../../../infra/kube/config.ts';
import { ConnectionError } from '../../../infra/kube/errors.ts';
import type { KubeClient, KubeObject } from '../../../infra/kube/types.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { eventually } from './objects.ts';
import { describePermissions, missingPermissions } from './permissions.ts';
import type { Proposal } from './proposal.ts';

/** Each API server of a cluster learns of a new account and its roles a moment after they are written. */
const SPREAD_LIMIT_MS = 5000;
const ELSEWHERE_LIMIT_MS = 6000;

/** Throws unless the token has every permission. Resolves to warnings about what could not be checked. */
export async function verifyToken(
  own: ClusterConfig,
  { endpoint, rbac }: Proposal,
  token: string,
): Promise<string[]> {
  const { name, server, ca, tlsServerName, insecureSkipTlsVerify, proxyUrl } = own;
  const login = { type: 'token', token } as const;
  const isDirect = endpoint.server === server && endpoint.proxyUrl === proxyUrl;
  let ownError: unknown;
  try {
    await expectPermissions(
      { name, server, ca, tlsServerName, insecureSkipTlsVerify, proxyUrl, login },
      rbac,
    );
    if (isDirect) return [];
  } catch (error) {
    // The user may come through a gateway that takes only its own logins.
    if (isDirect || !isApiError(error, 401)) throw error;
    ownError = error;
  }

  const config = { ...endpoint, name, ca: endpoint.ca ? { data: endpoint.ca } : undefined, login };
  try {
    const signal = AbortSignal.timeout(ELSEWHERE_LIMIT_MS);
    const hasRole = rbac.filter((object) => 'rules' in object).slice(0, 1);
    await withClient(config, (client) => missingPermissions(client, hasRole, signal));
    if (ownError) await expectPermissions(config, rbac);
    return [];
  } catch (error) {
    const isSilent = (error as Error).name === 'TimeoutError' || error instanceof ConnectionError;
    if (ownError || !isSilent || /certificate|altnames/i.test(messageOf(error))) {
      throw new Error(`The new token does not work at ${endpoint.server}: ${messageOf(error)}`, {
        cause: error,
      });
    }
    return [`${endpoint.server} does not answer from here, so the token was checked at ${server} only`];
  }
}

/** A profile's plugin is the operator's, so its subjects are impersonated. */
export async function verifySubjects(own: ClusterConfig, { terms, rbac }: Proposal): Promise<string[]> {
  const named = (wanted: string): string[] =>
    terms.subjects.filter(({ kind }) => kind === wanted).map(({ name }) => name);
  const [user = 'longshore-permission-check'] = named('User');
  try {
    await expectPermissions({ ...own, impersonate: { user, groups: named('Group'), extra: {} } }, rbac);
  } catch (error) {
    if (!isApiError(error, 403)) throw error;
    return ['You may not impersonate the subjects, so their permissions were not checked'];
  }
  return ["The profile's login was not tried. `longshore doctor` tries it, where the profile is installed"];
}

function expectPermissions(config: ClusterConfig, rbac: KubeObject[]): Promise<void> {
  return withClient(config, async (client) => {
    const refusal = await eventually(SPREAD_LIMIT_MS, async () => {
      const missing = await missingPermissions(client, rbac).catch((error: unknown) => {
        if (isApiError(error, 403)) return error;
        throw error;
      });
      if (!Array.isArray(missing)) return missing;
      if (missing.length === 0) return undefined;
      throw new Error(`The new credentials may not ${describePermissions(missing).join('; ')}`);
    });
    if (refusal) throw refusal;
  });
}

async function withClient<T>(config: ClusterConfig, use: (client: KubeClient) => Promise<T>): Promise<T> {
  const client = await createClient(config);
  try {
    return await use(client);
  } finally {
    await client.close();
  }
}
