import { join } from 'node:path';
import { startRedis } from '../../infra/sandbox/redis.ts';
import { ClientNodeSide } from './client-node-side.ts';
import { Cluster } from './cluster.ts';
import { LongshoreSide } from './longshore-side.ts';
import { PeerSide } from './peer-side.ts';
import type { Programs } from './programs.ts';
import type { Series } from './report/results.ts';
import { formatNumber } from './report/statistics.ts';
import type { Side } from './side.ts';
import { meterCpu, type Roles, sum } from './usage.ts';

export interface Options {
  only: string[];
  rounds: number;
  scale: number;
  alone?: boolean;
  profile?: string;
}

/** What an experiment works with. Each has a control plane and a Redis of its own. */
export class Bench {
  readonly rows: Record<string, Series> = {};
  readonly options: Options;
  readonly cluster: Cluster;
  readonly longshore: LongshoreSide;
  readonly peer: PeerSide;
  readonly clientNode: ClientNodeSide;
  /** Those that take part. */
  readonly sides: Side[];

  constructor(options: Options, cluster: Cluster, longshore: LongshoreSide) {
    this.options = options;
    this.cluster = cluster;
    this.longshore = longshore;
    this.peer = new PeerSide(cluster);
    this.clientNode = new ClientNodeSide(cluster);
    this.sides = options.alone ? [longshore] : [longshore, this.peer, this.clientNode];
  }

  /** A count under --scale. */
  size(full: number): number {
    return Math.max(10, Math.round(full * this.options.scale));
  }

  /** Every contestant once a round, with another going first each time. Those in `once` have only the first round. */
  *turns<T>(contestants: T[], once: unknown[] = [this.clientNode]): Generator<T> {
    for (let round = 0; round < this.options.rounds; round++) {
      const playing = contestants.filter((contestant) => round === 0 || !once.includes(contestant));
      for (let place = 0; place < playing.length; place++) yield playing[(round + place) % playing.length]!;
    }
  }

  /** Adds one round's value to each of the row's series `WHO.NAME`. */
  note(row: string, who: string, values: Record<string, number>): void {
    const series = (this.rows[row] ??= {});
    for (const [name, value] of Object.entries(values)) {
      if (!Number.isFinite(value)) throw new Error(`${row} measured ${value} for ${who}.${name}`);
      (series[`${who}.${name}`] ??= []).push(Number(value.toPrecision(5)));
    }
    const shown = Object.entries(values).map(([name, value]) => `${name}=${formatNumber(value)}`);
    console.error(`  ${row}, ${who}: ${shown.join(' ')}`);
  }

  /**
   * Returns a function that gives each role's CPU milliseconds since now, for each of `units`. `cpu.own` is the sum
   * of the side's roles.
   */
  meter(side?: Side, others: Roles = this.cluster.roles): (units: number) => Record<string, number> {
    const [readOwn, readOthers] = [meterCpu(side?.roles ?? {}), meterCpu(others)];
    return (units) => {
      const own = readOwn();
      const all = { ...own, ...(side && { own: sum(Object.values(own)) }), ...readOthers() };
      return Object.fromEntries(Object.entries(all).map(([role, ms]) => [`cpu.${role}`, ms / units]));
    };
  }
}

export interface Experiment {
  /** The names by which --only selects it. */
  rows: string[];
  run(bench: Bench): Promise<void>;
}

/** Rejects as soon as any process crashes. The caller then exits, which ends the rest. */
export async function runExperiment(
  experiment: Experiment,
  programs: Programs,
  options: Options,
): Promise<Record<string, Series>> {
  let onCrash!: (error: Error) => void;
  const crashed = new Promise<never>((_, reject) => (onCrash = reject));

  async function run(): Promise<Record<string, Series>> {
    const cluster = await Cluster.start(programs, onCrash);
    await cluster.prepare();
    const profiles = options.profile && join(options.profile, experiment.rows.join('-'));
    const longshore = new LongshoreSide(cluster, await startRedis({ tcp: true, onCrash }), profiles);
    const bench = new Bench(options, cluster, longshore);
    await experiment.run(bench);
    for (const side of bench.sides) await side.close();
    await cluster.stop();
    return bench.rows;
  }
  return Promise.race([run(), crashed]);
}
