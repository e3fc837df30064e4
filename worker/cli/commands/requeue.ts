import type { Requeue } from '../../gateway/api/requests.ts';
import type { Requeued } from '../../gateway/api/schemas.ts';
import { REQUEUE } from '../../manager/settings/api.ts';
import { type Given, readSettings } from '../../manager/settings/setting.ts';
import { counted, print, renderJson } from '../../tools/output.ts';
import { connectApi } from '../api-client.ts';
import { clusterName, namedKey } from '../api-selection.ts';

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
  await print(settings.output === 'json' ? renderJson(result) : describe(result));
}

function describe({ clusters, keys, controllers, paused }: Requeued): string {
  if (keys + controllers === 0) return 'Nothing to requeue.\n';
  const what = controllers > 0 ? `every key of ${counted(controllers, 'controller')}` : counted(keys, 'key');
  const note = paused > 0 ? ` Nothing runs in ${counted(paused, 'paused cluster')} until a resume.` : '';
  return `Requeued ${what} in ${counted(clusters, 'cluster')}.${note}\n`;
}
