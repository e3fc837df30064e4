import type { IncomingHttpHeaders } from 'node:http';

/** One attempt at a request. */
export interface Outgoing {
  method: string;
  path: string;
  headers: Record<string, string | string[]>;
  /** Bytes, since with a string Node would encode the headers as UTF-8 too. */
  body?: Buffer;
  /** For the whole answer, or for the headers of one that is streamed. */
  deadlineMs: number;
  /** A 200 with a longer body is not read to its end, and comes back as `isTooLong`. */
  maxBytes?: number | undefined;
  signal?: AbortSignal;
  beforeSend?: () => void;
}

/** The body of an accepted watch. */
export interface BodyStream {
  /** The next bytes, or undefined after an orderly end. Throws `ConnectionError` after any other. */
  read(): Promise<Buffer | undefined>;
  /** Frees the stream. A `read` that is waiting throws `reason`. */
  cancel(reason?: Error): void;
}

export interface Answer {
  status: number;
  headers: IncomingHttpHeaders;
  /** Empty with `stream` or `isTooLong`. */
  text: string;
  isTooLong?: boolean;
  stream?: BodyStream;
}

/** Node cannot make a string of much more than twice this. */
export const MAX_ANSWER_BYTES = 256 * 2 ** 20;
