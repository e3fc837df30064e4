// `status`, `requeue` and `functions diff`, which ask a running Longshore through its API. Text from a cluster is
// escaped before it reaches the terminal.
import type { Requeue } from '../../gateway/api/requests.ts';
import type { Cluster, ClusterList } from '../../gateway/api/schemas/clusters.ts';
import type { CandidatePage } from '../../gateway/api/schemas/functions.ts';
import type { FailingKey, KeyReport, ObservedPage, Requeued } from '../../gateway/api/schemas/keys.ts';
import type { Summary } from '../../gateway/api/schemas/overview.ts';
import type { ObjectProblem, ProblemPage, ProblemState } from '../../gateway/api/schemas/problems.ts';
import { type Given, readSettings, type SettingValues } from '../../manager/settings/settings.ts';
import { amountText, RESOURCES } from '../../model/quota.ts';
import { isObserverLane } from '../../model/observers.ts';
import { FUNCTIONS_DIFF } from '../../tools/deploy/settings.ts';
import { type Cell, counted, gapNote, harmless, print, renderJson, renderTable } from '../../tools/output.ts';
import {
  type CallApi,
  type CallOptions,
  type ClusterName,
  clusterName,
  connectApi,
  findCluster,
  pathOf,
} from '../api-client.ts';
import {
  fetchObject,
  keyOf,
  namedKey,
  nameOf,
  renderObject,
  resultOf,
  runDetails,
  writeLines,
} from '../objects.ts';
import { showMatches } from '../search.ts';
import { REQUEUE, STATUS } from '../settings.ts';
import { leadingProblems, renderProblems, renderUnfinished } from '../problems.ts';

const streamsOf = ({ streams }: Cluster): Cell => streams && `${streams.synced}/${streams.total}`;
const milliseconds = (ms: number): string =>
  ms < 1000 ? `${Math.round(ms)}ms` : `${(ms / 1000).toFixed(1)}s`;

function tableOr(nothing: string, headings: string[], rows: Cell[][]): string {
  return rows.length > 0 ? renderTable([headings, ...rows]) : `${nothing}\n`;
}

function webhookGapOf({ webhooks }: Cluster): string | null {
  return webhooks && !webhooks.registered ? `No webhooks: ${webhooks.problem}` : null;
}

function webhookStateOf(cluster: Cluster): string {
  const doubt = cluster.webhooks?.problem;
  return webhookGapOf(cluster) ?? (doubt ? `registered. ${doubt}` : 'registered');
}

function renderFleet(clusters: Cluster[]): string {
  const headings = [
    'TENANT',
    'CLUSTER',
    'MODE',
    'HEALTH',
    'STREAMS',
    'DUE',
    'RUNNING',
    'FAILING',
    'NOT-READY',
    'PROBLEM',
  ];
  const rows = clusters.map((cluster) => {
    const { tenant, name, mode, health, counts, problem } = cluster;
    const { due, running, failing, notReady } = counts ?? {};
    return [
      tenant,
      name,
      mode,
      health,
      streamsOf(cluster),
      due,
      running,
      failing,
      notReady,
      problem ?? webhookGapOf(cluster),
    ];
  });
  return tableOr('No clusters.', headings, rows);
}

function withheldText({ keys, incomplete }: NonNullable<Cluster['withheld']>): string {
  return `a resume sends the writes of ${counted(keys, 'key')}${incomplete ? `, and maybe more. ${incomplete}` : ''}`;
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
    ...(cluster.withheld ? [['Withheld:', withheldText(cluster.withheld)]] : []),
    ['Health:', cluster.health],
    ['Problem:', cluster.problem],
    ['Breaker:', cluster.breaker],
    ['Streams synced:', streamsOf(cluster)],
    ...(cluster.webhooks ? [['Webhooks:', webhookStateOf(cluster)]] : []),
  ]);
  const lanes = (cluster.lanes ?? []).map(({ controller, counts }) => [
    controller,
    counts.due,
    counts.running,
    counts.delayed,
    counts.failing,
    counts.notReady,
    counts.progressing,
  ]);
  const problems = (cluster.streams?.problems ?? []).map(({ stream, problem }) => [stream, problem]);
  const stuck = (cluster.stuck?.runs ?? []).map((run) => [keyOf(run), run.controller, run.startedAt]);
  const { quota } = cluster;
  const quotas = (quota ? RESOURCES : []).map((resource) => [
    resource,
    ...[quota!.cluster, quota!.tenant].map(
      ({ used, limit }) =>
        `${amountText(resource, used[resource])} of ${amountText(resource, limit[resource])}`,
    ),
  ]);
  const tables = [
    [['CONTROLLER', 'DUE', 'RUNNING', 'DELAYED', 'FAILING', 'NOT-READY', 'PROGRESSING'], ...lanes],
    [['QUOTA', 'CLUSTER', 'TENANT'], ...quotas],
    [['STREAM', 'PROBLEM'], ...problems],
    [['STUCK KEY', 'CONTROLLER', 'RUNNING SINCE'], ...stuck],
  ];
  return [facts, ...tables.filter((rows) => rows.length > 1).map(renderTable)].join('\n');
}

function renderFailing(keys: FailingKey[]): string {
  const rows = keys.map((key) => {
    const { tenant, cluster, controller, failures, retrying, error } = key;
    return [tenant, cluster, controller, keyOf(key), failures, retrying ? 'yes' : 'no', error];
  });
  const headings = ['TENANT', 'CLUSTER', 'CONTROLLER', 'KEY', 'FAILURES', 'RETRYING', 'ERROR'];
  return tableOr('No key is failing.', headings, rows);
}

const hasCandidate = (lanes: Cluster['lanes']): boolean =>
  lanes?.some(({ controller }) => isObserverLane(controller)) ?? false;

export function renderObserved(cluster: Cluster, keys: ObservedPage['items'], gap: string | null): string {
  const rows = keys.flatMap((key) => writeLines(key).map((line) => [key.controller, keyOf(key), line]));
  const headings = ['CONTROLLER', 'KEY', 'WOULD'];
  if (gap) return tableOr('Nothing so far.', headings, rows) + gapNote(gap);
  const nothing =
    cluster.mode === 'active' && !hasCandidate(cluster.lanes)
      ? 'The cluster is active, so its writes are sent.'
      : 'Nothing would change.';
  return tableOr(nothing, headings, rows);
}

/** Each run's error and writes are indented below it. */
function renderKey(report: KeyReport): string {
  const { failure, nextRunAt, runs } = report;
  const facts = renderTable([
    ['Key:', `${report.controller} ${keyOf(report)}${report.exists === false ? ' (no such object)' : ''}`],
    ...(report.object ? [['Works for:', nameOf(report.object)]] : []),
    ['Cluster:', `${report.tenant}/${report.cluster}`],
    ['State:', nextRunAt ? `${report.state} until ${nextRunAt}` : report.state],
    ...(failure ? [['Failing:', `${counted(failure.failures, 'time')} in a row: ${failure.error}`]] : []),
  ]);
  const rows = runs.map((run) => [
    run.startedAt,
    resultOf(run),
    milliseconds(run.waitedMs),
    milliseconds(run.durationMs),
    run.worker,
    run.trigger,
  ]);
  const headings = ['STARTED', 'RESULT', 'WAITED', 'TOOK', 'WORKER', 'TRIGGER'];
  const [heading, ...lines] = tableOr('No run is on record.', headings, rows).trimEnd().split('\n');
  const body = runs.flatMap((run, index) => [
    lines[index],
    ...runDetails(run).map((line) => `  ${harmless(line)}`),
  ]);
  return `${facts}\n${[heading, ...body].join('\n')}\n`;
}

const PAGE_SIZE = '500';

interface StatusView {
  json: unknown;
  text: string;
  isHealthy: boolean;
}

interface StatusQuery {
  call: CallApi;
  where: ClusterName;
  key: string | undefined;
  controller: string | undefined;
  namespace: string | undefined;
}

/** Exits 0 if all that it shows is healthy, and 1 if not. */
export async function status(given: Given, [cluster, key]: string[]): Promise<number> {
  const settings = readSettings(STATUS, given, process.env);
  const where = clusterName(cluster, settings.tenant);
  const { controller, namespace } = settings;
  if (namespace && !key) throw new Error('--namespace needs an object');
  const show = chooseView(settings, where, key);
  const call = await connectApi(settings);
  const { json, text, isHealthy } = await show({ call, where, key, controller, namespace });
  await print(settings.output === 'json' ? renderJson(json) : text);
  return isHealthy ? 0 : 1;
}

function chooseView(
  { failing, state, observed, find, controller }: SettingValues<typeof STATUS>,
  where: ClusterName,
  key: string | undefined,
): (query: StatusQuery) => Promise<StatusView> {
  if ([failing, state, observed, find, key].filter(Boolean).length > 1) {
    throw new Error('Give only one of a key, --find, --state, --failing and --observed');
  }
  if (observed && !where.cluster) throw new Error('--observed needs a cluster');
  if (state) return (query) => showState(state, query);
  if (failing) return showFailing;
  if (observed) return showObserved;
  if (key) return showNamed;
  if (controller) throw new Error('--controller needs a key, --state, --failing or --observed');
  if (find) return ({ call }) => showMatches(call, where, find);
  return where.cluster === undefined ? showFleet : showCluster;
}

function redisNote({ redisProblem }: ClusterList): string {
  return redisProblem ? `\nHealth is unknown: ${harmless(redisProblem)}\n` : '';
}

async function showFleet({ call, where }: StatusQuery): Promise<StatusView> {
  const { tenant } = where;
  const list = await call<ClusterList>('GET', '/clusters', { query: { tenant } });
  const summary = await call<Summary>('GET', '/summary', { query: { tenant } });
  const { clusters, health, watchers, workers } = summary;
  const { problems, text } = await leadingProblems(call, where, summary.counts);
  const footer = `\n${health.healthy} of ${counted(clusters, 'cluster')} healthy, ${counted(watchers ?? 0, 'watcher')}, ${counted(workers ?? 0, 'worker')}.\n`;
  return {
    json: { ...list, summary, problems },
    text:
      text +
      renderFleet(list.items) +
      (redisNote(list) || footer) +
      renderUnfinished(summary.counts, summary.paused?.waiting ?? 0),
    isHealthy: !list.redisProblem && list.items.every((cluster) => cluster.health === 'healthy'),
  };
}

async function showCluster({ call, where }: StatusQuery): Promise<StatusView> {
  const { found, ...list } = await findCluster(call, where);
  const { tenant, name, mode, counts } = found;
  const { problems, text } = await leadingProblems(call, { tenant, cluster: name }, counts);
  const unfinished = renderUnfinished(
    counts,
    mode === 'paused' && counts ? counts.pending + counts.queued : 0,
  );
  return {
    json: { ...found, problems },
    text: text + renderCluster(found) + redisNote(list) + (unfinished && `\n${unfinished}`),
    isHealthy: found.health === 'healthy',
  };
}

async function showState(state: ProblemState, { call, where, controller }: StatusQuery): Promise<StatusView> {
  const query = { ...where, controller, state };
  // This is asked first, so that a list which was still growing never reads as complete.
  const { incomplete } = await call<ProblemPage>('GET', '/problems', { query: { ...query, limit: '1' } });
  const items = await everyPage<ObjectProblem>(call, '/problems', query);
  return {
    json: { items, incomplete },
    text: renderProblems(state, items, incomplete),
    isHealthy: items.length === 0 && !incomplete,
  };
}

async function showFailing({ call, where, controller }: StatusQuery): Promise<StatusView> {
  const items = await everyPage<FailingKey>(call, '/failing', { ...where, controller });
  return { json: { items }, text: renderFailing(items), isHealthy: items.length === 0 };
}

async function showObserved({ call, where, controller }: StatusQuery): Promise<StatusView> {
  const { found } = await findCluster(call, where);
  const path = `${pathOf(found)}/observed`;
  // This is asked first, so that a list which was still growing never reads as complete.
  const { incomplete } = await call<ObservedPage>('GET', path, { query: { limit: '1' } });
  const items = await everyPage<ObservedPage['items'][number]>(call, path, { controller });
  return {
    json: { items, incomplete },
    text: renderObserved(found, items, incomplete),
    isHealthy: items.length === 0 && !incomplete,
  };
}

async function showNamed({ call, where, key, controller, namespace }: StatusQuery): Promise<StatusView> {
  const { found } = await findCluster(call, where);
  const query = await namedKey(call, where, key!, { controller, namespace });
  if (query) {
    const report = await call<KeyReport>('GET', `${pathOf(found)}/key`, { query });
    return { json: report, text: renderKey(report), isHealthy: !report.failure && report.exists !== false };
  }
  if (controller) throw new Error('--controller takes a key, NAME or NAMESPACE/NAME. An object needs none');
  const report = await fetchObject(call, found, key!, namespace);
  const isKnown = report.exists ?? report.keys.length > 0;
  const isHealthy = isKnown && report.state !== 'failing' && report.state !== 'not-ready';
  return { json: report, text: renderObject(report), isHealthy };
}

async function everyPage<Item>(call: CallApi, path: string, query: CallOptions['query']): Promise<Item[]> {
  const items: Item[] = [];
  let cursor: string | undefined;
  do {
    const page = await call<{ items: Item[]; next: string | null }>('GET', path, {
      query: { ...query, limit: PAGE_SIZE, cursor },
    });
    items.push(...page.items);
    cursor = page.next ?? undefined;
  } while (cursor);
  return items;
}

/** Exits 0 only if the list is complete and empty. */
export async function candidateDiff(given: Given, [name]: string[]): Promise<number> {
  const settings = readSettings(FUNCTIONS_DIFF, given, process.env);
  const call = await connectApi(settings);
  const [path, query] = ['/functions/observed', { function: name }];
  // This is asked first, so that a list which was still growing never reads as complete.
  const { incomplete } = await call<CandidatePage>('GET', path, { query: { ...query, limit: '1' } });
  const items = await everyPage<CandidatePage['items'][number]>(call, path, query);
  const rows = items.flatMap((key) =>
    writeLines(key).map((line) => [key.tenant, key.cluster, keyOf(key), line]),
  );
  const nothing = incomplete ? 'Nothing so far.' : 'Nothing would change.';
  const text = tableOr(nothing, ['TENANT', 'CLUSTER', 'KEY', 'WOULD'], rows) + gapNote(incomplete);
  await print(settings.output === 'json' ? renderJson({ items, incomplete }) : text);
  return items.length === 0 && !incomplete ? 0 : 1;
}

export async function requeue(given: Given, [cluster, key]: string[]): Promise<void> {
  const settings = readSettings(REQUEUE, given, process.env);
  const { controller, namespace, failing } = settings;
  // An empty variable in a script must not widen the request.
  if (cluster === '' || key === '') throw new Error('The cluster or the key is empty');
  if (!cluster && !failing) throw new Error('Name a cluster, or give --failing');
  if (namespace && !key) throw new Error('--namespace needs an object');
  if (key && failing) throw new Error('Give a key or --failing, not both');
  const call = await connectApi(settings);
  const where = clusterName(cluster, settings.tenant);
  const named = async (operand: string): Promise<Requeue> => {
    const report = await fetchObject(call, (await findCluster(call, where)).found, operand, namespace);
    return { controller, kind: report.kind, namespace: report.namespace ?? undefined, name: report.name };
  };
  const what = key
    ? ((await namedKey(call, where, key, settings)) ?? (await named(key)))
    : { controller, failing };
  const result = await call<Requeued>('POST', '/requeue', { body: { ...where, ...what } satisfies Requeue });
  await print(settings.output === 'json' ? renderJson(result) : renderRequeued(result));
}

function renderRequeued({ clusters, keys, controllers, paused }: Requeued): string {
  if (keys + controllers === 0) return 'Nothing to requeue.\n';
  const what = controllers > 0 ? `every key of ${counted(controllers, 'controller')}` : counted(keys, 'key');
  const note = paused > 0 ? ` Nothing runs in ${counted(paused, 'paused cluster')} until a resume.` : '';
  return `Requeued ${what} in ${counted(clusters, 'cluster')}.${note}\n`;
}
