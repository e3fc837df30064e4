import type { Readable } from 'node:stream';
import { ConnectionError, describeCause } from './errors.ts';
import type { BodyStream } from './exchange.ts';

/** Reads only when asked, so flow control holds the server back. `isComplete` tells an end from a cut. */
export function bodyStream(source: Readable, server: string, isComplete: () => boolean): BodyStream {
  const chunks = source.on('error', () => {})[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;
  let cancelled: Error | undefined;
  return {
    async read() {
      try {
        const { value } = await chunks.next();
        if (value || (!cancelled && isComplete())) return value;
        throw new Error('the connection closed');
      } catch (cause) {
        if (cancelled) throw cancelled;
        if (cause instanceof ConnectionError) throw cause;
        throw new ConnectionError('broken', `A watch on ${server} broke: ${describeCause(cause)}`);
      }
    },
    cancel(reason) {
      cancelled ??= reason;
      source.destroy();
    },
  };
}
