import { isApiError } from '../../../infra/kube/api-error.ts';
import type { ClusterConfig } from '../../../infra/kube/config.ts';
import { getObject, listAll, unlessForbidden } from '../../../infra/kube/reads.ts';
import type { KubeClient, Stored } from '../../../infra/kube/types.ts';
import { AllowList } from '../../../infra/net/allow-list.ts';
import {
  CLUSTER_ANNOTATION,
  contextSecret,
  MODE_ANNOTATION,
  readMode,
  TYPE_LABEL,
} from '../../fleet/cluster-secret.ts';
import { refText } from '../../fleet/entry.ts';
import { type FleetRecord, type Installation, recordOf, recordsOf } from '../../fleet/listing.ts';
import { Profiles } from '../../fleet/profiles.ts';
import {
  collectionOf,
  isRegistration,
  type Policy,
  readEntry,
  type SecretSource,
} from '../../fleet/secret-entries.ts';
import type { ClusterRef, Mode, Registration } from '../../model/cluster.ts';
import { Secret } from '../../sdk/builtin.ts';

const SOURCES: SecretSource[] = ['longshore', 'capi', 'argocd'];

/** Only for reading a Secret. Nothing is dialled, so the operator's limits have no bearing. */
export const ANY_SERVER: Policy = {
  servers: Object.assign(new AllowList(), { check: () => undefined }),
  profiles: new Profiles(),
};

/** The hub, reached with the user's own access. */
export interface Hub extends Installation {
  client: KubeClient;
}

/** A cluster as the hub alone tells of it, with Longshore running or not. */
export interface Registered extends Pick<
  Registration,
  'ref' | 'source' | 'labels' | 'namespaces' | 'mode' | 'problem'
> {
  server: string | undefined;
  grants: string[] | undefined;
  /** Holds its mode. A kubeconfig's cluster has none until its mode is first set. */
  secret: Stored<Secret> | undefined;
  /** Undefined if it cannot be read. It holds credentials. */
  config: ClusterConfig | undefined;
}

/** What the installation's processes last decided. Empty if none has run, or if the user may not read it. */
export async function readRecords(hub: Hub): Promise<FleetRecord[]> {
  const objects = await listAll(hub.client, recordsOf(hub)).catch(unlessForbidden);
  return (objects ?? []).flatMap((object) => recordOf(object) ?? []);
}

/** The clusters of one tenant, or of all. Of two with one name the older comes first, and is the one in use. */
export async function readRegistered(hub: Hub, tenant: string | undefined): Promise<Registered[]> {
  const [records, ...bySource] = await Promise.all([
    readRecords(hub),
    ...SOURCES.map((source) => readSource(hub.client, source, tenant)),
  ]);
  const createdAt = ({ secret }: Registered): string => secret?.metadata.creationTimestamp ?? '';
  const fromSecrets = bySource.flat().sort((a, b) => createdAt(a).localeCompare(createdAt(b)));
  const ofKubeconfig =
    (tenant ?? hub.systemNamespace) === hub.systemNamespace ? await readContexts(hub, records) : [];
  return [...ofKubeconfig, ...fromSecrets]
    .map((cluster) => ({ ...cluster, problem: recordFor(records, cluster.ref)?.listing.problem }))
    .sort((a, b) => refText(a.ref).localeCompare(refText(b.ref), 'en'));
}

export async function findRegistered(hub: Hub, ref: ClusterRef): Promise<Registered | undefined> {
  return (await readRegistered(hub, ref.tenant)).find((cluster) => cluster.ref.name === ref.name);
}

export function recordFor(records: FleetRecord[], ref: ClusterRef): FleetRecord | undefined {
  return records.find(({ listing }) => refText(listing.ref) === refText(ref));
}

export async function writeMode(
  { client }: Hub,
  { ref, secret }: Pick<Registered, 'ref' | 'secret'>,
  mode: Mode,
): Promise<void> {
  const place = { type: Secret, namespace: ref.tenant };
  if (!secret) {
    await client.request({ ...place, method: 'POST', body: contextSecret(ref, mode) });
    return;
  }
  const { name, uid } = secret.metadata;
  const body = { metadata: { uid, annotations: { [MODE_ANNOTATION]: mode } } };
  await client.request({ ...place, method: 'PATCH', patchType: 'merge', name, body });
}

async function readSource(
  client: KubeClient,
  source: SecretSource,
  tenant: string | undefined,
): Promise<Registered[]> {
  const listed = await listAll(client, collectionOf(source, tenant)).catch((error: unknown) => {
    if (tenant || !isApiError(error, 403)) throw error;
    throw new Error(`${error.message}. Name your tenant with --tenant`, { cause: error });
  });
  const clusters = listed
    .filter(({ metadata }) => isRegistration(source, metadata))
    .map(async (object): Promise<Registered[]> => {
      const secret =
        source === 'capi' ? await getObject(client, Secret, object.metadata) : (object as Stored<Secret>);
      if (!secret) return [];
      // The profiles are the operator's, and the address can be read without them.
      const entries = Object.entries(secret.metadata.annotations ?? {});
      const annotations = Object.fromEntries(
        entries.filter(([key]) => !key.startsWith('longshore.dev/profile')),
      );
      const plain = { ...secret, metadata: { ...secret.metadata, annotations } };
      const { ref, mode, terms, target } = await readEntry(source, plain, ANY_SERVER);
      const { labels = {}, namespaces, grants } = terms ?? {};
      const config = target?.config;
      return [
        {
          ref,
          source,
          server: config?.server,
          labels,
          namespaces,
          grants,
          mode,
          problem: undefined,
          secret,
          config,
        },
      ];
    });
  return (await Promise.all(clusters)).flat();
}

/** The hub itself and the contexts of `--all-contexts`, as far as a record or a mode tells of them. */
async function readContexts(
  { client, systemNamespace: tenant }: Hub,
  records: FleetRecord[],
): Promise<Registered[]> {
  const collection = {
    type: Secret,
    namespace: tenant,
    labelSelector: `${TYPE_LABEL}=context`,
    metadataOnly: true,
  };
  const secrets = (await listAll(client, collection)) as Stored<Secret>[];
  const clusterOf = ({ metadata }: Stored): string =>
    metadata.annotations?.[CLUSTER_ANNOTATION] ?? metadata.name;
  const listings = records.map(({ listing }) => listing).filter(({ source }) => source === 'kubeconfig');
  return [...new Set([...listings.map(({ ref }) => ref.name), ...secrets.map(clusterOf)])].map((name) => {
    const secret = secrets.find((each) => clusterOf(each) === name);
    const { server, labels = {}, namespaces, grants } = listings.find(({ ref }) => ref.name === name) ?? {};
    const mode = secret ? readMode(secret.metadata).mode : 'active';
    const known = { server, labels, namespaces, grants, mode, secret };
    return { ref: { tenant, name }, source: 'kubeconfig', ...known, problem: undefined, config: undefined };
  });
}
