import assert from 'node:assert/strict';
import type { Bench, Experiment } from '../bench.ts';
import { CHILD, type Cluster, keyOf, WIDGET } from '../cluster.ts';
import { CONCURRENCY, type Side } from '../side.ts';

/** Every side, and the direct writers, must leave the same objects behind. */
async function checkWork({ admin }: Cluster, number: number): Promise<void> {
  const { metadata, spec, status } = await admin.get(WIDGET, keyOf(number));
  const child = await admin.get(CHILD, keyOf(number));
  const { name, uid } = metadata;
  assert.deepEqual(child.data, { text: spec.text });
  assert.deepEqual(child.metadata.ownerReferences, [
    { ...WIDGET, name, uid, controller: true, blockOwnerDeletion: true },
  ]);
  const ready = { type: 'Ready', status: 'True', reason: 'Reconciled', message: '', observedGeneration: 1 };
  const { lastTransitionTime } = status.conditions[0];
  const conditions = [{ ...ready, lastTransitionTime }];
  assert.deepEqual(status, { configMap: name, observedGeneration: 1, conditions });
}

/** Without a side, the load generator sends the writes itself: Longshore's by `apply`, the peer's by `create`. */
async function measure(bench: Bench, who: string, side?: Side): Promise<void> {
  const { cluster, longshore } = bench;
  const [warmUp, count] = [bench.size(500), bench.size(5000)];
  const flags = { direct: side ? '' : who, concurrency: CONCURRENCY };
  const counters = async (): Promise<Record<string, number>> => {
    const { reads, writes } = await cluster.requests();
    return {
      reads,
      writes,
      ...(side && { reconciles: await side.reconciles() }),
      ...(side === longshore && { events: await longshore.events() }),
    };
  };

  await cluster.populate(1);
  await side?.start(1);
  await cluster.drive('converge', { ...flags, from: 1, count: warmUp });
  await side?.settled();

  const before = await counters();
  const cpu = bench.meter(side);
  const ms = await cluster.drive<number>('converge', { ...flags, from: 1 + warmUp, count });
  await side?.settled();
  const costs = cpu(count);
  const counts = Object.entries(await counters()).map(([name, n]) => [name, (n - before[name]!) / count]);
  await checkWork(cluster, warmUp + count);
  await side?.reset();
  bench.note('converge', who, { rate: (count / ms) * 1000, ...costs, ...Object.fromEntries(counts) });
}

export const converge: Experiment = {
  rows: ['converge'],
  async run(bench) {
    const sides = new Map<string, Side>(bench.sides.map((side) => [side.name, side]));
    const ceilings = bench.options.alone ? [] : ['apply', 'create'];
    // The first to meet a new API server would pay for growing its heap and caches.
    await bench.cluster.drive('converge', { direct: 'apply', count: bench.size(1000) });
    for (const who of bench.turns([...sides.keys(), ...ceilings], [bench.clientNode.name, ...ceilings])) {
      await measure(bench, who, sides.get(who));
    }
  },
};
