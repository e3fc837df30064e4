// Finds objects by a part of their name, in the mirrors of the caller's clusters.
//
// There is no index, which every commit would have to keep up. A request scans names, cluster by cluster, until it has
// them all or its time is up. What it has covered is its window: the matches in there are ranked and paged, and the
// page after their last begins the next window.

import { z } from 'zod';
import { memoized } from '../../../infra/primitives/memoized.ts';
import { type Catalog, type MirroredKind, streamsOf } from '../../model/catalog.ts';
import { type Member, refText, type Registration } from '../../model/cluster.ts';
import { displayKey, parseKey } from '../../model/key.ts';
import type { Controller } from '../../sdk/controller.ts';
import { childKinds, isSameResource, isSecret, kindId } from '../../sdk/declarations.ts';
import type { Kind } from '../../sdk/kind.ts';
import type { FleetData } from './fleet-data.ts';
import { objectFields } from './keys.ts';
import { ObjectFinder } from './object-finder.ts';
import { glanceAt } from './objects.ts';
import { readCursor, writeCursor } from './paging.ts';
import { SearchQuery } from './requests.ts';
import { READ, route, type Route } from './router.ts';
import { clusterFields } from './schemas/common.ts';
import { SearchPage } from './schemas/search.ts';

/** A window has at least this many clusters, and then those that are begun within this time. */
const WINDOW = { clusters: 100, ms: 600 };
/** Other requests wait behind these on the same connection. */
const CLUSTERS_AT_ONCE = 16;

/** What an object is to the controllers, in the order in which matches are listed. */
const [RECONCILED, WATCHED, INCIDENTAL] = [0, 1, 2];

/** Orders the matches, and tells one object from another. A shorter name is a closer match. */
const Rank = z.tuple([z.int(), z.int(), z.int(), z.string(), z.string(), z.string()]);
type Rank = [isPartial: number, role: number, length: number, cluster: string, kind: string, key: string];

/** The window's first cluster and the one after its last, and the last match that has been given from it. */
const Cursor = z.object({
  from: z.string(),
  to: z.string().optional(),
  after: Rank.optional(),
  hadGap: z.boolean(),
});
type Cursor = z.infer<typeof Cursor>;

interface Match {
  rank: Rank;
  member: Member;
}

export function searchRoute(data: FleetData): Route {
  return route({
    ...READ,
    id: 'search',
    path: '/search',
    summary: 'Find objects by a part of their name',
    query: SearchQuery,
    returns: SearchPage,
    handle: ({ clusters, query }) => data.withRedis(() => search(data, clusters, query)),
  });
}

function compare(a: Rank, b: Rank): number {
  const at = a.findIndex((part, i) => part !== b[i]);
  return at < 0 ? 0 : a[at]! < b[at]! ? -1 : 1;
}

/** The first few of any number of matches, each object once. */
class Best {
  readonly matches: Match[] = [];

  constructor(private readonly most: number) {}

  add(match: Match): void {
    const at = this.matches.findLastIndex(({ rank }) => compare(rank, match.rank) <= 0);
    if (at + 1 === this.most || (at >= 0 && compare(this.matches[at]!.rank, match.rank) === 0)) return;
    this.matches.splice(at + 1, 0, match);
    this.matches.length = Math.min(this.matches.length, this.most);
  }
}

function roleOf(kind: Kind, controllers: Controller[]): number {
  const isIt = (other: Kind | undefined): boolean => other !== undefined && isSameResource(kind, other);
  if (controllers.some((controller) => isIt(controller.for))) return RECONCILED;
  const isWatched = controllers.some(({ watches }) => watches?.some((source) => isIt(source.kind)));
  return isWatched && !controllers.some((each) => childKinds(each).some(isIt)) ? WATCHED : INCIDENTAL;
}

/** By the name of the kind, so that an object which is in several mirrors has one rank. */
const rolesIn = memoized((catalog: Catalog): Map<string, number> => {
  const roles = new Map<string, number>();
  for (const { kind, controllers } of catalog.values()) {
    const role = roleOf(
      kind,
      controllers.map(({ controller }) => controller),
    );
    roles.set(kind.kind, Math.min(role, roles.get(kind.kind) ?? role));
  }
  return roles;
});

/**
 * Reading the API is no right to list a cluster's Secrets, whose names can tell much. Those that a controller
 * reconciles are named by its keys anyway.
 */
function isHidden({ kind, controllers }: MirroredKind): boolean {
  return (
    isSecret(kind) &&
    !controllers.some(({ controller }) => controller.for && kindId(controller.for) === kindId(kind))
  );
}

/** Hands over each of a cluster's matches. Resolves to why there may be others. */
async function searchIn(
  data: FleetData,
  { ref, member }: Registration,
  query: SearchQuery,
  found: (match: Match) => void,
): Promise<string | undefined> {
  const place = refText(ref);
  if (!member) return `The registration of ${place} is refused`;
  const cluster = data.store.cluster(member.id);
  if (!cluster) return undefined;
  const [text, wantedKind] = [query.q.toLowerCase(), query.kind?.toLowerCase()];
  const ofKind = streamsOf(cluster.catalog, cluster).filter(
    ({ kind }) => !wantedKind || kind.kind.toLowerCase() === wantedKind,
  );
  const streams = ofKind.filter((stream) => !isHidden(stream));
  const roles = rolesIn(cluster.catalog);
  let gap = wantedKind && streams.length < ofKind.length ? 'Secrets are not searched' : undefined;
  for await (const { stream, keys, unsynced } of cluster.mirror.find(streams, text)) {
    const { kind, plural } = stream.kind;
    if (unsynced) gap ??= `The mirror of ${plural} in ${place} is not synced: ${unsynced}`;
    for (const key of keys) {
      const name = (text.includes('/') ? displayKey(key) : parseKey(key).name).toLowerCase();
      if (!name.includes(text)) continue;
      found({ member, rank: [Number(name !== text), roles.get(kind)!, name.length, place, kind, key] });
    }
  }
  return gap;
}

/** The states are those that the objects' own pages show. */
function describeMatches(data: FleetData, matches: Match[]): Promise<SearchPage['items']> {
  const finderIn = memoized((member: Member) => ObjectFinder.open(data.requireCluster(member)));
  const items = matches.map(async ({ member, rank: [, , , , kind, key] }) => {
    const name = { kind, ...parseKey(key) };
    return {
      ...clusterFields(member.ref),
      ...objectFields(name),
      ...(await glanceAt(await finderIn(member), name)),
    };
  });
  return Promise.all(items);
}

export async function search(
  data: FleetData,
  clusters: Registration[],
  query: SearchQuery,
  window = WINDOW,
): Promise<SearchPage> {
  const cursor: Cursor =
    query.cursor === undefined ? { from: '', hadGap: false } : readCursor(Cursor, query.cursor);
  const ahead = clusters
    .map((registration) => ({ registration, place: refText(registration.ref) }))
    .filter(({ place }) => place >= cursor.from)
    .sort((a, b) => (a.place < b.place ? -1 : 1));
  // One more than the page holds tells whether there is another.
  const best = new Best(query.limit + 1);
  const found = (match: Match): void => {
    if (!cursor.after || compare(match.rank, cursor.after) > 0) best.add(match);
  };

  // A later page of a window must cover the same clusters as the first, however long that takes.
  const deadline = cursor.after ? Infinity : performance.now() + window.ms;
  const inWindow = ahead.filter(({ place }) => cursor.to === undefined || place < cursor.to);
  const gaps: (string | undefined)[] = [];
  async function scan(): Promise<void> {
    while (gaps.length < inWindow.length && (gaps.length < window.clusters || performance.now() < deadline)) {
      const at = gaps.push(undefined) - 1;
      const { registration, place } = inWindow[at]!;
      gaps[at] = await searchIn(data, registration, query, found).catch(async () => {
        // One cluster that cannot be read is a gap. If Redis is down, this throws.
        await data.processes();
        return `Redis did not answer for ${place}`;
      });
    }
  }
  await Promise.all(Array.from({ length: CLUSTERS_AT_ONCE }, scan));

  const page = best.matches.slice(0, query.limit);
  const to = ahead[gaps.length]?.place;
  const gap =
    gaps.find(Boolean) ??
    (cursor.hadGap ? 'A cluster of an earlier page was not searched in full' : undefined);
  const next: Cursor | undefined =
    best.matches.length > query.limit
      ? { ...cursor, to, after: page.at(-1)!.rank }
      : to === undefined
        ? undefined
        : { from: to, hadGap: gap !== undefined };
  const left = ahead.length - gaps.length;
  const incomplete = gap ?? (left > 0 ? `${left} of the clusters are left for later pages` : null);
  return {
    items: await describeMatches(data, page),
    next: next ? writeCursor(next) : null,
    complete: incomplete === null,
    incomplete,
  };
}
