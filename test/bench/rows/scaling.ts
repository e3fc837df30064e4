import type { Bench, Experiment } from '../bench.ts';
import type { Side } from '../side.ts';
import { meterMachine } from '../usage.ts';

/** `busy` is the percentage of the machine's cores that all processes used. */
async function measure(bench: Bench, side: Side, replicas: number, concurrency: number) {
  const { cluster } = bench;
  // Only the peer's leader works, so more objects would only make its turn longer.
  const slots = concurrency * (side === bench.longshore ? replicas : 1);
  const [warmUp, count] = [bench.size(10 * slots), bench.size(40 * slots)];
  await cluster.populate(1);
  await side.start(1, { replicas, concurrency, waitMs: 100 });
  await cluster.drive('converge', { from: 1, count: warmUp });
  await side.settled();
  const share = meterMachine();
  const ms = await cluster.drive<number>('converge', { from: 1 + warmUp, count });
  const busy = share();
  await side.reset();
  return { rate: (count / ms) * 1000, busy };
}

async function oneAndFour(bench: Bench, side: Side, concurrency: number) {
  const [one, four] = [
    await measure(bench, side, 1, concurrency),
    await measure(bench, side, 4, concurrency),
  ];
  return { one: one.rate, four: four.rate, gain: four.rate / one.rate, busy: four.busy };
}

export const scaling: Experiment = {
  rows: ['scaling'],
  async run(bench) {
    const { longshore, peer, clientNode } = bench;
    // Four processes at the default of 16 would ask for more writes than a small machine's API server can take.
    const concurrency = 4;
    // The wait sets the pace of a single process, so one round is enough for the others.
    for (const side of bench.turns(bench.sides, [peer, clientNode])) {
      const figures =
        side === clientNode
          ? { one: (await measure(bench, side, 1, concurrency)).rate }
          : await oneAndFour(bench, side, concurrency);
      bench.note('scaling', side.name, figures);
    }
    // With cores to spare, any loss that is left is the queue's.
    bench.note('scaling', 'longshore.single', await oneAndFour(bench, longshore, 1));
  },
};
