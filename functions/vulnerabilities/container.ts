// Brings a workload's reports of one kind up to date.
import { BusyError, type Context, type Stored } from 'longshore';
import { controllerOf, isIntact, labelsFor, SPEC_HASH_LABEL, subjectOf } from '../reports/index.ts';
import { ScanFailure } from './failure.ts';
import type { Format } from './formats.ts';
import { retryDelay, timeLeft } from './freshness.ts';
import {
  annotationsOf,
  type Content,
  failed,
  failureAnnotations,
  isAbout,
  type Scan,
  scanned,
  type StoredReport,
} from './report.ts';
import type { Settings } from './settings.ts';
import { isRedundant, type Slot, slotsFor } from './slots.ts';
import type { Target } from './targets.ts';

/** What the reports of one workload share during a run. */
export interface WorkloadRun {
  ctx: Context;
  settings: Settings;
  owner: Stored;
  specHash: string;
  /** The version of this worker's database, if it has one. */
  database: string | undefined;
  /** Scans a target once in the run. Throws as `sharedScan` does. */
  scan: (target: Target, platform: string) => Promise<Scan | undefined>;
  /** What goes wrong for one report, a refused write included, does not stop the others. */
  errors: unknown[];
}

interface Progress {
  report: StoredReport | undefined;
  /** No scan of the target has ended yet. */
  isPending: boolean;
  /** Milliseconds until it should be looked at again. */
  dueIn: number;
  /** Why this run's scan failed, and whether the report did not say so before. */
  failure?: { cause: ScanFailure; isNew: boolean };
}

export type Outcome = Slot & Progress & { format: Format };

/** Reads a report live unless it already has its list, which the mirror drops. */
export async function readWhole(
  ctx: Context,
  { list, store }: Format,
  report: StoredReport | undefined,
): Promise<StoredReport | undefined> {
  return !report || report.report?.[list] ? report : ctx.get(store.kind, report.metadata, { live: true });
}

/** It puts what goes wrong in `run.errors`. */
export async function updateReports(
  run: WorkloadRun,
  format: Format,
  targets: Target[],
  existing: StoredReport[],
): Promise<Outcome[]> {
  const remove = (reports: StoredReport[]): Promise<unknown> =>
    format.store.remove(run.ctx, reports).catch((error: unknown) => run.errors.push(error));
  const slots = slotsFor(targets, existing);
  await remove(existing.filter((report) => !slots.some((slot) => slot.report === report)));
  const outcomes = await Promise.all(
    slots.map(async (slot): Promise<Outcome> => {
      const progress = await update(run, format, slot).catch((error: unknown) => {
        run.errors.push(error);
        return { isPending: true, dueIn: Infinity };
      });
      return { ...slot, ...progress, format };
    }),
  );
  const redundant = outcomes.filter((outcome) => isRedundant(outcome, outcomes));
  await remove(redundant.flatMap(({ report }) => report ?? []));
  return outcomes.filter((outcome) => !redundant.includes(outcome));
}

async function update(run: WorkloadRun, format: Format, slot: Slot): Promise<Progress> {
  const { ctx, settings } = run;
  const { ttl, retryAfter } = settings;
  const { target, report } = slot;
  const notes = annotationsOf(report);
  const isOnTarget = report !== undefined && isAbout(report, target);
  const isGood = isOnTarget && isInPlace(run, target, report) && !notes['scan-error'];
  const dueIn = isGood ? timeLeft(report, run.database, ttl) : 0;
  if (dueIn > 0) return { report, isPending: false, dueIn };

  try {
    const scan = await run.scan(target, target.platform ?? notes.platform ?? settings.platform);
    if (!scan) return { report, isPending: !isOnTarget, dueIn: retryAfter };
    return {
      report: await write(run, format, slot, scanned(format, target, scan)),
      isPending: false,
      dueIn: ttl,
    };
  } catch (error) {
    ctx.signal.throwIfAborted();
    if (error instanceof ScanFailure) return recordFailure(run, format, slot, error);
    if (!(error instanceof BusyError)) throw error;
    return { report, isPending: !isOnTarget, dueIn: Infinity };
  }
}

/** Whether nobody has edited it, and its owner is the same object with the same spec. */
function isInPlace({ owner, specHash }: WorkloadRun, { container }: Target, report: StoredReport): boolean {
  const labels = { ...labelsFor(subjectOf(owner), container).labels, [SPEC_HASH_LABEL]: specHash };
  return (
    isIntact(report) &&
    controllerOf(report)?.uid === owner.metadata.uid &&
    Object.entries(labels).every(([name, value]) => report.metadata.labels?.[name] === value)
  );
}

async function recordFailure(
  run: WorkloadRun,
  format: Format,
  slot: Slot,
  cause: ScanFailure,
): Promise<Progress> {
  const { ctx, settings } = run;
  const { target } = slot;
  let { report } = slot;
  const [before, notes] = [annotationsOf(report), failureAnnotations(cause, target, report)];
  const isRecorded = before['scan-error'] === notes['scan-error'] && before.outdated === notes.outdated;
  const isNew = !report || !isRecorded || !isInPlace(run, target, report);
  if (isNew) {
    const earlier = await readWhole(ctx, format, report);
    report = await write(run, format, slot, failed(format, target, notes, earlier, settings.maxReportBytes));
  }
  const dueIn = retryDelay(notes['failing-since'], settings.retryAfter);
  return { report, isPending: false, dueIn, failure: { cause, isNew } };
}

function write(
  { ctx, owner, specHash }: WorkloadRun,
  { store }: Format,
  { target: { container }, number, report }: Slot,
  content: Content,
): Promise<StoredReport | undefined> {
  const labels = { ...content.labels, [SPEC_HASH_LABEL]: specHash };
  return store.write(ctx, { ...content, labels, owner, container, number }, report ? [report] : []);
}
