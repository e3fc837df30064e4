// Decides which definitions have their webhooks in a member of a fleet, and how a CRD with a `convert` gets there.
import { isSelectedByNamespace, resourceName } from '../sdk/admission-checks.ts';
import type { CustomResourceDefinition } from '../sdk/builtin.ts';
import { isResource, type Resource } from '../sdk/resource.ts';
import { type Definition, isAdmission, isController, kindsOf } from './crds.ts';
import { type ClientConfig, converts } from './webhooks.ts';

/** The name by which `Member.runs` and `--enable` know a definition. No controller's name has a slash. */
export function enabledName(definition: Definition): string {
  if (isController(definition)) return definition.name;
  return isAdmission(definition) ? `admission/${definition.name}` : `resource/${resourceName(definition)}`;
}

/** Whether it brings a webhook. Unlike `hasWebhooks`, it builds no CRD. */
export function hasHooks(definition: Definition): boolean {
  if (isAdmission(definition)) return true;
  const kinds = isController(definition) ? kindsOf(definition) : [definition];
  return kinds
    .filter(isResource)
    .some(({ hooks }) =>
      hooks.some((each) => (['validate', 'mutate', 'convert'] as const).some((name) => each[name])),
    );
}

/**
 * A resource that a controller uses goes where that controller does. In a member that is confined to some namespaces,
 * any other hook must be one that the API server can confine to those.
 */
export function definitionsInMember(
  definitions: readonly Definition[],
  isConfined: boolean,
  isEnabled: (definition: Definition) => boolean,
): Definition[] {
  const used = new Set(
    definitions.filter(isController).flatMap(kindsOf).filter(isResource).map(resourceName),
  );
  return definitions.filter((definition) => {
    if (!isEnabled(definition)) return false;
    if (isController(definition)) return !definition.hubOnly;
    if (isAdmission(definition)) return !isConfined || isSelectedByNamespace(definition.for);
    return !used.has(resourceName(definition)) && (!isConfined || definition.namespaced);
  });
}

/**
 * The CRD to apply in a member. Only a gateway knows the address of its conversion webhook, so it keeps the one that
 * is installed, or gets one at which nothing answers. Until a gateway replaces that, the stored version is served, and a
 * request for another fails rather than lose fields. With the `service` of an agent, the gateway only adds to it, so the
 * CRD can be applied again without a conflict.
 */
export function memberCrd(
  resource: Resource,
  installed: CustomResourceDefinition | undefined,
  service: NonNullable<ClientConfig['service']> = {
    namespace: 'kube-system',
    name: 'longshore-webhooks-not-registered',
  },
): CustomResourceDefinition {
  const crd = resource.crd();
  if (!converts(resource)) return crd;
  const webhook = installed?.spec.conversion?.webhook ?? {
    clientConfig: { service },
    conversionReviewVersions: ['v1'],
  };
  return { ...crd, spec: { ...crd.spec, conversion: { strategy: 'Webhook', webhook } } };
}
