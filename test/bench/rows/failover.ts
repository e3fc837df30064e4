import type { Experiment } from '../bench.ts';

const SHORT_LEASE_SECONDS = 2;

/** client-node has no leader election, and so no standby. */
export const failover: Experiment = {
  rows: ['failover'],
  async run(bench) {
    const { cluster, longshore, peer } = bench;
    const population = bench.size(1000);
    const contestants = [
      { who: 'longshore', side: longshore },
      { who: 'peer', side: peer },
      { who: 'short-lease', side: peer, deployment: { leaseSeconds: SHORT_LEASE_SECONDS } },
    ].filter(({ side }) => bench.sides.includes(side));
    await cluster.populate(population);
    // The default Lease takes long to run out, and its length sets the result.
    const once = contestants.filter(({ who }) => who === 'peer');
    for (const { who, side, deployment } of bench.turns(contestants, once)) {
      await side.start(population, deployment);
      const active = await side.addStandby(population, deployment);
      const seconds = await cluster.firstServedAfter(() => side.stop([active], 'SIGKILL'), population);
      bench.note('failover', who, { seconds });
      await side.reset();
    }
  },
};
