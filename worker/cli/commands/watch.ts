import { resourcesOf } from '../../manifests/crds.ts';
import { startWatcher } from '../../watcher/watcher.ts';
import { WATCH } from '../command-settings.ts';
import { refusePoolCredentials } from '../../manager/settings/fleet.ts';
import { superviseProcess } from '../../manager/lifetime.ts';
import { openLog, openRuntime } from '../../manager/open-runtime.ts';
import { startCrdCheck } from '../../manager/outdated-crds.ts';
import { requireRedisSettings } from '../../manager/settings/redis.ts';
import { runRoles } from '../../manager/service.ts';
import { type Given, readSettings } from '../../manager/settings/setting.ts';

export async function watch(given: Given): Promise<void> {
  const settings = readSettings(WATCH, given, process.env);
  refusePoolCredentials(settings);
  const redis = requireRedisSettings(given, process.env, 'a watcher reaches its workers through one');
  const log = await openLog(settings);
  const stop = superviseProcess(log);
  const runtime = { ...(await openRuntime(settings, log, { role: 'watcher', redis })), redis };
  const resources = resourcesOf(runtime.definitions);
  await runRoles(runtime, settings.listen, stop.signal, () => [
    startWatcher(runtime, settings),
    startCrdCheck(runtime, resources, { ...settings, inMembers: true }),
  ]);
}
