// Which watchers and workers are alive. A process has one heartbeat, in the keyspace `fleet`, which stands for all of
// its clusters, so an idle cluster costs none. The heartbeats also carry wake-ups, by which any process asks the
// watchers to sync a cluster soon. A lost wake-up only delays that until the periodic sync.
import type { Logger } from '../../../infra/telemetry/log.ts';
import { uniqueToken } from '../../model/token.ts';
import { LOCK_MS, WATCHER_LIFE_MS } from '../constants.ts';
import type { Keyspace } from '../keyspace.ts';
import { isLayoutRefusal, redisProblem, script } from '../script.ts';

export type ProcessRole = 'watcher' | 'worker';

export interface LiveProcesses {
  watchers: string[];
  workers: string[];
}

/** The ids of the live processes of one role, or undefined while that cannot be told. */
export type LiveIds = readonly string[] | undefined;

export interface HeartbeatRequest {
  role: ProcessRole;
  id: string;
  lifeMs: number;
  /** The `time` of the last reply. Without it no wake-up is read. */
  since: number | undefined;
  /** Clusters that the watchers should sync. */
  wakeUps: string[];
}

export interface HeartbeatReply extends LiveProcesses {
  /** Changes when Redis may have lost writes. */
  epoch: string;
  time: number;
  /** The process was not counted as alive until now. */
  isNew: boolean;
  /** The epoch is old enough for every live process to have had a heartbeat in it. */
  isComplete: boolean;
  wakeUps: string[];
}

/** What has happened between two heartbeats. */
export interface MembershipChanges {
  /** Anything may have happened in any cluster: Redis lost data or was away, or this process was taken for dead. */
  wasDisrupted: boolean;
  /** A watcher has gone, and left its assignments. */
  watcherLeft: boolean;
  workerLeft: boolean;
  /** Clusters that a process has asked the watchers to sync. */
  wakeUps: string[];
}

export interface StoredCoverage {
  /** The live watchers, and how many of them have published. */
  watchers: number;
  published: number;
  /** Changes when `documents` would. */
  revision: string;
  /** Those of the live watchers, or else the last that were published. Empty if the caller has this revision. */
  documents: string[];
}

const scripts = {
  heartbeat: script<[string, number, 0 | 1, 0 | 1, string[], string[]]>('membership/heartbeat'),
  endHeartbeat: script('membership/end-heartbeat'),
  wakeUp: script('membership/wake-up'),
  live: script<string[]>('membership/live'),
  publishCoverage: script('membership/publish-coverage'),
  readCoverage: script<[number, number, string, string[]]>('membership/read-coverage'),
};

/** The form that ../lua/liveness.lua takes. */
export function liveArgument(ids: LiveIds): string {
  return ids ? ` ${ids.join(' ')} ` : '*';
}

function byRole(processes: string[]): LiveProcesses {
  const of = (role: ProcessRole): string[] =>
    processes.filter((entry) => entry.startsWith(role)).map((entry) => entry.slice(role.length + 1));
  return { watchers: of('watcher'), workers: of('worker') };
}

export class Membership {
  constructor(private readonly keyspace: Keyspace) {}

  /** The roles call this and `leave` through a `Heartbeat`. */
  async beat({ role, id, lifeMs, since, wakeUps }: HeartbeatRequest): Promise<HeartbeatReply> {
    const args = [`${role} ${id}`, lifeMs, uniqueToken(), since ?? '', wakeUps];
    const [epoch, time, isNew, isComplete, live, woken] = await scripts.heartbeat(this.keyspace, ...args);
    return { ...byRole(live), epoch, time, isNew: isNew === 1, isComplete: isComplete === 1, wakeUps: woken };
  }

  async leave(role: ProcessRole, id: string): Promise<void> {
    await scripts.endHeartbeat(this.keyspace, `${role} ${id}`);
  }

  /** Asks the watchers to sync a cluster soon. */
  async wakeUp(cluster: string): Promise<void> {
    await scripts.wakeUp(this.keyspace, cluster);
  }

  async live(): Promise<LiveProcesses> {
    return byRole(await scripts.live(this.keyspace));
  }

  /** Stores what a watcher follows, and removes what dead ones have left. */
  async publishCoverage(watcher: string, digest: string, json: string): Promise<void> {
    await scripts.publishCoverage(this.keyspace, watcher, digest, json);
  }

  async readCoverage(knownRevision = ''): Promise<StoredCoverage> {
    const [watchers, published, revision, documents] = await scripts.readCoverage(
      this.keyspace,
      knownRevision,
    );
    return { watchers, published, revision, documents };
  }
}

/** One process's heartbeat, and what it has learnt of the others by it. The role decides when to `beat`. */
export class Heartbeat {
  readonly id = uniqueToken();
  /** Why the last heartbeat failed. */
  problem: string | undefined = 'connecting to Redis';
  /** Redis held data of another layout when it last answered. */
  isOtherLayout = false;
  private readonly wakeUps = new Set<string>();
  private last: HeartbeatReply | undefined;
  private askedAt = -Infinity;

  constructor(
    private readonly membership: Membership,
    private readonly role: ProcessRole,
    private readonly log: Logger,
  ) {}

  /** Undefined if the last reply is old, since a process that has started after it would be taken for dead. */
  live(role: keyof LiveProcesses): LiveIds {
    const isFresh = performance.now() - this.askedAt < WATCHER_LIFE_MS;
    return isFresh && this.last?.isComplete ? this.last[role] : undefined;
  }

  /** Asks the watchers, with the next heartbeat, to sync a cluster. */
  wakeUp(cluster: string): void {
    this.wakeUps.add(cluster);
  }

  /** Never rejects. A failure sets `problem`, and the next success reports a disruption. */
  async beat(): Promise<MembershipChanges> {
    const { role, id, last } = this;
    const wakeUps = [...this.wakeUps];
    this.wakeUps.clear();
    const askedAt = performance.now();
    const [lifeMs, since] = role === 'watcher' ? [WATCHER_LIFE_MS, last?.time] : [LOCK_MS];
    try {
      const reply = await this.membership.beat({ role, id, lifeMs, since, wakeUps });
      const wasDisrupted = this.problem !== undefined || reply.isNew || reply.epoch !== last?.epoch;
      const watcherLeft = last?.watchers.some((watcher) => !reply.watchers.includes(watcher)) ?? false;
      const workerLeft = last?.workers.some((worker) => !reply.workers.includes(worker)) ?? false;
      [this.last, this.askedAt, this.problem] = [reply, askedAt, undefined];
      this.isOtherLayout = false;
      return { wasDisrupted, watcherLeft, workerLeft, wakeUps: reply.wakeUps };
    } catch (error) {
      for (const cluster of wakeUps) this.wakeUp(cluster);
      this.problem = redisProblem(error, this.problem, this.log);
      this.isOtherLayout ||= isLayoutRefusal(this.problem);
      return { wasDisrupted: false, watcherLeft: false, workerLeft: false, wakeUps: [] };
    }
  }

  /** Sends the wake-ups that are left, and tells the others that this process has gone. Never rejects. */
  async leave(): Promise<void> {
    if (this.wakeUps.size > 0 && !this.problem) await this.beat();
    if (!this.problem) await this.membership.leave(this.role, this.id).catch(() => {});
  }
}
