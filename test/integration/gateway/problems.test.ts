// Objects that are not ready, in progress or waiting, from their conditions to the API, the metrics and `status`.
import { ConfigMap, defineController, TerminalError } from 'longshore';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import rbac from '../../../functions/rbac/index.ts';
import { connectRedis } from '../../../infra/redis/connection.ts';
import { startService } from '../../../worker/manager/service.ts';
import { Metrics } from '../../../worker/model/metrics.ts';
import { ADMIN_TOKEN, ApiProbe } from '../../support/api.ts';
import { runCli } from '../../support/cli-process.ts';
import { type FleetRig, type Registered, startFleetRig } from '../../support/fleet.ts';
import type { Installation } from '../../support/harness.ts';
import { definition, viewers } from '../../support/rbac.ts';
import { Site } from '../../support/sites.ts';
import { until } from '../../support/until.ts';

let rig: FleetRig;
const services: { stop(): Promise<void> }[] = [];
/** The API keeps its answers for a second. */
const poll = <T>(read: () => Promise<T>) => expect.poll(read, { interval: 200 });

async function gatewayOf(app: Installation) {
  const [runtime, listen] = [
    { ...app.runtime, metrics: new Metrics() },
    { host: '127.0.0.1', port: 0 },
  ];
  const service = await startService(runtime, listen, () => [], undefined, { apiToken: ADMIN_TOKEN });
  services.push(service);
  const call = (await ApiProbe.open(service.url)).as(ADMIN_TOKEN);
  const env = { LONGSHORE_SERVER: service.url, LONGSHORE_API_TOKEN: ADMIN_TOKEN };
  return {
    get: async (path: string) => (await call(`GET ${path}`)).body,
    status: (...args: string[]) => runCli(['status', ...args], { env }),
    async metrics(query = '') {
      const answer = await fetch(`${service.url}/metrics${query}`, {
        headers: { authorization: `Bearer ${ADMIN_TOKEN}` },
      });
      const series = (await answer.text()).matchAll(
        /^longshore_(\w+_objects|longest_progress_seconds)\{cluster="shop\/east",controller="(\w+)"\} (.*)/gm,
      );
      return Object.fromEntries(
        [...series].map(([, name, controller, value]) => [`${controller} ${name}`, Number(value)]),
      );
    },
  };
}

beforeAll(async () => void (rig = await startFleetRig({ members: 0 })));
afterAll(async () => {
  await Promise.all(services.map((service) => service.stop()));
  await rig.stop();
});

it('shows an RBACDefinition that names a missing namespace, until the namespace is made', async () => {
  const app = await rig.install(rbac);
  await rig.admin.apply(definition('team', viewers('readers', 'late', 'ann')));
  const [{ get, status }] = await Promise.all([gatewayOf(app), app.start()]);
  await poll(() => get('/problems')).toMatchObject({
    items: [
      {
        kind: 'RBACDefinition',
        namespace: null,
        name: 'team',
        state: 'not-ready',
        reason: 'NamespaceMissing',
      },
    ],
    incomplete: null,
  });
  const { code, stdout } = await status();
  expect(stdout).toMatch(
    /^CLUSTER +OBJECT.*\n.* RBACDefinition team +not-ready +20\S+ +NamespaceMissing .*late[^]*degraded .*1 object is not ready/,
  );
  expect(code).toBe(1);

  await rig.admin.createNamespace('late');
  await poll(() => get('/summary')).toMatchObject({
    health: { healthy: 1 },
    counts: { notReady: 0, progressing: 0 },
  });
  await app.stop();
});

describe('a cluster of two namespaces', () => {
  const site = defineController({
    name: 'site',
    for: Site,
    reconcile({ spec: { text } }) {
      if (text === 'throws') throw new TerminalError('it is invalid', { reason: 'Invalid' });
      if (text === 'broken')
        return { conditions: [{ type: 'Ready', status: false, reason: 'NoToken', message: 'Add one' }] };
      if (text === 'slow') return { conditions: [{ type: 'Ready', status: 'Unknown', reason: 'Issuing' }] };
    },
  });
  // It shares the status of each Site, and must not be blamed for the other's verdict.
  const dns = defineController({ name: 'dns', for: Site, reconcile() {} });
  const bystander = defineController({
    name: 'bystander',
    for: Site,
    standardStatus: false,
    reads: [ConfigMap],
    reconcile() {},
  });
  const definitions = [site, dns, bystander];
  const EAST = '/clusters/shop/east';
  let app: Installation;
  let east: Registered;
  let roles: Awaited<ReturnType<Installation['start']>>;
  let gateway: Awaited<ReturnType<typeof gatewayOf>>;

  const put = (key: string, text: string) => {
    const [namespace, name] = key.split('/');
    return rig.admin.apply(Site.of({ metadata: { namespace, name }, spec: { text } }));
  };
  async function listed(query: string): Promise<string[]> {
    const all: string[] = [];
    for (let cursor = ''; cursor !== undefined;) {
      const { items, next } = await gateway.get(`/problems?limit=2&${query}${cursor}`);
      all.push(
        ...items.map((it: any) => `${it.controller} ${it.namespace}/${it.name} ${it.state} ${it.reason}`),
      );
      cursor = next ? `&cursor=${next}` : undefined!;
    }
    return all;
  }
  const PROBLEMS = [
    'site a/thrower failing Invalid',
    ...['a/one', 'a/two', 'b/one'].map((key) => `site ${key} not-ready NoToken`),
  ];
  const expectProblems = () => poll(() => listed('')).toEqual(PROBLEMS);

  beforeAll(async () => {
    app = await rig.install(definitions, {
      namespaces: ['home'],
      fleet: { hub: true, allowedServers: '127.0.0.1' },
    });
    east = await rig.register(rig, { tenant: 'shop', name: 'east', definitions, namespaces: ['a', 'b'] });
    const texts = {
      'a/one': 'broken',
      'a/two': 'broken',
      'b/one': 'broken',
      'a/thrower': 'throws',
      'b/slow': 'slow',
      'b/fine': '',
    };
    await Promise.all(Object.entries(texts).map(([key, text]) => put(key, text)));
    await until(() => expect(app.runtime.fleet.members()).toHaveLength(2));
    [gateway, roles] = await Promise.all([gatewayOf(app), app.start()]);
  });

  it('counts and lists each object once, under the controller that answers for it', async () => {
    await expectProblems();
    await poll(() => gateway.get(EAST)).toMatchObject({
      health: 'degraded',
      problem: '1 key is failing, and 3 objects are not ready',
      counts: { failing: 1, notReady: 3, progressing: 1 },
    });
    await poll(() => gateway.get('/problems?limit=1&state=not-ready')).toMatchObject({
      items: [{ kind: 'Site', key: null, message: 'Add one', since: expect.any(String), retrying: false }],
      total: 3,
    });
    await poll(() => listed('state=progressing')).toEqual(['site b/slow progressing Issuing']);
    expect(await listed('tenant=longshore-system')).toEqual([]);
    await poll(() => gateway.metrics('?tenant=shop')).toEqual({
      'site not_ready_objects': 3,
      'site progressing_objects': 1,
      'site longest_progress_seconds': expect.toSatisfy((seconds) => seconds > 0 && seconds < 600),
      'dns not_ready_objects': 0,
      'dns progressing_objects': 0,
      'dns longest_progress_seconds': 0,
    });
  });

  it('follows an object that is mended or deleted', async () => {
    await Promise.all([put('b/mended', 'broken'), put('b/deleted', 'broken')]);
    await poll(() => gateway.get(EAST)).toMatchObject({ counts: { notReady: 5 } });
    await Promise.all([put('b/mended', ''), rig.admin.delete(Site, 'b/deleted')]);
    await poll(() => gateway.get(EAST)).toMatchObject({ counts: { notReady: 3, progressing: 1 } });
    await expectProblems();
  });

  it('lists what waits while it is paused', async () => {
    // A change that was still on its way would wait too.
    await app.settled();
    await east.setMode('paused');
    await poll(() => gateway.get(EAST)).toMatchObject({ mode: 'paused' });
    await app.settled();
    await put('b/fine', 'edited');
    await poll(() => listed('state=waiting')).toEqual(
      ['bystander', 'dns', 'site'].map((name) => `${name} b/fine waiting Paused`),
    );
    const [waiting, cluster] = await Promise.all([
      gateway.status('--state', 'waiting'),
      gateway.status('shop/east'),
    ]);
    expect(waiting).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/Site b\/fine +waiting .* Site b\/fine updated/),
    });
    expect(cluster.stdout).toMatch(/^CLUSTER +OBJECT[^]*3 keys waiting for a resume/);
    await poll(() => gateway.metrics()).not.toHaveProperty('site longest_progress_seconds');
    await east.setMode('active');
    await poll(() => listed('state=waiting')).toEqual([]);
  });

  it('never reads as sound after Redis has lost its data, and finds the same again', async () => {
    await expectProblems();
    await roles.watcher.stop();
    const redis = connectRedis(app.runtime.redis, 'store', app.runtime.log);
    await expect.poll(() => redis.flushall()).toBe('OK');
    redis.disconnect();
    await poll(() => gateway.get('/problems?tenant=shop')).toMatchObject({
      items: [],
      incomplete: 'shop/east: its mirror is not synced',
    });
    expect((await gateway.get(EAST)).health).not.toBe('healthy');
    await poll(() => gateway.metrics()).toEqual({});
    roles.watcher = await app.startWatcher();
    await expectProblems();
  });
});
