import { settlesWithin } from '../../infra/primitives/waiting.ts';

/** A run that takes longer than this stops counting against other namespaces and clusters. */
const SLOW_MS = 1000;
/** A run that takes longer than this may never end, so others no longer wait for it. */
const STALLED_MS = 3000;
/** A namespace whose run was preempted stays out of the spare places for this long, doubling each time. */
const PENALTY_MS = 30_000;
/** Of each queue. */
const MAX_PARKED = 1000;
/** Every so many starts, a bulk job goes before the express ones. */
const BULK_TURN = 4;
/** The part of the slots that is kept for clusters with no run. */
const RESERVE = 1 / 8;

/**
 * While an express run is younger than this, it has the event loop almost to itself: the backlog runs of each
 * cluster start one by one, and so do all runs of another cluster that has more waiting than it may run.
 */
const RIGHT_OF_WAY_MS = 50;
const SPACING_MS = 10;
/** A change is on its way for longer than it runs, so after one such a cluster keeps a slower pace for a while. */
const COURTESY_MS = 1000;
const COURTESY_SPACING_MS = 5;

export interface Task {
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
export type Allowance = (cluster: string) => number | undefined;

type Queue = 'express' | 'bulk';

interface Waiter {
  task: Task;
  /** Lets the queue fetch another job. */
  makeRoom: () => void;
}

interface Occupant {
  task: Task;
  isStalled: boolean;
  isPreempted: boolean;
}

const namespaceId = ({ cluster, namespace }: Task): string => `${cluster} ${namespace}`;

/** Frees `wanted` of the places after the first `regular`. Older runs stay, so long runs do not displace each other. */
function preemptAmong(occupants: Set<Occupant>, regular: number, wanted: number): void {
  if (wanted === 0) return;
  const spare = [...occupants].slice(regular).filter(({ task, isStalled }) => isStalled && task.preempt);
  let freed = spare.filter(({ isPreempted }) => isPreempted).length;
  for (const occupant of spare) {
    if (occupant.isPreempted || freed++ >= wanted) continue;
    occupant.isPreempted = true;
    occupant.task.preempt!();
  }
}

class Tally extends Map<string, number> {
  of(name: string): number {
    return this.get(name) ?? 0;
  }

  add(name: string, amount: number): void {
    if (this.of(name) + amount === 0) this.delete(name);
    else this.set(name, this.of(name) + amount);
  }
}

/** One cluster's tasks. */
class Line {
  readonly express = new Map<string, Waiter>();
  readonly bulk = new Map<string, Waiter>();
  /** Oldest first. */
  readonly occupants = new Set<Occupant>();
  /** By namespace. */
  readonly running = new Tally();
  readonly slow = new Tally();
  readonly stalled = new Tally();
  quick = 0;
  withRightOfWay = 0;
  /** The number of its latest start among all starts. */
  turn = 0;
  startedAt = -Infinity;
  backlogStartedAt = -Infinity;

  get total(): number {
    return this.occupants.size;
  }

  get waiting(): number {
    return this.express.size + this.bulk.size;
  }
}

/**
 * Decides when one controller's jobs start in this worker. `limit` run at once, and a free slot goes to the cluster
 * with the fewest. So that runs which hang cannot hold up the rest, slow ones count only against their namespace (the
 * cluster's allowance), their cluster (twice that) and the worker (four times `limit`).
 *
 * Beyond those regular places, a cluster has one more allowance of spare ones and the worker one more `limit`. They
 * are for namespaces with no run. When they are full too, such a namespace preempts a stalled run in one of them.
 *
 * All clusters share the queues, so a job that waits behind its own cluster's, or behind slow neighbours, is parked:
 * the queue moves on to the jobs of others, and in time offers this one again elsewhere. A cluster has few tickets,
 * so the jobs of a namespace in which every run has stalled are deferred.
 */
export class Slots {
  private readonly lines = new Map<string, Line>();
  private readonly waiting = { express: 0, bulk: 0 };
  private readonly work = new Set<Promise<void>>();
  /** Oldest first. */
  private readonly occupants = new Set<Occupant>();
  /** By `namespaceId`. */
  private readonly penalties = new Map<string, { ms: number; until: number }>();
  private quick = 0;
  private withRightOfWay = 0;
  private lastChange: { cluster: string; at: number } | undefined;
  private alarm: NodeJS.Timeout | undefined;
  private started = 0;
  private closed = false;

  constructor(
    private readonly limit: number,
    private readonly allowance: Allowance = () => undefined,
  ) {}

  get idle(): boolean {
    return this.work.size === 0;
  }

  /** Resolves when the task has ended, turned slow or been parked. */
  submit(task: Task): Promise<void> {
    if (this.closed) return this.track(task.giveBack());
    const queue = task.express ? 'express' : 'bulk';
    const line = this.lines.get(task.cluster) ?? new Line();
    this.lines.set(task.cluster, line);
    if (line[queue].has(task.id)) return Promise.resolve();
    return new Promise((makeRoom) => {
      line[queue].set(task.id, { task, makeRoom });
      this.waiting[queue]++;
      this.pump();
      if (!line[queue].has(task.id)) return;
      if (this.waiting[queue] > MAX_PARKED + this.limit) this.dropOne(queue);
      if (this.parks(task.cluster, line, queue)) makeRoom();
    });
  }

  /** Starts what can start. Call it when an allowance has changed. */
  pump(): void {
    while (this.quick < this.limit) {
      const [first, second]: [Queue, Queue] =
        this.started % BULK_TURN === 0 ? ['bulk', 'express'] : ['express', 'bulk'];
      if (!this.startNext(first) && !this.startNext(second)) return this.unblock();
    }
  }

  /** Drops a cluster's waiting tasks. Their tickets are offered again if they are still good. */
  forget(cluster: string): void {
    const line = this.lines.get(cluster);
    if (!line) return;
    for (const { makeRoom } of this.empty(line)) makeRoom();
    this.tidy(cluster, line);
  }

  /** Gives back what has not started, and resolves when the rest has ended. */
  async close(): Promise<void> {
    this.closed = true;
    clearTimeout(this.alarm);
    for (const { task, makeRoom } of [...this.lines.values()].flatMap((line) => this.empty(line))) {
      void this.track(task.giveBack()).then(makeRoom);
    }
    while (!this.idle) await Promise.all(this.work);
  }

  /** With too many parked, jobs keep their places and the queue waits, unless their cluster is stuck. */
  private parks(cluster: string, line: Line, queue: Queue): boolean {
    const allowed = this.allowance(cluster);
    if (allowed === undefined) return false;
    if (allowed === 0 || line.slow.size > 0) return true;
    return this.waiting[queue] <= MAX_PARKED && (line[queue].size > 1 || this.hasItsShare(line, allowed));
  }

  private dropOne(queue: Queue): void {
    const [cluster, line] = [...this.lines].reduce((a, b) => (b[1][queue].size > a[1][queue].size ? b : a));
    const [oldest] = line[queue].values();
    line[queue].delete(oldest!.task.id);
    this.waiting[queue]--;
    oldest!.makeRoom();
    this.tidy(cluster, line);
  }

  private empty(line: Line): Waiter[] {
    return (['express', 'bulk'] as const).flatMap((queue) => {
      const waiters = [...line[queue].values()];
      this.waiting[queue] -= waiters.length;
      line[queue].clear();
      return waiters;
    });
  }

  private startNext(queue: Queue): boolean {
    let best: { line: Line; waiter: Waiter } | undefined;
    for (const [cluster, line] of this.lines) {
      if (line[queue].size === 0) continue;
      if (best && (line.total - best.line.total || line.turn - best.line.turn) >= 0) continue;
      const waiter = this.nextOf(cluster, line, queue);
      if (waiter) best = { line, waiter };
    }
    if (!best) return false;
    best.line[queue].delete(best.waiter.task.id);
    this.waiting[queue]--;
    void this.track(this.start(best.line, best.waiter));
    return true;
  }

  /** The least time between two starts of a cluster that has more waiting than it may run. */
  private spacingOf(cluster: string, line: Line, now: number): number {
    if (this.withRightOfWay > line.withRightOfWay) return SPACING_MS;
    const { lastChange } = this;
    return lastChange && lastChange.cluster !== cluster && now - lastChange.at < COURTESY_MS
      ? COURTESY_SPACING_MS
      : 0;
  }

  /** Without the reserve, two busy clusters would fill the worker, and a third's change would wait for a slot. */
  private hasItsShare(line: Line, allowed: number): boolean {
    const reserve = Math.floor(this.limit * RESERVE);
    const isOneOfSeveral = line.quick > 0 && line.quick < this.quick;
    return line.quick >= allowed || (reserve > 0 && isOneOfSeveral && this.quick >= this.limit - reserve);
  }

  private pumpIn(ms: number): void {
    this.alarm ??= setTimeout(() => {
      this.alarm = undefined;
      this.pump();
    }, Math.ceil(ms));
  }

  private nextOf(cluster: string, line: Line, queue: Queue): Waiter | undefined {
    const allowed = this.allowance(cluster) ?? this.limit;
    if (allowed > 0 && this.hasItsShare(line, allowed)) return undefined;
    const now = performance.now();
    const wait = line.waiting > allowed ? line.startedAt + this.spacingOf(cluster, line, now) - now : 0;
    if (wait > 0) {
      this.pumpIn(wait);
      return undefined;
    }
    const backlogWaits = this.withRightOfWay > 0 && now - line.backlogStartedAt < SPACING_MS;
    const isFull = line.total >= 2 * allowed || this.occupants.size >= 4 * this.limit;
    const hasSpare = line.total < 3 * allowed && this.occupants.size < 5 * this.limit;
    for (const waiter of line[queue].values()) {
      const { task } = waiter;
      if (task.backlog && backlogWaits) continue;
      const running = line.running.of(task.namespace);
      if (isFull ? hasSpare && running === 0 && !this.isPenalized(task) : running < allowed) return waiter;
      if (isFull || line.slow.has(task.namespace)) waiter.makeRoom();
    }
    return undefined;
  }

  private isPenalized(task: Task): boolean {
    return this.penalties.size > 0 && (this.penalties.get(namespaceId(task))?.until ?? 0) > performance.now();
  }

  /** Deals with the tasks that stalled runs keep from starting: it defers them, or frees places for them. */
  private unblock(): void {
    if (this.occupants.size === this.quick) return;
    let wantedOfWorker = 0;
    for (const [cluster, line] of this.lines) {
      const allowed = this.allowance(cluster) ?? this.limit;
      if (line.waiting === 0 || allowed === 0) continue;
      const isFull = line.total >= 2 * allowed || this.occupants.size >= 4 * this.limit;
      if (!isFull && line.stalled.size === 0) continue;
      const withoutRun = new Set<string>();
      for (const queue of ['express', 'bulk'] as const) {
        for (const waiter of line[queue].values()) {
          const { namespace } = waiter.task;
          const running = line.running.of(namespace);
          if (running > line.stalled.of(namespace) || (!isFull && running < allowed)) continue;
          if (running > 0 || this.isPenalized(waiter.task)) this.defer(line, queue, waiter);
          else withoutRun.add(namespace);
        }
      }
      if (line.total >= 3 * allowed) preemptAmong(line.occupants, 2 * allowed, withoutRun.size);
      else wantedOfWorker += withoutRun.size;
      this.tidy(cluster, line);
    }
    if (this.occupants.size >= 5 * this.limit) preemptAmong(this.occupants, 4 * this.limit, wantedOfWorker);
  }

  private defer(line: Line, queue: Queue, { task, makeRoom }: Waiter): void {
    line[queue].delete(task.id);
    this.waiting[queue]--;
    void this.track(task.defer());
    makeRoom();
  }

  private async start(line: Line, { task, makeRoom }: Waiter): Promise<void> {
    const count = (quick: number, slow: number): void => {
      this.quick += quick;
      line.quick += quick;
      line.running.add(task.namespace, quick + slow);
      if (slow !== 0) line.slow.add(task.namespace, slow);
    };
    let isSlow = false;
    const occupant: Occupant = { task, isStalled: false, isPreempted: false };
    let timer = setTimeout(() => {
      isSlow = true;
      count(-1, 1);
      makeRoom();
      this.pump();
      timer = setTimeout(() => {
        occupant.isStalled = true;
        line.stalled.add(task.namespace, 1);
        this.pump();
      }, STALLED_MS - SLOW_MS);
    }, SLOW_MS);
    count(1, 0);
    this.occupants.add(occupant);
    line.occupants.add(occupant);
    line.turn = ++this.started;
    line.startedAt = performance.now();
    if (task.backlog) line.backlogStartedAt = line.startedAt;

    const running = task.run();
    // Or two clusters that both flood would slow each other down.
    const isCrowded = this.allowance(task.cluster) !== undefined && line.waiting > this.limit;
    if (task.express && !isCrowded) {
      this.lastChange = { cluster: task.cluster, at: line.startedAt };
      void this.giveWayTo(line, running);
    }
    await running;

    clearTimeout(timer);
    if (isSlow) count(0, -1);
    else count(-1, 0);
    this.vacate(line, occupant);
    makeRoom();
    this.pump();
    this.tidy(task.cluster, line);
  }

  private vacate(line: Line, occupant: Occupant): void {
    const { task, isStalled, isPreempted } = occupant;
    this.occupants.delete(occupant);
    line.occupants.delete(occupant);
    if (isStalled) line.stalled.add(task.namespace, -1);
    if (isPreempted) {
      const ms = 2 * (this.penalties.get(namespaceId(task))?.ms ?? PENALTY_MS / 2);
      this.penalties.set(namespaceId(task), { ms, until: performance.now() + ms });
    } else if (isStalled) {
      void this.track(task.resume());
    }
    if (this.occupants.size === 0 && this.penalties.size > 0) this.penalties.clear();
  }

  private async giveWayTo(line: Line, run: Promise<void>): Promise<void> {
    this.withRightOfWay++;
    line.withRightOfWay++;
    await settlesWithin(run, RIGHT_OF_WAY_MS);
    this.withRightOfWay--;
    line.withRightOfWay--;
    this.pump();
  }

  private tidy(cluster: string, line: Line): void {
    if (line.total + line.waiting === 0) this.lines.delete(cluster);
  }

  private track(work: Promise<void>): Promise<void> {
    const tracked = work.finally(() => this.work.delete(tracked));
    this.work.add(tracked);
    return tracked;
  }
}
