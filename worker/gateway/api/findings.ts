// The routes about findings. Each starts from the lanes that publish findings in the caller's clusters, and says
// whether its result is complete, so that missing data never reads as clean.

import { z } from 'zod';
import type { Registration } from '../../model/cluster.ts';
import { isCut, type ListedFinding } from '../../model/findings.ts';
import { SEVERITIES, sumTotals, totalsOf } from '../../sdk/severity.ts';
import {
  type Counters,
  type PublishedFindings,
  type Ranking,
  type RankingFilter,
  withoutBuiltIn,
} from '../../store/findings/findings.ts';
import { type FindingsStatus, readFindingsStatus } from '../../store/health.ts';
import { HttpError } from './errors.ts';
import { lanesForPage, pageOver, placeOf, readCursor, worstOf, writeCursor } from './paging.ts';
import { type FleetData, type Lane, membersOf, onlyMember, sum } from './fleet-data.ts';
import {
  CLUSTER_PATH,
  ClusterPath,
  type FindingsQuery,
  FindingsSummaryQuery,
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
/** What one search goes through, and what it keeps. Lanes share these by their sizes. */
const MOST_SEARCHED = 250_000;
const MOST_MATCHES = 5000;
const FEWEST_IN_LANE = 10;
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
      query: FindingsSummaryQuery,
      returns: FindingsSummary,
      handle: ({ clusters, query }) =>
        data.withRedis(async () => summaryOf(await lanesWithFindings(data, clusters, query), query.limit)),
    }),
    route({
      ...READ,
      id: 'listSubjects',
      path: '/findings/subjects',
      summary: 'List the subjects that are not clean, or find some by name, worst first',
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
      summary: "List the findings of one subject, or of a workload's revisions",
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
  const members = membersOf(clusters);
  const statuses = await Promise.all(
    data.survey(members, `findings ${only.namespace ?? '*'}`, (cluster) =>
      readFindingsStatus(cluster, only.namespace),
    ),
  );
  const read = members.map((member, i) =>
    statuses[i]!.map(({ counts, ...status }) => ({
      member,
      ...status,
      counts: only.builtIn === 'false' ? { ...counts, ...withoutBuiltIn(counts) } : counts,
    })),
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

function tallyOf(lanes: { counts: Counters }[]): FindingsTally {
  const all = lanes.map(({ counts }) => counts);
  const total = (name: keyof Counters): number => sum(all.map((counts) => counts[name]));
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

function summaryOf({ lanes, gaps, complete }: FindingsLanes, limit: number | undefined): FindingsSummary {
  const clusters = groupsOf(lanes, ({ member: { ref } }) => `${ref.tenant}\n${ref.name}`).map((group) => ({
    ...clusterFields(group[0]!.member.ref),
    ...tallyOf(group),
    complete: group.every(({ gap }) => gap === undefined),
  }));
  return {
    complete,
    ...tallyOf(lanes),
    builtIn: tallyOf(lanes.map(({ counts }) => ({ counts: counts.builtIn }))),
    controllers: groupsOf(lanes, ({ controller }) => controller).map((group) => ({
      name: group[0]!.controller,
      ...tallyOf(group),
    })),
    clusters: clusters.sort(worstFirst).slice(0, limit),
    totalClusters: clusters.length,
    gaps: gaps.slice(0, MOST_GAPS),
  };
}

function originOf(
  { member: { ref }, controller }: Lane,
  { key, subject, revisionOf, builtIn }: PublishedFindings,
): Pick<Publication, 'tenant' | 'cluster' | 'key' | 'subject' | 'revisionOf' | 'builtIn'> {
  return {
    ...clusterFields(ref),
    key: keyFields(controller, key),
    subject: { ...subject, namespace: subject.namespace || null },
    revisionOf: revisionOf ? { ...revisionOf, number: revisionOf.number ?? null } : null,
    builtIn: builtIn ?? false,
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

/** The rankings that a page of subjects is merged from, and how many subjects all rankings have. */
interface Rankings {
  lanes: (Lane & { place: string; ranking: Ranking })[];
  total: number;
  exact: boolean;
}

/** A lane ranks its built-in subjects apart from the rest. */
function tiersOf(lane: Lane, query: SubjectsQuery): (Lane & { place: string; filter: RankingFilter })[] {
  const { namespace, severity } = query;
  const only = (['failed', 'uncovered'] as const).find((name) => query[name]);
  return (query.builtIn === 'false' ? [false] : [false, true]).map((builtIn) => ({
    member: lane.member,
    controller: lane.controller,
    place: `${placeOf(lane)}\n${builtIn}`,
    filter: { namespace, severity, only, builtIn },
  }));
}

async function worstRankings(
  data: FleetData,
  { lanes }: FindingsLanes,
  query: SubjectsQuery,
): Promise<Rankings> {
  const { namespace, severity, failed, uncovered, builtIn } = query;
  const topic = JSON.stringify(['subjects', namespace, severity, failed, uncovered, builtIn]);
  const tiers = await data
    .surveyLanes(lanes, topic, (lane, { findings }) =>
      Promise.all(
        tiersOf(lane, query).map(async (tier) => {
          const ranking = findings.ranking(tier.controller, tier.filter);
          const [size, [head]] = await Promise.all([ranking.size(), ranking.after('', 'first', 1)]);
          return { ...tier, ranking, size, head };
        }),
      ),
    )
    .then((all) => all.flat());
  const total = sum(tiers.map(({ size }) => size));
  return { lanes: lanesForPage(tiers, query.limit, query.cursor), total, exact: true };
}

async function matchingRankings(
  data: FleetData,
  scope: FindingsLanes,
  query: SubjectsQuery,
): Promise<Rankings> {
  const tiers = scope.lanes.flatMap((lane) => {
    const builtIn = lane.counts.builtIn.subjects;
    const rest = lane.counts.subjects - (query.builtIn === 'false' ? 0 : builtIn);
    return tiersOf(lane, query)
      .filter(({ filter }) => !filter.builtIn || builtIn > 0)
      .map((tier) => ({ ...tier, size: tier.filter.builtIn ? builtIn : rest }));
  });
  const subjects = Math.max(1, sum(tiers.map(({ size }) => size)));
  const lanes = await Promise.all(
    tiers.map(async (tier) => {
      // The size may be some seconds old, so each share has some room to spare.
      const shareOf = (most: number): number => Math.ceil((most * tier.size) / subjects) + FEWEST_IN_LANE;
      const most = { read: shareOf(MOST_SEARCHED), found: shareOf(MOST_MATCHES) };
      const { findings } = data.dataOf(tier.member);
      return { ...tier, ranking: await findings.search(tier.controller, tier.filter, query.q!, most) };
    }),
  );
  const total = sum(await Promise.all(lanes.map(({ ranking }) => ranking.size())));
  return { lanes, total, exact: lanes.every(({ ranking }) => ranking.isExact) };
}

async function subjectPage(
  data: FleetData,
  clusters: Registration[],
  query: SubjectsQuery,
): Promise<SubjectPage> {
  const scope = await lanesWithFindings(data, clusters, query);
  const { lanes, total, exact } = await (query.q ? matchingRankings : worstRankings)(data, scope, query);
  const { items, next } = await worstOf(lanes, query.limit, query.cursor);
  return {
    items: items.map(({ lane, published }) => publicationOf(lane, published)),
    total,
    exact,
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
  const filter = { namespace: query.namespace, withBuiltIn: query.builtIn !== 'false' };
  const topic = JSON.stringify(['occurrences', query.id, filter]);
  const counts = await data.surveyLanes(scope.lanes, topic, ({ controller }, { findings }) =>
    findings.countOccurrences(controller, query.id, filter),
  );
  const lanes = scope.lanes.filter((_lane, i) => counts[i]!.total > 0);
  // `pageOver` accepts only cursors that look like those of a Redis scan, hence the prefix `0-`.
  const page = await pageOver(lanes, query, async ({ member, controller }, { limit, cursor }) => {
    const after = cursor === undefined ? undefined : readCursor(AfterOccurrence, cursor.slice('0-'.length));
    const found = await data
      .dataOf(member)
      .findings.occurrences(controller, query.id, after, limit + 1, filter);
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

/** A finding is listed once for all the revisions that have it, and as often as one of them repeats it. */
function findingsIn(
  found: { lane: Lane; published: PublishedFindings & { lists: ListedFinding[][] } }[],
): SubjectReport['items'] {
  const alike = new Map<string, SubjectReport['items']>();
  for (const { lane, published } of found) {
    const { name } = published.subject;
    for (const [i, list] of published.lists.entries()) {
      const place = { controller: lane.controller, part: published.parts[i]!.name || null };
      for (const finding of list) {
        const text = [place.controller, place.part, finding.id, finding.severity, finding.detail].join('\t');
        const items = alike.get(text) ?? alike.set(text, []).get(text)!;
        const shared = items.find(({ subjects }) => !subjects.includes(name));
        if (shared) shared.subjects.push(name);
        else items.push({ ...place, ...finding, subjects: [name] });
      }
    }
  }
  return [...alike.values()].flat();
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
  const all = findingsIn(found);
  const items = all
    .filter(({ severity }) => SEVERITIES.indexOf(severity) <= least)
    .filter(
      ({ id, aliases, detail, part }) =>
        !search || [id, ...aliases, detail, part].join('\n').toLowerCase().includes(search),
    )
    .sort((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity));
  return {
    publications: found.map(({ lane, published }) => publicationOf(lane, published)),
    totals: totalsOf((severity) => all.filter((item) => item.severity === severity).length),
    items: items.slice(start, start + limit),
    total: items.length,
    next: start + limit < items.length ? writeCursor(start + limit) : null,
    complete: scope.complete,
  };
}
