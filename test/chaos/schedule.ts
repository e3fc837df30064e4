import { setTimeout as delay } from 'node:timers/promises';
import type { Cluster } from './cluster.ts';
import { FAULTS, type Target } from './faults.ts';
import type { Replica } from './processes.ts';
import { Random } from './random.ts';
import type { TopologyName } from './redis.ts';
import type { Rig } from './rig.ts';

/** A fleet has more that can fail at once. */
const ROUND = { lone: 25, fleet: 60, calm: 12 };
const MAX_AT_ONCE = { lone: 4, fleet: 7 };
const CALM_EVERY = 5;
const RARE_EVERY = 250;

export interface Step {
  fault: string;
  /** The pause before the next step. */
  gapMs: number;
  ms: number;
  /** Chooses the replica and the cluster. */
  pick: number;
}

export interface ScheduleOptions {
  seed: string;
  topology: TopologyName;
  fleet?: boolean;
  /** Default: as many as it takes to draw each once. */
  faults?: number;
  only?: string[];
}

export function faultsFor(topology: TopologyName, fleet = false): string[] {
  return Object.entries(FAULTS)
    .filter(
      ([, { topologies, only }]) =>
        (topologies?.includes(topology) ?? true) && only !== (fleet ? 'lone' : 'fleet'),
    )
    .map(([name]) => name);
}

const isCalm = (name: string) => FAULTS[name]!.isCalm === true;

/** In such a round the agents and gateways fail one at a time, and no watcher may list. */
export function isCalmRound(rig: Rig, steps: Step[]): boolean {
  return rig.agents.length > 0 && steps.every(({ fault }) => isCalm(fault));
}

/**
 * Rounds of faults, after each of which the cluster must converge. The first has every fault once. Every other one
 * of the rest leaves out the faults that rerun every key. A fleet has the calm faults in a first round of their own,
 * and in every fifth.
 */
export function schedule({ seed, topology, fleet, faults, only }: ScheduleOptions): Step[][] {
  const random = new Random(`${seed}/schedule`);
  const names = only ?? faultsFor(topology, fleet);
  // A fleet's own faults count double. The others would keep both of its workers down for most of a round.
  const weightOf = (name: string) =>
    FAULTS[name]!.weight * (FAULTS[name]!.only === 'fleet' ? 2 : 1) || (only ? 1 : 0);
  const weighted = names.flatMap((name) => Array<string>(weightOf(name)).fill(name));
  const revealing = weighted.filter((name) => !FAULTS[name]!.rerunsAll);
  const rare = names.filter((name) => weightOf(name) === 0);

  const calm = fleet ? weighted.filter(isCalm) : [];

  const once = random.shuffled([...new Set(weighted)]).slice(0, faults);
  const rounds = [
    once.filter((name) => calm.includes(name)),
    once.filter((name) => !calm.includes(name)),
  ].filter((round) => round.length > 0);
  for (let drawn = once.length; drawn < (faults ?? 0);) {
    const isCalmTurn = rounds.length % CALM_EVERY === 0 && calm.length > 0;
    const deck = isCalmTurn ? calm : rounds.length % 2 === 1 && revealing.length > 0 ? revealing : weighted;
    const size = ROUND[isCalmTurn ? 'calm' : fleet ? 'fleet' : 'lone'];
    const draw = () => random.pick(++drawn % RARE_EVERY === RARE_EVERY / 2 && rare.length > 0 ? rare : deck);
    rounds.push(Array.from({ length: Math.min(size, faults! - drawn) }, draw));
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

function aim(
  rig: Rig,
  step: Step,
  isCalmly: boolean,
): { step: Step; cluster: Cluster; targets: (Replica | string)[] } {
  const { workers, watchers, gateways, agents, clusters, hub } = rig;
  const { targets } = FAULTS[step.fault]!;
  const one = <T>(items: T[]) => items[step.pick % items.length]!;
  const isForHub = targets.includes('hub') && !targets.includes('api');
  const cluster = isForHub ? hub : one(targets.includes('member') ? clusters.slice(1) : clusters);
  const tunnels = isCalmly ? ['tunnels'] : [];
  const meanings: Partial<Record<Target, (Replica | string)[]>> = {
    workers,
    watchers,
    worker: [one(workers)],
    watcher: [one(watchers)],
    gateway: [one(gateways), ...tunnels],
    agent: [one(agents), ...tunnels],
    hub: [`api of ${hub.name}`],
    member: [`api of ${cluster.name}`],
    api: [`api of ${cluster.name}`],
    tally: [`tally of ${cluster.name}`],
    bulk: [`bulk of ${cluster.name}`],
  };
  return { step, cluster, targets: targets.flatMap((target) => meanings[target] ?? target) };
}

/** Starts each step as soon as its targets are free, and returns how many it ran once all are mended. */
export async function play(rig: Rig, steps: Step[], signal: AbortSignal): Promise<number> {
  const isCalmly = isCalmRound(rig, steps);
  const isFleet = rig.clusters.length > 1;
  const waiting = steps.map((step) => aim(rig, step, isCalmly));
  const active = new Map<Promise<void>, (Replica | string)[]>();
  const errors: unknown[] = [];
  while (waiting.length > 0 && !signal.aborted && errors.length === 0) {
    const busy = [...active.values()].flat();
    const next = waiting.findIndex(({ targets }) => !targets.some((target) => busy.includes(target)));
    if (next < 0 || active.size >= MAX_AT_ONCE[isFleet ? 'fleet' : 'lone']) {
      await Promise.race(active.keys());
      continue;
    }
    const { step, cluster, targets } = waiting.splice(next, 1)[0]!;
    const replicas = targets.filter((target) => typeof target !== 'string');
    const names = [...(isFleet ? [cluster.name] : []), ...replicas.map(({ setup }) => setup.name)];
    const label = [step.fault, `${step.ms} ms`, ...names].join(', ');
    if (isCalmly && targets.includes('tunnels')) await rig.allTunnels();
    rig.note(`begin ${label}`);
    const injected: Promise<void> = FAULTS[step.fault]!.inject({ rig, cluster, replicas, ms: step.ms })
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
