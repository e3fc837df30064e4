// cron-job.ts
import { defineController, defineResource, Job, parseSchedule, schemas, z } from 'longshore';

export const CronJob = defineResource({
  group: 'batch.example.com',
  version: 'v1',
  kind: 'CronJob',
  spec: z.object({
    schedule: z.string(),
    timeZone: z.string().optional(),
    historyLimit: z.int32().min(1).default(3),
    jobTemplate: schemas.JobTemplateSpec,
  }),
  status: z.object({ lastScheduleTime: z.iso.datetime() }),
});

const LABEL = 'batch.example.com/cron-job';
const isFinished = ({ status }: Job): boolean =>
  status?.conditions?.some((c) => ['Complete', 'Failed'].includes(c.type) && c.status === 'True') ?? false;

export default defineController({
  name: 'cron-job',
  for: CronJob,
  owns: [Job],
  async reconcile({ metadata: { name, namespace, uid, creationTimestamp }, spec, status }, ctx) {
    const schedule = parseSchedule(spec.schedule, spec.timeZone);
    const now = new Date();
    const due = schedule.latest(new Date(status?.lastScheduleTime ?? creationTimestamp!), now);
    const jobs = await ctx.list(Job, { namespace, selector: { matchLabels: { [LABEL]: uid } } });

    // The time is in the name, so a run that follows a crash finds the Job and starts no second one.
    const dueName = due && `${name}-${Math.floor(due.getTime() / 1000)}`;
    if (dueName && !jobs.some((job) => job.metadata.name === dueName)) {
      const { labels, annotations } = spec.jobTemplate.metadata ?? {};
      const metadata = { name: dueName, labels: { ...labels, [LABEL]: uid }, annotations };
      await ctx.create(Job.of({ metadata, spec: spec.jobTemplate.spec }));
    }

    const finished = jobs.filter(isFinished).sort((a, b) => a.metadata.name.localeCompare(b.metadata.name));
    for (const job of finished.slice(0, -spec.historyLimit)) await ctx.delete(job);

    const requeueAfter = Math.max(0, schedule.next(now).getTime() - Date.now());
    return { status: due && { lastScheduleTime: due.toISOString() }, requeueAfter };
  },
});
