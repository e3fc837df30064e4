// What only the real CLI can show of the engine. The life of a Stack is in controllers.test.ts.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, test, vi } from 'vitest';
import { checkPulumi, readPulumiSettings } from '../../../functions/stack/pulumi/index.ts';
import { passphraseCipher } from '../../../functions/stack/pulumi/passphrase.ts';
import { type PulumiFixture, pulumiFixture } from '../../support/pulumi.ts';
import { runEngine } from './run-engine.ts';

let pulumi: PulumiFixture;
beforeAll(async () => {
  pulumi = await pulumiFixture();
  vi.stubEnv('REDIS_URL', 'redis://:of-the-worker@127.0.0.1');
  vi.stubEnv('FOR_STACKS', 'passed on');
});
afterAll(async () => {
  vi.unstubAllEnvs();
  await pulumi.close();
});

const verbs = (commands: string[][]) =>
  commands.map(([first, second]) => (['stack', 'config'].includes(first) ? `${first} ${second}` : first));

test('a program gets its inputs exactly, and nothing of the worker', async ({ expect }) => {
  const token = '-first line of a key\nsecond line of a key\r\n';
  const config = {
    report: join(pulumi.world, 'seen.json'),
    content: 'with from-a-secret inside',
    word: 'no',
    'aws:tags': { 'a.b': ['007', 1.5, true], text: 'é\n"x": #' },
    count: 3,
    replaced: 'by the Stack',
  };
  const file =
    '\uFEFF# ours\r\nconfig:\r\n  replaced: &a old\r\n  site:alias: *a\r\n  site:version: "1.10"\r\n';
  const outcome = await runEngine(pulumi, 'organization/site/inputs', {
    project: pulumi.project({ 'Pulumi.inputs.yaml': file }),
    config,
    secrets: { token },
    env: { OWN: 'from-a-secret' },
    sensitive: ['from-a-secret'],
    secretsProvider: 'passphrase',
    settings: { LONGSHORE_STACK_PASS_ENV: 'FOR_STACKS' },
  });
  expect(outcome).toMatchObject({ state: 'succeeded', claims: undefined, project: { name: 'site' } });
  expect(outcome.outputs).toEqual({ content: 'with [secret] inside', token: '[secret]' });
  expect(verbs(outcome.commands)).toEqual(['stack export', 'stack init', 'up', 'stack export']);
  expect(JSON.stringify(outcome)).not.toMatch(/line of a key|from-a-secret|correct horse/);

  const seen = JSON.parse(pulumi.read('seen.json')!);
  expect(JSON.parse(seen.config['aws:tags'])).toEqual(config['aws:tags']);
  expect(seen.config).toMatchObject({
    'site:token': token,
    'site:word': 'no',
    'site:count': '3',
    'site:replaced': 'by the Stack',
    'site:alias': 'old',
    'site:version': '1.10',
  });
  expect(seen.env).toMatchObject({ OWN: 'from-a-secret', FOR_STACKS: 'passed on' });
  const inherited = Object.keys(process.env).filter((name) => seen.env[name] === process.env[name]);
  expect(inherited.filter((name) => !['LANG', 'SHLVL'].includes(name))).toEqual(['FOR_STACKS']);
  expect([seen.env.HOME, seen.env.TMPDIR].map(existsSync)).toEqual([false, false]);
});

test('Pulumi encrypts what the worker cannot, and a failure tells why without secrets', async ({
  expect,
}) => {
  const [token, file] = ['-a secret token\r\n', join(pulumi.world, 'passphrase')];
  writeFileSync(file, pulumi.passphrase);
  const { state, message, commands } = await runEngine(pulumi, 'failing', {
    operation: 'preview',
    config: { report: join(pulumi.world, 'failing.json'), crash: 'the password is hunter2-hunter2' },
    secrets: { token },
    passphraseFile: file,
    env: { DB_PASSWORD: 'hunter2-hunter2' },
  });
  expect(state).toBe('failed');
  expect(message).toMatch(/^pulumi preview failed: .*Exception: the password is \[secret\]/s);
  expect(verbs(commands)).toContain('config set');
  expect(commands.join()).not.toContain('secret token');
  expect(JSON.parse(pulumi.read('failing.json')!).config['site:token']).toBe(token);
});

test('drift fails a run that expects none, and is mended only within the targets', async ({ expect }) => {
  const config = pulumi.config('drifting');
  await runEngine(pulumi, 'drifting', { config });
  writeFileSync(config.path, 'changed by hand');
  expect(
    await runEngine(pulumi, 'drifting', { config, refresh: true, expectNoRefreshChanges: true }),
  ).toMatchObject({
    state: 'failed',
    message: expect.stringContaining('no changes were expected'),
  });
  const within = async (urn: string) => {
    const targets = [`urn:pulumi:drifting::site::${urn}`];
    return [
      (await runEngine(pulumi, 'drifting', { config, refresh: true, targets })).state,
      pulumi.read('drifting'),
    ];
  };
  expect(await within('pulumi:pulumi:Stack::site-drifting')).toEqual(['succeeded', 'changed by hand']);
  expect(await within('pulumi-python:dynamic:Resource::page')).toEqual(['succeeded', 'hello']);
});

test("in a pod the environment is the container's, and a cut-off update needs no person", async ({
  expect,
}) => {
  const { PATH, HOME } = pulumi.cliEnv;
  const inPod = {
    isInPod: true,
    settings: { LONGSHORE_PULUMI: 'pulumi' },
    config: { ...pulumi.config('pod'), report: join(pulumi.world, 'pod.json') },
    env: { PATH, HOME, TMPDIR: pulumi.world, 'ill.formed': 'name' },
    message: '--help',
    parallel: 1,
    continueOnError: true,
  };
  expect(await runEngine(pulumi, 'pod', { ...inPod, env: { PATH: pulumi.world } })).toMatchObject({
    message: expect.stringContaining("The pod's image must have Pulumi"),
  });
  expect(await runEngine(pulumi, 'pod', { ...inPod, backend: `file://${pulumi.world}` })).toMatchObject({
    reason: 'SpecInvalid',
    message: expect.stringContaining('Mount a volume that outlives the pod'),
  });
  expect(await runEngine(pulumi, 'pod', inPod)).toMatchObject({ message: 'The update succeeded: 2 created' });
  expect(JSON.parse(pulumi.read('pod.json')!).env).toMatchObject({
    HOME,
    TMPDIR: pulumi.world,
    USER: 'longshore',
  });

  const file = join(new URL(pulumi.backend).pathname, '.pulumi/stacks/site/pod.json');
  const saved = JSON.parse(readFileSync(file, 'utf8'));
  const { latest } = saved.checkpoint;
  latest.pending_operations = [{ type: 'updating', resource: latest.resources.at(-1) }];
  writeFileSync(file, JSON.stringify(saved));
  expect(await runEngine(pulumi, 'pod', { ...inPod, operation: 'destroy', keepsStack: true })).toMatchObject({
    state: 'succeeded',
    notes: [{ reason: 'PendingOperationsCleared' }],
  });
  expect([pulumi.steps('pod'), pulumi.hasStack('pod')]).toEqual([['create', 'delete'], true]);
});

test('an absent stack is neither created against orders nor destroyed', async ({ expect }) => {
  expect(await runEngine(pulumi, 'absent', { useLocalStackOnly: true })).toMatchObject({
    state: 'failed',
    message: expect.stringContaining('useLocalStackOnly'),
  });
  const project = { name: 'site', runtime: 'python' };
  expect(await runEngine(pulumi, 'absent', { operation: 'destroy', project })).toMatchObject({
    wasAbsent: true,
  });
  expect(await runEngine(pulumi, 'absent', { operation: 'destroy', runProgram: true })).toMatchObject({
    reason: 'PulumiVersionTooLow',
  });
  expect(pulumi.hasStack('absent')).toBe(false);
});

test('no command locks a stack unless its claim was stored', async ({ expect }) => {
  const saveClaims = () => Promise.reject(new Error('the status was refused'));
  await expect(runEngine(pulumi, 'unclaimed', { saveClaims })).rejects.toThrow('the status was refused');
  expect(pulumi.hasStack('unclaimed')).toBe(false);
});

test("another's lock goes only when a person names it", async ({ expect }) => {
  const directory = join(new URL(pulumi.backend).pathname, '.pulumi/locks/organization/site/foreign');
  await pulumi.cli(['stack', 'init', 'foreign']);
  mkdirSync(directory, { recursive: true });
  // No process has this id, and that is not enough.
  const lock = { pid: 2 ** 22 + 1, username: 'root', hostname: hostname(), timestamp: new Date() };
  for (const id of ['one', 'two']) writeFileSync(join(directory, `${id}.json`), JSON.stringify(lock));

  const refused = await runEngine(pulumi, 'foreign', { operation: 'destroy', unlock: 'one' });
  expect(refused).toMatchObject({ state: 'locked', ids: ['one', 'two'], claims: undefined });
  expect(refused.message).toContain('longshore.dev/unlock=one,two');
  expect(pulumi.locks('foreign')).toEqual(['one', 'two']);

  const allowed = await runEngine(pulumi, 'foreign', { operation: 'destroy', unlock: 'one, two' });
  expect(allowed).toMatchObject({ state: 'succeeded', notes: [{ reason: 'LockReleased' }, {}] });
  expect(pulumi.hasStack('foreign')).toBe(false);
});

test("dependencies are installed first, and not into the worker's Python", async ({ expect }) => {
  const outcome = await runEngine(pulumi, 'uninstallable', {
    project: pulumi.project({ 'requirements.txt': 'pulumi\n' }),
    env: { PIP_NO_INDEX: '1', PIP_DISABLE_PIP_VERSION_CHECK: '1' },
    settings: { LONGSHORE_STACK_INSTALL: 'true' },
  });
  expect(outcome.message).toMatch(
    /^pulumi install failed: .*No matching distribution.*longshore-run-\w+\/venv/s,
  );
  expect(verbs(outcome.commands)).not.toContain('up');
  expect(outcome.isSourceAtFault).toBe(true);
});

test('the time limit covers all commands', async ({ expect }) => {
  expect(await runEngine(pulumi, 'late', { timeout: 5 })).toMatchObject({
    state: 'failed',
    message: 'pulumi stack export was interrupted at the limit of 0.005 s',
  });
});

test('a missing CLI is refused with the setting that names it', async ({ expect }) => {
  const missing = readPulumiSettings({ LONGSHORE_PULUMI: join(pulumi.world, 'pulumi') });
  await expect(checkPulumi(missing)).rejects.toThrow('set LONGSHORE_PULUMI');
});

test('secrets are left to Pulumi to encrypt unless the passphrase is proven', async ({ expect }) => {
  // Made by the CLI, with the passphrase x.
  const salt = 'v1:xdx7IAIGz+M=:v1:5WqF2do2B/usxB5C:6anAD/dsI43+MUOJHkrxB1fPbG8ZYw==';
  const ciphers = await Promise.all(['x', 'y'].map((passphrase) => passphraseCipher(passphrase, salt)));
  expect(ciphers.map(Boolean)).toEqual([true, false]);
  expect(ciphers[0]!('same')).not.toBe(ciphers[0]!('same'));
});
