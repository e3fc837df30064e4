import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { Redis } from 'ioredis';
import type { RedisServer } from '../../infra/sandbox/redis.ts';
import { sharedData } from '../../worker/store/store.ts';
import type { Cluster } from './cluster.ts';
import { CONCURRENCY, type Deployment, type Member, poll, read, Side } from './side.ts';
import { commandsIn, type Roles } from './usage.ts';

/** Long enough for two watchers to divide the streams. */
const REBALANCE_MS = 2000;

/** `longshore watch`, `longshore work` and their Redis. */
export class LongshoreSide extends Side {
  readonly name = 'longshore';
  functions: string;
  /** Where the processes that start from now on find Redis. */
  redisUrl: string;
  private readonly server: RedisServer;
  private readonly redis: Redis;
  private readonly profiles: string | undefined;
  private launched = 0;
  private resyncKey: string | undefined;

  constructor(cluster: Cluster, server: RedisServer, profiles?: string) {
    super(cluster);
    this.functions = cluster.programs.workload;
    this.redisUrl = server.url;
    this.server = server;
    this.redis = new Redis(server.url);
    this.profiles = profiles;
  }

  override get roles(): Roles {
    return { ...super.roles, redis: [this.server.pid] };
  }

  async launch({
    replicas = 1,
    concurrency = CONCURRENCY,
    waitMs = 0,
    combined,
  }: Deployment = {}): Promise<void> {
    if (combined) {
      await this.spawnRole('combined', ['run', `--concurrency=${concurrency}`], waitMs);
      return;
    }
    if (this.withRole('watcher').length === 0) await this.spawnRole('watcher', ['watch']);
    while (this.withRole('worker').length < replicas) {
      await this.spawnRole('worker', ['work', `--concurrency=${concurrency}`], waitMs);
    }
  }

  idle(): Promise<void> {
    const [watcher] = [...this.withRole('watcher'), ...this.withRole('combined')];
    return poll('Longshore is idle', async () => JSON.parse(await read(watcher!, '/due')).settled);
  }

  override async settled(): Promise<void> {
    await Promise.all(this.members.map((member) => read(member, '/readyz')));
    // One quiet moment could fall between a write and its watch event.
    await this.idle();
    await delay(200);
    await this.idle();
  }

  /** Adds a watcher, and returns the one that holds the stream of widgets. */
  async addStandby(): Promise<Member> {
    await this.spawnRole('watcher', ['watch']);
    await this.settled();
    await delay(REBALANCE_MS);
    const [first, second] = this.withRole('watcher') as [Member, Member];
    const before = await this.events([first], /^Widget$/);
    await this.cluster.drive('probe', { count: 1 });
    await this.settled();
    return (await this.events([first], /^Widget$/)) > before ? first : second;
  }

  override stopReconcilers(): Promise<void> {
    return this.stop(this.withRole('worker'));
  }

  protected async askForResync(): Promise<void> {
    this.resyncKey ??= (await this.redis.keys('*:resync:widget'))[0]!;
    await this.redis.hincrby(this.resyncKey, 'wanted', 1);
    const cluster = decodeURIComponent(/{(.*)}/.exec(this.resyncKey)![1]!);
    await sharedData(this.redis, 'longshore').membership.wakeUp(cluster);
  }

  reconciles(): Promise<number> {
    return this.total('longshore_reconciles_total', {}, [
      ...this.withRole('worker'),
      ...this.withRole('combined'),
    ]);
  }

  lists(): Promise<number> {
    return this.total('longshore_relists_total', {}, this.withRole('watcher'));
  }

  events(watchers = this.withRole('watcher'), kind = /./): Promise<number> {
    return this.total('longshore_watch_events_total', { kind }, watchers);
  }

  async redisBytes(): Promise<number> {
    return Number(/^used_memory:(\d+)/m.exec(await this.redis.info('memory'))![1]);
  }

  async redisCommands(): Promise<number> {
    return commandsIn(await this.redis.info('commandstats'));
  }

  override async reset(): Promise<void> {
    await this.stop();
    await this.redis.flushall('SYNC');
  }

  override async close(): Promise<void> {
    await this.stop();
    this.redis.disconnect();
    await this.server.stop();
  }

  private spawnRole(role: string, args: string[], waitMs = 0): Promise<Member> {
    const directory = this.profiles && join(this.profiles, `${++this.launched}-${role}`);
    const node = [process.execPath, ...(directory ? ['--cpu-prof', `--cpu-prof-dir=${directory}`] : [])];
    return this.spawn(role, [...node, this.cluster.programs.longshore, ...args], {
      LONGSHORE_FUNCTIONS: this.functions,
      REDIS_URL: this.redisUrl,
      WIDGET_WAIT_MS: String(waitMs),
    });
  }
}
