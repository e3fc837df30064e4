// Tickets, and BullMQ as their transport. The workqueues in Lua are the record of what has to run, and a job only tells
// some worker of a ticket. This is a transactional outbox: a script issues a ticket in the same step as the change
// behind it, the job is added afterwards, and a sweep sends the ticket again until a worker has used it. So a job may
// be lost, late or repeated, and no sender has to wait for one.
import type * as BullMQ from 'bullmq';
import { WaitGroup } from '../../infra/primitives/waiting.ts';
import type { RedisClient } from '../../infra/redis/connection.ts';
import { requireLibrary } from '../../infra/redis/libraries.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';

/** Each controller has both. `express` carries the first few changes of each namespace past the floods in `bulk`. */
export const QUEUES = ['express', 'bulk'] as const;
export type QueueName = (typeof QUEUES)[number];

/** A key's turn to run. Only the latest ticket of a key is honoured, so delivering one twice or late is harmless. */
export interface Ticket {
  /** Also the id of its job, so sending a ticket again adds nothing while that job waits. */
  id: string;
  controller: string;
  queue: QueueName;
  /** `namespace/name`. */
  key: string;
  /** It is part of a resync. */
  backlog: boolean;
  /** Workers have died while running the key, so nothing else should run beside it. */
  alone: boolean;
}

/** A ticket as a script returns it. */
export type TicketReply = [
  controller: string,
  queue: QueueName,
  id: string,
  key: string,
  backlog: 0 | 1,
  alone: 0 | 1,
];

export interface JobData extends Pick<Ticket, 'key' | 'backlog' | 'alone'> {
  /** A member's id. */
  cluster: string;
}

/** Sends one cluster's tickets. Neither method waits or fails. */
export interface TicketSender {
  send(tickets: TicketReply[]): void;
  /** For a sweep's tickets. In a flood their jobs are all still waiting, which one command can tell. */
  resend(tickets: TicketReply[]): void;
}

type JobQueue = BullMQ.Queue<JobData>;

/** The braces are a hash tag: each queue lives on one node of a Redis Cluster. */
export const bullName = (controller: string, queue: QueueName): string => `{${controller}.${queue}}`;

/** BullMQ's version check needs INFO, which a managed Redis may deny. */
export const bullOptions = (prefix: string): { prefix: string; skipVersionCheck: true } => ({
  prefix: `${prefix}:queue`,
  skipVersionCheck: true,
});

/** The connection joins these into one write, which is cheaper than the pipeline that `addBulk` sets up. */
function addJobs(queue: JobQueue, cluster: string, tickets: TicketReply[]): Promise<unknown> {
  return Promise.all(
    tickets.map(([, , jobId, key, backlog, alone]) =>
      queue.add('reconcile', { cluster, key, backlog: backlog === 1, alone: alone === 1 }, { jobId }),
    ),
  );
}

/** The sending end of every controller's queues. BullMQ is loaded on first use, since a scrape or a check needs none. */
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
    const sending = (add: typeof addJobs) => (tickets: TicketReply[]) => {
      if (tickets.length === 0 || !isWanted()) return;
      for (const [queue, its] of this.byQueue(tickets)) {
        this.sending
          .add(add(queue, cluster, its))
          .catch((error: unknown) => this.log.debug(`tickets will be sent again: ${messageOf(error)}`));
      }
    };
    return { send: sending(addJobs), resend: sending((...args) => this.addUnlessAllExist(...args)) };
  }

  /** Removes the jobs of tickets that will not be honoured. One that stays is dropped by the worker that takes it. */
  async withdraw(tickets: [controller: string, queue: QueueName, id: string][]): Promise<void> {
    await Promise.allSettled(
      tickets.map(([controller, queue, id]) => this.queueOf(controller, queue).remove(id)),
    );
  }

  /** A controller's queues, for a dashboard. Opening them writes nothing. */
  inspect(controller: string): { name: QueueName; queue: JobQueue }[] {
    return QUEUES.map((name) => ({
      name,
      queue: this.open(bullName(controller, name), { skipMetasUpdate: true }),
    }));
  }

  /** Waits for the jobs that are on their way. */
  async close(): Promise<void> {
    await this.sending.wait();
    await Promise.all([...this.queues.values()].map((queue) => queue.close()));
  }

  private byQueue(tickets: TicketReply[]): Map<JobQueue, TicketReply[]> {
    const groups = new Map<JobQueue, TicketReply[]>();
    for (const ticket of tickets) {
      const queue = this.queueOf(ticket[0], ticket[1]);
      if (!groups.has(queue)) groups.set(queue, []);
      groups.get(queue)!.push(ticket);
    }
    return groups;
  }

  private async addUnlessAllExist(queue: JobQueue, cluster: string, tickets: TicketReply[]): Promise<void> {
    const keys = tickets.map(([, , id]) => queue.toKey(id));
    if (keys.length === 1 || (await this.redis.exists(keys)) < keys.length)
      await addJobs(queue, cluster, tickets);
  }

  private queueOf(controller: string, queue: QueueName): JobQueue {
    const name = bullName(controller, queue);
    if (!this.queues.has(name))
      this.queues.set(name, this.open(name, { streams: { events: { maxLen: 100 } } }));
    return this.queues.get(name)!;
  }

  private open(name: string, options: Partial<BullMQ.QueueOptions>): JobQueue {
    const { Queue } = requireLibrary('bullmq');
    const queue = new Queue<JobData>(name, {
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
