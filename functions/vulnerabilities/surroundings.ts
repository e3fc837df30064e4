// What a pull depends on beside the image's name: the workload's pull secrets, and its node's platform.
import {
  type Context,
  isApiError,
  isDnsSubdomain,
  Node,
  type PodSpec,
  Secret,
  ServiceAccount,
} from 'longshore';
import { entriesOf, type KeyringEntry } from './keyring.ts';
import { Memo } from './memo.ts';

export interface Keyring {
  entries: KeyringEntry[];
  /** Names of the Secrets that are missing, forbidden or of no use. */
  unusable: string[];
}

const MAX_SECRETS = 50;
const NODE_LIFETIME_MS = 10 * 60_000;

function unlessForbidden(error: unknown): undefined {
  if (!isApiError(error, 403)) throw error;
}

/** The Pod's own pull secrets, then its ServiceAccount's. */
export async function keyringOf(ctx: Context, spec: PodSpec): Promise<Keyring> {
  const account = await ctx.get(ServiceAccount, spec.serviceAccountName || 'default').catch(unlessForbidden);
  const listed = [...(spec.imagePullSecrets ?? []), ...(account?.imagePullSecrets ?? [])];
  const names = [...new Set(listed.map(({ name = '' }) => name))].filter(isDnsSubdomain);
  const keyring: Keyring = { entries: [], unusable: [] };
  for (const name of names.slice(0, MAX_SECRETS)) {
    const secret = await ctx.get(Secret, name).catch(unlessForbidden);
    const entries = secret && entriesOf(secret);
    if (entries) keyring.entries = keyring.entries.concat(entries);
    else keyring.unusable.push(name);
  }
  return keyring;
}

/** Nodes are read live and remembered: mirroring them would carry every change of their status. */
export class Platforms {
  private readonly ofNodes = new Memo<string | undefined>({ answer: NODE_LIFETIME_MS, failure: 0 }, 20_000);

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
