// The two rows that share a population of 50,000.
import type { Bench, Experiment } from '../bench.ts';
import type { Sample } from '../cluster.ts';
import type { Side } from '../side.ts';
import { delayOf, LIGHT_LOAD, warmUp } from './latency.ts';

const MS_PER_SAMPLE = Number.parseInt(LIGHT_LOAD);

async function measureResync(bench: Bench, side: Side, population: number): Promise<void> {
  const { cluster } = bench;
  const count = bench.size(200);
  const load = { among: population, interval: LIGHT_LOAD };
  const cpu = bench.meter(side);
  await side.resync(population);
  const costs = cpu(population);
  await warmUp(bench, side, population);
  const idle = await cluster.drive<Sample[]>('probe', { ...load, count });

  // Passes follow one another until they span as many changes, since a single one may be too short for a p99.
  const finish = new AbortController();
  let passes = 0;
  async function resyncRepeatedly(): Promise<number> {
    const start = Date.now();
    for (; Date.now() - start < count * MS_PER_SAMPLE; passes++) await side.resync(population);
    finish.abort();
    return Date.now() - start;
  }
  const [busy, ms] = await Promise.all([
    cluster.drive<Sample[]>('probe', load, finish.signal),
    resyncRepeatedly(),
  ]);
  const [idleP99, p99] = [delayOf(idle, 0.99), delayOf(busy, 0.99)];
  const seconds = ms / passes / 1000;
  bench.note('resync', side.name, {
    idleP99,
    p99,
    slowdown: p99 / idleP99,
    seconds,
    samples: busy.length,
    ...costs,
  });
  await side.settled();
}

async function measureRestart(bench: Bench, side: Side, population: number): Promise<void> {
  // With no change at all, every reconcile is one of an unchanged object.
  await side.stop();
  await side.start(population);
  const reconciles = await side.reconciles();
  const lists = side === bench.longshore && { lists: await bench.longshore.lists() };

  await side.stop();
  const seconds = await bench.cluster.firstServedAfter(() => side.launch(), population);
  bench.note('restart', side.name, { seconds, reconciles, ...lists });
}

export const large: Experiment = {
  rows: ['restart', 'resync'],
  async run(bench) {
    const { only } = bench.options;
    const population = bench.size(50_000);
    await bench.cluster.populate(population);
    for (const side of bench.turns(bench.sides)) {
      await side.start(population);
      if (only.includes('resync')) await measureResync(bench, side, population);
      if (only.includes('restart')) await measureRestart(bench, side, population);
      await side.stop();
    }
  },
};
