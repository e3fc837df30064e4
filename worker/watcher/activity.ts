// What a watcher remembers of recent changes, beyond any one reflector and epoch. When Redis has lost its data, every
// cluster is listed at once and every key runs. This memory lets the clusters and objects that are changing go first.
// It decides only the order of work, so nothing is lost if it is missing or wrong.
import type { KubeClient } from '../../infra/kube/types.ts';
import { memoized } from '../../infra/primitives/memoized.ts';
import type { Cluster } from '../model/cluster.ts';

/** A change is recent for at least this long, and at most twice that. Its key may not have run yet. */
const RECENT_MS = 2000;
/** How long a cluster counts as changing after a change, and how long the end of a watch is remembered. */
const REMEMBERED_MS = 60_000;

export class StreamActivity {
  /** The checkpoints before the changes of the last two periods, and when the later period began. */
  private periods = { earlier: '', later: '', beganAt: -Infinity };
  private interruption: { version: string; at: number } | undefined;

  constructor(private readonly cluster: ClusterActivity) {}

  /** Call it before events are committed, with the checkpoint that they follow. */
  noteChange(checkpoint: string): void {
    const now = performance.now();
    this.cluster.changedAt = now;
    const age = now - this.periods.beganAt;
    if (age < RECENT_MS) return;
    const earlier = age < 2 * RECENT_MS ? this.periods.later : checkpoint;
    this.periods = { earlier, later: checkpoint, beganAt: now };
  }

  /** Call it when a reflector ends whose watch was working. */
  noteInterruption(checkpoint: string): void {
    const at = performance.now();
    const { earlier, beganAt } = this.periods;
    this.interruption = { version: at - beganAt < 2 * RECENT_MS ? earlier : checkpoint, at };
  }

  /** If a working watch was interrupted lately, the version after which changes were recent then. It answers once. */
  takeInterruption(): string | undefined {
    const { interruption } = this;
    this.interruption = undefined;
    return interruption && performance.now() - interruption.at < REMEMBERED_MS
      ? interruption.version
      : undefined;
  }
}

class ClusterActivity {
  changedAt = -Infinity;
  private readonly streams = new Map<string, StreamActivity>();

  get isChanging(): boolean {
    return performance.now() - this.changedAt < REMEMBERED_MS;
  }

  stream(id: string): StreamActivity {
    if (!this.streams.has(id)) this.streams.set(id, new StreamActivity(this));
    return this.streams.get(id)!;
  }
}

const byClient = memoized((_: KubeClient) => new ClusterActivity());

/** It is kept with the cluster's client, which lasts as long as the cluster is a member. */
export const activityOf = ({ client }: Cluster): ClusterActivity => byClient(client);
