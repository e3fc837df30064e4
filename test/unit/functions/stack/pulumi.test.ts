import { mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { hostname, tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { findTarget } from '../../../../functions/stack/pulumi/backend.ts';
import { Claims, parseLocks } from '../../../../functions/stack/pulumi/claims.ts';
import { CommandFailure } from '../../../../functions/stack/pulumi/cli.ts';
import { checkVariables } from '../../../../functions/stack/pulumi/environment.ts';
import { endClaims, readPulumiSettings, runPulumi } from '../../../../functions/stack/pulumi/index.ts';
import { openProject } from '../../../../functions/stack/pulumi/project.ts';
import { Redactor, secretsInUrl } from '../../../../functions/stack/pulumi/redactor.ts';
import { checkKeys, composeStackFile } from '../../../../functions/stack/pulumi/stack-file.ts';
import { parseState, publicOutputs } from '../../../../functions/stack/pulumi/state.ts';
import { runUpdate } from '../../../../functions/stack/pulumi/update.ts';

const root = realpathSync(mkdtempSync(join(tmpdir(), 'longshore-engine-')));
afterAll(() => rmSync(root, { recursive: true }));

const inputs = { config: {}, secrets: {}, env: {}, sensitive: [] };

function directoryWith(files: Record<string, string>) {
  const directory = mkdtempSync(join(root, 'project-'));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(directory, name), text);
  return directory;
}

describe('a backend', () => {
  const state = join(root, 'state');
  for (const name of ['east/shop/a', 'east/shop2', 'west/shop'])
    mkdirSync(join(state, name), { recursive: true });
  symlinkSync(join(state, 'east/shop/a'), join(state, 'east/shop/link'));
  symlinkSync(join(state, 'west/shop'), join(state, 'east/shop/away'));
  const settings = readPulumiSettings({ LONGSHORE_STACK_STATE_DIRS: `${state}/{cluster}/{namespace}` });

  function target(backend?: string, { stack = 'dev', env = {}, inProject = undefined as any, ...rest } = {}) {
    const request = { stack, backend, namespace: 'shop', ...rest };
    const all = { ...inputs, env: { PULUMI_ACCESS_TOKEN: 't', ...env } };
    const project = { info: { name: 'site', runtime: 'yaml' }, backend: inProject };
    return findTarget({ ...request, inputs: all }, project, settings, 'east');
  }
  const leases = async (...targets) => new Set((await Promise.all(targets)).map(({ lease }) => lease)).size;

  test('has one lease, however it is spelled or supplied', async () => {
    expect(
      await leases(
        target('s3://bucket/team'),
        target('s3://bucket?prefix=team/'),
        target('s3://bucket/team/?region=eu-west-1', { stack: 'organization/site/dev' }),
        target('s3://bucket//te%61m', { stack: 'organization/dev' }),
        target(undefined, { env: { PULUMI_BACKEND_URL: 's3://bucket/team' }, inProject: 's3://other' }),
        target(undefined, { inProject: 's3://bucket/team' }),
      ),
    ).toBe(1);
    expect(await leases(target(), target('https://app.pulumi.com/', { stack: 'acme/Dev' }))).toBe(1);
    const paths = ['a', 'a/', 'link', 'a/../a?no_tmp_dir=true'];
    expect(await leases(...paths.map((path) => target(`file://${state}/east/shop/${path}`)))).toBe(1);
  });

  test('has another lease for another stack or place', async () => {
    const others = ['s3://bucket', 's3://bucket/team', 'gs://bucket', undefined].map((url) => target(url));
    expect(await leases(...others, target('s3://bucket', { stack: 'prod' }))).toBe(5);
  });

  test.each([
    [`file://${state}/east/shop2`, {}, 'must be inside'],
    [`file://${state}/east/shop/../../west/shop`, {}, 'must be inside'],
    [`file://${state}/east/shop/away`, {}, 'must be inside'],
    [`file://${state}/nowhere`, {}, 'must be inside'],
    [`file://${state}/east/shop/%2e%2e`, {}, 'absolute path'],
    [undefined, { inProject: 'file://~' }, 'absolute path'],
    [undefined, { env: { PULUMI_BACKEND_URL: `file://${root}` } }, 'must be inside'],
    [`file://${state}/east/shop/new`, {}, 'does not exist'],
    ['mem://bucket', {}, 'must be an https://'],
    ['s3://a', { env: { PULUMI_BACKEND_URL: 's3://b' } }, 'differ'],
    [undefined, { env: { PULUMI_ACCESS_TOKEN: '' } }, 'needs PULUMI_ACCESS_TOKEN'],
    ['s3://a', { environment: ['shared'] }, 'needs Pulumi Cloud'],
    ['s3://a', { stack: '--help' }, 'spec.stack must be'],
    ['s3://a', { stack: '../dev' }, 'spec.stack must be'],
    ['s3://a', { stack: 'acme/other/dev' }, 'names the project other'],
  ])('%s with %j is refused', (backend, more, message) =>
    expect(target(backend, more)).rejects.toThrow(message),
  );
});

test('locks are not read from a list that is incomplete', () => {
  const line = '\n  s3://b/.pulumi/locks/dev/1f-2.json: created by a@b@pod-1 (pid 7) at 2025-01-02T03:04:05Z';
  const text = (count: number) => `error: the stack is currently locked by ${count} lock(s).${line}\n`;
  expect(parseLocks(text(1))).toEqual([{ id: '1f-2', host: 'pod-1', pid: 7, time: '2025-01-02T03:04:05Z' }]);
  expect(parseLocks(text(2))).toBeUndefined();
});

describe("a stack's file", () => {
  async function compose(text: string | undefined, request = {}, inUse?: any) {
    const path = join(
      directoryWith(text === undefined ? {} : { 'Pulumi.dev.yaml': text }),
      'Pulumi.dev.yaml',
    );
    const setup = { path, project: 'site', request: { inputs, ...request }, inUse, passphrase: 'wrong' };
    return (await composeStackFile(setup)).text;
  }
  const salted = { type: 'passphrase', state: { salt: 'of-state' } };
  const kms = { type: 'cloud', state: { url: 'awskms://a', encryptedkey: 'of-state' } };

  test.each([
    [undefined, undefined, salted, { encryptionsalt: 'of-state' }],
    ['encryptionsalt: own', undefined, salted, { encryptionsalt: 'own' }],
    ['# nothing\n---\n', 'default', kms, { secretsprovider: 'awskms://a', encryptedkey: 'of-state' }],
    ['encryptionsalt: own', 'awskms://a', kms, { secretsprovider: 'awskms://a', encryptedkey: 'of-state' }],
    ['secretsprovider: awskms://a\nencryptedkey: own', 'awskms://b', kms, { secretsprovider: 'awskms://b' }],
    ['config:', undefined, { type: 'service' }, {}],
  ])('%j with the provider %s keeps the key in use', async (text, secretsProvider, inUse, expected) => {
    expect(parse(await compose(text, { secretsProvider }, inUse))).toEqual({ ...expected, config: {} });
  });

  test('keeps scalars as typed, and adds environments after its own', async () => {
    const text = await compose('environment: [a]\nconfig:\n  v: 1.10\n  n: 007\n  site:config:token: old\n', {
      environment: ['b', 'a'],
      inputs: { ...inputs, secrets: { token: 'hidden' } },
    });
    expect(text).toMatch(/v: 1\.10\n {2}n: 007\n {2}"site:token": ""\n$/);
    expect(parse(text).environment).toEqual(['a', 'b']);
    const inline = await compose('environment: { values: { x: 1 } }', { environment: ['b'] });
    expect(parse(inline).environment).toEqual({ values: { x: 1 }, imports: ['b'] });
  });

  test.each([
    ['invalid YAML', 'config: [hunter2', /^Pulumi.dev.yaml is not valid YAML at line 1: \w+$/],
    ['a wrong type', 'config: hunter2', /wrong at config/],
    ['a circular alias', 'config: &a { b: *a }', /circular/],
    ['too many bytes', '#'.repeat(3e6), /at most 2 MiB/],
  ])('with %s is refused', (_, text, message) => expect(compose(text)).rejects.toThrow(message));
});

test('a project tells its backend without a login, and whether it needs an install', async () => {
  const open = (text: string, more = {}) => openProject(directoryWith({ 'Pulumi.yml': text, ...more }));
  const python = await open(
    'name: a\nruntime: python\nstackConfigDir: c\nbackend: { url: "postgres://u:p@db" }',
  );
  expect([python.info, python.hasDependencies]).toEqual([{ name: 'a', runtime: 'python' }, false]);
  expect(python.stackFile('dev')).toBe(join(python.directory, 'c/Pulumi.dev.yml'));
  expect((await open('name: a\nruntime: python', { 'pyproject.toml': '' })).hasDependencies).toBe(true);
  expect(await open('name: a\nruntime: { name: go }\nbackend: { url: "s3://b" }')).toMatchObject({
    info: { runtime: 'go', backend: 's3://b' },
    hasDependencies: true,
  });
  for (const name of ['token', 'secret', 'sig']) {
    const { info } = await open(`name: a\nruntime: go\nbackend: { url: "azblob://b?${name}=x" }`);
    expect(info).toEqual({ name: 'a', runtime: 'go' });
  }
  await expect(open('name: a/b\nruntime: go')).rejects.toThrow('Pulumi.yml: name: must be');
});

describe('secrets', () => {
  test('are masked as programs print them, also where they overlap', () => {
    const key = 'first line of the key\nsecond line of the key\n';
    const redactor = new Redactor([
      'abcdef',
      'defghi',
      'p@ss "w"',
      key,
      '1',
      ...secretsInUrl('x://u:a%40bcd@h'),
    ]);
    const printed = [
      'abcdefghi',
      'p%40ss%20%22w%22',
      'p@ss \\"w\\"',
      btoa('abcdef'),
      'a@bcd',
      key.split('\n')[1],
    ];
    expect(redactor.message(`1 ${printed.join(' ')}`)).toBe(`1${' [secret]'.repeat(6)}`);
  });

  test('are masked at any depth of the outputs', () => {
    const secret = {
      '4dabf18193072939515e22adb298388d': '1b47061264138c4ac30d75fd1eb44270',
      ciphertext: 'x',
    };
    const outputs = { list: [{ secret }, 1, null], url: 'db://known-secret@h' };
    expect(publicOutputs(outputs, new Redactor(['known-secret']))).toEqual({
      list: [{ secret: '[secret]' }, 1, null],
      url: 'db://[secret]@h',
    });
  });
});

test('consent to clear pending operations does not cover a later interruption', () => {
  const pending_operations = [{ type: 'creating', resource: { urn: 'urn:a' } }];
  const at = (time: string) =>
    parseState(JSON.stringify({ deployment: { manifest: { time }, pending_operations } }));
  expect(at('1').pending).toEqual([{ type: 'creating', urn: 'urn:a' }]);
  expect(at('1').token).toBe(at('1').token);
  expect(at('1').token).not.toBe(at('2').token);
});

describe('the steps of an update', () => {
  const COMMON = /^--(stack|config-file|color|suppress-outputs|exec-kind|exec-agent)\b/;

  /** The commands that Pulumi is given for a stack in this state, without exports and the flags that all steps have. */
  async function stepsOf(request: object, deployment: object = {}, conflict?: string, more = {}) {
    const steps: string[] = [];
    const directory = directoryWith({ 'Pulumi.yaml': 'name: site\nruntime: go' });
    await runUpdate({
      settings: {},
      request: { operation: 'up', stack: 'dev', project: directory, inputs, ...request },
      project: await openProject(directory),
      target: { name: 'dev' },
      async cli(args) {
        if (args[1] === 'export') return { stdout: JSON.stringify({ deployment }) };
        steps.push(args.filter((arg) => !COMMON.test(arg)).join(' '));
        if (conflict && steps.length === 1) throw new CommandFailure(args[0], { stderr: conflict } as any);
        return { stdout: '' };
      },
      claims: new Claims(),
      configFile: join(directory, 'config.yaml'),
      install: async () => {},
      notes: [],
      ...more,
    } as any);
    return steps;
  }

  const cutOff = (...types: string[]) => ({
    secrets_providers: { type: 'cloud', state: { url: 'awskms://a' } },
    resources: ['pulumi:pulumi:Stack', 'changed', 'other'].map((type) => ({ type, urn: type })),
    pending_operations: types.map((type) => ({
      type,
      resource: { urn: type === 'creating' ? 'new' : 'changed' },
    })),
  });

  test('probe with the key service, and clear pending operations without hiding drift', async () => {
    const request = { clearPending: 'always', expectNoRefreshChanges: true };
    expect(await stepsOf(request, cutOff('updating', 'creating'))).toEqual([
      'stack init dev --secrets-provider=awskms://a',
      'refresh --yes --skip-preview --clear-pending-creates --target=pulumi:pulumi:Stack --target=changed',
      'refresh --preview-only --expect-no-changes',
      'up --yes --skip-preview',
    ]);
  });

  test.each(['updating', 'deleting', 'reading', 'importing'])(
    'clear a pending %s unasked, unless a create is pending too',
    async (type) => {
      const notes = [];
      expect(await stepsOf({}, cutOff(type), undefined, { notes })).toContain(
        'refresh --yes --skip-preview --target=pulumi:pulumi:Stack --target=changed',
      );
      expect(notes).toEqual([
        { reason: 'PendingOperationsCleared', message: `Cleared the record of ${type} changed` },
      ]);
      await expect(stepsOf({}, cutOff(type, 'creating'))).rejects.toMatchObject({
        ending: { state: 'pending' },
      });
    },
  );

  test('each take the options that apply to them, and no text becomes a flag', async () => {
    const options = {
      parallel: 2,
      replace: ['--a', 'b,c'],
      targets: ['-t'],
      message: '--help',
      expectNoChanges: true,
      continueOnError: true,
    };
    const [planned, common] = [
      '--target=-t --replace=--a --replace=b,c --expect-no-changes',
      '--message=--help --parallel=2',
    ];
    expect(await stepsOf(options)).toEqual([
      `up --yes --skip-preview --continue-on-error ${planned} ${common}`,
    ]);
    expect(await stepsOf({ ...options, operation: 'preview' })).toEqual([`preview ${planned} ${common}`]);
    expect(await stepsOf({ ...options, operation: 'destroy', keepsStack: true })).toEqual([
      `destroy --yes --skip-preview --continue-on-error ${common}`,
    ]);
    expect(await stepsOf({ operation: 'destroy', parallel: -1, runProgram: true })).toEqual([
      'destroy --yes --skip-preview --run-program',
      'stack rm --yes --preserve-config dev',
    ]);
  });

  const lockedBy = (host: string) =>
    `the stack is currently locked by 1 lock(s).\n  s3://b/one.json?region=a: created by a@${host} (pid ${process.pid}) at ${new Date().toISOString()}`;

  test('of a preview release a lock that a person names', async () => {
    const steps = await stepsOf({ operation: 'preview', unlock: 'one' }, {}, lockedBy('pod'));
    expect(steps).toEqual(['preview', 'cancel --yes', 'preview']);
  });

  test('in a pod release the lock of a terminated container, and not one that it inherited', async () => {
    const killed = new Claims();
    await killed.add(process.pid);
    await killed.close();
    const after = (text?: string) =>
      stepsOf({}, {}, lockedBy(hostname()), { settings: { isInPod: true }, claims: new Claims(text, true) });
    expect(await after(endClaims(killed.text, undefined))).toContain('cancel --yes');
    await expect(after(endClaims(killed.text, killed.text))).rejects.toThrow(
      'whose pod is not known to have ended',
    );
    expect(endClaims(undefined, killed.text)).toBeUndefined();
  });

  test('do not begin with a credential in the secrets provider', async () => {
    const project = directoryWith({ 'Pulumi.yaml': 'name: site\nruntime: go' });
    const request: any = {
      operation: 'up',
      project,
      inputs,
      secretsProvider: 'hashivault://key?token=hunter2',
    };
    const outcome = await runPulumi(
      { signal: new AbortController().signal } as any,
      readPulumiSettings({}),
      request,
    );
    expect(outcome).toMatchObject({
      reason: 'SpecInvalid',
      message: expect.stringContaining('no credential'),
    });
  });
});

test('wrong variables, keys and settings are refused by name', () => {
  expect(() => checkVariables({ PULUMI_HOME: '/' }, false)).toThrow('cannot set the variable PULUMI_HOME');
  expect(() => checkVariables({ 'a.b': '' }, false)).toThrow('"a.b" must be named');
  expect(() => checkVariables({ A: 'a\0' }, false)).toThrow('A holds a NUL');
  expect(() => checkVariables({ A: 'é'.repeat(70_000) }, false)).toThrow('A is larger');
  expect(() => checkKeys({ ...inputs, secrets: { 'a:b:c': '' } })).toThrow('"a:b:c" must be');
  expect(() => readPulumiSettings({ LONGSHORE_STACK_PASS_ENV: 'A,REDIS_URL' })).toThrow(
    'cannot pass REDIS_URL',
  );
  expect(() => readPulumiSettings({ LONGSHORE_STACK_STATE_DIRS: 'state' })).toThrow('absolute paths');
});
