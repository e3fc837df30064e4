// The objects through which an API server learns of the webhooks: a CRD's conversion, and the mutating and validating
// configurations. Each is brought to what this release wants, or cleared of what it no longer has.
//
// During a rollout, replicas of two releases must not undo each other's writes. So each write leaves a stamp, in an
// annotation, that says which installation wrote, a digest of what it wanted, when its replica started, and when it
// wrote. While a stamp is recent, the replica that started later decides the entries.

import { createHash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { isApiError } from '../../../infra/kube/errors.ts';
import type { KubeObject, OwnerReference, Stored } from '../../../infra/kube/types.ts';
import { digest } from '../../../infra/primitives/digest.ts';
import { isMapping } from '../../../infra/primitives/json.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import type { AdmissionVerb, Expression, WebhookEntry } from '../../manifests/admission.ts';
import type { Definition } from '../../manifests/crds.ts';
import {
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
import type { Kind } from '../../sdk/kind.ts';
import type { Resource } from '../../sdk/resource.ts';
import { certificatesIn } from '../../sdk/certificates.ts';
import { NamedObject } from '../named-object.ts';

export const STAMP_ANNOTATION = 'longshore.dev/registered';
/** Lists the exemptions of namespaces that the last writer's code had, to tell them from those that others add. */
const EXEMPTIONS_ANNOTATION = 'longshore.dev/own-exemptions';
/** How long an older replica leaves a newer one's entries alone. After that, the rollout may have been undone. */
const STAMP_RECENT_MS = 300_000;

type Stamp = { annotations: Record<string, string | null>; ownerReferences?: OwnerReference[] | undefined };

/** One object of the cluster, of which the part in `wanted` is ours. */
export abstract class RegisteredObject<T extends KubeObject = KubeObject> {
  /** For the log. */
  readonly description: string;
  readonly object: NamedObject<T>;
  /** Whether it may register a webhook that is not there, and not only keep up those that are. */
  readonly adds: boolean;
  private readonly installation: string;
  private readonly certManager: string | undefined;
  private readonly digest: string;
  private readonly startedAt: number;

  /** `wanted` is a merge patch. It is undefined when the code has no webhook here, so that leftovers are removed. */
  constructor(
    { client }: Cluster,
    kind: Kind<T>,
    name: string,
    registration: WebhookRegistration,
    readonly wanted: object | undefined,
  ) {
    this.description = `${kind.kind} ${name}`;
    this.object = new NamedObject(client, kind, name);
    this.adds = wanted !== undefined && (registration.member?.adds ?? true);
    this.startedAt = registration.member?.startedAt ?? Date.now();
    this.installation = configurationName(registration);
    this.certManager = wanted && registration.certManager;
    const text = JSON.stringify([wanted, registration.certManager]);
    this.digest = wanted ? createHash('sha256').update(text).digest('hex').slice(0, 16) : 'none';
  }

  /** Resolves to whether it wrote. An undefined bundle keeps the one that is there. */
  abstract update(
    stored: Stored<T> | undefined,
    bundle: string[] | undefined,
    signal: AbortSignal,
  ): Promise<boolean>;
  /** Our part of the stored object, in the shape of `wanted`. */
  protected abstract installed(stored: T): object;
  protected abstract clientsOf(object: Partial<T>): ClientConfig[];

  /** `wanted`, with what others may add to it in the stored object. */
  protected wantedIn(_stored: T): object {
    return this.wanted!;
  }

  /** The CAs that each of its entries trusts. */
  bundlesOf(stored: T): string[][] {
    return this.clientsOf(stored).map(({ caBundle = '' }) =>
      certificatesIn(Buffer.from(caBundle, 'base64').toString()),
    );
  }

  /** Whether this installation was the last to write. */
  isOurs(stored: T): boolean {
    return stampOf(stored).installation === this.installation;
  }

  /** Whether the last writer wanted the same as this release. */
  protected agrees(stored: T): boolean {
    return stampOf(stored).digest === this.digest;
  }

  /** Whether a replica that started later has lately written something else. */
  protected yields(stored: T): boolean {
    const { startedAt, isRecent } = stampOf(stored);
    return startedAt > this.startedAt && !this.agrees(stored) && isRecent;
  }

  /** The metadata for the merge patch of a write that is made now. */
  protected stamp(): Stamp {
    const times = [this.startedAt, Date.now()].map((time) => new Date(time).toISOString());
    const stamp = [this.installation, this.digest, ...times].join(' ');
    return { annotations: { [STAMP_ANNOTATION]: stamp, [INJECT_ANNOTATION]: this.certManager ?? null } };
  }

  /** Resolves to whether it wrote. If a newer replica wrote the webhooks, it updates only their `caBundle`. */
  protected async register(
    stored: Stored<T>,
    bundle: string[] | undefined,
    signal: AbortSignal,
  ): Promise<boolean> {
    const installed = this.installed(stored);
    const yields = this.yields(stored);
    if (yields && !(this.isOurs(stored) && bundle)) return false;

    const wanted = structuredClone(yields ? installed : this.wantedIn(stored));
    const caBundle = bundle
      ? Buffer.from(bundle.join('')).toString('base64')
      : this.clientsOf(stored).find((client) => client.caBundle)?.caBundle;
    for (const client of this.clientsOf(wanted)) {
      if (caBundle) client.caBundle = caBundle;
      else delete client.caBundle;
    }
    const isInjected = stored.metadata.annotations?.[INJECT_ANNOTATION] === this.certManager;
    if (isDeepStrictEqual(wanted, installed) && (yields || isInjected)) {
      if (yields || this.agrees(stored)) return false;
      // What a GitOps tool applied works without a stamp, so the permission to add one is optional.
      return isAllowed(this.object.patch(stored, { metadata: this.stamp() }, signal));
    }
    const patch = { ...mergePatch(installed, wanted), metadata: yields ? undefined : this.stamp() };
    await this.object.patch(stored, patch, signal);
    return true;
  }
}

export function stampOf({ metadata }: KubeObject): {
  installation?: string;
  digest?: string;
  startedAt: number;
  isRecent: boolean;
} {
  const [installation, digest, startedAt = '', writtenAt = ''] =
    metadata.annotations?.[STAMP_ANNOTATION]?.split(' ') ?? [];
  const isRecent = Math.abs(Date.now() - Date.parse(writtenAt)) < STAMP_RECENT_MS;
  return { installation, digest, startedAt: Date.parse(startedAt), isRecent };
}

/** The mutating or the validating webhook configuration, which is ours except for the namespaces that others exempt. */
export class AdmissionConfiguration extends RegisteredObject<Configuration> {
  private readonly entries: WebhookEntry[];
  private readonly owners: OwnerReference[] | undefined;

  constructor(
    cluster: Cluster,
    definitions: readonly Definition[],
    verb: AdmissionVerb,
    registration: WebhookRegistration,
  ) {
    const webhooks = entriesOf(definitions, verb, registration);
    const wanted = webhooks.length > 0 ? { webhooks } : undefined;
    super(cluster, CONFIGURATION_KINDS[verb], configurationName(registration), registration, wanted);
    this.entries = webhooks;
    this.owners = registration.member?.owner && [registration.member.owner];
  }

  async update(
    stored: Stored<Configuration> | undefined,
    bundle: string[] | undefined,
    signal: AbortSignal,
  ): Promise<boolean> {
    if (this.wanted && !this.adds && !stored?.webhooks?.length) return false;
    if (this.wanted) return this.register(stored ?? (await this.object.create(signal)), bundle, signal);
    if (!stored || this.yields(stored)) return false;
    // The object stays, empty, while its stamp is recent. Otherwise an older replica would create it again.
    const isEmptied = this.agrees(stored) && this.clientsOf(stored).length === 0;
    if (isEmptied && stampOf(stored).isRecent) return false;
    // The chart keeps an empty one for deployed functions, and lets no gateway delete it.
    if (isEmptied) return isAllowed(this.object.delete(stored, signal));
    const emptied = { metadata: this.stamp(), webhooks: [] };
    // If the permissions no longer allow a patch, the older replicas cannot create it either.
    if (!(await isAllowed(this.object.patch(stored, emptied, signal))))
      await this.object.delete(stored, signal);
    return true;
  }

  /**
   * Whether a newer replica has lately registered this entry, and kept all of ours. If it has dropped one, the entry may
   * be that policy under another name. It reads the object, since the API server may call before our watch has told us.
   */
  async isBeingAdded(name: string, signal: AbortSignal): Promise<boolean> {
    const stored = await this.object.read(signal).catch(() => undefined);
    if (!stored || !this.isOurs(stored) || !this.yields(stored)) return false;
    const names = stored.webhooks?.map((entry) => entry.name) ?? [];
    return names.includes(name) && this.entries.every((entry) => names.includes(entry.name));
  }

  protected override wantedIn({ metadata, webhooks = [] }: Configuration): object {
    const byName = new Map(webhooks.map((entry) => [entry.name, entry]));
    const written = metadata.annotations?.[EXEMPTIONS_ANNOTATION]?.split(' ') ?? [];
    const entries = this.entries.filter(({ name }) => this.adds || byName.has(name));
    return { webhooks: entries.map((entry) => withExemptionsOf(byName.get(entry.name), entry, written)) };
  }

  protected override stamp(): Stamp {
    const ids = this.entries.flatMap((entry) => exemptionsOf(entry).map((each) => exemptionId(entry, each)));
    const annotations = { ...super.stamp().annotations, [EXEMPTIONS_ANNOTATION]: ids.join(' ') || null };
    return { annotations, ownerReferences: this.owners };
  }

  protected installed({ webhooks }: Configuration): object {
    return { webhooks };
  }

  protected clientsOf({ webhooks = [] }: Partial<Configuration>): ClientConfig[] {
    return webhooks.map(({ clientConfig }) => clientConfig);
  }
}

function exemptionsOf(entry: WebhookEntry | undefined): Expression[] {
  const expressions = entry?.namespaceSelector?.matchExpressions ?? [];
  return expressions.filter(({ operator }) => operator === 'NotIn' || operator === 'DoesNotExist');
}

/** Names an expression of one entry. */
function exemptionId(entry: WebhookEntry, { key, operator, values = [] }: Expression): string {
  return digest([entry.name, key, operator, values]);
}

/**
 * AKS adds expressions to every webhook, to exempt its own namespaces, and puts them back if they are taken out. Those
 * in `written` came from the code of this installation, and so go when that no longer has them.
 */
function withExemptionsOf(
  stored: WebhookEntry | undefined,
  wanted: WebhookEntry,
  written: string[],
): WebhookEntry {
  const found = stored?.namespaceSelector?.matchExpressions ?? [];
  const ours = wanted.namespaceSelector?.matchExpressions ?? [];
  const known = [...written, ...ours.map((each) => exemptionId(wanted, each))];
  const added = exemptionsOf(stored).filter((each) => !known.includes(exemptionId(wanted, each)));
  if (added.length === 0) return wanted;
  const others = found.filter((expression) => !added.includes(expression));
  const matchExpressions = isDeepStrictEqual(others, ours) ? found : [...ours, ...added];
  return { ...wanted, namespaceSelector: { matchExpressions } };
}

/** A CRD, of which only `spec.conversion` is ours. */
export class CrdConversion extends RegisteredObject<CustomResourceDefinition> {
  private readonly log: Logger;
  private hasWarned = false;

  constructor(
    cluster: Cluster,
    private readonly resource: Resource,
    registration: WebhookRegistration,
    log: Logger,
  ) {
    const wanted = converts(resource)
      ? { spec: { conversion: conversionOf(resource, registration) } }
      : undefined;
    super(cluster, CustomResourceDefinition, crdName(resource), registration, wanted);
    this.log = log.child({ cluster: cluster.name, crd: crdName(resource) });
  }

  async update(
    crd: Stored<CustomResourceDefinition> | undefined,
    bundle: string[] | undefined,
    signal: AbortSignal,
  ): Promise<boolean> {
    // The CRD is the user's to install. Its watch tells when that has happened.
    if (!crd) return false;
    if (this.wanted) return (this.adds || this.isOurs(crd)) && this.register(crd, bundle, signal);
    // Conversion settings that someone else made, before our reset or after it, are not ours to remove.
    if (!this.isOurs(crd) || this.yields(crd)) return false;
    if (crd.spec.conversion?.strategy !== 'Webhook' || this.agrees(crd)) {
      const unstamped = { metadata: { annotations: { [STAMP_ANNOTATION]: null } } };
      return !stampOf(crd).isRecent && isAllowed(this.object.patch(crd, unstamped, signal));
    }
    if (needsConversion(crd, this.resource)) {
      if (!this.hasWarned) {
        this.log.warn(
          "This release has no convert, but the installed CRD's versions differ. Its conversion webhook stays, so " +
            'requests that need it fail and lose no fields. Restore the convert, or apply `longshore manifests crds`',
        );
      }
      this.hasWarned = true;
      return false;
    }
    const reset = { metadata: this.stamp(), spec: { conversion: { strategy: 'None', webhook: null } } };
    await this.object.patch(crd, reset, signal);
    return true;
  }

  protected installed({ spec }: CustomResourceDefinition): object {
    return { spec: { conversion: spec.conversion } };
  }

  protected clientsOf({ spec }: Partial<CustomResourceDefinition>): ClientConfig[] {
    return [spec?.conversion?.webhook?.clientConfig ?? []].flat();
  }
}

/** Whether the CRD's versions differ, so that without a webhook the API server would drop fields. */
function needsConversion(installed: CustomResourceDefinition, resource: Resource): boolean {
  const schemas = installed.spec.versions.map(({ schema }) => schema);
  const areAlike = schemas.every((schema) => isDeepStrictEqual(schema, schemas[0]));
  return !areAlike && crdDifferences(resource.crd(), installed).length > 0;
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
