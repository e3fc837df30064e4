import assert from 'node:assert/strict';
import { rm } from 'node:fs/promises';
import { setTimeout as delay } from 'node:timers/promises';
import { CHANNELS_ACL } from '../support/redis-topologies.ts';
import type { TcpProxy } from '../support/tcp-proxy.ts';
import { until } from '../support/until.ts';
import type { TallyInput } from './checker/model.ts';
import type { Replica } from './processes.ts';
import { callMasters, type TopologyName } from './redis.ts';
import type { Rig } from './rig.ts';
import { NAMESPACES } from './workload.ts';

/** `worker` and `watcher` stand for one replica, picked by the schedule. */
export type Target = 'worker' | 'watcher' | 'workers' | 'watchers' | 'redis' | 'api' | 'tally' | 'bulk';

export interface Strike {
  rig: Rig;
  /** The replicas among the fault's targets. */
  replicas: Replica[];
  ms: number;
}

export interface Fault {
  /** Faults that share a target wait for each other. The rest overlap. */
  targets: Target[];
  /** How often it is drawn. With 0, only `--only` and every 250th place in a schedule draw it. */
  weight: number;
  /** The range that `ms` is drawn from. */
  lasts: [min: number, max: number];
  /** It has every key run again, which would hide a change that another fault had lost. */
  rerunsAll?: boolean;
  topologies?: TopologyName[];
  /** Resolves once the fault has been mended. */
  inject(strike: Strike): Promise<void>;
}

const stopFor =
  (how: 'kill' | 'terminate') =>
  async ({ replicas, ms }: Strike) => {
    await Promise.all(replicas.map((replica) => replica.stop(how)));
    await delay(ms);
    replicas.forEach((replica) => replica.start());
    await Promise.all(replicas.map(({ current }) => current.listening()));
  };

async function freeze({ replicas, ms }: Strike, meanwhile?: () => Promise<unknown>): Promise<void> {
  const frozen = replicas.map(({ current }) => current);
  frozen.forEach((one) => one.signal('SIGSTOP'));
  await meanwhile?.();
  await delay(ms);
  frozen.forEach((one) => one.signal('SIGCONT'));
}

const disturb =
  (link: 'apiProxy' | 'redisProxy', how: 'silence' | 'silenceOpen' | 'refuse') =>
  async ({ replicas, ms }: Strike, meanwhile?: () => Promise<unknown>) => {
    const proxies = replicas.map(({ setup }) => setup[link] as TcpProxy);
    proxies.forEach((proxy) => proxy[how]());
    await delay(ms);
    await meanwhile?.();
    proxies.forEach((proxy) => proxy.resume());
  };

const misbehave =
  (given: Partial<TallyInput>) =>
  async ({ rig: { workload }, ms }: Strike) => {
    const name = workload.newName(given.mishap ?? 'slow');
    await workload.exclusively(() => workload.putTally(name, given));
    await delay(ms);
    await workload.exclusively(() => workload.deleteTally(name));
  };

/** Strikes while a long run is under way, unless other faults keep that from starting. */
const inMidRun =
  (inject: Fault['inject'], given: Partial<TallyInput> = { steps: 30 }) =>
  async (strike: Strike) => {
    const { api, workload } = strike.rig;
    const name = workload.newName('caught');
    await workload.exclusively(() => workload.putTally(name, { namespace: 'east', ...given }));
    await until(async () => assert.ok(await api.get(`configmaps/east/${name}`)), 6000).catch(() => {});
    await inject(strike);
    await workload.exclusively(() => workload.deleteTally(name));
  };

async function roll({ replicas }: Strike): Promise<void> {
  for (const replica of replicas) await replica.roll('listening');
}

/** Confines the watchers to the workload's namespaces for a while. The workers go on reading the streams of all. */
async function rollNamespaces(strike: Strike): Promise<void> {
  for (const namespaces of [NAMESPACES.join(), undefined]) {
    for (const { setup } of strike.replicas) setup.env.WATCH_NAMESPACE = namespaces;
    await roll(strike);
    if (namespaces) await delay(strike.ms);
  }
}

/** Together they are more than a page of a list holds. */
async function addLargeObjects({ rig: { api, workload }, ms }: Strike): Promise<void> {
  const names = Array.from({ length: 6 }, () => workload.newName('large'));
  const data = { text: 'x'.repeat(1_000_000) };
  for (const name of names)
    await api.apply({ apiVersion: 'v1', kind: 'ConfigMap', metadata: { namespace: 'east', name }, data });
  await delay(ms);
  for (const name of names) await api.delete(`configmaps/east/${name}`);
}

async function addDeepObject({ rig: { api, workload }, ms }: Strike): Promise<void> {
  const name = workload.newName('deep');
  const load = (cargo: string) => api.patch(`tallies/east/${name}`, `{"spec":{"cargo":${cargo}}}`);
  await workload.exclusively(() => workload.putTally(name, { namespace: 'east' }));
  await load('['.repeat(5000) + ']'.repeat(5000));
  await delay(ms);
  await load('null');
  await workload.exclusively(() => workload.deleteTally(name));
}

/** The limit stays until Longshore works again, so it has to make room by itself. */
async function fillRedis(strike: Strike): Promise<void> {
  const { api, redis, workload, watchers, findings } = strike.rig;
  const [memory] = await callMasters(redis, 'INFO', 'memory');
  const limit = Number(/used_memory:(\d+)/.exec(memory)![1]) + 4_000_000;
  await callMasters(redis, 'CONFIG', 'SET', 'maxmemory', String(limit));
  await addLargeObjects(strike);
  const name = workload.newName('witness');
  await workload.exclusively(() => workload.putTally(name, { namespace: 'east' }));
  await until(async () => {
    assert.ok(await api.get(`configmaps/east/${name}`), `${name} has no sheet`);
    await Promise.all(watchers.map(({ current }) => current.get('/readyz')));
  }, 120_000).catch((error) => findings.push({ rule: 'state', detail: `after Redis was full: ${error}` }));
  await callMasters(redis, 'CONFIG', 'SET', 'maxmemory', '0');
  await workload.exclusively(() => workload.deleteTally(name));
}

async function restartRedis({ rig, ms }: Strike): Promise<void> {
  const [server] = await rig.redis.masters();
  await server!.kill();
  await delay(ms);
  await server!.restart();
}

/** Each cut makes live watchers look dead for a moment. */
async function cutInboxes({ rig, ms }: Strike): Promise<void> {
  for (const end = Date.now() + ms; Date.now() < end; await delay(200))
    await callMasters(rig.redis, 'CLIENT', 'KILL', 'TYPE', 'pubsub');
}

/** The processes that run meanwhile go on without an inbox, beside later ones that have one. */
async function denyChannels({ rig, ms }: Strike): Promise<void> {
  await callMasters(rig.redis, 'ACL', 'SETUSER', 'tenant', 'resetchannels');
  await delay(ms);
  await callMasters(rig.redis, 'ACL', 'SETUSER', 'tenant', CHANNELS_ACL);
}

async function restoreEtcd({ rig: { plane, workload }, ms }: Strike): Promise<void> {
  const { model } = workload;
  const [snapshot, inputs] = await workload.exclusively(
    async () => [await plane.snapshot(), structuredClone(model.inputs)] as const,
  );
  await delay(ms);
  await workload.exclusively(async () => {
    // The fault that made such a Tally has ended, so nothing else would delete it again.
    const revived = Object.keys(inputs.tallies).filter(
      (name) => inputs.tallies[name]!.mishap && !model.inputs.tallies[name],
    );
    model.change((current) => Object.assign(current, inputs));
    await plane.restore(snapshot);
    for (const name of revived) await workload.deleteTally(name);
  });
  await rm(snapshot);
}

const SINGLE: TopologyName[] = ['single'];
const REPLICATED: TopologyName[] = ['sentinel', 'cluster'];
const BRIEF: Fault['lasts'] = [0, 1500];
/** From just under the life of a key's lock to well past it. */
const PAST_LOCK: Fault['lasts'] = [2700, 5000];

function fault(
  targets: Target[],
  weight: number,
  lasts: Fault['lasts'],
  inject: Fault['inject'],
  more: Partial<Fault> = {},
): Fault {
  return { targets, weight, lasts, inject, ...more };
}

const single = { topologies: SINGLE };
const rerunsAll = { rerunsAll: true };

export const FAULTS: Record<string, Fault> = {
  'watcher-kill': fault(['watcher'], 8, BRIEF, stopFor('kill')),
  'watcher-term': fault(['watcher'], 4, BRIEF, stopFor('terminate')),
  'watcher-freeze': fault(['watcher'], 8, [700, 3500], freeze),
  'watcher-cut-off': fault(['watcher'], 6, [700, 4000], disturb('redisProxy', 'silence'), single),
  'worker-kill': fault(['worker'], 10, BRIEF, stopFor('kill')),
  'worker-term': fault(['worker'], 4, BRIEF, stopFor('terminate')),
  'worker-pause': fault(['worker'], 8, [200, 1900], freeze),
  'worker-freeze': fault(['worker'], 8, PAST_LOCK, freeze),
  'worker-cut-off': fault(['worker'], 6, PAST_LOCK, disturb('redisProxy', 'silence'), single),
  'worker-reset': fault(['worker'], 6, BRIEF, disturb('redisProxy', 'refuse'), single),
  'workers-down': fault(['workers'], 1, [1000, 3000], stopFor('kill')),
  'worker-drain': fault(['worker'], 2, [1000, 3000], async ({ replicas: [worker], ms }) => {
    await worker!.spawn('--drain', `--deadline=${ms}ms`).exited;
  }),
  'rolling-upgrade': fault(
    ['watchers', 'workers'],
    1,
    [0, 0],
    (strike) => strike.rig.build.publishRelease().then(() => roll(strike)),
    rerunsAll,
  ),
  'namespaces-rollout': fault(['watchers'], 1, [1000, 3000], rollNamespaces, rerunsAll),

  'large-objects': fault(['bulk'], 2, [500, 3000], addLargeObjects),
  // A restore of etcd must not bring it back.
  'deep-object': fault(['api'], 2, [500, 2500], addDeepObject),

  'function-throws': fault(['tally'], 3, [500, 2500], misbehave({ mishap: 'throw' })),
  'function-hangs': fault(['tally'], 2, [500, 2500], misbehave({ mishap: 'hang' })),
  'function-kills': fault(['tally'], 2, [1000, 7000], misbehave({ mishap: 'kill' })),
  // The time counts from the run's first write, so that on a busy machine too its Tally is still there when it wakes.
  'function-blocks': fault(
    ['tally'],
    3,
    [5000, 6000],
    inMidRun(({ ms }) => delay(ms), { mishap: 'block' }),
  ),
  'function-is-slow': fault(['tally'], 2, [4000, 5000], misbehave({ steps: 40 })),

  'redis-flush': fault(
    ['redis'],
    4,
    BRIEF,
    ({ rig, ms }) => callMasters(rig.redis, 'FLUSHALL').then(() => delay(ms)),
    rerunsAll,
  ),
  // The mirror stays empty for as long as the watchers are frozen.
  'redis-flush-unwatched': fault(
    ['redis', 'watchers'],
    2,
    [500, 2000],
    inMidRun((strike) => freeze(strike, () => callMasters(strike.rig.redis, 'FLUSHALL'))),
    rerunsAll,
  ),
  'redis-restart': fault(['redis'], 3, [0, 4000], restartRedis, { ...single, ...rerunsAll }),
  'redis-down-a-minute': fault(['redis'], 0, [60_000, 60_000], restartRedis, { ...single, ...rerunsAll }),
  'redis-full': fault(['redis'], 4, [500, 4000], async ({ rig, ms }) => {
    await callMasters(rig.redis, 'CONFIG', 'SET', 'maxmemory', '1');
    await delay(ms);
    await callMasters(rig.redis, 'CONFIG', 'SET', 'maxmemory', '0');
  }),
  'redis-fills': fault(['redis', 'api', 'bulk'], 2, [1000, 3000], fillRedis, single),
  'redis-cuts-inboxes': fault(['redis'], 4, [200, 2000], cutInboxes),
  'redis-denies-channels': fault(['redis'], 2, [500, 3000], denyChannels, single),
  'redis-failover': fault(
    ['redis'],
    6,
    [300, 2000],
    ({ rig, ms }) => rig.redis.failOver!('mirror', () => delay(ms)),
    { topologies: REPLICATED, ...rerunsAll },
  ),
  'redis-queue-failover': fault(
    ['redis'],
    4,
    [300, 2000],
    ({ rig, ms }) => rig.redis.failOver!('queue', () => delay(ms)),
    { topologies: ['cluster'] },
  ),

  'api-restart': fault(['api'], 1, BRIEF, async ({ rig: { plane }, ms }) => {
    await plane.stopApiServer(ms % 2 ? 'SIGKILL' : 'SIGTERM');
    await delay(ms);
    await plane.startApiServer();
  }),
  // A new API server has no history from before its start, so the checkpoints that missed changes get 410 Gone.
  'api-gone': fault(['api', 'watchers'], 1, [500, 1500], (strike) =>
    disturb('apiProxy', 'refuse')(strike, () => strike.rig.plane.startApiServer()),
  ),
  'api-throttle': fault(['api'], 3, [1000, 3000], ({ rig, ms }) => rig.throttle(ms)),
  'api-token': fault(['api'], 3, [0, 0], ({ rig }) => rig.rotateToken()),
  'api-silent-watcher': fault(['watcher'], 3, [2000, 7000], disturb('apiProxy', 'silenceOpen')),
  // The writes that it holds land late, perhaps after the worker has given them up.
  'api-silent-worker': fault(['worker'], 3, [2000, 7000], disturb('apiProxy', 'silence')),
  'worker-isolated': fault(
    ['worker'],
    3,
    PAST_LOCK,
    async (strike) => {
      await Promise.all([disturb('apiProxy', 'silence')(strike), disturb('redisProxy', 'silence')(strike)]);
    },
    single,
  ),
  'etcd-restore': fault(['api'], 1, [500, 3000], restoreEtcd, rerunsAll),
};
