// Errors as text. This is not part of the logger, so that using it loads no library.

/** The text of anything thrown. */
export function messageOf(error: unknown): string {
  // Node reports a host whose every address refused as an AggregateError without a message.
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join('; ');
  return error instanceof Error ? error.message : String(error);
}
