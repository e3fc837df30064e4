// Reads and changes the registrations directly in a hub, with the user's own access.
import type { ClusterConfig } from '../../../infra/kube/config.ts';
import { connectCluster, kubeconfigPaths } from '../../../infra/kube/connect.ts';
import { isApiError } from '../../../infra/kube/errors.ts';
import { readKubeconfig } from '../../../infra/kube/kubeconfig.ts';
import { listAll, unlessForbidden } from '../../../infra/kube/reads.ts';
import type { KubeClient, Stored } from '../../../infra/kube/types.ts';
import { AllowList } from '../../../infra/net/allow-list.ts';
import { pause } from '../../../infra/primitives/waiting.ts';
import { CLUSTER_ANNOTATION, poolSecretName, readMode, TYPE_LABEL } from '../../fleet/cluster-secret.ts';
import {
  type AccessPolicy,
  collectionOf,
  fetchSecret,
  readSpec,
  type SecretSource,
  withSettings,
} from '../../fleet/registration.ts';
import {
  forgetSettings,
  isOfContext,
  keyText,
  settingsKeyOf,
  settingsSecretsIn,
} from '../../fleet/kept-settings.ts';
import { ruleLabels } from '../../fleet/enablement.ts';
import { Profiles } from '../../fleet/profiles.ts';
import { type Decision, type FleetRecord, recordOf, recordsOf } from '../../fleet/records.ts';
import type { SettingValues } from '../../manager/settings/settings.ts';
import type { InstallationIdentity } from '../../manifests/admission.ts';
import { type ClusterRef, type ClusterTraits, refText, type Registration } from '../../model/cluster.ts';
import { USER_AGENT } from '../../model/release.ts';
import { Secret } from '../../sdk/builtin.ts';
import type { HUB } from '../settings.ts';

/** On a registration: the member's Secret that its token is bound to. */
export const BOUND_SECRET_ANNOTATION = 'onboarding.longshore.dev/token-secret';
/** On a registration: the uid of the member's kube-system. */
export const CLUSTER_UID_ANNOTATION = 'onboarding.longshore.dev/cluster-uid';

export const SETTINGS_NOT_KEPT =
  "You may not create or patch the tenant's Secrets, so until a running Longshore copies the settings, they are lost if this Secret is replaced";

const ACCEPTANCE_TIMEOUT_MS = 5000;
const ACCEPTANCE_POLL_MS = 250;
/** How long a running installation is given to rewrite a record, before the existing one is taken as its answer. */
const REWRITE_WAIT_MS = 1500;
const SOURCES: SecretSource[] = ['longshore', 'capi', 'argocd'];

/** A policy that allows every address. It is only for parsing a Secret, where no connection is made. */
export const ANY_SERVER: AccessPolicy = {
  servers: Object.assign(new AllowList(), { check: () => undefined }),
  profiles: new Profiles(),
};

/** The hub, reached with the user's own access. */
export interface Hub extends InstallationIdentity {
  client: KubeClient;
}

/** A cluster as the hub's Secrets and records describe it, whether or not Longshore runs. */
export interface RegisteredCluster
  extends Omit<ClusterTraits, 'grants'>, Pick<Registration, 'source' | 'server'> {
  /** From the installation's record of it. */
  problem?: string | undefined;
  /** Holds its mode. A kubeconfig's cluster has none until its mode is first set. */
  secret: Stored<Secret> | undefined;
  /** Undefined if it cannot be read. It holds credentials. */
  config: ClusterConfig | undefined;
}

/** What a running installation has decided. `isNew` tells whether that is about this very version of the Secret. */
export type Acceptance = Decision & { isNew: boolean };

export async function openHub(settings: Omit<SettingValues<typeof HUB>, 'tenant'>): Promise<Hub> {
  const { kubeconfig, context, systemNamespace, serviceAccount } = settings;
  const client = await connectCluster({ kubeconfig, context, userAgent: USER_AGENT });
  return { client, systemNamespace, serviceAccount };
}

/** What the installation's processes last decided. Empty if none has run, or if the user may not read it. */
async function readRecords(hub: Hub): Promise<FleetRecord[]> {
  const objects = await listAll(hub.client, recordsOf(hub.systemNamespace, hub.serviceAccount)).catch(
    unlessForbidden,
  );
  return (objects ?? []).flatMap((object) => recordOf(object) ?? []);
}

/** What a fleet last decided about its clusters, with the labels that a selector sees. A single cluster has no record. */
export async function readClusters(hub: Hub): Promise<Decision[]> {
  return (await readRecords(hub)).map(({ listing }) => ({ ...listing, labels: ruleLabels(listing) }));
}

/** The clusters of one tenant, or of all. Of two with one name the older comes first, and is the one in use. */
export async function readRegistered(hub: Hub, tenant: string | undefined): Promise<RegisteredCluster[]> {
  const listed = await listAll(hub.client, settingsSecretsIn(tenant)).catch((error: unknown) => {
    if (tenant || !isApiError(error, 403)) throw error;
    throw new Error(`${error.message}. Name your tenant with --tenant`, { cause: error });
  });
  const settings = new Map(listed.map(({ metadata }) => [keyText(metadata), metadata]));
  const [records, ...bySource] = await Promise.all([
    readRecords(hub),
    ...SOURCES.map((source) => readSource(hub.client, source, tenant, settings)),
  ]);
  const createdAt = ({ secret }: RegisteredCluster): string => secret?.metadata.creationTimestamp ?? '';
  const fromSecrets = bySource.flat().sort((a, b) => createdAt(a).localeCompare(createdAt(b)));
  const ofKubeconfig =
    (tenant ?? hub.systemNamespace) === hub.systemNamespace ? await readContexts(hub, records) : [];
  return [...ofKubeconfig, ...fromSecrets]
    .map((cluster) => ({ ...cluster, problem: recordFor(records, cluster.ref)?.listing.problem }))
    .sort((a, b) => refText(a.ref).localeCompare(refText(b.ref), 'en'));
}

function recordFor(records: FleetRecord[], ref: ClusterRef): FleetRecord | undefined {
  return records.find(({ listing }) => refText(listing.ref) === refText(ref));
}

/**
 * Whether a name is likely that of a kubeconfig's cluster. Before the first start no record names those clusters, and
 * the user must still be able to set their mode.
 */
export async function mayBeContext(
  hub: Hub,
  { tenant, name }: ClusterRef,
  kubeconfig: string | undefined,
): Promise<boolean> {
  if (tenant !== hub.systemNamespace || (await readRecords(hub)).length > 0) return false;
  return name === 'hub' || (await readKubeconfig(kubeconfigPaths(kubeconfig)))?.contexts.has(name) === true;
}

/**
 * Waits for a running installation to decide on a Secret, since only it knows its allow-list, tenants and profiles.
 * Resolves to undefined if none does.
 */
export async function awaitAcceptance(
  hub: Hub,
  ref: ClusterRef,
  secret: Stored<Secret>,
): Promise<Acceptance | undefined> {
  const startedAt = performance.now();
  for (;;) {
    const records = await readRecords(hub).catch(() => []);
    const record = recordFor(records, ref);
    const waited = performance.now() - startedAt;
    const isNew = record?.secretVersion === secret.metadata.resourceVersion;
    // A record is rewritten only if the decision changes, which a rotation seldom causes.
    const isUnchanged = record?.key === secret.metadata.uid && waited > REWRITE_WAIT_MS;
    if (record && (isNew || isUnchanged)) return { ...record.listing, isNew };
    if (records.length === 0 || waited > ACCEPTANCE_TIMEOUT_MS) return undefined;
    await pause(ACCEPTANCE_POLL_MS);
  }
}

/** Deletes a cluster's registration and its settings, and returns the pools' Secrets for it, which stay in the hub. */
export async function removeCluster(
  { client }: Hub,
  { ref, source, secret }: RegisteredCluster,
): Promise<Stored[]> {
  if (source !== 'longshore') {
    const owner = { kubeconfig: "Longshore's kubeconfig", capi: 'Cluster API', argocd: 'Argo CD' }[source];
    throw new Error(`${refText(ref)} comes from ${owner}. Remove it there, or pause it`);
  }
  const pools = await listAll(client, {
    type: Secret,
    labelSelector: `${TYPE_LABEL}=pool-credentials`,
    fieldSelector: `metadata.name=${poolSecretName(ref)}`,
    metadataOnly: true,
  }).catch(unlessForbidden);
  const body = { preconditions: { uid: secret?.metadata.uid } };
  await client.request({ method: 'DELETE', type: Secret, namespace: ref.tenant, name: ref.name, body });
  await forgetSettings(client, { namespace: ref.tenant, name: ref.name });
  return pools ?? [];
}

async function readSource(
  client: KubeClient,
  source: SecretSource,
  tenant: string | undefined,
  settings: ReadonlyMap<string, Stored['metadata']>,
): Promise<RegisteredCluster[]> {
  const listed = await listAll(client, collectionOf(source, tenant));
  const clusters = listed.map(async (object): Promise<RegisteredCluster[]> => {
    const secret = await fetchSecret(client, source, object);
    if (!secret) return [];
    // The profiles are the operator's, and the address can be read without them.
    const entries = Object.entries(secret.metadata.annotations ?? {});
    const annotations = Object.fromEntries(
      entries.filter(([key]) => !key.startsWith('longshore.dev/profile')),
    );
    const plain = { ...secret, metadata: { ...secret.metadata, annotations } };
    const { ref, mode, options, access } = withSettings(
      await readSpec(source, plain, ANY_SERVER),
      settings.get(keyText(settingsKeyOf(secret.metadata))),
    );
    const { labels = {}, namespaces } = options ?? {};
    const config = access?.config;
    return [{ ref, source, server: config?.server, labels, namespaces, mode, secret, config }];
  });
  return (await Promise.all(clusters)).flat();
}

/** The hub itself and the contexts of `--all-contexts`, as far as a record or a mode tells of them. */
export async function readContexts(hub: Hub, read?: FleetRecord[]): Promise<RegisteredCluster[]> {
  const { client, systemNamespace: tenant } = hub;
  const records = read ?? (await readRecords(hub));
  const listed = (await listAll(client, settingsSecretsIn(tenant))) as Stored<Secret>[];
  const secrets = listed.filter(({ metadata }) => isOfContext(metadata));
  const clusterOf = ({ metadata }: Stored): string =>
    metadata.annotations?.[CLUSTER_ANNOTATION] ?? metadata.name;
  const decisions = records.map(({ listing }) => listing).filter(({ source }) => source === 'kubeconfig');
  return [...new Set([...decisions.map(({ ref }) => ref.name), ...secrets.map(clusterOf)])].map((name) => {
    const secret = secrets.find((each) => clusterOf(each) === name);
    const { server, labels = {}, namespaces } = decisions.find(({ ref }) => ref.name === name) ?? {};
    const mode = secret ? readMode(secret.metadata).mode : 'active';
    const known = { server, labels, namespaces, mode, secret };
    return { ref: { tenant, name }, source: 'kubeconfig', ...known, config: undefined };
  });
}
