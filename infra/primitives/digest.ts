// Short SHA-256 digests of JSON values. They name things that are stored (keyspaces, the hub's ConfigMaps) and choose
// the owners of streams, so processes of different versions must agree on them: the outputs may never change.

import { createHash } from 'node:crypto';
import { encodeJson } from './json.ts';

/** 16 characters of base64url, for any value from a cluster. The order of fields counts. */
export function digest(value: unknown): string {
  return createHash('sha256').update(encodeJson(value)).digest('base64url').slice(0, 16);
}

/** 32 hex digits, which are safe in the name of a Redis key or a Kubernetes object. The parts hold no bigint. */
export function hexDigest(...parts: unknown[]): string {
  return createHash('sha256').update(JSON.stringify(parts)).digest('hex').slice(0, 32);
}
