import type { Cluster, FailingKey, KeyReport, ObservedPage, Run, Write } from '../gateway/api/schemas.ts';
import { type Cell, counted, harmless, renderTable } from '../tools/output.ts';

type ObjectName = Pick<Write, 'namespace' | 'name'>;

const keyOf = ({ namespace, name }: ObjectName): string => (namespace ? `${namespace}/${name}` : name);
const streamsOf = ({ streams }: Cluster): Cell => streams && `${streams.synced}/${streams.total}`;
const milliseconds = (ms: number): string =>
  ms < 1000 ? `${Math.round(ms)}ms` : `${(ms / 1000).toFixed(1)}s`;

function tableOr(nothing: string, headings: string[], rows: Cell[][]): string {
  return rows.length > 0 ? renderTable([headings, ...rows]) : `${nothing}\n`;
}

export function renderFleet(clusters: Cluster[]): string {
  const headings = ['TENANT', 'CLUSTER', 'MODE', 'HEALTH', 'STREAMS', 'DUE', 'RUNNING', 'FAILING', 'PROBLEM'];
  const rows = clusters.map((cluster) => {
    const { tenant, name, mode, health, counts, problem } = cluster;
    return [
      tenant,
      name,
      mode,
      health,
      streamsOf(cluster),
      counts?.due,
      counts?.running,
      counts?.failing,
      problem,
    ];
  });
  return tableOr('No clusters.', headings, rows);
}

export function renderCluster(cluster: Cluster): string {
  const labels = Object.entries(cluster.labels).map(([name, value]) => `${name}=${value}`);
  const facts = renderTable([
    ['Cluster:', `${cluster.tenant}/${cluster.name}`],
    ['Source:', cluster.source],
    ['Server:', cluster.server],
    ['Labels:', labels.join(', ') || null],
    ['Namespaces:', cluster.namespaces?.join(', ') ?? 'all'],
    ['Mode:', cluster.mode],
    ['Health:', cluster.health],
    ['Problem:', cluster.problem],
    ['Breaker:', cluster.breaker],
    ['Streams synced:', streamsOf(cluster)],
  ]);
  const lanes = (cluster.lanes ?? []).map(({ controller, counts: { due, running, delayed, failing } }) => [
    controller,
    due,
    running,
    delayed,
    failing,
  ]);
  const problems = (cluster.streams?.problems ?? []).map(({ stream, problem }) => [stream, problem]);
  const stuck = (cluster.stuck?.runs ?? []).map((run) => [keyOf(run), run.controller, run.startedAt]);
  const tables = [
    [['CONTROLLER', 'DUE', 'RUNNING', 'DELAYED', 'FAILING'], ...lanes],
    [['STREAM', 'PROBLEM'], ...problems],
    [['STUCK KEY', 'CONTROLLER', 'RUNNING SINCE'], ...stuck],
  ];
  return [facts, ...tables.filter((rows) => rows.length > 1).map(renderTable)].join('\n');
}

export function renderFailing(keys: FailingKey[]): string {
  const rows = keys.map((key) => {
    const { tenant, cluster, controller, failures, retrying, error } = key;
    return [tenant, cluster, controller, keyOf(key), failures, retrying ? 'yes' : 'no', error];
  });
  const headings = ['TENANT', 'CLUSTER', 'CONTROLLER', 'KEY', 'FAILURES', 'RETRYING', 'ERROR'];
  return tableOr('No key is failing.', headings, rows);
}

function writeLines({ writes, moreWrites }: Pick<Run, 'writes' | 'moreWrites'>): string[] {
  const lines = writes.map((write) => {
    const where = write.cluster ? ` in ${write.cluster}` : '';
    const fields = write.fields.length > 0 ? ` (${write.fields.join(', ')})` : '';
    return `${write.action} ${write.kind} ${keyOf(write)}${where}${fields}`;
  });
  return moreWrites > 0 ? [...lines, `and ${moreWrites} more`] : lines;
}

/** Why an observed cluster's list may lack writes, or null. A key shows its writes only once it has run. */
export function whyIncomplete({ mode, health, problem, lanes }: Cluster): string | null {
  if (mode === 'active') return null;
  if (mode === 'paused') return 'The cluster is paused, so nothing runs';
  if (health !== 'healthy' || !lanes) return problem ?? `The cluster's health is ${health}`;
  const isBusy = lanes.some(({ counts, resyncing }) => resyncing || counts.due + counts.running > 0);
  return isBusy ? 'Some keys have yet to run' : null;
}

export function renderObserved(cluster: Cluster, keys: ObservedPage['items']): string {
  const rows = keys.flatMap((key) => writeLines(key).map((line) => [key.controller, keyOf(key), line]));
  const headings = ['CONTROLLER', 'KEY', 'WOULD'];
  const gap = whyIncomplete(cluster);
  if (gap) return `${tableOr('Nothing so far.', headings, rows)}\nThe list is incomplete: ${harmless(gap)}\n`;
  const nothing =
    cluster.mode === 'active' ? 'The cluster is active, so its writes are sent.' : 'Nothing would change.';
  return tableOr(nothing, headings, rows);
}

/** Each run's error and writes are indented below it. */
export function renderKey(report: KeyReport): string {
  const { failure, nextRunAt, runs } = report;
  const facts = renderTable([
    ['Key:', `${report.controller} ${keyOf(report)}${report.exists === false ? ' (no such object)' : ''}`],
    ['Cluster:', `${report.tenant}/${report.cluster}`],
    ['State:', nextRunAt ? `${report.state} until ${nextRunAt}` : report.state],
    ...(failure ? [['Failing:', `${counted(failure.failures, 'time')} in a row: ${failure.error}`]] : []),
  ]);
  const rows = runs.map((run) => [
    run.startedAt,
    run.repeats > 0 ? `${run.result} x${run.repeats + 1}` : run.result,
    milliseconds(run.waitedMs),
    milliseconds(run.durationMs),
    run.worker,
    run.trigger,
  ]);
  const headings = ['STARTED', 'RESULT', 'WAITED', 'TOOK', 'WORKER', 'TRIGGER'];
  const [heading, ...lines] = tableOr('No run is on record.', headings, rows).trimEnd().split('\n');
  const body = runs.flatMap((run, index) => {
    const writes = writeLines(run).map((line) => (run.observed ? `not sent: ${line}` : line));
    const details = run.error ? [`error: ${run.error}`, ...writes] : writes;
    return [lines[index], ...details.map((line) => `  ${harmless(line)}`)];
  });
  return `${facts}\n${[heading, ...body].join('\n')}\n`;
}
