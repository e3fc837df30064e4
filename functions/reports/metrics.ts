// The gauges that trivy-operator serves by default, with its names, labels and values, from the reports' summaries.
import {
  defineGauge,
  type Environment,
  type Gauge,
  type Kind,
  type MetricLabels,
  parseFlag,
  readSetting,
} from 'longshore';
import { ClusterComplianceReport } from './compliance-kind.ts';
import {
  ClusterRbacAssessmentReport,
  ConfigAuditReport,
  ExposedSecretReport,
  RbacAssessmentReport,
  type Report,
  VulnerabilityReport,
} from './kinds.ts';
import { containerOfReport, subjectOfReport } from './subjects.ts';

interface SummedReport extends Report {
  report: Report['report'] & {
    summary: Record<string, number | undefined>;
    registry?: { server?: string | undefined } | undefined;
    artifact?: Partial<Record<'repository' | 'tag' | 'digest', string | undefined>>;
  };
}

/** A report with one of these labels may lack findings, so its zeros are left out rather than read as clean. */
export const INCOMPLETE_LABELS = ['longshore.dev/scan-failed', 'longshore.dev/not-covered'];
const SEVERITIES = ['Critical', 'High', 'Medium', 'Low'];
const OF_OBJECT = ['namespace', 'name', 'resource_kind', 'resource_name'];
const OF_IMAGE = [
  ...OF_OBJECT,
  'container_name',
  'image_registry',
  'image_repository',
  'image_tag',
  'image_digest',
];

function labelsOf(object: SummedReport): MetricLabels {
  const { registry, artifact } = object.report;
  const subject = subjectOfReport(object);
  return {
    namespace: object.metadata.namespace,
    name: object.metadata.name,
    resource_kind: subject?.kind,
    resource_name: subject?.name,
    ...(artifact && {
      container_name: containerOfReport(object),
      image_registry: registry?.server,
      image_repository: artifact.repository,
      image_tag: artifact.tag,
      image_digest: artifact.digest,
    }),
  };
}

function bySeverity(
  kind: Kind<SummedReport>,
  name: string,
  help: string,
  labels: string[],
  severities = SEVERITIES,
): Gauge {
  return defineGauge({
    name,
    help,
    for: kind,
    labels: [...labels, 'severity'],
    keepLabels: ['severity', 'namespace'],
    samples(object) {
      const own = labelsOf(object);
      const isWhole = !INCOMPLETE_LABELS.some((label) => object.metadata.labels?.[label]);
      return severities
        .map((severity) => ({
          value: object.report.summary[`${severity.toLowerCase()}Count`] ?? 0,
          labels: { ...own, severity },
        }))
        .filter(({ value }) => isWhole || value > 0);
    },
  });
}

const GAUGES: Gauge[] = [
  bySeverity(VulnerabilityReport, 'trivy_image_vulnerabilities', 'Vulnerabilities in an image', OF_IMAGE, [
    ...SEVERITIES,
    'Unknown',
  ]),
  bySeverity(ExposedSecretReport, 'trivy_image_exposedsecrets', 'Secrets in an image', OF_IMAGE),
  bySeverity(ConfigAuditReport, 'trivy_resource_configaudits', 'Checks that an object fails', OF_OBJECT),
  bySeverity(RbacAssessmentReport, 'trivy_role_rbacassessments', 'Checks that a Role fails', OF_OBJECT),
  bySeverity(
    ClusterRbacAssessmentReport,
    'trivy_clusterrole_clusterrbacassessments',
    'Checks that a ClusterRole fails',
    OF_OBJECT,
  ),
  defineGauge({
    name: 'trivy_cluster_compliance',
    help: "A standard's controls, by their result",
    for: ClusterComplianceReport,
    labels: ['title', 'description', 'status'],
    samples({ spec, status }) {
      if (!status?.summary) return [];
      const { title, description } = spec.compliance;
      return [
        { value: status.summary.failCount ?? 0, labels: { title, description, status: 'Fail' } },
        { value: status.summary.passCount ?? 0, labels: { title, description, status: 'Pass' } },
      ];
    },
  }),
];

/** The `metrics` of the controller that writes these kinds of report. */
export function reportGauges(env: Environment, kinds: readonly Kind[]): Gauge[] {
  const names = ['LONGSHORE_REPORTS_METRICS', 'OPERATOR_METRICS_FINDINGS_ENABLED'];
  const isOn = readSetting(env, names, parseFlag) ?? true;
  return isOn ? GAUGES.filter((gauge) => kinds.includes(gauge.for)) : [];
}
