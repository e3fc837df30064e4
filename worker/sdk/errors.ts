// The errors that a function may throw or catch, and what each does to its key.

/** Thrown by a function when retrying cannot help. The key rests until its next change or resync. */
export class TerminalError extends Error {
  override readonly name = 'TerminalError';
  /** One UpperCamelCase word, shown in the object's conditions. */
  readonly reason: string;

  constructor(message: string, options: ErrorOptions & { reason?: string } = {}) {
    super(message, options);
    this.reason = options.reason ?? 'Invalid';
  }
}

/** Thrown by a read while the mirror cannot say what exists: before its first list, or when that is forbidden. */
export class NotSyncedError extends Error {
  override readonly name = 'NotSyncedError';
}

/** Thrown by a call to another cluster that cannot be made just now. After `Unreachable`, a write may have landed. */
export class ClusterUnavailableError extends Error {
  override readonly name = 'ClusterUnavailableError';
  /** `Paused` refuses writes only. `Unusable` is a registration that is refused, or has just changed or gone. */
  readonly reason: 'Paused' | 'Unusable' | 'Unreachable';

  constructor(reason: ClusterUnavailableError['reason'], message: string, options?: ErrorOptions) {
    super(message, options);
    this.reason = reason;
  }
}

/**
 * Thrown by `ctx.lease` and `ctx.share` in place of waiting. The key runs again when it is its turn, whether or not
 * this is caught. Left uncaught, it ends the run without failing it, once the run's other leases are done.
 */
export class BusyError extends Error {
  override readonly name = 'BusyError';
}

/** Thrown by `ctx.exec` for a program that could not start, or was stopped at a limit. */
export class ExecError extends Error {
  override readonly name = 'ExecError';
  readonly reason: 'NotFound' | 'Timeout' | 'OutputTooLarge';
  /** The last 64 KiB that it wrote there. The message has none of it, since that goes to Redis and logs. */
  readonly stderr: string;

  constructor(reason: ExecError['reason'], message: string, stderr = '') {
    super(message);
    this.reason = reason;
    this.stderr = stderr;
  }
}
