import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { format } from 'prettier';
import { SOURCE } from '../programs.ts';
import { replaceSection, writeFormatted } from '../report/document.ts';
import type { Series } from '../report/results.ts';
import { formatNumber, formatSpread, median } from '../report/statistics.ts';
import { sum } from '../usage.ts';
import type { Delays, Failover, Idle, Relist, Scale, Soak } from './scale.ts';
import { trendOf } from './trend.ts';

const RESULTS = join(SOURCE, 'fleet/results.json');
const ROLES = ['watcher', 'worker', 'redis'];
const HEADS = ['Watchers', 'Workers', 'Redis', 'In all'];

const TARGETS = { idleMegabytes: 0.5, relistMs: 3000, relistClusters: 200, isolation: 1.5 };

type Row = (string | number)[];
type Environment = Record<'date' | 'commit' | 'machine' | 'versions', string>;

export interface FleetResults {
  scale?: Environment & Scale;
  isolation?: Environment & { series: Series };
}

function table(head: string[], rows: Row[]): string {
  const cells = (row: Row) => row.map((cell) => (typeof cell === 'number' ? formatNumber(cell) : cell));
  const rule = head.map((_, i) => (i === 0 ? '---' : '--:'));
  return [head, rule, ...rows].map((row) => `| ${cells(row).join(' | ')} |`).join('\n');
}

/** The sum over a role's processes of figures that are named `PROCESS` and then `suffix`. */
function totalOf(figures: Record<string, number>, role: string, suffix = ''): number {
  const own = Object.entries(figures).filter(([name]) => name.startsWith(role) && name.endsWith(suffix));
  return sum(own.map(([, value]) => value));
}

function byRole(title: string, figures: Record<string, number>, suffix?: string): Row {
  return [title, ...[...ROLES, ''].map((role) => totalOf(figures, role, suffix))];
}

const verdict = (holds: boolean): string => (holds ? 'met' : '**missed**');

const provenance = ({ date, commit, machine, versions }: Environment): string =>
  `Measured on ${date} at commit ${commit}, on ${machine}, with ${versions}.`;

function idleSection(idle: Idle[]): string[] {
  const [least, ...larger] = idle as [Idle, ...Idle[]];
  const each = ({ clusters, memory }: Idle) =>
    Object.fromEntries(
      Object.entries(memory).map(([name, mb]) => [
        name,
        (mb - least.memory[name]!) / (clusters - least.clusters),
      ]),
    );
  const rows = (
    readings: Idle[],
    title: string,
    of: (reading: Idle) => Record<string, number>,
    suffix = '',
  ) => readings.map((one) => byRole(`${title} with ${formatNumber(one.clusters)}`, of(one), suffix));
  const cost = totalOf(each(idle.at(-1)!), '', '.rss');
  return [
    '### Idle',
    table(
      ['Figure', ...HEADS],
      [
        ...rows(larger, 'Resident MB for each cluster', each, '.rss'),
        ...rows(larger, 'Heap MB for each cluster', each, '.heap'),
        ...rows(idle, 'Resident MB', ({ memory }) => memory, '.rss'),
        ...rows(idle, 'Percent of a core', ({ cpu }) => cpu),
      ],
    ),
    larger.length > 0
      ? `An idle cluster costs ${formatNumber(cost)} MB in all. The target is under ${TARGETS.idleMegabytes}: ${verdict(cost < TARGETS.idleMegabytes)}.`
      : '',
    table(
      ['Registrations', ...idle.map(({ clusters }) => formatNumber(clusters))],
      [
        ['Redis connections', ...idle.map(({ connections }) => connections)],
        ['Redis commands a second', ...idle.map(({ commands }) => commands ?? '')],
      ],
    ),
  ];
}

function processSection({ shares, worked }: Scale): string[] {
  if (shares.length === 0) return [];
  return [
    '### What one process costs',
    table(
      ['Watcher', 'Registrations', 'Streams that it holds', 'Resident MB', 'Heap MB'],
      shares.map(({ name, clusters, streams, rss, heap }) => [name, clusters, streams, rss, heap]),
    ),
    worked.length === 0
      ? ''
      : table(
          [
            'Clusters that the workers have worked for lately',
            'Resident MB of a worker',
            'Heap MB of a worker',
          ],
          worked.map(({ label, rss, heap }) => [label, rss, heap]),
        ),
  ];
}

function relistText({ clusters, seconds, lists, delays, before }: Relist): string {
  const text = `The changes alone take ${formatNumber(before.busy)}% of the machine. The relist of ${formatNumber(clusters)} took ${formatNumber(seconds)} s and ${formatNumber(lists)} lists.`;
  if (clusters !== TARGETS.relistClusters) return text;
  return `${text} Its target is a p99 under ${TARGETS.relistMs / 1000} s: ${verdict(delays.p99 < TARGETS.relistMs)}.`;
}

const failoverText = ({ streams, seconds, lists }: Failover): string =>
  `The ${formatNumber(streams)} streams of a killed watcher were all watched again within ${formatNumber(seconds)} s, with ${lists} lists.`;

function soakRows({ samples, cpu }: Soak): Row[] {
  const late = samples.slice(samples.length / 4);
  const trends = (title: string, suffix: string) => [
    title,
    ...[...ROLES, ''].map((role) => {
      const megabytes = late.map(({ memory }) => totalOf(memory, role, suffix));
      const { slope, margin } = trendOf(
        late.map(({ minute }) => minute),
        megabytes,
      );
      return `${slope.toFixed(3)} ± ${margin.toFixed(3)}`;
    }),
  ];
  return [
    byRole('Resident MB after the soak', late.at(-1)!.memory, '.rss'),
    byRole('Percent of a core in the soak', cpu),
    trends('Resident trend, MB a minute', '.rss'),
    trends('Heap trend, MB a minute', '.heap'),
  ];
}

function busySection({ relists, soak, failover }: Scale): string[] {
  if (relists.length === 0) return [];
  const delays = (title: string, phase?: { delays: Delays }): Row[] =>
    phase ? [[title, phase.delays.count, phase.delays.p50, phase.delays.p99, phase.delays.max]] : [];
  return [
    '### Relist, soak and failover',
    [...relists.map(relistText), ...(failover ? [failoverText(failover)] : [])].join(' '),
    table(
      ['Changes during', 'Count', 'p50, ms', 'p99, ms', 'Longest, ms'],
      [
        ...relists.flatMap((relist) => [
          ...delays('No fault', relist.before),
          ...delays(`The relist of ${formatNumber(relist.clusters)}`, relist),
        ]),
        ...delays('The soak', soak),
        ...delays('The failover', failover),
      ],
    ),
    table(
      ['Figure', ...HEADS],
      [
        ...relists.map(({ clusters, peak }) =>
          byRole(`Most resident MB in the relist of ${formatNumber(clusters)}`, peak),
        ),
        ...(soak ? soakRows(soak) : []),
      ],
    ),
  ];
}

function isolationSection(series: Series): string {
  const floods = new Set(Object.keys(series).map((name) => name.split('.')[0]!));
  const figures = {
    'Longest as the hang begins, ms': 'hang',
    'p50, ms': 'p50',
    'p99, ms': 'p99',
    Seconds: 'seconds',
  };
  return table(
    ['Flood', ...Object.keys(figures), `Ratio of p99, at most ${TARGETS.isolation}`],
    [...floods].flatMap((flood) => {
      const cells = (how: string) =>
        Object.values(figures).map((name) => formatSpread(series[`${flood}.${how}.${name}`] ?? []));
      const ratio = median(series[`${flood}.served.p99`]!) / median(series[`${flood}.unserved.p99`]!);
      return [
        [`\`${flood}\`, not served`, ...cells('unserved'), ''],
        [
          `\`${flood}\`, served`,
          ...cells('served'),
          `${formatNumber(ratio)}: ${verdict(ratio <= TARGETS.isolation)}`,
        ],
      ];
    }),
  );
}

/** A run that ended early has only some of the phases. */
export function render({ scale, isolation }: FleetResults): Promise<string> {
  const parts: string[] = [];
  if (scale) {
    parts.push(
      `${scale.setup} ${provenance(scale)}`,
      ...idleSection(scale.idle),
      ...processSection(scale),
      ...busySection(scale),
    );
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
}
