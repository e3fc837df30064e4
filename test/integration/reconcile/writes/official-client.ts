import {
  AppsV1Api,
  ConfigMap,
  CoreV1Api,
  CustomObjectsApi,
  Deployment,
  Pod,
  Secret,
  ServiceAccount,
  VersionApi,
} from 'longshore';
import { describe, test } from 'vitest';
import { plan } from '../../../../worker/tools/plan.ts';
import { gate, Site } from '../../../support/sites.ts';
import { twoMembers } from '../../../support/two-members.ts';
import { deploymentSpec, runnerOf, world } from './world.ts';

const permissions = [{ apiGroups: ['', 'apps', Site.group], resources: ['*'], verbs: ['*'] }];
const summary = ({ action, kind, name, fields = [] }) => [action, kind, name, ...fields].join(' ');

describe.concurrent('the official client', () => {
  test('reads and writes with each type of patch, by the name of a class or the class', async ({
    expect,
  }) => {
    const { KubernetesObjectApi, PatchStrategy, setHeaderOptions } = await import('@kubernetes/client-node');
    const { run, get, create, namespace } = await runnerOf({ permissions });
    await create(Deployment, { spec: deploymentSpec() });
    const at = { name: 'a', namespace };
    const outcome = await run(async (ctx) => {
      const apps = ctx.client(AppsV1Api);
      const patch = (body, type, header = 'Content-Type') =>
        apps.patchNamespacedDeployment({ ...at, body }, setHeaderOptions(header, type));
      await apps.patchNamespacedDeployment({
        ...at,
        body: [{ op: 'add', path: '/spec/paused', value: true }],
      });
      await patch({ spec: { minReadySeconds: 3 } }, PatchStrategy.MergePatch, 'content-type');
      await patch(
        { spec: { template: { spec: { containers: [{ name: 'side', image: 'side:1' }] } } } },
        PatchStrategy.StrategicMergePatch,
      );
      await patch(
        Deployment.of({ metadata: { name: 'a', labels: { by: 'apply' } } }),
        PatchStrategy.ServerSideApply,
      );
      await apps.replaceNamespacedDeploymentScale({ ...at, body: { metadata: at, spec: { replicas: 4 } } });
      await ctx.client(KubernetesObjectApi).create(ConfigMap.of({ metadata: at, data: { by: 'class' } }));

      expect((await apps.readNamespacedDeployment(at)).metadata.creationTimestamp).toBeInstanceOf(Date);
      expect(
        (await ctx.client(CustomObjectsApi).listNamespacedCustomObject({ ...Site, namespace })).items,
      ).toHaveLength(1);
      expect((await ctx.client(VersionApi).getCode()).major).toBe('1');
      const missing = ctx.client(CoreV1Api).readNamespacedPod(at);
      await expect(missing).rejects.toMatchObject({ name: 'ApiError', status: 404, code: 404 });
    });
    expect(outcome.message).toBeUndefined();
    const { metadata, spec } = await get(Deployment);
    expect([metadata.labels, spec]).toMatchObject([
      { by: 'apply' },
      { paused: true, minReadySeconds: 3, replicas: 4 },
    ]);
    expect(spec.template.spec.containers).toHaveLength(2);
    expect((await get(ConfigMap)).data).toEqual({ by: 'class' });
  });

  test('sends nothing outside the watched namespaces, to another object than was named, or that streams', async ({
    expect,
  }) => {
    const { run, namespace } = await runnerOf({ permissions });
    for (const [call, problem] of [
      [(core) => core.listPodForAllNamespaces(), 'WATCH_NAMESPACE'],
      [(core) => core.deleteNamespacedPod({ name: 'a', namespace: 'kube-system' }), 'WATCH_NAMESPACE'],
      [(core) => core.deleteNamespacedPod({ name: '..', namespace }), 'empty, "." or ".."'],
      [(core) => core.deleteNamespacedPod({ name: '', namespace }), 'empty, "." or ".."'],
      [(core) => core.deleteNode({ name: '' }), 'empty, "." or ".."'],
      [(core) => core.readNamespacedPod({ name: 'a/status', namespace }), 'not a valid name'],
      [(core) => core.listNamespacedPod({ namespace, watch: true }), 'not supported'],
      [(core) => core.connectPostNamespacedPodExec({ name: 'a', namespace }), 'not supported'],
      [(core) => core.readPod(), 'no method readPod'],
    ]) {
      const outcome = await run((ctx) => call(ctx.client(CoreV1Api)));
      expect(outcome).toMatchObject({ writes: 0, message: expect.stringContaining(problem) });
    }
  });

  test("keeps a Secret's values out of a run's error", async ({ expect }) => {
    const { run, create, namespace } = await runnerOf({ permissions });
    await create(Secret, { stringData: { key: 'hidden-value' } });
    const { message } = await run(async (ctx) => {
      const { items } = await ctx.client(CoreV1Api).listNamespacedSecret({ namespace });
      throw new Error(`got ${atob(items[0].data.key)}`);
    });
    expect(message).toBe('got ***');
  });

  test("writes to the key's cluster, as its mode and lock allow, and shows in plans and the history", async (context) => {
    const { expect } = context;
    const { admin } = world.harness;
    let held = Promise.resolve();
    async function reconcile({ metadata: { namespace } }, ctx) {
      const core = ctx.client(CoreV1Api);
      const { items } = await core.listNamespacedPod({ namespace });
      await held;
      for (const {
        metadata: { name },
      } of items) {
        await core.createNamespacedConfigMap({ namespace, body: { metadata: { generateName: 'note-' } } });
        await core.patchNamespacedPod({
          name,
          namespace,
          body: [{ op: 'add', path: '/metadata/labels', value: { a: 'b' } }],
        });
        await core.createNamespacedPodEviction({ name, namespace, body: { metadata: { name } } });
      }
    }
    const options = { permissions, reconcile, standardStatus: false, owns: [] };
    const { app, east, west, controller, runs } = await twoMembers(world.harness, context, options);
    const { namespace } = west;
    await admin.create(ServiceAccount.of({ metadata: { name: 'default', namespace } }));
    await admin.create(
      Pod.of({ metadata: { name: 'web', namespace }, spec: deploymentSpec().template.spec }),
    );
    await west.put('a');
    const written = async () => (await west.history('a')).runs[0]?.writes.map(summary);

    const { changes } = await plan({ controllers: [controller], cluster: west.member, log: app.runtime.log });
    expect(changes).toMatchObject([
      { action: 'create', after: { kind: 'ConfigMap', metadata: { name: 'note-*', namespace } } },
      { action: 'update', after: { kind: 'Pod', metadata: { labels: { a: 'b' } } } },
      { action: 'delete', before: { kind: 'Pod' } },
    ]);
    west.change({ mode: 'observe' });
    await app.start();
    await expect
      .poll(written)
      .toEqual(['create ConfigMap note-*', 'update Pod web metadata.labels.a', 'delete Pod web']);

    const { open, opened } = gate();
    held = opened;
    runs.length = 0;
    west.change({ mode: 'active' });
    await expect.poll(() => runs).toHaveLength(1);
    west.change({ mode: 'paused' });
    open();
    await expect.poll(async () => (await west.history('a')).runs[0]).toMatchObject({ result: 'interrupted' });
    expect(await app.writes()).toEqual([]);

    await east.proxy.stop();
    west.change({ mode: 'active' });
    await expect
      .poll(async () =>
        (await west.history('a')).runs
          .filter(({ observed }) => !observed)
          .flatMap(({ writes }) => writes.map(summary)),
      )
      .toEqual([expect.stringMatching(/^create ConfigMap note-\w{5}$/), 'update Pod web', 'delete Pod web']);
    expect(await admin.list(Pod, { namespace })).toEqual([]);
  });
});
