// One node in a real pod: `ctx.service` through a real kubelet and containerd, and the Pod's spec as it is rendered, in
// a namespace that enforces `restricted`. Longshore is a process on the host, with the function's own permissions.
import { mkdir, readFile } from 'node:fs/promises';
import { afterAll, expect, onTestFailed, test } from 'vitest';
import elastic from '../../../functions/elastic/index.ts';
import { findPrograms } from '../../../infra/sandbox/programs.ts';
import { crdsOf } from '../../../worker/manifests/crds.ts';
import { rbacOf } from '../../../worker/manifests/rbac.ts';
import { MAIN } from '../../support/cli-process.ts';
import { Host } from '../containers/host.ts';
import { namespaceOn, WAIT } from '../containers/namespace.ts';
import { startNode } from '../containers/node.ts';
import { fetchPrograms } from '../containers/programs.ts';
import { fetchImages, NEW } from './images.ts';
import { ELASTICSEARCH, nodeSet } from './resource.ts';

const [namespace, POD, DOCUMENTS] = ['search', 'pod/logs-es-a-0', 1000];

let host: Host;
const { kubectl, get, apply, create, crash } = namespaceOn(() => ({ host, namespace }));
afterAll(() => host?.stop());

async function startLongshore(): Promise<void> {
  const account = { apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'longshore' } };
  const rbac = rbacOf(elastic, {
    serviceAccount: 'longshore',
    systemNamespace: namespace,
    namespaces: [namespace],
  });
  await apply(account, ...crdsOf(elastic), ...rbac);
  await kubectl('wait', '--for=condition=Established', 'crd', '--all');
  const kubeconfig = JSON.parse(await readFile(host.env.KUBECONFIG!, 'utf8'));
  kubeconfig.users[0].user.token = await kubectl('create', 'token', 'longshore');
  const env = [
    `KUBECONFIG=${await host.write('longshore.kubeconfig', kubeconfig)}`,
    `WATCH_NAMESPACE=${namespace}`,
    `LONGSHORE_SYSTEM_NAMESPACE=${namespace}`,
    'LONGSHORE_SERVICE_ACCOUNT=longshore',
    'REDIS_URL=redis://127.0.0.1:6379',
  ];
  host.startDaemon(
    (await findPrograms(['redis-server']))['redis-server'],
    '--save',
    '',
    '--dir',
    host.path(''),
  );
  for (const role of ['watch', 'work'])
    host.startDaemon(
      'env',
      ...env,
      'LONGSHORE_LISTEN=127.0.0.1:0',
      process.execPath,
      MAIN,
      role,
      '--functions=elastic',
    );
}

/** A local volume, which belongs to root until the kubelet applies the Pod's `fsGroup`. */
async function provideVolume(): Promise<void> {
  await mkdir(host.path('volume'));
  const here = { key: 'kubernetes.io/hostname', operator: 'In', values: ['host'] };
  const spec = {
    capacity: { storage: '1Gi' },
    accessModes: ['ReadWriteOnce'],
    local: { path: host.path('volume') },
    nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [here] }] } },
  };
  await apply({ apiVersion: 'v1', kind: 'PersistentVolume', metadata: { name: 'data' }, spec });
}

async function secret(name: string, key: string): Promise<string> {
  return atob((await get(`secret/${name}`)).data[key]);
}

/** As a user would: through the Service, with the published CA and password. */
async function call(method: string, path: string, input = ''): Promise<any> {
  const authority = `logs-es-http.${namespace}.svc:9200`;
  const options = {
    request: method,
    resolve: `${authority}:${(await get('service/logs-es-http')).spec.clusterIP}`,
    cacert: await host.write('ca.crt', await secret('logs-es-http-certs-public', 'ca.crt')),
    user: `elastic:${await secret('logs-es-elastic-user', 'elastic')}`,
    'max-time': '30',
    ...(input && { json: '@-' }),
  };
  const args = Object.entries(options).flatMap(([name, value]) => [`--${name}`, value]);
  const url = `https://${authority}${path}`;
  return JSON.parse(await host.run(['curl', '--silent', '--fail-with-body', ...args, url], { input }));
}

async function expectReady(): Promise<void> {
  const state = async () => {
    const { metadata, status } = await get('elasticsearch/logs');
    return { ...status, isCurrent: status?.observedGeneration === metadata.generation };
  };
  const ready = { isCurrent: true, phase: 'Ready', health: 'green', availableNodes: 1, version: NEW };
  await expect.poll(state, { interval: 2000 }).toMatchObject(ready);
}

const count = async () => (await call('GET', '/documents/_count')).count;

test('a node in a real pod keeps its documents through a bad setting, its repair and a crash, and goes with its resource', async () => {
  const programs = await fetchPrograms();
  host = await Host.start(programs.env);
  await startNode(host, programs, (await fetchImages(programs)).archive);
  onTestFailed(async () => {
    console.log((await readFile(host.path('env.log'), 'utf8')).slice(-4000));
    console.log(
      await kubectl('get', 'events'),
      await kubectl('logs', POD, '--all-containers', '--tail=20').catch(String),
    );
  });
  await create();
  await Promise.all([startLongshore(), provideVolume()]);

  // With any other discovery, the bootstrap checks want more open files and memory maps than a test may give.
  const config = { 'discovery.type': 'single-node' };
  const es = (spec: object) => ({
    ...ELASTICSEARCH,
    metadata: { name: 'logs' },
    spec: { version: NEW, ...spec },
  });
  await apply(es({ nodeSets: [nodeSet('a', 1, config)] }));
  await expectReady();
  await expect.poll(() => call('GET', '/_cluster/health')).toMatchObject({ cluster_name: 'logs' });
  await call('PUT', '/documents', JSON.stringify({ settings: { number_of_replicas: 0 } }));
  const bulk = await call('POST', '/documents/_bulk?refresh', '{"create":{}}\n{"a":1}\n'.repeat(DOCUMENTS));
  expect(bulk.errors).toBe(false);

  const first = await get(POD);
  await apply(es({ nodeSets: [nodeSet('a', 1, { ...config, 'no.such.setting': true })] }));
  await kubectl('wait', '--for=jsonpath={.status.phase}=Stalled', WAIT, 'elasticsearch/logs');

  const setting = 'xpack.security.authc.realms.ldap.unused.secure_bind_password';
  const keys = {
    apiVersion: 'v1',
    kind: 'Secret',
    metadata: { name: 'keys' },
    stringData: { [setting]: 'unused' },
  };
  const realm = { 'xpack.security.authc.realms.ldap.unused': { order: 0, enabled: false } };
  await apply(
    keys,
    es({ nodeSets: [nodeSet('a', 1, { ...config, ...realm })], secureSettings: [{ secretName: 'keys' }] }),
  );
  await expectReady();
  const second = await get(POD);
  expect(second.metadata.uid).not.toBe(first.metadata.uid);
  await expect.poll(count).toBe(DOCUMENTS);
  const { nodes } = await call('POST', '/_nodes/reload_secure_settings');
  expect(Object.values<any>(nodes)[0].secure_setting_names).toContain(setting);
  expect((await call('GET', '/_cluster/settings')).persistent).toEqual({});

  await call('POST', '/documents/_doc', '{"a":2}');
  await crash(second);
  await kubectl('wait', '--for=jsonpath={.status.containerStatuses[0].restartCount}=1', WAIT, POD);
  await expect.poll(count, { interval: 2000 }).toBe(DOCUMENTS + 1);

  await kubectl('delete', 'elasticsearch/logs', WAIT);
  const left = () => kubectl('get', 'statefulsets,pods,pvc,services,secrets,pdb', '--output=name');
  await expect.poll(left, { interval: 2000 }).toBe('secret/keys');
});
