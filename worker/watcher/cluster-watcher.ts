import {
  claimDuty,
  type Duty,
  heartbeat,
  isHeldBy,
  leaveRoster,
  releaseDuty,
  type Roster,
} from '../../infra/redis/duties.ts';
import { sweep } from '../../infra/redis/lanes.ts';
import { streamStates } from '../../infra/redis/mirror-reads.ts';
import { forgetUnusedStreams } from '../../infra/redis/mirror-writes.ts';
import { uniqueToken } from '../../infra/redis/scheduling.ts';
import type { Stream } from '../runtime/catalog.ts';
import type { LoadedController } from '../runtime/runtime.ts';
import { redisProblem } from '../runtime/store.ts';
import { pause } from '../runtime/waiting.ts';
import { assignee, confinementOf, scopeAbilities } from './assignment.ts';
import type { Post } from './post.ts';
import { runResyncs } from './resyncer.ts';
import { StreamFollower, type StreamHealth } from './stream-follower.ts';

const BEAT_MS = 150;
/** After failing at a stream for this long, a watcher lets another try it for a while. */
const UNFIT_AFTER_MS = 5000;
const UNFIT_FOR_MS = 30_000;
const HOUR_MS = 3_600_000;

interface Work {
  done: Promise<void>;
  follower?: StreamFollower;
}

interface Held extends Work {
  duty: Duty;
  abort: AbortController;
  soundAt: number;
}

/** One watcher's part in one cluster: it stays on the roster, and does the duties that fall to it. */
export class ClusterWatcher {
  /** Why the cluster is not being watched yet. */
  unready: string | undefined = 'starting';
  private readonly id = uniqueToken();
  private readonly duties = new Map<string, (duty: Duty, signal: AbortSignal) => Work>();
  private readonly held = new Map<string, Held>();
  private readonly unfitUntil = new Map<string, number>();
  private readonly stopping = new AbortController();
  private readonly post: Post;
  private readonly streamIds: string[];
  private readonly lanes: { controller: string }[];
  private readonly beating: Promise<void>;
  private epoch: string | undefined;
  private tidiedAt = -Infinity;

  constructor(post: Post, controllers: LoadedController[], streams: Stream[], connected: Promise<void>) {
    this.post = post;
    this.streamIds = streams.map(({ id }) => id);
    this.lanes = controllers.map(({ controller }) => ({ controller: controller.name }));
    for (const stream of streams) {
      this.duties.set(stream.id, (duty, signal) => {
        const follower = new StreamFollower(post, stream, duty, signal);
        return { follower, done: follower.run() };
      });
    }
    for (const loaded of controllers) {
      const used = streams.filter((stream) => stream.controllers.includes(loaded));
      this.duties.set(`resync:${loaded.controller.name}`, (duty, signal) => ({
        done: runResyncs(post, loaded, used, duty, signal),
      }));
    }
    this.beating = connected.then(() => this.beatUntilStopped());
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.beating;
    const held = [...this.held.values()];
    held.forEach(({ abort }) => abort.abort());
    await Promise.all(held.map(({ done }) => done));
    await leaveRoster(this.post.cluster.shard, this.id).catch(() => {});
  }

  private async beatUntilStopped(): Promise<void> {
    while (!this.stopping.signal.aborted) {
      try {
        await this.beat();
      } catch (error) {
        this.unready = redisProblem(error, this.unready, this.post.log);
      }
      await pause(BEAT_MS, this.stopping.signal);
    }
  }

  private async beat(): Promise<void> {
    const { shard, namespaces } = this.post.cluster;
    const abilities = Object.fromEntries([...this.duties.keys()].map((id) => [id, this.isFit(id)]));
    const roster = await heartbeat(shard, this.id, { ...abilities, ...scopeAbilities(namespaces) });
    if (roster.epoch !== this.epoch) {
      if (this.epoch) this.post.log.warn('a new epoch has begun: relisting, and running every key');
      this.epoch = roster.epoch;
      this.unready = 'listing';
    }
    await Promise.all([...this.duties.keys()].map((id) => this.settleDuty(id, roster)));
    this.post.send(await sweep(shard, this.lanes, confinementOf(roster.watchers)));
    await this.checkStreams();
    if (performance.now() - this.tidiedAt > HOUR_MS) {
      await forgetUnusedStreams(shard, this.streamIds, 24 * HOUR_MS);
      this.tidiedAt = performance.now();
    }
  }

  private isFit(id: string): boolean {
    const now = performance.now();
    const held = this.held.get(id);
    if (held && held.follower?.health !== 'failing') held.soundAt = now;
    else if (held && now - held.soundAt > UNFIT_AFTER_MS) this.unfitUntil.set(id, now + UNFIT_FOR_MS);
    return now >= (this.unfitUntil.get(id) ?? 0);
  }

  private async settleDuty(id: string, roster: Roster): Promise<void> {
    const { shard, id: clusterId } = this.post.cluster;
    const holder = roster.holders.get(id);
    const mine = assignee(id, clusterId, roster.watchers) === this.id;
    const held = this.held.get(id);
    if (held) {
      // Handing over in the middle of a list would start it again.
      const yields = !mine && held.follower?.health !== 'listing';
      if (holder !== held.duty.token || yields) held.abort.abort();
    } else if (holder === undefined ? mine : isHeldBy(this.id, holder)) {
      const duty = await claimDuty(shard, this.id, id, holder);
      if (duty) this.take(duty);
    }
  }

  private take(duty: Duty): void {
    const abort = new AbortController();
    const work = this.duties.get(duty.id)!(duty, abort.signal);
    const done = work.done.then(async () => {
      await releaseDuty(this.post.cluster.shard, duty).catch(() => {});
      this.held.delete(duty.id);
    });
    this.held.set(duty.id, { ...work, done, duty, abort, soundAt: performance.now() });
  }

  /** Ready once each stream is synced, by whichever watcher, or is refused: the others work without it. */
  private async checkStreams(): Promise<void> {
    const { cluster, metrics } = this.post;
    const counts: Record<StreamHealth, number> = { listing: 0, watching: 0, refused: 0, failing: 0 };
    for (const { follower } of this.held.values()) if (follower) counts[follower.health]++;
    for (const [state, count] of Object.entries(counts))
      metrics.streams.set({ cluster: cluster.name, state }, count);

    if (this.unready === undefined) return;
    const states = await streamStates(cluster.shard, this.streamIds);
    const waiting = states.findIndex(({ synced, refused }) => !synced && !refused);
    this.unready =
      waiting < 0
        ? undefined
        : states[waiting]!.problem || `listing ${this.streamIds[waiting]} in ${cluster.name}`;
  }
}
