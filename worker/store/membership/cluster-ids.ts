// Where no hub keeps records of the clusters, the processes agree here on each cluster's id, which names its keyspace.
// The fleet needs the ids before there is a store, so this has a connection of its own.
import { connectRedis, disconnectRedis, whenReady } from '../../../infra/redis/connection.ts';
import type { RedisSettings } from '../../../infra/redis/settings.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import type { ClusterIdDirectory } from '../../model/cluster.ts';
import { FLEET_KEYSPACE, keyspaceOf } from '../keyspace.ts';
import { script } from '../script.ts';

const agree = script<(string | null)[]>('membership/agree-on-ids');

export function openClusterIds(settings: RedisSettings, log: Logger): ClusterIdDirectory {
  const redis = connectRedis(settings, 'store', log);
  const keyspace = keyspaceOf(redis, settings.prefix, FLEET_KEYSPACE);
  return {
    whenConnected: (ms) => whenReady(redis, ms),
    agree: (proposals) =>
      agree(
        keyspace,
        proposals.flatMap(({ aliases, id = '' }) => [aliases.join(' '), id]),
      ),
    close: () => disconnectRedis(redis),
  };
}
