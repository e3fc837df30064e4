// Keeps the current view and its parameters in the fragment of the address.

import type { FunctionComponent } from 'preact';
import type { Identity, Summary } from '../../api/schemas/overview.ts';
import { Observable } from './observable.ts';

/** One page of the console. main.tsx lists them. */
export interface View {
  /** What follows `#/` in its address. */
  path: string;
  title: string;
  /** The path of the tab that it belongs to, if it has none of its own. */
  under?: string;
  /** Whether this installation has it. Default: true. */
  exists?(identity: Identity): boolean;
  /** A number for its tab, of things that need attention. */
  alerts?(summary: Summary): number | undefined;
  Page: FunctionComponent<{ params: Params }>;
}

export type Params = Record<string, string | undefined>;

/** What the fragment says, as in `#/problems?cluster=prod`. Names go in the parameters, where any text is safe. */
interface PageAddress {
  path: string;
  params: Params;
  /** Tells apart the entries of the browser's history. */
  visit: number;
  /** The user who first saw this entry. */
  owner?: string;
}

export const route = new Observable<PageAddress>({ ...parse(), visit: 0 });

/** How far down each visit was left. The browser cannot restore that, since it tries before the view is there. */
export const scrolled = new Map<number, number>();

/** Adds the parameters that have a value. */
export function withQuery(path: string, params: Params): string {
  const given = Object.entries(params).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return given.length > 0 ? `${path}?${new URLSearchParams(given).toString()}` : path;
}

export const href = (path: string, params: Params = {}): string => withQuery(`#/${path}`, params);

/** Changes parameters of the current view, such as its filter, without adding to the history. */
export function setParams(changes: Params): void {
  const { path, params } = route.value;
  route.set({ ...route.value, params: { ...params, ...changes } });
  try {
    history.replaceState(history.state, '', href(path, route.value.params));
  } catch {
    // Safari limits how often this may be called. The view has changed all the same.
  }
}

/** Opens another view. Unlike a link, it has done so when it returns. */
export function go(path: string, params: Params = {}): void {
  history.pushState(null, '', href(path, params));
  readAddress();
}

/** Marks the entry of the history as this user's, or as nobody's. One that is another's becomes the first view. */
export function ownAddress(owner: string | undefined): void {
  const { visit, owner: before = owner } = route.value;
  history.replaceState({ visit, owner }, '', owner && before !== owner ? href('') : undefined);
  route.set({ ...parse(), visit, owner });
}

/** Follows the address. A token in it is handed over, and removed from the address and the history. */
export function followAddress(onToken: (token: string) => void): void {
  const read = (): void => {
    const token = readAddress();
    // A token has no spaces, so these were the plus signs of base64.
    if (token) onToken(token.replaceAll(' ', '+'));
  };
  history.scrollRestoration = 'manual';
  addEventListener('hashchange', read);
  read();
}

/** Returns the token that the address had. */
function readAddress(): string | undefined {
  const { path, params } = parse();
  const { token, ...rest } = params;
  const { visit = Math.random(), owner } = (history.state ?? {}) as Partial<PageAddress>;
  history.replaceState({ visit, owner }, '', token === undefined ? undefined : href(path, rest));
  scrolled.set(route.value.visit, scrollY);
  route.set({ path, params: rest, visit, owner });
  return token;
}

function parse(): Pick<PageAddress, 'path' | 'params'> {
  const [, path = '', query] = /^#?(?:\/([^?]*)\??)?(.*)$/.exec(location.hash) ?? [];
  return { path, params: Object.fromEntries(new URLSearchParams(query)) };
}
