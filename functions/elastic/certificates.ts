// The Secrets with CAs and certificates: for HTTP, which Kibana shares, and for the transport between nodes.
import { createPrivateKey, randomBytes } from 'node:crypto';
import { rootCertificates } from 'node:tls';
import {
  anchorsOf,
  bundleOf,
  certificatesIn,
  expiryOf,
  isCa,
  issueCertificate,
  pairProblem,
} from 'longshore';
import { type Context, Pod, renewCa, Secret, Service, StatefulSet, type Stored } from 'longshore';
import {
  clusterLabels,
  isChildOf,
  nameOf,
  partsOf,
  podNames,
  SET_LABEL,
  setLabels,
  transportSecretOf,
} from './names.ts';
import type { Elasticsearch } from './resource.ts';
import { type Authority, pairIn, RENEW_BEFORE, rotate, type Rotation, VALIDITY } from './rotation.ts';
import type { Http } from './schema.ts';
import { cleaned, saveSecret, type Texts, textsOf } from './secrets.ts';

const RECHECK = 60_000;

/** The resource that Secrets are made for. Their names start with `prefix`, such as `logs-es-http`. */
interface Owner {
  resource: Stored;
  prefix: string;
  labels: Texts;
}

export interface HttpCertificates {
  /** The certificate that is served, and the CAs that verify it or one that a Pod may still serve. */
  cert: string;
  ca: string;
  /** What is wrong with a user's certificate. The last good one stays in service. */
  problems: string[];
  requeueAfter: number;
}

function ownerOf(es: Stored, suffix: string): Owner {
  const { name } = es.metadata;
  return { resource: es, prefix: nameOf(name, suffix), labels: clusterLabels(name) };
}

/** Call it before any Pod is added, so that the Pod finds its certificate. */
export async function applyCertificates(
  es: Stored<Elasticsearch>,
  ctx: Context,
): Promise<Pick<HttpCertificates, 'problems' | 'requeueAfter'>> {
  const { name, namespace } = es.metadata;
  const internal = `${nameOf(name, 'internal-http')}.${namespace}`;
  const sets = es.spec.nodeSets.map((set) => `*.${nameOf(name, set.name)}.${namespace}.svc`);
  const hosts = [internal, `${internal}.svc`, ...sets];
  const { problems, requeueAfter } = await applyHttpCertificates(
    ownerOf(es, 'http'),
    es.spec.http,
    hosts,
    ctx,
  );
  const dueAt = await applyTransportCertificates(es, ctx);
  return { problems, requeueAfter: Math.min(requeueAfter, delayUntil(dueAt)) };
}

/** `owner.prefix` is also the name of the Service. */
export async function applyHttpCertificates(
  owner: Owner,
  http: Http,
  moreHosts: string[],
  ctx: Context,
): Promise<HttpCertificates> {
  const { resource, prefix, labels } = owner;
  const name = `${prefix}-certs-internal`;
  const current = await ctx.get(Secret, name);
  const own = http?.tls?.certificate?.secretName;
  const authority = own ? authorityIn(await ctx.get(Secret, own)) : await applyCa(owner, ctx);
  if (typeof authority === 'string') {
    const problem = `The certificate in the Secret ${own} cannot be used: ${authority}`;
    const { 'tls.crt': cert, 'ca.crt': ca } = textsOf(current);
    if (!cert || !ca) throw new Error(problem);
    await publish(owner, { 'ca.crt': ca, 'tls.crt': cert }, ctx);
    return { cert, ca, problems: [problem], requeueAfter: RECHECK };
  }

  const service = await ctx.get(Service, prefix);
  const qualified = `${prefix}.${resource.metadata.namespace}`;
  const names = [
    `${qualified}.${prefix.split('-').at(-2)}.local`,
    prefix,
    qualified,
    `${qualified}.svc`,
    ...moreHosts,
    ...(service?.spec?.externalIPs ?? []),
    ...(service?.status?.loadBalancer?.ingress ?? []).flatMap(({ hostname, ip }) => [hostname, ip]),
    ...(http?.tls?.selfSignedCertificate?.subjectAltNames ?? []).flatMap(({ dns, ip }) => [dns, ip]),
  ];
  const leaf = { prefix: '', commonName: prefix, hosts: [...new Set(names.flatMap((host) => host || []))] };
  const rotation = await rotate([{ name, labels, current, leaves: [leaf] }], authority);
  const { cert } = pairIn(rotation.secrets[0]!.data);
  await save(owner, rotation, { 'tls.crt': cert }, ctx);
  return { cert, ca: rotation.bundle, problems: [], requeueAfter: delayUntil(rotation.dueAt) };
}

/** A leaf for every Pod that is wanted or still exists. None names an IP, so it serves the Pod's successor too. */
export async function applyTransportCertificates(es: Stored<Elasticsearch>, ctx: Context): Promise<number> {
  const owner = ownerOf(es, 'transport');
  const { name: cluster, namespace } = es.metadata;
  const pods = new Map<string, Set<string>>();
  const add = (set: string, names: string[]): unknown =>
    pods.set(set, new Set([...(pods.get(set) ?? []), ...names]));
  for (const { name, count } of es.spec.nodeSets)
    add(nameOf(cluster, name), podNames(nameOf(cluster, name), count));
  for (const { metadata, spec } of await ctx.list(StatefulSet, partsOf(es)))
    add(metadata.name, podNames(metadata.name, spec?.replicas));
  for (const { metadata } of await ctx.list(Pod, partsOf(es)))
    if (metadata.labels?.[SET_LABEL]) add(metadata.labels[SET_LABEL], [metadata.name]);

  const mounted = [...pods].map(async ([set, names]) => ({
    name: transportSecretOf(set),
    labels: setLabels(cluster, set),
    current: await ctx.get(Secret, transportSecretOf(set)),
    leaves: [...names].map((pod) => ({
      prefix: `${pod}.`,
      commonName: pod,
      hosts: [
        `${pod}.node.${cluster}.${namespace}.es.local`,
        `${pod}.${set}`,
        `${owner.prefix}.${namespace}.svc`,
      ],
    })),
  }));
  const rotation = await rotate(await Promise.all(mounted), await applyCa(owner, ctx));
  await save(owner, rotation, {}, ctx);
  for (const secret of await ctx.list(Secret, partsOf(es))) {
    const { name, labels } = secret.metadata;
    const set = labels?.[SET_LABEL] ?? '';
    if (isChildOf(es, secret) && name === transportSecretOf(set) && !pods.has(set)) await ctx.delete(secret);
  }
  return rotation.dueAt;
}

async function applyCa({ resource, prefix, labels }: Owner, ctx: Context): Promise<Authority> {
  const name = `${prefix}-ca-internal`;
  const current = await ctx.get(Secret, name);
  let ca = pairIn(textsOf(current));
  // Java and OpenSSL look an issuer up by name, so a successor gets another.
  const commonName = `${prefix} ${randomBytes(4).toString('hex')}`;
  if (!isCa(ca)) ca = await issueCertificate({ commonName, uses: ['ca'], validity: VALIDITY });
  else if (expiryOf(ca.cert) <= Date.now() + RENEW_BEFORE) ca = await renewCa(ca, VALIDITY);
  await saveSecret(ctx, resource, current, { name, labels, data: { 'tls.crt': ca.cert, 'tls.key': ca.key } });
  const trusted = certificatesIn(ca.cert);
  return { ca: { ...ca, cert: trusted.join('') }, trusted };
}

/** What a user's Secret gives, which is a pair to serve or else a CA to sign with, or what is wrong with it. */
function authorityIn(secret: Secret | undefined): Authority | string {
  if (!secret) return 'it does not exist';
  const data = textsOf(secret);
  const signs = 'ca.key' in data && !('tls.key' in data);
  const file = signs ? 'ca' : 'tls';
  const chain = certificatesIn(data[`${file}.crt`] ?? '');
  const given = { cert: chain.join(''), key: cleaned(data[`${file}.key`]) };
  const cas = certificatesIn(data['ca.crt'] ?? '');
  // An empty `ca.crt` would stop Elasticsearch. Without one, a public root or the end of the chain verifies it.
  if (cas.length === 0) cas.push(...bundleOf(anchorsOf(given.cert, rootCertificates)));
  if (cas.length === 0) cas.push(...chain.slice(-1));
  const problem = pairProblem(given, { trusted: cas });
  if (problem) return problem.replaceAll('tls.', `${file}.`);
  if (signs && !isCa(given)) return 'ca.crt is not the certificate of a CA';
  const pair = {
    ...given,
    key: createPrivateKey(given.key).export({ type: 'pkcs8', format: 'pem' }).toString(),
  };
  return { trusted: bundleOf(cas), ...(signs ? { ca: pair } : { pair }) };
}

/** Clients are given a CA before any Pod is. */
async function save(
  owner: Owner,
  { secrets, bundle }: Rotation,
  published: Texts,
  ctx: Context,
): Promise<void> {
  await publish(owner, { ...published, 'ca.crt': bundle }, ctx);
  for (const secret of secrets) await saveSecret(ctx, owner.resource, secret.current, secret);
}

async function publish({ resource, prefix, labels }: Owner, data: Texts, ctx: Context): Promise<void> {
  const name = `${prefix}-certs-public`;
  await saveSecret(ctx, resource, await ctx.get(Secret, name), { name, labels, data, isPublic: true });
}

const delayUntil = (time: number): number => Math.max(time - Date.now(), 0) + 1000;
