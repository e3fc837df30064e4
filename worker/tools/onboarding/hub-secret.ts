import { isApiError } from '../../../infra/kube/api-error.ts';
import { getObject } from '../../../infra/kube/reads.ts';
import type { Stored } from '../../../infra/kube/types.ts';
import { parseUntrusted, vetKubeconfig } from '../../../infra/kube/untrusted.ts';
import { clusterSecret, poolSecret } from '../../fleet/cluster-secret.ts';
import { Secret } from '../../sdk/builtin.ts';
import { toYaml } from '../yaml.ts';
import { FIELD_MANAGER } from './objects.ts';
import { ACCOUNT_ANNOTATION, ANCHOR_ANNOTATION, CLUSTER_UID_ANNOTATION, type Proposal } from './proposal.ts';
import { ANY_SERVER, type Hub } from './registrations.ts';

/** Each run says these anew, and leaves the other annotations as it finds them. */
const RESTATED = [
  'longshore.dev/namespaces',
  'longshore.dev/profile',
  'longshore.dev/profile-parameters',
  // It would hold the old token.
  'kubectl.kubernetes.io/last-applied-configuration',
  ANCHOR_ANNOTATION,
  CLUSTER_UID_ANNOTATION,
];

/** The Secret that a proposal leaves in the hub, before it is merged with the one that is there. */
export function hubSecretOf(
  proposal: Proposal,
  pool: string | undefined,
  login?: { token: string; anchor: string },
): Secret {
  const { account, clusterUid } = proposal;
  const registration = { ...proposal.registration, kubeconfig: kubeconfigOf(proposal, login?.token) };
  const secret = pool ? poolSecret(pool, registration) : clusterSecret(registration);
  Object.assign(secret.metadata.annotations!, {
    [ACCOUNT_ANNOTATION]: `${account.ref.namespace}/${account.ref.name}`,
    ...(login && { [ANCHOR_ANNOTATION]: login.anchor }),
    ...(clusterUid && { [CLUSTER_UID_ANNOTATION]: clusterUid }),
  });
  return secret;
}

/** Throws for an address that no installation would take, whatever its allow-list. */
export async function checkEndpoint(proposal: Proposal): Promise<void> {
  const { name, profile } = proposal.registration;
  const exec = { apiVersion: '', command: '', args: [], env: {}, provideClusterInfo: false };
  const kubeconfig = await parseUntrusted(kubeconfigOf(proposal));
  vetKubeconfig(kubeconfig, { name, guard: ANY_SERVER.servers, exec: profile ? exec : undefined });
}

/** It is one write, so that the fleet goes from the old credentials straight to the new. */
export async function writeHubSecret(
  { client }: Hub,
  { previous }: Proposal,
  secret: Secret,
  dryRun = false,
): Promise<Stored<Secret>> {
  const { namespace, name } = secret.metadata;
  const query = { fieldManager: FIELD_MANAGER, dryRun: dryRun ? 'All' : undefined };
  const target = { type: Secret, namespace, query };
  // Read again, since a pause may have come meanwhile.
  const current = await getObject(client, Secret, secret.metadata);
  const stampOf = (found?: Stored): string =>
    `${found?.metadata.uid} ${found?.metadata.annotations?.[ANCHOR_ANNOTATION]}`;
  if (stampOf(current) !== stampOf(previous))
    throw new Error(`Someone else has just changed ${namespace}/${name} in the hub`);
  try {
    if (!current) return await client.request({ ...target, method: 'POST', body: secret });
    return await client.request({ ...target, method: 'PUT', name, body: merged(current, secret) });
  } catch (error) {
    if (!isApiError(error, 404)) throw error;
    throw new Error(`The hub has no namespace ${namespace}. Create it first`, { cause: error });
  }
}

export function merged(current: Secret | undefined, secret: Secret): Secret {
  const { managedFields: _managed, ...metadata } = current?.metadata ?? secret.metadata;
  const others = Object.entries(metadata.annotations ?? {}).filter(([key]) => !RESTATED.includes(key));
  const annotations = { ...Object.fromEntries(others), ...secret.metadata.annotations };
  const labels = { ...metadata.labels, ...secret.metadata.labels };
  return { ...current, ...secret, metadata: { ...metadata, labels, annotations } };
}

function kubeconfigOf({ endpoint, registration: { name } }: Proposal, token?: string): string {
  const cluster = {
    server: endpoint.server,
    'certificate-authority-data': endpoint.ca && Buffer.from(endpoint.ca).toString('base64'),
    'tls-server-name': endpoint.tlsServerName,
    'insecure-skip-tls-verify': endpoint.insecureSkipTlsVerify || undefined,
    'proxy-url': endpoint.proxyUrl,
  };
  return toYaml({
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name, cluster }],
    users: [{ name, user: { token } }],
    contexts: [{ name, context: { cluster: name, user: name } }],
    'current-context': name,
  });
}
