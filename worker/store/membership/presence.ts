import type { Logger } from '../../../infra/telemetry/log.ts';
import { LOCK_MS, WATCHER_LIFE_MS } from '../constants.ts';
import type { Keyspace } from '../keyspace.ts';
import { isLayoutRefusal } from '../script.ts';
import { redisProblem } from '../store.ts';
import { uniqueToken } from '../workqueue/scheduling.ts';
import { beatOnBoard, type BoardState, leaveBoard, type Living, type ProcessRole } from './board.ts';

export interface News {
  /** Anything may have happened in any cluster: Redis lost data or was away, or this process was taken for dead. */
  upset: boolean;
  /** A watcher has gone, and left its duties. */
  watcherLeft: boolean;
  workerLeft: boolean;
  /** Clusters that a process has asked the watchers to look at. */
  notices: string[];
}

/** One process on the board, where a single heartbeat stands for all of its clusters. */
export class Presence {
  readonly id = uniqueToken();
  /** Why the board did not answer last time. */
  problem: string | undefined = 'connecting to Redis';
  /** The board was in another layout when it last answered. */
  isForeign = false;
  private readonly board: Keyspace;
  private readonly role: ProcessRole;
  private readonly log: Logger;
  private readonly notices = new Set<string>();
  private state: BoardState | undefined;
  private askedAt = -Infinity;

  constructor(board: Keyspace, role: ProcessRole, log: Logger) {
    this.board = board;
    this.role = role;
    this.log = log;
  }

  /** An old answer is none: a process that has started since then would pass for dead. */
  living(role: 'watchers' | 'workers'): Living {
    const isFresh = performance.now() - this.askedAt < WATCHER_LIFE_MS;
    return isFresh && this.state?.isComplete ? this.state[role] : undefined;
  }

  /** Asks the watchers, with the next beat, to look at a cluster. */
  notify(cluster: string): void {
    this.notices.add(cluster);
  }

  async beat(): Promise<News> {
    const { role, id, state: before } = this;
    const notices = [...this.notices];
    this.notices.clear();
    const askedAt = performance.now();
    const [lifeMs, since] = role === 'watcher' ? [WATCHER_LIFE_MS, before?.time] : [LOCK_MS];
    try {
      const state = await beatOnBoard(this.board, { role, id, lifeMs, since, notices });
      const upset = this.problem !== undefined || state.isNew || state.epoch !== before?.epoch;
      const watcherLeft = before?.watchers.some((watcher) => !state.watchers.includes(watcher)) ?? false;
      const workerLeft = before?.workers.some((worker) => !state.workers.includes(worker)) ?? false;
      [this.state, this.askedAt, this.problem] = [state, askedAt, undefined];
      this.isForeign = false;
      return { upset, watcherLeft, workerLeft, notices: state.notices };
    } catch (error) {
      for (const cluster of notices) this.notify(cluster);
      this.problem = redisProblem(error, this.problem, this.log);
      this.isForeign ||= isLayoutRefusal(this.problem);
      return { upset: false, watcherLeft: false, workerLeft: false, notices: [] };
    }
  }

  async leave(): Promise<void> {
    if (this.notices.size > 0 && !this.problem) await this.beat();
    if (!this.problem) await leaveBoard(this.board, this.role, this.id).catch(() => {});
  }
}
