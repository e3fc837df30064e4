// What differs between the two kinds of report that one scan fills.
import type { Finding, Kind, KubeObject, ObjectOf, Severity as FindingSeverity } from 'longshore';
import {
  type ExposedSecret,
  ExposedSecretReport,
  ReportStore,
  type Severity,
  type Vulnerability,
  VulnerabilityReport,
} from '../reports/index.ts';
import type { Found } from './result.ts';

/** A report of either kind. */
export interface Report extends KubeObject {
  report: Omit<ObjectOf<typeof ExposedSecretReport>['report'], 'secrets'> &
    Partial<Record<Format['list'], unknown[]>> & {
      os?: ObjectOf<typeof VulnerabilityReport>['report']['os'];
      summary: { unknownCount?: number; noneCount?: number };
    };
}

export interface Format<Entry = unknown> {
  store: ReportStore<Report>;
  /** The field that holds the entries, in a report and in a scan's result. */
  list: 'vulnerabilities' | 'secrets';
  idOf(entry: Entry): string;
  /** An entry that is no finding, and keeps a report from reading as clean where only its body is shown. */
  notice(id: string, image: string, title: string): Entry;
  summary(totals: Found['totals'], notices: number): Report['report']['summary'];
  finding(entry: Entry): Finding;
}

const storeOf = (kind: Kind): ReportStore<Report> => new ReportStore(kind as Kind<Report>);
const lowerCase = (severity: Severity): FindingSeverity => severity.toLowerCase() as FindingSeverity;

const counts = (totals: Found['totals']): Report['report']['summary'] => ({
  criticalCount: totals.CRITICAL,
  highCount: totals.HIGH,
  mediumCount: totals.MEDIUM,
  lowCount: totals.LOW,
});

export const VULNERABILITIES: Format<Vulnerability> = {
  store: storeOf(VulnerabilityReport),
  list: 'vulnerabilities',
  idOf: ({ vulnerabilityID }) => vulnerabilityID,
  notice: (vulnerabilityID, resource, title) => ({
    vulnerabilityID,
    resource,
    installedVersion: '',
    fixedVersion: '',
    severity: 'UNKNOWN',
    title,
    primaryLink: '',
    links: [],
    publishedDate: '',
    lastModifiedDate: '',
  }),
  summary: (totals, notices) => ({ ...counts(totals), unknownCount: totals.UNKNOWN + notices, noneCount: 0 }),
  finding: ({ vulnerabilityID, severity, resource, installedVersion, fixedVersion }) => ({
    id: vulnerabilityID,
    severity: lowerCase(severity),
    detail: `${resource} ${installedVersion}, ${fixedVersion ? `fixed in ${fixedVersion}` : 'no fix yet'}`,
    remedy: fixedVersion
      ? `Upgrade ${resource} to ${fixedVersion}`
      : `Remove ${resource} from the image if it is not needed, or rebuild once there is a fix`,
  }),
};

export const SECRETS: Format<ExposedSecret> = {
  store: storeOf(ExposedSecretReport),
  list: 'secrets',
  idOf: ({ ruleID }) => ruleID,
  notice: (ruleID, target, title) => ({ target, ruleID, title, category: '', severity: 'LOW', match: '' }),
  // This kind has no UNKNOWN, and a notice that counted as LOW would set off alerts about leaks.
  summary: counts,
  finding: ({ ruleID, severity, title, target, match }) => ({
    id: ruleID,
    severity: lowerCase(severity),
    // The `match` of a report that trivy-operator wrote quotes the file.
    detail: `${title} in ${target}${/^line \d+$/.test(match) ? `, ${match}` : ''}`,
    remedy: 'Revoke the secret, and rebuild the image without it',
  }),
};
