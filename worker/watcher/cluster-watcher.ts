import type { Logger } from '../../infra/telemetry/log.ts';
import { isLone } from '../model/cluster.ts';
import type { Runtime } from '../model/runtime.ts';
import type { Versions } from '../model/versions.ts';
import { resyncAssignment, type WatcherMembers } from '../store/membership/assignments.ts';
import type { Heartbeat } from '../store/membership/membership.ts';
import { redisProblem } from '../store/script.ts';
import type { StoredCluster } from '../store/store.ts';
import type { SyncScheduler } from '../store/sync-scheduler.ts';
import { DutyHolder } from './duty-holder.ts';
import { Identity } from './identity.ts';
import { Intake, type Neighbours } from './intake.ts';
import type { Gates } from './post.ts';
import type { RecentObjects } from './recent-objects.ts';

const HOUR_MS = 3_600_000;
const RETRY_MS = 1000;
/** Lets the streams that change together cause one visit. */
const STIR_MS = 20;
/** A ticket is first repeated after this long. By then a sweep also sees what its run has left. */
const FOLLOW_UP_MS = 1000;
/** How often a watcher that is ready looks whether a stream has got stuck. */
const RECHECK_MS = 1000;

/** What a watcher's clusters share. */
export interface Station {
  runtime: Runtime;
  resyncPeriod: number;
  heartbeat: Heartbeat;
  syncs: SyncScheduler;
  versions: Versions;
  gates: Gates;
  neighbours: Neighbours;
  recent: RecentObjects;
  /** A cluster has lost its data or come back, and others may share its shard. */
  alarm(): void;
  /** This watcher has begun to leave data in a cluster. */
  joined(): void;
}

/** What the duties read of a cluster. */
function outlineOf({ namespaces, labels, controllers }: StoredCluster): string {
  return JSON.stringify([namespaces, labels, controllers.map(({ controller }) => controller.name)]);
}

/** One watcher's part in one cluster: it stays on the roster, and does the duties that fall to it. */
export class ClusterWatcher {
  /** Why the cluster is not being watched. Only a cluster that is alone is asked. */
  unready: string | undefined = 'starting';
  private readonly log: Logger;
  private readonly identity: Identity;
  /** The last resync of each controller that the other watchers were told of. */
  private readonly told = new Map<string, string>();
  private duties: DutyHolder;
  private epoch: string | undefined;
  private failed = false;
  private tidiedAt = -Infinity;
  private checkedAt = -Infinity;

  constructor(
    private readonly station: Station,
    private cluster: StoredCluster,
  ) {
    this.log = station.runtime.log.child({ cluster: cluster.name });
    this.identity = new Identity(cluster.client);
    this.duties = this.dutiesIn(cluster);
  }

  /** Resolves to the milliseconds until the next visit is needed, if one is. */
  async visit(cluster: StoredCluster): Promise<number | undefined> {
    try {
      await this.follow(cluster);
      const nextInMs = await this.look();
      if (this.failed) this.station.alarm();
      this.failed = false;
      return Number.isFinite(nextInMs) ? nextInMs : undefined;
    } catch (error) {
      const { problem } = this.station.heartbeat;
      this.unready = redisProblem(error, this.failed ? this.unready : problem, this.log);
      this.failed = true;
      // When a heartbeat is answered again, every cluster is visited.
      return problem ? undefined : RETRY_MS;
    }
  }

  /** Call it once no visit is under way. */
  async stop(): Promise<void> {
    await this.duties.giveUp();
    await this.cluster.assignments.leave(this.station.heartbeat.id).catch(() => {});
  }

  private dutiesIn(cluster: StoredCluster): DutyHolder {
    const { runtime, resyncPeriod, heartbeat, syncs, versions, gates, recent } = this.station;
    const intake = new Intake(this.station.neighbours);
    return new DutyHolder(
      heartbeat.id,
      {
        cluster,
        log: this.log,
        metrics: runtime.metrics,
        resyncPeriod,
        recent,
        gates,
        fleet: isLone(runtime.fleet) ? undefined : { identity: this.identity, intake },
        followUp() {
          syncs.syncWithin(cluster.id, FOLLOW_UP_MS);
        },
        stir() {
          syncs.syncWithin(cluster.id, STIR_MS);
          heartbeat.wakeUp(cluster.id);
        },
      },
      (loaded) => versions.ofRuns(cluster, loaded),
    );
  }

  /** Streams that stay are resumed from their checkpoints. */
  private async follow(cluster: StoredCluster): Promise<void> {
    const isReshaped = cluster !== this.cluster && outlineOf(cluster) !== outlineOf(this.cluster);
    this.cluster = cluster;
    if (!isReshaped) return;
    await this.duties.giveUp();
    this.duties = this.dutiesIn(cluster);
  }

  private async look(): Promise<number> {
    const { heartbeat, runtime } = this.station;
    const { name, controllers } = this.cluster;
    const roster = await this.attend();
    await this.duties.settle(roster);
    this.passOnResyncs(roster);
    for (const [state, count] of Object.entries(this.duties.countStreams())) {
      runtime.metrics.streams.set({ cluster: name, state }, count);
    }
    const swept = await this.cluster.sweep({
      lanes: controllers.map(({ controller }) => ({ controller: controller.name })),
      workers: heartbeat.live('workers'),
    });
    const isClosing = await this.clearUnwanted(roster);
    if (this.unready !== undefined || performance.now() - this.checkedAt > RECHECK_MS) {
      this.unready = isLone(runtime.fleet) ? await this.awaitedStream() : undefined;
      this.checkedAt = performance.now();
    }
    if (swept.wantsResync) return 0;
    const waits = [
      roster.nextInMs,
      swept.nextInMs,
      this.duties.changesInMs,
      isClosing ? RETRY_MS : undefined,
    ];
    return Math.min(...waits.map((ms) => ms ?? Infinity));
  }

  private async attend(): Promise<WatcherMembers> {
    const { cluster, station } = this;
    const { heartbeat, versions, resyncPeriod } = station;
    const roster = await cluster.assignments.join(heartbeat.id, {
      abilities: this.duties.abilities(),
      namespaces: cluster.namespaces,
      watchers: heartbeat.live('watchers'),
      resyncs: {
        periodMs: resyncPeriod,
        versions: cluster.controllers.map((loaded) => [
          loaded.controller.name,
          versions.ofRuns(cluster, loaded),
        ]),
      },
    });
    if (roster.change) heartbeat.wakeUp(cluster.id);
    if (roster.change === 'joined') station.joined();
    if (roster.epoch !== this.epoch) {
      if (this.epoch) {
        this.log.warn('a new epoch has begun: relisting, and running every key');
        station.alarm();
      }
      this.epoch = roster.epoch;
      this.unready = 'listing';
      this.told.clear();
    }
    return roster;
  }

  private passOnResyncs({ resyncs }: WatcherMembers): void {
    for (const [controller, number] of resyncs) {
      if (this.duties.nudge(controller) || this.told.get(controller) === number) continue;
      this.told.set(controller, number);
      this.station.heartbeat.wakeUp(this.cluster.id);
    }
  }

  /** Clears the lanes that no live watcher has a use for. True while a cleared lane has runs left. */
  private async clearUnwanted({ watchers }: WatcherMembers): Promise<boolean> {
    const { findings, workqueue, controllers } = this.cluster;
    const isUnwanted = (duty: string): boolean =>
      ![...watchers.values()].some((abilities) => duty in abilities);
    if (performance.now() - this.tidiedAt > HOUR_MS) {
      const publishers = controllers.flatMap(({ controller }) =>
        controller.findings ? controller.name : [],
      );
      await findings.forgetUnused(publishers, 24 * HOUR_MS);
      this.tidiedAt = performance.now();
    }
    // Each time, since another controller can still enqueue a key there.
    const disabled = this.station.runtime.controllers
      .filter((loaded) => !controllers.includes(loaded))
      .map(({ controller }) => controller.name)
      .filter((controller) => isUnwanted(resyncAssignment(controller)));
    return disabled.length > 0 && workqueue.closeLanes(disabled);
  }

  /** Ready while each stream is synced and advances, under whichever watcher, or is refused: the others work without it. */
  private async awaitedStream(): Promise<string | undefined> {
    const { streamIds } = this.duties;
    const states = await this.cluster.mirror.states(streamIds);
    const waiting = states.findIndex(({ synced, problem, refused }) => (!synced || problem) && !refused);
    return waiting < 0
      ? undefined
      : states[waiting]!.problem || `listing ${streamIds[waiting]} in ${this.cluster.name}`;
  }
}
