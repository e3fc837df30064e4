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
    'App a ids.fixed is 2, not 1',
    'App a token is missing',
    'App a extra is true, and should not be set',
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
