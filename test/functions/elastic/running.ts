// The status and the upkeep of a cluster that runs. Its nodes only say that they are all members and hold no shard.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { Pod, PodDisruptionBudget, Secret, Service } from 'longshore';
import { expect, it, onTestFinished } from 'vitest';
import { SCHEME_LABEL } from '../../../functions/elastic/names.ts';
import { startPodRunner } from '../../support/pod-runner.ts';
import { admin, newNamespace } from './rig.ts';

async function startNodes(at: Awaited<ReturnType<typeof newNamespace>>) {
  const cluster = { health: 'green', members: new Set<string>(), settings: {} as Record<string, unknown> };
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
  await expect.poll(() => at.get(Secret, 'logs-es-http-certs-internal')).toBeDefined();
  const { data } = await at.get(Secret, 'logs-es-http-certs-internal');
  const servers: Record<string, any> = {
    http: createServer(answer),
    https: createTlsServer({ cert: atob(data['tls.crt']), key: atob(data['tls.key']) }, answer),
  };
  for (const server of Object.values(servers)) await once(server.listen(0, '127.0.0.1'), 'listening');
  const runner = await startPodRunner(admin, ({ metadata: { namespace, name, labels } }) => {
    if (namespace !== at.namespace) return undefined;
    cluster.members.add(name);
    return {
      address: () => ({ host: '127.0.0.1', port: servers[labels[SCHEME_LABEL]].address().port }),
      sync: () => ({ ready: true }),
      stop: () => cluster.members.delete(name),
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
    await at.create({ nodeSets: [masters, { name: 'b', count: 1, config: { 'node.roles': [] } }] });
    const cluster = await startNodes(at);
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
    expect(await minAvailable()).toBe(3);
    await at.rerun();
    const writes = await at.writes();
    await at.rerun();
    expect(await at.writes()).toEqual(writes);

    cluster.health = 'red';
    await at.rerun();
    await expect.poll(at.ready).toMatchObject({ status: 'False', reason: 'Unhealthy' });
    expect(await minAvailable()).toBe(4);
    const events = async () =>
      (await at.list({ apiVersion: 'v1', kind: 'Event' })).map(({ type, reason }) => `${type} ${reason}`);
    await expect.poll(events).toContain('Warning Unhealthy');

    cluster.health = 'green';
    await at.edit({ nodeSets: [masters], http: { tls: { selfSignedCertificate: { disabled: true } } } });
    await expect.poll(status).toMatchObject({ phase: 'Ready', availableNodes: 3, observedGeneration: 2 });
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
    expect((await status()).inProgressOperations).toBeUndefined();
  });
}
