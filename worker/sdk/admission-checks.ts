// The checks of an admission's definition, and the defaults of what it covers.
import { isMapping } from '../../infra/primitives/json.ts';
import { isKind } from './declarations.ts';
import type { Admission, AdmissionOperation, AdmissionSubresource } from './hooks.ts';
import type { Kind } from './kind.ts';
import { isDnsLabel } from './names.ts';
import { ADMISSION_CHECKS, isResource } from './resource.ts';
import { type LabelSelector, selectorProblem } from './selector.ts';
import { mustBe, type OptionCheck, unknownOption, valuesProblem } from './unknown-option.ts';

const OPERATIONS: AdmissionOperation[] = ['CREATE', 'UPDATE', 'DELETE'];
const SCALABLE = ['deployments.apps', 'replicasets.apps', 'statefulsets.apps', 'replicationcontrollers'];

/**
 * What a write to each subresource does to the object. An indirect one sends an object of another kind, so the gateway
 * has to read the one that it affects, and can only allow or refuse.
 */
const SUBRESOURCES: Record<AdmissionSubresource, { operation: AdmissionOperation; isIndirect: boolean }> = {
  ephemeralcontainers: { operation: 'UPDATE', isIndirect: false },
  resize: { operation: 'UPDATE', isIndirect: false },
  status: { operation: 'UPDATE', isIndirect: false },
  scale: { operation: 'UPDATE', isIndirect: true },
  eviction: { operation: 'DELETE', isIndirect: true },
};

/** Whether a kind has each of the modifiers that mean nothing for what an API server sends to a webhook. */
const IDLE_MODIFIERS: Record<string, (kind: Kind) => unknown> = {
  matching: (kind) => kind.filter,
  metadataOnly: (kind) => kind.metadataOnly,
  dropFields: (kind) => kind.dropped.length,
  keepAnnotations: (kind) => kind.keptAnnotations?.length,
  allowing: (kind) => kind.verbs,
  adopting: (kind) => kind.adopts,
  pruning: (kind) => kind.prunes,
};

const functionProblem = mustBe('a function', (value) => typeof value === 'function');
const labelsProblem: OptionCheck = (value, path) => {
  const problem = isMapping(value) && unknownOption(value, ['matchLabels', 'matchExpressions']);
  const found = problem || selectorProblem(value as LabelSelector);
  return found && `${path}: ${found}`;
};

const CHECKS: Record<keyof Admission, OptionCheck> = {
  name: mustBe('at most 63 lower-case letters, digits and inner hyphens, such as "pod-policy"', isDnsLabel),
  for: mustBe("a kind: a built-in one from 'longshore', or one made by defineResource or defineKind", isKind),
  operations: mustBe(
    `a list of at least one of ${OPERATIONS.join(', ')}`,
    (list) => Array.isArray(list) && list.length > 0 && list.every((each) => OPERATIONS.includes(each)),
  ),
  subresources: mustBe('a list', Array.isArray),
  namespaceSelector: labelsProblem,
  objectSelector: labelsProblem,
  includeSystem: mustBe('true or false', (value) => typeof value === 'boolean'),
  readsLive: mustBe('a list of kinds', (list) => Array.isArray(list) && list.every(isKind)),
  ...ADMISSION_CHECKS,
  mutate: functionProblem,
  validate: functionProblem,
};

/** Throws a `TypeError` that says how to fix the first mistake. It checks types too, for plain JavaScript. */
export function checkAdmission(admission: Admission): void {
  if (!isMapping(admission as unknown))
    throw new TypeError('An admission is an object with name, for, and validate or mutate.');
  const problem =
    unknownOption(admission, Object.keys(CHECKS)) ??
    valuesProblem(admission, CHECKS, { required: ['name', 'for'] }) ??
    idleProblem(admission);
  if (problem) throw new TypeError(`Admission ${JSON.stringify(admission.name)}: ${problem}`);
}

/** The operations that the admission reviews, or that one of its functions does. */
export function operationsOf(
  { operations = ['CREATE', 'UPDATE'] }: Admission,
  verb?: 'mutate' | 'validate',
): AdmissionOperation[] {
  return OPERATIONS.filter((each) => operations.includes(each) && !(verb === 'mutate' && each === 'DELETE'));
}

/** The direct or the indirect subresources through which the admission's operations can be made. */
export function subresourcesOf(admission: Admission, way: 'direct' | 'indirect'): AdmissionSubresource[] {
  return [...new Set(admission.subresources ?? defaultSubresources(admission.for))].filter((name) => {
    const { operation, isIndirect } = SUBRESOURCES[name];
    return isIndirect === (way === 'indirect') && operationsOf(admission).includes(operation);
  });
}

/** The field that a write to `scale` sets, if the kind is known to have that subresource. */
export function replicasPathOf(kind: Kind): string[] | undefined {
  if (!isResource(kind)) return SCALABLE.includes(resourceName(kind)) ? ['spec', 'replicas'] : undefined;
  const version = kind.crd().spec.versions.find(({ name }) => name === kind.version);
  return version?.subresources?.scale?.specReplicasPath.split('.').slice(1);
}

/** As in `kubectl get`: `pods`, or `deployments.apps`. */
export function resourceName({ group, plural }: Pick<Kind, 'group' | 'plural'>): string {
  return group ? `${plural}.${group}` : plural;
}

/** Whether a namespace selector applies to the kind. For a Namespace, it selects by the object's own labels. */
export function isSelectedByNamespace(kind: Kind): boolean {
  return kind.namespaced || isNamespace(kind);
}

export function isNamespace(kind: Kind): boolean {
  return resourceName(kind) === 'namespaces';
}

/** Those by which a policy on the object itself would be bypassed. */
function defaultSubresources(kind: Kind): AdmissionSubresource[] {
  if (resourceName(kind) === 'pods') return ['ephemeralcontainers', 'resize', 'eviction'];
  return replicasPathOf(kind) ? ['scale'] : [];
}

/** Finds an option that the API server would accept, and that would have no effect. */
function idleProblem(admission: Admission): string | undefined {
  const { for: kind, subresources = [], readsLive = [] } = admission;
  const operations = operationsOf(admission);
  if (!admission.validate && !admission.mutate) return 'it has no function. Add `validate` or `mutate`.';
  if (admission.mutate && operations.join() === 'DELETE')
    return 'mutate is never called for a DELETE. Use `validate`.';
  const unstored = [kind, ...readsLive].find((each) => each.unstored);
  if (unstored) return `a ${unstored.kind} is never stored, so it can be neither reviewed nor read.`;
  const modifier = Object.keys(IDLE_MODIFIERS).find((name) => IDLE_MODIFIERS[name]!(kind));
  if (modifier)
    return `for takes a whole kind, on which ${modifier} would have no effect. Only inNamespace and the selectors narrow it.`;
  if (kind.group === 'admissionregistration.k8s.io')
    return `the API server calls no webhook for a ${kind.kind}.`;
  if (admission.namespaceSelector && !isSelectedByNamespace(kind))
    return `a ${kind.kind} is in no namespace. Remove namespaceSelector.`;
  const known = [...defaultSubresources(kind), 'status'];
  for (const name of subresources) {
    if (!known.includes(name))
      return `subresources has ${JSON.stringify(name)}. Those of a ${kind.kind} are ${known.join(', ')}.`;
    const { operation, isIndirect } = SUBRESOURCES[name];
    if (!operations.includes(operation)) return `the subresource ${name} needs ${operation} in operations.`;
    if (isIndirect && !admission.validate) return `only validate is called for the subresource ${name}.`;
  }
  return undefined;
}
