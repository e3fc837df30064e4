// Makes an update in the worker, with Pulumi as its child. The run lasts as long as the update does.
import { BusyError } from 'longshore';
import { conditionsAfter, reconciling } from './conditions.ts';
import { execute, type UpdateRecord } from './execute.ts';
import {
  checkKept,
  conclude,
  type DueUpdate,
  fieldsDuring,
  reportBlocked,
  running,
  type Update,
} from './progress.ts';
import { report, type StackRun, withRequeue } from './run.ts';
import { resyncPeriodOf } from './schedule.ts';
import { fetchSource } from './sources/fetch.ts';

export async function runLocally(
  run: StackRun,
  { attempt, cause, spec, origin }: DueUpdate,
): Promise<Update> {
  const { stack, ctx, settings } = run;
  let hasBegun = false;
  async function save(record: UpdateRecord): Promise<void> {
    await ctx.setStatus(report(run, running(attempt, cause), fieldsDuring(attempt, record)));
    if (hasBegun) return;
    hasBegun = true;
    await checkKept(run, attempt);
    ctx.log.info(`Running pulumi ${attempt.type}, because ${cause}`);
  }
  const source =
    origin && origin.type !== 'workspace'
      ? async (): Promise<string> => fetchSource(origin, await ctx.tempDir(), ctx, settings.sources)
      : undefined;
  try {
    const record = await execute(spec, { ctx, settings: settings.pulumi, source, save });
    const fields = conclude(run, attempt, record, stack.status?.currentUpdate);
    const { lastUpdate: last } = fields;
    if (record.result.state !== 'blocked')
      return { report: report(run, conditionsAfter(last!), fields), last };
    const blocked = reportBlocked(run, record.result);
    return { report: { ...blocked, status: { ...blocked.status, ...fields } } };
  } catch (error) {
    if (!(error instanceof BusyError)) throw error;
    const waiting = reconciling('StackProcessing', 'Waiting for another update of the same backend stack');
    // The key is enqueued when the lease becomes free, so this timer is only a backstop.
    return { report: withRequeue(resyncPeriodOf(stack.spec), report(run, waiting)) };
  }
}
