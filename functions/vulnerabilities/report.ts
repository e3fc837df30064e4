// What a report says. Longshore's own facts are annotations, since an installed CRD may prune other fields.
import type { ObjectOf, Stored } from 'longshore';
import { type Draft, timestamp, type Vulnerability, type VulnerabilityReport } from '../reports/index.ts';
import type { ScanFailure } from './failure.ts';
import { DOCKER_HUB, parseReference, type Reference } from './reference.ts';
import { digestsOf, type Resolved } from './resolver.ts';
import { type ScanResult, withinBudget } from './result.ts';
import type { Target } from './targets.ts';
import type { Scanner } from './trivy.ts';

export type Report = ObjectOf<typeof VulnerabilityReport>;
export type StoredReport = Stored<Report>;
export type Content = Pick<Draft<Report>, 'report' | 'annotations' | 'labels'>;

/** The entry that keeps a failed scan from reading as clean where only the body is shown. */
export const FAILURE_ID = 'SCAN-FAILED';

const PREFIX = 'longshore.dev/';
const OF_SCAN = ['image', 'digests', 'platform', 'database', 'unconfirmed', 'omitted'] as const;
const OF_FAILURE = ['scan-error', 'failing-since', 'outdated'] as const;
const MAX_IMAGE_LENGTH = 600;

type ScanAnnotations = Partial<Record<(typeof OF_SCAN | typeof OF_FAILURE)[number], string | undefined>>;

export function annotationsOf(report: Report | undefined): ScanAnnotations {
  const annotations = report?.metadata.annotations ?? {};
  return Object.fromEntries([...OF_SCAN, ...OF_FAILURE].map((name) => [name, annotations[PREFIX + name]]));
}

function asAnnotations(notes: ScanAnnotations): Record<string, string> {
  return Object.fromEntries(
    Object.entries(notes).flatMap(([name, text]) => (text ? [[PREFIX + name, text]] : [])),
  );
}

/** Every digest under which a Pod may run the image that was scanned. */
export function reportedDigests(report: Report | undefined): string[] {
  const { digests, unconfirmed } = annotationsOf(report);
  return [...(digests?.split(',') ?? []), ...(unconfirmed ? [unconfirmed] : [])];
}

/** Whether its findings are those of what the container has now, as far as the cluster can tell. */
export function isAbout(report: Report, { image, running }: Target, platform: string | undefined): boolean {
  const notes = annotationsOf(report);
  return (
    notes.image === image &&
    (!running || reportedDigests(report).includes(running.digest)) &&
    (!platform || !notes.platform || notes.platform === platform)
  );
}

export function scanned(
  { image, running }: Target,
  resolved: Resolved,
  platform: string,
  scanner: Scanner,
  { os, totals, vulnerabilities }: ScanResult,
): Content {
  const digests = digestsOf(resolved);
  const found = Object.values(totals).reduce((sum, count) => sum + count);
  return {
    annotations: asAnnotations({
      image,
      digests: digests.join(),
      platform: resolved.index && platform,
      database: scanner.database,
      unconfirmed: running && !digests.includes(running.digest) ? running.digest : undefined,
      omitted: found > vulnerabilities.length ? String(found - vulnerabilities.length) : undefined,
    }),
    report: {
      ...heading(scanner.version, parseReference(image), digests[0]),
      os,
      summary: {
        criticalCount: totals.CRITICAL,
        highCount: totals.HIGH,
        mediumCount: totals.MEDIUM,
        lowCount: totals.LOW,
        unknownCount: totals.UNKNOWN,
        noneCount: 0,
      },
      vulnerabilities,
    },
  };
}

/** The annotations that a failure adds to a report. `failing-since` is the time of the first failure in a row. */
export function failureAnnotations(
  { reason, message }: ScanFailure,
  target: Target,
  platform: string | undefined,
  earlier: Report | undefined,
): ScanAnnotations {
  const notes = annotationsOf(earlier);
  const { image, running } = target;
  const hasChanged = earlier && notes.image && !isAbout(earlier, target, platform);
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
  notes: ScanAnnotations,
  target: Target,
  earlier: Report | undefined,
  maxReportBytes: number,
): Content {
  const before = annotationsOf(earlier);
  const entries = earlier?.report?.vulnerabilities ?? [];
  const found = entries.filter(({ vulnerabilityID }) => vulnerabilityID !== FAILURE_ID);
  const kept = withinBudget(found, maxReportBytes);
  const omitted = (Number(before.omitted) || 0) + found.length - kept.length;
  const good = before.image || found.length > 0 ? earlier?.report : undefined;
  const counts = {
    criticalCount: 0,
    highCount: 0,
    mediumCount: 0,
    lowCount: 0,
    unknownCount: 0,
    ...good?.summary,
  };
  const otherUnknown = good ? Math.max(counts.unknownCount - (entries.length - found.length), 0) : 0;
  return {
    labels: { [`${PREFIX}scan-failed`]: 'true' },
    annotations: asAnnotations({ ...before, ...notes, omitted: omitted > 0 ? String(omitted) : undefined }),
    report: {
      ...heading('', referenceIn(target.image), target.running?.digest),
      os: {},
      ...good,
      summary: { ...counts, unknownCount: otherUnknown + 1 },
      vulnerabilities: [failureEntry(notes, target), ...kept],
    },
  };
}

function failureEntry(notes: ScanAnnotations, { image }: Target): Vulnerability {
  const remark = notes.outdated ? ' The other entries are of an earlier image.' : '';
  return {
    vulnerabilityID: FAILURE_ID,
    resource: image.slice(0, MAX_IMAGE_LENGTH),
    installedVersion: '',
    fixedVersion: '',
    severity: 'UNKNOWN',
    title: `The scan failed. ${notes['scan-error']}.${remark}`,
    primaryLink: '',
    links: [],
    publishedDate: '',
    lastModifiedDate: '',
  };
}

function heading(
  version: string,
  reference: Reference | undefined,
  digest = reference?.digest,
): Pick<Report['report'], 'updateTimestamp' | 'scanner' | 'registry' | 'artifact'> {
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
