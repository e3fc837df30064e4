// Derives the webhook configurations and conversion settings from the definitions. The gateway registers the
// same objects that `manifests webhooks` prints.
import type { OwnerReference } from '../../infra/kube/types.ts';
import { memberConfigurationName } from '../model/member-webhooks.ts';
import {
  type CustomResourceDefinition,
  MutatingWebhookConfiguration,
  ValidatingWebhookConfiguration,
} from '../sdk/builtin.ts';
import type { Resource } from '../sdk/resource.ts';
import {
  ADMISSION_VERBS,
  admissionEntries,
  type AdmissionScope,
  type AdmissionVerb,
  admissionVerbsOf,
  type InstallationIdentity,
  type WebhookEntry,
} from './admission.ts';
import { type Definition, resourcesOf } from './crds.ts';

export const CONFIGURATION_KINDS = {
  mutate: MutatingWebhookConfiguration,
  validate: ValidatingWebhookConfiguration,
};
export const INJECT_ANNOTATION = 'cert-manager.io/inject-ca-from';

export type Configuration = ValidatingWebhookConfiguration | MutatingWebhookConfiguration;
export type ClientConfig = WebhookEntry['clientConfig'];
export type ConversionSettings = NonNullable<CustomResourceDefinition['spec']['conversion']>;

/** Where API servers reach the webhooks: an origin, or a Service in the system namespace. */
export type WebhookAddress = { url: string } | { service: string; port: number };

export interface WebhookRegistration extends AdmissionScope {
  address: WebhookAddress;
  /** `namespace/name` of the Certificate whose CA cert-manager injects. */
  certManager?: string;
  /** PEM. */
  bundle?: string;
  /** Set in a member of a fleet, where the identity is that of Longshore's account there. */
  member?: MemberRegistration;
}

interface MemberRegistration {
  /** The path at which this member calls a webhook. */
  signed(path: string): string;
  /** False keeps working what is registered, and adds nothing. */
  adds: boolean;
  /** Since when this replica has wanted the same there, in epoch milliseconds. */
  startedAt: number;
  owner: OwnerReference | undefined;
}

export function configurationName(identity: InstallationIdentity & { member?: unknown }): string {
  if (identity.member) return memberConfigurationName(identity);
  return `${identity.serviceAccount}.${identity.systemNamespace}.longshore.dev`;
}

export function secretName({ serviceAccount }: Pick<InstallationIdentity, 'serviceAccount'>): string {
  return `${serviceAccount}-webhook-tls`;
}

export function memberSecretName({ serviceAccount }: Pick<InstallationIdentity, 'serviceAccount'>): string {
  return `${serviceAccount}-member-webhook-tls`;
}

export function crdName({ plural, group }: Resource): string {
  return `${plural}.${group}`;
}

export function converts({ hooks }: Resource): boolean {
  return hooks.some(({ convert }) => convert);
}

export function hasWebhooks(definitions: readonly Definition[]): boolean {
  return resourcesOf(definitions).some(converts) || admissionVerbsOf(definitions).length > 0;
}

export function conversionPath({ group, plural }: Resource): string {
  return `/convert/${group}/${plural}`;
}

/** The name that an API server expects in the certificate. */
export function hostOf(address: WebhookAddress, systemNamespace: string): string {
  if ('service' in address) return `${address.service}.${systemNamespace}.svc`;
  return new URL(address.url).hostname.replace(/^\[|\]$/g, '');
}

/** The configurations that have an entry. */
export function configurationsOf(
  definitions: readonly Definition[],
  registration: WebhookRegistration,
): Configuration[] {
  return ADMISSION_VERBS.flatMap((verb) => {
    const webhooks = entriesOf(definitions, verb, registration);
    const metadata = { name: configurationName(registration), ...injection(registration) };
    return webhooks.length > 0 ? [CONFIGURATION_KINDS[verb].of({ metadata, webhooks })] : [];
  });
}

export function entriesOf(
  definitions: readonly Definition[],
  verb: AdmissionVerb,
  registration: WebhookRegistration,
): WebhookEntry[] {
  return admissionEntries(definitions, verb, registration, (path) => clientConfigOf(path, registration));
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
  unsigned: string,
  { address, systemNamespace, bundle, member }: WebhookRegistration,
): ClientConfig {
  const path = member?.signed(unsigned) ?? unsigned;
  return {
    ...('url' in address
      ? { url: address.url + path }
      : { service: { namespace: systemNamespace, name: address.service, port: address.port, path } }),
    ...(bundle && { caBundle: Buffer.from(bundle).toString('base64') }),
  };
}

function injection({ certManager }: WebhookRegistration): { annotations?: Record<string, string> } {
  return certManager ? { annotations: { [INJECT_ANNOTATION]: certManager } } : {};
}
