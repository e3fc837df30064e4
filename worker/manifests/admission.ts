// Decides which writes an API server sends to which function. A resource's own `validate` and `mutate` become
// admissions here, so that all which follows knows only those.
import {
  isNamespace,
  isSelectedByNamespace,
  operationsOf,
  resourceName,
  subresourcesOf,
} from '../sdk/admission-checks.ts';
import type { MutatingWebhookConfiguration } from '../sdk/builtin.ts';
import type { Admission, VersionHooks } from '../sdk/hooks.ts';
import { defineKind } from '../sdk/kind.ts';
import type { Resource } from '../sdk/resource.ts';
import type { LabelSelector } from '../sdk/selector.ts';
import { admissionsOf, type Definition, resourcesOf } from './crds.ts';
import { type Need, onKind } from './needs.ts';

export const ADMISSION_VERBS = ['mutate', 'validate'] as const;
const DEFAULT_TIMEOUT_MS = 5000;
const NAME_LABEL = 'kubernetes.io/metadata.name';
const DOMAIN = 'admission.longshore.dev';

export type AdmissionVerb = (typeof ADMISSION_VERBS)[number];
export type WebhookEntry = NonNullable<MutatingWebhookConfiguration['webhooks']>[number];
type Selector = NonNullable<WebhookEntry['namespaceSelector']>;
export type Expression = NonNullable<Selector['matchExpressions']>[number];

/** What tells one installation's objects from another's. */
export interface InstallationIdentity {
  systemNamespace: string;
  serviceAccount: string;
}

/** What of an installation bears on the writes that it reviews. */
export interface AdmissionScope extends InstallationIdentity {
  /** Undefined for all. */
  namespaces: readonly string[] | undefined;
}

/** One `validate` or `mutate`. */
export interface AdmissionRoute {
  verb: AdmissionVerb;
  admission: Admission;
  /** The name of its entries, without their first label. */
  domain: string;
  path: string;
  timeout: number;
  matchPolicy: 'Equivalent' | 'Exact';
  /** CEL that is false for a write which must go on while no webhook answers. */
  notHousekeeping: string;
  /** Set if this resource's `convert` is to be tried on the result, to find required fields that it would make up. */
  converted?: Resource | undefined;
}

/**
 * Lets finalizers and owner references change, and a deletion that has begun complete. A built-in object, such as a Pod
 * in its grace period, can be in use for long after its deletion began, so other changes to it are still reviewed.
 */
const NOT_HOUSEKEEPING = `request.operation == 'DELETE' ? !has(oldObject.metadata.deletionTimestamp) :
  request.operation != 'UPDATE' || !(
    oldObject.all(key, key in object) &&
    object.all(key, key == 'metadata' || (key in oldObject && object[key] == oldObject[key])) &&
    object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({}) &&
    object.metadata.?annotations.orValue({}) == oldObject.metadata.?annotations.orValue({}))`;

/** A resource's own hooks also skip the last write to an object, and any metadata of one that is being deleted. */
const NOT_OWN_HOUSEKEEPING = `request.operation != 'UPDATE' || !(
  (has(oldObject.metadata.deletionTimestamp) && size(object.metadata.?finalizers.orValue([])) == 0) || (
    oldObject.all(key, key in object) &&
    object.all(key, key == 'metadata' || (key in oldObject && object[key] == oldObject[key])) && (
      has(oldObject.metadata.deletionTimestamp) || (
        object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({}) &&
        object.metadata.?annotations.orValue({}) == oldObject.metadata.?annotations.orValue({})))))`;

/** Without these, no node joins the cluster or becomes ready, and so no gateway starts. */
const CONTROL_PLANE_USERS = ['system:kube-controller-manager', 'system:kube-scheduler'];
const CONTROL_PLANE_GROUPS = ['system:nodes', 'system:bootstrappers', 'system:serviceaccounts:kube-system'];
/** It deletes for others: whoever may patch an object can give it an owner that does not exist. */
const GARBAGE_COLLECTOR = 'system:serviceaccount:kube-system:generic-garbage-collector';
/** A node needs `kube-public` in order to join, and gets no Pods unless it can renew its Lease. */
const CONTROL_PLANE_NAMESPACES = ['kube-system', 'kube-node-lease', 'kube-public'];
/** CEL that is true for a user who could as well switch the webhooks off. */
const IS_ADMINISTRATOR =
  "authorizer.group('admissionregistration.k8s.io').resource('validatingwebhookconfigurations').check('patch').allowed()";

/** In the order of calling: the resources' own hooks, and then the admissions as they are exported. */
export function admissionRoutes(definitions: readonly Definition[], verb: AdmissionVerb): AdmissionRoute[] {
  // A resource's storage version comes last, and so sees what the others changed.
  const own = resourcesOf(definitions).flatMap((resource) =>
    resource.hooks.toReversed().map((hooks) => routeOfVersion(resource, hooks, verb)),
  );
  return [...own, ...admissionsOf(definitions).map((admission) => routeOf(admission, verb))].filter(
    ({ admission, converted }) => admission[verb] ?? converted,
  );
}

/** The verbs for which there is a webhook. */
export function admissionVerbsOf(definitions: readonly Definition[]): AdmissionVerb[] {
  return ADMISSION_VERBS.filter((verb) => admissionRoutes(definitions, verb).length > 0);
}

/** The verb and the first entry of the admission that would have this path. */
export function admissionAt(path: string): { verb: AdmissionVerb; entry: string } | undefined {
  const [, verb, name] = /^\/(mutate|validate)\/([^/]+)$/.exec(path) ?? [];
  return verb ? { verb: verb as AdmissionVerb, entry: `${verb}.${name}.${DOMAIN}` } : undefined;
}

function routeOf(admission: Admission, verb: AdmissionVerb): AdmissionRoute {
  return {
    verb,
    admission,
    domain: `${admission.name}.${DOMAIN}`,
    path: `/${verb}/${admission.name}`,
    timeout: admission.timeout ?? DEFAULT_TIMEOUT_MS,
    matchPolicy: 'Equivalent',
    notHousekeeping: NOT_HOUSEKEEPING,
  };
}

/** A resource's hooks are part of its schema, so they hold in every namespace. */
function routeOfVersion(resource: Resource, hooks: VersionHooks, verb: AdmissionVerb): AdmissionRoute {
  const { version, validate, mutate } = hooks as Pick<Admission, AdmissionVerb> & { version: string };
  const [storage] = resource.hooks;
  const name = `${version}.${resourceName(resource)}`;
  const kind = defineKind({ ...resource, version });
  const admission = { name, for: kind, subresources: [], includeSystem: true, validate, mutate };
  return {
    ...routeOf({ ...admission, ...hooks.admission }, verb),
    domain: name,
    path: `/${verb}/${resource.group}/${version}/${resource.plural}`,
    matchPolicy: hooks === storage ? 'Equivalent' : 'Exact',
    notHousekeeping: NOT_OWN_HOUSEKEEPING,
    // The API server converts such a version for the storage version's `mutate`, before it checks required fields.
    converted: verb === 'mutate' && hooks.convert && storage!.mutate ? resource : undefined,
  };
}

/** What the gateway reads in order to answer. */
export function admissionNeeds(definitions: readonly Definition[]): Need[] {
  return admissionsOf(definitions).flatMap((admission) => [
    ...(admission.readsLive ?? []).flatMap((kind) => onKind(kind, ['get', 'list'])),
    ...(admission.validate && subresourcesOf(admission, 'indirect').length > 0
      ? onKind(admission.for, ['get'])
      : []),
  ]);
}

/** Spells out the API server's defaults, so that what is stored equals what was sent. */
export function admissionEntries(
  definitions: readonly Definition[],
  verb: AdmissionVerb,
  scope: AdmissionScope,
  clientConfigOf: (path: string) => WebhookEntry['clientConfig'],
): WebhookEntry[] {
  const crds = resourcesOf(definitions).map(resourceName);
  return admissionRoutes(definitions, verb).flatMap((route) => {
    const { admission, domain, path, timeout, matchPolicy, notHousekeeping } = route;
    const { for: kind, includeSystem } = admission;
    const entry = (
      label: string,
      operations: string[],
      resources: string[],
      ofObject: Expression[],
    ): WebhookEntry => ({
      name: `${label}.${domain}`,
      clientConfig: clientConfigOf(path),
      rules: [
        {
          operations,
          apiGroups: [kind.group],
          apiVersions: [kind.version],
          resources,
          scope: kind.namespaced ? 'Namespaced' : 'Cluster',
        },
      ],
      matchPolicy,
      namespaceSelector: selectorOf(namespaceExpressions(admission, scope)),
      objectSelector: selectorOf(ofObject),
      matchConditions: [
        { name: 'not-housekeeping', expression: notHousekeeping },
        ...(includeSystem ? [] : [{ name: 'not-system', expression: notSystem(admission, scope, crds) }]),
      ],
      failurePolicy: admission.failurePolicy ?? 'Fail',
      timeoutSeconds: Math.ceil(timeout / 1000) + 1,
      sideEffects: 'NoneOnDryRun',
      admissionReviewVersions: ['v1'],
      ...(verb === 'mutate' && { reinvocationPolicy: 'Never' }),
    });
    const under = (subresource: string): string => `${kind.plural}/${subresource}`;
    const direct = [kind.plural, ...subresourcesOf(admission, 'direct').map(under)];
    // The API server would match the object selector against the Scale or the Eviction, so the gateway applies it.
    const indirect = (verb === 'validate' ? subresourcesOf(admission, 'indirect') : []).map((name) =>
      entry(name, [name === 'eviction' ? 'CREATE' : 'UPDATE'], [under(name)], []),
    );
    return [entry(verb, operationsOf(admission, verb), direct, objectExpressions(admission)), ...indirect];
  });
}

/** The namespaces that an admission leaves alone, although the installation is told to work in them. */
export function sparedNamespaces(admission: Admission, scope: AdmissionScope): string[] {
  const { for: kind } = admission;
  const named = kind.onlyIn ? [kind.onlyIn] : (scope.namespaces ?? []);
  return exemptNamespaces(admission, scope).filter((name) => named.includes(name));
}

export function exemptNamespaces({ for: kind, includeSystem }: Admission, scope: AdmissionScope): string[] {
  if (includeSystem || !isSelectedByNamespace(kind)) return [];
  return [...new Set([...CONTROL_PLANE_NAMESPACES, scope.systemNamespace])];
}

function namespaceExpressions(admission: Admission, scope: AdmissionScope): Expression[] {
  const { for: kind, namespaceSelector } = admission;
  if (!isSelectedByNamespace(kind)) return [];
  const byName = (operator: string, names: readonly string[] = []): Expression[] =>
    names.length > 0 ? [{ key: NAME_LABEL, operator, values: [...names] }] : [];
  const watched = byName('In', scope.namespaces);
  // The API server would match a Namespace by the labels that its writer gives it. See `objectExpressions` and `notSystem`.
  if (isNamespace(kind)) return watched;
  return [
    ...watched,
    ...byName('In', kind.onlyIn ? [kind.onlyIn] : []),
    ...byName('NotIn', exemptNamespaces(admission, scope)),
    ...expressionsOf(namespaceSelector),
  ];
}

/** These also match the object as it was before the write, so a Namespace cannot escape by dropping its label. */
function objectExpressions({ for: kind, objectSelector, namespaceSelector }: Admission): Expression[] {
  return [objectSelector, isNamespace(kind) ? namespaceSelector : undefined].flatMap(expressionsOf);
}

/** CEL that is false for the writes that the control plane or Longshore's start needs, beyond the exempt namespaces. */
function notSystem(admission: Admission, scope: AdmissionScope, crds: string[]): string {
  const { for: kind } = admission;
  const user = "request.userInfo.?username.orValue('')";
  const groups = 'request.userInfo.?groups.orValue([])';
  // The API server keeps its own Service in `default`.
  const exempt = [`${user} == 'system:apiserver'`];
  // In a namespace, the control plane writes for others: a ReplicaSet's Pods must be reviewed.
  if (!isSelectedByNamespace(kind)) {
    exempt.push(
      `${user} in ${JSON.stringify(CONTROL_PLANE_USERS)}`,
      `${user} != '${GARBAGE_COLLECTOR}' && ${groups}.exists(group, group in ${JSON.stringify(CONTROL_PLANE_GROUPS)})`,
    );
  }
  // The request has no name when a whole collection is deleted.
  const name = "(object != null ? object : oldObject).metadata.?name.orValue('')";
  if (isNamespace(kind)) exempt.push(`${name} in ${JSON.stringify(exemptNamespaces(admission, scope))}`);
  // Anyone who may create a role or a binding can name it like one of Longshore's.
  if (kind.group === 'rbac.authorization.k8s.io')
    exempt.push(
      `${name}.matches('^${scope.systemNamespace}:${scope.serviceAccount}(-|$)') && ${IS_ADMINISTRATOR}`,
    );
  if (kind.group === 'apiextensions.k8s.io') exempt.push(`${name} in ${JSON.stringify(crds)}`);
  return `!(${exempt.join(' || ')})`;
}

/** In the one form that the API server stores as it is given, with no empty map or list. */
function expressionsOf(selector: LabelSelector | undefined): Expression[] {
  const labels = Object.entries(selector?.matchLabels ?? {});
  return [
    ...labels.map(([key, value]) => ({ key, operator: 'In', values: [value] })),
    ...(selector?.matchExpressions ?? []).map(({ key, operator, values }) =>
      values?.length ? { key, operator, values: [...values] } : { key, operator },
    ),
  ];
}

function selectorOf(matchExpressions: Expression[]): Selector {
  return matchExpressions.length > 0 ? { matchExpressions } : {};
}
