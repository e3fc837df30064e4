import { transform } from 'esbuild';
import { encodeDeclarations } from '../../worker/manifests/declarations.ts';
import { bundleConfigMap, bundleName, packBundle } from '../../worker/model/bundle.ts';
import type { Build } from './build.ts';
import { type Rollout, type Version, versionIn } from './checker/rollout.ts';
import { type Cluster, SYSTEM_NAMESPACE } from './cluster.ts';

const METADATA = { namespace: SYSTEM_NAMESPACE, name: 'tally' };
export const FUNCTION_ID = `functions/${METADATA.namespace}/${METADATA.name}`;
const HISTORY = 5;

/** What a bad bundle does before the function's own code. */
const FLAWS = {
  throws: 'throw new Error("this bundle always fails");',
  hangs: 'Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);',
  /** It would work, but is not the bundle that its digest names. */
  forged: '',
};

export type Flaw = keyof typeof FLAWS;

/** Writes the Function and its bundles as `deploy`, `promote` and `rollback` do, and the models in step. */
export class Deployer {
  private readonly build: Build;
  private readonly clusters: Cluster[];
  private readonly hub: Cluster;
  private releases = 0;

  private constructor(build: Build, clusters: Cluster[]) {
    this.build = build;
    this.clusters = clusters;
    this.hub = clusters[0]!;
  }

  static async start(build: Build, clusters: Cluster[]): Promise<Deployer> {
    const deployer = new Deployer(build, clusters);
    await deployer.change(async () => ({ current: await deployer.upload(), history: [] }));
    return deployer;
  }

  /** It is among the hub's inputs, so that a restore of the hub takes it back too. */
  get rollout(): Rollout {
    return this.hub.workload.model.inputs.rollout!;
  }

  deploy(flaw?: Flaw): Promise<void> {
    return this.change(async (rollout) => withCurrent(rollout, await this.upload(flaw)));
  }

  propose(mode: 'active' | 'observe', only?: Cluster, flaw?: Flaw): Promise<void> {
    return this.change(async (rollout) => ({
      ...rollout,
      candidate: { ...(await this.upload(flaw)), mode, only: only?.ref },
    }));
  }

  /** The candidate takes over in one cluster, or becomes the current version. */
  promote(only?: Cluster): Promise<void> {
    return this.change(async (rollout) => {
      const version = rollout.candidate ?? (await this.upload());
      if (only) return { ...rollout, candidate: { ...version, mode: 'active', only: only.ref } };
      return withCurrent(rollout, version);
    });
  }

  /** Drops the candidate, or else goes back one version if there is one. */
  rollBack(): Promise<void> {
    return this.change(async ({ current, candidate, history }) =>
      candidate || history.length === 0
        ? { current, history }
        : { current: history[0]!, history: history.slice(1) },
    );
  }

  private async upload(flaw?: Flaw): Promise<Version> {
    const release = String(++this.releases);
    const source = `${flaw ? FLAWS[flaw] : ''}${await this.build.sourceOf(release)}`;
    const { code } = await transform(source, { format: 'cjs' });
    const pack = (script: string) => packBundle({ script, declarations: encodeDeclarations([]) });
    const { digest } = pack(code);
    const { bytes } = pack(flaw === 'forged' ? `${code};` : code);
    await this.hub.api.apply(bundleConfigMap({ digest, bytes }, METADATA));
    return { release, digest, isBad: flaw !== undefined };
  }

  private change(edit: (rollout: Rollout) => Promise<Rollout>): Promise<void> {
    const { api, workload } = this.hub;
    return workload.exclusively(async () => {
      const before = workload.model.inputs.rollout;
      const after = (workload.model.inputs.rollout = await edit(before!));
      for (const {
        ref,
        workload: { model },
      } of this.clusters)
        model.allow(versionIn(after, ref).release);
      await api.apply({
        apiVersion: 'longshore.dev/v1alpha1',
        kind: 'Function',
        metadata: METADATA,
        spec: specOf(after),
      });
      for (const digest of before ? digestsOf(before) : []) {
        if (digestsOf(after).includes(digest)) continue;
        await api.delete(`configmaps/${SYSTEM_NAMESPACE}/${bundleName(digest)}`);
      }
    });
  }
}

function withCurrent({ current, history }: Rollout, version: Version): Rollout {
  return { current: version, history: current.isBad ? history : [current, ...history].slice(0, HISTORY) };
}

function digestsOf({ current, candidate, history }: Rollout): string[] {
  return [current, candidate ?? [], history].flat().map(({ digest }) => digest);
}

function specOf({ current, candidate, history }: Rollout): object {
  const clusters = candidate?.only && { matchLabels: { 'longshore.dev/name': candidate.only.split('/')[1] } };
  return {
    current: current.digest,
    candidate: candidate && { digest: candidate.digest, mode: candidate.mode, clusters },
    history: history.map(({ digest }) => digest),
  };
}
