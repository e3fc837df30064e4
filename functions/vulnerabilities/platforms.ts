// Finds the platform for which a workload's image is pulled.
import { type Context, Node, type PodSpec } from 'longshore';
import { unlessForbidden } from './keyring.ts';
import { PromiseCache } from './promise-cache.ts';

const NODE_LIFETIME_MS = 10 * 60_000;

/** Nodes are read live and remembered: mirroring them would carry every change of their status. */
export class Platforms {
  private readonly ofNodes = new PromiseCache<string | undefined>(
    { success: NODE_LIFETIME_MS, failure: 0 },
    20_000,
  );

  /** Such as `linux/arm64`: that of the Pod's node, or else the one that it asks for. */
  async of(ctx: Context, { nodeName, nodeSelector, os }: PodSpec): Promise<string | undefined> {
    const read = async (): Promise<string | undefined> =>
      platformIn((await ctx.get(Node, nodeName!).catch(unlessForbidden))?.metadata.labels);
    const key = JSON.stringify([ctx.cluster.tenant, ctx.cluster.name, nodeName]);
    const ofNode = nodeName ? await this.ofNodes.get(key, read) : undefined;
    return ofNode ?? platformIn({ ...(os && { 'kubernetes.io/os': os.name }), ...nodeSelector });
  }
}

function platformIn(labels: Record<string, string> = {}): string | undefined {
  const { 'kubernetes.io/os': os = 'linux', 'kubernetes.io/arch': architecture } = labels;
  return architecture || os !== 'linux' ? `${os}/${architecture ?? 'amd64'}` : undefined;
}
