// Which definitions own a binding or account. Owner references decide first. Annotations cover the cases in which
// Kubernetes or a restore removes those references. An object with neither is someone else's, and is left alone.
import { isDeepStrictEqual } from 'node:util';
import { isDnsSubdomain, type KubeObject, type ObjectKey, type OwnerReference } from 'longshore';
import { DEFINITION_TYPE } from './schema.ts';

export const MANAGED_LABEL = { 'rbac-manager': 'reactiveops' };

/** Annotations that list what a definition put on a ServiceAccount, so that nothing else is ever removed. */
export const MANAGED_PULL_SECRETS = 'rbacmanager.reactiveops.io/managed-pull-secrets';
export const MANAGED_LABELS = 'longshore.dev/managed-labels';
export const MANAGED_ANNOTATIONS = 'longshore.dev/managed-annotations';

/**
 * Names the definition on a binding that has other owners too. When such a definition is deleted, the garbage
 * collector drops its reference and keeps the binding, so nothing else would tell whose access to revoke.
 */
export const DEFINITION_ANNOTATION = 'longshore.dev/rbac-definition';

/**
 * Its value is `DEFINITIONS/NAMESPACE/NAME`. It identifies the owners after a restore from a backup has dropped the
 * owner references. It names the object too, so that a copy which someone makes under another name is not taken for
 * ours.
 */
export const ORIGIN_ANNOTATION = 'longshore.dev/rbac-origin';

const MAX_DEFINITION_NAME = 253;

export interface Identity {
  name: string;
  uid: string;
}

function isDefinition({ apiVersion, kind }: OwnerReference): boolean {
  return kind === DEFINITION_TYPE.kind && apiVersion.startsWith(`${DEFINITION_TYPE.group}/`);
}

function isLabelled({ metadata: { labels } }: KubeObject): boolean {
  return Object.entries(MANAGED_LABEL).every(([key, value]) => labels?.[key] === value);
}

/**
 * Whether the object bears any mark of Longshore or rbac-manager. A plain owner reference is not enough, since someone
 * may add one to have their own object deleted with the definition.
 */
function isMarked(object: KubeObject): boolean {
  const { annotations = {}, ownerReferences = [] } = object.metadata;
  return (
    ownerReferences.some((reference) => reference.controller && isDefinition(reference)) ||
    isLabelled(object) ||
    [MANAGED_PULL_SECRETS, DEFINITION_ANNOTATION].some((key) => key in annotations)
  );
}

function referencedOwners(object: KubeObject): string[] {
  if (!isMarked(object)) return [];
  const { kind, metadata } = object;
  const references = metadata.ownerReferences ?? [];
  const definitions = references.filter(isDefinition);
  if (kind === 'ServiceAccount') return [...new Set(definitions.map(({ name }) => name))];
  const annotated = references.length > 0 ? metadata.annotations?.[DEFINITION_ANNOTATION] : undefined;
  const owner = definitions.find(({ controller }) => controller)?.name ?? annotated ?? definitions[0]?.name;
  return owner ? [owner] : [];
}

export function originAnnotation(
  { namespace = '', name }: ObjectKey,
  owners: string[],
): Record<string, string> {
  return { [ORIGIN_ANNOTATION]: `${owners.join(',')}/${namespace}/${name}` };
}

/**
 * The names of the definitions that an object belongs to: one for a binding, several for a shared account.
 * The UID plays no part, so a recreated or restored definition inherits its predecessor's children.
 */
export function ownersOf(object: KubeObject): string[] {
  const referenced = referencedOwners(object);
  const origin = object.metadata.annotations?.[ORIGIN_ANNOTATION];
  if (referenced.length > 0 || origin === undefined || !isLabelled(object)) return referenced;
  const owners = origin.split('/')[0]!.split(',').filter(isDnsSubdomain);
  return originAnnotation(object.metadata, owners)[ORIGIN_ANNOTATION] === origin ? owners : [];
}

/**
 * Whether the object has an origin annotation but no owner reference. While its definition is absent, the object is
 * left alone: the definition was deleted with `--cascade=orphan`, or has yet to be restored.
 */
export function isOrphan(object: KubeObject): boolean {
  return referencedOwners(object).length === 0 && ownersOf(object).length > 0;
}

/**
 * For a binding that has our label and no owner, every definition whose name is a prefix of its own. That is a guess,
 * and never enough to delete the binding.
 */
export function possibleOwnersOf(object: KubeObject): string[] {
  if (object.kind === 'ServiceAccount' || !isLabelled(object) || ownersOf(object).length > 0) return [];
  const start = object.metadata.name.slice(0, MAX_DEFINITION_NAME + 1);
  return [...start.matchAll(/-/g)].map(({ index }) => start.slice(0, index)).filter(isDnsSubdomain);
}

export function withoutOwner(references: OwnerReference[] = [], name: string): OwnerReference[] {
  return references.filter((reference) => !(isDefinition(reference) && reference.name === name));
}

/**
 * Adds or updates the definition's reference, keeping its position. Kubernetes allows one controller, so only the first
 * owner is marked as that.
 */
export function withOwner(references: OwnerReference[] = [], { name, uid }: Identity): OwnerReference[] {
  const others = withoutOwner(references, name);
  const own: OwnerReference = {
    apiVersion: `${DEFINITION_TYPE.group}/${DEFINITION_TYPE.version}`,
    kind: DEFINITION_TYPE.kind,
    name,
    uid,
    ...(!others.some(({ controller }) => controller) && { controller: true }),
    blockOwnerDeletion: true,
  };
  const position = references.findIndex((reference) => !others.includes(reference));
  return others.toSpliced(position < 0 ? others.length : position, 0, own);
}

/** The metadata to set, where null removes a label or annotation. */
export interface WantedMetadata {
  ownerReferences: OwnerReference[];
  labels?: Record<string, string | null>;
  annotations?: Record<string, string | null>;
}

/**
 * Adds the origin annotation to a patch that is being sent anyway. A missing origin never causes a write by itself, so
 * taking over from rbac-manager writes nothing.
 */
export function withOrigin(
  object: KubeObject,
  patch: Partial<WantedMetadata> | undefined,
  owners: string[],
): Partial<WantedMetadata> {
  return { ...patch, annotations: { ...patch?.annotations, ...originAnnotation(object.metadata, owners) } };
}

/** The part of `wanted` that the object lacks, or undefined if none. */
export function metadataPatch(
  { metadata }: KubeObject,
  wanted: WantedMetadata,
): Partial<WantedMetadata> | undefined {
  const patch: Partial<WantedMetadata> = {};
  if (!isDeepStrictEqual(metadata.ownerReferences ?? [], wanted.ownerReferences)) {
    patch.ownerReferences = wanted.ownerReferences;
  }
  for (const part of ['labels', 'annotations'] as const) {
    const current = new Map(Object.entries(metadata[part] ?? {}));
    const differing = Object.entries(wanted[part] ?? {}).filter(
      ([key, value]) => (current.get(key) ?? null) !== value,
    );
    if (differing.length > 0) patch[part] = Object.fromEntries(differing);
  }
  return Object.keys(patch).length > 0 ? patch : undefined;
}
