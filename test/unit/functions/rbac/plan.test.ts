import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { desiredIn, ownerFrom } from '../../../../functions/rbac/desired.ts';
import { definitionsByTarget, namespaceValues } from '../../../../functions/rbac/indexes.ts';
import type { Limits } from '../../../../functions/rbac/limits.ts';
import { parseDefinition, targetsOf } from '../../../../functions/rbac/parse.ts';
import { type Change, planFor } from '../../../../functions/rbac/plan.ts';
import { mayReach } from '../../../../functions/rbac/targets.ts';
import {
  account,
  binding,
  definition,
  LABEL,
  ORIGIN,
  ownerReference,
  secretNames,
  subjectNames,
  user,
  viewers,
} from '../../../support/rbac.ts';

const stored = (object: any, metadata: object = {}) => ({
  ...object,
  metadata: { uid: `uid-${object.metadata.name}`, ...object.metadata, ...metadata },
});

function merged(target: any, patch: any): any {
  if (typeof patch !== 'object' || Array.isArray(patch)) return patch;
  const result = { ...target };
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) delete result[key];
    else result[key] = merged(result[key], value);
  }
  return result;
}

/** The objects of namespace `a`, and what becomes of them when plans are carried out. */
class Simulation {
  objects: any[] = [];
  definitions = new Map<string, any>();
  limits: Limits = {};
  namespace: any = { metadata: { name: 'a', labels: { team: 'x' } } };
  private made = 0;

  plan(name: string) {
    const scope = { namespace: 'a', object: this.namespace };
    const owners = [...this.definitions.values()].flatMap((one) => ownerFrom(one, this.limits) ?? []);
    const owner = owners.find((one) => one.name === name);
    return planFor({
      name,
      owner,
      scope,
      desired: desiredIn(scope, owner?.parsed),
      bindings: this.objects.filter(({ kind }) => kind === 'RoleBinding'),
      accounts: this.objects.filter(({ kind }) => kind === 'ServiceAccount'),
      otherDefinitions: new Map(owners.map((one) => [one.name, one])),
    });
  }

  /** Runs the keys until none has anything to do, and returns what was done. */
  settle(...definitions: any[]): string[] {
    for (const one of definitions) this.definitions.set(one.metadata.name, stored(one));
    const done: string[] = [];
    for (let round = 0; round < 5; round++) {
      const before = done.length;
      for (const name of ['d', 'd-b']) {
        for (const change of this.plan(name).changes) done.push(this.carryOut(change));
      }
      if (done.length === before) return done;
    }
    throw new Error(`no end to ${done.join(', ')}`);
  }

  get(name: string): any {
    return this.objects.find(({ metadata }) => metadata.name === name);
  }

  private carryOut(change: Change): string {
    const { action, object } = change;
    const at = this.objects.findIndex(
      ({ kind, metadata }) => kind === object.kind && metadata.name === object.metadata.name,
    );
    expect(at >= 0).toBe(action !== 'create');
    if (action === 'create') this.objects.push(stored(object, { uid: `child-${++this.made}` }));
    else if (action === 'update') this.objects[at] = merged(this.objects[at], change.patch);
    else this.objects.splice(at, 1);
    return `${action} ${object.metadata.name}`;
  }
}

const withAccount = (name: string, fields: object = {}) =>
  definition(name, { name: 'b', subjects: [account('bot', 'a', fields)] });

describe('a plan', () => {
  test('creates the new binding before it deletes the old one', () => {
    const simulation = new Simulation();
    simulation.settle(definition('d', viewers('old', 'a', 'ann')));
    expect(simulation.settle(definition('d', viewers('new', 'a', 'ann')))).toEqual([
      'create d-new-view',
      'delete d-old-view',
    ]);
  });

  test('behind an invalid selector only takes subjects away, unless the role is no longer allowed', () => {
    const simulation = new Simulation();
    simulation.settle(definition('d', viewers('b', { matchNames: ['*'] }, 'ann', 'bob')));
    simulation.settle(definition('d', viewers('b', { matchLabels: { '': '' } }, 'ann', 'cy')));
    expect(subjectNames(simulation.get('d-b-view'))).toEqual(['ann']);
    simulation.limits = { allowedRoles: [{ kind: 'Role', name: 'view' }] };
    expect(simulation.settle()).toEqual(['delete d-b-view']);
  });

  test('behind an invalid selector revokes where a valid term no longer holds', () => {
    const simulation = new Simulation();
    const selecting = (matchLabels: object) =>
      definition('d', {
        ...viewers('b', { matchLabels }),
        subjects: [account('bot', undefined, { perNamespace: true })],
      });
    simulation.settle(selecting({ team: 'x' }));
    expect(simulation.settle(selecting({ team: 'x', env: 'prod!' }))).toEqual([]);
    simulation.namespace.metadata.labels = {};
    expect(simulation.settle()).toEqual(['delete d-b-view', 'delete bot']);
  });

  test('keeps an account whose namespace is blank, and binds no other in its place', () => {
    const simulation = new Simulation();
    const bound = (namespace: string | null, ...more: object[]) => ({
      ...viewers('b', 'a'),
      subjects: [{ ...account('bot'), namespace }, ...more],
    });
    simulation.settle(definition('d', bound('a', user('ann'))));
    expect(simulation.settle(definition('d', bound(null)))).toEqual(['update d-b-view']);
    expect(simulation.get('d-b-view').subjects).toEqual([account('bot', 'a')]);
  });

  test('takes a binding with no origin back only if it is just as wanted, and reports the others', () => {
    const simulation = new Simulation();
    const loose = (name: string, who: string, annotations?: object) =>
      stored(binding(`a/${name}`, 'ClusterRole/view', [user(who)], { labels: LABEL, annotations }));
    simulation.objects = [
      loose('d-same-view', 'ann'),
      loose('d-edited-view', 'eve'),
      loose('d-revoked-view', 'eve'),
      loose('d-duplicate', 'eve', { [ORIGIN]: 'd/a/d-same-view' }),
      loose('other-b-view', 'eve'),
    ];
    expect(
      simulation.settle(definition('d', viewers('same', 'a', 'ann'), viewers('edited', 'a', 'ann'))),
    ).toEqual(['update d-same-view']);
    expect(simulation.plan('d').problems.map(({ message }) => message.split(' ')[1])).toEqual([
      'd-edited-view',
      'd-revoked-view',
      'd-duplicate',
    ]);
  });

  test('leaves what has lost its owner reference while its definition is absent', () => {
    const simulation = new Simulation();
    const sharing = (name: string) =>
      definition(name, { ...viewers('b', 'a'), subjects: [account('bot', 'a')] });
    simulation.settle(sharing('d'), sharing('d-b'));
    for (const { metadata } of simulation.objects) delete metadata.ownerReferences;
    simulation.definitions.clear();
    expect(simulation.settle()).toEqual([]);
    expect(simulation.settle(definition('d'))).toEqual(['update bot', 'delete d-b-view']);
    expect(simulation.settle(definition('d-b'))).toEqual(['delete d-b-b-view', 'delete bot']);
  });

  test('reports a collision where two selectors overlap', () => {
    const simulation = new Simulation();
    const roleBindings = [
      { clusterRole: 'r-', namespaceSelector: { matchNames: ['*'] } },
      { role: 'r', namespaceSelector: { matchNames: ['a'] } },
    ];
    simulation.settle(definition('d', { name: 'b', subjects: [], roleBindings }));
    expect(simulation.get('d-b-r-').roleRef.kind).toBe('ClusterRole');
    expect(simulation.plan('d').problems).toMatchObject([{ reason: 'Conflict', namespace: 'a' }]);
  });

  test('leaves a binding to its controller when another definition is added as an owner', () => {
    const simulation = new Simulation();
    simulation.settle(definition('d', viewers('b', 'a', 'ann')), definition('d-b'));
    const added = { ...ownerReference(simulation.definitions.get('d-b')), controller: false };
    simulation.get('d-b-view').metadata.ownerReferences.unshift(added);
    expect(simulation.settle()).toEqual(['update d-b-view']);
  });

  test('hands a dropped account to a definition that wants it and has not run yet', () => {
    const simulation = new Simulation();
    simulation.settle(withAccount('d', { imagePullSecrets: ['old'] }));
    const done = simulation.settle(definition('d'), withAccount('d-b', { imagePullSecrets: ['new'] }));
    expect(done).toEqual(['update bot', 'update bot']);
    expect(secretNames(simulation.get('bot'))).toEqual(['new']);
  });

  test('gives a shared setting to the first owner, and tells the other', () => {
    const simulation = new Simulation();
    simulation.settle(withAccount('d-b', { automountServiceAccountToken: false, labels: { a: '1' } }));
    simulation.settle(withAccount('d', { automountServiceAccountToken: true, labels: { a: '2', b: '2' } }));
    expect(simulation.get('bot')).toMatchObject({
      automountServiceAccountToken: false,
      metadata: { labels: { a: '1', b: '2' } },
    });
    expect(simulation.plan('d-b').problems).toEqual([]);
    expect(simulation.plan('d').problems[0]?.message).toMatch(/automountServiceAccountToken, labels\[a\]$/);
  });

  test.each([
    [[], ['delete d-old-view']],
    [['orphan'], []],
    [['foregroundDeletion'], ['delete d-kept-view', 'delete d-old-view']],
  ])('for a definition deleted with the finalizers %j does %j', (finalizers, done) => {
    const simulation = new Simulation();
    simulation.settle(definition('d', viewers('kept', 'a'), viewers('old', 'a')));
    const edited = definition('d', viewers('kept', 'a'), viewers('new', 'a'));
    const metadata = { deletionTimestamp: 'now', finalizers: ['example.com/hold', ...finalizers] };
    expect(simulation.settle(stored(edited, metadata))).toEqual(done);
  });

  test('in a terminating namespace revokes and creates nothing', () => {
    const simulation = new Simulation();
    simulation.settle(definition('d', viewers('old', 'a')));
    simulation.namespace.metadata.deletionTimestamp = 'now';
    expect(simulation.settle(definition('d', viewers('new', 'a')))).toEqual(['delete d-old-view']);
    expect(simulation.plan('d').problems).toMatchObject([{ reason: 'NamespaceMissing' }]);
  });
});

test.each([
  { matchLabels: { team: 'y' } },
  { matchExpressions: [{ key: 'team', operator: 'In', values: ['y'] }] },
  { matchExpressions: [{ key: 'tier', operator: 'Exists' }] },
  { matchNames: ['team-y-*', 'other'] },
])('a change to a namespace of another team never reads a definition that selects %j', (selector) => {
  const namespace: any = { metadata: { name: 'team-x-dev', labels: { team: 'x' } } };
  const filed = definitionsByTarget.values(definition('d', viewers('b', selector)));
  expect(namespaceValues(namespace).filter((value) => filed.includes(value))).toEqual([]);
});

test('a definition is parsed once for the same content, whatever its version says', () => {
  const parsed = (who: string) => ownerFrom(stored(definition('d', viewers('b', 'a', who))), {})!.parsed;
  expect(parsed('ann')).toBe(parsed('ann'));
  expect(parsed('eve').grants[0]!.subjects).toEqual([user('eve')]);
});

describe('for any definitions', () => {
  const some = <T>(item: fc.Arbitrary<T>, maxLength = 3) => fc.array(item, { maxLength });
  const partial = <T>(fields: { [K in keyof T]: fc.Arbitrary<T[K]> }, ...requiredKeys: (keyof T)[]) =>
    fc.record(fields, { requiredKeys });
  const labels = fc.dictionary(fc.constantFrom('team', 'tier'), fc.constantFrom('x', 'y'));
  const selector = partial({
    matchLabels: labels.filter((some) => Object.keys(some).length > 0),
    matchNames: some(fc.constantFrom('a', '*', 'b*', 'a-*', 'a-b', 'a-b*', 'a-?-c', '*-b', 'B')),
    matchExpressions: some(
      fc.constantFrom<object>(
        { key: 'team', operator: 'In', values: ['y', 'x'] },
        { key: 'tier', operator: 'NotIn', values: ['x'] },
        { key: 'team', operator: 'Exists' },
      ),
      2,
    ),
  });
  const subject = fc.oneof(
    fc.constantFrom(user('ann'), user('bob'), user('')),
    partial(
      {
        kind: fc.constant('ServiceAccount'),
        name: fc.constantFrom('bot', 'job'),
        namespace: fc.constantFrom('a', 'b'),
        imagePullSecrets: some(fc.constantFrom('s1', 's2', 's3')),
        automountServiceAccountToken: fc.boolean(),
        labels,
        annotations: labels,
        perNamespace: fc.boolean(),
      },
      'kind',
      'name',
    ),
  );
  const roleBinding = partial({
    clusterRole: fc.constantFrom('view', 'c-view', 'view-a', ''),
    role: fc.constant('view'),
    namespace: fc.constantFrom('a', 'b'),
    namespaceSelector: selector,
  });
  const entries = some(
    fc.record({
      name: fc.constantFrom('b', 'c', 'b-c'),
      subjects: some(subject),
      roleBindings: some(roleBinding),
    }),
  );
  const history = fc.array(fc.tuple(fc.constantFrom('d', 'd-b'), entries), { minLength: 1, maxLength: 5 });
  const check = (property: fc.IProperty<any>) => fc.assert(property, { seed: 7, numRuns: 300 });

  test('the keys settle, spare foreign objects, and leave nothing behind', () => {
    const foreign = [
      stored(binding('a/d-b-view', 'ClusterRole/edit', [user('eve')])),
      stored({ kind: 'ServiceAccount', metadata: { name: 'job', namespace: 'a' } }),
    ];
    check(
      fc.property(history, (edits) => {
        const simulation = new Simulation();
        simulation.objects = structuredClone(foreign);
        for (const [name, rbacBindings] of edits) simulation.settle(definition(name, ...rbacBindings));
        simulation.definitions.clear();
        simulation.settle();
        expect(simulation.objects).toEqual(foreign);
      }),
    );
  });

  test('the result does not depend on the history, and what stays keeps its UID', () => {
    const contentOf = ({ objects }: Simulation) =>
      Object.fromEntries(
        objects.map(({ metadata: { uid, ...metadata }, imagePullSecrets, ...rest }) => [
          metadata.name,
          { ...rest, metadata, secrets: new Set(secretNames({ imagePullSecrets })) },
        ]),
      );
    check(
      fc.property(entries, entries, (before, after) => {
        const [edited, fresh] = [new Simulation(), new Simulation()];
        edited.settle(definition('d', ...before));
        const old = [...edited.objects];
        edited.settle(definition('d', ...after));
        fresh.settle(definition('d', ...after));
        expect(contentOf(edited)).toEqual(contentOf(fresh));
        for (const { metadata, roleRef } of old) {
          const now = edited.get(metadata.name);
          if (now && now.roleRef?.name === roleRef?.name) expect(now.metadata.uid).toBe(metadata.uid);
        }
      }),
    );
  });

  test('a restore without owner references changes nothing about what follows', () => {
    check(
      fc.property(entries, entries, (before, after) => {
        const [restored, untouched] = [new Simulation(), new Simulation()];
        for (const simulation of [restored, untouched]) simulation.settle(definition('d', ...before));
        for (const { metadata } of restored.objects) delete metadata.ownerReferences;
        for (const simulation of [restored, untouched]) simulation.settle(definition('d', ...after));
        expect(restored.objects).toEqual(untouched.objects);
      }),
    );
  });

  test('a shared account has the declared pull secrets, the foreign one, and one controller', () => {
    const secrets = fc.option(some(fc.constantFrom('s1', 's2', 's3')));
    check(
      fc.property(some(fc.tuple(fc.constantFrom('d', 'd-b'), secrets), 8), (edits) => {
        const simulation = new Simulation();
        const declared = new Map<string, string[] | null>();
        for (const [name, imagePullSecrets] of edits) {
          const before = simulation.get('bot');
          if (before && !secretNames(before)?.includes('foreign')) {
            before.imagePullSecrets = [...(before.imagePullSecrets ?? []), { name: 'foreign' }];
          }
          declared.set(name, imagePullSecrets);
          simulation.settle(imagePullSecrets ? withAccount(name, { imagePullSecrets }) : definition(name));
          const lists = [...declared.values()].filter((list) => list !== null);
          const after = simulation.get('bot');
          expect(after !== undefined).toBe(lists.length > 0);
          if (!after) continue;
          expect(new Set(secretNames(after))).toEqual(
            new Set([...lists.flat(), ...(before ? ['foreign'] : [])]),
          );
          expect(after.metadata.ownerReferences).toHaveLength(lists.length);
          expect(after.metadata.ownerReferences.filter((owner: any) => owner.controller)).toHaveLength(1);
        }
      }),
    );
  });

  test('the index finds each definition that reaches a namespace', () => {
    check(
      fc.property(
        entries,
        fc.constantFrom('a', 'a-b', 'a-b-c'),
        labels,
        (rbacBindings, name, namespaceLabels) => {
          const one = definition('d', ...rbacBindings);
          const object: any = { metadata: { name, labels: namespaceLabels } };
          fc.pre(
            targetsOf(parseDefinition(one)).some((target) => mayReach(target, { namespace: name, object })),
          );
          const filed = definitionsByTarget.values(one);
          expect(namespaceValues(object).filter((value) => filed.includes(value))).not.toEqual([]);
        },
      ),
    );
  });
});
