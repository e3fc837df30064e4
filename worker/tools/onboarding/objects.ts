import { isApiError } from '../../../infra/kube/api-error.ts';
import type { KubeClient, KubeObject, Stored } from '../../../infra/kube/types.ts';
import { pause } from '../../../infra/primitives/waiting.ts';
import type { Kind, ObjectKey } from '../../sdk/kind.ts';

export const FIELD_MANAGER = 'longshore-cluster-add';
const POLL_MS = 100;

export function applyObject(client: KubeClient, type: Kind, body: KubeObject): Promise<Stored> {
  const { name, namespace } = body.metadata;
  const query = { fieldManager: FIELD_MANAGER, force: 'true' };
  return client.request({ method: 'PATCH', patchType: 'apply', type, name, namespace, query, body });
}

/** Whether there was such an object. */
export async function deleteObject(
  client: KubeClient,
  type: Kind,
  { name, namespace }: ObjectKey,
): Promise<boolean> {
  try {
    await client.request({ method: 'DELETE', type, name, namespace });
    return true;
  } catch (error) {
    if (isApiError(error, 404)) return false;
    throw error;
  }
}

/** Repeats a step until it resolves. After `limitMs` its error stands. */
export async function eventually<T>(limitMs: number, step: () => Promise<T>): Promise<T> {
  const deadline = performance.now() + limitMs;
  for (let wait = POLL_MS; ; wait *= 1.5) {
    try {
      return await step();
    } catch (error) {
      if (performance.now() > deadline) throw error;
      await pause(wait);
    }
  }
}
