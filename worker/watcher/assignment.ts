import { digest } from '../../infra/primitives/digest.ts';
import type { Abilities } from '../store/membership/assignments.ts';

/**
 * The watcher that should hold a duty: among those that know it, a fit one if there is any, picked by rendezvous
 * hashing. Every watcher reaches the same answer, and one that joins or leaves moves only its own share.
 */
export function assignee(
  duty: string,
  cluster: string,
  watchers: Map<string, Abilities>,
): string | undefined {
  const able = [...watchers].filter(([, abilities]) => duty in abilities);
  if (able.length <= 1) return able[0]?.[0];
  const ranked = able.map(([watcher, abilities]) => ({
    watcher,
    rank: `${Number(abilities[duty])}${digest([watcher, cluster, duty])}`,
  }));
  return ranked.reduce((best, next) => (next.rank > best.rank ? next : best)).watcher;
}
