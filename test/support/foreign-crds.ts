// CRDs that validate and prune as those of Starboard 0.15 and trivy-operator do. Descriptions and columns are left out.
import type { Admin } from './admin.ts';
import { until } from './until.ts';

const string = { type: 'string' };
const number = { type: 'number' };
const integer = { type: 'integer' };
const count = { type: 'integer', minimum: 0 };
const keepsUnknown = { 'x-kubernetes-preserve-unknown-fields': true };
const list = (items: object) => ({ type: 'array', items });
const all = (names: string, schema: object) =>
  Object.fromEntries(names.split(' ').map((name) => [name, schema]));
const object = (required: object, optional: object = {}) => ({
  type: 'object',
  properties: { ...required, ...optional },
  ...(Object.keys(required).length > 0 && { required: Object.keys(required) }),
});

const identity = { apiVersion: string, kind: string, metadata: { type: 'object' } };
const heading = {
  updateTimestamp: { type: 'string', format: 'date-time' },
  scanner: object(all('name vendor version', string)),
};
const severities = 'criticalCount highCount mediumCount lowCount';

function vulnerabilityBody(added: { report?: object; required?: object; optional?: object } = {}) {
  const entry = object(
    {
      ...all('vulnerabilityID resource installedVersion fixedVersion title', string),
      severity: { type: 'string', enum: ['CRITICAL', 'HIGH', 'MEDIUM', 'LOW', 'UNKNOWN'] },
      ...added.required,
    },
    { score: number, description: string, primaryLink: string, links: list(string), ...added.optional },
  );
  return object(
    {
      ...heading,
      artifact: object({}, all('repository digest tag mimeType', string)),
      summary: object(all(`${severities} unknownCount`, count), { noneCount: count }),
      vulnerabilities: list(entry),
      ...added.report,
    },
    { registry: object({}, { server: string }) },
  );
}

const cvss = object(
  {},
  { ...all('V2Score V3Score V40Score', number), ...all('V2Vector V3Vector V40Vector', string) },
);
const trivyVulnerabilities = vulnerabilityBody({
  report: { os: object({}, { family: string, name: string, eosl: { type: 'boolean' } }) },
  required: all('publishedDate lastModifiedDate', string),
  optional: {
    ...all('target class cvsssource packagePath packageType packagePURL', string),
    cvss: { type: 'object', additionalProperties: cvss },
  },
});

const trivyCheck = object(
  { checkID: string, severity: string, success: { type: 'boolean' } },
  {
    ...all('title description category remediation', string),
    messages: list(string),
    scope: object(all('type value', string)),
  },
);
const trivyAudit = object(
  { checks: list(trivyCheck) },
  { ...heading, summary: object(all(severities, integer)) },
);

const anything = { type: 'object', ...keepsUnknown };
/** Unknown fields are kept at the top alone, so those within `report` are still pruned. */
const trivyRoot = (report: object) => ({ ...object({ report }, identity), ...keepsUnknown });

const trivyAssessment = object({
  checks: list(trivyCheck),
  scanner: heading.scanner,
  summary: object(all(severities, integer)),
});

const references = list(object({ id: string }));
const trivyControl = object(all('id name severity', string), {
  ...all('description defaultStatus', string),
  ...all('checks commands', references),
});
const controlResult = object(
  {
    checks: list(
      object(
        { checkID: string, severity: string, success: { type: 'boolean' } },
        { ...all('target title description category remediation', string), messages: list(string) },
      ),
    ),
  },
  all('id name description severity status', string),
);
const trivyCompliance = object(
  {},
  {
    ...identity,
    spec: object({
      ...all('cron reportType', string),
      compliance: object({
        ...all('id title description version platform type', string),
        relatedResources: list(string),
        controls: list(trivyControl),
      }),
    }),
    status: object(
      { updateTimestamp: heading.updateTimestamp },
      {
        summary: object({}, all('passCount failCount', integer)),
        summaryReport: {
          ...object(
            {},
            { controlCheck: list(object({}, { ...all('id name severity', string), totalFail: integer })) },
          ),
          ...keepsUnknown,
        },
        detailReport: { ...object({}, { results: list(controlResult) }), ...keepsUnknown },
      },
    ),
  },
);

function crd(kind: string, scope: string, shortNames: string[], openAPIV3Schema: object, version?: object) {
  const [group, singular] = ['aquasecurity.github.io', kind.toLowerCase()];
  return {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `${singular}s.${group}` },
    spec: {
      group,
      scope,
      names: { kind, listKind: `${kind}List`, singular, plural: `${singular}s`, shortNames },
      versions: [{ name: 'v1alpha1', served: true, storage: true, schema: { openAPIV3Schema }, ...version }],
    },
  };
}

export const FOREIGN_CRDS = {
  starboard: [
    crd(
      'VulnerabilityReport',
      'Namespaced',
      ['vuln', 'vulns'],
      object({ ...identity, report: vulnerabilityBody() }),
    ),
    crd('ConfigAuditReport', 'Namespaced', ['configaudit'], anything),
    crd('ClusterConfigAuditReport', 'Cluster', ['clusterconfigaudit'], anything),
    crd('CISKubeBenchReport', 'Cluster', ['kubebench'], anything),
  ],
  'trivy-operator': [
    crd('VulnerabilityReport', 'Namespaced', ['vuln', 'vulns'], trivyRoot(trivyVulnerabilities)),
    crd('ConfigAuditReport', 'Namespaced', ['configaudit', 'configaudits'], trivyRoot(trivyAudit)),
    crd('ClusterConfigAuditReport', 'Cluster', ['clusterconfigaudit'], trivyRoot(trivyAudit)),
    crd('RbacAssessmentReport', 'Namespaced', ['rbacassessment'], trivyRoot(trivyAssessment)),
    crd(
      'ClusterRbacAssessmentReport',
      'Cluster',
      ['clusterrbacassessmentreport'],
      trivyRoot(trivyAssessment),
    ),
    crd('ClusterComplianceReport', 'Cluster', ['compliance'], trivyCompliance, {
      subresources: { status: {} },
    }),
  ],
};

export type Operator = keyof typeof FOREIGN_CRDS;

/**
 * Deletes these kinds' CRDs with their reports, and installs the operator's. Deleting is how a test knows that the new
 * schema is in force. Follow it with `harness.install(…, { crds: false })`.
 */
export async function installForeignCrds(admin: Admin, operator: Operator, kinds: { kind: string }[]) {
  const wanted = FOREIGN_CRDS[operator].filter(({ spec }) =>
    kinds.some(({ kind }) => kind === spec.names.kind),
  );
  await Promise.all(
    wanted.map(async (definition) => {
      const { name } = definition.metadata;
      await admin.delete(definition, name);
      await until(async () => {
        if (await admin.get(definition, name)) throw new Error(`${name} is still there`);
      });
      await admin.apply(definition);
    }),
  );
}
