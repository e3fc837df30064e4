// The writing end of one stream's mirror. Every write is fenced by the token of the stream's assignment, so a watcher
// that has lost the stream changes nothing, and gets a `SupersededError`.
import { uniqueToken } from '../../model/token.ts';
import type { TicketReply, TicketSender } from '../jobs.ts';
import type { Keyspace } from '../keyspace.ts';
import type { Assignment } from '../membership/assignments.ts';
import { script } from '../script.ts';

/** One object's new state. An index entry is an `indexPrefix`, followed by the key. */
export interface MirrorEntry {
  key: string;
  /** Empty for a deletion. */
  json: string;
  /** Index entries to remove. */
  unindexed: string[];
  /** Index entries to add. */
  indexed: string[];
}

/** A key to enqueue because of a change. */
export interface Trigger {
  controller: string;
  key: string;
  cause: string;
  /** The `versionId` of each event behind it, by which a run's own writes are ignored. A relist or deletion has none. */
  versions?: string[] | undefined;
}

export interface MirrorCommit {
  entries: MirrorEntry[];
  triggers: Trigger[];
  /** Controllers whose mappers have yet to see these changes. */
  unmapped: string[];
  /** Where a watch resumes after this commit. A page of a list has none. */
  checkpoint?: string | undefined;
  /** The mirror does not grow by it, so a Redis that is out of memory takes it too. */
  shrinks?: boolean;
  /** The sum of its entries' `growthOf`. */
  growth?: number;
}

/** How far commits may grow a cluster. */
export interface Allowance {
  /** Undefined for no limit. */
  readonly limits: { bytes: number; keys: number } | undefined;
  /** Raises the limits to make room for this much, or throws. */
  grow(by: { bytes: number; keys: number }): Promise<void>;
}

export interface StreamSchema {
  /** A digest of what is dropped and indexed. A mirror of another shape is rebuilt. */
  shape: string;
  indexes: string[];
  /** The version of each controller that uses the stream. */
  controllers: Record<string, string>;
}

/** Where a stream's last holder stopped. */
interface OpenedStream {
  synced: boolean;
  /** A list is unfinished. */
  listing: boolean;
  msSinceList: number;
  hasProblem: boolean;
}

/** Lua can pass only a few thousand arguments to one command. */
const KEYS_PER_NOTE = 1000;
/** About what Redis spends on an entry of a hash or a sorted set, beside its text. */
const ENTRY_BYTES = 80;
/** No real object has a longer key. */
const LONGEST_USUAL_KEY = 1024;

const bytesOfEntry = (text: string): number => Buffer.byteLength(text) + ENTRY_BYTES;
const bytesOfEntries = (texts: string[]): number => texts.reduce((sum, text) => sum + bytesOfEntry(text), 0);

/**
 * The bytes of Redis that the mirror gains by an entry, given the sizes of the object's JSON after and before it. A very
 * long key stays counted after a deletion: it lives on in the lanes, whose sampled size would miss a few such keys.
 */
export function growthOf({ key, indexed, unindexed }: MirrorEntry, gained: number, lost: number): number {
  const isFreed = lost > 0 && (gained > 0 || key.length <= LONGEST_USUAL_KEY);
  const keyBytes = 2 * bytesOfEntry(key) * (Number(gained > 0) - Number(isFreed));
  return gained - lost + keyBytes + bytesOfEntries(indexed) - bytesOfEntries(unindexed);
}

const scripts = {
  open: script<[string, 0 | 1, 0 | 1, number, string, 0 | 1]>('mirror/open'),
  serve: script('mirror/serve'),
  stored: script<string[]>('mirror/stored'),
  hasText: script<0 | 1>('mirror/has-text'),
  commit: script<TicketReply[] | null>('mirror/commit'),
  list: script<string[] | null>('mirror/list'),
  reportProblem: script('mirror/report-problem'),
};

/** The four lists of commit.lua. Of several changes to one object or index entry, only the last is in them. */
function netChanges(entries: MirrorEntry[]): string[][] {
  const objects = new Map<string, string>();
  const index = new Map<string, boolean>();
  for (const { key, json, unindexed, indexed } of entries) {
    objects.set(key, json);
    for (const entry of unindexed) index.set(entry, false);
    for (const entry of indexed) index.set(entry, true);
  }
  const [deleted, stored, unindexed, indexed]: [string[], string[], string[], string[]] = [[], [], [], []];
  objects.forEach((json, key) => (json === '' ? deleted.push(key) : stored.push(key, json)));
  index.forEach((isIndexed, entry) => (isIndexed ? indexed : unindexed).push(entry));
  return [deleted, stored, unindexed, indexed];
}

export class MirrorWriter {
  /** Where the watch resumes. */
  checkpoint = '';
  /** As `lastChangeOf` gives it. The next commit stores it. */
  lastChange = '';
  /** The arguments that ../lua/stream-writer.lua checks. */
  private readonly fence: [stream: string, token: string];

  constructor(
    private readonly keyspace: Keyspace,
    private readonly tickets: TicketSender,
    { id, token }: Assignment,
    private readonly allowance?: Allowance,
  ) {
    this.fence = [id, token];
  }

  /** Picks up where the last holder stopped. A mirror that is not synced starts empty. */
  async open(schema: StreamSchema): Promise<OpenedStream> {
    const args = [schema.shape, ` ${schema.indexes.join(' ')} `, JSON.stringify(schema.controllers)];
    const reply = await scripts.open(this.keyspace, this.fence, args);
    const [checkpoint, synced, listing, msSinceList, lastChange, hasProblem] = reply;
    [this.checkpoint, this.lastChange] = [checkpoint, lastChange];
    return { synced: synced === 1, listing: listing === 1, msSinceList, hasProblem: hasProblem === 1 };
  }

  /** Changes the controllers of a mirror that is open, and requests the resyncs that this calls for. */
  async serve(controllers: StreamSchema['controllers']): Promise<void> {
    await scripts.serve(this.keyspace, this.fence, JSON.stringify(controllers));
  }

  /**
   * What is stored now, or `''`, for as many of the first keys as fit in a batch. It is safe to build a commit on,
   * since only the holder writes and the commit is fenced.
   */
  async stored(keys: string[]): Promise<string[]> {
    return keys.length === 0 ? [] : scripts.stored(this.keyspace, this.fence[0], keys);
  }

  /** Whether the object stored under `key` has this UID. The object stays in Redis, since it may be large. */
  async has(key: string, uid: string | undefined): Promise<boolean> {
    const text = uid ? `"uid":${JSON.stringify(uid)}` : '';
    return (await scripts.hasText(this.keyspace, this.fence[0], key, text)) === 1;
  }

  /** Changes the mirror, moves the checkpoint and enqueues the keys, all or nothing. Resolves to the commit's id. */
  async commit(changes: MirrorCommit): Promise<string> {
    const { entries, triggers, unmapped, shrinks, growth = 0, checkpoint = this.checkpoint } = changes;
    const keyBytes = triggers.reduce((sum, { key, cause }) => sum + 2 * bytesOfEntry(key) + cause.length, 0);
    const head = [this.checkpoint, checkpoint, this.lastChange, shrinks ? '1' : ''];
    head.push(`${growth}`, `${keyBytes}`, `${triggers.length}`);
    const args: string[] = [];
    for (const list of netChanges(entries)) {
      args.push(String(list.length));
      // One object can have more index entries than a call can have arguments.
      for (const text of list) args.push(text);
    }
    args.push(String(triggers.length));
    for (const { controller, key, cause, versions = [] } of triggers) {
      args.push(controller, key, cause, versions.join(' '));
    }
    const id = uniqueToken();
    const send = (): Promise<TicketReply[] | null> => {
      const { bytes = '', keys = '' } = this.allowance?.limits ?? {};
      return scripts.commit(this.keyspace, this.fence, id, head, bytes, keys, args, unmapped);
    };
    let tickets: TicketReply[] | null;
    while (!(tickets = await send())) {
      await this.allowance!.grow({ bytes: Math.max(growth + keyBytes, 0), keys: triggers.length });
    }
    this.tickets.send(tickets);
    this.checkpoint = checkpoint;
    return id;
  }

  /** Notes that a list has begun. Should the stream change hands before `finishList`, its next holder lists again. */
  async beginList(): Promise<void> {
    await scripts.list(this.keyspace, this.fence, 'begin');
  }

  async noteListed(keys: string[]): Promise<void> {
    for (let at = 0; at < keys.length; at += KEYS_PER_NOTE) {
      await scripts.list(this.keyspace, this.fence, 'saw', keys.slice(at, at + KEYS_PER_NOTE));
    }
  }

  /** Pages through the stored keys that the list did not have. */
  async *unlisted(): AsyncGenerator<string[]> {
    let after = '';
    do {
      const [last, ...keys] = (await scripts.list(this.keyspace, this.fence, 'unseen', after))!;
      if (keys.length > 0) yield keys;
      after = last!;
    } while (after);
  }

  /** Makes the mirror synced, and ends its problem. The first list of an epoch requests a resync of each controller. */
  async finishList(checkpoint: string): Promise<void> {
    await scripts.list(this.keyspace, this.fence, 'finish', checkpoint);
    [this.checkpoint, this.lastChange] = [checkpoint, ''];
  }

  /** Says why the stream is stuck, or with `''` that it no longer is. */
  async reportProblem(problem: string, refused = false): Promise<void> {
    await scripts.reportProblem(this.keyspace, this.fence, problem, Number(refused));
  }
}
