import { settlesWithin } from '../runtime/waiting.ts';

/** A run that takes longer than this stops counting against other namespaces and clusters. */
const SLOW_MS = 1000;
const MAX_PARKED = 1000;
/** Every so many starts, a bulk job goes before the express ones. */
const BULK_TURN = 4;

/** While an express run is younger than this, backlog runs start one by one, and leave it the event loop. */
const RIGHT_OF_WAY_MS = 50;
const BACKLOG_SPACING_MS = 10;

export interface Task {
  /** A task whose id is already waiting is dropped. */
  id: string;
  cluster: string;
  namespace: string;
  express: boolean;
  backlog: boolean;
  /** Never rejects. */
  run(): Promise<void>;
  /** Called in place of `run` when the worker stops. Never rejects. */
  giveBack(): Promise<void>;
}

interface Waiter {
  task: Task;
  /** The names of the groups that it counts in, each with its limit. */
  groups: [string, number][];
  /** Lets the queue fetch another job. */
  makeRoom: () => void;
}

class Tally extends Map<string, number> {
  add(groups: Waiter['groups'], amount: number): void {
    for (const [group] of groups) {
      const count = (this.get(group) ?? 0) + amount;
      if (count === 0) this.delete(group);
      else this.set(group, count);
    }
  }
}

/**
 * Decides when one controller's jobs start in this worker. `limit` run at once. So that runs which hang cannot hold
 * up the rest, slow ones count only against their namespace (`limit`), their cluster (twice that) and a ceiling of
 * four times that. A job stuck behind slow neighbours is parked: the queue moves on, and offers it again elsewhere.
 */
export class Slots {
  private readonly limit: number;
  private readonly express = new Map<string, Waiter>();
  private readonly bulk = new Map<string, Waiter>();
  private readonly running = new Tally();
  private readonly slow = new Tally();
  private readonly work = new Set<Promise<void>>();
  private total = 0;
  private quick = 0;
  private backlogStartedAt = 0;
  private withRightOfWay = 0;
  private started = 0;
  private closed = false;

  constructor(limit: number) {
    this.limit = limit;
  }

  get idle(): boolean {
    return this.work.size === 0;
  }

  /** Resolves when the task has ended, turned slow or been parked. */
  submit(task: Task): Promise<void> {
    if (this.closed) return this.track(task.giveBack());
    const waiting = task.express ? this.express : this.bulk;
    if (waiting.has(task.id)) return Promise.resolve();
    return new Promise((makeRoom) => {
      const groups: Waiter['groups'] = [
        [`${task.namespace}/${task.cluster}`, this.limit],
        [`//${task.cluster}`, 2 * this.limit],
      ];
      waiting.set(task.id, { task, groups, makeRoom });
      if (waiting.size > MAX_PARKED + this.limit) {
        const [oldest] = waiting.values();
        waiting.delete(oldest!.task.id);
        oldest!.makeRoom();
      }
      this.pump();
    });
  }

  /** Gives back what has not started, and resolves when the rest has ended. */
  async close(): Promise<void> {
    this.closed = true;
    for (const waiting of [this.express, this.bulk]) {
      for (const { task, makeRoom } of waiting.values()) void this.track(task.giveBack()).then(makeRoom);
      waiting.clear();
    }
    while (!this.idle) await Promise.all(this.work);
  }

  private pump(): void {
    while (this.quick < this.limit && this.total < 4 * this.limit) {
      const [first, second] =
        this.started % BULK_TURN === 0 ? [this.bulk, this.express] : [this.express, this.bulk];
      const next = this.takeNext(first) ?? this.takeNext(second);
      if (!next) return;
      void this.track(this.start(next));
    }
  }

  private takeNext(waiting: Map<string, Waiter>): Waiter | undefined {
    const backlogWaits =
      this.withRightOfWay > 0 && performance.now() - this.backlogStartedAt < BACKLOG_SPACING_MS;
    for (const waiter of waiting.values()) {
      if (waiter.task.backlog && backlogWaits) continue;
      const full = waiter.groups.filter(([group, limit]) => (this.running.get(group) ?? 0) >= limit);
      if (full.length === 0 && waiting.delete(waiter.task.id)) return waiter;
      if (full.some(([group]) => this.slow.has(group))) waiter.makeRoom();
    }
    return undefined;
  }

  private async start({ task, groups, makeRoom }: Waiter): Promise<void> {
    let slow = false;
    const timer = setTimeout(() => {
      slow = true;
      this.quick--;
      this.slow.add(groups, 1);
      makeRoom();
      this.pump();
    }, SLOW_MS);
    this.started++;
    this.total++;
    this.quick++;
    this.running.add(groups, 1);

    if (task.backlog) this.backlogStartedAt = performance.now();
    const running = task.run();
    if (task.express) void this.giveWayTo(running);

    await running;

    clearTimeout(timer);
    this.total--;
    if (slow) this.slow.add(groups, -1);
    else this.quick--;
    this.running.add(groups, -1);
    makeRoom();
    this.pump();
  }

  private async giveWayTo(run: Promise<void>): Promise<void> {
    this.withRightOfWay++;
    await settlesWithin(run, RIGHT_OF_WAY_MS);
    this.withRightOfWay--;
    this.pump();
  }

  private track(work: Promise<void>): Promise<void> {
    const tracked = work.finally(() => this.work.delete(tracked));
    this.work.add(tracked);
    return tracked;
  }
}
