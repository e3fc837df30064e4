// Turns a failed response, or the Status in a watch's ERROR event, into an `ApiError`. The message reaches logs, Redis
// and tenants, so it is bounded, and can be stripped of all that might quote an object or another service.

import { STATUS_CODES } from 'node:http';
import type { HttpResponse } from '../net/exchange.ts';
import { isMapping, parseJson } from '../primitives/json.ts';
import { abridged } from '../telemetry/message.ts';
import { ApiError } from './errors.ts';

/** An error's text goes to logs and Redis, and a server can make it as long as it likes. */
const MAX_MESSAGE_LENGTH = 8192;
const MAX_REASON_LENGTH = 100;
const MAX_QUOTE_LENGTH = 300;

/** Refusals in the API server's own fixed words, which hold names and never values. */
const VALUE_FREE_MESSAGES = [
  /^[\w.-]+ (?:"[^"]*" )?is forbidden: User "[^"]*" cannot \w+ resource "[^"]*" in API group "[^"]*" (?:in the namespace "[^"]*"|at the cluster scope)/,
  /^[\w.-]+ "[^"]*" is forbidden: (?:unable to create new content in namespace \S+ because it is being terminated|exceeded quota: [\w.-]+|cannot set (?:blockOwnerDeletion|an ownerRef)[\w' ]+)/,
  /^[\w.-]+ "[^"]*" (?:not found|already exists)$/,
  /^Operation cannot be fulfilled on [\w.-]+ "[^"]*": the object has been modified/,
  /^strict decoding error: unknown field "[\w.[\]]+"/,
  /^admission webhook "[^"]*" denied the request/,
  /^[\w.-]+ "[^"]*" is forbidden: ValidatingAdmissionPolicy '[^']*' with binding '[^']*' denied request/,
];

/** Before the cause, the refusal of a patch quotes the whole patched object. */
const PATCHED_OBJECT = /^ "" is invalid: patch: Invalid value: "[^"\\]*(?:\\.[^"\\]*)*": /;

export interface Redaction {
  /** Keep nothing that could quote the object sent or stored. */
  hideValues: boolean;
  /** A stranger chose the address, and must not get to read what another service answers there. */
  statusOnly: boolean;
}

export function refusalOf(
  { status, headers, text }: HttpResponse,
  { hideValues, statusOnly }: Redaction,
): ApiError {
  const body = parseJson(text);
  const message = statusOnly
    ? `The server answered ${status}, and not with a Kubernetes Status`
    : text.trim().slice(0, MAX_QUOTE_LENGTH);
  const fields = isMapping(body) && body.kind === 'Status' ? body : { message };
  return statusError({ ...fields, code: status }, hideValues, parseRetryAfter(headers['retry-after']));
}

/** Turns a Kubernetes Status into an error. */
export function statusError(status: Record<string, unknown>, hideValues = false, waitMs?: number): ApiError {
  const code = typeof status.code === 'number' ? status.code : 500;
  const phrase = STATUS_CODES[code] ?? 'Unknown';
  const reason = textOf(status.reason).slice(0, MAX_REASON_LENGTH) || phrase.replaceAll(' ', '');
  const details = isMapping(status.details) ? status.details : {};
  const { retryAfterSeconds } = details;
  const retryAfterMs =
    waitMs ?? (typeof retryAfterSeconds === 'number' ? retryAfterSeconds * 1000 : undefined);
  const message = textOf(status.message).replace(PATCHED_OBJECT, '') || `${code} ${phrase}`;
  const shown = hideValues ? withoutValues(message, reason, details) : message;
  const error = new ApiError(code, reason, abridged(shown, MAX_MESSAGE_LENGTH), retryAfterMs);
  if (code === 410 && isMapping(status.metadata)) error.continueToken = textOf(status.metadata.continue);
  return error;
}

function withoutValues(message: string, reason: string, details: Record<string, unknown>): string {
  const known = VALUE_FREE_MESSAGES.map((pattern) => pattern.exec(message)?.[0]).find(Boolean);
  if (known) return known;
  const causes = (Array.isArray(details.causes) ? details.causes : [])
    .filter(isMapping)
    .filter(({ field }) => textOf(field))
    .map((cause) => `${textOf(cause.field)} (${textOf(cause.reason)})`);
  const fields = causes.length > 0 ? `: ${causes.join(', ')}` : '';
  return `The request was refused as ${reason}${fields}. The server's message is withheld, as it may quote a value`;
}

function parseRetryAfter(header: string | undefined): number | undefined {
  if (!header) return undefined;
  const ms = /^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now();
  return Number.isNaN(ms) ? undefined : Math.max(ms, 0);
}

function textOf(value: unknown): string {
  return typeof value === 'string' ? value : '';
}
