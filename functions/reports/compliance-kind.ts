// trivy-operator's shape. Unlike the other reports it has a spec, which lists the controls, and its body is the status.
import { defineResource, dropFields, z } from 'longshore';
import { api, checkResult, SEVERITIES } from './kinds.ts';

const text = z.string();
const optionalText = z.string().optional();
const optionalCount = z.int().optional();
const references = z.array(z.object({ id: text })).optional();

const control = z.object({
  id: text,
  name: text,
  description: optionalText,
  severity: z.enum(SEVERITIES),
  checks: references.describe('The checks that decide it. Without any, a person must.'),
  commands: references.describe("For trivy-operator's node collector. Longshore runs none."),
  defaultStatus: z.enum(['PASS', 'WARN', 'FAIL']).optional(),
});
export type Control = z.infer<typeof control>;

const heading = { id: optionalText, title: optionalText };
const controlHeading = { id: optionalText, name: optionalText, severity: optionalText };

export const ClusterComplianceReport = dropFields(
  defineResource({
    ...api,
    kind: 'ClusterComplianceReport',
    description: 'How the cluster fares in the controls of one standard.',
    scope: 'Cluster',
    shortNames: ['compliance'],
    spec: z.object({
      cron: text.describe('When trivy-operator would count. Longshore counts as the findings change.'),
      reportType: z.enum(['summary', 'all']),
      compliance: z.object({
        id: text,
        title: text,
        description: text,
        version: text,
        platform: text,
        type: text,
        relatedResources: z.array(text),
        controls: z.array(control),
      }),
    }),
    status: z.object({
      updateTimestamp: z.iso.datetime().describe('When the results last changed.'),
      summary: z
        .object({ passCount: optionalCount, failCount: optionalCount })
        .describe('Controls. One that is undecided is in neither count.'),
      summaryReport: z.object({
        ...heading,
        // trivy-operator's CRD keeps an unknown field here, and would prune it from `summary`.
        undecidedCount: optionalCount.describe('Controls that no check decides. They have no totalFail.'),
        controlCheck: z.array(z.object({ ...controlHeading, totalFail: optionalCount })).optional(),
      }),
      detailReport: z.object({
        ...heading,
        description: optionalText,
        version: optionalText,
        relatedVersion: z.array(text).optional(),
        results: z
          .array(
            z.object({
              ...controlHeading,
              description: optionalText,
              status: optionalText,
              checks: z.array(checkResult.extend({ target: optionalText })),
            }),
          )
          .optional(),
      }),
    }),
    columns: [
      { name: 'Fail', jsonPath: '.status.summary.failCount' },
      { name: 'Pass', jsonPath: '.status.summary.passCount' },
    ],
  }),
  'spec.compliance.controls',
  'status.summaryReport.controlCheck',
  'status.detailReport.results',
);
