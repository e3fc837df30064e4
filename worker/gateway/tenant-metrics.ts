// What /metrics shows a tenant: the series that name one of its clusters, and the functions' gauges of those clusters.
// A series without a cluster is about a shared process or Redis, and is left out.
import { type Metric, Registry } from 'prom-client';
import { type Fleet, refText, type Registration } from '../model/cluster.ts';
import { gaugeText, type SeriesTable } from '../model/custom-metrics.ts';
import { PromiseCache } from './api/promise-cache.ts';
import type { GaugeReader } from './gauges.ts';

/** However often tenants ask, Redis is read for them this often. */
const FRESH_MS = 5000;
const CACHED_CLUSTERS = 1000;

type Snapshot = Awaited<ReturnType<Registry['getMetricsAsJSON']>>;

const labelOf = ({ member, ref }: Registration): string => member?.name ?? refText(ref);

export class TenantMetrics {
  private readonly snapshot = new PromiseCache<Snapshot>(1, () => FRESH_MS);
  private readonly tables = new PromiseCache<SeriesTable[]>(CACHED_CLUSTERS, () => FRESH_MS);

  /** `scrape` brings the registry's gauges up to date. */
  constructor(
    private readonly fleet: Fleet,
    private readonly registry: Registry,
    private readonly scrape: () => Promise<unknown>,
    private readonly gauges: GaugeReader,
  ) {}

  /** Prometheus text, in pieces. */
  async *text(clusters: Registration[]): AsyncGenerator<string> {
    const [all, ...tables] = await Promise.all([
      this.snapshot.get('', () => this.scrape().then(() => this.registry.getMetricsAsJSON())),
      ...clusters.flatMap(({ member }) =>
        member ? this.tables.get(member.id, () => this.gauges.readAllOf(member.id)) : [],
      ),
    ]);
    const labels = new Set<unknown>(clusters.map(labelOf));
    const tenants = new Set(clusters.map(({ ref }) => ref.tenant));
    // A kubeconfig's context can have the name of a tenant's cluster, whose series it then shares.
    for (const other of this.fleet.registrations())
      if (!tenants.has(other.ref.tenant)) labels.delete(labelOf(other));
    const own = new Registry();
    for (const metric of all) {
      const values = metric.values.filter((value) => labels.has(value.labels.cluster));
      const get = (): object => ({ ...metric, values });
      if (values.length > 0) own.registerMetric({ name: metric.name, get } as unknown as Metric);
    }
    yield await own.metrics();
    yield* gaugeText(tables.flat());
  }
}
