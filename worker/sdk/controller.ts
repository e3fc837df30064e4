// The options of a controller. define-controller.ts checks them, and declarations.ts reads them for the platform.
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import type { Context, Index, Result } from './context.ts';
import type { Kind, ObjectKey, ObjectName } from './kind.ts';
import type { Metric } from './metrics.ts';
import type { Source } from './sources.ts';
import type { Trigger } from './triggers.ts';

/** A Kubernetes RBAC rule that a function needs beyond what its kinds imply. */
export interface Permission {
  apiGroups: string[];
  resources: string[];
  verbs: string[];
  resourceNames?: string[];
  /** Needs a ClusterRole even when Longshore is confined to some namespaces. Default: false. */
  clusterWide?: boolean;
  /** Needed in this namespace alone, and only if it is watched. Default: in every watched namespace. */
  namespace?: string | undefined;
}

/** The entry of `permissions` that `ctx.podLog` needs: in one namespace, or by default in all that are watched. */
export function podLogPermission(namespace?: string): Permission {
  return { apiGroups: [''], resources: ['pods/log'], verbs: ['get'], namespace };
}

/** What `ctx.service` needs, in one namespace or in all that are watched. Spread it into `permissions`. */
export function servicePermissions(namespace?: string): Permission[] {
  const where = { apiGroups: [''], namespace };
  return [
    { ...where, resources: ['services'], verbs: ['get'] },
    { ...where, resources: ['pods'], verbs: ['list'] },
    // A WebSocket opens with a GET. From Kubernetes 1.35 on, the API server asks for `create` as well.
    { ...where, resources: ['pods/portforward'], verbs: ['get', 'create'] },
  ];
}

/** What a controller does in other clusters. Its permissions there are generated from this. */
export interface RemoteOptions {
  reads?: Kind[];
  /** Kinds that may be written, and read. */
  writes?: Kind[];
  /** RBAC rules beyond those that the kinds imply. */
  permissions?: Permission[];
  /** Milliseconds to wait for one answer. A cluster that misses it is unreachable for the run. Default: 10,000. */
  timeout?: number;
}

/** How a process that has loaded a controller is set up. */
export interface Setup {
  /** False in a process that only watches. */
  works: boolean;
  /** The namespaces that Longshore is confined to, or undefined for all. */
  namespaces: readonly string[] | undefined;
  /** Whether it may serve more than one cluster. */
  fleet: boolean;
}

/** What both forms of controller share. */
export interface ControllerOptions {
  /** A DNS label, unique in the installation. It names the queues, the finalizer and the field manager. */
  name: string;
  /** Other kinds whose changes run this controller, each as `on(kind, { map })`. */
  watches?: Source[];
  /** What runs it from outside the cluster, each as `onSchedule(...)` or `onRequest(...)`. */
  triggers?: Trigger[];
  /** Kinds that are mirrored for reading. Their changes run nothing. */
  reads?: Kind[];
  /** Kinds that are read from the API server alone, and so are neither watched nor mirrored. */
  readsLive?: Kind[];
  /** Kinds that are mirrored and may be written, with no owner reference added. */
  writes?: Kind[];
  /** Kinds that may be written, and are neither watched nor mirrored. */
  writesLive?: Kind[];
  indexes?: Index[];
  permissions?: Permission[];
  /** Runs in the hub alone, where a key in a tenant's namespace is granted all of that tenant's clusters. */
  hubOnly?: boolean;
  /** What it does in the clusters of `ctx.clusters()`. Its keys run again when those clusters change. */
  remote?: RemoteOptions;
  /**
   * The object that a key works for, under which the console and `longshore status` show its runs and failures. It is
   * a pure function. Default: the key's object of `for`, and none for a keyed controller.
   */
  worksFor?(this: void, key: ObjectKey): ObjectName | undefined;
  /** It calls `ctx.publishFindings`, for the metrics, the API and the console to show. */
  findings?: boolean;
  /** The metrics of its own that it reports. */
  metrics?: Metric[];
  /** JSON that the function's behaviour depends on. When it differs from before, every key runs again. */
  settings?: unknown;
  /** Runs at once in each worker. Default: the worker's `--concurrency`. */
  concurrency?: number;
  /** Milliseconds after which a run is aborted and counts as failed. Default: ten minutes. */
  timeout?: number;
  /** Milliseconds before a retry, doubling with each failure, with jitter. Default: 100 up to five minutes. */
  backoff?: { initial?: number; max?: number };
  /** Bytes of Redis for the results of `ctx.share`. Past that, those that expire soonest go. Default: 64 MiB. */
  maxSharedBytes?: number;
  /** It needs workers of its own: a worker refuses to start if it also has a controller that is not dedicated. */
  dedicated?: boolean;
  /** Called as a watcher or a worker starts. What it throws ends the process. */
  checkSetup?(setup: Setup): Promise<void> | void;
}

/** A controller whose keys are the objects of one kind. */
export interface ObjectController<T extends KubeObject = KubeObject> extends ControllerOptions {
  for: Kind<T>;
  /** Which updates of the object run it. Default: all but the controller's own status writes. */
  when?(this: void, before: Stored<T>, after: Stored<T>): boolean;
  /**
   * Kinds that it creates. A change to one runs the object named by its controller reference, unless it is that
   * owner's own apply and the run did not read the kind.
   */
  owns?: (Kind | Source)[];
  /** Keep `Ready`, `Stalled`, `Reconciling` and `observedGeneration`. Default: true for a resource defined with a status. */
  standardStatus?: boolean;
  /** Brings the cluster in line with the object. Not called for an object that is gone or being deleted. */
  reconcile(object: Stored<T>, ctx: Context): Promise<Result<T> | void> | Result<T> | void;
  /**
   * Cleans up before the object goes, or after it has left the filter of `for`. A finalizer is added before the first
   * reconcile, and removed once this returns without `requeueAfter`.
   */
  finalize?(object: Stored<T>, ctx: Context): Promise<Result<T> | void> | Result<T> | void;
  /** The finalizer's name, to take over the objects of another operator. Default: `longshore.dev/` and `name`. */
  finalizer?: string;
}

/**
 * A controller whose keys are whatever its `watches` and `triggers` map to. A resync maps every watched object, and
 * fires no trigger. A key's namespace is the unit of fairness, and keys outside the watched namespaces are
 * dropped.
 */
export interface KeyedController extends ControllerOptions {
  for?: undefined;
  reconcile(key: ObjectKey, ctx: Context): Promise<Result | void> | Result | void;
}

/** Either form of controller, which a functions module exports by default, alone or in an array. */
export type Controller = ObjectController | KeyedController;
