import { Queue, Worker } from 'bullmq';
import { type Logger, messageOf } from '../telemetry/log.ts';
import type { RedisClient } from './connection.ts';
import { type Offer, type QueueName } from './scheduling.ts';

interface JobData {
  cluster: string;
  key: string;
  alone: boolean;
}

/** The braces are a hash tag: each queue lives on one shard of a Redis Cluster. */
const nameOf = (controller: string, queue: QueueName): string => `{${controller}.${queue}}`;

/** BullMQ's version check needs INFO, which a managed Redis may deny. */
const sharedOptions = (prefix: string): { prefix: string; skipVersionCheck: true } => ({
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
    for (const { controller, queue, ticket, key, alone } of offers) {
      const name = nameOf(controller, queue);
      if (!jobs.has(name)) jobs.set(name, []);
      jobs.get(name)!.push({ name: 'reconcile', data: { cluster, key, alone }, opts: { jobId: ticket } });
    }
    for (const [name, batch] of jobs) {
      const sent: Promise<unknown> = this.queue(name)
        .addBulk(batch)
        .catch((error) => this.log.debug(`jobs will be offered again: ${messageOf(error)}`))
        .finally(() => this.sending.delete(sent));
      this.sending.add(sent);
    }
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

export interface Consumer {
  /** Stops taking jobs, and waits for those that it has. */
  close(): Promise<void>;
}

export interface ConsumerOptions {
  redis: RedisClient;
  prefix: string;
  controller: string;
  queue: QueueName;
  concurrency: number;
  log: Logger;
  /** Resolves when the job's place is free for the next one. */
  take(cluster: string, offer: Offer): Promise<void>;
}

const ERROR_PAUSE_MS = 250;

export function consumeJobs(options: ConsumerOptions): Consumer {
  const { controller, queue, log } = options;
  const worker = new Worker<JobData>(
    nameOf(controller, queue),
    ({ id, data: { cluster, key, alone } }) =>
      options.take(cluster, { controller, queue, ticket: id!, key, alone }),
    {
      ...sharedOptions(options.prefix),
      connection: options.redis,
      concurrency: options.concurrency,
      // A job's own lock only brings back a job that a dead worker took and never began.
      lockDuration: 2500,
      lockRenewTime: 500,
      stalledInterval: 500,
      maxStalledCount: 1_000_000,
      // A frozen worker can swallow the wake-up of the others, so they look again each second.
      drainDelay: 1,
      runRetryDelay: ERROR_PAUSE_MS,
      removeOnComplete: { count: 0 },
      removeOnFail: { count: 0 },
    },
  );
  let resuming: NodeJS.Timeout | undefined;
  worker.on('error', (error) => {
    log.debug(`queue ${worker.name}: ${error.message}`);
    // BullMQ repeats a refused fetch at once, which would spin against a Redis that is out of memory.
    if (resuming || worker.closing || error.name !== 'ReplyError') return;
    void worker.pause(true);
    resuming = setTimeout(() => {
      resuming = undefined;
      void worker.resume();
    }, ERROR_PAUSE_MS);
  });
  return {
    close() {
      clearTimeout(resuming);
      return worker.close();
    },
  };
}
