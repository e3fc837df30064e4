import { SANDBOX_IDENTITY } from '../../testing/install.ts';
import { startServers } from '../../testing/servers.ts';
import { Teardown } from '../../testing/teardown.ts';
import { openEntrance } from '../../tools/dev/entrance.ts';
import { Reloader } from '../../tools/dev/reloader.ts';
import { DEV } from '../../tools/dev/settings.ts';
import { SourceWatcher } from '../../tools/dev/source-watcher.ts';
import { auditPolicyFor, say } from '../../tools/dev/summary.ts';
import { superviseProcess, throwIfFailed } from '../../manager/lifetime.ts';
import { openLog } from '../../manager/open-runtime.ts';
import { type Given, readSettings } from '../../manager/settings/setting.ts';

export async function dev(given: Given): Promise<void> {
  const settings = readSettings(DEV, given, process.env);
  const { functions, clusters } = settings;
  if (clusters > 1 && functions.includes('rbac') && !functions.includes('fleet-rbac'))
    functions.push('fleet-rbac');
  const stop = superviseProcess(await openLog(settings), settings.shutdownGrace);
  const { signal } = stop;
  const sources = new SourceWatcher(settings.functions, settings.examples);
  const reloader = new Reloader(settings, signal, (sentence) => {
    if (sources.isWatching) say(`${sentence}. Nothing runs until the next save`);
    else stop.abort(new Error(sentence));
  });

  const teardown = new Teardown();
  try {
    const first = await reloader.load(signal);
    if (clusters > 1) say(`Starting ${clusters} clusters`);
    const started = await startServers(
      teardown,
      stop,
      { onProgress: say, auditPolicy: auditPolicyFor(SANDBOX_IDENTITY.systemNamespace) },
      clusters - 1,
    );
    const servers = { ...started, entrance: await openEntrance(started) };
    say('Installing the CRDs and the least permissions, and starting the functions');
    await reloader.promote(first, servers);
    if (sources.isWatching) say('\nSaving a file reloads the functions and the examples');

    await sources.changed(signal);
    while (!signal.aborted) {
      const outdated = new AbortController();
      const nextSave = sources.changed(signal).then(() => outdated.abort());
      await reloader.reload(servers, outdated.signal);
      await nextSave;
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    teardown.add(() => reloader.stop());
    await teardown.run();
  }
  throwIfFailed(signal);
}
