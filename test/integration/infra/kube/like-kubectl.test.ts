// Wherever kubectl connects, Longshore connects, as the same user and by the same way. kubectl is the oracle: both ask one
// API server who they are, through fronts and proxies on loopback. Only those proxies know the names under `.test`.
import { once } from 'node:events';
import * as fs from 'node:fs';
import https from 'node:https';
import { dirname, join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { stringify } from 'yaml';
import { MAIN } from '../../../support/cli-process.ts';
import { follow, typeOf } from '../../../support/kube-harness.ts';
import {
  alice,
  askKubectl,
  askLongshore,
  configOf,
  directory,
  type Env,
  FRESH,
  front,
  issuerPort,
  leafOnlyFront,
  LOCKED_PROXY,
  newProcess,
  NO_CA,
  oidcUser,
  other,
  passThrough,
  pki,
  plainFront,
  plane,
  proxied,
  PROXY,
  REMOTE,
  run,
  save,
  SOCKS,
  startRig,
  stopRig,
  TLS_PROXY,
  trusting,
  utf16,
  whoIs,
  withUser,
  yaml,
} from './like-kubectl/rig.ts';
import { warningTests } from './like-kubectl/warnings.ts';
import { writeBackTests } from './like-kubectl/write-back.ts';

beforeAll(startRig);
afterEach(() => void vi.unstubAllEnvs());
afterAll(stopRig);

/** A pattern stands for a refusal by both, and is Longshore's cause. Otherwise it is the user, and any proxy on the way. */
type Row = [name: string, kubeconfig: string | Buffer | (() => string), expected: string | RegExp, env?: Env];

function compare(rows: Row[]): void {
  test.each(rows)('%s', async (_name, kubeconfig, expected, env) => {
    async function outcomeOf(ask: typeof askLongshore): Promise<string | Error> {
      proxied.clear();
      const file = save(typeof kubeconfig === 'function' ? kubeconfig() : kubeconfig);
      return ask(file, env).then(
        (user) => [user, ...[...proxied].sort()].join(' via '),
        (error: Error) => error,
      );
    }
    const outcomes = { kubectl: await outcomeOf(askKubectl), longshore: await outcomeOf(askLongshore) };
    if (typeof expected === 'string')
      return expect(outcomes).toEqual({ kubectl: expected, longshore: expected });
    expect(outcomes).toMatchObject({
      kubectl: expect.any(Error),
      longshore: { message: expect.stringMatching(expected) },
    });
  });
}

describe('trust', () => {
  const store = dirname(save(pki.root, 'store/company'));
  save('not a certificate', 'store/README');
  save('', 'store/nested/empty');
  const broken = '-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n';
  const certificate = { 'client-certificate-data': btoa(alice.cert), 'client-key-data': btoa(alice.key) };
  compare([
    ['a root', yaml(), 'ann'],
    ['an intermediate without its root', yaml(trusting(pki.intermediate)), 'ann'],
    [
      'an intermediate that the server does not send',
      yaml({ ...trusting(pki.intermediate), server: `https://127.0.0.1:${leafOnlyFront}` }),
      'ann',
    ],
    ["the server's own certificate", yaml(trusting(pki.leaf)), 'ann'],
    [
      'a bundle with comments and CRLF',
      yaml(trusting(`# ours\n${other.root}\n${pki.root}`.replaceAll('\n', '\r\n'))),
      'ann',
    ],
    ['a bundle with a broken entry', yaml(trusting(other.root + broken + pki.root)), 'ann'],
    [
      'a root, and no intermediate anywhere',
      yaml({ server: `https://127.0.0.1:${leafOnlyFront}` }),
      /certificate/,
    ],
    ["another's intermediate", yaml(trusting(other.intermediate)), /certificate/],
    ['no CA', yaml(NO_CA), /certificate/],
    ['no verification', yaml({ ...NO_CA, 'insecure-skip-tls-verify': true }), 'ann'],
    ['tls-server-name', yaml({ 'tls-server-name': 'api.corp.test' }), 'ann'],
    ['a wrong tls-server-name', yaml({ 'tls-server-name': 'other.test' }), /does not match/],
    ['SSL_CERT_FILE', yaml(NO_CA), 'ann', { SSL_CERT_FILE: save(other.root + broken + pki.root) }],
    ['an intermediate in SSL_CERT_FILE', yaml(NO_CA), 'ann', { SSL_CERT_FILE: save(pki.intermediate) }],
    [
      'a list in SSL_CERT_DIR',
      yaml(NO_CA),
      'ann',
      { SSL_CERT_DIR: `/absent:${store}`, SSL_CERT_FILE: '/absent' },
    ],
    ["the system's store beside a CA", yaml(trusting(other.root)), /certificate/, { SSL_CERT_DIR: store }],
    [
      "the system's store and a client certificate",
      () => {
        fs.copyFileSync(plane.caFile, join(store, 'plane'));
        return yaml({ ...NO_CA, server: `https://127.0.0.1:${passThrough}` }, certificate);
      },
      'alice',
      { SSL_CERT_DIR: store },
    ],
  ]);

  test('NODE_EXTRA_CA_CERTS still counts', async () => {
    expect(await askLongshore(save(yaml(NO_CA)), { NODE_EXTRA_CA_CERTS: save(pki.root) })).toBe('ann');
  });

  test("the system's store is not read for a kubeconfig with a CA, and once for all without", async () => {
    const SSL_CERT_FILE = save(other.root);
    const connect = await newProcess({ SSL_CERT_FILE });
    await whoIs(await connect(save(yaml())));
    fs.writeFileSync(SSL_CERT_FILE, pki.root);
    await whoIs(await connect(save(yaml(NO_CA))));
    fs.rmSync(SSL_CERT_FILE);
    expect(await whoIs(await connect(save(yaml(NO_CA))))).toBe('ann');
  });

  test("a function's agent, as for a registry, trusts alike", async () => {
    await newProcess({ SSL_CERT_DIR: store });
    const { createGuardedAgent } = await import('../../../../infra/net/guarded-agent.ts');
    async function statusWith(ca?: string) {
      const agent = createGuardedAgent({ secure: true, allow: ['127.0.0.1'], ca });
      onTestFinished(() => agent.destroy());
      const [response] = await once(https.get(`https://127.0.0.1:${front}/version`, { agent }), 'response');
      return response.resume().statusCode;
    }
    expect([await statusWith(), await statusWith(pki.intermediate)]).toEqual([200, 200]);
    await expect(statusWith(other.root)).rejects.toThrow('certificate');
  });
});

describe('proxies', () => {
  const HTTPS_PROXY = `http://${PROXY}`;
  const via = 'ann via http api.corp.test';
  const plain = { ...NO_CA, server: `http://api.corp.test:${plainFront}` };
  compare([
    ['HTTPS_PROXY', yaml(REMOTE), via, { HTTPS_PROXY }],
    ['https_proxy, without a scheme', yaml(REMOTE), via, { HTTPS_PROXY: '', https_proxy: PROXY }],
    ['both, and upper case wins', yaml(REMOTE), via, { HTTPS_PROXY, https_proxy: `socks5://${SOCKS}` }],
    [
      'a password',
      yaml(REMOTE),
      'ann via locked api.corp.test',
      { HTTPS_PROXY: `http://me:p%40ss@${LOCKED_PROXY}` },
    ],
    [
      'a wrong password',
      yaml(REMOTE),
      /proxy [\d.:]+ of HTTPS_PROXY: the proxy answered 407$/,
      { HTTPS_PROXY: `me:no@${LOCKED_PROXY}` },
    ],
    ['socks5h', yaml(REMOTE), 'ann via socks api.corp.test', { HTTPS_PROXY: `socks5h://${SOCKS}` }],
    [
      "TLS to the proxy, under the kubeconfig's CA",
      yaml(REMOTE),
      'ann via https api.corp.test',
      { HTTPS_PROXY: TLS_PROXY },
    ],
    [
      'TLS to a proxy that nobody vouches for',
      yaml({ ...REMOTE, ...NO_CA }),
      /certificate/,
      { HTTPS_PROXY: TLS_PROXY },
    ],
    ['loopback, which is never proxied', yaml(), 'ann', { HTTPS_PROXY }],
    ['localhost, likewise', yaml({ server: `https://localhost:${front}` }), 'ann', { HTTPS_PROXY }],
    [
      'NO_PROXY for others',
      yaml(REMOTE),
      via,
      { HTTPS_PROXY, NO_PROXY: 'orp.test,.api.corp.test,corp.test:1,127.0.0.0/8' },
    ],
    [
      'proxy-url, which wins',
      yaml({ 'proxy-url': `socks5://${SOCKS}` }),
      'ann via socks 127.0.0.1',
      { HTTPS_PROXY, NO_PROXY: '*' },
    ],
    [
      'proxy-url with a password',
      yaml({ 'proxy-url': `http://me:p%40ss@${LOCKED_PROXY}` }),
      'ann via locked 127.0.0.1',
    ],
    ['proxy-url without a scheme', yaml({ 'proxy-url': PROXY }), /proxy-url must be a URL/],
    [
      'HTTP_PROXY, with no tunnel',
      yaml(plain),
      'bob via locked api.corp.test',
      { HTTPS_PROXY, http_proxy: `me:p%40ss@${LOCKED_PROXY}` },
    ],
  ]);

  // The address 0.0.0.0 leads to the front on loopback, but is not exempt as a loopback address is.
  const local = { server: `https://0.0.0.0:${front}`, 'tls-server-name': 'localhost' };
  compare([
    ['an address', yaml(local), 'ann via http 0.0.0.0', { HTTPS_PROXY }],
    ['HTTP_PROXY alone', yaml(local), 'ann', { HTTP_PROXY: HTTPS_PROXY }],
    ...['*', 'a.test, 0.0.0.0', `0.0.0.0:${front}`, '0.0.0.0/8', '0.0.0.9/24'].map((no_proxy): Row => [
      `no_proxy=${no_proxy.replace(String(front), 'PORT')}`,
      yaml(local),
      'ann',
      { HTTPS_PROXY, no_proxy },
    ]),
    [
      'NO_PROXY for other addresses',
      yaml(local),
      'ann via http 0.0.0.0',
      { HTTPS_PROXY, NO_PROXY: '0.0.0.0:1,1.0.0.0/8,::/0,0.0.0.0/99,.0,,:', no_proxy: '*' },
    ],
  ]);

  test('writes and watches pass a proxy, to a server with a path', async () => {
    const file = save(yaml({ server: `${REMOTE.server}/k8s/clusters/c-1/` }, { token: 'admin' }));
    const client = await (await newProcess({ HTTPS_PROXY }))(file);
    const collection = { type: typeOf('v1', 'ConfigMap'), namespace: 'default' };
    const watch = await follow(client, collection);
    await client.request({ ...collection, method: 'POST', body: { metadata: { name: 'reached' } } });
    await expect.poll(watch.names).toEqual(['reached']);
  });

  describe('a registration', () => {
    async function register(cluster: object, allowed: string[], env: Env, profile?: object) {
      await newProcess(env);
      const [{ readAccess }, { clusterSecret }, { Profiles }, { AllowList }, { createClient }] =
        await Promise.all([
          import('../../../../worker/fleet/registration.ts'),
          import('../../../../worker/fleet/cluster-secret.ts'),
          import('../../../../worker/fleet/profiles.ts'),
          import('../../../../infra/net/allow-list.ts'),
          import('../../../../infra/kube/client.ts'),
        ]);
      const ref = { tenant: 'shop', name: 'east' };
      const secret: any = clusterSecret({ ...ref, kubeconfig: yaml(cluster), profile: profile && 'cloud' });
      const profiles = await Profiles.read(save(stringify({ profiles: { cloud: profile } })));
      const { config } = await readAccess('longshore', secret, ref, {
        servers: new AllowList(allowed),
        profiles,
      });
      const client = await createClient(config);
      onTestFinished(() => client.close());
      proxied.clear();
      return [await whoIs(client).catch((error) => error.message), ...proxied].join(' via ');
    }

    const credential = { apiVersion: 'client.authentication.k8s.io/v1beta1', status: { token: 'bob' } };
    const profile = { command: 'cat', args: [save(JSON.stringify(credential))], tenants: ['shop'] };

    test("takes the operator's proxy, which need not be on the allow-list", async () => {
      expect(await register(REMOTE, ['api.corp.test'], { HTTPS_PROXY })).toBe(via);
    });

    test("takes its profile's proxy and path", async () => {
      const server = `${REMOTE.server}/k8s/clusters/c-1`;
      const cloud = { ...profile, servers: [`${REMOTE.server}/k8s/clusters/*`], proxy: `socks5://${SOCKS}` };
      expect(await register({ server }, ['api.corp.test'], { HTTPS_PROXY }, cloud)).toBe(
        'bob via socks api.corp.test',
      );
    });

    test('gives the proxy only an address that the guard allows', async () => {
      const server = `https://localhost:${front}`;
      const cloud = { ...profile, servers: ['127.0.0.1'], proxy: HTTPS_PROXY };
      expect(await register({ server }, ['127.0.0.1'], {}, cloud)).toBe('bob via http 127.0.0.1');
      expect(await register({ server }, ['*'], {}, cloud)).toMatch(
        /no address that is allowed by the operator's allow-list$/,
      );
    });

    test("cannot vouch for the operator's proxy", async () => {
      for (const cluster of [REMOTE, { ...REMOTE, ...NO_CA, 'insecure-skip-tls-verify': true }])
        expect(await register(cluster, ['api.corp.test'], { HTTPS_PROXY: TLS_PROXY })).toMatch(
          /certificate$/,
        );
      const env = { HTTPS_PROXY: TLS_PROXY, SSL_CERT_FILE: save(pki.root) };
      expect(await register(REMOTE, ['api.corp.test'], env)).toBe('ann via https api.corp.test');
    });
  });
});

describe('YAML', () => {
  const json = JSON.stringify(configOf(), null, '\t');
  const many = Array.from({ length: 150 }, (_, index) => `  - { name: u${index}, user: *x }\n`).join('');
  const insecure = (word: string) =>
    yaml({ ...NO_CA, 'insecure-skip-tls-verify': 'WORD' }).replace('WORD', word);
  compare([
    ['two files pasted together, of which the last counts', yaml() + yaml({}, { token: 'bob' }), 'bob'],
    ['a repeated key, which is not merged', `${yaml()}clusters: []\n`, /cluster "main" is not defined/],
    ['a repeated key further down', withUser('token: ann\ntoken: bob\n'), 'bob'],
    ['two documents, of which the first counts', `${yaml()}---\n${yaml({}, { token: 'bob' })}`, 'ann'],
    ['a broken second document', `${yaml()}---\n{ [`, 'ann'],
    ['a directive and an end marker', `%YAML 1.1\n---\n${yaml()}...\n`, 'ann'],
    ['a key after a merge', withUser('<<: { token: ann }\ntoken: bob\n'), 'bob'],
    ['a merge after a key', withUser('token: ann\n<<: { token: bob }\n'), 'bob'],
    ['a list of merges', withUser('<<: [{ token: ann }, { token: bob }]\n'), 'ann'],
    ['an anchor that is used often', `x: &x { token: bob }\n${withUser('<<: *x\n')}${many}`, 'bob'],
    ['an alias without its anchor', withUser('token: *x\n'), /alias is undefined/],
    ['yes', insecure('yes'), 'ann'],
    ['On', insecure('On'), 'ann'],
    ['no', insecure('no'), /certificate/],
    ['true in quotes', insecure('"true"'), /must be true or false/],
    ['nulls', `${withUser('token: ann\nexec: ~\nas: null\nas-groups:\n')}  - null\npreferences:\n`, 'ann'],
    ['tags', withUser(`token: !!binary ${btoa('bob')}\nas: !!str\n`), 'bob'],
    ['a folded token', withUser('token: >-\n  bob\n'), 'bob'],
    ['a name that is a number', yaml().replaceAll('main', '123'), /put it in quotes/],
    ['a name that is too large for a number', yaml().replaceAll('main', '8e12345'), 'ann'],
    ['a name that is a date', `%YAML 1.1\n---\n${yaml().replaceAll('main', '2024-01-31')}`, 'ann'],
    [
      'brackets without indentation',
      withUser('token: ann\nas-groups: [\n]\nx: [\na,\n"b"\n]\ny: |\n  z\n'),
      'ann',
    ],
    ['quotes without indentation', `${yaml()}x:\n  y: "one\ntwo"\n`, 'ann'],
    ['a comment that touches a quote', withUser('token: "bob"# mine\n'), 'bob'],
    ['a tab after a colon', withUser('token:\tbob\t\n'), 'bob'],
    ['tabs as indentation', yaml().replace('      token', '\ttoken'), /not valid YAML at line 17/],
    ['JSON with tabs', json, 'ann'],
    ['JSON with a trailing comma and a repeated key', json.replace('"ann"', '"ann", "token": "bob",'), 'bob'],
    ['a BOM and CRLF', `\ufeff${yaml().replaceAll('\n', '\r\n')}`, 'ann'],
    ['lone CRs', yaml().replaceAll('\n', '\r'), 'ann'],
    ['UTF-16, as PowerShell writes it', utf16(yaml().replaceAll('\n', '\r\n')), 'ann'],
    ['big-endian UTF-16', utf16(yaml()).swap16(), 'ann'],
    ['UTF-16 without a BOM', Buffer.from(yaml(), 'utf16le'), /save it as UTF-8/],
    ['two users of one name', `${yaml()}  - { name: main, user: { token: bob } }\n`, /two users named/],
  ]);
});

describe('fields', () => {
  const plugin = (interactiveMode: string, script = 'cat "$0"', token = 'bob') => {
    const apiVersion = 'client.authentication.k8s.io/v1';
    const credential = save(JSON.stringify({ apiVersion, kind: 'ExecCredential', status: { token } }));
    return { exec: { apiVersion, command: 'sh', args: ['-c', script, credential], interactiveMode } };
  };
  compare([
    ['no apiVersion and no kind', yaml().replace('apiVersion: v1\nkind: Config\n', ''), 'ann'],
    ['a server without a scheme', yaml({ ...NO_CA, server: `127.0.0.1:${plainFront}` }), 'bob'],
    ['the same with a CA', yaml({ server: `127.0.0.1:${front}` }), /must be a URL/],
    [
      'plain HTTP and a user that is not defined',
      yaml({ server: `http://127.0.0.1:${plainFront}` }).replace('user: main', 'user: x'),
      'bob',
    ],
    ['a server with a query', yaml({ server: `https://127.0.0.1:${front}/?a=b#c` }), 'ann'],
    ['a CA and no verification', yaml({ 'insecure-skip-tls-verify': true }), /keep one/],
    ['a token file beside a token', yaml({}, { token: 'ann', tokenFile: save('bob\n') }), 'bob'],
    ['a missing token file beside a token', yaml({}, { token: 'ann', tokenFile: 'absent' }), 'ann'],
    [
      'a key without its certificate, and an unknown field',
      yaml({}, { token: 'ann', 'client-key-data': btoa(alice.key), 'token-file': 'x' }),
      'ann',
    ],
    [
      'a certificate without its key',
      yaml({}, { token: 'ann', 'client-certificate-data': btoa(alice.cert) }),
      /needs both/,
    ],
    ['a plugin', yaml({}, plugin('IfAvailable')), 'bob'],
    ['a plugin that needs a terminal', yaml({}, plugin('Always')), /has no terminal/],
  ]);

  test.runIf(process.platform === 'linux')('on a terminal, a plugin can ask for a code', async () => {
    const asks = plugin('Always', 'echo Your code: >&2; read code; test "$code" = 42 && cat "$0"', 'admin');
    const env = { PATH: process.env.PATH, HOME: directory, KUBECONFIG: save(yaml({}, asks)) };
    for (const command of [
      `'${plane.kubectl}' get --raw /api`,
      `'${process.execPath}' '${MAIN}' cluster list`,
    ]) {
      const running = run('script', ['--quiet', '--return', '--command', command, '/dev/null'], { env });
      running.child.stdin!.write('42\n');
      expect((await running).stdout).toContain('Your code:');
    }
  });
});

describe('OIDC', () => {
  const oidc = (fields: object) => () => yaml({}, oidcUser(fields));
  const noCa = { 'idp-certificate-authority-data': undefined };
  compare([
    ['a valid id-token', oidc({ 'id-token': FRESH, 'refresh-token': 'unused' }), 'ann'],
    [
      "an intermediate as the issuer's CA",
      oidc({ 'idp-certificate-authority-data': btoa(pki.intermediate) }),
      'ann',
    ],
    ["an issuer in the system's store", oidc(noCa), 'ann', { SSL_CERT_FILE: save(pki.root) }],
    ['an issuer that nobody vouches for', oidc(noCa), /gave no token.*certificate/],
    ['a CA both inline and as a file', oidc({ 'idp-certificate-authority': save(other.root) }), 'ann'],
    [
      'an issuer behind the proxy',
      oidc({ 'idp-issuer-url': `https://login.corp.test:${issuerPort}` }),
      'ann via http login.corp.test',
      { HTTPS_PROXY: PROXY },
    ],
    [
      'a discovery document that has moved',
      oidc({ 'idp-issuer-url': `https://127.0.0.1:${issuerPort}/moved` }),
      'ann',
    ],
    [
      'a spent refresh token, which is not quoted',
      oidc({ 'refresh-token': 'spent/7' }),
      /gave no token: it answered 400 invalid_grant$/,
    ],
  ]);
});

describe('OIDC write-back', writeBackTests);
describe('warnings', warningTests);
