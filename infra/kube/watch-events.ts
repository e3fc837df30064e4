// Decodes the byte stream of a watch into batches of events, each bounded in count and in bytes.

import { ConnectionError } from '../net/errors.ts';
import { MAX_OBJECT_BYTES } from '../net/exchange.ts';
import { isMapping, parseJson } from '../primitives/json.ts';
import { statusError } from './status.ts';
import type { ResourceType, Stored, WatchEvent } from './types.ts';

const MAX_BATCH_EVENTS = 200;
const MAX_BATCH_BYTES = 2 ** 20;
export const MAX_LINE_BYTES = MAX_OBJECT_BYTES;
/** A version is kept as a checkpoint, so a server must not make it any size. A real one has a few digits. */
export const MAX_VERSION_LENGTH = 4096;
const NEWLINE = 0x0a;
const EVENT_TYPES = new Set<unknown>(['ADDED', 'MODIFIED', 'DELETED', 'BOOKMARK']);

/** A line of a watch is no event, or is too long. A new watch from the same version would meet it again. */
export class UnreadableEventError extends ConnectionError {
  constructor({ plural }: ResourceType, problem: string) {
    super('broken', `The watch of ${plural} ${problem}`);
  }
}

/**
 * Puts the real `apiVersion` and `kind` first. The server leaves them out of list items and misnames them in
 * metadata-only answers, and an object must serialise the same whether it was listed or watched.
 */
export function withType({ group, version, kind }: ResourceType, object: object): Stored {
  const apiVersion = group ? `${group}/${version}` : version;
  const typed = { apiVersion, kind, ...object };
  typed.apiVersion = apiVersion;
  typed.kind = kind;
  return typed as Stored;
}

/** Decodes a watch, one JSON object a line. The events before a bad line are yielded before it is thrown. */
export async function* decodeWatch(
  read: () => Promise<Buffer | undefined>,
  type: ResourceType,
): AsyncGenerator<WatchEvent[]> {
  // Kept as bytes until the line is whole, since a chunk may end inside a character.
  let partial: Buffer[] = [];
  let partialBytes = 0;
  for (let chunk = await read(); chunk; chunk = await read()) {
    let batch: WatchEvent[] = [];
    let batchBytes = 0;
    let failure: Error | undefined;
    for (let start = 0; start < chunk.length && !failure;) {
      const newline = chunk.indexOf(NEWLINE, start);
      const piece = chunk.subarray(start, newline < 0 ? chunk.length : newline);
      start += piece.length + 1;
      partial.push(piece);
      partialBytes += piece.length;
      if (partialBytes > MAX_LINE_BYTES) {
        failure = new UnreadableEventError(type, `has an event of more than ${MAX_LINE_BYTES / 2 ** 20} MiB`);
      } else if (newline >= 0) {
        failure = addLine(batch, partial.length === 1 ? piece : Buffer.concat(partial), type);
        batchBytes += partialBytes;
        [partial, partialBytes] = [[], 0];
      }
      if (batch.length >= MAX_BATCH_EVENTS || (batch.length > 0 && batchBytes >= MAX_BATCH_BYTES)) {
        yield batch;
        [batch, batchBytes] = [[], 0];
      }
    }
    if (batch.length > 0) yield batch;
    if (failure) throw failure;
  }
  if (partialBytes > 0)
    throw new ConnectionError('broken', `The watch of ${type.plural} ended in the middle of an event`);
}

/** This is not part of the generator, whose variables would keep the last event of every idle watch in memory. */
function addLine(batch: WatchEvent[], bytes: Buffer, type: ResourceType): Error | undefined {
  const line = bytes.toString();
  const event = parseJson(line);
  if (isMapping(event) && isMapping(event.object)) {
    if (event.type === 'ERROR') return statusError(event.object);
    const { metadata } = event.object;
    const has = (field: string): boolean =>
      isMapping(metadata) && typeof metadata[field] === 'string' && metadata[field] !== '';
    const hasVersion =
      has('resourceVersion') && (metadata as Stored['metadata']).resourceVersion.length <= MAX_VERSION_LENGTH;
    if (EVENT_TYPES.has(event.type) && hasVersion && (event.type === 'BOOKMARK' || has('name'))) {
      batch.push({ type: event.type as WatchEvent['type'], object: withType(type, event.object) });
      return undefined;
    }
  }
  return line.trim() ? new UnreadableEventError(type, 'has a line that is not an event') : undefined;
}
