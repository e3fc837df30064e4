// The workqueue of one cluster: which keys have to run, in what order, and who is running them. It does for a pool of
// processes what client-go's workqueue does for one. Each controller has a lane of its own in it.
//
// The life of a key:
//
//           enqueue              dispatch              begin               finish
//     idle ---------> pending --------------> queued ---------> running -------------> idle
//                      ^ ^ ^                     |                |   |
//                      | | +---- returnTicket ---+                |   |
//                      | |                                        |   | finish with a delay
//                      | +--- finish while dirty, or lock lost ---+   |
//                      |                                              v
//                      +-------- enqueue, or the delay ends ------ delayed
//
//   pending   The key waits in its namespace's list. Enqueueing it again adds nothing, so a burst is one run.
//   queued    The key has a ticket, which travels to a worker as a BullMQ job (../jobs.ts). Only a few tickets are out
//             at a time, and namespaces take turns at them. That is what keeps a flood from holding up the others.
//   running   A worker has traded the ticket for the key's lock, and renews it. Enqueueing the key makes it dirty.
//   delayed   The key waits for its backoff or its `requeueAfter`. Enqueueing it ends the wait.
//
// Every arrow is taken inside one Lua script, so a process that dies leaves each key in one of these states. The
// scripts are in lua/, and share ../lua/scheduler.lua. They keep these invariants:
//
//   A key that is enqueued has a run that begins later. A lost job, a dead worker or an ended delay only waits for
//   `sweep`, which any process may call. The one exception is a change that the key's own last run wrote.
//
//   A key has one run at a time. `begin` honours only the key's latest ticket, and only once. After Redis has lost
//   data, nothing begins until every earlier lock must have run out, and a resync then enqueues every key.
//
// Each method runs one script, whose header gives the contract, and sends the tickets that the script has issued.
import type { Mode, ViewAge } from '../../model/cluster.ts';
import type { KeyFailure } from '../../model/key.ts';
import { controllerOfLease } from '../../model/leases.ts';
import { uniqueToken } from '../../model/token.ts';
import type { Expectation } from '../../model/writes.ts';
import { activityCounts, type HistoryEntry } from '../history/history.ts';
import type { Ticket, TicketReply, TicketSender } from '../jobs.ts';
import type { Keyspace } from '../keyspace.ts';
import type { Assignment } from '../membership/assignments.ts';
import { liveArgument, type LiveIds } from '../membership/membership.ts';
import { batched, script } from '../script.ts';

/** A key's lock. */
export interface HeldKey {
  controller: string;
  key: string;
  token: string;
  epoch: string;
}

export interface EnqueueRequest {
  controller: string;
  /** A cause is one word, for diagnosis. */
  keys: [key: string, cause: string][];
  /** `backlog` is for resyncs, and is served after `fresh`. */
  list: 'fresh' | 'backlog';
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
  /** By stream, for those that are synced: the object with the key's name as JSON, or `''` if there is none. */
  objects: Map<string, string>;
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
  expectations: Expectation[];
  /** The versions that the run wrote and whose events would tell it nothing new. See `Trigger.versions`. */
  ownWrites: string[];
  /** State for the key's next run. */
  carried: string;
  /** Keys that the run has asked for. */
  enqueue: [controller: string, key: string, cause: string][];
  history?: HistoryEntry;
}

export interface SweepRequest {
  /** The enabled controllers. A worker gives the `version` of each that it runs. */
  lanes: { controller: string; version?: string }[];
  /** The worker that sweeps. */
  worker?: string;
  workers: LiveIds;
  /** Repeats every ticket now, since this worker may have declined some that it would now take. */
  repeatTickets?: boolean;
}

/** What a process knows of a cluster's registration. A sweep stores it, unless another process has learnt it later. */
export interface RegistrationView {
  mode: Mode;
  /** A digest of what else the registration says that bears on a run. */
  digest?: string;
  /** Other clusters use the same queues. */
  shared?: boolean;
  /** Default: it is all current. */
  age?: ViewAge;
}

export interface SweepResult {
  /** Undefined where no watcher has begun one. Nothing was done then, and no version announced. */
  epoch: string | undefined;
  /** When time next makes something due, if it does. */
  nextInMs: number | undefined;
  /** It requested a resync, which only a watcher can make. */
  wantsResync: boolean;
  /** Another process has a newer and different view of the registration, and the sweep used that one. */
  isOverruled: boolean;
}

type BeginReply = [string, number, string, (string | 0)[], string, string, string] | 0;
type LaneScan = [scan: 'each' | 'publishers' | 'writers' | 'forget-met', ...args: string[]];

const scripts = {
  enqueue: script<TicketReply[]>('workqueue/enqueue'),
  begin: script<BeginReply[]>('workqueue/begin'),
  renew: script<(0 | 1)[]>('workqueue/renew'),
  finish: script<TicketReply[]>('workqueue/finish'),
  returnTicket: script<TicketReply[]>('workqueue/return-ticket'),
  resumeNamespace: script<TicketReply[]>('workqueue/resume-namespace'),
  hold: script('workqueue/hold'),
  sweep: script<[string, number, 0 | 1, TicketReply[], 0 | 1]>('workqueue/sweep'),
  closeLanes: script<0 | 1>('workqueue/close-lanes'),
  resync: script<string | null>('workqueue/resync'),
  enqueueCalled: script<[(0 | 1)[], TicketReply[]]>('workqueue/enqueue-called'),
  scan: script<[cursor: string, tickets: TicketReply[]]>('workqueue/scan'),
};

/** The argument `withheld` of finish.lua. */
function withheldBy({ history, interrupted }: RunEnding): string {
  if (!history?.record.observed || interrupted) return '';
  const { writes, moreWrites } = history.record;
  return writes.length + moreWrites > 0 ? JSON.stringify({ writes, moreWrites }) : 'nothing';
}

export class Workqueue {
  private readonly beginTogether = batched((calls: string[][]) => scripts.begin(this.keyspace, ...calls));

  private readonly finishTogether = batched(async (calls: { args: string[]; history?: HistoryEntry }[]) => {
    const counts = activityCounts(calls.flatMap(({ history }) => history ?? []));
    const runs = calls.map(({ args }) => args);
    this.tickets.send(await scripts.finish(this.keyspace, uniqueToken(), counts, ...runs));
    return [];
  });

  constructor(
    private readonly keyspace: Keyspace,
    private readonly tickets: TicketSender,
  ) {}

  /** Does nothing in a cluster that no watcher has begun, where every key is about to run anyway. */
  async enqueue({ controller, keys, list, resync, mapped }: EnqueueRequest): Promise<void> {
    const args = [controller, list, resync ? '1' : '0', mapped?.stream ?? '', mapped?.commit ?? ''];
    this.tickets.send(await scripts.enqueue(this.keyspace, uniqueToken(), args, keys.flat()));
  }

  /** Undefined if the ticket is stale, the cluster is paused or its epoch is not open. */
  async begin({ id, controller, key }: Ticket, streams: string[] = []): Promise<BegunRun | undefined> {
    const token = uniqueToken();
    const reply = await this.beginTogether([token, controller, key, id, streams.join(' ')]);
    if (!reply) return undefined;
    const [epoch, waitedMs, cause, found, lastWrites, carried, failure] = reply;
    const objects = new Map<string, string>();
    for (const [i, json] of found.entries()) if (json !== 0) objects.set(streams[i]!, json);
    return {
      held: { controller, key, token, epoch },
      waitedMs,
      cause,
      objects,
      expectations: lastWrites ? expectationsIn(lastWrites) : [],
      carried,
      failures: failure ? (JSON.parse(failure) as KeyFailure).count : 0,
    };
  }

  async renew(locks: HeldKey[]): Promise<boolean[]> {
    const args = locks.flatMap(({ controller, key, token, epoch }) => [controller, key, token, epoch]);
    return (await scripts.renew(this.keyspace, args)).map(Boolean);
  }

  async finish({ controller, key, token, epoch }: HeldKey, ending: RunEnding): Promise<void> {
    const { delay, expectations, failure, enqueue, history } = ending;
    const ownWrites = ending.ownWrites.join(' ');
    const args = [
      controller,
      key,
      token,
      delay === undefined ? '' : String(Math.ceil(delay)),
      ownWrites,
      // `echoes` and `writes` are the stored names.
      expectations.length > 0 ? JSON.stringify({ epoch, echoes: ownWrites, writes: expectations }) : '',
      ending.carried,
      ending.interrupted ? 'unchanged' : failure ? JSON.stringify(failure) : '',
      history?.sort ?? '',
      history?.likeness ?? '-',
      history ? JSON.stringify(history.record) : '',
      withheldBy(ending),
      String(enqueue.length),
      ...enqueue.flat(),
    ];
    await this.finishTogether({ args, history });
  }

  /** Gives back a ticket that this worker will not use. */
  async returnTicket({ id, controller, key }: Ticket): Promise<void> {
    this.tickets.send(await scripts.returnTicket(this.keyspace, uniqueToken(), controller, key, id, 0));
  }

  /** Gives a ticket back, and has its namespace get none for a few seconds, so that the room goes to the others. */
  async deferNamespace({ id, controller, key }: Ticket): Promise<void> {
    this.tickets.send(await scripts.returnTicket(this.keyspace, uniqueToken(), controller, key, id, 1));
  }

  /** Ends the deferral of a ticket's namespace, if there is one. */
  async resumeNamespace({ controller, key }: Ticket): Promise<void> {
    this.tickets.send(await scripts.resumeNamespace(this.keyspace, uniqueToken(), controller, key));
  }

  /** Has no ticket of the cluster issued or repeated for `ms`. Zero ends a hold. */
  async hold(ms: number): Promise<void> {
    await scripts.hold(this.keyspace, ms);
  }

  /** Does what time has made due, as lua/sweep.lua lists it. The roles call it through `StoredCluster.sweep`. */
  async sweep(request: SweepRequest, view: RegistrationView): Promise<SweepResult> {
    const { lanes, worker = '', workers, repeatTickets } = request;
    const [epoch, nextInMs, wantsResync, tickets, isOverruled] = await scripts.sweep(
      this.keyspace,
      uniqueToken(),
      `${view.mode} ${view.digest ?? ''}`,
      Math.ceil(view.age?.registrationMs ?? 0),
      view.shared ? 'several' : 'one',
      Math.ceil(view.age?.sizeMs ?? 0),
      [worker, liveArgument(workers), repeatTickets ? '1' : ''],
      lanes.flatMap(({ controller, version = '' }) => [controller, version]),
    );
    this.tickets.resend(tickets);
    return {
      epoch: epoch || undefined,
      nextInMs: nextInMs < 0 ? undefined : nextInMs,
      wantsResync: wantsResync === 1,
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
      yield* this.scan(controller, 'each', hash, 'backlog', 'resync');
    }
    if (hasFindings) yield* this.scan(controller, 'publishers');
  }

  /** For a relist, which cannot see a child that a run created and that was deleted while nobody watched. */
  async enqueueRecentWriters(controller: string, stream: string): Promise<void> {
    for await (const _ of this.scan(controller, 'writers', stream));
  }

  /** Enqueues every key whose last run failed. */
  async enqueueFailing(controller: string, cause: string): Promise<void> {
    for await (const _ of this.scan(controller, 'each', 'failures', 'fresh', cause));
  }

  async enqueueCalled(calls: { lease: string; key: string }[]): Promise<boolean[]> {
    const keys = calls.flatMap(({ lease, key }) => [controllerOfLease(lease), key]);
    const [canRun, tickets] = await scripts.enqueueCalled(this.keyspace, uniqueToken(), keys);
    this.tickets.send(tickets);
    return canRun.map(Boolean);
  }

  /** Runs one of the scans of lua/scan.lua to its end, and yields after each page. */
  private async *scan(controller: string, ...scan: LaneScan): AsyncGenerator<void> {
    let cursor = '0';
    do {
      const [next, tickets] = await scripts.scan(this.keyspace, uniqueToken(), controller, cursor, scan);
      this.tickets.send(tickets);
      yield;
      cursor = next;
    } while (cursor !== '0');
  }
}

/** The expectations in the JSON that `finish` has stored. */
export function expectationsIn(lastWrites: string): Expectation[] {
  return (JSON.parse(lastWrites) as { writes: Expectation[] }).writes;
}
