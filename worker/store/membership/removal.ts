// Removes the data of clusters that have left the fleet. Watchers keep reserving the clusters that they have, so a
// reservation without a member shows a removal even if no watcher was running when it happened.
import { escapePattern, type Keyspace, keyspaceOf } from '../keyspace.ts';
import { TenantQuotas } from '../quota/quota.ts';
import { pairs, script } from '../script.ts';
import { liveArgument, type LiveIds } from './membership.ts';

/** Says that a cluster has data in Redis, and that watchers with a certain view of the fleet want it. */
export interface ClusterReservation {
  view: string;
  cluster: string;
  /** When it was last renewed, by Redis's clock. */
  at: number;
  ageMs: number;
}

const scripts = {
  renewReservations: script<[number, string[]]>('membership/renew-reservations'),
  withdrawReservations: script('membership/withdraw-reservations'),
  beginErase: script<0 | 1>('membership/begin-erase'),
  findKeys: script<[string, string[]]>('membership/find-keys'),
  erase: script<0 | 1>('membership/erase'),
};

const reservationText = (view: string, cluster: string): string => `${encodeURIComponent(view)} ${cluster}`;

export class ClusterRemoval {
  constructor(
    private readonly fleet: Keyspace,
    private readonly prefix: string,
  ) {}

  /** Reserves clusters, and resolves to all the older reservations. */
  async renewReservations(view: string, clusters: string[]): Promise<ClusterReservation[]> {
    const reservations = clusters.map((cluster) => reservationText(view, cluster));
    const [now, older] = await scripts.renewReservations(this.fleet, reservations);
    return pairs(older).map(([text, at]) => {
      const space = text.indexOf(' ');
      const [theirs, cluster] = [decodeURIComponent(text.slice(0, space)), text.slice(space + 1)];
      return { view: theirs, cluster, at: Number(at), ageMs: now - Number(at) };
    });
  }

  /** A reservation that has been renewed since it was read stays. */
  async withdrawReservations(reservations: ClusterReservation[]): Promise<void> {
    const args = reservations.flatMap(({ view, cluster, at }) => [
      reservationText(view, cluster),
      String(at),
    ]);
    await scripts.withdrawReservations(this.fleet, args);
  }

  /**
   * Removes every Redis key of a cluster. It resolves to false, and leaves the data, if
   * another watcher works there. A cluster that comes back meanwhile finds all of its old data or none.
   */
  async erase(cluster: string, watcher: string, watchers: LiveIds): Promise<boolean> {
    const keyspace = keyspaceOf(this.fleet.redis, this.prefix, cluster);
    if (!(await scripts.beginErase(keyspace, watcher, liveArgument(watchers)))) return false;
    const keys = new Set<string>();
    let cursor = '0';
    do {
      const [next, found] = await scripts.findKeys(keyspace, cursor, `${escapePattern(keyspace.base)}*`);
      for (const key of found) keys.add(key);
      cursor = next;
    } while (cursor !== '0');
    if (!(await scripts.erase(keyspace, [...keys]))) return false;
    await new TenantQuotas(this.fleet).release(cluster);
    return true;
  }
}
