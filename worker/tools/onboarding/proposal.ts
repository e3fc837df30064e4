// Decides what one run of `cluster add` is to make, from its flags and from what the hub and the member hold. It only
// reads. A tenant can edit its registration, so permissions are never taken from there.
import { X509Certificate } from 'node:crypto';
import type { ClusterConfig } from '../../../infra/kube/config.ts';
import { getObject, unlessForbidden } from '../../../infra/kube/reads.ts';
import { readPem } from '../../../infra/kube/stored-credential.ts';
import type { KubeClient, KubeObject, Stored } from '../../../infra/kube/types.ts';
import { hasAgent } from '../../fleet/agents.ts';
import {
  ALL_NAMESPACES,
  checked,
  NAMESPACES_ANNOTATION,
  newRegistrationSchema,
  poolSecretName,
  readProfileChoice,
  TYPE_LABEL,
} from '../../fleet/cluster-secret.ts';
import { ruleLabels } from '../../fleet/enablement.ts';
import { readSettingsOf, type Settings } from '../../fleet/kept-settings.ts';
import { FUNCTIONS, type SettingValues } from '../../manager/settings/settings.ts';
import {
  ACCOUNT_ANNOTATION,
  accountName,
  type AccountSpec,
  controllerNames,
  memberRbac,
  memberResources,
} from '../../manifests/account.ts';
import type { Definition } from '../../manifests/crds.ts';
import { readDeployed } from '../../manifests/stored-functions.ts';
import { crdName } from '../../manifests/webhooks.ts';
import { type ClusterRef, type Mode, type NewRegistration, refText } from '../../model/cluster.ts';
import { type CustomResourceDefinition, Namespace, Secret } from '../../sdk/builtin.ts';
import { isDnsLabel } from '../../sdk/names.ts';
import { type CrdPlan, planCrdIn } from '../crd-plan.ts';
import { harmless, shellWord } from '../output.ts';
import { CLUSTER_ADD, DEFAULT_TOKEN_LIFETIME } from '../settings.ts';
import { Account } from './account.ts';
import { CLUSTER_UID_ANNOTATION, type Hub, readRegistered, type RegisteredCluster } from './hub.ts';

export interface AddRequest extends Partial<SettingValues<typeof CLUSTER_ADD>> {
  ref: ClusterRef;
  definitions: Definition[];
  /** Is shown the permissions that only deployed functions ask for, before any change. It throws to refuse them. */
  confirm?: ((permissions: string[]) => Promise<void>) | undefined;
}

/** The member, reached with the user's own access. */
export interface MemberAccess {
  client: KubeClient;
  config: ClusterConfig;
}

/** How Longshore reaches the member. */
type MemberEndpoint = Pick<
  ClusterConfig,
  'server' | 'tlsServerName' | 'insecureSkipTlsVerify' | 'proxyUrl'
> & {
  ca: string | undefined;
};

/** All that one run of `cluster add` is to make. */
export interface AddProposal {
  account: Account;
  spec: AccountSpec;
  rbac: KubeObject[];
  /** The CRDs to apply in the member. */
  crds: CustomResourceDefinition[];
  pool: string | undefined;
  endpoint: MemberEndpoint;
  clusterUid: string | undefined;
  registration: Omit<NewRegistration, 'kubeconfig'>;
  /** The hub's Secret that is written over. */
  previous: Stored<Secret> | undefined;
  /** The registration's settings Secret, which may have outlived an earlier registration. */
  settings: Settings | undefined;
  /** Whether the name moves to another cluster. */
  isMoving: boolean;
  /** Whether the account's namespace is to be made. */
  lacksNamespace: boolean;
  warnings: string[];
}

/** Reads both clusters, and refuses what it can before anything is made. */
export async function propose(hub: Hub, member: MemberAccess, request: AddRequest): Promise<AddProposal> {
  const { ref, pool } = request;
  checkRequest(request);
  const [hubUid, registered, kubeSystem] = await Promise.all([
    hub.client.uid(),
    readRegistered(hub, ref.tenant).then((all) => all.find((each) => each.ref.name === ref.name)),
    getObject(member.client, Namespace, { name: 'kube-system' }).catch(unlessForbidden),
  ]);
  const previous = await previousSecret(hub, request, registered);
  const clusterUid = kubeSystem?.metadata.uid;
  const own = await endpointOf(member.config);
  const known = registered?.config && (await endpointOf(registered.config));
  const owner = accountName(hubUid ?? hub.client.identity, ref, pool);
  const [notedNamespace, notedName] = previous?.metadata.annotations?.[ACCOUNT_ANNOTATION]?.split('/') ?? [];
  const noted =
    isDnsLabel(notedNamespace) && isDnsLabel(notedName)
      ? await Account.ownedBy(member.client, { namespace: notedNamespace, name: notedName }, owner)
      : undefined;
  const seen = { ...own, uid: clusterUid, hasAccount: noted !== undefined };
  const isMoving = registered !== undefined && !isSameCluster(registered, known, seen, request.server);
  if (isMoving && (pool || !request.replace)) {
    const advice = pool ? '' : '. Give --replace to move the name to this one';
    throw new Error(
      `${refText(ref)} is registered as another cluster (${registered.server ?? 'its address cannot be read'})${advice}`,
    );
  }

  const kept = isMoving ? undefined : previous;
  const namespace = request.accountNamespace ?? (kept && notedNamespace) ?? hub.systemNamespace;
  const name = accountName(hub.client.identity, ref, pool);
  const account =
    noted?.ref.namespace === namespace
      ? noted
      : await Account.read(member.client, { namespace, name }, owner);
  const spec = specOf(request, account.spec, registered, previous !== undefined);
  const choice =
    request.profile || request.tokenLifetime || !kept ? request : readProfileChoice(kept.metadata);
  if (choice.profile && spec.subjects.length === 0) {
    throw new Error('--profile needs --subjects: the user or group that the profile logs in as');
  }
  if (!choice.profile) spec.subjects = [];

  const registration = {
    ...ref,
    labels: request.labels,
    namespaces: spec.namespaces,
    // A command that is run again must not undo what was decided since.
    mode: previous && (!isMoving || registered?.mode === 'paused') ? undefined : request.mode,
    grants: request.grants,
    profile: choice.profile,
    parameters: choice.profile === undefined ? undefined : choice.parameters,
  };
  checked(newRegistrationSchema, { ...registration, kubeconfig: '' });
  const settings = pool
    ? undefined
    : await readSettingsOf(hub.client, { namespace: ref.tenant, name: ref.name });
  const isConfined = [previous?.metadata, settings].some(
    (each) => each?.annotations?.[NAMESPACES_ANNOTATION],
  );
  if (request.allNamespaces && isConfined) registration.namespaces = [ALL_NAMESPACES];
  const { definitions, warnings } = await memberDefinitions(hub, request, registered);
  const rbac = memberRbac(definitions, account.ref, spec);
  // A namespace that the user may not read is taken to exist.
  const needed = [namespace, ...(spec.namespaces ?? [])];
  const reads = needed.map((each) =>
    getObject(member.client, Namespace, { name: each }).catch((error) => unlessForbidden(error) ?? true),
  );
  const missing = (await Promise.all(reads)).flatMap((found, index) => (found ? [] : needed[index]!));
  const absent = missing.find((each) => each !== namespace);
  if (absent) throw new Error(`The member has no namespace ${absent}. Create it first`);

  // A pool's credentials reuse the registration's server and CA. The user's proxy may be out of Longshore's reach.
  const trust = !pool && { ca: own.ca, insecureSkipTlsVerify: own.insecureSkipTlsVerify };
  const endpoint = known && !isMoving ? { ...known, ...trust } : { ...own, proxyUrl: undefined };
  const crds = await proposeCrds(member.client, request, definitions, spec, warnings);
  if (endpoint.insecureSkipTlsVerify)
    warnings.push("The member's certificate is not verified, as your kubeconfig says");
  if (own.proxyUrl && !endpoint.proxyUrl) warnings.push("Your kubeconfig's proxy-url is not registered");
  return {
    account,
    spec,
    rbac,
    crds,
    pool,
    endpoint: request.server ? { ...endpoint, server: request.server, tlsServerName: undefined } : endpoint,
    clusterUid,
    registration,
    previous,
    settings,
    isMoving,
    lacksNamespace: missing.includes(namespace),
    warnings,
  };
}

/** The image's definitions, and except for a pool those of the deployed functions that the cluster's labels select. */
export async function memberDefinitions(
  hub: Hub,
  { ref, pool, labels, definitions }: AddRequest,
  registered: RegisteredCluster | undefined,
): Promise<{ definitions: Definition[]; warnings: string[] }> {
  if (pool) return { definitions, warnings: [] };
  const deployed = await readDeployed(hub);
  const selectable = ruleLabels({ ref, source: 'longshore', labels: { ...registered?.labels, ...labels } });
  return {
    definitions: [...definitions, ...deployed.definitionsFor(definitions, selectable)],
    warnings: deployed.warnings,
  };
}

/** The CRDs to apply in the member. It adds a warning for each that stays missing or old. */
async function proposeCrds(
  client: KubeClient,
  request: AddRequest,
  definitions: Definition[],
  spec: AccountSpec,
  warnings: string[],
): Promise<CustomResourceDefinition[]> {
  const crds: CustomResourceDefinition[] = [];
  for (const resource of memberResources(definitions)) {
    const { crd, fault, pruning } = (await planCrdIn(client, resource, request).catch(unlessForbidden)) ?? {};
    if (!fault) continue;
    const state = `The CRD ${crdName(resource)} is ${fault} in the member`;
    if (request.crds && isSpared(fault, request.mode)) warnings.push(`${state}. ${SPARED}`);
    else if (pruning) warnings.push(pruning.message);
    else if (request.crds && crd) crds.push(crd);
    else if (fault === 'outdated' || !spec.installCrds) warnings.push(`${state}. Run this again with --crds`);
  }
  return crds;
}

/** A preview replaces no CRD, since another controller, such as rbac-manager, may still be working with it. */
export function isSpared(fault: CrdPlan['fault'], mode: Mode = 'active'): boolean {
  return fault === 'outdated' && mode !== 'active';
}

export const SPARED = 'It is left as it is. To replace it, run this again without --mode';

export function checkRequest(request: AddRequest): void {
  const flagOf = (name: keyof typeof CLUSTER_ADD): string => CLUSTER_ADD[name].flag.split(' ')[0]!;
  const refuse = (first: keyof typeof CLUSTER_ADD, others: (keyof typeof CLUSTER_ADD)[]): void => {
    const clash = request[first] && others.find((name) => request[name]);
    if (clash) throw new Error(`${flagOf(clash)} cannot be used with ${flagOf(first)}`);
  };
  refuse('namespaces', ['allNamespaces']);
  refuse('profile', ['tokenLifetime']);
  refuse('pool', ['labels', 'mode', 'grants', 'server', 'replace', 'installCrds', 'webhooks']);
  refuse('agent', [
    'memberContext',
    'memberKubeconfig',
    'server',
    'tokenLifetime',
    'profile',
    'pool',
    'revoke',
  ]);
  const ofAgent = (['agentImage', 'agentProxy', 'joinLifetime'] as const).find((name) => request[name]);
  if (ofAgent && !request.agent) throw new Error(`${flagOf(ofAgent)} needs --agent`);
  const stray = (['parameters', 'subjects'] as const).find((name) => request[name]);
  if (stray && !request.profile) throw new Error(`${flagOf(stray)} needs --profile`);
  checked(newRegistrationSchema, { ...request.ref, kubeconfig: '' });
}

export async function previousSecret(
  { client, systemNamespace }: Hub,
  { ref, pool }: AddRequest,
  registered: RegisteredCluster | undefined,
): Promise<Stored<Secret> | undefined> {
  if (pool && hasAgent(registered?.secret)) {
    throw new Error(`${refText(ref)} has an agent, which a pool with its own credentials cannot use`);
  }
  if (pool && !registered?.config) {
    throw new Error(`--pool is for a cluster that a Secret registers. Add ${refText(ref)} without it first`);
  }
  if (pool && [systemNamespace, ref.tenant].includes(pool)) {
    throw new Error('--pool must be a namespace of its own: the pool can read every Secret in it');
  }
  if (!pool && registered && registered.source !== 'longshore') {
    throw new Error(`${refText(ref)} is registered already, from ${registered.source}. Choose another name`);
  }
  const key = pool
    ? { namespace: pool, name: poolSecretName(ref) }
    : { namespace: ref.tenant, name: ref.name };
  const found = await getObject(client, Secret, key);
  if (found && found.metadata.labels?.[TYPE_LABEL] !== (pool ? 'pool-credentials' : 'cluster')) {
    throw new Error(
      `The hub has a Secret ${key.namespace}/${key.name} that is not Longshore's. Choose another name`,
    );
  }
  return found;
}

/** A setting that is not given keeps the value that the account's annotation holds. */
function specOf(
  request: AddRequest,
  before: AccountSpec | undefined,
  registered: RegisteredCluster | undefined,
  isUpdate: boolean,
): AccountSpec {
  const controllers = controllerNames(request.definitions);
  if (before && !request.functions && before.controllers.join() !== controllers.join()) {
    const earlier = shellWord(before.functions?.join() ?? FUNCTIONS.functions.default);
    throw new Error(
      harmless(`This cluster was added with --functions ${earlier}. Give that again, or the new list`),
    );
  }
  const isScoped = request.namespaces ?? request.allNamespaces;
  if (!before && (isUpdate || request.pool) && !(isScoped && request.functions)) {
    const now = registered?.namespaces ? `--namespaces ${registered.namespaces.join()}` : '--all-namespaces';
    throw new Error(
      'The member has no account for this yet, so say what it may do: give --functions, ' +
        `and --namespaces or --all-namespaces (the registration has ${now})`,
    );
  }
  return {
    functions: request.functions ?? before?.functions,
    controllers,
    namespaces: isScoped ? request.namespaces : before?.namespaces,
    installCrds: request.installCrds ?? before?.installCrds,
    webhooks: request.pool ? false : (request.webhooks ?? before?.webhooks),
    subjects: request.subjects ?? before?.subjects ?? [],
    tokenLifetime:
      request.tokenLifetime ??
      before?.tokenLifetime ??
      CLUSTER_ADD.tokenLifetime.parse(DEFAULT_TOKEN_LIFETIME),
  };
}

/**
 * Clusters can share a CA, and a new one can take over an address, so the uid of kube-system decides if it is known.
 * Otherwise the address must match. After a change of CA, the registration's account identifies the cluster.
 */
function isSameCluster(
  { secret }: RegisteredCluster,
  known: MemberEndpoint | undefined,
  own: MemberEndpoint & { uid: string | undefined; hasAccount: boolean },
  server: string | undefined,
): boolean {
  const knownUid = secret?.metadata.annotations?.[CLUSTER_UID_ANNOTATION];
  if (own.uid && knownUid) return own.uid === knownUid;
  const authority = ({ ca }: MemberEndpoint): string | undefined =>
    ca && new X509Certificate(ca).fingerprint256;
  if (!known || ![own.server, server].includes(known.server)) return false;
  return own.hasAccount || authority(known) === authority(own);
}

async function endpointOf(config: ClusterConfig): Promise<MemberEndpoint> {
  const { server, tlsServerName, insecureSkipTlsVerify, proxyUrl } = config;
  const ca = config.ca && (await readPem(config.ca, 'certificate authority'));
  return { server, tlsServerName, insecureSkipTlsVerify, proxyUrl, ca };
}
