// One HTTP request and its response, in the form that the HTTP/1.1 pool and the HTTP/2 connection share.

import type { IncomingHttpHeaders } from 'node:http';
import type { Duplex, Readable } from 'node:stream';
import type { Signal } from '../primitives/waiting.ts';
import type { BudgetShare } from './byte-budget.ts';
import { ConnectionError, describeCause } from './errors.ts';

/** One attempt at a request. */
export interface HttpRequest {
  method: string;
  path: string;
  headers: Record<string, string | string[]>;
  /** The body is bytes, since with a string Node would encode the headers as UTF-8 too. */
  body?: Buffer;
  /** For the whole answer, or for the headers of one that is streamed. */
  deadlineMs: number;
  /** A 200 with a longer body is not read to its end, and comes back as `isTooLong`. */
  maxBytes?: number | undefined;
  /** Grows with a body that is read whole. The request fails if it cannot. */
  share?: BudgetShare;
  signal?: Signal;
  /**
   * Called on an open connection, with nothing awaited between it and the write. If it throws, nothing is sent. It may
   * return for how many milliseconds its verdict holds, after which a relay drops the request.
   */
  beforeSend?: () => number | void;
}

/** The body of a streamed response, such as a watch. */
export interface BodyStream {
  /** The next bytes, or undefined after an orderly end. Throws `ConnectionError` after any other. */
  read(): Promise<Buffer | undefined>;
  /** Frees the stream. A `read` that is waiting throws `reason`. */
  cancel(reason?: Error): void;
}

export interface HttpResponse {
  status: number;
  headers: IncomingHttpHeaders;
  /** Empty with `stream` or `isTooLong`. */
  text: string;
  isTooLong?: boolean;
  stream?: BodyStream;
  /** With a 101, what the connection has become. */
  tunnel?: Duplex;
}

/** Node cannot make a string of much more than twice this. */
export const MAX_ANSWER_BYTES = 256 * 2 ** 20;
/** For a watch event, and any answer but a 200. etcd stores 1.5 MiB by default, which JSON can make six times as long. */
export const MAX_OBJECT_BYTES = 16 * 2 ** 20;

/** How long an unused connection is kept: less than the API server's limit (90 s) and common load balancers' (60 s). */
export const IDLE_MS = 30_000;

/** Reads a whole body. Past `maxBytes`, which counts only for a 200, it destroys the source. */
export function collect(
  source: Readable,
  { status, headers }: Pick<HttpResponse, 'status' | 'headers'>,
  { maxBytes, share }: Pick<HttpRequest, 'maxBytes' | 'share'>,
  broke: (cause: Error) => void,
  done: (response: HttpResponse) => void,
): void {
  const mayBeCut = maxBytes !== undefined && status === 200;
  const limit = status === 200 ? (maxBytes ?? MAX_ANSWER_BYTES) : MAX_OBJECT_BYTES;
  const chunks: Buffer[] = [];
  let size = 0;
  source.on('error', broke);
  source.on('data', (chunk: Buffer) => {
    chunks.push(chunk);
    size += chunk.length;
    try {
      if (size <= limit) return share?.resize(size);
      if (!mayBeCut) throw new Error(`the answer is over ${limit / 2 ** 20} MiB`);
      done({ status, headers, text: '', isTooLong: true });
    } catch (error) {
      broke(error as Error);
    }
    source.destroy();
  });
  source.on('end', () => {
    done({ status, headers, text: (chunks.length === 1 ? chunks[0]! : Buffer.concat(chunks)).toString() });
  });
}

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
