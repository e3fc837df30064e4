// Each planted bug passes an ordinary test. The crash test must find it, and pass the mended controller.
import { randomBytes } from 'node:crypto';
import { ConfigMap, Deployment, defineController, defineResource, Namespace, Secret, z } from 'longshore';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { CrashTestError, type Sandbox, startSandbox } from '../../../worker/testing/index.ts';

const App = defineResource({
  group: 'test.longshore.dev',
  version: 'v1',
  kind: 'App',
  spec: z.object({ text: z.string() }),
  status: z.object({ seen: z.string(), runs: z.int32() }),
});

let reconcile: (app: any, ctx: any) => any = () => {};
const followed: string[] = [];

const controllers = [
  defineController({
    name: 'app',
    for: App,
    owns: [ConfigMap, Secret, Deployment],
    backoff: { initial: 600_000, max: 600_000 },
    reconcile: (app, ctx) => (app.metadata.name === 'fixture' ? {} : reconcile(app, ctx)),
  }),
  defineController({
    name: 'follower',
    for: Namespace,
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
const random = () => `hunter2-${randomBytes(8).toString('hex')}`;

async function findings(...args: Parameters<Sandbox['crashTest']>) {
  const error = await sandbox.crashTest(...args).catch((thrown) => thrown);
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
  const outside = () => ({ cloud: [...cloud], followed });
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
    const { metadata } = await ctx.create(note(`job-${randomBytes(4).toString('hex')}`, { a: 'b' }));
    await ctx.setStatus({ status: { seen: metadata.name } });
    return {};
  };
  const found = await findings([put('one')], { faults: ['refused', 'lost-answer'] });
  expect(found).toEqual([
    expect.stringMatching(
      /^Refused .* apply ConfigMap default\/optional\n.*\n  ConfigMap default\/optional is missing$/,
    ),
    expect.stringMatching(
      /^Answer lost to step 1, app: create ConfigMap\n.*default\/<generated 2> should not exist/s,
    ),
    expect.stringMatching(
      /^Refused .* the status of App default\/a \(write 1\)\n.*<generated 2> should not exist/s,
    ),
  ]);
});

it('finds random values that have come apart, and shows no Secret', async () => {
  reconcile = async ({ status }, ctx) => {
    if (status?.seen) return {};
    const [password, isRetry] = [random(), await ctx.get(Secret, 'server')];
    const stringData = { password, pin: isRetry ? '4711' : '0815' };
    if (!isRetry) await ctx.apply(Secret.of({ metadata: { name: 'server' }, stringData }));
    await ctx.apply(Secret.of({ metadata: { name: 'client' }, stringData }));
    await ctx.apply(note('leak', isRetry ? { url: `${'x'.repeat(65)}:${password}@db` } : {}));
    return { status: { seen: 'all' } };
  };
  const [found, ...others] = await findings([put('one')], { faults: ['cut-off'] });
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

it.each([
  ['by its own events', 'Undisturbed', (ctx) => ctx.get(ConfigMap, 'dice'), {}],
  ['by its timer', 'Undisturbed', () => {}, { requeueAfter: 3_600_000 }],
  ['whenever it runs', 'Every key run again after each step', () => {}, {}],
])('finds a controller that never stops writing, %s', async (_, title, read, result) => {
  reconcile = async (_app, ctx) => {
    await read(ctx);
    await ctx.apply(note('dice', { roll: random() }));
    return result;
  };
  expect(await findings([put('one')], { faults: ['rerun'], maxRuns: 6 })).toEqual([
    `${title}\nStep 1 never stops writing, after 6 runs of app default/a: apply ConfigMap default/dice`,
  ]);
});

it('passes the mended controller, and leaves the sandbox as it was', async () => {
  const labels = { app: 'a' };
  reconcile = async ({ spec: { text } }, ctx) => {
    const secret =
      (await ctx.get(Secret, 'server')) ??
      (await ctx.create(Secret.of({ metadata: { name: 'server' }, stringData: { password: random() } })));
    await ctx.apply(Secret.of({ metadata: { name: 'client' }, data: secret.data }));
    const job = note(`job-${randomBytes(4).toString('hex')}`, { at: new Date().toISOString() });
    const [known] = await ctx.list(ConfigMap, { selector: { matchLabels: labels } });
    const { metadata } = known ?? (await ctx.create({ ...job, metadata: { ...job.metadata, labels } }));
    const template = { metadata: { labels }, spec: { containers: [{ name: 'web', image: text }] } };
    const web = Deployment.of({
      metadata: { name: 'web' },
      spec: { selector: { matchLabels: labels }, template },
    });
    const isDone = await ctx.apply(web).catch(() => false);
    return isDone ? { status: { seen: metadata.name } } : { requeueAfter: 3_600_000 };
  };
  await put('kept', 'fixture')();
  await sandbox.apply(note('doomed', { a: 'b' }));
  await sandbox.settled();
  const everything = async () =>
    (
      await Promise.all(
        [App, ConfigMap, Secret, Deployment, Namespace].map((kind) => sandbox.list(kind as typeof App)),
      )
    )
      .flat()
      .map((object) => ({ ...object, metadata: { ...object.metadata, resourceVersion: '' } }));
  const before = await everything();

  const report = await sandbox.crashTest([
    put('one'),
    async () => {
      await put('two')();
      await sandbox.delete(App, 'fixture');
      await sandbox.delete(ConfigMap, 'doomed');
      await sandbox.apply(Namespace.of({ metadata: { name: 'brief' } }));
    },
  ]);
  expect(report).toEqual({
    replays: { 'cut-off': 7, refused: 7, 'lost-answer': 7, coalesced: 1, rerun: 1 },
    skipped: [],
    varying: ['Secret default/server data.password', 'Secret default/client data.password'],
    findings: [],
  });
  expect(await everything()).toEqual(before);
  expect(await sandbox.failures()).toEqual([]);
  await expect(sandbox.fireTimers()).rejects.toThrow('No timer is pending');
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
  [[remove], { fault: [] }, 'Did you mean "faults"?'],
])('refuses wrong arguments: %#', async (steps, options, message) => {
  await expect(sandbox.crashTest(steps as never, options as never)).rejects.toThrow(message);
});
