// Collects the CRDs and the admissions of the definitions, and refuses two different ones of the same name.
import { isDeepStrictEqual } from 'node:util';
import type { CustomResourceDefinition } from '../sdk/builtin.ts';
import type { Controller } from '../sdk/controller.ts';
import { crdDifferences } from '../sdk/crd-differences.ts';
import { liveKinds, mirroredKinds } from '../sdk/declarations.ts';
import type { Admission } from '../sdk/hooks.ts';
import type { Kind } from '../sdk/kind.ts';
import { isResource, type Resource } from '../sdk/resource.ts';

/** What a functions module exports: controllers, admissions, and resources that neither uses. */
export type Definition = Controller | Admission | Resource;

const HOOK_OPTIONS = ['validate', 'mutate', 'convert', 'admission'] as const;

interface DeclaredResource {
  resource: Resource;
  crd: CustomResourceDefinition;
  origin: string;
}

export function isController(definition: Definition): definition is Controller {
  return 'reconcile' in definition;
}

export function isAdmission(definition: Definition): definition is Admission {
  return !isController(definition) && ('validate' in definition || 'mutate' in definition);
}

/** Each admission once, in the order of the definitions. Throws if two have one name. */
export function admissionsOf(definitions: readonly Definition[]): Admission[] {
  const admissions = [...new Set(definitions.filter(isAdmission))];
  const repeated = admissions.find(({ name }, at) => admissions.findIndex((each) => each.name === name) < at);
  if (repeated) throw new TypeError(`two admissions are named "${repeated.name}"`);
  return admissions;
}

/** The CRD of each `defineResource` kind that is exported or declared, once, sorted by name. */
export function crdsOf(definitions: readonly Definition[]): CustomResourceDefinition[] {
  return resourcesOf(definitions).map((resource) => resource.crd());
}

/** One resource for each CRD, sorted by its name. Throws if a schema is unsound or two definitions disagree. */
export function resourcesOf(definitions: readonly Definition[]): Resource[] {
  const found: DeclaredResource[] = [];
  for (const declared of definitions.flatMap(declaredBy)) {
    const earlier = found.find(({ resource }) => claimSameName(resource, declared.resource));
    const difference = earlier && differenceOf(earlier, declared);
    if (!earlier) found.push(declared);
    else if (difference) throw conflict(earlier, declared, difference);
  }
  return found
    .sort((a, b) => (a.crd.metadata.name < b.crd.metadata.name ? -1 : 1))
    .map(({ resource }) => resource);
}

/** Every kind that a controller uses in the cluster that it runs in. */
export function kindsOf(controller: Controller): Kind[] {
  return [...mirroredKinds(controller), ...liveKinds(controller)];
}

function declaredBy(definition: Definition): DeclaredResource[] {
  const origin = 'name' in definition ? `"${definition.name}"` : "a module's exports";
  let kinds: Kind[];
  if (isController(definition)) kinds = kindsOf(definition);
  else if (isAdmission(definition)) kinds = [definition.for, ...(definition.readsLive ?? [])];
  else kinds = [definition];
  return kinds.filter(isResource).map((resource) => ({ resource, crd: resource.crd(), origin }));
}

function claimSameName(a: Resource, b: Resource): boolean {
  return a.group === b.group && (a.plural === b.plural || a.kind === b.kind);
}

function differenceOf(first: DeclaredResource, second: DeclaredResource): string | undefined {
  if (!isDeepStrictEqual(first.crd, second.crd)) {
    return crdDifferences(second.crd, first.crd)[0]?.text ?? 'their descriptions or order differ';
  }
  // By their text, since a module that is loaded twice has two copies of each function.
  const hooksOf = ({ resource }: DeclaredResource): string =>
    JSON.stringify(
      resource.hooks.map((hooks) => HOOK_OPTIONS.map((name) => hooks[name])),
      (_key, value: unknown) => (typeof value === 'function' ? String(value) : value),
    );
  return hooksOf(first) === hooksOf(second) ? undefined : 'their webhooks differ';
}

function conflict(first: DeclaredResource, second: DeclaredResource, difference: string): TypeError {
  const users = [...new Set([first.origin, second.origin])].join(' and ');
  return new TypeError(
    `${first.crd.metadata.name} has two different definitions, in ${users} (${difference}). ` +
      'Share one defineResource, and add other versions to it with withVersion.',
  );
}
