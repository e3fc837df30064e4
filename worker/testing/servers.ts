import type { RedisSettings } from '../../infra/redis/connection.ts';
import {
  type ControlPlane,
  type ControlPlaneOptions,
  startControlPlane,
} from '../../infra/sandbox/control-plane.ts';
import { findPrograms } from '../../infra/sandbox/programs.ts';
import { startPrivateRedis } from '../manager/private-redis.ts';
import type { Teardown } from './teardown.ts';

export interface Servers {
  plane: ControlPlane;
  /** The other clusters of a fleet. */
  members: ControlPlane[];
  redis: RedisSettings;
}

/**
 * Starts a sandbox's control planes and Redis, and aborts `stop` if one of their programs ends. The caller starts the
 * controller managers once the CRDs are installed, so that their garbage is collected from the first moment.
 */
export async function startServers(
  teardown: Teardown,
  stop: AbortController,
  options: Pick<ControlPlaneOptions, 'onProgress' | 'auditPolicy'>,
  memberCount = 0,
): Promise<Servers> {
  const onCrash = (error: Error): void => stop.abort(new Error(`The sandbox is broken: ${error.message}`));
  const start = { ...options, signal: stop.signal, onCrash };
  // Or each plane would download them on a first run.
  await findPrograms(['etcd', 'kube-apiserver', 'kubectl'], options.onProgress, stop.signal);
  const starts = Array.from({ length: 1 + memberCount }, async (_, index) => {
    const onProgress = index === 0 ? options.onProgress : undefined;
    const plane = await startControlPlane({
      ...start,
      onProgress,
      controllerManager: false,
      ownerPermissions: false,
    });
    teardown.add(() => plane.stop());
    return plane;
  });
  // When one fails, the others must have reached the teardown.
  await Promise.allSettled(starts);
  const [plane, ...members] = await Promise.all(starts);
  const redis = await startPrivateRedis(start);
  teardown.add(() => redis.server.stop());
  return { plane: plane!, members, redis: redis.settings };
}
