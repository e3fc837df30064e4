// `status` and `requeue`, which ask a running Longshore through its API. Text from a cluster is escaped before it
// reaches the terminal.
import type { Requeue } from '../../gateway/api/requests.ts';
import type {
  ClusterList,
  FailingKey,
  KeyReport,
  ObservedPage,
  Requeued,
  Summary,
} from '../../gateway/api/schemas.ts';
import { type Given, readSettings, type Values } from '../../manager/settings/setting.ts';
import { counted, harmless, print, renderJson } from '../../tools/output.ts';
import { type CallApi, type CallOptions, connectApi } from '../api-client.ts';
import { type ClusterName, clusterName, findCluster, namedKey, pathOf } from '../api-selection.ts';
import { REQUEUE, STATUS } from '../settings.ts';
import {
  renderCluster,
  renderFailing,
  renderFleet,
  renderKey,
  renderObserved,
  whyIncomplete,
} from '../status-output.ts';

const PAGE_SIZE = '500';

interface StatusView {
  json: unknown;
  text: string;
  isHealthy: boolean;
}

/** Exits 0 if all that it shows is healthy, and 1 if not. */
export async function status(given: Given, [cluster, key]: string[]): Promise<number> {
  const settings = readSettings(STATUS, given, process.env);
  const show = chooseView(settings, clusterName(cluster, settings.tenant), key);
  const { json, text, isHealthy } = await show(await connectApi(settings));
  await print(settings.output === 'json' ? renderJson(json) : text);
  return isHealthy ? 0 : 1;
}

function chooseView(
  { failing, observed, controller }: Values<typeof STATUS>,
  where: ClusterName,
  key: string | undefined,
): (call: CallApi) => Promise<StatusView> {
  if ([failing, observed, key].filter(Boolean).length > 1) {
    throw new Error('Give only one of a key, --failing and --observed');
  }
  if (observed && !where.cluster) throw new Error('--observed needs a cluster');
  if (failing) return (call) => showFailing(call, where, controller);
  if (observed) return (call) => showObserved(call, where, controller);
  if (key) return (call) => showKey(call, where, key, controller);
  if (controller) throw new Error('--controller needs a key, --failing or --observed');
  return (call) => (where.cluster === undefined ? showFleet(call, where) : showCluster(call, where));
}

function redisNote({ redisProblem }: ClusterList): string {
  return redisProblem ? `\nHealth is unknown: ${harmless(redisProblem)}\n` : '';
}

async function showFleet(call: CallApi, { tenant }: ClusterName): Promise<StatusView> {
  const list = await call<ClusterList>('GET', '/clusters', { query: { tenant } });
  const summary = await call<Summary>('GET', '/summary', { query: { tenant } });
  const { clusters, health, watchers, workers } = summary;
  const footer = `\n${health.healthy} of ${counted(clusters, 'cluster')} healthy, ${counted(watchers ?? 0, 'watcher')}, ${counted(workers ?? 0, 'worker')}.\n`;
  return {
    json: { ...list, summary },
    text: renderFleet(list.items) + (redisNote(list) || footer),
    isHealthy: !list.redisProblem && list.items.every((cluster) => cluster.health === 'healthy'),
  };
}

async function showCluster(call: CallApi, where: ClusterName): Promise<StatusView> {
  const { found, ...list } = await findCluster(call, where);
  return { json: found, text: renderCluster(found) + redisNote(list), isHealthy: found.health === 'healthy' };
}

async function showFailing(
  call: CallApi,
  where: ClusterName,
  controller: string | undefined,
): Promise<StatusView> {
  const items = await everyPage<FailingKey>(call, '/failing', { ...where, controller });
  return { json: { items }, text: renderFailing(items), isHealthy: items.length === 0 };
}

async function showObserved(
  call: CallApi,
  where: ClusterName,
  controller: string | undefined,
): Promise<StatusView> {
  const { found } = await findCluster(call, where);
  const items = await everyPage<ObservedPage['items'][number]>(call, `${pathOf(found)}/observed`, {
    controller,
  });
  const incomplete = whyIncomplete(found);
  return {
    json: { items, incomplete },
    text: renderObserved(found, items),
    isHealthy: items.length === 0 && !incomplete,
  };
}

async function showKey(
  call: CallApi,
  where: ClusterName,
  key: string,
  controller: string | undefined,
): Promise<StatusView> {
  const { found } = await findCluster(call, where);
  const query = await namedKey(call, where, key, controller);
  const report = await call<KeyReport>('GET', `${pathOf(found)}/key`, { query });
  return { json: report, text: renderKey(report), isHealthy: !report.failure && report.exists !== false };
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

export async function requeue(given: Given, [cluster, key]: string[]): Promise<void> {
  const settings = readSettings(REQUEUE, given, process.env);
  const { controller, failing } = settings;
  // An empty variable in a script must not widen the request.
  if (cluster === '' || key === '') throw new Error('The cluster or the key is empty');
  if (!cluster && !failing) throw new Error('Name a cluster, or give --failing');
  if (key && failing) throw new Error('Give a key or --failing, not both');
  const call = await connectApi(settings);
  const where = clusterName(cluster, settings.tenant);
  const what = key ? await namedKey(call, where, key, controller) : { controller, failing };
  const result = await call<Requeued>('POST', '/requeue', { body: { ...where, ...what } satisfies Requeue });
  await print(settings.output === 'json' ? renderJson(result) : renderRequeued(result));
}

function renderRequeued({ clusters, keys, controllers, paused }: Requeued): string {
  if (keys + controllers === 0) return 'Nothing to requeue.\n';
  const what = controllers > 0 ? `every key of ${counted(controllers, 'controller')}` : counted(keys, 'key');
  const note = paused > 0 ? ` Nothing runs in ${counted(paused, 'paused cluster')} until a resume.` : '';
  return `Requeued ${what} in ${counted(clusters, 'cluster')}.${note}\n`;
}
