// Tickets, and BullMQ as their transport. The workqueues in Lua are the record of what has to run, and a ticket only
// tells some worker that a lane has pending keys. A script publishes it straight to a worker that is idle in that lane.
// If there is none, the script's caller adds a job, which waits until any worker takes it.
//
// This is a transactional outbox: the keys are enqueued in the same step as the change behind them, and sweeps send
// more tickets for as long as keys are pending. So a ticket may be lost, late or repeated, and no sender waits for one.
import type * as BullMQ from 'bullmq';
import { WaitGroup } from '../../infra/primitives/waiting.ts';
import type { RedisClient } from '../../infra/redis/connection.ts';
import { requireLibrary } from '../../infra/redis/libraries.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';

/** An unused ticket is sent again after this long. That sweep also finds any retry that the run has scheduled. */
export const TICKET_REPEAT_MS = 1000;

/** Where a key waits. `fresh` has changes, and is served before `backlog`, which has resyncs. */
export type PendingList = 'fresh' | 'backlog';

/** It is also the data of a job. */
export interface Ticket {
  /** A member's id. */
  cluster: string;
  controller: string;
  /** The more urgent of the lane's lists that have keys. */
  list: PendingList;
}

/** A ticket as a cluster's script returns it. */
export type TicketReply = [controller: string, list: PendingList];

/** Sends one cluster's tickets as jobs. It neither waits nor fails. */
export interface TicketSender {
  send(tickets: TicketReply[]): void;
}

/** Reads a ticket that a script has published to an inbox. */
export function parseTicket(message: string): Ticket {
  const [controller = '', list, cluster = ''] = message.split(' ');
  return { cluster: decodeURIComponent(cluster), controller, list: list as PendingList };
}

type JobQueue = BullMQ.Queue<Ticket>;

/** Each controller has one queue. The braces are a hash tag, which keeps it on one node of a Redis Cluster. */
export const bullName = (controller: string): string => `{${controller}}`;

/** BullMQ's version check needs INFO, which a managed Redis may deny. */
export const bullOptions = (prefix: string): { prefix: string; skipVersionCheck: true } => ({
  prefix: `${prefix}:queue`,
  skipVersionCheck: true,
});

/** The sending end of every controller's queue. BullMQ is loaded on first use, since a scrape or a check needs none. */
export class JobQueues {
  private readonly queues = new Map<string, JobQueue>();
  private readonly sending = new WaitGroup();

  constructor(
    private readonly redis: RedisClient,
    private readonly prefix: string,
    private readonly log: Logger,
  ) {}

  /** Loads BullMQ now. A process with a heartbeat should not stall for that at its first ticket. */
  preload(): void {
    requireLibrary('bullmq');
  }

  /** While `isWanted` is false the cluster's tickets are dropped. */
  senderFor(cluster: string, isWanted = (): boolean => true): TicketSender {
    return {
      send: (tickets) => {
        if (!isWanted()) return;
        for (const [controller, list] of tickets) {
          // A job with the id of one that waits adds nothing, so a lane has at most one for each list.
          const jobId = `${encodeURIComponent(cluster)}.${list}`;
          this.track(this.queueOf(controller).add('reconcile', { cluster, controller, list }, { jobId }));
        }
      },
    };
  }

  /** Removes the two queues that a controller had in layout 1. */
  removeOldQueues(controller: string): void {
    for (const name of ['express', 'bulk']) {
      const queue = this.inspect(`${controller}.${name}`);
      const remove = async (exists: number): Promise<unknown> => exists && queue.obliterate({ force: true });
      this.track(this.redis.exists(queue.toKey('meta')).then(remove));
    }
  }

  /** A controller's queue, for a dashboard. Opening it writes nothing. */
  inspect(controller: string): JobQueue {
    return this.open(controller, { skipMetasUpdate: true });
  }

  /** Waits for the jobs that are on their way. */
  async close(): Promise<void> {
    await this.sending.wait();
    await Promise.all([...this.queues.values()].map((queue) => queue.close()));
  }

  private track(work: Promise<unknown>): void {
    this.sending.add(work).catch((error: unknown) => this.log.debug(`BullMQ: ${messageOf(error)}`));
  }

  private queueOf(controller: string): JobQueue {
    if (!this.queues.has(controller))
      this.queues.set(controller, this.open(controller, { streams: { events: { maxLen: 100 } } }));
    return this.queues.get(controller)!;
  }

  private open(controller: string, options: Partial<BullMQ.QueueOptions>): JobQueue {
    const { Queue } = requireLibrary('bullmq');
    const queue = new Queue<Ticket>(bullName(controller), {
      ...bullOptions(this.prefix),
      ...options,
      connection: this.redis,
      skipWaitingForReady: true,
    });
    // The connection reports its own errors.
    queue.on('error', () => {});
    return queue;
  }
}
