import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { describe, expect, it, onTestFinished } from 'vitest';
import { checkRedis } from '../../../../infra/redis/check.ts';
import { connectRedis } from '../../../../infra/redis/connection.ts';
import type { RedisSettings } from '../../../../infra/redis/settings.ts';
import { startRedis } from '../../../../infra/sandbox/redis.ts';
import { readRedisSettings } from '../../../../worker/manager/settings/redis.ts';
import { capturedLog } from '../../../support/captured-log.ts';
import type { Env, LogLine } from '../../../support/cli-process.ts';
import { RESTRICTED_ACL, startRestricted } from '../../../support/redis-topologies.ts';

const settingsOf = (env: Env) => readRedisSettings({}, env)!;

async function started<T extends { stop(): Promise<void> }>(starting: Promise<T>): Promise<T> {
  const server = await starting;
  onTestFinished(() => server.stop());
  return server;
}

function open(settings: RedisSettings, purpose: 'store' | 'queue', logs: LogLine[] = []) {
  const client = connectRedis(settings, purpose, capturedLog(logs));
  onTestFinished(() => client.disconnect());
  return client;
}

/** Forwards to a port. `silence` drops all traffic of the connections that exist, without closing them. */
async function startRelay(port: number) {
  const sockets: Socket[] = [];
  const server = createServer((client) => {
    const upstream = connect(port, '127.0.0.1');
    for (const socket of [client, upstream]) sockets.push(socket.on('error', () => {}));
    client.pipe(upstream).pipe(client);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return {
    port: (server.address() as any).port,
    silence: () => sockets.forEach((socket) => socket.unpipe()),
  };
}

async function findings(env: Env): Promise<string[]> {
  const logs: LogLine[] = [];
  await checkRedis(settingsOf(env), capturedLog(logs)).done;
  return logs.map(({ level, msg }) => `${level}: ${msg}`);
}

describe('a connection', () => {
  it('fails or waits through an outage as its purpose says, and logs the outage once', async () => {
    const redis = await started(startRedis());
    const settings = settingsOf({ REDIS_URL: redis.url });
    const logs: LogLine[] = [];
    const [store, queue] = [open(settings, 'store', logs), open(settings, 'queue', logs)];
    await expect.poll(() => store.ping()).toBe('PONG');
    let attempts = 0;
    store.on('reconnecting', () => attempts++);

    await redis.kill();
    await expect.poll(() => attempts).toBeGreaterThan(3);
    await expect(store.incr('refused')).rejects.toThrow();
    const waiting = queue.incr('waited');
    await redis.restart();

    expect(await waiting).toBe(1);
    await expect.poll(() => store.get('refused')).toBeNull();
    expect(logs.map(({ msg }) => msg)).toEqual([
      'Redis is unreachable; waiting for it',
      'Redis is reachable again',
    ]);
  });

  it('replaces a silent connection, and does not repeat the unanswered command', async () => {
    const redis = await started(startRedis({ tcp: true }));
    const relay = await startRelay(redis.port!);
    const env = { REDIS_URL: `redis://127.0.0.1:${relay.port}`, REDIS_PASSWORD: redis.password };
    const store = open(settingsOf(env), 'store');
    await expect.poll(() => store.ping()).toBe('PONG');

    relay.silence();
    await expect(store.incr('count')).rejects.toThrow('timed out');
    await expect.poll(() => store.get('count')).toBeNull();
  });

  it('reconnects when its master has become a replica, also for a script', async () => {
    const [first, second] = await Promise.all([started(startRestricted()), started(startRestricted())]);
    const store = open(settingsOf(first.env), 'store');
    await expect.poll(() => store.ping()).toBe('PONG');
    await first.node.call('REPLICAOF', '127.0.0.1', second.node.port);

    const reconnected = once(store, 'ready');
    await expect(store.eval("redis.call('SET', KEYS[1], 1)", 1, 'longshore:a')).rejects.toThrow('READONLY');
    await reconnected;
  });

  it.each([
    ['redis://:wrong-secret@ADDRESS', 'Redis refused the user name or password'],
    ['redis://ADDRESS', 'Redis needs a password, and none is given'],
    ['redis://:PASSWORD@ADDRESS/99', 'Redis refused the database number'],
  ])('says once what is wrong with %s, and sends nothing', async (url, msg) => {
    const redis = await started(startRedis({ tcp: true }));
    const REDIS_URL = url.replace('ADDRESS', `127.0.0.1:${redis.port}`).replace('PASSWORD', redis.password!);
    const logs: LogLine[] = [];
    const queue = open(settingsOf({ REDIS_URL }), 'queue', logs);
    let attempts = 0;
    queue.on('reconnecting', () => attempts++);
    queue.set('key', 1).catch(() => {});

    await expect.poll(() => attempts).toBeGreaterThan(3);
    expect(logs).toMatchObject([{ level: 'error', msg, redis: `127.0.0.1:${redis.port}` }]);
    expect(JSON.stringify(logs)).not.toMatch(new RegExp(`wrong-secret|${redis.password}`));
    expect(await open(settingsOf({ REDIS_URL: redis.url }), 'queue').get('key')).toBeNull();
  });
});

describe('the check at start', () => {
  it('is silent about a sound Redis', async () => {
    const redis = await started(startRedis());
    expect(await findings({ REDIS_URL: redis.url })).toEqual([]);
  });

  it.each([
    ['+info', 'warn: Redis has maxmemory-policy allkeys-lru'],
    ['+config|get', 'warn: Redis has maxmemory-policy allkeys-lru'],
    ['', 'info: Redis does not show its maxmemory-policy'],
  ])('reports an evicting policy as far as an ACL with %j allows', async (allowed, finding) => {
    const redis = await started(startRestricted(`${RESTRICTED_ACL} ${allowed}`));
    await redis.node.call('CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru');
    expect(await findings(redis.env)).toEqual([expect.stringContaining(finding)]);
  });

  it('waits for a Redis that is down, and reports that it has no password', async () => {
    const redis = await started(startRedis({ tcp: true, args: ['--requirepass', ''] }));
    await redis.kill();
    const found = findings({ REDIS_URL: `redis://127.0.0.1:${redis.port}` });
    await redis.restart();
    expect((await found).at(-1)).toContain('warn: Redis has no password');
  });
});

it('sends the commands of one tick in one write, in order, also after reconnecting', async () => {
  const server = await started(startRedis({ tcp: true }));
  const client = open(settingsOf({ REDIS_URL: server.url }), 'queue');
  const reads = async () => Number(/total_reads_processed:(\d+)/.exec(await client.info('stats'))![1]);
  for (const key of ['first', 'second']) {
    await once(client, 'ready');
    const before = await reads();
    const counts = [client.incr(key), client.incr(key)];
    // Time for Redis to read what has been written so far.
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
    expect(await Promise.all([...counts, client.incr(key)])).toEqual([1, 2, 3]);
    // The other read is the INFO itself.
    expect((await reads()) - before).toBe(2);
    client.disconnect(true);
  }
});
