// Enqueues every key of one controller at low priority, whenever Redis says that a resync is due: because one was
// requested, the controller's version has changed, or the period has passed. The keys come from the mirror, so a resync
// costs the API server nothing but the list of `finalizerKeys`. It counts as done only once its last key is enqueued.
import type { Stored } from '../../infra/kube/types.ts';
import { decodeJson } from '../../infra/primitives/json.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Stream } from '../model/catalog.ts';
import { childIndexes } from '../model/children.ts';
import type { LoadedController } from '../model/runtime.ts';
import { childKeys, finalizerKeys } from '../reconcile/leftovers.ts';
import { hasOnlyTriggers, kindId, scheduleTriggers } from '../sdk/declarations.ts';
import { NotSyncedError } from '../sdk/errors.ts';
import type { Kind } from '../sdk/kind.ts';
import type { Assignment } from '../store/membership/assignments.ts';
import { SupersededError } from '../store/script.ts';
import type { StoredCluster } from '../store/store.ts';
import type { WatcherDeps } from './deps.ts';
import { logMapperError, mirrorMapper } from './mapper-queue.ts';

const REST_MS = 200;
/** One script is sent at a time, so a change waits in Redis for at most this many keys of a resync. */
const KEYS_PER_SCRIPT = 500;
/** A resync in which a mapper fails is made this many times before it counts as done. */
const ATTEMPTS = 3;
/** Many objects can map to one key. Remembering this many spares most of the repeats. */
const REMEMBERED_KEYS = 50_000;

const ofKind = (streams: Stream[], kind: Kind): Stream[] =>
  streams.filter((stream) => kindId(stream.kind) === kindId(kind));

export class Resyncer {
  private wasWoken = false;
  private endWait: (() => void) | undefined;
  private attempts = 0;
  /** A mapper has thrown in this resync. `NotSyncedError` does not count, since that stream requests its own resync. */
  private hasMapperFailed = false;

  constructor(
    private readonly deps: WatcherDeps,
    private readonly cluster: StoredCluster,
    private readonly loaded: LoadedController,
    private readonly streams: Stream[],
    private readonly assignment: Assignment,
    private readonly signal: AbortSignal,
  ) {}

  /** Call it when a resync may be due. The resyncer does not poll Redis for that. */
  wake(): void {
    this.wasWoken = true;
    this.endWait?.();
  }

  async run(): Promise<void> {
    this.signal.addEventListener('abort', () => this.wake());
    while (!this.signal.aborted) {
      const startedAt = performance.now();
      this.wasWoken = false;
      try {
        if (!(await this.resyncIfDue())) {
          if (!this.wasWoken) await new Promise<void>((resolve) => (this.endWait = resolve));
          continue;
        }
      } catch (error) {
        if (error instanceof SupersededError) return;
        const fields = { cluster: this.cluster.name, controller: this.loaded.controller.name };
        this.deps.runtime.log.debug(fields, `resync postponed: ${messageOf(error)}`);
      }
      // Resting as long as the resync took keeps a mapper that always fails from filling the watcher's time.
      await pause(REST_MS + this.attempts * 1000 + performance.now() - startedAt, this.signal);
    }
  }

  private async resyncIfDue(): Promise<boolean> {
    const { deps, cluster, assignment, signal } = this;
    const controller = this.loaded.controller.name;
    const version = deps.loop.versions.ofRuns(cluster, this.loaded);
    const number = await cluster.workqueue.dueResync(assignment, controller, version, deps.resyncPeriod);
    if (number === undefined) return false;
    const states = await cluster.mirror.states(this.streams.map(({ id }) => id));
    // A stream with a problem is not waited for. It requests another resync when it syncs.
    if (!states.every(({ synced, problem }) => synced || problem)) return false;
    this.hasMapperFailed = false;
    await deps.resyncs.run(deps.permitUser(cluster, assignment, signal), async (permit) => {
      deps.runtime.metrics.resyncs.inc({ cluster: cluster.name, controller });
      for await (const _ of this.enqueueAll(this.streams.filter((_, i) => states[i]!.synced))) {
        deps.syncAfterEnqueue(cluster);
        permit.progress();
        signal.throwIfAborted();
      }
    });
    this.attempts = this.hasMapperFailed ? (this.attempts + 1) % ATTEMPTS : 0;
    if (this.attempts === 0) await cluster.workqueue.finishResync(assignment, controller, version, number);
    return true;
  }

  /** Yields after each script. */
  private async *enqueueAll(streams: Stream[]): AsyncGenerator<void> {
    const { workqueue } = this.cluster;
    const { name, findings, for: kind } = this.loaded.controller;
    if (scheduleTriggers(this.loaded.controller).length === 0)
      await workqueue.suspendSchedules(this.assignment, name);
    if (hasOnlyTriggers(this.loaded.controller)) return yield* workqueue.forgetLeftovers(name);
    yield* workqueue.enqueueLeftovers(name, Boolean(findings));
    for await (const found of kind ? this.objectKeys(streams, kind) : this.mappedKeys(streams)) {
      for (let at = 0; at < found.length; at += KEYS_PER_SCRIPT) {
        const keys = found.slice(at, at + KEYS_PER_SCRIPT).map((key): [string, string] => [key, 'resync']);
        yield await workqueue.enqueue({ controller: name, keys, list: 'backlog' });
      }
    }
  }

  /** The keys of the objects of `for`, and of those that have gone from the mirror and left something behind. */
  private async *objectKeys(streams: Stream[], kind: Kind): AsyncGenerator<string[]> {
    const {
      cluster,
      loaded: { controller },
      assignment: { epoch },
    } = this;
    const enqueued = new Set<string>();
    // Only these controllers can come upon a key twice.
    const remembers = kind.filter !== undefined || childIndexes(controller).length > 0;
    const fresh = (keys: string[]): string[] =>
      remembers ? keys.filter((key) => !enqueued.has(key) && enqueued.add(key)) : keys;
    for (const { id, namespace } of ofKind(streams, kind)) {
      // It comes first, so that a resync which fails on it has not run every key.
      for await (const keys of finalizerKeys(cluster, controller, namespace, this.signal)) yield fresh(keys);
      for await (const page of cluster.mirror.scan(epoch, { stream: id, keysOnly: true }))
        yield fresh(page.map(({ key }) => key));
    }
    for (const index of childIndexes(controller)) {
      for (const { id } of ofKind(streams, index.kind)) {
        for await (const page of cluster.mirror.scan(epoch, { stream: id }))
          yield fresh(
            childKeys(
              cluster,
              index,
              page.map(({ json }) => decodeJson(json) as Stored),
            ),
          );
      }
    }
  }

  /** A controller without a `for` kind has the keys that its mappers name. */
  private async *mappedKeys(streams: Stream[]): AsyncGenerator<string[]> {
    const { controller } = this.loaded;
    const { epoch } = this.assignment;
    const map = mirrorMapper(this.cluster, controller, epoch);
    const known = new Set<string>();
    for (const source of controller.watches ?? []) {
      for (const { id } of ofKind(streams, source.kind)) {
        for await (const page of this.cluster.mirror.scan(epoch, { stream: id })) {
          const found: string[] = [];
          for (const { json } of page) {
            if (known.size > REMEMBERED_KEYS) known.clear();
            const mapping = { source, object: decodeJson(json) as Stored };
            try {
              for (const key of await map(mapping)) if (!known.has(key) && known.add(key)) found.push(key);
            } catch (error) {
              this.hasMapperFailed ||= !(error instanceof NotSyncedError);
              logMapperError(this.deps, this.cluster, controller, mapping, error);
            }
            if (found.length >= KEYS_PER_SCRIPT) yield found.splice(0);
          }
          yield found;
        }
      }
    }
  }
}
