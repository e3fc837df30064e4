// One cluster's latency while a second hangs and a third floods. docs/reference/performance.md has the method.
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { FLEET_LIMITS } from '../../../infra/kube/throttle.ts';
import { writeContexts } from '../../../infra/sandbox/kubeconfig.ts';
import { freePort, startServer } from '../../../infra/sandbox/process.ts';
import { startRedis } from '../../../infra/sandbox/redis.ts';
import type { Backlog } from '../../../worker/gateway/backlog.ts';
import { Cluster, type Flags, type Sample } from '../cluster.ts';
import type { Programs } from '../programs.ts';
import type { Series } from '../report/results.ts';
import { formatNumber } from '../report/statistics.ts';
import { delayOf, LIGHT_LOAD } from '../rows/latency.ts';
import { type Member, poll, read } from '../side.ts';

const HUNG_KEYS = 1000;
/** The start of a hang is timed apart. It would set the p99 of both trials alike, and hide the flood's part. */
const HANG_MS = 4000;

export interface IsolationOptions {
  rounds: number;
  /** Shrinks every count, for a quick try. */
  floodScale: number;
}

type Clusters = Record<'steady' | 'hung' | 'flood', Cluster>;

interface Flood {
  command: 'seed' | 'converge';
  widgets: number;
  /** What the load generator does in Longshore's place, so that the flooded API server has the same work. */
  unserved?: Flags;
}

const FLOODS: Record<string, Flood> = {
  /** Converged widgets with their children, as fast as the API server takes them. */
  burst: { command: 'seed', widgets: 25_000 },
  /** New widgets, whose children and statuses are written at a fleet's default rate. */
  writing: { command: 'converge', widgets: 2000, unserved: { direct: 'apply', rate: FLEET_LIMITS.rate } },
};

/** A watcher, a worker and a Redis with default settings, for some of the clusters. */
async function startLongshore(clusters: Partial<Clusters>) {
  const {
    programs,
    onCrash,
    plane: { directory },
  } = clusters.steady!;
  const kubeconfig = join(directory, 'fleet.kubeconfig');
  const access = Object.entries(clusters).map(([name, { plane }]) => [
    name,
    { ...plane, token: plane.adminToken },
  ]);
  await writeContexts(kubeconfig, Object.fromEntries(access));
  const redis = await startRedis({ tcp: true, onCrash });

  async function start(role: string): Promise<Member> {
    const address = `127.0.0.1:${await freePort()}`;
    const args = [
      programs.longshore,
      role,
      '--all-contexts',
      `--kubeconfig=${kubeconfig}`,
      `--listen=${address}`,
    ];
    const env = { LONGSHORE_FUNCTIONS: programs.workload, REDIS_URL: redis.url };
    const launch = { program: process.execPath, args, env, logFile: join(directory, `${role}.log`) };
    const { pid, kill } = await startServer(launch, () => true, { onCrash });
    return { role, url: `http://${address}`, pid, kill };
  }
  const [watcher, worker] = [await start('watch'), await start('work')];
  await Promise.all([watcher, worker].map((member) => read(member, '/readyz')));
  const work = async (): Promise<Backlog> => JSON.parse(await read(watcher, '/due'));
  await poll('Longshore is idle', async () => (await work()).settled);
  return {
    lane: async (name: string) => (await work()).controllers.find(({ cluster }) => cluster === name)!,
    async stop() {
      await Promise.all([watcher, worker].map(({ kill }) => kill('SIGKILL')));
      await redis.stop();
    },
  };
}

/** Times the steady cluster's changes from the start of the flood until all its work is done. */
async function trial(clusters: Clusters, kind: Flood, isServed: boolean, size: (full: number) => number) {
  const { steady, hung, flood } = clusters;
  const probe = { among: size(1000), interval: LIGHT_LOAD };
  await Promise.all([steady.populate(probe.among), hung.drive('clear')]);
  const longshore = await startLongshore(isServed ? clusters : { steady, hung });
  await steady.drive('probe', { ...probe, count: size(300), interval: '10ms' });

  const finish = new AbortController();
  const hanging = hung.drive('converge', { count: HUNG_KEYS }, finish.signal);
  await poll('the cluster that will hang has a queue', async () => (await longshore.lane('hung')).due > 100);
  process.kill(hung.plane.pids.apiServer, 'SIGSTOP');

  const probing = steady.drive<Sample[]>('probe', probe, finish.signal);
  await delay(HANG_MS);
  const startedAt = Date.now();
  await flood.drive(kind.command, { count: size(kind.widgets), ...(!isServed && kind.unserved) });
  // A reading costs the watcher and Redis as much as several changes.
  if (isServed) while ((await longshore.lane('flood')).due > 0) await delay(1000);
  finish.abort();
  const seconds = (Date.now() - startedAt) / 1000;
  const [all] = await Promise.all([probing, hanging]);

  if ((await longshore.lane('hung')).due === 0) throw new Error('The hung cluster had no work');
  await longshore.stop();
  process.kill(hung.plane.pids.apiServer, 'SIGCONT');
  const samples = all.filter(({ sent }) => sent >= startedAt);
  const hang = delayOf(all.slice(0, -samples.length), 1);
  return { hang, p50: delayOf(samples, 0.5), p99: delayOf(samples, 0.99), changes: samples.length, seconds };
}

/**
 * Yields all figures so far after each pair of trials, by `FLOOD.served.FIGURE` and `FLOOD.unserved.FIGURE`. Times are
 * milliseconds from sending a change to its child's write.
 */
export async function* measureIsolation(
  programs: Programs,
  { rounds, floodScale }: IsolationOptions,
  onCrash: (error: Error) => void,
): AsyncGenerator<Series> {
  const size = (full: number) => Math.max(10, Math.round(full * floodScale));
  const startCluster = async () => {
    const cluster = await Cluster.start(programs, onCrash);
    await cluster.prepare();
    return cluster;
  };
  const [steady, hung] = await Promise.all([startCluster(), startCluster()]);
  const series: Series = {};
  for (let round = 0; round < rounds; round++) {
    for (const [name, kind] of Object.entries(FLOODS)) {
      for (const isServed of round % 2 === 0 ? [true, false] : [false, true]) {
        const who = `${name}.${isServed ? 'served' : 'unserved'}`;
        // A new cluster is quicker than emptying the last one.
        const flood = await startCluster();
        const figures = Object.entries(await trial({ steady, hung, flood }, kind, isServed, size));
        await flood.stop();
        for (const [figure, value] of figures) (series[`${who}.${figure}`] ??= []).push(value);
        console.error(`  ${who}: ${figures.map(([figure, n]) => `${figure}=${formatNumber(n)}`).join(' ')}`);
      }
      yield series;
    }
  }
  await Promise.all([steady.stop(), hung.stop()]);
}
