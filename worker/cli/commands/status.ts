import type { ClusterList, FailingKey, KeyReport, ObservedPage, Summary } from '../../gateway/api/schemas.ts';
import { STATUS } from '../../manager/settings/api.ts';
import { type Given, readSettings, type Values } from '../../manager/settings/setting.ts';
import { counted, harmless, print, renderJson } from '../../tools/output.ts';
import { type CallApi, type CallOptions, connectApi } from '../api-client.ts';
import { type ClusterName, clusterName, findCluster, namedKey, pathOf } from '../api-selection.ts';
import {
  renderCluster,
  renderFailing,
  renderFleet,
  renderKey,
  renderObserved,
  whyIncomplete,
} from '../status-output.ts';

const PAGE_SIZE = '500';

interface Finding {
  json: unknown;
  text: string;
  isWell: boolean;
}

/** Exits 0 if all that it shows is well, and 1 if not. */
export async function status(given: Given, [cluster, key]: string[]): Promise<number> {
  const settings = readSettings(STATUS, given, process.env);
  const show = chooseView(settings, clusterName(cluster, settings.tenant), key);
  const { json, text, isWell } = await show(await connectApi(settings));
  await print(settings.output === 'json' ? renderJson(json) : text);
  return isWell ? 0 : 1;
}

function chooseView(
  { failing, observed, controller }: Values<typeof STATUS>,
  where: ClusterName,
  key: string | undefined,
): (call: CallApi) => Promise<Finding> {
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

async function showFleet(call: CallApi, { tenant }: ClusterName): Promise<Finding> {
  const list = await call<ClusterList>('GET', '/clusters', { query: { tenant } });
  const summary = await call<Summary>('GET', '/summary', { query: { tenant } });
  const { clusters, health, watchers, workers } = summary;
  const footer = `\n${health.healthy} of ${counted(clusters, 'cluster')} healthy, ${counted(watchers ?? 0, 'watcher')}, ${counted(workers ?? 0, 'worker')}.\n`;
  return {
    json: { ...list, summary },
    text: renderFleet(list.items) + (redisNote(list) || footer),
    isWell: !list.redisProblem && list.items.every((cluster) => cluster.health === 'healthy'),
  };
}

async function showCluster(call: CallApi, where: ClusterName): Promise<Finding> {
  const { found, ...list } = await findCluster(call, where);
  return { json: found, text: renderCluster(found) + redisNote(list), isWell: found.health === 'healthy' };
}

async function showFailing(
  call: CallApi,
  where: ClusterName,
  controller: string | undefined,
): Promise<Finding> {
  const items = await everyPage<FailingKey>(call, '/failing', { ...where, controller });
  return { json: { items }, text: renderFailing(items), isWell: items.length === 0 };
}

async function showObserved(
  call: CallApi,
  where: ClusterName,
  controller: string | undefined,
): Promise<Finding> {
  const { found } = await findCluster(call, where);
  const items = await everyPage<ObservedPage['items'][number]>(call, `${pathOf(found)}/observed`, {
    controller,
  });
  const incomplete = whyIncomplete(found);
  return {
    json: { items, incomplete },
    text: renderObserved(found, items),
    isWell: items.length === 0 && !incomplete,
  };
}

async function showKey(
  call: CallApi,
  where: ClusterName,
  key: string,
  controller: string | undefined,
): Promise<Finding> {
  const { found } = await findCluster(call, where);
  const query = await namedKey(call, where, key, controller);
  const report = await call<KeyReport>('GET', `${pathOf(found)}/key`, { query });
  return { json: report, text: renderKey(report), isWell: !report.failure && report.exists !== false };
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
