// Starts the scans of one cluster. It is a single key, so no two workers count and create at once.
import { type Context, isApiError, type Job, Node, type Result } from 'longshore';
import { keyOf, subjectOfReport } from '../reports/index.ts';
import { CONTROLLER, hasFailed, isJobOf, isOurJob, jobFor, jobName, retryAt, STATE } from './job.ts';
import { readReports, store } from './report.ts';
import { canStart, type CisReport, dueAt, type Scan, scanOf } from './scan.ts';
import type { Setup } from './setup.ts';

/** A run stops after this many refused Jobs. It is high enough that a few bad nodes hold up no others. */
const MAX_REFUSALS = 20;
/** A run that relied on a stale mirror may get no further event, so it is repeated after this long. */
const LOOK_AGAIN_MS = 30_000;

/** When the node's next Job should start. Never while a Job has its name, unless that one failed and awaits a retry. */
function startAt(scan: Scan, reports: CisReport[], job: Job | undefined): number {
  if (!canStart(scan.node)) return Infinity;
  if (!job) return dueAt(scan, reports);
  const isRetry = hasFailed(job) && isJobOf(scan, job) && !job.metadata.deletionTimestamp;
  return isRetry ? Math.max(dueAt(scan, reports), retryAt(scan, job)) : Infinity;
}

/** The nodes by when their next Job should start, from the mirror. */
async function waitingList(
  ctx: Context,
  { settings, Jobs }: Setup,
  running: Set<string>,
): Promise<{ name: string; at: number }[]> {
  const [nodes, reports, jobs] = await Promise.all([ctx.list(Node), ctx.list(store.kind), ctx.list(Jobs)]);
  const jobsByName = new Map(jobs.map((job) => [job.metadata.name, job]));
  const reportsByNode = new Map<string | undefined, CisReport[]>();
  for (const report of reports) {
    const name = subjectOfReport(report)?.name;
    reportsByNode.set(name, [...(reportsByNode.get(name) ?? []), report]);
  }
  const waiting = nodes.flatMap((node) => {
    const scan = scanOf(node, settings);
    if (!scan) return [];
    const { name } = node.metadata;
    const job = jobsByName.get(jobName(name));
    const own = reportsByNode.get(name) ?? [];
    // Any other Job of this name is ignored here. `start` reads it live once the scan is due, and sees whose it is.
    const isKnown = job && (running.has(job.metadata.name) || (hasFailed(job) && isJobOf(scan, job)));
    return [{ name, at: startAt(scan, own, isKnown ? job : undefined) }];
  });
  return waiting.filter(({ at }) => at < Infinity).sort((a, b) => a.at - b.at);
}

/** Confirms live that the scan is due, since a Job on the host is too much to start on a stale read. */
async function start(ctx: Context, { settings, Jobs }: Setup, name: string): Promise<boolean> {
  // A report is written before its Job is deleted, so in this order one of the two is seen.
  const job = await ctx.get(Jobs, jobName(name), { live: true });
  const [node, reports] = await Promise.all([ctx.get(Node, name, { live: true }), readReports(ctx, name)]);
  const scan = scanOf(node, settings);
  if (job && !isOurJob(job)) {
    ctx.enqueue(CONTROLLER, keyOf({ kind: 'Node', name }));
    return false;
  }
  if (!scan || startAt(scan, reports, job) > Date.now()) return false;
  if (job) await ctx.delete(job);
  await ctx.create(jobFor(scan, job));
  return true;
}

async function runningJobs(ctx: Context, { Jobs }: Setup): Promise<Set<string>> {
  const selector = { matchLabels: { [STATE]: 'running' } };
  const jobs = await ctx.list(Jobs, { selector, live: true });
  return new Set(jobs.filter(isOurJob).map(({ metadata }) => metadata.name));
}

export async function dispatch(ctx: Context, setup: Setup): Promise<Result> {
  const { concurrency, namespace } = setup.settings;
  const running = await runningJobs(ctx, setup);
  let room = concurrency - running.size;
  if (room <= 0) return { requeueAfter: LOOK_AGAIN_MS };

  const waiting = await waitingList(ctx, setup, running);
  const now = Date.now();
  const due = waiting.filter(({ at }) => at <= now);
  const refusals: string[] = [];
  for (const { name } of due) {
    if (room === 0 || refusals.length === MAX_REFUSALS) break;
    try {
      if (await start(ctx, setup, name)) room--;
    } catch (error) {
      // After any other error the Job may exist, so the Jobs must be counted again.
      if (!isApiError(error, 400, 403, 404, 422)) throw error;
      refusals.push(`Cannot start the scan of ${name} in the namespace ${namespace}: ${error.message}`);
    }
  }
  if (refusals.length > 0) throw new Error(refusals[0]);
  const next = Math.min(waiting[due.length]?.at ?? Infinity, due.length > 0 ? now + LOOK_AGAIN_MS : Infinity);
  return next < Infinity ? { requeueAfter: Math.max(0, next - Date.now()) } : {};
}
