import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { fleetRbacControllers, FleetRBACDefinition } from '../../../functions/rbac/fleet/index.ts';
import { rbacControllers, RBACDefinition } from '../../../functions/rbac/index.ts';
import type { Mode } from '../../../worker/model/cluster.ts';
import type { Role } from '../../../worker/model/runtime.ts';
import { Secret } from '../../../worker/sdk/index.ts';
import { openStore } from '../../../worker/store/store.ts';
import type { Admin } from '../../support/admin.ts';
import { copyNameOf, fleetDefinition, granted, states } from './fleet-definitions.ts';
import { startFleetRig } from '../../support/fleet.ts';
import type { Installation } from '../../support/harness.ts';
import { startTcpProxy, type TcpProxy } from '../../support/tcp-proxy.ts';
import { until } from '../../support/until.ts';

// No garbage collector runs, so whatever goes was removed by Longshore.
const definitions = [...rbacControllers(), ...fleetRbacControllers({ interval: 500, timeout: 2000 })];
let rig: Awaited<ReturnType<typeof startFleetRig>>;
let app: Installation;
let roles: Record<string, Role>;
let proxy: TcpProxy;
let throughProxy: Parameters<typeof rig.register>[1];
let shop: Awaited<ReturnType<typeof rig.register>>;
let bank: typeof shop;
let [hub, ofShop, ofBank]: Admin[] = [];

beforeAll(async () => {
  rig = await startFleetRig({ members: 2 });
  [hub, ofShop, ofBank] = [rig, ...rig.members].map(({ admin }) => admin);
  proxy = await startTcpProxy(Number(new URL(rig.members[0]!.plane.server).port));
  const east = { name: 'east', definitions, labels: { env: 'prod' } };
  throughProxy = { ...east, tenant: 'shop', server: `https://127.0.0.1:${proxy.port}` };
  [app, shop, bank] = await Promise.all([
    rig.install(definitions, { fleet: { hub: true, allowedServers: '127.0.0.1' } }),
    rig.register(rig.members[0]!, throughProxy),
    rig.register(rig.members[1]!, { ...east, tenant: 'bank' }),
  ]);
  roles = await app.start();
});
afterAll(() => Promise.all([rig.stop(), proxy.stop()]));

const reaches = (key: string, wanted: string) =>
  until(async () => expect(await states(hub!, key)).toBe(wanted));
const copies = async (member: Admin) =>
  (await member.list(RBACDefinition)).map(({ metadata }) => metadata.name);

async function applied(key: string, users?: string[], selector?: object) {
  await hub!.apply(fleetDefinition(key, users, selector));
  await reaches(key, 'east=Applied');
}

async function deleted(key: string) {
  await hub!.delete(FleetRBACDefinition, key);
  await reaches(key, 'gone');
}

test("a definition reaches its own tenant's clusters alone, and is then silent", async () => {
  await hub!.apply(fleetDefinition('default/web', ['eve'], {}));
  await Promise.all([
    applied('shop/web', ['ann'], {}),
    applied('bank/web', ['bob'], {}),
    reaches('default/web', ''),
  ]);
  const ofWeb = async (member: Admin) => (await copies(member)).filter((name) => name.endsWith('.web'));
  expect(await Promise.all([copies(hub!), ofWeb(ofShop!), ofWeb(ofBank!)])).toEqual([
    [],
    ['fleet.shop.web'],
    ['fleet.bank.web'],
  ]);
  expect([await granted(ofShop!, 'shop/web'), await granted(ofBank!, 'bank/web')]).toEqual([
    ['ann'],
    ['bob'],
  ]);

  await app.settled();
  const writes = () => Promise.all([app, shop, bank].map(async (one) => (await one.writes()).length));
  const runs = () => app.metric('longshore_reconciles_total', { controller: 'fleet-rbac' });
  const [before, runsBefore] = [await writes(), await runs()];
  await hub!.patch(FleetRBACDefinition, 'shop/web', { metadata: { annotations: { poked: 'yes' } } });
  await until(async () => expect(await runs()).toBeGreaterThan(runsBefore));
  await app.settled();
  expect(await writes()).toEqual(before);

  await Promise.all(['default/web', 'bank/web'].map(deleted));
  expect([await granted(ofShop!, 'shop/web'), await granted(ofBank!, 'bank/web')]).toEqual([['ann'], []]);
  await deleted('shop/web');
});

describe('in a sound fleet', () => {
  test.concurrent('a copy that is edited, stripped or deleted is repaired', async () => {
    const key = 'shop/drift';
    await applied(key);
    const { rbacBindings, metadata } = await ofShop!.get(RBACDefinition, copyNameOf(key));
    const repaired = () =>
      until(async () => {
        const copy = await ofShop!.get(RBACDefinition, metadata.name);
        expect(copy).toMatchObject({ rbacBindings, metadata: { labels: metadata.labels } });
      });
    await ofShop!.patch(RBACDefinition, metadata.name, {
      rbacBindings: fleetDefinition(key, ['eve']).spec.rbacBindings,
    });
    await repaired();
    await ofShop!.patch(RBACDefinition, metadata.name, { metadata: { labels: null } });
    await repaired();
    await ofShop!.delete(RBACDefinition, metadata.name);
    await repaired();
    await until(async () => expect(await granted(ofShop!, key)).toEqual(['ann']));
  });

  test.concurrent("the status follows the member's own result", async () => {
    const definition = fleetDefinition('shop/late');
    definition.spec.rbacBindings[0]!.roleBindings![0]!.namespace = 'late';
    await hub!.apply(definition);
    await reaches('shop/late', 'east=NotReady');
    expect((await hub!.get(FleetRBACDefinition, 'shop/late')).status).toMatchObject({
      summary: '0/1',
      conditions: [
        { status: 'False', message: 'east: NamespaceMissing: namespace late: the namespace does not exist' },
      ],
    });
    await ofShop!.createNamespace('late');
    await reaches('shop/late', 'east=Applied');
  });

  test.concurrent("it is withdrawn when its selector, or the cluster's label, stops matching", async () => {
    const key = 'bank/moving';
    const withdrawn = async () => {
      await reaches(key, '');
      expect([await granted(ofBank!, key), await ofBank!.get(RBACDefinition, copyNameOf(key))]).toEqual([
        [],
        undefined,
      ]);
    };
    const label = (env: string) => hub!.patch(Secret, 'bank/east', { metadata: { labels: { env } } });
    await applied(key);
    await hub!.apply(fleetDefinition(key, ['ann'], { matchLabels: { env: 'dev' } }));
    await withdrawn();
    await label('dev');
    await reaches(key, 'east=Applied');
    await label('prod');
    await withdrawn();
  });
});

test('a deletion survives an unreachable member, a flushed Redis and a restart', async () => {
  await Promise.all([applied('shop/contractor'), applied('shop/staff', ['ann', 'bob'])]);
  proxy.refuse();
  await hub!.delete(FleetRBACDefinition, 'shop/contractor');
  await hub!.apply(fleetDefinition('shop/staff'));
  await Promise.all([
    reaches('shop/contractor', 'east=Withdrawing'),
    reaches('shop/staff', 'east=Unreachable'),
  ]);

  await Promise.all(Object.values(roles).map((role) => role.stop()));
  const store = openStore(app.runtime);
  await store.whenConnected(5000);
  await store.redis.flushall().finally(() => store.redis.disconnect());
  const [watcher, pool] = await Promise.all([app.startWatcher(), app.startPool()]);
  roles = { watcher, pool };
  // Another tenant's work goes on, which also shows that the keys have run again.
  await applied('bank/meanwhile');
  expect(await states(hub!, 'shop/contractor')).toBe('east=Withdrawing');
  expect(await granted(ofShop!, 'shop/contractor')).toEqual(['ann']);

  proxy.resume();
  await reaches('shop/contractor', 'gone');
  expect(await granted(ofShop!, 'shop/contractor')).toEqual([]);
  expect(await copies(ofShop!)).not.toContain('fleet.shop.contractor');
  await reaches('shop/staff', 'east=Applied');
  expect(await granted(ofShop!, 'shop/staff')).toEqual(['ann']);
});

describe('a revocation', () => {
  test.concurrent('waits out a pause and observe-only', async () => {
    const setMode = (mode: Mode) => app.runtime.fleet.registry!.setMode(bank.ref, mode);
    const access = () => Promise.all(['bank/doomed', 'bank/narrowed'].map((key) => granted(ofBank!, key)));
    await Promise.all([applied('bank/doomed'), applied('bank/narrowed', ['ann', 'bob'])]);
    await setMode('paused');
    await hub!.delete(FleetRBACDefinition, 'bank/doomed');
    await hub!.apply(fleetDefinition('bank/narrowed'));
    await Promise.all([reaches('bank/doomed', 'east=Withdrawing'), reaches('bank/narrowed', 'east=Paused')]);
    await setMode('observe');
    await reaches('bank/narrowed', 'east=Observed');
    await until(async () => {
      const { status } = await hub!.get(FleetRBACDefinition, 'bank/doomed');
      expect(status.clusters).toMatchObject([
        { state: 'Withdrawing', message: expect.stringContaining('observe-only') },
      ]);
    });
    expect(await access()).toEqual([['ann'], ['ann', 'bob']]);

    await setMode('active');
    await Promise.all([reaches('bank/doomed', 'gone'), reaches('bank/narrowed', 'east=Applied')]);
    expect(await access()).toEqual([[], ['ann']]);
  });

  test.concurrent('reaches a cluster that was removed, once it is registered again', async () => {
    const access = () => Promise.all(['shop/outlived', 'shop/trimmed'].map((key) => granted(ofShop!, key)));
    await Promise.all([applied('shop/outlived'), applied('shop/trimmed', ['ann', 'bob'])]);
    const lookalike = { ...(await ofShop!.get(RBACDefinition, 'fleet.shop.outlived')), status: undefined };
    await ofShop!.create({
      ...lookalike,
      metadata: { name: 'duplicate', labels: lookalike.metadata.labels },
    });
    await shop.remove();
    await hub!.apply(fleetDefinition('shop/trimmed'));
    await reaches('shop/trimmed', 'east=Removed');
    await deleted('shop/outlived');
    expect(await access()).toEqual([['ann'], ['ann', 'bob']]);
    expect(await hub!.list({ apiVersion: 'v1', kind: 'Event' }, { namespace: 'shop' })).toContainEqual(
      expect.objectContaining({
        reason: 'CopyLeftBehind',
        message: expect.stringContaining('fleet.shop.outlived'),
      }),
    );

    shop = await rig.register(rig.members[0]!, throughProxy);
    await reaches('shop/trimmed', 'east=Applied');
    await until(async () => expect(await access()).toEqual([[], ['ann']]));
    expect(await copies(ofShop!)).toContain('duplicate');
  });
});
