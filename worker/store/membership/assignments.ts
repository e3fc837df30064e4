// How the watchers of one cluster divide its work. An assignment is a job that one watcher does at a time: following a
// stream, or making a controller's resyncs. Each watcher joins the cluster with the assignments that it can do, learns
// who else is there, and acquires those that fall to it. An assignment is free again as soon as its holder has left or
// has no heartbeat. Each acquisition has a new token, which every write of the holder must show, so it is safe to take
// one from a watcher that is in fact alive.
import { uniqueToken } from '../../model/token.ts';
import { RESYNC_ASSIGNMENT } from '../constants.ts';
import type { Keyspace } from '../keyspace.ts';
import { pairs, script } from '../script.ts';
import { liveArgument, type LiveIds } from './membership.ts';

export interface Assignment {
  /** A stream's id, or a `resyncAssignment`. */
  id: string;
  token: string;
  epoch: string;
}

/** The assignments that a watcher can do, each with whether it is fit to. */
export type Abilities = Record<string, boolean>;

export interface JoinRequest {
  abilities: Abilities;
  /** Where the watcher works. Undefined for all namespaces. */
  namespaces?: readonly string[] | undefined;
  watchers: LiveIds;
  /** The controllers whose resyncs it could make, each with the version that it would make them with. */
  resyncs?: { periodMs: number; versions: [controller: string, version: string][] };
}

/** The live watchers of a cluster, and what they hold. */
export interface ClusterWatchers {
  epoch: string;
  watchers: Map<string, Abilities>;
  /** The token of each assignment that a live watcher holds. */
  holders: Map<string, string>;
  /** What this call did that the other watchers should hear of. */
  change: 'joined' | 'updated' | undefined;
  /** When the next periodic resync falls due. */
  resyncInMs: number;
  /** The controllers that are due for a resync, each with the number of the last one requested. */
  resyncs: Map<string, string>;
  isOverQuota: boolean;
}

const scripts = {
  join: script<[string, string[], string[], 'joined' | 'updated' | '', number, string[], 0 | 1]>(
    'membership/join',
  ),
  leave: script('membership/leave'),
  acquire: script<string | null>('membership/acquire'),
  release: script('membership/release'),
};

/** The id of the assignment to make a controller's resyncs. */
export const resyncAssignment = (controller: string): string => RESYNC_ASSIGNMENT + controller;

/** The watcher that an assignment's token was made for. */
export const holderOf = (token: string): string => token.split('/')[0]!;

export class Assignments {
  constructor(private readonly keyspace: Keyspace) {}

  /**
   * Adds or renews a watcher's entry, removes those of dead watchers, and begins an epoch if there is none. It retires
   * the streams that none of the watchers can follow. A watcher calls it in each sync of the cluster.
   */
  async join(watcher: string, request: JoinRequest): Promise<ClusterWatchers> {
    const { abilities, namespaces, resyncs } = request;
    const entry = `${namespaces ? `${namespaces.join()},` : '*'} ${JSON.stringify(abilities)}`;
    const [epoch, live, held, change, resyncInMs, due, overQuota] = await scripts.join(
      this.keyspace,
      [watcher, entry, uniqueToken(), liveArgument(request.watchers)],
      resyncs?.periodMs ?? 0,
      resyncs?.versions.flat() ?? [],
    );
    const watchers = new Map(pairs(live).map(([id, json]) => [id, JSON.parse(json) as Abilities]));
    return {
      epoch,
      watchers,
      holders: new Map(pairs(held).filter(([, token]) => watchers.has(holderOf(token)))),
      change: change || undefined,
      resyncInMs,
      resyncs: new Map(pairs(due)),
      isOverQuota: overQuota === 1,
    };
  }

  /** Frees every assignment of a watcher at once. */
  async leave(watcher: string): Promise<void> {
    await scripts.leave(this.keyspace, watcher);
  }

  /** Takes an assignment that no live watcher holds, or that is still held under the token `replaced`. */
  async acquire(watcher: string, id: string, replaced = ''): Promise<Assignment | undefined> {
    const token = `${watcher}/${uniqueToken()}`;
    const epoch = await scripts.acquire(this.keyspace, id, token, replaced);
    return epoch ? { id, token, epoch } : undefined;
  }

  /** The token of each assignment that is held. */
  holders(): Promise<Record<string, string>> {
    return this.keyspace.redis.hgetall(`${this.keyspace.base}holders`);
  }

  async release({ id, token }: Assignment): Promise<void> {
    await scripts.release(this.keyspace, id, token);
  }
}
