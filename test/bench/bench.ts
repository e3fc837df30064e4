import { join } from 'node:path';
import { startRedis } from '../../infra/sandbox/redis.ts';
import { Cluster } from './cluster.ts';
import { LongshoreSide } from './longshore-side.ts';
import { PeerSide } from './peer-side.ts';
import type { Programs } from './programs.ts';
import type { Series } from './report/results.ts';
import { formatNumber } from './report/statistics.ts';
import type { Side } from './side.ts';
import { meterCpu } from './usage.ts';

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
  readonly sides: Side[];

  constructor(options: Options, cluster: Cluster, longshore: LongshoreSide, peer: PeerSide) {
    this.options = options;
    this.cluster = cluster;
    this.longshore = longshore;
    this.sides = options.alone ? [longshore] : [longshore, peer];
  }

  /** A count under --scale. */
  size(full: number): number {
    return Math.max(10, Math.round(full * this.options.scale));
  }

  /** Every contestant once a round, with another going first each time. */
  *turns<T>(contestants: T[]): Generator<T> {
    for (let round = 0; round < this.options.rounds; round++) {
      for (let place = 0; place < contestants.length; place++) {
        yield contestants[(round + place) % contestants.length]!;
      }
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

  /** Returns a function that gives each process's CPU milliseconds since now, for each of `units`. */
  meter(side?: Side, prefix = 'cpu'): (units: number) => Record<string, number> {
    const read = meterCpu({ ...side?.roles, ...this.cluster.roles });
    return (units) =>
      Object.fromEntries(Object.entries(read()).map(([role, ms]) => [`${prefix}.${role}`, ms / units]));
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
    const longshore = new LongshoreSide(cluster, onCrash, await startRedis({ tcp: true, onCrash }), profiles);
    const bench = new Bench(options, cluster, longshore, new PeerSide(cluster, onCrash));
    await experiment.run(bench);
    for (const side of bench.sides) await side.close();
    await cluster.stop();
    return bench.rows;
  }
  return Promise.race([run(), crashed]);
}
