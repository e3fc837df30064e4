// Errors as text. This is not part of the logger, so that using it loads no library.

/** The text of anything thrown. */
export function messageOf(error: unknown): string {
  // Node reports a host whose every address refused as an AggregateError without a message.
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join('; ');
  return error instanceof Error ? error.message : String(error);
}

const MAX_CAUSES = 5;

/**
 * The text of anything thrown, followed by those of its causes that it does not have already: `fetch failed` alone
 * says nothing. A cause gives only its first line, since parsers quote their input below that. `hide` masks each
 * message while it is whole, since it would not recognise one line of a secret.
 */
export function messageWithCauses(error: unknown, hide: (message: string) => string): string {
  let text = hide(messageOf(error));
  for (let depth = 0; depth < MAX_CAUSES && error instanceof Error && error.cause; depth++) {
    error = error.cause;
    if (!(error instanceof Error) && typeof error !== 'string') break;
    const [line = ''] = hide(messageOf(error)).split('\n');
    if (!text.includes(line)) text += `: ${line}`;
  }
  return text;
}

/** Shortens a message to at most `length` by leaving out its middle: the start says what failed, and the end why. */
export function abridged(text: string, length: number): string {
  if (text.length <= length && !/\p{Cs}/u.test(text)) return text;
  const head = Math.floor(length / 3);
  const short = text.length > length ? `${text.slice(0, head)} … ${text.slice(head + 3 - length)}` : text;
  // The round trip replaces half of a surrogate pair, which the API server would store as something else. It also
  // makes a copy, where a slice would keep the whole text alive.
  return Buffer.from(short).toString();
}
