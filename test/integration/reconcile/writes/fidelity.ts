import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import {
  ConfigMap,
  defineController,
  Deployment,
  dropFields,
  encodeJson,
  PodDisruptionBudget,
} from 'longshore';
import { describe, test } from 'vitest';
import { configAudit } from '../../../../functions/config-audit/library.ts';
import { dumpRedis } from '../../../support/dump-redis.ts';
import { Site, sitesIn } from '../../../support/sites.ts';
import { deploymentSpec, runnerOf, Thing, world } from './world.ts';

const metadata = { name: 'a' };
const container = { command: ['serve'], args: ['--fast'], env: [{ name: 'TOKEN', value: 'hunter2-env' }] };

function withImage(deployment, image: string) {
  const containers = deployment.spec.template.spec.containers.map((each) => ({ ...each, image }));
  return { spec: { template: { spec: { containers } } } };
}

/** kubectl neither rounds an integer nor overflows. */
async function kubectl(args: string[], input = ''): Promise<string> {
  const { plane } = world.harness;
  const running = promisify(execFile)(plane.kubectl, [
    '--kubeconfig',
    plane.kubeconfig,
    '--cache-dir',
    `${plane.directory}/cache`,
    ...args,
  ]);
  running.child.stdin!.end(input);
  return (await running).stdout;
}

describe.concurrent('a write', () => {
  test('adds an empty selector, and drops a key named constructor', async ({ expect }) => {
    const { run, get } = await runnerOf({ owns: [PodDisruptionBudget, ConfigMap] });
    const apply = (spec, data) =>
      run(async (ctx) => {
        await ctx.apply(PodDisruptionBudget.of({ metadata, spec }));
        await ctx.apply(ConfigMap.of({ metadata, data }));
      });
    await apply({ minAvailable: 1 }, { a: '1', constructor: '2' });
    await apply({ minAvailable: 1, selector: {} }, { a: '1' });
    expect((await get(PodDisruptionBudget)).spec).toEqual({ minAvailable: 1, selector: {} });
    expect(Object.keys((await get(ConfigMap)).data)).toEqual(['a']);
  });

  test('empties a keyed list, which the server does in two steps', async ({ expect }) => {
    const { run, get } = await runnerOf({ owns: [Thing] });
    const apply = (items) => run((ctx) => ctx.apply(Thing.of({ metadata, spec: { items, maybe: '' } })));
    await apply([{ name: 'x' }]);
    await apply([]);
    expect((await get(Thing)).spec.items).toEqual([]);
    expect((await apply([])).writes).toBe(0);
  });

  test('is not skipped for what the mirror has yet to hear of in the same run', async ({ expect }) => {
    const { run, get, mirror, namespace } = await runnerOf({ writes: [ConfigMap] });
    const page = ConfigMap.of({ metadata, data: { text: 'one' } });
    await run((ctx) => ctx.apply(page));
    const stale = await mirror.get(ConfigMap, { namespace, name: 'a' });
    const behind = {
      ...mirror,
      get: async (kind, key) => (kind.kind === 'Site' ? mirror.get(kind, key) : stale),
    };
    await run((ctx) => ctx.delete(stale).then(() => ctx.apply(page)), { mirror: behind });
    expect((await get(ConfigMap)).metadata.uid).not.toBe(stale!.metadata.uid);
  });

  test('is not skipped because the function edited the object that it read', async ({ expect }) => {
    const { run, get, create } = await runnerOf({ writes: [ConfigMap] });
    await create(ConfigMap, { data: { text: 'one' } });
    await run(async (ctx) => {
      const read = await ctx.get(ConfigMap, 'a');
      read.data.text = 'two';
      await ctx.patch(read, { data: read.data });
    });
    expect((await get(ConfigMap)).data.text).toBe('two');
  });

  test('keeps the fields that another controller drops, in a mirror of its own', async ({ expect }) => {
    const { harness } = world;
    const namespace = 'beside-audit';
    const own = defineController({
      name: 'own',
      for: Deployment,
      writes: [Deployment],
      reconcile: (deployment, ctx): any => ctx.patch(deployment, withImage(deployment, 'web:2')),
    });
    const audit = configAudit({ env: { WATCH_NAMESPACE: namespace } });
    const app = await harness.install([...audit, own] as any, { namespaces: [namespace] });
    await harness.admin.create(
      Deployment.of({ metadata: { name: 'a', namespace }, spec: deploymentSpec(container) }),
    );
    await app.start();
    await expect
      .poll(async () => (await harness.admin.get(Deployment, `${namespace}/a`)).spec.template.spec.containers)
      .toMatchObject([{ ...container, image: 'web:2' }]);
    await app.stop();
    expect((await dumpRedis(harness.redis.url, app.name)).match(/hunter2-env/g)).toHaveLength(1);
  });

  test('never erases a field that the controller itself drops, unless it names it', async ({ expect }) => {
    const Quiet = dropFields(Deployment, 'spec.template.spec.containers.env.value', [
      'metadata',
      'annotations',
      'key',
    ]);
    const { run, get, create } = await runnerOf({ writes: [Quiet] });
    const annotations = { key: 'k', 'kubectl.kubernetes.io/last-applied-configuration': '{}' };
    await create(Deployment, { metadata: { annotations }, spec: deploymentSpec(container) });
    const patch = (build, options?) =>
      run(async (ctx) => {
        const read = await ctx.get(Quiet, 'a', options);
        await ctx.patch(read, build(read));
      });
    const erases = 'would erase spec.template.spec.containers.env.value';
    expect((await patch((read) => withImage(read, 'web:2'))).message).toContain(erases);
    expect(
      (await run(async (ctx) => ctx.apply(await ctx.get(Quiet, 'a'), { adopt: true }))).message,
    ).toContain(erases);
    const withVariable = (read) => {
      read.spec.template.spec.containers[0].env.push({ name: 'NEW', value: '1' });
      return withImage(read, 'web:2');
    };
    expect((await patch(withVariable)).message).toContain(erases);
    await patch((read) => withImage(read, 'web:3'), { live: true });
    expect((await get(Deployment)).spec.template.spec.containers).toMatchObject([
      { ...container, image: 'web:3' },
    ]);

    expect((await patch(() => ({ metadata: { annotations: { key: 'k' } } }))).writes).toBe(0);
    for (const name of Object.keys(annotations)) {
      const removal = () => ({ metadata: { annotations: { [name]: null } } });
      expect([(await patch(removal)).writes, (await patch(removal)).writes]).toEqual([1, 0]);
    }
    expect((await get(Deployment)).metadata.annotations).toBeUndefined();
  });

  test('of a dropped status field is judged by the whole object', async ({ expect }) => {
    const Quiet = dropFields(Thing, 'status.map', 'status.nested.name');
    const { run, get, create } = await runnerOf({ for: Quiet });
    await create(Thing, { spec: {} });
    await run(() => ({ status: { map: { a: '1', b: '2' }, nested: { size: 1, name: 'hidden' } } }));
    const report = (_, thing) => ({
      status: { map: { a: '1' }, nested: { ...thing.status.nested, size: 2 } },
    });
    expect([(await run(report)).writes, (await run(report)).writes]).toEqual([1, 0]);
    expect((await get(Thing)).status.map).toEqual({ a: '1' });
    await run(() => ({ status: { map: undefined } }));
    expect((await get(Thing)).status).toMatchObject({ nested: { size: 2, name: 'hidden' } });
    expect((await get(Thing)).status.map).toBeUndefined();
  });

  test('of a status never erases dropped values in a list, and takes the returned object’s', async ({
    expect,
  }) => {
    const { run, get, create } = await runnerOf({ for: dropFields(Thing, 'status.plain.value') });
    await create(Thing, { spec: {} });
    const plain = [{ name: 'a', value: 'hidden' }];
    await run((_, thing) => ({ ...thing, status: { plain } }));
    const append = (options?) => async (ctx) => {
      await ctx.setStatus({ status: { maybe: 'busy' } });
      return { status: { plain: [...(await ctx.get(Thing, 'a', options)).status.plain, { name: 'b' }] } };
    };
    expect((await run(append())).message).toContain('would erase status.plain.value');
    await run(append({ live: true }));
    expect((await get(Thing)).status.plain).toEqual([...plain, { name: 'b' }]);
  });

  test('of another kind’s status goes through with the permission, and otherwise says how', async ({
    expect,
  }) => {
    const permission = { apiGroups: ['apps'], resources: ['deployments/status'], verbs: ['patch'] };
    const desired = Deployment.of({ metadata, spec: deploymentSpec() });
    const status = { replicas: 3 };
    const patch = async (ctx) =>
      ctx.patch(await ctx.apply(desired), { metadata: { labels: { a: 'b' } }, status });

    const denied = await runnerOf({ owns: [Deployment] });
    for (const write of [
      (ctx) => ctx.create({ ...desired, status }),
      patch,
      (ctx) => ctx.apply({ ...desired, status }),
    ]) {
      expect((await denied.run(write)).message).toMatch(/allowing\(Deployment, .*'status'\)/);
    }
    expect((await denied.get(Deployment)).metadata.labels).toBeUndefined();
    const { run, get } = await runnerOf({ owns: [Deployment], permissions: [permission] });
    await run(patch);
    expect(await get(Deployment)).toMatchObject({ metadata: { labels: { a: 'b' } }, status });
    const passOn = async (ctx) => ctx.apply(await ctx.get(Deployment, 'a'));
    expect((await run(passOn)).result).toBe('success');
  });

  test('passes on a 64-bit integer, and an object nested 5,000 deep fails alone', async ({ expect }) => {
    const long = '1234567890123456789';
    const copier = defineController({
      name: 'copier',
      for: Thing,
      owns: [Thing, ConfigMap],
      async reconcile({ metadata: { name, namespace, ownerReferences }, spec }, ctx) {
        if (ownerReferences) return;
        const copy = await ctx.apply(Thing.of({ metadata: { name: `${name}-copy` }, spec }));
        await ctx.patch((await ctx.get(Thing, copy.metadata.name, { live: true })) as any, {
          metadata: { labels: { a: 'b' } },
        });
        const names = (await ctx.list(Thing, { namespace })).map((each) => each.metadata.name);
        await ctx.apply(
          ConfigMap.of({ metadata: { name }, data: { spec: encodeJson(spec), names: names.join() } }),
        );
        return { status: { any: spec.any } };
      },
    });
    const { app, namespace } = await sitesIn(world.harness, {}, { others: [copier] });
    const thing = (name: string, any: string) =>
      `{"apiVersion":"${Thing.apiVersion}","kind":"Thing","metadata":{"name":"${name}"},"spec":{"any":${any}}}`;
    const path = `/apis/${Thing.apiVersion}/namespaces/${namespace}/things`;
    await kubectl(['create', '--raw', path, '-f', '-'], thing('deep', '['.repeat(5000) + ']'.repeat(5000)));
    await app.start();
    await kubectl(['create', '--raw', path, '-f', '-'], thing('long', `{"id":${long}}`));

    const get = (kind, name) => world.harness.admin.get(kind, `${namespace}/${name}`);
    await expect.poll(async () => (await get(Thing, 'long')).status?.conditions[0].status).toBe('True');
    expect(await kubectl(['get', '--raw', `${path}/long-copy`])).toContain(`"spec":{"any":{"id":${long}}}`);
    expect(await kubectl(['get', '--raw', `${path}/long`])).toContain(`"status":{"any":{"id":${long}}`);
    expect((await get(ConfigMap, 'long')).data).toEqual({
      spec: `{"any":{"id":${long}}}`,
      names: expect.stringContaining('deep'),
    });
    expect((await get(Thing, 'deep')).status.conditions[0]).toMatchObject({
      status: 'False',
      reason: 'TooDeep',
      message: `Thing ${namespace}/deep is nested deeper than the limit of 500 levels`,
    });
    await app.stop();
  });

  test('is refused, with nothing changed, for what would be ignored', async ({ expect }) => {
    const { run, get, create } = await runnerOf({ writes: [ConfigMap] });
    const stored = await create(ConfigMap, { data: { text: 'one' } });
    const other = ConfigMap.of({ metadata: { name: 'b' } });
    const mistakes: [(ctx) => unknown, string][] = [
      [(ctx) => ctx.delete(stored, { dryRun: true }), 'delete takes no options'],
      [(ctx) => ctx.create(other, { dryRun: true }), 'create takes no options'],
      [(ctx) => ctx.patch(stored, { data: null }, { dryRun: true }), 'patch takes no options'],
      [(ctx) => ctx.apply(other, { dryRun: true }), 'apply: unknown option "dryRun"'],
      [(ctx) => ctx.list(ConfigMap, { labelSelector: 'a=b' }), 'list: unknown option "labelSelector"'],
      [(ctx) => ctx.get(ConfigMap, 'a', { namespace: 'other' }), 'get: unknown option "namespace"'],
      [(ctx) => ctx.lease({ name: 'a', limits: 2 }, () => {}), 'Did you mean "limit"?'],
      [(ctx) => ctx.setStatus({ size: 1 }), 'setStatus: unknown option "size"'],
      [(ctx) => ctx.patch(stored, ['/data']), 'takes a merge patch'],
      [(ctx) => ctx.patch(ConfigMap.of({ metadata }), { data: null }), 'patch what was read'],
      [(ctx) => ctx.patch(stored, { date: { text: 'two' } }), 'unknown field "date"'],
      [(ctx) => ctx.create({ ...other, date: {} }), 'unknown field "date"'],
      [() => ({ status: { sise: 1 } }), 'unknown field "status.sise"'],
      [() => ({ requeueAfterMs: 1 }), 'Did you mean "requeueAfter"?'],
    ];
    for (const [mistake, advice] of mistakes) expect((await run(mistake)).message).toContain(advice);
    expect([await get(ConfigMap), await get(ConfigMap, 'b')]).toEqual([stored, undefined]);
    expect((await get(Site)).status.conditions[0].status).toBe('False');

    const statusless = await runnerOf({ for: ConfigMap });
    await statusless.create(ConfigMap);
    expect((await statusless.run(() => ({ status: { a: 1 } }))).message).toContain(
      'has no status subresource',
    );
  });
});
