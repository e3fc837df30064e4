// Tells whether a watch may resume after an outage, or etcd was restored meanwhile. Versions cannot show a restore once
// the server has passed the checkpoint again, so the server is asked to replay the last change that was seen.
//
// A restore restarts the API servers, whose watch caches then begin at the restored revision. If the change came before
// that revision, they answer 410. If it came after, it was undone, and they send something else or nothing.
//
// A kind without a watch cache replays a change from before that revision. It has no bookmarks, so its watch resumes
// from that very change and misses nothing. That holds only for a change that a watch has seen since the last list: a
// list's version is later than its objects', and a restore may have undone what lay between.

import { ConnectionError } from '../net/errors.ts';
import { digest } from '../primitives/digest.ts';
import { onAbort } from '../primitives/waiting.ts';
import { isApiError } from './errors.ts';
import type { Collection, KubeClient, Stored, WatchEvent } from './types.ts';

/** A server that has the change sends it as soon as the watch is open. */
const REPLAY_MS = 2000;

/** The part of an object that its reader keeps. */
type Projection = (object: Stored) => Stored;

/**
 * The last change among `events` and `earlier`, as its version and a digest: a restored etcd can reuse a version, even
 * for the same object. It is `''` if there is none, or if versions are not numbers, as an aggregated API may give.
 */
export function lastChangeOf(
  events: WatchEvent[],
  earlier = '',
  project: Projection = (whole) => whole,
): string {
  let [last, version]: [Stored | undefined, number] = [undefined, versionOf(earlier)];
  for (const { type, object } of events) {
    const its = Number(object.metadata.resourceVersion);
    if (type !== 'BOOKMARK' && its > version) [last, version] = [object, its];
  }
  return last ? `${version} ${digest(project(last))}` : earlier;
}

/** Whether the server's history has this change. Undefined if it no longer goes back that far, or there is no change. */
export async function hasInHistory(
  client: KubeClient,
  collection: Collection,
  change: string,
  project?: Projection,
): Promise<boolean | undefined> {
  if (!change) return undefined;
  collection.signal?.throwIfAborted();
  const replay = new AbortController();
  const stopListening = onAbort(collection.signal, (reason) => replay.abort(reason));
  let timer: NodeJS.Timeout | undefined;
  const onOpen = (): void => void (timer = setTimeout(() => replay.abort(), REPLAY_MS));
  const from = String(versionOf(change) - 1);
  try {
    for await (const [first] of client.watch({ ...collection, signal: replay.signal }, from, onOpen))
      return lastChangeOf([first!], '', project) === change;
    return false;
  } catch (error) {
    if (isApiError(error, 410)) return undefined;
    // A replay that has opened may fail in the same way each time, as on an object that is too large.
    if (timer && !collection.signal?.aborted) return false;
    throw error;
  } finally {
    clearTimeout(timer);
    stopListening();
  }
}

/** Whether the error is what a stopped API server, or the balancer in front of one, gives. */
export function isOutage(error: unknown): boolean {
  return (
    isApiError(error, 502, 503, 504) || (error instanceof ConnectionError && error.failure === 'unreachable')
  );
}

function versionOf(change: string): number {
  return Number(change.split(' ')[0]);
}
