// The receiving end of one BullMQ queue: it hands each job to a worker as a ticket. The key's own lock guards a run, so
// BullMQ's retries and its record of finished jobs are not used.
import type { Job } from 'bullmq';
import type { RedisClient } from '../../../infra/redis/connection.ts';
import { requireLibrary } from '../../../infra/redis/libraries.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { bullName, bullOptions, type JobData, type QueueName, type Ticket } from '../jobs.ts';

const { Worker } = requireLibrary('bullmq');

const ERROR_PAUSE_MS = 250;
const CHECK_MS = 1000;
/** A worker with room looks for jobs every second, so this many checks in a row without a look mean that it is stuck. */
const STUCK_CHECKS = 4;

export interface ConsumerOptions {
  /** A `queue` connection, which may be shared. */
  redis: RedisClient;
  prefix: string;
  controller: string;
  queue: QueueName;
  concurrency: number;
  log: Logger;
  /** Resolves when the job's place is free for the next one. */
  take(cluster: string, ticket: Ticket): Promise<void>;
}

/** Tells when it looks for a job. It overrides a protected method, which is why BullMQ's minor version is pinned. */
class ObservedWorker extends Worker<JobData> {
  onLook?: () => void;

  protected override moveToActive(token: string, name?: string): Promise<Job<JobData>> {
    this.onLook?.();
    return super.moveToActive(token, name);
  }
}

export class Consumer {
  private readonly taken = new Map<Job<JobData>, Promise<void>>();
  private readonly watchdog = setInterval(() => this.replaceIfStuck(), CHECK_MS);
  private worker: ObservedWorker;
  private resuming: NodeJS.Timeout | undefined;
  private silentChecks = 0;

  constructor(private readonly options: ConsumerOptions) {
    this.worker = this.startWorker();
  }

  /** Stops taking jobs, and waits for those that it has. */
  close(): Promise<void> {
    clearInterval(this.watchdog);
    clearTimeout(this.resuming);
    return this.worker.close();
  }

  private startWorker(): ObservedWorker {
    const { controller, queue, prefix, redis, concurrency, log } = this.options;
    const worker = new ObservedWorker(bullName(controller, queue), async (job) => this.taken.get(job), {
      ...bullOptions(prefix),
      connection: redis,
      concurrency,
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
    });
    worker.onLook = () => (this.silentChecks = 0);
    // The work starts at this event, which comes before BullMQ fetches its next job. The processor only awaits it.
    worker.on('active', (job) => this.take(job));
    worker.on('error', (error) => {
      log.debug(`queue ${worker.name}: ${error.message}`);
      // BullMQ repeats a refused fetch at once, which would spin against a Redis that is out of memory.
      if (this.resuming || worker.closing || error.name !== 'ReplyError') return;
      void worker.pause(true);
      this.resuming = setTimeout(() => {
        this.resuming = undefined;
        if (!worker.closing) void worker.resume();
      }, ERROR_PAUSE_MS);
    });
    return worker;
  }

  private take(job: Job<JobData>): void {
    const { controller, queue, log } = this.options;
    const { cluster, key, backlog, alone } = job.data;
    this.silentChecks = 0;
    const taking = this.options
      .take(cluster, { id: job.id!, controller, queue, key, backlog, alone })
      .catch((error: unknown) => log.warn(`dropped a job that cannot be read: ${messageOf(error)}`))
      .finally(() => this.taken.delete(job));
    this.taken.set(job, taking);
  }

  /** After a Redis Cluster failover, BullMQ can wait for ever for its blocking connection to come back. */
  private replaceIfStuck(): void {
    const { redis, concurrency, log } = this.options;
    const shouldLook = redis.status === 'ready' && this.taken.size < concurrency;
    this.silentChecks = shouldLook ? this.silentChecks + 1 : 0;
    if (this.silentChecks < STUCK_CHECKS) return;
    log.warn(`queue ${this.worker.name} has stopped looking for jobs; reconnecting`);
    this.silentChecks = 0;
    void this.worker.close(true);
    this.worker = this.startWorker();
  }
}
