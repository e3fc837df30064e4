import assert from 'node:assert/strict';
import { readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { freePort, startServer } from '../../../infra/sandbox/process.ts';
import type { Backlog } from '../../../worker/gateway/backlog.ts';
import type { FleetRig } from '../../support/fleet.ts';
import { until } from '../../support/until.ts';
import type { Programs } from '../programs.ts';
import { type Member, read } from '../side.ts';
import { type Labels, memoryOf, metricTotal, type Roles } from '../usage.ts';

const HEAP_HOOK = new URL('heap-hook.mjs', import.meta.url).href;

export const HUB_NAMESPACE = 'hub';

/** Megabytes by `ROLE.rss` and `ROLE.heap`. Redis's heap is its `used_memory`. */
export type Memory = Record<string, number>;

/** One `longshore watch` and one `longshore work` on a hub, and their Redis. */
export class Deployment {
  readonly redis: Redis;
  private readonly rig: FleetRig;
  private readonly programs: Programs;
  private readonly onCrash: (error: Error) => void;
  private readonly members: Member[] = [];

  constructor(rig: FleetRig, programs: Programs, onCrash: (error: Error) => void) {
    this.rig = rig;
    this.programs = programs;
    this.onCrash = onCrash;
    this.redis = new Redis(rig.redis.url);
  }

  /** The first to be launched is the watcher that is asked for figures. */
  async launch(role: string, command: 'watch' | 'work'): Promise<Member> {
    const { rig, programs, onCrash } = this;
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
        KUBECONFIG: rig.plane.kubeconfig,
        LONGSHORE_FUNCTIONS: programs.workload,
        REDIS_URL: rig.redis.url,
        HEAP_FILE: this.heapFile(role),
      },
      logFile: join(rig.plane.directory, `${role}.log`),
    };
    const { pid, kill } = await startServer(launch, () => true, { onCrash });
    const member = { role, url: `http://${address}`, pid, kill };
    this.members.push(member);
    await read(member, '/readyz');
    return member;
  }

  get roles(): Roles {
    return {
      ...Object.fromEntries(this.members.map(({ role, pid }) => [role, [pid]])),
      redis: [this.rig.redis.pid],
    };
  }

  async work(): Promise<Backlog> {
    return JSON.parse(await read(this.members[0]!, '/due'));
  }

  async watcherMetric(name: string, labels?: Labels, watcher = this.members[0]!): Promise<number> {
    return metricTotal(await read(watcher, '/metrics'), name, labels);
  }

  /** Those of Longshore's processes. */
  async connections(): Promise<number> {
    return (await this.info('connected_clients')) - 1;
  }

  /** When the watcher's last heartbeat runs out, by Redis's clock. */
  async heartbeat(): Promise<number | undefined> {
    const entries = await this.redis.zrange('longshore:{fleet}:processes', '0', '-1', 'WITHSCORES');
    const at = entries.findIndex((entry) => entry.startsWith('watcher'));
    return at < 0 ? undefined : Number(entries[at + 1]);
  }

  /** Resident memory is read first, since measuring the heap collects the garbage. */
  async memory(): Promise<Memory> {
    const memory: Memory = { 'redis.heap': (await this.info('used_memory')) / 1e6 };
    for (const [role, [pid]] of Object.entries(this.roles)) memory[`${role}.rss`] = memoryOf(pid!).now;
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
    await Promise.all(this.members.map(({ kill }) => kill('SIGKILL')));
    this.redis.disconnect();
  }

  private heapFile(role: string): string {
    return join(this.rig.plane.directory, `${role}.heap`);
  }

  private async info(field: string): Promise<number> {
    return Number(new RegExp(`^${field}:(\\d+)`, 'm').exec(await this.redis.info())![1]);
  }
}
