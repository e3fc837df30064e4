import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import type { Request } from './checker/audit-log.ts';
import { Model } from './checker/model.ts';
import { checkHistory, checkSilence, countLateWrites, STORM_LIMITS } from './checker/rules.ts';
import { differences } from './checker/state.ts';
import { faultsFor, schedule } from './schedule.ts';

function request(verb: string, id: string, receivedAt = 100, code = 200): Request {
  return { verb, id, resource: id.split('/')[0]!, code, receivedAt };
}

function write(run: string, startedAt: number, askedAt: number, receivedAt = askedAt): Request {
  const stamp = { run, startedAt, askedAt, text: '' };
  return { ...request('patch', 'configmaps/east/a', receivedAt), stamp };
}

const broken = (requests: Request[], model = new Model(), connections: number[] = []) =>
  checkHistory({ requests, model, connections, steadySince: 50 }).map(({ rule }) => rule);

test('a write begun after the next run started overlaps, and one that only landed after does not', () => {
  expect(broken([write('a', 1, 2), write('b', 10, 11), write('a', 1, 12)])).toEqual(['overlap']);
  const late = [write('b', 10, 11), write('a', 1, 2, 12)];
  expect([broken(late), countLateWrites(late)]).toEqual([[], 1]);
});

test('a deletion is wrong until the workload has dropped the child, even if it was refused', () => {
  const model = new Model();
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
  expect(broken([], new Model(), times(STORM_LIMITS.connections, 1))).toEqual(['storm']);
});

test('silence allows reads, and writes from before it began', () => {
  const requests = [
    request('patch', 'a//a', 1),
    request('list', 'a//', 9),
    request('create', 'events//e', 9),
  ];
  expect(checkSilence(requests, 5)).toMatchObject([{ detail: expect.stringContaining('create events') }]);
});

test('the state differs by what is missing, left over or wrong', () => {
  const model = new Model();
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

test('a schedule follows from its seed, and a long one has every fault', () => {
  const options = { seed: 'a', topology: 'single', faults: 500 } as const;
  const steps = schedule(options).flat();
  expect(steps).toHaveLength(500);
  expect(new Set(steps.map(({ fault }) => fault))).toEqual(new Set(faultsFor('single')));
  expect(schedule(options).flat()).toEqual(steps);
  expect(schedule({ ...options, seed: 'b' }).flat()).not.toEqual(steps);
});
