import {
  allowing,
  ConfigMap,
  CoreV1Api,
  defineController,
  Deployment,
  inNamespace,
  Job,
  matching,
  on,
  Pod,
  pruning,
  TerminalError,
} from 'longshore';
import { expect, test } from 'vitest';
import { runOnce } from '../../../worker/testing/run-once.ts';
import { publish, Site } from '../../support/sites.ts';

const site = (text?: string) => Site.of({ metadata: { name: 'a' }, spec: { text } });
const summary = ({ writes }) =>
  writes.map(({ action, object }) => `${action} ${object.kind} ${object.metadata.name}`);

test('gives the writes of a life: the finalizer, a child, silence, an edit and the release', async () => {
  const controller = defineController({
    name: 'site',
    for: Site,
    owns: [ConfigMap],
    reconcile: publish,
    finalize() {},
  });
  const first = await runOnce(controller, site());
  expect(summary(first)).toEqual(['update Site a', 'create ConfigMap a', 'status Site a']);
  expect(first.writes[1].object).toMatchObject({
    metadata: { namespace: 'default', ownerReferences: [{ uid: first.object.metadata.uid }] },
    data: { text: '' },
  });
  const { object, objects } = first;
  expect(object.status).toMatchObject({ size: 0, conditions: [{ type: 'Ready', status: 'True' }] });
  expect(summary(await runOnce(controller, { name: 'a' }, { objects }))).toEqual([]);
  expect(summary(await runOnce(controller, { ...object, spec: { text: 'new' } }, { objects }))).toEqual([
    'update ConfigMap a',
    'status Site a',
  ]);
  const deleted = { ...object, metadata: { ...object.metadata, deletionTimestamp: '2030-01-01T00:00:00Z' } };
  expect((await runOnce(controller, deleted, { objects })).object).toBeUndefined();
});

test('prunes, and drops a field that is no longer applied', async () => {
  const controller = defineController({
    name: 'site',
    for: Site,
    owns: [pruning(ConfigMap)],
    async reconcile({ spec: { text } }, ctx) {
      for (const name of text) await ctx.apply(ConfigMap.of({ metadata: { name }, data: { [text]: '' } }));
    },
  });
  const second = await runOnce(controller, site('x'), {
    objects: (await runOnce(controller, site('xy'))).objects,
  });
  expect(summary(second)).toEqual(['update ConfigMap x', 'delete ConfigMap y', 'status Site a']);
  expect(second.writes[0].object.data).toEqual({ x: '' });
});

test('runs a keyed controller over filters, subresources, generated names and the official client', async () => {
  const Running = matching(Pod, { fields: { 'status.phase': 'Running', 'spec.hostNetwork': 'false' } });
  const controller = defineController({
    name: 'keyed',
    watches: [on(Running, { map: () => [] })],
    writes: [allowing(Running, 'evict'), allowing(Deployment, 'scale'), Job],
    async reconcile({ namespace }, ctx) {
      for (const pod of await ctx.list(Running)) await ctx.evict(pod);
      await ctx.scale(await ctx.get(Deployment, 'web'), 0);
      for (const _ of 'ab') await ctx.create(Job.of({ metadata: { generateName: 'job-' } }));
      await ctx.client(CoreV1Api).deleteNamespacedPod({ name: 'done', namespace });
      ctx.enqueue('other', { name: 'next' });
      return { requeueAfter: 5 };
    },
  });
  const pod = (name, phase) => Pod.of({ metadata: { name }, status: { phase } });
  const objects = [
    pod('up', 'Running'),
    pod('done', 'Succeeded'),
    Deployment.of({ metadata: { name: 'web' }, spec: { replicas: 2 } }),
  ];
  const run = await runOnce(controller, { name: 'key', namespace: 'default' }, { objects });
  expect(summary(run)).toEqual([
    'delete Pod up',
    'update Deployment web',
    'create Job job-00001',
    'create Job job-00002',
    'delete Pod done',
  ]);
  expect(run).toMatchObject({ requeueAfter: 5, enqueued: [{ controller: 'other', key: { name: 'next' } }] });
  expect(run.objects.map(({ kind }) => kind)).toEqual(['Deployment', 'Job', 'Job']);
  expect(objects[2].spec.replicas).toBe(2);
});

test('a child of the same kind as its owner is owned, also where the owner has a finalizer', async () => {
  const Child = matching(ConfigMap, { selector: { matchLabels: { child: 'yes' } } });
  const child = ConfigMap.of({ metadata: { name: 'b', labels: { child: 'yes' } } });
  const runWith = (declared) =>
    runOnce(
      defineController({
        name: 'c',
        for: ConfigMap,
        finalize() {},
        reconcile: (_, ctx) => ctx.apply(child),
        ...declared,
      }),
      ConfigMap.of({ metadata: { name: 'a' } }),
    );
  expect((await runWith({ owns: [Child] })).writes[1].object.metadata.ownerReferences).toHaveLength(1);
  await expect(runWith({})).rejects.toThrow('without declaring it');
  await expect(runWith({ writes: [allowing(Child, 'patch')] })).rejects.toThrow("..., 'create')");
  await expect(
    runWith({ writes: [allowing(Child, 'patch'), inNamespace(ConfigMap, 'other')] }),
  ).rejects.toThrow("..., 'create')");
});

test('rejects with what the run throws, and for what only a server could answer', async () => {
  const runOf = (reconcile) => runOnce(defineController({ name: 'site', for: Site, reconcile }), site());
  await expect(runOf(() => Promise.reject(new TerminalError('no')))).rejects.toBeInstanceOf(TerminalError);
  await expect(runOf(publish)).rejects.toThrow('without declaring it');
  await expect(runOf((_, ctx) => ctx.podLog('a'))).rejects.toThrow('use startSandbox');
});
