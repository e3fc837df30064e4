import { setTimeout as delay } from 'node:timers/promises';
import type { Experiment } from '../bench.ts';

/** Some seconds after its last work V8 shrinks the heap, with full collections that happen once and are no idle cost. */
const REST_MS = 45_000;
/** A whole number of the periods of Longshore's heartbeats, syncs and clean-up. */
const WINDOW_MS = 30_000;

/** One round. The sides have nothing to write, so they idle together, and nothing is scraped meanwhile. */
export const idle: Experiment = {
  rows: ['idle'],
  async run(bench) {
    const { cluster, longshore, sides } = bench;
    const [population, ms] = [bench.size(5000), bench.size(WINDOW_MS)];
    await cluster.populate(population);
    await Promise.all(sides.map((side) => side.start(population)));
    await delay(bench.size(REST_MS));
    const before = await longshore.redisCommands();
    const meters = sides.map((side) => bench.meter(side, {}));
    await delay(ms);
    for (const [i, side] of sides.entries()) bench.note('idle', side.name, meters[i]!(ms / 1000));
    bench.note('idle', longshore.name, {
      commands: ((await longshore.redisCommands()) - before) / (ms / 1000),
    });
  },
};
