// Derives the webhook configurations and conversion settings from the resources' hooks. The gateway registers the
// same objects that `manifests webhooks` prints.
import {
  type CustomResourceDefinition,
  MutatingWebhookConfiguration,
  ValidatingWebhookConfiguration,
} from '../sdk/builtin.ts';
import type { VersionHooks } from '../sdk/hooks.ts';
import type { Resource } from '../sdk/resource.ts';

export const ADMISSION_VERBS = ['mutate', 'validate'] as const;
export const CONFIGURATION_KINDS = {
  mutate: MutatingWebhookConfiguration,
  validate: ValidatingWebhookConfiguration,
};
export const INJECT_ANNOTATION = 'cert-manager.io/inject-ca-from';
const DEFAULT_TIMEOUT_MS = 5000;

export type AdmissionVerb = (typeof ADMISSION_VERBS)[number];
export type Configuration = ValidatingWebhookConfiguration | MutatingWebhookConfiguration;
export type WebhookEntry = NonNullable<MutatingWebhookConfiguration['webhooks']>[number];
export type ClientConfig = WebhookEntry['clientConfig'];
export type ConversionSettings = NonNullable<CustomResourceDefinition['spec']['conversion']>;

/** Where API servers reach the webhooks: an origin, or a Service in the system namespace. */
export type WebhookAddress = { url: string } | { service: string; port: number };

/** What tells one installation's objects from another's. */
export interface InstallationIdentity {
  systemNamespace: string;
  serviceAccount: string;
}

export interface WebhookRegistration extends InstallationIdentity {
  address: WebhookAddress;
  /** Undefined for all. */
  namespaces: readonly string[] | undefined;
  /** `namespace/name` of the Certificate whose CA cert-manager injects. */
  certManager?: string;
  /** PEM. */
  bundle?: string;
}

/** One `validate` or `mutate`. */
export interface AdmissionRoute {
  verb: AdmissionVerb;
  resource: Resource;
  hooks: VersionHooks;
  path: string;
  timeout: number;
}

/** Lets finalizers and owner references change while no webhook answers, so that a deletion always completes. */
const NOT_HOUSEKEEPING = `request.operation != 'UPDATE' || !(
  (has(oldObject.metadata.deletionTimestamp) && size(object.metadata.?finalizers.orValue([])) == 0) || (
    oldObject.all(key, key in object) &&
    object.all(key, key == 'metadata' || (key in oldObject && object[key] == oldObject[key])) && (
      has(oldObject.metadata.deletionTimestamp) || (
        object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({}) &&
        object.metadata.?annotations.orValue({}) == oldObject.metadata.?annotations.orValue({})))))`;

export function configurationName({ serviceAccount, systemNamespace }: InstallationIdentity): string {
  return `${serviceAccount}.${systemNamespace}.longshore.dev`;
}

export function secretName({ serviceAccount }: Pick<InstallationIdentity, 'serviceAccount'>): string {
  return `${serviceAccount}-webhook-tls`;
}

export function crdName({ plural, group }: Resource): string {
  return `${plural}.${group}`;
}

export function converts({ hooks }: Resource): boolean {
  return hooks.some(({ convert }) => convert);
}

/** The verbs for which any of the resources has a webhook. */
export function admissionVerbsOf(resources: readonly Resource[]): AdmissionVerb[] {
  return ADMISSION_VERBS.filter((verb) => admissionRoutes(resources, verb).length > 0);
}

export function hasWebhooks(resource: Resource): boolean {
  return converts(resource) || admissionVerbsOf([resource]).length > 0;
}

export function conversionPath({ group, plural }: Resource): string {
  return `/convert/${group}/${plural}`;
}

/** Such a version has a mutating webhook even with no `mutate`, to check required fields before they are converted. */
export function isConvertedToMutate(resource: Resource, hooks: VersionHooks): boolean {
  return hooks.convert !== undefined && resource.hooks[0]!.mutate !== undefined;
}

/** In the order of calling: a resource's storage version comes last, and so sees what the others changed. */
export function admissionRoutes(resources: readonly Resource[], verb: AdmissionVerb): AdmissionRoute[] {
  return resources.flatMap((resource) =>
    resource.hooks
      .toReversed()
      .filter(
        (hooks) => hooks[verb] !== undefined || (verb === 'mutate' && isConvertedToMutate(resource, hooks)),
      )
      .map((hooks) => ({
        verb,
        resource,
        hooks,
        path: `/${verb}/${resource.group}/${hooks.version}/${resource.plural}`,
        timeout: hooks.admission?.timeout ?? DEFAULT_TIMEOUT_MS,
      })),
  );
}

/** The name that an API server expects in the certificate. */
export function hostOf(address: WebhookAddress, systemNamespace: string): string {
  if ('service' in address) return `${address.service}.${systemNamespace}.svc`;
  return new URL(address.url).hostname.replace(/^\[|\]$/g, '');
}

/** The configurations that have an entry. */
export function configurationsOf(
  resources: readonly Resource[],
  registration: WebhookRegistration,
): Configuration[] {
  return ADMISSION_VERBS.flatMap((verb) => {
    const webhooks = entriesOf(resources, verb, registration);
    const metadata = { name: configurationName(registration), ...injection(registration) };
    return webhooks.length > 0 ? [CONFIGURATION_KINDS[verb].of({ metadata, webhooks })] : [];
  });
}

/** Spells out the API server's defaults, so that what is stored equals what was sent. */
export function entriesOf(
  resources: readonly Resource[],
  verb: AdmissionVerb,
  registration: WebhookRegistration,
): WebhookEntry[] {
  const { namespaces } = registration;
  return admissionRoutes(resources, verb).map(({ resource, hooks, path, timeout }) => ({
    name: `${verb}.${hooks.version}.${crdName(resource)}`,
    clientConfig: clientConfigOf(path, registration),
    rules: [
      {
        operations: ['CREATE', 'UPDATE'],
        apiGroups: [resource.group],
        apiVersions: [hooks.version],
        resources: [resource.plural],
        scope: resource.namespaced ? 'Namespaced' : 'Cluster',
      },
    ],
    matchPolicy: hooks === resource.hooks[0] ? 'Equivalent' : 'Exact',
    namespaceSelector: resource.namespaced && namespaces ? selectorOf(namespaces) : {},
    objectSelector: {},
    matchConditions: [{ name: 'not-housekeeping', expression: NOT_HOUSEKEEPING }],
    failurePolicy: hooks.admission?.failurePolicy ?? 'Fail',
    timeoutSeconds: Math.ceil(timeout / 1000) + 1,
    sideEffects: 'NoneOnDryRun',
    admissionReviewVersions: ['v1'],
    ...(verb === 'mutate' && { reinvocationPolicy: 'Never' }),
  }));
}

export function conversionOf(resource: Resource, registration: WebhookRegistration): ConversionSettings {
  const clientConfig = clientConfigOf(conversionPath(resource), registration);
  return { strategy: 'Webhook', webhook: { clientConfig, conversionReviewVersions: ['v1'] } };
}

/** The CRD, with conversion settings if it has a `convert`. */
export function registeredCrd(
  resource: Resource,
  registration: WebhookRegistration,
): CustomResourceDefinition {
  const crd = resource.crd();
  if (!converts(resource)) return crd;
  return {
    ...crd,
    metadata: { ...crd.metadata, ...injection(registration) },
    spec: { ...crd.spec, conversion: conversionOf(resource, registration) },
  };
}

function clientConfigOf(
  path: string,
  { address, systemNamespace, bundle }: WebhookRegistration,
): ClientConfig {
  return {
    ...('url' in address
      ? { url: address.url + path }
      : { service: { namespace: systemNamespace, name: address.service, port: address.port, path } }),
    ...(bundle && { caBundle: Buffer.from(bundle).toString('base64') }),
  };
}

function selectorOf(namespaces: readonly string[]): WebhookEntry['namespaceSelector'] {
  return {
    matchExpressions: [{ key: 'kubernetes.io/metadata.name', operator: 'In', values: [...namespaces] }],
  };
}

function injection({ certManager }: WebhookRegistration): { annotations?: Record<string, string> } {
  return certManager ? { annotations: { [INJECT_ANNOTATION]: certManager } } : {};
}
