import { expect, test } from 'vitest';
import { actionFor } from '../../../../functions/rbac/fleet/copy.ts';
import { type ClusterStatus, FleetRBACDefinition } from '../../../../functions/rbac/fleet/resource.ts';
import { statusFor } from '../../../../functions/rbac/fleet/status.ts';

const NOW = Date.parse('2030-01-10T00:00:00Z');
const DAY = 86_400_000;
const definition = (clusterSelector = {}) =>
  FleetRBACDefinition.of({
    metadata: { namespace: 'shop', name: 'web', generation: 1 },
    spec: { clusterSelector, rbacBindings: [] },
  });
const lines = (count: number, prefix: string, status: (i: number) => object) =>
  Array.from(
    { length: count },
    (_, i) => ({ name: `${prefix}-${i}`, uid: crypto.randomUUID(), ...status(i) }) as ClusterStatus,
  );

test('500 failing clusters each keep a line, within 100 kB', () => {
  const found = lines(500, 'cluster', (i) => ({
    state: i === 499 ? 'Withdrawing' : 'Unreachable',
    message: 'x'.repeat(5000),
  }));
  const { status, conditions } = statusFor(definition(), found, NOW, 30_000);
  expect(status!.clusters).toHaveLength(500);
  expect(JSON.stringify([status, conditions]).length).toBeLessThan(100_000);
  expect(conditions).toMatchObject([
    { status: false, reason: 'Withdrawing', message: expect.stringMatching(/^cluster-499: x/) },
  ]);
});

test.each([
  [['Applied', 'Pending', 'Observed', 'Paused'], DAY, true],
  [['Withdrawing', 'Applied'], 1000, true],
  [['Withdrawing', 'Applied'], 60_000, false],
  [['Withdrawing', 'Failed'], 0, false],
  [['Pending', 'NotReady'], 0, false],
  [['Applied'], 0, false],
])('with clusters that are %j for %i ms, Reconciling is %s', (states, age, isInProgress) => {
  const found = lines(states.length, 'cluster', (i) => ({ state: states[i] }));
  const object = definition();
  const { status } = statusFor(object, found, NOW - age, 30_000);
  object.status = { ...status, observedGeneration: object.metadata.generation };
  const { conditions } = statusFor(object, found, NOW, 30_000);
  expect(conditions!.some(({ type }) => type === 'Reconciling')).toBe(isInProgress);
});

test('the 20 latest removals are kept for a week, and do not make it unready', () => {
  const removed = (ago: number) => ({ state: 'Removed', removedAt: new Date(NOW - ago).toISOString() });
  const many = statusFor(definition(), lines(30, 'gone', removed), NOW, 30_000);
  expect(many.status!.clusters!.map(({ name }) => Number(name.slice(5))).sort((a, b) => a - b)).toEqual([
    ...Array(20).keys(),
  ]);
  expect(many.conditions).toMatchObject([
    { status: true, message: expect.stringContaining('may still hold a copy') },
  ]);
  expect(many.requeueAfter).toBeUndefined();
  expect(
    statusFor(
      definition(),
      lines(1, 'old', () => removed(7 * DAY)),
      NOW,
      30_000,
    ).status!.clusters,
  ).toEqual([]);
});

test('what makes no progress is looked at ever less often, and its status stands still', () => {
  const found = lines(1, 'slow', () => ({ state: 'Pending' }));
  const first = statusFor(definition(), found, NOW, 30_000);
  const stored = { ...definition(), status: { ...first.status, observedGeneration: 1 } };
  const later = [4000, DAY].map((age) => statusFor(stored, found, NOW + age, 30_000));
  expect([first, ...later].map(({ requeueAfter }) => requeueAfter)).toEqual([100, 2000, 30_000]);
  expect(later[1]!.status).toEqual(first.status);
});

test.each([
  { matchLabels: { env: 'prod' }, matchExpressions: [{ key: 'not a key', operator: 'DoesNotExist' }] },
  { matchLabels: { env: 'prod' }, matchExpressions: [{ key: 'tier', operator: 'NotIn', values: [''] }] },
  { matchLabels: { env: 'prod' }, matchExpressions: null },
  { matchLabels: { env: 'prod', tier: null } },
])('the selector %j only holds copies where its valid terms match, and says so', (selector) => {
  const invalid = definition(selector);
  const actions = ['prod', 'dev'].map((env) =>
    actionFor(invalid, { name: 'east', tenant: 'shop', labels: { env } }),
  );
  expect(actions).toEqual(['hold', 'revoke']);
  expect(statusFor(invalid, [], NOW, 30_000).conditions).toMatchObject([
    { status: false, reason: 'Invalid' },
  ]);
});

test('admission names the fields of a new problem, and lets an old one pass', async () => {
  const validate = FleetRBACDefinition.hooks[0]!.validate as any;
  const flawed = definition({ matchLabels: { 'not a key': 'x' } });
  flawed.spec.rbacBindings = [{ name: 'team', subjects: [], roleBindings: [{ namespace: 'web' }] }];
  const fields = async (old?: object) =>
    (await validate(flawed, { old, warn() {} })).map(({ field }: any) => field);
  expect(await fields()).toEqual(['spec.clusterSelector', 'spec.rbacBindings[0].roleBindings[0]']);
  expect(await fields(flawed)).toEqual(['spec.clusterSelector']);
});
