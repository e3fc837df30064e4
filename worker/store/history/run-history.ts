import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';
import type { Failure } from '../workqueue/key-runs.ts';

/** A write as people see it. It holds names and paths, and never a value. */
export interface ShownWrite {
  action: 'create' | 'update' | 'status' | 'delete' | 'event';
  /** For an Event, these three name the object that it is about. */
  kind: string;
  namespace?: string | undefined;
  name: string;
  /** The paths that an update changes. */
  fields?: string[] | undefined;
  /** The name of its cluster, if that is another than the run's. */
  cluster?: string | undefined;
  /** It was meant for another cluster, and not sent. */
  withheld?: true;
}

export interface ShownWrites {
  writes: ShownWrite[];
  /** Writes beyond those listed. */
  moreWrites: number;
}

export interface RunRecord extends ShownWrites {
  /** In words. Of several causes that came together, the first. */
  trigger: string;
  worker: string;
  waitedMs: number;
  durationMs: number;
  result: string;
  error?: string | undefined;
  /** Its writes were shown and not sent. */
  observed: boolean;
}

export interface Run extends RunRecord {
  /** In epoch milliseconds, by Redis's clock. */
  startedAt: number;
  /** How many runs just like it came straight before it, and are not listed. */
  repeats: number;
}

export interface HistoryEntry {
  record: RunRecord;
  sort: 'failed' | 'changed' | 'repaired' | 'routine';
  /** One word. A run replaces the one before it if both have the same. */
  likeness?: string | undefined;
}

export interface KeyHistory {
  state: 'idle' | 'pending' | 'queued' | 'running' | 'delayed';
  /** When a delay ends, in epoch milliseconds. */
  nextRunAt: number | undefined;
  failure: Failure | undefined;
  /** Newest first. */
  runs: Run[];
}

const read = script<[string, string, string, string]>('history/read-runs');

function parseRun(line: string): Run {
  const [head, endedAt, repeats] = /^(\d+) \S+ (\d+) /.exec(line)!;
  const record = JSON.parse(line.slice(head.length)) as RunRecord;
  return { ...record, startedAt: Math.round(Number(endedAt) - record.durationMs), repeats: Number(repeats) };
}

/** Where a key stands, and its recent runs. */
export async function readRuns(shard: Keyspace, controller: string, key: string): Promise<KeyHistory> {
  const [phase, dueAt, failure, lines] = await read(shard, controller, key);
  return {
    state: phase === 'fresh' || phase === 'backlog' ? 'pending' : (phase as KeyHistory['state']),
    nextRunAt: dueAt ? Number(dueAt) : undefined,
    failure: failure ? (JSON.parse(failure) as Failure) : undefined,
    runs: lines.split('\n').slice(0, -1).map(parseRun),
  };
}
