import type { Experiment } from '../bench.ts';
import { keyOf, type Sample, WIDGET } from '../cluster.ts';
import { poll } from '../side.ts';

export const coldStart: Experiment = {
  rows: ['cold-start'],
  async run(bench) {
    const { cluster } = bench;
    for (const side of bench.turns(bench.sides, [])) {
      await cluster.populate(1);
      await side.start(1);
      await side.stopReconcilers();

      async function launchOnceChanged(): Promise<number> {
        const generation = async () => (await cluster.admin.get(WIDGET, keyOf(0))).metadata.generation;
        await poll('the change is stored', async () => (await generation()) > 1);
        const launchedAt = Date.now();
        await side.launch();
        return launchedAt;
      }
      const [[sample], launchedAt] = await Promise.all([
        cluster.drive<Sample[]>('probe', { count: 1 }),
        launchOnceChanged(),
      ]);
      bench.note('cold-start', side.name, { seconds: (sample!.status - launchedAt) / 1000 });
      await side.settled();
      await side.reset();
    }
  },
};
