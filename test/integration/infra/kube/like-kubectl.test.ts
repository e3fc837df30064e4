// Wherever kubectl connects, Longshore connects, as the same user and by the same way. kubectl is the oracle: both ask one
// API server who they are, through fronts and proxies on loopback. Only those proxies know the names under `.test`.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { type Duplex, pipeline } from 'node:stream';
import { text } from 'node:stream/consumers';
import { promisify } from 'node:util';
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { parse, stringify } from 'yaml';
import { type ControlPlane, startControlPlane } from '../../../../infra/sandbox/control-plane.ts';
import { Admin } from '../../../support/admin.ts';
import { CliProcess, MAIN, runCli } from '../../../support/cli-process.ts';
import { follow, typeOf, unique } from '../../../support/kube-harness.ts';
import { createPki } from '../../../support/pki.ts';
import { selfSigned } from '../../../support/self-signed.ts';

const run = promisify(execFile);
const directory = fs.mkdtempSync(join(tmpdir(), 'longshore-like-kubectl-'));
const pki = await createPki('company', ['127.0.0.1', 'localhost', 'api.corp.test', 'login.corp.test']);
const other = await createPki('other', ['127.0.0.1']);
const alice = selfSigned('alice');
let plane: ControlPlane;
let admin: Admin;
let planeCa: Buffer;
/** The real token for each name. A front puts it in the name's place, so that the tables can be written before the server starts. */
const tokens: Record<string, string> = {};

function save(content: string | Buffer, name = unique('file')): string {
  const file = join(directory, name);
  fs.mkdirSync(dirname(file), { recursive: true });
  fs.writeFileSync(file, content);
  return file;
}

beforeAll(async () => {
  const apiServerFlags = [`--client-ca-file=${save(alice.cert)}`];
  plane = await startControlPlane({ controllerManager: false, apiServerFlags });
  admin = new Admin(plane);
  planeCa = fs.readFileSync(plane.caFile);
  tokens.admin = plane.adminToken;
  for (const name of ['ann', 'bob']) {
    const accounts = '/api/v1/namespaces/default/serviceaccounts';
    await admin.request('POST', accounts, { metadata: { name } });
    tokens[name] = (await admin.request('POST', `${accounts}/${name}/token`, {})).status.token;
  }
});

afterEach(() => void vi.unstubAllEnvs());

afterAll(async () => {
  for (const server of servers) server.close();
  for (const socket of sockets) socket.destroy();
  admin?.close();
  await plane?.stop();
  fs.rmSync(directory, { recursive: true });
});

// The servers

const servers: net.Server[] = [];
const sockets: Duplex[] = [];
/** What the proxies were asked for. */
const proxied = new Set<string>();

async function serve(server: net.Server): Promise<number> {
  servers.push(server.on('connection', (socket) => sockets.push(socket.on('error', () => {}))));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return (server.address() as net.AddressInfo).port;
}

/** Serves the API at the root and under Rancher's path. A request without a token is bob's, as with `kubectl proxy`. */
const forward: http.RequestListener = (request, response) => {
  const name = /\w+$/.exec(request.headers.authorization ?? 'bob')![0];
  const headers = { ...request.headers, host: '127.0.0.1', authorization: `Bearer ${tokens[name]}` };
  const url = plane.server + request.url!.replace('/k8s/clusters/c-1', '');
  const onward = https.request(url, { method: request.method, headers, ca: planeCa, agent: false });
  onward.on('response', (answer) => {
    response.writeHead(answer.statusCode!, answer.headers).flushHeaders();
    pipeline(answer, response, () => {});
  });
  pipeline(request, onward, () => {});
};
const front = await serve(https.createServer(pki.server, forward));
const leafOnlyFront = await serve(https.createServer({ ...pki.server, cert: pki.leaf }, forward));
const plainFront = await serve(http.createServer(forward));

/** The API server's port is not known yet, so this one leads to it. */
const passThrough = await serve(
  net.createServer((socket) => relay(socket, Number(new URL(plane.server).port))),
);

function relay(socket: Duplex, port: number): void {
  pipeline(socket, net.connect(port, '127.0.0.1'), socket, () => {});
}

/** Like Squid, it tunnels only TLS. Whatever the host, it leads to loopback. */
function httpProxy(name: string, server: http.Server, login?: string): Promise<number> {
  const admits = ({ headers }: http.IncomingMessage) =>
    headers['proxy-authorization'] === (login && `Basic ${btoa(login)}`);
  server.on('connect', (request, socket) => {
    const port = Number(request.url!.split(':').at(-1));
    if (!admits(request) || port === plainFront) return void socket.end('HTTP/1.1 407 No\r\n\r\n');
    proxied.add(`${name} ${request.url!.replace(/:\d+$/, '')}`);
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    relay(socket, port);
  });
  server.on('request', (request, response) => {
    if (!admits(request)) return void response.writeHead(407).end();
    const { hostname, pathname, search } = new URL(request.url!);
    proxied.add(`${name} ${hostname}`);
    forward(Object.assign(request, { url: pathname + search }), response);
  });
  return serve(server);
}

const PROXY = `127.0.0.1:${await httpProxy('http', http.createServer())}`;
const LOCKED_PROXY = `127.0.0.1:${await httpProxy('locked', http.createServer(), 'me:p@ss')}`;
const TLS_PROXY = `https://127.0.0.1:${await httpProxy('https', https.createServer(pki.server))}`;
const SOCKS = `127.0.0.1:${await serve(
  net.createServer((socket) =>
    socket.once('data', () => {
      socket.write(Buffer.from([5, 0]));
      socket.once('data', (request) => {
        proxied.add(
          `socks ${request[3] === 1 ? request.subarray(4, 8).join('.') : request.subarray(5, -2).toString()}`,
        );
        socket.write(Buffer.from([5, 0, 0, 1, 127, 0, 0, 1, 0, 0]));
        relay(socket, request.readUInt16BE(request.length - 2));
      });
    }),
  ),
)}`;

/** An OIDC issuer that takes each refresh token once. They are `LOGIN/COUNT`. */
const refreshes = new Map<string, number>();
/** What happens between the spending of a login's token and the answer. */
const beforeAnswer = new Map<string, () => unknown>();
const idToken = (exp: number) => `e30.${Buffer.from(JSON.stringify({ exp })).toString('base64url')}.ann`;
const issuerPort = await serve(
  https.createServer(pki.server, async (request, response) => {
    const reply = (status: number, body: object) =>
      void response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
    if (request.url!.startsWith('/moved/'))
      return void response.writeHead(302, { location: '/discovery' }).end();
    if (request.method === 'GET')
      return reply(200, { token_endpoint: `https://${request.headers.host}/token` });
    const spent = new URLSearchParams(await text(request)).get('refresh_token')!;
    const [login, count] = spent.split('/') as [string, string];
    if (
      Number(count) !== (refreshes.get(login) ?? 0) ||
      request.headers.authorization !== `Basic ${btoa('app:shh')}`
    )
      return reply(400, { error: 'invalid_grant', error_description: spent });
    refreshes.set(login, Number(count) + 1);
    await beforeAnswer.get(login)?.();
    reply(200, { access_token: 'unused', id_token: FRESH, refresh_token: `${login}/${Number(count) + 1}` });
  }),
);
const [EXPIRED, FRESH] = [idToken(1), idToken(4_000_000_000)];

function oidcUser(fields: object = {}, login = unique('login')) {
  const config = {
    'idp-issuer-url': `https://127.0.0.1:${issuerPort}/realm`,
    'idp-certificate-authority-data': btoa(pki.root),
    'client-id': 'app',
    'client-secret': 'shh',
    'id-token': EXPIRED,
    'refresh-token': `${login}/0`,
    ...fields,
  };
  return { 'auth-provider': { name: 'oidc', config } };
}

// The two clients

type Env = Record<string, string>;
const VARIABLES = [
  'HTTPS_PROXY',
  'HTTP_PROXY',
  'NO_PROXY',
  'SSL_CERT_FILE',
  'SSL_CERT_DIR',
  'NODE_EXTRA_CA_CERTS',
];
const REVIEW = { apiVersion: 'authentication.k8s.io/v1', kind: 'SelfSubjectReview' };
const reviewFile = save(JSON.stringify(REVIEW));
const nameIn = (review: any): string => review.status.userInfo.username.split(':').at(-1);

async function askKubectl(KUBECONFIG: string, env: Env = {}): Promise<string> {
  const args = ['create', '--raw', `/apis/${REVIEW.apiVersion}/selfsubjectreviews`, '-f', reviewFile];
  const running = run(plane.kubectl, args, {
    env: { KUBECONFIG, HOME: directory, PATH: process.env.PATH, ...env },
  });
  running.child.stdin!.end();
  return nameIn(JSON.parse((await running).stdout));
}

let isUsedUp = true;

/**
 * Longshore's modules as a new process with these variables has them. They remember the system's store, so with
 * `mayReuse` they are loaded again only around a change of that.
 */
async function newProcess(env: Env = {}, mayReuse = false) {
  for (const name of VARIABLES) for (const each of [name, name.toLowerCase()]) vi.stubEnv(each, env[each]);
  const needsOwn = !mayReuse || Object.keys(env).some((name) => name.includes('CERT'));
  if (needsOwn || isUsedUp) vi.resetModules();
  isUsedUp = needsOwn;
  const { connectCluster } = await import('../../../../infra/kube/connect.ts');
  return async (kubeconfig: string, context?: string) => {
    const client = await connectCluster({ kubeconfig, context });
    onTestFinished(() => client.close());
    return client;
  };
}

async function whoIs(client: any): Promise<string> {
  const type = typeOf(REVIEW.apiVersion, REVIEW.kind, false);
  return nameIn(await client.request({ method: 'POST', type, body: REVIEW }));
}

async function askLongshore(kubeconfig: string, env?: Env): Promise<string> {
  return whoIs(await (await newProcess(env, true))(kubeconfig));
}

function configOf(cluster: object = {}, user: object = { token: 'ann' }) {
  const usual = { server: `https://127.0.0.1:${front}`, 'certificate-authority-data': btoa(pki.root) };
  return {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'main', cluster: { ...usual, ...cluster } }],
    contexts: [{ name: 'main', context: { cluster: 'main', user: 'main' } }],
    'current-context': 'main',
    users: [{ name: 'main', user }],
  };
}

const yaml = (cluster?: object, user?: object) => stringify(configOf(cluster, user), { lineWidth: 0 });
const trusting = (pem: string) => ({ 'certificate-authority-data': btoa(pem) });
const NO_CA = { 'certificate-authority-data': undefined };
const REMOTE = { server: `https://api.corp.test:${front}` };
const utf16 = (content: string) => Buffer.from(`\ufeff${content}`, 'utf16le');
const withUser = (lines: string) => yaml().replace('      token: ann\n', lines.replace(/^(?=.)/gm, '      '));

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
});

describe('warnings', () => {
  const warningsIn = (stderr: string) =>
    [...stderr.matchAll(/^Warning(?: from main)?: (.*)$/gm)].map(([, text]) => text);

  test("are kubectl's, each once, over both versions of HTTP and from any client", async () => {
    const body = {
      apiVersion: 'v1',
      kind: 'Endpoints',
      metadata: { generateName: 'w-' },
      'a, "b" \\ é': 1,
      c: 2,
    };
    const file = save(
      yaml(
        { server: plane.server, ...NO_CA, 'certificate-authority': plane.caFile },
        { token: plane.adminToken },
      ),
    );
    const args = [
      '--kubeconfig',
      file,
      'create',
      '--raw',
      '/api/v1/namespaces/default/endpoints',
      '-f',
      save(JSON.stringify(body)),
    ];
    const expected = warningsIn((await run(plane.kubectl, args)).stderr);
    expect(expected).toHaveLength(3);

    const connect = await newProcess();
    const printed = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
    onTestFinished(() => printed.mockRestore());
    const target = { type: { ...typeOf('v1', 'Endpoints'), plural: 'endpoints' }, namespace: 'default' };
    const counts = [];
    for (const client of [await connect(file), await connect(file)]) {
      await client.request({ ...target, method: 'GET' });
      // The first GET draws the deprecation, and the second client adds nothing to the first one's three.
      counts.push(printed.mock.calls.length);
      await client.request({ ...target, method: 'POST', body });
    }
    expect(counts).toEqual([1, 3]);
    expect(warningsIn(printed.mock.calls.join('\n')).sort()).toEqual(expected.sort());
  });

  test('a command that has a log puts them there', async () => {
    const source = `import { defineController, defineKind } from 'longshore';
      const kind = defineKind({ group: '', version: 'v1', kind: 'Endpoints', plural: 'endpoints', namespaced: true });
      export default defineController({ name: 'old', for: kind, reconcile() {} });`;
    const { code, logs, stderr } = await runCli([
      'plan',
      '--functions',
      save(source, 'old.mjs'),
      '--kubeconfig',
      plane.kubeconfig,
    ]);
    expect(code, stderr).toBe(0);
    expect(logs.filter(({ level }) => level === 'warn')).toMatchObject([
      {
        cluster: 'sandbox',
        warning: expect.stringContaining('Endpoints is deprecated'),
        request: 'GET /api/v1/endpoints',
      },
    ]);
  });
});
