// Extrapolates the measured costs of work and of idle clusters. docs/reference/performance.md states these assumptions.
import type { Scale } from '../fleet/scale.ts';
import { sum } from '../usage.ts';
import { medianOf, type Results } from './results.ts';
import { formatNumber } from './statistics.ts';
import { markdownTable, NOT_MEASURED } from './tables.ts';

const CLUSTERS = 1000;
const OBJECTS = 10_000_000;
/** The other half are their children. */
const OWNERS = OBJECTS / 2;
const CHANGES_A_SECOND = (OWNERS * 0.01) / 60;
const RESYNCS_A_SECOND = OWNERS / (10 * 3600);
const CORES_PER_PROCESS = 0.5;
const GB_PER_MASTER = 4;
const LEAST_MASTERS = 3;

/** What one process uses beside few and many idle clusters, as the fleet benchmark reads it. */
export type IdleFleet = Pick<Scale['idle'][number], 'clusters' | 'cpu' | 'memory'>[];

/** Extends the line through the smallest and the largest fleet to `CLUSTERS`. */
function idleCosts(idle: IdleFleet, role: string): { cores: number; addedMegabytes: number } {
  const [least, most] = [idle[0]!, idle.at(-1)!];
  const added = (of: 'cpu' | 'memory', name: string) =>
    ((most[of][name]! - least[of][name]!) / (most.clusters - least.clusters)) * (CLUSTERS - least.clusters);
  return {
    cores: (least.cpu[role]! + added('cpu', role)) / 100,
    addedMegabytes: added('memory', `${role}.rss`),
  };
}

function busyCores(results: Results, role: string): [changes: number, resyncs: number] {
  const cost = (row: string, prefix: string) => medianOf(results, row, `longshore.${prefix}.${role}`) / 1000;
  return [CHANGES_A_SECOND * cost('latency', 'cpu'), RESYNCS_A_SECOND * cost('requests', 'resyncCpu')];
}

/** Every process follows every cluster, so each pays for the whole idle fleet before it does any work. */
function sizeRole(results: Results, idle: IdleFleet, role: string) {
  const busy = busyCores(results, role);
  const { cores, addedMegabytes } = idleCosts(idle, role);
  const processes = Math.ceil(sum(busy) / (CORES_PER_PROCESS - cores));
  const megabytes = medianOf(results, 'memory', `longshore.large.${role}`) + addedMegabytes;
  return { cores: [...busy, processes * cores], processes, gigabytes: (processes * megabytes) / 1000 };
}

/** Its idle cost was measured with one watcher and one worker. */
function sizeRedis(results: Results, idle: IdleFleet, pairs: number, bytesPerObject: number) {
  const { cores: perPair, addedMegabytes } = idleCosts(idle, 'redis');
  const cores = [...busyCores(results, 'redis'), pairs * perPair];
  const gigabytes = (bytesPerObject * OBJECTS) / 1e9 + addedMegabytes / 1000;
  const needs = [LEAST_MASTERS, sum(cores) / CORES_PER_PROCESS, gigabytes / GB_PER_MASTER];
  return { cores, processes: Math.ceil(Math.max(...needs)), gigabytes };
}

export function sizingModel(results: Results, idle: IdleFleet | undefined): string {
  if (!idle || !['converge', 'latency', 'requests', 'memory'].every((row) => results[row]))
    return NOT_MEASURED;
  const bytes = medianOf(results, 'memory', 'longshore.large.bytesPerObject');
  const [watchers, workers] = [sizeRole(results, idle, 'watcher'), sizeRole(results, idle, 'worker')];
  const roles = {
    Watchers: watchers,
    Workers: workers,
    'Redis masters': sizeRedis(results, idle, Math.max(watchers.processes, workers.processes), bytes),
  };
  const table = markdownTable(
    ['Role', 'Cores for changes', 'Cores for resyncs', 'Cores when idle', 'Processes', 'Memory in all, GB'],
    Object.entries(roles).map(([name, role]) => [
      name,
      ...[...role.cores, role.processes, role.gigabytes].map(formatNumber),
    ]),
  );
  const burst = (name: string) => medianOf(results, 'converge', `longshore.${name}`);
  const [perEvent, perReconcile, perShard] = [
    burst('cpu.watcher') / burst('events'),
    burst('cpu.worker') / burst('reconciles'),
    1000 / burst('cpu.redis'),
  ].map(formatNumber);
  return (
    `${table}\n\nRedis holds ${formatNumber(bytes)} bytes for each mirrored object. In a burst of new objects, an ` +
    `event costs the watcher ${perEvent} ms of CPU and a reconcile costs the worker ${perReconcile} ms. One Redis ` +
    `core would be full at about ${perShard} new objects a second.`
  );
}
