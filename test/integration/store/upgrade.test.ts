import { Queue } from 'bullmq';
import { Redis } from 'ioredis';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { LOCK_MS } from '../../../worker/store/constants.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import { dataIn } from '../../support/own-redis.ts';
import { sitesIn } from '../../support/sites.ts';

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterAll(() => harness.stop());

test('a watcher takes over layout 1 with a key in each state, and none runs while an old lock may last', async () => {
  const startedAt = new Map<string, number>();
  const reconcile = ({ metadata }) => void startedAt.set(metadata.name, Date.now());
  const { app, put, namespace: ns } = await sitesIn(harness, { reconcile, standardStatus: false });
  const redis = new Redis(harness.redis.url);
  onTestFinished(() => redis.disconnect());
  const data = dataIn(redis, app.name, app.runtime.fleet.members()[0]!.id);
  const [lane, now] = [`${data.base}lane:site:`, Date.now()];
  const states = {
    express: `queued ${now} Site express t1-0`,
    resynced: `queued ${now} resync backlog t1-1`,
    // Its namespace has tickets out, and so is in no ring.
    changed: `fresh ${now} Site`,
    waiting: `backlog ${now} resync`,
    running: 'running t2-0',
    failing: 'delayed',
  };
  await Promise.all(Object.keys(states).map((name) => put(name)));
  const record = { trigger: 'before', worker: 'old', waitedMs: 1, durationMs: 1, writes: [], moreWrites: 0 };
  const meta = { layout: 1, epoch: 'old', replication: '', opensAt: 0 };
  await redis
    .multi()
    .hset(`${app.name}:{fleet}:meta`, meta)
    .hset(`${data.base}meta`, meta)
    .hset(
      `${lane}keys`,
      Object.fromEntries(Object.entries(states).map(([name, state]) => [`${ns}/${name}`, state])),
    )
    .zadd(`${lane}offered`, now, `${ns}/express`, now, `${ns}/resynced`)
    .hset(`${lane}load`, 'express', 1, `express:${ns}`, 1, 'backlog', 1, `backlog:${ns}`, 1)
    .rpush(`${lane}fresh:${ns}`, `${ns}/changed`)
    .rpush(`${lane}backlog:${ns}`, `${ns}/waiting`)
    .zadd(`${lane}locks`, now + LOCK_MS, `${ns}/running`)
    .zadd(`${lane}delayed`, now + 3_600_000, `${ns}/failing`)
    .hset(`${lane}failures`, `${ns}/failing`, '{"count":3,"message":"no"}')
    .hset(`${lane}runs`, `${ns}/failing`, `${now} - 0 ${JSON.stringify(record)}\n`)
    .exec();
  await new Queue('{site.bulk}', { connection: redis, prefix: `${app.name}:queue` }).add('reconcile', {});

  const pool = await app.startPool();
  await expect.poll(() => pool.unready()).toContain('layout 1 until a watcher of this release takes it over');
  expect(await redis.hgetall(`${app.name}:{fleet}:meta`)).toMatchObject({ layout: '1', epoch: 'old' });

  const takenOverAt = Date.now();
  await app.startWatcher();
  await app.settled();
  expect([...startedAt.keys()].sort()).toEqual(Object.keys(states).sort());
  expect(Math.min(...startedAt.values())).toBeGreaterThanOrEqual(takenOverAt + LOCK_MS);
  // Every script of the old release refuses a keyspace with this.
  for (const key of [`${app.name}:{fleet}:meta`, `${data.base}meta`])
    expect(await redis.hget(key, 'layout')).toBe('2');
  expect((await data.history.ofKey('site', `${ns}/failing`)).runs.at(-1)).toMatchObject({ worker: 'old' });
  expect(await redis.exists(['keys', 'offered', 'load', 'failures'].map((name) => lane + name))).toBe(0);
  await expect.poll(() => redis.keys(`${app.name}:queue:{site.*`)).toEqual([]);
});
