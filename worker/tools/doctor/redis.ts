import { once } from 'node:events';
import { inspectRedis } from '../../../infra/redis/check.ts';
import { connectRedis, type RedisClient } from '../../../infra/redis/connection.ts';
import { outageOf } from '../../../infra/redis/outage-log.ts';
import { describeRedis, type RedisSettings } from '../../../infra/redis/settings.ts';
import { createLogger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { LAYOUT_VERSION } from '../../store/constants.ts';
import { readLayouts } from '../../store/keyspace.ts';
import { type CheckResult, failure, ok, type Section, skipped, warning } from './result.ts';
import { processFindings } from './processes.ts';

const OLDEST_MAJOR = 7;

export async function examineRedis(
  settings: RedisSettings | undefined,
  signal: AbortSignal,
): Promise<Section> {
  if (!settings) {
    const reason = 'None is given, so `run` would start a private one. Set REDIS_URL to check yours';
    return { subject: 'Redis', address: undefined, findings: [skipped('connection', reason)] };
  }
  const client = connectRedis(settings, 'store', await createLogger('silent', false));
  const findings: CheckResult[] = [];
  try {
    await once(client, 'ready', { signal });
    findings.push(...(await serverFindings(client, settings)));
    const layout = await layoutFinding(client, settings.prefix, signal);
    findings.push(layout);
    if (layout.status === 'ok') findings.push(...(await processFindings(client, settings.prefix)));
  } catch (error) {
    const cause = signal.aborted
      ? 'No answer in time'
      : messageOf(error).replace(/, with args beginning.*/s, '');
    const explanation = outageOf(settings)?.replace('; waiting for it', '');
    const fix = 'Check that Redis runs, and the REDIS_ variables';
    findings.push(failure('connection', explanation ? `${explanation} (${cause})` : cause, fix));
  } finally {
    client.disconnect();
  }
  return { subject: 'Redis', address: describeRedis(settings), findings };
}

async function serverFindings(client: RedisClient, settings: RedisSettings): Promise<CheckResult[]> {
  const { versions, concerns } = await inspectRedis(client, settings);
  const old = versions.find((version) => Number.parseInt(version) < OLDEST_MAJOR);
  const reached = old
    ? failure('connection', `Redis ${old} is too old`, `Upgrade it to ${OLDEST_MAJOR}.0 or newer`)
    : ok(
        'connection',
        versions.length > 0 ? `Redis ${versions.join(', ')}` : 'It answers, and hides its version',
      );
  const found = concerns.map(({ level, redis, message, fix }) => {
    const text = settings.clusterNodes ? `${redis}: ${message}` : message;
    const finding = level === 'error' ? failure : warning;
    return level === 'info' ? skipped('settings', text) : finding('settings', text, fix);
  });
  return [
    reached,
    ...(found.length > 0 ? found : [ok('settings', 'It evicts nothing, and is not open to all')]),
  ];
}

async function layoutFinding(client: RedisClient, prefix: string, signal: AbortSignal): Promise<CheckResult> {
  const layouts = await readLayouts(client, prefix, signal);
  if (!layouts) return skipped('layout', 'Redis holds too many keys to look through in time');
  if (layouts.size === 0) return ok('layout', `No data under the prefix ${prefix} yet`);
  layouts.delete(String(LAYOUT_VERSION));
  if (layouts.size === 0) return ok('layout', `Layout ${LAYOUT_VERSION} under the prefix ${prefix}`);
  return failure(
    'layout',
    `The prefix ${prefix} holds data in layout ${[...layouts].join(', ')}, and this Longshore knows layout ${LAYOUT_VERSION}`,
    'Upgrade Longshore, or give it another --redis-prefix',
  );
}
