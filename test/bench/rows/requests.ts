import { setTimeout as delay } from 'node:timers/promises';
import type { Experiment } from '../bench.ts';

export const requests: Experiment = {
  rows: ['requests'],
  async run(bench) {
    const { cluster } = bench;
    const [seeded, count, idleMs] = [bench.size(4500), bench.size(500), bench.size(5000)];
    for (const side of bench.turns(bench.sides)) {
      await cluster.populate(seeded);
      await side.start(seeded);
      const [atStart, reconcilesAtStart] = [await cluster.requests(), await side.reconciles()];
      await cluster.drive('converge', { from: seeded, count });
      await cluster.drive('probe', { from: seeded, among: count, count: bench.size(100), interval: '10ms' });
      await side.settled();

      const converged = await cluster.requests();
      const resyncCpu = bench.meter(side, 'resyncCpu');
      await side.resync(seeded + count);
      const resyncCosts = resyncCpu(seeded + count);
      const idleCpu = bench.meter(side, 'idleCpu');
      await delay(idleMs);
      const idleCosts = idleCpu(idleMs / 1000);

      const atEnd = await cluster.requests();
      bench.note('requests', side.name, {
        reads: atEnd.reads - atStart.reads,
        reconciles: (await side.reconciles()) - reconcilesAtStart,
        writes: atEnd.writes - converged.writes,
        leases: atEnd.leases - converged.leases,
        ...resyncCosts,
        ...idleCosts,
      });
      await side.reset();
    }
  },
};
