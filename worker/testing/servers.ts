// Starts the control planes and the Redis of a sandbox, and stops them in reverse order.
import type { RedisSettings } from '../../infra/redis/settings.ts';
import {
  type ControlPlane,
  type ControlPlaneOptions,
  startControlPlane,
} from '../../infra/sandbox/control-plane.ts';
import { findPrograms } from '../../infra/sandbox/programs.ts';
import { startPrivateRedis } from '../manager/runtime.ts';

/** Collects the steps that undo a start-up. */
export class Teardown {
  private readonly steps: (() => unknown)[] = [];
  private running: Promise<void> | undefined;

  add(step: () => unknown): void {
    this.steps.push(step);
  }

  /** Runs every step once, the last first, so that roles still have their servers while they finish. */
  run(): Promise<void> {
    return (this.running ??= this.runRemaining());
  }

  private async runRemaining(): Promise<void> {
    try {
      await this.steps.pop()?.();
    } finally {
      if (this.steps.length > 0) await this.runRemaining();
    }
  }
}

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
  options: Pick<ControlPlaneOptions, 'onProgress' | 'auditPolicy' | 'apiServerFlags'>,
  memberCount = 0,
): Promise<Servers> {
  const onCrash = (error: Error): void => stop.abort(new Error(`The sandbox is broken: ${error.message}`));
  const start = { ...options, signal: stop.signal, onCrash };
  // Finding the programs first keeps each control plane from downloading its own copy on a first run.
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
  // All starts must end before one's failure is thrown, so that the teardown knows every running plane.
  await Promise.allSettled(starts);
  const [plane, ...members] = await Promise.all(starts);
  const redis = await startPrivateRedis(start);
  teardown.add(() => redis.server.stop());
  return { plane: plane!, members, redis: redis.settings };
}
