import { createHash } from 'node:crypto';
import { encodeJson } from './json.ts';

export function digest(value: unknown): string {
  return createHash('sha256').update(encodeJson(value)).digest('base64url').slice(0, 16);
}

export function hexDigest(...parts: unknown[]): string {
  return createHash('sha256').update(JSON.stringify(parts)).digest('hex').slice(0, 32);
}
