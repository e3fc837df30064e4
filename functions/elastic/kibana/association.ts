// Kibana's login to Elasticsearch. Each controller writes in its own namespace only: Kibana's makes a token, and
// Elasticsearch's takes the hash of those that it consents to. So nothing in another namespace can grant itself access.
import {
  type Context,
  defineIndex,
  type KubeObject,
  matchesGlob,
  type ObjectKey,
  Secret,
  Service,
  type Stored,
} from 'longshore';
import { CLUSTER_LABEL, ES, HTTP_PORT, nameOf, TYPE_LABEL } from '../names.ts';
import { Elasticsearch } from '../resource.ts';
import { hashOf, hasLabels, randomText, saveSecret, type Texts, textsOf } from '../secrets.ts';
import { schemeOf } from '../settings.ts';
import { Kibana, kibanaLabels, NAME_LABEL } from './resource.ts';

/** On an Elasticsearch: the other namespaces whose Kibanas may use it, joined by commas. `*` matches any text. */
const CONSENT = 'longshore.dev/kibana-namespaces';
const ASSOCIATION = 'kibanaassociation.k8s.elastic.co/';
export const NAMESPACE_LABEL = `${ES}cluster-namespace`;
export const TOKEN_TYPE = 'service-account-token';
/** On a Kibana: ECK's record of the link, which its tools read. */
const RECORD = 'association.k8s.elastic.co/es-conf';
const ACCOUNT = 'elastic/kibana';
/** Starts every service token. */
const TOKEN_MAGIC = '\x00\x01\x00\x01';

export type Association =
  | { status: 'Pending' | 'Failed'; reason: 'Progressing' | 'NotFound' | 'NoConsent'; message: string }
  | ({ status: 'Established' } & Login);

export interface Login {
  url: string;
  token: string;
  /** Absent without TLS. */
  ca?: string;
  /** The lowest that the cluster runs, once that is known. */
  version?: string;
}

const tokenSecretOf = (kibana: string): string => `${kibana}-kibana-user`;
export const caSecretOf = (kibana: string): string => `${kibana}-kb-es-ca`;
const hashSecretOf = ({ metadata }: Stored): string =>
  `${metadata.namespace}-${tokenSecretOf(metadata.name)}`;
const tokenNameOf = ({ metadata }: Stored): string =>
  `${metadata.namespace}_${metadata.name}_${metadata.uid}`;

const serviceOf = ({ spec }: Kibana, cluster: string): string =>
  spec.elasticsearchRef?.serviceName || nameOf(cluster, 'http');

export function clusterOf({ metadata, spec }: Stored<Kibana>): ObjectKey | undefined {
  const { name, namespace } = spec?.elasticsearchRef ?? {};
  return name ? { name, namespace: namespace || metadata.namespace } : undefined;
}

export const referenceTo = ({ kind, metadata }: KubeObject): string =>
  `${kind}/${metadata.namespace}/${metadata.name}`;

/** Files a Kibana under each object that it reads and does not own. */
export const byReference = defineIndex(Kibana, 'reference', (kibana) => {
  const { metadata, spec } = kibana;
  const own = [spec.http?.tls?.certificate, ...(spec.secureSettings ?? [])];
  const secrets = own.flatMap((each) =>
    each?.secretName ? `Secret/${metadata.namespace}/${each.secretName}` : [],
  );
  const { name, namespace } = clusterOf(kibana) ?? {};
  if (!name) return secrets;
  return [
    ...secrets,
    `Elasticsearch/${namespace}/${name}`,
    `Service/${namespace}/${serviceOf(kibana, name)}`,
    `Secret/${namespace}/${nameOf(name, 'http-certs-public')}`,
    `Secret/${namespace}/${hashSecretOf(kibana)}`,
  ];
});

function consents({ metadata }: Stored, { metadata: { namespace = '' } }: Stored): boolean {
  const patterns = metadata.annotations?.[CONSENT]?.split(/[\s,]+/) ?? [];
  return namespace === metadata.namespace || patterns.some((pattern) => matchesGlob(pattern, namespace));
}

function linkLabels(kibana: Stored, es: Stored): Texts {
  return {
    [`${ASSOCIATION}name`]: kibana.metadata.name,
    [`${ASSOCIATION}namespace`]: kibana.metadata.namespace!,
    [CLUSTER_LABEL]: es.metadata.name,
    [NAMESPACE_LABEL]: es.metadata.namespace!,
  };
}

/** Elasticsearch's side: a Secret with the hash of each Kibana that may log in, and of no other. */
export async function applyTokenHashes(es: Stored<Elasticsearch>, ctx: Context): Promise<void> {
  const { name: cluster, namespace } = es.metadata;
  const kept = new Set<string>();
  for (const kibana of await ctx.find(byReference, referenceTo(es))) {
    if (!consents(es, kibana)) continue;
    const link = linkLabels(kibana, es);
    const source = await ctx.get(Secret, {
      namespace: kibana.metadata.namespace,
      name: tokenSecretOf(kibana.metadata.name),
    });
    // All that is taken from the other namespace is a hash of a bounded cost. The account and the name are ours.
    const { hash = '' } = textsOf(source);
    if (!hasLabels(source, link) || !/^\{PBKDF2(_STRETCH)?\}10000(\$[\w+/=]{44}){2}$/.test(hash)) continue;
    const name = hashSecretOf(kibana);
    const current = await ctx.get(Secret, name);
    // Namespace `a-b` with Kibana `c` gives the same name as `a` with `b-c`. The first keeps it.
    if (current && !hasLabels(current, link)) continue;
    const data = { name: `${ACCOUNT}/${tokenNameOf(kibana)}`, hash };
    await saveSecret(ctx, es, current, { name, labels: { ...link, [TYPE_LABEL]: TOKEN_TYPE }, data });
    kept.add(name);
  }
  const selector = { matchLabels: { [CLUSTER_LABEL]: cluster, [TYPE_LABEL]: TOKEN_TYPE } };
  for (const secret of await ctx.list(Secret, { namespace, selector })) {
    const { name, labels } = secret.metadata;
    if (labels?.[`${ASSOCIATION}name`] && !kept.has(name)) await ctx.delete(secret);
  }
}

/** Kibana's side: its token, and its copy of the cluster's CA. Undefined if it refers to no cluster. */
export async function associate(kibana: Stored<Kibana>, ctx: Context): Promise<Association | undefined> {
  const { name, namespace, uid } = kibana.metadata;
  const key = clusterOf(kibana);
  const isWatched = key && (ctx.namespaces?.includes(key.namespace!) ?? true);
  const es = isWatched ? await ctx.get(Elasticsearch, key) : undefined;
  const [current, copy] = await Promise.all([
    ctx.get(Secret, tokenSecretOf(name)),
    ctx.get(Secret, caSecretOf(name)),
  ]);
  if (!es || !consents(es, kibana)) {
    // A revoked token never comes back. The copy of the CA stays while Pods may mount it.
    if (hasLabels(current, { [`${ASSOCIATION}name`]: name })) await ctx.delete(current!);
    if (!key) return undefined;
    const title = `Elasticsearch ${key.namespace}/${key.name}`;
    if (key.namespace === namespace)
      return { status: 'Pending', reason: 'NotFound', message: `${title} does not exist` };
    // Whether it exists is not for another namespace to learn.
    const message = `${title} must exist in a watched namespace, and list ${namespace} in its annotation ${CONSENT}`;
    return { status: 'Failed', reason: 'NoConsent', message };
  }

  const link = linkLabels(kibana, es);
  // A cluster has seen its token, so another cluster gets another.
  let data = hasLabels(current, link) ? textsOf(current) : {};
  if (!data.token || !data.hash || data.name !== tokenNameOf(kibana)) {
    const secret = randomText(64);
    const token = btoa(`${TOKEN_MAGIC}${ACCOUNT}/${tokenNameOf(kibana)}:${secret}`);
    data = { token, name: tokenNameOf(kibana), hash: await hashOf(secret, uid), serviceAccount: ACCOUNT };
  }
  await saveSecret(ctx, kibana, current, {
    name: tokenSecretOf(name),
    labels: { ...link, [NAME_LABEL]: name },
    data,
  });

  const beside = async (name: string): Promise<Texts> => textsOf(await ctx.get(Secret, { ...key, name }));
  const scheme = schemeOf(es.spec.http);
  const { 'ca.crt': ca } = await beside(nameOf(es.metadata.name, 'http-certs-public'));
  if (!ca || (await beside(hashSecretOf(kibana))).hash !== data.hash)
    return {
      status: 'Pending',
      reason: 'Progressing',
      message: `Waiting for Elasticsearch to take the token into its Secret ${hashSecretOf(kibana)}`,
    };
  await saveSecret(ctx, kibana, copy, {
    name: caSecretOf(name),
    labels: kibanaLabels(name),
    data: { 'ca.crt': ca },
  });

  const service = serviceOf(kibana, es.metadata.name);
  const ports = (await ctx.get(Service, { ...key, name: service }))?.spec?.ports;
  if (!ports?.[0])
    return {
      status: 'Pending',
      reason: 'NotFound',
      message: `The Service ${es.metadata.namespace}/${service} does not exist, or has no port`,
    };
  const { port } =
    ports.find((each) => each.name === scheme) ?? ports.find((each) => each.port === HTTP_PORT) ?? ports[0];
  const url = `${scheme}://${service}.${es.metadata.namespace}.svc:${port}`;
  return {
    status: 'Established',
    url,
    token: data.token!,
    ca: scheme === 'https' ? ca : undefined,
    version: es.status?.version,
  };
}

export async function recordAssociation(
  kibana: Stored<Kibana>,
  login: Login | undefined,
  ctx: Context,
): Promise<void> {
  const { name, annotations } = kibana.metadata;
  const record =
    login &&
    JSON.stringify({
      authSecretName: tokenSecretOf(name),
      authSecretKey: 'token',
      isServiceAccount: true,
      caCertProvided: !!login.ca,
      caSecretName: caSecretOf(name),
      url: login.url,
      version: login.version ?? '',
    });
  if (record !== annotations?.[RECORD])
    await ctx.patch(kibana, { metadata: { annotations: { [RECORD]: record ?? null } } });
}
