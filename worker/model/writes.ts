// What is kept of a run's writes: a description for people, and what the mirror is expected to show.
import type { ObjectName } from '../sdk/kind.ts';

/** A write as people see it. It holds names and paths, and never a value. */
export interface ShownWrite {
  action: 'create' | 'update' | 'status' | 'delete' | 'event' | 'call';
  /** For an Event, these three name the object that it is about. */
  kind: string;
  namespace?: string | undefined;
  name: string;
  /** The paths that an update changes. */
  fields?: string[] | undefined;
  /** Of a call to a Service, the method and the path without its query. */
  request?: string;
  /** The name of its cluster, if that is another than the run's. */
  cluster?: string | undefined;
  /** It was meant for another cluster, and not sent. */
  withheld?: true;
}

export type ShownCall = ShownWrite & { action: 'call'; namespace: string; request: string };

/** An Event that a run has recorded, or withheld. Its message has no value of a Secret that the run knew. */
export interface ShownEvent {
  type: 'Normal' | 'Warning';
  reason: string;
  message: string;
  regarding: ObjectName;
}

export interface ShownWrites {
  writes: ShownWrite[];
  /** Writes beyond those listed. */
  moreWrites: number;
}

/**
 * A write that the mirror must show before the key's next run may trust it. For a deletion, `version` is the
 * resourceVersion that was deleted.
 */
export type Expectation = [stream: string, version: string, deletedKey?: string];
