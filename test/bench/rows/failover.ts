import type { Experiment } from '../bench.ts';

export const failover: Experiment = {
  rows: ['failover'],
  async run(bench) {
    const { cluster } = bench;
    const population = bench.size(1000);
    for (const side of bench.turns(bench.sides)) {
      await cluster.populate(population);
      await side.start(population);
      const active = await side.addStandby(population);
      const killedAt = Date.now();
      await side.stop([active], 'SIGKILL');
      const seconds = ((await cluster.firstServed(population)) - killedAt) / 1000;
      bench.note('failover', side.name, { seconds });
      await side.reset();
    }
  },
};
