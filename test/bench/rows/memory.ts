import type { Bench, Experiment } from '../bench.ts';
import { CHILD, type Cluster, keyOf, WIDGET } from '../cluster.ts';
import type { Deployment, Side } from '../side.ts';
import { memoryOf, sum } from '../usage.ts';

/** The JSON of one widget and its child, as the API server sends it and without `managedFields`. */
async function jsonBytes({ admin }: Cluster): Promise<{ served: number; bare: number }> {
  const objects = await Promise.all([WIDGET, CHILD].map((kind) => admin.get(kind, keyOf(0))));
  const size = (omitted?: string) =>
    sum(
      objects.map((one) => JSON.stringify(one, (key, value) => (key === omitted ? undefined : value)).length),
    );
  return { served: size(), bare: size('managedFields') };
}

/** Starts a side that knows nothing of the cluster. Gives the seconds until it is idle, and each role's megabytes. */
async function firstStart(side: Side, population: number, deployment?: Deployment) {
  const launchedAt = Date.now();
  await side.launch(deployment);
  await side.reconciled(population);
  await side.idle();
  const values: Record<string, number> = { seconds: (Date.now() - launchedAt) / 1000, total: 0 };
  await side.settled();
  for (const [role, [pid]] of Object.entries(side.roles)) {
    const { now, peak } = memoryOf(pid!);
    Object.assign(values, { [role]: peak, [`${role}Settled`]: now, total: values.total! + peak });
  }
  return values;
}

async function measure(bench: Bench, label: string, population: number): Promise<void> {
  const { cluster, longshore } = bench;
  const json = await jsonBytes(cluster);
  for (const side of bench.sides) {
    const emptyRedis = await longshore.redisBytes();
    const values = await firstStart(side, population);
    if (side === longshore) {
      const perWidget = ((await longshore.redisBytes()) - emptyRedis) / population;
      values.bytesPerObject = perWidget / 2;
      values.ofJson = perWidget / json.served;
      values.ofBareJson = perWidget / json.bare;
    }
    bench.note('memory', `${side.name}.${label}`, values);
    await side.reset();
  }
}

/** One round whatever --rounds says, since Redis's peak cannot be reset and the starts are long. */
export const memory: Experiment = {
  rows: ['memory'],
  async run(bench) {
    const { cluster, longshore } = bench;
    const [small, large] = [bench.size(10_000), bench.size(100_000)];
    await cluster.drive('seed', { count: small });
    bench.note('memory', 'combined.small', await firstStart(longshore, small, { combined: true }));
    await longshore.reset();
    await measure(bench, 'small', small);
    await cluster.drive('seed', { from: small, count: large - small });
    await measure(bench, 'large', large);
  },
};
