// The Prometheus metrics of one process. Those that every process declares are fields, and a role adds its own
// through `gauge`, `counter` and `histogram`. No label holds an object's contents, and only that of a stuck run holds
// its name.

import { Counter, Gauge, Histogram, type Metric, Registry } from 'prom-client';
import { CustomMetrics } from './custom-metrics.ts';

const SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300];

export class Metrics {
  readonly registry = new Registry();
  private readonly byCluster: Metric[] = [];

  readonly queueDepth = this.gauge('queue_depth', 'Keys by state', ['cluster', 'controller', 'state']);
  readonly dueWork = this.gauge('due_work', 'Keys that need a worker now', ['cluster', 'controller']);
  readonly failingKeys = this.gauge('failing_keys', 'Keys whose last run failed', ['cluster', 'controller']);
  readonly notReadyObjects = this.gauge(
    'not_ready_objects',
    'Objects that are not ready, and whose key is not failing',
    ['cluster', 'controller'],
  );
  readonly progressingObjects = this.gauge('progressing_objects', 'Objects that are in progress', [
    'cluster',
    'controller',
  ]);
  readonly longestProgress = this.gauge(
    'longest_progress_seconds',
    'The longest time that one has been in progress',
    ['cluster', 'controller'],
  );
  readonly stuckRuns = this.gauge('stuck_runs', 'Runs that make no progress', ['cluster', 'controller']);
  readonly stuckRunTime = this.gauge('stuck_run_seconds', 'The age of the oldest stuck runs', [
    'cluster',
    'controller',
    'key',
  ]);
  readonly mismatches = this.gauge('worker_mismatches', 'Differences from the watchers', ['worker']);
  readonly overQuota = this.gauge('over_quota', '1 while a cluster is stopped over a quota', ['cluster']);
  readonly quotaUsage = this.gauge(
    'quota_usage_ratio',
    "The use of a cluster's quota or its tenant's, if more",
    ['cluster', 'resource'],
  );
  readonly findings = this.gauge('findings', 'Findings by severity', ['cluster', 'controller', 'severity']);
  readonly failedScans = this.gauge('failed_scans', 'Subjects whose last scan failed', [
    'cluster',
    'controller',
  ]);
  readonly pendingScans = this.gauge('pending_scans', 'Subjects that await a first scan', [
    'cluster',
    'controller',
  ]);
  readonly uncoveredScans = this.gauge('uncovered_scans', 'Subjects with a part that could not be examined', [
    'cluster',
    'controller',
  ]);
  readonly findingsComplete = this.gauge('findings_complete', '0 while findings may be missing or old', [
    'cluster',
    'controller',
  ]);
  readonly queueWait = this.histogram('queue_wait_seconds', 'From due to started', ['controller']);
  readonly reconcileTime = this.histogram('reconcile_seconds', 'Length of a run', ['controller']);
  readonly reconciles = this.counter('reconciles_total', 'Runs by result', [
    'cluster',
    'controller',
    'result',
  ]);
  readonly watchLag = this.histogram('watch_lag_seconds', 'From an event arriving to its commit', ['kind']);
  readonly watchEvents = this.counter('watch_events_total', 'Changes committed', ['cluster', 'kind']);
  readonly relists = this.counter('relists_total', 'Full lists by cause', ['cluster', 'kind', 'cause']);
  readonly resyncs = this.counter('resyncs_total', 'Passes over every key', ['cluster', 'controller']);
  readonly streams = this.gauge('streams', 'Streams that this watcher holds', ['cluster', 'state']);
  readonly apiRequests = this.counter('api_requests_total', 'API requests', ['cluster', 'method', 'code']);
  readonly apiRequestTime = this.histogram('api_request_seconds', 'Time to an API answer', ['method']);
  readonly breakerState = this.gauge('breaker_state', '0 closed, 1 half-open, 2 open', ['cluster']);
  readonly breakerTrips = this.counter('breaker_trips_total', 'Times that a breaker opened', ['cluster']);
  readonly withheldWrites = this.counter('withheld_writes_total', 'Writes shown and not sent', [
    'cluster',
    'controller',
  ]);
  readonly custom = new CustomMetrics(
    this.registry,
    this.counter('dropped_samples_total', "Samples of functions' metrics that were lost or merged", [
      'cluster',
      'controller',
      'metric',
      'reason',
    ]),
  );

  /** Drops every series of a cluster. */
  async forgetCluster(cluster: string): Promise<void> {
    this.custom.forgetCluster(cluster);
    for (const metric of this.byCluster) {
      const { values } = await metric.get();
      for (const { labels } of values) if (labels.cluster === cluster) metric.remove(labels);
    }
  }

  gauge<Label extends string>(name: string, help: string, labelNames: Label[] = []): Gauge<Label> {
    return this.declare(name, (named) => new Gauge({ ...named, help, labelNames }), labelNames);
  }

  counter<Label extends string>(name: string, help: string, labelNames: Label[]): Counter<Label> {
    return this.declare(name, (named) => new Counter({ ...named, help, labelNames }), labelNames);
  }

  histogram<Label extends string>(
    name: string,
    help: string,
    labelNames: Label[],
    buckets = SECONDS,
  ): Histogram<Label> {
    return this.declare(name, (named) => new Histogram({ ...named, help, labelNames, buckets }), labelNames);
  }

  /** A name that is declared again gives the same metric, so a role that restarts in one process goes on counting. */
  private declare<M extends Metric>(
    shortName: string,
    create: (named: { name: string; registers: Registry[] }) => M,
    labelNames: string[],
  ): M {
    const name = `longshore_${shortName}`;
    const known = this.registry.getSingleMetric(name);
    if (known) return known as M;
    const metric = create({ name, registers: [this.registry] });
    if (labelNames[0] === 'cluster') this.byCluster.push(metric);
    return metric;
  }
}
