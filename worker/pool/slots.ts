// Decides how many keys of one controller this worker takes, and from which cluster's lane. `limit` run at once. Lanes
// with changes go before those with only a resync, and among them the cluster with the fewest runs. A key is taken only
// when it can start at once, and a ticket for a change that cannot is passed on to another worker.
//
// The exception is a resync whose runs end at once, which would otherwise spend its time waiting for Redis. Its lane is
// *pipelined*: the next batch is on its way while one runs. Keys that then get no slot soon are given back.
//
// A run is quick at first, then slow, then stalled. Only a quick run holds a slot, so that runs which hang cannot hold
// up the rest. Every run holds a place:
//
//                    in a namespace        in a cluster          in the worker
//   regular places   the cluster's limit   twice that            four times `limit`
//   spare places     one                   the cluster's limit   `limit`
//
// Spare places are for namespaces with no run. When they are full too, such a namespace preempts a stalled run in one.
import { ArraySet } from '../../infra/primitives/array-set.ts';
import { pause, WaitGroup } from '../../infra/primitives/waiting.ts';
import type { PendingList } from '../store/jobs.ts';
import type { Dequeued, Room } from '../store/workqueue/workqueue.ts';

/** A run that takes longer than this stops counting against other namespaces and clusters. So does a dequeue. */
const SLOW_MS = 1000;
/** A run that takes longer than this may never end, so others no longer wait for it. */
const STALLED_MS = 3000;
/** A namespace whose run was preempted stays out of the spare places for this long, doubling each time. */
const PENALTY_MS = 30_000;
/** Every so many turns, a resync goes before the changes. That holds among lanes, and among a lane's keys. */
const BACKLOG_TURN = 4;
/** The part of the slots that is kept for clusters with no run. */
const RESERVE = 1 / 8;
/** Keeps a dequeue short, since Redis runs one script at a time. */
const MAX_BATCH = 64;
/** A resync is pipelined once a run has taken less than this, and most of the lane's slots are free. */
const INSTANT_MS = 5;
/** A pipelined key that has had no slot for this long is given back. */
const MAX_WAIT_MS = 40;
/** While a lane has more keys and most of its slots are in use, finished runs wait this long to share a dequeue. */
const GATHER_MS = 15;
const GATHER_ABOVE = 3 / 4;
const RETRY_MS = 100;

/** A key that has been locked. */
export interface SlotTask {
  namespace: string;
  /** Resolves when the run has finished, and waits for the lane's next dequeue to end it. Never rejects. */
  run(): Promise<void>;
  /** Called in place of `run`. The lane's next dequeue makes the key pending again. */
  giveBack(): void;
  /** Has `run` end soon. A task without it is never preempted. */
  preempt?: (() => void) | undefined;
}

export interface TakenKeys extends Pick<Dequeued, 'next'> {
  tasks: SlotTask[];
}

/** One cluster's lane, as the slots see it. */
export interface SlotLane {
  /** How many runs the cluster may have at once. With 0 its tickets are passed on. */
  readonly limit: number;
  /** Whether it has finished runs that no dequeue has ended yet. */
  readonly hasFinished: boolean;
  /** Ends the finished runs, and takes keys. Undefined if Redis failed. */
  dequeue(room: Room): Promise<TakenKeys | undefined>;
  /** Has another worker told of its keys. Never rejects. */
  passOn(): Promise<void>;
}

interface RunningTask {
  task: SlotTask;
  isStalled: boolean;
  isPreempted: boolean;
}

/** What the slots know of a lane. */
class LaneState {
  /** Oldest first. */
  readonly active = new ArraySet<RunningTask>();
  /** The number of runs in each namespace that has any. */
  readonly running = new Map<string, number>();
  readonly penalties = new Map<string, { ms: number; until: number }>();
  /** Pipelined keys that wait for a slot, oldest first, and when each arrived. */
  readonly waiting: { task: SlotTask; since: number }[] = [];
  lastRunMs = Infinity;
  quick = 0;
  /** Slots that its dequeue under way may fill. */
  reserved = 0;
  started = 0;
  /** One dequeue is under way at a time, so the runs that finish meanwhile share the next. */
  isAsking = false;
  /** How many of its namespaces wait for a spare place. Undefined until a dequeue has told. */
  wanted: number | undefined;
  /** No other namespace wants a spare place, so those whose penalty is over may try again. */
  forgives = false;

  constructor(readonly lane: SlotLane) {}

  countRun(namespace: string, amount: number): void {
    const count = (this.running.get(namespace) ?? 0) + amount;
    if (count === 0) this.running.delete(namespace);
    else this.running.set(namespace, count);
  }
}

/** Frees `wanted` of the places after the first `regular`. Older runs stay, so long runs do not displace each other. */
function preemptAmong(active: ArraySet<RunningTask>, regular: number, wanted: number): void {
  const spare = [...active].slice(regular).filter(({ task, isStalled }) => isStalled && task.preempt);
  let freed = spare.filter(({ isPreempted }) => isPreempted).length;
  for (const run of spare) {
    if (run.isPreempted || freed++ >= wanted) continue;
    run.isPreempted = true;
    run.task.preempt!();
  }
}

export class Slots {
  private readonly states = new WeakMap<SlotLane, LaneState>();
  /** The lanes that are thought to have keys for this worker, in the order of their turns. */
  private readonly ready = { fresh: new Set<LaneState>(), backlog: new Set<LaneState>() };
  private readonly withFinished = new Set<LaneState>();
  private readonly pipelined = new Set<LaneState>();
  /** Oldest first. */
  private readonly active = new ArraySet<RunningTask>();
  private readonly work = new WaitGroup();
  private quick = 0;
  /** Slots and places that dequeues under way may fill. */
  private reserved = 0;
  private turns = 0;
  private isScheduled = false;
  private timer: NodeJS.Timeout | undefined;
  private isClosed = false;

  /** While `isSuspended` is true no key is taken. Call `dispatch` when that ends. */
  constructor(
    /** Call `dispatch` after changing it. */
    public limit: number,
    private readonly isSuspended = (): boolean => false,
  ) {}

  get idle(): boolean {
    return this.work.isIdle && this.pipelined.size + this.withFinished.size === 0;
  }

  /** Whether keys may be on their way. */
  get isTaking(): boolean {
    return this.reserved + this.pipelined.size > 0;
  }

  /** Takes a ticket. */
  notify(lane: SlotLane, list: PendingList): void {
    if (!this.states.has(lane)) this.states.set(lane, new LaneState(lane));
    const state = this.states.get(lane)!;
    [state.wanted, state.forgives] = [undefined, false];
    this.markReady(state, list);
    this.dispatch();
    if (this.ready.fresh.has(state) && !state.isAsking) void this.work.add(state.lane.passOn());
  }

  /** Sends the dequeues that are called for. Call it when a lane's limit has changed. */
  dispatch(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    if (this.isClosed) for (const state of this.readyLanes()) this.passOn(state);
    for (const state of this.withFinished) if (this.isInstantResync(state)) this.pipelined.add(state);
    while (this.free > 0) {
      const isBacklogTurn = this.turns % BACKLOG_TURN === BACKLOG_TURN - 1;
      const [first, second] = isBacklogTurn
        ? (['backlog', 'fresh'] as const)
        : (['fresh', 'backlog'] as const);
      if (!this.askNext(first) && !this.askNext(second)) break;
      this.turns++;
    }
    for (const state of this.pipelined) this.feed(state);
    for (const state of this.withFinished) {
      if (!state.isAsking && !this.pipelined.has(state)) this.ask(state, 0);
    }
  }

  /** Takes no more keys, passes on its tickets, and resolves when every run has ended. */
  async close(): Promise<void> {
    this.isClosed = true;
    this.dispatch();
    await this.idled();
  }

  /** Resolves when no run or dequeue is under way. */
  idled(): Promise<void> {
    return this.work.wait();
  }

  private get free(): number {
    return this.isClosed || this.isSuspended() ? 0 : this.limit - this.quick - this.reserved;
  }

  private readyLanes(): LaneState[] {
    return [...this.ready.fresh, ...this.ready.backlog];
  }

  private markReady(state: LaneState, list: PendingList): void {
    if (list === 'fresh') this.ready.backlog.delete(state);
    if (!this.ready.fresh.has(state)) this.ready[list].add(state);
  }

  private unmarkReady(state: LaneState): void {
    this.ready.fresh.delete(state);
    this.ready.backlog.delete(state);
  }

  private passOn(state: LaneState): void {
    this.unmarkReady(state);
    void this.work.add(state.lane.passOn());
  }

  private regularPlaces({ lane, active }: LaneState): number {
    return Math.min(2 * lane.limit - active.size, 4 * this.limit - this.active.size - this.reserved);
  }

  /** The spare ones included. */
  private allPlaces({ lane, active }: LaneState): number {
    return Math.min(3 * lane.limit - active.size, 5 * this.limit - this.active.size - this.reserved);
  }

  /** How many runs a lane may start now. Without the reserve, a change would wait for a slot beside two busy clusters. */
  private countFor(state: LaneState): number {
    const [{ free }, regular] = [this, this.regularPlaces(state)];
    const hasNeighbours = this.quick + this.reserved > state.quick + state.reserved;
    const unreserved = hasNeighbours ? free - Math.floor(this.limit * RESERVE) : free;
    return Math.min(
      state.quick === 0 ? Math.max(Math.min(1, free), unreserved) : unreserved,
      state.lane.limit - state.quick - state.reserved,
      regular > 0 ? regular : this.allPlaces(state),
    );
  }

  /** Dequeues from the ready lane with the fewest runs. One that has no place is asked who waits for one. */
  private askNext(list: PendingList): boolean {
    const ready = this.ready[list];
    let best: LaneState | undefined;
    for (const state of ready) {
      if (list === 'backlog' && this.pipelined.has(state)) continue;
      if (state.isAsking || (best && state.active.size >= best.active.size)) continue;
      if (state.lane.limit === 0) this.passOn(state);
      else if (this.countFor(state) > 0) best = state;
      else if (state.wanted === undefined && this.allPlaces(state) <= 0) this.ask(state, 0);
      if (best?.active.size === 0) break;
    }
    if (!best) return false;
    // A lane with changes often has one, so the slots are spread. A resync is cheaper in whole batches.
    const share = list === 'fresh' ? Math.ceil(this.free / ready.size) : Infinity;
    this.ask(best, Math.min(share, this.countFor(best), MAX_BATCH));
    return true;
  }

  /** With no slow run in the worker, the slots are the only limit that pipelined keys must keep to. */
  private mayPipeline({ lane }: LaneState): boolean {
    return this.active.size === this.quick && lane.limit > 0 && !this.isClosed && !this.isSuspended();
  }

  private isInstantResync(state: LaneState): boolean {
    const isInstant = state.quick <= state.lane.limit / 4 && state.lastRunMs < INSTANT_MS;
    // Beside other resyncs its keys would get no slots, and those already keep the worker busy while it waits.
    const isOnlyReady = this.ready.backlog.has(state) && this.ready.backlog.size + this.pipelined.size === 1;
    return isInstant && isOnlyReady && !state.isAsking && this.mayPipeline(state);
  }

  /** Starts the waiting keys of a pipelined lane, and asks for the next batch while one is left. */
  private feed(state: LaneState): void {
    const { waiting } = state;
    const isOver =
      !this.mayPipeline(state) || performance.now() - (waiting[0]?.since ?? Infinity) > MAX_WAIT_MS;
    if (isOver) {
      for (const { task } of waiting.splice(0)) task.giveBack();
      if (state.lane.hasFinished) this.withFinished.add(state);
    } else if (!state.isAsking && waiting.length <= MAX_BATCH && this.ready.backlog.has(state)) {
      const room = { capacity: 0, count: MAX_BATCH, backlogFirst: MAX_BATCH, perNamespace: MAX_BATCH };
      void this.work.add(this.dequeue(state, { ...room, running: new Map() }, true));
    }
    for (const { task } of waiting.splice(0, Math.max(0, this.countFor(state)))) this.start(state, task);
    if (waiting.length > 0) this.dispatchWithin(MAX_WAIT_MS);
    else if (isOver || !state.isAsking) this.pipelined.delete(state);
  }

  private roomOf(state: LaneState, count: number): Room {
    const { lane, running, started, penalties, forgives } = state;
    const backlogFirst = Math.floor(((started % BACKLOG_TURN) + count) / BACKLOG_TURN);
    const capacity = this.countFor(state);
    if (this.regularPlaces(state) > 0)
      return { capacity, count, backlogFirst, perNamespace: lane.limit, running };
    const barred = new Map(running);
    for (const [namespace, { until }] of penalties)
      if (!forgives || until > performance.now()) barred.set(namespace, 1);
    return { capacity, count, backlogFirst, perNamespace: 1, running: barred };
  }

  private ask(state: LaneState, count: number): void {
    void this.work.add(this.dequeue(state, this.roomOf(state, count), false));
  }

  private async dequeue(state: LaneState, room: Room, isPipelined: boolean): Promise<void> {
    const hadNoPlace = this.allPlaces(state) <= 0;
    this.unmarkReady(state);
    this.withFinished.delete(state);
    state.isAsking = true;
    state.reserved = isPipelined ? 0 : room.count;
    this.reserved += state.reserved;
    const unreserve = (): void => {
      this.reserved -= state.reserved;
      state.reserved = 0;
    };
    const slow = setTimeout(() => (unreserve(), this.dispatch()), SLOW_MS);
    const answer = await state.lane.dequeue(room);
    clearTimeout(slow);
    unreserve();

    for (const task of answer?.tasks ?? []) {
      if (isPipelined) state.waiting.push({ task, since: performance.now() });
      else this.start(state, task);
    }
    if (state.waiting.length > 0) this.pipelined.add(state);
    if (answer) this.follow(state, answer, hadNoPlace);
    else await pause(RETRY_MS);
    state.isAsking = false;
    if (state.lane.hasFinished) this.withFinished.add(state);
    this.dispatch();
  }

  private follow(state: LaneState, { tasks, next }: TakenKeys, hadNoPlace: boolean): void {
    if (next) this.markReady(state, next.list);
    if (tasks.length > 0) {
      state.forgives = false;
    } else if (!next && !state.forgives && state.penalties.size > 0) {
      state.forgives = true;
      this.markReady(state, 'backlog');
    }
    state.wanted = hadNoPlace ? next?.namespaces : undefined;
    if (state.wanted) this.preemptFor(state);
  }

  private preemptFor({ lane, active, wanted = 0 }: LaneState): void {
    if (active.size >= 3 * lane.limit) return preemptAmong(active, 2 * lane.limit, wanted);
    if (this.active.size < 5 * this.limit) return;
    const ofWorker = this.readyLanes().filter((state) => state.active.size < 3 * state.lane.limit);
    const wantedInAll = ofWorker.reduce((sum, state) => sum + (state.wanted ?? 0), 0);
    preemptAmong(this.active, 4 * this.limit, wantedInAll);
  }

  private start(state: LaneState, task: SlotTask): void {
    void this.work.add(this.run(state, task));
  }

  private async run(state: LaneState, task: SlotTask): Promise<void> {
    const run: RunningTask = { task, isStalled: false, isPreempted: false };
    let isQuick = true;
    const freeSlot = (): void => {
      if (isQuick) [this.quick, state.quick, isQuick] = [this.quick - 1, state.quick - 1, false];
    };
    let timer = setTimeout(() => {
      freeSlot();
      this.dispatchSoon();
      timer = setTimeout(() => {
        run.isStalled = true;
        // It can now be preempted, for the namespaces that wait by then.
        for (const other of this.readyLanes()) other.wanted = undefined;
        this.dispatchSoon();
      }, STALLED_MS - SLOW_MS);
    }, SLOW_MS);
    this.quick++;
    state.quick++;
    state.started++;
    state.countRun(task.namespace, 1);
    this.active.add(run);
    state.active.add(run);

    const startedAt = performance.now();
    await task.run();
    state.lastRunMs = performance.now() - startedAt;

    clearTimeout(timer);
    freeSlot();
    state.countRun(task.namespace, -1);
    this.active.delete(run);
    state.active.delete(run);
    if (run.isPreempted) {
      const ms = 2 * (state.penalties.get(task.namespace)?.ms ?? PENALTY_MS / 2);
      state.penalties.set(task.namespace, { ms, until: performance.now() + ms });
    } else if (this.active.size === 0) {
      state.penalties.clear();
    }
    this.withFinished.add(state);
    const hasMore = this.ready.fresh.has(state) || this.ready.backlog.has(state);
    if (hasMore && state.quick > GATHER_ABOVE * state.lane.limit) this.dispatchWithin(GATHER_MS);
    else this.dispatchSoon();
  }

  private dispatchWithin(ms: number): void {
    this.timer ??= setTimeout(() => this.dispatch(), ms);
  }

  /** The runs that finish in one turn of the event loop share a dequeue. */
  private dispatchSoon(): void {
    if (this.isScheduled) return;
    this.isScheduled = true;
    void this.work.add(
      new Promise(setImmediate).then(() => {
        this.isScheduled = false;
        this.dispatch();
      }),
    );
  }
}
