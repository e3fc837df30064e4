// `status --find`: the console's search, for a terminal.
import type { SearchPage } from '../gateway/api/schemas/search.ts';
import { gapNote, renderTable } from '../tools/output.ts';
import type { CallApi, ClusterName } from './api-client.ts';
import { keyOf } from './objects.ts';

/** Each page is a scan of the mirrors, and a text that matches more than this is better narrowed. */
const MOST_MATCHES = 100;

/** It is healthy if it shows every match, there is one, and none fails or is not ready. */
export async function showMatches(
  call: CallApi,
  where: ClusterName,
  q: string,
): Promise<{ json: unknown; text: string; isHealthy: boolean }> {
  const items: SearchPage['items'] = [];
  let page: SearchPage | undefined;
  do {
    const query = { ...where, q, limit: `${MOST_MATCHES - items.length}`, cursor: page?.next ?? undefined };
    page = await call<SearchPage>('GET', '/search', { query });
    items.push(...page.items);
  } while (page.next && items.length < MOST_MATCHES);
  const incomplete = page.next ? 'More may match. Give more of the name, or a cluster' : page.incomplete;
  const rows = items.map((item) => {
    const { tenant, cluster, kind, state, controllers } = item;
    return [tenant, cluster, kind, keyOf(item), state, controllers.join() || null];
  });
  const headings = ['TENANT', 'CLUSTER', 'KIND', 'NAME', 'STATE', 'CONTROLLERS'];
  const table = rows.length > 0 ? renderTable([headings, ...rows]) : 'No watched object has such a name.\n';
  const isAmiss = items.some(({ state }) => state === 'failing' || state === 'not-ready');
  return {
    json: { items, incomplete },
    text: table + gapNote(incomplete),
    isHealthy: items.length > 0 && !incomplete && !isAmiss,
  };
}
