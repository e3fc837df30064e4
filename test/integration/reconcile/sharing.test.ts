import { once } from 'node:events';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import {
  ConfigMap,
  type Context,
  CustomResourceDefinition,
  defineController,
  defineResource,
  inNamespace,
  on,
  Pod,
  podLogPermission,
  z,
} from 'longshore';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { startRedis } from '../../../infra/sandbox/redis.ts';
import { BacklogReader } from '../../../worker/gateway/backlog.ts';
import { startCrdCheck } from '../../../worker/manager/crd-check.ts';
import { crdsOf } from '../../../worker/manifests/crds.ts';
import { plan } from '../../../worker/tools/plan.ts';
import { compiled } from '../../support/compiled-functions.ts';
import errands, { Errand } from '../../support/errands.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';
import { startKubelet } from '../../support/kubelet.ts';
import { descendantsOf, survivorsOf } from '../../support/process-tree.ts';
import { until } from '../../support/until.ts';

const FUNCTIONS = compiled('errands');

let harness: Harness;
beforeAll(async () => {
  harness = await startHarness();
  await harness.admin.apply(crdsOf([errands])[0]);
});
afterAll(() => harness.stop());

const put = (namespace: string, name: string, input = name) =>
  harness.admin.apply(Errand.of({ metadata: { name, namespace }, spec: { input } }));

/** A keyed controller with that many keys, each named by its number. */
async function keysIn(
  namespace: string,
  count: number,
  reconcile: (key: number, ctx: Context) => unknown,
  redis?,
) {
  const keys = Array.from({ length: count }, (_, key) => ({ namespace, name: String(key) }));
  const controller = defineController({
    name: 'keys',
    watches: [on(Errand, { map: () => keys })],
    async reconcile({ name }, ctx) {
      await reconcile(Number(name), ctx);
    },
  });
  const app = await harness.install([controller], { namespaces: [namespace], crds: false, redis });
  await put(namespace, 'seed');
  return { app, controller };
}

async function laneOf(app: Installation) {
  const report = new BacklogReader(app.runtime);
  return report
    .read()
    .then(({ controllers }) => controllers[0])
    .finally(() => report.close());
}

function gate() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}

describe.concurrent('across workers', () => {
  test('a limit holds, and the keys that wait neither fail, poll nor take a slot', async ({ expect }) => {
    const { open, opened } = gate();
    const done: number[] = [];
    let [holding, peak, runs] = [0, 0, 0];
    const { app } = await keysIn('limit', 100, async (key, ctx) => {
      if (done.includes(key)) return;
      runs++;
      await ctx.lease({ name: 'scans', limit: 3 }, async () => {
        peak = Math.max(peak, ++holding);
        await opened;
        await ctx.get(Errand, 'seed');
        done.push(key);
        holding--;
      });
    });
    await Promise.all([app.startWatcher(), app.startPool(), app.startPool()]);
    await expect.poll(() => laneOf(app)).toMatchObject({ running: 3, delayed: 97, failing: 0, due: 0 });
    runs = 0;
    open();
    await expect.poll(() => done.length).toBe(100);
    expect(peak).toBe(3);
    // Each runs once more, unless a busy machine lets a turn run out.
    expect(runs).toBeLessThan(120);
    expect(await app.metric('longshore_reconciles_total', { result: 'waiting' })).toBeGreaterThanOrEqual(97);
    expect(app.logs.filter(({ level }) => level === 'error')).toEqual([]);
    await app.stop();
  });

  test('100 keys that need two of five results compute five, within the limit', async ({ expect }) => {
    const computed: number[] = [];
    const seen = new Map<number, unknown>();
    let [holding, peak] = [0, 0];
    const { app } = await keysIn('results', 100, async (key, ctx) => {
      const scan = (image: number) =>
        ctx.share({ name: `private/${image}`, ttl: 60_000, lease: { name: 'scans', limit: 2 } }, async () => {
          peak = Math.max(peak, ++holding);
          await ctx.exec('sleep', ['0.1']);
          holding--;
          computed.push(image);
          return { image };
        });
      seen.set(key, await Promise.all([scan(key % 5), scan((key + 1) % 5)]));
    });
    await Promise.all([app.startWatcher(), app.startPool(), app.startPool()]);
    await expect.poll(() => seen.size).toBe(100);
    await app.settled();
    expect(computed.sort()).toEqual([0, 1, 2, 3, 4]);
    expect(peak).toBeLessThanOrEqual(2);
    expect(seen.get(99)).toEqual([{ image: 4 }, { image: 0 }]);

    const redis = new Redis(app.runtime.redis.options);
    await expect.poll(() => redis.keys(`${app.name}:{fleet}:lease*`)).toEqual([]);
    expect(await redis.keys(`${app.name}:{fleet}:result:keys:*`)).toHaveLength(5);
    expect(await redis.keys('*private*')).toEqual([]);
    redis.disconnect();
    await app.stop();
  });

  test("a killed worker's programs and files go, and its computation is handed on", async ({ expect }) => {
    const app = await harness.install([errands], { namespaces: ['killed'], crds: false });
    await Promise.all([put('killed', 'a', 'same'), put('killed', 'b', 'same'), app.startWatcher()]);
    const worker = app.spawn(['work', '--functions', FUNCTIONS], { STALL: '1' });
    const commands = async () => (await descendantsOf(worker.pid)).map(({ command }) => command);
    await expect.poll(commands).toEqual(expect.arrayContaining(['sleep 601', 'sleep 602']));
    await expect.poll(() => laneOf(app)).toMatchObject({ running: 1, delayed: 1, failing: 0 });
    const { cwd } = worker.logs.find(({ msg }) => msg === 'stalling')!;
    expect(existsSync(join(cwd, 'file'))).toBe(true);
    const processes = await descendantsOf(worker.pid);

    await app.startPool();
    await worker.stop('SIGKILL');
    await expect.poll(() => survivorsOf(processes)).toEqual([]);
    await expect.poll(() => existsSync(cwd)).toBe(false);
    const outputs = async () =>
      (await harness.admin.list(Errand, { namespace: 'killed' })).map(({ status }) => status?.output);
    await expect.poll(outputs).toEqual([String(process.pid), String(process.pid)]);
    await app.stop();
  });

  test('a loss of Redis aborts the holder, and lets nobody in until its program has stopped', async ({
    expect,
    onTestFinished,
  }) => {
    const server = await startRedis();
    onTestFinished(() => server.stop());
    const story: string[] = [];
    let first: { id: string; key: number; cwd: string } | undefined;
    const answers: boolean[] = [];
    const reconcile = async (key: number, ctx: Context) => {
      if (first) answers.push(await ctx.isLeaseHeld(first.id));
      await ctx.lease({ name: 'stack' }, async ({ id }) => {
        if (first) return void story.push('next');
        const cwd = await ctx.tempDir();
        first = { id, key, cwd };
        ctx.signal.addEventListener('abort', () => story.push('aborted'));
        const script = 'trap "" TERM; : >began; until [ -e stop ]; do sleep 0.05; done';
        await ctx.exec('sh', ['-c', script], { cwd, killAfter: 60_000 }).catch(() => story.push('stopped'));
      });
    };
    const { app } = await keysIn('lost', 2, reconcile, { REDIS_URL: server.url });
    await Promise.all([app.startWatcher(), app.startPool()]);
    await expect.poll(() => first && existsSync(join(first.cwd, 'began'))).toBe(true);
    await expect.poll(() => laneOf(app)).toMatchObject({ running: 1, delayed: 1 });
    const redis = new Redis(app.runtime.redis.options);
    await redis.flushall().finally(() => redis.disconnect());

    await expect.poll(() => laneOf(app)).toMatchObject({ delayed: 2, failing: 0 });
    expect([story, answers.at(-1)]).toEqual([['aborted'], true]);
    writeFileSync(join(first!.cwd, 'stop'), '');
    await expect.poll(() => story.slice(0, 4)).toEqual(['aborted', 'stopped', 'next', 'next']);
    expect(answers.at(-1)).toBe(false);
    await app.stop();
  });

  test('a run that loses its lease alone is interrupted, and runs again', async ({ expect }) => {
    const reasons: string[] = [];
    let began = 0;
    const { app } = await keysIn('revoked', 1, (_key, ctx) =>
      ctx.lease({ name: 'stack' }, async () => {
        if (began++ > 0) return;
        await once(ctx.signal, 'abort');
        reasons.push(ctx.signal.reason.message);
      }),
    );
    await Promise.all([app.startWatcher(), app.startPool()]);
    await expect.poll(() => began).toBe(1);
    const redis = new Redis(app.runtime.redis.options);
    await redis.del(`${app.name}:{fleet}:leases:holds`).finally(() => redis.disconnect());
    await expect.poll(() => [began, reasons]).toEqual([2, ['a lease was lost']]);
    await app.stop();
  });

  test('a plan shares results in memory, and keeps to a limit within a run', async ({ expect }) => {
    const computed: string[] = [];
    let [holding, peak] = [0, 0];
    const { app, controller } = await keysIn('planned', 3, (_key, ctx) => {
      const scan = (name: string) =>
        ctx.share(
          { name, ttl: (value) => (value === 'brief' ? 0 : 60_000), lease: { name: 'one' } },
          async () => {
            peak = Math.max(peak, ++holding);
            await ctx.get(Errand, 'seed');
            holding--;
            computed.push(name);
            return name;
          },
        );
      return Promise.all(['a', 'a', 'b', 'brief'].map(scan));
    });
    const { fleet, log } = app.runtime;
    const cluster = fleet.members()[0]!;
    // Its new permissions may take a moment to count.
    await until(async () =>
      expect((await plan({ controllers: [controller], cluster, log })).failures).toEqual([]),
    );
    expect([peak, computed.sort()]).toEqual([1, ['a', 'b', 'brief', 'brief', 'brief']]);
    await app.stop();
  });

  test('a kind in one namespace is watched, read and written there alone, under a Role', async ({
    expect,
    onTestFinished,
  }) => {
    const { admin } = harness;
    const kubelet = await startKubelet(admin);
    onTestFinished(() => kubelet.stop());
    await kubelet.addNode('node');
    await Promise.all(['pinned', 'elsewhere'].map((name) => admin.createNamespace(name)));
    const Pinned = inNamespace(ConfigMap, 'pinned');
    const outcomes: Record<string, unknown> = {};
    const messageOf = (error: Error) => error.message;
    const controller = defineController({
      name: 'pinned',
      watches: [on(Pinned, { map: ({ metadata }) => (metadata.name === 'go' ? [{ name: 'key' }] : []) })],
      writes: [Pinned],
      permissions: [podLogPermission('pinned')],
      async reconcile(_key, ctx) {
        await ctx.apply(Pinned.of({ metadata: { name: 'made' } }));
        const names = (objects: ConfigMap[]) =>
          objects.map(({ metadata }) => `${metadata.namespace}/${metadata.name}`);
        const outside = { name: 'go', namespace: 'elsewhere' };
        Object.assign(outcomes, {
          mirrored: names(await ctx.list(Pinned)).filter((name) => name.endsWith('go')),
          selected: names(await ctx.list(Pinned, { fields: { 'metadata.name': 'made' } })),
          escaped: await ctx.list(Pinned, { fields: { 'metadata.name': 'made,metadata.name=made' } }),
          read: await ctx.get(Pinned, outside).catch(messageOf),
          logs: await Promise.all(
            [5, 4].map((maxBytes) => ctx.podLog({ name: 'idle', namespace: 'pinned' }, { maxBytes })),
          ),
          otherLog: await ctx.podLog(outside).catch(({ status }) => status),
        });
      },
    });
    const app = await harness.install([controller]);
    await admin.apply({
      apiVersion: 'v1',
      kind: 'ServiceAccount',
      metadata: { name: 'default', namespace: 'pinned' },
    });
    const spec = { nodeName: 'node', containers: [{ name: 'main', image: 'none' }] };
    kubelet.serve(
      await admin.apply(Pod.of({ metadata: { name: 'idle', namespace: 'pinned' }, spec })),
      'café',
    );
    for (const namespace of ['pinned', 'elsewhere'])
      await admin.apply(ConfigMap.of({ metadata: { name: 'go', namespace } }));
    await app.start();
    expect(app.rbac.filter(({ rules }) => rules).map(({ metadata }) => metadata.namespace)).toEqual([
      'pinned',
    ]);
    await expect
      .poll(() => outcomes)
      .toEqual({
        mirrored: ['pinned/go'],
        selected: ['pinned/made'],
        escaped: [],
        read: 'ConfigMap is declared for the namespace pinned alone, not elsewhere',
        logs: [
          { text: 'café', truncated: false },
          { text: 'caf', truncated: true },
        ],
        otherLog: 403,
      });
    await app.stop();
  });

  test("a shared CRD is reported as outdated only while it is Longshore's", async ({ expect }) => {
    const define = (kind: string, fields: z.ZodObject, sharedCrd: boolean) =>
      defineResource({ group: 'shared.example.com', version: 'v1', kind, fields, sharedCrd });
    const [old, now] = [z.object({ report: z.string() }), z.object({ report: z.object({}) })];
    const resources = [define('Theirs', now, true), define('Ours', now, true)];
    const app = await harness.install(resources, { crds: false });
    await harness.admin.apply(define('Theirs', old, false).crd());
    await harness.admin.apply(define('Ours', old, true).crd());
    const check = startCrdCheck(app.runtime, resources);
    const reads = async () =>
      (await app.requests()).filter(
        ({ resource, code }) => resource === CustomResourceDefinition.plural && code === 200,
      );
    const warned = () => app.logs.filter(({ differences }) => differences).map(({ crd }) => crd);
    await expect.poll(async () => [(await reads()).length, warned().length]).toEqual([2, 1]);
    await check.stop();
    expect(warned()).toEqual(['ourses.shared.example.com']);
    await app.stop();
  });
});
