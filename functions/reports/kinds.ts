// trivy-operator's shapes, and Starboard's for CIS. The mirror holds every report without its long list.
import { defineResource, dropFields, type KubeObject, type PrinterColumn, z } from 'longshore';

export const SEVERITIES = ['CRITICAL', 'HIGH', 'MEDIUM', 'LOW', 'UNKNOWN'] as const;
export type Severity = (typeof SEVERITIES)[number];

/** What the four kinds have in common. */
export interface Report extends KubeObject {
  report: { updateTimestamp: string };
}

export const api = { group: 'aquasecurity.github.io', version: 'v1alpha1', sharedCrd: true };
const count = z.int().min(0);
const text = z.string();
const optionalText = z.string().optional();

const heading = {
  updateTimestamp: z.iso.datetime().describe('When the findings were last written.'),
  scanner: z.object({ name: text, vendor: text, version: text }),
};
const bySeverity = { criticalCount: count, highCount: count, mediumCount: count, lowCount: count };

const scannerColumn: PrinterColumn = { name: 'Scanner', jsonPath: '.report.scanner.name' };
const countColumns = (...names: string[]): PrinterColumn[] =>
  names.map((name) => ({ name, jsonPath: `.report.summary.${name.toLowerCase()}Count` }));

export const checkResult = z.object({
  checkID: text,
  title: optionalText,
  description: optionalText,
  severity: text,
  category: optionalText,
  success: z.boolean(),
  messages: z.array(text).optional(),
  remediation: optionalText,
});
export type CheckResult = z.infer<typeof checkResult>;

const configAudit = {
  ...api,
  fields: z.object({
    report: z.object({ ...heading, summary: z.object(bySeverity), checks: z.array(checkResult) }),
  }),
  columns: [scannerColumn, ...countColumns('Critical', 'High', 'Medium', 'Low')],
};

export const ConfigAuditReport = dropFields(
  defineResource({
    ...configAudit,
    kind: 'ConfigAuditReport',
    description: 'How one object fared in the configuration checks.',
    shortNames: ['configaudit', 'configaudits'],
  }),
  'report.checks',
);

export const ClusterConfigAuditReport = dropFields(
  defineResource({
    ...configAudit,
    kind: 'ClusterConfigAuditReport',
    description: 'How one cluster-scoped object fared in the configuration checks.',
    scope: 'Cluster',
    shortNames: ['clusterconfigaudit'],
  }),
  'report.checks',
);

const image = {
  registry: z.object({ server: optionalText }).optional(),
  artifact: z.object({
    repository: optionalText,
    tag: optionalText,
    digest: optionalText,
    mimeType: optionalText,
  }),
};
const imageColumns: PrinterColumn[] = [
  { name: 'Repository', jsonPath: '.report.artifact.repository' },
  { name: 'Tag', jsonPath: '.report.artifact.tag' },
  scannerColumn,
];

export const RbacAssessmentReport = dropFields(
  defineResource({
    ...configAudit,
    kind: 'RbacAssessmentReport',
    description: 'How one Role fared in the configuration checks.',
    shortNames: ['rbacassessment', 'rbacassessments'],
  }),
  'report.checks',
);

export const ClusterRbacAssessmentReport = dropFields(
  defineResource({
    ...configAudit,
    kind: 'ClusterRbacAssessmentReport',
    description: 'How one ClusterRole fared in the configuration checks.',
    scope: 'Cluster',
    shortNames: ['clusterrbacassessmentreport'],
  }),
  'report.checks',
);

const score = z.number().optional();
const vulnerability = z.object({
  vulnerabilityID: text,
  resource: text.describe('The package.'),
  installedVersion: text,
  fixedVersion: text,
  severity: z.enum(SEVERITIES),
  title: text,
  publishedDate: text,
  lastModifiedDate: text,
  description: optionalText,
  primaryLink: optionalText,
  links: z.array(text).optional(),
  score,
  target: optionalText,
  class: optionalText,
  packageType: optionalText,
  packagePath: optionalText,
  packagePURL: optionalText,
  cvss: z
    .record(
      text,
      z.object({
        V2Vector: optionalText,
        V3Vector: optionalText,
        V40Vector: optionalText,
        V2Score: score,
        V3Score: score,
        V40Score: score,
      }),
    )
    .optional(),
});
export type Vulnerability = z.infer<typeof vulnerability>;

export const VulnerabilityReport = dropFields(
  defineResource({
    ...api,
    kind: 'VulnerabilityReport',
    description: "The known vulnerabilities in one container's image.",
    shortNames: ['vuln', 'vulns'],
    fields: z.object({
      report: z.object({
        ...heading,
        ...image,
        os: z.object({ family: optionalText, name: optionalText, eosl: z.boolean().optional() }),
        summary: z.object({ ...bySeverity, unknownCount: count, noneCount: count.optional() }),
        vulnerabilities: z.array(vulnerability),
      }),
    }),
    columns: [...imageColumns, ...countColumns('Critical', 'High', 'Medium', 'Low', 'Unknown')],
  }),
  'report.vulnerabilities',
);

const exposedSecret = z.object({
  target: text.describe('The file.'),
  ruleID: text,
  title: text,
  category: text,
  severity: z.enum(SEVERITIES).exclude(['UNKNOWN']),
  match: text.describe('Where in the file it is. Longshore writes none of the content.'),
});
export type ExposedSecret = z.infer<typeof exposedSecret>;

export const ExposedSecretReport = dropFields(
  defineResource({
    ...api,
    kind: 'ExposedSecretReport',
    description: "The passwords, keys and tokens in the files of one container's image.",
    shortNames: ['exposedsecret', 'exposedsecrets'],
    fields: z.object({
      report: z.object({
        ...heading,
        ...image,
        summary: z.object(bySeverity),
        secrets: z.array(exposedSecret),
      }),
    }),
    columns: [...imageColumns, ...countColumns('Critical', 'High', 'Medium', 'Low')],
  }),
  'report.secrets',
);

const cisSection = z.object({
  id: text,
  version: text,
  text,
  node_type: text,
  total_pass: count,
  total_fail: count,
  total_warn: count,
  total_info: count,
  tests: z.array(
    z.object({
      section: text,
      desc: text,
      pass: count,
      fail: count,
      warn: count,
      info: count,
      results: z.array(
        z.object({
          test_number: text,
          test_desc: text,
          remediation: text,
          status: text,
          scored: z.boolean(),
        }),
      ),
    }),
  ),
});
export type CisSection = z.infer<typeof cisSection>;

export const CISKubeBenchReport = dropFields(
  defineResource({
    ...api,
    kind: 'CISKubeBenchReport',
    description: 'How one node fared in the CIS Kubernetes Benchmark.',
    scope: 'Cluster',
    shortNames: ['kubebench'],
    fields: z.object({
      report: z.object({
        ...heading,
        summary: z.object({ passCount: count, infoCount: count, warnCount: count, failCount: count }),
        sections: z.array(cisSection),
      }),
    }),
    columns: [scannerColumn, ...countColumns('Fail', 'Warn', 'Info', 'Pass')],
  }),
  'report.sections',
);
