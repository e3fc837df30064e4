// Every controller of the installation: a worker's own, and those that the watchers have published. Pools may load
// different functions, yet a run can enqueue the keys of any controller, and shares a status with any of its kind.
import { type Coverage, coverageOf, mismatchesIn } from '../model/coverage.ts';
import { loadedControllers } from '../model/functions.ts';
import { actingAs, isObserverLane } from '../model/observers.ts';
import { type KnownController, outlineOf } from '../model/outline.ts';
import type { Runtime } from '../model/runtime.ts';
import type { Mismatch } from '../store/membership/workers.ts';
import type { Store, StoredCluster } from '../store/store.ts';

export class ControllerIndex {
  /** The last that was read. It is kept when the watchers go, so that no controller vanishes while they restart. */
  private published: Coverage[] = [];
  private revision = '';
  /** What the live watchers have published. Undefined while one of them has yet to publish. */
  private live: Coverage[] | undefined;
  private byCluster = new WeakMap<StoredCluster, ReadonlyMap<string, KnownController>>();
  private readonly refreshedFor = new WeakSet<StoredCluster>();
  private found: Mismatch[] | undefined;
  private reading: Promise<unknown> = Promise.resolve();
  private nextRead: Promise<void> | undefined;

  constructor(
    private readonly runtime: Runtime,
    private readonly store: Store,
  ) {}

  /** Resolves at the end of a read that began no earlier than this call. Throws if Redis fails. */
  refresh(): Promise<void> {
    if (this.nextRead) return this.nextRead;
    this.nextRead = this.reading.then(() => {
      this.nextRead = undefined;
      return this.read();
    });
    this.reading = this.nextRead.catch(() => {});
    return this.nextRead;
  }

  /** Call it before a run. It asks Redis only for a cluster that is new to this worker or has changed. */
  async prepare(cluster: StoredCluster): Promise<void> {
    if (this.refreshedFor.has(cluster)) return;
    await this.refresh().catch((error: unknown) => {
      // The Redis node with the coverage may be down while the cluster's is up, and then the last copy has to do.
      if (this.published.length === 0) throw error;
    });
    this.refreshedFor.add(cluster);
  }

  /** By name. A worker's own definition of a controller wins over the watchers'. */
  in(cluster: StoredCluster): ReadonlyMap<string, KnownController> {
    const cached = this.byCluster.get(cluster);
    if (cached) return cached;
    const known = new Map<string, KnownController>();
    const enabled = new Set(this.published.flatMap(({ clusters }) => clusters[cluster.id]?.enabled ?? []));
    for (const { outline } of this.published.flatMap(({ controllers }) => controllers)) {
      known.set(outline.name, { ...outline, enabled: enabled.has(outline.name) });
    }
    for (const loaded of [...loadedControllers(this.runtime), ...cluster.controllers]) {
      const outline = outlineOf(loaded.controller);
      known.set(outline.name, { ...outline, enabled: cluster.controllers.includes(loaded) });
    }
    for (const name of known.keys()) if (isObserverLane(name)) known.delete(name);
    this.byCluster.set(cluster, known);
    return known;
  }

  /** The controllers as they would be if the candidates that observe the cluster were promoted. */
  forObserverIn(cluster: StoredCluster): ReadonlyMap<string, KnownController> {
    const known = new Map(this.in(cluster));
    for (const { controller } of cluster.controllers.filter((each) => isObserverLane(each.controller.name))) {
      const outline = outlineOf(actingAs(controller));
      known.set(outline.name, { ...outline, enabled: true });
    }
    return known;
  }

  /** False if it is certain that no live watcher has the controller enabled in the cluster. */
  mayBeWatched(cluster: string, controller: string): boolean {
    return this.live?.some(({ clusters }) => clusters[cluster]?.enabled.includes(controller)) ?? true;
  }

  /** How this worker differed from the watchers at the last read. */
  mismatches(): Mismatch[] {
    if (this.found || !this.live) return this.found ?? [];
    const own = coverageOf(loadedControllers(this.runtime), this.store.clusters);
    const byProblem = new Map<string, string[]>();
    for (const cluster of Object.keys(own.clusters)) {
      for (const problem of mismatchesIn(cluster, own, this.live)) {
        if (!byProblem.has(problem)) byProblem.set(problem, []);
        byProblem.get(problem)!.push(cluster);
      }
    }
    return (this.found = [...byProblem].map(([problem, clusters]) => ({ problem, clusters })));
  }

  /** Call it when a member or a deployed function has changed. */
  followFleet(): void {
    this.found = undefined;
  }

  private async read(): Promise<void> {
    const { watchers, published, revision, documents } = await this.store.membership.readCoverage(
      this.revision,
    );
    if (documents.length > 0) {
      this.published = documents.map((json) => JSON.parse(json) as Coverage);
      this.revision = revision;
      this.byCluster = new WeakMap();
      const inImages = this.published
        .flatMap(({ controllers }) => controllers)
        .filter((each) => !each.deployedAs);
      this.runtime.deployed?.reserve([...new Set(inImages.map(({ outline }) => outline.name))].sort());
    }
    const live = published < watchers ? undefined : watchers > 0 ? this.published : [];
    if (live !== this.live) this.found = undefined;
    this.live = live;
  }
}
