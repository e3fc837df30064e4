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
