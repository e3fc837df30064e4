import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { AllowList } from '../../../infra/net/allow-list.ts';
import { clusterSecret } from '../../../worker/fleet/cluster-secret.ts';
import { accessOf, readSpec, withLastGood } from '../../../worker/fleet/registration.ts';
import { Profiles } from '../../../worker/fleet/profiles.ts';
import { base64, kubeconfigText } from '../../support/registrations.ts';
import { selfSigned } from '../../support/self-signed.ts';

const TOKEN = 'very-private-token';
const pair = selfSigned('member');
const cluster = { server: 'https://127.0.0.1:6443', 'certificate-authority-data': base64(pair.cert) };
const good = kubeconfigText(cluster, { token: TOKEN });
const directory = mkdtempSync(join(tmpdir(), 'longshore-profiles-'));
afterAll(() => rmSync(directory, { recursive: true }));

const cloud = {
  command: 'login',
  args: ['--role=role-{tenant}', '{cluster}'],
  env: { CLUSTER: '{cluster}' },
  tenants: ['shop', 'bank'],
  servers: ['127.0.0.1:6443'],
  parameters: { cluster: '.*' },
};

function profilesOf(profiles: object) {
  writeFileSync(join(directory, 'profiles.yaml'), stringify({ profiles }));
  return Profiles.read(join(directory, 'profiles.yaml'));
}

const policy = { servers: new AllowList(['127.0.0.1']), profiles: await profilesOf({ cloud }) };

function read(kubeconfig: string, rest: object = {}, annotations: object = {}) {
  const secret: any = clusterSecret({ tenant: 'shop', name: 'east', kubeconfig, ...rest });
  Object.assign(secret.metadata.annotations, annotations);
  return readSpec('longshore', secret, policy);
}

describe('an untrusted kubeconfig', () => {
  const token = { token: TOKEN };
  const laughs = Array.from({ length: 9 }, (_, i) => `a${i + 1}: &a${i + 1} [${`*a${i},`.repeat(9)}]`);
  test.each([
    ['tokenFile names a file', kubeconfigText(cluster, { tokenFile: 'token' })],
    ['client-key names a file', kubeconfigText(cluster, { 'client-key': 'key', ...token })],
    [
      'certificate-authority names a file',
      kubeconfigText({ ...cluster, 'certificate-authority': 'ca' }, token),
    ],
    ['exec is not allowed', kubeconfigText(cluster, { exec: { command: 'true' }, ...token })],
    ['auth-provider is not allowed', kubeconfigText(cluster, { 'auth-provider': { name: 'oidc' } })],
    [
      'exec is not allowed',
      stringify(parse(good)).replace(`token: ${TOKEN}`, '<<: { exec: { command: x } }'),
    ],
    ['must start with https', kubeconfigText({ server: 'http://127.0.0.1' }, token)],
    ['server: 127.0.0.2 port 443 is not allowed', kubeconfigText({ server: 'https://127.0.0.2' }, token)],
    ['server: 127.0.0.2 port 443 is not allowed', kubeconfigText({ server: 'https://0x7f.2' }, token)],
    [
      'proxy-url: 127.0.0.2 port 80',
      kubeconfigText({ ...cluster, 'proxy-url': `http://u:${TOKEN}@127.0.0.2` }, token),
    ],
    ['no user name or password', kubeconfigText({ server: `https://u:${TOKEN}@127.0.0.1` }, token)],
    ['has a line break', kubeconfigText(cluster, { token: `${TOKEN}\nx: y` })],
    ['is not valid YAML', `token: "${TOKEN}`],
    ['larger than 128 KiB', good + ' '.repeat(131_072)],
    ['nested more than 24 deep', '['.repeat(100_000)],
    ['nested more than 24 deep', '- '.repeat(50_000)],
    ['more than 16 YAML aliases', ['a0: &a0 x', ...laughs].join('\n')],
    ['too many entries', Array.from({ length: 9000 }, (_, i) => `k${i}: 1`).join('\n')],
    ['missing or empty', ''],
  ])('is refused: %s', async (cause, kubeconfig) => {
    const { access, problem } = await read(kubeconfig);
    expect(access).toBeUndefined();
    expect(problem).toContain(cause);
    expect(problem).not.toContain(TOKEN);
  });

  test('reads the same with a BOM, CRLF, comments and empty documents', async () => {
    const saved = `\ufeff# mine\n---\n${stringify(parse(good))}---\n`.replaceAll('\n', '\r\n');
    const [clean, asSaved] = [await read(good), await read(saved)];
    expect(clean.access?.config.login).toEqual({ type: 'token', token: TOKEN });
    expect(asSaved.access).toEqual(clean.access);
  });
});

describe('annotations', () => {
  test('round-trip through the Secret, and a tenant cannot set the hub label', async () => {
    const options = { namespaces: ['a', 'b'], grants: ['sync'], limits: { rate: 5, inFlight: 2 } };
    const spec = await read(good, {
      ...options,
      mode: 'observe',
      labels: { env: 'x', 'longshore.dev/hub': 'true' },
    });
    expect([spec.mode, spec.options]).toEqual(['observe', { ...options, labels: { env: 'x' } }]);
  });

  test.each([
    ['namespaces', ' , '],
    ['namespaces', 'Shop'],
    ['rate', 'fast'],
    ['in-flight', '0'],
    ['profile-parameters', 'a=b'],
  ])('%s: %j is refused, and never read as no limit', async (name, value) => {
    const { options, access, problem } = await read(good, {}, { [`longshore.dev/${name}`]: value });
    expect(options && access).toBeUndefined();
    expect(problem).toContain(name);
  });

  test('a mistake in one holds back no change of the labels or the grants', async () => {
    const options = { labels: { env: 'prod' }, grants: ['sync'], namespaces: ['a'], limits: { rate: 5 } };
    const before = await read(good, options);
    const edited = async (annotations: object) =>
      withLastGood(await read(good, { labels: { env: 'retired' } }, annotations), before).options;
    const relabelled = { ...options, labels: { env: 'retired' } };
    expect(await edited({ 'longshore.dev/rate': 'fast' })).toEqual({ ...relabelled, grants: [] });
    expect(await edited({ 'longshore.dev/grants': 'Sync!' })).toEqual(relabelled);
  });

  test('a mistyped mode pauses', async () => {
    const spec = await read(good, { mode: 'pause' });
    expect(spec).toMatchObject({ mode: 'paused', problem: expect.stringContaining('longshore.dev/mode') });
  });
});

describe('a credential profile', () => {
  const use = { profile: 'cloud', parameters: { cluster: 'east-1' } };

  test("replaces the kubeconfig's user, plugin and impersonation included", async () => {
    const { access } = await read(kubeconfigText(cluster, { exec: { command: 'x' }, as: 'admin' }), use);
    const exec = { command: 'login', args: ['--role=role-shop', 'east-1'], env: { CLUSTER: 'east-1' } };
    expect(access?.config).toMatchObject({ login: { exec }, impersonate: undefined });
  });

  test.each(['--profile=admin', '-x', 'a b', 'a\n', 'file://x', 'a/../b', 'a..b', '{tenant}', '@x', ''])(
    'refuses the parameter %j, though the pattern allows it',
    async (value) => {
      const { problem } = await read(good, { ...use, parameters: { cluster: value } });
      expect(problem).toContain('a value that the profile cloud does not allow');
    },
  );

  test.each([
    ['no credential profile "cloud" for the tenant other', {}, { tenant: 'other' }],
    ['no credential profile "absent" for the tenant shop', {}, { profile: 'absent' }],
    ['has no parameter "tenant"', {}, { parameters: { cluster: 'a', tenant: 'bank' } }],
    ['needs the parameter "cluster"', {}, { parameters: {} }],
    ['port 6444 is not allowed by the credential profile', { server: 'https://127.0.0.1:6444' }, {}],
    ['proxy-url is not allowed', { 'proxy-url': 'http://127.0.0.1:6443' }, {}],
    ['tls-server-name is not allowed', { 'tls-server-name': 'other' }, {}],
    ['path /proxy is not allowed', { server: 'https://127.0.0.1:6443/proxy' }, {}],
    ['skip-tls-verify is not', { 'certificate-authority-data': '', 'insecure-skip-tls-verify': true }, {}],
  ])('is refused: %s', async (cause, fields, rest) => {
    const { problem } = await read(kubeconfigText({ ...cluster, ...fields }, {}), { ...use, ...rest });
    expect(problem).toContain(cause);
  });

  describe('with a proxy and paths', () => {
    const servers = [
      'https://127.0.0.1/k8s/{tenant}/{cluster}',
      'https://127.0.0.1:8443/any/*/',
      '127.0.0.1:6443',
    ];
    async function outcomeOf(fields: object) {
      const profiles = await profilesOf({
        cloud: { ...cloud, servers, proxy: 'http://me:pw@127.0.0.2:3128' },
      });
      const kubeconfig = kubeconfigText({ ...cluster, ...fields }, {});
      const secret: any = clusterSecret({ tenant: 'shop', name: 'east', kubeconfig, ...use });
      const { access, problem } = await readSpec('longshore', secret, { ...policy, profiles });
      return problem ?? access!.config.proxyUrl;
    }

    test.each([
      { server: 'https://127.0.0.1/k8s/shop/east-1/' },
      { server: 'https://127.0.0.1:8443/any/c-1' },
      { 'proxy-url': 'http://127.0.0.2:3128' },
    ])("takes %j, through the operator's proxy", async (fields) => {
      expect(await outcomeOf(fields)).toBe('http://me:pw@127.0.0.2:3128');
    });

    test.each([
      { server: 'https://127.0.0.1/k8s/bank/east-1' },
      { server: 'https://127.0.0.1/k8s/shop/east-1/api/v1/namespaces/shop/pods/mine/proxy' },
      { server: 'https://127.0.0.1' },
      { server: 'https://127.0.0.1:6443/any/c-1' },
      { server: 'https://127.0.0.1:8443/any/c-1%2Fproxy' },
      { server: 'https://127.0.0.1:8443/any/%2e%2e' },
      { 'proxy-url': 'http://127.0.0.1:3128' },
    ])('refuses %j', async (fields) => {
      expect(await outcomeOf(fields)).toMatch(/is not allowed (by the|with a) credential profile/);
    });
  });

  test('a repeated key in the file is refused, since it would silently drop a rule', async () => {
    writeFileSync(join(directory, 'twice.yaml'), stringify({ profiles: { cloud } }).repeat(2));
    await expect(Profiles.read(join(directory, 'twice.yaml'))).rejects.toThrow('duplicate key');
  });

  test("ties a parameter to the tenant's name", async () => {
    const profiles = await profilesOf({ cloud: { ...cloud, parameters: { cluster: '{tenant}_\\w+' } } });
    expect(profiles.use('cloud', 'shop', { cluster: 'shop_1' }).exec.args[1]).toBe('shop_1');
    expect(() => profiles.use('cloud', 'shop', { cluster: 'bank_shop_1' })).toThrow('does not allow');
  });

  test.each([
    ['would share one identity', { args: ['{cluster}'] }],
    ['{region} is not among its parameters', { args: ['{tenant}', '{region}'] }],
    ['command must have no placeholder', { command: '{cluster}' }],
    ['must not allow every address', { servers: ['*:443'] }],
    ['must not allow every address', { servers: ['0.0.0.0/0'] }],
    ['must not allow every address', { servers: ['https://*/k8s'] }],
    ['{zone} is not among its parameters', { servers: ['https://127.0.0.1/{zone}'] }],
    ['socks5:// URL', { proxy: '127.0.0.1:3128' }],
    ['profiles.cloud.servers', { servers: undefined }],
    ['Invalid regular expression', { parameters: { cluster: '(' } }],
    ['"tenant"', { tenant: 'shop' }],
  ])('is checked at start: %s', async (cause, fields) => {
    await expect(profilesOf({ cloud: { ...cloud, ...fields } })).rejects.toThrow(cause);
  });
});

describe("Argo CD's Secret", () => {
  function argo(config: object | string, data: Record<string, string> = {}, annotations = {}) {
    const text = typeof config === 'string' ? config : JSON.stringify(config);
    const fields = Object.entries({ server: cluster.server, config: text, ...data });
    const secret: any = {
      metadata: { namespace: 'shop', name: 'cluster-123', annotations },
      data: Object.fromEntries(fields.map(([key, value]) => [key, base64(value)])),
    };
    return readSpec('argocd', secret, policy);
  }

  test('gives certificates, a proxy, a name and namespaces', async () => {
    const [caData, keyData] = [base64(pair.cert), base64(pair.key)];
    const tlsClientConfig = { insecure: false, serverName: 'api', caData, certData: caData, keyData };
    const config = { tlsClientConfig, proxyUrl: 'http://127.0.0.1:3128', disableCompression: true };
    expect(await argo(config, { name: 'east', namespaces: 'b, a' })).toMatchObject({
      ref: { tenant: 'shop', name: 'east' },
      options: { namespaces: ['a', 'b'] },
      access: {
        config: {
          tlsServerName: 'api',
          proxyUrl: 'http://127.0.0.1:3128/',
          clientCertificate: { key: { data: pair.key } },
        },
      },
    });
    expect((await argo({}, { name: 'arn:aws:eks:x/y' })).ref.name).toBe('cluster-123');
  });

  test('takes only the cluster name from awsAuthConfig, and only through a profile', async () => {
    const config = { awsAuthConfig: { clusterName: 'east-1', roleARN: 'role-bank' } };
    expect((await argo(config)).problem).toContain('awsAuthConfig is not run');
    const { access } = await argo(config, {}, { 'longshore.dev/profile': 'cloud' });
    expect(access?.config.login).toMatchObject({ exec: { args: ['--role=role-shop', 'east-1'] } });
  });

  test.each([
    ['execProviderConfig is not run', { execProviderConfig: { command: 'x' } }, {}],
    ['in-cluster address', {}, { server: 'https://kubernetes.default.svc' }],
    ['config: must be a JSON object', `{"bearerToken": "${TOKEN}`, {}],
    ['proxy-url: 127.0.0.2', { proxyUrl: 'http://127.0.0.2' }, {}],
  ])('is refused: %s', async (cause, config, data) => {
    const { access, problem } = await argo(config, data);
    expect([access, problem]).toEqual([undefined, expect.stringContaining(cause)]);
    expect(problem).not.toContain(TOKEN);
  });
});

test('refreshed OIDC tokens are no new revision, and another client is', async () => {
  const revisionOf = async (token: string, clientId = 'app') => {
    const oidc = {
      file: 'config',
      user: 'me',
      issuer: 'https://login.test',
      clientId,
      idToken: token,
      refreshToken: token,
    };
    return (await accessOf({ ...(await read(good)).access!.config, login: { type: 'oidc', oidc } })).revision;
  };
  expect(await revisionOf('new')).toBe(await revisionOf('old'));
  expect(await revisionOf('old', 'other')).not.toBe(await revisionOf('old'));
});
