// The token, which is kept for this tab only, and the identity of its holder.

import { createContext } from 'preact';
import { useContext } from 'preact/hooks';
import type { Identity, Verb } from '../../api/schemas/overview.ts';
import { Observable } from './observable.ts';

export const SignedIn = createContext<Identity | undefined>(undefined);

export const useIdentity = (): Identity => useContext(SignedIn)!;

/** Decides which buttons to show. The API decides what is allowed. Without a tenant: in any. */
export function may(identity: Identity, verb: Verb, tenant?: string): boolean {
  if (['create', 'delete', 'pause'].includes(verb) && !identity.hub) return false;
  return (
    identity.administrator ||
    identity.tenants.some(({ name, verbs }) => name === (tenant ?? name) && verbs.includes(verb))
  );
}

const STORED = 'longshore.token';

interface TokenSession {
  token?: string;
  /** Why the last token was refused. */
  refusal?: string;
}

export const session = new Observable<TokenSession>({
  token: withStorage((it) => it.getItem(STORED)) ?? undefined,
});

/** Anything else cannot be sent in a header. */
export const isToken = (text: string): boolean => /^[!-~]+$/.test(text);
export const NOT_A_TOKEN = 'That is not a token: it has spaces or unusual characters.';

export function signIn(pasted: string): void {
  const token = pasted.trim().replace(/^bearer\s+/i, '');
  if (!isToken(token)) return signOut(NOT_A_TOKEN);
  withStorage((it) => it.setItem(STORED, token));
  session.set({ token });
}

export function signOut(refusal?: string): void {
  withStorage((it) => it.removeItem(STORED));
  session.set({ refusal });
}

/** A browser may forbid storage. The token then lasts until the page is loaded again. */
function withStorage<T>(use: (storage: Storage) => T): T | undefined {
  try {
    return use(sessionStorage);
  } catch {
    return undefined;
  }
}
