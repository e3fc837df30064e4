import type { Keyspace } from '../keyspace.ts';
import { pairs, script } from '../script.ts';
import type { QueueName, Ticket } from '../workqueue/scheduling.ts';
import { type Living, livingArgument } from './board.ts';

/** Says that a cluster has data in Redis, and that watchers with a certain view of the fleet want it. */
export interface Claim {
  view: string;
  cluster: string;
  /** When it was last renewed, by Redis's clock. */
  at: number;
  ageMs: number;
}

const nameOf = (view: string, cluster: string): string => `${encodeURIComponent(view)} ${cluster}`;

const renew = script<[number, string[]]>('membership/renew-claims');

/** Claims clusters, and resolves to the older claims on the board. */
export async function renewClaims(board: Keyspace, view: string, clusters: string[]): Promise<Claim[]> {
  const [now, older] = await renew(
    board,
    clusters.map((cluster) => nameOf(view, cluster)),
  );
  return pairs(older).map(([name, at]) => {
    const space = name.indexOf(' ');
    const [theirs, cluster] = [decodeURIComponent(name.slice(0, space)), name.slice(space + 1)];
    return { view: theirs, cluster, at: Number(at), ageMs: now - Number(at) };
  });
}

const withdraw = script<null>('membership/withdraw-claims');

/** Leaves a claim that has been renewed since it was read. */
export async function withdrawClaims(board: Keyspace, claims: Claim[]): Promise<void> {
  await withdraw(
    board,
    claims.flatMap(({ view, cluster, at }) => [nameOf(view, cluster), String(at)]),
  );
}

const retire = script<0 | 1>('membership/begin-erase');

// As a script it reaches the right node of a Redis Cluster.
const findKeys = script<[string, string[]]>('membership/find-keys');

const erase = script<[string, QueueName, string][] | null>('membership/erase');

/**
 * Removes every key of a cluster, and resolves to the tickets that were out. It does nothing, and resolves to
 * undefined, if another watcher works there. The marker goes first, after which only a watcher can add a key. The
 * rest goes in one step, so a cluster that comes back meanwhile finds all of its old epoch or none.
 */
export async function eraseCluster(
  shard: Keyspace,
  watcher: string,
  watchers: Living,
): Promise<Pick<Ticket, 'controller' | 'queue' | 'ticket'>[] | undefined> {
  if (!(await retire(shard, watcher, livingArgument(watchers)))) return undefined;
  const pattern = `${shard.base.replace(/[\\*?[\]]/g, '\\$&')}*`;
  const keys = new Set<string>();
  let cursor = '0';
  do {
    const [next, found] = await findKeys(shard, cursor, pattern);
    for (const key of found) keys.add(key);
    cursor = next;
  } while (cursor !== '0');
  const tickets = await erase(shard, [...keys]);
  return tickets?.map(([controller, queue, ticket]) => ({ controller, queue, ticket }));
}
