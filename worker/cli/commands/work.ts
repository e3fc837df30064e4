import { superviseProcess } from '../../manager/lifetime.ts';
import { awaitFleet, openLog, openRuntime } from '../../manager/open-runtime.ts';
import { runRoles, startService } from '../../manager/service.ts';
import { requireRedisSettings } from '../../manager/settings/redis.ts';
import { type Given, nameOf, readSettings } from '../../manager/settings/setting.ts';
import { drain } from '../../pool/drain.ts';
import { startPool } from '../../pool/pool.ts';
import { print } from '../../tools/output.ts';
import { WORK } from '../command-settings.ts';

export async function work(given: Given): Promise<void> {
  const settings = readSettings(WORK, given, process.env);
  if (settings.deadline !== undefined && !settings.drain) {
    throw new Error(`${nameOf(WORK.deadline)} needs ${nameOf(WORK.drain)}`);
  }
  const redis = requireRedisSettings(given, process.env, 'a worker takes its jobs from one');
  const log = await openLog(settings);
  const stop = superviseProcess(log, settings.shutdownGrace);
  const runtime = {
    ...(await openRuntime(settings, log, { role: 'worker', isBrief: settings.drain, redis })),
    redis,
  };
  if (!settings.drain) {
    return runRoles(runtime, settings.listen, stop.signal, () => [startPool(runtime, settings)]);
  }

  const service = await startService(runtime, settings.listen, () => []);
  try {
    const deadline = await awaitFleet(runtime.fleet, settings.deadline, stop.signal);
    const result = await drain(runtime, { ...settings, deadline, signal: stop.signal });
    await print(`${JSON.stringify(result)}\n`);
  } finally {
    await service.stop();
  }
}
