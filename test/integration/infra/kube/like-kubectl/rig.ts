// One API server with its fronts, proxies and OIDC issuer, the two clients, and the kubeconfigs that they are given.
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
import { onTestFinished, vi } from 'vitest';
import { stringify } from 'yaml';
import { type ControlPlane, startControlPlane } from '../../../../../infra/sandbox/control-plane.ts';
import { Admin } from '../../../../support/admin.ts';
import { typeOf, unique } from '../../../../support/kube-harness.ts';
import { createPki } from '../../../../support/pki.ts';
import { selfSigned } from '../../../../support/self-signed.ts';

export const run = promisify(execFile);
export const directory = fs.mkdtempSync(join(tmpdir(), 'longshore-like-kubectl-'));
export const pki = await createPki('company', ['127.0.0.1', 'localhost', 'api.corp.test', 'login.corp.test']);
export const other = await createPki('other', ['127.0.0.1']);
export const alice = selfSigned('alice');
export let plane: ControlPlane;
let admin: Admin;
let planeCa: Buffer;
/** The real token for each name. A front puts it in the name's place, so that the tables can be written before the server starts. */
const tokens: Record<string, string> = {};

export function save(content: string | Buffer, name = unique('file')): string {
  const file = join(directory, name);
  fs.mkdirSync(dirname(file), { recursive: true });
  fs.writeFileSync(file, content);
  return file;
}

export async function startRig() {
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
}

export async function stopRig() {
  for (const server of servers) server.close();
  for (const socket of sockets) socket.destroy();
  admin?.close();
  await plane?.stop();
  fs.rmSync(directory, { recursive: true });
}

// The servers

const servers: net.Server[] = [];
const sockets: Duplex[] = [];
/** What the proxies were asked for. */
export const proxied = new Set<string>();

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
export const front = await serve(https.createServer(pki.server, forward));
export const leafOnlyFront = await serve(https.createServer({ ...pki.server, cert: pki.leaf }, forward));
export const plainFront = await serve(http.createServer(forward));

/** The API server's port is not known yet, so this one leads to it. */
export const passThrough = await serve(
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

export const PROXY = `127.0.0.1:${await httpProxy('http', http.createServer())}`;
export const LOCKED_PROXY = `127.0.0.1:${await httpProxy('locked', http.createServer(), 'me:p@ss')}`;
export const TLS_PROXY = `https://127.0.0.1:${await httpProxy('https', https.createServer(pki.server))}`;
export const SOCKS = `127.0.0.1:${await serve(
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
export const refreshes = new Map<string, number>();
/** What happens between the spending of a login's token and the answer. */
export const beforeAnswer = new Map<string, () => unknown>();
const idToken = (exp: number) => `e30.${Buffer.from(JSON.stringify({ exp })).toString('base64url')}.ann`;
export const issuerPort = await serve(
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
export const [EXPIRED, FRESH] = [idToken(1), idToken(4_000_000_000)];

export function oidcUser(fields: object = {}, login = unique('login')) {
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

export type Env = Record<string, string>;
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

export async function askKubectl(KUBECONFIG: string, env: Env = {}): Promise<string> {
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
export async function newProcess(env: Env = {}, mayReuse = false) {
  for (const name of VARIABLES) for (const each of [name, name.toLowerCase()]) vi.stubEnv(each, env[each]);
  const needsOwn = !mayReuse || Object.keys(env).some((name) => name.includes('CERT'));
  if (needsOwn || isUsedUp) vi.resetModules();
  isUsedUp = needsOwn;
  const { connectCluster } = await import('../../../../../infra/kube/connect.ts');
  return async (kubeconfig: string, context?: string) => {
    const client = await connectCluster({ kubeconfig, context });
    onTestFinished(() => client.close());
    return client;
  };
}

export async function whoIs(client: any): Promise<string> {
  const type = typeOf(REVIEW.apiVersion, REVIEW.kind, false);
  return nameIn(await client.request({ method: 'POST', type, body: REVIEW }));
}

export async function askLongshore(kubeconfig: string, env?: Env): Promise<string> {
  return whoIs(await (await newProcess(env, true))(kubeconfig));
}

export function configOf(cluster: object = {}, user: object = { token: 'ann' }) {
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

export const yaml = (cluster?: object, user?: object) => stringify(configOf(cluster, user), { lineWidth: 0 });
export const trusting = (pem: string) => ({ 'certificate-authority-data': btoa(pem) });
export const NO_CA = { 'certificate-authority-data': undefined };
export const REMOTE = { server: `https://api.corp.test:${front}` };
export const utf16 = (content: string) => Buffer.from(`\ufeff${content}`, 'utf16le');
export const withUser = (lines: string) =>
  yaml().replace('      token: ann\n', lines.replace(/^(?=.)/gm, '      '));
