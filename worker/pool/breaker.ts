// A circuit breaker, which tells one worker whether to start runs in one cluster. A failed or unanswered request only
// raises the question. A probe of the API server decides it, so no object, webhook or function can open the breaker.
//
//   closed ──failed probe──> open ──good probe──> half-open ──good probe, a second later──> closed
//
// While it is open nothing runs. While it is half-open each controller has one run at a time, and a failed probe
// opens it again.
import { isApiError, LoginError } from '../../infra/kube/errors.ts';
import { ConnectionError } from '../../infra/net/errors.ts';
import { backoff, pause } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { abridged, messageOf } from '../../infra/telemetry/message.ts';
import { streamsOf } from '../model/catalog.ts';
import type { Metrics } from '../model/metrics.ts';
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
const GAUGE_VALUES = { closed: 0, 'half-open': 1, open: 2 };

type BreakerState = keyof typeof GAUGE_VALUES;

/** The error, or one of its causes, that may mean that the whole cluster is failing. */
function clusterFault(error: unknown): Error | undefined {
  for (let depth = 0; error instanceof Error && depth < MAX_CAUSES; depth++, error = error.cause) {
    // This error is about another cluster than the run's.
    if (error instanceof ClusterUnavailableError) return undefined;
    if (error instanceof ConnectionError || error instanceof LoginError) return error;
    if (isApiError(error) && (error.status === 401 || error.status >= 500)) return error;
  }
  return undefined;
}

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
    private readonly log: Logger,
    private readonly metrics: Metrics,
    private readonly onChange: () => void,
  ) {
    metrics.breakerState.set({ cluster: cluster().name }, GAUGE_VALUES.closed);
  }

  /** Resolves once `state` tells whether the cluster is to blame for a run's error. */
  async judge(error: unknown): Promise<void> {
    const fault = clusterFault(error);
    const isTrusted = performance.now() - this.passedAt < TRUST_MS;
    if (!fault || this.state === 'open' || (isApiError(fault) && isTrusted)) return;
    await this.probe();
  }

  /** Call now and then while runs are in progress. */
  noticeSilence(): void {
    if (this.state === 'closed' && this.cluster().client.unansweredMs > SILENCE_MS) void this.probe();
  }

  stop(): void {
    this.stopping.abort();
  }

  /** Callers share the probe that is under way. */
  private probe(): Promise<void> {
    return (this.probing ??= this.sendProbe().finally(() => (this.probing = undefined)));
  }

  private async sendProbe(): Promise<void> {
    const cluster = this.cluster();
    const [stream] = streamsOf(cluster.catalog, cluster);
    try {
      await cluster.client.probe(stream && { type: stream.kind, namespace: stream.namespace });
    } catch (error) {
      const wasClosed = this.state === 'closed';
      this.reason = abridged(messageOf(error), MAX_REASON_LENGTH);
      if (wasClosed) this.since = Date.now();
      this.enter('open');
      if (wasClosed) void this.recover();
      return;
    }
    this.passedAt = performance.now();
    if (this.state === 'open') this.enter('half-open');
  }

  private async recover(): Promise<void> {
    const { signal } = this.stopping;
    for (let attempt = 1; this.state !== 'closed'; attempt++) {
      const onTrial = this.state === 'half-open';
      await pause(onTrial ? TRIAL_MS : backoff(attempt, FIRST_RETRY_MS, LAST_RETRY_MS), signal);
      if (signal.aborted) return;
      const passedTrial = onTrial && this.state === 'half-open';
      await this.probe();
      if (passedTrial && this.state === 'half-open') return this.enter('closed');
    }
  }

  private enter(state: BreakerState): void {
    if (state === this.state || this.stopping.signal.aborted) return;
    const labels = { cluster: this.cluster().name };
    this.metrics.breakerState.set(labels, GAUGE_VALUES[state]);
    if (this.state === 'closed') {
      this.metrics.breakerTrips.inc(labels);
      this.log.warn(`holding back runs until the cluster answers: ${this.reason}`);
    }
    if (state === 'closed') this.log.info('the cluster answers again');
    this.state = state;
    this.onChange();
  }
}
