// A fleet that grows to each size, and what it costs there. docs/reference/performance.md has the method.
import { readFile } from 'node:fs/promises';
import { setTimeout as delay } from 'node:timers/promises';
import { clusterSecret } from '../../../worker/fleet/cluster-secret.ts';
import { rbacOf } from '../../../worker/manifests/rbac.ts';
import { ConfigMap } from '../../../worker/sdk/builtin.ts';
import { Cluster, type Flags, namespaceOf, type Sample, SYSTEM_NAMESPACE } from '../cluster.ts';
import { startDelay } from '../delay.ts';
import type { Programs } from '../programs.ts';
import { formatNumber } from '../report/statistics.ts';
import { delayOf } from '../rows/latency.ts';
import { poll } from '../side.ts';
import { meterCpu, meterMachine, sum } from '../usage.ts';
import widget from '../workload.ts';
import { Deployment, HUB_NAMESPACE, type Memory } from './deployment.ts';

const CLUSTERS_PER_TENANT = 20;
const STREAMS_PER_CLUSTER = 2;
/** By then the active clusters have their connections. */
const WARM_UP_MS = 3000;
const LEAST_SOAK_SAMPLES = 8;
/** A scrape reads every cluster from Redis, so the pause between two grows with the fleet. */
const PAUSE_MS_PER_CLUSTER = 10;

/** Every fifth registration is behind the latency. The active ones are spread evenly among those. */
export const SLOW_EVERY = 5;

export interface Sizes {
  /** In rising order. */
  clusters: number[];
  active: number;
  widgets: number;
  /** Milliseconds. */
  latency: number;
  /** Seconds. */
  idle: number;
  soak: number;
}

export interface Delays {
  count: number;
  p50: number;
  p99: number;
  max: number;
}

/** The processes with a number of registrations, none of which changes. CPU is in percent of a core, by process. */
export interface Idle {
  clusters: number;
  connections: number;
  commands?: number;
  cpu: Record<string, number>;
  memory: Memory;
}

export interface Relist {
  clusters: number;
  seconds: number;
  lists: number;
  /** The most resident megabytes of each process. */
  peak: Record<string, number>;
  delays: Delays;
  /** The same changes just before it, and the percentage of the machine's cores that they take by themselves. */
  before: { delays: Delays; busy: number };
}

export interface Soak {
  samples: { minute: number; memory: Memory }[];
  cpu: Record<string, number>;
  delays: Delays;
}

export interface Failover {
  /** How many the killed watcher held, and the seconds until the other was seen to watch them all. */
  streams: number;
  seconds: number;
  lists: number;
  delays: Delays;
}

/** The megabytes of one process. */
type Footprint = Record<'rss' | 'heap', number>;

export interface Scale {
  setup: string;
  idle: Idle[];
  /** Each watcher's megabytes, beside the streams that it holds. */
  shares: ({ name: string; clusters: number; streams: number } & Footprint)[];
  /** The mean of the workers' megabytes, by the clusters that they have worked for. */
  worked: ({ label: string } & Footprint)[];
  relists: Relist[];
  soak?: Soak;
  failover?: Failover;
}

/** The phases of a run. Each adds its figures to `results`. */
class Run {
  readonly results: Scale;
  private registered = 0;
  private readonly hub: Cluster;
  private readonly member: Cluster;
  private readonly slowServer: string;
  private readonly longshore: Deployment;
  private readonly sizes: Sizes;

  constructor(hub: Cluster, member: Cluster, slowServer: string, longshore: Deployment, sizes: Sizes) {
    this.hub = hub;
    this.member = member;
    this.slowServer = slowServer;
    this.longshore = longshore;
    this.sizes = sizes;
    const setup =
      `Two watchers, two workers and three Redis masters serve up to ${formatNumber(sizes.clusters.at(-1)!)} ` +
      `registrations with ${sizes.widgets} widgets each. ${sizes.active} are active behind ${sizes.latency} ms of ` +
      `latency. The soak lasts ${formatNumber(sizes.soak / 60)} minutes.`;
    this.results = { setup, idle: [], shares: [], worked: [], relists: [] };
  }

  /** The hub is a member too. */
  private get streams(): number {
    return (this.registered + 1) * STREAMS_PER_CLUSTER;
  }

  async growTo(clusters: number): Promise<void> {
    const numbers = Array.from({ length: clusters - this.registered }, () => this.registered++);
    const authority = await readFile(this.member.plane.caFile, 'utf8');
    for (const tenant of new Set(numbers.map(tenantOf))) await this.hub.admin.createNamespace(tenant);
    await Promise.all(numbers.map((number) => this.register(number, authority)));
    await this.recorded();
    await this.watched();
    await this.settled();
  }

  async idle(): Promise<void> {
    const { longshore, registered: clusters, sizes } = this;
    const streams = await this.streamsHeld();
    // Lets what follows the last runs, and the garbage of the scrapes, pass.
    await delay(sizes.idle * 500);
    const [before, readCpu] = [await longshore.commands(), this.meter()];
    await delay(sizes.idle * 1000);
    const [cpu, commands] = [readCpu(), ((await longshore.commands()) - before) / sizes.idle];
    const [connections, memory] = [await longshore.connections(), await longshore.memory()];
    this.results.idle.push({ clusters, connections, commands, cpu, memory });
    this.noteShares(streams, memory);
  }

  /** New workers have worked for no cluster. Then one widget changes in each of ever more. */
  async work(): Promise<void> {
    const { longshore, sizes } = this;
    await longshore.kill(longshore.all('worker'), 'SIGTERM');
    await longshore.launch('worker');
    await delay(sizes.idle * 500);
    this.noteWorkers('None', await longshore.memory());
    for (const count of [sizes.active, ...sizes.clusters]) {
      await this.probe({ among: count, count, interval: '50ms' });
      this.noteWorkers(formatNumber(count), await longshore.memory());
    }
  }

  async relist(): Promise<void> {
    const { longshore, registered: clusters, sizes } = this;
    const listsBefore = await this.lists();
    let busy = 0;
    const { delays } = await this.underLoad(async () => {
      await delay(WARM_UP_MS);
      const share = meterMachine();
      await delay(sizes.idle * 500);
      busy = share();
    });
    const peak: Record<string, number> = {};
    const sampling = setInterval(() => {
      for (const [name, now] of Object.entries(longshore.resident()))
        peak[name] = Math.max(peak[name] ?? 0, now);
    }, 250);
    let lists = 0;
    const timing = await this.underLoad(async () => {
      await longshore.flush();
      await this.poll('every key has run again', async () => {
        const { controllers, unreadable, due } = await longshore.work();
        if (unreadable.length > 0 || due > sizes.active || controllers.some((lane) => lane.resyncing))
          return false;
        lists = (await this.lists()) - listsBefore;
        return lists >= this.streams;
      });
    });
    clearInterval(sampling);
    this.results.relists.push({ clusters, lists, peak, ...timing, before: { delays, busy } });
  }

  async soak(): Promise<void> {
    const { longshore, sizes } = this;
    const count = Math.max(LEAST_SOAK_SAMPLES, Math.round(sizes.soak / 30));
    const samples: Soak['samples'] = [];
    const cpu = this.meter();
    const { delays } = await this.underLoad(async () => {
      const startedAt = performance.now();
      for (let sample = 1; sample <= count; sample++) {
        await delay(Math.max(0, startedAt + (sample * sizes.soak * 1000) / count - performance.now()));
        samples.push({ minute: (performance.now() - startedAt) / 60_000, memory: await longshore.memory() });
        // As Prometheus would.
        if (sum(await this.streamsHeld()) !== this.streams) console.error('  a stream is not being watched');
      }
    });
    this.results.soak = { samples, cpu: cpu(), delays };
    this.noteWorkers(`${sizes.active}, at the end of the soak`, samples.at(-1)!.memory);
  }

  async failover(): Promise<void> {
    const { longshore } = this;
    const [, streams] = await this.streamsHeld();
    const [before] = await longshore.watcherMetric('longshore_relists_total');
    const timing = await this.underLoad(async () => {
      await longshore.kill(longshore.all('watcher').slice(1), 'SIGKILL');
      await this.watched();
    });
    this.results.failover = { streams: streams!, lists: (await this.lists()) - before!, ...timing };
    await delay(this.sizes.idle * 500);
    this.noteShares([this.streams], await longshore.memory());
  }

  /** A registration has its own namespace, ServiceAccount, token and text of the CA, so that no cache can join two. */
  private async register(number: number, authority: string): Promise<void> {
    const { hub, member } = this;
    const name = namespaceOf(number);
    await member.admin.createNamespace(name);
    const metadata = { namespace: SYSTEM_NAMESPACE, name };
    await member.admin.create({ apiVersion: 'v1', kind: 'ServiceAccount', metadata });
    const cluster = {
      server: number % SLOW_EVERY === 0 ? this.slowServer : member.plane.server,
      'certificate-authority-data': btoa(`${name}\n${authority}`),
    };
    const kubeconfig = JSON.stringify({
      clusters: [{ name, cluster }],
      users: [{ name, user: { token: await member.issueToken(name) } }],
      contexts: [{ name, context: { cluster: name, user: name } }],
    });
    await hub.admin.create(clusterSecret({ tenant: tenantOf(number), name, namespaces: [name], kubeconfig }));
  }

  private probe(flags: Flags, finish?: AbortSignal): Promise<Sample[]> {
    return this.member.drive('probe', { namespaces: this.sizes.clusters.at(-1)!, ...flags }, finish);
  }

  /** Changes one widget a second in each active cluster, and times the changes that are sent during `phase`. */
  private async underLoad(phase: () => Promise<void>): Promise<{ seconds: number; delays: Delays }> {
    const { active, widgets } = this.sizes;
    const finish = new AbortController();
    const load = { spread: active, stride: this.registered / active, among: active * widgets };
    const probing = this.probe({ ...load, interval: `${1000 / active}ms` }, finish.signal);
    // Every active cluster has had a change by then.
    await delay(2000);
    const startedAt = Date.now();
    await phase();
    const seconds = (Date.now() - startedAt) / 1000;
    finish.abort();
    const samples = (await probing).filter(({ sent }) => sent >= startedAt);
    const [p50, p99, max] = [delayOf(samples, 0.5), delayOf(samples, 0.99), delayOf(samples, 1)];
    return { seconds, delays: { count: samples.length, p50, p99, max } };
  }

  private noteShares(streams: number[], memory: Memory): void {
    for (const [i, { role: name }] of this.longshore.all('watcher').entries()) {
      const [rss, heap] = [memory[`${name}.rss`]!, memory[`${name}.heap`]!];
      this.results.shares.push({ name, clusters: this.registered, streams: streams[i]!, rss, heap });
    }
  }

  private noteWorkers(label: string, memory: Memory): void {
    const workers = this.longshore.all('worker');
    const mean = (kind: string) =>
      sum(workers.map(({ role }) => memory[`${role}.${kind}`]!)) / workers.length;
    this.results.worked.push({ label, rss: mean('rss'), heap: mean('heap') });
  }

  private poll(what: string, holds: () => Promise<boolean>): Promise<void> {
    return poll(what, () => delay(this.registered * PAUSE_MS_PER_CLUSTER).then(holds));
  }

  /** Resolves once the hub's records of the registrations have stopped changing. */
  private recorded(): Promise<void> {
    let last = '';
    return this.poll('every registration is recorded', async () => {
      const records = await this.hub.admin.list(ConfigMap, { labelSelector: 'longshore.dev/fleet-record' });
      const before = last;
      last = records.map(({ metadata }) => metadata.resourceVersion).join();
      return records.length > this.registered && last === before;
    });
  }

  private watched(): Promise<void> {
    return this.poll('every stream is watched', async () => sum(await this.streamsHeld()) === this.streams);
  }

  private settled(): Promise<void> {
    return this.poll('Longshore is idle', async () => (await this.longshore.work()).settled);
  }

  private streamsHeld(): Promise<number[]> {
    return this.longshore.watcherMetric('longshore_streams', { state: /^watching$/ });
  }

  private async lists(): Promise<number> {
    return sum(await this.longshore.watcherMetric('longshore_relists_total'));
  }

  private meter(): () => Record<string, number> {
    const [startedAt, read] = [performance.now(), meterCpu(this.longshore.roles)];
    return () =>
      Object.fromEntries(
        Object.entries(read()).map(([role, ms]) => [role, (100 * ms) / (performance.now() - startedAt)]),
      );
  }
}

function tenantOf(number: number): string {
  return `tenant-${Math.floor(number / CLUSTERS_PER_TENANT)}`;
}

/** The API server of every registration, with their converged widgets and one set of permissions for them all. */
async function startMember(
  programs: Programs,
  sizes: Sizes,
  onCrash: (error: Error) => void,
): Promise<Cluster> {
  const member = await Cluster.start(programs, onCrash);
  await member.prepare();
  const everyAccount = [{ kind: 'Group', name: `system:serviceaccounts:${SYSTEM_NAMESPACE}` }];
  const identity = { systemNamespace: SYSTEM_NAMESPACE, serviceAccount: 'member' };
  for (const object of rbacOf([widget], { ...identity, member: true })) {
    await member.admin.apply('subjects' in object ? { ...object, subjects: everyAccount } : object);
  }
  const namespaces = sizes.clusters.at(-1)!;
  await member.drive('seed', { namespaces, count: namespaces * sizes.widgets });
  return member;
}

/** Yields all figures so far after each phase. */
export async function* measureScale(
  programs: Programs,
  sizes: Sizes,
  onCrash: (error: Error) => void,
): AsyncGenerator<Scale> {
  const [hub, member] = await Promise.all([
    Cluster.start(programs, onCrash),
    startMember(programs, sizes, onCrash),
  ]);
  await hub.createSystemNamespace();
  await hub.admin.createNamespace(HUB_NAMESPACE);
  await hub.install(programs.workload);
  const proxy = await startDelay(member, member.plane.server, sizes.latency);
  const longshore = await Deployment.start(hub);
  const run = new Run(hub, member, proxy.url, longshore, sizes);

  async function timed(name: string, phase: () => Promise<void>): Promise<Scale> {
    const startedAt = performance.now();
    await phase();
    console.error(`  ${name} took ${Math.round((performance.now() - startedAt) / 1000)} s`);
    return run.results;
  }
  for (const clusters of [1, ...sizes.clusters]) {
    await timed(`growing to ${clusters}`, () => run.growTo(clusters));
    yield await timed('idle', () => run.idle());
    if (clusters === sizes.clusters[0]) yield await timed('relist', () => run.relist());
  }
  for (const phase of ['work', 'soak', 'failover'] as const) yield await timed(phase, () => run[phase]());

  await longshore.stop();
  await Promise.all([hub.stop(), member.stop(), proxy.kill()]);
}
