import { adopting, ConfigMap, Secret } from 'longshore';
import { describe, test } from 'vitest';
import { sitesIn } from '../../../support/sites.ts';
import { runnerOf, world } from './world.ts';

const page = (text: string, name = 'a') => ConfigMap.of({ metadata: { name }, data: { text } });

describe.concurrent('an apply', () => {
  test('leaves what was made by hand, says why, and goes ahead once that is gone', async ({ expect }) => {
    const { admin } = world.harness;
    const { app, put, child, text, condition, events, namespace } = await sitesIn(world.harness, {
      backoff: { max: 200 },
    });
    const byHand = await admin.create(
      ConfigMap.of({ metadata: { name: 'a', namespace }, data: { text: 'mine' } }),
    );
    await Promise.all([put('a', 'theirs'), app.startWatcher(), app.startPool()]);
    const cause = { reason: 'NotOwned', message: expect.stringContaining(`ConfigMap ${namespace}/a exists`) };
    await expect.poll(() => condition('a')).toMatchObject({ status: 'False', ...cause });
    await expect.poll(events).toMatchObject([{ type: 'Warning', ...cause }]);
    expect(await child('a')).toEqual(byHand);
    await admin.delete(ConfigMap, `${namespace}/a`);
    await expect.poll(() => text('a')).toBe('theirs');
    await app.stop();
  });

  test.for([
    ['an owned Secret', { owns: [Secret] }, Secret],
    ['a ConfigMap in `writes`', { writes: [ConfigMap] }, ConfigMap],
  ] as const)(
    'refuses %s of someone else, even after a patch of it',
    async ([, declared, kind], { expect }) => {
      const { run, get, create, namespace } = await runnerOf(declared);
      await create(kind, { data: { text: 'bWluZQ==' } });
      const { message } = await run(async (ctx) => {
        await ctx.patch(await ctx.get(kind, 'a'), { metadata: { labels: { seen: 'yes' } } });
        await world.harness.admin.patch(kind, `${namespace}/a`, { data: { more: 'bWluZQ==' } });
        await ctx.apply(kind.of({ metadata: { name: 'a' }, data: { text: 'b3Vycw==' } }));
      });
      expect(message).toContain('did not make it');
      expect((await get(kind)).data).toEqual({ text: 'bWluZQ==', more: 'bWluZQ==' });
      expect((await get(kind)).metadata.ownerReferences).toBeUndefined();
    },
  );

  test.for([
    ['the kind', adopting(ConfigMap), undefined],
    ['the call', ConfigMap, { adopt: true }],
  ] as const)(
    'adopts where %s says so, but never from another controller',
    async ([, kind, options], { expect }) => {
      const { run, get, create } = await runnerOf({ owns: [kind] });
      const ownerReferences = [{ apiVersion: 'v1', kind: 'Pod', name: 'other', uid: 'u', controller: true }];
      await create(ConfigMap, { data: { text: 'mine' } });
      await create(ConfigMap, { metadata: { name: 'b', ownerReferences } });
      await run((ctx) => ctx.apply(page('ours'), options));
      expect(await get(ConfigMap)).toMatchObject({
        data: { text: 'ours' },
        metadata: { ownerReferences: [{ kind: 'Site' }] },
      });
      expect((await run((ctx) => ctx.apply(page('ours', 'b'), options))).message).toContain(
        'controlled by Pod other',
      );
    },
  );

  test('repairs an object with no owner after an edit took its only field', async ({ expect }) => {
    const { run, get, namespace } = await runnerOf({ writes: [ConfigMap] });
    await run((ctx) => ctx.apply(page('ours')));
    await world.harness.admin.patch(ConfigMap, `${namespace}/a`, { data: { text: 'edited' } });
    await run((ctx) => ctx.apply(page('ours')));
    expect((await get(ConfigMap)).data.text).toBe('ours');
    expect(await run((ctx) => ctx.apply(page('ours')))).toMatchObject({ result: 'success', writes: 0 });
  });

  test('keeps what an earlier release applied, and what the function created', async ({ expect }) => {
    const { run, get, namespace } = await runnerOf({ writes: [ConfigMap] });
    await world.harness.admin.apply(
      { ...page('old'), metadata: { name: 'a', namespace } },
      'longshore-writer',
    );
    expect(await run((ctx) => ctx.apply(page('old')))).toMatchObject({ result: 'success', writes: 0 });
    await run((ctx) => ctx.create(page('old', 'b')));
    await world.harness.admin.patch(ConfigMap, `${namespace}/b`, { data: { text: 'edited' } });
    await run((ctx) => Promise.all(['a', 'b'].map((name) => page('new', name)).map(ctx.apply)));
    expect([(await get(ConfigMap)).data.text, (await get(ConfigMap, 'b')).data.text]).toEqual(['new', 'new']);
  });
});
