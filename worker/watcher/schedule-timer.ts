// Fires one controller's schedules in one cluster, under the assignment of its resyncs. Between two times it sleeps.
//
// A schedule is due if it has a time after the last one that it is known to have reached, by Redis's clock. Only the
// latest such time fires, so an outage of any length is made up once. What it has reached is the later of:
//
//   the last time fired      in Redis, stored with the keys of that time
//   the last time finished   in the record (schedule-record.ts), written once those keys are idle again
//
// So after a loss of Redis, a time that was missed or unfinished fires, and a finished one does not. A schedule that
// neither knows begins now. A controller with `for` needs no record, since that loss runs all of its keys anyway.
//
// What fails is tried again while the rest goes on, and meanwhile shows as a failing key.
import { isDeepStrictEqual } from 'node:util';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { backoff, pause, unlessAborted } from '../../infra/primitives/waiting.ts';
import { abridged, messageOf } from '../../infra/telemetry/message.ts';
import { scheduleCause } from '../model/cause.ts';
import { type Member, refText } from '../model/cluster.ts';
import { controllersIn } from '../model/functions.ts';
import type { KeyFailure } from '../model/key.ts';
import { scheduledKeys } from '../reconcile/mapping.ts';
import { liveSource } from '../reconcile/reader.ts';
import { SecretValues } from '../reconcile/secrets.ts';
import type { Controller } from '../sdk/controller.ts';
import { recordsSchedules, scheduleTriggers } from '../sdk/declarations.ts';
import { NotSyncedError } from '../sdk/errors.ts';
import { parseSchedule, type Schedule } from '../sdk/schedule.ts';
import type { ScheduleTrigger } from '../sdk/triggers.ts';
import type { Assignment } from '../store/membership/assignments.ts';
import { SupersededError } from '../store/script.ts';
import type { StoredCluster } from '../store/store.ts';
import type { ScheduleState } from '../store/workqueue/workqueue.ts';
import type { WatcherDeps } from './deps.ts';
import { mirrorReader } from './mapper-queue.ts';
import type { ScheduleTimes } from './schedule-record.ts';

/** A timer does not follow a clock that is set, or a machine that sleeps. */
const LONGEST_SLEEP_MS = 300_000;
/** How often fired keys are looked at: soon at first, since until they are recorded a loss of Redis repeats them. */
const FOLLOW_MS = { least: 100, most: 10_000 };
const RETRY_MS = { first: 500, most: 30_000 };
/** While the cluster is paused, or the record is out of date. */
const RECHECK_MS = 1000;
const MAX_MESSAGE_LENGTH = 1000;
const CANNOT_READ = 'cannot read the record of the schedules';
const CANNOT_WRITE = 'cannot write the record of the schedules';

interface TimedSchedule {
  /** It changes with the expression and the time zone, and not with the code. */
  id: string;
  trigger: ScheduleTrigger;
  schedule: Schedule;
}

/** Work that is tried again with backoff, while the rest goes on. */
interface Retry {
  failures: number;
  at: number;
  message: string;
  /** What the cluster's status says of it. Undefined if it only waits for the mirror. */
  shown: string | undefined;
}

export class ScheduleTimer {
  private readonly schedules: TimedSchedule[];
  /** Of its entry in the record, if it needs one. */
  private readonly recordKey: string | undefined;
  /** What the record holds. Undefined until it has been read. */
  private recorded: ScheduleTimes | undefined;
  private writing: Promise<unknown> | undefined;
  /** By Redis's clock. */
  private startedAt: number | undefined;
  /** By what has failed. */
  private readonly retries = new Map<string, Retry>();
  /** When the next pass is needed, by `performance.now()`. */
  private wakeAt = 0;

  constructor(
    private readonly deps: WatcherDeps,
    private readonly cluster: StoredCluster,
    private readonly controller: Controller,
    private readonly assignment: Assignment,
    private readonly signal: AbortSignal,
  ) {
    this.schedules = scheduleTriggers(controller).map((trigger, i, all) => {
      const { schedule, timeZone = 'UTC' } = trigger;
      const twins = all.slice(0, i).filter((other) => other.schedule === schedule).length;
      const id = hexDigest(schedule, timeZone, twins).slice(0, 12);
      return { id, trigger, schedule: parseSchedule(schedule, timeZone) };
    });
    if (recordsSchedules(controller)) {
      this.recordKey = deps.scheduleRecord.keyOf(cluster.name, controller.name);
    } else {
      this.recorded = new Map();
    }
  }

  async run(): Promise<void> {
    while (!this.signal.aborted) {
      this.wakeAt = performance.now() + LONGEST_SLEEP_MS;
      try {
        await this.pass();
      } catch (error) {
        if (error instanceof SupersededError) {
          this.deps.syncSoon(this.cluster);
          break;
        }
        this.log('debug', `schedules postponed: ${messageOf(error)}`);
        this.wakeWithin(RETRY_MS.first);
      }
      await pause(Math.max(0, this.wakeAt - performance.now()), this.signal);
    }
    // If this fails, the entry expires.
    if ((this.recorded?.size || this.writing) && this.hasLeft())
      this.deps.scheduleRecord.remove(this.recordKey!).catch(() => {});
  }

  private async pass(): Promise<void> {
    const { deps, recordKey, signal, cluster, controller, assignment } = this;
    if (!this.recorded) {
      await this.attempt(CANNOT_READ, async () => {
        this.recorded = await unlessAborted(deps.scheduleRecord.read(recordKey!), signal);
      });
    }
    const ids = this.schedules.map(({ id }) => id);
    const failure = this.failure();
    const { now, isBehind, states } = await cluster.workqueue.readSchedules(
      assignment,
      controller.name,
      ids,
      failure,
    );
    this.startedAt ??= now;
    if (isBehind) this.wakeWithin(FOLLOW_MS.least);
    const finished = new Map<string, number>();
    for (const [i, timed] of this.schedules.entries()) {
      const { firedAt = 0, isUnfinished } = states[i]!;
      const time = Math.max(isUnfinished ? 0 : firedAt, this.recorded?.get(timed.id) ?? 0);
      if (time > 0) finished.set(timed.id, time);
      if (isUnfinished)
        this.wakeWithin(Math.min(Math.max((now - firedAt) / 4, FOLLOW_MS.least), FOLLOW_MS.most));
      await this.attempt(`cannot fire the schedule "${timed.trigger.schedule}" (${timed.id})`, (secrets) =>
        this.advance(timed, states[i]!, now, secrets),
      );
    }
    this.record(finished);
    if (!isDeepStrictEqual(failure, this.failure())) this.wakeWithin(0);
  }

  private async advance(
    timed: TimedSchedule,
    state: ScheduleState,
    now: number,
    secrets: SecretValues,
  ): Promise<void> {
    const { cluster, controller, assignment, signal } = this;
    const { id, trigger, schedule } = timed;
    const known = Math.max(state.firedAt ?? 0, this.recorded?.get(id) ?? 0);
    if (state.wasSuspended || (known === 0 && this.recorded)) return this.fire(timed, this.startedAt!, []);
    // While the record cannot be read, the times to come still fire.
    const reached = new Date(known || this.startedAt!);
    const due = schedule.latest(reached, new Date(now));
    if (!due) return this.wakeWithin(schedule.next(reached).getTime() - now);
    if (this.mode === 'paused') return this.wakeWithin(RECHECK_MS);
    const mirror = mirrorReader(cluster, controller, assignment.epoch, secrets.reading(liveSource(cluster)));
    const keys = await unlessAborted(scheduledKeys(controller, cluster, trigger, due, mirror), signal);
    await this.fire(timed, due.getTime(), keys);
  }

  private async fire({ id, trigger }: TimedSchedule, time: number, keys: string[]): Promise<void> {
    const { cluster, controller, assignment, recordKey } = this;
    const cause = scheduleCause(trigger.schedule, new Date(time));
    const firing = { id, time, keys, cause, follows: recordKey !== undefined };
    await cluster.workqueue.fireSchedule(assignment, controller.name, firing);
    if (keys.length > 0) this.deps.syncAfterEnqueue(cluster);
    this.wakeWithin(0);
  }

  /** It does not wait for the write, so that a slow home cluster holds up no firing. */
  private record(finished: ScheduleTimes): void {
    const { deps, recordKey, recorded, schedules } = this;
    // A cluster that is observed gets no write, and may be the home cluster.
    if (!recordKey || !recorded || this.mode === 'observe' || isDeepStrictEqual(finished, recorded))
      return void this.retries.delete(CANNOT_WRITE);
    this.wakeWithin(RECHECK_MS);
    this.writing ??= this.attempt(CANNOT_WRITE, async () => {
      const renewsAt = Math.max(...schedules.map(({ schedule }) => schedule.next(new Date()).getTime()));
      await deps.scheduleRecord.write(recordKey, finished, renewsAt);
      this.recorded = finished;
    })
      .catch(() => {})
      .finally(() => (this.writing = undefined));
  }

  /** Logs each new error once. It throws only if the assignment is lost. */
  private async attempt(what: string, work: (secrets: SecretValues) => Promise<void>): Promise<void> {
    let retry = this.retries.get(what);
    const secrets = new SecretValues();
    try {
      if (!retry || performance.now() >= retry.at) {
        await work(secrets);
        return void this.retries.delete(what);
      }
    } catch (error) {
      if (error instanceof SupersededError || this.signal.aborted) throw error;
      const failures = (retry?.failures ?? 0) + 1;
      const message = abridged(`${what}: ${secrets.describe(error)}`, MAX_MESSAGE_LENGTH);
      const isWaiting = error instanceof NotSyncedError;
      this.log(isWaiting || message === retry?.message ? 'debug' : 'error', message);
      // The hub's errors are not for its tenants to read.
      const isPrivate = this.deps.runtime.fleet.registry && [CANNOT_READ, CANNOT_WRITE].includes(what);
      const shown = isPrivate ? `${what}: the watcher's log says why` : message;
      const at = performance.now() + backoff(failures, RETRY_MS.first, RETRY_MS.most);
      retry = { failures, at, message, shown: isWaiting ? undefined : shown };
      this.retries.set(what, retry);
    }
    this.wakeWithin(retry.at - performance.now());
  }

  private failure(): KeyFailure | undefined {
    const failing = [...this.retries.values()].filter(({ shown }) => shown);
    if (failing.length === 0) return undefined;
    const count = Math.max(...failing.map(({ failures }) => failures));
    return { count, message: failing.map(({ shown }) => shown).join('; ') };
  }

  /** Whether the cluster has been removed, or the controller disabled in it. One that is refused may be back soon. */
  private hasLeft(): boolean {
    const { fleet } = this.deps.runtime;
    const own = fleet.registrations().filter(({ ref }) => refText(ref) === refText(this.cluster.ref));
    const isIn = (member: Member): boolean =>
      controllersIn(this.deps.runtime, member).some(
        ({ controller }) => controller.name === this.controller.name,
      );
    return !fleet.unready() && own.every(({ member }) => member && !isIn(member));
  }

  /** The snapshot's own mode may be out of date. */
  private get mode(): StoredCluster['mode'] | undefined {
    return this.deps.runtime.fleet.member(this.cluster.id)?.mode;
  }

  private wakeWithin(ms: number): void {
    this.wakeAt = Math.min(this.wakeAt, performance.now() + ms);
  }

  private log(level: 'debug' | 'error', message: string): void {
    this.deps.runtime.log[level]({ cluster: this.cluster.name, controller: this.controller.name }, message);
  }
}
