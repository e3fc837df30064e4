// Each planted bug passes an ordinary test. The crash test must find it, and pass the mended controller.
import { randomBytes } from 'node:crypto';
import { createServer } from 'node:http';
import {
  allowing,
  ConfigMap,
  CoreV1Api,
  Deployment,
  defineController,
  defineResource,
  matching,
  metadataOnly,
  Namespace,
  onSchedule,
  Pod,
  pruning,
  Secret,
  Service,
  servicePermissions,
  SubjectAccessReview,
  TokenRequest,
  z,
} from 'longshore';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { CrashTestError, type Sandbox, startSandbox } from '../../../worker/testing/index.ts';
import { listen } from '../../support/kube-harness.ts';

const App = defineResource({
  group: 'test.longshore.dev',
  version: 'v1',
  kind: 'App',
  spec: z.object({ text: z.string() }),
  status: z.object({ seen: z.string(), runs: z.int32() }),
});

const isPage = { page: 'true' };
const Page = matching(ConfigMap, { selector: { matchLabels: isPage } });

let reconcile: (app: any, ctx: any) => any = () => {};
const followed: string[] = [];

const controllers = [
  defineController({
    name: 'app',
    for: App,
    owns: [pruning(Page), ConfigMap, Secret],
    readsLive: [Pod, Deployment],
    writesLive: [allowing(Deployment, 'scale'), allowing(Pod, 'evict'), SubjectAccessReview, TokenRequest],
    permissions: [
      { apiGroups: [''], resources: ['configmaps'], verbs: ['deletecollection'] },
      ...servicePermissions(),
    ],
    backoff: { initial: 600_000, max: 600_000 },
    reconcile: (app, ctx) => (app.metadata.name === 'fixture' ? {} : reconcile(app, ctx)),
  }),
  defineController({
    name: 'follower',
    for: metadataOnly(Namespace),
    reconcile: ({ metadata }) => void followed.push(metadata.name),
  }),
];

let sandbox: Sandbox;
beforeAll(async () => {
  sandbox = await startSandbox({ controllers });
});
afterAll(() => sandbox.stop());

const put =
  (text: string, name = 'a') =>
  () =>
    sandbox.apply(App.of({ metadata: { name, finalizers: ['example.org/keep'] }, spec: { text } }));
const remove = () => sandbox.delete(App, 'a');
const note = (name: string, data = {}) => ConfigMap.of({ metadata: { name }, data });
const job = (labels = {}) =>
  ConfigMap.of({ metadata: { generateName: 'job-', labels }, data: { at: new Date().toISOString() } });
const random = () => `hunter2-${randomBytes(8).toString('hex')}`;

async function findings(steps, options = {}) {
  // On a busy machine, the first `ctx.client` alone can use up a step's default time.
  const error = await sandbox.crashTest(steps, { timeout: 120_000, ...options }).catch((thrown) => thrown);
  if (!(error instanceof CrashTestError))
    throw new Error(`Nothing was found: ${error.stack ?? JSON.stringify(error)}`);
  for (const { message } of error.report.findings) expect(error.message).toContain(message);
  return error.report.findings.map(({ message }) => message);
}

it('finds a run that cannot be cut off, of which nothing more happens', async () => {
  const cloud = new Set<string>();
  reconcile = async (_, ctx) => {
    if (await ctx.get(ConfigMap, 'first')) return {};
    try {
      await ctx.lease({ name: 'only' }, () => {
        ctx.enqueue('follower', { name: 'default' });
        return Promise.all([ctx.apply(note('first')), ctx.apply(note('second'))]);
      });
    } finally {
      cloud.add('cleaned');
    }
    return { status: { seen: 'all' } };
  };
  function begin() {
    cloud.clear();
    followed.length = 0;
    return put('one')();
  }
  const outside = () => ({ cloud, followed });
  const [first, ...others] = await findings([begin], { faults: ['cut-off'], outside });
  expect(first.split('\n').map((line) => line.trim())).toEqual([
    'Cut off after step 1, app default/a: apply ConfigMap default/first',
    'Step 1 ends in another state:',
    'App default/a status.seen is missing, and should be "all"',
    'ConfigMap default/second is missing',
    'outside cloud[0] is missing, and should be "cleaned"',
    'outside followed[0] is missing, and should be "default"',
  ]);
  // The last of them has lost only its `ctx.enqueue`.
  expect(others).toHaveLength(2);
  expect(others[1]).toMatch(/patch the status of App default\/a\n.*\n  outside followed\[0\] is missing.*$/);
});

it('finds a refusal that is swallowed, and a child that is made twice after a lost answer', async () => {
  reconcile = async ({ status }, ctx) => {
    if (status?.seen) return {};
    await ctx.apply(note('optional')).catch(() => {});
    const { metadata } = await ctx.create(job());
    await ctx.setStatus({ status: { seen: metadata.name } });
    return {};
  };
  const found = await findings([put('one')], { faults: ['refused', 'lost-answer'] });
  expect(found).toEqual([
    expect.stringMatching(
      /^Refused .* apply ConfigMap default\/optional\n.*\n  ConfigMap default\/optional is missing$/,
    ),
    expect.stringMatching(
      /^Answer lost to .* create ConfigMap default\/job-\*\n.*default\/job-<generated 2> should not exist/s,
    ),
    expect.stringMatching(
      /^Refused .* the status of App default\/a \(write 1\)\n.*<generated 2> should not exist/s,
    ),
  ]);
});

it('finds a write to a Service that is made twice or whose refusal is ignored, and restores the Service', async () => {
  let users = new Set(['root']);
  const server = createServer(({ method }, response) => {
    if (method === 'POST') users.add(`user-${users.size}`);
    response.end(String(users.size));
  });
  const metadata = { name: 'db', labels: { app: 'db' } };
  await sandbox.apply(Service.of({ metadata, spec: { selector: metadata.labels, ports: [{ port: 80 }] } }));
  await sandbox.apply(Pod.of({ metadata, spec: { containers: [{ name: 'main', image: 'none' }] } }));
  await sandbox.runPod('db', { 80: await listen(server) });
  const options = {
    faults: ['refused', 'lost-answer'],
    outside: () => users,
    restoreOutside: (start) => (users = start),
  };

  reconcile = async ({ status }, ctx) => {
    if (!status?.seen) await ctx.service({ name: 'db', port: 80 }).request('POST', '/users?wait');
    return { status: { seen: 'all' } };
  };
  const atService = (await findings([put('one')], options)).filter((text) => text.includes('Service'));
  const write =
    'step 1, app default/a: POST /users of Service default/db\nStep 1 ends in another state:\n  outside ';
  expect(atService).toEqual([
    `Refused ${write}[1] is missing, and should be "user-1"`,
    `Answer lost to ${write}[2] is "user-2", and should not be set`,
  ]);
  expect(users).toEqual(new Set(['root']));
  await Promise.all([sandbox.delete(Service, 'db'), sandbox.delete(Pod, 'db')]);
  await expect.poll(() => sandbox.get(Pod, 'db')).toBeUndefined();
});

it('finds random values that have come apart, and shows no Secret', async () => {
  const cloud = new Map<string, string>();
  reconcile = async (_, ctx) => {
    if (await ctx.get(Secret, 'client')) return {};
    const [password, isRetry] = [random(), await ctx.get(Secret, 'server')];
    const stringData = { password, pin: isRetry ? '4711' : '0815' };
    if (isRetry) cloud.set('url', `${'x'.repeat(65)}:${password}@db`);
    else await ctx.apply(Secret.of({ metadata: { name: 'server' }, stringData }));
    await ctx.apply(Secret.of({ metadata: { name: 'client' }, stringData }));
    return {};
  };
  const begin = () => (cloud.clear(), put('one')());
  const [found, ...others] = await findings([begin], { faults: ['cut-off'], outside: () => cloud });
  expect(found).toContain(
    'Secret default/client data.password should equal Secret default/server data.password',
  );
  expect(found).toContain('Secret default/client data.pin is ***, not ***');
  expect(found).toContain('x:***@db", and should not be set');
  expect(found + others.join()).not.toMatch(/hunter|aHVudGVy|4711|0815/);
});

it('finds a controller that must see every change, and shares no result between replays', async () => {
  let computed = 0;
  reconcile = async ({ spec: { text } }, ctx) => {
    await ctx.share({ name: 'costly', ttl: 3_600_000 }, () => computed++);
    if (text === 'draft') await ctx.apply(note('page'));
    return { status: { seen: text } };
  };
  expect(await findings([put('draft'), put('final')], { faults: ['coalesced'] })).toEqual([
    'Steps 1 to 2 coalesced\nStep 2 ends in another state:\n  ConfigMap default/page is missing',
  ]);
  // Two undisturbed replays, the coalesced one, and one more to confirm the difference.
  expect(computed).toBe(4);
});

const roll = (ctx) => ctx.apply(note('dice', { roll: random() }));
const sweep = (ctx) =>
  ctx.client(CoreV1Api).deleteCollectionNamespacedConfigMap({ namespace: 'default', labelSelector: 'old' });
const ROLL = 'apply ConfigMap default/dice';

it.each([
  ['by its own events', 'Undisturbed', ROLL, (ctx) => ctx.get(ConfigMap, 'dice').then(() => roll(ctx)), {}],
  [
    'by its timer, to no effect',
    'Undisturbed',
    'delete ConfigMap default/*',
    sweep,
    { requeueAfter: 3_600_000 },
  ],
  ['whenever it runs', 'Every key run again after each step', ROLL, roll, {}],
])('finds a controller that never stops writing, %s', async (_, title, text, write, result) => {
  reconcile = (_app, ctx) => write(ctx).then(() => result);
  expect(await findings([put('one')], { faults: ['rerun'], maxRuns: 4 })).toEqual([
    `${title}\nStep 1 never stops writing, after 4 runs of app default/a: ${text}`,
  ]);
});

it('passes a correct controller with every sort of write, and leaves the sandbox as it was', async () => {
  const labels = { app: 'a' };
  const template = { metadata: { labels }, spec: { containers: [{ name: 'web', image: 'web' }] } };
  async function converge({ spec: { text } }, ctx) {
    const resourceAttributes = { verb: 'get', resource: 'pods' };
    await ctx.create(SubjectAccessReview.of({ spec: { user: 'someone', resourceAttributes } }));
    await ctx.create(TokenRequest.of({ metadata: { name: 'default' }, spec: { audiences: [] } }));
    await ctx.apply(Page.of({ metadata: { name: text, labels: isPage } }));
    const secret =
      (await ctx.get(Secret, 'server')) ??
      (await ctx.create(Secret.of({ metadata: { name: 'server' }, stringData: { password: random() } })));
    const [known] = await ctx.list(ConfigMap, { selector: { matchLabels: labels } });
    const made = known ?? (await ctx.create(job(labels)));
    if (text === 'one') return;
    await ctx.patch(made, [{ op: 'add', path: '/data/password', value: atob(secret.data.password) }]);
    await ctx.scale(await ctx.get(Deployment, 'web'), 1);
    const pod = await ctx.get(Pod, 'old');
    if (pod) await ctx.evict(pod);
    if (await ctx.get(ConfigMap, 'old')) await sweep(ctx);
  }
  reconcile = (app, ctx) => converge(app, ctx).catch(() => ({ requeueAfter: 3_600_000 }));
  await put('kept', 'fixture')();
  await sandbox.apply(ConfigMap.of({ metadata: { name: 'old', labels: { old: 'true' } } }));
  await sandbox.apply(Pod.of({ metadata: { name: 'old' }, spec: template.spec }));
  const spec = { replicas: 0, selector: { matchLabels: labels }, template };
  await sandbox.apply(Deployment.of({ metadata: { name: 'web' }, spec }));
  await sandbox.settled();
  const everything = async () =>
    (
      await Promise.all(
        [App, ConfigMap, Secret, Pod, Namespace].map((kind) => sandbox.list(kind as typeof App)),
      )
    )
      .flat()
      .map((object) => ({ ...object, metadata: { ...object.metadata, resourceVersion: '' } }));
  const before = await everything();

  async function second() {
    await put('two')();
    await sandbox.delete(App, 'fixture');
    await sandbox.apply(Namespace.of({ metadata: { name: 'brief' } }));
  }
  const report = await sandbox.crashTest([put('one'), second], {
    faults: ['lost-answer', 'coalesced', 'rerun'],
  });
  // Seven writes of the second step and four of the first, with a status in each. No review or token counts.
  expect(report).toEqual({
    replays: { 'cut-off': 0, refused: 0, 'lost-answer': 11, coalesced: 1, rerun: 1 },
    skipped: [],
    varying: ['Secret default/server data.password', 'ConfigMap default/job-<generated 1> data.password'],
    findings: [],
  });
  expect(await everything()).toEqual(before);
  expect(await sandbox.failures()).toEqual([]);
  await expect(sandbox.fireTimers()).rejects.toThrow('No timer is pending');
});

it('disturbs the writes of a scheduled job', async () => {
  const job = defineController({
    name: 'snapshot',
    triggers: [onSchedule('@daily', { map: () => [{ namespace: 'default', name: 'copy' }] })],
    writes: [ConfigMap],
    async reconcile({ name }, ctx) {
      if (!(await ctx.get(ConfigMap, name))) await ctx.create(note(name));
    },
  });
  const own = await startSandbox({ controllers: [job] });
  try {
    const { replays } = await own.crashTest([() => own.apply(note('settings'))], { faults: ['cut-off'] });
    expect(replays['cut-off']).toBe(1);
  } finally {
    await own.stop();
  }
});

it('does not pass when it has injected nothing, or the scenario fails by itself', async () => {
  reconcile = () => {};
  await expect(sandbox.crashTest([() => sandbox.apply(note('idle'))])).rejects.toThrow('nothing to disturb');
  await expect(
    sandbox.crashTest([put('one'), () => sandbox.get(App, 'a')], { faults: ['coalesced'] }),
  ).rejects.toThrow('No replay of this scenario had the fault coalesced\n  Steps 1 to 2 coalesced');
  expect(await findings([remove])).toEqual([
    expect.stringMatching(/^Undisturbed\nStep 1 throws: .*not found/),
  ]);
  reconcile = () => Promise.reject(new Error('broken'));
  expect(await findings([put('one')])).toEqual([
    expect.stringMatching(/needs allowRetries: app default\/a .*broken/),
  ]);
});

it.each([
  [[], {}, 'takes a list of steps'],
  [remove, {}, 'takes a list of steps'],
  [[remove], { faults: ['crash'] }, 'faults must be a list of cut-off, refused'],
  [[remove], { faults: [] }, 'faults must be a list of cut-off, refused'],
  [[remove], { fault: [] }, 'Did you mean "faults"?'],
])('refuses wrong arguments: %#', async (steps, options, message) => {
  await expect(sandbox.crashTest(steps as never, options as never)).rejects.toThrow(message);
});
