// Crash tests of the whole `elastic` function, with the real StatefulSet controller and a model of Elasticsearch.
import { once } from 'node:events';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { Redis } from 'ioredis';
import { PersistentVolumeClaim, Pod, Secret, StatefulSet } from 'longshore';
import { json } from 'node:stream/consumers';
import { afterAll, beforeAll, expect, it, vi } from 'vitest';
import { parse } from 'yaml';
import { elasticsearchController } from '../../functions/elastic/controller.ts';
import { CLUSTER_UUID, roleLabel, VERSION_LABEL } from '../../functions/elastic/names.ts';
import { Elasticsearch } from '../../functions/elastic/resource.ts';
import { type Sandbox, startSandbox } from '../../worker/testing/index.ts';
import * as servers from '../../worker/testing/servers.ts';
import { Admin } from '../support/admin.ts';
import { type Disk, ElasticsearchModel } from '../support/elasticsearch-model.ts';
import { startPodRunner } from '../support/pod-runner.ts';
import { until } from '../support/until.ts';

const THEIRS = { persistent: { 'cluster.routing.allocation.exclude._name': 'theirs' }, transient: {} };

let sandbox: Sandbox;
let redis: Redis;
let runner: Awaited<ReturnType<typeof startPodRunner>>;
let model = new ElasticsearchModel();
let onWrite = async () => {};
/** By the claim's uid. */
const disks = new Map<string, Disk>();
const running = new Map<string, { pod: any; claim: string }>();

/** Lets the model catch up with the Pods and claims. */
async function advance(): Promise<void> {
  for (const { name, disk } of model.running) {
    const now = running.get(name);
    if (now?.claim !== disk.id) model.stop(name);
  }
  for (const [name, { pod, claim }] of running) {
    const { labels } = pod.metadata;
    const config = await (model.uuid ? undefined : sandbox.get(Secret, `${pod.spec.subdomain}-es-config`));
    if (model.running.some((node) => node.name === name)) continue;
    if (!disks.has(claim)) disks.set(claim, { id: claim });
    model.start({
      name,
      disk: disks.get(claim)!,
      roles: ['master', 'data'].filter((role) => labels[roleLabel(role)] === 'true'),
      version: labels[VERSION_LABEL],
      initialMasters:
        parse(atob(config?.data?.['elasticsearch.yml'] ?? ''))?.['cluster.initial_master_nodes'] ?? [],
    });
  }
  for (let ticks = 0; ticks < 5; ticks++) model.tick(() => true);
}

const server = createServer(async (request, response) => {
  const body = request.method === 'PUT' ? await json(request) : undefined;
  await advance();
  const { status, text } = model.answer(request.method!, request.url!, body);
  if (request.method !== 'GET') await onWrite();
  response.writeHead(status).end(text);
});

async function loadCertificate(): Promise<void> {
  const { data } = (await sandbox.get(Secret, 'logs-es-http-certs-internal')) ?? {};
  if (data) server.setSecureContext({ cert: atob(data['tls.crt']), key: atob(data['tls.key']) });
}

beforeAll(async () => {
  const started = vi.spyOn(servers, 'startServers');
  sandbox = await startSandbox({
    controllers: [Elasticsearch, elasticsearchController],
    namespaces: ['default'],
  });
  const { plane, redis: settings } = await started.mock.results[0].value;
  redis = new Redis(settings.options);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  runner = await startPodRunner(new Admin(plane), (pod, { claims }) => {
    const { name } = pod.metadata;
    running.set(name, { pod, claim: claims['elasticsearch-data'].metadata.uid });
    const loaded = loadCertificate();
    return {
      address: () => (server.address() as AddressInfo).port,
      sync: () => loaded.then(() => ({ ready: true })),
      stop() {
        running.delete(name);
        model.stop(name);
      },
    };
  });
}, 120_000);

afterAll(async () => {
  await runner?.stop();
  redis?.disconnect();
  server.close();
  await sandbox?.stop();
});

async function converge(
  name: string,
  count: number,
  { version = '8.19.0', storage = '1Gi' } = {},
): Promise<void> {
  const volumeClaimTemplates = [
    { metadata: { name: 'elasticsearch-data' }, spec: { resources: { requests: { storage } } } },
  ];
  const spec = { version, nodeSets: [{ name, count, volumeClaimTemplates }] };
  const { metadata } = await sandbox.apply(Elasticsearch.of({ metadata: { name: 'logs' }, spec }));
  await until(async () => {
    const { status } = (await sandbox.get(Elasticsearch, 'logs'))!;
    const { message } = status?.conditions?.find(({ type }) => type === 'Ready') ?? {};
    expect(status, message).toMatchObject({ phase: 'Ready', observedGeneration: metadata.generation });
  }, 180_000);
}

/** A rewind has put the Pods back, so the model starts again as a cluster of just those, with shards on each. */
async function resetModel(): Promise<void> {
  const uids = (pods: any[]) => pods.map(({ metadata }) => metadata.uid).sort();
  await until(async () =>
    expect(uids([...running.values()].map(({ pod }) => pod))).toEqual(uids(await sandbox.list(Pod))),
  );
  const voters = [...running.values()].map(({ claim }) => claim);
  model = Object.assign(new ElasticsearchModel(), {
    uuid: voters[0] && 'the-uuid',
    voters,
    settings: structuredClone(THEIRS),
  });
  disks.clear();
  await advance();
  for (const node of model.members) {
    const copies = [{ isPrimary: true, node, isStarted: true }];
    model.shards.push({ index: `on-${node.name}`, copies, inSync: new Set([node.disk]) });
  }
}

/** Throws if a document is lost or a setting left behind, and otherwise returns what replays must agree on. */
async function outside() {
  const claims = (await sandbox.list(PersistentVolumeClaim)).map(({ metadata }) => metadata.uid);
  const lost = model.shards.filter(({ inSync }) => ![...inSync].some(({ id }) => claims.includes(id)));
  const { violations, votingExclusions, settings } = model;
  return { lost: lost.map(({ index }) => index), violations, votingExclusions, settings };
}

const SOUND = { lost: [], violations: [], votingExclusions: [], settings: THEIRS };

async function crashTest(change: () => Promise<void>): Promise<void> {
  async function step() {
    await resetModel();
    await change();
    expect(await outside()).toEqual(SOUND);
  }
  const { replays, skipped } = await sandbox.crashTest([step], {
    faults: ['cut-off', 'rerun'],
    outside,
    timeout: 60_000,
  });
  console.log(expect.getState().currentTestName, replays, skipped);
}

async function startWith(count: number): Promise<void> {
  await resetModel();
  await converge('a', count);
  await sandbox.settled();
}

it('bootstraps a cluster', async () => {
  await crashTest(() => converge('a', 1));
});

it('retires, drains and removes a node', async () => {
  await startWith(2);
  await crashTest(() => converge('a', 1));
});

it('upgrades a node and grows its volume', async () => {
  await startWith(1);
  await crashTest(async () => {
    await converge('a', 1, { version: '8.19.1', storage: '2Gi' });
    expect((await sandbox.get(StatefulSet, 'logs-es-a'))!.spec).toHaveProperty(
      'volumeClaimTemplates.0.spec.resources.requests.storage',
      '2Gi',
    );
  });
});

it('renames a set and upgrades it, with Redis flushed at every write to Elasticsearch', async () => {
  await startWith(3);
  await resetModel();
  let flushes = 0;
  onWrite = async () => {
    await redis.flushall();
    flushes++;
  };
  await converge('b', 3);
  await converge('b', 3, { version: '8.19.1' });
  expect(await outside()).toEqual(SOUND);
  expect(model.members.map(({ name, version }) => `${name} ${version}`).sort()).toEqual(
    [0, 1, 2].map((at) => `logs-es-b-${at} 8.19.1`),
  );
  expect((await sandbox.get(Elasticsearch, 'logs'))!.metadata.annotations![CLUSTER_UUID]).toBe('the-uuid');
  expect(flushes).toBeGreaterThan(10);
});
