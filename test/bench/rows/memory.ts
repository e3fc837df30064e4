import type { Experiment } from '../bench.ts';
import { CHILD, type Cluster, keyOf, WIDGET } from '../cluster.ts';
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

/** One round whatever --rounds says: a start over 100,000 widgets is the longest step of the benchmark. */
export const memory: Experiment = {
  rows: ['memory'],
  async run(bench) {
    const { cluster, longshore } = bench;
    let from = 0;
    for (const [label, full] of Object.entries({ small: 10_000, large: 100_000 })) {
      const population = bench.size(full);
      await cluster.drive('seed', { from, count: population - from });
      from = population;
      const json = await jsonBytes(cluster);
      for (const side of bench.sides) {
        const [launchedAt, emptyRedis] = [Date.now(), await longshore.redisBytes()];
        await side.start(population);
        const values: Record<string, number> = { seconds: (Date.now() - launchedAt) / 1000, total: 0 };
        for (const [role, [pid]] of Object.entries(side.roles)) {
          const { now, peak } = memoryOf(pid!);
          Object.assign(values, { [role]: peak, [`${role}Settled`]: now, total: values.total! + peak });
        }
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
  },
};
