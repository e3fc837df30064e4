// The format of Longshore's own Secrets in the hub: how a registration is written as one, and how its labels and
// annotations are read back. Tenants edit these Secrets, so every value is validated and no error quotes one.

import { z } from 'zod';
import { parseJson } from '../../infra/primitives/json.ts';
import type { Limits } from '../../infra/kube/throttle.ts';
import type { ApiRequest, ObjectMeta } from '../../infra/kube/types.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import type { ClusterRef, Mode, NewRegistration } from '../model/cluster.ts';
import { Secret } from '../sdk/builtin.ts';
import { isDnsLabel, isDnsSubdomain } from '../sdk/names.ts';
import { selectorProblem } from '../sdk/selector.ts';

/** Its value is `cluster`, `context`, `settings` or `pool-credentials`. */
export const TYPE_LABEL = 'longshore.dev/secret-type';
export const MODE_ANNOTATION = 'longshore.dev/mode';
export const NAMESPACES_ANNOTATION = 'longshore.dev/namespaces';
/** As the value of that annotation, it lifts a confinement. */
export const ALL_NAMESPACES = '*';
/** Names the cluster that a `context` or `pool-credentials` Secret is about. */
export const CLUSTER_ANNOTATION = 'longshore.dev/cluster';

const MAX_LABELS = 64;
const MAX_LIST = 100;

/** What a Secret's labels and annotations ask for, apart from the mode and the login. */
export interface MemberOptions {
  labels: Record<string, string>;
  namespaces?: string[] | undefined;
  grants: string[];
  limits: Partial<Limits>;
}

const label = z
  .string()
  .refine(isDnsLabel, 'must be at most 63 lower-case letters, digits and inner hyphens');
const mode = z.enum(['active', 'paused', 'observe']);
const limit = z.int('must be a whole number').min(1).optional();
const namespaces = z.array(label).min(1, 'must name a namespace, or be left out for all').max(MAX_LIST);
const grants = z.array(label).max(MAX_LIST);
const limits = z.strictObject({ rate: limit, burst: limit, inFlight: limit });
const parameters = z.record(z.string().max(63), z.string().max(253), 'must be a JSON object of strings');

export const newRegistrationSchema = z.strictObject({
  tenant: label,
  name: z.string().refine(isDnsSubdomain, 'must be lower-case letters, digits, inner hyphens and dots'),
  kubeconfig: z.string(),
  labels: z
    .record(z.string(), z.string())
    .superRefine((labels, context) => {
      const problem = labelsProblem(labels);
      if (problem) context.addIssue(problem);
    })
    .optional(),
  namespaces: namespaces.optional(),
  mode: mode.optional(),
  profile: label.optional(),
  parameters: parameters.optional(),
  grants: grants.optional(),
  limits: limits.optional(),
});

/** The Secret that registers a cluster. It is named as the cluster, in its tenant's namespace. */
export function clusterSecret(registration: NewRegistration): Secret {
  const { tenant: namespace, name, labels } = registration;
  return secretOf({ namespace, name, labels: { ...labels, [TYPE_LABEL]: 'cluster' } }, registration);
}

/**
 * The request that sets a cluster's mode in the Secret that holds it. A kubeconfig's cluster has none at first, and
 * gets one without credentials. That is named by a digest, because a context's name may be any text.
 */
export function modeRequest(
  { tenant: namespace, name: cluster }: ClusterRef,
  secret: { name: string; uid: string } | undefined,
  mode: Mode,
): ApiRequest {
  const annotations = { [MODE_ANNOTATION]: mode };
  if (secret) {
    const body = { metadata: { uid: secret.uid, annotations } };
    return { method: 'PATCH', patchType: 'merge', type: Secret, namespace, name: secret.name, body };
  }
  const metadata = {
    namespace,
    name: `longshore-context-${hexDigest(cluster).slice(0, 12)}`,
    labels: { [TYPE_LABEL]: 'context' },
    annotations: { [CLUSTER_ANNOTATION]: cluster, ...annotations },
  };
  return { method: 'POST', type: Secret, namespace, body: Secret.of({ metadata }) };
}

/** The Secret that gives the worker pool of `namespace` its own credentials for a cluster. */
export function poolSecret(
  namespace: string,
  { tenant, name, kubeconfig, profile, parameters }: NewRegistration,
): Secret {
  const metadata = {
    namespace,
    name: poolSecretName({ tenant, name }),
    labels: { [TYPE_LABEL]: 'pool-credentials' },
    annotations: { [CLUSTER_ANNOTATION]: `${tenant}/${name}` },
  };
  return secretOf(metadata, { tenant, name, kubeconfig, profile, parameters });
}

export function poolSecretName({ tenant, name }: ClusterRef): string {
  return `${tenant}.${name}`;
}

/** A mode that cannot be read is `paused`: whoever wrote it did not ask for writes. */
export function readMode({ annotations }: ObjectMeta): { mode: Mode; problem?: string } {
  const { data } = mode.safeParse(annotations?.[MODE_ANNOTATION]?.trim() ?? 'active');
  if (data) return { mode: data };
  return { mode: 'paused', problem: `${MODE_ANNOTATION} must be active, paused or observe, so it is paused` };
}

/** Throws for an annotation that is wrong. `otherNamespaces` is a comma list that applies without the annotation. */
export function readOptions(metadata: ObjectMeta, otherNamespaces?: string): MemberOptions {
  const own = annotationOf(metadata, 'namespaces');
  const listed = own === undefined || own === ALL_NAMESPACES ? otherNamespaces : own;
  const figures = Object.entries({ rate: 'rate', burst: 'burst', inFlight: 'in-flight' }).flatMap(
    ([key, name]) => {
      const text = annotationOf(metadata, name);
      return text === undefined ? [] : [[key, checked(limit, Number(text), `longshore.dev/${name}`)]];
    },
  );
  return {
    labels: readLabels(metadata),
    namespaces: listed === undefined ? undefined : checked(namespaces, commaList(listed), 'namespaces'),
    grants: readGrants(metadata),
    limits: Object.fromEntries(figures) as Partial<Limits>,
  };
}

export function readLabels(metadata: ObjectMeta): Record<string, string> {
  const labels = Object.entries(metadata.labels ?? {}).filter(([key]) => !key.startsWith('longshore.dev/'));
  if (labels.length > MAX_LABELS) throw new Error(`it has more than ${MAX_LABELS} labels`);
  return Object.fromEntries(labels);
}

export function readGrants(metadata: ObjectMeta): string[] {
  return checked(grants, commaList(annotationOf(metadata, 'grants') ?? ''), 'longshore.dev/grants');
}

export function readProfileChoice(metadata: ObjectMeta): Pick<NewRegistration, 'profile' | 'parameters'> {
  const text = annotationOf(metadata, 'profile-parameters') ?? '{}';
  return {
    profile: checked(label.optional(), annotationOf(metadata, 'profile'), 'longshore.dev/profile'),
    parameters: checked(parameters, parseJson(text), 'longshore.dev/profile-parameters'),
  };
}

/** One key of a Secret as text. */
export function dataOf({ data }: Secret, key: string): string | undefined {
  return data?.[key] ? Buffer.from(data[key], 'base64').toString() : undefined;
}

/** Throws an error that names the first thing wrong, and quotes no value. */
export function checked<T>(schema: z.ZodType<T>, value: unknown, place?: string): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const path = issue?.path.map(String).join('.');
  throw new Error([place, path, issue?.message].filter(Boolean).join(': '));
}

function secretOf(metadata: ObjectMeta & { namespace: string }, registration: NewRegistration): Secret {
  const settings = Object.entries({
    mode: registration.mode,
    namespaces: registration.namespaces?.join(','),
    grants: registration.grants?.join(','),
    profile: registration.profile,
    'profile-parameters': registration.parameters && JSON.stringify(registration.parameters),
    rate: registration.limits?.rate?.toString(),
    burst: registration.limits?.burst?.toString(),
    'in-flight': registration.limits?.inFlight?.toString(),
  }).flatMap(([name, value]) => (value === undefined ? [] : [[`longshore.dev/${name}`, value] as const]));
  return Secret.of({
    metadata: { ...metadata, annotations: { ...metadata.annotations, ...Object.fromEntries(settings) } },
    data: { kubeconfig: Buffer.from(registration.kubeconfig).toString('base64') },
  });
}

/** Other tools' labels are refused: such a tool would act on a Secret that its author may have no right to create. */
function labelsProblem(labels: Record<string, string>): string | undefined {
  const keys = Object.keys(labels);
  if (keys.length > MAX_LABELS) return `must be at most ${MAX_LABELS}`;
  const problem = selectorProblem({ matchLabels: labels })?.replace('matchLabels: ', '');
  const reserved = keys.find((key) => /(^|\.)(longshore\.dev|argoproj\.io|cluster\.x-k8s\.io)\//.test(key));
  return problem ?? (reserved && `the key "${reserved}" is reserved`);
}

function annotationOf({ annotations }: ObjectMeta, name: string): string | undefined {
  return annotations?.[`longshore.dev/${name}`]?.trim();
}

function commaList(text: string): string[] {
  return [...new Set(text.split(',').map((item) => item.trim()))].filter(Boolean).sort();
}
