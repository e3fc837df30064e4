// Waits until every cluster of a sandbox has settled at the same time.
import type { KubeClient } from '../../infra/kube/types.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Runtime } from '../model/runtime.ts';
import { Namespace } from '../sdk/builtin.ts';
import { type FailingKey, type SettleOptions, Settler } from './settler.ts';

const DEFAULT_TIMEOUT_MS = 20_000;

interface SettledCluster {
  /** Undefined for the home cluster. */
  member?: { id: string; name: string };
  admin: KubeClient;
}

/** A failing key, with its cluster unless that is the first. */
export type ClusterFailure = FailingKey & { cluster?: string };

/** As `Settler`, for clusters whose controllers may write to each other. */
export class FleetSettler {
  readonly #clusters: (SettledCluster & { settler: Settler })[];

  constructor(runtime: Runtime, clusters: SettledCluster[], unready: () => string | undefined) {
    this.#clusters = clusters.map((each) => ({
      ...each,
      settler: new Settler(runtime, each.admin, unready, each.member?.id),
    }));
  }

  /** Settles each cluster, and repeats if any changed meanwhile, since it may have given another more to do. */
  async settled(signal: AbortSignal, options: SettleOptions = {}): Promise<void> {
    if (this.#clusters.length === 1) return this.#clusters[0]!.settler.settled(signal, options);
    const { timeout = DEFAULT_TIMEOUT_MS } = options;
    const deadline = performance.now() + timeout;
    for (let left = timeout; ; left = Math.max(Math.round(deadline - performance.now()), 0)) {
      const before = await this.#revisions();
      await Promise.all(
        this.#clusters.map(({ settler, member }) =>
          settler.settled(signal, { ...options, timeout: left }).catch((error: unknown) => {
            throw member && !signal.aborted ? new Error(`In ${member.name}: ${messageOf(error)}`) : error;
          }),
        ),
      );
      if ((await this.#revisions()) === before) return;
      if (performance.now() > deadline)
        throw new Error(`Not settled after ${timeout / 1000} s: the clusters keep changing`);
    }
  }

  async failures(): Promise<ClusterFailure[]> {
    const found = this.#clusters.map(async ({ settler, member }) =>
      (await settler.failures()).map((failure) => (member ? { ...failure, cluster: member.name } : failure)),
    );
    return (await Promise.all(found)).flat();
  }

  close(): void {
    for (const { settler } of this.#clusters) settler.close();
  }

  /** A sandbox has one etcd for all kinds, so any list's version moves with every write. */
  async #revisions(): Promise<string> {
    const versions = this.#clusters.map(async ({ admin }) => {
      for await (const page of admin.list({ type: Namespace, metadataOnly: true }, 1))
        return page.resourceVersion;
      return '';
    });
    return (await Promise.all(versions)).join();
  }
}
