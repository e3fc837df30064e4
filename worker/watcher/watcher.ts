import { pause } from '../../infra/primitives/waiting.ts';
import type { Member, MemberChange } from '../model/cluster.ts';
import type { Role, Runtime } from '../model/runtime.ts';
import { Versions } from '../model/versions.ts';
import { Presence } from '../store/membership/presence.ts';
import { Rounds } from '../store/membership/rounds.ts';
import { isLone, openStore, type Store, whenConnected } from '../store/store.ts';
import { JobSender } from '../store/workqueue/queues.ts';
import { ClusterWatcher, type Station } from './cluster-watcher.ts';
import { CoveragePublisher } from './coverage-publisher.ts';
import { Gate } from './gate.ts';
import { Janitor } from './janitor.ts';
import { RecentObjects } from './recent-objects.ts';

const BEAT_MS = 150;

export interface WatcherOptions {
  /** Milliseconds between relists of each stream, and between runs of every key. */
  resyncPeriod: number;
}

class Watcher implements Role {
  private readonly store: Store;
  private readonly station: Station;
  private readonly janitor: Janitor;
  private readonly coverage: CoveragePublisher;
  private readonly clusters = new Map<string, ClusterWatcher>();
  /** Clusters whose streams are being stopped. One that is back already starts again after that. */
  private readonly leaving = new Map<string, Promise<void>>();
  private readonly stopping = new AbortController();
  private readonly unsubscribe: () => void;
  private readonly beating: Promise<void>;
  private alarmed = false;

  constructor(runtime: Runtime, { resyncPeriod }: WatcherOptions) {
    const store = openStore(runtime);
    const presence = new Presence(store.board, 'watcher', runtime.log);
    const sender = new JobSender(store.redis, runtime.redis.prefix, runtime.log);
    this.store = store;
    this.janitor = new Janitor(runtime, store, presence, sender);
    this.coverage = new CoveragePublisher(runtime, store, presence.id);
    this.station = {
      runtime,
      resyncPeriod,
      presence,
      sender,
      rounds: new Rounds((id) => this.visit(id)),
      versions: new Versions(runtime),
      recent: new RecentObjects(),
      neighbours: { calm: [] },
      gates: {
        probes: new Gate({ turns: 16, patienceMs: 250 }, { turns: 2, patienceMs: 2000 }),
        lists: new Gate({ turns: 8, patienceMs: 3000 }, { turns: 2, patienceMs: 5000 }),
        resyncs: new Gate({ turns: 8, patienceMs: 1000 }, { turns: 2, patienceMs: 1000 }),
        commits: new Gate({ turns: 2, patienceMs: 5000 }, { turns: 1, patienceMs: 5000 }),
      },
      alarm: () => (this.alarmed = true),
      joined: () => this.janitor.hurry(),
    };
    for (const { id } of runtime.fleet.members()) this.station.rounds.add(id);
    this.unsubscribe = runtime.fleet.subscribe((change) => this.follow(change));
    this.beating = whenConnected(store, 500).then(() => this.beatUntilStopped());
  }

  unready(): string | undefined {
    const { runtime, presence } = this.station;
    const problem = presence.problem ?? runtime.fleet.unready();
    if (problem || !isLone(runtime.fleet)) return problem;
    const watcher = this.clusters.get(runtime.fleet.members()[0]!.id);
    return watcher ? watcher.unready : 'starting';
  }

  async stop(): Promise<void> {
    const { rounds, presence, versions, sender } = this.station;
    this.stopping.abort();
    this.unsubscribe();
    await Promise.all([this.beating, rounds.close()]);
    await Promise.all([
      ...[...this.clusters.values()].map((watcher) => watcher.stop()),
      ...this.leaving.values(),
    ]);
    versions.close();
    await Promise.all([presence.leave(), this.janitor.stop()]);
    await sender.close();
    this.store.redis.disconnect();
  }

  private follow(change: MemberChange): void {
    const { rounds, versions, presence } = this.station;
    this.coverage.invalidate();
    if (!change.after) this.leave(change.before!);
    else if (!this.leaving.has(change.after.id)) rounds.add(change.after.id);
    if (!presence.problem) rounds.some(versions.touchedBy(change));
  }

  private leave({ id, name }: Member): void {
    if (this.leaving.has(id)) return;
    const { rounds, runtime } = this.station;
    const left = rounds.remove(id).then(async () => {
      await this.clusters.get(id)?.stop();
      this.clusters.delete(id);
      if (!runtime.fleet.members().some((member) => member.name === name))
        await runtime.metrics.forgetCluster(name);
      this.leaving.delete(id);
      if (!runtime.fleet.member(id)) return this.janitor.noteRemoval(id);
      if (this.stopping.signal.aborted) return;
      rounds.add(id);
      rounds.expect(id, 0);
    });
    this.leaving.set(id, left);
  }

  private async visit(id: string): Promise<number | undefined> {
    // This comes first, so that a worker which gets a job of the cluster can learn what is enabled there.
    if (!this.station.presence.problem) await this.coverage.flush();
    const cluster = this.store.cluster(id);
    // Another layout may name its clusters otherwise, so their own markers would not stop this watcher.
    if (!cluster || this.station.presence.isForeign) return undefined;
    if (!this.clusters.has(id)) this.clusters.set(id, new ClusterWatcher(this.station, cluster));
    return this.clusters.get(id)!.visit(cluster);
  }

  private async beatUntilStopped(): Promise<void> {
    const { presence, rounds } = this.station;
    const { signal } = this.stopping;
    while (!signal.aborted) {
      const { upset, watcherLeft, notices } = await presence.beat();
      if (signal.aborted) return;
      if (upset) this.janitor.hurry();
      if (upset || watcherLeft) this.coverage.invalidate();
      if (!presence.problem) void this.coverage.flush();
      if (upset || watcherLeft || this.alarmed) rounds.all();
      else rounds.some(notices);
      this.alarmed = false;
      rounds.patrol(BEAT_MS);
      this.janitor.tick();
      await pause(BEAT_MS, signal);
    }
  }
}

/** Forwards the fleet's changes into Redis. Any number can run; they divide the streams among them. */
export function startWatcher(runtime: Runtime, options: WatcherOptions): Role {
  return new Watcher(runtime, options);
}
