import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { inspect } from 'node:util';
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { stringify } from 'yaml';
import { createClient } from '../../../../infra/kube/client.ts';
import { connectCluster, findClusterConfig, inClusterConfig } from '../../../../infra/kube/connect.ts';
import { KubeconfigError } from '../../../../infra/kube/errors.ts';
import { selfSigned } from '../../../support/self-signed.ts';

const SECRET = 'hunter2-s3cr3t';
const pair = selfSigned('someone');
const exec = { apiVersion: 'client.authentication.k8s.io/v1', command: 'plugin' };
let directory: string;

beforeEach(async () => {
  directory = await mkdtemp(join(tmpdir(), 'longshore-kubeconfig-'));
  vi.stubEnv('HOME', directory);
  vi.stubEnv('KUBECONFIG', '');
  vi.stubEnv('KUBERNETES_SERVICE_HOST', '');
  vi.stubEnv('KUBERNETES_SERVICE_PORT', '');
});

afterEach(async () => {
  vi.unstubAllEnvs();
  await rm(directory, { recursive: true });
});

async function save(name: string, content: string | Buffer): Promise<string> {
  const file = join(directory, name);
  await mkdir(dirname(file), { recursive: true });
  await writeFile(file, content);
  return file;
}

function yaml({ name = 'main', cluster = {}, user = { token: SECRET } as object } = {}): string {
  return stringify({
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': name,
    clusters: [{ name, cluster: { server: 'https://127.0.0.1:1', ...cluster } }],
    users: [{ name, user }],
    contexts: [{ name, context: { cluster: name, user: name } }],
  });
}

async function configOf(content: string) {
  return findClusterConfig({ kubeconfig: await save('config', content) });
}

async function refusalOf(content: string | Buffer): Promise<string> {
  const error = await connectCluster({ kubeconfig: await save('config', content) }).catch((e: unknown) => e);
  expect(error).toBeInstanceOf(KubeconfigError);
  expect(inspect(error)).not.toContain(SECRET);
  return (error as Error).message;
}

describe('finding the configuration', () => {
  test('in a list the first entry of a name wins, and missing files are skipped', async () => {
    const first = await save('a', yaml({ cluster: { server: 'https://127.0.0.1:10' } }));
    const second = await save('b', yaml({ cluster: { server: 'https://127.0.0.1:20' } }));
    const third = await save('c', yaml({ name: 'other', cluster: { server: 'https://127.0.0.1:30' } }));
    const kubeconfig = [join(directory, 'absent'), '', await save('empty', ''), first, second, third].join(
      delimiter,
    );
    expect(await findClusterConfig({ kubeconfig })).toMatchObject({
      name: 'main',
      server: 'https://127.0.0.1:10',
    });
    expect(await findClusterConfig({ kubeconfig, context: 'other' })).toMatchObject({
      server: 'https://127.0.0.1:30',
    });
  });

  test('a path is relative to the file that holds it', async () => {
    const context = { name: 'mixed', context: { cluster: 'one', user: 'two' } };
    const kubeconfig = [
      await save('contexts', stringify({ contexts: [context], 'current-context': 'mixed' })),
      await save('one/config', yaml({ name: 'one', cluster: { 'certificate-authority': 'ca.crt' } })),
      await save('two/config', yaml({ name: 'two', user: { exec: { ...exec, command: './bin/login' } } })),
    ].join(delimiter);
    expect(await findClusterConfig({ kubeconfig })).toMatchObject({
      ca: { file: join(directory, 'one/ca.crt') },
      login: { exec: { command: join(directory, 'two/bin/login') } },
    });
  });

  test('the order is the option, KUBECONFIG, the home directory, the pod', async () => {
    await expect(findClusterConfig({})).rejects.toThrow(/\.kube\/config: no such file; give --kubeconfig/);
    vi.stubEnv('KUBERNETES_SERVICE_HOST', '127.0.0.1');
    expect((await findClusterConfig({})).name).toBe('in-cluster');
    await save('.kube/config', yaml({ name: 'home' }));
    expect((await findClusterConfig({})).name).toBe('home');
    vi.stubEnv('KUBECONFIG', await save('variable', yaml({ name: 'variable' })));
    expect((await findClusterConfig({})).name).toBe('variable');
    expect((await configOf(yaml({ name: 'option' }))).name).toBe('option');
  });

  test('a mistyped path or context never falls through to the pod', async () => {
    vi.stubEnv('KUBERNETES_SERVICE_HOST', '127.0.0.1');
    await expect(findClusterConfig({ kubeconfig: join(directory, 'typo') })).rejects.toThrow(
      'typo: no such file',
    );
    await expect(findClusterConfig({ context: 'prod' })).rejects.toThrow('no such file');
    const kubeconfig = await save('config', yaml());
    await expect(findClusterConfig({ kubeconfig, context: 'prod' })).rejects.toThrow(
      'has no context "prod" (contexts: main)',
    );
  });

  test('a pod on IPv6 has the identity that a kubeconfig with its CA has', async () => {
    await save('ca.crt', `${pair.cert.replaceAll('\n', '\r\n')}\r\n`);
    await save('token', `${SECRET}\n`);
    const config = inClusterConfig(
      { KUBERNETES_SERVICE_HOST: '::1', KUBERNETES_SERVICE_PORT: '6443' },
      directory,
    )!;
    expect(config.server).toBe('https://[::1]:6443');
    const identityOf = async (cert: string) =>
      (await createClient(await configOf(yaml({ cluster: { 'certificate-authority-data': btoa(cert) } }))))
        .identity;
    const { identity } = await createClient(config);
    expect(identity).toMatch(/^[0-9a-f]{8}$/);
    expect(await identityOf(pair.cert)).toBe(identity);
    expect(await identityOf(selfSigned('another').cert)).not.toBe(identity);
  });
});

describe('reading a file', () => {
  test.each<[string, (text: string) => string]>([
    ['CRLF', (text) => text.replaceAll('\n', '\r\n')],
    ['a BOM', (text) => `\ufeff${text}`],
    ['comments and empty documents', (text) => `# mine\n---\n---\n${text}---\n# end\n`],
    ['null sections', (text) => `${text}preferences: null\nextensions:\n`],
    ['a merge key', (text) => `x: &x { token: ${SECRET} }\n${text.replace(`token: ${SECRET}`, '<<: *x')}`],
    [
      'a broken entry that is not used',
      (text) => text.replace('users:', 'users:\n  - { name: x, user: { exec: 1 } }'),
    ],
  ])('with %s gives the same result', async (_name, change) => {
    expect(await configOf(change(yaml()))).toEqual(await configOf(yaml()));
  });

  test('a path prefix is kept without its trailing slash', async () => {
    const config = await configOf(yaml({ cluster: { server: 'https://127.0.0.1:1/k8s/clusters/c-1/' } }));
    expect(config.server).toBe('https://127.0.0.1:1/k8s/clusters/c-1');
  });

  test('a token file wins over a token, and a token over a plugin', async () => {
    expect((await configOf(yaml({ user: { token: 't', tokenFile: 'f', exec } }))).login.type).toBe(
      'tokenFile',
    );
    expect((await configOf(yaml({ user: { token: 't', exec } }))).login.type).toBe('token');
  });

  test('no credential is used over plain http', async () => {
    expect((await configOf(yaml({ cluster: { server: 'http://127.0.0.1:1' } }))).login).toEqual({
      type: 'none',
    });
  });

  test('connecting runs no plugin, and a printed client shows no credential', async () => {
    const client = await connectCluster({ kubeconfig: await save('a', yaml({ user: { exec } })) });
    expect(client).toMatchObject({ name: 'main', server: 'https://127.0.0.1:1' });
    const withToken = await connectCluster({ kubeconfig: await save('b', yaml()) });
    expect(inspect(withToken, { depth: null }) + JSON.stringify(withToken)).not.toContain(SECRET);
  });
});

describe('a refusal names the cause and no credential', () => {
  test.each<[string | Buffer, string | RegExp]>([
    [yaml().replace(SECRET, `"${SECRET}`), /not valid YAML at line \d+/],
    [yaml().replace(SECRET, `${SECRET}: x: y`), /not valid YAML at line \d+/],
    [yaml().replace(SECRET, `*${SECRET}`), 'an alias is undefined'],
    [Buffer.from(yaml(), 'utf16le'), 'save it as UTF-8'],
    [SECRET, 'must be a mapping'],
    ['', 'has no current-context'],
    [`kind: Secret\ndata: { a: ${SECRET} }`, 'its kind is not Config'],
    [yaml().replace('user: main', 'user: nobody'), 'its user "nobody" is not defined'],
    [yaml().replace('users:', 'users:\n  - name: main'), 'two users named "main"'],
  ])('file %#', async (content, cause) => {
    expect(await refusalOf(content)).toMatch(cause);
  });

  test('a file past the size limit', async () => {
    expect(await refusalOf(Buffer.alloc(17 * 2 ** 20, '#'))).toContain('larger than 16 MiB');
  });

  test.each<[object, string]>([
    [{ server: '' }, 'cluster "main": server is missing'],
    [
      { server: 'localhost:6443', 'certificate-authority': 'ca' },
      'server must be a URL that starts with https://',
    ],
    [{ server: `https://me:${SECRET}@127.0.0.1` }, 'no user name or password'],
    [{ 'proxy-url': `ftp://me:${SECRET}@127.0.0.1` }, 'proxy-url must be a URL'],
    [{ 'insecure-skip-tls-verify': 'false' }, 'must be true or false'],
    [{ 'insecure-skip-tls-verify': true, 'certificate-authority': 'ca' }, 'keep one'],
    [{ 'certificate-authority': 'absent.crt' }, 'absent.crt (ENOENT)'],
    [{ 'certificate-authority': 'config' }, 'not a PEM certificate'],
    [{ 'certificate-authority-data': pair.cert }, 'must be PEM, encoded in base64'],
  ])('cluster %#', async (cluster, cause) => {
    expect(await refusalOf(yaml({ cluster }))).toContain(cause);
  });

  test.each<[object, string]>([
    [{ token: [SECRET] }, 'user "main": token must be text'],
    [{ token: `${SECRET}\nx-other: header` }, 'has a line break'],
    [{ tokenFile: 'absent' }, 'cannot read the token file'],
    [{ 'token-file': 'token' }, 'write tokenFile'],
    [{ 'client-certificate-data': btoa(pair.cert) }, 'needs both client-certificate and client-key'],
    [
      { 'client-certificate-data': btoa(pair.cert), 'client-key-data': btoa(selfSigned('x').key) },
      'not a usable pair',
    ],
    [
      { 'client-certificate-data': btoa(pair.cert), 'client-key': `${SECRET}\nmore` },
      'looks like its content',
    ],
    [{ 'auth-provider': { name: 'gcp', config: { 'access-token': SECRET } } }, 'gke-gcloud-auth-plugin'],
    [{ 'auth-provider': { name: 'oidc', config: { 'id-token': SECRET } } }, 'idp-issuer-url is missing'],
    [{ exec: { ...exec, apiVersion: 'client.authentication.k8s.io/v1alpha1' } }, 'exec: apiVersion must be'],
    [{ exec: { ...exec, interactiveMode: 'Often' } }, 'interactiveMode must be'],
    [{ exec: { ...exec, args: ['--port', 8000] } }, 'args[1] must be text'],
    [{ 'as-groups': ['admins'] }, 'need as'],
    [{ as: 'me\r\nx: y' }, 'control character'],
  ])('user %#', async (user, cause) => {
    expect(await refusalOf(yaml({ user }))).toContain(cause);
  });
});
