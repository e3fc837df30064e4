import { isApiError } from '../../infra/kube/errors.ts';
import type { KubeClient } from '../../infra/kube/types.ts';
import { unlessAborted } from '../../infra/primitives/waiting.ts';
import { Namespace } from '../sdk/builtin.ts';

/** Lets the streams that start together share one request. No cluster is rebuilt this fast. */
const FRESH_MS = 2000;
const REFUSED_FOR_MS = 3_600_000;

/** Tells a cluster from one that was rebuilt behind the same address and CA, by the UID of `kube-system`. */
export class Identity {
  private answer: Promise<string | undefined> | undefined;
  private goodUntil = 0;

  constructor(private readonly client: KubeClient) {}

  /** Undefined if the credentials may not read it. */
  read(signal: AbortSignal): Promise<string | undefined> {
    if (!this.answer || performance.now() > this.goodUntil) {
      this.goodUntil = performance.now() + FRESH_MS;
      this.answer = this.ask();
    }
    return unlessAborted(this.answer, signal);
  }

  private async ask(): Promise<string | undefined> {
    try {
      const { metadata } = await this.client.request({ method: 'GET', type: Namespace, name: 'kube-system' });
      return metadata.uid;
    } catch (error) {
      if (isApiError(error, 403)) this.goodUntil = performance.now() + REFUSED_FOR_MS;
      else if (!isApiError(error, 404)) throw error;
      return undefined;
    }
  }
}
