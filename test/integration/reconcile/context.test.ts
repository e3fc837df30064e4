import {
  ConfigMap,
  defineController,
  defineIndex,
  Deployment,
  dropFields,
  on,
  Secret,
  Service,
  ServiceAccount,
} from 'longshore';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { dumpRedis } from '../../support/dump-redis.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import { gate, publish, Site, sitesIn } from '../../support/sites.ts';

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterAll(() => harness.stop());

describe.concurrent('apply', () => {
  test('is silent for objects that the server defaults or normalises, and removes dropped fields', async ({
    expect,
  }) => {
    async function reconcile({ metadata: { name }, spec }, ctx) {
      const labels = { app: name };
      const env = spec.text.split(',').map((variable) => ({ name: variable, value: '1' }));
      const resources = { limits: { cpu: '0.5' } };
      const containers = [{ name: 'web', image: 'web', env, resources, ports: [{ containerPort: 80 }] }];
      const template = { metadata: { labels }, spec: { containers } };
      await ctx.apply(
        Deployment.of({ metadata: { name }, spec: { selector: { matchLabels: labels }, template } }),
      );
      await ctx.apply(Service.of({ metadata: { name }, spec: { selector: labels, ports: [{ port: 80 }] } }));
    }
    const { app, put, runs, namespace } = await sitesIn(harness, { owns: [Deployment, Service], reconcile });
    const key = `${namespace}/a`;
    const variables = async () =>
      (await harness.admin.get(Deployment, key))?.spec.template.spec.containers[0].env
        .map(({ name }) => name)
        .join();
    await app.start();
    for (const text of ['A,B', 'B,A', 'B']) {
      await put('a', text);
      await expect.poll(variables).toBe(text);
    }
    await app.settled();
    const [writes, done] = [(await app.writes()).length, runs.length];
    await harness.admin.patch(Deployment, key, { status: { replicas: 1 } }, 'status');
    await expect.poll(() => runs.length).toBe(done + 1);
    await app.settled();
    expect(await app.writes()).toHaveLength(writes);
    expect((await app.writes()).filter(({ resource }) => resource === 'services')).toHaveLength(1);

    await harness.admin.patch(Service, key, { spec: { selector: { extra: 'narrowed' } } });
    await expect
      .poll(async () => (await harness.admin.get(Service, key)).spec.selector)
      .toEqual({ app: 'a' });
  });

  test('refuses an object of another controller, also one that the mirror has not seen', async ({
    expect,
  }) => {
    const held = gate();
    const reconcile = (site, ctx) => held.opened.then(() => publish(site, ctx));
    const { app, put, runs, text, condition, namespace } = await sitesIn(harness, { reconcile });
    const { watcher } = await app.start();
    await put('a', 'ours');
    await expect.poll(() => runs).toHaveLength(1);
    await watcher.stop();
    const ownerReferences = [{ apiVersion: 'v1', kind: 'Pod', name: 'rival', uid: 'u-1', controller: true }];
    await harness.admin.create(
      ConfigMap.of({ metadata: { name: 'a', namespace, ownerReferences }, data: { text: 'theirs' } }),
    );
    held.open();
    await expect
      .poll(() => condition('a'))
      .toMatchObject({ message: expect.stringContaining('controlled by Pod rival') });
    expect(await text('a')).toBe('theirs');
  });
});

describe.concurrent('reads', () => {
  test('see the previous run’s writes even while no watcher runs', async ({ expect }) => {
    const held = gate();
    const seen: unknown[] = [];
    async function reconcile(_, ctx) {
      await held.opened;
      const child = await ctx.get(ConfigMap, 'once');
      seen.push(child?.metadata.name);
      if (child) return;
      await ctx.create(ConfigMap.of({ metadata: { name: 'once' } }));
      return { requeueAfter: 0 };
    }
    const { app, put, runs } = await sitesIn(harness, { reconcile });
    const { watcher } = await app.start();
    await put('a');
    await expect.poll(() => runs).toHaveLength(1);
    await watcher.stop();
    held.open();
    await expect.poll(() => seen).toEqual([undefined, 'once']);
  });

  test('follow an index and a mapper, for the old and the new value', async ({ expect }) => {
    const byAccount = defineIndex(Site, 'account', ({ spec }) => [spec.text]);
    const { app, put, site, runsOf, namespace } = await sitesIn(harness, {
      indexes: [byAccount],
      watches: [
        on(ServiceAccount, {
          map: async ({ metadata }, mirror) =>
            (await mirror.find(byAccount, metadata.labels?.for ?? '')).map((found) => found.metadata),
        }),
      ],
      async reconcile({ spec }, ctx) {
        const accounts = await ctx.list(ServiceAccount, { selector: { matchLabels: { for: spec.text } } });
        return { status: { size: accounts.length } };
      },
    });
    const size = async (name) => (await site(name)).status?.size;
    const label = (value) =>
      harness.admin.apply(
        ServiceAccount.of({ metadata: { name: 'robot', namespace, labels: { for: value } } }),
      );
    await Promise.all([put('a', 'one'), put('b', 'two'), put('c', 'one-more')]);
    await app.start();
    await label('one');
    await expect.poll(() => size('a')).toBe(1);
    await label('two');
    await expect.poll(async () => [await size('a'), await size('b')]).toEqual([0, 1]);
    await put('a', 'two');
    await expect.poll(() => size('a')).toBe(1);
    await harness.admin.delete(ServiceAccount, `${namespace}/robot`);
    await expect.poll(async () => [await size('a'), await size('b')]).toEqual([0, 0]);
    expect(runsOf('c')).toBe(1);
  });

  test('page through more objects than one script returns', async ({ expect }) => {
    const everything = defineIndex(ServiceAccount, 'all', () => ['a "quoted"/value']);
    async function reconcile(_, ctx) {
      const lists = [
        await ctx.list(ServiceAccount),
        await ctx.find(everything, 'a "quoted"/value'),
        await ctx.find(everything, 'a "quoted"/value', { live: true }),
        await ctx.find(everything, 'a '),
      ];
      return {
        status: { note: lists.map((list) => new Set(list.map(({ metadata }) => metadata.uid)).size).join() },
      };
    }
    const { app, put, site, namespace } = await sitesIn(harness, { indexes: [everything], reconcile });
    const names = Array.from({ length: 520 }, (_, i) => `account-${i}`);
    await Promise.all(
      names.map((name) => harness.admin.create(ServiceAccount.of({ metadata: { name, namespace } }))),
    );
    await put('a');
    await app.start();
    expect((await site('a')).status.note).toBe('520,520,520,0');
  });

  test('run every key when a mapper throws, and the stream goes on', async ({ expect }) => {
    const map = () => Promise.reject(new Error('lost my way'));
    const { app, put, runs, namespace } = await sitesIn(harness, {
      watches: [on(ServiceAccount, { map })],
      reconcile() {},
    });
    await put('a');
    await app.start();
    for (const [i, name] of ['first', 'second'].entries()) {
      await harness.admin.create(ServiceAccount.of({ metadata: { name, namespace } }));
      await expect.poll(() => runs).toHaveLength(i + 2);
    }
    expect(app.logs.map(({ msg }) => msg)).toContain(
      `map failed for ServiceAccount ${namespace}/first: lost my way`,
    );
  });

  test('serve a keyed controller, which another can enqueue', async ({ expect }) => {
    const keys: string[] = [];
    const tally = defineController({
      name: 'tally',
      watches: [
        on(ServiceAccount, { map: ({ metadata }) => [{ namespace: metadata.namespace, name: 'a/b c' }] }),
      ],
      reconcile: ({ name }) => void keys.push(name),
    });
    const reconcile = ({ metadata }, ctx) => {
      ctx.enqueue('tally', metadata);
      ctx.enqueue('tally', { namespace: 'unwatched', name: 'dropped' });
    };
    const { app, put, namespace } = await sitesIn(harness, { reconcile }, { others: [tally] });
    for (const name of ['x', 'y'])
      await harness.admin.create(ServiceAccount.of({ metadata: { name, namespace } }));
    await app.start();
    expect(keys).toEqual(['a/b c']);
    await put('direct');
    await expect.poll(() => keys).toEqual(['a/b c', 'direct']);
  });
});

describe.concurrent('guards', () => {
  test('keep Secrets and dropped fields out of Redis and the logs, and functions read them live', async ({
    expect,
  }) => {
    const Private = dropFields(ConfigMap, 'data.password');
    async function reconcile(_, ctx) {
      const token = atob((await ctx.get(Secret, 'given')).data.token);
      await ctx.apply(Secret.of({ metadata: { name: 'copy' }, stringData: { token } }));
      await ctx.apply(
        Private.of({ metadata: { name: 'config' }, data: { password: token, user: 'public-name' } }),
      );
    }
    const { app, put, runs, condition, namespace } = await sitesIn(harness, {
      owns: [Secret, Private],
      reconcile,
    });
    const annotations = { copied: 'hunter2-swordfish', 'longshore.dev/mark': 'own-annotation' };
    const metadata = { name: 'given', namespace, annotations };
    await harness.admin.create(Secret.of({ metadata, stringData: { token: 'hunter2-swordfish' } }));
    await app.start();
    await put('a');
    await expect.poll(() => condition('a')).toMatchObject({ status: 'True' });
    await expect.poll(() => runs.length).toBeGreaterThan(1);
    await app.settled();

    expect(atob((await harness.admin.get(Secret, `${namespace}/copy`)).data.token)).toBe('hunter2-swordfish');
    expect((await app.writes()).map(({ resource }) => resource)).toEqual(['secrets', 'configmaps', 'sites']);
    const stored = await dumpRedis(harness.redis.url, app.name);
    expect(stored).toMatch(/own-annotation/);
    expect(stored).toMatch(/public-name/);
    expect(stored + JSON.stringify(app.logs)).not.toMatch(new RegExp(`hunter2|${btoa('hunter2-s')}`));
  });

  test('stay silent for a normalised value of a kind with dropped fields, and withhold its refusals', async ({
    expect,
  }) => {
    const Private = dropFields(Deployment, 'spec.template.spec.containers.env');
    async function reconcile({ spec: { text } }, ctx) {
      const labels = { app: 'a' };
      const env = text ? [text.startsWith('=') ? { name: text } : { name: 'TOKEN', value: text }] : undefined;
      const containers = [{ name: 'a', image: 'a', env, resources: { limits: { cpu: '1000m' } } }];
      const spec = {
        selector: { matchLabels: labels },
        template: { metadata: { labels }, spec: { containers } },
      };
      await ctx.apply(Private.of({ metadata: { name: 'a' }, spec }));
    }
    const { app, put, runs, condition, namespace } = await sitesIn(harness, { owns: [Private], reconcile });
    const applies = async () => (await app.writes()).filter(({ resource }) => resource === 'deployments');
    await app.start();
    for (const [i, text] of ['hunter2-a', 'hunter2-b', ''].entries()) {
      await put('a', text);
      await expect.poll(() => condition('a')).toMatchObject({ observedGeneration: i + 1 });
      const before = runs.length;
      await harness.admin.patch(Site, `${namespace}/a`, { metadata: { labels: { touched: `${i}` } } });
      await expect.poll(() => runs.length).toBeGreaterThan(before);
      await app.settled();
      expect(await applies()).toHaveLength(i + 1);
    }

    await put('a', '=hunter2');
    await expect
      .poll(() => condition('a'))
      .toMatchObject({ message: expect.stringContaining('env[0].name') });
    expect(JSON.stringify([await condition('a'), app.logs])).not.toContain('hunter2');
    await app.stop();
  });

  test.for([
    ['an undeclared read', (ctx) => ctx.get(Service, 'x'), 'add it to `reads` or `readsLive`'],
    [
      'an undeclared write',
      (ctx) => ctx.apply(Service.of({ metadata: { name: 'x' } })),
      'add it to `owns` or `writes`',
    ],
    [
      'an undeclared index',
      (ctx) =>
        ctx.find(
          defineIndex(Site, 'i', () => []),
          '',
        ),
      'add it to `indexes`',
    ],
    [
      'a write outside the watched namespaces',
      (ctx) => ctx.apply(ConfigMap.of({ metadata: { name: 'x', namespace: 'default' } })),
      'outside the namespaces in WATCH_NAMESPACE',
    ],
    ['a requeueAfter that is text', () => ({ requeueAfter: '' }), "must be milliseconds, not ''"],
    ['a requeueAfter that is no time', () => ({ requeueAfter: NaN }), 'requeueAfter must be milliseconds'],
  ] as const)('explain %s', async ([, misuse, advice], { expect }) => {
    const { app, put, condition } = await sitesIn(harness, { reconcile: (_, ctx) => misuse(ctx) });
    await put('a');
    await Promise.all([app.startWatcher(), app.startPool()]);
    await expect.poll(() => condition('a')).toMatchObject({ message: expect.stringContaining(advice) });
    expect((await app.writes()).filter(({ resource }) => !['sites', 'events'].includes(resource!))).toEqual(
      [],
    );
    await app.stop();
  });
});

test('a copy of the context has its signal and methods', async ({ expect }) => {
  const seen: unknown[] = [];
  async function reconcile({ metadata }, ctx) {
    const { signal, get } = { ...ctx };
    seen.push(
      signal instanceof AbortSignal,
      signal === ctx.signal,
      (await get(Site, metadata)).metadata.name,
    );
  }
  const { app, put } = await sitesIn(harness, { reconcile });
  await app.start();
  await put('a', 'text');
  await expect.poll(() => seen.slice(0, 3)).toEqual([true, true, 'a']);
  await app.stop();
});
