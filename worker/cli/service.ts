import { checkRedis } from '../../infra/redis/check.ts';
import { describeRedis } from '../../infra/redis/settings.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { type Listener, startListener } from '../gateway/listener.ts';
import type { Role, Runtime } from '../runtime/runtime.ts';
import { whenAborted } from './lifetime.ts';
import type { ListenAddress } from './parsers.ts';
import { nameOf } from './setting.ts';
import { DEFAULT_LISTEN, LISTENER } from './settings.ts';
import { VERSION } from './version.ts';

const READY_POLL_MS = 50;

export interface Service {
  url: string;
  unready(): string | undefined;
  /** Stops the roles together, then the listener, and closes the clusters' clients. */
  stop(): Promise<void>;
}

/** Starts roles behind a listener. It comes first, so that a taken port ends the process before any work. */
export async function startService(
  runtime: Runtime,
  address: ListenAddress | undefined,
  startRoles: () => Role[],
): Promise<Service> {
  const { log, controllers, clusters } = runtime;
  let roles: Role[] = [];
  let phase: string | undefined = 'starting';
  const unready = (): string | undefined =>
    phase ?? ([...new Set(roles.flatMap((role) => role.unready() ?? []))].join('; ') || undefined);

  const listener = await listen(address, (at) => startListener(runtime, at, unready));
  log.info(
    {
      version: VERSION,
      controllers: controllers.map(({ controller }) => controller.name),
      clusters: clusters.map(({ name, namespaces }) => ({ name, namespaces })),
      redis: describeRedis(runtime.redis),
    },
    'Starting',
  );
  log.info({ url: listener.url }, 'Listening');
  roles = startRoles();
  phase = undefined;
  const check = checkRedis(runtime.redis, log);
  const announcement = setInterval(() => {
    if (unready()) return;
    clearInterval(announcement);
    log.info('Ready');
  }, READY_POLL_MS);

  return {
    url: listener.url,
    unready,
    async stop() {
      phase = 'stopping';
      clearInterval(announcement);
      check.cancel();
      const results = await Promise.allSettled(roles.map((role) => role.stop()));
      await Promise.all([listener.close(), ...clusters.map(({ client }) => client.close())]);
      for (const result of results) if (result.status === 'rejected') throw result.reason;
    },
  };
}

/** Runs roles until `stop` aborts. */
export async function runRoles(
  runtime: Runtime,
  address: ListenAddress | undefined,
  stop: AbortSignal,
  startRoles: () => Role[],
): Promise<void> {
  if (stop.aborted) return;
  const service = await startService(runtime, address, startRoles);
  await whenAborted(stop);
  await service.stop();
}

/** Only the default address gives way to a free port: a probe relies on one that was asked for. */
async function listen(
  address: ListenAddress | undefined,
  start: (address: ListenAddress) => Promise<Listener>,
): Promise<Listener> {
  try {
    return await start(address ?? DEFAULT_LISTEN);
  } catch (error) {
    const isTaken = (error as NodeJS.ErrnoException).code === 'EADDRINUSE';
    if (isTaken && !address) return start({ ...DEFAULT_LISTEN, port: 0 });
    const hint = isTaken ? '. Choose another port, or 0 for a free one' : '';
    throw new Error(`${nameOf(LISTENER.listen)} cannot be used: ${messageOf(error)}${hint}`, {
      cause: error,
    });
  }
}
