// A worker's part in one lane, and the path of a key through it:
//
//   Slots find room ──> dequeue: take the lock ──> ClusterWorker runs it ──> the next dequeue releases the lock
//
// Each key has a lock and a slot of its own, so the keys of one dequeue share nothing but that round trip. A lock is
// renewed until its release has been answered. If that never happens, it runs out and the key runs again.
import { messageOf } from '../../infra/telemetry/message.ts';
import { parseKey } from '../model/key.ts';
import type { Controller } from '../sdk/controller.ts';
import type { BegunRun, Dequeued, FinishedRun, Room, RunEnding } from '../store/workqueue/workqueue.ts';
import type { ClusterWorker, KeyRun, PoolDeps } from './cluster-worker.ts';
import { moment } from './locks.ts';
import { prefetchStreams } from './prefetch.ts';
import type { SlotLane, SlotTask } from './slots.ts';

/** A worker that keeps leaving keys behind tells another of them this often. */
const TICKET_EVERY_MS = 100;

export class LaneWorker implements SlotLane {
  private finished: (FinishedRun & { run: KeyRun })[] = [];
  private ticketSentAt = -Infinity;

  constructor(
    private readonly deps: PoolDeps,
    private readonly worker: ClusterWorker,
    private readonly controller: Controller,
  ) {}

  get limit(): number {
    return this.worker.limitOf(this.controller);
  }

  get hasFinished(): boolean {
    return this.finished.length > 0;
  }

  async dequeue(offered: Room, wantsMore: boolean): ReturnType<SlotLane['dequeue']> {
    const { deps, worker, controller } = this;
    const isAdmitted = await worker.admits(controller);
    if (!isAdmitted && !this.hasFinished) return { tasks: [], next: undefined };
    const room = isAdmitted ? offered : { ...offered, count: 0, backlogFirst: 0 };
    const [{ cluster }, finished, startedAt] = [worker, this.finished.splice(0), moment()];
    const streams = prefetchStreams(cluster, controller);
    let dequeued: Dequeued;
    try {
      dequeued = await cluster.workqueue.dequeue({
        controller: controller.name,
        finished,
        room,
        namespaces: cluster.namespaces,
        streams,
        inbox: isAdmitted && wantsMore ? deps.sweeper.loop.inbox.channel : undefined,
      });
    } catch (error) {
      worker.log.debug({ controller: controller.name }, `postponed: ${messageOf(error)}`);
      for (const each of finished) {
        if (each.run.lock.expired) worker.forget(each.run);
        else this.finished.push(each);
      }
      return undefined;
    }
    for (const { run, ending } of finished) {
      worker.forget(run);
      if (ending.delay) deps.sweeper.loop.syncs.syncWithin(cluster.id, ending.delay);
    }
    const { runs, isAnyLeft, next } = dequeued;
    const tasks = runs.map((begun) => this.taskOf(worker.begin(controller, begun, startedAt, streams)));
    // A dequeue that takes nothing tells nobody, or workers that can all take nothing would tell each other for ever.
    if (isAnyLeft && (runs.length > 0 || (finished.length > 0 && !(isAdmitted && next)))) void this.passOn();
    return { tasks, next: isAdmitted ? next : undefined };
  }

  async passOn(): Promise<void> {
    const { deps, worker, controller } = this;
    if (!deps.isStopping && performance.now() - this.ticketSentAt < TICKET_EVERY_MS) return;
    this.ticketSentAt = performance.now();
    // If this fails, a sweep sends the next ticket.
    await worker.cluster.workqueue.sendTicket(controller.name).catch(() => {});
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
      });
    async function runAlone(): Promise<void> {
      if (quarantine.isOccupied) finish(untouched(begun));
      else await quarantine.run(work);
    }
    const preempt = (): void =>
      lock.interrupt('the worker is full of runs that do not end, and another namespace needs this place');
    return {
      namespace: parseKey(lock.held.key).namespace ?? '',
      run: begun.runsAlone ? runAlone : work,
      // A controller that sets a timeout expects long runs, and may lose much if one is cut short.
      preempt: this.controller.timeout === undefined ? preempt : undefined,
    };
  }
}

/** Gives a key back as it was. */
function untouched({ expectations, carried }: BegunRun): RunEnding {
  return { delay: 0, interrupted: true, expectations, carried, ownWrites: [], enqueue: [] };
}
