import { isApiError } from '../../infra/kube/api-error.ts';
import { ConnectionError } from '../../infra/kube/errors.ts';
import type { Collection } from '../../infra/kube/types.ts';
import { type Duty, endEpoch } from '../../infra/redis/duties.ts';
import { MirrorWriter } from '../../infra/redis/mirror-writes.ts';
import { SupersededError } from '../../infra/redis/script.ts';
import { type Logger, messageOf } from '../../infra/telemetry/log.ts';
import { shapeOf, type Stream } from '../runtime/catalog.ts';
import { backoff, pause } from '../runtime/waiting.ts';
import { isSecret } from '../sdk/declarations.ts';
import { Pacer } from './pacer.ts';
import type { Post } from './post.ts';
import { Recorder } from './recorder.ts';

/** A watch that lasted this long was sound, so its end starts the backoff afresh. */
const SOUND_WATCH_MS = 2000;
const MAX_RETRY_MS = 4000;

/** `refused`: the API server forbids the stream or does not serve the kind, which no other watcher can mend. */
export type StreamHealth = 'listing' | 'watching' | 'refused' | 'failing';

function isBehind(version: string, checkpoint: string): boolean {
  return /^\d+ \d+$/.test(`${version} ${checkpoint}`) && BigInt(version) < BigInt(checkpoint);
}

/** An outage may be an etcd restore, which no revision gives away once the cluster has passed the checkpoint again. */
function isOutage(error: unknown): boolean {
  return (
    isApiError(error, 502, 503, 504) || (error instanceof ConnectionError && error.failure === 'unreachable')
  );
}

/** The list and watch loop of one stream, for as long as this watcher holds it. */
export class StreamFollower {
  health: StreamHealth = 'listing';
  private problem = '';
  private failures = 0;
  /** Why the checkpoint cannot be resumed from. */
  private relistCause: 'expired' | 'outage' | undefined;
  private readonly post: Post;
  private readonly stream: Stream;
  private readonly duty: Duty;
  private readonly signal: AbortSignal;
  private readonly log: Logger;
  private readonly collection: Collection;
  private readonly mirror: MirrorWriter;
  private readonly recorder: Recorder;

  constructor(post: Post, stream: Stream, duty: Duty, signal: AbortSignal) {
    this.post = post;
    this.stream = stream;
    this.duty = duty;
    this.signal = signal;
    this.log = post.log.child({ stream: stream.id });
    this.collection = {
      type: stream.kind,
      namespace: stream.namespace,
      metadataOnly: isSecret(stream.kind),
      signal,
    };
    this.mirror = new MirrorWriter(post.cluster.shard, duty);
    this.recorder = new Recorder(post, stream, duty, this.mirror);
  }

  /** Returns when the signal aborts or the duty is lost. */
  async run(): Promise<void> {
    while (!this.signal.aborted) {
      try {
        await this.follow();
      } catch (error) {
        if (this.signal.aborted || error instanceof SupersededError) break;
        if (isOutage(error)) {
          this.relistCause = 'outage';
          // An unfinished list tells the stream's next holder too.
          await this.mirror.beginList().catch(() => {});
        }
        if (isApiError(error, 410)) this.relistCause = 'expired';
        else await this.report(error);
        const asked = isApiError(error) ? (error.retryAfterMs ?? 0) : 0;
        await pause(Math.max(asked, backoff(++this.failures, 100, MAX_RETRY_MS)), this.signal);
      }
    }
    await this.recorder.close();
  }

  private async follow(): Promise<void> {
    const { stream } = this;
    const state = await this.mirror.open({
      shape: shapeOf(stream),
      indexes: stream.indexes.map(({ name }) => name),
      controllers: Object.fromEntries(
        stream.controllers.map(({ controller, version }) => [controller.name, version]),
      ),
    });
    let listedAt = Date.now() - state.msSinceList;
    let cause = state.synced ? (this.relistCause ?? (state.listing ? 'interrupted' : undefined)) : 'first';
    for (;;) {
      if (cause !== 'first') await this.checkForRestore();
      cause ??= Date.now() - listedAt > this.post.resyncPeriod ? 'periodic' : undefined;
      if (cause) {
        await this.list(cause);
        [cause, listedAt] = [undefined, Date.now()];
      }
      await this.watch();
    }
  }

  /** A watch from a version that the server has not reached is accepted and stays silent, so ask first. */
  private async checkForRestore(): Promise<void> {
    for await (const { resourceVersion } of this.post.cluster.client.list(this.collection, 1)) {
      if (!isBehind(resourceVersion, this.mirror.checkpoint)) return;
      this.log.warn(`the API server is at ${resourceVersion}, behind the checkpoint; rebuilding the mirror`);
      await endEpoch(this.post.cluster.shard, this.duty.epoch);
      throw new SupersededError('the epoch has ended');
    }
  }

  private async list(cause: string): Promise<void> {
    const { cluster, metrics } = this.post;
    let version: string | undefined;
    for await (const page of cluster.client.list(this.collection)) {
      if (version === undefined) {
        this.health = 'listing';
        metrics.relists.inc({ cluster: cluster.name, kind: this.stream.kind.kind, cause });
        await this.mirror.beginList();
        await this.mirror.reportProblem('');
      }
      version = page.resourceVersion;
      await (cause === 'first' ? this.recorder.filled(page.items) : this.recorder.relisted(page.items));
    }
    if (cause !== 'first') {
      for await (const keys of this.mirror.unlisted()) await this.recorder.vanished(keys);
      await this.recorder.bridgeGap();
    }
    await this.mirror.finishList(version!);
    this.relistCause = undefined;
    this.log.debug({ cause }, 'listed');
  }

  private async watch(): Promise<void> {
    const pacer = new Pacer();
    let openedAt = Infinity;
    const onOpen = (): void => {
      openedAt = performance.now();
      this.health = 'watching';
      if (this.problem) this.log.info('watching again');
      this.problem = '';
      this.mirror.reportProblem('').catch(() => {});
    };
    try {
      for await (const events of this.post.cluster.client.watch(
        this.collection,
        this.mirror.checkpoint,
        onOpen,
      )) {
        await this.recorder.watched(events);
        await pacer.after(events.length);
      }
    } finally {
      if (performance.now() - openedAt > SOUND_WATCH_MS) this.failures = 0;
    }
    // A server that ends every watch at once must not be asked in a tight loop.
    if (this.failures++ > 0) await pause(backoff(this.failures, 100, MAX_RETRY_MS), this.signal);
  }

  /** Logs a problem once, and leaves it in Redis as the reason that reads fail. */
  private async report(error: unknown): Promise<void> {
    const { kind, namespace } = this.stream;
    const resource = kind.group ? `${kind.plural}.${kind.group}` : kind.plural;
    const where = namespace ? `in namespace ${namespace}` : 'cluster-wide';
    const problem = isApiError(error, 403)
      ? `missing permission to list and watch ${resource} ${where}; grant what \`longshore manifests rbac\` prints`
      : isApiError(error, 404)
        ? `the API server does not serve ${resource} ${kind.version}; waiting for its CRD`
        : `cannot follow ${resource}: ${messageOf(error)}`;
    this.health = isApiError(error, 403, 404) ? 'refused' : 'failing';
    if (problem !== this.problem) this.log.warn(problem);
    this.problem = problem;
    await this.mirror.reportProblem(problem, this.health === 'refused').catch(() => {});
  }
}
