import { loadavg } from 'node:os';
import { join } from 'node:path';
import { describeRun } from '../../bench/environment.ts';
import { TOPOLOGIES } from '../redis.ts';
import { Rig } from '../rig.ts';
import { converge } from '../run.ts';
import { createProbes, PROBE_MS } from './probe.ts';
import { type Figures, type Trial, TRIALS } from './trials.ts';

function rowsOf(fault: string, results: Figures[]): string[] {
  return Object.keys(results[0]!).map((name, row) => {
    const values = results.map((figures) => figures[name]!).sort((a, b) => a - b);
    const middle = (values.length - 1) / 2;
    const median = (values[Math.floor(middle)]! + values[Math.ceil(middle)]!) / 2;
    const show = (value: number) => (name.endsWith(', s') ? (value / 1000).toFixed(2) : Math.round(value));
    return `| ${row === 0 ? fault : ''} | ${name} | ${show(median)} | ${show(values.at(-1)!)} | ${values.length} |`;
  });
}

async function settle(rig: Rig): Promise<void> {
  const [finding] = [...(await converge(rig, { quietMs: 100 })), ...rig.findings];
  if (finding) throw new Error(`Cannot measure, since a guarantee is broken: ${finding.detail}`);
}

async function* measureOn(rig: Rig, trials: Trial[], repeats: number): AsyncGenerator<string> {
  rig.replicas.forEach((replica) => replica.start());
  await rig.hub.workload.populate();
  await createProbes(rig);
  await settle(rig);
  for (const { fault, atMost = repeats, measure } of trials) {
    const results: Figures[] = [];
    while (results.length < Math.min(atMost, repeats)) {
      rig.note(fault);
      results.push(await measure(rig));
      await settle(rig);
    }
    yield* rowsOf(fault, results);
  }
}

/** Yields the lines of a Markdown table as they are measured. */
export async function* measureRecovery(directory: string, repeats: number): AsyncGenerator<string> {
  const { date, commit, machine, versions } = await describeRun([]);
  yield `Measured on ${date} at commit ${commit}, on ${machine}, with ${versions}. The load was ${loadavg()[0]!.toFixed(1)} at the start, and an object changes every ${PROBE_MS} ms.`;
  yield '\n| Fault | Figure | Median | Worst | Trials |\n| --- | --- | --: | --: | --: |';
  for (const topology of TOPOLOGIES) {
    const trials = TRIALS.filter((trial) => (trial.topology ?? 'single') === topology);
    const rig = await Rig.start({ directory: join(directory, topology), seed: 'recovery', topology });
    try {
      yield* measureOn(rig, trials, repeats);
    } finally {
      await rig.stop();
    }
  }
}
