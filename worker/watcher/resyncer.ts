import type { Stored } from '../../infra/kube/types.ts';
import { decodeJson } from '../../infra/primitives/json.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Stream } from '../model/catalog.ts';
import type { Controller } from '../sdk/controller.ts';
import { kindId } from '../sdk/declarations.ts';
import { NotSyncedError } from '../sdk/errors.ts';
import type { Assignment } from '../store/membership/assignments.ts';
import { SupersededError } from '../store/script.ts';
import { logMapperError } from './mapper-queue.ts';
import { mapperAt, type Post, shareOf } from './post.ts';

const REST_MS = 200;
const KEYS_PER_MARK = 100;
/** Leaves Redis free for fresh changes. Keys are still marked several times faster than a worker can run them. */
const MARK_PAUSE_MS = 5;
const ATTEMPTS = 3;
/** Many objects can map to one key. Remembering this many spares most of the repeats. */
const REMEMBERED_KEYS = 50_000;

interface Pass {
  post: Post;
  controller: Controller;
  epoch: string;
  streams: Stream[];
  /** Set when a mapper failed for a reason that a later sync will not report. */
  incomplete: boolean;
}

async function* objectKeys({ post, controller, epoch, streams }: Pass): AsyncGenerator<string[]> {
  for (const { id } of streams.filter(({ kind }) => kindId(kind) === kindId(controller.for!))) {
    for await (const page of post.cluster.mirror.scan(epoch, { stream: id, keysOnly: true })) {
      yield page.map(({ key }) => key);
    }
  }
}

async function* mappedKeys(pass: Pass): AsyncGenerator<string[]> {
  const { post, controller, epoch, streams } = pass;
  const map = mapperAt(post, controller, epoch);
  const known = new Set<string>();
  for (const source of controller.watches ?? []) {
    for (const { id } of streams.filter(({ kind }) => kindId(kind) === kindId(source.kind))) {
      for await (const page of post.cluster.mirror.scan(epoch, { stream: id })) {
        let found: string[] = [];
        for (const { json } of page) {
          const mapping = { source, object: decodeJson(json) as Stored };
          try {
            if (known.size > REMEMBERED_KEYS) known.clear();
            for (const key of await map(mapping)) if (!known.has(key) && known.add(key)) found.push(key);
          } catch (error) {
            pass.incomplete ||= !(error instanceof NotSyncedError);
            logMapperError(post, controller, mapping, error);
          }
          if (found.length < KEYS_PER_MARK) continue;
          yield found;
          found = [];
        }
        yield found;
      }
    }
  }
}

/** Yields after each script. */
async function* marks(pass: Pass): AsyncGenerator<void> {
  const { post, controller } = pass;
  yield* post.cluster.workqueue.enqueueLeftovers(controller.name, Boolean(controller.findings));
  for await (const found of controller.for ? objectKeys(pass) : mappedKeys(pass)) {
    for (let at = 0; at < found.length; at += KEYS_PER_MARK) {
      const keys = found.slice(at, at + KEYS_PER_MARK).map((key): [string, string] => [key, 'resync']);
      yield await post.cluster.workqueue.enqueue({ controller: controller.name, keys, list: 'backlog' });
    }
  }
}

async function markAll(pass: Pass, signal: AbortSignal): Promise<void> {
  const { post, controller } = pass;
  await post.gates.resyncs.pass(shareOf(post, controller.name), signal, async (progress) => {
    post.metrics.resyncs.inc({ cluster: post.cluster.name, controller: controller.name });
    for await (const _ of marks(pass)) {
      post.followUp();
      progress();
      await pause(MARK_PAUSE_MS, signal);
      signal.throwIfAborted();
    }
  });
}

/** Marks every key of a controller at low priority whenever that is due. */
export class Resyncer {
  private isNudged = false;
  private wake: (() => void) | undefined;
  private attempts = 0;

  constructor(
    private readonly post: Post,
    private readonly controller: Controller,
    private readonly streams: Stream[],
    private readonly duty: Assignment,
    private readonly version: () => string,
  ) {}

  /** A pass may be due. Redis is not polled for that. */
  nudge(): void {
    this.isNudged = true;
    this.wake?.();
  }

  /** Returns on abort, or if the duty is lost. */
  async run(signal: AbortSignal): Promise<void> {
    signal.addEventListener('abort', () => this.nudge());
    while (!signal.aborted) {
      const startedAt = performance.now();
      this.isNudged = false;
      try {
        if (!(await this.passIfDue(signal))) {
          if (!this.isNudged) await new Promise<void>((resolve) => (this.wake = resolve));
          continue;
        }
      } catch (error) {
        if (error instanceof SupersededError) return;
        this.post.log.debug({ controller: this.controller.name }, `resync postponed: ${messageOf(error)}`);
      }
      // Resting as long as the pass took keeps a mapper that always fails from filling the watcher's time.
      await pause(REST_MS + this.attempts * 1000 + performance.now() - startedAt, signal);
    }
  }

  private async passIfDue(signal: AbortSignal): Promise<boolean> {
    const { post, controller, streams, duty } = this;
    const { workqueue, mirror } = post.cluster;
    const version = this.version();
    const number = await workqueue.dueResync(duty, controller.name, version, post.resyncPeriod);
    if (number === undefined) return false;
    const states = await mirror.states(streams.map(({ id }) => id));
    // A stream with a problem is not waited for. It asks for another pass when it syncs.
    if (!states.every(({ synced, problem }) => synced || problem)) return false;
    const synced = streams.filter((_, i) => states[i]!.synced);
    const pass: Pass = { post, controller, epoch: duty.epoch, streams: synced, incomplete: false };
    await markAll(pass, signal);
    this.attempts = pass.incomplete ? (this.attempts + 1) % ATTEMPTS : 0;
    if (this.attempts === 0) await workqueue.finishResync(duty, controller.name, version, number);
    return true;
  }
}
