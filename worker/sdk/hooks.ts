// The types of a resource's admission and conversion webhooks.
import type { KubeObject } from '../../infra/kube/types.ts';
import type { Log } from './context.ts';

/** Who asked for a write. */
export interface UserInfo {
  username: string;
  uid?: string;
  groups: string[];
  extra: Record<string, string[]>;
}

/** What every webhook function gets. */
export interface HookContext {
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

/** How the API server calls a version's `validate` and `mutate`. */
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
