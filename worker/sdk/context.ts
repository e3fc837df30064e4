// What a reconcile is given, and what it returns. These are only types, which worker/reconcile implements.
import type { Api, ApiOf } from '../../infra/kube/official-client.ts';
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import type { ClosedNetworks } from '../../infra/net/dial.ts';
import type { Publication } from './findings.ts';
import type { Kind, ObjectKey } from './kind.ts';
import type { Counter, Histogram, MetricLabels } from './metrics.ts';
import type { Programs } from './programs.ts';
import type { FieldSelector, LabelSelector } from './selector.ts';
import type { ServiceClient, ServiceOptions } from './service.ts';
import type { Sharing } from './sharing.ts';

/** Identifies a cluster. Its name is unique within its tenant. */
export interface ClusterInfo {
  readonly name: string;
  /** The hub namespace that it is registered in. For a kubeconfig's cluster, the system namespace. */
  readonly tenant: string;
  readonly labels: Readonly<Record<string, string>>;
}

/** Options of every read. */
export interface ReadOptions {
  /** Ask the API server, not the mirror. Secrets and `readsLive` kinds are always read live. */
  live?: boolean;
}

/** Narrows a list. */
export interface ListOptions extends ReadOptions {
  /** Default: every namespace that Longshore watches. */
  namespace?: string;
  selector?: LabelSelector;
}

/**
 * Reads from the mirror. A read throws `NotSyncedError` while the mirror of that kind and namespace is incomplete,
 * so "not found" is never a guess. Left uncaught, it has the key run again once the mirror is ready.
 */
export interface Reader {
  readonly cluster: ClusterInfo;
  /** The namespaces that Longshore is confined to, or undefined for all. */
  readonly namespaces: readonly string[] | undefined;
  /** One object, or undefined. In a reconcile, the namespace defaults to that of the key. */
  get<T extends KubeObject>(
    kind: Kind<T>,
    key: string | ObjectKey,
    options?: ReadOptions,
  ): Promise<Stored<T> | undefined>;
  /**
   * The objects of a kind. With a namespace, the cost is that of the namespace. `fields` is a field selector, such as
   * `{ 'spec.nodeName': 'a' }`, and makes the read live.
   */
  list<T extends KubeObject>(
    kind: Kind<T>,
    options?: ListOptions & { fields?: FieldSelector },
  ): Promise<Stored<T>[]>;
  /** The objects that an index files under `value`. The cost is that of the result. */
  find<T extends KubeObject>(index: Index<T>, value: string, options?: ListOptions): Promise<Stored<T>[]>;
}

/** A JSON merge patch: objects merge, arrays are replaced, and null removes a field. */
export type MergePatch<T> = T extends readonly unknown[]
  ? T
  : T extends object
    ? { [K in keyof T]?: MergePatch<T[K]> | null }
    : T;

/** A JSON Patch (RFC 6902). */
export type JsonPatch = (
  | { op: 'add' | 'replace' | 'test'; path: string; value: unknown }
  | { op: 'move' | 'copy'; path: string; from: string }
  | { op: 'remove'; path: string }
)[];

/** Options of `ctx.apply`. */
export interface ApplyOptions {
  /** Take over an object that someone else made. Default: false, unless the kind is declared with `adopting`. */
  adopt?: boolean;
  /** Take a field from another manager that has set it differently. With false, that fails with 409. Default: true. */
  force?: boolean;
}

/** A Kubernetes Event to record. */
export interface EventInput {
  /** Default: `Normal`. */
  type?: 'Normal' | 'Warning';
  /** One UpperCamelCase word. */
  reason: string;
  message: string;
  /** Default: the object being reconciled. A keyed controller must give it. */
  regarding?: Stored;
}

/** Writes one log line: `log.info('text')` or `log.info({ field }, 'text')`. */
export interface LogMethod {
  (message: string): void;
  (fields: object, message: string): void;
}

/** A logger whose lines carry the controller, cluster and key. */
export type Log = Record<'debug' | 'info' | 'warn' | 'error', LogMethod>;

/**
 * What a reconcile can do. A write is sent only while this run holds the key's lock, and the key's next run sees it.
 * A refusal by the API server is thrown as `ApiError`.
 */
export interface Context extends Reader, Sharing, Programs {
  readonly log: Log;
  /** Aborted on timeout, on a lost lock or lease, and when a stopping worker hands the key back. */
  readonly signal: AbortSignal;
  /** True under `longshore plan` and in an observe-only cluster: writes are shown and not sent. Skip side effects of your own. */
  readonly dryRun: boolean;
  /**
   * In a tenant's cluster the hub's own networks, and elsewhere undefined. Give it to `guardedAgent` and `guardedProxy`
   * as `closed`. All tenants' runs in a process get the same object, so it can be the key of a cache of agents.
   */
  readonly closedNetworks?: ClosedNetworks | undefined;
  /**
   * Creates or updates by server-side apply, and sends nothing when nothing would change. The namespace defaults to
   * that of the key. An object of an `owns` kind gets the reconciled object as its controller. An existing object
   * that this controller did not make is refused unless it is adopted, and a child of another controller always.
   */
  apply<T extends KubeObject>(desired: T, options?: ApplyOptions): Promise<Stored<T>>;
  /** Creates an object, with the defaults of `apply`. Fails with 409 if the name is taken. It may have `generateName`. */
  create<T extends KubeObject>(desired: T): Promise<Stored<T>>;
  /**
   * Changes an object that was read, unless nothing would change. Fails with 409 if it has changed since. A `status`
   * goes to the status subresource, which needs `allowing(Kind, 'status')`.
   */
  patch<T extends KubeObject>(
    current: Stored<T>,
    patch: NoInfer<MergePatch<T>> | JsonPatch,
  ): Promise<Stored<T>>;
  /** Deletes an object that was read, if it still exists. Fails with 409 if it has changed since. */
  delete(current: Stored): Promise<void>;
  /** Sets the replicas of an object that was read, unless it has that many. Needs `allowing(Kind, 'scale')`. */
  scale(current: Stored, replicas: number): Promise<void>;
  /**
   * Evicts a Pod that was read. False if a disruption budget does not allow that now, and true once the Pod is
   * terminating or gone. Needs `allowing(Pod, 'evict')`.
   */
  evict(pod: Stored): Promise<boolean>;
  /**
   * The kind that the cluster serves under this name, or undefined. For the rest of the run it can be read, live, and
   * written, as far as `permissions` allow.
   */
  resolveKind<T extends KubeObject = KubeObject>(
    name: Pick<KubeObject, 'apiVersion' | 'kind'>,
  ): Promise<Kind<T> | undefined>;
  /**
   * An API of `@kubernetes/client-node` for the key's cluster. Its writes are held to the lock, withheld in a dry run
   * and shown, as all others are, but none is skipped. List what it needs in `permissions`.
   */
  client<A extends Api>(api: A): ApiOf<A>;
  /**
   * Writes the status of the object being reconciled now, as returning it would, but implies no `Ready`. For progress,
   * and for what the next run must know should this one die. Throws if the object is gone.
   */
  setStatus(report: Pick<Result<{ status: object }>, 'status' | 'conditions'>): Promise<void>;
  /** Reads a Pod's log from the API server. Needs `podLogPermission()` in `permissions`. */
  podLog(pod: string | ObjectKey, options?: PodLogOptions): Promise<PodLog>;
  /**
   * An HTTP client for a Service of the key's cluster, by port-forward through its API server. Needs
   * `servicePermissions()`. It connects at its first request. Behind an agent, it throws a `TerminalError` at once.
   */
  service(options: ServiceOptions): ServiceClient;
  /** Records an Event, unless the key's previous run recorded the same one. Never fails the reconcile. */
  event(event: EventInput): void;
  /** Replaces this key's findings when the run ends, even if it ends in an error. Null withdraws them. Needs `findings`. */
  publishFindings(publication: Publication | null): void;
  /** The `version` of the findings that are stored for this key. Undefined if there are none, as after a loss of Redis. */
  publishedVersion(): Promise<string | undefined>;
  /** Adds to a counter, or has a histogram count a value. The metric must be in `metrics`. A dry run counts nothing. */
  record<Label extends string>(
    metric: Counter<Label> | Histogram<Label>,
    value: number,
    labels?: MetricLabels<NoInfer<Label>>,
  ): void;
  /** Has another key run after this run ends, even if it ends in an error. */
  enqueue(controller: string, key: ObjectKey): void;
  /**
   * The clusters that this key is granted, by name, those that cannot be used just now included. Needs `remote`.
   * Throws `NotSyncedError` until the registrations are known, so a cluster's absence is never a guess.
   */
  clusters(): RemoteCluster[];
}

/** A way to find objects by something other than their name. Made by `defineIndex`. */
export interface Index<T extends KubeObject = KubeObject> {
  readonly kind: Kind<T>;
  readonly name: string;
  values(object: Stored<T>): string[];
}

/** A standard condition, as stored in a status. */
export interface Condition {
  type: string;
  status: 'True' | 'False' | 'Unknown';
  reason: string;
  message: string;
  lastTransitionTime: string;
  observedGeneration?: number;
}

/** A condition to set. Longshore adds the time of the transition and the generation. */
export interface ConditionInput extends Pick<Condition, 'type' | 'reason'> {
  status: boolean | 'Unknown';
  message?: string;
}

type Literals = '' | 0 | boolean | Literals[] | { [field: string]: Literals };

/** The first branch is never taken. While `T` is being inferred, it keeps a returned `'Ready'` from widening to string. */
type StatusOf<T> = [T] extends [never]
  ? Record<string, Literals>
  : T extends { status?: infer S }
    ? Partial<Omit<NonNullable<S>, 'conditions' | 'observedGeneration'>>
    : never;

/** What a reconcile may return. */
export interface Result<T = unknown> {
  /** Each field given replaces the stored one, and `undefined` removes it. Written only if it differs. */
  status?: StatusOf<T>;
  /** Merged by type. `Ready` is set to true unless it is given here. */
  conditions?: ConditionInput[];
  /** Milliseconds until the key runs again. A change runs it sooner. */
  requeueAfter?: number;
  /**
   * Whether the run has applied all that it wants, so that the other children of `pruning` kinds may go. Default: true,
   * unless it returns `requeueAfter`, a `Ready` that is not true, `Stalled` or `Reconciling`.
   */
  prune?: boolean;
}

/**
 * Another cluster, for the length of one run. Reads are live, and no namespace is assumed. Writes are those of the
 * context: sent only under the key's lock, and not at all when nothing would change. They add no owner reference.
 * Any call may throw `ClusterUnavailableError`.
 */
export interface RemoteCluster extends ClusterInfo, Pick<Context, 'apply' | 'create' | 'patch' | 'delete'> {
  /** `paused` refuses writes. `observe` shows them, and answers as if they had been sent. */
  readonly mode: 'active' | 'paused' | 'observe';
  /** The namespaces that it is confined to, or undefined for all. If confined, it takes no cluster-scoped write. */
  readonly namespaces: readonly string[] | undefined;
  /** Why its registration cannot be used. While there is a problem, every call throws. */
  readonly problem: string | undefined;
  /** One object, or undefined. */
  get<T extends KubeObject>(kind: Kind<T>, key: string | ObjectKey): Promise<Stored<T> | undefined>;
  list<T extends KubeObject>(kind: Kind<T>, options?: Omit<ListOptions, 'live'>): Promise<Stored<T>[]>;
}

/** Which part of a Pod's log to read. */
export interface PodLogOptions {
  /** Needed if the Pod has several. */
  container?: string;
  /** The most to read, from the start of the chosen lines. Default: 1 MiB. At most 64 MiB. */
  maxBytes?: number;
  /** Only this many lines from the end. */
  tailLines?: number;
  /** The log of the container's previous start. Default: false. */
  previous?: boolean;
}

/** What `ctx.podLog` read. */
export interface PodLog {
  text: string;
  /** There was more than `maxBytes`. */
  truncated: boolean;
}
