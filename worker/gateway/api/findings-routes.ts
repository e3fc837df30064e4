import { z } from 'zod';
import { isCut } from '../../model/findings.ts';
import { SEVERITIES, sumTotals } from '../../sdk/severity.ts';
import type { PublishedFindings } from '../../store/findings/findings.ts';
import { CLUSTER_PATH } from './cluster-routes.ts';
import { readCursor, worstOf, writeCursor } from './findings-ranking.ts';
import {
  FindingsSummary,
  OccurrencePage,
  type Publication,
  SubjectPage,
  SubjectReport,
} from './findings-schemas.ts';
import { summaryOf, type Survey, Surveyor, tallyOf } from './findings-survey.ts';
import type { FleetData } from './fleet-data.ts';
import { isoTime, keyFields } from './key-views.ts';
import { type Lane, onlyMember, pageOver, placeOf } from './lanes.ts';
import { Refusal } from './refusal.ts';
import { ClusterPath, FindingsQuery, OccurrencesQuery, SubjectQuery, SubjectsQuery } from './requests.ts';
import { route, type Route } from './route.ts';

const FINDINGS_PER_OCCURRENCE = 20;
const Offset = z.int().min(0);
const AfterOccurrence = z.object({ list: z.string(), key: z.string() });

export function findingsRoutes(data: FleetData): Route[] {
  const surveyor = new Surveyor(data);
  const reading = { method: 'get', access: 'get' } as const;
  return [
    route({
      ...reading,
      id: 'getFindingsSummary',
      path: '/findings',
      summary: 'Count findings by severity, controller and cluster',
      query: FindingsQuery,
      answer: FindingsSummary,
      handle: ({ clusters, query }) =>
        data.use(async () => summaryOf(await surveyor.survey(clusters, query))),
    }),
    route({
      ...reading,
      id: 'listSubjects',
      path: '/findings/subjects',
      summary: 'List the subjects that are not clean, worst first',
      query: SubjectsQuery,
      answer: SubjectPage,
      handle: ({ clusters, query }) =>
        data.use(async () => subjectPage(data, await surveyor.survey(clusters, query), query)),
    }),
    route({
      ...reading,
      id: 'listOccurrences',
      path: '/findings/occurrences',
      summary: 'List where a CVE or a failed check occurs',
      query: OccurrencesQuery,
      answer: OccurrencePage,
      handle: ({ clusters, query }) =>
        data.use(async () => occurrencePage(data, await surveyor.survey(clusters, query), query)),
    }),
    route({
      ...reading,
      id: 'getSubject',
      path: `${CLUSTER_PATH}/findings`,
      summary: "List one subject's findings, of every controller",
      params: ClusterPath,
      query: SubjectQuery,
      answer: SubjectReport,
      handle: ({ clusters, query }) =>
        data.use(async () => {
          onlyMember(clusters);
          return subjectReport(
            data,
            await surveyor.survey(clusters, { controller: query.controller }),
            query,
          );
        }),
    }),
  ];
}

function originOf(
  { member: { ref }, controller }: Lane,
  { key, subject }: PublishedFindings,
): Pick<Publication, 'tenant' | 'cluster' | 'key' | 'subject'> {
  return {
    tenant: ref.tenant,
    cluster: ref.name,
    key: keyFields(controller, key),
    subject: { ...subject, namespace: subject.namespace || null },
  };
}

function publicationOf(lane: Lane, published: PublishedFindings): Publication {
  return {
    ...originOf(lane, published),
    changedAt: isoTime(published.changedAt),
    totals: sumTotals([published.counts]),
    parts: published.parts.map((part) => ({
      name: part.name || null,
      image: part.image || null,
      totals: part.totals,
      error: part.error || null,
      pending: part.pending,
      cut: isCut(part),
    })),
  };
}

const sum = (numbers: number[]): number => numbers.reduce((total, number) => total + number, 0);

async function subjectPage(data: FleetData, survey: Survey, query: SubjectsQuery): Promise<SubjectPage> {
  const only = { ...query, failed: query.failed !== undefined };
  const lanes = survey.lanes.map((lane) => ({
    ...lane,
    place: placeOf(lane),
    ranking: data.of(lane.member).findings.ranking(lane.controller, only),
  }));
  const [{ items, next }, sizes] = await Promise.all([
    worstOf(lanes, query.limit, query.cursor),
    Promise.all(lanes.map(({ ranking }) => ranking.size())),
  ]);
  return {
    items: items.map(({ lane, published }) => publicationOf(lane, published)),
    total: sum(sizes),
    next,
    complete: survey.complete,
  };
}

async function occurrencePage(
  data: FleetData,
  survey: Survey,
  query: OccurrencesQuery,
): Promise<OccurrencePage> {
  const counts = await Promise.all(
    survey.lanes.map(({ member, controller }) =>
      data.of(member).findings.countOccurrences(controller, query.id),
    ),
  );
  const lanes = survey.lanes.filter((_lane, i) => counts[i]!.total > 0);
  // `pageOver` takes cursors in the form of a scan's.
  const page = await pageOver(lanes, query, async ({ member, controller }, { limit, cursor }) => {
    const after = cursor === undefined ? undefined : readCursor(AfterOccurrence, cursor.slice('0-'.length));
    const found = await data.of(member).findings.occurrences(controller, query.id, after, limit + 1);
    const last = found.length > limit && found[limit - 1];
    const next = last ? `0-${writeCursor({ list: last.list, key: last.key })}` : undefined;
    return { items: found.slice(0, limit), total: found.length, next };
  });
  const { failed, pending, cut } = tallyOf(survey.lanes);
  return {
    items: page.items.map((item) => ({
      ...originOf(item, item),
      parts: item.parts
        .filter(({ list }) => list === item.list)
        .map(({ name, image }) => ({ name: name || null, image: image || null })),
      findings: item.findings.slice(0, FINDINGS_PER_OCCURRENCE),
    })),
    total: sum(counts.map(({ total }) => total)),
    exact: counts.every(({ exact }) => exact),
    clusters: new Set(lanes.map(({ member }) => member.id)).size,
    next: page.next,
    complete: survey.complete && failed + pending + cut === 0,
  };
}

async function subjectReport(data: FleetData, survey: Survey, query: SubjectQuery): Promise<SubjectReport> {
  const { kind, namespace = '', name, limit, cursor } = query;
  const start = cursor === undefined ? 0 : readCursor(Offset, cursor);
  const read = await Promise.all(
    survey.lanes.map(async (lane) => {
      const all = await data.of(lane.member).findings.about(lane.controller, { kind, namespace, name });
      return all.map((published) => ({ lane, published }));
    }),
  );
  const found = read.flat();
  if (found.length === 0) {
    const why = survey.gaps[0]?.reason ?? 'It may be gone, exempt or not looked at yet';
    throw new Refusal('missing', `Nothing has been published about that ${kind}. ${why}`);
  }

  const search = query.search?.trim().toLowerCase();
  const least = SEVERITIES.indexOf(query.severity ?? 'unknown');
  const items = found
    .flatMap(({ lane: { controller }, published: { lists, parts } }) =>
      lists.flatMap((list, i) =>
        list.map((finding) => ({ controller, part: parts[i]!.name || null, ...finding })),
      ),
    )
    .filter(({ severity }) => SEVERITIES.indexOf(severity) <= least)
    .filter(
      ({ id, detail, part }) => !search || `${id}\n${detail}\n${part ?? ''}`.toLowerCase().includes(search),
    )
    .sort((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity));
  return {
    publications: found.map(({ lane, published }) => publicationOf(lane, published)),
    items: items.slice(start, start + limit),
    total: items.length,
    next: start + limit < items.length ? writeCursor(start + limit) : null,
    complete: survey.complete,
  };
}
