import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { format } from 'prettier';
import { SOURCE } from '../programs.ts';
import { record as recordSingleCluster, replaceSection, writeFormatted } from '../report/document.ts';
import { formatNumber, formatSpread } from '../report/statistics.ts';
import { sum } from '../usage.ts';
import type { Delays, Scale } from './scale.ts';
import { trendOf } from './trend.ts';

const RESULTS = join(SOURCE, 'fleet/results.json');
const ROLES = ['watcher', 'worker', 'redis'];
const HEADS = ['Watcher', 'Worker', 'Redis', 'In all'];

type Environment = Record<'date' | 'commit' | 'machine' | 'versions', string>;

export interface FleetResults {
  scale?: Environment & Scale;
  isolation?: Environment & { series: Record<string, number[]> };
}

function table(head: string[], rows: (string | number)[][]): string {
  const cells = (row: (string | number)[]) =>
    row.map((cell) => (typeof cell === 'number' ? formatNumber(cell) : cell));
  const rule = head.map((_, i) => (i === 0 ? '---' : '--:'));
  return [head, rule, ...rows].map((row) => `| ${cells(row).join(' | ')} |`).join('\n');
}

function byRole(title: string, of: (role: string) => number): (string | number)[] {
  const values = ROLES.map(of);
  return [title, ...values, sum(values)];
}

const provenance = ({ date, commit, machine, versions }: Environment): string =>
  `Measured on ${date} at commit ${commit}, on ${machine}, with ${versions}.`;

function idleSection({ idle }: Scale): string[] {
  const [least, most] = [idle[0]!, idle.at(-1)!];
  const each = (kind: string) => (role: string) =>
    (most.memory[`${role}.${kind}`]! - least.memory[`${role}.${kind}`]!) / (most.clusters - least.clusters);
  return [
    '### Idle',
    table(
      ['Figure', ...HEADS],
      [
        byRole('Resident MB for each further cluster (target: under 2 in all)', each('rss')),
        byRole('Heap MB for each further cluster', each('heap')),
        ...idle.map(({ clusters, memory }) =>
          byRole(`Resident MB with ${clusters}`, (role) => memory[`${role}.rss`]!),
        ),
        ...idle.map(({ clusters, cpu }) =>
          byRole(`Percent of a core with ${clusters}`, (role) => cpu[role]!),
        ),
      ],
    ),
    table(
      ['Registrations', ...idle.map(({ clusters }) => String(clusters))],
      [['Redis connections', ...idle.map(({ connections }) => connections)]],
    ),
  ];
}

function busySection({ relist, soak, failover }: Scale): string[] {
  const delays = (title: string, { count, p50, p99, max }: Delays) => [title, count, p50, p99, max];
  const late = soak.samples.slice(soak.samples.length / 4);
  const trend = (kind: string, roles: string[]): string => {
    const megabytes = late.map(({ memory }) => sum(roles.map((role) => memory[`${role}.${kind}`]!)));
    const { slope, margin } = trendOf(
      late.map(({ minute }) => minute),
      megabytes,
    );
    return `${slope.toFixed(3)} ± ${margin.toFixed(3)}`;
  };
  const trends = (title: string, kind: string) => [
    title,
    ...ROLES.map((role) => trend(kind, [role])),
    trend(kind, ROLES),
  ];
  return [
    '### Relist, soak and failover',
    `The relist took ${formatNumber(relist.seconds)} s and ${relist.lists} lists. The watcher's heartbeats were at most ` +
      `${formatNumber(relist.longestBeatMs)} ms apart. At the end of the soak Redis had ${soak.connections} connections. ` +
      `The ${failover.streams} streams of a killed watcher were all watched again after ${formatNumber(failover.seconds)} s, with ${failover.lists} lists.`,
    table(
      ['Changes during', 'Count', 'p50, ms', 'p99, ms', 'Longest, ms'],
      [
        delays('The relist', relist.delays),
        delays('The soak', soak.delays),
        delays('The failover', failover.delays),
      ],
    ),
    table(
      ['Figure', ...HEADS],
      [
        byRole('Most resident MB in the relist', (role) => relist.peak[role]!),
        byRole('Resident MB after the soak', (role) => late.at(-1)!.memory[`${role}.rss`]!),
        byRole('Percent of a core in the soak', (role) => soak.cpu[role]!),
        trends('Resident trend, MB a minute', 'rss'),
        trends('Heap trend, MB a minute', 'heap'),
      ],
    ),
  ];
}

function isolationSection(series: Record<string, number[]>): string {
  const trials = new Set(Object.keys(series).map((name) => name.split('.')[0]!));
  const figures = {
    'Idle p99, ms': 'idleP99',
    'p50, ms': 'p50',
    'p99, ms': 'p99',
    'Ratio of p99 (target: 3)': 'ratio',
    Seconds: 'seconds',
  };
  return table(
    ['Flood', ...Object.keys(figures)],
    [...trials].map((trial) => [
      `\`${trial}\``,
      ...Object.values(figures).map((figure) => formatSpread(series[`${trial}.${figure}`]!)),
    ]),
  );
}

export function render({ scale, isolation }: FleetResults): Promise<string> {
  const parts: string[] = [];
  if (scale) {
    const { clusters, servers, widgets, active, latency, soak } = scale.sizes;
    const sizes =
      `${clusters} registrations on ${servers} API servers, with ${widgets} widgets each. ${active} are active behind ` +
      `${latency} ms of latency. The soak lasts ${formatNumber(soak / 60)} minutes.`;
    parts.push(`${sizes} ${provenance(scale)}`, ...idleSection(scale), ...busySection(scale));
  }
  if (isolation) parts.push('### Isolation', provenance(isolation), isolationSection(isolation.series));
  return format(parts.join('\n\n') || 'No run is recorded.', { parser: 'markdown' });
}

/** Replaces these rows among the recorded ones, and generates the page's figures from them all. */
export async function record(rows: FleetResults): Promise<void> {
  const results: FleetResults = { ...JSON.parse(await readFile(RESULTS, 'utf8')), ...rows };
  const rounded = (_: string, value: unknown) =>
    typeof value === 'number' ? Number(value.toPrecision(6)) : value;
  await writeFormatted(RESULTS, JSON.stringify(results, rounded));
  await replaceSection('fleet', await render(results));
  // The page's sizing section is computed from the idle figures.
  await recordSingleCluster({});
}
