import { type Line, LINES, SIDES } from './lines.ts';
import { medianOf, type Results } from './results.ts';
import { formatNumber, formatSpread, median } from './statistics.ts';

export const NOT_MEASURED = 'No run has been recorded.';

const PROCESSES = {
  watcher: 'Watcher',
  worker: 'Worker',
  redis: 'Redis',
  manager: 'Controller',
  apiServer: 'API server',
  etcd: 'etcd',
  harness: 'Harness',
  proxies: 'Proxies',
};

/** By row. */
const COSTS = {
  converge: 'A new object',
  distant: 'A new object, with delays',
  latency: 'A change at light load',
  resync: 'A reconcile with nothing to do',
  idle: 'An idle second',
};

const CONTESTANTS = {
  longshore: 'Longshore',
  peer: 'peer',
  'client-node': 'client-node',
  apply: 'direct apply',
  create: 'direct create',
};

export function markdownTable(head: string[], body: string[][]): string {
  if (body.length === 0) return NOT_MEASURED;
  return [head, head.map(() => '---'), ...body].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

/** Each side's values, in the order of `SIDES`. */
export function columnsOf(results: Results, { row, metric, sources }: Line): number[][] {
  return SIDES.map((_, i) => results[row]?.series[`${(sources ?? SIDES)[i]}.${metric}`] ?? []);
}

function verdictOf(results: Results, { row, target }: Line): string {
  const value = target?.value((name) => medianOf(results, row, name));
  if (!target || Number.isNaN(value)) return '';
  return `${target.holds(value!) ? 'Met' : '**Missed**'}: ${formatNumber(value!)}${target.unit}`;
}

/** A figure of a single round is marked, since it would read as one that did not vary. */
function cellOf(values: number[]): string {
  return formatSpread(values) + (values.length === 1 ? ' †' : '');
}

export function resultsTable(results: Results): string {
  const body = LINES.filter(({ row }) => results[row]).map((line) => [
    line.label,
    ...columnsOf(results, line).map(cellOf),
    line.target?.text ?? '',
    verdictOf(results, line),
  ]);
  return markdownTable(
    ['Measure', 'Longshore', 'controller-runtime', 'client-node', 'Target', 'Result'],
    body,
  );
}

export function costsTable(results: Results): string {
  const body = Object.entries(COSTS).flatMap(([row, label]) =>
    Object.entries(CONTESTANTS).flatMap(([who, name]) => {
      const costs = Object.keys(PROCESSES).map((role) => medianOf(results, row, `${who}.cpu.${role}`));
      const cells = costs.map((cost) => (Number.isNaN(cost) ? '' : formatNumber(cost)));
      return cells.some(Boolean) ? [[`${label}: ${name}`, ...cells]] : [];
    }),
  );
  return markdownTable(['CPU ms for', ...Object.values(PROCESSES)], body);
}

/** Every measure on which the peer's median is the better one. */
export function lossesTable(results: Results): string {
  if (Object.keys(results).length === 0) return NOT_MEASURED;
  const body = LINES.flatMap((line) => {
    const [ours, theirs] = columnsOf(results, line) as [number[], number[]];
    const [worse, better] = line.better === 'higher' ? [theirs, ours] : [ours, theirs];
    const factor = median(worse) / median(better);
    if (!line.better || !(factor > 1)) return [];
    const by = Number.isFinite(factor) ? `${formatNumber(factor)}×` : 'It has none';
    return [[line.label, by, Math.min(...worse) > Math.max(...better) ? 'No' : 'Yes']];
  });
  if (body.length === 0) return 'The peer is ahead on no recorded measure.';
  return markdownTable(['Measure', 'The peer is ahead by', 'Ranges overlap'], body);
}

/** Rows that were recorded together share an item. */
export function provenance(results: Results): string {
  const runs = new Map<string, string[]>();
  for (const [row, { date, commit, machine, versions, rounds }] of Object.entries(results)) {
    const run = `${date}, commit ${commit}, rounds: ${rounds}. ${machine}. ${versions}.`;
    runs.set(run, [...(runs.get(run) ?? []), `\`${row}\``]);
  }
  return [...runs].map(([run, rows]) => `- ${rows.join(', ')}: ${run}`).join('\n') || NOT_MEASURED;
}
