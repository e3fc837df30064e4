// The contract between the manager and the roles that it runs, such as the watcher and the pool.

import type { RedisSettings } from '../../infra/redis/settings.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import type { Metrics } from './metrics.ts';
import type { Controller } from '../sdk/controller.ts';
import type { Fleet } from './cluster.ts';

export interface LoadedController {
  controller: Controller;
  /** A digest of its code and settings: equal in processes that run the same function. */
  version: string;
}

/** What a role is started with. The caller closes the fleet; a role closes its own Redis connections. */
export interface Runtime {
  controllers: LoadedController[];
  fleet: Fleet;
  redis: RedisSettings;
  log: Logger;
  metrics: Metrics;
}

export interface Role {
  /** Why the role cannot work yet, or undefined once it can. */
  unready(): string | undefined;
  /** Finishes or hands back its work. */
  stop(): Promise<void>;
}
