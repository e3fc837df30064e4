// Kinds, and the modifiers that change how one controller mirrors or writes a kind. A modifier returns a copy.
import type { KubeObject, ObjectMeta, ResourceType } from '../../infra/kube/types.ts';
import { isDnsLabel, isDnsSubdomain } from './names.ts';
import { type FieldSelector, fieldSelectorText, type LabelSelector, selectorText } from './selector.ts';
import { checkOptions } from './unknown-option.ts';

/** A way to write an object. `status`, `scale` and `evict` go through a subresource. */
export type Verb = 'create' | 'patch' | 'delete' | 'status' | 'scale' | 'evict';

/** Narrows a kind to the objects that meet both parts. */
export interface Filter {
  selector?: LabelSelector | undefined;
  fields?: FieldSelector | undefined;
}

/** Unlike `Omit`, it keeps the named fields of a type that also allows any other. */
type Without<T, Names> = { [Name in keyof T as Exclude<Name, Names>]: T[Name] };

/** What `of` takes. An object for `ctx.create` may leave its name to the API server. */
export type FieldsOf<T> = Without<T, keyof KubeObject> & {
  metadata: ObjectMeta | (Omit<ObjectMeta, 'name'> & { generateName: string });
};

/** A kind that a controller can watch, read or write. `T` is the type of its objects. */
export interface Kind<T extends KubeObject = KubeObject> extends ResourceType {
  readonly apiVersion: string;
  /** Paths of the fields that the mirror drops. */
  readonly dropped: readonly (readonly string[])[];
  /** The annotations of a Secret that `keepAnnotations` lets the mirror hold. */
  readonly keptAnnotations?: readonly string[];
  /** Whether `adopting` lets an apply take over objects that others made. */
  readonly adopts?: boolean;
  /** Whether the installed CRD may be another project's, which lacks some fields. */
  readonly sharedCrd?: boolean;
  /** The one namespace that `inNamespace` confined it to. */
  readonly onlyIn?: string;
  /** The objects that `matching` narrowed it to. */
  readonly filter?: Filter | undefined;
  /** Whether `metadataOnly` cut its objects down. */
  readonly metadataOnly?: boolean;
  /** Whether `pruning` has its children deleted once they are no longer applied. */
  readonly prunes?: boolean;
  /** Keeps its mirror apart from those of other functions. Only the platform sets it. */
  readonly mirrorScope?: string | undefined;
  /** The writes that `allowing` limited it to. */
  readonly verbs?: readonly Verb[];
  /** Whether the API server only answers it, so that it can be neither read nor watched. */
  readonly unstored?: boolean;
  /** It stands for this subresource of the objects of `plural`. */
  readonly subresource?: string;
  /** Whether its status has `conditions` and `observedGeneration` for Longshore to keep. */
  readonly standardStatus: boolean;
  /** Builds an object of this kind by adding `apiVersion` and `kind`. */
  of(fields: FieldsOf<NoInfer<T>>): T;
}

/** The type of a kind's objects: `ObjectOf<typeof Website>`. */
export type ObjectOf<K> = K extends Kind<infer T> ? T : never;

/** Names one object, or one unit of a keyed controller's work. */
export interface ObjectKey {
  name: string;
  namespace?: string;
}

/** Names an object of any kind, as people do. */
export interface ObjectName extends ObjectKey {
  /** Such as `Deployment`. */
  kind: string;
}

const VERBS: readonly Verb[] = ['create', 'patch', 'delete', 'status', 'scale', 'evict'];

const TYPE_FIELDS: Record<keyof ResourceType, [isValid: (value: unknown) => boolean, wanted: string]> = {
  group: [
    (group) => group === '' || isDnsSubdomain(group),
    'an API group such as "apps", or "" for the core group',
  ],
  version: [isDnsLabel, 'a version such as "v1"'],
  kind: [(kind) => typeof kind === 'string' && /^[a-z][a-z\d-]*$/i.test(kind), 'a name such as "Deployment"'],
  plural: [isDnsLabel, 'the lower-case name that `kubectl api-resources` shows'],
  namespaced: [(namespaced) => typeof namespaced === 'boolean', 'true or false'],
};

function checkType(type: ResourceType): void {
  // Another kind may serve as the description.
  if (!Object.hasOwn(type ?? {}, 'of')) checkOptions('defineKind', type, Object.keys(TYPE_FIELDS));
  for (const [field, [isValid, wanted]] of Object.entries(TYPE_FIELDS)) {
    const value = type?.[field as keyof ResourceType];
    if (!isValid(value))
      throw new TypeError(`defineKind: ${field} must be ${wanted}, not ${JSON.stringify(value)}.`);
  }
}

/** Describes a kind whose definition is someone else's, so that no CRD is generated for it. */
export function defineKind<T extends KubeObject = KubeObject>(type: ResourceType): Kind<T> {
  checkType(type);
  const { group, version, kind, plural, namespaced } = type;
  const apiVersion = group ? `${group}/${version}` : version;
  return {
    group,
    version,
    kind,
    plural,
    namespaced,
    apiVersion,
    dropped: [],
    standardStatus: false,
    of: (fields) => ({ apiVersion, kind, ...fields }) as T,
  };
}

/**
 * The same kind in one namespace alone: it is watched, read and written only there, by default, and its permissions
 * go into a Role there. Where that namespace is not watched, the kind has no objects and no permissions.
 */
export function inNamespace<K extends Kind>(kind: K, namespace: string): K {
  if (!kind.namespaced) throw new TypeError(`${kind.kind} is cluster-scoped, so it is in no namespace`);
  if (!isDnsLabel(namespace))
    throw new TypeError(`${JSON.stringify(namespace)} is not the name of a namespace`);
  return { ...kind, onlyIn: namespace };
}

/**
 * The same kind with fields that the mirror of the declaring controller never holds; live reads still have them.
 * A path is `'spec.password'`, or a list of names where one has a dot. It passes through arrays.
 */
export function dropFields<K extends Kind>(kind: K, ...paths: (string | string[])[]): K {
  const added = paths.map((path) => (typeof path === 'string' ? path.split('.') : path));
  for (const [first = '', second, third] of added) {
    const inMetadata = second === 'annotations' || (second === 'labels' && third !== undefined);
    if (first === 'metadata' ? !inMetadata : ['', 'apiVersion', 'kind'].includes(first)) {
      throw new TypeError(`${kind.kind}: the mirror cannot do without "${[first, second].join('.')}"`);
    }
  }
  return { ...kind, dropped: [...kind.dropped, ...added] };
}

/**
 * The same kind for `owns` or `writes`, with `ctx.apply` allowed to take over an object that someone else made. An
 * owned object is then deleted with its owner.
 */
export function adopting<K extends Kind>(kind: K): K {
  return { ...kind, adopts: true };
}

/**
 * The objects of a kind that pass a filter, which the API server applies. No other object is watched, read or given a
 * finalizer through it, and one that leaves the filter counts as deleted. Read with the value that this returns.
 */
export function matching<K extends Kind>(kind: K, filter: Filter): K {
  checkOptions('matching', filter ?? null, ['selector', 'fields']);
  // A map of labels has no terms, and would match everything.
  checkOptions('The selector of matching', filter.selector, ['matchLabels', 'matchExpressions']);
  if (kind.filter) throw new TypeError(`${kind.kind} has a filter already: give all of its terms in one`);
  const terms = selectorText(filter.selector ?? {}) + fieldSelectorText(filter.fields ?? {});
  return terms ? { ...kind, filter: structuredClone(filter) } : kind;
}

/** The same kind with only the metadata of its objects. The rest never leaves the API server for a watch or a read. */
export function metadataOnly(kind: Kind): Kind {
  return { ...kind, metadataOnly: true };
}

/**
 * The same kind for `owns` or `writes`. What a key has applied of it is deleted after a finished run that applies it no
 * longer, and once the key's object is gone.
 */
export function pruning<K extends Kind>(kind: K): K {
  return { ...kind, prunes: true };
}

/** The same kind for `for`, `owns`, `writes` or `writesLive`, with these writes alone allowed and granted. */
export function allowing<K extends Kind>(kind: K, ...verbs: Verb[]): K {
  const unknown = verbs.findIndex((verb) => !VERBS.includes(verb));
  if (unknown >= 0)
    throw new TypeError(`allowing: ${JSON.stringify(verbs[unknown])} is not one of ${VERBS.join(', ')}`);
  return { ...kind, verbs };
}
