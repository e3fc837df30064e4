// The workqueue of one cluster: which keys have to run, in what order, and who is running them. It does for a pool of
// processes what client-go's workqueue does for one. Each controller has a lane of its own in it.
//
// The life of a key:
//
//           enqueue              dequeue              the next dequeue
//     idle ---------> pending -------------> running ------------------> idle
//                      ^   ^                  |   |
//                      |   +- dirty, or the --+   | it ends with a delay
//                      |      lock is lost        v
//                      +- enqueue, or time is up - delayed
//
//   pending   The key waits in its namespace's list. Enqueueing it again adds nothing, so a burst is one run.
//   running   A worker has the key's lock, and renews it. Enqueueing the key makes it dirty.
//   delayed   The key waits for its backoff or its `requeueAfter`. Enqueueing it ends the wait.
//
// Workers pull: a ticket (../jobs.ts) only tells one that a lane has keys. It then dequeues as many as it has room
// for, and each later dequeue ends its finished runs and brings the next keys. So a single change is one small round
// trip, and a backlog is taken in batches.
//
// Every arrow is taken inside one Lua script, so a process that dies leaves each key in one of these states. The
// scripts are in lua/, and share ../lua/scheduler.lua. They keep these invariants:
//
//   A key that is enqueued has a run that begins later. A lost ticket, a dead worker or an ended delay only waits for
//   `sweep`, which any process may call. The one exception is a change that the key's own last run wrote.
//
//   A key has one run at a time, since only a pending key is dequeued. After Redis has lost data, nothing begins until
//   every earlier lock must have run out, and a resync then enqueues every key.
//
// Each method runs one script, whose header gives the contract, and sends the jobs that the script asks for.
import type { Cluster, Mode } from '../../model/cluster.ts';
import type { KeyFailure } from '../../model/key.ts';
import { controllerOfLease } from '../../model/leases.ts';
import { uniqueToken } from '../../model/token.ts';
import type { Expectation } from '../../model/writes.ts';
import { activityCounts, type HistoryEntry } from '../history/history.ts';
import type { PendingList, TicketReply, TicketSender } from '../jobs.ts';
import type { Keyspace } from '../keyspace.ts';
import type { Assignment } from '../membership/assignments.ts';
import { liveArgument, type LiveIds } from '../membership/membership.ts';
import { script } from '../script.ts';

/** A key's lock. */
export interface HeldKey {
  controller: string;
  key: string;
  token: string;
  epoch: string;
  /** The cluster's mode when the lock was taken, if a registration can change it. */
  mode?: Mode | undefined;
}

/** An `overruled` lock is still held, but another process has learnt of a change of the cluster's mode. */
type Renewal = 'held' | 'lost' | 'overruled';

export interface EnqueueRequest {
  controller: string;
  /** A cause is one word, for diagnosis. */
  keys: [key: string, cause: string][];
  list: PendingList;
  /** Requests a resync of the controller as well. */
  resync?: boolean;
  /** The commit up to which the controller's mappers have now seen a stream's changes. */
  mapped?: { stream: string; commit: string };
}

/** A key's lock, and what its run starts from. */
export interface BegunRun {
  held: HeldKey;
  waitedMs: number;
  cause: string;
  /** Workers have died while running the key, so nothing else should run beside it. */
  runsAlone: boolean;
  /** For each of the request's streams, the JSON of the object with the key's name: `''` if none, 0 if unread. */
  objects: (string | 0)[];
  /** The writes of the key's last run, if the mirror does not show them all yet. */
  expectations: Expectation[];
  /** What the previous run left for this one. */
  carried: string;
  /** How many of the key's runs in a row have failed. */
  failures: number;
}

export interface RunEnding {
  /** Milliseconds until the key runs again, if it should without a change. */
  delay?: number;
  failure?: KeyFailure;
  /** The run was interrupted, so the key's failures stand as they were. */
  interrupted?: boolean;
  /** The key was not run at all, and is pending again for this cause. */
  unrunCause?: string;
  expectations: Expectation[];
  /** The versions that the run wrote and whose events would tell it nothing new. See `Trigger.versions`. */
  ownWrites: string[];
  /** State for the key's next run. */
  carried: string;
  /** Keys that the run has asked for. */
  enqueue: [controller: string, key: string, cause: string][];
  history?: HistoryEntry;
}

export interface FinishedRun {
  held: HeldKey;
  ending: RunEnding;
}

/** What a worker can take on in one lane. */
export interface Room {
  /** How many runs it could start, and how many keys it takes now. */
  capacity: number;
  count: number;
  /** How many of those go to a resync although changes wait. */
  backlogFirst: number;
  /** The most runs that it may have in a namespace, and how many it has in each. */
  perNamespace: number;
  running: ReadonlyMap<string, number>;
}

export interface DequeueRequest {
  controller: string;
  finished: FinishedRun[];
  room: Room;
  /** No key is taken unless the last sweep stored the same. */
  registration?: RegistrationView | undefined;
  /** Where the worker works. Undefined for all namespaces. */
  namespaces?: Cluster['namespaces'];
  /** Where to read the object with each key's name. An id that ends in `@` is completed by the key's namespace. */
  streams?: string[];
  /** The worker's channel. If it leaves the lane empty and has capacity left, a later ticket is published there. */
  inbox?: string | undefined;
}

export interface Dequeued {
  runs: BegunRun[];
  /** The stored registration is not the worker's. A sweep tells which is the newer. */
  isDisputed: boolean;
  /** Some key may still be pending, if only for another worker. */
  isAnyLeft: boolean;
  /** What this worker could take next, had it the slots: the more urgent list, and from how many namespaces at least. */
  next: { list: PendingList; namespaces: number } | undefined;
}

export interface SweepRequest {
  /** The enabled controllers. A worker gives the `version` of each that it runs. */
  lanes: { controller: string; version?: string }[];
  /** The worker that sweeps. */
  worker?: string;
  workers: LiveIds;
  /** How soon the next sweep is due while the workers run several versions. */
  pollMs?: number;
}

/** What a process knows of a cluster's registration. A sweep stores it, unless another process has learnt it later. */
export interface RegistrationView {
  mode: Mode;
  /** A digest of what else the registration says that bears on a run. */
  digest?: string;
  /** How long ago the process learnt it. Default: just now. */
  ageMs?: number | undefined;
}

export interface SweepResult {
  /** Undefined where no watcher has begun one. Nothing was done then, and no version announced. */
  epoch: string | undefined;
  /** When time next makes something due, if it does. */
  nextInMs: number | undefined;
  /** It requested a resync, which only a watcher can make. */
  wantsResync: boolean;
  /** For a worker: its lanes that have pending keys. Nobody else has been told of them. */
  tickets: TicketReply[];
  /** Another process has a newer and different view of the registration, and the sweep used that one. */
  isOverruled: boolean;
}

/** How a schedule stands in Redis. */
export interface ScheduleState {
  /** The last time that it fired, or when it began, in epoch milliseconds. */
  firedAt: number | undefined;
  /** It has been removed since, or its controller disabled in the cluster. */
  wasSuspended: boolean;
  /** Some key that it has fired is not idle yet. */
  isUnfinished: boolean;
}

/** One time of a schedule. */
export interface Firing {
  id: string;
  time: number;
  keys: string[];
  cause: string;
  /** Has `isUnfinished` tell of these keys. */
  follows: boolean;
}

const KEYS_PER_FIRING_SCRIPT = 1000;
/** What is wrong with a controller's schedules shows as the failure of this key, which never runs. */
const SCHEDULES_KEY = '/(schedules)';

type RunReply = [string, number, string, 0 | 1, string, string, string, ...(string | 0)[]];
type LaneScan = [
  scan: 'each' | 'publishers' | 'writers' | 'forget-met' | 'forget-carried',
  ...args: string[],
];

const scripts = {
  enqueue: script<TicketReply[]>('workqueue/enqueue'),
  dequeue: script<[string | 0, TicketReply[], 0 | 1, number, number, RunReply[]]>('workqueue/dequeue'),
  renew: script<Renewal[]>('workqueue/renew'),
  sendTicket: script<TicketReply[]>('workqueue/send-ticket'),
  hold: script('workqueue/hold'),
  sweep: script<[string, number, 0 | 1, TicketReply[], 0 | 1]>('workqueue/sweep'),
  closeLanes: script<0 | 1>('workqueue/close-lanes'),
  resync: script<string | null>('workqueue/resync'),
  readSchedules: script<[number, 0 | 1, [number, 0 | 1][]]>('workqueue/read-schedules'),
  fireSchedule: script<TicketReply[]>('workqueue/fire-schedule'),
  enqueueCalled: script<[(0 | 1)[], TicketReply[]]>('workqueue/enqueue-called'),
  scan: script<[cursor: string, tickets: TicketReply[]]>('workqueue/scan'),
};

const registrationText = ({ mode, digest = '' }: RegistrationView): string => `${mode} ${digest}`;

function withheldBy({ history, interrupted }: RunEnding): string | undefined {
  if (!history?.record.observed || interrupted) return undefined;
  const { writes, moreWrites } = history.record;
  return writes.length + moreWrites > 0 ? JSON.stringify({ writes, moreWrites }) : 'nothing';
}

/** An ending as ../lua/finish.lua takes it. */
function endingText({ held: { epoch }, ending }: FinishedRun): string {
  const { delay, expectations, failure, history } = ending;
  const ownWrites = ending.ownWrites.join(' ');
  const text = JSON.stringify({
    delayMs: delay && Math.ceil(delay),
    ownWrites: ownWrites || undefined,
    // `echoes` and `writes` are the stored names.
    lastWrites: expectations[0] && JSON.stringify({ epoch, echoes: ownWrites, writes: expectations }),
    carried: ending.carried || undefined,
    failure: failure && JSON.stringify(failure),
    interrupted: ending.interrupted,
    unrunCause: ending.unrunCause,
    sort: history?.sort,
    likeness: history?.sort && history.likeness,
    record: history?.sort && JSON.stringify(history.record),
    withheld: withheldBy(ending),
  });
  return text === '{}' ? '' : text;
}

export class Workqueue {
  constructor(
    private readonly keyspace: Keyspace,
    private readonly tickets: TicketSender,
  ) {}

  /** Does nothing in a cluster that no watcher has begun, where every key is about to run anyway. */
  async enqueue({ controller, keys, list, resync, mapped }: EnqueueRequest): Promise<void> {
    const args = [controller, list, resync ? '1' : '0', mapped?.stream ?? '', mapped?.commit ?? ''];
    const runnable = keys.filter(([key]) => key !== SCHEDULES_KEY);
    this.tickets.send(await scripts.enqueue(this.keyspace, args, runnable.flat()));
  }

  /** Ends runs and begins the next. None begins while the cluster is paused, its epoch is not open or Redis is full. */
  async dequeue(request: DequeueRequest): Promise<Dequeued> {
    const { controller, finished, room, registration, namespaces, streams = [], inbox = '' } = request;
    const token = uniqueToken();
    const { capacity, count, backlogFirst, perNamespace } = room;
    const args = [controller, token, registration ? registrationText(registration) : '', inbox];
    args.push(`${capacity}`, `${count}`, `${backlogFirst}`, `${perNamespace}`);
    args.push(namespaces ? ` ${namespaces.join(' ')} ` : '', streams.join(' '));
    args.push(activityCounts(finished.flatMap(({ ending }) => ending.history ?? [])), `${room.running.size}`);
    for (const [namespace, runs] of room.running) args.push(namespace, `${runs}`);
    args.push(`${finished.length}`);
    for (const run of finished) args.push(run.held.key, run.held.token, endingText(run));
    for (const { ending } of finished) for (const target of ending.enqueue) args.push(...target);

    const [epoch, tickets, isAnyLeft, withChanges, waiting, runs] = await scripts.dequeue(
      this.keyspace,
      args,
    );
    this.tickets.send(tickets);
    if (epoch === 0) return { runs: [], isDisputed: true, isAnyLeft: true, next: undefined };
    return {
      runs: runs.map(([key, waitedMs, cause, runsAlone, lastWrites, carried, failure, ...objects]) => ({
        held: { controller, key, token, epoch, mode: registration?.mode },
        waitedMs,
        cause,
        runsAlone: runsAlone === 1,
        objects,
        expectations: lastWrites ? expectationsIn(lastWrites) : [],
        carried,
        failures: failure ? (JSON.parse(failure) as KeyFailure).count : 0,
      })),
      isDisputed: false,
      isAnyLeft: isAnyLeft === 1,
      next: waiting > 0 ? { list: withChanges > 0 ? 'fresh' : 'backlog', namespaces: waiting } : undefined,
    };
  }

  renew(locks: HeldKey[]): Promise<Renewal[]> {
    const args = locks.flatMap((lock) => [
      lock.controller,
      lock.key,
      lock.token,
      lock.epoch,
      lock.mode ?? '',
    ]);
    return scripts.renew(this.keyspace, args);
  }

  /** Tells some worker of a lane's pending keys, if it has any. */
  async sendTicket(controller: string): Promise<void> {
    this.tickets.send(await scripts.sendTicket(this.keyspace, controller));
  }

  /** Has no ticket of the cluster sent for `ms`. Zero ends a hold. */
  async hold(ms: number): Promise<void> {
    await scripts.hold(this.keyspace, ms);
  }

  /** Does what time has made due, as lua/sweep.lua lists it. The roles call it through `StoredCluster.sweep`. */
  async sweep(request: SweepRequest, view: RegistrationView): Promise<SweepResult> {
    const { lanes, worker = '', workers, pollMs = 0 } = request;
    const [epoch, nextInMs, wantsResync, tickets, isOverruled] = await scripts.sweep(
      this.keyspace,
      registrationText(view),
      Math.ceil(view.ageMs ?? 0),
      [worker, liveArgument(workers)],
      pollMs,
      lanes.flatMap(({ controller, version = '' }) => [controller, version]),
    );
    if (!worker) this.tickets.send(tickets);
    return {
      epoch: epoch || undefined,
      nextInMs: nextInMs < 0 ? undefined : nextInMs,
      wantsResync: wantsResync === 1,
      tickets: worker ? tickets : [],
      isOverruled: isOverruled === 1,
    };
  }

  /** Empties the lanes of disabled controllers. Call it again while it resolves to true: keys are still running. */
  async closeLanes(controllers: string[]): Promise<boolean> {
    return (await scripts.closeLanes(this.keyspace, controllers)) === 1;
  }

  /** The number of the resync that is due, if one is: because it was requested, the code changed, or time has passed. */
  async dueResync(
    by: Assignment,
    controller: string,
    version: string,
    periodMs: number,
  ): Promise<string | undefined> {
    return (
      (await scripts.resync(this.keyspace, by.id, by.token, controller, version, periodMs, '')) ?? undefined
    );
  }

  /** Notes that the resync with this number has enqueued every key. */
  async finishResync(by: Assignment, controller: string, version: string, number: string): Promise<void> {
    await scripts.resync(this.keyspace, by.id, by.token, controller, version, '', number);
  }

  /**
   * The first part of a resync. It enqueues the keys that have left something behind, since no object may lead to them
   * any more, and one more run clears what they left. It yields after each page, so that the caller can pace it.
   */
  async *enqueueLeftovers(controller: string, hasFindings: boolean): AsyncGenerator<void> {
    yield* this.scan(controller, 'forget-met');
    for (const hash of ['failures', 'carried', 'observed']) {
      yield* this.scan(controller, 'each', hash, 'backlog', 'resync', SCHEDULES_KEY);
    }
    if (hasFindings) yield* this.scan(controller, 'publishers');
  }

  /** The same for a controller whose keys a resync must not run. It forgets what one more run would have cleared. */
  async *forgetLeftovers(controller: string): AsyncGenerator<void> {
    yield* this.scan(controller, 'forget-met');
    yield* this.scan(controller, 'forget-carried');
  }

  /**
   * Also suspends the controller's schedules that are not among `ids`, and shows their `failure` or that it has ended.
   * `now` is by Redis's clock. If it `isBehind`, another call would find more finished keys.
   */
  async readSchedules(
    by: Assignment,
    controller: string,
    ids: string[],
    failure?: KeyFailure,
  ): Promise<{ now: number; isBehind: boolean; states: ScheduleState[] }> {
    const args = [by.id, by.token, controller, SCHEDULES_KEY, failure ? JSON.stringify(failure) : ''];
    const [now, isBehind, replies] = await scripts.readSchedules(this.keyspace, args, ids);
    const states = replies.map(([time, isUnfinished]) => ({
      firedAt: time > 0 ? time : undefined,
      wasSuspended: time === 0,
      isUnfinished: isUnfinished === 1,
    }));
    return { now, isBehind: isBehind === 1, states };
  }

  /** For a controller without schedules, whose last version may have had some. */
  async suspendSchedules(by: Assignment, controller: string): Promise<void> {
    await this.readSchedules(by, controller, []);
  }

  /** Does nothing if the schedule has reached that time already. It counts as reached with the last batch of keys. */
  async fireSchedule(by: Assignment, controller: string, firing: Firing): Promise<void> {
    const { id, time, cause, follows } = firing;
    const rest = [...new Set(firing.keys)];
    do {
      const keys = rest.splice(0, KEYS_PER_FIRING_SCRIPT);
      const args = [by.id, by.token, controller, id, time, Number(rest.length === 0), Number(follows), cause];
      this.tickets.send(await scripts.fireSchedule(this.keyspace, ...args, keys));
    } while (rest.length > 0);
  }

  /** For a relist, which cannot see a child that a run created and that was deleted while nobody watched. */
  async enqueueRecentWriters(controller: string, stream: string): Promise<void> {
    for await (const _ of this.scan(controller, 'writers', stream));
  }

  /** Enqueues every key whose last run failed. */
  async enqueueFailing(controller: string, cause: string): Promise<void> {
    for await (const _ of this.scan(controller, 'each', 'failures', 'fresh', cause, SCHEDULES_KEY));
  }

  async enqueueCalled(calls: { lease: string; key: string }[]): Promise<boolean[]> {
    const keys = calls.flatMap(({ lease, key }) => [controllerOfLease(lease), key]);
    const [canRun, tickets] = await scripts.enqueueCalled(this.keyspace, keys);
    this.tickets.send(tickets);
    return canRun.map(Boolean);
  }

  /** Runs one of the scans of lua/scan.lua to its end, and yields after each page. */
  private async *scan(controller: string, ...scan: LaneScan): AsyncGenerator<void> {
    let cursor = '0';
    do {
      const [next, tickets] = await scripts.scan(this.keyspace, controller, cursor, scan);
      this.tickets.send(tickets);
      yield;
      cursor = next;
    } while (cursor !== '0');
  }
}

/** The expectations in the JSON that a run has left. */
export function expectationsIn(lastWrites: string): Expectation[] {
  return (JSON.parse(lastWrites) as { writes: Expectation[] }).writes;
}
