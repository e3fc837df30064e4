import type { Keyspace } from '../keyspace.ts';
import { pairs, script } from '../script.ts';
import { inReadWindow } from './read-window.ts';

/** The mirror cannot answer. The message says why. */
export class UnsyncedError extends Error {}

export interface StreamState {
  /** Complete in the current epoch, and followed. */
  synced: boolean;
  /** Why its watcher cannot list or watch. */
  problem: string;
  /** The problem is that the API server forbids it, or does not serve the kind. */
  refused: boolean;
  /** A relist is under way, or changes wait for a mapper. */
  busy: boolean;
}

const read = script<string | string[]>('mirror/read');

async function readSynced(shard: Keyspace, ...args: string[]): Promise<string[]> {
  const reply = await inReadWindow(shard, () => read(shard, args));
  if (typeof reply === 'string') throw new UnsyncedError(reply);
  return reply;
}

/** What stands before an object's key in the index. Quoting keeps one value from being the start of another. */
export function indexPrefix(index: string, value: string): string {
  return `${index}=${JSON.stringify(value)}`;
}

export async function readObject(
  shard: Keyspace,
  epoch: string,
  stream: string,
  key: string,
): Promise<string | undefined> {
  return (await readSynced(shard, epoch, stream, 'get', key))[0];
}

export interface Scan {
  stream: string;
  namespace?: string;
  index?: { name: string; value: string };
  /** Leave each entry's `json` empty. */
  keysOnly?: boolean;
}

/** Pages through a stream in key order. A page is bounded in objects and in bytes. */
export async function* scanMirror(
  shard: Keyspace,
  epoch: string,
  { stream, namespace, index, keysOnly }: Scan,
): AsyncGenerator<{ key: string; json: string }[]> {
  const args = [
    keysOnly ? 'keys' : 'objects',
    index?.name ?? '',
    index ? indexPrefix(index.name, index.value) : '',
    namespace === undefined ? '' : `${namespace}/`,
  ];
  let after = '';
  do {
    const [last, ...found] = await readSynced(shard, epoch, stream, ...args, after);
    yield pairs(found).map(([key, json]) => ({ key, json }));
    after = last!;
  } while (after);
}

const states = script<[0 | 1, string, string, 0 | 1][]>('mirror/states');

export async function streamStates(shard: Keyspace, streams: string[]): Promise<StreamState[]> {
  const replies = await states(shard, streams);
  return replies.map(([synced, problem, refused, busy]) => ({
    synced: synced === 1,
    problem,
    refused: refused === '1',
    busy: busy === 1,
  }));
}
