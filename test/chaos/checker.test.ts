import { readdirSync, readFileSync } from 'node:fs';
import { expect, test, vi } from 'vitest';
import type { Request } from './checker/audit-log.ts';
import { Model } from './checker/model.ts';
import { type Rollout, statusDifferences, versionIn } from './checker/rollout.ts';
import { checkHistory, checkNoRelist, checkSilence, countLateWrites, STORM_LIMITS } from './checker/rules.ts';
import { differences } from './checker/state.ts';
import { FAULTS } from './faults.ts';
import { faultsFor, schedule } from './schedule.ts';

function request(verb: string, id: string, receivedAt = 100, code = 200): Request {
  return { verb, id, resource: id.split('/')[0]!, code, receivedAt };
}

function write(run: string, startedAt: number, askedAt: number, receivedAt = askedAt): Request {
  const stamp = { run, startedAt, askedAt, text: '', release: '1', home: 'shop/a' };
  return { ...request('patch', 'configmaps/east/a', receivedAt), stamp };
}

function newModel(): Model {
  const model = new Model('shop/a');
  vi.spyOn(Date, 'now').mockReturnValueOnce(0);
  model.allow('1');
  return model;
}

const broken = (requests: Request[], model = newModel(), connections: number[] = []) =>
  checkHistory({ requests, model, connections, steadySince: 50 }).map(({ rule }) => rule);

test('a write begun after the next run started overlaps, and one that only landed after does not', () => {
  expect(broken([write('a', 1, 2), write('b', 10, 11), write('a', 1, 12)])).toEqual(['overlap']);
  const late = [write('b', 10, 11), write('a', 1, 2, 12)];
  expect([broken(late), countLateWrites(late)]).toEqual([[], 1]);
});

test('a deletion is wrong until the workload has dropped the child, even if it was refused', () => {
  const model = newModel();
  model.change(({ definitions }) => (definitions.d = { g: { users: [], reach: 'cluster', namespaces: [] } }));
  const deletion = (at: number) => [request('delete', 'clusterrolebindings//d-g-view', at, 409)];
  expect(broken(deletion(Date.now()), model)).toEqual(['deletion']);
  model.change(({ definitions }) => delete definitions.d);
  expect([broken(deletion(1), model), broken(deletion(Date.now()), model)]).toEqual([['deletion'], []]);
});

test.for([
  [request('create', 'rolebindings/east/steady-named-view', 100, 409), ['recreation']],
  [request('create', 'rolebindings/east/steady-named-view', 10), []],
  [request('patch', 'rolebindings/east/steady-named-view'), ['noise']],
  [request('get', 'leases/east/any', 100, 403), ['lease']],
] as const)('%j breaks %j', ([one, rules]) => {
  expect(broken([one])).toEqual(rules);
});

test('requests or connections are a storm only when they come close together', () => {
  const times = (count: number, apart: number) => Array.from({ length: count + 1 }, (_, i) => i * apart);
  const lists = (apart: number) =>
    times(STORM_LIMITS['lists and watches'], apart).map((at) => request('list', 'tallies//', at));
  expect([broken(lists(1)), broken(lists(100))]).toEqual([['storm'], []]);
  expect(broken([], newModel(), times(STORM_LIMITS.connections, 1))).toEqual(['storm']);
});

test('a write is wrong from a release that was not yet asked to write there, or for another cluster', () => {
  const stamped = (given: object, at: number) => {
    const one = write('a', 1, 2, at);
    return [{ ...one, stamp: { ...one.stamp!, ...given } }];
  };
  const model = newModel();
  expect(broken(stamped({ home: 'shop/b' }, 2), model)).toEqual(['stray']);
  expect(broken(stamped({ release: '2' }, Date.now()), model)).toEqual(['version']);
  model.allow('2');
  expect(broken(stamped({ release: '2' }, 2), model)).toEqual(['version']);
  expect(broken(stamped({ release: '2' }, Date.now()), model)).toEqual([]);
});

const version = (release: string, isBad = false) => ({ release, digest: `d${release}`, isBad });

test.for<[Partial<Rollout>, string[]]>([
  [{}, ['2', '2']],
  [{ current: version('3', true) }, ['1', '1']],
  [{ candidate: { ...version('3'), mode: 'active', only: 'b' } }, ['2', '3']],
  [{ candidate: { ...version('3'), mode: 'observe' } }, ['2', '2']],
  [{ candidate: { ...version('3', true), mode: 'active' } }, ['2', '2']],
])('with %j the clusters run %j', ([given, releases]) => {
  const rollout = { current: version('2'), history: [version('1')], ...given };
  expect(['a', 'b'].map((cluster) => versionIn(rollout, cluster).release)).toEqual(releases);
});

test("a Function's status differs if it is old, misplaces a version or hides a bad one", () => {
  const rollout = { current: version('1'), history: [] };
  const status = {
    observedGeneration: 2,
    conditions: [{ type: 'Ready', status: 'True' }],
    versions: [{ digest: 'd1', state: 'Running', clusters: ['a'] }],
  };
  const count = (generation: number, asked: Rollout, clusters = ['a']) =>
    statusDifferences({ metadata: { generation }, status }, asked, clusters).length;
  const bad: Rollout = { current: version('2', true), history: [version('1')] };
  expect([count(2, rollout), count(3, rollout), count(2, rollout, ['a', 'b']), count(2, bad)]).toEqual([
    0, 1, 1, 1,
  ]);
});

test('a relist is a whole list of a kind that only a watcher lists', () => {
  const requests = [
    request('list', 'tallies//', 1),
    { ...request('list', 'tallies//', 9), isProbe: true },
    request('watch', 'tallies//', 9),
    request('list', 'rolebindings//', 9),
    request('list', 'configmaps//', 9),
  ];
  expect(checkNoRelist(requests, 5)).toMatchObject([{ detail: expect.stringContaining('list configmaps') }]);
});

test('silence allows reads, and writes from before it began', () => {
  const requests = [
    request('patch', 'a//a', 1),
    request('list', 'a//', 9),
    request('create', 'selfsubjectaccessreviews//', 9),
    request('create', 'events//e', 9),
  ];
  expect(checkSilence(requests, 5)).toMatchObject([{ detail: expect.stringContaining('create events') }]);
});

test('the state differs by what is missing, left over or wrong', () => {
  const model = newModel();
  model.inputs.tallies.a = { namespace: 'east', text: 'new', steps: 1 };
  const metadata = { namespace: 'east', name: 'a', labels: { chaos: 'sheet' } };
  const objects = {
    configmaps: [{ metadata, data: { text: 'old', release: '1', left: '0' } }],
    leases: [{ metadata }],
  };
  expect(differences(objects, model, '1')).toEqual([
    expect.stringMatching(/^configmaps\/east\/a is .*old.*should be .*new/),
    expect.stringMatching(/^tallies\/east\/a is absent/),
    expect.stringMatching(/^leases\/east\/a is .*should be absent/),
  ]);
});

test('the checker imports nothing but Node and itself', () => {
  const directory = new URL('checker/', import.meta.url);
  const imports = readdirSync(directory).flatMap(
    (file) => readFileSync(new URL(file, directory), 'utf8').match(/(?<=from ')[^']+/g) ?? [],
  );
  expect(imports).toContain('node:https');
  expect(imports.filter((name) => !/^(node:|\.\/)/.test(name))).toEqual([]);
});

test("a fleet's schedule has calm rounds, and the lone one none of a fleet's faults", () => {
  const rounds = schedule({ seed: 'a', topology: 'single', fleet: true, faults: 500 });
  expect(rounds.filter((steps) => steps.every(({ fault }) => FAULTS[fault]!.isCalm))).toHaveLength(3);
  expect([faultsFor('single'), faultsFor('single', true)].map((all) => all.includes('rollback'))).toEqual([
    false,
    true,
  ]);
});

test.for([false, true])(
  'a schedule follows from its seed, and a long one has every fault (fleet: %s)',
  (fleet) => {
    const options = { seed: 'a', topology: 'single', fleet, faults: 500 } as const;
    const steps = schedule(options).flat();
    expect(steps).toHaveLength(500);
    expect(new Set(steps.map(({ fault }) => fault))).toEqual(new Set(faultsFor('single', fleet)));
    expect(schedule(options).flat()).toEqual(steps);
    expect(schedule({ ...options, seed: 'b' }).flat()).not.toEqual(steps);
  },
);
