// A worker's side of the sync loop. Each sync is a sweep of one cluster: it announces the versions that this worker runs
// there, and has Redis do what is due, such as ending delays and freeing the keys of dead workers. No key may run before
// the versions are announced, since a watcher relies on them to know when a resync is needed.
//
// In a fleet a worker sweeps each cluster once, in the background, as it starts. After that it leaves to the watchers
// the clusters that it has not worked for lately, and sweeps one of those again before it runs a key or writes there.
import { digest } from '../../infra/primitives/digest.ts';
import { isLone, type MemberChange } from '../model/cluster.ts';
import { type KnownController, statusKeepers } from '../model/outline.ts';
import type { Runtime } from '../model/runtime.ts';
import type { Controller } from '../sdk/controller.ts';
import { keepsStandardStatus } from '../sdk/declarations.ts';
import { parseTicket, type Ticket } from '../store/jobs.ts';
import type { Store, StoredCluster } from '../store/store.ts';
import { type MembershipChanges, type SyncHandler, SyncLoop } from '../store/sync-loop.ts';
import { PERIOD_MS } from '../store/sync-scheduler.ts';
import type { ControllerIndex } from './controller-index.ts';

/** How soon a cluster is swept again while this worker is behind on its registration. */
const RECHECK_MS = 1000;
/** For how long a start waits for provisional ids to be settled, so that a drain does not end for a slow answer. */
const SETTLING_MS = 5000;
/** Every change reaches some process first, so it is no trouble to be behind for less than this. */
const BEHIND_MS = 3000;
/** For how long a worker goes on sweeping a cluster after it last took keys there. */
const ACTIVE_MS = 300_000;

/** What a worker has yet to tell Redis of one cluster, and what it last heard. */
class SweepState {
  /** Rises whenever the versions must be announced again. */
  changes = 1;
  /** The value of `changes` at the last sweep that succeeded. No key runs until it has caught up. */
  announced = 0;
  /** Changes of the fleet since the last sweep. */
  fleetChanges = 0;
  epoch: string | undefined;
  /** The versions of the last sweep that succeeded, joined. */
  versions: string | undefined;
  /** When the last sweep ended, even if it failed. */
  sweptAt: number | undefined;
  admittedAt = -Infinity;
  /** Since when another process has had a newer registration of the cluster. */
  overruled: { since: number; isLogged: boolean } | undefined;

  get isStale(): boolean {
    return performance.now() - (this.sweptAt ?? -Infinity) > PERIOD_MS;
  }
}

/** `Ready` sums up every controller of the kind, so all keys run again when one of those comes or goes. */
function peersSuffix(controller: Controller, known: ReadonlyMap<string, KnownController>): string {
  const keepers = keepsStandardStatus(controller) ? statusKeepers(known, controller.for!) : [];
  return keepers.length > 1 ? `.${digest(keepers.map(({ name }) => name))}` : '';
}

export class Sweeper implements SyncHandler {
  readonly loop: SyncLoop;
  private markStarted!: () => void;
  /** Resolves once Redis has answered, and a lone cluster has been swept. */
  readonly started = new Promise<void>((resolve) => (this.markStarted = resolve));
  /** Counts the heartbeats at which another worker may have gone. */
  departures = 0;
  private readonly states = new Map<string, SweepState>();
  private hasStarted = false;
  private hasSweptAll = false;
  private settledBy: number | undefined;

  constructor(
    private readonly runtime: Runtime,
    private readonly store: Store,
    private readonly index: ControllerIndex,
    /** Takes the tickets that come to the inbox, and those that a sweep gives. */
    private readonly take: (ticket: Ticket) => void,
  ) {
    for (const { id } of runtime.fleet.members()) this.stateOf(id);
    this.loop = new SyncLoop('worker', runtime, store, this);
  }

  /** A worker is ready once it has tried to announce its versions everywhere, though it runs keys before that. */
  unready(): string | undefined {
    this.hasSweptAll ||= this.hasStarted && this.unswept().length === 0;
    return this.loop.unready() ?? (this.hasSweptAll ? undefined : 'starting');
  }

  /**
   * Whether this worker is unsure of the cluster's keyspace, or behind on its registration. It might then share no
   * locks with the others, or write to a cluster that is only to be observed.
   */
  isInDoubt(cluster: string): boolean {
    return Boolean(this.store.cluster(cluster)?.isProvisional || this.states.get(cluster)?.overruled);
  }

  /** Whether a key of the cluster may run here. If this worker's versions are not announced there, it sweeps first. */
  async admits(cluster: string): Promise<boolean> {
    const state = this.states.get(cluster);
    if (!state) return false;
    state.admittedAt = performance.now();
    // The epoch or the registration may have changed while the periodic sync was passing the cluster over.
    if (state.isStale) state.announced = 0;
    const { changes } = state;
    if (state.announced < changes) await this.loop.syncs.syncNow(cluster);
    return state.announced >= changes && !this.isInDoubt(cluster);
  }

  /** Admits no key of the cluster until it has been swept again. That sweep gives the tickets that are still due. */
  reconsider(cluster: string): void {
    const state = this.states.get(cluster);
    if (state) state.changes++;
    this.loop.syncs.syncWithin(cluster, 0);
  }

  /** Whether another cluster's run may write to this one. That needs no epoch there, so no watcher either. */
  async admitsWrites(cluster: string): Promise<boolean> {
    const state = this.states.get(cluster);
    if (state?.isStale || state?.overruled) await this.loop.syncs.syncNow(cluster);
    return !this.isInDoubt(cluster);
  }

  isActiveIn(id: string): boolean {
    if (!this.loop.hasWatcher || isLone(this.runtime.fleet)) return true;
    const [cluster, state] = [this.store.cluster(id), this.states.get(id)];
    if (!cluster || !state) return false;
    // An outdated version of this worker's would hold back the resync for the new one.
    return (
      performance.now() - state.admittedAt < ACTIVE_MS || this.versionsIn(cluster).join() !== state.versions
    );
  }

  async tryStart(): Promise<boolean> {
    if (this.loop.problem || this.runtime.fleet.unready()) return false;
    const isSettling = this.store.clusters.some(({ isProvisional }) => isProvisional);
    if (isSettling && performance.now() < (this.settledBy ??= performance.now() + SETTLING_MS)) return false;
    const { syncs } = this.loop;
    if (isLone(this.runtime.fleet)) await syncs.syncNow(this.store.clusters[0]!.id);
    else syncs.request(this.unswept());
    if (this.loop.unready()) return false;
    this.hasStarted = true;
    this.markStarted();
    return true;
  }

  onHeartbeat({ wasDisrupted, workerLeft }: MembershipChanges, mayHaveLostData: boolean): void {
    if (wasDisrupted || workerLeft) this.departures++;
    if (mayHaveLostData) for (const state of this.states.values()) state.changes++;
  }

  onMemberChange({ before, after }: MemberChange, touched: string[]): void {
    if (!after) this.states.delete(before!.id);
    for (const state of touched.map((id) => this.stateOf(id))) {
      state.changes++;
      state.fleetChanges++;
    }
  }

  onFunctionsChange(): void {
    for (const state of this.states.values()) state.changes++;
  }

  onMessage(text: string): void {
    this.take(parseTicket(text));
  }

  async sync(id: string): Promise<number | undefined> {
    const [cluster, state] = [this.store.cluster(id), this.states.get(id)];
    if (!cluster || !state) return undefined;
    return this.sweep(cluster, state).finally(() => (state.sweptAt = performance.now()));
  }

  private async sweep(cluster: StoredCluster, state: SweepState): Promise<number | undefined> {
    const { loop, index } = this;
    const { id } = cluster;
    const { changes, fleetChanges } = state;
    // If the fleet has changed twice since the last sweep, the version may be as before although a run saw the state in
    // between. Announcing a throwaway version once forces a resync.
    const throwaway = fleetChanges > 1 && state.epoch ? '.passing' : '';
    await index.prepare(cluster);
    const versions = this.versionsIn(cluster);
    const lanes = cluster.controllers.map(({ controller }, i) => ({
      controller: controller.name,
      version: versions[i]! + throwaway,
    }));
    const request = { lanes, worker: loop.id, workers: loop.live('workers') };
    const { epoch, nextInMs, wantsResync, tickets, isOverruled } = await cluster.sweep(request);
    if (wantsResync) loop.wakeUp(id);
    if (state.epoch && state.epoch !== epoch) loop.suspectDataLoss();
    state.epoch = epoch;
    state.versions = versions.join();
    state.announced = epoch ? changes : 0;
    state.fleetChanges -= fleetChanges;
    state.overruled = isOverruled
      ? (state.overruled ?? { since: performance.now(), isLogged: false })
      : undefined;
    this.warnIfBehind(cluster.name, state);
    for (const [controller, list] of tickets) this.take({ cluster: id, controller, list });
    // A dequeue notes this worker as idle, so that a lone cluster's changes go to all workers in turn. A fleet's are
    // spread by its clusters.
    if (epoch && tickets.length === 0 && isLone(this.runtime.fleet)) {
      for (const { controller } of lanes) this.take({ cluster: id, controller, list: 'backlog' });
    }
    if (throwaway) return 0;
    if (isOverruled) return Math.min(nextInMs ?? RECHECK_MS, RECHECK_MS);
    if (this.isActiveIn(id)) return nextInMs;
    // The watchers' periodic sync might come too late for what this sweep has found or caused.
    if ((nextInMs ?? Infinity) < PERIOD_MS) loop.wakeUp(id);
    return undefined;
  }

  /** In the order of the cluster's controllers. */
  private versionsIn(cluster: StoredCluster): string[] {
    const known = this.index.in(cluster);
    return cluster.controllers.map(
      (loaded) => this.loop.versions.ofRuns(cluster, loaded) + peersSuffix(loaded.controller, known),
    );
  }

  private unswept(): string[] {
    return [...this.states].flatMap(([id, { sweptAt }]) => (sweptAt === undefined ? id : []));
  }

  private stateOf(id: string): SweepState {
    if (!this.states.has(id)) this.states.set(id, new SweepState());
    return this.states.get(id)!;
  }

  private warnIfBehind(cluster: string, { overruled }: SweepState): void {
    if (!overruled || overruled.isLogged || performance.now() - overruled.since < BEHIND_MS) return;
    overruled.isLogged = true;
    this.runtime.log.warn(
      { cluster },
      "The cluster's registration has changed, and this worker runs nothing there until it hears from the hub",
    );
  }
}
