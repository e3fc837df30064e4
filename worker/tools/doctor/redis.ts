// The checks that `doctor` makes in Redis: the connection, the server's settings, the layout of the data, and whether
// the running processes agree.
import { once } from 'node:events';
import { inspectRedis } from '../../../infra/redis/check.ts';
import { connectRedis, type RedisClient } from '../../../infra/redis/connection.ts';
import { outageOf } from '../../../infra/redis/outage-log.ts';
import { describeRedis, type RedisSettings } from '../../../infra/redis/settings.ts';
import { createLogger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { Coverage } from '../../model/coverage.ts';
import { LAYOUT_VERSION, OLD_LAYOUT_VERSION } from '../../store/constants.ts';
import { readLayouts } from '../../store/keyspace.ts';
import { sharedData } from '../../store/store.ts';
import { counted } from '../output.ts';
import { type CheckResult, failure, ok, type Section, skipped, warning } from './result.ts';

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
  const note = layouts.delete(String(OLD_LAYOUT_VERSION))
    ? `, once a watcher has taken over layout ${OLD_LAYOUT_VERSION}`
    : '';
  if (layouts.size === 0) return ok('layout', `Layout ${LAYOUT_VERSION} under the prefix ${prefix}${note}`);
  return failure(
    'layout',
    `The prefix ${prefix} holds data in layout ${[...layouts].join(', ')}, and this Longshore knows layout ${LAYOUT_VERSION}`,
    'Upgrade Longshore, or change --redis-prefix',
  );
}

/** Whether the watchers and workers that are running agree with each other. */
async function processFindings(client: RedisClient, prefix: string): Promise<CheckResult[]> {
  const shared = sharedData(client, prefix);
  const [{ watchers, published, documents }, workers] = await Promise.all([
    shared.membership.readCoverage(),
    shared.workers.read(),
  ]);
  const fix = 'Run watchers with every function, and with the same settings as the workers';
  const mismatches = workers.flatMap(({ host, mismatches = [] }) =>
    mismatches.map(({ problem }) => ({ host, problem })),
  );
  const findings = [...new Set(mismatches.map(({ problem }) => problem))].map((problem) => {
    const hosts = mismatches
      .filter((each) => each.problem === problem)
      .map(({ host }) => `The worker on ${host}`);
    return failure('processes', problem, fix, [...new Set(hosts)]);
  });

  const watched = (published > 0 ? documents : [])
    .flatMap((json) => (JSON.parse(json) as Coverage).controllers)
    .map(({ outline, version }) => ({ name: outline.name, version }));
  const all = [...watched, ...workers.flatMap(({ controllers }) => controllers)];
  const oneVersion = new Map(all.map(({ name, version }) => [name, version]));
  const mixed = new Set(all.flatMap(({ name, version }) => (oneVersion.get(name) === version ? [] : name)));
  if (mixed.size > 0) {
    const message = `The processes differ in the code or settings of ${[...mixed].sort().join(', ')}`;
    const advice = "Finish the rollout. It is the watchers' version that decides which changes run a key";
    findings.push(warning('processes', message, advice));
  }
  if (findings.length > 0) return findings;
  return [
    ok('processes', `${counted(watchers, 'watcher')} and ${counted(workers.length, 'worker')} running`),
  ];
}
