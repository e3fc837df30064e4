import assert from 'node:assert/strict';
import { readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { freePort, startServer } from '../../../infra/sandbox/process.ts';
import type { Backlog } from '../../../worker/gateway/backlog.ts';
import { startCluster } from '../../support/redis-topologies.ts';
import { until } from '../../support/until.ts';
import type { Cluster } from '../cluster.ts';
import { type Member, read } from '../side.ts';
import { commandsIn, type Labels, memoryOf, metricTotal, type Roles, sum } from '../usage.ts';

const HEAP_HOOK = new URL('heap-hook.mjs', import.meta.url).href;
const COMMANDS = { watcher: 'watch', worker: 'work' };

export const HUB_NAMESPACE = 'hub';

/** Megabytes by `PROCESS.rss` and `PROCESS.heap`. Redis's heap is its `used_memory`. */
export type Memory = Record<string, number>;

type Role = keyof typeof COMMANDS;
type RedisCluster = Awaited<ReturnType<typeof startCluster>>;

const fieldOf = (info: string, field: string) => Number(new RegExp(`^${field}:(\\d+)`, 'm').exec(info)![1]);

/** Two watchers and two workers on a hub, and their Redis Cluster. Of that, only the masters are measured. */
export class Deployment {
  private readonly hub: Cluster;
  private readonly redis: RedisCluster;
  private redisPids: number[] = [];
  /** Each one's `role` is its own name, such as `worker-1`. */
  private members: Member[] = [];

  private constructor(hub: Cluster, redis: RedisCluster) {
    this.hub = hub;
    this.redis = redis;
  }

  static async start(hub: Cluster): Promise<Deployment> {
    const deployment = new Deployment(hub, await startCluster());
    // Redis's defaults. With the tests' short times the nodes talk more, and a busy machine can cause a failover.
    await deployment.callMasters(
      'CONFIG',
      'SET',
      'cluster-node-timeout',
      '15000',
      'repl-ping-replica-period',
      '10',
    );
    deployment.redisPids = await deployment.info('process_id');
    await Promise.all([deployment.launch('watcher'), deployment.launch('worker')]);
    return deployment;
  }

  async launch(role: Role): Promise<void> {
    this.members.push(...(await Promise.all([1, 2].map((n) => this.spawn(`${role}-${n}`, COMMANDS[role])))));
  }

  all(role: Role): Member[] {
    return this.members.filter((member) => member.role.startsWith(role));
  }

  async kill(members: Member[], signal: NodeJS.Signals): Promise<void> {
    this.members = this.members.filter((member) => !members.includes(member));
    await Promise.all(members.map(({ kill }) => kill(signal)));
  }

  get roles(): Roles {
    return {
      ...Object.fromEntries(this.members.map(({ role, pid }) => [role, [pid]])),
      redis: this.redisPids,
    };
  }

  async work(): Promise<Backlog> {
    return JSON.parse(await read(this.all('watcher')[0]!, '/due'));
  }

  /** One total for each watcher. */
  watcherMetric(name: string, labels?: Labels): Promise<number[]> {
    return Promise.all(
      this.all('watcher').map(async (watcher) => metricTotal(await read(watcher, '/metrics'), name, labels)),
    );
  }

  /** Those of Longshore's processes. */
  async connections(): Promise<number> {
    return sum((await this.info('connected_clients')).map((count) => count - 1));
  }

  async commands(): Promise<number> {
    return sum((await this.callMasters('INFO', 'commandstats')).map(commandsIn));
  }

  async flush(): Promise<void> {
    await this.callMasters('FLUSHALL', 'SYNC');
  }

  /** Megabytes by process. */
  resident(): Record<string, number> {
    return Object.fromEntries(
      Object.entries(this.roles).map(([name, pids]) => [name, sum(pids.map((pid) => memoryOf(pid).now))]),
    );
  }

  /** Resident memory is read first, since measuring the heap collects the garbage. */
  async memory(): Promise<Memory> {
    const memory: Memory = { 'redis.heap': sum(await this.info('used_memory')) / 1e6 };
    for (const [name, megabytes] of Object.entries(this.resident())) memory[`${name}.rss`] = megabytes;
    for (const { role, pid } of this.members) {
      await rm(this.heapFile(role), { force: true });
      process.kill(pid, 'SIGUSR2');
      memory[`${role}.heap`] = await until(async () => {
        const bytes = Number(await readFile(this.heapFile(role), 'utf8'));
        assert.ok(bytes > 0);
        return bytes / 1e6;
      });
    }
    return memory;
  }

  async stop(): Promise<void> {
    await this.kill(this.members, 'SIGKILL');
    await this.redis.stop();
  }

  private async spawn(role: string, command: string): Promise<Member> {
    const { plane, programs, onCrash } = this.hub;
    const address = `127.0.0.1:${await freePort()}`;
    const flags = [
      '--hub',
      '--allowed-servers=127.0.0.1',
      `--namespaces=${HUB_NAMESPACE}`,
      `--listen=${address}`,
    ];
    const launch = {
      program: process.execPath,
      args: ['--expose-gc', `--import=${HEAP_HOOK}`, programs.longshore, command, ...flags],
      env: {
        ...this.redis.env,
        KUBECONFIG: plane.kubeconfig,
        LONGSHORE_FUNCTIONS: programs.workload,
        HEAP_FILE: this.heapFile(role),
      },
      logFile: join(plane.directory, `${role}.log`),
    };
    const { pid, kill } = await startServer(launch, () => true, { onCrash });
    const member = { role, url: `http://${address}`, pid, kill };
    await read(member, '/readyz');
    return member;
  }

  private heapFile(role: string): string {
    return join(this.hub.plane.directory, `${role}.heap`);
  }

  private callMasters(command: string, ...args: string[]): Promise<string[]> {
    return Promise.all(this.redis.masters().map((master) => master.call(command, ...args)));
  }

  private async info(field: string): Promise<number[]> {
    return (await this.callMasters('INFO')).map((info) => fieldOf(info, field));
  }
}
