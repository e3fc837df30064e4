import { pause } from '../../infra/primitives/waiting.ts';
import { isLone, type Member, type MemberChange } from '../model/cluster.ts';
import type { Role, Runtime } from '../model/runtime.ts';
import { Versions } from '../model/versions.ts';
import { Heartbeat } from '../store/membership/membership.ts';
import { openStore, type Store } from '../store/store.ts';
import { SyncScheduler } from '../store/sync-scheduler.ts';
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
    const heartbeat = new Heartbeat(store.membership, 'watcher', runtime.log);
    store.jobs.preload();
    this.store = store;
    this.janitor = new Janitor(runtime, store, heartbeat);
    this.coverage = new CoveragePublisher(runtime, store, heartbeat.id);
    this.station = {
      runtime,
      resyncPeriod,
      heartbeat,
      syncs: new SyncScheduler((id) => this.visit(id)),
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
    for (const { id } of runtime.fleet.members()) this.station.syncs.add(id);
    this.unsubscribe = runtime.fleet.subscribe((change) => this.follow(change));
    this.beating = store.whenConnected(500).then(() => this.beatUntilStopped());
  }

  unready(): string | undefined {
    const { runtime, heartbeat } = this.station;
    const problem = heartbeat.problem ?? runtime.fleet.unready();
    if (problem || !isLone(runtime.fleet)) return problem;
    const watcher = this.clusters.get(runtime.fleet.members()[0]!.id);
    return watcher ? watcher.unready : 'starting';
  }

  async stop(): Promise<void> {
    const { syncs, heartbeat, versions } = this.station;
    this.stopping.abort();
    this.unsubscribe();
    await Promise.all([this.beating, syncs.close()]);
    await Promise.all([
      ...[...this.clusters.values()].map((watcher) => watcher.stop()),
      ...this.leaving.values(),
    ]);
    versions.close();
    await Promise.all([heartbeat.leave(), this.janitor.stop()]);
    await this.store.close();
  }

  private follow(change: MemberChange): void {
    const { syncs, versions, heartbeat } = this.station;
    this.coverage.invalidate();
    if (!change.after) this.leave(change.before!);
    else if (!this.leaving.has(change.after.id)) syncs.add(change.after.id);
    if (!heartbeat.problem) syncs.request(versions.touchedBy(change));
  }

  private leave({ id, name }: Member): void {
    if (this.leaving.has(id)) return;
    const { syncs, runtime } = this.station;
    const left = syncs.remove(id).then(async () => {
      await this.clusters.get(id)?.stop();
      this.clusters.delete(id);
      if (!runtime.fleet.members().some((member) => member.name === name))
        await runtime.metrics.forgetCluster(name);
      this.leaving.delete(id);
      if (!runtime.fleet.member(id)) return this.janitor.noteRemoval(id);
      if (this.stopping.signal.aborted) return;
      syncs.add(id);
      syncs.syncWithin(id, 0);
    });
    this.leaving.set(id, left);
  }

  private async visit(id: string): Promise<number | undefined> {
    // This comes first, so that a worker which gets a job of the cluster can learn what is enabled there.
    if (!this.station.heartbeat.problem) await this.coverage.flush();
    const cluster = this.store.cluster(id);
    // Another layout may name its clusters otherwise, so their own markers would not stop this watcher.
    if (!cluster || this.station.heartbeat.isOtherLayout) return undefined;
    if (!this.clusters.has(id)) this.clusters.set(id, new ClusterWatcher(this.station, cluster));
    return this.clusters.get(id)!.visit(cluster);
  }

  private async beatUntilStopped(): Promise<void> {
    const { heartbeat, syncs } = this.station;
    const { signal } = this.stopping;
    while (!signal.aborted) {
      const { wasDisrupted, watcherLeft, wakeUps } = await heartbeat.beat();
      if (signal.aborted) return;
      if (wasDisrupted) this.janitor.hurry();
      if (wasDisrupted || watcherLeft) this.coverage.invalidate();
      if (!heartbeat.problem) void this.coverage.flush();
      if (wasDisrupted || watcherLeft || this.alarmed) syncs.requestAll();
      else syncs.request(wakeUps);
      this.alarmed = false;
      syncs.periodicSync(BEAT_MS);
      this.janitor.tick();
      await pause(BEAT_MS, signal);
    }
  }
}

/** Forwards the fleet's changes into Redis. Any number can run; they divide the streams among them. */
export function startWatcher(runtime: Runtime, options: WatcherOptions): Role {
  return new Watcher(runtime, options);
}
