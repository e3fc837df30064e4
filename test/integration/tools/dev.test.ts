import { exec, execFile } from 'node:child_process';
import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, it, onTestFinished } from 'vitest';
import { CliProcess, runCli } from '../../support/cli-process.ts';
import { readExamples } from '../../support/doc-examples.ts';
import { NOTE_FUNCTION } from '../../support/notes.ts';
import { descendantsOf, type ProcessEntry, survivorsOf } from '../../support/process-tree.ts';
import { argumentsOf, readmeCommand, writeController } from '../../support/readme.ts';

const USERS_KUBECONFIG = 'not a kubeconfig: reading it would fail';

/** Starts `longshore` with arguments that begin with `dev`, and with a home and a temporary directory of its own. */
function startDev(args: string[]) {
  const root = mkdtempSync(join(tmpdir(), 'dev-'));
  const [HOME, TMPDIR] = [join(root, 'home'), join(root, 'tmp')];
  for (const directory of [HOME, TMPDIR]) mkdirSync(directory);
  const KUBECONFIG = join(HOME, 'config');
  writeFileSync(KUBECONFIG, USERS_KUBECONFIG);
  const XDG_CACHE_HOME = process.env.XDG_CACHE_HOME || join(homedir(), '.cache');
  const env = { HOME, TMPDIR, KUBECONFIG, XDG_CACHE_HOME };
  const dev = new CliProcess([...args, '--listen=127.0.0.1:0'], { env });
  onTestFinished(async () => {
    await dev.stop('SIGKILL');
    rmSync(root, { recursive: true, force: true, maxRetries: 5 });
  });
  return {
    dev,
    /** Waits for a line of output, and returns the processes that run by then. */
    async reach(line: string): Promise<ProcessEntry[]> {
      await expect.poll(() => dev.stdout.includes(line) || !dev.running).toBe(true);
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

/** The README's project, and the arguments that its `npm run dev` has. */
async function scaffold() {
  const home = mkdtempSync(join(tmpdir(), 'dev-project-'));
  onTestFinished(() => rmSync(home, { recursive: true }));
  const { project, dev } = await writeController(home);
  const textOf = (name: string) => readFileSync(join(project, name), 'utf8');
  const words = await argumentsOf(dev, project);
  return {
    args: words.map((word) => (word.includes('.') ? join(project, word) : word)),
    textOf,
    /** Saves as vim and JetBrains editors do. */
    save(name: string, text: string) {
      writeFileSync(join(project, `${name}~`), text);
      renameSync(join(project, `${name}~`), join(project, name));
    },
  };
}

/** Calls the API at the address, and with the token, of the link that `dev` has printed. */
function apiOf(stdout: string) {
  const [, url, token] = /The console is at (\S+)\/#token=(\w+)/.exec(stdout)!;
  return async (method: string, path: string): Promise<any> => {
    const response = await fetch(`${url}/api/v1${path}`, {
      method,
      headers: { authorization: `Bearer ${token}` },
    });
    expect(response.status).toBe(200);
    return response.json();
  };
}

describe('dev', () => {
  it('reloads through the steps of the tutorial, and survives mistakes', async () => {
    const { args, textOf, save } = await scaffold();
    const { dev, reach, expectNothingLeft } = startDev(args);
    const atFirst = await reach('Ctrl-C stops everything');
    expect(dev.stdout).toContain('Longshore created:\n  ConfigMap default/home\n\n');
    const [, program, kubeconfig] = /another terminal:\n {2}(\S+) --kubeconfig (\S+)/.exec(dev.stdout)!;
    const env = { KUBECONFIG: kubeconfig, HOME: join(kubeconfig!, '..') };
    const kubectl = async (...words: string[]) =>
      (await promisify(execFile)(program!, words, { env })).stdout;
    const patchPage = (spec: object) =>
      kubectl('patch', 'page/home', '--type=merge', '-p', JSON.stringify({ spec }));
    const published = () => kubectl('get', 'configmap/home', '-o', 'jsonpath={.data}');
    /** Saves files, and resolves to what `dev` has said by the time it says `line`. */
    async function edit(files: Record<string, string>, line: string): Promise<string> {
      const from = dev.stdout.length;
      for (const [name, text] of Object.entries(files)) save(name, text);
      await expect.poll(() => dev.stdout.slice(from)).toContain(line);
      return dev.stdout.slice(from);
    }

    const api = apiOf(dev.stdout);
    await api('POST', '/clusters/longshore-system/sandbox/pause');
    await edit({ 'controller.ts': `${textOf('controller.ts')}\n// Again\n` }, 'Reloaded');
    expect((await api('GET', '/clusters')).items).toMatchObject([{ mode: 'paused' }]);
    await api('POST', '/clusters/longshore-system/sandbox/resume');

    const keeps = 'The last good version keeps running';
    expect(await edit({ 'controller.ts': 'export default {{' }, keeps)).toMatch(
      /error: [^]*controller\.ts:1:/,
    );
    await patchPage({ html: 'Still here' });
    await expect.poll(published).toContain('Still here');

    // A module that never finishes loading gives way to the next save.
    await edit({ 'controller.ts': 'console.log("Spinning"); for (;;);' }, 'Spinning');
    const examples = await readExamples(new URL('../../../docs/start/tutorial.md', import.meta.url));
    const tutorial = Object.fromEntries(examples.map(({ name, code }) => [name, code]));
    expect(await edit(tutorial, 'Reloaded')).toContain('Applied as examples:\n  Theme default/plain\n');
    await expect.poll(published).toMatch(/Still here.*color: black/);
    await expect(patchPage({ language: 'zz' })).rejects.toThrow('not a known language');

    const badRule = textOf('page.ts').replace("kind: 'Page',", "$& rules: [{ rule: 'self.absent' }],");
    expect(await edit({ 'page.ts': badRule }, keeps)).toContain("undefined field 'absent'");

    const noHooks = tutorial['page.ts']!.replace(/^ {2}mutate\([^]*/m, '});');
    const controller = textOf('controller.ts').replace('body {', 'main {');
    await edit({ 'page.ts': noHooks, 'controller.ts': controller }, 'Reloaded');
    await patchPage({ language: 'zz' });
    await expect.poll(published).toContain('main {');
    await kubectl('delete', 'page/home');
    await expect.poll(() => kubectl('get', 'configmaps', '-o', 'name'), { timeout: 15_000 }).toBe('');

    const sessionsIn = (processes: ProcessEntry[]) =>
      processes.filter(({ command }) => /^\S+ \S+dev\/session\.js$/.test(command));
    const atLast = await descendantsOf(dev.pid);
    expect([atFirst, atLast].map((processes) => sessionsIn(processes).length)).toEqual([1, 1]);
    process.kill(sessionsIn(atLast)[0]!.pid, 'SIGKILL');
    await reach("The functions' process exited (SIGKILL). Nothing runs until the next save");
    await edit({ 'examples.yaml': textOf('examples.yaml').replace('Hello', 'Again') }, 'Reloaded');
    await expect.poll(published).toContain('Again');

    const processes = [...atFirst, ...atLast, ...(await descendantsOf(dev.pid))];
    expect(await dev.stop('SIGINT')).toBe(0);
    await expectNothingLeft(processes);
  });

  it('reports a module that does not load before it starts a server', async () => {
    const { code, stdout, stderr } = await runCli(['dev', '--functions', './absent.ts']);
    expect([code, stdout]).toEqual([1, '']);
    expect(stderr).toContain('there is no module at');
  });

  it.each([
    [undefined, /local runner .* every namespace/],
    ['pod', /LONGSHORE_STACK_RUNNER_IMAGE must name/],
  ])('gives stack the local runner unless told otherwise (%s)', async (runner, refusal) => {
    const { stderr } = await runCli(['dev', '--functions', 'stack'], {
      env: { LONGSHORE_STACK_RUNNER: runner },
    });
    expect(stderr).toMatch(refusal);
  });

  it('converges a fleet with the least permissions, and prints commands that work', async () => {
    const command = readmeCommand(/npm start -- --clusters[^`\n]*/);
    const { dev, reach, expectNothingLeft } = startDev(await argumentsOf(command));
    const processes = await reach('Ctrl-C stops everything');
    expect(dev.stdout).toMatch(
      /Starting etcd\n[^]*Longshore created in the hub:\n[^]* {2}RoleBinding \S+\/\S+\n/,
    );
    expect(dev.stdout).not.toContain('Not settled');
    expect(dev.logs.filter(({ level }) => level === 'error')).toEqual([]);

    const [, line, kubectl, directory] =
      /another terminal:\n {2}((\S+) --kubeconfig (\S+)\/fleet.kubeconfig .*)/.exec(dev.stdout)!;
    const shell = async (command: string) =>
      (await promisify(exec)(command, { env: { HOME: directory, PATH: process.env.PATH } })).stdout;
    const [, example] = /RBACDefinition (\S+)/.exec(dev.stdout)!;
    expect(await shell(line!)).toMatch(new RegExp(`/${example} +True`));
    const asLongshore = `${kubectl} --kubeconfig ${directory}/longshore.kubeconfig`;
    await expect(shell(`${asLongshore} get persistentvolumes`)).rejects.toThrow('Forbidden');
    const definitionsIn = (context: string) =>
      shell(
        `${kubectl} --kubeconfig ${directory}/fleet.kubeconfig --context ${context} get rbacdefinitions -o name`,
      );
    expect(await definitionsIn('staging')).toMatch(/on-call[^]*testers[^]*web-team/);
    expect(await definitionsIn('production')).not.toContain('testers');
    const status = /^ {2}(.* status --server .*)$/m.exec(dev.stdout)![1]!;
    await expect.poll(() => shell(status)).toContain('3 of 3 clusters healthy');
    expect((await apiOf(dev.stdout)('GET', '/clusters')).items[1]).toMatchObject({
      tenant: 'shop',
      labels: { env: 'production' },
    });

    dev.signal('SIGINT');
    expect(await dev.stop('SIGINT')).toBe(0);
    await expectNothingLeft(processes);
  });

  it.each(['Starting kube-apiserver', 'Installing the CRDs'])('stops cleanly at "%s"', async (line) => {
    const { dev, reach, expectNothingLeft } = startDev(
      await argumentsOf(readmeCommand(/^npm start\b[^#\n]*?(?= *(#|$))/m)),
    );
    const processes = await reach(line);
    expect(await dev.stop('SIGINT')).toBe(0);
    expect(dev.stderr).not.toContain('error');
    await expectNothingLeft(processes);
  });

  it('ends with the cause when a program of the sandbox crashes', async () => {
    const { dev, reach, expectNothingLeft } = startDev(['dev', '--functions', NOTE_FUNCTION]);
    const processes = await reach('get notes.test.longshore.dev -A');
    process.kill(processes.find(({ command }) => /^\S*\/kube-apiserver /.test(command))!.pid, 'SIGKILL');
    expect(await dev.exited).toBe(1);
    expect(dev.stderr).toContain('error: The sandbox is broken: kube-apiserver exited (SIGKILL)');
    await expectNothingLeft(processes);
  });
});
