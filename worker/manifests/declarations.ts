// Writes definitions as JSON, without their code, and reads them back. What comes back gives the same CRDs, permissions
// and webhooks, so an administrator's commands need never run a deployed function.
import { z } from 'zod';
import type { CustomResourceDefinition } from '../sdk/builtin.ts';
import { isKind } from '../sdk/declarations.ts';
import { isResource, type Resource } from '../sdk/resource.ts';
import { admissionsOf, type Definition, isAdmission, isController, resourcesOf } from './crds.ts';
import { crdName } from './webhooks.ts';

/** Stands for a function. No option of a definition can have this value. */
const CODE = '\0code';
/** The rest of a version is its schemas, which the CRD has. */
const HOOK_FIELDS = ['version', 'validate', 'mutate', 'convert', 'admission'] as const;

const declarationsSchema = z.object({
  crds: z.array(z.looseObject({})),
  definitions: z.array(z.looseObject({})),
});

function notLoaded(): never {
  throw new Error('The code of a deployed function is not loaded here');
}

export function encodeDeclarations(definitions: readonly Definition[]): string {
  // Settings may come from the variables of whoever deploys.
  const plain = definitions.map((each) =>
    isController(each) ? { ...each, settings: undefined, metrics: undefined } : each,
  );
  const encoded = JSON.stringify(plain, (_key, value: unknown) => {
    if (typeof value === 'function') return CODE;
    if (!isKind(value) || !isResource(value)) return value;
    const hooks = value.hooks.map((all) => Object.fromEntries(HOOK_FIELDS.map((name) => [name, all[name]])));
    return { ...value, hooks, versions: undefined };
  });
  const crds = resourcesOf(definitions).map((resource) => resource.crd());
  return `{"crds":${JSON.stringify(crds)},"definitions":${encoded}}`;
}

/**
 * The definitions, whose functions throw. They can be listed after those of `beside`, even if these have another
 * version of the same function: a resource takes its CRD and webhooks from there, and an admission gets a free name.
 */
export function decodeDeclarations(text: string, beside: readonly Definition[] = []): Definition[] {
  const crds = declarationsSchema.parse(JSON.parse(text)).crds as unknown as CustomResourceDefinition[];
  const known = new Map(resourcesOf(beside).map((resource) => [crdName(resource), resource]));
  const { definitions } = JSON.parse(text, (_key, value: unknown) => {
    if (value === CODE) return notLoaded;
    if (!isKind(value) || !isResource(value)) return value;
    const first = known.get(crdName(value));
    // A kind that is only reached in other clusters brings no CRD.
    const crd = first?.crd() ?? crds.find(({ metadata }) => metadata.name === crdName(value));
    return { ...value, hooks: (first ?? value).hooks, crd: crd && (() => structuredClone(crd)) } as Resource;
  }) as { definitions: Definition[] };
  const taken = admissionsOf(beside).map(({ name }) => name);
  return definitions.map((each) =>
    isAdmission(each) && taken.includes(each.name)
      ? { ...each, name: `${each.name}-${beside.length}` }
      : each,
  );
}
