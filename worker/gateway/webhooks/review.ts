import type { z } from 'zod';
import type { HookContext } from '../../sdk/hooks.ts';

/** Deeper objects would overflow the stack of code that walks them. */
const DEEPEST = 500;
const [QUOTE, BACKSLASH, OPEN_LIST, CLOSE_LIST, OPEN_MAP, CLOSE_MAP] = Buffer.from('"\\[]{}');

/** A request that is not a review which this webhook can answer. */
export class Refusal extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export interface Answer {
  body: object;
  /** The metric's label. */
  result: 'allowed' | 'patched' | 'denied' | 'converted' | 'error';
}

/** One path of the HTTPS listener. */
export interface Endpoint {
  path: string;
  mostBytes: number;
  /** In milliseconds. */
  timeout: number;
  answer(body: Buffer, context: HookContext): Promise<Answer>;
}

/** Returns the review as it was sent. Zod's copy would lose fields such as a label named `__proto__`. */
export function parseReview<Schema extends z.ZodType>(
  body: Buffer,
  schema: Schema,
  kind: string,
): z.input<Schema> {
  if (isTooDeep(body)) throw new Refusal(400, `The request is nested more than ${DEEPEST} levels deep`);
  let review: unknown;
  try {
    review = JSON.parse(new TextDecoder().decode(body));
  } catch {
    throw new Refusal(400, 'The request is not JSON');
  }
  const [issue] = schema.safeParse(review).error?.issues ?? [];
  if (issue)
    throw new Refusal(
      400,
      `The request is no ${kind} v1 for this path: ${issue.path.join('.') || 'body'}: ${issue.message}`,
    );
  return review as z.input<Schema>;
}

function isTooDeep(json: Buffer): boolean {
  let depth = 0;
  let inString = false;
  for (let index = 0; index < json.length; index++) {
    const byte = json[index];
    if (byte === QUOTE) inString = !inString;
    else if (inString) index += Number(byte === BACKSLASH);
    else if (byte === CLOSE_LIST || byte === CLOSE_MAP) depth--;
    else if ((byte === OPEN_LIST || byte === OPEN_MAP) && ++depth > DEEPEST) return true;
  }
  return false;
}
