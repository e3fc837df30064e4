// From outcomes to what is written and published.
import type { Finding, FindingsPart, KubeObject, ObjectOf, Severity } from 'longshore';
import {
  type CheckResult,
  type ConfigAuditReport,
  digestOf,
  type Draft,
  podTemplateOf,
  type Workload,
} from '../reports/index.ts';
import type { Outcome } from './evaluate.ts';
import { aliasesOf } from './ids.ts';

export type AuditReport = ObjectOf<typeof ConfigAuditReport>;

/** The most that one subject may publish. */
const MOST_PARTS = 100;

const failed = ({ messages }: Outcome): boolean => messages.length > 0;

export function resultOf({ check, messages }: Pick<Outcome, 'check' | 'messages'>): CheckResult {
  const { id: checkID, title, description = '', severity, remediation = '' } = check;
  const { category = 'Kubernetes Security Check' } = check;
  return {
    checkID,
    title,
    description,
    severity,
    category,
    success: messages.length === 0,
    messages,
    remediation,
  };
}

/** A digest of the checks that ran. */
export function checksHash(outcomes: Outcome[]): string {
  return digestOf(outcomes.map(({ check }) => [check.id, check.severity, check.title]));
}

/** A digest of the mirrored object, so it reveals nothing about a secret. A change of replicas does not alter it. */
export function specHash(object: KubeObject, isWorkload: boolean): string {
  const content = {
    ...object,
    apiVersion: undefined,
    kind: undefined,
    metadata: undefined,
    status: undefined,
  };
  return digestOf(isWorkload ? podTemplateOf(object as Workload).spec : content);
}

export function bodyOf(outcomes: Outcome[], listPasses: boolean): Draft<AuditReport>['report'] {
  const failures = outcomes.filter(failed);
  const count = (severity: string): number =>
    failures.filter(({ check }) => check.severity === severity).length;
  return {
    // This is the version of the format. With Longshore's version, every upgrade would rewrite every report.
    scanner: { name: 'Longshore', vendor: 'Longshore', version: '1' },
    summary: {
      criticalCount: count('CRITICAL'),
      highCount: count('HIGH'),
      mediumCount: count('MEDIUM'),
      lowCount: count('LOW'),
    },
    checks: (listPasses ? outcomes : failures).map(resultOf),
  };
}

/** A part for the object as a whole, and one for each container with a fault. Those that do not fit join the first. */
export function findingsOf(outcomes: Outcome[]): FindingsPart[] {
  const parts = new Map<string | undefined, Set<Finding>>([[undefined, new Set()]]);
  for (const { check, containers } of outcomes.filter(failed)) {
    const finding = {
      id: check.id,
      aliases: aliasesOf(check.id),
      severity: check.severity.toLowerCase() as Severity,
      detail: check.title,
      remedy: check.remediation,
    };
    for (const name of containers) {
      if (!parts.has(name) && parts.size < MOST_PARTS) parts.set(name, new Set());
      (parts.get(name) ?? parts.get(undefined)!).add(finding);
    }
  }
  const broken = outcomes.filter(({ isBroken }) => isBroken).map(({ check }) => check.id);
  const error = broken.length > 0 ? `These checks could not run: ${broken.join(', ')}` : undefined;
  return [...parts].map(([name, found]) => ({ name, findings: [...found], error: name ? undefined : error }));
}
