// The maintenance loop of a watcher or a worker. It keeps up the process's heartbeat, follows the fleet, and has its
// handler sync each cluster: on request, periodically, and whenever Redis may have lost data.
//
//   heartbeat ──> onHeartbeat ──> request the syncs that the reply calls for ──> periodic sync ──> pause
//
// The calls of `sync` and `onLeft` for one cluster never overlap. The heartbeat is withdrawn after `onStop`, since the
// other processes take over this one's work as soon as it has gone.
import { pause } from '../../infra/primitives/waiting.ts';
import { isLone, type Member, type MemberChange } from '../model/cluster.ts';
import type { Runtime } from '../model/runtime.ts';
import { uniqueToken } from '../model/token.ts';
import { Versions } from '../model/versions.ts';
import { LOCK_MS, WATCHER_LIFE_MS } from './constants.ts';
import { Inbox } from './membership/inbox.ts';
import type { HeartbeatReply, LiveIds, LiveProcesses, ProcessRole } from './membership/membership.ts';
import { isLayoutRefusal, redisProblem } from './script.ts';
import type { Store } from './store.ts';
import { SyncScheduler } from './sync-scheduler.ts';

/** The pause between heartbeats, the pause while starting or after a failure, and how long a heartbeat counts. */
const TIMINGS = {
  watcher: { beatMs: 150, retryMs: 150, lifeMs: WATCHER_LIFE_MS },
  worker: { beatMs: 500, retryMs: 100, lifeMs: LOCK_MS },
};
const SYNC_RETRY_MS = 1000;

/** What has happened between two heartbeats. */
export interface MembershipChanges {
  /** Anything may have happened in any cluster: Redis lost data or was away, or this process was taken for dead. */
  wasDisrupted: boolean;
  watcherLeft: boolean;
  workerLeft: boolean;
}

/** Only `sync` may throw. */
export interface SyncHandler {
  /** Resolves to the milliseconds until the cluster next needs a sync, if it does. A sync that throws is retried. */
  sync(cluster: string): Promise<number | undefined>;
  /** Called after each heartbeat until it resolves to true. Until then there is no `onHeartbeat` or periodic sync. */
  tryStart?(): Promise<boolean>;
  /** Called after failed heartbeats too. `mayHaveLostData` follows a disruption, a failed sync or `suspectDataLoss`. */
  onHeartbeat(changes: MembershipChanges, mayHaveLostData: boolean): void;
  /** `touched` are the members in which a controller's version may have changed. They are about to be synced. */
  onMemberChange(change: MemberChange, touched: string[]): void;
  /** Takes what a script has published to this process's inbox. */
  onMessage?(text: string): void;
  /** Called after a member has left. If it is back already, its next sync waits for this. */
  onLeft?(member: Member): Promise<void>;
  /** Called after the last sync, while the process still counts as alive. */
  onStop?(): Promise<void>;
}

/** It starts as it is made, and calls the handler no earlier than the next microtask. */
export class SyncLoop {
  /** This process's id in the membership. */
  readonly id = uniqueToken();
  readonly syncs = new SyncScheduler((cluster) => this.sync(cluster));
  readonly versions: Versions;
  readonly inbox: Inbox;
  /** Why the last heartbeat failed. */
  problem: string | undefined = 'connecting to Redis';
  /** Redis held data of another layout when it last answered. */
  isOtherLayout = false;
  /** Why the last sync of a cluster failed. */
  private readonly syncProblems = new Map<string, string>();
  /** The members for which `onLeft` has yet to end. */
  private readonly leaving = new Map<string, Member>();
  private readonly wakeUps = new Set<string>();
  private readonly stopping = new AbortController();
  private readonly unsubscribe: () => void;
  private readonly running: Promise<void>;
  private last: HeartbeatReply | undefined;
  private askedAt = -Infinity;
  private suspectsDataLoss = false;

  constructor(
    private readonly role: ProcessRole,
    private readonly runtime: Runtime,
    private readonly store: Store,
    private readonly handler: SyncHandler,
  ) {
    this.versions = new Versions(runtime);
    this.inbox = new Inbox(runtime.redis, runtime.log, this.id, (text) => handler.onMessage?.(text));
    for (const { id } of runtime.fleet.members()) this.syncs.add(id);
    this.unsubscribe = runtime.fleet.subscribe((change) => this.follow(change));
    this.running = this.run();
  }

  /** A cluster whose sync fails makes the process unready only if it has no other cluster to serve. */
  unready(): string | undefined {
    const { fleet } = this.runtime;
    const lone = isLone(fleet) ? fleet.members()[0] : undefined;
    return this.problem ?? fleet.unready() ?? (lone && this.syncProblems.get(lone.id));
  }

  /** Undefined if the last reply is old, since a process that has started after it would be taken for dead. */
  live(role: keyof LiveProcesses): LiveIds {
    const isFresh = performance.now() - this.askedAt < WATCHER_LIFE_MS;
    return isFresh && this.last?.isComplete ? this.last[role] : undefined;
  }

  /** Asks the watchers, with the next heartbeat, to sync a cluster. */
  wakeUp(cluster: string): void {
    this.wakeUps.add(cluster);
  }

  /** Call it when a cluster's epoch has changed. Others may share its Redis shard, so all are synced. */
  suspectDataLoss(): void {
    this.suspectsDataLoss = true;
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    this.unsubscribe();
    await Promise.all([this.running, this.syncs.close()]);
    await Promise.all([...this.leaving.values()].map(async (member) => this.handler.onLeft?.(member)));
    await this.handler.onStop?.();
    this.versions.close();
    if (this.wakeUps.size > 0 && !this.problem) await this.beat();
    if (!this.problem) await this.store.membership.leave(this.role, this.id).catch(() => {});
    await this.inbox.close();
  }

  private async run(): Promise<void> {
    const { beatMs, retryMs } = TIMINGS[this.role];
    const { signal } = this.stopping;
    let isStarting = this.handler.tryStart !== undefined;
    await this.store.whenConnected();
    while (!signal.aborted) {
      const changes = await this.beat();
      if (signal.aborted) return;
      if (isStarting) {
        isStarting = !(await this.handler.tryStart!());
      } else {
        const mayHaveLostData = changes.wasDisrupted || this.suspectsDataLoss;
        this.suspectsDataLoss = false;
        this.handler.onHeartbeat(changes, mayHaveLostData);
        // A watcher that has left has freed its assignments, and may have been the only one to know of a deadline.
        if (mayHaveLostData || changes.watcherLeft) this.syncs.requestAll();
        else if (!this.problem) this.syncs.request(this.last!.wakeUps);
        this.syncs.periodicSync(beatMs);
      }
      await pause(isStarting || this.problem ? retryMs : beatMs, signal);
    }
  }

  /** Never rejects. A failure sets `problem`, and the next success reports a disruption. */
  private async beat(): Promise<MembershipChanges> {
    const { role, id, last } = this;
    const since = role === 'watcher' ? last?.time : undefined;
    const request = { role, id, lifeMs: TIMINGS[role].lifeMs, since, wakeUps: [...this.wakeUps] };
    this.wakeUps.clear();
    const askedAt = performance.now();
    try {
      const reply = await this.store.membership.beat(request);
      const wasDisrupted = this.problem !== undefined || reply.isNew || reply.epoch !== last?.epoch;
      const watcherLeft = last?.watchers.some((watcher) => !reply.watchers.includes(watcher)) ?? false;
      const workerLeft = last?.workers.some((worker) => !reply.workers.includes(worker)) ?? false;
      [this.last, this.askedAt, this.problem] = [reply, askedAt, undefined];
      this.isOtherLayout = false;
      return { wasDisrupted, watcherLeft, workerLeft };
    } catch (error) {
      for (const cluster of request.wakeUps) this.wakeUp(cluster);
      this.problem = redisProblem(error, this.problem, this.runtime.log);
      this.isOtherLayout ||= isLayoutRefusal(this.problem);
      return { wasDisrupted: false, watcherLeft: false, workerLeft: false };
    }
  }

  private follow(change: MemberChange): void {
    const touched = this.versions.touchedBy(change);
    for (const id of touched) this.syncs.add(id);
    this.handler.onMemberChange(change, touched);
    if (change.after) {
      this.syncs.add(change.after.id);
    } else {
      this.leaving.set(change.before!.id, change.before!);
      void this.syncs.syncNow(change.before!.id);
    }
    if (!this.problem) this.syncs.request(touched);
  }

  private async sync(id: string): Promise<number | undefined> {
    const { fleet, log } = this.runtime;
    if (this.leaving.has(id)) {
      await this.handler.onLeft?.(this.leaving.get(id)!);
      this.leaving.delete(id);
      this.syncProblems.delete(id);
      if (!fleet.member(id) || this.stopping.signal.aborted) return void this.syncs.remove(id);
    }
    try {
      const nextInMs = await this.handler.sync(id);
      // The cluster's shard is back, and may have come back without its data.
      if (this.syncProblems.delete(id)) this.suspectDataLoss();
      return nextInMs;
    } catch (error) {
      const previous = this.syncProblems.get(id) ?? this.problem;
      this.syncProblems.set(
        id,
        redisProblem(error, previous, log.child({ cluster: fleet.member(id)?.name })),
      );
      // Every cluster is synced anyway once a heartbeat is answered again.
      return this.problem ? undefined : SYNC_RETRY_MS;
    }
  }
}
