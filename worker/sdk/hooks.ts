// The types of webhooks: a resource's own admission and conversion, and admission for any kind.
import type { KubeObject } from '../../infra/kube/types.ts';
import type { ClusterInfo, Log, Reader } from './context.ts';
import type { Kind } from './kind.ts';
import type { LabelSelector } from './selector.ts';

/** Who asked for a write. */
export interface UserInfo {
  username: string;
  uid?: string;
  groups: string[];
  extra: Record<string, string[]>;
}

/** What every webhook function gets. */
export interface HookContext {
  /** The cluster whose API server asks. */
  readonly cluster: ClusterInfo;
  readonly log: Log;
  /** Aborted when the time is up, or the API server has stopped waiting. */
  readonly signal: AbortSignal;
}

/** The write that `validate` or `mutate` is asked about. */
export interface AdmissionContext<T extends KubeObject = KubeObject> extends HookContext {
  readonly operation: 'CREATE' | 'UPDATE';
  /** The stored object, in an update. */
  readonly old: T | undefined;
  readonly user: UserInfo;
  /** The write will not be stored, so the function must have no side effect. */
  readonly dryRun: boolean;
  /** Shows the client a warning, whether or not the write is allowed. */
  warn(message: string): void;
}

/** One reason to refuse an object. */
export interface FieldProblem {
  /** Such as `spec.ports[0].name`. Leave it out for the object as a whole. */
  field?: string;
  message: string;
}

/** How the API server calls `validate` and `mutate`. */
export interface AdmissionOptions {
  /** What becomes of a write when the function throws, hangs or cannot be reached. Default: `Fail`. */
  failurePolicy?: 'Fail' | 'Ignore';
  /** Milliseconds that each function may take, at most 29,000. Default: 5,000. */
  timeout?: number;
}

/** The admission webhooks of one version. The storage version's see the writes through every version. */
export interface AdmissionHooks<T extends KubeObject = KubeObject> {
  /** Returns the reasons to refuse a create or update, or nothing to allow it. The object fits its schema. */
  validate?(
    object: T,
    ctx: AdmissionContext<T>,
  ): readonly FieldProblem[] | void | Promise<readonly FieldProblem[] | void>;
  /** Changes the object in place, or returns another. It has its defaults, but is not yet checked by its schema. */
  mutate?(object: T, ctx: AdmissionContext<T>): T | void | Promise<T | void>;
  admission?: AdmissionOptions;
}

export type AdmissionOperation = 'CREATE' | 'UPDATE' | 'DELETE';

/** A subresource whose writes an admission can see. `eviction` is a DELETE of the object, and the others are UPDATEs. */
export type AdmissionSubresource = 'ephemeralcontainers' | 'resize' | 'eviction' | 'scale' | 'status';

/** The write that an admission is asked about. `get` and `list` ask the API server, for the kinds in `readsLive`. */
export interface ReviewContext<T extends KubeObject = KubeObject>
  extends Omit<AdmissionContext<T>, 'operation' | 'old'>, Pick<Reader, 'get' | 'list'> {
  readonly operation: AdmissionOperation;
  /** The stored object, in an update or a deletion. */
  readonly old: T | undefined;
  /** The object's namespace, which is the default of `get`. A Namespace's is itself, and else it is empty for none. */
  readonly namespace: string;
  /** The subresource that was written, if any. The function gets the whole object all the same. */
  readonly subresource: AdmissionSubresource | undefined;
}

/** Changes or refuses the writes to a kind, whoever defined it. Made by `defineAdmission`. */
export interface Admission<T extends KubeObject = KubeObject> extends AdmissionOptions {
  /** Names its webhooks, and so shows in refusals and metrics. */
  name: string;
  for: Kind<T>;
  /** Default: `CREATE` and `UPDATE`. */
  operations?: readonly AdmissionOperation[];
  /** Default: each that the kind has and that makes one of the operations, except `status`. */
  subresources?: readonly AdmissionSubresource[];
  /** Only objects in the namespaces that match. */
  namespaceSelector?: LabelSelector;
  /** Only objects that match, before the write or after it. */
  objectSelector?: LabelSelector;
  /**
   * Also review what the control plane and Longshore need in order to start, such as the objects in `kube-system`.
   * Under `failurePolicy: Fail`, a cluster may then be unable to recover. Default: false.
   */
  includeSystem?: boolean;
  /** The kinds that `ctx.get` and `ctx.list` may read. */
  readsLive?: readonly Kind[];
  /** Changes the object in place, or returns another. It is not called for a deletion or for `scale`. */
  mutate?(object: T, ctx: ReviewContext<T>): T | void | Promise<T | void>;
  /** Returns the reasons to refuse the write, or nothing to allow it. In a deletion, the object is the stored one. */
  validate?(
    object: T,
    ctx: ReviewContext<T>,
  ): readonly FieldProblem[] | void | Promise<readonly FieldProblem[] | void>;
}

/**
 * What a conversion returns: the other version's own fields. Metadata is kept, and so is the status unless one is
 * given. Labels and annotations given here are merged into the object's, and `undefined` removes one.
 */
export type Converted<T> = Omit<T, 'apiVersion' | 'kind' | 'metadata'> & {
  metadata?: {
    labels?: Record<string, string | undefined>;
    annotations?: Record<string, string | undefined>;
  };
};

/** Converts between one version and the storage version. Both directions must be pure. */
export interface Conversion<
  Version extends KubeObject = KubeObject,
  Storage extends KubeObject = KubeObject,
  VersionInput = Version,
  StorageInput = Storage,
> {
  toStorage(object: Version, ctx: HookContext): Converted<StorageInput> | Promise<Converted<StorageInput>>;
  fromStorage(object: Storage, ctx: HookContext): Converted<VersionInput> | Promise<Converted<VersionInput>>;
}

/** The webhook functions of one version, whatever its types. */
export interface VersionHooks extends AdmissionHooks {
  version: string;
  convert?: Conversion;
}
