// The series of functions' own metrics in one process. No two processes have the same sample, so all are summed: a
// worker has what its own runs recorded, and a watcher the gauges of the controllers whose resyncs it makes.
//
// The series are not kept in prom-client's classes, which have no limit, and mistake some label values for others.
import { isDeepStrictEqual } from 'node:util';
import type { Counter, Metric as Collector, Registry } from 'prom-client';
import type { Logger } from '../../infra/telemetry/log.ts';
import type { Controller } from '../sdk/controller.ts';
import type { Gauge, Metric } from '../sdk/metrics.ts';
import type { Sample } from './samples.ts';

const MOST_IN_CLUSTER = 10_000;
const MOST_IN_FLEET = 100_000;
const MOST_IN_WATCHER = 50_000;
/** So many always fit, which is more than one set of a histogram's buckets. */
const LEAST_IN_CLUSTER = 100;
const CHUNK_LENGTH = 65_536;

/** How many series a metric may have in each of so many clusters. The shares are fixed, so none can take another's. */
export function seriesLimit(clusters: number): number {
  return Math.max(LEAST_IN_CLUSTER, Math.min(MOST_IN_CLUSTER, Math.floor(MOST_IN_FLEET / clusters)));
}

/** The same for a gauge, which often has a few series for each object. A watcher with few clusters has more room. */
export function gaugeSeriesLimit(clusters: number, served: number): number {
  return Math.max(seriesLimit(clusters), Math.floor(MOST_IN_WATCHER / served));
}

function escaped(text: string, special = /["\\\n]/g): string {
  return text.replace(special, (char) => (char === '\n' ? '\\n' : `\\${char}`));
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

  /** Adds a gauge's sample under fewer and fewer of its `keepLabels`. Each step has room for `limit` more series. */
  merge({ series, value }: Sample, limit: number): boolean {
    const { labels, keepLabels = [] } = this.metric as Partial<Gauge> & Pick<Gauge, 'labels'>;
    return keepLabels.some((_, step) => {
      const kept = keepLabels.slice(0, keepLabels.length - step);
      const texts = (JSON.parse(series) as string[]).map((text, i) =>
        kept.includes(labels[i]!) ? text : '',
      );
      return this.add({ series: JSON.stringify(texts), value }, limit * (step + 2));
    });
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

  /** A gauge's lines in Prometheus's text format. There can be many, so it makes no object for each. */
  *text(): Generator<string> {
    const { name, labels } = this.metric;
    const start = `${name}{cluster="${escaped(this.owner.cluster)}",controller="${escaped(this.owner.controller)}"`;
    for (const [series, { sum }] of this.rows) {
      const texts = JSON.parse(series) as string[];
      // Whatever Prometheus escapes, JSON has escaped too.
      const isPlain = !series.includes('\\');
      let line = start;
      for (let i = 0; i < texts.length; i++) {
        if (texts[i]) line += `,${labels[i]}="${isPlain ? texts[i] : escaped(texts[i]!)}"`;
      }
      yield `${line}} ${sum}\n`;
    }
  }

  private begin(series: string): void {
    this.rows.set(series, { sum: 0, counts: this.bounds.map(() => 0) });
  }
}

/** In Prometheus's text format, and in pieces: prom-client would hold several copies of what can be 50 MB. */
export function* gaugeText(tables: SeriesTable[]): Generator<string> {
  for (const metric of new Map(tables.map((table) => [table.metric.name, table.metric])).values()) {
    let text = `\n# HELP ${metric.name} ${escaped(metric.help, /[\\\n]/g)}\n# TYPE ${metric.name} gauge\n`;
    for (const table of tables.filter((each) => each.metric.name === metric.name)) {
      for (const line of table.text()) {
        text += line;
        if (text.length < CHUNK_LENGTH) continue;
        yield text;
        text = '';
      }
    }
    yield text;
  }
}

export class CustomMetrics {
  /** For each `CLUSTER_ID CONTROLLER` whose gauges this process serves, the token of its resync assignment. */
  readonly served = new Map<string, string>();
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
    const tables = [...new Set(metrics)]
      .filter(({ type }) => type !== 'gauge')
      .map((metric) => {
        // A new version of a function goes on counting, unless it has changed the metric.
        const kept = recorded.get(controller)?.find((table) => isDeepStrictEqual(table.metric, metric));
        if (!kept) this.register(metric);
        return kept ?? new SeriesTable(metric, { cluster, controller });
      });
    recorded.set(controller, tables);
    return tables;
  }

  /** Adds a sample. Past the limit it is merged with others, or dropped. */
  add(table: SeriesTable, sample: Sample, limit: number, log: Logger): void {
    if (table.add(sample, limit)) return;
    const reason = table.merge(sample, limit) ? 'merged' : 'limit';
    this.drop(table, reason, `it has reached its limit of ${limit} series`, log);
  }

  /** Counts a sample that is lost, or has lost labels. Only the first of its metric, cluster and reason is logged. */
  drop(
    { metric, owner }: SeriesTable,
    reason: 'merged' | 'limit' | 'error',
    problem: string,
    log: Logger,
  ): void {
    this.dropped.inc({ ...owner, metric: metric.name, reason });
    const { warned } = this.stateOf(owner.cluster);
    const id = `${metric.name} ${reason}`;
    if (!warned.has(id))
      log.warn(owner, `${metric.name} ${reason === 'merged' ? 'merges' : 'drops'} samples: ${problem}`);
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
    this.registry.removeSingleMetric(name);
    const get = (): object => {
      const recorded = [...this.clusters.values()].flatMap((state) => [...state.recorded.values()].flat());
      const tables = recorded.filter(({ metric }) => metric.name === name && metric.type === type);
      return { name, help, type, values: tables.flatMap((table) => table.lines()) };
    };
    this.registry.registerMetric({ name, get } as unknown as Collector);
  }
}
