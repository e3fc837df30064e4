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

export type RefusalCode = keyof typeof STATUSES;

const HEADERS: Partial<Record<RefusalCode, Record<string, string>>> = {
  unauthenticated: { 'www-authenticate': 'Bearer' },
  'too-many': { 'retry-after': '1' },
};

/** An answer other than success. Its message is fit for the caller to read. */
export class Refusal extends Error {
  override readonly name = 'Refusal';
  readonly code: RefusalCode;
  readonly status: number;
  readonly headers: Record<string, string>;

  constructor(code: RefusalCode, message: string, headers: Record<string, string> = {}) {
    super(message);
    this.code = code;
    this.status = STATUSES[code];
    this.headers = { ...HEADERS[code], ...headers };
  }
}

/** The message of an unforeseen error could name another tenant, so it is left to the log. */
export function refusalOf(error: unknown): Refusal {
  if (error instanceof Refusal) return error;
  if (error instanceof RegistryError) return new Refusal(error.kind, error.message);
  if (error instanceof URIError) return new Refusal('invalid', 'The path has a broken percent-encoding');
  return new Refusal('internal', "The request failed. Longshore's log has the cause");
}

/** Repeats a caller's text in a message or a log line, at a bounded length. */
export function clipped(text: string, length = 200): string {
  return text.length > length ? `${text.slice(0, length)}…` : text;
}
