import { digest } from '../../infra/primitives/digest.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import { isLone, type MemberChange } from '../model/cluster.ts';
import { type KnownController, statusKeepers } from '../model/outline.ts';
import type { Runtime } from '../model/runtime.ts';
import { Versions } from '../model/versions.ts';
import type { Controller } from '../sdk/controller.ts';
import { keepsStandardStatus } from '../sdk/declarations.ts';
import { Heartbeat } from '../store/membership/membership.ts';
import { redisProblem } from '../store/script.ts';
import type { Store } from '../store/store.ts';
import { SyncScheduler } from '../store/sync-scheduler.ts';
import type { ControllerIndex } from './controller-index.ts';

const BEAT_MS = 500;
const RETRY_MS = 1000;
/** For how long a start waits for provisional ids to be settled, so that a drain does not end for a slow answer. */
const SETTLING_MS = 5000;
/** Every change reaches some process first, so it is no trouble to be behind for less than this. */
const BEHIND_MS = 3000;

/** What a worker knows of its standing in one cluster. */
interface Standing {
  /** Counts what has called for a new announcement, and how much of that the last sweep covered. */
  changes: number;
  announced: number;
  /** The member has changed, so this worker may have declined jobs that it would now take. */
  repeatTickets: boolean;
  /** Changes of the fleet since the last sweep. */
  fleetChanges: number;
  epoch?: string | undefined;
  problem?: string | undefined;
  /** Since when another process has known better of the cluster's registration. */
  overruled?: { since: number; isLogged: boolean } | undefined;
}

/** `Ready` sums up every controller of the kind, so all keys run again when one of those comes or goes. */
function peersSuffix(controller: Controller, known: ReadonlyMap<string, KnownController>): string {
  const keepers = keepsStandardStatus(controller) ? statusKeepers(known, controller.for!) : [];
  return keepers.length > 1 ? `.${digest(keepers.map(({ name }) => name))}` : '';
}

/** A worker's upkeep of every cluster: it announces the versions that it runs, and sweeps where something is due. */
export class Sweeper {
  /** Resolves once Redis has answered and every known cluster has been swept, or on `stop`. */
  readonly started: Promise<void>;
  departures = 0;
  private readonly heartbeat: Heartbeat;
  private readonly versions: Versions;
  private readonly syncs = new SyncScheduler((id) => this.sweep(id));
  private readonly standings = new Map<string, Standing>();
  private readonly stopping = new AbortController();
  private readonly unsubscribe: () => void;
  private readonly beating: Promise<void>;
  private hasStarted = false;
  /** One cluster has lost its data or come back, and others may share its shard. */
  private alarmed = false;

  constructor(
    private readonly runtime: Runtime,
    private readonly store: Store,
    private readonly index: ControllerIndex,
  ) {
    this.versions = new Versions(runtime);
    this.heartbeat = new Heartbeat(store.membership, 'worker', runtime.log);
    for (const { id } of runtime.fleet.members()) this.add(id);
    this.unsubscribe = runtime.fleet.subscribe((change) => this.follow(change));
    this.started = this.start();
    this.beating = this.started.then(() => this.beatUntilStopped());
  }

  unready(): string | undefined {
    const { fleet } = this.runtime;
    const problem = isLone(fleet) ? [...this.standings.values()][0]?.problem : undefined;
    return this.heartbeat.problem ?? fleet.unready() ?? problem ?? (this.hasStarted ? undefined : 'starting');
  }

  /**
   * Whether this worker is unsure of the cluster's keyspace, or behind on its registration. It might then share no
   * locks with the others, or write to a cluster that is only to be observed.
   */
  isInDoubt(cluster: string): boolean {
    return Boolean(this.store.cluster(cluster)?.isProvisional ?? this.standings.get(cluster)?.overruled);
  }

  /** Whether a key of the cluster may run here. None may before this worker's versions are announced there. */
  async admits(cluster: string): Promise<boolean> {
    const standing = this.standings.get(cluster);
    if (!standing) return false;
    const { changes } = standing;
    if (standing.announced < changes) await this.syncs.syncNow(cluster);
    return standing.announced >= changes && !this.isInDoubt(cluster);
  }

  /** Has the cluster swept within `ms`. */
  syncWithin(cluster: string, ms: number): void {
    this.syncs.syncWithin(cluster, ms);
  }

  /** Call it after the last run, so that the resync for a newer version comes after that. */
  async stop(): Promise<void> {
    this.stopping.abort();
    this.unsubscribe();
    await Promise.all([this.beating, this.syncs.close()]);
    this.versions.close();
    await this.heartbeat.leave();
  }

  private add(id: string): Standing {
    const standing = this.standings.get(id) ?? {
      changes: 1,
      announced: 0,
      repeatTickets: false,
      fleetChanges: 0,
    };
    this.standings.set(id, standing);
    this.syncs.add(id);
    return standing;
  }

  private follow(change: MemberChange): void {
    const { before, after } = change;
    if (after) {
      this.add(after.id).repeatTickets = true;
    } else if (before) {
      this.standings.delete(before.id);
      void this.syncs.remove(before.id);
    }
    const touched = this.versions.touchedBy(change);
    for (const standing of touched.map((id) => this.add(id))) {
      standing.changes++;
      standing.fleetChanges++;
    }
    if (!this.heartbeat.problem) this.syncs.request(touched);
  }

  private async start(): Promise<void> {
    const { signal } = this.stopping;
    await this.store.whenConnected(500);
    let settledBy: number | undefined;
    const isSettling = (): boolean =>
      this.store.clusters.some(({ isProvisional }) => isProvisional) &&
      performance.now() < (settledBy ??= performance.now() + SETTLING_MS);
    while (!signal.aborted) {
      await this.heartbeat.beat();
      if (!this.heartbeat.problem && !this.runtime.fleet.unready() && !isSettling()) {
        await Promise.all([...this.standings.keys()].map((id) => this.syncs.syncNow(id)));
        this.hasStarted = true;
        if (!this.unready()) return;
      }
      await pause(BEAT_MS / 5, signal);
    }
  }

  private async beatUntilStopped(): Promise<void> {
    const { signal } = this.stopping;
    for (;;) {
      await pause(this.heartbeat.problem ? BEAT_MS / 5 : BEAT_MS, signal);
      if (signal.aborted) return;
      const { wasDisrupted, watcherLeft, workerLeft } = await this.heartbeat.beat();
      if (wasDisrupted || workerLeft) this.departures++;
      if (wasDisrupted || this.alarmed) for (const standing of this.standings.values()) standing.changes++;
      // The watcher that left may have been the only one to expect something.
      if (wasDisrupted || this.alarmed || watcherLeft) this.syncs.requestAll();
      this.alarmed = false;
      this.syncs.periodicSync(BEAT_MS);
    }
  }

  private noteOverruling(cluster: string, standing: Standing, isOverruled: boolean): void {
    const overruled = standing.overruled ?? { since: performance.now(), isLogged: false };
    standing.overruled = isOverruled ? overruled : undefined;
    if (!isOverruled || overruled.isLogged || performance.now() - overruled.since < BEHIND_MS) return;
    overruled.isLogged = true;
    this.runtime.log.warn(
      { cluster },
      "The cluster's registration has changed, and this worker runs nothing there until it hears from the hub",
    );
  }

  private async sweep(id: string): Promise<number | undefined> {
    const [cluster, standing] = [this.store.cluster(id), this.standings.get(id)];
    if (!cluster || !standing) return undefined;
    const { changes, repeatTickets, fleetChanges } = standing;
    standing.repeatTickets = false;
    // A run may have seen a change that the next one undid. A version that lasts for one sweep runs every key again.
    const passing = fleetChanges > 1 && standing.epoch ? '.passing' : '';
    try {
      await this.index.prepare(cluster);
      const known = this.index.in(cluster);
      const lanes = cluster.controllers.map((loaded) => ({
        controller: loaded.controller.name,
        version: this.versions.ofRuns(cluster, loaded) + peersSuffix(loaded.controller, known) + passing,
      }));
      const { epoch, nextInMs, wantsResync, isOverruled } = await cluster.sweep({
        lanes,
        worker: this.heartbeat.id,
        workers: this.heartbeat.live('workers'),
        repeatTickets,
      });
      if (wantsResync) this.heartbeat.wakeUp(id);
      if (standing.problem || (standing.epoch && standing.epoch !== epoch)) this.alarmed = true;
      Object.assign(standing, { epoch, announced: epoch ? changes : 0, problem: undefined });
      standing.fleetChanges -= fleetChanges;
      this.noteOverruling(cluster.name, standing, isOverruled);
      if (passing) return 0;
      return isOverruled ? Math.min(nextInMs ?? RETRY_MS, RETRY_MS) : nextInMs;
    } catch (error) {
      standing.repeatTickets ||= repeatTickets;
      standing.problem = redisProblem(error, standing.problem ?? this.heartbeat.problem, this.runtime.log);
      // When a heartbeat is answered again, every cluster is swept.
      return this.heartbeat.problem ? undefined : RETRY_MS;
    }
  }
}
