import { ROOT_CONTEXT, type Span, SpanKind } from '@opentelemetry/api';
import { decodeJson, encodeJson } from '../../infra/kube/json.ts';
import type { Stored, WatchEvent } from '../../infra/kube/types.ts';
import type { Duty } from '../../infra/redis/duties.ts';
import type { MirrorWriter } from '../../infra/redis/mirror-writes.ts';
import { markRecentWriters } from '../../infra/redis/revisits.ts';
import { uniqueToken } from '../../infra/redis/scheduling.ts';
import { tracedCause, tracer } from '../../infra/telemetry/spans.ts';
import type { Stream } from '../runtime/catalog.ts';
import { changeCause } from '../runtime/causes.ts';
import { displayKey, keyText } from '../runtime/keys.ts';
import { project } from '../runtime/projection.ts';
import { pause } from '../runtime/waiting.ts';
import { type Change, entryOf, type Router, routerOf } from './changes.ts';
import { MapperQueue } from './mapper-queue.ts';
import type { Post } from './post.ts';

const HANDOVER_MS = 300;

const parse = (json: string | null | undefined): Stored | undefined =>
  json ? (decodeJson(json) as Stored) : undefined;

const natureOf = ({ before, after }: Change): 'created' | 'updated' | 'deleted' =>
  !after ? 'deleted' : before ? 'updated' : 'created';

/** Turns what the API server says about one stream into commits. */
export class Recorder {
  private readonly post: Post;
  private readonly stream: Stream;
  private readonly mirror: MirrorWriter;
  private readonly route: Router;
  /** Starts the names of its recent objects, since another holder may have written in between two of its own turns. */
  private readonly tenure: string;
  private readonly mappers: Map<string, MapperQueue>;

  constructor(post: Post, stream: Stream, duty: Duty, mirror: MirrorWriter) {
    this.post = post;
    this.stream = stream;
    this.mirror = mirror;
    this.tenure = `${uniqueToken()} `;
    this.route = routerOf(stream);
    this.mappers = new Map(
      stream.controllers.map(({ controller }) => [controller.name, new MapperQueue(post, controller, duty)]),
    );
  }

  async watched(events: WatchEvent[]): Promise<void> {
    const observe = this.post.metrics.watchLag.startTimer({ kind: this.stream.kind.kind });
    const real = events.filter(({ type }) => type !== 'BOOKMARK');
    const keys = real.map(({ object }) => keyText(object.metadata));
    const stored = await this.storedBefore(real, keys);
    const latest = new Map<string, Stored | undefined>();
    const changes = real.map(({ type, object }, i): Change => {
      const key = keys[i]!;
      const before = latest.has(key) ? latest.get(key) : parse(stored.get(key));
      const after = type === 'DELETED' ? undefined : project(object, this.stream);
      latest.set(key, after);
      return { key, before, after, json: after ? encodeJson(after) : '', single: true };
    });
    await this.commit(changes, events.at(-1)!.object.metadata.resourceVersion);
    for (const { key, json } of changes) this.post.recent.keep(this.tenure + key, json);
    if (real.length > 0) observe();
  }

  /** A page of the first list. It runs nothing: a resync follows that list. */
  async filled(objects: Stored[]): Promise<void> {
    const entries = objects.map((object) => entryOf(this.stream, this.asListed(object)));
    await this.mirror.commit({ entries, triggers: [], unmapped: [] });
  }

  /** A page of a later list. Text is compared, since a restored etcd can reuse a resourceVersion. */
  async relisted(objects: Stored[]): Promise<void> {
    const listed = objects.map((object) => this.asListed(object));
    const keys = listed.map(({ key }) => key);
    const stored = await this.mirror.stored(keys);
    await this.mirror.noteListed(keys);
    await this.commit(
      listed.flatMap((change, i) =>
        change.json === stored[i] ? [] : { ...change, before: parse(stored[i]) },
      ),
    );
  }

  async vanished(keys: string[]): Promise<void> {
    const stored = await this.mirror.stored(keys);
    await this.commit(keys.map((key, i) => ({ key, before: parse(stored[i]), json: '', single: false })));
  }

  /** Ends a later list, before the checkpoint moves past the time in which nobody watched. */
  async bridgeGap(): Promise<void> {
    for (const { controller } of this.stream.controllers) {
      const marks = markRecentWriters(this.post.cluster.shard, controller.name, this.stream.id);
      for await (const offers of marks) this.post.send(offers);
    }
  }

  /** Gives the mappers a moment to finish, which spares the stream's next holder a resync. */
  async close(): Promise<void> {
    const mappers = [...this.mappers.values()];
    const until = performance.now() + HANDOVER_MS;
    while (mappers.some(({ idle }) => !idle) && performance.now() < until) await pause(5);
    mappers.forEach((mapper) => mapper.close());
  }

  /** An added object has no past, unless a restore went unnoticed, and then only its index entries would matter. */
  private async storedBefore(
    events: WatchEvent[],
    keys: string[],
  ): Promise<Map<string, string | null | undefined>> {
    const isIndexed = this.stream.indexes.length > 0;
    const stored = new Map<string, string | null | undefined>(
      keys.map((key) => [key, this.post.recent.get(this.tenure + key)]),
    );
    const unknown = keys.filter((key, i) => !stored.get(key) && (isIndexed || events[i]!.type !== 'ADDED'));
    for (const [i, json] of (await this.mirror.stored(unknown)).entries()) stored.set(unknown[i]!, json);
    return stored;
  }

  private asListed(object: Stored): Change {
    const after = project(object, this.stream);
    return { key: keyText(after.metadata), after, json: encodeJson(after), single: false };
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

  private async commit(changes: Change[], checkpoint?: string): Promise<void> {
    const entries = changes.map((change) => entryOf(this.stream, change));
    // A commit that fails may still have been made.
    for (const { key } of changes) this.post.recent.forget(this.tenure + key);
    const spans: Span[] = [];
    const { triggers, mappings } = this.route(changes, (change) => {
      spans.push(this.startTrace(change));
      return tracedCause(changeCause(this.stream.kind.kind, natureOf(change), change.key), spans.at(-1));
    });
    const unmapped = [...mappings.keys()];
    const { offers, batch } = await this.mirror.commit({ entries, triggers, unmapped, checkpoint });
    this.post.send(offers);
    for (const span of spans) span.end();
    for (const [controller, list] of mappings) this.mappers.get(controller)!.push(list, batch);
    const labels = { cluster: this.post.cluster.name, kind: this.stream.kind.kind };
    this.post.metrics.watchEvents.inc(labels, changes.length);
  }
}
