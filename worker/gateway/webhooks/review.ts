// What the admission and conversion endpoints share: their interface to the server, and the parsing of a review.
// Anyone who can reach the port can send one, so its depth and its number of values are bounded before it is parsed.

import { z } from 'zod';
import { isMapping, parseJson } from '../../../infra/primitives/json.ts';
import type { HookContext } from '../../sdk/hooks.ts';

/** The API server's own limit for an object, and the levels of a review around it. */
const DEEPEST = 10_003;
/** A value takes far more memory than its text, which can be as short as `{},`. */
const MOST_VALUES = 5_000_000;
const UTF8 = new TextDecoder();
const [QUOTE, BACKSLASH, COMMA, OPEN_LIST, CLOSE_LIST, OPEN_MAP, CLOSE_MAP] = Buffer.from('"\\,[]{}');

/** A request that is not a review which this webhook can answer. */
export class ReviewError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export function noWebhook(): ReviewError {
  return new ReviewError(404, 'This Longshore has no webhook at this path');
}

export interface ReviewResponse {
  json: string;
  /** The metric's label. */
  result: 'allowed' | 'patched' | 'denied' | 'converted' | 'error';
}

/** One path of the HTTPS listener. */
export interface WebhookEndpoint {
  path: string;
  mostBytes: number;
  /** In milliseconds. */
  timeout: number;
  answer(body: Buffer, context: HookContext): Promise<ReviewResponse>;
}

/** Returns the review as it was sent. Zod's copy would lose fields such as a label named `__proto__`. */
export function parseReview<Schema extends z.ZodType>(
  body: Buffer,
  schema: Schema,
  kind: string,
): z.input<Schema> {
  // Each level takes two brackets, so a shorter text is within both limits or is no JSON.
  if (body.length > 2 * DEEPEST) checkExtent(body);
  const review = parseJson(UTF8.decode(body));
  if (review === undefined) throw new ReviewError(400, 'The request is not JSON');
  return checkReview(review, schema, kind);
}

/** As `parseReview`, for one that has been parsed. */
export function checkReview<Schema extends z.ZodType>(
  review: unknown,
  schema: Schema,
  kind: string,
): z.input<Schema> {
  const [issue] = schema.safeParse(review).error?.issues ?? [];
  if (issue)
    throw new ReviewError(
      400,
      `The request is no ${kind} v1 for this path: ${issue.path.join('.') || 'body'}: ${issue.message}`,
    );
  return review as z.input<Schema>;
}

/** Unlike `z.array`, it stops at the first bad member, and does not build an issue for each. */
export function listOf<T>(member: z.ZodType<unknown, T>, most: number): z.ZodType<T[], T[]> {
  return z.custom<T[]>(Array.isArray, 'expected a list').superRefine((list, ctx) => {
    const issue = firstIssue(list.entries(), list.length, member, most);
    if (issue) ctx.addIssue({ code: 'custom', ...issue });
  });
}

/** Like `listOf`, in place of `z.record`. */
export function mapOf<T>(
  member: z.ZodType<unknown, T>,
  most: number,
): z.ZodType<Record<string, T>, Record<string, T>> {
  return z.custom<Record<string, T>>(isMapping, 'expected a map').superRefine((map, ctx) => {
    const entries = Object.entries(map);
    const issue = firstIssue(entries, entries.length, member, most);
    if (issue) ctx.addIssue({ code: 'custom', ...issue });
  });
}

function firstIssue(
  members: Iterable<[PropertyKey, unknown]>,
  count: number,
  schema: z.ZodType,
  most: number,
): { path: PropertyKey[]; message: string } | undefined {
  if (count > most) return { path: [], message: `has more than ${most} members` };
  for (const [key, member] of members) {
    const issue = schema.safeParse(member).error?.issues[0];
    if (issue) return { path: [key, ...issue.path], message: issue.message };
  }
  return undefined;
}

/** Counts depth and values in the raw text, so that nothing is allocated for a request that is refused. */
function checkExtent(json: Buffer): void {
  let depth = 0;
  let values = 0;
  let inString = false;
  for (let index = 0; index < json.length; index++) {
    const byte = json[index];
    if (byte === QUOTE) inString = !inString;
    else if (inString) index += Number(byte === BACKSLASH);
    else if (byte === CLOSE_LIST || byte === CLOSE_MAP) depth--;
    else if (byte === COMMA || byte === OPEN_LIST || byte === OPEN_MAP) {
      if (byte !== COMMA && ++depth > DEEPEST)
        throw new ReviewError(400, `The request is nested more than ${DEEPEST} levels deep`);
      if (++values > MOST_VALUES)
        throw new ReviewError(400, `The request has more than ${MOST_VALUES} values`);
    }
  }
}
