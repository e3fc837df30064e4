// Starts and stops a process's roles behind its listener, and answers the probes for them.
//
// The listener starts first, so that a taken port ends the process before any work. The webhooks and the agents'
// ports start before the other roles and stop after them, because those roles' own writes may need them.
import { checkRedis } from '../../infra/redis/check.ts';
import { outageOf } from '../../infra/redis/outage-log.ts';
import { describeRedis } from '../../infra/redis/settings.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { startTracing } from '../../infra/telemetry/tracing.ts';
import type { AgentRole } from '../gateway/agents/role.ts';
import { type Listener, type ListenerOptions, startListener } from '../gateway/listener.ts';
import type { ListenerRuntime } from '../gateway/routes.ts';
import { readPair } from '../gateway/tls-files.ts';
import type { WebhookRole } from '../gateway/webhooks/role.ts';
import { loadedControllers } from '../model/functions.ts';
import { VERSION } from '../model/release.ts';
import type { Role } from '../model/runtime.ts';
import { requestTriggers } from '../sdk/declarations.ts';
import type { ListenAddress } from '../sdk/parsers.ts';
import { API } from './settings/api.ts';
import {
  DEFAULT_LISTEN,
  DEFAULT_TRIGGER_LISTEN,
  type FUNCTIONS,
  LISTENER,
  nameOf,
  type Setting,
  type SettingValues,
  TRIGGERS,
} from './settings/settings.ts';

const READY_POLL_MS = 50;

export type ApiSettings = Partial<SettingValues<typeof API & typeof TRIGGERS & typeof FUNCTIONS>>;

export interface RunningService {
  url: string;
  /** Of the `onRequest` triggers, if it serves any. */
  triggersUrl: string | undefined;
  unready(): string | undefined;
  /** Stops the roles together, then the webhooks and the listener, and closes the clusters' clients. */
  stop(): Promise<void>;
}

/**
 * Starts roles behind a listener. With `api` and a Redis, the listener serves the API and the console too, and
 * another the triggers.
 */
export async function startService(
  runtime: ListenerRuntime,
  address: ListenAddress | undefined,
  startRoles: () => Role[],
  startWebhooks?: () => Promise<WebhookRole>,
  api?: ApiSettings,
  startAgents?: (webhooks: () => WebhookRole['members'] | undefined) => Promise<AgentRole>,
): Promise<RunningService> {
  const { log, controllers, deployed, fleet, redis } = runtime;
  let roles: Role[] = [];
  /** While the service starts or stops, the probes answer with this and ask no role. */
  let phase: string | undefined = 'starting';
  function unready(): string | undefined {
    const reasons = new Set(roles.flatMap((role) => role.unready() ?? []));
    // A role sees only that its commands fail, and the connection knows why.
    const reason = reasons.size > 0 ? ((redis && outageOf(redis)) ?? [...reasons].join('; ')) : undefined;
    return phase ?? reason ?? deployed?.unready() ?? webhooks?.unready() ?? agents?.unready();
  }

  const probes = new Map([
    ['/healthz', () => undefined],
    ['/readyz', unready],
    ['/readyz/webhooks', () => phase ?? webhooks?.cannotAnswer()],
  ]);
  const options: ListenerOptions = {
    probes,
    api: api &&
      redis && {
        token: api.apiToken,
        audience: api.apiAudience,
        version: VERSION,
        functions: api.functions,
        webhooksOf: (member) => (phase ? undefined : webhooks?.members.statusOf(member)),
        agentsOf: (terms) => (phase ? undefined : agents?.connectedOf(terms)),
      },
    tls: api && (await tlsOf(api)),
  };
  const listener = await listen(LISTENER.listen, address, DEFAULT_LISTEN, (at) =>
    startListener(runtime, at, options),
  );
  log.info(
    {
      version: VERSION,
      controllers: controllers.map(({ controller }) => controller.name),
      clusters: fleet.members().map(({ name, namespaces }) => ({ name, namespaces })),
      redis: redis && describeRedis(redis),
    },
    'Starting',
  );
  log.info({ url: listener.url }, 'Listening');
  const tracing = await startTracing(log, VERSION);
  let triggers: Listener | undefined;
  let agents: AgentRole | undefined;
  async function giveUp(error: unknown): Promise<never> {
    await Promise.all([listener.close(), triggers?.close(), agents?.stop()]);
    throw error;
  }
  if (api) triggers = await listenForTriggers(runtime, api.triggerListen).catch(giveUp);
  if (startAgents)
    agents = await startAgents(() => (phase === 'starting' ? undefined : webhooks?.members)).catch(giveUp);
  // The port is opened with the first trigger, which may be that of a deployed function.
  let opening = Promise.resolve();
  async function openTriggers(): Promise<void> {
    if (api && !phase) triggers ??= await listenForTriggers(runtime, api.triggerListen);
  }
  function followFunctions(): void {
    opening = opening.then(openTriggers).catch((error: unknown) => log.error(messageOf(error)));
  }
  const webhooks = await startWebhooks?.().catch(giveUp);
  roles = startRoles();
  phase = undefined;
  deployed?.subscribe(followFunctions);
  if (deployed?.all.length) followFunctions();
  const check = redis && checkRedis(redis, log);
  const announcement = setInterval(() => {
    if (unready()) return;
    clearInterval(announcement);
    log.info('Ready');
  }, READY_POLL_MS);

  return {
    url: listener.url,
    get triggersUrl() {
      return triggers?.url;
    },
    unready,
    async stop() {
      phase = 'stopping';
      clearInterval(announcement);
      check?.cancel();
      deployed?.close();
      await opening;
      const results = await Promise.allSettled([...roles.map((role) => role.stop()), triggers?.close()]);
      results.push(...(await Promise.allSettled([webhooks?.stop(), agents?.stop()])));
      await Promise.all([listener.close(), tracing.flush(), fleet.close()]);
      for (const result of results) if (result.status === 'rejected') throw result.reason;
    },
  };
}

async function tlsOf({
  tlsCertFile: certFile,
  tlsKeyFile: keyFile,
}: ApiSettings): Promise<ListenerOptions['tls']> {
  const both = `${nameOf(API.tlsCertFile)} and ${nameOf(API.tlsKeyFile)}`;
  if (!certFile && !keyFile) return undefined;
  if (!certFile || !keyFile) throw new Error(`Give both ${both}, or neither`);
  try {
    return { certFile, keyFile, pair: await readPair({ certFile, keyFile }) };
  } catch (error) {
    throw new Error(`${both} cannot be used: ${messageOf(error)}`, { cause: error });
  }
}

async function listenForTriggers(
  runtime: ListenerRuntime,
  address: ListenAddress | undefined,
): Promise<Listener | undefined> {
  const { redis, log } = runtime;
  if (!loadedControllers(runtime).some(({ controller }) => requestTriggers(controller).length > 0))
    return undefined;
  if (!redis) {
    log.warn('This process serves no triggers: it has no Redis');
    return undefined;
  }
  const { startTriggers } = await import('../gateway/triggers.ts');
  return listen(TRIGGERS.triggerListen, address, DEFAULT_TRIGGER_LISTEN, (at) =>
    startTriggers({ ...runtime, redis }, at),
  );
}

/** A taken default address falls back to a free port. A given address does not, since probes are sent to it. */
async function listen(
  setting: Setting,
  address: ListenAddress | undefined,
  byDefault: ListenAddress,
  start: (address: ListenAddress) => Promise<Listener>,
): Promise<Listener> {
  try {
    return await start(address ?? byDefault);
  } catch (error) {
    const isTaken = (error as NodeJS.ErrnoException).code === 'EADDRINUSE';
    if (isTaken && !address) return start({ ...byDefault, port: 0 });
    const hint = isTaken ? '. Choose another port, or 0 for a free one' : '';
    throw new Error(`${nameOf(setting)} cannot be used: ${messageOf(error)}${hint}`, {
      cause: error,
    });
  }
}
