import type * as BullMQ from 'bullmq';
import type { RedisClient } from '../../../infra/redis/connection.ts';
import { requireLibrary } from '../../../infra/redis/libraries.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { QueueName, Ticket } from './scheduling.ts';

const { Queue } = requireLibrary('bullmq');

export interface JobData {
  cluster: string;
  key: string;
  backlog: boolean;
  alone: boolean;
}

type JobQueue = BullMQ.Queue<JobData>;

interface NewJob {
  name: string;
  data: JobData;
  opts: { jobId: string };
}

/** The braces are a hash tag: each queue lives on one shard of a Redis Cluster. */
export const nameOf = (controller: string, queue: QueueName): string => `{${controller}.${queue}}`;

/** BullMQ's version check needs INFO, which a managed Redis may deny. */
export const sharedOptions = (prefix: string): { prefix: string; skipVersionCheck: true } => ({
  prefix: `${prefix}:queue`,
  skipVersionCheck: true,
});

function jobsByQueue(cluster: string, offers: Ticket[]): Map<string, NewJob[]> {
  const jobs = new Map<string, NewJob[]>();
  for (const { controller, queue, ticket, key, backlog, alone } of offers) {
    const name = nameOf(controller, queue);
    if (!jobs.has(name)) jobs.set(name, []);
    jobs
      .get(name)!
      .push({ name: 'reconcile', data: { cluster, key, backlog, alone }, opts: { jobId: ticket } });
  }
  return jobs;
}

/** The connection joins these into one write, which is cheaper than the pipeline that `addBulk` sets up. */
function add(queue: JobQueue, jobs: NewJob[]): Promise<unknown> {
  return Promise.all(jobs.map(({ name, data, opts }) => queue.add(name, data, opts)));
}

/** Turns offers into BullMQ jobs. The ticket is the job's id, so repeating an offer adds nothing. */
export class JobSender {
  private readonly queues = new Map<string, JobQueue>();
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
  send(cluster: string, offers: Ticket[]): void {
    for (const [name, jobs] of jobsByQueue(cluster, offers)) this.track(add(this.queue(name), jobs));
  }

  /** Like `send`, for a sweep's offers. In a flood their jobs are all still waiting, which one command can tell. */
  resend(cluster: string, offers: Ticket[]): void {
    for (const [name, jobs] of jobsByQueue(cluster, offers))
      this.track(this.addUnlessAllExist(this.queue(name), jobs));
  }

  /** Removes the jobs of tickets that will not be honoured. One that stays is dropped by the worker that takes it. */
  async withdraw(tickets: Pick<Ticket, 'controller' | 'queue' | 'ticket'>[]): Promise<void> {
    await Promise.allSettled(
      tickets.map(({ controller, queue, ticket }) => this.queue(nameOf(controller, queue)).remove(ticket)),
    );
  }

  async close(): Promise<void> {
    await Promise.all(this.sending);
    await Promise.all([...this.queues.values()].map((queue) => queue.close()));
  }

  private async addUnlessAllExist(queue: JobQueue, jobs: NewJob[]): Promise<void> {
    const keys = jobs.map(({ opts }) => queue.toKey(opts.jobId));
    if (jobs.length === 1 || (await this.redis.exists(keys)) < jobs.length) await add(queue, jobs);
  }

  private track(adding: Promise<unknown>): void {
    const sent: Promise<unknown> = adding
      .catch((error) => this.log.debug(`jobs will be offered again: ${messageOf(error)}`))
      .finally(() => this.sending.delete(sent));
    this.sending.add(sent);
  }

  private queue(name: string): JobQueue {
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
