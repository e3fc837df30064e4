import { isApiError, LoginError } from '../../infra/kube/errors.ts';
import { ConnectionError } from '../../infra/net/errors.ts';
import { backoff, pause } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { streamsOf } from '../model/catalog.ts';
import { ClusterUnavailableError } from '../sdk/errors.ts';
import type { StoredCluster } from '../store/store.ts';

/** Requests that have had no answer for this long call for a probe. */
const SILENCE_MS = 2000;
/** A server that answers is probed at most this often, however many of its objects fail. */
const TRUST_MS = 1000;
const FIRST_RETRY_MS = 250;
const LAST_RETRY_MS = 5000;
const TRIAL_MS = 1000;
const MAX_CAUSES = 5;
const MAX_REASON_LENGTH = 300;

export type BreakerState = 'closed' | 'half-open' | 'open';

/** The error, or one of its causes, that the cluster as a whole may be behind. */
function clusterFault(error: unknown): Error | undefined {
  for (let depth = 0; error instanceof Error && depth < MAX_CAUSES; depth++, error = error.cause) {
    if (error instanceof ClusterUnavailableError) return undefined;
    if (error instanceof ConnectionError || error instanceof LoginError) return error;
    if (isApiError(error) && (error.status === 401 || error.status >= 500)) return error;
  }
  return undefined;
}

/**
 * Tells whether one worker should start runs in one cluster. A failed run only raises the question, and a probe of
 * the API server decides it, so no object, webhook or function can open the breaker. It is half-open from the first
 * good probe to the second.
 */
export class Breaker {
  state: BreakerState = 'closed';
  /** When it last left `closed`, in epoch milliseconds. */
  since = 0;
  /** Why the last probe failed. */
  reason = '';
  private readonly stopping = new AbortController();
  private probing: Promise<void> | undefined;
  private passedAt = -Infinity;

  constructor(
    private readonly cluster: () => StoredCluster,
    private readonly onChange: () => void,
  ) {}

  /** Resolves once `state` tells whether the cluster is to blame for a run's error. */
  async judge(error: unknown): Promise<void> {
    const fault = clusterFault(error);
    if (!fault || this.state === 'open' || (isApiError(fault) && this.isTrusted)) return;
    await this.probe();
  }

  /** Call now and then while runs are in progress. */
  noticeSilence(): void {
    if (this.state === 'closed' && this.cluster().client.unansweredMs > SILENCE_MS) void this.probe();
  }

  stop(): void {
    this.stopping.abort();
  }

  private get isTrusted(): boolean {
    return performance.now() - this.passedAt < TRUST_MS;
  }

  private probe(): Promise<void> {
    if (this.probing) return this.probing;
    const cluster = this.cluster();
    const [stream] = streamsOf(cluster.catalog, cluster);
    return (this.probing = cluster.client
      .probe(stream && { type: stream.kind, namespace: stream.namespace })
      .then(
        () => this.passed(),
        (error: unknown) => this.failed(error),
      )
      .finally(() => (this.probing = undefined)));
  }

  private passed(): void {
    this.passedAt = performance.now();
    if (this.state === 'open') this.enter('half-open');
  }

  private failed(error: unknown): void {
    const wasClosed = this.state === 'closed';
    this.reason = messageOf(error).slice(0, MAX_REASON_LENGTH);
    if (wasClosed) this.since = Date.now();
    this.enter('open');
    if (wasClosed) void this.recover();
  }

  private async recover(): Promise<void> {
    const { signal } = this.stopping;
    for (let attempt = 1; this.state !== 'closed'; attempt++) {
      const onTrial = this.state === 'half-open';
      await pause(onTrial ? TRIAL_MS : backoff(attempt, FIRST_RETRY_MS, LAST_RETRY_MS), signal);
      if (signal.aborted) return;
      const hasHeld = onTrial && this.state === 'half-open';
      await this.probe();
      if (hasHeld && this.state === 'half-open') return this.enter('closed');
    }
  }

  private enter(state: BreakerState): void {
    if (state === this.state || this.stopping.signal.aborted) return;
    this.state = state;
    this.onChange();
  }
}
