import type { Collection, ObjectMeta, Stored } from '../../infra/kube/types.ts';
import { parseUntrusted, vetKubeconfig } from '../../infra/kube/untrusted-kubeconfig.ts';
import { type AllowList, bothOf } from '../../infra/net/allow-list.ts';
import type { ClusterRef } from '../model/cluster.ts';
import { Secret } from '../sdk/builtin.ts';
import { isDnsSubdomain } from '../sdk/names.ts';
import { argoKubeconfig } from './argocd.ts';
import {
  ARGOCD_LABEL,
  CAPI_LABEL,
  dataOf,
  readGrants,
  readLabels,
  readMode,
  readProfileChoice,
  readTerms,
  TYPE_LABEL,
} from './cluster-secret.ts';
import { attempt, type Consent, type Entry, refText, type Target, targetOf } from './entry.ts';
import type { Profiles } from './profiles.ts';

export type SecretSource = 'longshore' | 'capi' | 'argocd';

/** What the operator lets a registration do. */
export interface Policy {
  servers: AllowList;
  profiles: Profiles;
}

const SELECTORS = {
  longshore: `${TYPE_LABEL}=cluster`,
  capi: CAPI_LABEL,
  argocd: `${ARGOCD_LABEL}=cluster`,
};

/** Cluster API puts its label on CA keys and bootstrap data too, so only the metadata of those is asked for. */
export function collectionOf(source: SecretSource, namespace: string | undefined): Collection {
  return { type: Secret, namespace, labelSelector: SELECTORS[source], metadataOnly: source === 'capi' };
}

/** Whether a Secret of the source's collection registers a cluster. */
export function isRegistration(source: SecretSource, { name, labels }: ObjectMeta): boolean {
  return source !== 'capi' || name === `${labels?.[CAPI_LABEL]}-kubeconfig`;
}

/** Never throws: what is wrong becomes the entry's problem. */
export async function readEntry(
  source: SecretSource,
  secret: Stored<Secret>,
  policy: Policy,
): Promise<Entry> {
  const { metadata } = secret;
  const ref = { tenant: metadata.namespace ?? '', name: nameOf(source, secret) };
  const { mode, problem } = readMode(metadata);
  const problems = problem ? [problem] : [];
  const argoNamespaces = (source === 'argocd' && dataOf(secret, 'namespaces')?.trim()) || undefined;
  const terms = await attempt(problems, () => readTerms(metadata, argoNamespaces));
  const target = await attempt(problems, () => readTarget(source, secret, ref, policy));
  return {
    key: source === 'longshore' ? metadata.uid : `${metadata.uid}.${source}`,
    ref,
    source,
    isHub: false,
    secret: { name: metadata.name, uid: metadata.uid, version: metadata.resourceVersion },
    createdAt: metadata.creationTimestamp ?? '',
    mode,
    terms,
    target,
    problem: problems.join('; ') || undefined,
    consent: await readConsent(metadata),
  };
}

/** `readTerms` reports what is wrong with these. */
export async function readConsent(metadata: ObjectMeta): Promise<Consent> {
  return {
    labels: await attempt([], () => readLabels(metadata)),
    grants: await attempt([], () => readGrants(metadata)),
  };
}

/** Vets a Secret's kubeconfig on behalf of a tenant. */
export async function readTarget(
  source: SecretSource,
  secret: Secret,
  ref: ClusterRef,
  { servers, profiles }: Policy,
): Promise<Target> {
  const { profile, parameters } = readProfileChoice(secret.metadata);
  if (!profile && Object.keys(parameters ?? {}).length > 0) throw new Error('parameters need a profile');
  const { kubeconfig, hints } =
    source === 'argocd'
      ? argoKubeconfig(secret, profile !== undefined)
      : { kubeconfig: await parsedKey(secret, source === 'capi' ? 'value' : 'kubeconfig'), hints: {} };
  const use = profile === undefined ? undefined : profiles.use(profile, ref.tenant, parameters, hints);
  const guard = use ? bothOf(servers, use.servers) : servers;
  return targetOf(vetKubeconfig(kubeconfig, { name: refText(ref), guard, exec: use?.exec }));
}

function parsedKey(secret: Secret, key: string): Promise<unknown> {
  const text = dataOf(secret, key);
  if (text === undefined) throw new Error(`the Secret's key "${key}" is missing or empty`);
  return parseUntrusted(text);
}

/** Argo CD's own name for a cluster is free text, often a URL or an ARN. */
function nameOf(source: SecretSource, secret: Secret): string {
  const { name, labels } = secret.metadata;
  if (source === 'longshore') return name;
  const given = source === 'capi' ? labels?.[CAPI_LABEL] : dataOf(secret, 'name')?.trim();
  return isDnsSubdomain(given) ? given : name;
}
