import { isApiError } from '../../infra/kube/errors.ts';
import type { Collection, Stored } from '../../infra/kube/types.ts';
import { UnreadableEventError } from '../../infra/kube/watch-events.ts';
import { ConnectionError } from '../../infra/net/errors.ts';
import { backoff, pause } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Stream } from '../model/catalog.ts';
import { keyText } from '../model/key.ts';
import { isSecret } from '../sdk/declarations.ts';
import type { Assignment } from '../store/membership/assignments.ts';
import type { MirrorWriter } from '../store/mirror/mirror-writer.ts';
import { isOutOfMemory, SupersededError } from '../store/script.ts';
import { Committer } from './committer.ts';
import type { Turn } from './gate.ts';
import { Pacer } from './pacer.ts';
import { type Post, shareOf } from './post.ts';

/** A watch that lasted this long was sound, so its end starts the backoff afresh. */
const SOUND_WATCH_MS = 2000;
/** A smaller batch waits for no turn. */
const LARGE_BATCH_BYTES = 128 * 1024;
const MAX_RETRY_MS = 4000;
/** A fleet may have a stream refused in every cluster, by the API server or by Redis, for days. */
const MAX_REFUSED_RETRY_MS = 30_000;

/** `refused`: the API server forbids the stream or does not serve the kind, which no other watcher can mend. */
export type StreamHealth = 'listing' | 'watching' | 'refused' | 'failing';

/** Undefined for versions that are not numbers, as an aggregated API may give. */
function isBefore(version: string, other: string): boolean | undefined {
  return /^\d+ \d+$/.test(`${version} ${other}`) ? BigInt(version) < BigInt(other) : undefined;
}

/** An outage may be an etcd restore, which no revision gives away once the cluster has passed the checkpoint again. */
function isOutage(error: unknown): boolean {
  return (
    isApiError(error, 502, 503, 504) || (error instanceof ConnectionError && error.failure === 'unreachable')
  );
}

/** Only an API server can hang. A list that lost its turn while its page waits would let in more pages to wait. */
async function keepingTurn(progress: () => void, recording: Promise<void>): Promise<void> {
  const timer = setInterval(progress, 500);
  progress();
  await recording.finally(() => clearInterval(timer));
}

/** The list and watch loop of one stream, for as long as this watcher holds it. */
export class Reflector {
  health: StreamHealth = 'listing';
  private problem = '';
  private failures = 0;
  /** Why the checkpoint cannot be resumed from. */
  private relistCause: 'expired' | 'outage' | 'stuck' | undefined;
  /** The checkpoint at which an event could last not be read or committed. */
  private stalledAt: string | undefined;
  /** How long the last list took, if Redis had no room for it. */
  private refusedListMs: number | undefined;
  /** At the gate for commits, while a large batch is read and recorded. */
  private turn: Turn | undefined;
  private readonly log: Logger;
  private readonly collection: Collection;
  private readonly mirror: MirrorWriter;
  private readonly recorder: Committer;

  constructor(
    private readonly post: Post,
    private readonly stream: Stream,
    private readonly duty: Assignment,
    private readonly signal: AbortSignal,
  ) {
    this.log = post.log.child({ stream: stream.id });
    this.collection = {
      type: stream.kind,
      namespace: stream.namespace,
      metadataOnly: isSecret(stream.kind),
      signal,
    };
    this.mirror = post.cluster.mirror.writer(duty);
    this.recorder = new Committer(post, stream, duty, this.mirror);
  }

  /** Returns when the signal aborts or the duty is lost. */
  async run(): Promise<void> {
    while (!this.signal.aborted) {
      try {
        await this.follow();
      } catch (error) {
        if (this.signal.aborted || error instanceof SupersededError) break;
        if (isOutage(error)) this.relistCause = 'outage';
        // An unfinished list tells the stream's next holder too.
        if (this.relistCause) await this.mirror.beginList().catch(() => {});
        if (isApiError(error, 410)) this.relistCause = 'expired';
        // A watch's checkpoint expires now and then. A list that expires may never get to its end.
        if (!isApiError(error, 410) || this.health !== 'watching') await this.report(error);
        const isFull = isOutOfMemory(error);
        // That discards a first list that did not fit, which would only take the room of other streams.
        if (isFull) await this.open().catch(() => {});
        const asked = isApiError(error) ? Math.min(error.retryAfterMs ?? 0, MAX_REFUSED_RETRY_MS) : 0;
        const least = isFull ? (this.refusedListMs ?? 0) : asked;
        const isRefused = isFull || this.health === 'refused';
        const most = this.post.fleet && isRefused ? MAX_REFUSED_RETRY_MS : MAX_RETRY_MS;
        await pause(Math.max(least, backoff(++this.failures, 100, most)), this.signal);
      }
    }
    await this.recorder.close();
  }

  private open(): ReturnType<MirrorWriter['open']> {
    const { stream } = this;
    return this.mirror.open({
      shape: stream.shape,
      indexes: stream.indexes.map(({ name }) => name),
      controllers: Object.fromEntries(
        stream.controllers.map(({ controller, version }) => [controller.name, version]),
      ),
    });
  }

  private async follow(): Promise<void> {
    const state = await this.open();
    let listedAt = Date.now() - state.msSinceList;
    let cause = state.synced ? (this.relistCause ?? (state.listing ? 'interrupted' : undefined)) : 'first';
    const { cluster, fleet, gates } = this.post;
    const probe = (): Promise<void> => this.checkOrigin(state.synced);
    await (fleet ? gates.probes.pass(cluster.id, this.signal, probe) : probe());
    // Opening a stream can ask for a resync.
    if (state.synced) this.post.stir();
    for (;;) {
      cause ??= Date.now() - listedAt > this.post.resyncPeriod ? 'periodic' : undefined;
      if (cause) {
        await gates.lists.pass(shareOf(this.post, this.stream.id), this.signal, (progress) =>
          this.list(cause!, progress),
        );
        [cause, listedAt] = [undefined, Date.now()];
      }
      await this.watch();
      await this.checkOrigin(true);
    }
  }

  /**
   * Ends the epoch if the mirror is not of this cluster's past, as after a restore or a rebuild. A watch from a
   * checkpoint of another history may be accepted and stay silent, so ask first.
   */
  private async checkOrigin(synced: boolean): Promise<void> {
    const { cluster, fleet } = this.post;
    if (!synced && !fleet) return;
    for await (const { resourceVersion, items } of cluster.client.list(this.collection, 1)) {
      const uid = await fleet?.identity.read(this.signal);
      if (uid && !(await cluster.mirror.identify(this.duty.epoch, uid))) {
        await this.rebuild('another cluster has taken the place of this one');
      } else if (synced && isBefore(resourceVersion, this.mirror.checkpoint)) {
        await this.rebuild(`the API server is at ${resourceVersion}, behind the checkpoint`);
      } else if (synced && items[0] && (await this.contradicts(items[0]))) {
        await this.rebuild('the API server has an object from before the checkpoint that was never seen');
      }
      return;
    }
  }

  /** An object that has not changed since the checkpoint must be in the mirror. */
  private async contradicts({ metadata }: Stored): Promise<boolean> {
    if (isBefore(this.mirror.checkpoint, metadata.resourceVersion) !== false) return false;
    if (await this.mirror.has(keyText(metadata), metadata.uid)) return false;
    // Throws if the stream has another holder by now, who may have changed the mirror.
    await this.mirror.beginList();
    return true;
  }

  private async rebuild(reason: string): Promise<never> {
    this.log.warn(`${reason}; rebuilding the mirror`);
    await this.post.cluster.mirror.endEpoch(this.duty.epoch);
    throw new SupersededError('the epoch has ended');
  }

  private setHealth(health: StreamHealth): void {
    if (health !== this.health) this.post.stir();
    this.health = health;
  }

  /** Waits for a turn once the batch at hand is large. What a watch has not read by then waits at the API server. */
  private async admit(bytes: number): Promise<void> {
    if (bytes <= LARGE_BATCH_BYTES) return;
    this.turn ??= await this.post.gates.commits.enter(shareOf(this.post, this.stream.id), this.signal);
  }

  private endTurn(): void {
    this.turn?.end();
    this.turn = undefined;
  }

  /** Ends the turn, and empties `items`, which the generators that made it would keep until their next batch. */
  private async take<T>(items: T[], record: (items: T[]) => Promise<void>): Promise<void> {
    try {
      await (this.post.fleet?.intake.take(items, this.signal, record) ?? record(items));
      items.length = 0;
    } finally {
      this.endTurn();
    }
  }

  /** The mirror of a later list is behind until the list has ended, so its problem stands until then. */
  private async list(cause: string, progress: () => void): Promise<void> {
    const { cluster, metrics } = this.post;
    const startedAt = performance.now();
    let version: string | undefined;
    let refusal: unknown;
    try {
      for await (const page of cluster.client.list(this.collection)) {
        if (version === undefined) {
          this.setHealth('listing');
          metrics.relists.inc({ cluster: cluster.name, kind: this.stream.kind.kind, cause });
          await this.mirror.beginList();
          if (cause === 'first' && this.refusedListMs === undefined) await this.mirror.reportProblem('');
        }
        version = page.resourceVersion;
        const record = (objects: Stored[]): Promise<void> =>
          cause === 'first'
            ? this.recorder.filled(objects)
            : this.recorder.relisted(objects, (error) => (refusal = error));
        await keepingTurn(
          progress,
          this.admit(page.bytes).then(() => this.take(page.items, record)),
        );
      }
      if (cause !== 'first') {
        for await (const keys of this.mirror.unlisted())
          await keepingTurn(progress, this.recorder.vanished(keys));
        if (refusal) throw refusal;
        await this.recorder.bridgeGap();
      }
    } catch (error) {
      if (isOutOfMemory(error)) this.refusedListMs = performance.now() - startedAt;
      throw error;
    }
    await this.mirror.finishList(version!);
    this.post.stir();
    this.relistCause = this.refusedListMs = undefined;
    this.log.debug({ cause }, 'listed');
  }

  private async watch(): Promise<void> {
    const pacer = new Pacer();
    let openedAt = Infinity;
    const onOpen = (): void => {
      openedAt = performance.now();
      this.setHealth('watching');
      if (this.problem) this.log.info('watching again');
      this.problem = '';
      void this.clearProblem();
    };
    const isSound = (): boolean => performance.now() - openedAt > SOUND_WATCH_MS;
    try {
      for await (const events of this.post.cluster.client.watch(
        this.collection,
        this.mirror.checkpoint,
        onOpen,
        (bytes) => this.admit(bytes),
      )) {
        const count = events.length;
        await this.take(events, (slice) => this.recorder.watched(slice));
        await pacer.after(count);
      }
    } catch (error) {
      const wasCut =
        error instanceof ConnectionError && !(error instanceof UnreadableEventError) && isSound();
      if (openedAt < Infinity && !wasCut && !isApiError(error, 410)) this.noteStall();
      throw error;
    } finally {
      this.endTurn();
      if (isSound()) this.failures = 0;
    }
    // A server that ends every watch at once must not be asked in a tight loop.
    if (this.failures++ > 0) await pause(backoff(this.failures, 100, MAX_RETRY_MS), this.signal);
  }

  /** An event that fails twice would be replayed for ever. A list goes past it, to the objects as they are now. */
  private noteStall(): void {
    if (this.stalledAt === this.mirror.checkpoint) this.relistCause = 'stuck';
    this.stalledAt = this.mirror.checkpoint;
  }

  /** Tries until it succeeds, since a problem that is left in Redis would come to keep readers from the mirror. */
  private async clearProblem(): Promise<void> {
    while (!this.signal.aborted && !this.problem) {
      try {
        return await this.mirror.reportProblem('');
      } catch (error) {
        if (error instanceof SupersededError) return;
        await pause(MAX_RETRY_MS, this.signal);
      }
    }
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
        : `${isOutOfMemory(error) ? 'Redis is out of memory' : messageOf(error)} (following ${resource})`;
    const refused = isApiError(error, 403, 404);
    if (problem !== this.problem) this.log.warn(problem);
    this.problem = problem;
    await this.mirror.reportProblem(problem, refused).catch(() => {});
    this.setHealth(refused ? 'refused' : 'failing');
  }
}
