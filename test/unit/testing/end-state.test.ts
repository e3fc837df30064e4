import { expect, it } from 'vitest';
import { compareStates } from '../../../worker/testing/end-state.ts';

const object = (kind: string, name: string, fields: any = {}) => ({
  apiVersion: 'v1',
  kind,
  ...fields,
  metadata: { name, uid: crypto.randomUUID(), ...fields.metadata },
});

function differences(first: any[], second: any[], actual: any[], ignore?: string[]) {
  const [a, b, c] = [first, second, actual].map((objects) => ({
    objects: new Map(objects.map((each) => [each.kind + each.metadata.name, { cluster: '', object: each }])),
    others: {},
    failures: [],
  }));
  return compareStates([a, b], c, ignore).differences.map(({ where, how }) => `${where} ${how}`);
}

it('pairs generated objects by their content, and follows references to their names and uids', () => {
  function run(suffix: string, shards: string[], leader = 'x') {
    const jobs = shards.map((shard, i) =>
      object('Job', `job-${i}${suffix}`, { metadata: { generateName: 'job-' }, spec: { shard } }),
    );
    const { name, uid } = jobs[shards.indexOf(leader)].metadata;
    return [...jobs, object('App', 'a', { status: { message: `Waiting for ${name}.`, uid } })];
  }
  const undisturbed = [run('a', ['x', 'y']), run('b', ['y', 'x'])] as const;
  expect(differences(...undisturbed, run('c', ['y', 'x']))).toEqual([]);
  expect(differences(...undisturbed, run('c', ['x', 'y'], 'y'))).toEqual([
    'App a status.message is "Waiting for job-<generated 2>.", not "Waiting for job-<generated 1>."',
    'App a status.uid is "<uid of Job job-<generated 2>>", not "<uid of Job job-<generated 1>>"',
  ]);
  expect(differences(...undisturbed, run('c', ['x']))).toEqual(['Job job-<generated 2> is missing']);
  expect(differences(run('a', ['x']), run('b', ['x', 'x']), run('c', ['x']))).toEqual([
    'Job job-<generated 2> exists after only some undisturbed runs',
  ]);
});

it('takes conditions in any order and at any time, but not of an older generation', () => {
  const run = (generation: number, observedGeneration: number, types: string[], time: string) => [
    object('App', 'a', {
      metadata: { generation },
      status: { observedGeneration, conditions: types.map((type) => ({ type, message: `since ${time}` })) },
    }),
  ];
  const usual = () => run(2, 2, ['Ready', 'Synced'], '2025-01-01T00:00:00Z');
  expect(differences(usual(), usual(), run(1, 1, ['Synced', 'Ready'], '2025-01-01T00:00:09.5Z'))).toEqual([]);
  expect(differences(usual(), usual(), run(2, 1, ['Synced'], '2025-01-01T00:00:00Z'))).toEqual([
    'App a status.observedGeneration is "<another generation>", not "<its generation>"',
    'App a status.conditions[Ready].type is missing, and should be "Ready"',
    'App a status.conditions[Ready].message is missing, and should be "since <time>"',
  ]);
});

it('learns random keys and values, and still compares what is beside them', () => {
  const run = (key: string, rest = {}) => [
    object('App', 'a', { ids: { [key]: 1, fixed: 1 }, token: key, ...rest }),
  ];
  expect(differences(run('p'), run('q'), run('r'))).toEqual([]);
  expect(
    differences(run('p'), run('q'), run('r', { ids: { fixed: 2 }, token: undefined, extra: true })),
  ).toEqual([
    'App a ids should hold 2 values, not 1',
    'App a ids.fixed is 2, not 1',
    'App a token is missing',
    'App a extra is true, and should not be set',
  ]);
});

it('counts the entries whose keys are random', () => {
  const run = (...ids: string[]) => [object('App', 'a', { disks: ids.map((name) => ({ name })), size: 1 })];
  expect(differences(run('p'), run('q'), run('r', 's'))).toEqual(['App a disks should hold 1 value, not 2']);
  expect(differences(run('p'), run('q'), run())).toEqual(['App a disks should hold 1 value, not 0']);
  expect(differences(run('p'), run('q'), run('r', 's'), ['disks'])).toEqual([]);
  expect(differences(run('p'), run('q', 'r'), run())).toEqual([]);
});

it('compares a counter that is only called a generation', () => {
  const run = (generation: number, keyGeneration: number) => [
    object('App', 'a', { metadata: { generation }, spec: { generation: 2 }, status: { keyGeneration } }),
  ];
  expect(differences(run(2, 5), run(2, 5), run(1, 6))).toEqual(['App a status.keyGeneration is 6, not 5']);
});

it('compares what a controller writes to an object and a status that Kubernetes keeps', () => {
  const entry = (manager: string, field: string) => ({
    manager,
    subresource: 'status',
    fieldsV1: { 'f:status': { [`f:${field}`]: {} } },
  });
  const kubernetes = 'kube-controller-manager';
  const managedFields = [
    { manager: kubernetes },
    entry(kubernetes, 'active'),
    entry('longshore-gate', 'gate'),
  ];
  const run = (active: number, gate: string) => [
    object('Job', 'a', { metadata: { managedFields }, status: { active, gate } }),
  ];
  expect(differences(run(1, 'open'), run(1, 'open'), run(0, 'shut'))).toEqual([
    'Job a status.gate is "shut", not "open"',
  ]);
});

it('tells binary Secrets apart, and hides a copy of one that holds a time', () => {
  const key = (byte: string) => [object('Secret', 'a', { data: { key: btoa(byte) } })];
  expect(differences(key('\xff'), key('\xff'), key('\xfe'))).toEqual(['Secret a data.key is ***, not ***']);

  const url = 'sig=hunter2&until=2025-01-01T00:00:00Z';
  const run = (data: object) => [...key(url), object('ConfigMap', 'a', { data })];
  expect(differences(run({}), run({}), run({ url }))).toEqual([
    'ConfigMap a data.url is "***", and should not be set',
  ]);
});

it.each([
  [['status.run'], 2],
  [['Job status.runs'], 1],
  [['Job'], 1],
  [['status'], 0],
])('ignores %j', (ignore, left) => {
  const run = (runs: number) => ['App', 'Job'].map((kind) => object(kind, 'a', { status: { runs } }));
  expect(differences(run(1), run(1), run(2), ignore)).toHaveLength(left);
});
