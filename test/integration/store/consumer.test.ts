import { expect, onTestFinished, test } from 'vitest';
import { connectRedis } from '../../../infra/redis/connection.ts';
import { startRedis } from '../../../infra/sandbox/redis.ts';
import { readRedisSettings } from '../../../worker/manager/settings/redis.ts';
import { JobQueues } from '../../../worker/store/jobs.ts';
import { Consumer } from '../../../worker/store/workqueue/consumer.ts';
import { capturedLog } from '../../support/captured-log.ts';

test('a consumer whose blocking connection never comes back is replaced, and an idle one is not', async () => {
  const server = await startRedis();
  const logs: any[] = [];
  const log = capturedLog(logs);
  const redis = connectRedis(readRedisSettings({}, { REDIS_URL: server.url })!, 'queue', log);
  const jobs = new JobQueues(redis, 'test', log);
  const taken = new Set<string>();
  const consume = (controller: string) =>
    new Consumer({ redis, prefix: 'test', controller, log, take: (ticket) => taken.add(ticket.controller) });
  const send = (controller: string) => jobs.senderFor('c').send([[controller, 'fresh']]);

  const idle = consume('idle');
  send('idle');
  await expect.poll(() => [...taken]).toEqual(['idle']);

  // What BullMQ does, now and then, after a Redis Cluster failover.
  const stuck = consume('stuck');
  await new Promise<void>((resolve) => {
    (stuck as any).worker.waitForJob = () => new Promise(() => resolve());
  });
  onTestFinished(async () => {
    await Promise.all([idle.close(), stuck.close(), jobs.close()]);
    redis.disconnect();
    await server.stop();
  });
  send('stuck');
  await expect.poll(() => [...taken]).toEqual(['idle', 'stuck']);
  expect(logs.filter(({ level }) => level === 'warn').map(({ msg }) => msg)).toEqual([
    'queue {stuck} has stopped looking for jobs; reconnecting',
  ]);
});
