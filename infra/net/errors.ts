// How a connection fails. The kind of failure tells the caller whether a request may be sent again.

/** Node gives an empty message when every address of a host fails. */
export function describeCause(error: unknown): string {
  const { message, code } = error as NodeJS.ErrnoException;
  return message || code || 'unknown cause';
}
