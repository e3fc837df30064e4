import { isDeepStrictEqual } from 'node:util';
import type { CustomResourceDefinition } from '../sdk/builtin.ts';
import type { Controller } from '../sdk/controller.ts';
import { crdDifferences } from '../sdk/crd-differences.ts';
import { mirroredKinds } from '../sdk/declarations.ts';
import { isResource } from '../sdk/resource.ts';

interface Declared {
  crd: CustomResourceDefinition;
  controller: string;
}

/** The CRD of each `defineResource` kind that the controllers declare, once, sorted by name. */
export function crdsOf(controllers: readonly Controller[]): CustomResourceDefinition[] {
  const found: Declared[] = [];
  for (const controller of controllers) {
    for (const kind of [...mirroredKinds(controller), ...(controller.readsLive ?? [])].filter(isResource)) {
      const declared = { crd: kind.crd(), controller: controller.name };
      const earlier = found.find(({ crd }) => claimSameName(crd, declared.crd));
      if (!earlier) found.push(declared);
      else if (!isDeepStrictEqual(earlier.crd, declared.crd)) throw conflict(earlier, declared);
    }
  }
  return found.map(({ crd }) => crd).sort((a, b) => (a.metadata.name < b.metadata.name ? -1 : 1));
}

function claimSameName(
  { spec: a }: CustomResourceDefinition,
  { spec: b }: CustomResourceDefinition,
): boolean {
  return a.group === b.group && (a.names.plural === b.names.plural || a.names.kind === b.names.kind);
}

function conflict(first: Declared, second: Declared): TypeError {
  const users = [...new Set([first.controller, second.controller])].map((name) => `"${name}"`).join(' and ');
  const [difference = 'their descriptions or order differ'] = crdDifferences(second.crd, first.crd);
  return new TypeError(
    `${first.crd.metadata.name} has two different definitions, in ${users} (${difference}). ` +
      'Share one defineResource, and add other versions to it with withVersion.',
  );
}
