// What a report says. Longshore's own facts are annotations, since an installed CRD may prune other fields.
import type { Stored } from 'longshore';
import { type Draft, timestamp } from '../reports/index.ts';
import type { ScanFailure } from './failure.ts';
import { type Format, type Report, VULNERABILITIES } from './formats.ts';
import { DOCKER_HUB, parseReference, type Reference } from './reference.ts';
import { digestsOf, type Resolved } from './resolver.ts';
import { type Found, type ScanResult, withinBudget } from './result.ts';
import type { Target } from './targets.ts';
import type { Scanner } from './trivy.ts';

export type StoredReport = Stored<Report>;
export type Content = Pick<Draft<Report>, 'report' | 'annotations' | 'labels'>;
type Heading = Omit<Report['report'], 'summary' | Format['list']>;

/** A scan that has succeeded. */
export interface Scan {
  image: Resolved;
  platform: string;
  scanner: Scanner;
  result: ScanResult;
}

const FAILURE_ID = 'SCAN-FAILED';
const UNCOVERED_ID = 'NOT-COVERED';

const PREFIX = 'longshore.dev/';
const OF_SCAN = ['image', 'digests', 'platform', 'database', 'unconfirmed', 'omitted', 'uncovered'] as const;
const OF_FAILURE = ['scan-error', 'failing-since', 'outdated'] as const;
const MAX_IMAGE_LENGTH = 600;

type ScanAnnotations = Partial<Record<(typeof OF_SCAN | typeof OF_FAILURE)[number], string | undefined>>;

export function annotationsOf(report: Report | undefined): ScanAnnotations {
  const annotations = report?.metadata.annotations ?? {};
  return Object.fromEntries([...OF_SCAN, ...OF_FAILURE].map((name) => [name, annotations[PREFIX + name]]));
}

function prefixed(values: Record<string, string | undefined>): Record<string, string> {
  return Object.fromEntries(
    Object.entries(values).flatMap(([name, text]) => (text ? [[PREFIX + name, text]] : [])),
  );
}

/** Whether its findings are those of what the container has now, as far as the cluster can tell. */
export function isAbout(report: Report, { image, running, platform }: Target): boolean {
  const notes = annotationsOf(report);
  const digests = [...(notes.digests?.split(',') ?? []), notes.unconfirmed];
  return (
    notes.image === image &&
    (!running || digests.includes(running.digest)) &&
    (!platform || !notes.platform || notes.platform === platform)
  );
}

/** The findings of a report that was read whole, without its notices. */
export function foundIn(format: Format, whole: Report | undefined): Found {
  const { summary, [format.list]: listed = [] } = whole?.report ?? {};
  const entries = listed.filter((entry) => ![FAILURE_ID, UNCOVERED_ID].includes(format.idOf(entry)));
  const totals = {
    CRITICAL: summary?.criticalCount ?? 0,
    HIGH: summary?.highCount ?? 0,
    MEDIUM: summary?.mediumCount ?? 0,
    LOW: summary?.lowCount ?? 0,
    UNKNOWN: Math.max((summary?.unknownCount ?? 0) - (listed.length - entries.length), 0),
  };
  return { totals, entries };
}

export function scanned(format: Format, target: Target, { image, platform, scanner, result }: Scan): Content {
  const { running } = target;
  const digests = digestsOf(image);
  const notes = {
    image: target.image,
    digests: digests.join(),
    platform: image.index && platform,
    database: scanner.database,
    unconfirmed: running && !digests.includes(running.digest) ? running.digest : undefined,
    uncovered: format === VULNERABILITIES ? result.uncovered : undefined,
  };
  const heading = { ...headingOf(scanner.version, parseReference(target.image), digests[0]), os: result.os };
  return contentOf(format, target, heading, result[format.list], notes);
}

/** The annotations that a failure adds to a report. `failing-since` is the time of the first failure in a row. */
export function failureAnnotations(
  { reason, message }: ScanFailure,
  target: Target,
  earlier: Report | undefined,
): ScanAnnotations {
  const notes = annotationsOf(earlier);
  const { image, running } = target;
  const hasChanged = earlier && notes.image && !isAbout(earlier, target);
  return {
    'scan-error': `${reason}: ${message}`,
    'failing-since': notes['failing-since'] ?? timestamp(),
    outdated: hasChanged
      ? image.slice(0, MAX_IMAGE_LENGTH) + (running ? `@${running.digest}` : '')
      : undefined,
  };
}

/** The last good report, which must have been read whole, with the failure as its first entry. */
export function failed(
  format: Format,
  target: Target,
  notes: ScanAnnotations,
  earlier: Report | undefined,
  maxReportBytes: number,
): Content {
  const before = annotationsOf(earlier);
  const { totals, entries } = foundIn(format, earlier);
  const good = before.image || entries.length > 0 ? earlier?.report : undefined;
  const heading = { ...headingOf('', referenceIn(target.image), target.running?.digest), ...good };
  const found = { totals, entries: withinBudget(entries, maxReportBytes) };
  return contentOf(format, target, heading, found, { ...before, ...notes });
}

function contentOf(
  format: Format,
  { image }: Target,
  { os = {}, ...heading }: Heading,
  { totals, entries }: Found,
  notes: ScanAnnotations,
): Content {
  const { 'scan-error': error, uncovered, outdated } = notes;
  const notice = (id: string, title: string): unknown =>
    format.notice(id, image.slice(0, MAX_IMAGE_LENGTH), title);
  const remark = outdated ? ' The other entries are of an earlier image.' : '';
  const notices = [
    ...(error ? [notice(FAILURE_ID, `The scan failed. ${error}.${remark}`)] : []),
    ...(uncovered ? [notice(UNCOVERED_ID, `${uncovered}.`)] : []),
  ];
  const omitted = Object.values(totals).reduce((sum, count) => sum + count) - entries.length;
  return {
    labels: prefixed({ 'scan-failed': error && 'true', 'not-covered': uncovered && 'true' }),
    annotations: prefixed({ ...notes, omitted: omitted > 0 ? String(omitted) : undefined }),
    report: {
      ...heading,
      ...(format === VULNERABILITIES && { os }),
      summary: format.summary(totals, notices.length),
      [format.list]: [...notices, ...entries],
    },
  };
}

function headingOf(version: string, reference: Reference | undefined, digest = reference?.digest): Heading {
  const { registry = '', path = '', tag } = reference ?? {};
  return {
    updateTimestamp: timestamp(),
    scanner: { name: 'Trivy', vendor: 'Aqua Security', version },
    registry: { server: registry === DOCKER_HUB ? 'index.docker.io' : registry },
    artifact: { repository: path, ...(tag && { tag }), ...(digest && { digest }) },
  };
}

function referenceIn(image: string): Reference | undefined {
  try {
    return parseReference(image);
  } catch {
    return undefined;
  }
}
