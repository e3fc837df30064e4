// Calls the API as the signed-in user, and polls the addresses that components show.

import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Problem } from '../../api/schemas/common.ts';
import { Observable, useValue } from './observable.ts';
import { type Params, withQuery } from './route.ts';
import { session, signOut } from './session.ts';

const TIMEOUT_MS = 10_000;

class GatewayError extends Error {
  /** `status` is undefined if the API itself gave no answer. */
  constructor(
    message: string,
    readonly status?: number,
  ) {
    super(message);
  }

  /** Whether what was read before may still be true. */
  get isTransient(): boolean {
    return this.status === undefined || this.status === 429 || this.status >= 500;
  }
}

/** Calls the API as the signed-in user, and signs out if it refuses the token. Throws only `GatewayError`. */
export async function call<T>(
  method: string,
  path: string,
  body?: object,
  token = session.value.token,
): Promise<T> {
  let response: Response;
  let answer: unknown;
  try {
    // Relative, so that a proxy can serve the gateway under a path.
    response = await fetch(`api/v1/${path}`, {
      method,
      headers: { authorization: `Bearer ${token}`, ...(body && { 'content-type': 'application/json' }) },
      body: JSON.stringify(body),
      cache: 'no-store',
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    answer = response.headers.get('content-type')?.includes('json') ? await response.json() : undefined;
  } catch {
    throw new GatewayError('The gateway does not answer.');
  }
  if (response.status === 204 || (response.ok && answer)) return answer as T;
  const message = (answer as Partial<Problem> | undefined)?.error;
  if (typeof message !== 'string')
    throw new GatewayError(`Something other than the API answered, with HTTP ${response.status}.`);
  if (response.status === 401 && session.value.token === token) signOut(message);
  throw new GatewayError(message, response.status);
}

export interface InCluster {
  tenant: string;
  cluster: string;
}

export const clusterPath = ({ tenant, cluster }: InCluster): string =>
  `clusters/${encodeURIComponent(tenant)}/${encodeURIComponent(cluster)}`;

const EVERY_MS = 3000;
/** Answers that no view shows are kept, so that going back shows one at once. */
const MOST_KEPT = 50;

/** Before the first answer it has neither data nor an error. During an outage it has both: the data is old. */
export interface Polled<T> {
  data?: T;
  readAt?: number;
  error?: GatewayError;
}

/** One address of the API, read again and again while it is shown. */
class Poller extends Observable<Polled<unknown>> {
  /** Each component that shows it, with how often that one wants it read. */
  readonly readers = new Set<{ every: number }>();
  private timer: ReturnType<typeof setTimeout> | undefined;
  private latest = 0;

  constructor(private readonly path: string) {
    super({});
  }

  async refresh(): Promise<void> {
    clearTimeout(this.timer);
    if (this.readers.size === 0 || document.hidden || pollers.get(this.path) !== this) return;
    const turn = ++this.latest;
    const reading = await call('GET', this.path).then(
      (data) => ({ data, readAt: Date.now() }),
      (error: GatewayError) => ({ ...(error.isTransient && this.value), error }),
    );
    // A slow answer must not replace one that was asked for later.
    if (turn !== this.latest) return;
    this.set(reading);
    forgetOldest();
    const wanted = [...this.readers].map(({ every }) => every);
    if (wanted.length === 0) return;
    this.timer = setTimeout(() => void this.refresh(), 'error' in reading ? EVERY_MS : Math.min(...wanted));
  }
}

const pollers = new Map<string, Poller>();

export function refreshAll(): void {
  for (const poller of pollers.values()) void poller.refresh();
}

function forgetOldest(): void {
  for (const [address, { readers }] of pollers) {
    if (readers.size === 0 && pollers.size > MOST_KEPT) pollers.delete(address);
  }
}

document.addEventListener('visibilitychange', refreshAll);
session.subscribe(() => pollers.clear());

/** Follows an address of the API. Components that name the same one share its requests. */
export function usePoll<T>(path: string, query: Params = {}, every = EVERY_MS): Polled<T> {
  const address = withQuery(path, query);
  const poller = pollers.get(address) ?? new Poller(address);
  pollers.set(address, poller);
  useLayoutEffect(() => {
    const reader = { every };
    if (poller.readers.add(reader).size === 1) void poller.refresh();
    return () => void poller.readers.delete(reader);
  }, [poller, every]);
  return useValue(poller) as Polled<T>;
}

const TYPING_MS = 200;

/** Follows a query that the user types. It asks once they pause, and the last answer stays until the next is there. */
export function useTypedPoll<T>(path: string, query: Params, every?: number): Polled<T> {
  const wanted = withQuery(path, query);
  const [address, setAddress] = useState(wanted);
  useEffect(() => {
    const timer = setTimeout(() => setAddress(wanted), TYPING_MS);
    return () => clearTimeout(timer);
  }, [wanted]);
  const reading = usePoll<T>(address, {}, every);
  const shown = useRef(reading);
  if (reading.data ?? reading.error) shown.current = reading;
  return shown.current;
}
