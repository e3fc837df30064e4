// Three real Elasticsearch nodes on loopback addresses, run from the Pods, Secrets and ConfigMaps that the function and
// the real StatefulSet controller make. A client writes throughout. Each scenario can also run alone.
import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { connect } from 'node:tls';
import { Redis } from 'ioredis';
import { certificatesIn, PersistentVolumeClaim, Pod, renewCa, Secret, StatefulSet } from 'longshore';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import elastic from '../../../functions/elastic/index.ts';
import { createScratchDirectory, type ScratchDirectory } from '../../../infra/os/scratch-directory.ts';
import type { CliProcess } from '../../support/cli-process.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';
import { startPodRunner } from '../../support/pod-runner.ts';
import { until } from '../../support/until.ts';
import { fetchPrograms } from '../containers/programs.ts';
import { clientOf } from './client.ts';
import { runPod } from './container.ts';
import { fetchImages, NEW, OLD } from './images.ts';
import { ELASTICSEARCH, nodeSet } from './resource.ts';

const [namespace, name, KEY] = ['search', 'logs', 'search/logs'];
const ES = 'elasticsearch.k8s.elastic.co/';
const TRUST_CHANGED = 'longshore.dev/trust-changed-at';
/** A node starts in 15 s on a free core, and in minutes on a busy machine. */
const CONVERGENCE_MS = 900_000;
const LOOK_MS = 500;

let harness: Harness;
let app: Installation;
let scratch: ScratchDirectory;
let runner: Awaited<ReturnType<typeof startPodRunner>>;
let client: ReturnType<typeof clientOf>;
let writer: ReturnType<typeof client.startWriting>;
let clusterUuid: string;
const processes: CliProcess[] = [];
/** The addresses of the ready Pods. */
const ready = new Set<string>();
const faults = { kills: 0, flushes: 0 };

const pods = () => harness.admin.list(Pod, { namespace, labelSelector: `${ES}cluster-name=${name}` });
const resource = () => harness.admin.get(ELASTICSEARCH, KEY);
const namesOf = (objects: any[]) => objects.map(({ metadata }) => metadata.name).sort();
const incarnations = async () =>
  (await pods()).map(
    ({ metadata, status }) => `${metadata.uid} ${status.containerStatuses?.[0].restartCount}`,
  );

/** The two settings that differ from those rendered. */
function overridesFor(ip: string) {
  // It listens on every interface, and the nodes share theirs.
  const readinessPort = 8080 + Number(ip.split('.').at(-1));
  // Off loopback, the bootstrap checks want more open files and memory maps than a test may give.
  const env = { ES_SETTING_NETWORK_HOST: ip, ES_SETTING_READINESS_PORT: String(readinessPort) };
  return { env, probePort: (port: number) => (port === 8080 ? readinessPort : port) };
}

function startWorker(): void {
  processes.push(app.spawn(['work', '--functions=elastic']));
}

async function killWorker(): Promise<void> {
  faults.kills++;
  await processes.at(-1)!.stop('SIGKILL');
  startWorker();
}

async function flushRedis(): Promise<void> {
  faults.flushes++;
  const redis = new Redis(harness.redis.url);
  await redis.flushall().finally(() => redis.disconnect());
}

/** What an operation leaves in Elasticsearch while it lasts. */
async function leftovers() {
  const filter = 'filter_path=metadata.cluster_coordination.voting_config_exclusions';
  const { persistent, transient } = await client.call(
    'GET',
    '/_cluster/settings?flat_settings&master_timeout=1s',
  );
  const { metadata } = await client.call('GET', `/_cluster/state/metadata?${filter}&master_timeout=1s`);
  return { ...persistent, ...transient, ...metadata.cluster_coordination };
}

/** Waits until the spec is reached, and prints what the function says on the way. `look` runs in each round. */
async function converged(look?: () => Promise<void>, health = 'green'): Promise<void> {
  const startedAt = Date.now();
  for (let last = ''; Date.now() < startedAt + CONVERGENCE_MS; await delay(LOOK_MS)) {
    const { metadata, status = {} } = await resource();
    const message = status.conditions?.find(({ type }: any) => type === 'Ready')?.message ?? '';
    const line = `${status.phase} ${status.health} ${status.availableNodes} ${message}`;
    if (line !== last)
      process.stdout.write(`${String(Math.round((Date.now() - startedAt) / 1000)).padStart(5)} s ${line}\n`);
    last = line;
    if (
      status.observedGeneration === metadata.generation &&
      status.phase === 'Ready' &&
      status.health === health
    )
      return;
    await look?.();
  }
  throw new Error(`Not converged: ${JSON.stringify((await resource()).status)}\n${logTails()}`);
}

function logTails(): string {
  const tail = (text: string) => text.split('\n').slice(-15).join('\n');
  const logs = readdirSync(scratch.path).filter((file) => file.endsWith('.log'));
  const nodes = logs.map((file) => `${file}:\n${tail(readFileSync(join(scratch.path, file), 'utf8'))}`);
  return [...nodes, `The worker:\n${tail(processes.at(-1)!.stderr)}`].join('\n');
}

/**
 * Changes the spec. Each step that shows in the Pods or in Elasticsearch is followed by a fault: the worker is killed,
 * or Redis is flushed, or both. Throughout, at least `minReady` Pods are ready and no shard is without a primary.
 */
async function change(spec: object, minReady: number, health?: string): Promise<void> {
  const strikes = [[killWorker], [flushRedis], [killWorker, flushRedis]];
  const progress = async () =>
    JSON.stringify([(await pods()).map((pod) => pod.metadata.uid), await leftovers()]);
  let [seen, steps] = [await progress(), 0];
  await harness.admin.patch(ELASTICSEARCH, KEY, { spec });
  await converged(async () => {
    expect(ready.size).toBeGreaterThanOrEqual(minReady);
    const answer = await client
      .call('GET', '/_cluster/health?master_timeout=1s&timeout=1s')
      .catch(() => undefined);
    expect(answer?.status).not.toBe('red');
    const now = await progress().catch(() => seen);
    if (now !== seen) for (const strike of strikes[steps++ % strikes.length]!) await strike();
    seen = now;
  }, health);
  expect(steps).toBeGreaterThanOrEqual(strikes.length);
}

beforeAll(async () => {
  const images = await fetchImages(await fetchPrograms());
  scratch = await createScratchDirectory(join(tmpdir(), 'longshore-elastic-'));
  // The API server would refuse the children of a new CRD's objects for 30 s.
  harness = await startHarness({ ownerPermissions: false });
  const { admin, plane } = harness;
  app = await harness.install(elastic);
  await plane.startControllerManager();
  await admin.createNamespace(namespace, { 'pod-security.kubernetes.io/enforce': 'restricted' });
  runner = await startPodRunner(
    admin,
    (pod, { ip, claims }) => {
      // No Kibana server is to be had.
      if (!pod.metadata.labels[`${ES}statefulset-name`]) return undefined;
      const node = runPod(pod, { admin, images, directory: scratch.path, ip, claims, ...overridesFor(ip) });
      return {
        address: node.address,
        async sync(latest) {
          const state = await node.sync(latest);
          if (state.ready) ready.add(ip);
          else ready.delete(ip);
          return state;
        },
        stop: (grace) => (ready.delete(ip), node.stop(grace)),
      };
    },
    LOOK_MS,
  );
  client = clientOf(admin, namespace, name, () => [...ready]);
  processes.push(app.spawn(['watch', '--functions=elastic']));
  startWorker();

  const spec = { version: OLD, nodeSets: [nodeSet('a', 3)] };
  await admin.create({ ...ELASTICSEARCH, metadata: { namespace, name }, spec });
  // The bootstrap has begun, and its end is left to another worker.
  await until(async () => expect(await pods()).not.toEqual([]));
  await killWorker();
  await flushRedis();
  await converged();
  await client.refresh();
  const settings = { number_of_shards: 3, number_of_replicas: 1 };
  clusterUuid = (await client.call('GET', '/_cluster/state/version')).cluster_uuid;
  await client.call('PUT', '/documents?wait_for_active_shards=all', { settings });
  writer = client.startWriting('documents');
  await until(() => expect(writer.acknowledged.length).toBeGreaterThan(20));
}, 2 * CONVERGENCE_MS);

afterEach(async ({ task }) => {
  if (task.result?.state === 'fail') return void process.stdout.write(`${logTails()}\n`);
  const written = writer.acknowledged.length;
  await expect.poll(() => writer.acknowledged.length).toBeGreaterThan(written);
  expect(await writer.missing()).toEqual([]);
  expect(await leftovers()).toEqual({ voting_config_exclusions: [] });
  expect((await client.call('GET', '/_cluster/state/version')).cluster_uuid).toBe(clusterUuid);
  for (const it of await incarnations()) expect(it).toMatch(/ 0$/);
  const { failures } = writer;
  const counts = `${written} documents found, ${failures.length} writes failed, ${faults.kills} kills, ${faults.flushes} flushes`;
  process.stdout.write(
    `After "${task.name}": ${counts} ${[...new Set(failures)].join('\n').slice(0, 1000)}\n`,
  );
});

afterAll(async () => {
  await writer?.stop();
  await runner?.stop();
  await harness?.stop();
  await scratch?.remove();
});

test('bootstraps once, and is then silent', async () => {
  const { metadata, status } = await resource();
  expect(status).toMatchObject({ availableNodes: 3, version: OLD });
  expect(metadata.annotations[`${ES}cluster-uuid`]).toBe(clusterUuid);
  await expect
    .poll(() => client.secret('logs-es-a-es-config', 'elasticsearch.yml'))
    .not.toContain('initial_master');
  const wrong = { authorization: `Basic ${btoa('elastic:changeme')}` };
  await expect(client.call('GET', '/_cluster/health', undefined, wrong)).rejects.toThrow('401');
  for (const servername of [
    'logs-es-http',
    'logs-es-internal-http.search.svc',
    'logs-es-a-0.logs-es-a.search.svc',
  ])
    await client.call('GET', '/_cluster/health', undefined, { servername });

  await expect.poll(async () => (await resource()).status.health).toBe('green');
  await app.settled();
  const forwards = async () => (await app.requests()).filter((it) => it.subresource === 'portforward').length;
  const [writes, before] = [await app.writes(), await forwards()];
  await flushRedis();
  await expect.poll(forwards).toBeGreaterThan(before);
  await app.settled();
  expect((await app.writes()).slice(writes.length).filter((it) => it.subresource !== 'portforward')).toEqual(
    [],
  );
});

test("accepts Kibana's token until the Kibana is deleted", async () => {
  const kibana = { apiVersion: 'kibana.k8s.elastic.co/v1', kind: 'Kibana' };
  const spec = { version: OLD, count: 1, elasticsearchRef: { name } };
  await harness.admin.create({ ...kibana, metadata: { namespace, name: 'ui' }, spec });
  const association = async () => (await harness.admin.get(kibana, 'search/ui')).status?.associationStatus;
  await expect.poll(association).toBe('Established');
  const token = await client.secret('ui-kibana-user', 'token');
  expect(await until(() => client.secret('ui-kb-config', 'kibana.yml'))).toContain(token);
  const login = { authorization: `Bearer ${token}`, ca: await client.secret('ui-kb-es-ca', 'ca.crt') };
  const whoami = (host: string) =>
    client
      .call('GET', '/_security/_authenticate', undefined, { ...login, host })
      .then((it) => it.username, String);
  for (const host of ready) await expect.poll(() => whoami(host)).toBe('elastic/kibana');
  await harness.admin.delete(kibana, 'search/ui');
  for (const host of ready) await expect.poll(() => whoami(host)).toContain('401');
});

/** The certificates that the nodes present, for HTTP and transport, once they are those in the Secrets. */
function servedCertificates(): Promise<X509Certificate[]> {
  async function served(host: string, port: number, secret: string, key: string) {
    // Only the certificate is of interest. The client verifies it whenever it writes.
    const socket = connect({ host, port, rejectUnauthorized: false }).on('error', () => {});
    await once(socket, 'secureConnect');
    const certificate = socket.getPeerX509Certificate()!;
    socket.destroy();
    expect(certificate.fingerprint).toBe(new X509Certificate(await client.secret(secret, key)).fingerprint);
    return certificate;
  }
  const both = ({ metadata, spec, status }: any) => [
    served(status.podIP, 9200, 'logs-es-http-certs-internal', 'tls.crt'),
    served(status.podIP, 9300, `${spec.subdomain}-es-transport-certs`, `${metadata.name}.tls.crt`),
  ];
  return until(async () => Promise.all((await pods()).flatMap(both)));
}

test('renews certificates and replaces both CAs, with no restart and no failed write', async () => {
  const { admin } = harness;
  const [before, failures] = [await incarnations(), writer.failures.length];
  const cas = ['logs-es-http-ca-internal', 'logs-es-transport-ca-internal'];
  const allDiffer = async (old: X509Certificate[], field: 'fingerprint' | 'issuer') =>
    (await servedCertificates()).every((it, i) => it[field] !== old[i]![field]);

  const first = await servedCertificates();
  for (const ca of cas) {
    const pair = { cert: await client.secret(ca, 'tls.crt'), key: await client.secret(ca, 'tls.key') };
    const { cert } = await renewCa(pair, 3_600_000);
    await admin.patch(Secret, `${namespace}/${ca}`, { stringData: { 'tls.crt': cert } });
  }
  await expect.poll(() => allDiffer(first, 'fingerprint')).toBe(true);

  for (const ca of cas) await admin.delete(Secret, `${namespace}/${ca}`);
  /** How many CAs each node has in each of its two trust files. */
  async function trusted(): Promise<number[]> {
    const lists = [...ready].map((host) => client.call('GET', '/_ssl/certificates', undefined, { host }));
    const count = (list: any[], layer: string) =>
      list.filter((it) => it.path.endsWith(`${layer}-certs/ca.crt`)).length;
    return [
      ...new Set(
        (await Promise.all(lists)).flatMap((list) => [count(list, 'http'), count(list, 'transport')]),
      ),
    ];
  }
  /** The function leaves the kubelets ten minutes for each step. */
  async function skipWait(): Promise<void> {
    for (const { metadata } of await admin.list(Secret, { namespace })) {
      const annotations = { [TRUST_CHANGED]: new Date(Date.now() - 3_600_000) };
      if (metadata.annotations?.[TRUST_CHANGED])
        await admin.patch(Secret, `${namespace}/${metadata.name}`, { metadata: { annotations } });
    }
  }
  await expect.poll(trusted).toEqual([2]);
  await killWorker();
  await flushRedis();
  await skipWait();
  await expect.poll(() => allDiffer(first, 'issuer')).toBe(true);
  await skipWait();
  await expect.poll(trusted).toEqual([1]);
  expect(certificatesIn(await client.secret('logs-es-http-certs-public', 'ca.crt'))).toHaveLength(1);
  expect(await incarnations()).toEqual(before);
  expect(writer.failures.slice(failures)).toEqual([]);
});

test('grows the volumes with no restart', async () => {
  const before = await incarnations();
  const [set] = (await resource()).spec.nodeSets;
  const spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '2Gi' } } };
  const volumeClaimTemplates = [{ metadata: { name: 'elasticsearch-data' }, spec }];
  await harness.admin.patch(ELASTICSEARCH, KEY, { spec: { nodeSets: [{ ...set, volumeClaimTemplates }] } });
  await converged();
  const claims = await harness.admin.list(PersistentVolumeClaim);
  expect(claims.map((claim) => claim.spec.resources.requests.storage)).toEqual(['2Gi', '2Gi', '2Gi']);
  expect((await harness.admin.list(StatefulSet))[0].spec.volumeClaimTemplates).toMatchObject(
    volumeClaimTemplates,
  );
  expect(await incarnations()).toEqual(before);
});

const nodes = async (): Promise<any[]> => Object.values((await client.call('GET', '/_nodes/settings')).nodes);

test('rolls out a setting and a secure setting, one node at a time', async () => {
  const stringData = { 'xpack.security.authc.realms.ldap.unused.secure_bind_password': 'unused' };
  await harness.admin.create({
    apiVersion: 'v1',
    kind: 'Secret',
    metadata: { namespace, name: 'keys' },
    stringData,
  });
  const [set] = (await resource()).spec.nodeSets;
  const realm = { order: 0, enabled: false };
  const config = { ...set.config, 'node.attr.rack': 'r1', 'xpack.security.authc.realms.ldap.unused': realm };
  await change({ nodeSets: [{ ...set, config }], secureSettings: [{ secretName: 'keys' }] }, 2);
  expect((await nodes()).map(({ attributes }) => attributes.rack)).toEqual(['r1', 'r1', 'r1']);
});

test('drains and retires every node of a renamed set', async () => {
  // Its only copy is lost if a node goes too soon.
  await client.call('PUT', '/unreplicated', { settings: { number_of_shards: 3, number_of_replicas: 0 } });
  const sole = client.startWriting('unreplicated');
  const exclude = (value: string | null) => ({ 'cluster.routing.allocation.exclude._name': value });
  await client.call('PUT', '/_cluster/settings', { persistent: exclude('the-users-own') });
  const updateStrategy = { changeBudget: { maxSurge: 1, maxUnavailable: 0 } };
  await change({ nodeSets: [nodeSet('b', 3)], secureSettings: null, updateStrategy }, 3).finally(sole.stop);
  const names = ['logs-es-b-0', 'logs-es-b-1', 'logs-es-b-2'];
  expect((await nodes()).map((node) => node.name).sort()).toEqual(names);
  expect(namesOf(await harness.admin.list(StatefulSet))).toEqual(['logs-es-b']);
  await expect
    .poll(async () => namesOf(await harness.admin.list(PersistentVolumeClaim)))
    .toEqual(names.map((pod) => `elasticsearch-data-${pod}`));
  expect(sole.acknowledged.length).toBeGreaterThan(0);
  expect(await sole.missing()).toEqual([]);
  await client.call('DELETE', '/unreplicated');
  expect(await leftovers()).toMatchObject(exclude('the-users-own'));
  await client.call('PUT', '/_cluster/settings', { persistent: exclude(null) });
});

test('upgrades from 8 to 9, though the cluster is never green', async () => {
  await client.call('PUT', '/overreplicated?wait_for_active_shards=3', {
    settings: { number_of_replicas: 3 },
  });
  await change({ version: NEW, updateStrategy: null }, 2, 'yellow');
  await client.call('DELETE', '/overreplicated');
  expect((await nodes()).map(({ version }) => version)).toEqual([NEW, NEW, NEW]);
  expect((await resource()).status.version).toBe(NEW);
});

test('shrinks to one node, which is still the master', async () => {
  // A node is drained only once its shards have somewhere to go.
  await client.call('PUT', '/documents/_settings', { number_of_replicas: 0 });
  const [set] = (await resource()).spec.nodeSets;
  await change({ nodeSets: [{ ...set, count: 1 }] }, 1);
  expect((await nodes()).map((node) => node.name)).toEqual([`logs-es-${set.name}-0`]);
});
