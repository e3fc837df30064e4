import { describe, expect, onTestFinished, test } from 'vitest';
import { connectRedis, disconnectRedis, whenReady } from '../../../infra/redis/connection.ts';
import { readRedisSettings } from '../../../worker/manager/settings/redis.ts';
import { Inbox } from '../../../worker/store/membership/inbox.ts';
import type { ProcessRole } from '../../../worker/store/membership/membership.ts';
import { sharedData } from '../../../worker/store/store.ts';
import { capturedLog } from '../../support/captured-log.ts';
import {
  CHANNELS_ACL,
  RESTRICTED_ACL,
  startCluster,
  startRestricted,
  startSentinel,
  type Topology,
} from '../../support/redis-topologies.ts';

const WITH_CHANNELS = `${RESTRICTED_ACL} ${CHANNELS_ACL}`;

/** Processes whose heartbeats the test sends. Unless it says otherwise, they outlast it. */
async function processesOn<T extends Topology>(starting: Promise<T>) {
  const server = await starting;
  const settings = readRedisSettings({}, server.env)!;
  const redis = connectRedis(settings, 'store', capturedLog([]));
  onTestFinished(() => disconnectRedis(redis).then(server.stop));
  await whenReady(redis, 30_000);
  const { membership } = sharedData(redis, settings.prefix);

  function start(role: ProcessRole, id: string) {
    const heard: string[] = [];
    const inbox = new Inbox(redis, settings.prefix, id, (text) => heard.push(text));
    onTestFinished(() => inbox.close());
    let since: number | undefined;
    async function beat(wakeUps: string[] = [], lifeMs = 600_000) {
      inbox.maintain();
      const hasInbox = inbox.channel !== undefined;
      const reply = await membership.beat({ role, id, lifeMs, hasInbox, since, wakeUps });
      since = reply.time;
      return reply;
    }
    const subscribed = () => expect.poll(beat).toMatchObject({ isSubscribed: true });
    return { inbox, heard, beat, subscribed };
  }
  return { server, membership, start };
}

describe.each([
  ['one server', () => startRestricted(WITH_CHANNELS)],
  ["Valkey's Sentinel", () => startSentinel({ server: 'valkey-server' })],
  ['a Redis Cluster', startCluster],
])('on %s', (_name, startTopology: () => Promise<any>) => {
  test('a watcher is woken at once, and is missed as soon as its inbox closes, also after a failover', async () => {
    const { server, membership, start } = await processesOn(startTopology());
    const [a, b] = [start('watcher', 'a'), start('watcher', 'b')];
    await Promise.all([a.subscribed(), b.subscribed()]);
    if (server.failOver) {
      const { epoch } = await a.beat();
      await server.failOver('{fleet}');
      await expect.poll(async () => (await a.beat()).epoch).not.toBe(epoch);
      await Promise.all([a.subscribed(), b.subscribed()]);
    }
    expect((await a.beat()).disconnected).toEqual([]);

    a.heard.length = 0;
    await membership.wakeUp('east');
    await expect.poll(() => a.heard).toContain('');
    expect((await a.beat()).wakeUps).toEqual(['east']);

    await b.inbox.close();
    await expect.poll(async () => (await a.beat()).disconnected).toEqual(['b']);
    // Its own next heartbeat shows that it lives, and from then on only its heartbeats count.
    expect(await b.beat()).toMatchObject({ isSubscribed: false, isNew: false });
    expect(await a.beat()).toMatchObject({ disconnected: [], watchers: ['a', 'b'] });
  });
});

test.for([
  ['has no channels', RESTRICTED_ACL],
  ['may not count subscribers', `${WITH_CHANNELS} -pubsub`],
])('for a user that %s, nobody is missed and the heartbeats carry the wake-ups', async ([, rules]) => {
  const { server, start } = await processesOn(startRestricted(rules));
  const [a, b] = [start('watcher', 'a'), start('watcher', 'b')];
  await expect
    .poll(async () => (await a.beat(), String(await server.node.call('ACL', 'LOG'))))
    .toMatch(/longshore:a|pubsub/);
  await b.beat(['east']);
  await b.inbox.close();
  expect(await a.beat()).toMatchObject({ isSubscribed: false, disconnected: [], wakeUps: ['east'] });
});

test('a subscription that was refused is tried again on the same connection', async () => {
  const { server, start } = await processesOn(startRestricted(RESTRICTED_ACL));
  const watcher = start('watcher', 'a');
  await expect.poll(async () => String(await server.node.call('ACL', 'LOG'))).toContain('longshore:a');
  const users = (await server.node.call('ACL', 'USERS')) as string[];
  await server.node.call(
    'ACL',
    'SETUSER',
    users.find((user) => user !== 'default')!,
    ...CHANNELS_ACL.split(' '),
  );
  await expect.poll(watcher.beat, { timeout: 30_000, interval: 200 }).toMatchObject({ isSubscribed: true });
});

test('a worker lives until its heartbeat runs out, and then every cluster is to be synced', async () => {
  const { start } = await processesOn(startRestricted(WITH_CHANNELS));
  const [watcher, worker] = [start('watcher', 'a'), start('worker', 'w')];
  await watcher.subscribed();
  await expect.poll(() => worker.inbox.channel).toBeDefined();
  await worker.beat();
  await worker.inbox.close();
  expect(await watcher.beat()).toMatchObject({ workers: ['w'], disconnected: [], wakeUps: [] });
  await worker.beat([], -1);
  expect(await watcher.beat()).toMatchObject({ workers: [], wakeUps: ['*'] });
});

test('a wake-up goes to the other watchers, or else to the workers, and never back to its sender', async () => {
  const { membership, start } = await processesOn(startRestricted());
  const [watcher, worker] = [start('watcher', 'a'), start('worker', 'w')];
  await Promise.all([watcher.beat(), worker.beat()]);
  await watcher.beat(['east']);
  await membership.leave('worker', 'other', ['west']);
  expect([(await watcher.beat()).wakeUps, (await worker.beat()).wakeUps]).toEqual([['west'], []]);
  await membership.leave('watcher', 'a', ['north']);
  expect((await worker.beat()).wakeUps).toEqual(['north']);
});
