// Follows one node's Job to a report or a failure. Each step is decided from the cluster, so any may be repeated.
import {
  type Context,
  isApiError,
  type Job,
  messageOf,
  Node,
  NotSyncedError,
  type Result,
  type Stored,
  TerminalError,
} from 'longshore';
import { type CisSection, controllerOf, isOurs } from '../reports/index.ts';
import { collect } from './collect.ts';
import { causeOf, deadlineOf, failurePatch, hasFailed, isJobOf, isOurJob, jobName } from './job.ts';
import { ScanFailure } from './output.ts';
import { draftOf, findingsOf, readReports, SCAN_JOB, store } from './report.ts';
import { type CisReport, describes, dueAt, obstacleTo, type Scan, scanOf } from './scan.ts';
import type { Setup } from './setup.ts';

/** Pods and Events are not watched. The wait between looks at them grows with the Job's age. */
const POLL_MS = { least: 500, most: 15_000 };

interface NodeRun {
  ctx: Context;
  setup: Setup;
  scan: Scan;
  reports: Stored<CisReport>[];
  /** The results of the last successful scan. */
  sections: CisSection[] | undefined;
}

function publish({ ctx, scan, sections }: NodeRun, error?: string): void {
  ctx.publishFindings({
    subject: { kind: Node, name: scan.node.metadata.name },
    parts: [{ findings: findingsOf(sections ?? []), error, pending: !sections && !error }],
  });
}

/** Fails the key without a retry. The cluster's key starts the next Job, whose event runs this key again. */
function showFailure(run: NodeRun, cause = 'The scan failed'): never {
  publish(run, cause);
  run.ctx.event({
    type: 'Warning',
    reason: 'CISScanFailed',
    message: cause,
    regarding: run.scan.node,
  });
  throw new TerminalError(cause, { reason: 'CISScanFailed' });
}

async function follow(run: NodeRun, job: Stored<Job>): Promise<Result> {
  const { ctx, setup, scan, reports } = run;
  const left = deadlineOf(scan, job) - Date.now();
  let sections: CisSection[] | undefined;
  try {
    sections = await collect(ctx, setup, job, left <= 0);
    if (sections) await store.write(ctx, draftOf(scan, job, sections, Date.now()), reports);
  } catch (error) {
    if (ctx.signal.aborted || error instanceof NotSyncedError || isApiError(error, 409)) throw error;
    const isFinal = error instanceof ScanFailure;
    const cause = `${isFinal ? '' : "Cannot collect the scan's results: "}${messageOf(error)}`;
    publish(run, cause);
    // A kubelet or API server that fails just now is asked again, while the Job has time left.
    if (!isFinal && left > 0) throw new Error(cause, { cause: error });
    showFailure(run, causeOf(await ctx.patch(job, failurePatch(job, cause, Date.now()))));
  }
  if (!sections) {
    const age = scan.settings.timeout - left;
    return { requeueAfter: Math.min(Math.max(age / 2, POLL_MS.least), POLL_MS.most, left) };
  }
  publish({ ...run, sections });
  await ctx.delete(job);
  return {};
}

export async function reconcileNode(ctx: Context, setup: Setup, name: string): Promise<Result> {
  const { settings, Jobs } = setup;
  // The Job is read first, so the node that is read next is the Job's own or a newer one, never an older.
  const job = await ctx.get(Jobs, jobName(name), { live: true });
  const [node, found] = await Promise.all([ctx.get(Node, name, { live: true }), readReports(ctx, name)]);
  const scan = scanOf(node, settings);
  const ours = job && isOurJob(job) ? job : undefined;

  // A report on an earlier node of this name says nothing of this one.
  const stale = found.filter(
    (report) => isOurs(report) && (!scan || controllerOf(report)?.uid !== scan.node.metadata.uid),
  );
  await store.remove(ctx, stale);
  if (!scan) {
    const error = node && obstacleTo(node, settings);
    ctx.publishFindings(error ? { subject: { kind: Node, name }, parts: [{ findings: [], error }] } : null);
    if (ours) await ctx.delete(ours);
    return {};
  }

  const reports = found.filter((report) => !stale.includes(report));
  const report = reports.find((candidate) => describes(candidate, scan.node));
  const run = { ctx, setup, scan, reports, sections: report?.report.sections };
  const isDue = dueAt(scan, reports) <= Date.now();
  publish(run);
  if (!job) return {};
  if (!ours) {
    if (!isDue) return {};
    const taken = `The Job ${settings.namespace}/${job.metadata.name} is not Longshore's, and has the name of this node's scan`;
    showFailure(run, `${taken}. Delete it, and the scan starts`);
  }

  const isObsolete = hasFailed(ours)
    ? !isDue
    : report?.metadata.annotations?.[SCAN_JOB] === ours.metadata.uid;
  if (isObsolete || ours.metadata.deletionTimestamp || !isJobOf(scan, ours)) {
    await ctx.delete(ours);
    return {};
  }
  if (hasFailed(ours)) showFailure(run, causeOf(ours));
  publish(run, causeOf(ours));
  return follow(run, ours);
}
