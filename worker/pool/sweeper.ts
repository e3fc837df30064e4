import { digest } from '../../infra/primitives/digest.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import type { MemberChange } from '../model/cluster.ts';
import { type KnownController, statusKeepers } from '../model/outline.ts';
import type { Runtime } from '../model/runtime.ts';
import { Versions } from '../model/versions.ts';
import type { Controller } from '../sdk/controller.ts';
import { keepsStandardStatus } from '../sdk/declarations.ts';
import { Presence } from '../store/membership/presence.ts';
import { Rounds } from '../store/membership/rounds.ts';
import { isLone, redisProblem, type Store, type StoredCluster, whenConnected } from '../store/store.ts';
import type { Ticket } from '../store/workqueue/scheduling.ts';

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
  repeatOffers: boolean;
  /** Changes of the fleet since the last sweep. */
  fleetChanges: number;
  epoch?: string | undefined;
  problem?: string | undefined;
  /** Since when another process has known better of the cluster's registration. */
  overruled?: { since: number; isLogged: boolean } | undefined;
}

type ControllersIn = (cluster: StoredCluster) => Promise<ReadonlyMap<string, KnownController>>;

/** `Ready` sums up every controller of the kind, so all keys run again when one of those comes or goes. */
function peersSuffix(controller: Controller, known: ReadonlyMap<string, KnownController>): string {
  const keepers = keepsStandardStatus(controller) ? statusKeepers(known, controller.for!) : [];
  return keepers.length > 1 ? `.${digest(keepers.map(({ name }) => name))}` : '';
}

/** A worker's upkeep of every cluster: it announces the versions that it runs, and sweeps where something is due. */
export class Sweeper {
  /** Resolves once Redis has answered and every known cluster has been swept, or on `stop`. */
  readonly started: Promise<void>;
  private readonly runtime: Runtime;
  private readonly store: Store;
  private readonly send: (cluster: string, offers: Ticket[]) => void;
  private readonly onWorkerLeft: () => void;
  private readonly controllersIn: ControllersIn;
  private readonly presence: Presence;
  private readonly versions: Versions;
  private readonly rounds = new Rounds((id) => this.sweep(id));
  private readonly standings = new Map<string, Standing>();
  private readonly stopping = new AbortController();
  private readonly unsubscribe: () => void;
  private readonly beating: Promise<void>;
  private hasStarted = false;
  /** One cluster has lost its data or come back, and others may share its shard. */
  private alarmed = false;

  constructor(
    runtime: Runtime,
    store: Store,
    send: (cluster: string, offers: Ticket[]) => void,
    onWorkerLeft: () => void,
    controllersIn: ControllersIn,
  ) {
    this.controllersIn = controllersIn;
    this.onWorkerLeft = onWorkerLeft;
    this.runtime = runtime;
    this.store = store;
    this.send = send;
    this.versions = new Versions(runtime);
    this.presence = new Presence(store.board, 'worker', runtime.log);
    for (const { id } of runtime.fleet.members()) this.add(id);
    this.unsubscribe = runtime.fleet.subscribe((change) => this.follow(change));
    this.started = this.start();
    this.beating = this.started.then(() => this.beatUntilStopped());
  }

  unready(): string | undefined {
    const { fleet } = this.runtime;
    const problem = isLone(fleet) ? [...this.standings.values()][0]?.problem : undefined;
    return this.presence.problem ?? fleet.unready() ?? problem ?? (this.hasStarted ? undefined : 'starting');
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
    if (standing.announced < changes) await this.rounds.now(cluster);
    return standing.announced >= changes && !this.isInDoubt(cluster);
  }

  /** Has the cluster swept within `ms`. */
  expect(cluster: string, ms: number): void {
    this.rounds.expect(cluster, ms);
  }

  /** Call it after the last run, so that the resync for a newer version comes after that. */
  async stop(): Promise<void> {
    this.stopping.abort();
    this.unsubscribe();
    await Promise.all([this.beating, this.rounds.close()]);
    this.versions.close();
    await this.presence.leave();
  }

  private add(id: string): Standing {
    const standing = this.standings.get(id) ?? {
      changes: 1,
      announced: 0,
      repeatOffers: false,
      fleetChanges: 0,
    };
    this.standings.set(id, standing);
    this.rounds.add(id);
    return standing;
  }

  private follow(change: MemberChange): void {
    const { before, after } = change;
    if (after) {
      this.add(after.id).repeatOffers = true;
    } else if (before) {
      this.standings.delete(before.id);
      void this.rounds.remove(before.id);
    }
    const touched = this.versions.touchedBy(change);
    for (const standing of touched.map((id) => this.add(id))) {
      standing.changes++;
      standing.fleetChanges++;
    }
    if (!this.presence.problem) this.rounds.some(touched);
  }

  private async start(): Promise<void> {
    const { signal } = this.stopping;
    await whenConnected(this.store, 500);
    let settledBy: number | undefined;
    const isSettling = (): boolean =>
      this.store.clusters.some(({ isProvisional }) => isProvisional) &&
      performance.now() < (settledBy ??= performance.now() + SETTLING_MS);
    while (!signal.aborted) {
      await this.presence.beat();
      if (!this.presence.problem && !this.runtime.fleet.unready() && !isSettling()) {
        await Promise.all([...this.standings.keys()].map((id) => this.rounds.now(id)));
        this.hasStarted = true;
        if (!this.unready()) return;
      }
      await pause(BEAT_MS / 5, signal);
    }
  }

  private async beatUntilStopped(): Promise<void> {
    const { signal } = this.stopping;
    for (;;) {
      await pause(this.presence.problem ? BEAT_MS / 5 : BEAT_MS, signal);
      if (signal.aborted) return;
      const { upset, watcherLeft, workerLeft } = await this.presence.beat();
      if (upset || workerLeft) this.onWorkerLeft();
      if (upset || this.alarmed) for (const standing of this.standings.values()) standing.changes++;
      // The watcher that left may have been the only one to expect something.
      if (upset || this.alarmed || watcherLeft) this.rounds.all();
      this.alarmed = false;
      this.rounds.patrol(BEAT_MS);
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
    const { changes, repeatOffers, fleetChanges } = standing;
    standing.repeatOffers = false;
    // A run may have seen a change that the next one undid. A version that lasts for one sweep runs every key again.
    const passing = fleetChanges > 1 && standing.epoch ? '.passing' : '';
    try {
      const known = await this.controllersIn(cluster);
      const lanes = cluster.controllers.map((loaded) => ({
        controller: loaded.controller.name,
        version: this.versions.ofRuns(cluster, loaded) + peersSuffix(loaded.controller, known) + passing,
      }));
      const { offers, epoch, nextInMs, wantsResync, isOverruled } = await cluster.sweep({
        lanes,
        worker: this.presence.id,
        workers: this.presence.living('workers'),
        repeatOffers,
      });
      this.send(id, offers);
      if (wantsResync) this.presence.notify(id);
      if (standing.problem || (standing.epoch && standing.epoch !== epoch)) this.alarmed = true;
      Object.assign(standing, { epoch, announced: epoch ? changes : 0, problem: undefined });
      standing.fleetChanges -= fleetChanges;
      this.noteOverruling(cluster.name, standing, isOverruled);
      if (passing) return 0;
      return isOverruled ? Math.min(nextInMs ?? RETRY_MS, RETRY_MS) : nextInMs;
    } catch (error) {
      standing.repeatOffers ||= repeatOffers;
      standing.problem = redisProblem(error, standing.problem ?? this.presence.problem, this.runtime.log);
      // When the board answers again, every cluster is swept.
      return this.presence.problem ? undefined : RETRY_MS;
    }
  }
}
