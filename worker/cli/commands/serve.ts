import { startWebhooks } from '../../gateway/webhooks/role.ts';
import { resourcesOf } from '../../manifests/crds.ts';
import { superviseProcess } from '../lifetime.ts';
import { openLog, openRuntime } from '../open-runtime.ts';
import { startCrdCheck } from '../outdated-crds.ts';
import { runRoles } from '../service.ts';
import { type Given, readSettings } from '../setting.ts';
import { CLUSTER, FUNCTIONS, LISTENER, LOG } from '../settings.ts';
import { ADDRESS_SETTINGS, webhookOptionsOf, WEBHOOKS } from '../webhook-settings.ts';

/** No API server waits longer for a webhook. */
const LONGEST_REQUEST_MS = 30_000;

export async function serve(given: Given): Promise<void> {
  const table = { ...FUNCTIONS, ...CLUSTER, ...WEBHOOKS, ...LISTENER, ...LOG };
  const settings = readSettings(table, given, process.env);
  const options = webhookOptionsOf(settings, process.env);
  if (!options) throw new Error(`serve needs ${ADDRESS_SETTINGS}: where the API server reaches it`);
  const log = await openLog(settings);
  const stop = superviseProcess(log, (options.shutdownDelay ?? 0) + LONGEST_REQUEST_MS);
  const runtime = await openRuntime(settings, log);
  const resources = resourcesOf(runtime.definitions);
  await runRoles(
    runtime,
    settings.listen,
    stop.signal,
    () => [startCrdCheck(runtime, resources)],
    () => startWebhooks(runtime, options),
  );
}
