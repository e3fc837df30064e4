// One watcher's part in one cluster. Each sync renews its place among the cluster's watchers, acquires the assignments
// that fall to it and gives up the others, and sweeps the workqueue. A stream's assignment runs a `Reflector`, and a
// controller's a `Resyncer` and a `ScheduleTimer`. An assignment is released only after its work has ended.
//
// The watchers of a lone cluster divide its assignments. In a fleet they divide the clusters, and a watcher only stands
// by in those of the others: it has its place there, but awaits no deadline and syncs when it is woken.
import { digest } from '../../infra/primitives/digest.ts';
import { type Stream, streamsOf } from '../model/catalog.ts';
import { isLone } from '../model/cluster.ts';
import { scheduleTriggers } from '../sdk/declarations.ts';
import {
  type Abilities,
  type Assignment,
  type ClusterWatchers,
  holderOf,
  resyncAssignment,
} from '../store/membership/assignments.ts';
import { SupersededError } from '../store/script.ts';
import type { StoredCluster } from '../store/store.ts';
import type { WatcherDeps } from './deps.ts';
import { QuotaKeeper } from './quota-keeper.ts';
import { Reflector, type StreamHealth } from './reflector.ts';
import { Resyncer } from './resyncer.ts';
import { ScheduleTimer } from './schedule-timer.ts';

const HOUR_MS = 3_600_000;
/** How often a watcher looks again at a lane that is closing. */
const CLOSING_RECHECK_MS = 1000;
/** How often it looks again while it is unready, or cannot tell whether another watcher lives. */
const RECHECK_MS = 200;
/**
 * A new epoch may have lost the watchers' places, and the first to return would take every cluster for a moment. So
 * one that stood by leaves this long to the one that has the connection, and knows what has been changing.
 */
const STAND_BY_MS = 2000;
/** An ability that is no assignment. A watcher that has it asks that the cluster's assignments go to one watcher. */
const WHOLE_CLUSTER = '*';
/** The assignment to write the status of the deployed functions. */
const FUNCTION_STATUS = 'function-status';
/** After failing at a stream for this long, a watcher lets another try it for a while. */
const UNFIT_AFTER_MS = 5000;
const UNFIT_FOR_MS = 30_000;

/** It returns from `run` when its signal aborts, or the assignment is lost. */
interface AssignedWork {
  run(): Promise<unknown>;
  readonly health?: StreamHealth;
  wake?(): void;
  serve?(stream: Stream): Promise<void>;
}

interface HeldAssignment {
  token: string;
  work: AssignedWork;
  abort: AbortController;
  released: Promise<void>;
  failingSince?: number | undefined;
  /** The stream that Redis is known to have it serve. */
  served: Stream | undefined;
}

/** An assignment that this watcher can do. */
interface CandidateAssignment {
  /** A stream's shape, or a controller's code. Work that was started with another must start afresh. */
  basis: unknown;
  stream?: Stream;
  start(assignment: Assignment, signal: AbortSignal): AssignedWork;
  held?: HeldAssignment | undefined;
  unfitUntil?: number;
}

/**
 * The watcher that should hold an assignment: among those that can do it, a fit one if there is any, picked by
 * rendezvous hashing. Every watcher reaches the same answer, and one that joins or leaves moves only its own share.
 */
export function assignee(id: string, cluster: string, watchers: Map<string, Abilities>): string | undefined {
  const able = [...watchers].filter(([, abilities]) => id in abilities);
  if (able.length <= 1) return able[0]?.[0];
  const unit = able.some(([, abilities]) => WHOLE_CLUSTER in abilities) ? WHOLE_CLUSTER : id;
  const ranked = able.map(([watcher, abilities]) => ({
    watcher,
    rank: `${Number(abilities[id])}${digest([watcher, cluster, unit])}`,
  }));
  return ranked.reduce((best, next) => (next.rank > best.rank ? next : best)).watcher;
}

/** What reflectors and resyncers read of a cluster. When it changes they start afresh, from their checkpoints. */
function inputsOf({ namespaces, labels }: StoredCluster): string {
  return JSON.stringify([namespaces, labels]);
}

function hasSameControllers({ controllers: a }: Stream, { controllers: b }: Stream): boolean {
  return a.length === b.length && a.every((loaded) => b.includes(loaded));
}

async function release(candidates: CandidateAssignment[]): Promise<void> {
  const held = candidates.flatMap((candidate) => candidate.held ?? []);
  for (const { abort } of held) abort.abort();
  await Promise.all(held.map(({ released }) => released));
}

export class ClusterWatcher {
  /** Why the cluster is not being watched. Only a lone cluster is asked. */
  unready: string | undefined = 'starting';
  /** False while it only stands by. */
  isActive = true;
  private readonly candidates = new Map<string, CandidateAssignment>();
  /** The last resync of each controller that the other watchers were woken for. */
  private readonly announcedResyncs = new Map<string, string>();
  private readonly quota: QuotaKeeper;
  /** The deployed controllers that it has had here, until their lanes are closed. */
  private readonly deployedLanes = new Set<string>();
  private streamIds: string[] = [];
  private epoch: string | undefined;
  private standsByUntil = 0;
  private findingsPrunedAt = -Infinity;

  constructor(
    private readonly deps: WatcherDeps,
    private cluster: StoredCluster,
  ) {
    this.quota = new QuotaKeeper(deps, cluster);
    for (const [id, candidate] of this.defineCandidates()) this.candidates.set(id, candidate);
  }

  /** Resolves to the milliseconds until the next sync is needed, if one is. */
  async sync(cluster: StoredCluster): Promise<number | undefined> {
    const { loop, runtime } = this.deps;
    if (cluster !== this.cluster) await this.follow(cluster);
    await Promise.all([...this.candidates.values()].map((candidate) => this.serveControllers(candidate)));
    const peers = await this.join();
    if (performance.now() < this.standsByUntil) return this.standsByUntil - performance.now();
    // A watcher that seems to be dead keeps its place until its heartbeat has run out, so that no stream is retired for
    // a mere reconnect. But nothing falls to it.
    const alive = new Map([...peers.watchers].filter(([watcher]) => loop.standingOf(watcher) === 'alive'));
    const isMine = isLone(runtime.fleet) || assignee(WHOLE_CLUSTER, cluster.id, alive) === loop.id;
    if (!isMine) this.quota.forget();
    const retryInMs = isMine ? await this.quota.sync(cluster, peers.isOverQuota) : undefined;
    // An error is thrown only at the end, so that no acquisition is still on its way when all are released.
    const results = await Promise.allSettled(
      [...this.candidates].map(([id, candidate]) =>
        this.rebalance(id, candidate, peers.holders.get(id), alive),
      ),
    );
    for (const result of results) if (result.status === 'rejected') throw result.reason;
    this.isActive = isMine || [...this.candidates].some(([id, { held }]) => held || !peers.holders.has(id));
    this.wakeResyncers(peers);
    this.countStreams();
    const swept = await cluster.sweep({
      lanes: cluster.controllers.map(({ controller }) => ({ controller: controller.name })),
      workers: loop.live('workers'),
    });
    if (this.isActive) await this.pruneFindings();
    const isClosing = await this.closeDisabledLanes(peers);
    this.unready = isLone(runtime.fleet) ? await this.awaitedStream() : undefined;
    if (swept.wantsResync) return 0;
    const hasUnknownPeer = [...peers.watchers.keys()].some((id) => loop.standingOf(id) === 'unknown');
    const waits = [
      ...(this.isActive ? [swept.nextInMs, peers.resyncInMs] : []),
      this.unready !== undefined || hasUnknownPeer ? RECHECK_MS : undefined,
      this.fitnessChangesInMs(),
      retryInMs,
      isClosing ? CLOSING_RECHECK_MS : undefined,
    ];
    const nextInMs = Math.min(...waits.map((ms) => ms ?? Infinity));
    return Number.isFinite(nextInMs) ? nextInMs : undefined;
  }

  /** Call it once no sync is under way. */
  async stop(): Promise<void> {
    await release([...this.candidates.values()]);
    await this.cluster.assignments.leave(this.deps.loop.id).catch(() => {});
    this.deps.loop.wakeUp(this.cluster.id);
  }

  /** Takes a new snapshot, and ends only the work that it changes. */
  private async follow(cluster: StoredCluster): Promise<void> {
    const hasSameInputs = inputsOf(cluster) === inputsOf(this.cluster);
    this.cluster = cluster;
    const defined = this.defineCandidates();
    const ended = [...this.candidates].filter(
      ([id, { basis }]) => !hasSameInputs || basis !== defined.get(id)?.basis,
    );
    await release(ended.map(([, candidate]) => candidate));
    for (const [id] of ended) this.candidates.delete(id);
    for (const [id, candidate] of defined)
      this.candidates.set(id, Object.assign(this.candidates.get(id) ?? {}, candidate));
  }

  /** Tells a running reflector that its controllers have changed. After a failure the next sync does. */
  private async serveControllers({ held, stream }: CandidateAssignment): Promise<void> {
    if (!held || !stream || (held.served && hasSameControllers(held.served, stream))) return;
    held.served = undefined;
    try {
      await held.work.serve!(stream);
      held.served = stream;
    } catch (error) {
      if (!(error instanceof SupersededError)) throw error;
      held.abort.abort();
    }
  }

  private defineCandidates(): Map<string, CandidateAssignment> {
    const { deps, cluster } = this;
    const streams = streamsOf(cluster.catalog, cluster);
    this.streamIds = streams.map(({ id }) => id);
    const candidates = new Map<string, CandidateAssignment>();
    for (const stream of streams) {
      candidates.set(stream.id, {
        basis: stream.shape,
        stream,
        start: (assignment, signal) => new Reflector(deps, cluster, stream, assignment, signal, this.quota),
      });
    }
    for (const loaded of cluster.controllers) {
      const used = streams.filter((stream) => stream.controllers.includes(loaded));
      if (loaded.deployedAs) this.deployedLanes.add(loaded.controller.name);
      candidates.set(resyncAssignment(loaded.controller.name), {
        basis: loaded,
        start(assignment, signal) {
          const resyncer = new Resyncer(deps, cluster, loaded, used, assignment, signal);
          const hasTimer = deps.firesSchedules && scheduleTriggers(loaded.controller).length > 0;
          const timer = hasTimer
            ? new ScheduleTimer(deps, cluster, loaded.controller, assignment, signal)
            : undefined;
          return {
            // Watchers of every version agree on this assignment, so its holder also serves the controller's gauges.
            async run() {
              const { served } = deps.runtime.metrics.custom;
              const id = `${cluster.id} ${loaded.controller.name}`;
              served.set(id, assignment.token);
              await Promise.all([resyncer.run(), timer?.run()]);
              if (served.get(id) === assignment.token) served.delete(id);
            },
            wake: () => resyncer.wake(),
          };
        },
      });
    }
    const { deployed, fleet } = deps.runtime;
    if (deployed?.all.length && cluster.client === fleet.home.client) {
      candidates.set(FUNCTION_STATUS, {
        basis: deployed,
        start: (_assignment, signal) => ({
          async run() {
            const { FunctionStatusWriter } = await import('./function-status.ts');
            await new FunctionStatusWriter(deps.runtime, deps.workers, signal).run();
          },
        }),
      });
    }
    return candidates;
  }

  private async join(): Promise<ClusterWatchers> {
    const { cluster } = this;
    const { loop, cleanup, resyncPeriod, runtime } = this.deps;
    const abilities = Object.fromEntries(
      [...this.candidates].map(([id, candidate]) => [id, this.isFit(candidate)]),
    );
    if (!isLone(runtime.fleet)) abilities[WHOLE_CLUSTER] = true;
    const peers = await cluster.assignments.join(loop.id, {
      abilities,
      namespaces: cluster.namespaces,
      watchers: loop.live('watchers'),
      resyncs: {
        periodMs: resyncPeriod,
        versions: cluster.controllers.map((loaded) => [
          loaded.controller.name,
          loop.versions.ofRuns(cluster, loaded),
        ]),
      },
    });
    if (peers.change) loop.wakeUp(cluster.id);
    // From now on the cluster has data in Redis, which must be reserved.
    if (peers.change === 'joined') cleanup.request();
    if (peers.epoch !== this.epoch) {
      if (this.epoch) {
        runtime.log.warn(
          { cluster: cluster.name },
          'a new epoch has begun: relisting, and running every key',
        );
        loop.suspectDataLoss();
        if (!this.isActive) this.standsByUntil = performance.now() + STAND_BY_MS;
      }
      this.epoch = peers.epoch;
      this.quota.forget();
      this.unready = 'listing';
      this.announcedResyncs.clear();
    }
    return peers;
  }

  private isFit(candidate: CandidateAssignment): boolean {
    const now = performance.now();
    const { held } = candidate;
    if (held) held.failingSince = held.work.health === 'failing' ? (held.failingSince ?? now) : undefined;
    if (now - (held?.failingSince ?? now) >= UNFIT_AFTER_MS) candidate.unfitUntil = now + UNFIT_FOR_MS;
    return now >= (candidate.unfitUntil ?? 0);
  }

  /** When time alone will change what `isFit` says. */
  private fitnessChangesInMs(): number {
    const now = performance.now();
    return [...this.candidates.values()]
      .flatMap(({ held, unfitUntil = 0 }) => [(held?.failingSince ?? Infinity) + UNFIT_AFTER_MS, unfitUntil])
      .reduce((least, at) => (at > now ? Math.min(least, at - now) : least), Infinity);
  }

  /** Acquires an assignment if it falls to this watcher, and ends its work if it no longer does. `token` holds it now. */
  private async rebalance(
    id: string,
    candidate: CandidateAssignment,
    token: string | undefined,
    alive: Map<string, Abilities>,
  ): Promise<void> {
    const { cluster, deps } = this;
    const holder = token && holderOf(token);
    const isFree = !holder || deps.loop.standingOf(holder) === 'disconnected';
    const isMine = assignee(id, cluster.id, alive) === deps.loop.id;
    if (candidate.held) {
      // Handing over in the middle of a list would start it again.
      const yields = !isMine && candidate.held.work.health !== 'listing';
      if (token !== candidate.held.token || yields) candidate.held.abort.abort();
    } else if (isFree ? isMine : holder === deps.loop.id) {
      const assignment = await cluster.assignments.acquire(deps.loop.id, id, token);
      if (!assignment) return;
      const abort = new AbortController();
      const work = candidate.start(assignment, abort.signal);
      const released = work.run().then(async () => {
        await cluster.assignments.release(assignment).catch(() => {});
        candidate.held = undefined;
        deps.requestSync(cluster);
      });
      candidate.held = { token: assignment.token, work, abort, released, served: candidate.stream };
    }
  }

  /** If another watcher makes a resync that is due, the watchers are woken, once for each request. */
  private wakeResyncers({ resyncs }: ClusterWatchers): void {
    for (const [controller, number] of resyncs) {
      const resyncer = this.candidates.get(resyncAssignment(controller))?.held?.work;
      resyncer?.wake?.();
      if (resyncer || this.announcedResyncs.get(controller) === number) continue;
      this.announcedResyncs.set(controller, number);
      this.deps.loop.wakeUp(this.cluster.id);
    }
  }

  private countStreams(): void {
    const counts = { listing: 0, watching: 0, refused: 0, failing: 0 };
    for (const { held } of this.candidates.values()) if (held?.work.health) counts[held.work.health]++;
    const { streams } = this.deps.runtime.metrics;
    for (const [state, count] of Object.entries(counts)) {
      if (this.isActive) streams.set({ cluster: this.cluster.name, state }, count);
      else streams.remove({ cluster: this.cluster.name, state });
    }
  }

  private async pruneFindings(): Promise<void> {
    if (performance.now() - this.findingsPrunedAt <= HOUR_MS) return;
    const { findings, controllers } = this.cluster;
    const publishers = controllers.flatMap(({ controller }) => (controller.findings ? controller.name : []));
    await findings.forgetUnused(publishers, 24 * HOUR_MS);
    this.findingsPrunedAt = performance.now();
  }

  /**
   * Empties the lanes of controllers that no live watcher has enabled here. Each sync does, since another controller
   * can still enqueue a key there. True while such a lane has runs left.
   *
   * A deployed controller counts only if this watcher has seen it go, since it may have failed to load any other.
   */
  private async closeDisabledLanes({ watchers }: ClusterWatchers): Promise<boolean> {
    const disabled = [
      ...this.deps.runtime.controllers.map(({ controller }) => controller.name),
      ...this.deployedLanes,
    ]
      .filter((name) => !this.candidates.has(resyncAssignment(name)))
      .filter((name) => ![...watchers.values()].some((abilities) => resyncAssignment(name) in abilities));
    if (disabled.length > 0 && (await this.cluster.workqueue.closeLanes(disabled))) return true;
    for (const name of disabled) this.deployedLanes.delete(name);
    return false;
  }

  /** The watcher is ready while every stream is synced and advancing, whoever holds it. A refused one is ignored. */
  private async awaitedStream(): Promise<string | undefined> {
    const states = await this.cluster.mirror.states(this.streamIds);
    const waiting = states.findIndex(({ synced, problem, refused }) => (!synced || problem) && !refused);
    if (waiting < 0) return undefined;
    return states[waiting]!.problem || `listing ${this.streamIds[waiting]} in ${this.cluster.name}`;
  }
}
