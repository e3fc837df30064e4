import { definition, viewers } from '../../support/rbac.ts';
import type { Experiment } from '../bench.ts';
import type { Sample } from '../cluster.ts';
import { delayOf } from './latency.ts';

const TEAMS = 100;

/** As in `relabel` in driver/probe.go. */
const teamOf = (number: number) => `team-${String(number % TEAMS).padStart(3, '0')}`;

export const rbac: Experiment = {
  rows: ['rbac'],
  async run(bench) {
    const { cluster, longshore } = bench;
    const { admin } = cluster;
    await cluster.install('rbac');
    longshore.functions = 'rbac';
    for (let number = 0; number < TEAMS; number++) {
      const team = teamOf(number);
      await admin.apply(definition(team, viewers('members', { matchLabels: { team } }, 'ann')));
    }

    const count = bench.size(50);
    let [made, shift] = [0, 0];
    const relabel = () =>
      cluster.drive<Sample[]>('relabel', {
        among: count,
        count,
        interval: '100ms',
        teams: TEAMS,
        shift: ++shift,
      });
    for (const [label, full] of Object.entries({ small: 500, large: 5000 })) {
      const numbers = Array.from({ length: bench.size(full) - made }, () => made++);
      await Promise.all(numbers.map((n) => admin.createNamespace(`tenant-${n}`, { team: teamOf(n) })));
      await longshore.start(0);
      // Processes that had made ten times the bindings would be the better compiled, so both sizes get new ones.
      await longshore.stop();
      await longshore.start(0);
      await relabel();
      for (const side of bench.turns([longshore])) {
        await side.settled();
        bench.note('rbac', side.name, { [label]: delayOf(await relabel(), 0.5) });
      }
      await longshore.stop();
    }
  },
};
