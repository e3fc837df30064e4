// Finds the platform for which a workload's image is pulled.
import { type Context, metadataOnly, Node, type PodSpec } from 'longshore';
import { unlessForbidden } from './keyring.ts';
import { PromiseCache } from './promise-cache.ts';

export const NodeMetadata = metadataOnly(Node);

const LIFETIMES = { success: 10 * 60_000, failure: 0 };

type ByNode = Map<string, string | undefined>;

/** Nodes are read live and remembered: mirroring them would carry every change of their status. */
export class Platforms {
  /** Undefined for a cluster whose Nodes Longshore may not read. */
  private readonly clusters = new PromiseCache<ByNode | undefined>(LIFETIMES);

  /** Such as `linux/arm64`: that of the Pod's node, or else the one that it asks for. */
  async of(ctx: Context, { nodeName, nodeSelector, os }: PodSpec): Promise<string | undefined> {
    const ofNode = nodeName ? await this.ofNode(ctx, nodeName) : undefined;
    return ofNode ?? platformIn({ ...(os && { 'kubernetes.io/os': os.name }), ...nodeSelector });
  }

  /** One list serves all of a cluster's Pods. Only a Node that has joined since is read by itself. */
  private async ofNode(ctx: Context, name: string): Promise<string | undefined> {
    const known = await this.clusters.get(`${ctx.cluster.tenant}/${ctx.cluster.name}`, async () => {
      const nodes = await ctx.list(NodeMetadata).catch(unlessForbidden);
      return nodes && new Map(nodes.map(({ metadata }) => [metadata.name, platformIn(metadata.labels)]));
    });
    if (known && !known.has(name))
      known.set(
        name,
        platformIn((await ctx.get(NodeMetadata, name).catch(unlessForbidden))?.metadata.labels),
      );
    return known?.get(name);
  }
}

function platformIn(labels: Record<string, string> = {}): string | undefined {
  const { 'kubernetes.io/os': os = 'linux', 'kubernetes.io/arch': architecture } = labels;
  return architecture || os !== 'linux' ? `${os}/${architecture ?? 'amd64'}` : undefined;
}
