import type { KubeClient } from '../../infra/kube/types.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { streamsOf } from '../model/catalog.ts';
import { displayKey } from '../model/key.ts';
import type { Runtime } from '../model/runtime.ts';
import { readHealth } from '../store/health.ts';
import { openStore, type Store, type StoredCluster } from '../store/store.ts';
import { differences, garbageIn, liveCensus, mirrorCensus, type StreamCensus } from './census.ts';

const DEFAULT_TIMEOUT_MS = 20_000;
const POLL_MS = 20;
const MOST_LISTED = 20;

/** How `settled` waits. */
export interface SettleOptions {
  /** Milliseconds after which it throws. Default: 20,000. */
  timeout?: number;
  /** Counts a key that waits to be retried as settled, for a test of a failure. Default: false. */
  allowRetries?: boolean;
}

/** A key whose last run threw. */
export interface FailingKey {
  controller: string;
  /** `namespace/name`, or `name` for a cluster-scoped object. */
  key: string;
  message: string;
  /** Failures in a row. */
  count: number;
  /** False after a `TerminalError`. */
  retrying: boolean;
}

export function describeFailure({ controller, key, count, message }: FailingKey): string {
  return `${controller} ${key} failed ${count === 1 ? 'once' : `${count} times`}: ${message}`;
}

/** Tells when the controllers have nothing left to do in one cluster: the home cluster, unless `member` names another. */
export class Settler {
  private readonly store: Store;
  private readonly member: string | undefined;

  constructor(
    runtime: Runtime,
    private readonly admin: KubeClient,
    private readonly unready: () => string | undefined,
    member?: string,
  ) {
    this.store = openStore(runtime);
    this.member = member;
  }

  private get cluster(): StoredCluster {
    const { clusters } = this.store;
    const cluster = this.member
      ? this.store.cluster(this.member)
      : (clusters.find(({ isHub }) => isHub) ?? clusters[0]);
    if (!cluster) throw new Error(`${this.member ?? 'The cluster'} is not in the fleet`);
    return cluster;
  }

  private get controllers(): string[] {
    return this.cluster.controllers.map(({ controller }) => controller.name);
  }

  async settled(signal: AbortSignal, options: SettleOptions = {}): Promise<void> {
    const { timeout = DEFAULT_TIMEOUT_MS, allowRetries = false } = options;
    if (!(timeout >= 0)) throw new TypeError(`timeout must be milliseconds, not ${String(timeout)}`);
    const deadline = performance.now() + timeout;
    for (;;) {
      signal.throwIfAborted();
      const obstacles = await this.obstacles(allowRetries).catch((error: unknown) => [messageOf(error)]);
      if (obstacles.length === 0) return;
      if (performance.now() > deadline && !signal.aborted) {
        const lines = obstacles.slice(0, MOST_LISTED);
        if (obstacles.length > lines.length) lines.push(`and ${obstacles.length - lines.length} more`);
        throw new Error([`Not settled after ${timeout / 1000} s:`, ...lines].join('\n  '));
      }
      await pause(POLL_MS, signal);
    }
  }

  async failures(): Promise<FailingKey[]> {
    await this.store.whenConnected(500);
    const lanes = this.controllers.map(async (controller) => {
      const { failing } = await this.cluster.lanes.describe(controller);
      return failing.map((failure) => ({ ...failure, controller, key: displayKey(failure.key) }));
    });
    return (await Promise.all(lanes)).flat();
  }

  close(): void {
    void this.store.close();
  }

  /**
   * The order is the proof. A change enters the mirror in the same script that marks its keys. So if the mirror
   * matches the cluster, and after that no key is marked or running, and after that the cluster is still the same,
   * then every change has been reconciled and none is on its way.
   */
  private async obstacles(allowRetries: boolean): Promise<string[]> {
    const retrying = async (): Promise<string[]> =>
      allowRetries || this.cluster.mode === 'paused'
        ? []
        : (await this.failures()).filter((key) => key.retrying).map(describeFailure);
    await this.store.whenConnected(500);
    const unready = this.unready();
    if (unready) return [unready];
    // Costs the API server nothing, and is what most looks end with.
    const known = [...(await retrying()), ...(await this.workUnderWay())];
    if (known.length > 0) return known;

    const streams = streamsOf(this.cluster.catalog, this.cluster);
    const before = await liveCensus(this.admin, streams);
    const unseen = await this.unseenChanges(before);
    const work = [...(await this.workUnderWay()), ...(await retrying())];
    const after = await liveCensus(this.admin, streams);
    const changed = after.flatMap((now) =>
      differences(now, before.find(({ stream }) => stream === now.stream)?.objects),
    );
    return [
      ...work,
      ...unseen,
      ...changed.map((name) => `${name} is still changing`),
      ...garbageIn(after).map((name) => `${name} waits for the garbage collector`),
    ];
  }

  private async unseenChanges(census: StreamCensus[]): Promise<string[]> {
    const { mirror } = this.cluster;
    // A child that was created and deleted again leaves no difference to find, yet its events run the owner.
    const lanes = await Promise.all(this.controllers.map((name) => this.cluster.lanes.describe(name)));
    const writes = lanes.flatMap((lane) => lane.expectations);
    if (!(await mirror.meets(writes))) return ["the watcher has yet to see a controller's write"];
    const epoch = await mirror.epoch();
    const names = census.map(async (live) =>
      differences(live, await mirrorCensus(mirror, epoch, live.stream)),
    );
    return (await Promise.all(names)).flat().map((name) => `the watcher has yet to see a change to ${name}`);
  }

  /** Read in the direction that work flows, so that none can slip past: mappers, resyncs, then all keys at once. */
  private async workUnderWay(): Promise<string[]> {
    const { streams, lanes } = await readHealth(this.cluster);
    const work = streams
      .filter(({ busy }) => busy)
      .map(({ id }) => `changes to ${id} are being listed or mapped`);
    for (const { controller, due, running, resyncing } of lanes) {
      if (resyncing) work.push(`${controller} is about to run every key`);
      if (due + running === 0) continue;
      const { active } = await this.cluster.lanes.describe(controller);
      const keys = active.map(({ key, running }) => `${displayKey(key)} is ${running ? 'running' : 'due'}`);
      work.push(...(keys.length > 0 ? keys : ['has keys due']).map((text) => `${controller} ${text}`));
    }
    return work;
  }
}
