import { existsSync, mkdtempSync, readFileSync, statSync, utimesSync } from 'node:fs';
import { getPriority, tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { localLeaseStore, RunResources } from '../../../worker/reconcile/run-resources.ts';
import { capturedLog } from '../../support/captured-log.ts';
import { survivorsOf } from '../../support/process-tree.ts';

function run() {
  const abort = new AbortController();
  const { signal } = abort;
  const controller: any = { name: 'c' };
  const resources = new RunResources({
    leaseStore: localLeaseStore(),
    controller,
    log: capturedLog([]),
    signal,
    waits: new Set(),
  });
  const end = () => (abort.abort(new Error('ended')), resources.close());
  onTestFinished(end);
  return { ctx: resources.methods(), end };
}

const survivors = (pids: string) =>
  survivorsOf(
    pids
      .trim()
      .split(/\s+/)
      .map((pid) => ({ pid: Number(pid), parent: 0, command: '' })),
  );

test('a directory is private and goes with the run, as does one that was abandoned long ago', async () => {
  const abandoned = mkdtempSync(join(tmpdir(), 'longshore-run-'));
  utimesSync(abandoned, 0, 0);
  // A process looks for abandoned directories once a minute, and another test may just have made it look.
  vi.resetModules();
  const { ctx, end } = run();
  const path = await ctx.tempDir();
  expect([statSync(path).mode & 0o777, existsSync(abandoned)]).toEqual([0o700, false]);
  await end();
  expect(existsSync(path)).toBe(false);
  await expect(ctx.tempDir()).rejects.toThrow('ended');
});

test('arguments stay text, and the environment is only what was given', async () => {
  const { ctx } = run();
  const args = ['$(echo no)', '; echo no', '*', '', '-n', 'é\n'];
  expect((await ctx.exec('printf', ['[%s]', ...args])).stdout).toBe(args.map((arg) => `[${arg}]`).join(''));
  const { stdout } = await ctx.exec('env', [], { env: { TOKEN: 'a b', UNSET: undefined } });
  const names = stdout
    .trim()
    .split('\n')
    .map((line) => line.split('=')[0]!);
  expect(names.filter((name) => !['PWD', 'SHLVL', '_'].includes(name)).sort()).toEqual(['PATH', 'TOKEN']);
});

test('an exit code, a fatal signal and the end of standard error are results', async () => {
  const { ctx } = run();
  const { status, stdout, stderr } = await ctx.exec('sh', ['-c', 'cat; echo out; seq 100000 >&2; exit 3']);
  expect([status, stdout, stderr.length, stderr.slice(-7)]).toEqual([3, 'out\n', 65_536, '100000\n']);
  expect((await ctx.exec('sh', ['-c', 'kill -9 $$'])).status).toBe('SIGKILL');
  const priority = await ctx.exec('nice', [], { lowPriority: true });
  expect(Number(priority.stdout)).toBe(Math.min(19, getPriority() + 15));
});

test('a missing program, a limit and a wrong option each say so, without a value', async () => {
  const { ctx } = run();
  await expect(ctx.exec('no-such-program')).rejects.toMatchObject({ reason: 'NotFound' });
  await expect(ctx.exec('true', [], { cwd: '/no/such' })).rejects.toThrow('is not a directory');
  await expect(ctx.exec('yes', [], { maxOutput: 1000 })).rejects.toMatchObject({ reason: 'OutputTooLarge' });
  await expect(ctx.exec('sleep', ['600'], { timeout: 50 })).rejects.toThrow('sleep timed out after 0.05 s');
  await expect(ctx.exec('true', [], { env: { KEY: 'secret\0' } })).rejects.toThrow(
    /^ctx.exec: env.KEY: must not contain a NUL$/,
  );
  await expect(ctx.exec('true', [], { shell: true } as any)).rejects.toThrow('shell');
});

test('an abort asks first and then kills, before the lease is freed', async () => {
  const { ctx, end } = run();
  const cwd = await ctx.tempDir();
  const script = `trap 'echo >asked' INT; sleep 600 & echo $$ $! >new; mv new pids; while :; do wait; done`;
  let [id, running] = ['', Promise.resolve<unknown>(undefined)];
  void ctx.lease({ name: 'lock' }, (lease) => {
    id = lease.id;
    running = ctx.exec('sh', ['-c', script], { cwd, stopSignal: 'SIGINT' }).catch(String);
    return new Promise(() => {});
  });
  await expect.poll(() => existsSync(join(cwd, 'pids'))).toBe(true);
  const pids = readFileSync(join(cwd, 'pids'), 'utf8');
  const ended = end();
  await expect.poll(() => existsSync(join(cwd, 'asked')), { interval: 5 }).toBe(true);
  expect(await ctx.isLeaseHeld(id)).toBe(true);
  await ended;
  expect([await running, await survivors(pids), await ctx.isLeaseHeld(id)]).toEqual([
    'Error: ended',
    [],
    false,
  ]);
});

test('what a program leaves behind is killed, in any process group', async () => {
  // Only /proc shows the other groups.
  const ownGroup = process.platform === 'linux' ? 'set -m;' : '';
  const { stdout } = await run().ctx.exec('bash', [
    '-c',
    `sleep 600 & echo $!; ${ownGroup} sleep 600 & echo $!`,
  ]);
  expect(stdout).toMatch(/^\d+\n\d+\n$/);
  expect(await survivors(stdout)).toEqual([]);
});

test('a program gets its input, and starts only once its process id is known', async () => {
  const { ctx } = run();
  const marker = join(await ctx.tempDir(), 'started');
  const script = ['-c', 'touch "$0"; echo $$; cat', marker];
  const refuse = () => Promise.reject(new Error('not now'));
  await expect(ctx.exec('sh', script, { beforeStart: refuse })).rejects.toThrow('not now');
  await expect(
    ctx.exec('sh', script, { beforeStart: () => new Promise(() => {}), timeout: 50 }),
  ).rejects.toThrow('timed out');
  expect(existsSync(marker)).toBe(false);

  let known = 0;
  const stdin = `\né${'x'.repeat(1e6)}`;
  const { stdout } = await ctx.exec('sh', script, { stdin, beforeStart: (pid) => void (known = pid) });
  expect(stdout === `${known}\n${stdin}`).toBe(true);
  expect((await ctx.exec('true', [], { stdin })).status).toBe(0);
});
