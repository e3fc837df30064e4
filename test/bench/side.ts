import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { freePort, startServer, type Subprocess } from '../../infra/sandbox/process.ts';
import { until } from '../support/until.ts';
import { type Cluster, PATIENCE_MS } from './cluster.ts';
import { type Labels, metricTotal, type Roles, sum } from './usage.ts';

const POLL_MS = 100;
const SCRAPE_MS = { least: 10, most: 250 };

export interface Deployment {
  /** Longshore's workers, or the peer's replicas. Default: 1. */
  replicas?: number;
  /** Reconciles at once in each process. Default: 16. */
  concurrency?: number;
  /** How long each reconcile waits, as if on I/O. */
  waitMs?: number;
  /** Longshore as one `longshore run`, in place of a watcher and workers. */
  combined?: boolean;
  /** The peer's Lease. Default: controller-runtime's, of 15 s. */
  leaseSeconds?: number;
}

export interface Member extends Subprocess {
  role: string;
  url: string;
}

export const CONCURRENCY = 16;

/** Unlike `until`, it ends at the first error, and asks too rarely to disturb a measurement. */
export async function poll(what: string, holds: () => Promise<boolean>): Promise<void> {
  const deadline = performance.now() + PATIENCE_MS;
  while (!(await holds())) {
    if (performance.now() > deadline) throw new Error(`Gave up waiting until ${what}`);
    await delay(POLL_MS);
  }
}

export async function read(member: Member, path: string): Promise<string> {
  return until(async () => {
    const response = await fetch(member.url + path);
    const text = await response.text();
    if (!response.ok) throw new Error(`The ${member.role} answered ${path} with ${text}`);
    return text;
  }, PATIENCE_MS);
}

/** One of the controllers that are compared, as a set of processes. */
export abstract class Side {
  abstract readonly name: 'longshore' | 'peer' | 'client-node';
  protected members: Member[] = [];
  protected readonly cluster: Cluster;

  constructor(cluster: Cluster) {
    this.cluster = cluster;
  }

  /** Starts the processes that are not running, and does not wait for them. */
  abstract launch(deployment?: Deployment): Promise<void>;
  /** Resolves when it first has nothing to do, in a cluster that had `population` widgets at launch. */
  abstract idle(population?: number): Promise<void>;
  /** Queues every widget at the priority of a periodic resync. */
  protected abstract askForResync(): Promise<void>;
  /** Since the running processes started. */
  abstract reconciles(): Promise<number>;

  get roles(): Roles {
    const roles: Roles = {};
    for (const { role, pid } of this.members) (roles[role] ??= []).push(pid);
    return roles;
  }

  async start(population: number, deployment?: Deployment): Promise<void> {
    await this.launch(deployment);
    await this.settled(population);
  }

  /** As `idle`, and no more work is on its way. */
  settled(population?: number): Promise<void> {
    return this.idle(population);
  }

  /** Resolves after as many reconciles as there are widgets. */
  async resync(population: number): Promise<void> {
    const before = await this.reconciles();
    await this.askForResync();
    await this.reconciled(before + population, before);
  }

  /**
   * Resolves once `reconciles` has gone from `done` to `count`. A scrape takes time from the work, and a late one adds
   * to the result, so each pause is half of the time that seems to remain.
   */
  async reconciled(count: number, done = 0): Promise<void> {
    const deadline = performance.now() + PATIENCE_MS;
    for (let pause = SCRAPE_MS.least; done < count;) {
      const [before, since] = [done, performance.now()];
      if (since > deadline) throw new Error(`Gave up on ${this.name} after ${done} of ${count} reconciles`);
      await delay(pause);
      done = await this.reconciles();
      const remainingMs = ((count - done) / (done - before)) * (performance.now() - since);
      pause = Math.max(SCRAPE_MS.least, Math.min(remainingMs / 2, 2 * pause, SCRAPE_MS.most));
    }
  }

  stopReconcilers(): Promise<void> {
    return this.stop();
  }

  /** Gracefully, unless another signal is given. */
  async stop(members = this.members, signal: NodeJS.Signals = 'SIGTERM'): Promise<void> {
    this.members = this.members.filter((member) => !members.includes(member));
    await Promise.all(members.map((member) => member.kill(signal)));
  }

  /** Stops, and forgets whatever is kept between starts. */
  async reset(): Promise<void> {
    await this.stop();
  }

  async close(): Promise<void> {
    await this.stop();
  }

  protected withRole(role: string): Member[] {
    return this.members.filter((member) => member.role === role);
  }

  protected async total(name: string, labels?: Labels, members = this.members): Promise<number> {
    const texts = await Promise.all(members.map((member) => read(member, '/metrics')));
    return sum(texts.map((text) => metricTotal(text, name, labels)));
  }

  protected async spawn(role: string, [program, ...args]: string[], env = {}): Promise<Member> {
    const address = `127.0.0.1:${await freePort()}`;
    const { pid, kill } = await startServer(
      {
        program: program!,
        args: [...args, `--listen=${address}`, `--kubeconfig=${this.cluster.kubeconfigOf(this.name)}`],
        logFile: join(this.cluster.plane.directory, `${role}.log`),
        env,
      },
      () => true,
      { onCrash: this.cluster.onCrash },
    );
    const member = { role, url: `http://${address}`, pid, kill };
    this.members.push(member);
    return member;
  }
}
