// Refreshed OIDC tokens go back into the kubeconfig, so that kubectl stays logged in.
import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { parse } from 'yaml';
import { CliProcess, runCli } from '../../../../support/cli-process.ts';
import { unique } from '../../../../support/kube-harness.ts';
import {
  askKubectl,
  askLongshore,
  beforeAnswer,
  configOf,
  directory,
  EXPIRED,
  FRESH,
  newProcess,
  oidcUser,
  plane,
  refreshes,
  run,
  save,
  utf16,
  whoIs,
  withUser,
  yaml,
} from './rig.ts';

export function writeBackTests() {
  const expire = (file: string) =>
    fs.writeFileSync(file, fs.readFileSync(file, 'utf8').replace(FRESH, EXPIRED));
  const refreshed = (content: string, login: string) =>
    content.replaceAll(EXPIRED, `"${FRESH}"`).replaceAll(`${login}/0`, `"${login}/1"`);

  test('`longshore plan` and kubectl take turns with one login', async () => {
    const file = save(yaml({}, oidcUser({}, 'turns')));
    await runCli(['plan', '--functions', 'rbac', '--kubeconfig', file]);
    expire(file);
    expect(await askKubectl(file)).toBe('ann');
    expire(file);
    expect(await askLongshore(file)).toBe('ann');
    expect(refreshes.get('turns')).toBe(3);
  });

  test('only the tokens change, in the file that has the user, behind its link', async () => {
    const content = `# Mine: é\r\n${yaml({}, oidcUser({}, 'kept')).replaceAll('\n', '  # note\r\n')}unknown: [ 1,2 ]\r\n---\r\nmore: 1`;
    const [first, target, shadowed] = [save('current-context: main'), save(content), save(content)];
    fs.chmodSync(target, 0o640);
    const link = join(directory, 'link');
    fs.symlinkSync(target, link);
    const before = fs.readdirSync(directory);
    expect(await askLongshore([first, link, shadowed].join(':'))).toBe('ann');
    const read = (file: string) => fs.readFileSync(file, 'utf8');
    expect([first, target, shadowed].map(read)).toEqual([
      'current-context: main',
      refreshed(content, 'kept'),
      content,
    ]);
    expect([fs.lstatSync(link).isSymbolicLink(), fs.statSync(target).mode & 0o777]).toEqual([true, 0o640]);
    expect(fs.readdirSync(directory)).toEqual(before);
  });

  const noIdToken = { 'id-token': undefined };
  test.each<[string, (login: string) => string | Buffer]>([
    ['no id-token yet', (login) => yaml({}, oidcUser(noIdToken, login))],
    ['an empty id-token', (login) => yaml({}, oidcUser({}, login)).replace(` ${EXPIRED}`, '')],
    ['JSON', (login) => JSON.stringify(configOf({}, oidcUser(noIdToken, login)))],
    ['UTF-16', (login) => utf16(yaml({}, oidcUser({}, login))).swap16()],
    [
      'a folded token',
      (login) => `${yaml({}, oidcUser({}, login)).replace(`${login}/0`, `>-\n            ${login}/0`)}x: 1`,
    ],
    ['an alias', (login) => `x: &x ${login}/0\n${yaml({}, oidcUser({}, login)).replace(`${login}/0`, '*x')}`],
    ['a merge', (login) => `x: &x ${JSON.stringify(oidcUser({}, login))}\n${withUser('<<: *x\n')}`],
    ['a repeated key', (login) => yaml({}, oidcUser()) + yaml({}, oidcUser({}, login))],
  ])('kubectl finds the new tokens in a file with %s', async (_name, content) => {
    const login = unique('login');
    const file = save(content(login));
    await askLongshore(file);
    const { stdout } = await run(plane.kubectl, ['config', 'view', '--raw', '--kubeconfig', file]);
    expect(parse(stdout).users[0].user).toEqual(
      oidcUser({ 'id-token': FRESH, 'refresh-token': `${login}/1` }),
    );
  });

  test.each<[string, (content: string) => Buffer]>([
    ['Latin-1', (content) => Buffer.from(`# caf\xe9\n${content}`, 'latin1')],
    ['Latin-1 after a BOM', (content) => Buffer.from(`\xef\xbb\xbf# caf\xe9\n${content}`, 'latin1')],
    ['broken UTF-16', (content) => Buffer.concat([utf16(`${content}# \ud800 `).swap16(), Buffer.of(1)])],
  ])('a comment in %s keeps its bytes', async (_name, encode) => {
    const login = unique('login');
    const content = yaml({}, oidcUser({}, login));
    const file = save(encode(content));
    await askLongshore(file);
    expect(fs.readFileSync(file)).toEqual(encode(refreshed(content, login)));
  });

  const filesOf = (name: string) => fs.readdirSync(directory).filter((each) => each.startsWith(name));

  test('closing a client waits for the successor of a spent token', async () => {
    const content = yaml({}, oidcUser({}, 'closing'));
    const file = save(content, 'closing');
    const client = await (await newProcess())(file);
    const closed = new Promise((resolve) => beforeAnswer.set('closing', () => resolve(client.close())));
    await expect(whoIs(client)).rejects.toThrow(/is closed/);
    await closed;
    expect([fs.readFileSync(file, 'utf8'), filesOf('closing')]).toEqual([
      refreshed(content, 'closing'),
      ['closing'],
    ]);
  });

  test.each(['SIGINT', 'SIGTERM'] as const)(
    '%s ends `plan` once that successor is stored',
    async (signal) => {
      const content = yaml({}, oidcUser({}, signal));
      const file = save(content, signal);
      const plan = new CliProcess(['plan', '--functions', 'rbac', '--kubeconfig', file]);
      beforeAnswer.set(signal, () => plan.signal(signal));
      expect(await plan.exited).toBe(signal);
      expect([fs.readFileSync(file, 'utf8'), filesOf(signal)]).toEqual([
        refreshed(content, signal),
        [signal],
      ]);
    },
  );

  test('an exit that cannot wait leaves no lock', async () => {
    const file = save(yaml({}, oidcUser({}, 'forced')), 'forced');
    const env = { NODE_OPTIONS: `--require ${save("process.on('SIGUSR2', () => process.exit(7))")}` };
    const plan = new CliProcess(['plan', '--functions', 'rbac', '--kubeconfig', file], { env });
    beforeAnswer.set('forced', () => plan.stop('SIGUSR2'));
    expect([await plan.exited, filesOf('forced')]).toEqual([7, ['forced']]);
  });

  test('a stale lock is left to the process that is clearing it, and closing ends the wait', async () => {
    const file = save(yaml({}, oidcUser({}, 'clearing')), 'clearing');
    fs.utimesSync(save('', 'clearing.longshore-lock'), 0, 0);
    fs.utimesSync(save('', 'clearing.longshore-lock.clearing'), new Date(), Date.now() / 1000 + 9);
    const client = await (await newProcess())(file);
    const asking = whoIs(client).catch(String);
    await askLongshore(save(yaml({}, oidcUser())));
    await client.close();
    expect([await asking, filesOf('clearing').length]).toEqual([expect.stringMatching(/is closed/), 3]);
  });

  test('processes that start together spend the token once', async () => {
    const file = save(yaml({}, oidcUser({}, 'together')));
    const clients = [];
    for (let count = 0; count < 4; count++) {
      const connect = await newProcess();
      // The module is loaded at a client's first login, and must be this process's own.
      await whoIs(await connect(save(yaml({}, oidcUser()))));
      clients.push(await connect(file), await connect(file));
    }
    expect(await Promise.all(clients.map(whoIs))).toEqual(Array(8).fill('ann'));
    expect(refreshes.get('together')).toBe(1);
  });

  test('a running process follows a refresh by kubectl', async () => {
    const file = save(yaml({}, oidcUser({}, 'follows')));
    const client = await (await newProcess())(file);
    await askKubectl(file);
    expire(file);
    expect(await whoIs(client)).toBe('ann');
    expect(refreshes.get('follows')).toBe(2);
  });

  test("kubectl's lock is waited for, what it wrote is kept, and a dead process's lock is cleared", async () => {
    const content = yaml({}, oidcUser({}, 'locked'));
    const file = save(content, 'locked');
    save('', 'locked.lock');
    fs.utimesSync(save('', 'locked.longshore-lock'), 0, 0);
    const asking = askLongshore(file);
    await expect.poll(() => refreshes.get('locked')).toBe(1);
    await askKubectl(save(yaml()));
    expect(fs.readFileSync(file, 'utf8')).toBe(content);
    fs.writeFileSync(file, `${content}# later\n`);
    fs.rmSync(`${file}.lock`);
    expect(await asking).toBe('ann');
    expect(fs.readFileSync(file, 'utf8')).toBe(`${refreshed(content, 'locked')}# later\n`);
  });

  test('with a read-only file the clients of a process share the tokens, and it says so once', async () => {
    const connect = await newProcess();
    await whoIs(await connect(save(yaml({}, oidcUser()))));
    const file = save(yaml({}, oidcUser({}, 'mounted')));
    fs.chmodSync(file, 0o444);
    fs.chmodSync(directory, 0o755);
    const clients = [await connect(file), await connect(file)];
    const printed = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
    onTestFinished(() => printed.mockRestore());
    // Root may write to any file.
    const isRoot = process.geteuid!() === 0;
    if (isRoot) process.seteuid!(65_534);
    const users = await Promise.all(clients.map(whoIs)).finally(() => isRoot && process.seteuid!(0));
    expect([users, refreshes.get('mounted')]).toEqual([['ann', 'ann'], 1]);
    expect(printed.mock.calls).toEqual([
      [expect.stringMatching(/cannot be updated: EACCES.*must log in again/)],
    ]);
  });
}
