import { createClient } from '../../infra/kube/client.ts';
import type { ClusterConfig } from '../../infra/kube/config.ts';
import { isApiError } from '../../infra/kube/errors.ts';
import type { KubeClient, ResourceType } from '../../infra/kube/types.ts';
import { onAbort } from '../../infra/primitives/waiting.ts';
import { Namespace } from '../sdk/builtin.ts';

const PROBE_MS = 20_000;

export interface Probed {
  /** Whether the credentials may list one of the kinds in each namespace. */
  hasAccess: boolean;
  uid: string | undefined;
}

export type Probe = (
  config: ClusterConfig,
  namespaces: string[] | undefined,
  stop?: AbortSignal,
) => Promise<Probed | undefined>;

/** Asks a cluster who it is, with reads alone. A probe gives undefined if there is no answer. */
export function createProbe(kinds: readonly ResourceType[], userAgent: string): Probe {
  const namespaced = kinds.filter((kind) => kind.namespaced);
  const telling = namespaced.length > 0 ? namespaced : kinds;
  return async (config, namespaces, stop) => {
    const client = await createClient(config, { userAgent }).catch(() => {});
    if (!client) return undefined;
    const close = (): void => void client.close();
    const timer = setTimeout(close, PROBE_MS);
    const stopListening = onAbort(stop, close);
    try {
      stop?.throwIfAborted();
      const uid = await readUid(client);
      for (const namespace of namespaces ?? [undefined]) {
        if (!(await mayListAny(client, telling, namespace))) return { hasAccess: false, uid };
      }
      return { hasAccess: true, uid };
    } catch {
      return undefined;
    } finally {
      clearTimeout(timer);
      stopListening();
      close();
    }
  };
}

async function readUid(client: KubeClient): Promise<string | undefined> {
  try {
    const { metadata } = await client.request({ method: 'GET', type: Namespace, name: 'kube-system' });
    return /^[\w-]{1,64}$/.exec(metadata.uid)?.[0];
  } catch (error) {
    if (isApiError(error, 403, 404)) return undefined;
    throw error;
  }
}

async function mayListAny(
  client: KubeClient,
  kinds: readonly ResourceType[],
  namespace: string | undefined,
): Promise<boolean> {
  for (const type of kinds) {
    try {
      await client.list({ type, namespace, metadataOnly: true }, 1)[Symbol.asyncIterator]().next();
      return true;
    } catch (error) {
      // A CRD that is not installed gives 404, but only to those who may list it.
      if (isApiError(error, 404)) return true;
      if (!isApiError(error, 403)) throw error;
    }
  }
  return false;
}
