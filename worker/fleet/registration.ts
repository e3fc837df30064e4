// Reads a Secret of Longshore, Cluster API or Argo CD into a registration spec: what one registration asks for, and how
// to connect to its cluster. Tenants write these Secrets, so reading one never throws, sends no request to the cluster
// and runs no plugin. What is wrong becomes the spec's `problem`.

import { X509Certificate } from 'node:crypto';
import { z } from 'zod';
import type { ClusterConfig } from '../../infra/kube/config.ts';
import { getObject } from '../../infra/kube/reads.ts';
import { readStoredCredential } from '../../infra/kube/stored-credential.ts';
import type { Collection, KubeClient, Stored } from '../../infra/kube/types.ts';
import { MAX_UNTRUSTED_BYTES, parseUntrusted, vetKubeconfig } from '../../infra/kube/untrusted-kubeconfig.ts';
import type { AllowList } from '../../infra/net/allow-list.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { parseJson } from '../../infra/primitives/json.ts';
import { abridged, messageOf } from '../../infra/telemetry/message.ts';
import type { Gateways } from '../../infra/tunnel/relay-client.ts';
import { type AgentTerms, type ClusterRef, type Mode, refText, type Registration } from '../model/cluster.ts';
import { Secret } from '../sdk/builtin.ts';
import { isDnsSubdomain } from '../sdk/names.ts';
import { agentAccess, hasAgent, joinProblem } from './agents.ts';
import {
  checked,
  dataOf,
  type MemberOptions,
  readGrants,
  readLabels,
  readMode,
  readOptions,
  readProfileChoice,
  TYPE_LABEL,
} from './cluster-secret.ts';
import { type IssuedToken, issuedTokenOf, RENEWED_KEY, renewalOf } from './issued-token.ts';
import type { Settings } from './kept-settings.ts';
import type { Profiles } from './profiles.ts';

const MAX_PROBLEM_LENGTH = 400;
const CAPI_LABEL = 'cluster.x-k8s.io/cluster-name';
const SELECTORS = {
  longshore: `${TYPE_LABEL}=cluster`,
  capi: CAPI_LABEL,
  argocd: 'argocd.argoproj.io/secret-type=cluster',
};

export type SecretSource = keyof typeof SELECTORS;

/** What the operator lets a registration connect to, and log in with. */
export interface AccessPolicy {
  servers: AllowList;
  /** In place of `servers`, for a tenant who is kept out of the hub's own networks. */
  serversOf?: ((tenant: string) => AllowList) | undefined;
  profiles: Profiles;
  /** The way to the clusters that have an agent. Only a process that connects to them has one. */
  gateways?: Gateways;
}

/** How to connect to a cluster. It holds credentials, so it is never logged or stored. */
export interface ClusterAccess {
  config: ClusterConfig;
  agent?: AgentTerms;
  /** A digest of `config`, which shows when the credentials change. A client follows its OIDC tokens by itself. */
  revision: string;
  /** A digest of the server and the proxy. */
  address: string;
  /** A digest of the CA bundle and the server's path. */
  authority: string | undefined;
  /** A digest of the first CA certificate, or else the address. The hub's first id is made from it. */
  identity: string;
  /** A digest of the address and the identity. Any other cluster's first id is made from it. */
  endpoint: string;
  /** For a token that `cluster add` has issued. */
  renewable?: Renewable;
}

/** What it takes to renew a token, and to store its successor. */
export interface Renewable {
  token: IssuedToken;
  secret: Pick<Stored['metadata'], 'name' | 'resourceVersion'> & { namespace: string };
  /** The Secret's text, and the token in it. That is an older one if the text has been put back since a renewal. */
  kubeconfig: string;
  stated: string;
  /** Like `ClusterAccess.revision`, but the same after a renewal. */
  revision: string;
}

/** The part of a spec that a Secret's metadata gives. */
export interface SpecMetadata {
  /** A kubeconfig's cluster has no Secret until its mode or options are set. */
  secret: { name: string; uid: string; version: string } | undefined;
  mode: Mode;
  /** Undefined if any of them cannot be read. */
  options: MemberOptions | undefined;
  /** The labels and grants again, each read alone, so that a mistake in another option cannot delay a revocation. */
  revocable?: { labels: Record<string, string> | undefined; grants: string[] | undefined };
  problem: string | undefined;
}

/** What one Secret or kubeconfig context asks for, before it is compared with the others. */
export interface RegistrationSpec extends SpecMetadata {
  /** Identifies it for life: the Secret's uid, `hub`, or `context NAME`. */
  key: string;
  ref: ClusterRef;
  source: Registration['source'];
  isHub: boolean;
  createdAt: string;
  /** Undefined if it cannot be read. */
  access: ClusterAccess | undefined;
  /** What `withSettings` reads again. A kubeconfig's cluster has none. */
  stated?: {
    metadata: Stored['metadata'];
    argoNamespaces: string | undefined;
    accessProblem: string | undefined;
  };
}

/** Cluster API puts its label on CA keys and bootstrap data too, so only the metadata of those is asked for. */
export function collectionOf(source: SecretSource, namespace: string | undefined): Collection {
  return { type: Secret, namespace, labelSelector: SELECTORS[source], metadataOnly: source === 'capi' };
}

/** The whole Secret for an object of `collectionOf(source)`, or undefined if it is gone or registers no cluster. */
export async function fetchSecret(
  hub: KubeClient,
  source: SecretSource,
  object: Stored,
  signal?: AbortSignal,
): Promise<Stored<Secret> | undefined> {
  if (source !== 'capi') return object as Stored<Secret>;
  const { name, labels, uid } = object.metadata;
  if (name !== `${labels?.[CAPI_LABEL]}-kubeconfig`) return undefined;
  const secret = await getObject(hub, Secret, object.metadata, signal);
  return secret?.metadata.uid === uid ? secret : undefined;
}

export async function readSpec(
  source: SecretSource,
  secret: Stored<Secret>,
  policy: AccessPolicy,
): Promise<RegistrationSpec> {
  const { uid, name, namespace = '', resourceVersion, labels, creationTimestamp = '' } = secret.metadata;
  const ref = { tenant: namespace, name: nameOf(source, secret) };
  const argoNamespaces = (source === 'argocd' && dataOf(secret, 'namespaces')?.trim()) || undefined;
  const own = Object.entries(secret.metadata.annotations ?? {}).filter(([key]) =>
    key.startsWith('longshore.dev/'),
  );
  const stated = { uid, name, namespace, resourceVersion, labels, annotations: Object.fromEntries(own) };
  const metadata = readMetadata(stated, argoNamespaces);
  const access = await attempt<ClusterAccess>(() =>
    source === 'longshore' && hasAgent(secret)
      ? agentAccess(secret, ref, policy.gateways)
      : readAccess(source, secret, ref, policy),
  );
  access.problem ??= joinProblem(access.value?.agent);
  return {
    ...metadata,
    key: source === 'longshore' ? uid : `${uid}.${source}`,
    ref,
    source,
    isHub: false,
    createdAt: creationTimestamp,
    access: access.value,
    problem: joinProblems(metadata.problem, access.problem),
    stated: { metadata: stated, argoNamespaces, accessProblem: access.problem },
  };
}

/** The spec with the labels and annotations of its settings Secret, wherever its own Secret has none. */
export function withSettings(spec: RegistrationSpec, settings: Settings | undefined): RegistrationSpec {
  if (!spec.stated || !settings) return spec;
  const { metadata: own, argoNamespaces, accessProblem } = spec.stated;
  const labels = { ...settings.labels, ...own.labels };
  const annotations = { ...settings.annotations, ...own.annotations };
  const metadata = readMetadata({ ...own, labels, annotations }, argoNamespaces);
  return { ...spec, ...metadata, problem: joinProblems(metadata.problem, accessProblem) };
}

export function readMetadata(metadata: Stored['metadata'], otherNamespaces?: string): SpecMetadata {
  const { mode, problem } = readMode(metadata);
  const options = attemptNow(() => readOptions(metadata, otherNamespaces));
  const labels = attemptNow(() => readLabels(metadata));
  const grants = attemptNow(() => readGrants(metadata));
  return {
    secret: { name: metadata.name, uid: metadata.uid, version: metadata.resourceVersion },
    mode,
    options: options.value,
    revocable: { labels: labels.value, grants: grants.value },
    problem: joinProblems(problem, options.problem),
  };
}

/** Throws unless the Secret's kubeconfig is one that the policy lets this tenant use. */
export async function readAccess(
  source: SecretSource,
  secret: Secret,
  ref: ClusterRef,
  policy: AccessPolicy,
): Promise<ClusterAccess> {
  const { profiles } = policy;
  const servers = policy.serversOf?.(ref.tenant) ?? policy.servers;
  const { profile, parameters } = readProfileChoice(secret.metadata);
  if (!profile && Object.keys(parameters ?? {}).length > 0) throw new Error('parameters need a profile');
  const { kubeconfig, hints } =
    source === 'argocd'
      ? argoKubeconfig(secret, profile !== undefined)
      : { kubeconfig: await parsedKey(secret, source === 'capi' ? 'value' : 'kubeconfig'), hints: {} };
  const use = profile === undefined ? undefined : profiles.use(profile, ref.tenant, parameters, hints);
  const { exec, proxyUrl } = use ?? {};
  const config = vetKubeconfig(kubeconfig, { name: refText(ref), guard: servers, exec, proxyUrl });
  const stated = source === 'longshore' && config.login.type === 'token' && issuedTokenOf(config.login.token);
  if (stated) return renewableAccess(secret, config, stated);
  return accessOf(use ? use.confine(config, servers) : config);
}

async function renewableAccess(
  secret: Secret,
  config: ClusterConfig,
  stated: IssuedToken,
): Promise<ClusterAccess> {
  const token = renewalOf(stated, dataOf(secret, RENEWED_KEY)) ?? stated;
  const { namespace = '', name, resourceVersion = '' } = secret.metadata;
  return {
    ...(await accessOf({ ...config, login: { type: 'token', token: token.value } })),
    renewable: {
      token,
      secret: { namespace, name, resourceVersion },
      kubeconfig: dataOf(secret, 'kubeconfig')!,
      stated: stated.value,
      revision: hexDigest({ ...config, login: token.lineage }),
    },
  };
}

/** Throws unless the credentials are well formed. */
export async function accessOf(config: ClusterConfig): Promise<ClusterAccess> {
  const { ca } = (await readStoredCredential(config)).tls;
  const address = hexDigest(config.server, config.proxyUrl && new URL(config.proxyUrl).host);
  // The whole bundle counts. Otherwise a tenant could add its own CA to another cluster's, and pass for that cluster.
  const blocks = ca?.match(/-----BEGIN[^]+?-----END/g)?.map((block) => block.replace(/\s/g, ''));
  const authority = blocks && hexDigest(blocks.sort(), new URL(config.server).pathname);
  const identity = ca ? hexDigest(new X509Certificate(ca).fingerprint256) : address;
  const endpoint = hexDigest(address, identity);
  const { login } = config;
  const lasting =
    login.type === 'oidc' ? { ...login.oidc, idToken: undefined, refreshToken: undefined } : login;
  return {
    config,
    revision: hexDigest({ ...config, login: lasting }),
    address,
    authority,
    identity,
    endpoint,
  };
}

/** Keeps the earlier value of whatever an edit has broken, so that a typing mistake does not remove a cluster. */
export function withLastGood(
  spec: RegistrationSpec,
  previous: RegistrationSpec | undefined,
): RegistrationSpec {
  if ((spec.options && spec.access) || !previous?.options || !previous.access) return spec;
  const { labels = previous.options.labels, grants = previous.options.grants } = spec.revocable ?? {};
  return {
    ...spec,
    options: spec.options ?? { ...previous.options, labels, grants },
    access: spec.access ?? previous.access,
    problem: `${spec.problem}. The last valid settings are still in use`,
  };
}

/** The result of a step, or the message of its error. */
export interface Attempted<T> {
  value?: T | undefined;
  problem?: string | undefined;
}

export async function attempt<T>(step: () => T | Promise<T>): Promise<Attempted<T>> {
  try {
    return { value: await step() };
  } catch (error) {
    return { problem: problemOf(error) };
  }
}

function attemptNow<T>(step: () => T): Attempted<T> {
  try {
    return { value: step() };
  } catch (error) {
    return { problem: problemOf(error) };
  }
}

export function problemOf(error: unknown): string {
  return abridged(messageOf(error), MAX_PROBLEM_LENGTH);
}

export function joinProblems(...problems: (string | undefined)[]): string | undefined {
  return problems.filter(Boolean).join('; ') || undefined;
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

/** Argo CD reaches this address with its own pod's credentials. */
const ARGO_IN_CLUSTER = /^https:\/\/kubernetes\.default\.svc(:443)?\/?$/;

const optionalText = z.string().nullish();
const argoConfigSchema = z.object(
  {
    bearerToken: optionalText,
    username: optionalText,
    password: optionalText,
    proxyUrl: optionalText,
    tlsClientConfig: z
      .object({
        insecure: z.boolean().nullish(),
        serverName: optionalText,
        caData: optionalText,
        certData: optionalText,
        keyData: optionalText,
      })
      .nullish(),
    awsAuthConfig: z.object({ clusterName: optionalText }).nullish(),
    execProviderConfig: z.object({}).nullish(),
  },
  'must be a JSON object',
);

/** An Argo CD cluster Secret as a kubeconfig, and the profile parameters that it suggests. */
function argoKubeconfig(
  secret: Secret,
  hasProfile: boolean,
): { kubeconfig: object; hints: Record<string, string> } {
  const server = dataOf(secret, 'server')?.trim();
  if (!server) throw new Error('the Secret has no key "server"');
  if (ARGO_IN_CLUSTER.test(server)) {
    throw new Error("it is Argo CD's in-cluster address. That is the hub, which is a member already");
  }
  const json = dataOf(secret, 'config') ?? '{}';
  if (json.length > MAX_UNTRUSTED_BYTES)
    throw new Error(`config is larger than ${MAX_UNTRUSTED_BYTES / 1024} KiB`);
  const config = checked(argoConfigSchema, parseJson(json.trim()), 'config');
  const plugin = (['awsAuthConfig', 'execProviderConfig'] as const).find((key) => config[key]);
  if (plugin && !hasProfile) {
    throw new Error(
      `${plugin} is not run; name a credential profile in the annotation longshore.dev/profile`,
    );
  }
  const tls = config.tlsClientConfig;
  const cluster = {
    server,
    'proxy-url': config.proxyUrl,
    'tls-server-name': tls?.serverName,
    'insecure-skip-tls-verify': tls?.insecure,
    'certificate-authority-data': tls?.caData,
  };
  const user = {
    token: config.bearerToken,
    username: config.username,
    password: config.password,
    'client-certificate-data': tls?.certData,
    'client-key-data': tls?.keyData,
  };
  const name = 'config';
  const eksName = config.awsAuthConfig?.clusterName;
  return {
    kubeconfig: {
      clusters: [{ name, cluster }],
      users: [{ name, user }],
      contexts: [{ name, context: { cluster: name, user: name } }],
    },
    hints: eksName ? { cluster: eksName } : {},
  };
}
