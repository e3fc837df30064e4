// Keeps one stream's mirror in step with the API server, like client-go's reflector, for as long as this watcher holds
// the stream. It is a handler of `ListWatch`, and passes what it reads to its `Committer`.
//
// A watch resumes from the mirror's checkpoint, which moves only in the commit that enqueues the changes before it. So
// whichever process dies, the stream's next holder sees again all that was not committed. Before each watch the
// reflector checks that the checkpoint belongs to this cluster's history, and ends the epoch if it does not. An
// outage may hide a restore that those checks miss, so after one it lists unless it can rule that out.
import { isApiError } from '../../infra/kube/errors.ts';
import { hasInHistory, isOutage, lastChangeOf } from '../../infra/kube/history.ts';
import {
  ListWatch,
  type ListWatchHandler,
  type RetryBounds,
  type WatchSpan,
} from '../../infra/kube/list-watch.ts';
import type { Collection, KubeClient, ListPage, Stored, WatchEvent } from '../../infra/kube/types.ts';
import { UnreadableEventError } from '../../infra/kube/watch-events.ts';
import { ConnectionError } from '../../infra/net/errors.ts';
import { pause, unlessAborted } from '../../infra/primitives/waiting.ts';
import { RedisUnreachableError } from '../../infra/redis/outage-log.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { collectionOf, type Stream } from '../model/catalog.ts';
import { isLone } from '../model/cluster.ts';
import { keyText } from '../model/key.ts';
import { project } from '../model/projection.ts';
import { Namespace } from '../sdk/builtin.ts';
import { STATE_INDEX } from '../store/constants.ts';
import type { Assignment } from '../store/membership/assignments.ts';
import type { Allowance, MirrorWriter } from '../store/mirror/mirror-writer.ts';
import { isOutOfMemory, SupersededError } from '../store/script.ts';
import type { StoredCluster } from '../store/store.ts';
import { activityOf, type StreamActivity } from './activity.ts';
import { Committer } from './committer.ts';
import type { WatcherDeps } from './deps.ts';
import { BatchDelay, type Permit, type PermitUser } from './throttles.ts';

const BACKOFF = { initialMs: 100, maxMs: 4000 };
/** A fleet may have a stream refused in every cluster, by the API server or by Redis, for days. */
const MAX_REFUSED_RETRY_MS = 30_000;
/** An outage that is over this soon hides no restore, since an API server alone takes longer to start. */
const BRIEF_OUTAGE_MS = 2000;
/** A smaller batch needs no permit. */
const LARGE_BATCH_BYTES = 128 * 1024;
/** Lets the streams that start together share one request for the cluster's UID. No cluster is rebuilt this fast. */
const UID_FRESH_MS = 2000;
const UID_FORBIDDEN_MS = 3_600_000;

/** `refused`: the API server forbids the stream, or lacks its kind or a field of its filter, which no other watcher can fix. */
export type StreamHealth = 'listing' | 'watching' | 'refused' | 'failing';

export class Reflector implements ListWatchHandler {
  health: StreamHealth = 'listing';
  private problem = '';
  private logged = '';
  /** Why the checkpoint cannot be resumed from. It stands until a list has ended. */
  private relistCause: 'expired' | 'outage' | 'stuck' | undefined;
  /** It stands until a list has ended or a watch is open. */
  private hadOutage = false;
  /** When this reflector was last known to follow the stream, by `performance.now()`. Undefined while a watch is open. */
  private followedAt: number | undefined = -Infinity;
  /** Why `prepare` has asked for a list. */
  private listCause: string | undefined;
  private listedAt = 0;
  /** If this process was watching the stream a moment ago, the version after which changes are recent. */
  private recentAfter: string | undefined;
  /** The checkpoint at which an event could last not be read or committed. */
  private stalledAt: string | undefined;
  /** How long the last list took, if Redis had no room for it. */
  private refusedListMs: number | undefined;
  /** Held while a large batch is read and committed. */
  private commitPermit: Permit | undefined;
  private batchDelay = new BatchDelay();
  private readonly project = (object: Stored): Stored => project(object, this.stream);
  private readonly hasNeighbours: boolean;
  private readonly user: PermitUser;
  private readonly activity: StreamActivity;
  private readonly log: Logger;
  private readonly collection: Collection & { signal: AbortSignal };
  private readonly mirror: MirrorWriter;
  private readonly committer: Committer;

  constructor(
    private readonly deps: WatcherDeps,
    private readonly cluster: StoredCluster,
    private stream: Stream,
    private readonly assignment: Assignment,
    private readonly signal: AbortSignal,
    allowance: Allowance,
  ) {
    this.hasNeighbours = !isLone(deps.runtime.fleet);
    this.user = deps.permitUser(cluster, assignment, signal);
    this.activity = activityOf(cluster).stream(stream.id);
    this.log = deps.runtime.log.child({ cluster: cluster.name, stream: stream.id });
    this.collection = { ...collectionOf(stream), signal };
    this.mirror = cluster.mirror.writer(assignment, allowance);
    this.committer = new Committer(deps, cluster, stream, assignment, this.mirror);
  }

  async run(): Promise<void> {
    const options = { client: this.cluster.client, collection: this.collection, backoff: BACKOFF };
    await new ListWatch(options, this).run();
    if (this.health === 'watching') this.activity.noteInterruption(this.mirror.checkpoint);
    await this.committer.close();
  }

  /** Takes the same stream with other controllers. The watch goes on, so those that stay notice nothing. */
  async serve(stream: Stream): Promise<void> {
    this.stream = stream;
    this.committer.serve(stream);
    await this.mirror.serve(versionsByName(stream));
  }

  resourceVersion(): string {
    return this.mirror.checkpoint;
  }

  async prepare(isRestart: boolean): Promise<boolean> {
    this.listCause = undefined;
    if (isRestart) {
      const { synced, listing, msSinceList, hasProblem } = await this.openMirror();
      // The last holder's problem may have been an outage.
      if (this.listedAt === 0 && hasProblem) this.hadOutage = true;
      this.listedAt = Date.now() - msSinceList;
      this.recentAfter = this.activity.takeInterruption();
      // Without a checkpoint a probe shows only that the server answers, which a watch has just shown.
      const probe = (): Promise<void> =>
        !synced && this.recentAfter ? this.identify() : this.checkHistory(synced);
      if (this.hasNeighbours) await this.deps.probes.run(this.user, probe);
      else if (synced) await probe();
      // Opening a synced mirror can request a resync.
      if (synced) this.deps.requestSync(this.cluster);
      if (synced && !listing && !this.relistCause && (await this.mayHideRestore()))
        this.relistCause = 'outage';
      this.listCause = synced ? (this.relistCause ?? (listing ? 'interrupted' : undefined)) : 'first';
    } else {
      await this.checkHistory(true);
    }
    if (Date.now() - this.listedAt > this.deps.resyncPeriod) this.listCause ??= 'periodic';
    return this.listCause !== undefined;
  }

  async replace(pages: AsyncIterable<ListPage>): Promise<void> {
    await this.deps.lists.run(this.user, (permit) => this.list(pages, this.listCause!, permit));
    this.listedAt = Date.now();
  }

  onOpen(): void {
    this.batchDelay = new BatchDelay();
    [this.hadOutage, this.followedAt] = [false, undefined];
    this.setHealth('watching');
    if (this.logged) this.log.info('watching again');
    this.problem = this.logged = '';
    void this.clearProblem();
  }

  /** Waits for a permit once the batch at hand is large. */
  async onData(bytes: number): Promise<void> {
    if (bytes <= LARGE_BATCH_BYTES) return;
    this.commitPermit ??= await this.deps.commits.acquire(this.user);
  }

  async onEvents(events: WatchEvent[]): Promise<void> {
    const count = events.length;
    this.noteChanges(events);
    await this.commit(events, (slice) => this.committer.commitEvents(slice));
    const delayMs = this.batchDelay.after(count);
    if (delayMs > 0) await pause(delayMs);
  }

  onClose(): void {
    this.followedAt ??= performance.now();
    this.releaseCommitPermit();
  }

  async onError(error: unknown, watch: WatchSpan): Promise<RetryBounds | 'stop'> {
    if (error instanceof SupersededError) return 'stop';
    const isExpired = isApiError(error, 410);
    const wasCut =
      watch === 'lasting' && error instanceof ConnectionError && !(error instanceof UnreadableEventError);
    if (watch !== 'unopened' && !wasCut && !isExpired) {
      // An event that fails twice would be replayed for ever. A list goes past it, to the objects as they are now.
      if (this.stalledAt === this.mirror.checkpoint) this.relistCause = 'stuck';
      this.stalledAt = this.mirror.checkpoint;
    }
    if (isOutage(error)) this.hadOutage = true;
    // Silence is noticed long after it began.
    if (error instanceof ConnectionError && error.failure === 'silent') this.followedAt = -Infinity;
    // A list that has begun and not ended makes the stream's next holder list too.
    if (this.relistCause) await this.mirror.beginList().catch(() => {});
    if (isExpired) this.relistCause = 'expired';
    // A watch's checkpoint expires now and then. If a list's does, the stream may never get to watch.
    const followsList = this.listCause !== undefined && watch === 'brief';
    if (!isExpired || followsList || this.health !== 'watching') await this.reportProblem(error);
    const isFull = isOutOfMemory(error);
    // Opening the mirror discards a first list that did not fit, which would only take the room of other streams.
    if (isFull) await this.openMirror().catch(() => {});
    const askedMs = isApiError(error) ? Math.min(error.retryAfterMs ?? 0, MAX_REFUSED_RETRY_MS) : 0;
    const isRefused = isFull || this.health === 'refused';
    return {
      minMs: isFull ? (this.refusedListMs ?? 0) : askedMs,
      maxMs: this.hasNeighbours && isRefused ? MAX_REFUSED_RETRY_MS : BACKOFF.maxMs,
    };
  }

  private noteChanges(events: WatchEvent[]): void {
    if (events.some(({ type }) => type !== 'BOOKMARK')) this.activity.noteChange(this.mirror.checkpoint);
    this.mirror.lastChange = lastChangeOf(events, this.mirror.lastChange, this.project);
  }

  private openMirror(): ReturnType<MirrorWriter['open']> {
    const { shape, indexes, hasStates } = this.stream;
    return this.mirror.open({
      shape,
      indexes: [...indexes.map(({ name }) => name), ...(hasStates ? [STATE_INDEX] : [])],
      controllers: versionsByName(this.stream),
    });
  }

  /** During a relist the mirror is behind until the end, so its problem stands until then. */
  private async list(pages: AsyncIterable<ListPage>, cause: string, permit: Permit): Promise<void> {
    const { cluster, committer, deps } = this;
    const startedAt = performance.now();
    let version: string | undefined;
    let refusal: unknown;
    const isRecent = ({ metadata }: Stored): boolean =>
      this.recentAfter !== undefined && isBefore(this.recentAfter, metadata.resourceVersion) === true;
    const commitPage = (objects: Stored[]): Promise<void> =>
      cause === 'first'
        ? committer.commitFirstList(objects, isRecent)
        : committer.commitRelist(objects, (error) => (refusal = error));
    try {
      for await (const page of readAhead(pages)) {
        if (version === undefined) {
          this.setHealth('listing');
          deps.runtime.metrics.relists.inc({ cluster: cluster.name, kind: this.stream.kind.kind, cause });
          await this.mirror.beginList();
          if (cause === 'first' && this.refusedListMs === undefined) await this.mirror.reportProblem('');
        }
        version = page.resourceVersion;
        const committing = this.onData(page.bytes).then(() => this.commit(page.items, commitPage));
        await keepBusy(permit, committing);
      }
      if (cause !== 'first') {
        for await (const keys of this.mirror.unlisted())
          await keepBusy(permit, committer.commitDeletions(keys));
        if (refusal) throw refusal;
        await committer.enqueueRecentWriters();
      }
    } catch (error) {
      if (isOutOfMemory(error)) this.refusedListMs = performance.now() - startedAt;
      throw error;
    }
    await this.mirror.finishList(version!);
    // The sync finds the resync that a first list has requested, and wakes the watcher that is to make it.
    deps.syncSoon(cluster);
    this.relistCause = this.refusedListMs = undefined;
    [this.hadOutage, this.followedAt] = [false, startedAt];
    this.log.debug({ cause }, 'listed');
  }

  /** It empties `items`, which the generators that made it would keep in memory until their next batch. */
  private async commit<T>(items: T[], commit: (items: T[]) => Promise<void>): Promise<void> {
    try {
      await (this.hasNeighbours
        ? this.deps.floods.run(this.cluster, items, this.signal, commit)
        : commit(items));
      items.length = 0;
    } finally {
      this.releaseCommitPermit();
    }
  }

  private releaseCommitPermit(): void {
    this.commitPermit?.release();
    this.commitPermit = undefined;
  }

  /** After a restore or a rebuild, the API server may accept a watch from the old checkpoint and stay silent. */
  private async checkHistory(synced: boolean): Promise<void> {
    const { cluster } = this;
    for await (const { resourceVersion, items } of cluster.client.list(this.collection, 1)) {
      if (this.hasNeighbours) await this.identify();
      if (synced && isBefore(resourceVersion, this.mirror.checkpoint)) {
        await this.endEpoch(`the API server is at ${resourceVersion}, behind the checkpoint`);
      } else if (synced && items[0] && (await this.wasMissed(items[0]))) {
        await this.endEpoch('the API server has an object from before the checkpoint that was never seen');
      }
      return;
    }
  }

  /** Whether there was an outage in which etcd may have been restored, and have passed the checkpoint again. */
  private async mayHideRestore(): Promise<boolean> {
    if (!this.hadOutage) return false;
    const isBrief = performance.now() - this.followedAt! < BRIEF_OUTAGE_MS;
    const { cluster, collection, mirror } = this;
    return !((await hasInHistory(cluster.client, collection, mirror.lastChange, this.project)) ?? isBrief);
  }

  private async identify(): Promise<void> {
    const { client, mirror } = this.cluster;
    const uid = await unlessAborted(uidOf(client), this.signal);
    if (uid && !(await mirror.identify(this.assignment.epoch, uid)))
      await this.endEpoch('another cluster has taken the place of this one');
  }

  /** An object that has not changed since the checkpoint must be in the mirror. */
  private async wasMissed({ metadata }: Stored): Promise<boolean> {
    if (isBefore(this.mirror.checkpoint, metadata.resourceVersion) !== false) return false;
    if (await this.mirror.has(keyText(metadata), metadata.uid)) return false;
    // This throws if the stream has another holder by now, who may have changed the mirror.
    await this.mirror.beginList();
    return true;
  }

  private async endEpoch(reason: string): Promise<never> {
    this.log.warn(`${reason}; rebuilding the mirror`);
    await this.cluster.mirror.endEpoch(this.assignment.epoch);
    throw new SupersededError('the epoch has ended');
  }

  private setHealth(health: StreamHealth): void {
    if (health === this.health) return;
    // A watcher that waits for another's stream looks again by itself.
    if (health === 'watching') this.deps.syncSoon(this.cluster);
    else this.deps.requestSync(this.cluster);
    this.health = health;
  }

  /** Logs a problem once, and leaves it in Redis as the reason that reads fail. */
  private async reportProblem(error: unknown): Promise<void> {
    const { kind, namespace } = this.stream;
    const resource = kind.group ? `${kind.plural}.${kind.group}` : kind.plural;
    const where = namespace ? `in namespace ${namespace}` : 'cluster-wide';
    const problem = isApiError(error, 403)
      ? `missing permission to list and watch ${resource} ${where}; grant what \`longshore manifests rbac\` prints`
      : isApiError(error, 404)
        ? `the API server does not serve ${resource} ${kind.version}; waiting for its CRD`
        : `${isOutOfMemory(error) ? 'Redis is out of memory' : messageOf(error)} (following ${resource})`;
    const refused = isApiError(error, 400, 403, 404);
    if (error instanceof RedisUnreachableError) this.log.debug(problem);
    else if (problem !== this.logged) this.log.warn((this.logged = problem));
    this.problem = problem;
    await this.mirror.reportProblem(problem, refused).catch(() => {});
    this.setHealth(refused ? 'refused' : 'failing');
  }

  /** Tries until it succeeds, since a problem that is left in Redis would come to keep readers from the mirror. */
  private async clearProblem(): Promise<void> {
    while (!this.signal.aborted && !this.problem) {
      try {
        return await this.mirror.reportProblem('');
      } catch (error) {
        if (error instanceof SupersededError) return;
        await pause(BACKOFF.maxMs, this.signal);
      }
    }
  }
}

function versionsByName({ controllers }: Stream): Record<string, string> {
  return Object.fromEntries(controllers.map(({ controller, version }) => [controller.name, version]));
}

/** Undefined for versions that are not numbers, as an aggregated API may give. */
function isBefore(version: string, other: string): boolean | undefined {
  return /^\d+ \d+$/.test(`${version} ${other}`) ? BigInt(version) < BigInt(other) : undefined;
}

/** Has the API server make the next page while this one is committed. */
async function* readAhead(pages: AsyncIterable<ListPage>): AsyncGenerator<ListPage> {
  const iterator = pages[Symbol.asyncIterator]();
  for (let page = await iterator.next(); !page.done;) {
    const next = iterator.next();
    // Nobody awaits it if the commit fails.
    next.catch(() => {});
    // The request must leave before the work on this page blocks the process.
    await new Promise(setImmediate);
    yield page.value;
    page = await next;
  }
}

/** A list's permit goes idle only while it waits for the API server. Otherwise more pages would pile up for Redis. */
async function keepBusy(permit: Permit, committing: Promise<void>): Promise<void> {
  const timer = setInterval(() => permit.progress(), 500);
  permit.progress();
  await committing.finally(() => clearInterval(timer));
}

const uids = new WeakMap<KubeClient, { uid: Promise<string | undefined>; goodUntil: number }>();

/**
 * The UID of `kube-system`, which tells a cluster from one that was rebuilt behind the same address and CA. Undefined
 * if the credentials may not read it.
 */
function uidOf(client: KubeClient): Promise<string | undefined> {
  const known = uids.get(client);
  if (known && performance.now() <= known.goodUntil) return known.uid;
  const uid = client.request({ method: 'GET', type: Namespace, name: 'kube-system' }).then(
    ({ metadata }) => metadata.uid,
    (error: unknown) => {
      if (isApiError(error, 403)) uids.get(client)!.goodUntil = performance.now() + UID_FORBIDDEN_MS;
      else if (!isApiError(error, 404)) throw error;
      return undefined;
    },
  );
  uids.set(client, { uid, goodUntil: performance.now() + UID_FRESH_MS });
  return uid;
}
