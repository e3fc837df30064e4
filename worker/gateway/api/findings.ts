// The routes about findings. Each starts from the lanes that publish findings in the caller's clusters, and says
// whether its result is complete, so that missing data never reads as clean.

import { z } from 'zod';
import type { Registration } from '../../model/cluster.ts';
import { isCut } from '../../model/findings.ts';
import { SEVERITIES, sumTotals } from '../../sdk/severity.ts';
import type { PublishedFindings } from '../../store/findings/findings.ts';
import type { FindingsStatus } from '../../store/health.ts';
import { HttpError } from './errors.ts';
import { pageOver, placeOf, readCursor, worstOf, writeCursor } from './paging.ts';
import { type FleetData, type Lane, membersOf, onlyMember, sum } from './fleet-data.ts';
import {
  CLUSTER_PATH,
  ClusterPath,
  FindingsQuery,
  OccurrencesQuery,
  SubjectQuery,
  SubjectsQuery,
} from './requests.ts';
import { READ, route, type Route } from './router.ts';
import { clusterFields, isoTime, keyFields } from './schemas/common.ts';
import {
  FindingsSummary,
  type FindingsTally,
  OccurrencePage,
  type Publication,
  SubjectPage,
  SubjectReport,
} from './schemas/findings.ts';

const MOST_GAPS = 20;
const FINDINGS_PER_OCCURRENCE = 20;
const Offset = z.int().min(0);
const AfterOccurrence = z.object({ list: z.string(), key: z.string() });

/** The lanes that publish findings in some clusters, and why those may not be all. */
interface FindingsLanes {
  lanes: (Lane & FindingsStatus)[];
  gaps: FindingsSummary['gaps'];
  complete: boolean;
}

export function findingsRoutes(data: FleetData): Route[] {
  return [
    route({
      ...READ,
      id: 'getFindingsSummary',
      path: '/findings',
      summary: 'Count findings by severity, controller and cluster',
      query: FindingsQuery,
      returns: FindingsSummary,
      handle: ({ clusters, query }) =>
        data.withRedis(async () => summaryOf(await lanesWithFindings(data, clusters, query))),
    }),
    route({
      ...READ,
      id: 'listSubjects',
      path: '/findings/subjects',
      summary: 'List the subjects that are not clean, worst first',
      query: SubjectsQuery,
      returns: SubjectPage,
      handle: ({ clusters, query }) => data.withRedis(() => subjectPage(data, clusters, query)),
    }),
    route({
      ...READ,
      id: 'listOccurrences',
      path: '/findings/occurrences',
      summary: 'List where a CVE or a failed check occurs',
      query: OccurrencesQuery,
      returns: OccurrencePage,
      handle: ({ clusters, query }) => data.withRedis(() => occurrencePage(data, clusters, query)),
    }),
    route({
      ...READ,
      id: 'getSubject',
      path: `${CLUSTER_PATH}/findings`,
      summary: "List one subject's findings, of every controller",
      params: ClusterPath,
      query: SubjectQuery,
      returns: SubjectReport,
      handle: ({ clusters, query }) => data.withRedis(() => subjectReport(data, clusters, query)),
    }),
  ];
}

/** A controller that publishes in none of the clusters gets a 404, whether or not it exists. */
async function lanesWithFindings(
  data: FleetData,
  clusters: Registration[],
  only: FindingsQuery,
): Promise<FindingsLanes> {
  const read = await Promise.all(
    membersOf(clusters).map(async (member) =>
      (await data.findingsStatus(member, only.namespace)).map((status) => ({ member, ...status })),
    ),
  );
  const lanes = read.flat().filter(({ controller }) => controller === (only.controller ?? controller));
  if (only.controller !== undefined && lanes.length === 0) {
    const names = [...new Set(read.flat().map(({ controller }) => controller))].sort().join(', ') || 'none';
    const given = JSON.stringify(only.controller);
    throw new HttpError('missing', `The controller ${given} publishes no findings there. These do: ${names}`);
  }
  const gaps = [
    ...clusters.flatMap(({ ref, member }) =>
      member ? [] : { ...clusterFields(ref), controller: null, reason: 'The registration is refused' },
    ),
    ...lanes.flatMap(({ member, controller, gap }) =>
      gap === undefined ? [] : { ...clusterFields(member.ref), controller, reason: gap },
    ),
  ];
  return { lanes, gaps, complete: lanes.length > 0 && gaps.length === 0 };
}

function tallyOf(lanes: FindingsStatus[]): FindingsTally {
  const all = lanes.map(({ counts }) => counts);
  const total = (name: keyof FindingsStatus['counts']): number => sum(all.map((counts) => counts[name]));
  return {
    totals: sumTotals(all),
    subjects: total('subjects'),
    failed: total('failed'),
    pending: total('pending'),
    uncovered: total('uncovered'),
    cut: total('cut'),
  };
}

function groupsOf(lanes: FindingsLanes['lanes'], nameOf: (lane: Lane) => string): FindingsLanes['lanes'][] {
  const groups = new Map<string, FindingsLanes['lanes']>();
  for (const lane of lanes) {
    const group = groups.get(nameOf(lane)) ?? [];
    groups.set(nameOf(lane), group);
    group.push(lane);
  }
  return [...groups.keys()].sort().map((name) => groups.get(name)!);
}

const worstFirst = (a: FindingsTally, b: FindingsTally): number =>
  SEVERITIES.map((severity) => b.totals[severity] - a.totals[severity]).find(Boolean) ?? b.failed - a.failed;

function summaryOf({ lanes, gaps, complete }: FindingsLanes): FindingsSummary {
  const clusters = groupsOf(lanes, ({ member: { ref } }) => `${ref.tenant}\n${ref.name}`).map((group) => ({
    ...clusterFields(group[0]!.member.ref),
    ...tallyOf(group),
    complete: group.every(({ gap }) => gap === undefined),
  }));
  return {
    complete,
    ...tallyOf(lanes),
    controllers: groupsOf(lanes, ({ controller }) => controller).map((group) => ({
      name: group[0]!.controller,
      ...tallyOf(group),
    })),
    clusters: clusters.sort(worstFirst),
    gaps: gaps.slice(0, MOST_GAPS),
  };
}

function originOf(
  { member: { ref }, controller }: Lane,
  { key, subject }: PublishedFindings,
): Pick<Publication, 'tenant' | 'cluster' | 'key' | 'subject'> {
  return {
    ...clusterFields(ref),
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
      uncovered: part.uncovered ?? null,
      cut: isCut(part),
    })),
  };
}

async function subjectPage(
  data: FleetData,
  clusters: Registration[],
  query: SubjectsQuery,
): Promise<SubjectPage> {
  const scope = await lanesWithFindings(data, clusters, query);
  const filter = { ...query, only: (['failed', 'uncovered'] as const).find((name) => query[name]) };
  const lanes = scope.lanes.map((lane) => ({
    ...lane,
    place: placeOf(lane),
    ranking: data.dataOf(lane.member).findings.ranking(lane.controller, filter),
  }));
  const [{ items, next }, sizes] = await Promise.all([
    worstOf(lanes, query.limit, query.cursor),
    Promise.all(lanes.map(({ ranking }) => ranking.size())),
  ]);
  return {
    items: items.map(({ lane, published }) => publicationOf(lane, published)),
    total: sum(sizes),
    next,
    complete: scope.complete,
  };
}

async function occurrencePage(
  data: FleetData,
  clusters: Registration[],
  query: OccurrencesQuery,
): Promise<OccurrencePage> {
  const scope = await lanesWithFindings(data, clusters, query);
  const counts = await Promise.all(
    scope.lanes.map(({ member, controller }) =>
      data.dataOf(member).findings.countOccurrences(controller, query.id),
    ),
  );
  const lanes = scope.lanes.filter((_lane, i) => counts[i]!.total > 0);
  // `pageOver` accepts only cursors that look like those of a Redis scan, hence the prefix `0-`.
  const page = await pageOver(lanes, query, async ({ member, controller }, { limit, cursor }) => {
    const after = cursor === undefined ? undefined : readCursor(AfterOccurrence, cursor.slice('0-'.length));
    const found = await data.dataOf(member).findings.occurrences(controller, query.id, after, limit + 1);
    const last = found.length > limit && found[limit - 1];
    const next = last ? `0-${writeCursor({ list: last.list, key: last.key })}` : undefined;
    return { items: found.slice(0, limit), total: found.length, next };
  });
  const { failed, pending, uncovered, cut } = tallyOf(scope.lanes);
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
    complete: scope.complete && failed + pending + uncovered + cut === 0,
  };
}

async function subjectReport(
  data: FleetData,
  clusters: Registration[],
  query: SubjectQuery,
): Promise<SubjectReport> {
  onlyMember(clusters);
  const scope = await lanesWithFindings(data, clusters, { controller: query.controller });
  const { kind, namespace = '', name, limit, cursor } = query;
  const start = cursor === undefined ? 0 : readCursor(Offset, cursor);
  const read = await Promise.all(
    scope.lanes.map(async (lane) => {
      const all = await data.dataOf(lane.member).findings.about(lane.controller, { kind, namespace, name });
      return all.map((published) => ({ lane, published }));
    }),
  );
  const found = read.flat();
  if (found.length === 0) {
    const why = scope.gaps[0]?.reason ?? 'It may be gone, exempt or not looked at yet';
    throw new HttpError('missing', `Nothing has been published about that ${kind}. ${why}`);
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
      ({ id, aliases, detail, part }) =>
        !search || [id, ...aliases, detail, part].join('\n').toLowerCase().includes(search),
    )
    .sort((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity));
  return {
    publications: found.map(({ lane, published }) => publicationOf(lane, published)),
    items: items.slice(start, start + limit),
    total: items.length,
    next: start + limit < items.length ? writeCursor(start + limit) : null,
    complete: scope.complete,
  };
}
