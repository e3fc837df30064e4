import { streamsOf } from '../model/catalog.ts';
import type { LoadedController } from '../model/runtime.ts';
import {
  type Abilities,
  type Assignment,
  holderOf,
  resyncAssignment,
  type WatcherMembers,
} from '../store/membership/assignments.ts';
import { assignee } from './assignment.ts';
import type { Post } from './post.ts';
import { Reflector, type StreamHealth } from './reflector.ts';
import { Resyncer } from './resyncer.ts';

/** After failing at a stream for this long, a watcher lets another try it for a while. */
const UNFIT_AFTER_MS = 5000;
const UNFIT_FOR_MS = 30_000;

interface Work {
  done: Promise<void>;
  follower?: Reflector;
  resyncer?: Resyncer;
}

interface Held extends Work {
  duty: Assignment;
  abort: AbortController;
  failingSince?: number | undefined;
}

/** The duties that one watcher can do in one cluster, and those of them that it holds. */
export class DutyHolder {
  readonly streamIds: string[];
  private readonly duties = new Map<string, (duty: Assignment, signal: AbortSignal) => Work>();
  private readonly held = new Map<string, Held>();
  private readonly unfitUntil = new Map<string, number>();

  constructor(
    private readonly watcher: string,
    private readonly post: Post,
    versionOf: (loaded: LoadedController) => string,
  ) {
    const { cluster } = post;
    const streams = streamsOf(cluster.catalog, cluster);
    this.streamIds = streams.map(({ id }) => id);
    for (const stream of streams) {
      this.duties.set(stream.id, (duty, signal) => {
        const follower = new Reflector(post, stream, duty, signal);
        return { follower, done: follower.run() };
      });
    }
    for (const loaded of cluster.controllers) {
      const used = streams.filter((stream) => stream.controllers.includes(loaded));
      this.duties.set(resyncAssignment(loaded.controller.name), (duty, signal) => {
        const resyncer = new Resyncer(post, loaded.controller, used, duty, () => versionOf(loaded));
        return { resyncer, done: resyncer.run(signal) };
      });
    }
  }

  abilities(): Abilities {
    return Object.fromEntries([...this.duties.keys()].map((id) => [id, this.isFit(id)]));
  }

  /** When time alone will change the abilities. */
  get changesInMs(): number {
    const now = performance.now();
    const failing = [...this.held.values()].map(
      ({ failingSince = Infinity }) => failingSince + UNFIT_AFTER_MS,
    );
    return [...failing, ...this.unfitUntil.values()].reduce(
      (least, at) => (at > now ? Math.min(least, at - now) : least),
      Infinity,
    );
  }

  countStreams(): Record<StreamHealth, number> {
    const counts = { listing: 0, watching: 0, refused: 0, failing: 0 };
    for (const { follower } of this.held.values()) if (follower) counts[follower.health]++;
    return counts;
  }

  /** False if this watcher does not make the controller's resyncs. */
  nudge(controller: string): boolean {
    const resyncer = this.held.get(resyncAssignment(controller))?.resyncer;
    resyncer?.nudge();
    return resyncer !== undefined;
  }

  /** Takes the duties that fall to this watcher, and gives up the others. */
  async settle(roster: WatcherMembers): Promise<void> {
    const results = await Promise.allSettled(
      [...this.duties.keys()].map((id) => this.settleDuty(id, roster)),
    );
    // Thrown only now, so that no claim is still on its way when the duties are given up.
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  async giveUp(): Promise<void> {
    const held = [...this.held.values()];
    held.forEach(({ abort }) => abort.abort());
    await Promise.all(held.map(({ done }) => done));
  }

  private isFit(id: string): boolean {
    const now = performance.now();
    const held = this.held.get(id);
    if (held)
      held.failingSince = held.follower?.health === 'failing' ? (held.failingSince ?? now) : undefined;
    if (now - (held?.failingSince ?? now) >= UNFIT_AFTER_MS) this.unfitUntil.set(id, now + UNFIT_FOR_MS);
    return now >= (this.unfitUntil.get(id) ?? 0);
  }

  private async settleDuty(id: string, roster: WatcherMembers): Promise<void> {
    const { assignments, id: clusterId } = this.post.cluster;
    const holder = roster.holders.get(id);
    const mine = assignee(id, clusterId, roster.watchers) === this.watcher;
    const held = this.held.get(id);
    if (held) {
      // Handing over in the middle of a list would start it again.
      const yields = !mine && held.follower?.health !== 'listing';
      if (holder !== held.duty.token || yields) held.abort.abort();
    } else if (holder === undefined ? mine : holderOf(holder) === this.watcher) {
      const duty = await assignments.acquire(this.watcher, id, holder);
      if (duty) this.take(duty);
    }
  }

  private take(duty: Assignment): void {
    const abort = new AbortController();
    const work = this.duties.get(duty.id)!(duty, abort.signal);
    const done = work.done.then(async () => {
      await this.post.cluster.assignments.release(duty).catch(() => {});
      this.held.delete(duty.id);
      this.post.stir();
    });
    this.held.set(duty.id, { ...work, done, duty, abort });
  }
}
