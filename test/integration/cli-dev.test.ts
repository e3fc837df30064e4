import { exec } from 'node:child_process';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, it, onTestFinished } from 'vitest';
import { CliProcess } from '../support/cli-process.ts';
import { NOTE_FUNCTION } from '../support/notes.ts';
import { descendantsOf, type ProcessEntry, survivorsOf } from '../support/process-tree.ts';

const USERS_KUBECONFIG = 'not a kubeconfig: reading it would fail';

/** Starts `longshore dev` with a home and a temporary directory of its own. */
function startDev(...args: string[]) {
  const root = mkdtempSync(join(tmpdir(), 'dev-'));
  const [HOME, TMPDIR] = [join(root, 'home'), join(root, 'tmp')];
  for (const directory of [HOME, TMPDIR]) mkdirSync(directory);
  const KUBECONFIG = join(HOME, 'config');
  writeFileSync(KUBECONFIG, USERS_KUBECONFIG);
  const XDG_CACHE_HOME = process.env.XDG_CACHE_HOME || join(homedir(), '.cache');
  const env = { HOME, TMPDIR, KUBECONFIG, XDG_CACHE_HOME };
  const dev = new CliProcess(['dev', '--listen=127.0.0.1:0', ...args], { env });
  onTestFinished(async () => {
    await dev.stop('SIGKILL');
    rmSync(root, { recursive: true, force: true, maxRetries: 5 });
  });
  return {
    dev,
    /** Waits for a line of output, and returns the processes that run by then. */
    async reach(line: string): Promise<ProcessEntry[]> {
      await expect.poll(() => dev.stdout.includes(line) || !dev.running, { timeout: 80_000 }).toBe(true);
      expect(dev.stdout, dev.stderr).toContain(line);
      return descendantsOf(dev.pid);
    },
    async expectNothingLeft(processes: ProcessEntry[]) {
      expect(processes).not.toEqual([]);
      await expect.poll(() => survivorsOf(processes)).toEqual([]);
      expect(readdirSync(TMPDIR).filter((name) => name.startsWith('longshore'))).toEqual([]);
      expect(readdirSync(HOME)).toEqual(['config']);
      expect(readFileSync(KUBECONFIG, 'utf8')).toBe(USERS_KUBECONFIG);
    },
  };
}

describe('dev', () => {
  it('converges the examples with the least permissions, and gives a kubectl line that works', async () => {
    const { dev, reach, expectNothingLeft } = startDev();
    const processes = await reach('Ctrl-C stops everything');
    expect(dev.stdout).toMatch(/Starting etcd\n[^]*Longshore created:\n[^]* {2}RoleBinding \S+\/\S+\n/);
    expect(dev.stdout).not.toContain('Not settled');
    expect(dev.logs.filter(({ level }) => level === 'error')).toEqual([]);

    const [, line, kubectl, directory] =
      /another terminal:\n {2}((\S+) --kubeconfig (\S+)\/kubeconfig .*)/.exec(dev.stdout)!;
    const shell = async (command: string) =>
      (await promisify(exec)(command, { env: { HOME: directory } })).stdout;
    const [, example] = /RBACDefinition (\S+)/.exec(dev.stdout)!;
    expect(await shell(line!)).toMatch(new RegExp(`^${example} +True`, 'm'));
    const asLongshore = `${kubectl} --kubeconfig ${directory}/longshore.kubeconfig`;
    await expect(shell(`${asLongshore} get nodes`)).rejects.toThrow('Forbidden');

    dev.signal('SIGINT');
    expect(await dev.stop('SIGINT')).toBe(0);
    await expectNothingLeft(processes);
  });

  it.each(['Starting kube-apiserver', 'Installing the CRDs'])('stops cleanly at "%s"', async (line) => {
    const { dev, reach, expectNothingLeft } = startDev();
    const processes = await reach(line);
    expect(await dev.stop('SIGINT')).toBe(0);
    expect(dev.stderr).not.toContain('error');
    await expectNothingLeft(processes);
  });

  it('ends with the cause when a program of the sandbox crashes', async () => {
    const { dev, reach, expectNothingLeft } = startDev('--functions', NOTE_FUNCTION);
    const processes = await reach('get notes.test.longshore.dev -A');
    process.kill(processes.find(({ command }) => /^\S*\/kube-apiserver /.test(command))!.pid, 'SIGKILL');
    expect(await dev.exited).toBe(1);
    expect(dev.stderr).toContain('error: The sandbox is broken: kube-apiserver exited (SIGKILL)');
    await expectNothingLeft(processes);
  });
});
