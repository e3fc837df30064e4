// Brings one container's report up to date.
import { BusyError, type Context, type PodSpec, type Stored } from 'longshore';
import {
  containerOfReport,
  controllerOf,
  isIntact,
  labelsFor,
  ReportStore,
  SPEC_HASH_LABEL,
  subjectOf,
  VulnerabilityReport,
} from '../reports/index.ts';
import { ScanFailure } from './failure.ts';
import { retryDelay, timeLeft } from './freshness.ts';
import type { Keyring } from './keyring.ts';
import type { Platforms } from './platforms.ts';
import { parseReference } from './reference.ts';
import {
  annotationsOf,
  type Content,
  failed,
  failureAnnotations,
  isAbout,
  scanned,
  type StoredReport,
} from './report.ts';
import type { Resolver } from './resolver.ts';
import type { Settings } from './settings.ts';
import { sharedScan } from './shared-scan.ts';
import type { Target } from './targets.ts';
import type { Scanner } from './trivy.ts';

export const store = new ReportStore(VulnerabilityReport);

/** What the containers of one workload share during a run. */
export interface WorkloadRun {
  ctx: Context;
  settings: Settings;
  resolver: Resolver;
  platforms: Platforms;
  owner: Stored;
  template: PodSpec;
  specHash: string;
  existing: StoredReport[];
  scanner: Scanner | ScanFailure;
  keyringOf: (spec: PodSpec) => Promise<Keyring>;
}

export interface Outcome {
  target: Target;
  report: StoredReport | undefined;
  /** No scan of the container's current image has ended yet. */
  isPending: boolean;
  /** Milliseconds until it should be looked at again. */
  dueIn: number;
}

export function reportOn(existing: StoredReport[], container: string): StoredReport | undefined {
  return existing.find((report) => containerOfReport(report) === container);
}

/** Reads a report live unless it already has its list of vulnerabilities, which the mirror drops. */
export async function readWhole(ctx: Context, report: StoredReport): Promise<StoredReport | undefined> {
  if (report.report?.vulnerabilities) return report;
  return ctx.get(VulnerabilityReport, report.metadata, { live: true });
}

export async function updateContainer(run: WorkloadRun, target: Target): Promise<Outcome> {
  const { ctx, settings, scanner } = run;
  const { ttl, retryAfter } = settings;
  const report = reportOn(run.existing, target.container);
  const spec = target.pod?.spec ?? run.template;
  const platform = await run.platforms.of(ctx, spec);
  const database = scanner instanceof ScanFailure ? undefined : scanner.database;
  const isOnTarget = report !== undefined && isAbout(report, target, platform);
  const isGood = isOnTarget && isInPlace(run, target, report) && !annotationsOf(report)['scan-error'];
  const dueIn = isGood ? timeLeft(report, database, ttl) : 0;
  if (dueIn > 0) return { target, report, isPending: false, dueIn };

  try {
    const content = await scan(
      run,
      target,
      spec,
      platform ?? annotationsOf(report).platform ?? settings.platform,
    );
    if (content) return { target, report: await write(run, target, content), isPending: false, dueIn: ttl };
  } catch (error) {
    ctx.signal.throwIfAborted();
    if (error instanceof ScanFailure) return recordFailure(run, target, platform, error);
    if (!(error instanceof BusyError)) throw error;
    return { target, report, isPending: !isOnTarget, dueIn: Infinity };
  }
  return { target, report, isPending: !isOnTarget, dueIn: retryAfter };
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

async function scan(
  run: WorkloadRun,
  target: Target,
  spec: PodSpec,
  platform: string,
): Promise<Content | undefined> {
  const { ctx, scanner, settings } = run;
  const reference = parseReference(target.image);
  if (scanner instanceof ScanFailure) throw scanner;
  const { entries, unusable } = await run.keyringOf(spec);
  const wanted = { reference, running: target.running, platform };
  const image = await run.resolver.resolve(wanted, entries).catch((failure: ScanFailure) => {
    if (failure.reason !== 'Unauthorized' || unusable.length === 0) throw failure;
    throw new ScanFailure(
      'Unauthorized',
      `${failure.message}. Missing or unusable: Secret ${unusable.join(', ')}`,
    );
  });
  const result = await sharedScan(ctx, image, scanner, settings);
  return result && scanned(target, image, platform, scanner, result);
}

async function recordFailure(
  run: WorkloadRun,
  target: Target,
  platform: string | undefined,
  failure: ScanFailure,
): Promise<Outcome> {
  const { ctx, owner, settings } = run;
  let report = reportOn(run.existing, target.container);
  const [before, notes] = [annotationsOf(report), failureAnnotations(failure, target, platform, report)];
  const isRecorded = before['scan-error'] === notes['scan-error'] && before.outdated === notes.outdated;
  if (!report || !isRecorded || !isInPlace(run, target, report)) {
    const earlier = report && (await readWhole(ctx, report));
    report = await write(run, target, failed(notes, target, earlier, settings.maxReportBytes));
    if (!ctx.dryRun) ctx.log.warn({ container: target.container, reason: failure.reason }, failure.message);
  }
  const message = `Container ${target.container}: ${notes['scan-error']}`;
  if (!ctx.dryRun) ctx.event({ type: 'Warning', reason: 'ScanFailed', message, regarding: owner });
  return { target, report, isPending: false, dueIn: retryDelay(notes['failing-since'], settings.retryAfter) };
}

function write(run: WorkloadRun, { container }: Target, content: Content): Promise<StoredReport | undefined> {
  const labels = { ...content.labels, [SPEC_HASH_LABEL]: run.specHash };
  return store.write(run.ctx, { ...content, labels, owner: run.owner, container }, run.existing);
}
