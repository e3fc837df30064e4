// Turns what the API server says about one stream into commits. Each object is projected, compared with the mirror and
// routed to the keys that it runs. One script then writes the mirror, moves the checkpoint and enqueues those keys, all
// or nothing. Commits are made one at a time, in order, and are bounded in bytes.
import { ROOT_CONTEXT, type Span, SpanKind } from '@opentelemetry/api';
import type { Stored, WatchEvent } from '../../infra/kube/types.ts';
import { decodeJson, encodeJson } from '../../infra/primitives/json.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { getTracer } from '../../infra/telemetry/tracing.ts';
import type { Stream } from '../model/catalog.ts';
import { changeCause, tracedCause } from '../model/cause.ts';
import { displayKey, keyText } from '../model/key.ts';
import { indexValuesOf, project } from '../model/projection.ts';
import { uniqueToken } from '../model/token.ts';
import type { Index } from '../sdk/context.ts';
import { hasOnlyTriggers } from '../sdk/declarations.ts';
import { BATCH_BYTES } from '../store/constants.ts';
import type { Assignment } from '../store/membership/assignments.ts';
import {
  growthOf,
  type MirrorCommit,
  type MirrorEntry,
  type MirrorWriter,
} from '../store/mirror/mirror-writer.ts';
import { indexPrefix } from '../store/mirror/mirror.ts';
import { stateEntries } from '../store/mirror/state-index.ts';
import { isOutOfMemory } from '../store/script.ts';
import type { StoredCluster } from '../store/store.ts';
import type { WatcherDeps } from './deps.ts';
import { MapperQueue } from './mapper-queue.ts';
import { type ChangeRouter, type ObjectChange, routerOf } from './router.ts';

const HANDOVER_MS = 300;
const MAX_RECENT_CHARACTERS = 2_000_000;

/** What the API server says of one object. */
interface ObjectUpdate extends Pick<ObjectChange, 'key' | 'after' | 'eventVersion'> {
  /** `after` as the mirror stores it. Empty for a deletion. */
  json: string;
  /** The mirror need not be asked what it held before. */
  isNew?: boolean;
}

/** An update, compared with the mirror. */
interface MirrorChange extends ObjectChange {
  entry: MirrorEntry;
  /** Bytes that the mirror gains by it. */
  growth: number;
}

/**
 * The JSON of the last objects that were committed, within one budget for all of a process's streams. A change is soon
 * followed by its status write, and this spares that event a round trip to read what came before.
 */
class RecentObjects {
  private readonly byKey = new Map<string, string>();
  private characters = 0;

  get(key: string): string | undefined {
    return this.byKey.get(key);
  }

  forget(key: string): void {
    this.characters -= this.byKey.get(key)?.length ?? 0;
    this.byKey.delete(key);
  }

  keep(key: string, json: string): void {
    this.forget(key);
    if (json === '') return;
    this.byKey.set(key, json);
    this.characters += json.length;
    for (const oldest of this.byKey.keys()) {
      if (this.characters <= MAX_RECENT_CHARACTERS) return;
      this.forget(oldest);
    }
  }
}

const recent = new RecentObjects();

export class Committer {
  private readonly indexes: Index[];
  private route!: ChangeRouter;
  private mappers = new Map<string, MapperQueue>();
  /** Sets its recent objects apart from an earlier committer's, since another watcher may have written in between. */
  private readonly prefix = `${uniqueToken()} `;

  constructor(
    private readonly deps: WatcherDeps,
    private readonly cluster: StoredCluster,
    private stream: Stream,
    private readonly assignment: Assignment,
    private readonly mirror: MirrorWriter,
  ) {
    this.indexes = stream.indexes.map((index) => withWarning(index, deps.runtime.log, cluster.name));
    this.serve(stream);
  }

  /** Routes the next commits to the controllers of this stream, whose id and shape are as before. */
  serve(stream: Stream): void {
    const { deps, cluster, assignment } = this;
    const earlier = [...this.mappers.values()];
    const mappers = stream.controllers.map(
      ({ controller }) =>
        earlier.find((mapper) => mapper.controller === controller) ??
        new MapperQueue(deps, cluster, controller, assignment),
    );
    this.stream = stream;
    this.route = routerOf(stream, cluster);
    this.mappers = new Map(mappers.map((mapper) => [mapper.controller.name, mapper]));
    void closeMappers(earlier.filter((mapper) => !mappers.includes(mapper)));
  }

  async commitEvents(events: WatchEvent[]): Promise<void> {
    const observe = this.deps.runtime.metrics.watchLag.startTimer({ kind: this.stream.kind.kind });
    const real = events.filter(({ type }) => type !== 'BOOKMARK');
    const checkpoint = events.at(-1)!.object.metadata.resourceVersion;
    const updates = real.map(({ type, object }) => {
      const update = type === 'DELETED' ? deletion(keyText(object.metadata)) : this.updateOf(object);
      // An added object's old value is not read, unless a function could find stale entries of an unnoticed restore.
      // The index by state only informs, so it is not worth that round trip.
      update.isNew = type === 'ADDED' && this.indexes.length === 0;
      update.eventVersion = object.metadata.resourceVersion;
      return update;
    });
    for await (const batch of this.compare(updates)) {
      await this.commit(batch, batch.at(-1)!.eventVersion);
      for (const { key, entry } of batch) recent.keep(this.prefix + key, entry.json);
    }
    if (this.mirror.checkpoint !== checkpoint) await this.commit([], checkpoint);
    if (real.length > 0) observe();
  }

  /**
   * Takes one page, and empties it. A resync follows the first list, so it enqueues only the keys of recent changes,
   * which should not wait behind that.
   */
  async commitFirstList(objects: Stored[], isRecent: (object: Stored) => boolean): Promise<void> {
    for (const commit of this.firstCommits(objects.splice(0), isRecent)) await this.mirror.commit(commit);
  }

  /**
   * Takes one page. If Redis is out of memory, the objects that have not grown are committed all the same and
   * `onRefusal` is told, so that the list can go on to whatever else makes room.
   */
  async commitRelist(objects: Stored[], onRefusal: (error: unknown) => void): Promise<void> {
    const updates = objects.map((object) => this.updateOf(object));
    await this.mirror.noteListed(updates.map(({ key }) => key));
    for await (const batch of this.compare(updates)) {
      try {
        await this.commit(batch);
      } catch (error) {
        if (!isOutOfMemory(error)) throw error;
        onRefusal(error);
        await this.commit(batch.filter(({ growth }) => growth <= 0));
      }
    }
  }

  /** Takes keys that the mirror has and a relist had not. */
  async commitDeletions(keys: string[]): Promise<void> {
    for await (const batch of this.compare(keys.map(deletion))) await this.commit(batch);
  }

  /** Call it at the end of a relist, before the checkpoint moves past the time in which nobody watched. */
  async enqueueRecentWriters(): Promise<void> {
    for (const { controller } of this.stream.controllers) {
      // No change runs its keys, so it has missed none.
      if (hasOnlyTriggers(controller)) continue;
      await this.cluster.workqueue
        .enqueueRecentWriters(controller.name, this.stream.id)
        .finally(() => this.deps.syncAfterEnqueue(this.cluster));
    }
  }

  close(): Promise<void> {
    return closeMappers([...this.mappers.values()]);
  }

  /** No object is kept while Redis is awaited, since the garbage collector would copy each of them. */
  private firstCommits(objects: Stored[], isRecent: (object: Stored) => boolean): MirrorCommit[] {
    const batches: MirrorChange[][] = [];
    let bytes = Infinity;
    for (const object of objects) {
      const change = this.changeOf(this.updateOf(object), '');
      if ((bytes += sizeOf(change)) > BATCH_BYTES) {
        batches.push([]);
        bytes = sizeOf(change);
      }
      batches.at(-1)!.push(change);
    }
    return batches.map((batch) => {
      const changed = batch.filter(({ after }) => isRecent(after!));
      const { triggers } = this.route(changed, () => 'relist');
      return { entries: batch.map(({ entry }) => entry), triggers, unmapped: [], growth: totalGrowth(batch) };
    });
  }

  private updateOf(object: Stored): ObjectUpdate {
    const after = project(object, this.stream);
    return { key: keyText(after.metadata), after, json: encodeJson(after) };
  }

  /**
   * Pairs updates with what the mirror holds, in order and in batches that are bounded in bytes on both sides.
   * Commit each batch before asking for the next. A listed object is left out if its text is the same: its
   * resourceVersion proves nothing, since a restored etcd can reuse one.
   */
  private async *compare(updates: ObjectUpdate[]): AsyncGenerator<MirrorChange[]> {
    for (let at = 0; at < updates.length;) {
      const stored = await this.storedBefore(updates.slice(at));
      const batch: MirrorChange[] = [];
      for (let bytes = 0; at < updates.length; at++) {
        const update = updates[at]!;
        const was = stored.get(update.key) ?? (update.isNew ? '' : undefined);
        if (was === undefined) break;
        if (was === update.json && update.eventVersion === undefined) continue;
        const change = this.changeOf(update, was);
        bytes += sizeOf(change);
        if (bytes > BATCH_BYTES && batch.length > 0) break;
        batch.push(change);
        stored.set(update.key, update.json);
      }
      if (batch.length > 0) yield batch;
    }
  }

  /** The JSON by key, for as many of the first updates as fit in a batch. */
  private async storedBefore(updates: ObjectUpdate[]): Promise<Map<string, string | undefined>> {
    const stored = new Map<string, string | undefined>();
    for (const { key, eventVersion, isNew } of updates) {
      if (!isNew) stored.set(key, eventVersion === undefined ? undefined : recent.get(this.prefix + key));
    }
    const unknown = [...stored.keys()].filter((key) => stored.get(key) === undefined);
    for (const [i, json] of (await this.mirror.stored(unknown)).entries()) stored.set(unknown[i]!, json);
    return stored;
  }

  private changeOf({ key, after, json, eventVersion }: ObjectUpdate, was: string): MirrorChange {
    const [gained, lost] = [Buffer.byteLength(json), Buffer.byteLength(was)];
    const before = was ? (decodeJson(was) as Stored) : undefined;
    const entry: MirrorEntry = { key, json, unindexed: [], indexed: [] };
    if (this.indexes.length > 0 || this.stream.hasStates) {
      const [had, has] = [this.indexEntries(key, before), this.indexEntries(key, after)];
      entry.unindexed = [...had].filter((text) => !has.has(text));
      entry.indexed = [...has].filter((text) => !had.has(text));
    }
    return {
      key,
      before,
      after,
      eventVersion,
      entry,
      bytes: gained + lost,
      growth: growthOf(entry, gained, lost),
    };
  }

  private indexEntries(key: string, object: Stored | undefined): Set<string> {
    const entriesIn = (index: Index): string[] =>
      indexValuesOf(index, this.stream.kind, object!).map((value) => indexPrefix(index.name, value) + key);
    const states = object && this.stream.hasStates ? stateEntries(key, object) : [];
    return new Set(object && [...this.indexes.flatMap(entriesIn), ...states]);
  }

  private async commit(changes: MirrorChange[], checkpoint?: string): Promise<void> {
    const { kind } = this.stream.kind;
    const cluster = this.cluster.name;
    const entries = changes.map(({ entry }) => entry);
    const growth = totalGrowth(changes);
    // A commit that fails may still have been made.
    for (const { key } of entries) recent.forget(this.prefix + key);
    const spans: Span[] = [];
    const { triggers, mappings } = this.route(changes, ({ key, before, after }) => {
      const nature = !after ? 'deleted' : before ? 'updated' : 'created';
      const attributes = {
        'k8s.cluster.name': cluster,
        'longshore.object': displayKey(key),
        'longshore.change': nature,
      };
      spans.push(
        getTracer().startSpan(`watch ${kind}`, { kind: SpanKind.PRODUCER, attributes }, ROOT_CONTEXT),
      );
      return tracedCause(changeCause(kind, nature, key), spans.at(-1));
    });
    const unmapped = [...mappings.keys()];
    const commit = await this.mirror.commit({
      entries,
      triggers,
      unmapped,
      checkpoint,
      growth,
      shrinks: growth <= 0,
    });
    this.deps.syncAfterEnqueue(this.cluster);
    for (const span of spans) span.end();
    for (const [controller, list] of mappings) {
      // Its version may have been replaced meanwhile. A mapping has its own `map`, so the new queue can run it.
      this.mappers.get(controller)?.push(list, commit);
    }
    this.deps.runtime.metrics.watchEvents.inc({ cluster, kind }, entries.length);
  }
}

/** Gives the mappers a moment to finish, which spares the stream's next holder a resync. */
async function closeMappers(mappers: MapperQueue[]): Promise<void> {
  const until = performance.now() + HANDOVER_MS;
  while (mappers.some(({ idle }) => !idle) && performance.now() < until) await pause(5);
  mappers.forEach((mapper) => mapper.close());
}

/** What a change counts for in a batch. */
function sizeOf({ bytes, entry }: MirrorChange): number {
  return entry.indexed.concat(entry.unindexed).reduce((sum, { length }) => sum + length, bytes);
}

function totalGrowth(changes: MirrorChange[]): number {
  return changes.reduce((sum, { growth }) => sum + growth, 0);
}

function deletion(key: string): ObjectUpdate {
  return { key, json: '' };
}

/** Names the first object for which the index throws, since nothing else would show that `find` misses it. */
function withWarning(index: Index, log: Logger, cluster: string): Index {
  let hasWarned = false;
  function values(object: Stored): string[] {
    try {
      return index.values(object).map(String);
    } catch (error) {
      const name = `${object.kind} ${displayKey(keyText(object.metadata))}`;
      if (!hasWarned) log.warn({ cluster }, `${name} fails the index "${index.name}": ${messageOf(error)}`);
      hasWarned = true;
      throw error;
    }
  }
  return { ...index, values };
}
