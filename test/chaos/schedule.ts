import { setTimeout as delay } from 'node:timers/promises';
import { FAULTS } from './faults.ts';
import type { Replica } from './processes.ts';
import { Random } from './random.ts';
import type { TopologyName } from './redis.ts';
import type { Rig } from './rig.ts';

const ROUND = 25;
const RARE_EVERY = 250;
const MAX_AT_ONCE = 4;

export interface Step {
  fault: string;
  /** The pause before the next step. */
  gapMs: number;
  ms: number;
  /** Chooses the replica. */
  pick: number;
}

export interface ScheduleOptions {
  seed: string;
  topology: TopologyName;
  /** Default: as many as it takes to draw each once. */
  faults?: number;
  only?: string[];
}

export function faultsFor(topology: TopologyName): string[] {
  return Object.keys(FAULTS).filter((name) => FAULTS[name]!.topologies?.includes(topology) ?? true);
}

/**
 * Rounds of faults, after each of which the cluster must converge. The first has every fault once. Every other one
 * of the rest leaves out the faults that rerun every key.
 */
export function schedule({ seed, topology, faults, only }: ScheduleOptions): Step[][] {
  const random = new Random(`${seed}/schedule`);
  const names = only ?? faultsFor(topology);
  const weightOf = (name: string) => FAULTS[name]!.weight || (only ? 1 : 0);
  const weighted = names.flatMap((name) => Array<string>(weightOf(name)).fill(name));
  const revealing = weighted.filter((name) => !FAULTS[name]!.rerunsAll);
  const rare = names.filter((name) => weightOf(name) === 0);

  const rounds = [random.shuffled([...new Set(weighted)]).slice(0, faults)];
  for (let drawn = rounds[0]!.length; drawn < (faults ?? 0);) {
    const deck = rounds.length % 2 === 1 && revealing.length > 0 ? revealing : weighted;
    const draw = () => random.pick(++drawn % RARE_EVERY === RARE_EVERY / 2 && rare.length > 0 ? rare : deck);
    rounds.push(Array.from({ length: Math.min(ROUND, faults! - drawn) }, draw));
  }
  return rounds.map((round) =>
    round.map((fault) => ({
      fault,
      gapMs: random.between(50, 600),
      ms: random.between(...FAULTS[fault]!.lasts),
      pick: random.between(0, 59),
    })),
  );
}

function targetsOf(rig: Rig, { fault, pick }: Step): (Replica | string)[] {
  const { workers, watchers } = rig;
  const replicas = {
    workers,
    watchers,
    worker: [workers[pick % workers.length]!],
    watcher: [watchers[pick % watchers.length]!],
  };
  return FAULTS[fault]!.targets.flatMap((target) => replicas[target] ?? target);
}

/** Starts each step as soon as its targets are free, and returns how many it ran once all are mended. */
export async function play(rig: Rig, steps: Step[], signal: AbortSignal): Promise<number> {
  const waiting = steps.map((step) => ({ step, targets: targetsOf(rig, step) }));
  const active = new Map<Promise<void>, (Replica | string)[]>();
  const errors: unknown[] = [];
  while (waiting.length > 0 && !signal.aborted && errors.length === 0) {
    const busy = [...active.values()].flat();
    const next = waiting.findIndex(({ targets }) => !targets.some((target) => busy.includes(target)));
    if (next < 0 || active.size >= MAX_AT_ONCE) {
      await Promise.race(active.keys());
      continue;
    }
    const { step, targets } = waiting.splice(next, 1)[0]!;
    const replicas = targets.filter((target) => typeof target !== 'string');
    const label = [step.fault, `${step.ms} ms`, ...replicas.map(({ setup }) => setup.name)].join(', ');
    rig.note(`begin ${label}`);
    const injected: Promise<void> = FAULTS[step.fault]!.inject({ rig, replicas, ms: step.ms })
      .catch((cause) => void errors.push(new Error(`Cannot inject ${label}`, { cause })))
      .then(() => {
        active.delete(injected);
        rig.note(`end   ${label}`);
      });
    active.set(injected, targets);
    await delay(step.gapMs);
  }
  await Promise.all(active.keys());
  if (errors.length > 0) throw errors[0];
  return steps.length - waiting.length;
}
