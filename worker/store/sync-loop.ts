// The maintenance loop of a watcher or a worker. It keeps up the process's heartbeat, follows the fleet, and has its
// handler sync each cluster: on request, periodically, and whenever Redis may have lost data.
//
//   heartbeat ──> onHeartbeat ──> request the syncs that the reply calls for ──> periodic sync ──> pause
//
// The pause is long, and ends early when there is a wake-up to send or a message says that there is one to read. Only a
// watcher with peers, or without an inbox, keeps it short.
//
// The calls of `sync` and `onLeft` for one cluster never overlap. The heartbeat is withdrawn after `onStop`, since the
// other processes take over this one's work as soon as it has gone.
import { isLone, type Member, type MemberChange } from '../model/cluster.ts';
import type { Runtime } from '../model/runtime.ts';
import { uniqueToken } from '../model/token.ts';
import { Versions } from '../model/versions.ts';
import { EVERY_CLUSTER, LOCK_MS, WATCHER_LIFE_MS } from './constants.ts';
import { Inbox } from './membership/inbox.ts';
import type { HeartbeatReply, LiveIds, LiveProcesses, ProcessRole } from './membership/membership.ts';
import { isLayoutRefusal, redisProblem } from './script.ts';
import type { Store } from './store.ts';
import { SyncScheduler } from './sync-scheduler.ts';

/** The pause between heartbeats, and how long one counts. */
const SLOW = { beatMs: 1000, lifeMs: LOCK_MS };
const FAST = { beatMs: 150, lifeMs: WATCHER_LIFE_MS };
/** The pause while starting or after a failure. */
const RETRY_MS = 100;
/** The least time from one heartbeat to the next, which lets wake-ups gather. */
const REST_MS = 20;
/** After a loss of data each cluster reports it in turn. This keeps each of those from having all synced again. */
const SUSPICION_REST_MS = 1000;
const SYNC_RETRY_MS = 1000;

/** What has happened between two heartbeats. */
export interface MembershipChanges {
  /** Anything may have happened in any cluster: Redis lost data or was away, or this process was taken for dead. */
  wasDisrupted: boolean;
  watcherLeft: boolean;
  workerLeft: boolean;
  /** Another watcher's inbox has closed, or is open again. */
  connectionChanged: boolean;
}

/** Only `sync` may throw. */
export interface SyncHandler {
  /** Resolves to the milliseconds until the cluster next needs a sync, if it does. A sync that throws is retried. */
  sync(cluster: string): Promise<number | undefined>;
  /** Whether this process does a part of the cluster's work. Only then is the cluster's periodic sync frequent. */
  isActiveIn(cluster: string): boolean;
  /** Called after each heartbeat until it resolves to true. Until then there is no `onHeartbeat` or periodic sync. */
  tryStart?(): Promise<boolean>;
  /** Called after failed heartbeats too. `mayHaveLostData` follows a disruption, a failed sync or `suspectDataLoss`. */
  onHeartbeat(changes: MembershipChanges, mayHaveLostData: boolean): void;
  /** `touched` are the members in which a controller's version may have changed. They are about to be synced. */
  onMemberChange(change: MemberChange, touched: string[]): void;
  /** Called when the deployed functions have changed. Every cluster is about to be synced. */
  onFunctionsChange(): void;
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
  private readonly subscriptions: ((() => void) | undefined)[];
  private readonly running: Promise<void>;
  private last: HeartbeatReply | undefined;
  private askedAt = -Infinity;
  private syncedAllAt = -Infinity;
  private suspectsDataLoss = false;
  private isStopping = false;
  /** The next heartbeat is not to wait for the end of the pause. */
  private isHurried = false;
  private pausing: { timer: NodeJS.Timeout; end: () => void } | undefined;

  constructor(
    private readonly role: ProcessRole,
    private readonly runtime: Runtime,
    private readonly store: Store,
    private readonly handler: SyncHandler,
  ) {
    this.versions = new Versions(runtime);
    const onMessage = (text: string): void => (text ? handler.onMessage?.(text) : this.beatSoon());
    this.inbox = new Inbox(store.redis, runtime.redis.prefix, this.id, onMessage);
    store.redis.on('ready', () => this.beatSoon()).on('close', () => this.beatSoon());
    // A node of a Redis Cluster has gone, and its shard may fail over without any heartbeat failing.
    store.redis.on('-node', () => this.suspectDataLoss());
    for (const { id } of runtime.fleet.members()) this.syncs.add(id);
    this.subscriptions = [
      runtime.fleet.subscribe((change) => this.follow(change)),
      runtime.deployed?.subscribe(() => {
        handler.onFunctionsChange();
        if (!this.problem) this.syncs.requestAll();
      }),
    ];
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
    const isFresh = performance.now() - this.askedAt < (role === 'watchers' ? WATCHER_LIFE_MS : LOCK_MS);
    return isFresh && this.last?.isComplete ? this.last[role] : undefined;
  }

  /** How a watcher stood at the last heartbeat that was answered. */
  standingOf(watcher: string): 'alive' | 'disconnected' | 'unknown' {
    if (this.last?.disconnected.includes(watcher)) return 'disconnected';
    return watcher === this.id || this.last?.watchers.includes(watcher) ? 'alive' : 'unknown';
  }

  /** Whether any watcher was alive at the last heartbeat that was answered. */
  get hasWatcher(): boolean {
    return Boolean(this.last?.watchers.length);
  }

  /** Asks the other watchers to sync a cluster. */
  wakeUp(cluster: string): void {
    this.wakeUps.add(cluster);
    this.beatSoon();
  }

  /** Call it when a cluster's epoch has changed. Others may share its Redis shard, so all are synced. */
  suspectDataLoss(): void {
    if (!this.suspectsDataLoss) this.beatSoon();
    this.suspectsDataLoss = true;
  }

  async stop(): Promise<void> {
    this.isStopping = true;
    this.pausing?.end();
    for (const unsubscribe of this.subscriptions) unsubscribe?.();
    for (const cluster of this.clustersToHandOver()) this.wakeUps.add(cluster);
    await Promise.all([this.running, this.syncs.close()]);
    await Promise.all([...this.leaving.values()].map(async (member) => this.handler.onLeft?.(member)));
    await this.handler.onStop?.();
    this.versions.close();
    if (!this.problem)
      await this.store.membership.leave(this.role, this.id, [...this.wakeUps]).catch(() => {});
    await this.inbox.close();
  }

  /** Those in which this process may hold an assignment, or be the only one to know of a deadline. */
  private clustersToHandOver(): string[] {
    if (this.role === 'watcher') return [EVERY_CLUSTER];
    const ids = this.runtime.fleet.members().map(({ id }) => id);
    return [...this.syncs.pending(), ...ids.filter((id) => this.handler.isActiveIn(id))];
  }

  private async run(): Promise<void> {
    let isStarting = this.handler.tryStart !== undefined;
    await this.store.whenConnected();
    while (!this.isStopping) {
      const { beatMs, lifeMs } = this.pace();
      const changes = await this.beat(lifeMs);
      if (this.isStopping) return;
      if (isStarting) isStarting = !(await this.handler.tryStart!());
      else this.followHeartbeat(changes);
      if (isStarting || this.problem) await this.pause(RETRY_MS);
      else await this.pause(Math.min(beatMs, this.pace().beatMs, this.last!.firstEndInMs + 1));
    }
  }

  /** A watcher's peers must soon notice if it hangs, and one without an inbox must ask for its wake-ups. */
  private pace(): typeof SLOW {
    const { role, last } = this;
    return role === 'worker' || (last?.isSubscribed && last.watchers.length === 1) ? SLOW : FAST;
  }

  private async pause(ms: number): Promise<void> {
    if (this.isStopping) return;
    const restMs = Math.max(0, this.askedAt + REST_MS - performance.now());
    await new Promise<void>(
      (end) => (this.pausing = { timer: setTimeout(end, this.isHurried ? restMs : ms), end }),
    );
    clearTimeout(this.pausing!.timer);
    this.pausing = undefined;
  }

  private beatSoon(): void {
    if (this.isHurried) return;
    this.isHurried = true;
    if (!this.pausing) return;
    clearTimeout(this.pausing.timer);
    this.pausing.timer = setTimeout(
      this.pausing.end,
      Math.max(0, this.askedAt + REST_MS - performance.now()),
    );
  }

  private followHeartbeat(changes: MembershipChanges): void {
    const { handler, syncs } = this;
    const now = performance.now();
    const isSuspicious = this.suspectsDataLoss && now - this.syncedAllAt >= SUSPICION_REST_MS;
    const mayHaveLostData = changes.wasDisrupted || isSuspicious;
    if (mayHaveLostData) [this.suspectsDataLoss, this.syncedAllAt] = [false, now];
    handler.onHeartbeat(changes, mayHaveLostData);
    const wakeUps = this.problem ? [] : this.last!.wakeUps;
    if (mayHaveLostData || changes.connectionChanged || wakeUps.includes(EVERY_CLUSTER)) syncs.requestAll();
    else syncs.request(wakeUps);
    syncs.periodicSync((cluster) => handler.isActiveIn(cluster));
  }

  /** Never rejects. A failure sets `problem`, and the next success reports a disruption. */
  private async beat(lifeMs: number): Promise<MembershipChanges> {
    const { role, id, last, inbox } = this;
    inbox.maintain();
    const hasInbox = inbox.channel !== undefined;
    const request = { role, id, lifeMs, hasInbox, since: last?.time, wakeUps: [...this.wakeUps] };
    this.wakeUps.clear();
    this.isHurried = false;
    const askedAt = performance.now();
    try {
      const reply = await this.store.membership.beat(request);
      const wasDisrupted = this.problem !== undefined || reply.isNew || reply.epoch !== last?.epoch;
      const watcherLeft = last?.watchers.some((watcher) => !reply.watchers.includes(watcher)) ?? false;
      const workerLeft = last?.workers.some((worker) => !reply.workers.includes(worker)) ?? false;
      const connectionChanged = reply.watchers.some(
        (watcher) => reply.disconnected.includes(watcher) !== (last?.disconnected.includes(watcher) ?? false),
      );
      [this.last, this.askedAt, this.problem] = [reply, askedAt, undefined];
      this.isOtherLayout = false;
      return { wasDisrupted, watcherLeft, workerLeft, connectionChanged };
    } catch (error) {
      for (const cluster of request.wakeUps) this.wakeUps.add(cluster);
      this.problem = redisProblem(error, this.problem, this.runtime.log);
      this.isOtherLayout ||= isLayoutRefusal(this.problem);
      return { wasDisrupted: false, watcherLeft: false, workerLeft: false, connectionChanged: false };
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
      if (!fleet.member(id) || this.isStopping) return void this.syncs.remove(id);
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
