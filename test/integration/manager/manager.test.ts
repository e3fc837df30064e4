// `run`, `watch`, `work`, `plan` and the exported handler, as real processes on a real cluster.
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { afterAll, afterEach, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { startRedis } from '../../../infra/sandbox/redis.ts';
import type { CliProcess, Env } from '../../support/cli-process.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import note from '../../support/note-function.ts';
import { NOTE_FUNCTION, notesIn } from '../../support/notes.ts';
import { descendantsOf, isFrozen, survivorsOf } from '../../support/process-tree.ts';
import { startRestricted } from '../../support/redis-topologies.ts';

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterEach(() => harness.reset());
afterAll(() => harness.stop());

/** An installation that is confined to a new namespace. */
async function setUp(namespace: string, redis?: Env) {
  const app = await harness.install([note], { namespaces: [namespace], redis });
  app.env.LONGSHORE_FUNCTIONS = NOTE_FUNCTION;
  return { app, notes: notesIn(harness.admin, namespace) };
}

const messages = (child: CliProcess) => child.logs.map(({ msg }) => msg);
const due = async (child: CliProcess) => ((await (await child.fetch('/due')).json()) as any).due;

describe('run', () => {
  it('reconciles with a private Redis, replaces that when it dies, and leaves nothing behind', async () => {
    const { app, notes } = await setUp('private', {});
    await harness.admin.createNamespace('unwatched');
    const outside = notesIn(harness.admin, 'unwatched');
    await outside.write('a', 'ignored');
    const child = app.spawn(['run', '--cluster-name', 'lab'], { WATCH_NAMESPACE: ' private ,' });
    await notes.converge('a', 'first');

    const metrics = await (await child.fetch('/metrics')).text();
    expect(metrics).toMatch(/^longshore_api_requests_total\{cluster="lab",method="PATCH",code="201"\} 1$/m);
    expect(metrics).toMatch(/^longshore_queue_depth\{cluster="lab",controller="note",state="pending"\} \d/m);
    expect(metrics).toMatch(/^longshore_reconcile_seconds_count\{controller="note"\} [1-9]/m);
    expect(metrics).toMatch(/^process_resident_memory_bytes \d/m);
    // The period of the samples does not count as lag.
    await expect
      .poll(async () => (await child.fetch('/metrics')).text(), { interval: 600 })
      .toMatch(/^nodejs_eventloop_lag_max_seconds 0\.0\d/m);
    expect((await child.fetch('/other')).status).toBe(404);

    const redis = (await descendantsOf(child.pid)).find(({ command }) => /^\S*redis-server/.test(command))!;
    process.kill(redis.pid, 'SIGKILL');
    await notes.converge('a', 'second');

    const descendants = await descendantsOf(child.pid);
    expect(await child.stop()).toBe(0);
    await expect.poll(() => survivorsOf(descendants)).toEqual([]);
    expect(await outside.copyOf('a')).toBeUndefined();
    expect(child.stderr.split('\n').filter((line) => !line.startsWith('{'))).toEqual(['']);
  });

  it('waits for a Redis that is down, alive but not ready', async () => {
    const redis = await startRedis({ tcp: true });
    onTestFinished(() => redis.stop());
    await redis.kill();
    const { app, notes } = await setUp('waiting', { REDIS_URL: redis.url });
    const child = app.spawn(['run']);

    expect((await child.fetch('/healthz')).status).toBe(200);
    await expect.poll(() => child.unready()).toContain('Redis is unreachable');
    expect((await child.fetch('/due')).status).toBe(503);
    const metrics = await child.fetch('/metrics');
    expect(metrics.status).toBe(200);
    expect(await metrics.text()).not.toMatch(/^longshore_due_work/m);

    await redis.restart();
    await child.ready();
    await notes.converge('a', 'text');
    expect(messages(child).filter((message) => message.includes('unreachable'))).toHaveLength(1);

    await redis.kill();
    await expect.poll(() => child.unready()).toContain('Redis');
    expect(await child.stop()).toBe(0);
    expect(child.stderr).not.toContain(redis.password);
  });
});

describe('work', () => {
  it('outlives a stray rejection, and finishes its run although SIGINT arrives twice', async () => {
    const { app, notes } = await setUp('signals');
    app.spawn(['watch']);
    const worker = app.spawn(['work']);
    await notes.write('stray', 'text', { mishap: 'stray-rejection' });
    await expect.poll(() => worker.logs).toContainEqual(expect.objectContaining({ error: 'left behind' }));

    await notes.write('slow', 'finished', { wait: 2000 });
    await expect.poll(() => messages(worker)).toContain('Waiting');
    worker.signal('SIGINT');
    await expect.poll(() => messages(worker), { interval: 1 }).toContain('Stopping');
    worker.signal('SIGINT');
    await expect.poll(() => worker.unready()).toBe('stopping\n');
    expect(await worker.exited).toBe(0);
    expect(await notes.copyOf('slow')).toBe('finished');
  });

  it('hands a run back after the grace period, and quits at a later SIGINT', async () => {
    const { app, notes } = await setUp('grace');
    await app.startWatcher();
    await notes.write('endless', 'text', { wait: 600_000 });
    const first = app.spawn(['work', '--shutdown-grace=100ms']);
    await expect.poll(() => messages(first)).toContain('Waiting');
    expect(await first.stop()).toBe(0);

    const second = app.spawn(['work', '--shutdown-grace=1h']);
    await expect.poll(() => messages(second)).toContain('Waiting');
    await expect.poll(() => (second.signal('SIGINT'), second.running)).toBe(false);
    expect(await second.exited).toBe(130);
  });

  it('starts beside another on the default address, but not on a taken one that was asked for', async () => {
    const { app } = await setUp('ports');
    const workers = [1, 2].map(() => app.spawn(['work'], { LONGSHORE_LISTEN: undefined }));
    const hosts = await Promise.all(
      workers.map(async (worker) => new URL((await worker.fetch('/healthz')).url).host),
    );
    expect(new Set(hosts).size).toBe(2);
    for (const host of hosts) expect(host).toMatch(/^127\.0\.0\.1:/);

    const third = app.spawn(['work', '--listen', hosts[0]!]);
    expect(await third.exited).toBe(1);
    expect(third.stderr).toMatch(/^error: --listen \(LONGSHORE_LISTEN\) .*already in use/);
  });

  it('drains what /due reports, and stops at a deadline', async () => {
    const { app, notes } = await setUp('drain');
    for (const name of ['a', 'b', 'c']) await notes.write(name, name);
    const watcher = app.spawn(['watch']);
    await expect.poll(() => due(watcher)).toBe(3);

    const worker = app.spawn(['work', '--drain']);
    expect(await worker.exited).toBe(0);
    expect(JSON.parse(worker.stdout)).toMatchObject({ failed: 0, remaining: 0 });
    expect(await Promise.all(['a', 'b', 'c'].map(notes.copyOf))).toEqual(['a', 'b', 'c']);

    await notes.write('endless', 'text', { wait: 600_000 });
    await expect.poll(() => due(watcher)).toBeGreaterThan(0);
    const limited = app.spawn(['work', '--drain', '--deadline=3s']);
    expect(await limited.exited).toBe(0);
    expect(JSON.parse(limited.stdout).remaining).toBeGreaterThan(0);
  });
});

describe('the handler for function platforms', () => {
  it('holds no connection while frozen between calls, and nothing that keeps its process alive', async () => {
    const redis = await startRestricted();
    onTestFinished(() => redis.stop());
    const { app, notes } = await setUp('serverless', redis.env);
    await notes.write('a', 'first');
    const watcher = app.spawn(['watch'], { REDIS_URL: redis.env.REDIS_URL!.replace('tenant', 'default') });
    await expect.poll(() => due(watcher)).toBe(1);

    const script = fileURLToPath(new URL('../../support/call-handler.mjs', import.meta.url));
    const platform = promisify(execFile)(process.execPath, [script], { env: app.env });
    onTestFinished(() => void platform.child.kill('SIGKILL'));
    await expect.poll(() => isFrozen(platform.child.pid!)).toBe(true);
    expect(await notes.copyOf('a')).toBe('first');
    await expect.poll(() => redis.node.call('CLIENT', 'LIST')).not.toContain('user=tenant');

    await notes.write('a', 'second');
    await expect.poll(() => due(watcher)).toBe(1);
    platform.child.kill('SIGCONT');
    const results = JSON.parse((await platform).stdout);
    expect(results).toMatchObject([{ failed: 0 }, { failed: 0, remaining: 0 }]);
    expect(results[1].runs).toBeGreaterThan(0);
    expect(await notes.copyOf('a')).toBe('second');
  });

  it('takes controllers and settings from code, and refuses wrong ones', async () => {
    const { createHandler } = await import('../../../worker/manager/serverless.ts');
    const { app, notes } = await setUp('in-code');
    await app.startWatcher();
    const options = {
      controllers: [note],
      kubeconfig: app.kubeconfig,
      namespaces: ['in-code'],
      redis: harness.redis.url,
      redisPrefix: app.name,
      logLevel: 'error',
    };
    const handler = createHandler(options);
    await notes.write('a', 'text');
    await expect.poll(() => handler({ deadline: 10_000 }).then(() => notes.copyOf('a'))).toBe('text');

    await expect(handler({ deadline: Date.now() })).rejects.toThrow('milliseconds from now');
    expect(() => createHandler({ ...options, concurrency: 0 })).toThrow('--concurrency');
    expect(() => createHandler({ ...options, namespace: 'a' } as object)).toThrow('no option "namespace"');
    expect(() => createHandler({ ...options, controllers: [note, note] })).toThrow('"note" twice');
  });
});

describe('plan', () => {
  it('exits 1 with a diff, 0 once converged and 2 for a failure, without Redis or a write', async () => {
    const { app, notes } = await setUp('planned');
    async function plan(...args: string[]) {
      const child = app.spawn(['plan', ...args], { REDIS_URL: undefined });
      return { code: await child.exited, stdout: child.stdout };
    }
    await notes.write('a', 'first');
    const creation = await plan();
    expect(creation.stdout).toMatch(/^# create ConfigMap planned\/a \(note\)\n[^]*\n\+ {2}text: first\n/);
    expect(creation.stdout).toContain('Plan: 1 to create, 0 to update, 0 to delete.');
    expect(creation.code).toBe(1);
    expect((await app.writes()).filter(({ uri }) => !uri.includes('dryRun=All'))).toEqual([]);

    const { watcher, pool } = await app.start();
    await Promise.all([watcher.stop(), pool.stop()]);
    expect(await plan()).toEqual({ code: 0, stdout: 'No changes.\n' });

    await notes.write('a', 'second');
    await notes.write('b', 'text', { mishap: 'invalid' });
    const { code, stdout } = await plan('-o', 'json');
    expect(JSON.parse(stdout)).toMatchObject({
      changes: [
        { action: 'update', before: { data: { text: 'first' } }, after: { data: { text: 'second' } } },
      ],
      failures: [{ controller: 'note', key: 'planned/b', message: expect.stringContaining('invalid') }],
    });
    expect(code).toBe(2);
  });
});
