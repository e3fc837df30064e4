import { ConfigMap, generationChanged, TerminalError } from 'longshore';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { type Harness, startHarness } from '../../support/harness.ts';
import { aborted, gate, publish, Site, sitesIn } from '../../support/sites.ts';

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterAll(() => harness.stop());

describe.concurrent('a controller', () => {
  test('creates its child, reports status, repairs drift and then falls silent', async ({ expect }) => {
    const { app, put, site, child, text, namespace } = await sitesIn(harness);
    await put('before', 'old');
    await app.start();
    await put('after', 'fresh');
    await expect
      .poll(() => site('after').then(({ status }) => status))
      .toMatchObject({
        size: 5,
        observedGeneration: 1,
        conditions: [{ type: 'Ready', status: 'True', reason: 'Reconciled', observedGeneration: 1 }],
      });
    expect(await text('before')).toBe('old');
    expect((await child('after')).metadata.ownerReferences).toMatchObject([
      { kind: 'Site', uid: (await site('after')).metadata.uid, controller: true },
    ]);

    await harness.admin.patch(ConfigMap, `${namespace}/after`, { data: { text: 'defaced' } });
    await expect.poll(() => text('after')).toBe('fresh');
    await harness.admin.delete(ConfigMap, `${namespace}/before`);
    await expect.poll(() => text('before')).toBe('old');
    await app.settled();

    const requests = (await app.requests()).length;
    const done = await app.metric('longshore_reconciles_total');
    await harness.admin.patch(Site, `${namespace}/after`, { metadata: { labels: { touched: 'yes' } } });
    await expect.poll(() => app.metric('longshore_reconciles_total')).toBe(done + 1);
    expect(await app.requests()).toHaveLength(requests);
    expect((await app.requests()).filter(({ verb, resource }) => verb === 'get' && resource)).toEqual([]);
  });

  test.for([
    ['child is changed back', (key) => harness.admin.patch(ConfigMap, key, { data: { text: 'theirs' } })],
    ['child is deleted', (key) => harness.admin.delete(ConfigMap, key)],
    ['status is changed back', (key) => harness.admin.patch(Site, key, { status: { size: 0 } }, 'status')],
  ] as const)('backs off and says so while its %s again and again', async ([what, undo], { expect }) => {
    const { app, put, text, condition, events, namespace } = await sitesIn(harness);
    await put('a', 'ours');
    await app.start();
    const fight = () => undo(`${namespace}/a`).then(events, events);
    const message = expect.stringMatching(`keeps undoing the changes to .* ${namespace}/a`);
    await expect.poll(fight, { interval: 10 }).toMatchObject([{ reason: 'Contested', message }]);
    if (what.startsWith('child')) {
      const state = () => fight().then(() => condition('a'));
      await expect.poll(state).toMatchObject({ status: 'False', reason: 'Contested' });
    }
    await expect.poll(() => text('a')).toBe('ours');
    await expect.poll(() => condition('a')).toMatchObject({ status: 'True' });
  });

  test('is not slowed by an object that really changes often', async ({ expect }) => {
    // Each run sends the same patch, and each second one the same apply.
    async function reconcile(site, ctx) {
      await ctx.patch(site, { metadata: { annotations: { request: null } } });
      return publish(site, ctx);
    }
    const { app, put, site, text, namespace } = await sitesIn(harness, { reconcile, writes: [Site] });
    await put('a');
    await app.start();
    for (let i = 0; i < 20; i++) {
      const metadata = { annotations: { request: 'true' } };
      await harness.admin.patch(Site, `${namespace}/a`, { metadata, spec: { text: `${i % 2}` } });
      const state = async () => [await text('a'), (await site('a')).metadata.annotations?.request];
      await expect.poll(state, { interval: 5 }).toEqual([`${i % 2}`, undefined]);
    }
    expect(app.logs.filter(({ msg }) => msg.includes('keeps undoing'))).toEqual([]);
  });

  test('is not run again by its own status write, but is by that of another', async ({ expect }) => {
    let note = 0;
    const reconcile = () => ({ status: { note: String(++note) } });
    const { app, put, site, runs, namespace } = await sitesIn(harness, { reconcile });
    await app.start();
    await put('a');
    await expect.poll(() => app.metric('longshore_watch_events_total', { kind: 'Site' })).toBe(2);
    await app.settled();
    expect(runs).toHaveLength(1);

    await harness.admin.patch(Site, `${namespace}/a`, { status: { note: 'theirs' } }, 'status');
    await expect.poll(() => site('a').then(({ status }) => status.note)).toBe('2');
    await app.settled();
    expect(runs).toHaveLength(2);
  });

  test('shows progress during a run, builds on it, and is not run again by it', async ({ expect }) => {
    const finish = gate();
    async function reconcile(_, ctx) {
      const conditions = [{ type: 'Reconciling', status: true, reason: 'Copying' }];
      await ctx.setStatus({ status: { note: 'begun' }, conditions });
      await finish.opened;
      return { status: { size: 1 } };
    }
    const options = { reconcile, finalize() {}, finalizer: 'finalizer.site.example.com' };
    const { app, put, site, runs } = await sitesIn(harness, options);
    await app.start();
    await put('a');
    await expect
      .poll(() => site('a'))
      .toMatchObject({
        metadata: { finalizers: ['finalizer.site.example.com'] },
        status: { note: 'begun', conditions: [{ type: 'Reconciling' }] },
      });
    finish.open();
    await expect
      .poll(() => site('a').then(({ status }) => status))
      .toMatchObject({ note: 'begun', size: 1, conditions: [{ type: 'Ready', status: 'True' }] });
    await app.settled();
    expect(runs).toHaveLength(1);
  });

  test('does not claim a generation by a note, and sends no progress that outlives its run', async ({
    expect,
  }) => {
    let early, late: Promise<unknown> | undefined;
    async function reconcile(_, ctx) {
      await ctx.setStatus({ status: { note: 'begun' } });
      early = (await site('a')).status;
      late = ctx.setStatus({ status: { note: 'late' } }).catch((error) => error);
      throw new TerminalError('No');
    }
    const { app, put, site } = await sitesIn(harness, { reconcile });
    await app.start();
    await put('a');
    await expect.poll(() => site('a')).toMatchObject({ status: { observedGeneration: 1 } });
    expect(early).toEqual({ note: 'begun' });
    expect(await late).toBeInstanceOf(Error);
    expect((await site('a')).status.note).toBe('begun');
  });

  test('is not run again by the child that it applied, unless it also read that kind', async ({ expect }) => {
    async function reconcile(site, ctx) {
      const existed = site.spec.text === 'reads' && (await ctx.get(ConfigMap, site.metadata.name));
      await publish(site, ctx);
      return { status: { note: existed ? 'seen' : 'unseen' } };
    }
    const { app, put, site, runsOf } = await sitesIn(harness, { reconcile, finalize() {} });
    await app.start();
    await Promise.all([put('blind'), put('reader', 'reads')]);
    await expect.poll(() => site('reader').then(({ status }) => status?.note)).toBe('seen');
    await expect.poll(() => app.metric('longshore_watch_events_total', { kind: 'ConfigMap' })).toBe(2);
    await app.settled();
    expect([runsOf('blind'), runsOf('reader')]).toEqual([1, 2]);
  });

  test('coalesces the changes made during a run into one more run, of the last', async ({ expect }) => {
    const held = gate();
    const reconcile = () => held.opened;
    const { app, put, runs, condition } = await sitesIn(harness, { reconcile });
    await Promise.all([app.start(), app.startPool()]);
    await put('a', '0');
    await expect.poll(() => runs).toHaveLength(1);
    for (let i = 1; i <= 20; i++) await put('a', String(i));
    await expect.poll(() => app.metric('longshore_watch_events_total', { kind: 'Site' })).toBe(21);
    expect(runs).toHaveLength(1);
    held.open();
    await expect.poll(() => condition('a')).toMatchObject({ observedGeneration: 21 });
    await app.settled();
    expect(runs.map(({ text }) => text)).toEqual(['0', '20']);
  });

  test('skips the updates that its predicate rejects', async ({ expect }) => {
    const { app, put, runs, namespace } = await sitesIn(harness, { when: generationChanged, reconcile() {} });
    await app.start();
    await put('a', 'one');
    await expect.poll(() => runs).toHaveLength(1);
    await harness.admin.patch(Site, `${namespace}/a`, { metadata: { labels: { ignored: 'yes' } } });
    await expect.poll(() => app.metric('longshore_watch_events_total', { kind: 'Site' })).toBe(3);
    await app.settled();
    expect(runs).toHaveLength(1);
    await put('a', 'two');
    await expect.poll(() => runs).toHaveLength(2);
  });

  test('runs again after requeueAfter, or sooner on a change', async ({ expect }) => {
    const reconcile = ({ spec }) => ({ requeueAfter: Number(spec.text) });
    const { app, put, runsOf } = await sitesIn(harness, { reconcile });
    await app.start();
    await put('slow', '3600000');
    await put('quick', '50');
    await expect.poll(() => runsOf('quick')).toBeGreaterThan(3);
    expect(runsOf('slow')).toBe(1);
    await put('slow', '7200000');
    await expect.poll(() => runsOf('slow')).toBe(2);
    await put('quick', '3600000');
  });

  test('retries an error until it passes, and shows it meanwhile', async ({ expect }) => {
    let broken = true;
    const reconcile = (site, ctx) => (broken ? Promise.reject(new Error('out of luck')) : publish(site, ctx));
    const { app, put, runs, condition, events } = await sitesIn(harness, { reconcile });
    await app.start();
    await put('a');
    await expect.poll(() => runs.length).toBeGreaterThan(3);
    expect(await condition('a')).toMatchObject({
      status: 'False',
      reason: 'ReconcileFailed',
      message: 'out of luck',
    });
    expect(await events()).toMatchObject([
      { type: 'Warning', message: 'out of luck', involvedObject: { name: 'a' } },
    ]);
    broken = false;
    await expect.poll(() => condition('a')).toMatchObject({ status: 'True' });
  });

  test('has its backoff cut short by a change, also one made during the failing run', async ({ expect }) => {
    const held = gate();
    async function reconcile(site, ctx) {
      if (site.spec.text === 'held') await held.opened;
      if (site.spec.text !== 'good') throw new Error('bad');
      return publish(site, ctx);
    }
    const backoff = { initial: 3_600_000, max: 3_600_000 };
    const { app, put, text, runsOf, condition } = await sitesIn(harness, { reconcile, backoff });
    await app.start();
    await put('resting', 'bad');
    await expect.poll(() => condition('resting')).toMatchObject({ status: 'False' });
    await app.settled();
    await put('resting', 'good');
    await expect.poll(() => text('resting')).toBe('good');

    await put('running', 'held');
    await expect.poll(() => runsOf('running')).toBe(1);
    await put('running', 'good');
    held.open();
    await expect.poll(() => text('running')).toBe('good');
  });

  test('stalls on a terminal error until the object changes', async ({ expect }) => {
    function reconcile({ spec }) {
      if (spec.text === 'bad') throw new TerminalError('never', { reason: 'Hopeless' });
    }
    const { app, put, runs, condition } = await sitesIn(harness, {
      reconcile,
      backoff: { initial: 1, max: 1 },
    });
    await app.start();
    await put('a', 'bad');
    await expect.poll(() => condition('a', 'Stalled')).toMatchObject({ status: 'True', reason: 'Hopeless' });
    await app.settled();
    expect(runs).toHaveLength(1);
    await put('a', 'good');
    await expect.poll(() => condition('a')).toMatchObject({ status: 'True' });
    expect(await condition('a', 'Stalled')).toBeUndefined();
  });

  test('is aborted at its timeout, and can write nothing afterwards', async ({ expect }) => {
    const late: unknown[] = [];
    async function reconcile(site, ctx) {
      await aborted(ctx.signal);
      late.push(await publish(site, ctx).catch((error) => error.message));
    }
    const backoff = { initial: 3_600_000, max: 3_600_000 };
    const { app, put, child, condition } = await sitesIn(harness, { reconcile, timeout: 100, backoff });
    await app.start();
    await put('a');
    await expect
      .poll(() => condition('a'))
      .toMatchObject({ status: 'False', message: 'timed out after 0.1 s' });
    expect(late).toEqual(['timed out after 0.1 s']);
    expect(await child('a')).toBeUndefined();
  });

  test('holds an object until finalize succeeds, also if it was deleted while Longshore was down', async ({
    expect,
  }) => {
    let attempts = 0;
    function finalize() {
      if (++attempts === 1) throw new Error('not yet');
      if (attempts === 2) return { requeueAfter: 10 };
    }
    const { app, put, site, text, runs, namespace } = await sitesIn(harness, { finalize });
    const { watcher, pool } = await app.start();
    await put('a', 'x');
    await expect.poll(() => text('a')).toBe('x');
    expect((await site('a')).metadata.finalizers).toEqual(['longshore.dev/site']);
    await app.settled();
    await Promise.all([watcher.stop(), pool.stop()]);

    const reconciles = runs.length;
    await harness.admin.delete(Site, `${namespace}/a`);
    await app.start();
    await expect.poll(() => site('a')).toBeUndefined();
    await app.settled();
    expect([attempts, runs.length]).toEqual([3, reconciles]);
  });

  test('records an Event once while it stays true, and survives a forbidden one', async ({ expect }) => {
    const reconcile = ({ spec }, ctx) => ctx.event({ reason: 'Seen', message: spec.text });
    const { app, put, runs, events, condition, namespace } = await sitesIn(harness, { reconcile });
    await app.start();
    await put('a', 'one');
    await expect.poll(events).toHaveLength(1);
    await harness.admin.patch(Site, `${namespace}/a`, { metadata: { labels: { again: 'yes' } } });
    await expect.poll(() => runs).toHaveLength(2);
    await app.settled();
    expect(await events()).toMatchObject([{ type: 'Normal', reason: 'Seen', source: { component: 'site' } }]);

    const role = app.rbac.find(({ kind }) => kind === 'Role');
    const rules = role.rules.filter(({ resources }) => !resources.includes('events'));
    await harness.admin.apply({ ...role, rules });
    for (const name of ['b', 'c']) await put(name, name);
    await expect.poll(() => condition('c')).toMatchObject({ status: 'True' });
    await app.settled();
    expect(
      app.logs.filter(({ level }) => level === 'warn' || level === 'error').map(({ msg }) => msg),
    ).toEqual([`no permission to create events in namespace ${namespace}`]);
  });
});
