import { createHash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { isMapping } from '../../../infra/kube/fields.ts';
import type { KubeObject, Stored } from '../../../infra/kube/types.ts';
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
  type Registration,
} from '../../manifests/webhooks.ts';
import type { Cluster } from '../../runtime/runtime.ts';
import { CustomResourceDefinition } from '../../sdk/builtin.ts';
import type { Resource } from '../../sdk/resource.ts';
import { certificatesIn } from '../certificates/pem.ts';
import { NamedObject } from '../named-object.ts';

const CLAIM_ANNOTATION = 'longshore.dev/registered';
/** How long an older replica leaves a newer one's entries alone. After that, the rollout may have been undone. */
const CLAIM_MS = 300_000;

/** One object through which an API server learns of the webhooks. */
export interface Target {
  /** For the log. */
  description: string;
  object: NamedObject<KubeObject>;
  /** False when the code has no webhook for it, so that only leftovers are removed. */
  isWanted: boolean;
  /** Whether this installation was the last to register in it. */
  isOurs(stored: Stored): boolean;
  /** The CAs that each of its entries trusts. */
  bundlesOf(stored: Stored): string[][];
  /** Resolves to whether it wrote. An undefined bundle keeps the one that is there. */
  update(stored: Stored | undefined, bundle: string[] | undefined, signal: AbortSignal): Promise<boolean>;
}

/** The part of an object that is ours, as a merge patch. */
interface Shape<T extends KubeObject> {
  wanted(): object;
  installed(stored: T): object;
  clientsOf(object: Partial<T>): ClientConfig[];
}

export function targetsOf(
  cluster: Cluster,
  resources: Resource[],
  settings: Omit<Registration, 'namespaces'>,
): Target[] {
  const registration = { ...settings, namespaces: cluster.namespaces };
  // Conversion comes first, because admission through another version depends on it.
  return [
    ...resources.map((resource) => conversionTarget(cluster, resource, registration)),
    ...ADMISSION_VERBS.map((verb) => configurationTarget(cluster, resources, verb, registration)),
  ];
}

function configurationTarget(
  cluster: Cluster,
  resources: Resource[],
  verb: AdmissionVerb,
  registration: Registration,
): Target {
  const kind = CONFIGURATION_KINDS[verb];
  const name = configurationName(registration);
  const object = new NamedObject<Configuration>(cluster.client, kind, name);
  const webhooks = entriesOf(resources, verb, registration);
  const shape: Shape<Configuration> = {
    wanted: () => structuredClone({ webhooks }),
    installed: (stored) => ({ webhooks: stored.webhooks }),
    clientsOf: (configuration) => configuration.webhooks?.map(({ clientConfig }) => clientConfig) ?? [],
  };
  const claim = new Claim(shape, registration);
  return {
    description: `${kind.kind} ${name}`,
    object,
    isWanted: webhooks.length > 0,
    isOurs: (stored) => claim.isOurs(stored),
    bundlesOf: (stored) => shape.clientsOf(stored).map(trustOf),
    async update(stored, bundle, signal) {
      if (webhooks.length === 0) {
        if (!stored || claim.yields(stored)) return false;
        await object.delete(stored, signal);
        return true;
      }
      const present = stored ?? (await object.create(signal));
      const patch = claim.patchFor(present, bundle);
      if (patch) await object.patch(present, patch, signal);
      return patch !== undefined;
    },
  };
}

function conversionTarget(cluster: Cluster, resource: Resource, registration: Registration): Target {
  const name = crdName(resource);
  const object = new NamedObject(cluster.client, CustomResourceDefinition, name);
  const shape: Shape<CustomResourceDefinition> = {
    wanted: () => ({
      spec: { conversion: converts(resource) ? conversionOf(resource, registration) : undefined },
    }),
    installed: ({ spec }) => ({ spec: { conversion: spec.conversion } }),
    clientsOf: ({ spec }) => [spec?.conversion?.webhook?.clientConfig ?? []].flat(),
  };
  const claim = new Claim(shape, registration);
  return {
    description: `CustomResourceDefinition ${name}`,
    object,
    isWanted: converts(resource),
    isOurs: (stored) => claim.isOurs(stored),
    bundlesOf: (stored) => shape.clientsOf(stored).map(trustOf),
    async update(stored, bundle, signal) {
      // The CRD is the user's to install. Its watch tells when that has happened.
      if (!stored) return false;
      const crd = stored as Stored<CustomResourceDefinition>;
      const patch = converts(resource) ? claim.patchFor(crd, bundle) : removalFor(crd, claim);
      if (patch) await object.patch(stored, patch, signal);
      return patch !== undefined;
    },
  };
}

/** Conversion settings that someone else made are not ours to remove. */
function removalFor(
  crd: CustomResourceDefinition,
  claim: Claim<CustomResourceDefinition>,
): object | undefined {
  if (crd.spec.conversion?.strategy !== 'Webhook' || !claim.isOurs(crd) || claim.yields(crd))
    return undefined;
  return {
    metadata: { annotations: { [CLAIM_ANNOTATION]: null, [INJECT_ANNOTATION]: null } },
    spec: { conversion: { strategy: 'None', webhook: null } },
  };
}

/**
 * Keeps replicas of two releases from undoing each other's writes during a rollout: the one that started later
 * decides the entries. An annotation says which installation wrote what, when its replica started, and when.
 */
class Claim<T extends KubeObject> {
  readonly #shape: Shape<T>;
  readonly #certManager: string | undefined;
  readonly #owner: string;
  readonly #digest: string;
  readonly #startedAt = Date.now();

  constructor(shape: Shape<T>, registration: Registration) {
    this.#shape = shape;
    this.#certManager = registration.certManager;
    this.#owner = configurationName(registration);
    const text = JSON.stringify([shape.wanted(), registration.certManager]);
    this.#digest = createHash('sha256').update(text).digest('hex').slice(0, 16);
  }

  isOurs(stored: KubeObject): boolean {
    return claimOf(stored)[0] === this.#owner;
  }

  yields(stored: KubeObject): boolean {
    const [, digest, startedAt = '', writtenAt = ''] = claimOf(stored);
    const isRecent = Math.abs(Date.now() - Date.parse(writtenAt)) < CLAIM_MS;
    return digest !== this.#digest && isRecent && Date.parse(startedAt) > this.#startedAt;
  }

  /** Undefined if the object is as it should be. */
  patchFor(stored: T, bundle: string[] | undefined): object | undefined {
    const shape = this.#shape;
    const installed = shape.installed(stored);
    const yields = this.yields(stored);
    if (yields && !(this.isOurs(stored) && bundle)) return undefined;

    const wanted = yields ? structuredClone(installed) : shape.wanted();
    const caBundle = bundle
      ? Buffer.from(bundle.join('')).toString('base64')
      : shape.clientsOf(stored).find((client) => client.caBundle)?.caBundle;
    for (const client of shape.clientsOf(wanted)) {
      if (caBundle) client.caBundle = caBundle;
      else delete client.caBundle;
    }
    const isCurrent = isDeepStrictEqual(wanted, installed);
    if (yields) return isCurrent ? undefined : mergePatch(installed, wanted);

    const isAnnotated =
      claimOf(stored)[1] === this.#digest &&
      stored.metadata.annotations?.[INJECT_ANNOTATION] === this.#certManager;
    if (isCurrent && isAnnotated) return undefined;
    const times = [this.#startedAt, Date.now()].map((time) => new Date(time).toISOString());
    const annotations = {
      [CLAIM_ANNOTATION]: [this.#owner, this.#digest, ...times].join(' '),
      [INJECT_ANNOTATION]: this.#certManager ?? null,
    };
    return { ...mergePatch(installed, wanted), metadata: { annotations } };
  }
}

function claimOf({ metadata }: KubeObject): string[] {
  return metadata.annotations?.[CLAIM_ANNOTATION]?.split(' ') ?? [];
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
