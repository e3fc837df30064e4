import { pause } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { displayKey, keyText } from '../model/key.ts';
import type { Mapping, MapToKeys } from '../reconcile/mapping.ts';
import type { Controller } from '../sdk/controller.ts';
import { NotSyncedError } from '../sdk/errors.ts';
import type { Assignment } from '../store/membership/assignments.ts';
import type { CausedMapping } from './changes.ts';
import { mapperAt, type Post } from './post.ts';

const CONCURRENCY = 32;
/** For the objects that wait for one controller's mappers or are with them, in all of a process's streams. */
const MAX_HELD_BYTES = 16 * 2 ** 20;
const MAX_UNMARKED = 100_000;
const KEYS_PER_MARK = 1000;

const heldBytes = new WeakMap<Controller, number>();

export function logMapperError(post: Post, controller: Controller, mapping: Mapping, error: unknown): void {
  const object = `${mapping.object.kind} ${displayKey(keyText(mapping.object.metadata))}`;
  const level = error instanceof NotSyncedError ? 'debug' : 'error';
  post.log[level]({ controller: controller.name }, `map failed for ${object}: ${messageOf(error)}`);
}

/**
 * Runs one controller's mappers over one stream's changes, without holding the stream up. They run after the commit:
 * two changes that each looked the other up beforehand would both find nothing. The commit leaves a note in Redis
 * that this queue clears; whatever keeps it from mapping a change leads to a resync of the controller.
 */
export class MapperQueue {
  private waiting: CausedMapping[] = [];
  private running = 0;
  /** The cause of each key that has yet to be marked. */
  private readonly keys = new Map<string, string>();
  private incomplete = false;
  private lastBatch: string | undefined;
  private marking = false;
  private closed = false;
  private readonly stream: string;
  private readonly map: MapToKeys;

  constructor(
    private readonly post: Post,
    private readonly controller: Controller,
    duty: Assignment,
  ) {
    this.stream = duty.id;
    this.map = mapperAt(post, controller, duty.epoch);
  }

  get idle(): boolean {
    return this.lastBatch === undefined;
  }

  push(mappings: CausedMapping[], batch: string): void {
    this.lastBatch = batch;
    // A queue that keeps up is not made to pay for those that do not.
    const isFull = this.running > 0 && heldBytes.get(this.controller)! > MAX_HELD_BYTES;
    if (isFull || this.keys.size > MAX_UNMARKED) {
      this.incomplete = true;
    } else {
      this.waiting = this.waiting.concat(mappings);
      for (const { bytes } of mappings) this.hold(bytes);
    }
    while (this.running < CONCURRENCY && this.waiting.length > 0) void this.mapWaiting();
    void this.markKeys();
  }

  close(): void {
    this.closed = true;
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
        this.incomplete = true;
        logMapperError(this.post, this.controller, mapping, error);
      }
      this.hold(-mapping.bytes);
      void this.markKeys();
    }
    this.running--;
    void this.markKeys();
  }

  private async markKeys(): Promise<void> {
    if (this.marking) return;
    this.marking = true;
    // Mappers that need no I/O finish first, so that one script marks their keys and clears the note.
    await new Promise(setImmediate);
    while (!this.closed && (this.keys.size > 0 || this.incomplete || (this.running === 0 && !this.idle))) {
      const keys = [...this.keys].slice(0, KEYS_PER_MARK);
      keys.forEach(([key]) => this.keys.delete(key));
      const resync = this.incomplete;
      this.incomplete = false;
      const batch = this.running === 0 && this.keys.size === 0 ? this.lastBatch : undefined;
      try {
        const mapped = batch === undefined ? undefined : { stream: this.stream, commit: batch };
        const marking = { controller: this.controller.name, keys, resync, mapped };
        await this.post.cluster.workqueue.enqueue({ ...marking, list: 'fresh' });
        this.post.followUp();
        if (resync) this.post.stir();
        if (batch === this.lastBatch) this.lastBatch = undefined;
      } catch {
        keys.forEach(([key, cause]) => this.keys.set(key, cause));
        this.incomplete ||= resync;
        await pause(200);
      }
    }
    this.marking = false;
  }
}
