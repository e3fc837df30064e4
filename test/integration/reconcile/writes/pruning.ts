import { ConfigMap, CoreV1Api, matching, pruning, Secret } from 'longshore';
import { describe, test } from 'vitest';
import { Site, sitesIn } from '../../../support/sites.ts';
import { twoMembers } from '../../../support/two-members.ts';
import { runnerOf, world } from './world.ts';

const named = (kind, name, namespace?) => kind.of({ metadata: { name, namespace } });
const namesIn = async (kind, namespace) =>
  (await world.harness.admin.list(kind, { namespace })).map(({ metadata }) => metadata.name);

describe.concurrent('pruning', () => {
  const declarations = [
    ['owned ConfigMaps', ConfigMap, { owns: [pruning(ConfigMap)] }],
    ['owned Secrets', Secret, { owns: [pruning(Secret)] }],
    ['Secrets with no owner', Secret, { writes: [pruning(Secret)] }],
  ] as const;

  test.for(declarations)(
    'of %s follows only a finished run, and takes only what was applied',
    async ([, kind, declared], { expect }) => {
      const { run, get, create, namespace } = await runnerOf(declared);
      const keep = (ctx) => ctx.apply(named(kind, 'kept'));
      await create(kind, { metadata: { name: 'theirs' } });
      await run(async (ctx) => {
        await Promise.all([keep(ctx), ctx.apply(named(kind, 'old')), ctx.create(named(kind, 'created'))]);
      });
      const { annotations, ownerReferences } = (await get(kind, 'old')).metadata;
      await create(kind, { metadata: { name: 'copied', annotations, ownerReferences } });

      const unfinished = [
        () => Promise.reject(new Error('failed')),
        () => ({ requeueAfter: 1000 }),
        () => ({ conditions: [{ type: 'Ready', status: false, reason: 'Waiting' }] }),
        () => ({ conditions: [{ type: 'Reconciling', status: true, reason: 'Rolling' }] }),
        () => ({ prune: false }),
        (ctx) =>
          ctx
            .apply(named(kind, 'theirs'))
            .then(() => ctx.apply(named(kind, 'Invalid')))
            .catch(() => ({ prune: true })),
        (ctx) => ctx.get(kind, { name: 'a', namespace: 'unwatched' }).catch(() => {}),
        (ctx) =>
          ctx
            .client(CoreV1Api)
            .listNode()
            .catch(() => {}),
        (ctx) =>
          Promise.resolve()
            .then(ctx.clusters)
            .catch(() => {}),
        (ctx) => void keep(ctx).catch(() => {}),
      ];
      for (const body of unfinished) await run(body);
      expect(await namesIn(kind, namespace)).toEqual(['copied', 'created', 'kept', 'old', 'theirs']);

      const periodic = async (ctx) => (await keep(ctx), { requeueAfter: 1000, prune: true });
      expect(await run(periodic)).toMatchObject({ result: 'success', writes: 1 });
      expect(await namesIn(kind, namespace)).toEqual(['copied', 'created', 'kept', 'theirs']);
      expect(await run(keep)).toMatchObject({ result: 'success', writes: 0 });
    },
  );

  test('and finalizing wait for the end of a rollout, since the other version may want what this one does not', async ({
    expect,
  }) => {
    const { admin } = world.harness;
    const finalized = [];
    const shown = { matchExpressions: [{ key: 'hidden', operator: 'DoesNotExist' }] };
    const { app, put, site, namespace, controller } = await sitesIn(world.harness, {
      for: matching(Site, { selector: shown }),
      owns: [pruning(ConfigMap)],
      reconcile: ({ spec }, ctx) => ctx.apply(named(ConfigMap, spec.text)),
      finalize: ({ metadata }) => void finalized.push(metadata.name),
    });
    await Promise.all([put('a', 'old'), put('b', 'of-b')]);
    const { pool } = await app.start();
    const next = await app.startPool({}, { controllers: [{ controller, version: 'next' }] });
    await expect.poll(() => next.unready()).toBeUndefined();
    const runs = () => app.metric('longshore_reconciles_total', { result: 'success' });
    const before = await runs();
    await Promise.all([
      put('a', 'new'),
      admin.patch(Site, `${namespace}/b`, { metadata: { labels: { hidden: 'yes' } } }),
    ]);
    await expect.poll(runs).toBeGreaterThanOrEqual(before + 2);
    await expect.poll(() => namesIn(ConfigMap, namespace)).toEqual(['new', 'of-b', 'old']);
    expect(finalized).toEqual([]);

    await pool.stop();
    await expect.poll(() => namesIn(ConfigMap, namespace)).toEqual(['new']);
    await expect.poll(async () => (await site('b')).metadata.finalizers).toBeUndefined();
    expect(finalized).toEqual(['b']);
    await app.stop();
  });

  test("leaves an object that was only adopted, and refuses another key's copy", async ({ expect }) => {
    const { run, create, namespace } = await runnerOf({ writes: [pruning(ConfigMap)] });
    await create(ConfigMap, { metadata: { name: 'theirs' } });
    await create(Site, { metadata: { name: 'b' }, spec: {} });
    const apply = (name) => (ctx) =>
      ctx.apply(ConfigMap.of({ metadata: { name }, data: { a: 'b' } }), { adopt: true });
    await run(apply('theirs'));
    await run(apply('ours'));
    const rival = await run(apply('ours'), { key: { namespace, name: 'b' } });
    expect(rival.message).toContain(`already applied by writer for ${namespace}/a`);
    await run(() => {});
    expect(await namesIn(ConfigMap, namespace)).toEqual(['theirs']);
  });

  test('repairs a copy in another namespace, and deletes it with its source, also if nobody saw that go', async ({
    expect,
  }) => {
    const { admin } = world.harness;
    const elsewhere = 'copies';
    const reconcile = (site, ctx) => ctx.apply(named(Secret, site.metadata.name, elsewhere));
    const options = { owns: [], writes: [pruning(Secret)], reconcile };
    const { app, put, namespace, controller, runsOf } = await sitesIn(world.harness, options, {
      extraNamespaces: [elsewhere],
    });
    await Promise.all(['a', 'b', 'c'].map((name) => put(name)));
    await app.start();
    await expect.poll(() => namesIn(Secret, elsewhere)).toEqual(['a', 'b', 'c']);
    expect(runsOf('a')).toBe(1);
    await admin.delete(Secret, `${elsewhere}/a`);
    await admin.delete(Site, `${namespace}/b`);
    await expect.poll(() => namesIn(Secret, elsewhere)).toEqual(['a', 'c']);

    for (const key of ['unwatched/a', `${namespace}/a/b`, `${namespace}/..`, '/a', 'a']) {
      const annotations = { 'longshore.dev/made-by': 'site', 'longshore.dev/made-for': key };
      await admin.apply(
        Secret.of({ metadata: { name: 'mislabelled', namespace: elsewhere, annotations } }),
        'longshore-site',
      );
    }
    await app.settled();
    expect(app.logs.filter(({ level }) => level === 'error')).toEqual([]);
    await app.stop();

    await admin.delete(Site, `${namespace}/c`);
    const withEmptyRedis = await world.harness.install([controller], { namespaces: [namespace, elsewhere] });
    await withEmptyRedis.start();
    await expect.poll(() => namesIn(Secret, elsewhere)).toEqual(['a', 'mislabelled']);
    await withEmptyRedis.stop();
  });

  test('takes the children of an object that leaves the filter, and leaves those of a deleted one to the collector', async (context) => {
    const { expect } = context;
    const { admin } = world.harness;
    const Shown = matching(Site, {
      selector: { matchExpressions: [{ key: 'hidden', operator: 'DoesNotExist' }] },
    });
    const { app, east, namespace } = await twoMembers(world.harness, context, {
      for: Shown,
      owns: [pruning(ConfigMap)],
    });
    await Promise.all([east.put('deleted'), east.put('hidden')]);
    await app.start();
    await expect.poll(() => namesIn(ConfigMap, namespace)).toEqual(['deleted', 'hidden']);
    await admin.delete(Site, `${namespace}/deleted`);
    await admin.patch(Site, `${namespace}/hidden`, { metadata: { labels: { hidden: 'yes' } } });
    await expect.poll(() => namesIn(ConfigMap, namespace)).toEqual(['deleted']);
    await app.settled();
    expect(await namesIn(ConfigMap, namespace)).toEqual(['deleted']);
  });
});
