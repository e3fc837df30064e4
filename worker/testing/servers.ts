import type { RedisSettings } from '../../infra/redis/connection.ts';
import {
  type ControlPlane,
  type ControlPlaneOptions,
  startControlPlane,
} from '../../infra/sandbox/control-plane.ts';
import { startPrivateRedis } from '../cli/private-redis.ts';
import type { Teardown } from './teardown.ts';

/**
 * Starts a sandbox's control plane and Redis, and aborts `stop` if one of their programs ends. The caller starts the
 * controller manager once the CRDs are installed, so that their garbage is collected from the first moment.
 */
export async function startServers(
  teardown: Teardown,
  stop: AbortController,
  options: Pick<ControlPlaneOptions, 'onProgress' | 'auditPolicy'>,
): Promise<{ plane: ControlPlane; redis: RedisSettings }> {
  const onCrash = (error: Error): void => stop.abort(new Error(`The sandbox is broken: ${error.message}`));
  const start = { ...options, signal: stop.signal, onCrash };
  const plane = await startControlPlane({ ...start, controllerManager: false, ownerPermissions: false });
  teardown.add(() => plane.stop());
  const redis = await startPrivateRedis(start);
  teardown.add(() => redis.server.stop());
  return { plane, redis: redis.settings };
}
