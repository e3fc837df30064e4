// Whether the process behind a backend lock still runs, shown with real processes and sockets.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { hostname } from 'node:os';
import { describe, expect, test } from 'vitest';
import { Claims } from '../../../functions/stack/pulumi/claims.ts';
import { Beacon, livenessOf } from '../../../functions/stack/pulumi/liveness.ts';

describe('a lock', () => {
  const lockOf = (pid: number, changes = {}) => ({
    id: 'a',
    host: hostname(),
    pid,
    time: new Date().toISOString(),
    ...changes,
  });

  test('is ours only by host, process and time, and gone only with all that the process started', async () => {
    const leader = spawn('sh', ['-c', 'exec 3<&0; (read _ <&3) & echo; exec sleep 60'], { detached: true });
    await once(leader.stdout, 'data');
    const pid = leader.pid!;
    const first = new Claims();
    await first.add(pid);
    await first.close();
    const claims = new Claims(first.text);

    expect(await claims.judge(lockOf(pid))).toBe('alive');
    const [before, after] = [-5e3, 7e5].map((ms) => ({ time: new Date(Date.now() + ms).toISOString() }));
    for (const changes of [{ host: 'other' }, { pid: pid + 1 }, before, after]) {
      expect(await claims.judge(lockOf(pid, changes))).toBe('foreign');
    }
    // Node would close the pipe that keeps the subshell alive.
    const input = leader.stdin;
    Object.assign(leader, { stdin: null });
    leader.kill('SIGKILL');
    await once(leader, 'exit');
    expect(await claims.judge(lockOf(pid))).toBe('alive');
    input.destroy();
    await expect.poll(() => claims.judge(lockOf(pid))).toBe('gone');
  });

  test('of another container is judged by its beacon, and of another pod not at all', async () => {
    const beacon = new Beacon();
    const identity = await beacon.describe(process.pid);
    expect(await livenessOf({ ...identity, startTicks: '1' })).toBe('gone');
    const inContainer = { ...identity, pidSpace: 'other' };
    expect(await livenessOf(inContainer)).toBe('alive');
    await beacon.close();
    expect(await livenessOf(inContainer)).toBe('gone');
    expect(await livenessOf({ ...inContainer, netSpace: 'other' })).toBe('unknown');
    expect(await livenessOf({ ...identity, pidSpace: '', netSpace: '' })).toBe('unknown');
  });

  test('is gone for every worker once its own saw the end, and claims stay short', async () => {
    const claims = new Claims('garbage,');
    (await claims.add(process.pid))();
    for (let more = 0; more < 20; more++) await claims.add(process.ppid);
    await claims.close();
    expect(claims.text!.length).toBeLessThan(1024);
    expect(await new Claims(claims.text).judge(lockOf(process.pid))).toBe('gone');
  });
});
