// The mirror of one cluster: its watched objects in Redis, which is to the pool what an informer's cache is to one
// process. Each stream (a kind, in one namespace or all) is written by one watcher, through a `MirrorWriter`.
//
// A mirror that is incomplete or that nobody follows never reads as the truth: a read throws instead. ../lua/synced.lua
// has the rule. Every read also names its epoch, so a run that began before Redis lost data reads nothing after it.
import type { Stored } from '../../../infra/kube/types.ts';
import { decodeJson } from '../../../infra/primitives/json.ts';
import { RedisUnreachableError } from '../../../infra/redis/outage-log.ts';
import { streamId } from '../../model/catalog.ts';
import type { Cluster } from '../../model/cluster.ts';
import { keyText } from '../../model/key.ts';
import { matchesQuery, type ObjectSource } from '../../model/object-source.ts';
import type { Expectation } from '../../model/writes.ts';
import { NotSyncedError } from '../../sdk/errors.ts';
import type { Kind } from '../../sdk/kind.ts';
import type { TicketSender } from '../jobs.ts';
import type { Keyspace } from '../keyspace.ts';
import type { Assignment } from '../membership/assignments.ts';
import { pairs, script, SupersededError } from '../script.ts';
import { type Allowance, MirrorWriter } from './mirror-writer.ts';
import { ReadWindow } from './read-window.ts';

/** The mirror cannot answer. The message says why. */
export class UnsyncedError extends Error {}

export interface StreamState {
  /** Complete in the current epoch, and followed. */
  synced: boolean;
  /** Why its watcher cannot list or watch. */
  problem: string;
  /** The problem is that the API server forbids it, or does not serve the kind. */
  refused: boolean;
  /** A relist is under way, or changes wait for a mapper. */
  busy: boolean;
}

export interface MirrorScan {
  stream: string;
  namespace?: string;
  /** What the names begin with. It needs `namespace`. */
  namePrefix?: string;
  index?: { name: string; value: string };
  /** Leaves each entry's `json` empty. */
  keysOnly?: boolean;
}

const scripts = {
  read: script<string | string[]>('mirror/read'),
  find: script<[after: string, replies: (string[] | string)[]]>('mirror/find'),
  contains: script<-1 | 0 | 1>('mirror/contains'),
  states: script<string[]>('mirror/states'),
  meets: script<0 | 1>('mirror/meets'),
  epoch: script<string>('mirror/epoch'),
  identify: script<0 | 1>('mirror/identify'),
};

/** What stands before an object's key in an index entry. Quoting keeps one value from being the start of another. */
export function indexPrefix(index: string, value: string): string {
  return `${index}=${JSON.stringify(value)}`;
}

export class Mirror {
  private readonly window = new ReadWindow();

  constructor(
    private readonly keyspace: Keyspace,
    private readonly tickets: TicketSender,
    private readonly scope: Pick<Cluster, 'namespaces'>,
  ) {}

  /** For the watcher that holds a stream's assignment. */
  writer(assignment: Assignment, allowance?: Allowance): MirrorWriter {
    return new MirrorWriter(this.keyspace, this.tickets, assignment, allowance);
  }

  /** The objects as a function reads them in one epoch. A read that the mirror cannot answer throws `NotSyncedError`. */
  source(epoch: string): ObjectSource {
    return {
      get: async (kind, key) => {
        try {
          const json = await this.get(epoch, streamId(this.scope, kind, key.namespace), keyText(key));
          return json === undefined ? undefined : (decodeJson(json) as Stored);
        } catch (error) {
          throw this.explain(error, kind, key.namespace);
        }
      },
      list: async ({ kind, namespace, selector, byIndex }) => {
        const stream = streamId(this.scope, kind, namespace);
        const index = byIndex && { name: byIndex.index.name, value: byIndex.value };
        const found: Stored[] = [];
        try {
          for await (const page of this.scan(epoch, { stream, namespace, index })) {
            const objects = page.map(({ json }) => decodeJson(json) as Stored);
            found.push(...objects.filter((object) => matchesQuery({ kind, namespace, selector }, object)));
          }
        } catch (error) {
          throw this.explain(error, kind, namespace);
        }
        return found;
      },
    };
  }

  /** An object's JSON. Like `scan`, it throws `UnsyncedError`, or `SupersededError` if the epoch has ended. */
  async get(epoch: string, stream: string, key: string): Promise<string | undefined> {
    return (await this.read(epoch, stream, 'get', key))[0];
  }

  /** Pages through a stream in key order. A page is bounded in objects and in bytes. */
  async *scan(
    epoch: string,
    { stream, namespace, namePrefix = '', index, keysOnly }: MirrorScan,
  ): AsyncGenerator<{ key: string; json: string }[]> {
    const args = [
      keysOnly ? 'keys' : 'objects',
      index?.name ?? '',
      index ? indexPrefix(index.name, index.value) : '',
      namespace === undefined ? '' : `${namespace}/${namePrefix}`,
    ];
    let after = '';
    do {
      const [last, ...found] = await this.read(epoch, stream, ...args, after);
      yield pairs(found).map(([key, json]) => ({ key, json }));
      after = last!;
    } while (after);
  }

  /**
   * Pages through the keys that may contain a text in lower case, with a bounded script for each page. Lua knows only
   * the cases of ASCII, so the rest of the text is for the caller to match. `unsynced` says why a stream is passed over.
   */
  async *find<Stream extends { id: string }>(
    streams: Stream[],
    text: string,
  ): AsyncGenerator<{ stream: Stream; keys: string[]; unsynced?: string }> {
    const [ascii = ''] = text.split(/\P{ASCII}/u).sort((a, b) => b.length - a.length);
    for (let [left, after] = [streams, '']; left.length > 0;) {
      const [last, replies] = await scripts.find(
        this.keyspace,
        ascii,
        after,
        left.map(({ id }) => id),
      );
      for (const [i, reply] of replies.entries())
        yield {
          stream: left[i]!,
          ...(typeof reply === 'string' ? { keys: [], unsynced: reply } : { keys: reply }),
        };
      [left, after] = [left.slice(replies.length - Number(last !== '')), last];
    }
  }

  /** Whether the mirror has an object, without reading it. Undefined while its stream is not synced. */
  async contains(stream: string, key: string): Promise<boolean | undefined> {
    const found = await scripts.contains(this.keyspace, stream, key);
    return found < 0 ? undefined : found === 1;
  }

  async meets(expectations: Expectation[]): Promise<boolean> {
    return (await scripts.meets(this.keyspace, JSON.stringify(expectations))) === 1;
  }

  async states(streams: string[]): Promise<StreamState[]> {
    return (await scripts.states(this.keyspace, streams)).map((json) => JSON.parse(json) as StreamState);
  }

  /** The cluster's current epoch, or `''` if there is none. */
  epoch(): Promise<string> {
    return scripts.epoch(this.keyspace, '');
  }

  /** Discards what is known of the cluster: every stream relists and every key runs. */
  async endEpoch(epoch: string): Promise<void> {
    await scripts.epoch(this.keyspace, epoch);
  }

  /** Notes which cluster this is the mirror of. If it was of another, it ends the epoch and resolves to false. */
  async identify(epoch: string, uid: string): Promise<boolean> {
    return (await scripts.identify(this.keyspace, epoch, uid)) === 1;
  }

  private async read(...args: string[]): Promise<string[]> {
    const reply = await this.window.run(() => scripts.read(this.keyspace, args));
    if (typeof reply === 'string') throw new UnsyncedError(reply);
    return reply;
  }

  private explain(error: unknown, kind: Kind, namespace: string | undefined): unknown {
    if (error instanceof RedisUnreachableError) return new NotSyncedError(error.message);
    if (!(error instanceof UnsyncedError || error instanceof SupersededError)) return error;
    const where = namespace && this.scope.namespaces ? ` in ${namespace}` : '';
    return new NotSyncedError(`The mirror of ${kind.plural}${where} is not synced: ${error.message}`);
  }
}
