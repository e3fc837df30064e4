import { Queue } from 'bullmq';
import type { Logger } from '../telemetry/log.ts';
import { messageOf } from '../telemetry/message.ts';
import type { RedisClient } from './connection.ts';
import type { Offer, QueueName } from './scheduling.ts';

export interface JobData {
  cluster: string;
  key: string;
  backlog: boolean;
  alone: boolean;
}

/** The braces are a hash tag: each queue lives on one shard of a Redis Cluster. */
export const nameOf = (controller: string, queue: QueueName): string => `{${controller}.${queue}}`;

/** BullMQ's version check needs INFO, which a managed Redis may deny. */
export const sharedOptions = (prefix: string): { prefix: string; skipVersionCheck: true } => ({
  prefix: `${prefix}:queue`,
  skipVersionCheck: true,
});

/** Turns offers into BullMQ jobs. The ticket is the job's id, so repeating an offer adds nothing. */
export class JobSender {
  private readonly queues = new Map<string, Queue<JobData>>();
  private readonly sending = new Set<Promise<unknown>>();
  private readonly redis: RedisClient;
  private readonly prefix: string;
  private readonly log: Logger;

  constructor(redis: RedisClient, prefix: string, log: Logger) {
    this.redis = redis;
    this.prefix = prefix;
    this.log = log;
  }

  /** Does not wait or fail: an offer that nobody takes is repeated by a sweep. */
  send(cluster: string, offers: Offer[]): void {
    const jobs = new Map<string, { name: string; data: JobData; opts: { jobId: string } }[]>();
    for (const { controller, queue, ticket, key, backlog, alone } of offers) {
      const name = nameOf(controller, queue);
      if (!jobs.has(name)) jobs.set(name, []);
      jobs
        .get(name)!
        .push({ name: 'reconcile', data: { cluster, key, backlog, alone }, opts: { jobId: ticket } });
    }
    for (const [name, batch] of jobs) {
      const [queue, first] = [this.queue(name), batch[0]!];
      // Setting up the pipeline of a bulk add takes longer than adding one job.
      const adding = batch.length > 1 ? queue.addBulk(batch) : queue.add(first.name, first.data, first.opts);
      const sent: Promise<unknown> = adding
        .catch((error) => this.log.debug(`jobs will be offered again: ${messageOf(error)}`))
        .finally(() => this.sending.delete(sent));
      this.sending.add(sent);
    }
  }

  /** Removes the jobs of tickets that will not be honoured. One that stays is dropped by the worker that takes it. */
  async withdraw(tickets: Pick<Offer, 'controller' | 'queue' | 'ticket'>[]): Promise<void> {
    await Promise.allSettled(
      tickets.map(({ controller, queue, ticket }) => this.queue(nameOf(controller, queue)).remove(ticket)),
    );
  }

  async close(): Promise<void> {
    await Promise.all(this.sending);
    await Promise.all([...this.queues.values()].map((queue) => queue.close()));
  }

  private queue(name: string): Queue<JobData> {
    let queue = this.queues.get(name);
    if (!queue) {
      queue = new Queue<JobData>(name, {
        ...sharedOptions(this.prefix),
        connection: this.redis,
        skipWaitingForReady: true,
        streams: { events: { maxLen: 100 } },
      });
      // The connection reports its own errors.
      queue.on('error', () => {});
      this.queues.set(name, queue);
    }
    return queue;
  }
}
