// How a connection fails. The kind of failure tells the caller whether a request may be sent again.

/** Node gives an empty message when every address of a host fails. */
export function describeCause(error: unknown): string {
  const { message, code } = error as NodeJS.ErrnoException;
  return message || code || 'unknown cause';
}

/**
 * - `unreachable`: there was no connection, so nothing was sent.
 * - `unsent`: the connection turned the request away before the server could act on it.
 * - `stale`: a reused connection closed with no byte of an answer, as one does that the server had just given up.
 * - `silent`: pings went unanswered.
 * - `deadline`: the answer took too long.
 * - `broken`: the answer was cut short or made no sense.
 */
export type ConnectionFailure = 'unreachable' | 'unsent' | 'stale' | 'silent' | 'deadline' | 'broken';

/** No usable answer came. Unless the failure is `unreachable` or `unsent`, a write may have landed. */
export class ConnectionError extends Error {
  override readonly name = 'ConnectionError';

  constructor(
    readonly failure: ConnectionFailure,
    message: string,
  ) {
    super(message);
  }
}
