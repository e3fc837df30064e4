import { writeFile } from 'node:fs/promises';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { connectCluster } from '../../../infra/kube/connect.ts';
import type { KubeClient } from '../../../infra/kube/types.ts';
import { writeKubeconfig } from '../../../infra/sandbox/kubeconfig.ts';
import { renderDiff } from '../../../worker/cli/commands/plan.ts';
import { memberOf, SimpleFleet } from '../../../worker/fleet/members.ts';
import type { Member } from '../../../worker/model/cluster.ts';
import {
  ConfigMap,
  type Context,
  defineController,
  defineResource,
  dropFields,
  Namespace,
  Secret,
  ServiceAccount,
  z,
} from '../../../worker/sdk/index.ts';
import { LOCK_MS } from '../../../worker/store/constants.ts';
import { openStore } from '../../../worker/store/store.ts';
import { plan } from '../../../worker/tools/plan.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';
import { clusterOf, kubeconfigText } from '../../support/registrations.ts';
import { startTcpProxy, type TcpProxy } from '../../support/tcp-proxy.ts';
import { until } from '../../support/until.ts';

const Errand = defineResource({ group: 'example.com', version: 'v1', kind: 'Errand', status: z.object({}) });

const errands = new Map<string, (ctx: Context, errand: any) => unknown>();
const courier = defineController({
  name: 'courier',
  for: Errand,
  hubOnly: true,
  remote: { writes: [ConfigMap, Namespace], timeout: 2000 },
  async reconcile(errand, ctx) {
    await errands.get(errand.metadata.namespace!)?.(ctx, errand);
  },
});

// The members are further clients of one API server. The fleet-rbac tests use separate ones.
let harness: Harness;
let app: Installation;
let fleet: SimpleFleet;
let proxy: TcpProxy;
let client: KubeClient;
let proxied: KubeClient;

beforeAll(async () => {
  harness = await startHarness();
  app = await harness.install([courier]);
  const { server, caFile, adminToken, directory } = harness.plane;
  proxy = await startTcpProxy(Number(new URL(server).port));
  const kubeconfig = `${directory}/proxied.kubeconfig`;
  await writeKubeconfig(kubeconfig, { server: `https://127.0.0.1:${proxy.port}`, caFile, token: adminToken });
  [client, proxied] = await Promise.all([
    connectCluster({ kubeconfig: app.kubeconfig }),
    connectCluster({ kubeconfig }),
  ]);
  fleet = app.runtime.fleet as SimpleFleet;
  await app.start();
});
afterAll(async () => {
  await harness.stop();
  await Promise.all([client.close(), proxied.close(), proxy.stop()]);
});

function register(tenant: string, name: string, rest: Partial<Member> = {}): Member {
  const cluster = { name: `${tenant}/${name}`, client, namespaces: undefined };
  const member = memberOf(cluster, { ref: { tenant, name }, ...rest });
  fleet.put(member);
  return member;
}

async function startErrand(tenant: string, errand: (ctx: Context, errand: any) => unknown) {
  errands.set(tenant, errand);
  await harness.admin.createNamespace(tenant);
  await harness.admin.apply(Errand.of({ metadata: { namespace: tenant, name: 'errand' } }));
}

/** Runs the body once, as a key in the tenant's namespace. */
function within<T>(tenant: string, body: (ctx: Context, errand: any) => Promise<T> | T): Promise<T> {
  return new Promise((resolve, reject) => {
    startErrand(tenant, async (ctx, errand) => {
      errands.delete(tenant);
      await (async () => body(ctx, errand))().then(resolve, reject);
    }).catch(reject);
  });
}

/** Makes the hub observe-only for one test, in which no errand of another test does anything. */
function observeHub() {
  const hub = fleet.members().find((member) => member.client === fleet.home.client)!;
  errands.clear();
  fleet.put({ ...hub, mode: 'observe' });
  onTestFinished(() => {
    errands.clear();
    fleet.put(hub);
  });
}

const note = (namespace: string, name = 'note', text = 'hello') =>
  ConfigMap.of({ metadata: { namespace, name }, data: { text } });
const stored = (key: string) => harness.admin.get(ConfigMap, key);

describe.concurrent('a controller with remote', () => {
  test("sees its own tenant's clusters, and neither another's nor the hub", async () => {
    register('seen', 'west', { labels: { env: 'prod' }, mode: 'paused' });
    register('seen', 'east');
    register('unseen', 'north', { grants: ['courier'] });
    const { here, clusters } = await within('seen', (ctx) => ({
      here: ctx.cluster,
      clusters: ctx.clusters(),
    }));
    expect(here).toEqual({ name: fleet.home.name, tenant: 'longshore-system', labels: {} });
    expect(clusters).toMatchObject([
      { name: 'east', tenant: 'seen', mode: 'active' },
      { name: 'west', tenant: 'seen', mode: 'paused', labels: { env: 'prod' } },
    ]);
  });

  test('writes under the generated permissions, with no owner, and only what differs', async () => {
    register('quiet', 'east');
    await within('quiet', async (ctx) => {
      const east = ctx.clusters()[0]!;
      const applied = await east.apply(note('quiet'));
      expect(applied.metadata.ownerReferences).toBeUndefined();
      await east.apply(note('quiet'));
      await east.patch(applied, { data: { text: 'hello' } });
      await east.patch(applied, { data: { text: 'bye' } });
      await east.delete(await east.create(note('quiet', 'brief')));
      expect(await east.get(ConfigMap, { namespace: 'quiet', name: 'brief' })).toBeUndefined();
      expect(await east.list(ConfigMap, { namespace: 'quiet' })).toMatchObject([{ data: { text: 'bye' } }]);
    });
    await until(async () => {
      const writes = (await app.writes()).filter(
        (one) => one.namespace === 'quiet' && one.resource === 'configmaps',
      );
      expect(writes.map(({ verb }) => verb)).toEqual(['patch', 'patch', 'create', 'delete']);
    });
  });

  test('is held to its kinds, to owners in the target, and to the fields that the target knows', async () => {
    register('strict', 'east');
    await within('strict', async (ctx, errand) => {
      const east = ctx.clusters()[0]!;
      const ownedBy = ({ apiVersion, kind, metadata: { name, uid } }: any) =>
        ConfigMap.of({
          metadata: {
            namespace: 'strict',
            name: 'child',
            ownerReferences: [{ apiVersion, kind, name, uid }],
          },
        });
      await expect(east.list(Secret)).rejects.toThrow('`remote.reads`');
      await expect(east.create(Secret.of({ metadata: { name: 'x' } }))).rejects.toThrow('`remote.writes`');
      await expect(east.get(ConfigMap, 'note')).rejects.toThrow('give a namespace');
      await expect(east.create({ ...note('strict'), colour: 'red' })).rejects.toThrow(
        'unknown field "colour"',
      );
      await expect(east.apply(ownedBy(errand))).rejects.toThrow('Errand errand cannot own an object');
      await east.apply(ownedBy(await east.get(Namespace, 'strict')));
    });
    expect((await stored('strict/child')).metadata.ownerReferences).toMatchObject([{ kind: 'Namespace' }]);
  });

  test("keeps to the target's namespaces", async () => {
    register('narrow', 'east', { namespaces: ['narrow'] });
    await within('narrow', async (ctx) => {
      const east = ctx.clusters()[0]!;
      await east.apply(note('narrow'));
      expect(await east.list(ConfigMap)).toMatchObject([{ metadata: { namespace: 'narrow' } }]);
      await expect(east.apply(note('default'))).rejects.toThrow('outside the namespaces');
      await expect(east.list(ConfigMap, { namespace: 'default' })).rejects.toThrow('outside the namespaces');
      await expect(east.create(Namespace.of({ metadata: { name: 'wider' } }))).rejects.toThrow('is confined');
    });
  });

  test("obeys the target's mode, and a pause or removal during the run", async () => {
    register('modes', 'a', { mode: 'observe' });
    const member = register('modes', 'b');
    await within('modes', async (ctx) => {
      const [observed, other] = ctx.clusters();
      expect(await observed!.apply(note('modes'))).toMatchObject({ data: { text: 'hello' } });
      fleet.put({ ...member, mode: 'paused' });
      await expect(other!.apply(note('modes'))).rejects.toMatchObject({ reason: 'Paused' });
      expect(await other!.get(Namespace, 'modes')).toBeDefined();
      fleet.drop(member.id);
      await expect(other!.get(Namespace, 'modes')).rejects.toMatchObject({ reason: 'Unusable' });
    });
    expect(await stored('modes/note')).toBeUndefined();
  });

  test('can send nothing once its run has ended', async () => {
    register('late', 'east');
    const ctx = await within('late', (context) => (context.clusters(), context));
    await until(() => expect(ctx.signal.aborted).toBe(true));
    await expect(ctx.clusters()[0]!.create(note('late'))).rejects.toThrow('The reconcile has ended');
    expect(await stored('late/note')).toBeUndefined();
  });

  test('writes to the others while one cluster hangs, and waits for that one once', async () => {
    proxy.silence();
    register('hung', 'a', { client: proxied });
    register('hung', 'b');
    await within('hung', async (ctx) => {
      const [hung, sound] = ctx.clusters();
      const waiting = hung!.apply(note('hung', 'a')).catch((error) => error);
      expect(await Promise.race([waiting, sound!.apply(note('hung', 'b'))])).toMatchObject({
        kind: 'ConfigMap',
      });
      expect(await waiting).toMatchObject({ name: 'ClusterUnavailableError', reason: 'Unreachable' });
      await expect(hung!.list(ConfigMap)).rejects.toBe(await waiting);
    });
  });

  test('tells its tenant that a login failed, and not what the plugin printed', async (context) => {
    const kubeconfig = `${harness.plane.directory}/locked.kubeconfig`;
    const args = ['-c', 'echo the operator alone may read this >&2; exit 1'];
    const exec = { apiVersion: 'client.authentication.k8s.io/v1beta1', command: 'sh', args };
    await writeFile(kubeconfig, kubeconfigText(clusterOf(harness.plane), { exec }));
    const locked = await connectCluster({ kubeconfig });
    context.onTestFinished(() => locked.close());
    register('locked', 'east', { client: locked });
    await startErrand('locked', (ctx) => ctx.clusters()[0]!.apply(note('locked')));
    await until(async () =>
      expect((await harness.admin.get(Errand, 'locked/errand')).status.conditions).toMatchObject([
        { message: 'The cluster east cannot be reached: its login failed' },
      ]),
    );
    errands.delete('locked');
    await harness.admin.delete(Errand, 'locked/errand');
  });

  test('runs again when a cluster comes, changes or goes', async () => {
    let view: string | undefined;
    const sees = (wanted: string) => until(() => expect(view).toBe(wanted), 20_000);
    await startErrand('moving', (ctx) => {
      view = ctx
        .clusters()
        .map(({ name, mode, labels }) => `${name} ${mode} ${labels.env}`)
        .join();
    });
    await sees('');
    const member = register('moving', 'east', { labels: { env: 'dev' } });
    await sees('east active dev');
    fleet.put({ ...member, labels: { env: 'prod' }, mode: 'paused' });
    await sees('east paused prod');
    fleet.drop(member.id);
    await sees('');
  });
});

test("shows remote writes in the run's history", async () => {
  const { redis, clusters } = openStore(app.runtime);
  const home = clusters.find((member) => member.client === fleet.home.client)!;
  const writesOf = async (tenant: string) =>
    (await home.history.ofKey('courier', `${tenant}/errand`)).runs.flatMap(({ writes }) => writes);
  register('history', 'east');
  register('history', 'west', { mode: 'observe' });
  await within('history', (ctx) =>
    Promise.all(ctx.clusters().map((one) => one.create(note('history', one.name)))),
  );
  await until(async () => {
    const remote = (await writesOf('history')).filter(({ cluster }) => cluster);
    expect(remote.map(({ cluster, name, withheld }) => [cluster, name, withheld]).sort()).toEqual([
      ['east', 'east', undefined],
      ['west', 'west', true],
    ]);
  }).finally(() => redis.disconnect());
});

test('keeps out of the history what a controller drops of a kind that it writes elsewhere', async () => {
  const editor = defineController({
    name: 'editor',
    for: ServiceAccount,
    hubOnly: true,
    reads: [dropFields(ConfigMap, 'data')],
    remote: { writes: [ConfigMap] },
    async reconcile(_, ctx) {
      const east = ctx.clusters()[0]!;
      const edited = await east.patch(await east.create(note('discreet')), { data: { text: 'bye' } });
      await east.delete(edited);
      await east.create({ ...note('discreet'), data: { 'bad name': '' } });
    },
  });
  const other = await harness.install([editor], { namespaces: ['discreet'] });
  const its = other.runtime.fleet as SimpleFleet;
  const hub = its.members()[0]!;
  const ref = { tenant: 'discreet', name: 'east' };
  its.put({ ...hub, runs: (name) => name === 'editor' });
  // A client of its own, since the installation closes it as it stops.
  const own = await connectCluster({ kubeconfig: app.kubeconfig });
  const east = { name: 'discreet/east', client: own, namespaces: ['discreet'] };
  its.put(memberOf(east, { ref, runs: () => false }));
  await harness.admin.apply(ServiceAccount.of({ metadata: { namespace: 'discreet', name: 'errand' } }));
  await other.start();

  const store = openStore(other.runtime);
  const run = await until(async () => {
    const { runs } = await store.dataOf(hub.id).history.ofKey('editor', 'discreet/errand');
    return runs.find(({ result }) => result === 'error') ?? expect.fail('no run has failed yet');
  }).finally(() => store.redis.disconnect());
  await other.stop();
  expect(run.error).toContain("The server's message is withheld");
  expect(run.writes.find(({ action }) => action === 'update')?.fields).toEqual(['data']);
});

test('sends nothing once its lock has run out', async () => {
  register('frozen', 'east');
  const write = within('frozen', (ctx) => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, LOCK_MS);
    return ctx.clusters()[0]!.create(note('frozen'));
  });
  await expect(write).rejects.toThrow('the lock on this key');
  expect(await stored('frozen/note')).toBeUndefined();
});

test('sends nothing from a cluster that is observe-only', async () => {
  register('source', 'east');
  observeHub();
  const dryRun = await within(
    'source',
    async (ctx) => (await ctx.clusters()[0]!.create(note('source')), ctx.dryRun),
  );
  expect(dryRun).toBe(true);
  expect(await stored('source/note')).toBeUndefined();
});

test('a plan shows remote writes, and says when it cannot know them', async () => {
  register('planned', 'east');
  observeHub();
  await startErrand('planned', (ctx) =>
    Promise.all(ctx.clusters().map((east) => east.apply(note('planned')))),
  );
  const options = { controllers: [courier], cluster: fleet.home, log: app.runtime.log };
  expect(renderDiff(await plan({ ...options, fleet }))).toContain(
    '# create ConfigMap planned/note in planned/east (courier)',
  );
  expect(renderDiff(await plan(options))).toContain('its writes to other clusters are not shown');
  expect(await stored('planned/note')).toBeUndefined();

  const starting = Object.assign(new SimpleFleet(fleet.home), { unready: () => 'listing Secrets' });
  const { failures } = await plan({ ...options, fleet: starting });
  expect(failures).toMatchObject([{ key: 'planned/errand', message: expect.stringContaining('not known') }]);
});
