// The series of functions' own metrics in one process. No two processes have the same sample, so all are summed: a
// worker has what its own runs recorded, and a watcher the gauges of the streams that it follows.
//
// The series are not kept in prom-client's classes, which have no limit, and mistake some label values for others.
import type { Counter, Metric as Collector, Registry } from 'prom-client';
import type { Logger } from '../../infra/telemetry/log.ts';
import type { Controller } from '../sdk/controller.ts';
import type { Metric } from '../sdk/metrics.ts';
import type { Sample } from './samples.ts';

const MOST_IN_CLUSTER = 10_000;
const MOST_IN_FLEET = 100_000;
/** So many always fit, which is more than one set of a histogram's buckets. */
const LEAST_IN_CLUSTER = 100;

/** How many series a metric may have in each of so many clusters. The shares are fixed, so none can take another's. */
export function seriesLimit(clusters: number): number {
  return Math.max(LEAST_IN_CLUSTER, Math.min(MOST_IN_CLUSTER, Math.floor(MOST_IN_FLEET / clusters)));
}

interface Line {
  metricName?: string;
  labels: Record<string, string>;
  value: number;
}

/** The series of one controller's metric in one cluster. */
export class SeriesTable {
  /** `counts` has the values up to each of the bounds. */
  private readonly rows = new Map<string, { sum: number; counts: number[] }>();
  /** Empty unless it is a histogram. */
  private readonly bounds: number[];

  constructor(
    readonly metric: Metric,
    readonly owner: { cluster: string; controller: string },
  ) {
    this.bounds = metric.type === 'histogram' ? [...metric.buckets, Infinity] : [];
    // `increase` misses the first step of a series that has never been zero.
    if (metric.type !== 'gauge' && metric.labels.length === 0) this.begin('[]');
  }

  /** False if the sample needs a new series, and there is no room for one. */
  add({ series, value }: Sample, limit: number): boolean {
    const { rows, bounds } = this;
    const linesOfRow = bounds.length > 0 ? bounds.length + 2 : 1;
    if (!rows.has(series)) {
      if ((rows.size + 1) * linesOfRow > limit) return false;
      this.begin(series);
    }
    const row = rows.get(series)!;
    row.sum += value;
    for (const [i, bound] of bounds.entries()) if (value <= bound) row.counts[i]!++;
    return true;
  }

  lines(): Line[] {
    const { name, labels: names } = this.metric;
    return [...this.rows].flatMap(([series, { sum, counts }]): Line[] => {
      const own = (JSON.parse(series) as string[]).flatMap((text, i) => (text ? [[names[i], text]] : []));
      const labels = { ...this.owner, ...(Object.fromEntries(own) as object) };
      if (counts.length === 0) return [{ labels, value: sum }];
      return [
        ...this.bounds.map((bound, i) => ({
          metricName: `${name}_bucket`,
          labels: { ...labels, le: bound === Infinity ? '+Inf' : String(bound) },
          value: counts[i]!,
        })),
        { metricName: `${name}_sum`, labels, value: sum },
        { metricName: `${name}_count`, labels, value: counts.at(-1)! },
      ];
    });
  }

  private begin(series: string): void {
    this.rows.set(series, { sum: 0, counts: this.bounds.map(() => 0) });
  }
}

export class CustomMetrics {
  /** The streams that this process follows, as `CLUSTER_ID STREAM_ID`. */
  readonly followed = new Set<string>();
  private gauges: SeriesTable[] = [];
  private readonly clusters = new Map<
    string,
    { recorded: Map<string, SeriesTable[]>; warned: Set<string> }
  >();

  constructor(
    private readonly registry: Registry,
    private readonly dropped: Counter<'cluster' | 'controller' | 'metric' | 'reason'>,
  ) {}

  /** A controller's counters and histograms in a cluster. They are served from the first call on. */
  recordedBy({ name: controller, metrics = [] }: Controller, cluster: string): SeriesTable[] {
    const { recorded } = this.stateOf(cluster);
    if (!recorded.has(controller)) {
      const own = [...new Set(metrics)].filter(({ type }) => type !== 'gauge');
      for (const metric of own) this.register(metric);
      recorded.set(
        controller,
        own.map((metric) => new SeriesTable(metric, { cluster, controller })),
      );
    }
    return recorded.get(controller)!;
  }

  /** Replaces all gauges. */
  setGauges(tables: SeriesTable[]): void {
    for (const { metric } of tables) this.register(metric);
    this.gauges = tables;
  }

  /** Adds a sample, unless it is past the limit. */
  add(table: SeriesTable, sample: Sample, limit: number, log: Logger): void {
    if (!table.add(sample, limit))
      this.drop(table, 'limit', `it has reached its limit of ${limit} series`, log);
  }

  /** Counts a sample that is lost. Only the first of its metric, cluster and reason is logged. */
  drop({ metric, owner }: SeriesTable, reason: 'limit' | 'error', problem: string, log: Logger): void {
    this.dropped.inc({ ...owner, metric: metric.name, reason });
    const { warned } = this.stateOf(owner.cluster);
    const id = `${metric.name} ${reason}`;
    if (!warned.has(id)) log.warn(owner, `${metric.name} drops samples: ${problem}`);
    warned.add(id);
  }

  forgetCluster(cluster: string): void {
    this.clusters.delete(cluster);
  }

  private stateOf(cluster: string): NonNullable<ReturnType<typeof this.clusters.get>> {
    if (!this.clusters.has(cluster)) this.clusters.set(cluster, { recorded: new Map(), warned: new Set() });
    return this.clusters.get(cluster)!;
  }

  private register({ name, help, type }: Metric): void {
    if (this.registry.getSingleMetric(name)) return;
    const get = (): object => {
      const recorded = [...this.clusters.values()].flatMap((state) => [...state.recorded.values()].flat());
      const tables = [...recorded, ...this.gauges].filter(({ metric }) => metric.name === name);
      return { name, help, type, values: tables.flatMap((table) => table.lines()) };
    };
    this.registry.registerMetric({ name, get } as unknown as Collector);
  }
}
