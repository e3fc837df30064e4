// Our kubeconfig reader beside its two references, kubectl and the official client. No server is contacted.
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { KubeConfig } from '@kubernetes/client-node';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import type { Pem } from '../../../../infra/kube/config.ts';
import { readKubeconfig, selectContext } from '../../../../infra/kube/kubeconfig.ts';
import { findPrograms } from '../../../../infra/sandbox/programs.ts';
import { unique } from '../../../support/kube-harness.ts';
import { selfSigned } from '../../../support/self-signed.ts';

const SERVER = 'https://127.0.0.1:6443';
const { cert: ca } = selfSigned('ca');
const { cert, key } = selfSigned('someone');
const exec = {
  apiVersion: 'client.authentication.k8s.io/v1beta1',
  command: 'aws',
  args: ['eks', 'get-token', '--cluster-name', 'shop'],
};
let directory: string;
let kubectl: string;

beforeAll(async () => {
  ({ kubectl } = await findPrograms(['kubectl']));
  directory = await mkdtemp(join(tmpdir(), 'longshore-kubeconfig-'));
  await mkdir(join(directory, 'pki'));
  for (const [name, content] of Object.entries({ ca, cert, key, token: 'from-file' }))
    await writeFile(join(directory, 'pki', name), content);
});
afterAll(() => rm(directory, { recursive: true }));

// Each reader gives the same flat record. A file and inline data both count as their content.

async function readByUs(file: string) {
  const kubeconfig = (await readKubeconfig(file))!;
  const { name, login, clientCertificate, ...config } = selectContext(kubeconfig);
  const content = (pem?: Pem) => pem && ('data' in pem ? pem.data : readFileSync(pem.file, 'utf8'));
  return {
    server: config.server,
    ca: content(config.ca),
    insecure: config.insecureSkipTlsVerify || undefined,
    serverName: config.tlsServerName,
    cert: content(clientCertificate?.cert),
    key: content(clientCertificate?.key),
    token: login.type === 'token' ? login.token : login.type === 'tokenFile' ? content(login) : undefined,
    basic: login.type === 'basic' ? [login.username, login.password] : undefined,
    exec: login.type === 'exec' ? [login.exec.command, ...login.exec.args] : undefined,
    idToken: login.type === 'oidc' ? login.oidc.idToken : undefined,
    as: config.impersonate?.user,
    // It is read alike, but a `ClusterConfig` has none: as in controller-runtime, it does not confine a controller.
    namespace: kubeconfig.contexts.get(name)!.text('namespace'),
  };
}

async function readByClientNode(file: string) {
  const kubeconfig = new KubeConfig();
  kubeconfig.loadFromFile(file);
  const cluster = kubeconfig.getCurrentCluster()!;
  const user = kubeconfig.getCurrentUser();
  const content = (path?: string, data?: string) => (path ? readFileSync(path, 'utf8') : data && atob(data));
  return {
    server: cluster.server,
    ca: content(cluster.caFile, cluster.caData),
    insecure: cluster.skipTLSVerify || undefined,
    serverName: cluster.tlsServerName,
    cert: content(user?.certFile, user?.certData),
    key: content(user?.keyFile, user?.keyData),
    token: user?.token,
    basic: user?.username && [user.username, user.password],
    exec: user?.exec && [user.exec.command, ...user.exec.args],
    idToken: user?.authProvider?.config['id-token'],
    as: user?.impersonateUser,
    namespace: kubeconfig.getContextObject(kubeconfig.currentContext)!.namespace,
  };
}

async function readByKubectl(file: string) {
  const args = ['config', 'view', '--minify', '--flatten', '--output=json'];
  const { stdout } = await promisify(execFile)(kubectl, args, { env: { KUBECONFIG: file, HOME: directory } });
  const { clusters, users, contexts } = JSON.parse(stdout);
  const [{ cluster }, user] = [clusters[0], users?.[0].user ?? {}];
  const content = (data?: string) => data && atob(data);
  return {
    server: cluster.server,
    ca: content(cluster['certificate-authority-data']),
    insecure: cluster['insecure-skip-tls-verify'],
    serverName: cluster['tls-server-name'],
    cert: content(user['client-certificate-data']),
    key: content(user['client-key-data']),
    token: user.tokenFile ? readFileSync(resolve(directory, user.tokenFile), 'utf8') : user.token,
    basic: user.username && [user.username, user.password],
    exec: user.exec && [user.exec.command, ...user.exec.args],
    idToken: user['auth-provider']?.config['id-token'],
    as: user.as,
    namespace: contexts[0].context.namespace,
  };
}

/** What each reader makes of the text, or `refused`. */
async function readByAll(text: string) {
  const file = join(directory, unique('config'));
  await writeFile(file, text);
  const readings = [readByUs, readByClientNode, readByKubectl].map((read) =>
    read(file).catch(() => 'refused'),
  );
  const [ours, clientNode, kubectl] = await Promise.all(readings);
  return { ours, clientNode, kubectl };
}

/** The current context comes second, after one that must not be chosen. */
function kubeconfigOf({ cluster = {}, user = { token: 'abc' } as object, context = {} } = {}) {
  return {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [
      { name: 'other', cluster: { server: 'https://127.0.0.1:1' } },
      { name: 'main', cluster: { server: SERVER, 'certificate-authority-data': btoa(ca), ...cluster } },
    ],
    users: [
      { name: 'other', user: { token: 'other' } },
      { name: 'main', user },
    ],
    contexts: [
      { name: 'other', context: { cluster: 'other', user: 'other' } },
      { name: 'main', context: { cluster: 'main', user: 'main', namespace: 'shop', ...context } },
    ],
    'current-context': 'main',
  };
}

const yaml = (parts?: Parameters<typeof kubeconfigOf>[0]) => stringify(kubeconfigOf(parts), { lineWidth: 0 });
const USUAL = { server: SERVER, ca, token: 'abc', namespace: 'shop' };
const noInlineCa = { 'certificate-authority-data': undefined };
const noToken = { token: undefined };

describe('all three agree on', () => {
  const oidc = { 'idp-issuer-url': 'https://127.0.0.1:2', 'client-id': 'cli', 'id-token': 'a.b.c' };
  test.each<[string, string, object?]>([
    ['a token', yaml()],
    [
      "an inline client certificate, as kubeadm's",
      yaml({ user: { 'client-certificate-data': btoa(cert), 'client-key-data': btoa(key) } }),
      { ...noToken, cert, key },
    ],
    [
      'files, relative to the kubeconfig',
      yaml({
        cluster: { ...noInlineCa, 'certificate-authority': 'pki/ca' },
        user: { 'client-certificate': './pki/cert', 'client-key': 'pki/key' },
      }),
      { ...noToken, cert, key },
    ],
    ["an exec plugin, as EKS's", yaml({ user: { exec } }), { ...noToken, exec: ['aws', ...exec.args] }],
    [
      'OIDC',
      yaml({ user: { 'auth-provider': { name: 'oidc', config: oidc } } }),
      { ...noToken, idToken: 'a.b.c' },
    ],
    ['a password', yaml({ user: { username: 'me', password: 'pw' } }), { ...noToken, basic: ['me', 'pw'] }],
    ['impersonation', yaml({ user: { token: 'abc', as: 'deployer' } }), { as: 'deployer' }],
    ['a user with no credential', yaml({ user: {} }), noToken],
    ['no namespace', yaml({ context: { namespace: undefined } }), { namespace: undefined }],
    [
      "a path, as Rancher's",
      yaml({ cluster: { server: `${SERVER}/k8s/c-1` } }),
      { server: `${SERVER}/k8s/c-1` },
    ],
    ['a TLS server name', yaml({ cluster: { 'tls-server-name': 'api' } }), { serverName: 'api' }],
    [
      'no verification',
      yaml({ cluster: { ...noInlineCa, 'insecure-skip-tls-verify': true } }),
      { ca: undefined, insecure: true },
    ],
    ['JSON', JSON.stringify(kubeconfigOf(), null, '\t')],
    ['CRLF', yaml().replaceAll('\n', '\r\n')],
    ['a BOM', `\ufeff${yaml()}`],
    ['comments and a document marker', `# mine\n---\n${yaml().replaceAll('\n', ' # note\n')}`],
    ['a merge key', `x: &x { token: abc }\n${yaml().replace('token: abc', '<<: *x')}`],
  ])('%s', async (_name, text, changes) => {
    const expected = { ...USUAL, ...changes };
    expect(await readByAll(text)).toEqual({ ours: expected, clientNode: expected, kubectl: expected });
  });
});

describe('on purpose, we differ from a reference:', () => {
  test.each<[string, string, Record<string, object | 'refused'>]>([
    [
      "tokenFile is kubectl's field, which client-node ignores",
      yaml({ user: { tokenFile: 'pki/token' } }),
      { ours: { token: 'from-file' }, kubectl: { token: 'from-file' }, clientNode: noToken },
    ],
    [
      'a trailing slash is dropped, as paths are appended to the server',
      yaml({ cluster: { server: `${SERVER}/` } }),
      { kubectl: { server: `${SERVER}/` } },
    ],
    [
      'a credential is dropped for plain http, as kubectl does only when it connects',
      yaml({ cluster: { server: 'http://127.0.0.1:8001' } }),
      {
        ours: { server: 'http://127.0.0.1:8001', ...noToken },
        clientNode: { server: 'http://127.0.0.1:8001' },
        kubectl: { server: 'http://127.0.0.1:8001' },
      },
    ],
    [
      'a user that is not defined is refused, where client-node would go on as nobody',
      yaml({ context: { user: 'typo' } }),
      { ours: 'refused', kubectl: 'refused', clientNode: noToken },
    ],
    [
      'two users of one name are refused, where client-node takes the first',
      yaml().replace('users:\n', 'users:\n  - { name: main, user: { token: first } }\n'),
      { ours: 'refused', kubectl: 'refused', clientNode: { token: 'first' } },
    ],
    [
      'a broken entry that is not in use does no harm, where client-node refuses the file',
      yaml().replace('clusters:\n', 'clusters:\n  - { name: broken, cluster: {} }\n'),
      { clientNode: 'refused' },
    ],
    [
      'a file of another kind is refused, where client-node does not look at the kind',
      yaml().replace('kind: Config', 'kind: Secret'),
      { ours: 'refused', kubectl: 'refused' },
    ],
    [
      'of several documents the first counts, where client-node refuses the file',
      `${yaml()}---\n${yaml({ user: { token: 'second' } })}`,
      { clientNode: 'refused' },
    ],
  ])('%s', async (_name, text, changes) => {
    const expected = ['ours', 'clientNode', 'kubectl'].map((reader) => [
      reader,
      changes[reader] === 'refused' ? 'refused' : { ...USUAL, ...changes[reader] },
    ]);
    expect(await readByAll(text)).toEqual(Object.fromEntries(expected));
  });
});
