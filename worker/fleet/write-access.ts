// No process leads, so each one that may write the hub's Secrets keeps them up. In the chart only the gateways may. The
// others ask first, which keeps refused requests out of the hub's audit log.

import { isAllowed } from '../../infra/kube/self-reviews.ts';
import type { KubeClient } from '../../infra/kube/types.ts';

const ANSWER_LIFE_MS = 60_000;

/** Whether this process may write the Secrets of a namespace. It rejects if the hub does not answer. */
export type MayWrite = (verb: 'create' | 'patch', namespace: string) => Promise<boolean>;

export function writeAccessOf(hub: KubeClient, signal: AbortSignal): MayWrite {
  const answers = new Map<string, boolean>();
  return async (verb, namespace) => {
    const key = `${verb} ${namespace}`;
    const known = answers.get(key);
    if (known !== undefined) return known;
    const allowed = await isAllowed(hub, { verb, namespace, resource: 'secrets' }, signal);
    answers.set(key, allowed);
    setTimeout(() => answers.delete(key), ANSWER_LIFE_MS).unref();
    return allowed;
  };
}
