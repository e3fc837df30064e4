import { isDeepStrictEqual } from 'node:util';
import { isApiError } from '../../../infra/kube/errors.ts';
import type { KubeObject, Stored } from '../../../infra/kube/types.ts';
import { isMapping } from '../../../infra/primitives/json.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import {
  ADMISSION_VERBS,
  type AdmissionVerb,
  type ClientConfig,
  type Configuration,
  CONFIGURATION_KINDS,
  configurationName,
  conversionOf,
  converts,
  crdName,
  entriesOf,
  INJECT_ANNOTATION,
  type WebhookRegistration,
} from '../../manifests/webhooks.ts';
import type { Cluster } from '../../model/cluster.ts';
import { CustomResourceDefinition } from '../../sdk/builtin.ts';
import { crdDifferences } from '../../sdk/crd-differences.ts';
import type { Resource } from '../../sdk/resource.ts';
import { certificatesIn } from '../certificates/pem.ts';
import { NamedObject } from '../named-object.ts';
import { Claim, CLAIM_ANNOTATION } from './claim.ts';

/** One object through which an API server learns of the webhooks. */
export interface Target {
  /** For the log. */
  description: string;
  object: NamedObject<KubeObject>;
  /** False when the code has no webhook for it, so that only leftovers are removed. */
  isWanted: boolean;
  claim: Claim;
  /** The CAs that each of its entries trusts. */
  bundlesOf(stored: Stored): string[][];
  /** Resolves to whether it wrote. An undefined bundle keeps the one that is there. */
  update(stored: Stored | undefined, bundle: string[] | undefined, signal: AbortSignal): Promise<boolean>;
}

/** The part of an object that is ours, and how to keep it. */
interface Shape<T extends KubeObject> {
  object: NamedObject<T>;
  claim: Claim;
  certManager: string | undefined;
  /** As a merge patch. */
  wanted: object | undefined;
  installed(stored: T): object;
  clientsOf(object: Partial<T>): ClientConfig[];
}

export function targetsOf(
  cluster: Cluster,
  resources: Resource[],
  settings: Omit<WebhookRegistration, 'namespaces'>,
  log: Logger,
): Target[] {
  const registration = { ...settings, namespaces: cluster.namespaces };
  // Conversion comes first, because admission through another version depends on it.
  return [
    ...resources.map((resource) => conversionTarget(cluster, resource, registration, log)),
    ...ADMISSION_VERBS.map((verb) => configurationTarget(cluster, resources, verb, registration)),
  ];
}

function configurationTarget(
  cluster: Cluster,
  resources: Resource[],
  verb: AdmissionVerb,
  registration: WebhookRegistration,
): Target {
  const kind = CONFIGURATION_KINDS[verb];
  const name = configurationName(registration);
  const object = new NamedObject<Configuration>(cluster.client, kind, name);
  const webhooks = entriesOf(resources, verb, registration);
  const wanted = webhooks.length > 0 ? { webhooks } : undefined;
  const claim = new Claim(wanted, registration);
  const shape: Shape<Configuration> = {
    object,
    claim,
    wanted,
    certManager: registration.certManager,
    installed: (stored) => ({ webhooks: stored.webhooks }),
    clientsOf: (configuration) => configuration.webhooks?.map(({ clientConfig }) => clientConfig) ?? [],
  };

  /** It stays, empty, until the claim lapses, or an older replica would create it again. */
  async function remove(stored: Stored, signal: AbortSignal): Promise<boolean> {
    if (claim.yields(stored)) return false;
    const isEmptied = claim.agrees(stored) && shape.clientsOf(stored).length === 0;
    if (isEmptied && claim.isRecent(stored)) return false;
    const emptied = { metadata: claim.metadata(), webhooks: [] };
    // Once the permissions are narrowed, the older replicas cannot create it either.
    if (isEmptied || !(await isAllowed(object.patch(stored, emptied, signal))))
      await object.delete(stored, signal);
    return true;
  }

  return {
    description: `${kind.kind} ${name}`,
    object,
    claim,
    isWanted: wanted !== undefined,
    bundlesOf: (stored) => shape.clientsOf(stored).map(trustOf),
    async update(stored, bundle, signal) {
      if (wanted) return register(shape, stored ?? (await object.create(signal)), bundle, signal);
      return stored ? remove(stored, signal) : false;
    },
  };
}

function conversionTarget(
  cluster: Cluster,
  resource: Resource,
  registration: WebhookRegistration,
  log: Logger,
): Target {
  const name = crdName(resource);
  const object = new NamedObject(cluster.client, CustomResourceDefinition, name);
  const wanted = converts(resource)
    ? { spec: { conversion: conversionOf(resource, registration) } }
    : undefined;
  const claim = new Claim(wanted, registration);
  const shape: Shape<CustomResourceDefinition> = {
    object,
    claim,
    wanted,
    certManager: registration.certManager,
    installed: ({ spec }) => ({ spec: { conversion: spec.conversion } }),
    clientsOf: ({ spec }) => [spec?.conversion?.webhook?.clientConfig ?? []].flat(),
  };
  let hasWarned = false;

  async function remove(crd: Stored<CustomResourceDefinition>, signal: AbortSignal): Promise<boolean> {
    // Conversion settings that someone else made, before our reset or after it, are not ours to remove.
    if (!claim.isOurs(crd) || claim.yields(crd)) return false;
    if (crd.spec.conversion?.strategy !== 'Webhook' || claim.agrees(crd)) {
      const unclaimed = { metadata: { annotations: { [CLAIM_ANNOTATION]: null } } };
      return !claim.isRecent(crd) && isAllowed(object.patch(crd, unclaimed, signal));
    }
    if (needsConversion(crd, resource)) {
      if (!hasWarned) {
        log.warn(
          { cluster: cluster.name, crd: name },
          "This release has no convert, but the installed CRD's versions differ. Its conversion webhook stays, so " +
            'requests that need it fail and lose no fields. Restore the convert, or apply `longshore manifests crds`',
        );
      }
      hasWarned = true;
      return false;
    }
    const reset = { metadata: claim.metadata(), spec: { conversion: { strategy: 'None', webhook: null } } };
    await object.patch(crd, reset, signal);
    return true;
  }

  return {
    description: `CustomResourceDefinition ${name}`,
    object,
    claim,
    isWanted: wanted !== undefined,
    bundlesOf: (stored) => shape.clientsOf(stored).map(trustOf),
    async update(stored, bundle, signal) {
      // The CRD is the user's to install. Its watch tells when that has happened.
      if (!stored) return false;
      const crd = stored as Stored<CustomResourceDefinition>;
      return wanted ? register(shape, crd, bundle, signal) : remove(crd, signal);
    },
  };
}

/** With no webhook, the API server drops the fields that the other version lacks. */
function needsConversion(installed: CustomResourceDefinition, resource: Resource): boolean {
  const schemas = installed.spec.versions.map(({ schema }) => schema);
  const areAlike = schemas.every((schema) => isDeepStrictEqual(schema, schemas[0]));
  return !areAlike && crdDifferences(resource.crd(), installed).length > 0;
}

/** Resolves to whether it wrote. In a later replica's entries, only the bundle is kept current. */
async function register<T extends KubeObject>(
  shape: Shape<T>,
  stored: Stored<T>,
  bundle: string[] | undefined,
  signal: AbortSignal,
): Promise<boolean> {
  const { object, claim } = shape;
  const installed = shape.installed(stored);
  const yields = claim.yields(stored);
  if (yields && !(claim.isOurs(stored) && bundle)) return false;

  const wanted = structuredClone(yields ? installed : shape.wanted!);
  const caBundle = bundle
    ? Buffer.from(bundle.join('')).toString('base64')
    : shape.clientsOf(stored).find((client) => client.caBundle)?.caBundle;
  for (const client of shape.clientsOf(wanted)) {
    if (caBundle) client.caBundle = caBundle;
    else delete client.caBundle;
  }
  const isInjected = stored.metadata.annotations?.[INJECT_ANNOTATION] === shape.certManager;
  if (isDeepStrictEqual(wanted, installed) && (yields || isInjected)) {
    if (yields || claim.agrees(stored)) return false;
    // What a GitOps tool applied works without a claim.
    return isAllowed(object.patch(stored, { metadata: claim.metadata() }, signal));
  }
  const patch = { ...mergePatch(installed, wanted), metadata: yields ? undefined : claim.metadata() };
  await object.patch(stored, patch, signal);
  return true;
}

async function isAllowed(write: Promise<void>): Promise<boolean> {
  try {
    await write;
    return true;
  } catch (error) {
    if (isApiError(error, 403)) return false;
    throw error;
  }
}

function trustOf({ caBundle = '' }: ClientConfig): string[] {
  return certificatesIn(Buffer.from(caBundle, 'base64').toString());
}

/** `wanted`, with null for each field that only `installed` has. */
function mergePatch(installed: object, wanted: object): object {
  const keys = Object.keys({ ...installed, ...wanted });
  return Object.fromEntries(
    keys.map((key) => {
      const [have, want]: unknown[] = [Reflect.get(installed, key), Reflect.get(wanted, key)];
      return [key, isMapping(have) && isMapping(want) ? mergePatch(have, want) : (want ?? null)];
    }),
  );
}
