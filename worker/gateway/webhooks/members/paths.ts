// A member's API server has no credential for a webhook, so the path is one: `/MEMBER/SIGNATURE/validate/NAME`. Only that
// member is given it. Each path has its own signature, since one in a CRD is shown to all who share the cluster.

import { createHmac } from 'node:crypto';
import { hexDigest } from '../../../../infra/primitives/digest.ts';
import { isSameSecret } from '../../../../infra/primitives/secrets.ts';
import type { SharedCredentials } from '../../certificates/keeper.ts';

const SIGNED_PATH = /^\/([\da-f]{32})\/([\da-f]{32})(\/.+)$/;

/** Stands for a member in its paths. It is hex, because each segment of a Service's path must be a DNS name. */
export function handleOf(memberId: string): string {
  return hexDigest(memberId);
}

export function signedPath({ key }: SharedCredentials, handle: string, path: string): string {
  const signature = createHmac('sha256', key).update(`${handle}${path}`).digest('hex').slice(0, 32);
  return `/${handle}/${signature}${path}`;
}

/** Undefined unless `signedPath` made it. */
export function verifiedPath(
  credentials: SharedCredentials,
  given: string,
): { handle: string; path: string } | undefined {
  const [, handle, , path] = SIGNED_PATH.exec(given) ?? [];
  if (!handle || !path) return undefined;
  return isSameSecret(given, signedPath(credentials, handle, path)) ? { handle, path } : undefined;
}
