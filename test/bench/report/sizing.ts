// Extrapolates the costs measured on one cluster to a fleet. docs/performance.md states these assumptions.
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

function sizeRole(results: Results, role: string) {
  const cost = (row: string, prefix: string) => medianOf(results, row, `longshore.${prefix}.${role}`) / 1000;
  const parts = [
    CHANGES_A_SECOND * cost('latency', 'cpu'),
    RESYNCS_A_SECOND * cost('requests', 'resyncCpu'),
    CLUSTERS * cost('requests', 'idleCpu'),
  ] as const;
  const processes = Math.ceil((parts[0] + parts[1] + parts[2]) / CORES_PER_PROCESS);
  const megabytes = medianOf(results, 'memory', `longshore.large.${role}`);
  return { parts, processes, gigabytes: (processes * megabytes) / 1000 };
}

export function sizingModel(results: Results): string {
  if (!['converge', 'latency', 'requests', 'memory'].every((row) => results[row])) return NOT_MEASURED;
  const bytes = medianOf(results, 'memory', 'longshore.large.bytesPerObject');
  const gigabytes = (bytes * OBJECTS) / 1e9;
  const redis = sizeRole(results, 'redis');
  const masters = Math.max(LEAST_MASTERS, redis.processes, Math.ceil(gigabytes / GB_PER_MASTER));
  const roles = {
    Watchers: sizeRole(results, 'watcher'),
    Workers: sizeRole(results, 'worker'),
    'Redis masters': { ...redis, processes: masters, gigabytes },
  };
  const table = markdownTable(
    ['Role', 'Cores for changes', 'Cores for resyncs', 'Cores when idle', 'Processes', 'Memory in all, GB'],
    Object.entries(roles).map(([name, role]) => [
      name,
      ...[...role.parts, role.processes, role.gigabytes].map(formatNumber),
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
