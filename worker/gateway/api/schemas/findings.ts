// The responses about findings.

import { z } from 'zod';
import { SEVERITIES } from '../../../sdk/severity.ts';
import { components, count, inCluster, named, next, ofKey, time } from './common.ts';

const Severity = z.enum(SEVERITIES);
const Totals = z.record(Severity, count).register(components, { id: 'Totals' });
const complete = z
  .boolean()
  .describe('False while findings may be missing or old, or if nothing publishes any');
const finding = {
  id: z.string(),
  severity: Severity,
  detail: z.string(),
  remedy: z.string().describe('What to do about it. May be empty'),
  aliases: z.array(z.string()).describe('Other spellings of the id'),
};
const ofPart = {
  name: z.string().nullable().describe('Null for the whole subject'),
  image: z.string().nullable(),
};

const tally = {
  totals: Totals,
  subjects: count.describe('Clean ones included. One counts for each controller that has looked at it'),
  failed: count.describe('Subjects whose last scan failed'),
  pending: count.describe('Subjects whose first scan has not ended'),
  uncovered: count.describe('Subjects with a part in which nothing could be examined'),
  cut: count.describe('Subjects with more findings than are listed'),
};
export type FindingsTally = z.infer<z.ZodObject<typeof tally>>;

export const FindingsSummary = named('FindingsSummary', {
  complete,
  ...tally,
  builtIn: z
    .object(tally)
    .describe('The objects that come with Kubernetes, whether or not the rest counts them'),
  controllers: z.array(z.object({ name: z.string(), ...tally })),
  clusters: z
    .array(z.object({ ...inCluster, ...tally, complete }))
    .describe('Worst first. Those in which nothing publishes are left out'),
  totalClusters: count.describe('How many there are without `limit`'),
  gaps: z
    .array(z.object({ ...inCluster, controller: z.string().nullable(), reason: z.string() }))
    .describe('Why it is not complete. At most 20'),
});
export type FindingsSummary = z.infer<typeof FindingsSummary>;

export const Publication = named('Publication', {
  ...inCluster,
  key: z.object(ofKey).describe('The key that published it'),
  subject: z.object({ kind: z.string(), namespace: ofKey.namespace, name: z.string() }),
  revisionOf: z
    .object({ kind: z.string(), name: z.string(), number: count.nullable() })
    .nullable()
    .describe("The workload that people know the subject by, such as a ReplicaSet's Deployment"),
  builtIn: z.boolean().describe('It is as Kubernetes made it'),
  changedAt: time,
  totals: Totals,
  parts: z.array(
    z.object({
      ...ofPart,
      totals: Totals,
      error: z.string().nullable().describe('Why its last scan failed. The findings are of an earlier one'),
      pending: z.boolean(),
      uncovered: z
        .string()
        .nullable()
        .describe('Why nothing in it could be examined. It is not known to be clean'),
      cut: z.boolean().describe('Its totals count more findings than are listed'),
    }),
  ),
});
export type Publication = z.infer<typeof Publication>;

export const SubjectPage = named('SubjectPage', {
  items: z.array(Publication),
  total: count,
  exact: z.boolean().describe('False if a search has stopped at its limits, so that more may match'),
  next,
  complete,
});
export type SubjectPage = z.infer<typeof SubjectPage>;

export const SubjectReport = named('SubjectReport', {
  publications: z.array(Publication).describe('By controller, the latest revision first'),
  totals: Totals,
  items: z
    .array(
      z.object({
        controller: z.string(),
        part: ofPart.name,
        ...finding,
        subjects: z.array(z.string()).describe('The names of the revisions that have it'),
      }),
    )
    .describe('Its findings, worst first. One that several revisions share is there once'),
  total: count,
  next,
  complete,
});
export type SubjectReport = z.infer<typeof SubjectReport>;

export const OccurrencePage = named('OccurrencePage', {
  items: z
    .array(
      Publication.pick({
        tenant: true,
        cluster: true,
        key: true,
        subject: true,
        revisionOf: true,
        builtIn: true,
      }).extend({
        parts: z.array(z.object(ofPart)),
        findings: z.array(z.object(finding)).describe('Those with the id, worst first. At most 20'),
      }),
    )
    .describe('One for each subject and set of its parts that have the same findings'),
  total: count,
  exact: z.boolean().describe('If not, there are at least `total`'),
  clusters: count.describe('In how many it occurs'),
  next,
  complete: z.boolean().describe('Also false while any part has failed, or is pending, uncovered or cut'),
});
export type OccurrencePage = z.infer<typeof OccurrencePage>;
