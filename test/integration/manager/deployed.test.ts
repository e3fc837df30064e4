import { createHmac } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { ConfigMap, defineAdmission, defineController, defineResource, pruning, z } from 'longshore';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { freePort } from '../../../infra/sandbox/process.ts';
import { rbacOf } from '../../../worker/manifests/rbac.ts';
import { DeployedFunction } from '../../../worker/model/deployed.ts';
import { ADMIN_TOKEN, ApiProbe } from '../../support/api.ts';
import type { CliProcess } from '../../support/cli-process.ts';
import { deployedFrom } from '../../support/deployed.ts';
import { type FleetRig, startFleetRig } from '../../support/fleet.ts';
import { type Installation, SYSTEM_NAMESPACE } from '../../support/harness.ts';
import { until } from '../../support/until.ts';

const PAGE = `defineResource({
  group: 'deployed.test', version: 'v1', kind: 'Page', spec: z.object({ text: z.string() }), status: z.object({}),
})`;
// oxlint-disable-next-line typescript/no-implied-eval
const Page = new Function('defineResource', 'z', `return ${PAGE}`)(defineResource, z);
/** The accounts get what these need. */
const needs = [
  defineController({ name: 'needs', for: Page, owns: [pruning(ConfigMap)], reconcile() {}, finalize() {} }),
  defineAdmission({ name: 'needs', for: Page, validate() {} }),
];

/** A controller that copies each Page's text, after its own version, into a ConfigMap. */
function copier(
  name: string,
  version: string,
  { before = '', options = '', owns = 'pruning(ConfigMap)' } = {},
) {
  return `
    import { ConfigMap, Secret, defineController, defineResource, pruning, z } from 'longshore';
    const Page = ${PAGE};
    ${before}
    export default defineController({
      name: '${name}', for: Page, owns: [${owns}], ${options}
      async reconcile({ metadata, spec }, ctx) {
        await ctx.apply(ConfigMap.of({ metadata: { name: metadata.name + '-${name}' }, data: { text: '${version} ' + spec.text } }));
      },
    });`;
}

let rig: FleetRig;
let app: Installation;
let image: string;
let watcher: CliProcess, worker: CliProcess, gateway: CliProcess;
let api: ReturnType<ApiProbe['as']>;
const clusters = () => [rig, rig.members[0]];

const start = (role: string, env = {}) =>
  app.spawn([role, '--functions', image], { LONGSHORE_API_TOKEN: ADMIN_TOKEN, ...env });
const put = (text: string) =>
  Promise.all(
    clusters().map(({ admin }) =>
      admin.apply(Page.of({ metadata: { name: 'a', namespace: 'default' }, spec: { text } })),
    ),
  );
const texts = (name = 'site') =>
  Promise.all(
    clusters().map(async ({ admin }) => (await admin.get(ConfigMap, `default/a-${name}`))?.data.text),
  );
const stored = (name = 'site') => rig.admin.get(DeployedFunction, `${SYSTEM_NAMESPACE}/${name}`);
const versions = async (name = 'site') =>
  (await stored(name)).status?.versions.map(({ role, state, clusters }: any) =>
    [role, state, ...clusters].join(' '),
  );
const ready = async (name = 'site') => {
  const { status, metadata } = await stored(name);
  return status?.observedGeneration === metadata.generation ? status.conditions[0] : undefined;
};
const series = async (child: CliProcess, pattern: RegExp) => {
  const response = await child.fetch('/metrics', { headers: { authorization: `Bearer ${ADMIN_TOKEN}` } });
  return (await response.text()).split('\n').filter((line) => pattern.test(line));
};

async function upload(source: string, name = 'site') {
  const version = deployedFrom(name, source, { installation: app.name });
  await rig.admin.apply(version.configMap);
  return version;
}

let v1: Awaited<ReturnType<typeof upload>>, v2: typeof v1;
const specify = (spec: object) => rig.admin.apply(v1.withSpec(spec));

beforeAll(async () => {
  rig = await startFleetRig();
  await rig.admin.apply(DeployedFunction.crd());
  const enable = 'function/*:longshore.dev/source=kubeconfig;function/site:longshore.dev/tenant';
  app = await rig.install(needs, { fleet: { hub: true, allowedServers: '127.0.0.1', enable } });
  const identity = {
    systemNamespace: SYSTEM_NAMESPACE,
    serviceAccount: app.name,
    hub: { sources: ['longshore'] },
  };
  for (const object of rbacOf(needs, { ...identity, deployedFunctions: true })) await rig.admin.apply(object);
  await rig.register(rig.members[0], {
    tenant: 'shop',
    name: 'east',
    labels: { env: 'staging' },
    definitions: needs,
  });
  image = join(rig.plane.directory, 'image.mjs');
  await writeFile(image, copier('image', 'i', { owns: 'ConfigMap', options: 'standardStatus: false,' }));
  const served = {
    LONGSHORE_WEBHOOK_URL: `https://127.0.0.1:${await freePort()}`,
    LONGSHORE_MEMBER_WEBHOOK_URL: `https://127.0.0.1:${await freePort()}`,
    LONGSHORE_TRIGGER_LISTEN: '127.0.0.1:0',
    TRIGGER_SECRET: 'secret',
  };
  [watcher, worker, gateway] = [start('watch'), start('work'), start('serve', served)];
  await put('one');
  await until(async () => expect(await texts('image')).toEqual(['i one', 'i one']));
  await gateway.ready();
  api = (await ApiProbe.open(gateway.logs.find(({ msg }) => msg === 'Listening')!.url)).as(ADMIN_TOKEN);
});
afterAll(() => rig?.stop());

test('running processes take up a function, and disturb no other', async () => {
  const others = () => series(watcher, /^longshore_(relists_total.*"Page"|resyncs_total.*"image")/);
  const pageWatches = async () =>
    (await app.requests()).filter(({ resource, verb }) => resource === 'pages' && verb === 'watch');
  const before = [await others(), await pageWatches()];
  v1 = await upload(copier('site', 'v1', { options: 'finalize() {},' }));
  await specify({ current: v1.digest });
  await expect.poll(texts).toEqual(['v1 one', 'v1 one']);
  await expect.poll(versions).toEqual([`current Running ${SYSTEM_NAMESPACE}/hub shop/east`]);
  expect(await ready()).toMatchObject({ type: 'Ready', status: 'True' });
  await put('two');
  await expect.poll(texts).toEqual(['v1 two', 'v1 two']);
  await expect.poll(() => texts('image')).toEqual(['i two', 'i two']);
  expect([await others(), await pageWatches()]).toEqual(before);
  expect(
    (await (await watcher.fetch('/due?controllers=image&deployed=true')).json()).controllers,
  ).toContainEqual(expect.objectContaining({ controller: 'site' }));
});

test('a candidate observes beside the current version, and then runs where its selector says', async () => {
  const observed = async () => (await api('GET /functions/observed?function=site')).body;
  const same = await upload(copier('site', 'v1', { options: 'finalize() {},', before: 'Math.random();' }));
  await specify({ current: v1.digest, candidate: { digest: same.digest, mode: 'observe' } });
  await expect.poll(observed).toMatchObject({ items: [], incomplete: null });
  await put('three');
  await expect.poll(texts).toEqual(['v1 three', 'v1 three']);
  await expect.poll(observed).toMatchObject({ items: [], incomplete: null });

  v2 = await upload(copier('site', 'v2', { options: 'finalize() {},' }));
  const candidate = { digest: v2.digest, clusters: { matchLabels: { env: 'staging' } } };
  await specify({ current: v1.digest, candidate: { ...candidate, mode: 'observe' } });
  const writes = [{ action: 'update', kind: 'ConfigMap', name: 'a-site', fields: ['data.text'] }];
  await expect
    .poll(observed)
    .toMatchObject({ items: [{ cluster: 'east', writes }], total: 1, incomplete: null });
  expect((await api('GET /clusters/shop/east/observed')).body.items).toMatchObject([{ writes }]);
  await expect.poll(versions).toContain('candidate Observing shop/east');
  expect(await texts()).toEqual(['v1 three', 'v1 three']);

  await specify({ current: v1.digest, candidate: { ...candidate, mode: 'active' } });
  await expect.poll(texts).toEqual(['v1 three', 'v2 three']);
  await expect
    .poll(versions)
    .toEqual([`current Running ${SYSTEM_NAMESPACE}/hub`, 'candidate Running shop/east']);
  await expect
    .poll(async () => (await api('GET /functions?tenant=shop')).body.items[0].versions)
    .toMatchObject([
      { role: 'current', count: 0 },
      { role: 'candidate', clusters: ['shop/east'], controllers: ['site'] },
    ]);
});

test('a worker that hears of a version late ends up running every key with it', async () => {
  worker.signal('SIGSTOP');
  await specify({ current: v2.digest, history: [v1.digest] });
  await expect.poll(versions).toEqual([`current Running ${SYSTEM_NAMESPACE}/hub shop/east`]);
  await put('four');
  worker.signal('SIGCONT');
  await expect.poll(texts).toEqual(['v2 four', 'v2 four']);
});

test('the first status of a version waits for a worker that cannot load it', async () => {
  const before = "if (process.argv.includes('work')) throw new Error('not here');";
  const { digest } = await upload(copier('site', 'picky', { before }));
  worker.signal('SIGSTOP');
  await specify({ current: v2.digest, candidate: { digest, mode: 'observe' } });
  await delay(2500);
  const early = await ready();
  worker.signal('SIGCONT');
  expect(early).toBeUndefined();
  await expect.poll(ready).toBeDefined();
  expect((await ready()).message).toMatch(/in a worker, .*not here/);
});

test('the last good version goes on, in processes that start later too', async () => {
  const bad = await upload(copier('site', 'bad', { before: 'throw new Error("no such setting");' }));
  await specify({ current: bad.digest, history: [v2.digest, v1.digest] });
  await expect.poll(ready).toMatchObject({
    status: 'False',
    reason: 'LoadFailed',
    message: expect.stringContaining('no such setting'),
  });
  await expect
    .poll(async () => (await api('GET /clusters/shop/east')).body)
    .toMatchObject({
      health: 'degraded',
      problem: expect.stringContaining('function site cannot be loaded'),
    });
  await expect
    .poll(() => series(watcher, /^longshore_function_problem/))
    .toEqual(['longshore_function_problem{function="site",reason="LoadFailed"} 1']);

  const { resourceVersion } = (await stored()).metadata;
  expect(await Promise.all([watcher.stop(), worker.stop()])).toEqual([0, 0]);
  await put('five');
  watcher = start('watch');
  const due = async () => (await (await watcher.fetch('/due?deployed=true')).json()).due;
  await expect.poll(due).toBe(2);
  expect(await app.spawn(['work', '--drain', '--functions', image]).exited).toBe(0);
  expect(await texts()).toEqual(['v2 five', 'v2 five']);
  worker = start('work');
  await worker.ready();
  expect(await series(watcher, /^longshore_relists_total/)).toEqual([]);
  await delay(2500);
  expect((await stored()).metadata.resourceVersion).toBe(resourceVersion);
  await specify({ current: v2.digest });
});

test('the status names what a function lacks or clashes with, and --enable binds it', async () => {
  const absent = `const Absent = defineResource({ group: 'deployed.test', version: 'v1', kind: 'Absent', spec: z.object({}) });`;
  const greedy = await upload(
    copier('greedy', 'g', { before: absent, options: 'reads: [Absent],' }),
    'greedy',
  );
  await rig.admin.apply(greedy.function);
  const hub = [`${SYSTEM_NAMESPACE}/hub`];
  await expect
    .poll(async () => (await stored('greedy')).status?.problems)
    .toMatchObject([
      { reason: 'MissingCrd', message: 'Absent (deployed.test/v1)', clusters: hub },
      {
        reason: 'MissingPermission',
        message: 'get, list, watch absents.deployed.test cluster-wide',
        clusters: hub,
      },
    ]);
  expect(await versions('greedy')).toEqual([`current Running ${hub[0]}`]);

  const thief = await upload(copier('greedy', 'stolen'));
  await specify({ current: thief.digest, history: [v2.digest] });
  await expect
    .poll(async () => (await ready())?.message)
    .toContain('the function greedy has a controller named "greedy" already');
  await specify({ current: `sha256:${'0'.repeat(64)}` });
  await expect.poll(async () => (await ready())?.message).toContain('is missing');
  await put('six');
  await expect.poll(texts).toEqual(['v2 six', 'v2 six']);
  await rig.admin.delete(DeployedFunction, `${SYSTEM_NAMESPACE}/greedy`);
});

test('gateways serve its webhooks and triggers, and the processes its metrics', async () => {
  const guard = (word: string) => `
    import { defineAdmission, defineController, defineCounter, defineGauge, defineResource, onRequest, z } from 'longshore';
    const Page = ${PAGE};
    const calls = defineCounter({ name: 'guard_calls_total', help: 'Calls' });
    const pages = defineGauge({ name: 'guard_pages', help: 'Pages', for: Page, samples: () => [{ value: ${word.length} }] });
    export default [
      defineAdmission({ name: '${word}', for: Page, validate: ({ spec }) => (spec.text === 'rude' ? [{ message: '${word}' }] : []) }),
      defineController({
        name: 'guard', reads: [Page], metrics: [calls, pages],
        triggers: [onRequest('call', { secret: { env: 'TRIGGER_SECRET' }, map: () => [{ name: 'call' }] })],
        reconcile: (_key, ctx) => ctx.record(calls, 1),
      }),
    ];`;
  const rude = Page.of({ metadata: { name: 'rude' }, spec: { text: 'rude' } });
  const path = '/apis/deployed.test/v1/namespaces/default/pages?dryRun=All';
  const verdicts = () =>
    Promise.all(
      clusters().map(({ admin }) =>
        admin.request('POST', path, rude).then(
          () => 'stored',
          ({ message }) => /never|nope/.exec(message)?.[0] ?? message,
        ),
      ),
    );
  for (const [i, word] of ['nope', 'never'].entries()) {
    await rig.admin.apply((await upload(guard(word), 'guard')).function);
    // --enable keeps it out of the tenant's cluster.
    await expect.poll(verdicts).toEqual([word, 'stored']);
    await expect
      .poll(() => series(watcher, /^guard_pages/))
      .toEqual([`guard_pages{cluster="hub",controller="guard"} ${word.length}`]);
    const { url } = gateway.logs.find(({ msg }) => msg === 'Serving triggers')!;
    const headers = { 'x-hub-signature-256': createHmac('sha256', 'secret').update('').digest('hex') };
    expect((await fetch(`${url}/triggers/guard/call`, { method: 'POST', headers })).status).toBe(202);
    await expect
      .poll(() => series(worker, /^guard_calls/))
      .toEqual([`guard_calls_total{cluster="hub",controller="guard"} ${i + 1}`]);
  }
  await rig.admin.delete(DeployedFunction, `${SYSTEM_NAMESPACE}/guard`);
  await expect.poll(verdicts).toEqual(['stored', 'stored']);

  const candidate = {
    digest: (await upload(guard('nope'))).digest,
    mode: 'active',
    clusters: { matchLabels: { env: 'staging' } },
  };
  await specify({ current: v2.digest, candidate });
  await expect.poll(verdicts).toEqual(['stored', 'nope']);
  await specify({ current: v2.digest });
  await expect.poll(verdicts).toEqual(['stored', 'stored']);
});

test('a function that is removed stops, and deletes nothing', async () => {
  await rig.admin.delete(DeployedFunction, `${SYSTEM_NAMESPACE}/site`);
  await expect
    .poll(async () => (await api('GET /workers')).body.items.map((each: any) => each.controllers))
    .toEqual([['image']]);
  await put('seven');
  await expect.poll(() => texts('image')).toEqual(['i seven', 'i seven']);
  expect(await texts()).toEqual(['v2 six', 'v2 six']);
  expect([watcher, worker, gateway].map(({ running }) => running)).toEqual([true, true, true]);
});
