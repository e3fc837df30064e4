// The programs beside Trivy's scans: those that give logins, and Trivy's own version.
import { mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { programsUntil } from 'longshore';
import { expect, it, onTestFinished } from 'vitest';
import { LoginProgram } from '../../../functions/vulnerabilities/login-programs.ts';
import { parseReference } from '../../../functions/vulnerabilities/reference.ts';
import { readSettings } from '../../../functions/vulnerabilities/settings.ts';
import { versionOfUnnamed } from '../../../functions/vulnerabilities/version.ts';

const apiVersion = 'credentialprovider.kubelet.k8s.io/v1';
const RULE = { registries: ['*.example.com/team', 'docker.io'], clusters: ['hub/*'], namespaces: ['shop-*'] };
const rulesOf = (rules: unknown, env = {}) =>
  readSettings({ ...env, LONGSHORE_VULNERABILITIES_LOGINS: JSON.stringify(rules) }).logins;

async function script(body: string) {
  const directory = await mkdtemp(join(tmpdir(), 'longshore-programs-'));
  onTestFinished(() => rm(directory, { recursive: true }));
  await mkdir(join(directory, 'bin'));
  const path = join(directory, 'bin', 'program');
  await writeFile(path, `#!/bin/sh\n${body}\n`, { mode: 0o755 });
  return path;
}

async function loginProgram(protocol: string, answer: object, status = 0) {
  const path = await script(
    `echo "$*|$(cat)|$ROLE$REDIS_URL" >> "$0.calls"; echo "$ANSWER"; echo "$ANSWER" >&2; exit ${status}`,
  );
  const rule = { ...RULE, [protocol]: path, env: { ANSWER: JSON.stringify(answer) } };
  const program = new LoginProgram(rulesOf([rule], { ROLE: 'reader', REDIS_URL: 'redis://' })[0]!, 60_000);
  const { exec } = programsUntil(new AbortController().signal);
  return {
    ask: (image: string, namespace = 'shop-1', tenant = 'hub') =>
      program.ask({ exec, cluster: { tenant, name: 'east', labels: {} } }, namespace, parseReference(image)),
    calls: async () => (await readFile(`${path}.calls`, 'utf8').catch(() => '')).split('\n').slice(0, -1),
  };
}

it('asks a Docker helper once for a registry, and only for whom and what is listed', async () => {
  const { ask, calls } = await loginProgram('helper', { Username: 'AWS', Secret: 'hunter2' });
  const [{ entries }] = await Promise.all([ask('a.example.com/team/x'), ask('a.example.com/team/y')]);
  expect(entries).toMatchObject([{ host: 'a.example.com', login: { username: 'AWS', password: 'hunter2' } }]);
  await ask('a.example.com/team/z');
  await ask('nginx');
  const refused = await Promise.all([
    ask('a.example.com/team/x', 'other'),
    ask('a.example.com/team/x', 'shop-1', 'tenant'),
    ask('a.example.com/team-b/x'),
    ask('a.example.com.evil.test/team/x'),
  ]);
  expect(refused.flatMap((answer) => answer.entries)).toEqual([]);
  expect(await calls()).toEqual(['get|a.example.com|reader', 'get|https://index.docker.io/v1/|reader']);
});

it.for([
  ['Image', '1h', 3],
  ['Registry', undefined, 2],
  ['Global', '1h0m0s', 1],
  ['Global', '0s', 4],
] as const)("keeps a provider's answer by %s for %s", async ([cacheKeyType, cacheDuration, runs]) => {
  const auth = { '*.example.com': { username: 'u', password: 'p' } };
  const answer = { apiVersion, kind: 'CredentialProviderResponse', cacheKeyType, cacheDuration, auth };
  const { ask, calls } = await loginProgram('provider', answer);
  for (const image of [
    'a.example.com/team/x:1',
    'a.example.com/team/x:2',
    'a.example.com/team/y',
    'b.example.com/team/x',
  ])
    expect((await ask(image)).entries).toMatchObject([{ host: '*.example.com', login: { password: 'p' } }]);
  const request = { apiVersion, kind: 'CredentialProviderRequest', image: 'a.example.com/team/x' };
  expect((await calls())[0]).toBe(`|${JSON.stringify(request)}|reader`);
  expect(await calls()).toHaveLength(runs);
});

it.for([0, 3])('quotes nothing of a program that prints nonsense and ends with %i', async (status) => {
  const { ask } = await loginProgram('provider', { password: 'hunter2' }, status);
  expect((await ask('nginx')).problem).toMatch(
    /^The login program \S+ (ended with 3|gave no Cred\w+ of \S+)$/,
  );
});

it('names what is wrong with a rule', () => {
  expect(() => rulesOf([RULE])).toThrow('needs either helper or provider');
  expect(() => rulesOf([{ ...RULE, helper: 'x', clusters: ['east'] }])).toThrow('TENANT/NAME');
  expect(() => readSettings({ LONGSHORE_VULNERABILITIES_LOGINS: '- env: {A: hunter2' })).toThrow(
    /^LONGSHORE_VULNERABILITIES_LOGINS is not valid JSON$/,
  );
});

it('tells two builds apart that have no version', async () => {
  const [one, other] = [
    await versionOfUnnamed(await script('one')),
    await versionOfUnnamed(await script('other')),
  ];
  expect(one).toMatch(/^dev\+[0-9a-f]{12}$/);
  expect(one).not.toBe(other);
});
