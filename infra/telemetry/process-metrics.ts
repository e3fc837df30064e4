// The `process_*` and `nodejs_*` metrics of prom-client.
import { collectDefaultMetrics, type Gauge, type Registry } from 'prom-client';

/** How often the event loop's lag is sampled. The default of 10 ms is most of what an idle process costs. */
const SAMPLE_MS = 250;
const LAG_STATISTICS = ['min', 'max', 'mean', 'p50', 'p90', 'p99'];

export function collectProcessMetrics(register: Registry): void {
  collectDefaultMetrics({ register, eventLoopMonitoringPrecision: SAMPLE_MS });
  // A sample is the time since the last one, so the lag is only what exceeds the period.
  for (const statistic of LAG_STATISTICS) {
    const gauge = register.getSingleMetric(`nodejs_eventloop_lag_${statistic}_seconds`) as Gauge;
    const set = gauge.set.bind(gauge);
    gauge.set = ((labels: object, seconds: number) =>
      set(labels, Math.max(0, seconds - SAMPLE_MS / 1000))) as Gauge['set'];
  }
}
