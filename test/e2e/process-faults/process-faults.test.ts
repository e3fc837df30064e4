// Proves that no change is lost and no stale write is sent when a process is suspended, blocked or killed, and that a
// key which hangs or kills its worker does not hold up the others.
import { setTimeout as delay } from 'node:timers/promises';
import { ConfigMap } from 'longshore';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { BacklogReader } from '../../../worker/gateway/backlog.ts';
import { LOCK_MS } from '../../../worker/store/constants.ts';
import { compiled } from '../../support/compiled-functions.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import { gate, publish, Site, sitesIn } from '../../support/sites.ts';
import { until } from '../../support/until.ts';
import chores, { Chore } from './misbehaving.ts';

const FUNCTIONS = compiled('misbehaving');

let harness: Harness;
beforeAll(async () => {
  harness = await startHarness();
  // The API server's check of owner references learns late of a kind that is added after its first use, and until then
  // refuses that kind's children. So both kinds are installed before any test.
  await harness.install([Chore, Site]);
});
afterAll(() => harness.stop());

async function choresIn(namespace: string) {
  const app = await harness.install([chores], { namespaces: [namespace] });
  return {
    app,
    spawn: (role: string, env = {}) => app.spawn([role, '--functions', FUNCTIONS], env),
    put: (name: string, mode) =>
      harness.admin.apply(Chore.of({ metadata: { name, namespace }, spec: { mode } })),
    doneBy: async (name: string) =>
      Number((await harness.admin.get(ConfigMap, `${namespace}/${name}`))?.data.pid),
    creates: async () => (await app.writes()).filter(({ resource }) => resource === 'configmaps'),
  };
}

const said = (worker, text: string) => worker.logs.some(({ msg }) => msg.includes(text));

describe.concurrent('a worker', () => {
  test('that is suspended until its lock has expired sends no write when it wakes', async ({ expect }) => {
    const { app, spawn, put, doneBy, creates } = await choresIn('stopped');
    await app.startWatcher();
    const stale = spawn('work', { STALL: '1' });
    await put('a', 'wait');
    await expect.poll(() => said(stale, 'waiting')).toBe(true);
    stale.signal('SIGSTOP');
    stale.signal('SIGUSR2');
    await app.startPool();
    await expect.poll(() => doneBy('a')).toBe(process.pid);
    stale.signal('SIGCONT');
    await expect.poll(() => said(stale, 'reconcile interrupted')).toBe(true);
    expect(await creates()).toHaveLength(1);
    await app.stop();
  });

  test('whose event loop was blocked until its lock expired sends no write', async ({ expect }) => {
    const { app, spawn, put, doneBy, creates } = await choresIn('blocked');
    await app.startWatcher();
    const stale = spawn('work', { STALL: '1' });
    await put('a', 'block');
    await expect.poll(() => said(stale, 'began')).toBe(true);
    await app.startPool();
    await expect.poll(() => said(stale, 'reconcile interrupted')).toBe(true);
    await expect.poll(() => doneBy('a')).toBe(process.pid);
    expect(await creates()).toHaveLength(1);
    await app.stop();
  });

  test('keeps its lock through a long run and a short pause', async ({ expect }) => {
    const { app, spawn, put, doneBy } = await choresIn('patient');
    await app.startWatcher();
    const worker = spawn('work', { STALL: '1' });
    await put('a', 'wait');
    await expect.poll(() => said(worker, 'waiting')).toBe(true);
    await app.startPool();
    // These two waits are the fault itself.
    worker.signal('SIGSTOP');
    await delay(1000);
    worker.signal('SIGCONT');
    await delay(2 * LOCK_MS);
    worker.signal('SIGUSR2');
    await expect.poll(() => doneBy('a')).toBe(worker.pid);
    await app.stop();
  });

  test('that one object kills is replaced, and that key backs off while the rest proceed', async ({
    expect,
  }) => {
    const { app, spawn, put, doneBy } = await choresIn('deadly');
    await app.startWatcher();
    const bystanders = ['a', 'b', 'c', 'd'];
    await Promise.all([put('killer', 'kill'), ...bystanders.map((name) => put(name, 'fine'))]);
    const report = new BacklogReader(app.runtime);
    const lane = async () => (await report.read()).controllers[0];
    const die = async () => expect(await spawn('work').exited).toBe('SIGKILL');
    const failingAtBackoff = () =>
      until(async () => {
        const { delayed, failing } = await lane();
        expect(delayed).toBeGreaterThan(0);
        return failing;
      });
    for (let deaths = 0; deaths < 3; deaths++) await die();
    // A bystander may have died with the killer, or not have run yet. The next worker runs it during the killer's backoff.
    const areHeldUp = async () =>
      (await failingAtBackoff()) > 1 || (await Promise.all(bystanders.map(doneBy))).includes(NaN);
    for (let more = 0; more < 4 && (await areHeldUp()); more++) await die();
    expect(await failingAtBackoff()).toBe(1);
    expect(await Promise.all(bystanders.map(doneBy))).not.toContain(NaN);

    await put('killer', 'fine');
    await app.startPool();
    await expect.poll(() => doneBy('killer')).toBe(process.pid);
    await expect.poll(lane).toMatchObject({ failing: 0 });
    report.close();
    await app.stop();
  });
});

test('a key that hangs shows as failing and backs off, while the rest proceed', async ({ expect }) => {
  const hanging = gate();
  function reconcile(site, ctx) {
    if (site.spec.text !== 'hang') return publish(site, ctx);
    hanging.open();
    return new Promise(() => {});
  }
  const backoff = { initial: 3_600_000, max: 3_600_000 };
  const { app, put, text, condition, runsOf } = await sitesIn(harness, { reconcile, timeout: 3000, backoff });
  await app.start();
  await put('stuck', 'hang');
  await hanging.opened;
  await put('fine', 'served');
  await expect.poll(() => text('fine')).toBe('served');

  const report = new BacklogReader(app.runtime);
  await expect
    .poll(async () => (await report.read()).controllers[0])
    .toMatchObject({ failing: 1, delayed: 1, running: 0 });
  report.close();
  expect(await condition('stuck')).toMatchObject({ status: 'False', message: 'timed out after 3 s' });
  expect(runsOf('stuck')).toBe(1);
  await app.stop();
});

test('a killed watcher is replaced from its checkpoint', async ({ expect }) => {
  const { app, spawn, put, doneBy } = await choresIn('unwatched');
  const first = spawn('watch');
  await app.startPool();
  await app.settled();
  await first.stop('SIGKILL');
  await put('a', 'fine');
  await app.startWatcher();
  await expect.poll(() => doneBy('a')).toBe(process.pid);
  expect(await app.metric('longshore_relists_total')).toBe(0);
  await app.stop();
});
