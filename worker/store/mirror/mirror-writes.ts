import type { Keyspace } from '../keyspace.ts';
import type { Duty } from '../membership/duties.ts';
import { script } from '../script.ts';
import { type OfferReply, parseOffers, type Ticket, uniqueToken } from '../workqueue/scheduling.ts';

/** One object's new state. Index members are those of `indexPrefix`, followed by the key. */
export interface Entry {
  key: string;
  /** Empty for a deletion. */
  json: string;
  unfile: string[];
  file: string[];
}

/** A key that changes run. */
export interface Trigger {
  controller: string;
  key: string;
  cause: string;
  /** One word for each write behind it, if all are known, by which a run's own are told apart. */
  versions?: string[] | undefined;
}

export interface Commit {
  entries: Entry[];
  triggers: Trigger[];
  /** Controllers whose mappers have yet to see these changes. */
  unmapped: string[];
  /** Where a watch resumes after this commit. A page of a list has none. */
  checkpoint?: string | undefined;
  /** The mirror does not grow by it, so a Redis that is out of memory takes it too. */
  shrinks?: boolean;
}

export interface StreamSetup {
  /** A digest of what is dropped and indexed. A mirror of another shape is rebuilt. */
  shape: string;
  indexes: string[];
  /** The version of each controller that uses the stream. */
  controllers: Record<string, string>;
}

const openStream = script<[string, 0 | 1, 0 | 1, number]>('mirror/open');

const stored = script<string[]>('mirror/stored');

const hasUid = script<0 | 1>('mirror/has-text');

const commit = script<OfferReply[]>('mirror/commit');

const list = script<string[] | null>('mirror/list');

const report = script<null>('mirror/report-problem');

/** The mirror of one stream, for the watcher that holds it. Every write is fenced by the duty's token. */
export class MirrorWriter {
  /** Where the watch resumes. */
  checkpoint = '';
  private readonly shard: Keyspace;
  private readonly duty: Duty;

  constructor(shard: Keyspace, duty: Duty) {
    this.shard = shard;
    this.duty = duty;
  }

  /** Picks up where the last holder stopped. A mirror that is not synced starts empty. */
  async open(setup: StreamSetup): Promise<{ synced: boolean; listing: boolean; msSinceList: number }> {
    const [checkpoint, synced, listing, msSinceList] = await openStream(
      this.shard,
      this.fence(),
      setup.shape,
      ` ${setup.indexes.join(' ')} `,
      JSON.stringify(setup.controllers),
    );
    this.checkpoint = checkpoint;
    return { synced: synced === 1, listing: listing === 1, msSinceList };
  }

  /**
   * What is stored now, or `''`, for as many of the first keys as fit in a batch. Safe to build a commit on, since
   * only the holder writes and the commit is fenced.
   */
  async stored(keys: string[]): Promise<string[]> {
    return keys.length === 0 ? [] : stored(this.shard, this.duty.id, keys);
  }

  /** Whether the object stored under `key` has this UID. The object stays in Redis, since it may be large. */
  async has(key: string, uid: string | undefined): Promise<boolean> {
    return (await hasUid(this.shard, this.duty.id, key, uid ? `"uid":${JSON.stringify(uid)}` : '')) === 1;
  }

  /** Changes the mirror, moves the checkpoint and marks the keys, all or nothing. `batch` names this commit. */
  async commit(changes: Commit): Promise<{ offers: Ticket[]; batch: string }> {
    const { entries, triggers, unmapped, shrinks, checkpoint = this.checkpoint } = changes;
    const fence = [uniqueToken(), ...this.fence()];
    const args = [this.checkpoint, checkpoint, shrinks ? '1' : '', String(entries.length)];
    for (const { key, json, unfile, file } of entries) {
      args.push(key, json);
      for (const members of [unfile, file]) {
        args.push(String(members.length));
        // One object can have more index entries than a call can have arguments.
        for (const member of members) args.push(member);
      }
    }
    args.push(String(triggers.length));
    for (const { controller, key, cause, versions = [] } of triggers)
      args.push(controller, key, cause, versions.join(' '));
    args.push(...unmapped);
    const offers = parseOffers(await commit(this.shard, fence, args));
    this.checkpoint = checkpoint;
    return { offers, batch: fence[0]! };
  }

  async beginList(): Promise<void> {
    await list(this.shard, this.fence(), 'begin');
  }

  async noteListed(keys: string[]): Promise<void> {
    for (let at = 0; at < keys.length; at += 1000) {
      await list(this.shard, this.fence(), 'saw', keys.slice(at, at + 1000));
    }
  }

  /** Pages through the stored keys that the list did not have. */
  async *unlisted(): AsyncGenerator<string[]> {
    let after = '';
    do {
      const [last, ...keys] = (await list(this.shard, this.fence(), 'unseen', after))!;
      if (keys.length > 0) yield keys;
      after = last!;
    } while (after);
  }

  /** Marks the mirror complete, and ends its problem. The first list of an epoch asks for a resync of every controller that uses it. */
  async finishList(checkpoint: string): Promise<void> {
    await list(this.shard, this.fence(), 'finish', checkpoint);
    this.checkpoint = checkpoint;
  }

  /** Says why the stream is stuck, or with `''` that it no longer is. */
  async reportProblem(problem: string, refused = false): Promise<void> {
    await report(this.shard, this.fence(), problem, Number(refused));
  }

  private fence(): string[] {
    return [this.duty.id, this.duty.token];
  }
}
