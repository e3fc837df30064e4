// The receiving end of one controller's BullMQ queue. It hands each job's ticket to the worker and ends the job at once,
// so a cluster with a change never waits behind the jobs of others. BullMQ's retries and its record of finished jobs
// are not used.
import type { Job } from 'bullmq';
import type { RedisClient } from '../../../infra/redis/connection.ts';
import { requireLibrary } from '../../../infra/redis/libraries.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { bullName, bullOptions, type Ticket } from '../jobs.ts';

const { Worker } = requireLibrary('bullmq');

/** Jobs that are fetched and ended side by side, so that many clusters' tickets do not each wait for a round trip. */
const CONCURRENCY = 8;
const ERROR_PAUSE_MS = 250;
/** How long an idle worker blocks before it looks for jobs again. */
const BLOCK_SECONDS = 3;
/** This many checks in a row without a look, one a second, mean that the worker is stuck. */
const STUCK_CHECKS = BLOCK_SECONDS + 3;

export interface ConsumerOptions {
  /** A `queue` connection, which may be shared. */
  redis: RedisClient;
  prefix: string;
  controller: string;
  log: Logger;
  take(ticket: Ticket): void;
}

/** Tells when it looks for a job. It overrides a protected method, which is why BullMQ's minor version is pinned. */
class ObservedWorker extends Worker<Ticket> {
  onLook?: () => void;

  protected override moveToActive(token: string, name?: string): Promise<Job<Ticket>> {
    this.onLook?.();
    return super.moveToActive(token, name);
  }
}

export class Consumer {
  private readonly watchdog = setInterval(() => this.replaceIfStuck(), 1000);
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
    const { controller, prefix, redis, log } = this.options;
    const worker = new ObservedWorker(bullName(controller), async () => {}, {
      ...bullOptions(prefix),
      connection: redis,
      concurrency: CONCURRENCY,
      // These only bring back a job that a worker took in the moment before it died.
      lockDuration: 3000,
      skipLockRenewal: true,
      stalledInterval: 5000,
      maxStalledCount: 1_000_000,
      drainDelay: BLOCK_SECONDS,
      runRetryDelay: ERROR_PAUSE_MS,
      removeOnComplete: { count: 0 },
      removeOnFail: { count: 0 },
    });
    worker.onLook = () => (this.silentChecks = 0);
    // Until a job has ended, a new one with its id is dropped. So its ticket is taken again then, to stand for those.
    worker.on('active', (job) => this.take(job)).on('completed', (job) => this.take(job));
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

  private take({ data }: Job<Ticket>): void {
    this.silentChecks = 0;
    this.options.take(data);
  }

  /** After a Redis Cluster failover, BullMQ can wait for ever for its blocking connection to come back. */
  private replaceIfStuck(): void {
    const { redis, log } = this.options;
    this.silentChecks = redis.status === 'ready' ? this.silentChecks + 1 : 0;
    if (this.silentChecks < STUCK_CHECKS) return;
    log.warn(`queue ${this.worker.name} has stopped looking for jobs; reconnecting`);
    this.silentChecks = 0;
    void this.worker.close(true);
    this.worker = this.startWorker();
  }
}
