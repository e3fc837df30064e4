import { Counter, Gauge, Histogram, type Registry } from 'prom-client';

const SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30];

export interface WebhookMetrics {
  requests: Counter<'webhook' | 'result'>;
  time: Histogram<'webhook'>;
  expiry: Gauge<'host'>;
  registered: Gauge;
}

const known = new WeakMap<Registry, WebhookMetrics>();

/** A role that starts again in one process goes on counting. */
export function webhookMetrics(registry: Registry): WebhookMetrics {
  const named = (name: string, help: string): { name: string; help: string; registers: Registry[] } => ({
    name: `longshore_webhook_${name}`,
    help,
    registers: [registry],
  });
  const metrics = known.get(registry) ?? {
    requests: new Counter({
      ...named('requests_total', 'Reviews by result'),
      labelNames: ['webhook', 'result'],
    }),
    time: new Histogram({
      ...named('seconds', 'Time to answer a review'),
      labelNames: ['webhook'],
      buckets: SECONDS,
    }),
    // The label keeps the series away until there is a certificate: a zero would read as expired.
    expiry: new Gauge({
      ...named('certificate_expiry_timestamp_seconds', 'When the served certificate expires'),
      labelNames: ['host'],
    }),
    registered: new Gauge(
      named('registered', 'Whether the certificate and registrations were current at the last check'),
    ),
  };
  known.set(registry, metrics);
  return metrics;
}
