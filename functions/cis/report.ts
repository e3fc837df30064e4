import type { Context, Finding, Stored } from 'longshore';
import {
  CISKubeBenchReport,
  type CisSection,
  type Draft,
  ReportStore,
  subjectOfReport,
  timestamp,
} from '../reports/index.ts';
import { ScanFailure } from './output.ts';
import { type CisReport, type Scan, SCAN_DIGEST } from './scan.ts';

/** The UID of the Job that a report came from. */
export const SCAN_JOB = 'longshore.dev/cis-job';
/** Well within etcd's 1.5 MiB. A whole benchmark is far smaller. */
const MAX_REPORT_BYTES = 1024 * 1024;

export const store = new ReportStore(CISKubeBenchReport);

/** A node's reports from the API server, whole. The mirror may lag, and lacks their sections. */
export async function readReports(ctx: Context, name: string): Promise<Stored<CisReport>[]> {
  const mirrored = await store.find(ctx, { kind: 'Node', name });
  const names = new Set([name, ...mirrored.map(({ metadata }) => metadata.name)]);
  const reports = await Promise.all([...names].map((one) => ctx.get(store.kind, one, { live: true })));
  return reports.flatMap((report) => {
    const subject = report && subjectOfReport(report);
    return report && subject?.kind === 'Node' && subject.name === name ? [report] : [];
  });
}

function versionOf(image: string): string {
  const [name = '', digest] = image.split('@');
  return /:([^:/]+)$/.exec(name)?.[1] ?? digest ?? 'latest';
}

export function draftOf(scan: Scan, job: Stored, sections: CisSection[], now: number): Draft<CisReport> {
  if (Buffer.byteLength(JSON.stringify(sections)) > MAX_REPORT_BYTES) {
    throw new ScanFailure("kube-bench's results are over the 1 MiB that a report may have");
  }
  const total = (status: 'pass' | 'info' | 'warn' | 'fail'): number =>
    sections.reduce((sum, section) => sum + section[`total_${status}`], 0);
  return {
    owner: scan.node,
    annotations: { [SCAN_DIGEST]: scan.digest, [SCAN_JOB]: job.metadata.uid },
    report: {
      updateTimestamp: timestamp(now),
      scanner: { name: 'kube-bench', vendor: 'Aqua Security', version: versionOf(scan.settings.image) },
      summary: {
        passCount: total('pass'),
        infoCount: total('info'),
        warnCount: total('warn'),
        failCount: total('fail'),
      },
      sections,
    },
  };
}

/** The failed checks. kube-bench gives them no severity, and its WARN mostly means "check this by hand". */
export function findingsOf(sections: CisSection[]): Finding[] {
  return sections.flatMap(({ version, tests }) =>
    tests
      .flatMap(({ results }) => results.filter(({ status }) => status === 'FAIL'))
      .map(({ test_number, test_desc, remediation }) => ({
        id: `CIS-${test_number}`,
        severity: 'unknown' as const,
        detail: version ? `${version}: ${test_desc}` : test_desc,
        remedy: remediation,
      })),
  );
}
