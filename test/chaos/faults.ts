import assert from 'node:assert/strict';
import { rm } from 'node:fs/promises';
import { setTimeout as delay } from 'node:timers/promises';
import { CHANNELS_ACL } from '../support/redis-topologies.ts';
import type { TcpProxy } from '../support/tcp-proxy.ts';
import { until } from '../support/until.ts';
import type { TallyInput } from './checker/model.ts';
import type { Cluster } from './cluster.ts';
import type { Flaw } from './deployer.ts';
import type { Replica } from './processes.ts';
import { callMasters, type TopologyName } from './redis.ts';
import type { Rig } from './rig.ts';
import { NAMESPACES } from './workload.ts';

/**
 * A role in the singular stands for one replica, which the schedule picks. It also picks a cluster, whose own `api`,
 * `tally` and `bulk` are. `hub` is the hub's API server, and `member` that of another cluster.
 */
export type Target =
  | 'worker'
  | 'watcher'
  | 'gateway'
  | 'agent'
  | 'workers'
  | 'watchers'
  | 'api'
  | 'tally'
  | 'bulk'
  | 'hub'
  | 'member'
  | 'redis'
  | 'function'
  | 'tunnels';

export interface Strike {
  rig: Rig;
  cluster: Cluster;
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
  /** It gives no watcher a reason to list, as long as only one agent or gateway is out at a time. */
  isCalm?: boolean;
  topologies?: TopologyName[];
  /** Default: both. */
  only?: 'lone' | 'fleet';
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
  async ({ cluster: { workload }, ms }: Strike) => {
    const name = workload.newName(given.mishap ?? 'slow');
    await workload.exclusively(() => workload.putTally(name, given));
    await delay(ms);
    await workload.exclusively(() => workload.deleteTally(name));
  };

/** Strikes while a long run is under way, unless other faults keep that from starting. */
const inMidRun =
  (inject: Fault['inject'], given: Partial<TallyInput> = { steps: 30 }) =>
  async (strike: Strike) => {
    const { api, workload } = strike.cluster;
    const name = workload.newName('caught');
    await workload.exclusively(() => workload.putTally(name, { namespace: 'east', ...given }));
    await until(async () => assert.ok(await api.get(`configmaps/east/${name}`)), 6000).catch(() => {});
    await inject(strike);
    await workload.exclusively(() => workload.deleteTally(name));
  };

async function roll({ replicas }: Strike): Promise<void> {
  for (const replica of replicas) await replica.roll('listening');
}

async function upgrade(strike: Strike): Promise<void> {
  const { build, hub } = strike.rig;
  hub.workload.model.allow(String(build.release + 1));
  await build.publishRelease();
  await roll(strike);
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
async function addLargeObjects({ cluster: { api, workload }, ms }: Strike): Promise<void> {
  const names = Array.from({ length: 6 }, () => workload.newName('large'));
  const data = { text: 'x'.repeat(1_000_000) };
  for (const name of names)
    await api.apply({ apiVersion: 'v1', kind: 'ConfigMap', metadata: { namespace: 'east', name }, data });
  await delay(ms);
  for (const name of names) await api.delete(`configmaps/east/${name}`);
}

async function addDeepObject({ cluster: { api, workload }, ms }: Strike): Promise<void> {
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
  const { redis, watchers, findings } = strike.rig;
  const { api, workload } = strike.cluster;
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

async function restoreEtcd({ cluster: { plane, workload }, ms }: Strike): Promise<void> {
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

/** Longshore cannot reach the cluster, whose objects go on changing. The replicas, if any, restart meanwhile. */
const shutOut = (how: 'refuse' | 'silence') => async (strike: Strike) => {
  const door = strike.cluster.door!;
  door[how]();
  await stopFor('kill')({ ...strike, ms: 0 });
  await delay(strike.ms);
  door.resume();
};

async function restartApiServer(strike: Strike): Promise<void> {
  const { plane } = strike.cluster;
  await plane.stopApiServer(strike.ms % 2 ? 'SIGKILL' : 'SIGTERM');
  await stopFor('kill')(strike);
  await plane.startApiServer();
}

const disturbTunnels =
  (how: 'refuse' | 'silence' | 'silenceOpen') =>
  async ({ rig: { tunnels }, ms }: Strike) => {
    tunnels![how]();
    await delay(ms);
    tunnels!.resume();
  };

/** The next change of the Function comes `ms` later at the earliest, when some processes may still be loading this one. */
function deployment(weight: number, change: (strike: Strike) => Promise<void>): Fault {
  const inject = (strike: Strike) => change(strike).then(() => delay(strike.ms));
  return fault(['function'], weight, [0, 3000], inject, { ...fleet, ...rerunsAll });
}

/** The bad version stays, as the current one or as a candidate, until another change replaces it. */
const badBundle = (flaw: Flaw) =>
  deployment(1, ({ rig: { deployer }, ms }) =>
    ms % 3 ? deployer!.deploy(flaw) : deployer!.propose('active', undefined, flaw),
  );

/** The schedule's cluster, or every other time all of them. */
const somewhere = ({ cluster, ms }: Strike) => (ms % 2 ? cluster : undefined);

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
const calm = { isCalm: true };
const lone = { only: 'lone' } as const;
const fleet = { only: 'fleet' } as const;
/** From well under the 5 s that a client waits for a ping to past them. */
const PAST_PING: Fault['lasts'] = [500, 6500];

export const FAULTS: Record<string, Fault> = {
  'watcher-kill': fault(['watcher'], 8, BRIEF, stopFor('kill')),
  'watcher-term': fault(['watcher'], 4, BRIEF, stopFor('terminate')),
  'watcher-freeze': fault(['watcher'], 8, [700, 3500], freeze),
  'watcher-cut-off': fault(['watcher'], 6, [700, 4000], disturb('redisProxy', 'silence'), single),
  'worker-kill': fault(['worker'], 10, BRIEF, stopFor('kill'), calm),
  'worker-term': fault(['worker'], 4, BRIEF, stopFor('terminate')),
  'worker-pause': fault(['worker'], 8, [200, 1900], freeze, calm),
  'worker-freeze': fault(['worker'], 8, PAST_LOCK, freeze, calm),
  'worker-cut-off': fault(['worker'], 6, PAST_LOCK, disturb('redisProxy', 'silence'), single),
  'worker-reset': fault(['worker'], 6, BRIEF, disturb('redisProxy', 'refuse'), single),
  'workers-down': fault(['workers'], 1, [1000, 3000], stopFor('kill')),
  'worker-drain': fault(['worker'], 2, [1000, 3000], async ({ replicas: [worker], ms }) => {
    await worker!.spawn('--drain', `--deadline=${ms}ms`).exited;
  }),
  'rolling-upgrade': fault(['watchers', 'workers'], 1, [0, 0], upgrade, { ...lone, ...rerunsAll }),
  'namespaces-rollout': fault(['watchers'], 1, [1000, 3000], rollNamespaces, { ...lone, ...rerunsAll }),

  'large-objects': fault(['bulk'], 2, [500, 3000], addLargeObjects),
  // A restore of etcd must not bring it back. It costs the API server more CPU than a fleet can spare.
  'deep-object': fault(['api'], 2, [500, 2500], addDeepObject, lone),

  'function-throws': fault(['tally'], 3, [500, 2500], misbehave({ mishap: 'throw' }), calm),
  'function-hangs': fault(['tally'], 2, [500, 2500], misbehave({ mishap: 'hang' })),
  'function-kills': fault(['tally'], 2, [1000, 7000], misbehave({ mishap: 'kill' })),
  // The time counts from the run's first write, so that on a busy machine too its Tally is still there when it wakes.
  'function-blocks': fault(
    ['tally'],
    3,
    [5000, 6000],
    inMidRun(({ ms }) => delay(ms), { mishap: 'block' }),
  ),
  'function-is-slow': fault(['tally'], 2, [4000, 5000], misbehave({ steps: 40 }), calm),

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
  'redis-down-a-minute': fault(['redis'], 0, [60_000, 60_000], restartRedis, {
    ...lone,
    ...single,
    ...rerunsAll,
  }),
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

  'api-restart': fault(['api'], 1, BRIEF, restartApiServer),
  // A new API server has no history from before its start, so the checkpoints that missed changes get 410 Gone.
  'api-gone': fault(['hub', 'watchers'], 1, [500, 1500], (strike) =>
    disturb('apiProxy', 'refuse')(strike, () => strike.cluster.plane.startApiServer()),
  ),
  'api-throttle': fault(['api'], 3, [1000, 3000], ({ cluster, ms }) => cluster.throttle(ms)),
  // A restore of the hub must not bring back a member's revoked token.
  'api-token': fault(['api', 'hub'], 3, [0, 0], ({ cluster }) => cluster.rotateToken()),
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
  // Large objects that it brought back would stay for good, and leave `redis-fills` no room to make.
  'etcd-restore': fault(['api', 'bulk'], 1, [500, 3000], restoreEtcd, rerunsAll),

  deploy: deployment(3, ({ rig }) => rig.deployer!.deploy()),
  'deploy-staged': deployment(2, ({ rig, cluster }) => rig.deployer!.propose('active', cluster)),
  'deploy-observed': deployment(3, (strike) => strike.rig.deployer!.propose('observe', somewhere(strike))),
  promote: deployment(4, (strike) => strike.rig.deployer!.promote(somewhere(strike))),
  rollback: deployment(7, ({ rig }) => rig.deployer!.rollBack()),
  'bundle-throws': badBundle('throws'),
  'bundle-hangs': badBundle('hangs'),
  'bundle-forged': badBundle('forged'),

  'hub-away': fault(['hub'], 9, [500, 4000], shutOut('refuse'), fleet),
  'hub-silent': fault(['hub'], 3, PAST_PING, shutOut('silence'), fleet),
  'hub-away-watcher-restart': fault(['hub', 'watcher'], 2, BRIEF, shutOut('refuse'), fleet),
  'hub-away-worker-restart': fault(['hub', 'worker'], 2, BRIEF, shutOut('refuse'), fleet),
  'hub-away-gateway-restart': fault(['hub', 'gateway'], 2, BRIEF, shutOut('refuse'), fleet),
  'hub-down': fault(['hub', 'watcher', 'worker'], 1, BRIEF, restartApiServer, fleet),
  'member-away': fault(['member'], 16, [200, 3000], shutOut('refuse'), fleet),
  'member-silent': fault(['member'], 5, PAST_PING, shutOut('silence'), fleet),

  'agent-kill': fault(['agent'], 6, BRIEF, stopFor('kill'), { ...fleet, ...calm }),
  'agent-term': fault(['agent'], 3, BRIEF, stopFor('terminate'), { ...fleet, ...calm }),
  'agent-freeze': fault(['agent'], 10, PAST_PING, freeze, { ...fleet, ...calm }),
  'agent-cut-off': fault(['agent'], 12, [200, 3000], disturb('apiProxy', 'refuse'), fleet),
  'gateway-kill': fault(['gateway'], 3, BRIEF, stopFor('kill'), { ...fleet, ...calm }),
  'gateway-term': fault(['gateway'], 2, BRIEF, stopFor('terminate'), { ...fleet, ...calm }),
  'gateway-freeze': fault(['gateway'], 10, PAST_PING, freeze, { ...fleet, ...calm }),
  'tunnels-cut': fault(['tunnels'], 16, BRIEF, disturbTunnels('refuse'), fleet),
  'tunnels-silent': fault(['tunnels'], 4, PAST_PING, disturbTunnels('silence'), fleet),
  // Past the 10 s after which both ends give a tunnel up.
  'tunnels-forgotten': fault(['tunnels'], 1, [11_000, 13_000], disturbTunnels('silenceOpen'), fleet),
};
