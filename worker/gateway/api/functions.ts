// The routes about functions: which version runs in the caller's clusters, and what a candidate in observe
// mode would write there. A tenant sees only the functions of its clusters, and not why a version cannot be loaded.
import { messageOf } from '../../../infra/telemetry/message.ts';
import { streamsOf } from '../../model/catalog.ts';
import { type Member, refText, type Registration } from '../../model/cluster.ts';
import { clustersInStatus, MOST_PROBLEMS } from '../../model/deployed.ts';
import {
  type Deployment,
  digestsWantedIn,
  type LoadedController,
  loadErrorOf,
  standingsOf,
} from '../../model/functions.ts';
import { runsIn } from '../../model/grants.ts';
import { actingAs, isObserverLane } from '../../model/observers.ts';
import type { ObservedKey, Page, PageRequest } from '../../store/workqueue/lanes.ts';
import type { ApiCaller } from './authorization.ts';
import { HttpError } from './errors.ts';
import { type FleetData, type Lane, membersOf, sum } from './fleet-data.ts';
import { writeFields } from './keys.ts';
import { pageOver } from './paging.ts';
import { CandidateQuery, type PageQuery, ScopeQuery } from './requests.ts';
import { READ, route, type Route } from './router.ts';
import { clusterFields, isoTime, keyFields } from './schemas/common.ts';
import { CandidatePage, FunctionList } from './schemas/functions.ts';

export function functionRoutes(data: FleetData): Route[] {
  function deploymentsFor(clusters: Registration[], caller: ApiCaller): readonly Deployment[] {
    const { deployed } = data.runtime;
    if (deployed?.unknown) throw new HttpError('unavailable', 'The deployed functions are not known yet');
    const isShown = (deployment: Deployment): boolean =>
      caller.administrator ||
      membersOf(clusters).some((member) => digestsWantedIn(deployment, member).length > 0);
    return deployed?.all.filter(isShown) ?? [];
  }

  return [
    route({
      ...READ,
      id: 'listFunctions',
      path: '/functions',
      summary: 'List the functions, with the version that runs in each cluster',
      query: ScopeQuery,
      returns: FunctionList,
      async handle({ caller, clusters }) {
        const members = membersOf(clusters);
        const items = deploymentsFor(clusters, caller).map((each) => describe(data, each, members, caller));
        return { items, ...(await describeImage(data, members, caller)) };
      },
    }),
    route({
      ...READ,
      id: 'listCandidateWrites',
      path: '/functions/observed',
      summary: 'List what the candidates in observe mode would write',
      query: CandidateQuery,
      returns: CandidatePage,
      handle({ caller, clusters, query }) {
        const named = deploymentsFor(clusters, caller).filter(
          ({ name }) => name === (query.function ?? name),
        );
        if (query.function && named.length === 0)
          throw new HttpError('missing', `There is no function ${JSON.stringify(query.function)}`);
        const observing = named.filter(({ spec }) => spec.candidate?.mode === 'observe');
        return data.withRedis(() => candidatePage(data, observing, membersOf(clusters), query));
      },
    }),
  ];
}

function someOf(members: Member[]): { count: number; clusters: string[] } {
  return clustersInStatus(members.map(({ ref }) => refText(ref)));
}

const originOf = ({ origin, controller }: LoadedController): string => origin ?? controller.name;

/** The kinds that cannot be watched, by function and then by message. */
async function brokenStreams(
  data: FleetData,
  members: Member[],
): Promise<Map<string, Map<string, Member[]>>> {
  const healths = await Promise.all(data.healthOfEach(members));
  const found = new Map<string, Map<string, Member[]>>();
  for (const [i, member] of members.entries()) {
    const broken = healths[i]!.streams.filter(({ problem }) => problem);
    if (broken.length === 0) continue;
    const cluster = data.requireCluster(member);
    for (const { id, controllers } of streamsOf(cluster.catalog, cluster)) {
      const stream = broken.find((each) => each.id === id);
      if (!stream) continue;
      const message = `${stream.kind}: ${stream.problem}`;
      for (const name of controllers.filter(({ deployedAs }) => !deployedAs).map(originOf)) {
        const own = found.get(name) ?? found.set(name, new Map()).get(name)!;
        (own.get(message) ?? own.set(message, []).get(message)!).push(member);
      }
    }
  }
  return found;
}

/** The functions of the image. They are listed while Redis is away, without their problems. */
async function describeImage(
  data: FleetData,
  members: Member[],
  caller: ApiCaller,
): Promise<Omit<FunctionList, 'items'>> {
  const { fleet, controllers: all } = data.runtime;
  const broken = await brokenStreams(data, members).catch((error: unknown) => messageOf(error));
  const bundled = [...new Set(all.map(originOf))].sort().flatMap((name) => {
    const controllers = all
      .filter((loaded) => originOf(loaded) === name)
      .map(({ controller, version }) => ({
        name: controller.name,
        version,
        ...someOf(members.filter((member) => runsIn(fleet, member, controller))),
      }))
      .filter(({ count }) => count > 0 || caller.administrator);
    const problems = [...((typeof broken !== 'string' && broken.get(name)) || [])]
      .map(([message, where]) => ({ message, ...someOf(where) }))
      .sort((a, b) => b.count - a.count);
    return controllers.length > 0 ? { name, controllers, problems: problems.slice(0, MOST_PROBLEMS) } : [];
  });
  return { bundled, redisProblem: typeof broken === 'string' ? broken : null };
}

function describe(
  data: FleetData,
  deployment: Deployment,
  members: Member[],
  caller: ApiCaller,
): FunctionList['items'][number] {
  const deployed = data.runtime.deployed!;
  const { name } = deployment;
  const errorOf = (digest: string): string | undefined => loadErrorOf(deployed, deployment, digest);
  const versions = standingsOf(data.runtime.fleet, deployment, members, errorOf).map(
    ({ error, controllers, members: where, ...version }) => ({
      ...version,
      error: (caller.administrator && error) || null,
      controllers: controllers.map(({ controller }) => controller.name),
      ...someOf(where),
    }),
  );
  const own = new Set(members.map(({ ref }) => refText(ref)));
  const problems = (deployed.objectOf(name)?.status?.problems ?? []).flatMap(
    ({ digest, reason, message, ...all }) => {
      const clusters = all.clusters.filter((cluster) => own.has(cluster));
      const count = own.size === data.runtime.fleet.members().length ? all.count : clusters.length;
      return count > 0 ? { digest, reason, message, count, clusters } : [];
    },
  );
  return { name, versions, problems };
}

interface ObserverLane extends Lane {
  loaded: LoadedController;
}

async function candidatePage(
  data: FleetData,
  deployments: Deployment[],
  members: Member[],
  query: PageQuery,
): Promise<CandidatePage> {
  const lanes = members
    .flatMap((member) =>
      data
        .requireCluster(member)
        .controllers.map((loaded) => ({ member, loaded, controller: loaded.controller.name })),
    )
    .filter(
      ({ loaded, controller }) =>
        isObserverLane(controller) && deployments.some(({ name }) => name === loaded.deployedAs),
    )
    .filter(({ controller }) => controller === (query.controller ?? controller));
  const read = ({ member, controller }: Lane, request: PageRequest): Promise<Page<ObservedKey>> =>
    data.dataOf(member).lanes.observed(controller, request);
  // The gap is read first, so that a list which was still growing never reads as complete.
  const states = await data.surveyLanes(lanes, 'candidate', async (lane) => ({
    gap: await gapOf(data, lane),
    size: (await read(lane, { limit: 0 })).total,
  }));
  const page = await pageOver(
    lanes.filter((_lane, i) => states[i]!.size > 0),
    query,
    read,
  );
  const failed = deployments.find((each) =>
    loadErrorOf(data.runtime.deployed!, each, each.spec.candidate!.digest),
  );
  const incomplete =
    (failed && `The candidate of ${failed.name} cannot be loaded`) ??
    (lanes.length === 0 ? 'No candidate observes these clusters' : states.find(({ gap }) => gap)?.gap);
  const items = page.items.map((item) => ({
    ...clusterFields(item.member.ref),
    ...keyFields(item.controller, item.key),
    at: isoTime(item.at),
    ...writeFields(item),
  }));
  return {
    items,
    total: sum(states.map(({ size }) => size)),
    next: page.next,
    incomplete: incomplete ?? null,
  };
}

/** Why a lane's list may lack writes, or have those of an earlier candidate. */
async function gapOf(
  data: FleetData,
  { member, controller, loaded }: ObserverLane,
): Promise<string | undefined> {
  if (member.mode === 'paused') return `${member.name} is paused`;
  const cluster = data.requireCluster(member);
  const [{ lanes }, versions, { watchers }] = await Promise.all([
    cluster.lanes.count([controller]),
    cluster.lanes.versions(controller),
    data.processes(),
  ]);
  const { version } = loaded;
  if (watchers === 0) return 'No watcher is running';
  const { due, running, resyncing, failing } = lanes[0]!;
  if (resyncing || due + running > 0 || !versions.every((each) => each?.startsWith(version)))
    return `Some keys have yet to run in ${member.name}`;
  if (failing > 0)
    return `The candidate fails for ${failing} ${failing === 1 ? 'key' : 'keys'} in ${member.name}`;
  const streams = streamsOf(cluster.catalog, cluster)
    .filter(({ controllers }) => controllers.includes(loaded))
    .map(({ id }) => id);
  const broken = (await cluster.mirror.states(streams)).findIndex(
    ({ synced, problem }) => !synced || problem,
  );
  if (broken >= 0) return `${streams[broken]} is not synced in ${member.name}`;
  const { name, triggers } = actingAs(loaded.controller);
  return triggers?.length ? `The triggers of ${name} do not run a candidate` : undefined;
}
