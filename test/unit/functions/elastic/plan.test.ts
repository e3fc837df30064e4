// Single cases that random lives reach rarely, or whose outcome is a choice rather than a safety property.
import { afterEach, describe, expect, test } from 'vitest';
import { observe } from '../../../../functions/elastic/orchestration/kubernetes.ts';
import { CLUSTER_UUID, HOME, INITIAL_MASTERS, SET_LABEL } from '../../../../functions/elastic/names.ts';
import { plan } from '../../../../functions/elastic/orchestration/plan.ts';
import { type SetSpec, World } from './world.ts';

const EXCLUDE = 'cluster.routing.allocation.exclude._name';
const ENABLE = 'cluster.routing.allocation.enable';
const NO_SETTINGS = { persistent: {}, transient: {} };

const mixed = (count: number, name = 'a'): SetSpec => ({ name, count, roles: ['master', 'data'] });
const masters = (count: number, name = 'm'): SetSpec => ({ name, count, roles: ['master'] });
const data = (count: number, name = 'd', ...roles: string[]): SetSpec => ({
  name,
  count,
  roles: ['data', ...roles],
});

let world: World;
afterEach(() => expect(world.es.violations).toEqual([]));

/** A settled cluster with an index for each number of replicas. */
async function start(sets: SetSpec[], replicas = [1, 1, 1, 1], options: Partial<World> = {}) {
  world = Object.assign(new World(1), options);
  world.spec.sets = sets;
  await world.settle();
  for (const [index, count] of replicas.entries()) world.es.createIndex(`i${index}`, count);
  for (let ticks = 0; ticks < 50; ticks++) world.tick();
  world.log = [];
  return world;
}

const logged = (step: string) =>
  world.log.filter((line) => line.startsWith(step)).map((line) => line.slice(step.length + 1));
const podNames = () => world.pods.map(({ name }) => name).sort();
const ready = async () => expect(await world.settle()).toEqual({ phase: 'Ready', message: '', steps: [] });
const stalled = async (why: RegExp) =>
  expect(await world.settle()).toMatchObject({ phase: 'Stalled', message: expect.stringMatching(why) });
/** The node stops, and its Pod stays up without it. */
const isolate = (name: string) => {
  const { es } = world;
  const start = es.start.bind(es);
  es.stop(name);
  es.start = (node) => (node.name === name ? undefined : start(node));
  return () => (es.start = start);
};

describe('bootstrap', () => {
  test('is not done over kept claims, even those of another set', async () => {
    await start([mixed(3)]);
    world.recreate();
    world.spec.sets = [mixed(3, 'b')];
    await stalled(/none is bootstrapped over them.*No node set has the claim data-a-/);
    world.spec.sets.push(mixed(1));
    await ready();
    expect(logged('bootstrap')).toEqual([]);
    expect(logged('applySet a')).toEqual(['3', '2', '1']);
  });

  test('begins again if the masters are edited before any has started', async () => {
    world = new World(1);
    world.spec.sets = [{ ...mixed(3), config: 'pending' }];
    await stalled(/does not get ready/);
    world.spec.sets = [mixed(1, 'b')];
    await ready();
    expect(world.claims.map(({ name }) => name)).toEqual(['data-b-0']);
  });

  test('makes no empty nodes for a UUID whose claims are gone', async () => {
    world = Object.assign(new World(1), { uuid: 'old' });
    world.spec.sets = [mixed(3)];
    await stalled(/old has no claims/);
    expect(world.log).toEqual([]);
  });

  test('leaves alone a cluster with another UUID', async () => {
    await start([mixed(3)]);
    world.uuid = 'other';
    world.spec.sets = [mixed(2)];
    await stalled(/the-uuid, but .* says other/);
    expect(world.log).toEqual([]);
  });
});

describe('scaling', () => {
  test.each([
    [[mixed(1)], [mixed(1, 'b')], [0], { maxSurge: 1 }],
    [[mixed(3)], [mixed(3, 'b')], [0, 1, 1, 1], { maxSurge: 0 }],
    [[mixed(3)], [mixed(3, 'b')], [0, 1, 2], { maxSurge: 1, maxUnavailable: 0 }],
    [[masters(3), data(2)], [data(2, 'e'), masters(3, 'n')], [0, 1, 1], { maxSurge: 1 }],
    [[mixed(3)], [data(3, 'a'), masters(3)], [0, 1, 1], {}],
  ])('%j becomes %j', async (before, after, replicas, budget) => {
    await start(before, replicas);
    Object.assign(world.spec, budget, { sets: after });
    await ready();
    expect(world.es.health).toBe('green');
  });

  test('a drain that cannot finish is a stall, though every shard has another copy, and can be taken back', async () => {
    await start([mixed(3)], [2]);
    world.spec.sets = [mixed(2)];
    await stalled(/a-2 cannot be removed yet: it still holds a shard, such as i0\[0\], and none is moving/);
    world.spec.sets = [mixed(3)];
    await ready();
    expect(world.log).toEqual(['PUT /_cluster/settings', 'PUT /_cluster/settings']);
    expect(world.es.settings).toEqual(NO_SETTINGS);
  });

  test('an absent node that looks empty stays', async () => {
    await start([masters(1), data(3)], [0, 0, 0, 0, 0, 0]);
    const back = isolate('d-2');
    world.spec.sets = [masters(1), data(2)];
    await stalled(/d-2 cannot be removed yet: a copy of .* is unassigned/);
    back();
    await ready();
  });

  test('a node that is starting stays, even on green', async () => {
    await start([masters(1), data(3)], []);
    isolate('d-2');
    world.spec.sets = [masters(1), data(2)];
    await world.settle(() => /d-2 cannot be removed yet: it is not in the cluster/.test(world.last.message));
  });

  test('a node that never started goes, even on yellow', async () => {
    await start([mixed(1)]);
    world.spec.sets = [mixed(1), { ...mixed(2, 'b'), config: 'pending' }];
    await stalled(/does not get ready/);
    world.spec.sets = [mixed(1)];
    await ready();
    expect(world.claims).toHaveLength(1);
  });

  test('old nodes take new indices until their successors have started', async () => {
    await start([masters(1), data(2)]);
    world.spec.sets = [masters(1), { ...data(2, 'e'), config: 'pending' }];
    await stalled(/no other node is ready/);
    expect(world.es.settings).toEqual(NO_SETTINGS);
  });

  test('a node that was scaled away by hand comes back for its data', async () => {
    await start([masters(1), data(3)], [0, 0, 0, 0, 0, 0]);
    world.spec.sets = [masters(1), data(2)];
    world.sets.find(({ name }) => name === 'd')!.replicas = 2;
    for (let ticks = 0; ticks < 30; ticks++) world.tick();
    expect(world.es.health).toBe('red');
    await ready();
    expect(logged('applySet')).toEqual(['d 3', 'd 2']);
  });

  test('a claim outlasts its node while a copy is unassigned', async () => {
    await start([masters(1), data(3)]);
    world.spec.sets = [masters(1), data(2)];
    await world.settle(() => logged('applySet')[0]);
    world.es.createIndex('wide', 2);
    await stalled(/data-d-2 is kept while a copy of wide\[0\] is unassigned/);
  });

  test("the user's own exclusions stay, also those added during a drain", async () => {
    const { es } = await start([mixed(4)]);
    es.settings.persistent[EXCLUDE] = 'old*';
    es.votingExclusions = ['theirs'];
    world.spec.sets = [mixed(3)];
    await stalled(/Someone has excluded theirs from voting/);
    expect(es.settings.persistent[EXCLUDE]).toBe('old*,a-3');
    es.settings.transient[EXCLUDE] = 'new';
    es.votingExclusions = [];
    await ready();
    expect(es.settings).toEqual({ persistent: { [EXCLUDE]: 'old*' }, transient: { [EXCLUDE]: 'new' } });
  });
});

describe('rolling', () => {
  test('an upgrade takes colder tiers first, masters last, and highest ordinals first, on yellow', async () => {
    await start([masters(3), data(2, 'hot', 'data_hot'), data(2, 'cold', 'data_cold')], [3]);
    world.spec.version = '9.1.0';
    // Its primary is on a node that is about to be newer than those that its replicas need.
    await world.settle(() => world.es.members.some(({ version }) => version === '9.1.0'));
    world.es.createIndex('late', 1);
    world.es.shards[1].copies[0].node = world.es.members.find(({ version }) => version === '9.1.0');
    await ready();
    expect(logged('deletePod')).toEqual(['cold-1', 'cold-0', 'hot-1', 'hot-0', 'm-2', 'm-1', 'm-0']);
  });

  test('two masters are upgraded together with all other nodes', async () => {
    await start([masters(2), data(2)]);
    world.spec.version = '9.1.0';
    await world.settle(() => logged('deletePod')[0]);
    expect(logged('deletePod')).toEqual(['d-1', 'd-0', 'm-1', 'm-0']);
    await ready();
  });

  test('a sole node restarts on yellow, and one of several does not', async () => {
    await start([mixed(1)]);
    world.spec.sets[0].config = 'new';
    await ready();
    await start([mixed(2)], [2]);
    world.spec.sets[0].config = 'new';
    await stalled(/a-1 cannot be restarted yet: the cluster is yellow/);
  });

  test('a wide budget takes neither two nodes with one shard, nor all with one role', async () => {
    await start([masters(3), data(3), { name: 'i', count: 2, roles: ['ingest'] }], [2]);
    world.spec.maxUnavailable = Infinity;
    for (const set of world.spec.sets) set.config = 'new';
    await world.settle(() => logged('deletePod')[0]);
    expect(logged('deletePod')).toEqual(['d-2', 'i-1']);
    await ready();
  });

  test('a relocating copy counts as in sync, and an initializing one does not', async () => {
    const { es } = await start([masters(3), data(3)], [1]);
    const node = (name: string) => es.members.find((each) => each.name === name);
    world.spec.sets[1].config = 'new';
    await world.run();
    for (const set of world.sets) set.isChanging = false;
    const copies = es.shards[0].copies;
    Object.assign(copies[0], { node: node('d-2') });
    Object.assign(copies[1], { node: node('d-1'), isStarted: false });
    Object.defineProperty(es, 'health', { value: 'green' });
    expect((await world.run()).message).toBe('Preparing to restart d-1');
    es.settings = structuredClone(NO_SETTINGS);
    Object.assign(copies[1], { isStarted: true, target: node('d-0') });
    expect((await world.run()).message).toBe('Preparing to restart d-2');
  });

  test('a bad template stops at one Pod, lets replicas be allocated, and is replaced when mended', async () => {
    await start([mixed(3)]);
    world.spec.sets[0].config = 'crash';
    await world.settle(() => logged('deletePod')[0] && !world.es.settings.persistent[ENABLE]);
    await stalled(/a-2 does not get ready/);
    expect(logged('deletePod')).toEqual(['a-2']);
    expect(world.es.settings).toEqual(NO_SETTINGS);
    world.spec.sets[0].config = 'mended';
    await ready();
  });

  test.each(['crash', 'pending'])('a set that is wholly in %s is replaced at once', async (config) => {
    world = new World(1);
    world.spec.sets = [{ ...mixed(3), config }];
    await stalled(/does not get ready/);
    world.spec.sets = [mixed(3)];
    await world.settle(() => logged('deletePod')[0]);
    expect(logged('deletePod')).toHaveLength(3);
    await ready();
  });

  test('a Pod that is down keeps its data role while its shards are missed', async () => {
    await start([mixed(3), data(2)], Array(12).fill(0));
    const { name } = world.es.members.find((node) => node.name < 'b' && world.es.shardsOn(node.name)[0])!;
    const back = isolate(name);
    world.spec.sets[0] = masters(3, 'a');
    await stalled(/does not get ready/);
    expect(logged('deletePod')).toEqual([]);
    back();
    await ready();
    expect(world.es.health).toBe('green');
  });

  test('a leaving Pod is not rolled', async () => {
    await start([masters(3), data(3)], [2]);
    world.spec.sets[1] = { ...data(2), config: 'new' };
    await stalled(/d-2 cannot be removed/);
    expect(logged('deletePod')).not.toContain('d-2');
  });

  test("the user's limit on allocation stays, also one set during a restart", async () => {
    const { es } = await start([mixed(3)], []);
    world.spec.sets[0].config = 'new';
    await world.settle(() => es.settings.persistent[ENABLE] === 'primaries');
    es.settings.persistent[ENABLE] = 'none';
    await ready();
    expect(es.settings).toEqual({ persistent: { [ENABLE]: 'none' }, transient: {} });
  });

  test('a Pod on an emptyDir does not take the only copy or vote with it', async () => {
    await start([mixed(3)], [0], { isEphemeral: true });
    world.spec.version = '9.1.0';
    await stalled(/only started copy of i0/);
    await start([mixed(1)], [], { isEphemeral: true });
    world.spec.version = '9.1.0';
    await stalled(/no majority/);
  });
});

test('a Pod whose claim someone has deleted does not take the only copy with it', async () => {
  await start([mixed(1), data(1)], [0, 0, 0, 0]);
  for (const claim of world.claims) claim.state = 'terminating';
  world.spec.version = '9.1.0';
  await world.settle(() =>
    /d-0 cannot be restarted yet: it has the only started copy/.test(world.last.message),
  );
  expect(logged('deletePod')).toEqual([]);
});

test('a set that is made again keeps its Pods, though one of their claims is deleted', async () => {
  await start([masters(1), data(3)]);
  world.sets = world.sets.filter(({ name }) => name === 'm');
  world.claims.find(({ node }) => node === 'd-0')!.state = 'terminating';
  await world.run();
  expect(logged('applySet')).toEqual(['d 3']);
});

test('a change that is stopped after any write leaves nothing in place, and can go on', async () => {
  const left = new Set<string>();
  for (let writes = 1, isOver = false; !isOver; writes++) {
    const { es } = await start([mixed(4)], [0, 1]);
    world.spec.sets = [{ ...mixed(3), config: 'new', size: 2 }];
    while (world.log.length < writes && !isOver) {
      world.tick();
      isOver = (await world.run({ writes: writes - world.log.length })).phase === 'Ready';
    }
    for (const name of [...Object.keys(es.settings.persistent), ...es.votingExclusions]) left.add(name);
    if (world.sets.length === 0) left.add('no set');

    Object.assign(world, { isStopped: true, log: [] });
    let runs = 0;
    await world.settle(() => ++runs === 60);
    expect([es.settings, es.votingExclusions, world.saved]).toEqual([NO_SETTINGS, [], []]);
    expect(world.log.filter((line) => /^(delete|applySet|grow|POST)/.test(line))).toEqual([]);
    expect([es.health, world.sets.length]).toEqual(['green', 1]);
    world.isStopped = false;
    await ready();
    expect(es.violations).toEqual([]);
  }
  expect([...left]).toEqual(expect.arrayContaining([ENABLE, EXCLUDE, 'a-3', 'no set']));
});

test('a volume grows with no restart, even if the set is dropped from the spec while it is gone', async () => {
  await start([mixed(3)]);
  world.spec.sets[0].size = 2;
  await world.settle(() => logged('orphanSet')[0]);
  expect(world.claims.map(({ size }) => size)).toEqual([2, 2, 2]);
  world.spec.sets = [mixed(3, 'b')];
  await ready();
  expect([logged('deletePod'), podNames()]).toEqual([[], ['b-0', 'b-1', 'b-2']]);
});

describe('what Kubernetes shows', () => {
  const es = { kind: 'Elasticsearch', metadata: { name: 'x', uid: 'new' }, spec: {} };
  const template = { metadata: { labels: { 'elasticsearch.k8s.elastic.co/node-master': 'true' } } };
  const desired = [
    { metadata: { name: 's' }, spec: { template, volumeClaimTemplates: [{ metadata: { name: 'data' } }] } },
  ];
  const claim = (metadata = {}) => ({
    metadata: { name: 'data-s-0', labels: { [SET_LABEL]: 's' }, ...metadata },
  });
  const seen = (objects: object) =>
    observe({ es, desired, sets: [], pods: [], claims: [], allClaims: [], ...objects } as never, 1e6);

  test.each([
    ['nothing', {}, ['bootstrap']],
    ["another set's claim", { allClaims: [claim({ name: 'data-t-0' })] }, ['bootstrap']],
    ['a claim restored without labels', { allClaims: [claim({ labels: {} })] }, ['applySet']],
    [
      "ECK's UUID",
      { es: { ...es, metadata: { uid: 'new', annotations: { [CLUSTER_UUID]: 'u' } } }, allClaims: [claim()] },
      ['applySet'],
    ],
    [
      "a deleted resource's claim",
      { claims: [claim({ ownerReferences: [{ kind: 'Elasticsearch', uid: 'old' }] })] },
      [],
    ],
    ['a terminating claim', { claims: [claim({ deletionTimestamp: 'now' })] }, []],
  ])('the first step over %s', (_, objects, steps) => {
    world = new World(1);
    expect(plan({ ...seen(objects), cluster: 'no Pod exists' }).steps.map((step) => step.do)).toEqual(steps);
  });

  test("a set on someone's claims is not begun again for naming other first masters", () => {
    world = new World(1);
    const metadata = { uid: 'new', annotations: { [INITIAL_MASTERS]: 's-0,s-1' } };
    const objects = { es: { ...es, metadata }, sets: desired, allClaims: [claim({ labels: {} })] };
    expect(plan({ ...seen(objects), cluster: 'no Pod exists' }).steps).toEqual([]);
  });

  test.each([
    [{ emptyDir: {} }, true],
    [{ persistentVolumeClaim: {} }, false],
  ])('whether data on a volume of any name with %j goes with its Pod is %s', (source, isEphemeral) => {
    world = new World(1);
    const containers = [
      { name: 'elasticsearch', volumeMounts: [{ name: 'mine', mountPath: `${HOME}/data/` }] },
    ];
    const spec = { containers, volumes: [{ name: 'mine', ...source }] };
    const pods = [{ metadata: { name: 's-0', labels: { [SET_LABEL]: 's' } }, spec }];
    expect(seen({ pods }).pods).toMatchObject([{ isEphemeral }]);
  });

  test('a Pod that cannot be created, or a claim that does not go, is a stall after five minutes', () => {
    world = new World(1);
    function plansAt(at: number) {
      const time = new Date(at).toISOString();
      const sets = [{ metadata: { name: 's', managedFields: [{ time }] }, spec: { replicas: 1, template } }];
      const claims = [{ kind: 'PersistentVolumeClaim', ...claim({ deletionTimestamp: time }) }];
      return [{ sets }, { claims }].map((objects) => plan({ ...seen(objects), cluster: 'no Pod exists' }));
    }
    expect(plansAt(900_000).map(({ phase }) => phase)).toEqual(['ApplyingChanges', 'ApplyingChanges']);
    expect(plansAt(600_000)).toMatchObject([
      { phase: 'Stalled', message: expect.stringContaining('s cannot create a Pod') },
      { phase: 'Stalled', message: expect.stringContaining('data-s-0 is deleted, but does not go') },
    ]);
  });

  const readiness = (status: string, at: number) => ({
    conditions: [{ type: 'Ready', status, lastTransitionTime: new Date(at).toISOString() }],
  });
  test.each([
    ['ready', readiness('True', 0)],
    ['starting', readiness('False', 900_000)],
    ['failing', readiness('False', 600_000)],
    ['pending', { phase: 'Pending' }],
    [
      'failing',
      { phase: 'Pending', initContainerStatuses: [{ state: { waiting: { reason: 'ErrImagePull' } } }] },
    ],
  ])('a Pod is %s with %j', (state, status) => {
    world = new World(1);
    const metadata = { labels: { [SET_LABEL]: 's' }, creationTimestamp: new Date(1e6).toISOString() };
    const pods = ['s-0', 's-0-debug'].map((name) => ({ metadata: { ...metadata, name }, status }));
    expect(seen({ pods }).pods).toMatchObject([{ name: 's-0', state }]);
  });
});
