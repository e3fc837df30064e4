// The contract between the manager and the roles that it runs, such as the watcher and the pool.

import type { RedisSettings } from '../../infra/redis/settings.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import type { Metrics } from './metrics.ts';
import type { Fleet } from './cluster.ts';
import type { Functions } from './functions.ts';

export type { LoadedController } from './functions.ts';

/** What a role is started with. The caller closes the fleet; a role closes its own Redis connections. */
export interface Runtime extends Functions {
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
