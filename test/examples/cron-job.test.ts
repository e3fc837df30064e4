import { afterEach, expect, test, vi } from 'vitest';
import { runOnce } from '../../worker/testing/run-once.ts';
import controller, { CronJob } from './cron-job.ts';

const template = { spec: { restartPolicy: 'Never', containers: [{ name: 'main', image: 'backup' }] } };
const cronJob = (schedule = '0 3 * * *') =>
  CronJob.of({
    metadata: { name: 'backup', uid: 'one', creationTimestamp: '2026-01-01T12:00:00Z' },
    spec: { schedule, timeZone: 'Europe/Berlin', historyLimit: 2, jobTemplate: { spec: { template } } },
  });
const jobAt = (time: string) => `backup-${Date.parse(time) / 1000}`;
const jobsOf = ({ objects }: any) => objects.filter(({ kind }: any) => kind === 'Job');
const namesOf = (run: any) => jobsOf(run).map(({ metadata }: any) => metadata.name);

function runAt(time: string, object: any, objects: any[] = []) {
  vi.setSystemTime(time);
  return runOnce(controller, object, { objects });
}
afterEach(() => vi.useRealTimers());

test('waits for its first time, and after an outage starts only the latest Job', async () => {
  const early = await runAt('2026-01-02T01:00:00Z', cronJob());
  expect([namesOf(early), early.requeueAfter]).toEqual([[], 3_600_000]);
  const late = await runAt('2026-01-09T05:00:00Z', early.object);
  expect(jobsOf(late)).toMatchObject([
    { metadata: { name: jobAt('2026-01-09T02:00Z') }, spec: { template } },
  ]);
  // The status keeps a Job that someone has deleted from starting again.
  expect((await runAt('2026-01-09T06:00:00Z', late.object)).writes).toEqual([]);
});

test('starts no second Job after a crash before the status was written', async () => {
  const crashed = await runAt('2026-01-02T02:00:00Z', cronJob());
  const again = await runAt('2026-01-02T02:00:05Z', cronJob(), jobsOf(crashed));
  expect(again.writes.map(({ action }) => action)).toEqual(['status']);
  expect(again.object?.status?.lastScheduleTime).toBe('2026-01-02T02:00:00.000Z');
});

test('keeps the newest finished Jobs, and every one that is running', async () => {
  let run: any = { object: cronJob(), objects: [] };
  for (const day of [2, 3, 4, 5, 6]) {
    for (const job of jobsOf(run).slice(1)) job.status = { conditions: [{ type: 'Failed', status: 'True' }] };
    run = await runAt(`2026-01-0${day}T02:00:00Z`, run.object, jobsOf(run));
  }
  expect(namesOf(run)).toEqual([2, 4, 5, 6].map((day) => jobAt(`2026-01-0${day}T02:00Z`)));
});

test('a wrong schedule is a terminal error', async () => {
  await expect(runOnce(controller, cronJob('nightly'))).rejects.toMatchObject({ reason: 'InvalidSchedule' });
});
