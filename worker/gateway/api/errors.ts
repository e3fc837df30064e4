// The API's error responses. A handler throws an `HttpError`, whose code decides the status. Any other error becomes
// a 500 with a fixed message.

import { RegistryError } from '../../model/cluster.ts';

const STATUSES = {
  invalid: 400,
  unauthenticated: 401,
  forbidden: 403,
  missing: 404,
  method: 405,
  conflict: 409,
  'too-large': 413,
  encoding: 415,
  'too-many': 429,
  internal: 500,
  unavailable: 503,
} as const;

export type ErrorCode = keyof typeof STATUSES;

const HEADERS: Partial<Record<ErrorCode, Record<string, string>>> = {
  unauthenticated: { 'www-authenticate': 'Bearer' },
  'too-many': { 'retry-after': '1' },
};

/** Its message goes to the caller, so it must name nothing of another tenant's. */
export class HttpError extends Error {
  override readonly name = 'HttpError';
  readonly status: number;

  constructor(
    readonly code: ErrorCode,
    message: string,
    readonly headers = HEADERS[code] ?? {},
  ) {
    super(message);
    this.status = STATUSES[code];
  }
}

/** The message of an unforeseen error could name another tenant, so it is left to the log. */
export function httpErrorOf(error: unknown): HttpError {
  if (error instanceof HttpError) return error;
  if (error instanceof RegistryError) return new HttpError(error.kind, error.message);
  if (error instanceof URIError) return new HttpError('invalid', 'The path has a broken percent-encoding');
  return new HttpError('internal', "The request failed. Longshore's log has the cause");
}

/** Repeats a caller's text in a message or a log line, at a bounded length. */
export function clipped(text: string, length = 200): string {
  return text.length > length ? `${text.slice(0, length)}…` : text;
}
