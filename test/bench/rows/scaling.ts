import type { Bench, Experiment } from '../bench.ts';
import type { Side } from '../side.ts';

/** Four processes at the default of 16 would ask for more writes than a small machine's API server can take. */
const CONCURRENCY = 4;

async function rateWith(bench: Bench, side: Side, replicas: number): Promise<number> {
  const { cluster } = bench;
  // Only the peer's leader works, so more objects would only make its turn longer.
  const working = side === bench.longshore ? replicas : 1;
  const [warmUp, count] = [bench.size(40) * working, bench.size(160) * working];
  await cluster.populate(1);
  await side.start(1, { replicas, concurrency: CONCURRENCY, waitMs: 100 });
  await cluster.drive('converge', { from: 1, count: warmUp });
  await side.settled();
  const ms = await cluster.drive<number>('converge', { from: 1 + warmUp, count });
  await side.reset();
  return (count / ms) * 1000;
}

export const scaling: Experiment = {
  rows: ['scaling'],
  async run(bench) {
    for (const side of bench.turns(bench.sides)) {
      const [one, four] = [await rateWith(bench, side, 1), await rateWith(bench, side, 4)];
      bench.note('scaling', side.name, { one, four, gain: four / one });
    }
  },
};
