import { setTimeout as delay } from 'node:timers/promises';
import type { Experiment } from '../bench.ts';

/** One round whatever --rounds says, since these are counts. */
export const requests: Experiment = {
  rows: ['requests'],
  async run(bench) {
    const { cluster } = bench;
    const [first, count, idleMs] = [bench.size(4500), bench.size(500), bench.size(5000)];
    await cluster.populate(first);
    for (const [turn, side] of bench.sides.entries()) {
      const seeded = first + turn * count;
      await side.start(seeded);
      const [atStart, reconcilesAtStart] = [await cluster.requests(), await side.reconciles()];
      await cluster.drive('converge', { from: seeded, count });
      await cluster.drive('probe', { from: seeded, among: count, count: bench.size(100), interval: '10ms' });
      await side.settled();

      const converged = await cluster.requests();
      await side.resync(seeded + count);
      await delay(idleMs);

      const atEnd = await cluster.requests();
      bench.note('requests', side.name, {
        reads: atEnd.reads - atStart.reads,
        reconciles: (await side.reconciles()) - reconcilesAtStart,
        writes: atEnd.writes - converged.writes,
        ...(side !== bench.clientNode && { leases: atEnd.leases - converged.leases }),
      });
      await side.reset();
    }
  },
};
