import { ROOT_CONTEXT, type Span, SpanKind } from '@opentelemetry/api';
import type { Stored, WatchEvent } from '../../infra/kube/types.ts';
import { decodeJson, encodeJson } from '../../infra/primitives/json.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { tracer } from '../../infra/telemetry/tracing.ts';
import type { Stream } from '../model/catalog.ts';
import { changeCause, tracedCause } from '../model/cause.ts';
import { displayKey, keyText } from '../model/key.ts';
import { project } from '../model/projection.ts';
import { uniqueToken } from '../model/token.ts';
import type { Index } from '../sdk/context.ts';
import { BATCH_BYTES } from '../store/constants.ts';
import type { Assignment } from '../store/membership/assignments.ts';
import type { MirrorEntry, MirrorWriter } from '../store/mirror/mirror-writer.ts';
import { isOutOfMemory } from '../store/script.ts';
import { type Change, entryOf, type Router, routerOf } from './changes.ts';
import { MapperQueue } from './mapper-queue.ts';
import type { Post } from './post.ts';

const HANDOVER_MS = 300;

/** What the API server says of one object. */
interface Update extends Pick<Change, 'key' | 'after' | 'json' | 'single'> {
  /** The mirror need not be asked what it held before. */
  isNew?: boolean;
  /** Of a watch event. */
  version?: string;
}

/** An update, compared with the mirror. */
interface Difference extends Change, Update {
  entry: MirrorEntry;
  /** Bytes that the mirror gains by it. */
  growth: number;
}

const deletion = (key: string, single: boolean): Update => ({ key, json: '', single });

const natureOf = ({ before, after }: Change): 'created' | 'updated' | 'deleted' =>
  !after ? 'deleted' : before ? 'updated' : 'created';

/** Names the first object for which the index throws, since nothing else would show that `find` misses it. */
function withWarning(index: Index, log: Logger): Index {
  let hasWarned = false;
  function values(object: Stored): string[] {
    try {
      return index.values(object).map(String);
    } catch (error) {
      const name = `${object.kind} ${displayKey(keyText(object.metadata))}`;
      if (!hasWarned) log.warn(`${name} fails the index "${index.name}": ${messageOf(error)}`);
      hasWarned = true;
      throw error;
    }
  }
  return { ...index, values };
}

/** Turns what the API server says about one stream into commits, each bounded in bytes. */
export class Committer {
  private readonly stream: Stream;
  private readonly route: Router;
  /** Starts the names of its recent objects, since another holder may have written in between two of its own turns. */
  private readonly tenure: string;
  private readonly mappers: Map<string, MapperQueue>;

  constructor(
    private readonly post: Post,
    stream: Stream,
    duty: Assignment,
    private readonly mirror: MirrorWriter,
  ) {
    this.stream = { ...stream, indexes: stream.indexes.map((index) => withWarning(index, post.log)) };
    this.tenure = `${uniqueToken()} `;
    this.route = routerOf(stream);
    this.mappers = new Map(
      stream.controllers.map(({ controller }) => [controller.name, new MapperQueue(post, controller, duty)]),
    );
  }

  async watched(events: WatchEvent[]): Promise<void> {
    const observe = this.post.metrics.watchLag.startTimer({ kind: this.stream.kind.kind });
    const real = events.filter(({ type }) => type !== 'BOOKMARK');
    const checkpoint = events.at(-1)!.object.metadata.resourceVersion;
    const updates = real.map(({ type, object }) => {
      const update =
        type === 'DELETED' ? deletion(keyText(object.metadata), true) : this.updateOf(object, true);
      // An added object has no past, unless a restore went unnoticed, and then only its index entries would matter.
      update.isNew = type === 'ADDED' && this.stream.indexes.length === 0;
      update.version = object.metadata.resourceVersion;
      return update;
    });
    for await (const batch of this.compare(updates)) {
      await this.commit(batch, batch.at(-1)!.version);
      for (const { key, json } of batch) this.post.recent.keep(this.tenure + key, json);
    }
    if (this.mirror.checkpoint !== checkpoint) await this.commit([], checkpoint);
    if (real.length > 0) observe();
  }

  /** A page of the first list. It runs nothing: a resync follows that list. */
  async filled(objects: Stored[]): Promise<void> {
    const updates = objects.map((object) => Object.assign(this.updateOf(object, false), { isNew: true }));
    for await (const batch of this.compare(updates)) {
      await this.mirror.commit({ entries: batch.map(({ entry }) => entry), triggers: [], unmapped: [] });
    }
  }

  /**
   * A page of a later list. If Redis is out of memory, the objects that have not grown are committed all the same
   * and `onRefusal` is told, so that the list can go on to whatever else makes room.
   */
  async relisted(objects: Stored[], onRefusal: (error: unknown) => void): Promise<void> {
    const updates = objects.map((object) => this.updateOf(object, false));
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

  async vanished(keys: string[]): Promise<void> {
    for await (const batch of this.compare(keys.map((key) => deletion(key, false)))) {
      await this.commit(batch);
    }
  }

  /** Ends a later list, before the checkpoint moves past the time in which nobody watched. */
  async bridgeGap(): Promise<void> {
    for (const { controller } of this.stream.controllers) {
      await this.post.cluster.workqueue
        .enqueueRecentWriters(controller.name, this.stream.id)
        .finally(() => this.post.followUp());
    }
  }

  /** Gives the mappers a moment to finish, which spares the stream's next holder a resync. */
  async close(): Promise<void> {
    const mappers = [...this.mappers.values()];
    const until = performance.now() + HANDOVER_MS;
    while (mappers.some(({ idle }) => !idle) && performance.now() < until) await pause(5);
    mappers.forEach((mapper) => mapper.close());
  }

  private updateOf(object: Stored, single: boolean): Update {
    const after = project(object, this.stream);
    return { key: keyText(after.metadata), after, json: encodeJson(after), single };
  }

  /**
   * Pairs updates with what the mirror holds, in order and in batches that are bounded in bytes on both sides.
   * Commit each batch before asking for the next. A listed object is left out if its text is the same: its
   * resourceVersion proves nothing, since a restored etcd can reuse one.
   */
  private async *compare(updates: Update[]): AsyncGenerator<Difference[]> {
    for (let at = 0; at < updates.length;) {
      const stored = await this.storedBefore(updates.slice(at));
      const batch: Difference[] = [];
      for (let bytes = 0; at < updates.length; at++) {
        const update = updates[at]!;
        const was = stored.get(update.key) ?? (update.isNew ? '' : undefined);
        if (was === undefined) break;
        if (was === update.json && !update.single) continue;
        const difference = this.differenceOf(update, was);
        const { file, unfile } = difference.entry;
        bytes += [...file, ...unfile].reduce((sum, member) => sum + member.length, difference.bytes);
        if (bytes > BATCH_BYTES && batch.length > 0) break;
        batch.push(difference);
        stored.set(update.key, update.json);
      }
      if (batch.length > 0) yield batch;
    }
  }

  /** The JSON by key, for as many of the first updates as fit in a batch. */
  private async storedBefore(updates: Update[]): Promise<Map<string, string | undefined>> {
    const stored = new Map<string, string | undefined>();
    for (const { key, single, isNew } of updates) {
      if (!isNew) stored.set(key, single ? this.post.recent.get(this.tenure + key) : undefined);
    }
    const unknown = [...stored.keys()].filter((key) => stored.get(key) === undefined);
    for (const [i, json] of (await this.mirror.stored(unknown)).entries()) stored.set(unknown[i]!, json);
    return stored;
  }

  private differenceOf({ key, after, json, single, version }: Update, was: string): Difference {
    const [gained, lost] = [Buffer.byteLength(json), Buffer.byteLength(was)];
    const before = was ? (decodeJson(was) as Stored) : undefined;
    const change = { key, before, after, json, single, bytes: gained + lost };
    return Object.assign(change, { version, entry: entryOf(this.stream, change), growth: gained - lost });
  }

  private startTrace(change: Change): Span {
    const attributes = {
      'k8s.cluster.name': this.post.cluster.name,
      'longshore.object': displayKey(change.key),
      'longshore.change': natureOf(change),
    };
    const options = { kind: SpanKind.PRODUCER, attributes };
    return tracer.startSpan(`watch ${this.stream.kind.kind}`, options, ROOT_CONTEXT);
  }

  private async commit(changes: Difference[], checkpoint?: string): Promise<void> {
    const entries = changes.map(({ entry }) => entry);
    const shrinks = changes.reduce((sum, { growth }) => sum + growth, 0) <= 0;
    // A commit that fails may still have been made.
    for (const { key } of changes) this.post.recent.forget(this.tenure + key);
    const spans: Span[] = [];
    const { triggers, mappings } = this.route(changes, (change) => {
      spans.push(this.startTrace(change));
      return tracedCause(changeCause(this.stream.kind.kind, natureOf(change), change.key), spans.at(-1));
    });
    const unmapped = [...mappings.keys()];
    const batch = await this.mirror.commit({ entries, triggers, unmapped, checkpoint, shrinks });
    this.post.followUp();
    for (const span of spans) span.end();
    for (const [controller, list] of mappings) this.mappers.get(controller)!.push(list, batch);
    const labels = { cluster: this.post.cluster.name, kind: this.stream.kind.kind };
    this.post.metrics.watchEvents.inc(labels, changes.length);
  }
}
