import type { Bench, Experiment } from '../bench.ts';
import type { Sample } from '../cluster.ts';
import { percentile } from '../report/statistics.ts';
import type { Side } from '../side.ts';

/** 25 changes a second. */
export const LIGHT_LOAD = '40ms';

export function delayOf(samples: Sample[], share: number, from: 'sent' | 'stored' = 'sent'): number {
  return percentile(
    samples.map((sample) => sample.child - sample[from]),
    share,
  );
}

/** Lets V8 compile the path of a change, and opens each side's connections. */
export async function warmUp(bench: Bench, side: Side, among: number): Promise<void> {
  await bench.cluster.drive('probe', { among, count: bench.size(300), interval: '10ms' });
  await side.settled();
}

export const latency: Experiment = {
  rows: ['latency'],
  async run(bench) {
    const { cluster } = bench;
    const [among, count] = [bench.size(1000), bench.size(300)];
    await cluster.populate(among);
    for (const side of bench.turns(bench.sides)) {
      await side.start(among);
      await warmUp(bench, side, among);
      const before = await side.reconciles();
      const cpu = bench.meter(side);
      const samples = await cluster.drive<Sample[]>('probe', { among, count, interval: LIGHT_LOAD });
      bench.note('latency', side.name, {
        p50: delayOf(samples, 0.5),
        p99: delayOf(samples, 0.99),
        storedP50: delayOf(samples, 0.5, 'stored'),
        ...cpu(count),
        reconciles: ((await side.reconciles()) - before) / count,
      });
      await side.reset();
    }
  },
};
