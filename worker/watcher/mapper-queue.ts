// Runs one controller's `map` functions over one stream's changes, without holding the stream up. They run after the
// commit: two changes that each looked the other up beforehand would both find nothing.
//
// The commit leaves a note in Redis that its changes are unmapped, and this queue clears the note as it enqueues their
// keys. Whatever keeps a change from being mapped (an error, a full queue, a handover) leads to a resync.
import { pause } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { displayKey, keyText } from '../model/key.ts';
import type { ObjectSource } from '../model/object-source.ts';
import { mapperOf, type Mapping, type MapToKeys } from '../reconcile/mapping.ts';
import { createReader, liveSource } from '../reconcile/reader.ts';
import type { Reader } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { NotSyncedError } from '../sdk/errors.ts';
import type { Assignment } from '../store/membership/assignments.ts';
import type { StoredCluster } from '../store/store.ts';
import type { WatcherDeps } from './deps.ts';
import type { CausedMapping } from './router.ts';

const CONCURRENCY = 32;
/** For the objects that wait for one controller's mappers or are with them, in all of a process's streams. */
const MAX_HELD_BYTES = 16 * 2 ** 20;
const MAX_HELD_KEYS = 100_000;
const KEYS_PER_SCRIPT = 1000;
const RETRY_MS = 200;

const heldBytes = new WeakMap<Controller, number>();

/** Calls a controller's mappers with a reader of the mirror in this epoch. */
export function mirrorMapper(cluster: StoredCluster, controller: Controller, epoch: string): MapToKeys {
  return mapperOf(controller, cluster, mirrorReader(cluster, controller, epoch));
}

/** What a `map` is given to look objects up in. */
export function mirrorReader(
  cluster: StoredCluster,
  controller: Controller,
  epoch: string,
  live: ObjectSource = liveSource(cluster),
): Reader {
  return createReader({ controller, cluster, mirror: cluster.mirror.source(epoch), live });
}

export function logMapperError(
  { runtime }: WatcherDeps,
  cluster: StoredCluster,
  controller: Controller,
  { object }: Mapping,
  error: unknown,
): void {
  const message = `map failed for ${object.kind} ${displayKey(keyText(object.metadata))}: ${messageOf(error)}`;
  const level = error instanceof NotSyncedError ? 'debug' : 'error';
  runtime.log[level]({ cluster: cluster.name, controller: controller.name }, message);
}

export class MapperQueue {
  private waiting: CausedMapping[] = [];
  private running = 0;
  /** The cause of each key that has yet to be enqueued. */
  private readonly keys = new Map<string, string>();
  private needsResync = false;
  /** The last commit that was pushed, until its note is cleared. */
  private lastCommit: string | undefined;
  private isFlushing = false;
  private isClosed = false;
  private readonly map: MapToKeys;

  constructor(
    private readonly deps: WatcherDeps,
    private readonly cluster: StoredCluster,
    readonly controller: Controller,
    private readonly assignment: Assignment,
  ) {
    this.map = mirrorMapper(cluster, controller, assignment.epoch);
  }

  get idle(): boolean {
    return this.lastCommit === undefined;
  }

  push(mappings: CausedMapping[], commit: string): void {
    this.lastCommit = commit;
    // A queue with no mapper running is keeping up, so it is not refused for the bytes that other queues hold.
    const isFull = this.running > 0 && heldBytes.get(this.controller)! > MAX_HELD_BYTES;
    if (isFull || this.keys.size > MAX_HELD_KEYS) {
      this.needsResync = true;
    } else {
      this.waiting = this.waiting.concat(mappings);
      for (const { bytes } of mappings) this.hold(bytes);
    }
    while (this.running < CONCURRENCY && this.waiting.length > 0) void this.mapWaiting();
    void this.flush();
  }

  close(): void {
    this.isClosed = true;
    for (const { bytes } of this.waiting.splice(0)) this.hold(-bytes);
  }

  private hold(bytes: number): void {
    heldBytes.set(this.controller, (heldBytes.get(this.controller) ?? 0) + bytes);
  }

  private async mapWaiting(): Promise<void> {
    this.running++;
    for (let mapping; (mapping = this.waiting.shift());) {
      try {
        for (const key of await this.map(mapping)) this.keys.set(key, mapping.cause);
      } catch (error) {
        this.needsResync = true;
        logMapperError(this.deps, this.cluster, this.controller, mapping, error);
      }
      this.hold(-mapping.bytes);
      void this.flush();
    }
    this.running--;
    void this.flush();
  }

  private async flush(): Promise<void> {
    if (this.isFlushing) return;
    this.isFlushing = true;
    // Mappers that need no I/O finish first, so that one script enqueues their keys and clears the note.
    await new Promise(setImmediate);
    while (!this.isClosed && (this.keys.size > 0 || this.needsResync || (this.running === 0 && !this.idle))) {
      const keys = [...this.keys].slice(0, KEYS_PER_SCRIPT);
      keys.forEach(([key]) => this.keys.delete(key));
      const resync = this.needsResync;
      this.needsResync = false;
      const commit = this.running === 0 && this.keys.size === 0 ? this.lastCommit : undefined;
      const mapped = commit === undefined ? undefined : { stream: this.assignment.id, commit };
      try {
        const controller = this.controller.name;
        await this.cluster.workqueue.enqueue({ controller, keys, resync, mapped, list: 'fresh' });
        this.deps.syncAfterEnqueue(this.cluster);
        if (resync) this.deps.requestSync(this.cluster);
        if (commit === this.lastCommit) this.lastCommit = undefined;
      } catch {
        keys.forEach(([key, cause]) => this.keys.set(key, cause));
        this.needsResync ||= resync;
        await pause(RETRY_MS);
      }
    }
    this.isFlushing = false;
  }
}
