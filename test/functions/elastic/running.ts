// The status and the upkeep of a cluster that runs. Its nodes only say that they are all members and hold no shard.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { ConfigMap, Pod, PodDisruptionBudget, Secret, Service } from 'longshore';
import { expect, it, onTestFinished } from 'vitest';
import { SCHEME_LABEL } from '../../../functions/elastic/names.ts';
import { claim } from '../../support/elastic-objects.ts';
import { startPodRunner } from '../../support/pod-runner.ts';
import { admin, newNamespace } from './rig.ts';
import { expectSilence } from './silence.ts';

const ENABLE = 'cluster.routing.allocation.enable';

/** Their HTTPS works once `loadCertificate` has resolved. */
export async function startNodes(at: Awaited<ReturnType<typeof newNamespace>>) {
  const cluster = {
    health: 'green',
    members: new Set<string>(),
    settings: {} as Record<string, unknown>,
    /** Each node that has stopped, with how many were members and which shards could be allocated. */
    stops: [] as string[],
    async loadCertificate() {
      await expect.poll(() => at.get(Secret, 'logs-es-http-certs-internal')).toBeDefined();
      const { data } = await at.get(Secret, 'logs-es-http-certs-internal');
      servers.https.setSecureContext({ cert: atob(data['tls.crt']), key: atob(data['tls.key']) });
    },
  };
  async function answer(request: any, response: any) {
    const { persistent } = JSON.parse(Buffer.concat(await request.toArray()).toString() || '{}');
    const entries = Object.entries({ ...cluster.settings, ...persistent });
    cluster.settings = Object.fromEntries(entries.filter(([, value]) => value !== null));
    const voters = ['logs-es-a-0', 'logs-es-a-1', 'logs-es-a-2'];
    const nodes = [...cluster.members].map((name) => [
      name,
      { name, roles: voters.includes(name) ? ['master'] : [] },
    ]);
    // One body serves as the settings, the state and the health.
    const body = {
      persistent: cluster.settings,
      transient: {},
      cluster_uuid: 'formed',
      nodes: Object.fromEntries(nodes),
      metadata: { cluster_coordination: { last_committed_config: voters, last_accepted_config: voters } },
      status: cluster.health,
    };
    response.end(JSON.stringify(body));
  }
  const servers: Record<string, any> = { http: createServer(answer), https: createTlsServer(answer) };
  for (const server of Object.values(servers)) await once(server.listen(0, '127.0.0.1'), 'listening');
  const runner = await startPodRunner(admin, ({ metadata: { namespace, name, labels } }) => {
    if (namespace !== at.namespace) return undefined;
    cluster.members.add(name);
    return {
      address: () => ({ host: '127.0.0.1', port: servers[labels[SCHEME_LABEL]].address().port }),
      sync: () => ({ ready: true }),
      stop() {
        cluster.stops.push(`${name} of ${cluster.members.size} with ${cluster.settings[ENABLE]}`);
        cluster.members.delete(name);
      },
    };
  });
  onTestFinished(async () => {
    await runner.stop();
    for (const server of Object.values(servers)) server.close();
  });
  return cluster;
}

export function running(): void {
  it('reports its health, cleans up after a removed set, and stays reachable as TLS is switched off', async () => {
    const at = await newNamespace();
    const masters = { name: 'a', count: 3 };
    const spare = { name: 'b', count: 1, config: { 'node.roles': [] } };
    await at.create({ nodeSets: [masters, spare] });
    const cluster = await startNodes(at);
    await cluster.loadCertificate();
    const status = async () => (await at.read()).status;
    const minAvailable = async () => (await at.get(PodDisruptionBudget, 'logs-es-default')).spec.minAvailable;
    await expect
      .poll(status)
      .toMatchObject({ phase: 'Ready', health: 'green', availableNodes: 4, version: '9.1.0' });
    expect((await status()).conditions.map(({ type, status }: any) => `${type} ${status}`).sort()).toEqual(
      ['ElasticsearchIsReachable', 'Ready', 'ReconciliationComplete', 'RunningDesiredVersion'].map(
        (type) => `${type} True`,
      ),
    );
    await expect.poll(minAvailable).toBe(3);
    await expectSilence(at);

    cluster.health = 'red';
    await at.rerun();
    await expect.poll(at.ready).toMatchObject({ status: 'False', reason: 'Unhealthy' });
    expect(await minAvailable()).toBe(4);
    const events = async () =>
      (await at.list({ apiVersion: 'v1', kind: 'Event' })).map(({ type, reason }) => `${type} ${reason}`);
    await expect.poll(events).toContain('Warning Unhealthy');

    cluster.health = 'green';
    await at.edit({ nodeSets: [masters, { ...spare, count: 0 }] });
    await expect.poll(status).toMatchObject({ phase: 'Ready', availableNodes: 3, observedGeneration: 2 });
    await at.edit({ nodeSets: [masters], http: { tls: { selfSignedCertificate: { disabled: true } } } });
    await expect.poll(status).toMatchObject({ phase: 'Ready', availableNodes: 3, observedGeneration: 3 });
    expect((await at.list(Pod)).map(({ metadata }) => metadata.labels[SCHEME_LABEL])).toEqual([
      'http',
      'http',
      'http',
    ]);
    const left = async () =>
      (await Promise.all([Service, Secret].map(at.names)))
        .flat()
        .filter((name) => name.startsWith('logs-es-b'));
    await expect.poll(left).toEqual([]);
    await expect.poll(status).not.toHaveProperty('inProgressOperations');
  });

  it('takes back its settings and keeps its nodes alive, whatever stops it from following the spec', async () => {
    const at = await newNamespace();
    await at.create();
    const cluster = await startNodes(at);
    await cluster.loadCertificate();
    await expect.poll(at.ready).toMatchObject({ status: 'True' });
    async function windsDown(reason: string) {
      await expect.poll(at.ready).toMatchObject({ reason });
      cluster.settings = {
        [ENABLE]: 'primaries',
        'cluster.metadata.longshore.paused_from': 'unset',
        'cluster.metadata.longshore.restarting': 'logs-es-a-2',
      };
      await at.rerun();
      await expect.poll(() => cluster.settings).toEqual({});
    }
    await at.edit({ secureSettings: [{ secretName: 'missing' }] });
    await windsDown('BadSecureSettings');
    await at.edit({ secureSettings: null, http: { service: { spec: { clusterIP: 'nonsense' } } } });
    await windsDown('Stalled');
    // Admission leaves a stalled cluster's claims to the reconcile.
    await at.edit({ http: null, nodeSets: [{ name: 'a', count: 5, volumeClaimTemplates: [claim('1Mi')] }] });
    await windsDown('Invalid');

    for (const [kind, name] of [
      [ConfigMap, 'logs-es-unicast-hosts'],
      [Secret, 'logs-es-transport-certs-public'],
      [Secret, 'logs-es-http-certs-public'],
    ] as const) {
      const { data } = await at.get(kind, name);
      await admin.delete(kind, `${at.namespace}/${name}`);
      await at.rerun();
      await expect.poll(() => at.get(kind, name)).toMatchObject({ data });
    }
    await at.annotate({ 'eck.k8s.elastic.co/managed': 'false' });
    await at.edit({ nodeSets: [{ name: 'a', count: 5 }] });
    await windsDown('Paused');
    expect([cluster.stops, cluster.members.size]).toEqual([[], 3]);
  });
}
