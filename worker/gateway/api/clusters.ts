// The routes under /clusters. Registering, removing and changing a mode are writes to the hub, and work while Redis
// is down. A cluster's description, with the verdict on its health, joins its registration with what Redis has.

import { memoized } from '../../../infra/primitives/memoized.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { Shortfalls } from '../../manifests/shortfalls.ts';
import {
  type Fleet,
  isLone,
  type Mode,
  type Registration,
  type Registry,
  RegistryError,
} from '../../model/cluster.ts';
import { NO_WATCHER } from '../../model/coverage.ts';
import { functionProblemIn } from '../../model/functions.ts';
import { displayKey } from '../../model/key.ts';
import { isObserverLane } from '../../model/observers.ts';
import { type ClusterHealth, MOST_STUCK_RUNS } from '../../store/health.ts';
import { breakerOf, type RunReport, stuckRunsOf, type WorkerReport } from '../../store/membership/workers.ts';
import { webhookStatusOf } from '../webhooks/enabled.ts';
import { pageOfClusters, type Verdict } from './cluster-order.ts';
import { HttpError } from './errors.ts';
import { type FleetData, membersOf, type ProcessReports, sumCounts } from './fleet-data.ts';
import { NewCluster, register, unregister } from './registration.ts';
import { CLUSTER_PATH, ClusterPath, ClustersQuery } from './requests.ts';
import { READ, route, type Route } from './router.ts';
import { Cluster, ClusterList, RegisteredCluster } from './schemas/clusters.ts';
import { isoTime, keyFields } from './schemas/common.ts';
import { withheldOf } from './withheld.ts';

const MOST_STREAM_PROBLEMS = 20;
/** A pool may have no worker for a while, as when it scales from zero. */
const NO_WORKER_MS = 5 * 60_000;

const shortfallsIn = memoized((fleet: Fleet) => new Shortfalls(fleet, 'watcher'));

const MODES: [action: string, mode: Mode, summary: string][] = [
  ['pause', 'paused', 'Run nothing in a cluster'],
  ['resume', 'active', 'Run the functions in a cluster, and send their writes'],
  ['observe', 'observe', 'Run the functions in a cluster, and show their writes without sending them'],
];

export function clusterRoutes(data: FleetData): Route[] {
  async function describe(registration: Registration): Promise<Cluster> {
    return (await describeClusters(data, [registration])).items[0]!;
  }

  async function inHub<Result>(
    action: string,
    change: (registry: Registry) => Promise<Result>,
  ): Promise<Result> {
    const { fleet, log } = data.runtime;
    if (!fleet.registry) {
      throw new HttpError(
        'conflict',
        `To ${action} a cluster, Longshore needs a hub in which to record it: start every role with --hub`,
      );
    }
    try {
      return await change(fleet.registry);
    } catch (error) {
      if (error instanceof RegistryError) throw error;
      log.error({ cause: messageOf(error) }, `The hub did not ${action} a cluster`);
      throw new HttpError('unavailable', "The hub did not confirm the change. Longshore's log has the cause");
    }
  }

  return [
    route({
      ...READ,
      id: 'listClusters',
      path: '/clusters',
      summary: 'List clusters, with their health',
      query: ClustersQuery,
      returns: ClusterList,
      async handle({ clusters, query }) {
        const { verdicts, redisProblem } = await judgeClusters(data, clusters);
        const { page, total, next } = pageOfClusters(verdicts, query);
        const described = await describeClusters(data, page);
        return { items: described.items, total, next, redisProblem: redisProblem ?? described.redisProblem };
      },
    }),
    route({
      id: 'registerCluster',
      method: 'post',
      path: '/clusters',
      summary: 'Register a cluster, with a kubeconfig or for an agent',
      access: 'create',
      body: NewCluster,
      returns: RegisteredCluster,
      status: 201,
      target: ({ body: { tenant, name, mode, profile, grants, agent } }) => ({
        tenant,
        cluster: name,
        mode,
        profile,
        grants,
        agent,
      }),
      async handle({ body }) {
        const { registration, join } = await inHub('register', (hub) => register(data, hub, body));
        return { ...(await describe(registration)), join };
      },
    }),
    route({
      ...READ,
      id: 'getCluster',
      path: CLUSTER_PATH,
      summary: 'Show a cluster',
      params: ClusterPath,
      returns: Cluster,
      handle: ({ clusters }) => describe(clusters[0]!),
    }),
    route({
      id: 'removeCluster',
      method: 'delete',
      path: CLUSTER_PATH,
      summary: 'Remove a registration. Nothing is deleted in the cluster',
      access: 'delete',
      params: ClusterPath,
      status: 204,
      handle: ({ clusters }) => inHub('remove', (hub) => unregister(data, hub, clusters[0]!)),
    }),
    ...MODES.map(([action, mode, summary]) =>
      route({
        id: `${action}Cluster`,
        method: 'post',
        path: `${CLUSTER_PATH}/${action}`,
        summary,
        access: 'pause',
        params: ClusterPath,
        returns: Cluster,
        handle: async ({ clusters }) =>
          describe(await inHub(action, (hub) => hub.setMode(clusters[0]!.ref, mode))),
      }),
    ),
  ];
}

/** A verdict, and what it rests on. */
interface Judged extends Verdict {
  state: ClusterHealth | undefined;
  stuck: RunReport[];
  /** Why a function cannot run there. */
  mismatch: string | undefined;
}

/** Tells how clusters stand. If Redis cannot be read, what comes from it is missing. */
export async function judgeClusters(
  data: FleetData,
  clusters: Registration[],
): Promise<{ verdicts: Judged[]; processes: ProcessReports | undefined; redisProblem: string | null }> {
  const { runtime } = data;
  let redisProblem: string | null = null;
  function unknown(error: unknown): undefined {
    redisProblem ??= messageOf(error);
    return undefined;
  }
  const members = membersOf(clusters);
  const [processes, states] = await Promise.all([
    data.processes().catch(unknown),
    Promise.all(data.healthOfEach(members).map((health) => health.catch(unknown))),
  ]);
  const stateOf = new Map(members.map((member, i) => [member, states[i]]));
  const stuckRuns = stuckRunsOf(processes?.workers ?? []);
  const mismatches = mismatchesOf(processes?.workers ?? [], runtime.fleet);
  const verdicts = clusters.map((registration): Judged => {
    const { member } = registration;
    const state = member && stateOf.get(member);
    const stuck = (member && stuckRuns.get(member.id)) ?? [];
    const mismatch =
      member &&
      (functionProblemIn(runtime, member, (version) => shortfallsIn(runtime.fleet).of(version, member)) ??
        mismatches.get(member.id));
    const counts = state ? sumCounts(state.lanes) : null;
    return {
      registration,
      state,
      stuck,
      mismatch,
      counts,
      ...healthOf(registration, state, processes, stuck, mismatch),
    };
  });
  return { verdicts, processes, redisProblem };
}

/** Describes clusters. If Redis cannot be read, the fields that come from it are null. */
export async function describeClusters(
  data: FleetData,
  clusters: Registration[],
): Promise<Pick<ClusterList, 'items' | 'redisProblem'>> {
  const { verdicts, processes, redisProblem } = await judgeClusters(data, clusters);
  const items = verdicts.map((verdict): Cluster => {
    const { registration, state, stuck, health, problem, counts } = verdict;
    const { ref, source, server = null, labels, namespaces, mode, member, agent } = registration;
    const problems = state?.streams.filter((stream) => stream.problem) ?? [];
    return {
      tenant: ref.tenant,
      name: ref.name,
      source,
      server,
      agent: agent ? { joined: !agent.join, connected: data.roles.agentsOf?.(agent) ?? null } : null,
      hub: member?.isHub ?? false,
      labels,
      namespaces: namespaces ? [...namespaces] : null,
      mode,
      withheld: withheldOf(verdict, processes),
      health,
      problem,
      breaker: member && processes ? (breakerOf(processes.workers, member.id)?.state ?? 'closed') : null,
      streams: state
        ? {
            total: state.streams.length,
            synced: state.streams.filter(({ synced }) => synced).length,
            problems: problems
              .slice(0, MOST_STREAM_PROBLEMS)
              .map((stream) => ({ stream: stream.id, problem: stream.problem })),
          }
        : null,
      stuck:
        member && processes
          ? {
              total: stuck.length,
              runs: stuck.slice(0, MOST_STUCK_RUNS).map(({ controller, key, startedAt }) => ({
                ...keyFields(controller, key),
                startedAt: isoTime(startedAt),
              })),
            }
          : null,
      webhooks: member ? webhookStatusOf(data.runtime, member, data.roles.webhooksOf?.(member)) : null,
      quota: state?.quota.usage
        ? { exceeded: state.quota.problem !== undefined, ...state.quota.usage }
        : null,
      counts,
      lanes:
        state?.lanes.map((lane) => ({
          controller: lane.controller,
          counts: sumCounts([lane]),
          resyncing: lane.resyncing,
        })) ?? null,
    };
  });
  return { items, redisProblem };
}

/** One mismatch of each cluster that has any, by its id. */
function mismatchesOf(workers: WorkerReport[], fleet: Fleet): Map<string, string> {
  const byCluster = new Map<string, string>();
  for (const { problem, clusters } of workers.flatMap(({ mismatches = [] }) => mismatches)) {
    for (const id of clusters) {
      // If the fleet has one cluster, a worker that knows it by another id can only mean that one.
      byCluster.set(isLone(fleet) ? fleet.members()[0]!.id : id, problem);
    }
  }
  return byCluster;
}

function stuckProblem([oldest, ...others]: RunReport[]): string | undefined {
  if (!oldest) return undefined;
  const run = `${oldest.controller} ${displayKey(oldest.key)}`;
  return others.length === 0
    ? `The run of ${run} is stuck`
    : `${others.length + 1} runs are stuck, the longest being ${run}`;
}

function unservedProblem({ lanes }: ClusterHealth, workers: WorkerReport[]): string | undefined {
  const lane = lanes.find(
    ({ controller, due, waitedMs }) =>
      due > 0 &&
      waitedMs >= NO_WORKER_MS &&
      !workers.some(({ controllers }) => controllers.some(({ name }) => name === controller)),
  );
  return (
    lane &&
    `No worker has the controller ${lane.controller}, whose keys have waited ${Math.floor(lane.waitedMs / 60_000)} minutes`
  );
}

function objectsProblem(failing: number, notReady: number): string | undefined {
  const parts = [
    failing > 0 && `${failing} ${failing === 1 ? 'key is' : 'keys are'} failing`,
    notReady > 0 && `${notReady} ${notReady === 1 ? 'object is' : 'objects are'} not ready`,
  ];
  return parts.filter(Boolean).join(', and ') || undefined;
}

/** The first rule that applies decides, so the order is that of severity. */
function healthOf(
  { member, problem }: Registration,
  state: ClusterHealth | undefined,
  processes: ProcessReports | undefined,
  stuck: RunReport[],
  mismatch: string | undefined,
): Pick<Cluster, 'health' | 'problem'> {
  if (!member) return { health: 'refused', problem: problem ?? null };
  if (!state || !processes) return { health: 'unknown', problem: problem ?? null };
  if (state.quota.problem) return { health: 'degraded', problem: state.quota.problem };
  const breaker = breakerOf(processes.workers, member.id);
  if (breaker) return { health: 'unreachable', problem: breaker.reason };
  const { streams, lanes } = state;
  const broken = streams.find((stream) => stream.problem);
  if (broken && streams.every((stream) => stream.problem && !stream.refused)) {
    return { health: 'unreachable', problem: broken.problem };
  }
  // A candidate that only observes keeps no object from its declared state.
  const { failing, notReady } = sumCounts(lanes.filter(({ controller }) => !isObserverLane(controller)));
  const firstProblem =
    problem ??
    (processes.watchers === 0 ? NO_WATCHER : undefined) ??
    mismatch ??
    (broken && `${broken.id}: ${broken.problem}`) ??
    stuckProblem(stuck) ??
    unservedProblem(state, processes.workers) ??
    objectsProblem(failing, notReady);
  if (firstProblem) return { health: 'degraded', problem: firstProblem };
  const isKnown = streams.every(({ synced }) => synced) && lanes.every(({ knowsStates }) => knowsStates);
  return { health: isKnown ? 'healthy' : 'syncing', problem: null };
}
