// Which watchers and workers are alive. A process has one heartbeat, in the keyspace `fleet`, which stands for all of
// its clusters, so an idle cluster costs none. The heartbeats also carry wake-ups, by which any process asks the
// watchers to sync a cluster soon. Storing one has each watcher with an inbox send its next heartbeat at once. A lost
// wake-up only delays that sync until the periodic one.
import { uniqueToken } from '../../model/token.ts';
import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';

export type ProcessRole = 'watcher' | 'worker';

export interface LiveProcesses {
  watchers: string[];
  workers: string[];
}

/** The ids of the live processes of one role, or undefined while that cannot be told. */
export type LiveIds = readonly string[] | undefined;

export interface HeartbeatRequest {
  role: ProcessRole;
  id: string;
  lifeMs: number;
  hasInbox?: boolean;
  /** The `time` of the last reply. Without it no wake-up is read. */
  since: number | undefined;
  /** Clusters that the watchers should sync, or `EVERY_CLUSTER`. */
  wakeUps: string[];
}

export interface HeartbeatReply extends LiveProcesses {
  /** Changes when Redis may have lost writes. */
  epoch: string;
  time: number;
  /** The process was not counted as alive until now. */
  isNew: boolean;
  /** The epoch is old enough for every live process to have had a heartbeat in it. */
  isComplete: boolean;
  /** When the first of the heartbeats runs out, unless it is renewed. */
  firstEndInMs: number;
  /** Those that others have stored. A worker gets them only while no watcher is alive. */
  wakeUps: string[];
  /** The caller is a watcher that the others can wake, and whose end they would see at once. */
  isSubscribed: boolean;
  /** For a watcher: the live watchers whose inbox has closed. Each was most likely killed, but may be reconnecting. */
  disconnected: string[];
}

export interface StoredCoverage {
  /** The live watchers, and how many of them have published. */
  watchers: number;
  published: number;
  /** Changes when `documents` would. */
  revision: string;
  /** Those of the live watchers, or else the last that were published. Empty if the caller has this revision. */
  documents: string[];
}

const scripts = {
  heartbeat:
    script<[string, number, 0 | 1, 0 | 1, string[], number, string[], 0 | 1, string[]]>(
      'membership/heartbeat',
    ),
  endHeartbeat: script('membership/end-heartbeat'),
  wakeUp: script('membership/wake-up'),
  live: script<string[]>('membership/live'),
  publishCoverage: script('membership/publish-coverage'),
  readCoverage: script<[number, number, string, string[]]>('membership/read-coverage'),
};

/** The form that ../lua/liveness.lua takes. */
export function liveArgument(ids: LiveIds): string {
  return ids ? ` ${ids.join(' ')} ` : '*';
}

function byRole(processes: string[]): LiveProcesses {
  const of = (role: ProcessRole): string[] =>
    processes.filter((entry) => entry.startsWith(role)).map((entry) => entry.slice(role.length + 1));
  return { watchers: of('watcher'), workers: of('worker') };
}

export class Membership {
  constructor(private readonly keyspace: Keyspace) {}

  /** The roles call this and `leave` through their `SyncLoop`. */
  async beat({ role, id, lifeMs, hasInbox, since, wakeUps }: HeartbeatRequest): Promise<HeartbeatReply> {
    const args = [role, id, lifeMs, hasInbox ? 1 : 0, uniqueToken(), since ?? '', wakeUps];
    const [epoch, time, isNew, isComplete, live, firstEndInMs, woken, isSubscribed, disconnected] =
      await scripts.heartbeat(this.keyspace, ...args);
    const flags = { isNew: isNew === 1, isComplete: isComplete === 1, isSubscribed: isSubscribed === 1 };
    return { ...byRole(live), ...flags, epoch, time, firstEndInMs, wakeUps: woken, disconnected };
  }

  async leave(role: ProcessRole, id: string, wakeUps: string[]): Promise<void> {
    await scripts.endHeartbeat(this.keyspace, `${role} ${id}`, wakeUps);
  }

  /** Asks the watchers to sync a cluster soon. */
  async wakeUp(cluster: string): Promise<void> {
    await scripts.wakeUp(this.keyspace, cluster);
  }

  async live(): Promise<LiveProcesses> {
    return byRole(await scripts.live(this.keyspace));
  }

  /** Stores what a watcher follows, and removes what dead ones have left. */
  async publishCoverage(watcher: string, digest: string, json: string): Promise<void> {
    await scripts.publishCoverage(this.keyspace, watcher, digest, json);
  }

  async readCoverage(knownRevision = ''): Promise<StoredCoverage> {
    const [watchers, published, revision, documents] = await scripts.readCoverage(
      this.keyspace,
      knownRevision,
    );
    return { watchers, published, revision, documents };
  }
}
