// Proves that the roles converge on Sentinel and Redis Cluster through a failover, and on one server with TLS or an ACL.
import { afterAll, afterEach, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { checkRedis } from '../../infra/redis/check.ts';
import { connectRedis } from '../../infra/redis/connection.ts';
import { readRedisSettings } from '../../worker/manager/settings/redis.ts';
import { sharedData } from '../../worker/store/store.ts';
import { capturedLog } from '../support/captured-log.ts';
import type { LogLine } from '../support/cli-process.ts';
import { type Harness, type Installation, startHarness } from '../support/harness.ts';
import note from '../support/note-function.ts';
import { NOTE_FUNCTION, notesIn } from '../support/notes.ts';
import {
  startCluster,
  startRestricted,
  startSentinel,
  startTls,
  type Topology,
} from '../support/redis-topologies.ts';

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterEach(() => harness.reset());
afterAll(() => harness.stop());

async function setUp<T extends Topology>(namespace: string, starting: Promise<T>) {
  const redis = await starting;
  onTestFinished(() => redis.stop());
  const app = await harness.install([note], { namespaces: [namespace], redis: redis.env });
  return { redis, app, notes: notesIn(harness.admin, namespace) };
}

/** A key in the same hash slot as the installation's mirror, and so on the same master. */
function mirrorKey(app: Installation): string {
  const { redis, fleet } = app.runtime;
  return `${redis.prefix}:{${encodeURIComponent(fleet.members()[0]!.id)}}:probe`;
}

describe.each([
  ['sentinel', () => startSentinel({ tls: true })],
  ['valkey-cluster', () => startCluster({ server: 'valkey-server', tls: true })],
])('%s over TLS', (name, start) => {
  it('converges through a failover that loses recent writes', async () => {
    const { redis, app, notes } = await setUp(name, start());
    // Given by address, the seeds have no name that the certificate could match.
    const logs: LogLine[] = [];
    const byAddress = JSON.parse(JSON.stringify(redis.env).replaceAll('localhost', '127.0.0.1'));
    const refused = connectRedis(readRedisSettings({}, byAddress)!, 'store', capturedLog(logs));
    onTestFinished(() => refused.disconnect());
    await expect
      .poll(() => logs.at(-1))
      .toMatchObject({
        msg: expect.stringContaining('The TLS handshake'),
        cause: expect.stringContaining("is not in the cert's list"),
      });
    refused.disconnect();

    await app.start();
    await notes.converge('changed', 'first');
    await notes.converge('steady', 'first');
    const key = mirrorKey(app);

    await redis.failOver(key, async () => {
      await (await redis.masterOf(key)).call('SET', key, 'lost');
      await notes.converge('changed', 'second');
      await notes.converge('added', 'second');
    });
    expect(await (await redis.masterOf(key)).call('GET', key)).toBeNull();

    await notes.converge('later', 'third');
    await app.settled();
    expect(await Promise.all(['changed', 'added', 'steady'].map(notes.copyOf))).toEqual([
      'second',
      'second',
      'first',
    ]);
    // A rolled-back mirror would have had the first text written again.
    const writes = (await app.writes()).filter(
      (write) => write.resource === 'configmaps' && write.code < 300,
    );
    expect(writes.map((write) => write.name)).toEqual(['changed', 'steady', 'changed', 'added', 'later']);
  });
});

describe('Redis Cluster', () => {
  it('serves commands as soon as it is ready, and reports each evicting master and an outage', async () => {
    const { redis, app } = await setUp('evicting', startCluster());
    const store = connectRedis(app.runtime.redis, 'store', app.runtime.log);
    onTestFinished(() => store.disconnect());
    await new Promise((resolve) => store.once('ready', resolve));
    const counts = await Promise.all(Array.from({ length: 20 }, (_, index) => store.incr(`key-${index}`)));
    expect(new Set(counts)).toEqual(new Set([1]));

    const evicting = redis.masters().slice(1);
    for (const master of evicting) await master.call('CONFIG', 'SET', 'maxmemory-policy', 'volatile-lru');
    await checkRedis(app.runtime.redis, app.runtime.log).done;
    expect(app.logs.map((line) => `${line.level} ${line.redis} ${line.policy}`).sort()).toEqual(
      evicting.map(({ port }) => `warn 127.0.0.1:${port} volatile-lru`).sort(),
    );

    const options = { ...app.runtime.redis.options, host: '127.0.0.1', port: evicting[0]!.port };
    await checkRedis({ prefix: 'longshore', options }, app.runtime.log).done;
    expect(app.logs.at(-1)!.msg).toContain('Name it in REDIS_CLUSTER_NODES');

    await redis.stop();
    await expect.poll(() => store.ping().catch(() => app.logs.at(-1)!.msg)).toContain('Redis is unreachable');
    expect(JSON.stringify(app.logs)).not.toMatch(/Connection is closed|slots cache|startup nodes/);
    await expect(sharedData(store, 'any').membership.live()).rejects.toThrow(/^Redis is unreachable$/);
  });
});

describe('one server', () => {
  it('converges over TLS with a client certificate and an ACL user, and only with a trusted server', async () => {
    const { app, notes } = await setUp('tls', startTls());
    const distrustful = app.spawn(['work', '--functions', NOTE_FUNCTION], { REDIS_CA_FILE: undefined });
    await app.start();
    await notes.converge('a', 'text');
    await expect.poll(() => distrustful.stderr).toContain('The TLS handshake with Redis failed');
    expect(await distrustful.unready()).toContain('TLS');
  });

  it('converges, also after FLUSHALL, under an ACL that denies admin and dangerous commands', async () => {
    const { redis, app, notes } = await setUp('restricted', startRestricted());
    const child = app.spawn(['run', '--functions', NOTE_FUNCTION]);
    await notes.converge('a', 'first');
    await redis.node.call('FLUSHALL');
    await notes.converge('a', 'second');
    await app.settled();

    expect(child.stderr.split('\n').filter((line) => !line.startsWith('{'))).toEqual(['']);
    expect(child.stderr).not.toContain('NOPERM');
    const denied = (await redis.node.call('ACL', 'LOG', 100)).map(
      (entry: any[]) => entry[entry.indexOf('object') + 1],
    );
    const commands = denied.filter((object: string) => !object.startsWith(`${app.name}:`));
    expect(new Set(commands)).toEqual(new Set(['info', 'config|get', 'client|setname']));
  });

  it('reports an evicting policy at start, and works on', async () => {
    const { redis, app, notes } = await setUp('lru', startRestricted('~* &* +@all'));
    await redis.node.call('CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru');
    const child = app.spawn(['run', '--functions', NOTE_FUNCTION]);
    await notes.converge('a', 'text');
    expect(child.logs.filter(({ policy }) => policy)).toMatchObject([
      { level: 'warn', policy: 'allkeys-lru' },
    ]);
  });
});
