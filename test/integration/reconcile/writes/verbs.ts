import {
  allowing,
  ConfigMap,
  defineResource,
  Deployment,
  Job,
  matching,
  metadataOnly,
  Pod,
  PodDisruptionBudget,
  Secret,
  ServiceAccount,
  SubjectAccessReview,
  TokenRequest,
  TokenReview,
  z,
} from 'longshore';
import { describe, test } from 'vitest';
import { RepairBackoff } from '../../../../infra/kube/repairs.ts';
import { deploymentSpec, runnerOf, Thing, world } from './world.ts';

const podSpec = { containers: [{ name: 'web', image: 'web:1' }] };

describe.concurrent('under only the permissions that it declares, a run', () => {
  test('creates objects whose names the server generates, as many as it likes', async ({ expect }) => {
    const { run, namespace } = await runnerOf({ owns: [Job] });
    const template = { spec: { ...podSpec, restartPolicy: 'Never' } };
    const job = Job.of({ metadata: { generateName: 'backup-' }, spec: { template } });
    const created = await run(
      async (ctx) => {
        for (let count = 0; count < 13; count++) await ctx.create(job);
      },
      { repairs: new RepairBackoff() },
    );
    expect(created.message).toBeUndefined();
    const jobs = await world.harness.admin.list(Job, { namespace });
    expect(jobs.map(({ metadata }) => [metadata.name.slice(0, 7), metadata.ownerReferences[0].name])).toEqual(
      Array(13).fill(['backup-', 'a']),
    );
    expect((await run((ctx) => ctx.apply(job))).message).toContain('Only ctx.create takes generateName');
  });

  test('scales a built-in kind and a resource with its own path, and may do nothing else', async ({
    expect,
  }) => {
    const Herd = defineResource({
      group: 'test.longshore.dev',
      version: 'v1',
      kind: 'Herd',
      spec: z.object({ size: z.int32(), replicas: z.int32() }),
      status: z.object({ replicas: z.int32() }),
      scale: { specReplicasPath: '.spec.size' },
    });
    const { run, get, create } = await runnerOf({
      writes: [allowing(Deployment, 'scale'), allowing(Herd, 'scale')],
    });
    await create(Deployment, { spec: { ...deploymentSpec(), replicas: 2 } });
    await create(Herd, { spec: { size: 2, replicas: 0 } });
    const scale = async (ctx) => {
      for (const kind of [Deployment, Herd]) await ctx.scale(await ctx.get(kind, 'a'), 0);
    };
    expect(await run(scale)).toMatchObject({ result: 'success', writes: 2 });
    expect([(await get(Deployment)).spec.replicas, (await get(Herd)).spec.size]).toEqual([0, 0]);
    expect(await run(scale)).toMatchObject({ result: 'success', writes: 0 });

    const patched = await run(async (ctx) =>
      ctx.patch(await ctx.get(Deployment, 'a'), { spec: { paused: true } }),
    );
    expect(patched).toMatchObject({
      writes: 0,
      message: expect.stringContaining("allowing(Deployment, ..., 'patch')"),
    });
    const stale = await run(async (ctx) => {
      const read = await ctx.get(Deployment, 'a');
      await ctx.scale(read, 1);
      await ctx.scale(read, 5);
    });
    expect(stale.result).toBe('conflict');
  });

  test('evicts a Pod only as its budget allows, and never its successor', async ({ expect }) => {
    const { admin } = world.harness;
    const { run, get, create, namespace } = await runnerOf({ writes: [allowing(Pod, 'evict', 'status')] });
    await create(ServiceAccount, { metadata: { name: 'default' } });
    const pod = { metadata: { labels: { app: 'a' } }, spec: podSpec };
    await create(Pod, pod);
    await create(PodDisruptionBudget, { spec: { minAvailable: 1, selector: { matchLabels: { app: 'a' } } } });
    const budget = (disruptionsAllowed) =>
      admin.patch(
        PodDisruptionBudget,
        `${namespace}/a`,
        {
          status: {
            observedGeneration: 1,
            disruptionsAllowed,
            currentHealthy: 1,
            desiredHealthy: 1,
            expectedPods: 1,
          },
        },
        'status',
      );
    await budget(0);
    let read;
    const answers = [];
    const evict = async (ctx) => void answers.push(await ctx.evict(read));
    const status = { phase: 'Running', conditions: [{ type: 'Ready', status: 'True' }] };
    await run(async (ctx) => void (read = await ctx.patch(await ctx.get(Pod, 'a'), { status })));
    await run(evict);
    expect(await get(Pod)).toBeDefined();
    await budget(1);
    await run(evict);
    await run(evict);
    expect([answers, await get(Pod)]).toEqual([[false, true, true], undefined]);
    await create(Pod, pod);
    expect((await run(evict)).result).toBe('conflict');
    expect(await get(Pod)).toBeDefined();
  });

  test('asks for reviews and tokens, of which only a token is a write, and no error shows one', async ({
    expect,
  }) => {
    const { run, create, namespace } = await runnerOf({
      writesLive: [SubjectAccessReview, TokenReview, TokenRequest],
    });
    await create(ServiceAccount);
    const user = `system:serviceaccount:${namespace}:a`;
    const { message, sent } = await run(async (ctx) => {
      const { token } = (
        await ctx.create(TokenRequest.of({ metadata: { name: 'a' }, spec: { audiences: [] } }))
      ).status;
      const whose = await ctx.create(TokenReview.of({ spec: { token } }));
      const resourceAttributes = { verb: 'get', resource: 'secrets' };
      const access = await ctx.create(SubjectAccessReview.of({ spec: { user, resourceAttributes } }));
      throw new Error(`${whose.status.user.username} ${access.status.allowed} ${token}`);
    });
    expect(message).toBe(`${user} false ***`);
    expect(sent.map(({ type }) => type.kind)).toEqual(['TokenRequest', 'Site']);
  });

  test('writes a kind that is not watched, and is silent once it is right', async ({ expect }) => {
    const { run, get } = await runnerOf({ writesLive: [ConfigMap] });
    const mirror = { get: async (kind) => (kind.kind === 'Site' ? get(kind) : expect.unreachable()) };
    const body = async (ctx) => {
      const applied = await ctx.apply(ConfigMap.of({ metadata: { name: 'a' }, data: { a: '1' } }));
      await ctx.patch(applied, { data: { b: '2' } });
    };
    expect(await run(body, { mirror })).toMatchObject({ result: 'success', writes: 2 });
    expect(await run(body, { mirror })).toMatchObject({ result: 'success', writes: 0 });
    expect((await get(ConfigMap)).data).toEqual({ a: '1', b: '2' });
  });

  test('applies without force, leaving a field that another manager has set', async ({ expect }) => {
    const { run, get, create } = await runnerOf({ writes: [allowing(ConfigMap, 'patch')] });
    await create(ConfigMap, { data: { theirs: '1' } });
    const apply = (data) =>
      run((ctx) => ctx.apply(ConfigMap.of({ metadata: { name: 'a' }, data }), { adopt: true, force: false }));
    expect((await apply({ theirs: '2' })).message).toContain('conflict with "test-admin"');
    expect((await apply({ ours: '2' })).result).toBe('success');
    expect((await get(ConfigMap)).data).toEqual({ theirs: '1', ours: '2' });
  });

  test('sends a JSON Patch for the version that it read, unless that would change nothing', async ({
    expect,
  }) => {
    const { run, get, create, namespace } = await runnerOf({ writes: [allowing(Thing, 'patch', 'status')] });
    await create(Thing, { spec: { plain: [{ name: 'x' }, { name: 'y' }] } });
    const patch = (...operations) => run(async (ctx) => ctx.patch(await ctx.get(Thing, 'a'), operations));
    const edit = [
      { op: 'test', path: '/spec/plain/1/name', value: 'y' },
      { op: 'add', path: '/spec/plain/1/value', value: 'v' },
      { op: 'add', path: '/spec/maybe', value: null },
    ];
    expect(await patch(...edit)).toMatchObject({ result: 'success', writes: 1 });
    expect((await get(Thing)).spec).toEqual({
      plain: [{ name: 'x' }, { name: 'y', value: 'v' }],
      maybe: null,
    });
    expect(await patch(...edit)).toMatchObject({ result: 'success', writes: 0 });
    expect((await patch({ ...edit[0], value: 'z' })).message).toContain('fails at test /spec/plain/1/name');
    const status = { op: 'add', path: '/status', value: { maybe: 'done' } };
    expect((await patch(status, { op: 'remove', path: '/spec/maybe' })).message).toContain(
      'a JSON Patch of its own',
    );
    await patch(status);
    expect((await get(Thing)).status).toEqual({ maybe: 'done' });

    const read = await get(Thing);
    await world.harness.admin.patch(Thing, `${namespace}/a`, {
      spec: { plain: [{ name: 'w' }, { name: 'x' }] },
    });
    const removeFirst = (ctx) => ctx.patch(read, [{ op: 'remove', path: '/spec/plain/0' }]);
    expect(await run(removeFirst)).toMatchObject({ result: 'conflict', writes: 0 });
    // The edit comes between the run's last look and its write.
    const live = () => ({ get: async () => read });
    expect(await run(removeFirst, { live })).toMatchObject({ result: 'conflict', writes: 1 });
    expect((await get(Thing)).spec.plain).toHaveLength(2);
  });

  test('reads only what a filter lets through, and writes nothing that it would not see', async ({
    expect,
  }) => {
    const Web = matching(ConfigMap, {
      selector: { matchLabels: { tier: 'web' } },
      fields: { 'metadata.name': { not: ['c'] } },
    });
    const Names = metadataOnly(Secret);
    const { run, create } = await runnerOf({ writes: [Web], readsLive: [Names] });
    for (const [name, tier] of [
      ['a', 'web'],
      ['b', 'db'],
      ['c', 'web'],
    ])
      await create(ConfigMap, { metadata: { name, labels: { tier } } });
    await create(Secret, { stringData: { key: 'value' } });
    let found;
    await run(async (ctx) => {
      found = [await ctx.list(Web), await ctx.get(Web, 'b', { live: true }), await ctx.get(Names, 'a')];
    });
    expect(found).toMatchObject([[{ metadata: { name: 'a' } }], undefined, { kind: 'Secret' }]);
    expect(found[2].data).toBeUndefined();
    expect((await run((ctx) => ctx.get(ConfigMap, 'b'))).message).toContain(
      'pass the kind as it is declared',
    );
    const apply = (name, labels) => run((ctx) => ctx.apply(ConfigMap.of({ metadata: { name, labels } })));
    expect((await apply('d', {})).message).toContain('would never be seen');
    expect((await apply('b', { tier: 'web' })).message).toContain('did not make it');
  });

  test('resolves a kind by name, and then reads and writes it', async ({ expect }) => {
    const permissions = [{ apiGroups: ['apps'], resources: ['*'], verbs: ['get', 'patch'] }];
    const { run, get, create } = await runnerOf({ permissions });
    await create(Deployment, { spec: deploymentSpec() });
    const unknown = [
      ['apps/v1', 'Scale'],
      ['apps/v9', 'Deployment'],
      ['a/b/c', 'X'],
      ['../v1', 'Pod'],
      ['', 'Pod'],
    ];
    const outcome = await run(async (ctx) => {
      for (const [apiVersion, kind] of unknown)
        expect(await ctx.resolveKind({ apiVersion, kind })).toBeUndefined();
      const kind = await ctx.resolveKind({ apiVersion: 'apps/v1', kind: 'Deployment' });
      await ctx.scale(await ctx.patch(await ctx.get(kind, 'a'), { spec: { paused: true } }), 3);
    });
    expect(outcome.message).toBeUndefined();
    expect((await get(Deployment)).spec).toMatchObject({ paused: true, replicas: 3 });
  });
});
