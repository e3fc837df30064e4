// The part of the context that shares leases and results between runs.

/** Names a lease. A name is any text, belongs to the controller, and means the same in every cluster and tenant. */
export interface LeaseOptions {
  name: string;
  /** How many may hold it at once, across all workers. Default: 1, which makes it a lock. */
  limit?: number;
}

/** A lease while it is held. */
export interface Lease {
  /** Never used again. Record it, and a later run can ask `ctx.isLeaseHeld`. */
  readonly id: string;
}

/** Names a shared result, and says how long it lasts. */
export interface ShareOptions<T> {
  /** Any text that covers all that the result depends on. Like a lease's, it is the same in every cluster and tenant. */
  name: string;
  /** Milliseconds to keep the result, or a function that decides from it. Zero keeps nothing. */
  ttl: number | ((value: T) => number);
  /** Held during the computation, and not needed to read its result. */
  lease?: LeaseOptions | LeaseOptions[];
}

/**
 * What the runs of one controller have in common, across all workers and clusters. Where a run would have to wait,
 * a call throws `BusyError`, and the key runs again when it is its turn.
 */
export interface Sharing {
  /**
   * Calls `work` while holding a lease, or all of several. A lease is freed when `work` ends, and 3 s after its
   * worker dies. Losing one aborts `ctx.signal`.
   */
  lease<T>(options: LeaseOptions | LeaseOptions[], work: (lease: Lease) => Promise<T> | T): Promise<T>;
  /** Whether the work of the lease with this id is still going on. Throws `NotSyncedError` while Redis cannot tell. */
  isLeaseHeld(id: string): Promise<boolean>;
  /**
   * The result that is kept under a name, which one run at a time computes if there is none. It is kept in Redis as
   * JSON, so it must hold no secret. An error is not shared: return a failure as a value, with a short `ttl`.
   */
  share<T>(options: ShareOptions<NoInfer<T>>, compute: () => Promise<T> | T): Promise<T>;
  /** The result that `share` keeps under a name, or undefined. It never waits. */
  shared<T = unknown>(name: string): Promise<T | undefined>;
}
