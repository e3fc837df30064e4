import {
  allowing,
  ConfigMap,
  defineController,
  matching,
  metadataOnly,
  Secret,
  ServiceAccount,
} from 'longshore';
import { describe, test } from 'vitest';
import { plan } from '../../../../worker/tools/plan.ts';
import { dumpRedis } from '../../../support/dump-redis.ts';
import { world } from './world.ts';

const FINALIZERS = ['longshore.dev/filtered'];
const selector = { matchLabels: { managed: 'yes' } };

async function filtered(namespace: string, kind, options: object = {}) {
  const calls: string[] = [];
  const controller = defineController({
    name: 'filtered',
    for: kind,
    reconcile: ({ metadata }) => void calls.push(`reconcile ${metadata.name}`),
    finalize: ({ metadata }) => void calls.push(`finalize ${metadata.name}`),
    ...options,
  });
  const { admin } = world.harness;
  return {
    app: await world.harness.install([controller], { namespaces: [namespace] }),
    controller,
    calls,
    create: (name, metadata, rest = {}) =>
      admin.create(kind.of({ metadata: { name, namespace, ...metadata }, ...rest })),
    label: (name, managed) =>
      admin.patch(kind, `${namespace}/${name}`, { metadata: { labels: { managed } } }),
    finalizers: async (name) => (await admin.get(kind, `${namespace}/${name}`)).metadata.finalizers,
  };
}

describe.concurrent('a filter', () => {
  test.for([ServiceAccount, Secret])(
    'decides which $plural get the finalizer, and releases one that leaves',
    async (kind, { expect }) => {
      const { app, calls, create, label, finalizers } = await filtered(
        `leaving-${kind.plural}`,
        matching(kind, { selector }),
      );
      await create('inside', { labels: { managed: 'yes' } });
      await create('outsider', {});
      await app.start();
      await expect.poll(() => finalizers('inside')).toEqual(FINALIZERS);
      await label('inside', null);
      await expect.poll(() => finalizers('inside')).toBeUndefined();
      await app.settled();
      expect(calls).toEqual(['reconcile inside', 'finalize inside']);
      expect(await dumpRedis(world.harness.redis.url, app.name)).not.toContain('outsider');
      const watches = (await app.requests()).filter(({ verb }) => verb === 'watch');
      expect(watches.map(({ uri }) => /labelSelector=([^&]*)/.exec(uri)?.[1])).toEqual(['managed%3Dyes']);

      await label('inside', 'yes');
      await expect.poll(() => finalizers('inside')).toEqual(FINALIZERS);
      await app.stop();
    },
  );

  test('releases an object that left it unseen, as when the filter is new', async ({ expect }) => {
    const Narrow = matching(ServiceAccount, { fields: { 'metadata.name': 'inside' } });
    const { app, controller, calls, create, finalizers } = await filtered('left-unseen', Narrow);
    await create('left', { finalizers: [...FINALIZERS, 'example.com/other'] });
    await create('stranger', { finalizers: ['example.com/other'] });
    const { changes } = await plan({
      controllers: [controller],
      cluster: app.runtime.fleet.home,
      log: app.runtime.log,
    });
    expect(changes).toMatchObject([
      { after: { metadata: { name: 'left', finalizers: ['example.com/other'] } } },
    ]);
    calls.length = 0;
    await app.start();
    await expect.poll(() => finalizers('left')).toEqual(['example.com/other']);
    expect(calls).toEqual(['finalize left']);
    await app.stop();
  });

  test('on a field that the kind cannot be selected by is a problem that names it', async ({ expect }) => {
    const { app } = await filtered('bad-field', matching(ConfigMap, { fields: { 'data.colour': 'red' } }));
    await app.startWatcher();
    await expect
      .poll(() => app.logs.map(({ msg }) => msg).join())
      .toMatch(/data\.colour.*following configmaps/);
    await app.stop();
  });
});

test.concurrent(
  'a watch of metadata alone stores no data, and its controller is granted only patch',
  async ({ expect }) => {
    const seen = [];
    async function reconcile(object, ctx) {
      seen.push(object.data);
      await ctx.patch(object, { metadata: { labels: { seen: 'yes' } }, data: { same: 'bulky-text' } });
    }
    const kind = allowing(metadataOnly(ConfigMap), 'patch');
    const { app, create } = await filtered('metadata-only', kind, { reconcile, finalize: undefined });
    await create('a', {}, { data: { same: 'bulky-text' } });
    await app.start();
    await expect.poll(() => seen).toEqual([undefined, undefined]);
    await app.settled();
    expect(await app.writes()).toHaveLength(1);
    expect(await dumpRedis(world.harness.redis.url, app.name)).not.toContain('bulky-text');
    expect(app.rbac.flatMap(({ rules = [] }) => rules)).toEqual([
      { apiGroups: [''], resources: ['configmaps'], verbs: ['get', 'list', 'watch', 'patch'] },
      { apiGroups: [''], resources: ['events'], verbs: ['create'] },
    ]);
    await app.stop();
  },
);
