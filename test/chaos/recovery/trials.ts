import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import { Queue } from 'bullmq';
import { Redis } from 'ioredis';
import { until } from '../../support/until.ts';
import { isWrite, type Request } from '../checker/audit-log.ts';
import { FAULTS } from '../faults.ts';
import type { Replica } from '../processes.ts';
import type { TopologyName } from '../redis.ts';
import type { Rig } from '../rig.ts';
import { longestGap, longestWait, observe } from './probe.ts';

/** By what they measure. A name that ends in `, s` holds milliseconds, to be shown as seconds. */
export type Figures = Record<string, number>;

export interface Trial {
  fault: string;
  topology?: TopologyName;
  /** For a slow fault, the most trials that fit in the time. */
  atMost?: number;
  measure(rig: Rig): Promise<Figures>;
}

const RELISTS = /^longshore_relists_total/;
const TALLY_EVENTS = /^longshore_watch_events_total.*"Tally"/;

const inject = (rig: Rig, name: string, ms: number, replicas: Replica[] = []) =>
  FAULTS[name]!.inject({ rig, cluster: rig.hub, replicas, ms });

const read = (replicas: Replica[], series: RegExp) =>
  Promise.all(replicas.map(({ current }) => current.metric(series)));

/** The watcher that holds the stream of Tallies, and the other. */
function byTallyStream(rig: Rig): Promise<Replica[]> {
  return until(async () => {
    const before = await read(rig.watchers, TALLY_EVENTS);
    await rig.hub.workload.putTally('probe-0', { steps: 1 });
    await delay(300);
    const holders = (await read(rig.watchers, TALLY_EVENTS)).map((count, i) => count > before[i]!);
    assert.notEqual(holders[0], holders[1], 'no single watcher has seen a change');
    return holders[0] ? rig.watchers : rig.watchers.toReversed();
  });
}

const stopWatcher = (how: 'kill' | 'terminate') => async (rig: Rig) => {
  const [holder, other] = await byTallyStream(rig);
  const relists = await other!.current.metric(RELISTS);
  const seen = await observe(rig, () => holder!.stop(how), how === 'kill' ? 1500 : 500);
  const figures = {
    'Longest wait of a change, s': longestWait(seen),
    Relists: (await other!.current.metric(RELISTS)) - relists,
  };
  holder!.start();
  return figures;
};

async function killWorker(rig: Rig): Promise<Figures> {
  const text = rig.hub.workload.newName('text');
  const writes = () => rig.hub.audit.read().filter(({ stamp }) => stamp?.text === text);
  await rig.hub.workload.putTally('held', { text, steps: 15 });
  const { run } = await until(() => writes()[0]!.stamp!);
  const holder = rig.workers.find(({ current }) => run.startsWith(`${current.pid}-`))!;
  const seen = await observe(rig, () => holder.stop('kill'), 1500);
  const resumedAt = await until(() => writes().find(({ stamp }) => stamp!.run !== run)!.receivedAt);
  holder.start();
  return {
    'Longest pause of other keys, s': longestGap(seen),
    'Its key writes on another worker after, s': resumedAt - seen.struckAt,
  };
}

async function rollEverything(rig: Rig): Promise<Figures> {
  async function roll(): Promise<void> {
    for (const replica of rig.replicas) await replica.roll('ready');
  }
  const seen = await observe(rig, roll, 300);
  return { 'Longest pause, s': longestGap(seen), 'Longest wait of a change, s': longestWait(seen) };
}

const redisFault = (name: string, ms: number) => async (rig: Rig) => {
  const seen = await observe(rig, () => inject(rig, name, ms), 300);
  return { 'Caught up after Redis is back, s': longestWait(seen, seen.mendedAt) };
};

async function redisDownAMinute(rig: Rig): Promise<Figures> {
  const megabytes = async () =>
    (await read(rig.replicas, /^process_resident_memory_bytes/)).map((n) => n / 2 ** 20);
  const before = await megabytes();
  let during: number[] = [];
  const sample = async () => (during = await delay(59_000).then(megabytes));
  const seen = await observe(
    rig,
    () => Promise.all([inject(rig, 'redis-down-a-minute', 60_000), sample()]),
    300,
  );
  return {
    'Caught up after Redis is back, s': longestWait(seen, seen.mendedAt),
    'Largest process at the end, MiB': Math.max(...during),
    'Largest growth of a process, MiB': Math.max(...during.map((size, i) => size - before[i]!)),
  };
}

async function failOver(rig: Rig): Promise<Figures> {
  let killedAt = 0;
  const lose = async () => void (killedAt = await delay(500).then(Date.now));
  const seen = await observe(rig, () => rig.redis.failOver!('mirror', lose), 300);
  return { 'Longest wait after the master dies, s': longestWait(seen, killedAt) };
}

function costOf(rig: Rig, since: number): Figures {
  const isOverhead = (request: Request) => !isWrite(request) || request.code >= 300;
  return {
    'Reads and refused writes': rig.hub.audit
      .read()
      .filter((one) => one.receivedAt >= since && isOverhead(one)).length,
    'Connections opened': rig.hub.connections.filter((time) => time >= since).length,
  };
}

const apiFault =
  (name: string, ms: number, afterMs = 300) =>
  async (rig: Rig) => {
    const seen = await observe(rig, () => inject(rig, name, ms, rig.watchers), afterMs);
    return {
      'Caught up after the fault ends, s': longestWait(seen, seen.mendedAt),
      ...costOf(rig, seen.struckAt),
    };
  };

/** The silent connections never come back, so the time is that of noticing and reconnecting. */
async function silenceWatches(rig: Rig): Promise<Figures> {
  const proxies = rig.watchers.map(({ setup }) => setup.apiProxy);
  const seen = await observe(rig, async () => proxies.forEach((proxy) => proxy.silenceOpen()), 1000);
  return { 'Longest wait of a change, s': longestWait(seen), ...costOf(rig, seen.struckAt) };
}

async function floodWithoutWorkers(rig: Rig): Promise<Figures> {
  const { workload } = rig.hub;
  const names = Array.from({ length: 100 }, (_, i) => `flooded-${i}`);
  await Promise.all(rig.workers.map((worker) => worker.stop('terminate')));
  const committed = async () => (await read(rig.watchers, TALLY_EVENTS)).reduce((a, b) => a + b);
  const before = await committed();
  await Promise.all(
    names.map(async (name) => {
      for (let i = 0; i < 100; i++) await workload.putTally(name, { steps: 1 });
    }),
  );
  await until(async () => assert.ok((await committed()) >= before + 10_000, 'changes are uncommitted'));

  const connection = new Redis(rig.redis.env.REDIS_URL!);
  const jobs = await new Queue('{tally}', { connection, prefix: 'longshore:queue' }).count();
  connection.disconnect();

  const startedAt = Date.now();
  rig.workers[0]!.start();
  const writes = await until(() => {
    const found = rig.hub.audit.read().filter(({ id, stamp }) => stamp && id.includes('flooded'));
    assert.equal(new Set(found.map(({ id }) => id)).size, names.length);
    return found;
  });
  rig.workers.slice(1).forEach((worker) => worker.start());
  return {
    'Jobs in the queue': jobs,
    'Converged after one worker is launched, s': writes.at(-1)!.receivedAt - startedAt,
  };
}

export const TRIALS: Trial[] = [
  { fault: 'SIGKILL of a watcher', measure: stopWatcher('kill') },
  { fault: 'SIGTERM of a watcher', atMost: 3, measure: stopWatcher('terminate') },
  { fault: 'SIGKILL of a worker', measure: killWorker },
  { fault: 'Rolling restart of all five', atMost: 3, measure: rollEverything },
  { fault: 'FLUSHALL', atMost: 3, measure: redisFault('redis-flush', 0) },
  { fault: 'Redis restarted empty', atMost: 3, measure: redisFault('redis-restart', 0) },
  { fault: 'Redis out of memory for 2 s', atMost: 3, measure: redisFault('redis-full', 2000) },
  { fault: 'Redis down for a minute', atMost: 1, measure: redisDownAMinute },
  { fault: 'API server restart, with 410', atMost: 2, measure: apiFault('api-gone', 500) },
  { fault: '429 for 3 s', atMost: 2, measure: apiFault('api-throttle', 3000) },
  { fault: 'Watches go silent', atMost: 2, measure: silenceWatches },
  // The API server honours a revoked token for ten seconds more.
  { fault: 'Token rotated and revoked', atMost: 1, measure: apiFault('api-token', 0, 11_000) },
  { fault: 'etcd restored', atMost: 2, measure: apiFault('etcd-restore', 3000, 2000) },
  { fault: '10,000 changes, no worker', atMost: 1, measure: floodWithoutWorkers },
  { fault: 'Sentinel failover', topology: 'sentinel', atMost: 3, measure: failOver },
  { fault: 'Cluster failover', topology: 'cluster', atMost: 3, measure: failOver },
];
