import { messageOf } from '../../../infra/telemetry/message.ts';
import { type Fleet, isLone, type Registration } from '../../model/cluster.ts';
import { displayKey } from '../../model/key.ts';
import { type ClusterHealth, MOST_STUCK_RUNS } from '../../store/health.ts';
import { breakerOf, type RunReport, stuckRunsOf, type WorkerReport } from '../../store/membership/workers.ts';
import type { FleetData, Processes } from './fleet-data.ts';
import { isoTime, keyFields } from './key-views.ts';
import type { Cluster, ClusterList, Counts } from './schemas.ts';

const MOST_STREAM_PROBLEMS = 20;
/** A pool may have no worker for a while, as when it scales from zero. */
const NO_WORKER_MS = 5 * 60_000;

/** Describes clusters. What Redis cannot tell is null, and the rest is still there. */
export async function describeClusters(data: FleetData, clusters: Registration[]): Promise<ClusterList> {
  let redisProblem: string | null = null;
  function unknown(error: unknown): undefined {
    redisProblem ??= messageOf(error);
    return undefined;
  }
  const [processes, states] = await Promise.all([
    data.processes().catch(unknown),
    Promise.all(clusters.map(async ({ member }) => member && data.health(member).catch(unknown))),
  ]);
  const stuckRuns = stuckRunsOf(processes?.workers ?? []);
  const mismatches = mismatchesOf(processes?.workers ?? [], data.runtime.fleet);
  const items = clusters.map((registration, index): Cluster => {
    const { ref, source, server = null, labels, namespaces, mode, member } = registration;
    const state = states[index];
    const problems = state?.streams.filter(({ problem }) => problem) ?? [];
    const stuck = (member && stuckRuns.get(member.id)) ?? [];
    return {
      tenant: ref.tenant,
      name: ref.name,
      source,
      server,
      hub: member?.isHub ?? false,
      labels,
      namespaces: namespaces ? [...namespaces] : null,
      mode,
      ...verdictOf(registration, state, processes, stuck, member && mismatches.get(member.id)),
      breaker: member && processes ? (breakerOf(processes.workers, member.id)?.state ?? 'closed') : null,
      streams: state
        ? {
            total: state.streams.length,
            synced: state.streams.filter(({ synced }) => synced).length,
            problems: problems
              .slice(0, MOST_STREAM_PROBLEMS)
              .map(({ id, problem }) => ({ stream: id, problem })),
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
      counts: state ? sumOf(state.lanes) : null,
      lanes:
        state?.lanes.map((lane) => ({
          controller: lane.controller,
          counts: sumOf([lane]),
          resyncing: lane.resyncing,
        })) ?? null,
    };
  });
  return { items, redisProblem };
}

export function sumOf(all: Counts[]): Counts {
  const sum: Counts = { due: 0, pending: 0, queued: 0, running: 0, delayed: 0, failing: 0 };
  const names = Object.keys(sum) as (keyof Counts)[];
  for (const counts of all) for (const name of names) sum[name] += counts[name];
  return sum;
}

/** One mismatch of each cluster that has any, by its id. */
function mismatchesOf(workers: WorkerReport[], fleet: Fleet): Map<string, string> {
  const byCluster = new Map<string, string>();
  for (const { problem, clusters } of workers.flatMap(({ mismatches = [] }) => mismatches)) {
    for (const id of clusters) {
      // With a lone cluster, a worker that knows it by another name is meant for it all the same.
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

function verdictOf(
  { member, problem }: Registration,
  state: ClusterHealth | undefined,
  processes: Processes | undefined,
  stuck: RunReport[],
  mismatch: string | undefined,
): Pick<Cluster, 'health' | 'problem'> {
  if (!member) return { health: 'refused', problem: problem ?? null };
  if (!state || !processes) return { health: 'unknown', problem: problem ?? null };
  const breaker = breakerOf(processes.workers, member.id);
  if (breaker) return { health: 'unreachable', problem: breaker.reason };
  const { streams, lanes } = state;
  const broken = streams.find((stream) => stream.problem);
  if (broken && streams.every((stream) => stream.problem && !stream.refused)) {
    return { health: 'unreachable', problem: broken.problem };
  }
  const { failing } = sumOf(lanes);
  const amiss =
    problem ??
    (processes.watchers === 0 ? 'No watcher is running, so changes go unseen' : undefined) ??
    mismatch ??
    (broken && `${broken.id}: ${broken.problem}`) ??
    stuckProblem(stuck) ??
    unservedProblem(state, processes.workers) ??
    (failing > 0 ? `${failing} ${failing === 1 ? 'key is' : 'keys are'} failing` : undefined);
  if (amiss) return { health: 'degraded', problem: amiss };
  return { health: streams.every(({ synced }) => synced) ? 'healthy' : 'syncing', problem: null };
}
