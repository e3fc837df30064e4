import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { parseRepository, serverOf } from '../../../../functions/stack/sources/git-address.ts';
import { sourceOf } from '../../../../functions/stack/sources/index.ts';
import { projectFileOf } from '../../../../functions/stack/sources/program.ts';
import { checkSourceSettings, readSourceSettings } from '../../../../functions/stack/sources/settings.ts';

const source = (spec: object) => sourceOf({ metadata: { name: 'site', namespace: 'team' }, spec } as any);
const git = { projectRepo: 'https://example.com/site', branch: 'main' };
const ssh = { ...git, projectRepo: 'git@example.com:site' };
const value = { type: 'Literal', literal: { value: 'a' } };
const sourceRef = { apiVersion: 'source.toolkit.fluxcd.io/v1', kind: 'OCIRepository', name: 'site' };

test.each([
  ['git@example.com:2222/site', 'example.com:22'],
  ['ssh://example.com:2222/site', 'example.com:2222'],
  ['ssh://ada@[::1]/site', '[::1]:22'],
  ['git://example.com/site', 'example.com:9418'],
])('the server of %s is %s', (url, server) => expect(serverOf(parseRepository(url))).toBe(server));

describe('a source', () => {
  const pinned = { ...git, branch: '', commit: 'a'.repeat(40), repoDir: './a//b/../c/' };
  const local = { workspaceTemplate: { spec: { local: { dir: '/project' } } } };

  test.each([
    [git, true],
    [pinned, false],
    [{ fluxSource: { sourceRef, dir: '/a' }, shallow: false }, true],
    [{ programRef: { name: 'site' }, projectRepo: '' }, false],
    [local, false],
  ])('is read from %j', (spec, polls) => expect(source(spec).polls).toBe(polls));

  test.each([
    [pinned, { type: 'git', commit: pinned.commit, dir: { path: 'a/c' } }],
    [local, { type: 'workspace', path: '/project' }],
  ])('that is fixed by %j is resolved without asking anyone', async (spec, origin) => {
    expect(await (await source(spec).resolve({}, readSourceSettings({}))).origin()).toMatchObject(origin);
  });

  test.each([
    [{}, 'needs a source'],
    [{ ...git, programRef: { name: 'a' } }, 'has projectRepo and programRef'],
    [{ fluxSource: { sourceRef }, repoDir: 'a' }, 'has repoDir and fluxSource'],
    [{ ...git, ...local }, 'has projectRepo and workspaceTemplate.spec.local'],
    [{ branch: 'main' }, 'needs spec.projectRepo'],
    [{ ...git, branch: undefined }, 'spec.branch or spec.commit'],
    [{ ...git, commit: 'a'.repeat(40) }, 'not both'],
    [{ ...git, branch: undefined, commit: 'abc1234' }, 'full id'],
    [{ ...git, branch: '--help' }, 'spec.branch is not a valid'],
    [{ ...git, repoDir: 'a/../../b' }, 'spec.repoDir must be a directory inside'],
    [{ ...git, projectRepo: 'https://example.com/site#main' }, 'use spec.branch'],
    [{ fluxSource: { sourceRef, dir: '..' } }, 'spec.fluxSource.dir must be a directory inside'],
    [
      { fluxSource: { sourceRef: { apiVersion: 'v1', kind: 'Secret', name: 'a' } } },
      'must name one of GitRepository',
    ],
    [{ programRef: { name: 'other/site' } }, 'spec.programRef.name is not a valid name'],
    [{ ...git, gitAuth: {} }, 'spec.gitAuth needs one of'],
    [
      { ...git, gitAuth: { accessToken: value }, gitAuthSecret: 'a' },
      'not both spec.gitAuth.accessToken and',
    ],
    [
      { ...git, projectRepo: 'https://a:b@example.com/site', gitAuthSecret: 'a' },
      'a password in spec.projectRepo',
    ],
    [{ ...git, gitAuth: { sshAuth: { sshPrivateKey: value } } }, 'spec.gitAuth.sshAuth is of no use'],
    [
      { ...git, projectRepo: 'git://example.com/site', gitAuthSecret: 'a' },
      'spec.gitAuthSecret is of no use',
    ],
    [ssh, 'needs spec.gitAuth.sshAuth'],
    [{ ...ssh, gitAuth: { accessToken: value } }, 'not spec.gitAuth.accessToken'],
  ])('is refused for %j', (spec, message) => {
    const problem = { reason: 'SpecInvalid', retry: false, message: expect.stringContaining(message) };
    expect(() => source(spec)).toThrow(expect.objectContaining(problem));
  });
});

describe("a repository's address", () => {
  test.each([
    [' HTTPS://Example.com:443/a/b.git\n', { transport: 'https', url: 'https://example.com/a/b.git' }],
    [
      'http://a%40b:c%2F@[::1]:81/d',
      { transport: 'http', url: 'http://[::1]:81/d', login: { username: 'a@b', password: 'c/' } },
    ],
    ['git@example.com:a/b.git', { transport: 'ssh', url: 'git@example.com:a/b.git' }],
    ['example.com:~a/b', { transport: 'ssh', url: 'git@example.com:~a/b' }],
    ['git+ssh://example.com:2222/a', { transport: 'ssh', url: 'ssh://git@example.com:2222/a' }],
    ['git://example.com/a', { transport: 'git', url: 'git://example.com/a' }],
    ['file:///srv/a%20b', { transport: 'file', url: '/srv/a b' }],
  ])('%j is understood', (text, expected) => expect(parseRepository(text)).toEqual(expected));

  test.each([
    'ext::true',
    'helper::https://example.com/a',
    'ftp://example.com/a',
    '--help',
    'ssh://-V/a',
    'git@-V:a',
    'git@example.com:-a',
    'ssh://git:password@example.com/a',
    'https://example.com/a\nb',
    'git://example.com/a%0d%0Ab',
    'example.com/a',
    '../a',
    'file://a/b',
    `https://example.com/${'a'.repeat(3000)}`,
  ])('%j is refused without being quoted', (text) => {
    expect(() => parseRepository(text)).toThrow(/^spec.projectRepo must be an https.* or USER@HOST:PATH$/);
  });
});

describe("a Program's project file", () => {
  const fileOf = (program: object) => projectFileOf({ metadata: { name: 'site' }, program } as any);

  test('keeps every string as text, in characters that YAML allows', () => {
    const outputs = {
      a: ['no', '010', '2001-01-01', '${b.id}', '# c', 'd\r\n\te', '\u0085\u2028\u007f\ufeff', '🚢'],
    };
    const text = fileOf({ outputs });
    expect(parse(text, { version: '1.1' })).toEqual({ name: 'site', runtime: 'yaml', outputs });
    expect(text).toMatch(/^[\n -~🚢]*$/u);
  });

  test('cannot change the runtime, or round a number', () => {
    expect(() => fileOf({ runtime: 'python' })).toThrow('Program site may not set program.runtime');
    expect(() => fileOf({ variables: { id: 2 ** 60 } })).toThrow('write it as a string');
  });
});

describe('the settings', () => {
  test('allow no local repository, and give git only proxies and certificates', () => {
    const env = {
      HTTP_PROXY: 'http://127.0.0.1:1',
      SSL_CERT_FILE: '/ca.pem',
      GIT_SSL_NO_VERIFY: '1',
      REDIS_URL: 'a',
    };
    const { localRepositories, gitEnv } = readSourceSettings(env);
    expect(localRepositories).toEqual([]);
    expect(gitEnv).toEqual({
      HTTP_PROXY: env.HTTP_PROXY,
      http_proxy: env.HTTP_PROXY,
      GIT_SSL_CAINFO: '/ca.pem',
    });
  });

  test.each([
    ['LONGSHORE_STACK_LOCAL_REPOSITORIES', '/srv, git'],
    ['LONGSHORE_STACK_ARTIFACT_HOSTS', 'http://a/b'],
    ['LONGSHORE_STACK_TENANT_GIT_HOSTS', 'http://a/b'],
    ['LONGSHORE_STACK_KNOWN_HOSTS', '/nonexistent/known_hosts'],
    ['LONGSHORE_STACK_MAX_SOURCE_MEGABYTES', '0'],
  ])('name %s when it is wrong', async (name, text) => {
    await expect(async () => checkSourceSettings(readSourceSettings({ [name]: text }))).rejects.toThrow(name);
  });
});
