import type { Env } from '../support/cli-process.ts';
import {
  CHANNELS_ACL,
  type RedisNode,
  RESTRICTED_ACL,
  startCluster,
  startRestricted,
  startSentinel,
} from '../support/redis-topologies.ts';

export const TOPOLOGIES = ['single', 'sentinel', 'cluster'] as const;
export type TopologyName = (typeof TOPOLOGIES)[number];

export interface ChaosRedis {
  env: Env;
  masters(): Promise<RedisNode[]>;
  /** Kills the master of the mirror, or of a queue, after `lose` has run without its writes being replicated. */
  failOver?(of: 'mirror' | 'queue', lose: () => Promise<void>): Promise<void>;
  stop(): Promise<void>;
}

export async function callMasters(redis: ChaosRedis, command: string, ...args: string[]): Promise<any[]> {
  return Promise.all((await redis.masters()).map((master) => master.call(command, ...args)));
}

export async function startTopology(name: TopologyName): Promise<ChaosRedis> {
  if (name === 'single') {
    const { env, node, stop } = await startRestricted(`${RESTRICTED_ACL} ${CHANNELS_ACL} +info`);
    return { env, stop, masters: async () => [node] };
  }
  const cluster = name === 'cluster' ? await startCluster() : undefined;
  const topology = cluster ?? (await startSentinel());
  const redis: ChaosRedis = {
    env: topology.env,
    stop: topology.stop,
    masters: async () => cluster?.masters() ?? [await topology.masterOf('')],
    async failOver(of, lose) {
      // Just after a flush there is no mirror, and any master will do.
      const [mirror] = (await callMasters(redis, 'KEYS', 'longshore:{*}:meta')).flat();
      await topology.failOver((of === 'mirror' && mirror) || '{tally}', lose);
    },
  };
  return redis;
}
