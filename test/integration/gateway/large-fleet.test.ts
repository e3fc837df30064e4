// The API of more clusters than it reads for one request. The store's own code fills Redis, as in the console's
// benchmark, and no cluster is dialled. Every tenth has an object that fails and one that is not ready.
import { afterAll, beforeAll, beforeEach, expect, it, onTestFinished, vi } from 'vitest';
import { createClient } from '../../../infra/kube/client.ts';
import { type RedisServer, startRedis } from '../../../infra/sandbox/redis.ts';
import { memberOf, SimpleFleet } from '../../../worker/fleet/members.ts';
import { FleetData } from '../../../worker/gateway/api/fleet-data.ts';
import { search } from '../../../worker/gateway/api/search.ts';
import { loadFunctions } from '../../../worker/manager/loader.ts';
import { type RunningService, startService } from '../../../worker/manager/service.ts';
import { readRedisSettings } from '../../../worker/manager/settings/redis.ts';
import { Metrics } from '../../../worker/model/metrics.ts';
import { defineController, matching, Secret } from '../../../worker/sdk/index.ts';
import { keyspaceOf } from '../../../worker/store/keyspace.ts';
import { Lanes } from '../../../worker/store/workqueue/lanes.ts';
import { attend, list, reconcile, WATCHER } from '../../bench/console/fill.ts';
import { ADMIN_TOKEN, ApiProbe } from '../../support/api.ts';
import { capturedLog } from '../../support/captured-log.ts';
import { runCli } from '../../support/cli-process.ts';

const CLUSTERS = 60;
/** This one has more names in a stream than one script looks through. */
const HUGE = { number: 59, objects: 7000 };

let redis: RedisServer;
let data: FleetData;
let fleet: SimpleFleet;
let gateway: RunningService;
let call: ReturnType<ApiProbe['as']>;

const get = async (path: string) => (await call(`GET ${path}`)).body;
const namesOf = ({ items }: any) => items.map(({ kind, name }: any) => (kind ? `${kind} ${name}` : name));

async function everyPage(read: (cursor?: string) => Promise<any>) {
  const pages = [await read()];
  while (pages.at(-1).next) pages.push(await read(pages.at(-1).next));
  return { pages, items: pages.flatMap(({ items }) => items) };
}

const pagesOf = (path: string) => everyPage((cursor) => get(cursor ? `${path}&cursor=${cursor}` : path));

beforeAll(async () => {
  redis = await startRedis();
  const loaded = await loadFunctions({ functions: ['rbac', 'config-audit'], namespaces: undefined });
  const reader = defineController({
    name: 'reader',
    for: matching(Secret, { selector: { matchLabels: { reconciled: 'yes' } } }),
    reads: [Secret],
    reconcile() {},
  });
  const client = await createClient({ name: 'home', server: 'https://127.0.0.1:1', login: { type: 'none' } });
  const home = { name: 'home', client, namespaces: undefined };
  const members = Array.from({ length: CLUSTERS }, (_, i) =>
    memberOf(
      { ...home, name: `c${i}` },
      { ref: { tenant: 'shop', name: `c${i}` }, labels: { odd: `${i % 2}` } },
    ),
  );
  fleet = new SimpleFleet(home, members);
  const runtime = {
    controllers: [...loaded.controllers, { controller: reader, version: '1' }],
    fleet,
    redis: readRedisSettings({}, { REDIS_URL: redis.url })!,
    log: capturedLog([]),
    metrics: new Metrics(),
  };
  data = new FleetData(runtime);
  const { store } = data;
  await store.whenConnected(5000);
  for (const [number, cluster] of store.clusters.entries()) {
    await list(cluster, number, number === HUGE.number ? HUGE.objects : 20);
    await store.redis.hset(
      `${keyspaceOf(store.redis, runtime.redis.prefix, cluster.id).base}meta`,
      'opensAt',
      0,
    );
    if (number !== HUGE.number) await reconcile(cluster, number);
  }
  await store.membership.beat({
    role: 'watcher',
    id: WATCHER,
    lifeMs: 600_000,
    hasInbox: false,
    wakeUps: [],
  });
  gateway = await startService(runtime, { host: '127.0.0.1', port: 0 }, () => [], undefined, {
    apiToken: ADMIN_TOKEN,
  });
  call = (await ApiProbe.open(gateway.url)).as(ADMIN_TOKEN);
});

beforeEach(() => Promise.all(data.store.clusters.map(attend)).then(() => {}));

afterAll(async () => {
  await Promise.all([gateway?.stop(), data?.close()]);
  await redis.stop();
});

it('pages and filters clusters, worst first', async () => {
  expect(await get('/summary')).toMatchObject({
    health: { healthy: 54, degraded: 6 },
    counts: { failing: 6, notReady: 6 },
  });
  const { pages, items } = await pagesOf('/clusters?limit=25');
  expect(pages.map((page) => [page.items.length, page.total])).toEqual(
    [25, 25, 10].map((size) => [size, CLUSTERS]),
  );
  expect(namesOf({ items }).slice(0, 9)).toEqual([0, 10, 20, 30, 40, 50, 1, 2, 3].map((i) => `c${i}`));
  expect(new Set(namesOf({ items })).size).toBe(CLUSTERS);
  expect(namesOf(await get('/summary').then(({ cells }) => ({ items: cells })))).toEqual(namesOf({ items }));
  expect(await get('/clusters?health=degraded&limit=1')).toMatchObject({ total: 6, items: [{ name: 'c0' }] });
  expect(namesOf(await get('/clusters?q=SHOP/c5+odd%3D0+degraded'))).toEqual(['c50']);
  expect(await get('/clusters')).toMatchObject({ total: CLUSTERS, next: null, items: { length: CLUSTERS } });
  expect((await call('GET /clusters?cursor=WzFd')).status).toBe(400);
});

it('waits only for the clusters on a page, and shows a change at once', async () => {
  const paths = ['/summary', '/controllers', '/clusters?limit=5', '/failing?limit=1', '/problems?limit=1'];
  await get('/summary');
  const original = Lanes.prototype.count;
  let release!: () => void;
  const released = new Promise<void>((resolve) => (release = resolve));
  const count = vi.spyOn(Lanes.prototype, 'count').mockImplementation(async function (this: any, ...args) {
    if (this.keyspace.base.includes('{c58.')) await released;
    return original.apply(this, args);
  });
  onTestFinished(() => {
    release();
    count.mockRestore();
  });
  await expect.poll(async () => (await get('/summary')).ageMs, { interval: 200 }).toBeGreaterThan(1500);
  for (const path of paths) expect((await call(`GET ${path}`)).status).toBe(200);

  const member = fleet.members()[1]!;
  fleet.put({ ...member, mode: 'paused' });
  onTestFinished(() => fleet.put(member));
  expect(await get('/summary')).toMatchObject({ modes: { paused: 1 }, paused: { clusters: 0, waiting: 0 } });
  await call('POST /requeue', { cluster: 'c1', controller: 'rbac', name: 'app-0-of-1' });
  expect((await get('/summary')).paused).toEqual({ clusters: 1, waiting: 1 });
});

it('pages the worst subjects as if every lane were read', async () => {
  const path = '/findings/subjects?namespace=team-1&limit=';
  const { items, total } = await get(`${path}500`);
  expect([items.length, total]).toEqual([CLUSTERS - 1, CLUSTERS - 1]);
  expect((await pagesOf(`${path}7`)).items).toEqual(items);
  expect(await get('/findings/occurrences?id=KSV001&limit=1')).toMatchObject({ clusters: CLUSTERS - 1 });
});

it('charts the whole hour once it has been read', async () => {
  await expect
    .poll(() => get('/series'), { interval: 200 })
    .toMatchObject({ complete: true, points: { length: 359 } });
});

it('finds whole names first, then what is reconciled, and each object once', async () => {
  const found = await get('/search?q=APP-1-of-10');
  expect(found).toMatchObject({ complete: true, incomplete: null, next: null });
  expect(namesOf(found)).toEqual([
    'RBACDefinition app-1-of-10',
    'Deployment app-1-of-10',
    'Service app-1-of-10',
    'RoleBinding app-1-of-10',
    'ReplicaSet app-1-of-10-5d8f7c',
  ]);
  expect(found.items.slice(0, 2)).toMatchObject([
    { cluster: 'c10', namespace: null, state: 'not-ready' },
    { namespace: 'team-1', controllers: ['config-audit'] },
  ]);
  expect((await get('/search?q=app-0-of-10&kind=rbacdefinition')).items).toMatchObject([
    { state: 'failing' },
  ]);
  expect(namesOf(await get('/search?q=team-1/app-1-of-10&kind=Service'))).toEqual(['Service app-1-of-10']);
  expect(namesOf(await get(`/search?q=app-999-of-${HUGE.number}&kind=RoleBinding`))).toHaveLength(1);
});

it.each(['*', 'app.1', 'app%-1', '[a]pp', 'team-1', 'É'])(
  'takes %s as text, and only in names',
  async (text) => {
    expect(await get(`/search?q=${encodeURIComponent(text)}`)).toMatchObject({ items: [], complete: true });
  },
);

it('pages a search, and goes on in another window when its time is up', async () => {
  const whole = await get('/search?q=app-1-of-1&kind=Service&limit=500');
  expect((await pagesOf('/search?q=app-1-of-1&kind=Service&limit=4')).items).toEqual(whole.items);
  const query = { q: 'app-1-of-1', limit: 3 };
  const hurried = await everyPage((cursor) =>
    search(data, fleet.registrations(), { ...query, cursor }, { clusters: 1, ms: 0 }),
  );
  expect(namesOf(hurried).sort()).toEqual(namesOf(await get('/search?q=app-1-of-1&limit=500')).sort());
  expect([hurried.pages[0], hurried.pages.at(-1)]).toMatchObject([
    { complete: false, incomplete: '59 of the clusters are left for later pages' },
    { complete: true },
  ]);
});

it('names no Secret that is only read, and says when a mirror is missing', async () => {
  const cluster = data.store.clusters[2]!;
  const holders = await cluster.assignments.holders();
  const streams = Object.keys(holders).filter((id) => id.startsWith('secrets.'));
  for (const id of streams) {
    const writer = cluster.mirror.writer({ id, token: holders[id]!, epoch: '' });
    writer.checkpoint = '1';
    const name = id.includes('+') ? 'key-reconciled' : 'key-of-the-bank';
    const json = JSON.stringify({ kind: 'Secret', metadata: { namespace: 'ns', name } });
    await writer.commit({
      entries: [{ key: `ns/${name}`, json, indexed: [], unindexed: [] }],
      triggers: [],
      unmapped: [],
    });
  }
  expect([streams.length, namesOf(await get('/search?q=key-'))]).toEqual([2, ['Secret key-reconciled']]);

  const added = memberOf({ ...fleet.home, name: 'new' });
  fleet.put(added);
  onTestFinished(() => fleet.drop(added.id));
  const env = { LONGSHORE_API_TOKEN: ADMIN_TOKEN };
  expect(await runCli(['status', '--find', 'app-1-of-10', '--server', gateway.url], { env })).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(
      /c10 +RBACDefinition +app-1-of-10 +not-ready[^]*incomplete: .*new is not synced/,
    ),
  });
});

it('lets no digest read as healthy while Redis is down', async () => {
  await get('/summary');
  await redis.kill();
  await expect
    .poll(() => get('/summary'), { interval: 100 })
    .toMatchObject({ health: { unknown: CLUSTERS }, counts: null, paused: null });
  for (const path of ['/search?q=app', '/failing', '/findings', '/series'])
    await expect.poll(() => call(`GET ${path}`), { interval: 200 }).toMatchObject({ status: 503 });
});
