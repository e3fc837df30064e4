// Where no hub keeps records of the clusters, the processes agree here on each cluster's id, which names its keyspace.
// The fleet needs the ids before there is a store, so this has a connection of its own.
import { connectRedis, disconnectRedis, whenReady } from '../../../infra/redis/connection.ts';
import type { RedisSettings } from '../../../infra/redis/settings.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import type { ClusterIdDirectory, IdProposal } from '../../model/cluster.ts';
import { FLEET_KEYSPACE, keyspaceOf } from '../keyspace.ts';
import { script } from '../script.ts';

/** The script also renews the aliases, so it runs this often even if all agree. */
const RENEW_MS = 3_600_000;

const agreeOnIds = script<(string | null)[]>('membership/agree-on-ids');

export function openClusterIds(settings: RedisSettings, log: Logger): ClusterIdDirectory {
  const redis = connectRedis(settings, 'store', log);
  const keyspace = keyspaceOf(redis, settings.prefix, FLEET_KEYSPACE);
  let renewedAt = -Infinity;

  /** One plain read, since a process asks all the time and the answer hardly ever changes. */
  async function areStored(proposals: IdProposal[]): Promise<boolean> {
    const stored = await redis.mget(
      proposals.flatMap(({ aliases }) => aliases.map((alias) => `${keyspace.base}keyspace:${alias}`)),
    );
    return proposals.flatMap(({ aliases, id }) => aliases.map(() => id)).every((id, i) => id === stored[i]);
  }

  async function agree(proposals: IdProposal[]): Promise<(string | null)[]> {
    const now = performance.now();
    if (now - renewedAt < RENEW_MS && (await areStored(proposals))) return proposals.map(({ id }) => id!);
    const ids = await agreeOnIds(
      keyspace,
      proposals.flatMap(({ aliases, id = '' }) => [aliases.join(' '), id]),
    );
    renewedAt = now;
    return ids;
  }

  return { whenConnected: (ms) => whenReady(redis, ms), agree, close: () => disconnectRedis(redis) };
}
