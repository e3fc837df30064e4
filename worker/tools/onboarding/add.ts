// Carries out `cluster add`, in an order that leaves an earlier registration working if any step fails:
// 1. Widen the account in the member to both the old and the new permissions.
// 2. Issue a token, and check that it works.
// 3. Write the registration in the hub, in one request.
// 4. Narrow the account to the new permissions, and revoke every older token but the one last in use.
// With `--revoke`, all earlier tokens end before the first step.
import { createClient } from '../../../infra/kube/client.ts';
import type { ClusterConfig } from '../../../infra/kube/config.ts';
import { findClusterConfig } from '../../../infra/kube/connect.ts';
import { isApiError } from '../../../infra/kube/errors.ts';
import { getObject } from '../../../infra/kube/reads.ts';
import type { KubeObject, Stored } from '../../../infra/kube/types.ts';
import { parseUntrusted, vetKubeconfig } from '../../../infra/kube/untrusted-kubeconfig.ts';
import { ConnectionError } from '../../../infra/net/errors.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { clusterSecret, poolSecret } from '../../fleet/cluster-secret.ts';
import { keepSettings } from '../../fleet/kept-settings.ts';
import type { SettingValues } from '../../manager/settings/settings.ts';
import { ACCOUNT_ANNOTATION, applyObject, FIELD_MANAGER, memberRbac } from '../../manifests/account.ts';
import { toYaml } from '../../manifests/yaml.ts';
import type { ClusterRef } from '../../model/cluster.ts';
import { USER_AGENT } from '../../model/release.ts';
import { CustomResourceDefinition, Namespace, Secret } from '../../sdk/builtin.ts';
import { LAST_APPLIED } from '../../sdk/secret-metadata.ts';
import { describeObject } from '../output.ts';
import type { CLUSTER_ADD } from '../settings.ts';
import {
  boundSecretOf,
  eventually,
  issueToken,
  listBoundSecrets,
  type OnChange,
  revokeCommand,
  revokeToken,
} from './account.ts';
import { describePermissions, missingPermissions, withClient } from './credentials.ts';
import {
  ANY_SERVER,
  BOUND_SECRET_ANNOTATION,
  CLUSTER_UID_ANNOTATION,
  type Hub,
  SETTINGS_NOT_KEPT,
} from './hub.ts';
import { type AddProposal, type AddRequest, type MemberAccess, propose } from './proposal.ts';

/** Each run replaces these annotations, and keeps the others. */
const REPLACED_ANNOTATIONS = [
  'longshore.dev/profile',
  'longshore.dev/profile-parameters',
  // This one would hold a copy of the old token.
  LAST_APPLIED,
  BOUND_SECRET_ANNOTATION,
  CLUSTER_UID_ANNOTATION,
];
/** Each API server of a cluster learns of a new account and its roles a moment after they are written. */
const PROPAGATION_TIMEOUT_MS = 5000;
const ENDPOINT_TIMEOUT_MS = 6000;

export interface AddResult {
  proposal: AddProposal;
  secret: Stored<Secret>;
  /** Undefined with a profile. */
  token: { expiresAt: number | undefined } | undefined;
  /** The member's Secret that keeps the previous token valid. */
  previousBoundSecret: string | undefined;
  /** What was done in the member. */
  changes: string[];
}

export interface AddPreview {
  proposal: AddProposal;
  inMember: KubeObject[];
  /** Without its data. */
  inHub: KubeObject;
}

/** Connects to a member with the user's own access. Unless a kubeconfig or context is given, the context is its name. */
export async function openMember(
  ref: ClusterRef,
  settings: Pick<SettingValues<typeof CLUSTER_ADD>, 'kubeconfig' | 'memberKubeconfig' | 'memberContext'>,
): Promise<MemberAccess> {
  const { memberKubeconfig, memberContext: context = memberKubeconfig ? undefined : ref.name } = settings;
  const kubeconfig = memberKubeconfig ?? settings.kubeconfig;
  const config = await findClusterConfig({ kubeconfig, context }).catch((cause: unknown) => {
    throw new Error(`${messageOf(cause)}. Name the member with --member-context or --member-kubeconfig`, {
      cause,
    });
  });
  return { config, client: await createClient(config, { userAgent: USER_AGENT }) };
}

/** What `addCluster` would write. */
export async function previewCluster(
  hub: Hub,
  member: MemberAccess,
  request: AddRequest,
): Promise<AddPreview> {
  const proposal = await prepare(hub, member, request);
  const { account, rbac, spec, crds, previous } = proposal;
  const inMember = [
    ...(proposal.lacksNamespace ? [Namespace.of({ metadata: { name: account.ref.namespace } })] : []),
    ...crds,
    ...account.objectsOf(rbac, spec),
    ...(proposal.registration.profile ? [] : [boundSecretOf(account.ref, spec.tokenLifetime)]),
  ];
  const { apiVersion, kind, metadata } = merged(previous, hubSecretOf(proposal));
  const { namespace, name, labels, annotations } = metadata;
  return {
    proposal,
    inMember,
    inHub: { apiVersion, kind, metadata: { namespace, name, labels, annotations } },
  };
}

/** Makes credentials in the member, checks them, and registers them in the hub. An error lists what was changed. */
export async function addCluster(hub: Hub, member: MemberAccess, request: AddRequest): Promise<AddResult> {
  const proposal = await prepare(hub, member, request);
  const { account, rbac, spec, crds, previous, isMoving, warnings } = proposal;
  const { client } = member;
  // Whoever wrote a Function chose these, and not the user.
  const unasked = await account.gainsBeyond(rbac, memberRbac(request.definitions, account.ref, spec));
  if (unasked.length > 0) await request.confirm?.(unasked);
  const changes: string[] = [];
  const onChange: OnChange = (line) => changes.push(line);
  const boundSecret = proposal.registration.profile
    ? undefined
    : boundSecretOf(account.ref, spec.tokenLifetime);
  let hubState = previous ? 'The registration is unchanged.' : 'Nothing is registered.';
  let isTokenInUse = false;
  try {
    if (proposal.lacksNamespace) {
      await applyObject(client, Namespace, Namespace.of({ metadata: { name: account.ref.namespace } }));
      onChange(`created Namespace ${account.ref.namespace}`);
    }
    for (const crd of crds)
      onChange(`applied ${describeObject(await applyObject(client, CustomResourceDefinition, crd))}`);
    if (request.revoke) {
      await account.revokeTokens(onChange);
      if (previous) hubState = 'The registration is unchanged, but its token is revoked.';
    }
    await account.widen(rbac, spec, onChange);
    // The older tokens are listed before this run makes its own, so that it never revokes that of a later run.
    const older = account.spec ? await listBoundSecrets(client, account.ref) : [];
    const token = boundSecret && (await issueToken(client, account.ref, boundSecret, spec.tokenLifetime));
    const { config } = member;
    warnings.push(
      ...(await (token ? verifyToken(config, proposal, token.value) : verifySubjects(config, proposal))),
    );

    const login = token && { token: token.value, boundSecret: boundSecret.metadata.name };
    const secret = await writeHubSecret(hub, proposal, hubSecretOf(proposal, login)).catch(
      (error: unknown) => {
        if (error instanceof ConnectionError)
          [isTokenInUse, hubState] = [true, 'The hub may have taken the registration.'];
        throw error;
      },
    );
    [isTokenInUse, hubState] = [true, 'The cluster is registered, and only the tidying up failed.'];
    if (boundSecret) onChange(`created ${describeObject(boundSecret)}, which the token is bound to`);
    if (!proposal.pool && !(await keepSettings(hub.client, secret.metadata)))
      warnings.push(SETTINGS_NOT_KEPT);

    await account.narrow(rbac, spec, onChange);
    // A process that is cut off from the hub still uses the previous token.
    const inUse =
      isMoving || request.revoke ? undefined : previous?.metadata.annotations?.[BOUND_SECRET_ANNOTATION];
    for (const name of older.filter((each) => each !== inUse))
      await revokeToken(client, account.ref, name, onChange);
    const previousBoundSecret = older.find((name) => name === inUse);
    return { proposal, secret, token: token && { expiresAt: token.expiresAt }, previousBoundSecret, changes };
  } catch (error) {
    if (boundSecret && !isTokenInUse && changes.length + Number(account.spec !== undefined) > 0) {
      await revokeToken(client, account.ref, boundSecret.metadata.name, () => undefined).catch(() =>
        onChange(`perhaps created ${describeObject(boundSecret)}`),
      );
    }
    const made =
      changes.length > 0
        ? ['In the member:', ...changes.map((line) => `  ${line}`)]
        : ['The member is as it was.'];
    const undo =
      changes.length > 0 && !account.spec && !isTokenInUse
        ? [`To undo: ${revokeCommand([account.ref.name])}`]
        : [];
    const lines = [messageOf(error), ...made, `${hubState} It is safe to run this again.`, ...undo];
    throw new Error(lines.join('\n'), { cause: error });
  }
}

/** Makes the proposal, and has the hub check its Secret in a dry run. */
async function prepare(hub: Hub, member: MemberAccess, request: AddRequest): Promise<AddProposal> {
  const proposal = await propose(hub, member, request);
  const { name, profile } = proposal.registration;
  // This throws for an address that no installation would take, whatever its allow-list.
  const exec = { apiVersion: '', command: '', args: [], env: {}, provideClusterInfo: false };
  const kubeconfig = await parseUntrusted(kubeconfigOf(proposal));
  vetKubeconfig(kubeconfig, { name, guard: ANY_SERVER.servers, exec: profile ? exec : undefined });
  await writeHubSecret(hub, proposal, hubSecretOf(proposal), true);
  return proposal;
}

/** The Secret that a proposal leaves in the hub, before it is merged with the one that is there. */
function hubSecretOf(proposal: AddProposal, login?: { token: string; boundSecret: string }): Secret {
  const { account, clusterUid, pool } = proposal;
  const registration = { ...proposal.registration, kubeconfig: kubeconfigOf(proposal, login?.token) };
  const secret = pool ? poolSecret(pool, registration) : clusterSecret(registration);
  Object.assign(secret.metadata.annotations!, {
    [ACCOUNT_ANNOTATION]: `${account.ref.namespace}/${account.ref.name}`,
    ...(login && { [BOUND_SECRET_ANNOTATION]: login.boundSecret }),
    ...(clusterUid && { [CLUSTER_UID_ANNOTATION]: clusterUid }),
  });
  return secret;
}

/** Writes the registration in one request, so that the fleet goes from the old credentials straight to the new. */
export async function writeHubSecret(
  { client }: Hub,
  { previous }: Pick<AddProposal, 'previous'>,
  secret: Secret,
  dryRun = false,
): Promise<Stored<Secret>> {
  const { namespace, name } = secret.metadata;
  const query = { fieldManager: FIELD_MANAGER, dryRun: dryRun ? 'All' : undefined };
  const target = { type: Secret, namespace, query };
  // Read again, since a pause may have come meanwhile.
  const current = await getObject(client, Secret, secret.metadata);
  const identityOf = (found?: Stored): string =>
    `${found?.metadata.uid} ${found?.metadata.annotations?.[BOUND_SECRET_ANNOTATION]}`;
  if (identityOf(current) !== identityOf(previous))
    throw new Error(`Someone else has just changed ${namespace}/${name} in the hub`);
  try {
    if (!current) return await client.request({ ...target, method: 'POST', body: secret });
    return await client.request({ ...target, method: 'PUT', name, body: merged(current, secret) });
  } catch (error) {
    if (!isApiError(error, 404)) throw error;
    throw new Error(`The hub has no namespace ${namespace}. Create it first`, { cause: error });
  }
}

function merged(current: Secret | undefined, secret: Secret): Secret {
  const { managedFields: _managed, ...metadata } = current?.metadata ?? secret.metadata;
  const others = Object.entries(metadata.annotations ?? {}).filter(
    ([key]) => !REPLACED_ANNOTATIONS.includes(key),
  );
  const annotations = { ...Object.fromEntries(others), ...secret.metadata.annotations };
  const labels = { ...metadata.labels, ...secret.metadata.labels };
  return { ...current, ...secret, metadata: { ...metadata, labels, annotations } };
}

function kubeconfigOf({ endpoint, registration: { name } }: AddProposal, token?: string): string {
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

/** Throws unless the token has every permission. Resolves to warnings about what could not be checked. */
async function verifyToken(
  own: ClusterConfig,
  { endpoint, rbac }: AddProposal,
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
    const signal = AbortSignal.timeout(ENDPOINT_TIMEOUT_MS);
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

/** Checks a profile's subjects by impersonation, since its login plugin is installed only where Longshore runs. */
async function verifySubjects(own: ClusterConfig, { spec, rbac }: AddProposal): Promise<string[]> {
  const named = (wanted: string): string[] =>
    spec.subjects.filter(({ kind }) => kind === wanted).map(({ name }) => name);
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
    const refusal = await eventually(PROPAGATION_TIMEOUT_MS, async () => {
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
