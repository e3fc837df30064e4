import { parseJson } from '../primitives/json.ts';

/** When a token that is a JWT expires, in epoch milliseconds. Undefined for any other, and for one that never does. */
export function tokenExpiry(token: string): number | undefined {
  const claims = parseJson(Buffer.from(token.split('.')[1] ?? '', 'base64url').toString());
  const seconds = (claims as { exp?: unknown } | null | undefined)?.exp;
  return typeof seconds === 'number' && !Number.isNaN(new Date(seconds * 1000).getTime())
    ? seconds * 1000
    : undefined;
}
