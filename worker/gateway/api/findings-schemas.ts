import { z } from 'zod';
import { SEVERITIES } from '../../sdk/severity.ts';
import { count, inCluster, named, next, ofKey, time } from './schemas.ts';

const Severity = z.enum(SEVERITIES);
const Totals = named('Totals', z.record(Severity, count));
const complete = z
  .boolean()
  .describe('False while findings may be missing or old, or if nothing publishes any');
const finding = { id: z.string(), severity: Severity, detail: z.string() };
const ofPart = {
  name: z.string().nullable().describe('Null for the whole subject'),
  image: z.string().nullable(),
};

const tally = {
  totals: Totals,
  subjects: count.describe('Clean ones included. One counts for each controller that has looked at it'),
  failed: count.describe('Subjects whose last scan failed'),
  pending: count.describe('Subjects whose first scan has not ended'),
  cut: count.describe('Subjects with more findings than are listed'),
};
export type Tally = z.infer<z.ZodObject<typeof tally>>;

export const FindingsSummary = named(
  'FindingsSummary',
  z.object({
    complete,
    ...tally,
    controllers: z.array(z.object({ name: z.string(), ...tally })),
    clusters: z
      .array(z.object({ ...inCluster, ...tally, complete }))
      .describe('Worst first. Those in which nothing publishes are left out'),
    gaps: z
      .array(z.object({ ...inCluster, controller: z.string().nullable(), reason: z.string() }))
      .describe('Why it is not complete. At most 20'),
  }),
);
export type FindingsSummary = z.infer<typeof FindingsSummary>;

export const Publication = named(
  'Publication',
  z.object({
    ...inCluster,
    key: z.object(ofKey).describe('The key that published it'),
    subject: z.object({ kind: z.string(), namespace: ofKey.namespace, name: z.string() }),
    changedAt: time,
    totals: Totals,
    parts: z.array(
      z.object({
        ...ofPart,
        totals: Totals,
        error: z.string().nullable().describe('Why its last scan failed. The findings are of an earlier one'),
        pending: z.boolean(),
        cut: z.boolean().describe('Its totals count more findings than are listed'),
      }),
    ),
  }),
);
export type Publication = z.infer<typeof Publication>;

export const SubjectPage = named(
  'SubjectPage',
  z.object({ items: z.array(Publication), total: count, next, complete }),
);
export type SubjectPage = z.infer<typeof SubjectPage>;

export const SubjectReport = named(
  'SubjectReport',
  z.object({
    publications: z.array(Publication),
    items: z
      .array(z.object({ controller: z.string(), part: ofPart.name, ...finding }))
      .describe('Its findings, worst first'),
    total: count,
    next,
    complete,
  }),
);
export type SubjectReport = z.infer<typeof SubjectReport>;

export const OccurrencePage = named(
  'OccurrencePage',
  z.object({
    items: z
      .array(
        Publication.pick({ tenant: true, cluster: true, key: true, subject: true }).extend({
          parts: z.array(z.object(ofPart)),
          findings: z.array(z.object(finding)).describe('Those with the id, worst first. At most 20'),
        }),
      )
      .describe('One for each subject and set of its parts that have the same findings'),
    total: count,
    exact: z.boolean().describe('If not, there are at least `total`'),
    clusters: count.describe('In how many it occurs'),
    next,
    complete: z.boolean().describe('Also false while any scan has failed, is pending or was cut'),
  }),
);
export type OccurrencePage = z.infer<typeof OccurrencePage>;
