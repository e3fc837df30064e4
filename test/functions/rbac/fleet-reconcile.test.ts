import { afterAll, beforeAll, expect, test } from 'vitest';
import { fleetRbacControllers, FleetRBACDefinition } from '../../../functions/rbac/fleet/index.ts';
import { definitionProblems, RBACDefinition } from '../../../functions/rbac/index.ts';
import { memberOf, SimpleFleet } from '../../../worker/fleet/members.ts';
import type { Member } from '../../../worker/model/cluster.ts';
import { ApplyDigests } from '../../../worker/reconcile/apply-digests.ts';
import { liveSource } from '../../../worker/reconcile/reader.ts';
import { reconcile } from '../../../worker/reconcile/reconcile.ts';
import { localLeaseStore } from '../../../worker/reconcile/run-resources.ts';
import { ClusterRoleBinding } from '../../../worker/sdk/index.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';
import { copyNameOf, fleetDefinition, states } from './fleet-definitions.ts';

// Runs the function one reconcile at a time, on one API server that is both the hub and the member.
const controllers = fleetRbacControllers();
let harness: Harness;
let app: Installation;

beforeAll(async () => {
  harness = await startHarness();
  app = await harness.install([...controllers, RBACDefinition]);
  await harness.admin.createNamespace('shop');
});
afterAll(() => harness.stop());

interface Circumstances {
  east?: Partial<Member>;
  /** The registration is refused for this. */
  problem?: string;
  /** The worker dies once it has sent this many writes. */
  diesAfter?: number;
  /** What the mirror holds in place of the definition. */
  mirrored?: any;
}

/** One run, which keeps nothing for the next. Returns how many writes it sent. */
async function run(key: string, { east, problem, diesAfter = Infinity, mirrored }: Circumstances = {}) {
  const { home } = app.runtime.fleet;
  const ref = { tenant: 'shop', name: 'east' };
  const member = memberOf(home, { id: 'east', ref, labels: { env: 'prod' }, ...east });
  const fleet = new SimpleFleet(home, [member]);
  const [registration] = fleet.registrations();
  if (problem) fleet.registrations = () => [{ ...registration!, member: undefined, problem }];
  const [namespace, name] = key.split('/') as [string, string];
  const live = liveSource(home);
  let sent = 0;
  const send = async (request: any) => {
    if (sent >= diesAfter) throw new Error('killed');
    sent++;
    return home.client.request(request);
  };
  await reconcile({
    controller: controllers[0]!,
    controllers: new Map(),
    cluster: memberOf(home),
    key: { namespace, name },
    mirror: {
      ...live,
      get: async (kind, wanted) => (kind.kind === mirrored?.kind ? mirrored : live.get(kind, wanted)),
    },
    live: () => live,
    fleet,
    send,
    applyDigests: new ApplyDigests(),
    signal: new AbortController().signal,
    log: app.runtime.log,
    leaseStore: localLeaseStore(),
    dryRun: false,
    failures: 0,
  });
  return sent;
}

async function settle(key: string, circumstances?: Circumstances): Promise<string> {
  for (let runs = 0; (await run(key, circumstances)) > 0; runs++) expect(runs).toBeLessThan(5);
  return states(harness.admin, key);
}

async function delivered(key: string) {
  await harness.admin.apply(fleetDefinition(key));
  expect(await settle(key)).toBe('east=Pending');
}

const copy = (key: string) => harness.admin.get(RBACDefinition, copyNameOf(key));
const lineOf = async (key: string) => (await harness.admin.get(FleetRBACDefinition, key)).status.clusters[0];

test.concurrent.for([0, 1, 2, 3, 4])(
  'a worker that dies after %i writes leaves no copy unrecorded',
  async (writes) => {
    const key = `shop/killed-${writes}`;
    await harness.admin.apply(fleetDefinition(key));
    for (let left = writes; left > 0;) left -= (await run(key, { diesAfter: left })) || Infinity;
    expect(Boolean(await copy(key))).toBe(writes >= 3);

    await harness.admin.delete(FleetRBACDefinition, key);
    // The cluster no longer matches, so only the record can lead there. Each worker gets one write out.
    expect(await settle(key, { east: { labels: {} }, diesAfter: 1 })).toBe('gone');
    expect(await copy(key)).toBeUndefined();
  },
);

test.concurrent('a withdrawal lasts until the bindings are gone', async () => {
  const key = 'shop/lingering';
  await delivered(key);
  const { apiVersion, kind, metadata } = await copy(key);
  const ownerReferences = [{ apiVersion, kind, name: metadata.name, uid: metadata.uid, controller: true }];
  const roleRef = { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: 'view' };
  await harness.admin.create(
    ClusterRoleBinding.of({ metadata: { name: 'lingering', ownerReferences }, roleRef }),
  );

  await harness.admin.delete(FleetRBACDefinition, key);
  expect(await settle(key)).toBe('east=Withdrawing');
  expect((await lineOf(key)).message).toBe('Waiting for ClusterRoleBinding lingering to go');
  await harness.admin.delete(ClusterRoleBinding, 'lingering');
  expect(await settle(key)).toBe('gone');
});

test.concurrent('a copy that a finalizer holds is emptied', async () => {
  const key = 'shop/held';
  await delivered(key);
  await harness.admin.patch(RBACDefinition, copyNameOf(key), {
    metadata: { finalizers: ['example.com/keep'] },
  });
  await harness.admin.delete(FleetRBACDefinition, key);
  expect(await settle(key)).toBe('east=Withdrawing');
  expect((await copy(key)).rbacBindings).toEqual([]);
});

test.concurrent.for([
  { name: 'unusable', state: 'Unusable', circumstances: { problem: 'its kubeconfig names a file' } },
  { name: 'confined', state: 'Confined', circumstances: { east: { namespaces: ['default'] } } },
])(
  'a cluster that is $name holds up a deletion only if it has had a copy',
  async ({ name, state, circumstances }) => {
    const [had, never] = [`shop/${name}-had`, `shop/${name}-never`];
    await delivered(had);
    await harness.admin.apply(fleetDefinition(never));
    for (const key of [had, never]) {
      expect(await settle(key, circumstances)).toBe(`east=${state}`);
      await harness.admin.delete(FleetRBACDefinition, key);
    }
    expect(await settle(never, circumstances)).toBe('gone');
    expect(await settle(had, circumstances)).toBe('east=Withdrawing');
    expect(await settle(had)).toBe('gone');
    expect([await copy(had), await copy(never)]).toEqual([undefined, undefined]);
  },
);

test.concurrent("another's RBACDefinition under the copy's name is neither changed nor deleted", async () => {
  const key = 'shop/taken';
  const theirs = await harness.admin.create(
    RBACDefinition.of({ metadata: { name: copyNameOf(key) }, rbacBindings: [] }),
  );
  await harness.admin.apply(fleetDefinition(key));
  expect(await settle(key)).toBe('east=Conflict');
  await harness.admin.delete(FleetRBACDefinition, key);
  expect(await settle(key)).toBe('gone');
  expect(await copy(key)).toEqual(theirs);
});

test.concurrent("a copy that cannot be told from another's is reported, not forgotten", async () => {
  const key = 'shop/restored';
  await delivered(key);
  const { metadata, rbacBindings } = await copy(key);
  await harness.admin.delete(RBACDefinition, metadata.name);
  const restored = await harness.admin.create(
    RBACDefinition.of({ metadata: { name: metadata.name }, rbacBindings }),
  );
  await harness.admin.delete(FleetRBACDefinition, key);
  expect(await settle(key)).toBe('east=Withdrawing');
  expect((await lineOf(key)).message).toMatch('still grants');
  expect(await copy(key)).toEqual(restored);
  // With its labels, the new UID is no obstacle.
  await harness.admin.patch(RBACDefinition, metadata.name, { metadata: { labels: metadata.labels } });
  expect([await settle(key), await copy(key)]).toEqual(['gone', undefined]);
});

test.concurrent.for([
  { name: 'label', selector: { matchLabels: { env: null } } },
  { name: 'labels', selector: { matchLabels: null } },
])(
  'a cluster selector with blank $name makes no copy, and only takes from one',
  async ({ name, selector }) => {
    const [had, never] = [`shop/${name}-had`, `shop/${name}-never`];
    await harness.admin.apply(fleetDefinition(had, ['ann', 'bob']));
    await settle(had);
    const [entry] = fleetDefinition(had, ['ann']).spec.rbacBindings;
    for (const key of [had, never]) {
      const edited = fleetDefinition(key, ['ann', 'eve'], selector);
      edited.spec.rbacBindings[0]!.clusterRoleBindings = [{ clusterRole: 'admin' }];
      await harness.admin.apply(edited);
      await settle(key);
      expect((await harness.admin.get(FleetRBACDefinition, key)).status.conditions).toMatchObject([
        { status: 'False', reason: 'Invalid' },
      ]);
    }
    expect((await copy(had)).rbacBindings).toEqual([{ ...entry, clusterRoleBindings: [] }]);
    expect(await copy(never)).toBeUndefined();
  },
);

test.concurrent('a blank namespace label is still invalid in the copy', async () => {
  const key = 'shop/carried';
  await delivered(key);
  const edited = fleetDefinition(key);
  edited.spec.rbacBindings[0]!.roleBindings![0]!.namespaceSelector = {
    matchLabels: { env: 'prod', team: null },
  };
  await harness.admin.apply(edited);
  await settle(key);
  expect(definitionProblems(await copy(key))).toMatchObject([
    { message: expect.stringMatching('"team" has no value') },
  ]);
});

test.concurrent('a forged mirror grants nothing, and deletes nothing', async () => {
  const key = 'shop/forged';
  await delivered(key);
  const [before, real] = [await copy(key), await harness.admin.get(FleetRBACDefinition, key)];
  await run(key, { mirrored: { ...real, spec: fleetDefinition(key, ['eve']).spec } });
  await run(key, {
    mirrored: { ...real, metadata: { ...real.metadata, deletionTimestamp: '2030-01-01T00:00:00Z' } },
  });
  await run('shop/invented', { mirrored: { ...real, metadata: { ...real.metadata, name: 'invented' } } });
  expect([await copy(key), await copy('shop/invented')]).toEqual([before, undefined]);
  expect((await harness.admin.get(FleetRBACDefinition, key)).metadata.finalizers).toHaveLength(1);
});

test.concurrent.for([
  { key: 'shop/blank', selector: { matchLabels: {} }, cause: 'has no label with a value' },
  {
    key: 'shop/bare',
    selector: { matchExpressions: [{ key: 'env', operator: 'In' }] },
    cause: 'need values',
  },
  { key: `shop/${'n'.repeat(64)}`, selector: {}, cause: 'at most 63 characters' },
])('the API server refuses a definition: $cause', async ({ key, selector, cause }) => {
  await expect(harness.admin.create(fleetDefinition(key, ['ann'], selector))).rejects.toThrow(cause);
});
