// Decides when one controller's jobs start in this worker. `limit` run at once, and a free slot goes to the cluster with
// the fewest. A run is quick at first, then slow, then stalled.
//
// Only a quick run holds a slot, so that runs which hang cannot hold up the rest. Every run holds a place:
//
//                    in a namespace        in a cluster          in the worker
//   regular places   the cluster's limit   twice that            four times `limit`
//   spare places     one                   the cluster's limit   `limit`
//
// Spare places are for namespaces with no run. When they are full too, such a namespace preempts a stalled run in one.
//
// All clusters share the queues, so a job that waits behind its own cluster's, or behind slow neighbours, is parked: the
// queue moves on to the jobs of others, and in time sends this one again elsewhere. A cluster has few tickets, so the
// jobs of a namespace in which every run has stalled are deferred, which frees theirs.
import { settlesWithin, WaitGroup } from '../../infra/primitives/waiting.ts';
import { type QueueName, QUEUES } from '../store/jobs.ts';

/** A run that takes longer than this stops counting against other namespaces and clusters. */
const SLOW_MS = 1000;
/** A run that takes longer than this may never end, so others no longer wait for it. */
const STALLED_MS = 3000;
/** A namespace whose run was preempted stays out of the spare places for this long, doubling each time. */
const PENALTY_MS = 30_000;
/** The most tasks that are parked of each queue. */
const MAX_PARKED = 1000;
/** Every so many starts, a bulk job goes before the express ones. */
const BULK_TURN = 4;
/** The part of the slots that is kept for clusters with no run. */
const RESERVE = 1 / 8;

/**
 * While an express run is younger than this, it has the event loop almost to itself: the backlog runs of each
 * cluster start one by one, and so do all runs of another cluster that has more waiting than it may run.
 */
const PRIORITY_MS = 50;
const SPACING_MS = 10;
/** For this long after an express run, such a cluster still spaces out its starts, since more changes may follow. */
const COOLDOWN_MS = 1000;
const COOLDOWN_SPACING_MS = 5;
/** The longest wait of a quarantined run for the others, or of those for it, so a long run cannot stop the worker. */
const QUARANTINE_MS = 1000;

/** A ticket, as the slots see it. */
interface SlotTask {
  /** A task whose id is already waiting is dropped. */
  id: string;
  cluster: string;
  namespace: string;
  express: boolean;
  backlog: boolean;
  /** Never rejects. */
  run(): Promise<void>;
  /** Has `run` end soon. A task without it is never preempted. */
  preempt?: (() => void) | undefined;
  /** Called in place of `run` while its namespace is stalled, to free its ticket for another. Never rejects. */
  defer(): Promise<void>;
  /** Called when it ends after stalling, since its namespace's deferred tasks may now run. Never rejects. */
  resume(): Promise<void>;
  /** Called in place of `run` when the worker stops. Never rejects. */
  giveBack(): Promise<void>;
}

/** How many runs a cluster may have at once, or undefined if it shares the worker with no other. */
export type ClusterLimit = (cluster: string) => number | undefined;

interface WaitingTask {
  task: SlotTask;
  /** Lets the queue fetch another job. */
  makeRoom: () => void;
}

interface RunningTask {
  task: SlotTask;
  isStalled: boolean;
  isPreempted: boolean;
}

const namespaceId = ({ cluster, namespace }: SlotTask): string => `${cluster} ${namespace}`;

/** Frees `wanted` of the places after the first `regular`. Older runs stay, so long runs do not displace each other. */
function preemptAmong(active: Set<RunningTask>, regular: number, wanted: number): void {
  if (wanted === 0) return;
  const spare = [...active].slice(regular).filter(({ task, isStalled }) => isStalled && task.preempt);
  let freed = spare.filter(({ isPreempted }) => isPreempted).length;
  for (const run of spare) {
    if (run.isPreempted || freed++ >= wanted) continue;
    run.isPreempted = true;
    run.task.preempt!();
  }
}

class NamespaceCounts extends Map<string, number> {
  of(name: string): number {
    return this.get(name) ?? 0;
  }

  add(name: string, amount: number): void {
    if (this.of(name) + amount === 0) this.delete(name);
    else this.set(name, this.of(name) + amount);
  }
}

/** One cluster's tasks. */
class ClusterTasks {
  readonly express = new Map<string, WaitingTask>();
  readonly bulk = new Map<string, WaitingTask>();
  /** Oldest first. */
  readonly active = new Set<RunningTask>();
  readonly running = new NamespaceCounts();
  readonly slow = new NamespaceCounts();
  readonly stalled = new NamespaceCounts();
  /** The runs that are not slow. */
  quick = 0;
  prioritized = 0;
  /** The number of its latest start among all starts. */
  turn = 0;
  startedAt = -Infinity;
  backlogStartedAt = -Infinity;

  get total(): number {
    return this.active.size;
  }

  get waiting(): number {
    return this.express.size + this.bulk.size;
  }
}

export class Slots {
  private readonly byCluster = new Map<string, ClusterTasks>();
  private readonly waiting = { express: 0, bulk: 0 };
  private readonly work = new WaitGroup();
  /** Oldest first. */
  private readonly active = new Set<RunningTask>();
  /** By `namespaceId`. */
  private readonly penalties = new Map<string, { ms: number; until: number }>();
  private quick = 0;
  private prioritized = 0;
  private lastChange: { cluster: string; at: number } | undefined;
  private timer: NodeJS.Timeout | undefined;
  private started = 0;
  private closed = false;

  constructor(
    private readonly limit: number,
    private readonly limitOf: ClusterLimit = () => undefined,
  ) {}

  get idle(): boolean {
    return this.work.isIdle;
  }

  /** Resolves when the task has ended, turned slow or been parked. */
  submit(task: SlotTask): Promise<void> {
    if (this.closed) return this.work.add(task.giveBack());
    const queue = task.express ? 'express' : 'bulk';
    const tasks = this.byCluster.get(task.cluster) ?? new ClusterTasks();
    this.byCluster.set(task.cluster, tasks);
    if (tasks[queue].has(task.id)) return Promise.resolve();
    return new Promise((makeRoom) => {
      tasks[queue].set(task.id, { task, makeRoom });
      this.waiting[queue]++;
      this.dispatch();
      if (!tasks[queue].has(task.id)) return;
      if (this.waiting[queue] > MAX_PARKED + this.limit) this.dropOne(queue);
      if (this.parks(task.cluster, tasks, queue)) makeRoom();
    });
  }

  /** Starts what can start. Call it when a cluster's limit has changed. */
  dispatch(): void {
    while (this.quick < this.limit) {
      const [first, second]: [QueueName, QueueName] =
        this.started % BULK_TURN === 0 ? ['bulk', 'express'] : ['express', 'bulk'];
      if (!this.startNext(first) && !this.startNext(second)) return this.unblock();
    }
  }

  /** Drops a cluster's waiting tasks. Their tickets are sent again if they are still good. */
  forget(cluster: string): void {
    const tasks = this.byCluster.get(cluster);
    if (!tasks) return;
    for (const { makeRoom } of this.empty(tasks)) makeRoom();
    this.dropIfEmpty(cluster, tasks);
  }

  /** Gives back what has not started, and resolves when the rest has ended. */
  async close(): Promise<void> {
    this.closed = true;
    clearTimeout(this.timer);
    for (const { task, makeRoom } of [...this.byCluster.values()].flatMap((tasks) => this.empty(tasks))) {
      void this.work.add(task.giveBack()).then(makeRoom);
    }
    await this.work.wait();
  }

  /** Whether a waiting task lets the queue move on. With too many parked it does not, unless its cluster is stuck. */
  private parks(cluster: string, tasks: ClusterTasks, queue: QueueName): boolean {
    const allowed = this.limitOf(cluster);
    if (allowed === undefined) return false;
    if (allowed === 0 || tasks.slow.size > 0) return true;
    return this.waiting[queue] <= MAX_PARKED && (tasks[queue].size > 1 || this.hasItsShare(tasks, allowed));
  }

  private dropOne(queue: QueueName): void {
    const [cluster, tasks] = [...this.byCluster].reduce((a, b) =>
      b[1][queue].size > a[1][queue].size ? b : a,
    );
    const [oldest] = tasks[queue].values();
    this.dequeue(tasks, queue, oldest!).makeRoom();
    this.dropIfEmpty(cluster, tasks);
  }

  private dequeue(tasks: ClusterTasks, queue: QueueName, waiter: WaitingTask): WaitingTask {
    tasks[queue].delete(waiter.task.id);
    this.waiting[queue]--;
    return waiter;
  }

  private empty(tasks: ClusterTasks): WaitingTask[] {
    return QUEUES.flatMap((queue) =>
      [...tasks[queue].values()].map((one) => this.dequeue(tasks, queue, one)),
    );
  }

  /** Whether the regular places of the cluster, or of the worker, are all taken. */
  private isFull(tasks: ClusterTasks, allowed: number): boolean {
    return tasks.total >= 2 * allowed || this.active.size >= 4 * this.limit;
  }

  private startNext(queue: QueueName): boolean {
    let best: { tasks: ClusterTasks; waiter: WaitingTask } | undefined;
    for (const [cluster, tasks] of this.byCluster) {
      if (tasks[queue].size === 0) continue;
      if (best && (tasks.total - best.tasks.total || tasks.turn - best.tasks.turn) >= 0) continue;
      const waiter = this.nextOf(cluster, tasks, queue);
      if (waiter) best = { tasks, waiter };
    }
    if (!best) return false;
    void this.work.add(this.start(best.tasks, this.dequeue(best.tasks, queue, best.waiter)));
    return true;
  }

  /** The least time between two starts of a cluster that has more waiting than it may run. */
  private spacingOf(cluster: string, tasks: ClusterTasks, now: number): number {
    if (this.prioritized > tasks.prioritized) return SPACING_MS;
    const { lastChange } = this;
    return lastChange && lastChange.cluster !== cluster && now - lastChange.at < COOLDOWN_MS
      ? COOLDOWN_SPACING_MS
      : 0;
  }

  /** Without the reserve, two busy clusters would fill the worker, and a third's change would wait for a slot. */
  private hasItsShare(tasks: ClusterTasks, allowed: number): boolean {
    const reserve = Math.floor(this.limit * RESERVE);
    const isOneOfSeveral = tasks.quick > 0 && tasks.quick < this.quick;
    return tasks.quick >= allowed || (reserve > 0 && isOneOfSeveral && this.quick >= this.limit - reserve);
  }

  private dispatchIn(ms: number): void {
    this.timer ??= setTimeout(() => {
      this.timer = undefined;
      this.dispatch();
    }, Math.ceil(ms));
  }

  private nextOf(cluster: string, tasks: ClusterTasks, queue: QueueName): WaitingTask | undefined {
    const allowed = this.limitOf(cluster) ?? this.limit;
    if (allowed > 0 && this.hasItsShare(tasks, allowed)) return undefined;
    const now = performance.now();
    const wait = tasks.waiting > allowed ? tasks.startedAt + this.spacingOf(cluster, tasks, now) - now : 0;
    if (wait > 0) {
      this.dispatchIn(wait);
      return undefined;
    }
    const backlogWaits = this.prioritized > 0 && now - tasks.backlogStartedAt < SPACING_MS;
    const isFull = this.isFull(tasks, allowed);
    const hasSpare = tasks.total < 3 * allowed && this.active.size < 5 * this.limit;
    for (const waiter of tasks[queue].values()) {
      const { task } = waiter;
      if (task.backlog && backlogWaits) continue;
      const running = tasks.running.of(task.namespace);
      if (isFull ? hasSpare && running === 0 && !this.isPenalized(task) : running < allowed) return waiter;
      if (isFull || tasks.slow.has(task.namespace)) waiter.makeRoom();
    }
    return undefined;
  }

  private isPenalized(task: SlotTask): boolean {
    return this.penalties.size > 0 && (this.penalties.get(namespaceId(task))?.until ?? 0) > performance.now();
  }

  /** Deals with the tasks that stalled runs keep from starting: it defers them, or frees places for them. */
  private unblock(): void {
    if (this.active.size === this.quick) return;
    let wantedOfWorker = 0;
    for (const [cluster, tasks] of this.byCluster) {
      const allowed = this.limitOf(cluster) ?? this.limit;
      if (tasks.waiting === 0 || allowed === 0) continue;
      const isFull = this.isFull(tasks, allowed);
      if (!isFull && tasks.stalled.size === 0) continue;
      const withoutRun = new Set<string>();
      for (const queue of QUEUES) {
        for (const waiter of tasks[queue].values()) {
          const { namespace } = waiter.task;
          const running = tasks.running.of(namespace);
          if (running > tasks.stalled.of(namespace) || (!isFull && running < allowed)) continue;
          if (running === 0 && !this.isPenalized(waiter.task)) {
            withoutRun.add(namespace);
          } else {
            void this.work.add(this.dequeue(tasks, queue, waiter).task.defer());
            waiter.makeRoom();
          }
        }
      }
      if (tasks.total >= 3 * allowed) preemptAmong(tasks.active, 2 * allowed, withoutRun.size);
      else wantedOfWorker += withoutRun.size;
      this.dropIfEmpty(cluster, tasks);
    }
    if (this.active.size >= 5 * this.limit) preemptAmong(this.active, 4 * this.limit, wantedOfWorker);
  }

  private async start(tasks: ClusterTasks, { task, makeRoom }: WaitingTask): Promise<void> {
    const count = (quick: number, slow: number): void => {
      this.quick += quick;
      tasks.quick += quick;
      tasks.running.add(task.namespace, quick + slow);
      if (slow !== 0) tasks.slow.add(task.namespace, slow);
    };
    let isSlow = false;
    const run: RunningTask = { task, isStalled: false, isPreempted: false };
    let timer = setTimeout(() => {
      isSlow = true;
      count(-1, 1);
      makeRoom();
      this.dispatch();
      timer = setTimeout(() => {
        run.isStalled = true;
        tasks.stalled.add(task.namespace, 1);
        this.dispatch();
      }, STALLED_MS - SLOW_MS);
    }, SLOW_MS);
    count(1, 0);
    this.active.add(run);
    tasks.active.add(run);
    tasks.turn = ++this.started;
    tasks.startedAt = performance.now();
    if (task.backlog) tasks.backlogStartedAt = tasks.startedAt;

    const running = task.run();
    // A cluster that floods gets no priority, or two such clusters would slow each other down.
    const isCrowded = this.limitOf(task.cluster) !== undefined && tasks.waiting > this.limit;
    if (task.express && !isCrowded) {
      this.lastChange = { cluster: task.cluster, at: tasks.startedAt };
      void this.prioritize(tasks, running);
    }
    await running;

    clearTimeout(timer);
    if (isSlow) count(0, -1);
    else count(-1, 0);
    this.finish(tasks, run);
    makeRoom();
    this.dispatch();
    this.dropIfEmpty(task.cluster, tasks);
  }

  private finish(tasks: ClusterTasks, run: RunningTask): void {
    const { task, isStalled, isPreempted } = run;
    this.active.delete(run);
    tasks.active.delete(run);
    if (isStalled) tasks.stalled.add(task.namespace, -1);
    if (isPreempted) {
      const ms = 2 * (this.penalties.get(namespaceId(task))?.ms ?? PENALTY_MS / 2);
      this.penalties.set(namespaceId(task), { ms, until: performance.now() + ms });
    } else if (isStalled) {
      void this.work.add(task.resume());
    }
    if (this.active.size === 0 && this.penalties.size > 0) this.penalties.clear();
  }

  private async prioritize(tasks: ClusterTasks, run: Promise<void>): Promise<void> {
    this.prioritized++;
    tasks.prioritized++;
    await settlesWithin(run, PRIORITY_MS);
    this.prioritized--;
    tasks.prioritized--;
    this.dispatch();
  }

  private dropIfEmpty(cluster: string, tasks: ClusterTasks): void {
    if (tasks.total + tasks.waiting === 0) this.byCluster.delete(cluster);
  }
}

/** Runs a key that may be killing workers with nothing else in the process, so that it takes no other key along. */
export class Quarantine {
  private readonly running = new WaitGroup();
  private occupied: Promise<unknown> | undefined;

  async admit(alone: boolean, run: () => Promise<void>): Promise<void> {
    while (this.occupied) await this.occupied;
    if (!alone) return this.running.add(run());

    let running!: Promise<void>;
    this.occupied = (async () => {
      await settlesWithin(this.running.wait(), QUARANTINE_MS);
      running = run();
      await settlesWithin(running, QUARANTINE_MS);
      this.occupied = undefined;
    })();
    await this.occupied;
    await running;
  }
}
