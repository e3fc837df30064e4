// Opens a process's log. It is apart from runtime.ts, which an agent must not load.
import { logWarningsTo } from '../../infra/kube/warnings.ts';
import { createLogger, type Logger } from '../../infra/telemetry/log.ts';
import type { LOG, SettingValues } from './settings/settings.ts';

/** From then on it also gets the warnings of every cluster. */
export async function openLog({ logLevel, logFormat }: SettingValues<typeof LOG>): Promise<Logger> {
  const log = await createLogger(logLevel, logFormat === 'auto' ? undefined : logFormat === 'text');
  logWarningsTo(log);
  return log;
}
