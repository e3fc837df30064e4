// `run`, `watch`, `work` and `serve`. Each checks its settings and names its roles, and the manager runs them.
import { drainOnce, runManager } from '../../manager/manager.ts';
import { agentOptionsOf } from '../../manager/settings/agents.ts';
import { refusePoolCredentials } from '../../manager/settings/fleet.ts';
import { readRedisSettings, REDIS, requireRedisSettings } from '../../manager/settings/redis.ts';
import { type Given, nameOf, readSettings } from '../../manager/settings/settings.ts';
import { ADDRESS_SETTINGS, webhookOptionsOf } from '../../manager/settings/webhooks.ts';
import { print } from '../../tools/output.ts';
import { RUN, SERVE, WATCH, WORK } from '../settings.ts';

export async function run(given: Given): Promise<void> {
  const settings = readSettings(RUN, given, process.env);
  refusePoolCredentials(settings);
  const webhooks = webhookOptionsOf(settings, process.env);
  const redis = process.env.KUBERNETES_SERVICE_HOST
    ? requireRedisSettings(given, process.env, 'in a pod a private one would let replicas share no locks')
    : readRedisSettings(given, process.env);
  await runManager(settings, {
    redis,
    watcher: settings,
    pool: settings,
    crdCheck: { ...settings, inMembers: true },
    webhooks: webhooks && { ...webhooks, optional: true },
    agents: agentOptionsOf(settings, process.env),
    api: settings,
  });
}

export async function watch(given: Given): Promise<void> {
  const settings = readSettings(WATCH, given, process.env);
  refusePoolCredentials(settings);
  const redis = requireRedisSettings(given, process.env, 'a watcher reaches its workers through one');
  await runManager(settings, { redis, watcher: settings, crdCheck: { ...settings, inMembers: true } });
}

export async function work(given: Given): Promise<void> {
  const settings = readSettings(WORK, given, process.env);
  if (settings.deadline !== undefined && !settings.drain) {
    throw new Error(`${nameOf(WORK.deadline)} needs ${nameOf(WORK.drain)}`);
  }
  const redis = requireRedisSettings(given, process.env, 'a worker takes its jobs from one');
  if (settings.drain) await drainOnce(settings, redis, (counts) => print(`${JSON.stringify(counts)}\n`));
  else await runManager(settings, { redis, pool: settings });
}

/** The gateway: the API and the console if it has a Redis, and the webhooks and agents if they have an address. */
export async function serve(given: Given): Promise<void> {
  const settings = readSettings(SERVE, given, process.env);
  refusePoolCredentials(settings);
  const webhooks = webhookOptionsOf(settings, process.env);
  const redis = readRedisSettings(given, process.env);
  const agents = agentOptionsOf(settings, process.env);
  if (!redis && !webhooks && !agents) {
    throw new Error(
      `serve needs ${ADDRESS_SETTINGS} for the webhooks, or ${nameOf(REDIS.redis)} for the API`,
    );
  }
  await runManager(settings, { redis, webhooks, agents, crdCheck: {}, api: settings });
}
