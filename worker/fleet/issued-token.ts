// A token that `cluster add` has issued, as its own claims describe it. Nothing else marks it, so the mark outlasts any
// edit of the hub's Secret. The claims are not verified: they only say what to ask of the cluster that the token is for.

import { z } from 'zod';
import { parseJson } from '../../infra/primitives/json.ts';
import { isDnsLabel } from '../sdk/names.ts';

/** The key of a hub Secret that holds the last renewal. A tool that applies the kubeconfig again leaves it alone. */
export const RENEWED_KEY = 'renewed-token';

const MAX_TOKEN_LENGTH = 16_384;
const MOST_NOTICE_MS = 30 * 86_400_000;

const seconds = z.number().min(0).max(1e11);
const claimsSchema = z.object({
  iat: seconds,
  exp: seconds,
  'kubernetes.io': z.object({
    namespace: z.string().refine(isDnsLabel),
    serviceaccount: z.object({
      name: z.string().regex(/^longshore-[a-z\d-]+-[\da-f]{10}$/),
      uid: z.string(),
    }),
    secret: z.object({ name: z.string(), uid: z.string() }),
  }),
});

export interface IssuedToken {
  value: string;
  account: { namespace: string; name: string };
  /** The member's Secret whose deletion revokes it. */
  boundTo: { name: string; uid: string };
  /** The same for a token and all of its renewals. */
  lineage: string;
  /** In epoch milliseconds. */
  issuedAt: number;
  expiresAt: number;
}

/** Undefined for any other token, and for one that never expires. */
export function issuedTokenOf(value: string | undefined): IssuedToken | undefined {
  if (!value || value.length > MAX_TOKEN_LENGTH || !/^[\w-]+\.[\w-]+\.[\w-]+$/.test(value)) return undefined;
  const { data } = claimsSchema.safeParse(
    parseJson(Buffer.from(value.split('.')[1]!, 'base64url').toString()),
  );
  if (!data || data.exp <= data.iat) return undefined;
  const { namespace, serviceaccount: account, secret } = data['kubernetes.io'];
  if (!secret.name.startsWith(`${account.name}-`)) return undefined;
  return {
    value,
    account: { namespace, name: account.name },
    boundTo: secret,
    lineage: `${account.uid} ${secret.uid}`,
    issuedAt: data.iat * 1000,
    expiresAt: data.exp * 1000,
  };
}

/** `text` as a token, if it is a renewal of `token`. */
export function renewalOf(token: IssuedToken, text: string | undefined): IssuedToken | undefined {
  const other = issuedTokenOf(text);
  return other?.lineage === token.lineage && other.issuedAt >= token.issuedAt ? other : undefined;
}

export function lifeOf({ issuedAt, expiresAt }: IssuedToken): number {
  return expiresAt - issuedAt;
}

/** Whether its renewal is so late that someone must look. A token with months left is no problem yet. */
export function isOverdue(token: IssuedToken): boolean {
  return token.expiresAt - Date.now() < Math.min(0.4 * lifeOf(token), MOST_NOTICE_MS);
}
