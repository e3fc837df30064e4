// One cluster's latency while a second hangs and a third floods. docs/reference/performance.md has the method.
// Alone: node --import tsx test/bench/fleet/isolation.ts [--rounds 3] [--scale 1] [--trials NAME]…
import { existsSync, readdirSync, writeFileSync } from 'node:fs';
import { setPriority, tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { z } from 'zod';
import { createScratchDirectory } from '../../../infra/os/scratch-directory.ts';
import { writeContexts } from '../../../infra/sandbox/kubeconfig.ts';
import { freePort, startServer } from '../../../infra/sandbox/process.ts';
import { startRedis } from '../../../infra/sandbox/redis.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { Cluster, type Sample } from '../cluster.ts';
import { preparePrograms, type Programs } from '../programs.ts';
import { formatNumber, formatSpread } from '../report/statistics.ts';
import { delayOf, LIGHT_LOAD } from '../rows/latency.ts';
import { type Member, poll, read } from '../side.ts';
import { meterCpu, metricTotal } from '../usage.ts';

const EVENTS = 50_000;
const HUNG_KEYS = 1000;

export interface IsolationOptions {
  rounds: number;
  /** Shrinks every count, for a quick try. */
  scale: number;
  /** Default: all. */
  trials?: string[];
}

type Clusters = Record<'steady' | 'hung' | 'flood', Cluster>;
type Figures = Record<string, number>;
type OnCrash = (error: Error) => void;

interface Flood {
  /** How many widgets it adds to make 50,000 events. */
  widgets: number;
  command: 'seed' | 'converge';
}

const FLOODS: Record<string, Flood> = {
  /**
   * Converged widgets with their children, as fast as the API server takes them. A hundred share a revision, and a
   * watch that resumes skips the rest of one, so there are a fifth more than it takes.
   */
  burst: { command: 'seed', widgets: 30_000 },
  /** New widgets. Longshore writes each one's child and status, at the default limits. */
  writing: { command: 'converge', widgets: 16_667 },
};

/** A watcher, a worker and a Redis with default settings, for some of the clusters. */
async function startLongshore(programs: Programs, clusters: Partial<Clusters>, onCrash: OnCrash) {
  const { directory } = clusters.steady!.plane;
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
  const work = async () => JSON.parse(await read(watcher, '/due'));
  await poll('Longshore is idle', async () => (await work()).settled);
  return {
    roles: { watcher: [watcher.pid], worker: [worker.pid], redis: [redis.pid] },
    due: async (name: string): Promise<number> =>
      (await work()).controllers.find(({ cluster }) => cluster === name).due,
    events: async () =>
      metricTotal(await read(watcher, '/metrics'), 'longshore_watch_events_total', { cluster: /^flood$/ }),
    async stop() {
      await Promise.all([watcher, worker].map(({ kill }) => kill('SIGKILL')));
      await redis.stop();
    },
  };
}

type Longshore = Awaited<ReturnType<typeof startLongshore>>;

/** One set of processes, timed while idle and then beside a hung cluster and a flood. */
class Trial {
  private readonly clusters: Clusters;
  private readonly longshore: Longshore;
  private readonly size: (full: number) => number;

  constructor(clusters: Clusters, longshore: Longshore, size: (full: number) => number) {
    this.clusters = clusters;
    this.longshore = longshore;
    this.size = size;
  }

  /** `isWatched` is false where the flood is none of Longshore's business, and only takes the machine's time. */
  async run(flood: Flood, isWatched: boolean): Promise<Figures> {
    const { steady, hung } = this.clusters;
    const probe = { among: this.size(1000), interval: LIGHT_LOAD };
    await steady.drive('probe', { ...probe, count: this.size(300), interval: '10ms' });
    const idle = await steady.drive<Sample[]>('probe', { ...probe, count: this.size(500) });

    const recovered = hung.drive('converge', { count: HUNG_KEYS });
    await poll(
      'the cluster that will hang has a queue',
      async () => (await this.longshore.due('hung')) > 100,
    );
    process.kill(hung.plane.pids.apiServer, 'SIGSTOP');
    try {
      const finish = new AbortController();
      const cpu = meterCpu({
        ...this.longshore.roles,
        source: Object.values(this.clusters.flood.plane.pids),
      });
      const startedAt = performance.now();
      const probing = steady.drive<Sample[]>('probe', probe, finish.signal);
      await this.flood(flood, isWatched);
      finish.abort();
      const [seconds, used] = [(performance.now() - startedAt) / 1000, cpu()];
      const busy = await probing;
      if ((await this.longshore.due('hung')) === 0) throw new Error('The hung cluster had no work');
      return {
        idleP50: delayOf(idle, 0.5),
        idleP99: delayOf(idle, 0.99),
        p50: delayOf(busy, 0.5),
        p99: delayOf(busy, 0.99),
        ratio: delayOf(busy, 0.99) / delayOf(idle, 0.99),
        changes: busy.length,
        events: await this.longshore.events(),
        seconds,
        ...Object.fromEntries(
          Object.entries(used).map(([role, ms]) => [`cores.${role}`, ms / 1000 / seconds]),
        ),
      };
    } finally {
      process.kill(hung.plane.pids.apiServer, 'SIGCONT');
      await recovered;
    }
  }

  /** Resolves once Longshore has seen enough events, and started every key. */
  private async flood({ command, widgets }: Flood, isWatched: boolean): Promise<void> {
    await this.clusters.flood.drive(command, { count: Math.ceil((widgets * this.size(EVENTS)) / EVENTS) });
    if (!isWatched) return;
    await poll('the flood has run', async () => {
      // Each reading costs the watcher and Redis as much as several changes.
      await delay(1000);
      return (
        (await this.longshore.due('flood')) === 0 && (await this.longshore.events()) >= this.size(EVENTS)
      );
    });
  }
}

/** Leaves a cluster the CPU that nothing else wants, as the nearest thing to a machine of its own. */
function standApart({ plane }: Cluster): void {
  for (const pid of [plane.pids.apiServer, plane.pids.etcd]) {
    for (const thread of readdirSync(`/proc/${pid}/task`)) setPriority(Number(thread), 19);
    // Where the kernel groups processes by session, a thread's priority counts only within its own.
    if (existsSync(`/proc/${pid}/autogroup`)) writeFileSync(`/proc/${pid}/autogroup`, '19');
  }
}

/** Every round's figures, by `TRIAL.FIGURE`. Times are milliseconds from sending a change to its child's write. */
export async function measureIsolation(
  programs: Programs,
  { rounds, scale, trials: chosen }: IsolationOptions,
  onCrash: OnCrash,
): Promise<Record<string, number[]>> {
  const size = (full: number) => Math.max(10, Math.round(full * scale));
  const startCluster = async () => {
    const cluster = await Cluster.start(programs, onCrash);
    await cluster.prepare();
    return cluster;
  };
  const clusters = { steady: await startCluster(), hung: await startCluster(), flood: await startCluster() };
  const { steady, hung, flood } = clusters;
  const trials = [
    ['burst', FLOODS.burst!, clusters],
    ['unwatched', FLOODS.burst!, { steady, hung }],
    ['writing', FLOODS.writing!, clusters],
    // It comes last, since only root could raise the priority again.
    ['apart', FLOODS.burst!, clusters],
  ] as const;
  const series: Record<string, number[]> = {};
  for (const [name, kind, watched] of trials.filter(([name]) => chosen?.includes(name) ?? true)) {
    if (name === 'apart') standApart(flood);
    for (let round = 0; round < rounds; round++) {
      await Promise.all([steady.populate(size(1000)), hung.drive('clear'), flood.drive('clear')]);
      const longshore = await startLongshore(programs, watched, onCrash);
      const figures = Object.entries(
        await new Trial(clusters, longshore, size).run(kind, 'flood' in watched),
      );
      await longshore.stop();
      for (const [figure, value] of figures) (series[`${name}.${figure}`] ??= []).push(value);
      console.error(
        `  isolation, ${name}: ${figures.map(([figure, value]) => `${figure}=${formatNumber(value)}`).join(' ')}`,
      );
    }
  }
  await Promise.all(Object.values(clusters).map((cluster) => cluster.stop()));
  return series;
}

function fail(error: unknown): never {
  console.error(messageOf(error));
  // Every process that was started ends with this one.
  process.exit(1);
}

async function runAlone(): Promise<void> {
  const { values } = parseArgs({
    options: {
      rounds: { type: 'string' },
      scale: { type: 'string' },
      trials: { type: 'string', multiple: true },
    },
  });
  const options = z
    .object({
      rounds: z.coerce.number().int().min(1).default(3),
      scale: z.coerce.number().positive().max(1).default(1),
      trials: z.array(z.string()).optional(),
    })
    .parse(values);
  const scratch = await createScratchDirectory(join(tmpdir(), 'longshore-bench-'));
  const series = await measureIsolation(await preparePrograms(scratch.path), options, fail);
  await scratch.remove();
  for (const [name, figures] of Object.entries(series)) console.log(name.padEnd(28), formatSpread(figures));
}

if (process.argv[1] === fileURLToPath(import.meta.url)) await runAlone().catch(fail);
