import { expect, onTestFinished, test } from 'vitest';
import { connectRedis } from '../../../infra/redis/connection.ts';
import { startRedis } from '../../../infra/sandbox/redis.ts';
import { readRedisSettings } from '../../../worker/manager/settings/redis.ts';
import { JobQueues } from '../../../worker/store/jobs.ts';
import { Consumer } from '../../../worker/store/workqueue/consumer.ts';
import { capturedLog } from '../../support/captured-log.ts';

test('a consumer whose blocking connection never comes back is replaced, and a busy one is not', async () => {
  const server = await startRedis();
  const logs: any[] = [];
  const log = capturedLog(logs);
  const redis = connectRedis(readRedisSettings({}, { REDIS_URL: server.url })!, 'queue', log);
  const jobs = new JobQueues(redis, 'test', log);
  const taken: string[] = [];
  const consume = (controller: string, work: () => Promise<void>) =>
    new Consumer({
      redis,
      prefix: 'test',
      controller,
      queue: 'express',
      concurrency: 1,
      log,
      take: (_cluster, { id }) => (taken.push(id), work()),
    });
  const send = (controller: string) =>
    jobs.senderFor('c').send([[controller, 'express', controller, '/a', 0, 0]]);

  let finish!: () => void;
  const busy = consume('busy', () => new Promise((resolve) => (finish = resolve)));
  send('busy');
  await expect.poll(() => taken).toEqual(['busy']);

  // What BullMQ does, now and then, after a Redis Cluster failover.
  const stuck = consume('stuck', async () => {});
  await new Promise<void>((resolve) => {
    (stuck as any).worker.waitForJob = () => new Promise(() => resolve());
  });
  onTestFinished(async () => {
    finish();
    await Promise.all([busy.close(), stuck.close(), jobs.close()]);
    redis.disconnect();
    await server.stop();
  });
  send('stuck');
  await expect.poll(() => taken).toEqual(['busy', 'stuck']);
  expect(logs.filter(({ level }) => level === 'warn').map(({ msg }) => msg)).toEqual([
    'queue {stuck.express} has stopped looking for jobs; reconnecting',
  ]);
});
