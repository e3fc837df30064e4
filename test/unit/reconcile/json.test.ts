import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { changedPaths, difference, isApplied, merged } from '../../../worker/reconcile/json.ts';

test('merging the difference of two objects into the first gives the second', () => {
  const names = fc.constantFrom('a', 'b', 'constructor', '__proto__');
  const { fields } = fc.letrec((tie) => ({
    value: fc.oneof({ maxDepth: 3 }, fc.integer(), fc.array(fc.integer(), { maxLength: 2 }), tie('fields')),
    fields: fc.dictionary(names, tie('value'), { maxKeys: 3, noNullPrototype: true }),
  }));
  fc.assert(
    fc.property(fields, fields, (from, to) => {
      expect(JSON.parse(JSON.stringify(merged(from, difference(from, to))))).toEqual(
        JSON.parse(JSON.stringify(to)),
      );
      expect(difference(to, to)).toEqual({});
    }),
    { seed: 7, numRuns: 500 },
  );
});

describe('isApplied', () => {
  const fieldsV1 = {
    'f:metadata': { 'f:labels': { 'f:ours': {} } },
    'f:spec': {
      'f:selector': {},
      'f:ports': { 'k:{"port":80,"protocol":"TCP"}': { '.': {}, 'f:port': {}, 'f:name': {} } },
    },
  };
  const managedFields = [{ manager: 'me', operation: 'Apply', fieldsV1 }];
  const spec = { selector: { app: 'a' }, ports: [{ port: 80, name: 'web' }] };
  const desired = { apiVersion: 'v1', kind: 'Service', metadata: { name: 'a', labels: { ours: '1' } }, spec };
  const current: any = merged(desired, {
    metadata: { uid: 'u', managedFields, labels: { theirs: '2' } },
    spec: {
      type: 'ClusterIP',
      ports: [
        { port: 9, protocol: 'TCP' },
        { port: 80, name: 'web', protocol: 'TCP' },
      ],
    },
  });

  test('overlooks defaults and what others added', () =>
    expect(isApplied(desired, current, 'me')).toBe(true));

  test.for([
    ['a changed value', { metadata: { labels: { ours: '2' } } }],
    ['a dropped label', { metadata: { labels: { ours: null } } }],
    ['dropped labels', { metadata: { labels: null } }],
    ['a dropped field of a list item', { spec: { ports: [{ port: 80 }] } }],
    ['a dropped list item', { spec: { ports: [] } }],
    ['a narrower atomic map', { spec: { selector: { app: null } } }],
    ['a new field', { spec: { clusterIP: 'None' } }],
  ])('notices %s', ([, edit]) => expect(isApplied(merged(desired, edit) as any, current, 'me')).toBe(false));
});

describe('changed paths', () => {
  const fieldsV1 = {
    'f:metadata': { 'f:labels': { 'f:a.b/c': {} } },
    'f:spec': { 'f:containers': { 'k:{"name":"app"}': { 'f:name': {}, 'f:image': {}, 'f:env': {} } } },
  };
  const app = { name: 'app', image: 'v1', env: [{ name: 'A', value: '1' }] };
  const desired = { metadata: { labels: { 'a.b/c': '1' } }, spec: { containers: [app] } };
  const current: any = merged(desired, {
    metadata: { managedFields: [{ manager: 'me', operation: 'Apply', fieldsV1 }] },
    spec: { containers: [{ name: 'sidecar' }, { ...app, imagePullPolicy: 'Always' }] },
  });
  const paths = (patchType: string, body: unknown) =>
    changedPaths({ patchType, body, query: { fieldManager: 'me' } } as any, current, [
      ['spec', 'containers', 'env'],
    ]);
  const containers = (...items: object[]) => ({ spec: { containers: items } });

  test.for([
    ['nothing for defaults and others’ items', {}, []],
    ['a changed field of an item', containers({ ...app, image: 'v2' }), ['spec.containers[0].image']],
    ['a dropped field', { metadata: { labels: { 'a.b/c': null } } }, ['metadata.labels["a.b/c"]']],
    ['a dropped item', containers(), ['spec.containers']],
    [
      'no name inside a hidden field',
      containers({ ...app, env: [{ name: 'B' }] }),
      ['spec.containers[0].env'],
    ],
  ])('of an apply name %s', ([, edit, wanted]) =>
    expect(paths('apply', merged(desired, edit))).toEqual(wanted),
  );

  test('of a merge patch name what it sets and removes', () => {
    const patch = { metadata: { labels: { 'a.b/c': null, absent: null, constructor: 'new' } } };
    expect(paths('merge', patch)).toEqual(['metadata.labels["a.b/c"]', 'metadata.labels.constructor']);
  });
});
