// What the built command does before it needs a cluster: help, settings and manifests.
import { describe, expect, it } from 'vitest';
import { parseAllDocuments } from 'yaml';
import manifest from '../../../package.json' with { type: 'json' };
import { type Env, runCli } from '../../support/cli-process.ts';

const documents = (text: string): any[] => parseAllDocuments(text).map((document) => document.toJS());
describe('help', () => {
  it('gives the version and the commands', async () => {
    expect(await runCli(['--version'])).toMatchObject({ code: 0, stdout: `${manifest.version}\n` });
    const { stdout } = await runCli(['--help']);
    for (const name of ['dev', 'run', 'watch', 'work', 'plan', 'manifests'])
      expect(stdout).toContain(`\n  ${name} `);
  });

  it('names variables and defaults, never their values', async () => {
    const env = { REDIS_URL: 'redis://:hunter2@127.0.0.1', REDIS_PASSWORD: 'hunter2' };
    const { code, stdout } = await runCli(['work', '--help'], { env });
    expect(code).toBe(0);
    expect(stdout.replace(/\s+/g, ' ')).toContain('(default: 16, env: LONGSHORE_CONCURRENCY)');
    expect(stdout).toContain('REDIS_PASSWORD');
    expect(stdout).not.toContain('hunter2');
  });
});

describe('a wrong setting', () => {
  const REDIS_URL = 'unix:///nonexistent/redis.sock';

  it.each<[string, Env, number, RegExp]>([
    ['run', { WATCH_NAMESPACE: ' , ,' }, 1, /WATCH_NAMESPACE.* names no namespace/],
    ['watch', { WATCH_NAMESPACE: 'default,Foo' }, 1, /WATCH_NAMESPACE.* invalid name "Foo"/],
    ['dev', { WATCH_NAMESPACE: 'a/b' }, 1, /WATCH_NAMESPACE.* invalid name "a\/b"/],
    ['manifests rbac', { WATCH_NAMESPACE: ',' }, 1, /WATCH_NAMESPACE.* names no namespace/],
    ['plan', { WATCH_NAMESPACE: ',' }, 2, /WATCH_NAMESPACE.* names no namespace/],
    ['plan --drain', {}, 2, /unknown option '--drain'/],
    ['work', {}, 1, /No Redis is given.*REDIS_URL/],
    ['run', { KUBERNETES_SERVICE_HOST: '127.0.0.1' }, 1, /in a pod.*REDIS_URL/],
    ['work --deadline 5s', { REDIS_URL }, 1, /--deadline .* needs --drain/],
    ['work', { REDIS_URL }, 1, /kubeconfig \/nonexistent\/kubeconfig: no such file/],
    ['work --redis redis://:hunter2/x@127.0.0.1', {}, 1, /--redis .* Percent-encode/],
    ['work --redis-password=hunter2', {}, 1, /unknown option '--redis-password'/],
    ['manifests crds --functions redis://:hunter2@127.0.0.1', {}, 1, /there is no module/],
    ['manifests crds --functions rbca', {}, 1, /not a bundled function \(rbac, fleet-rbac, /],
  ])('ends `%s` with %j', async (command, env, expectedCode, message) => {
    const { code, stdout, stderr } = await runCli(command.split(' '), { env });
    expect(stderr).toMatch(message);
    expect(stderr).not.toMatch(/^\s+at |hunter2/m);
    expect({ code, stdout }).toEqual({ code: expectedCode, stdout: '' });
  });
});

describe('manifests', () => {
  it('prints the CRD of the default function, and that of deployed ones', async () => {
    const { code, stdout } = await runCli(['manifests', 'crds']);
    expect(code).toBe(0);
    expect(documents(stdout).map(({ spec }) => spec.names.kind)).toEqual(['RBACDefinition', 'Function']);
  });
});
