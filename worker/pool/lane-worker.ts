// A worker's part in one lane, and the path of a key through it:
//
//   Slots find room ──> dequeue: take the lock ──> ClusterWorker runs it ──> the next dequeue releases the lock
//
// Each key has a lock and a slot of its own, so the keys of one dequeue share nothing but that round trip. A lock is
// renewed until its release has been answered. If that never happens, it runs out and the key runs again.
import { backoff } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { parseKey } from '../model/key.ts';
import type { Controller } from '../sdk/controller.ts';
import { LOCK_MS } from '../store/constants.ts';
import { TICKET_REPEAT_MS } from '../store/jobs.ts';
import type { Dequeued, FinishedRun, Room, RunEnding } from '../store/workqueue/workqueue.ts';
import type { ClusterWorker, KeyRun, PoolDeps } from './cluster-worker.ts';
import { untouched } from './ending.ts';
import { moment } from './locks.ts';
import { prefetchStreams } from './prefetch.ts';
import type { SlotLane, SlotTask, TakenKeys } from './slots.ts';

/** The pause between the tickets that a worker passes on. It grows while it takes no key, since all may be full. */
const FIRST_PAUSE_MS = 200;
const LAST_PAUSE_MS = 5000;
/** After a dequeue has failed, a sweep finds its keys again. */
const SWEEP_AFTER_FAILURE_MS = 500;

export class LaneWorker implements SlotLane {
  private finished: (FinishedRun & { run: KeyRun })[] = [];
  private passedOn = 0;
  private nextTicketAt = 0;
  private owedTicket: NodeJS.Timeout | undefined;

  constructor(
    private readonly deps: PoolDeps,
    private readonly worker: ClusterWorker,
    /** The version that the lane's next keys run with. */
    public controller: Controller,
  ) {}

  get limit(): number {
    return this.worker.limitOf(this.controller);
  }

  get hasFinished(): boolean {
    return this.finished.length > 0;
  }

  async dequeue(offered: Room): Promise<TakenKeys | undefined> {
    const { deps, worker } = this;
    const isAdmitted = await worker.admits(this.controller);
    const { controller } = this;
    // Another worker may know the cluster's current registration.
    if (deps.sweeper.isInDoubt(worker.cluster.id)) void this.passOn();
    if (!isAdmitted && !this.hasFinished) return { tasks: [], next: undefined };
    const room = isAdmitted ? offered : { ...offered, capacity: 0, count: 0, backlogFirst: 0 };
    const [{ cluster }, finished, startedAt] = [worker, this.finished.splice(0), moment()];
    const streams = prefetchStreams(cluster, controller);
    let dequeued: Dequeued;
    try {
      dequeued = await cluster.workqueue.dequeue({
        controller: controller.name,
        finished,
        room,
        registration: cluster.registration,
        namespaces: cluster.namespaces,
        streams,
        inbox: deps.sweeper.loop.inbox.channel,
      });
    } catch (error) {
      // The connection reports an outage itself, and the heartbeat a refusal that concerns all of Redis.
      const level = (error as Error).name === 'ReplyError' && !deps.sweeper.loop.problem ? 'warn' : 'debug';
      worker.log[level]({ controller: controller.name }, `a dequeue failed: ${messageOf(error)}`);
      deps.sweeper.loop.syncs.syncWithin(cluster.id, SWEEP_AFTER_FAILURE_MS);
      for (const each of finished) {
        if (each.run.lock.expired) worker.forget(each.run);
        else this.finished.push(each);
      }
      return undefined;
    }
    for (const { run, ending } of finished) {
      worker.forget(run);
      this.scheduleSweeps(ending);
    }
    const { runs, isDisputed, isAnyLeft, next } = dequeued;
    if (isDisputed) deps.sweeper.reconsider(cluster.id);
    const tasks = runs.map((begun) => this.taskOf(worker.begin(controller, begun, startedAt, streams)));
    if (runs.length > 0 || !isAnyLeft) {
      clearTimeout(this.owedTicket);
      [this.passedOn, this.owedTicket] = [0, undefined];
      this.nextTicketAt = Math.min(this.nextTicketAt, performance.now() + FIRST_PAUSE_MS);
    }
    if (isAnyLeft) void this.passOn();
    return { tasks, next: isAdmitted ? next : undefined };
  }

  async passOn(): Promise<void> {
    const { deps, worker, controller } = this;
    // A worker that starts later finds the keys by its first sweep.
    if (deps.sweeper.loop.live('workers')?.length === 1 && !deps.isStopping) return;
    const waitMs = deps.isStopping ? 0 : Math.ceil(this.nextTicketAt - performance.now());
    if (waitMs > 0) {
      this.owedTicket ??= setTimeout(() => {
        this.owedTicket = undefined;
        void this.passOn();
      }, waitMs).unref();
      return;
    }
    this.nextTicketAt = performance.now() + backoff(++this.passedOn, FIRST_PAUSE_MS, LAST_PAUSE_MS);
    // If there is no token or this fails, a sweep sends the next ticket.
    if (!deps.isStopping && !deps.passedTickets.tryTake()) return;
    await worker.cluster.workqueue.sendTicket(controller.name).catch(() => {});
  }

  /** Has the cluster swept when a key's delay ends, and when the tickets of enqueued keys are to be repeated. */
  private scheduleSweeps({ delay, enqueue }: RunEnding): void {
    const { loop } = this.deps.sweeper;
    const { id, controllers } = this.worker.cluster;
    if (delay) loop.syncs.syncWithin(id, delay);
    for (const [target] of enqueue) {
      // A worker sweeps only its own lanes, so those of another pool are left to the watchers.
      if (controllers.some(({ controller }) => controller.name === target))
        loop.syncs.syncWithin(id, TICKET_REPEAT_MS);
      else loop.wakeUp(id);
    }
  }

  private taskOf(run: KeyRun): SlotTask {
    const { quarantine } = this.deps;
    const { lock, begun } = run;
    const finish = (ending: RunEnding): void => void this.finished.push({ held: lock.held, ending, run });
    const work = (): Promise<void> =>
      this.worker.run(run).then(finish, (error: unknown) => {
        // The lock is left to run out.
        this.worker.log.debug({ key: lock.held.key }, `postponed: ${messageOf(error)}`);
        this.worker.forget(run);
        this.deps.sweeper.loop.syncs.syncWithin(run.cluster.id, LOCK_MS);
      });
    const giveBack = (): void => finish(untouched(begun));
    async function runAlone(): Promise<void> {
      if (quarantine.isOccupied) giveBack();
      else await quarantine.run(work);
    }
    const preempt = (): void =>
      lock.interrupt('the worker is full of runs that do not end, and another namespace needs this place');
    return {
      namespace: parseKey(lock.held.key).namespace ?? '',
      run: begun.runsAlone ? runAlone : work,
      giveBack,
      // A controller that sets a timeout expects long runs, and may lose much if one is cut short.
      preempt: run.controller.timeout === undefined ? preempt : undefined,
    };
  }
}
