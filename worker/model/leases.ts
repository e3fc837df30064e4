// What a run asks of the pool's leases and shared results.

/** Roughly what Redis spends on a result's key and its bookkeeping, so that many small results are bounded too. */
export const RESULT_OVERHEAD_BYTES = 512;

export interface LeaseRequest {
  /** `CONTROLLER:DIGEST`. */
  name: string;
  /** How many may hold the lease at once. */
  limit: number;
}

/** A shared result, to be stored under the name of the first lease that its run held. */
export interface NewResult {
  /** In base64. */
  text: string;
  /** In milliseconds. */
  ttl: number;
  /** For all the results of its controller. */
  maxBytes: number;
}

export function controllerOfLease(name: string): string {
  return name.slice(0, name.indexOf(':'));
}
