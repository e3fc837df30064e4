// `npm run bench:console`. docs/reference/performance.md has the method.
import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import { Command, InvalidArgumentError } from 'commander';
import { memberOf, SimpleFleet } from '../../../worker/fleet/members.ts';
import { loadFunctions } from '../../../worker/manager/loader.ts';
import { startService } from '../../../worker/manager/service.ts';
import { Metrics } from '../../../worker/model/metrics.ts';
import { LOCK_MS } from '../../../worker/store/constants.ts';
import { openStore, type StoredCluster } from '../../../worker/store/store.ts';
import { allowing, createAccount } from '../../support/api-fleet.ts';
import { startHarness } from '../../support/harness.ts';
import { describeRun } from '../environment.ts';
import { addPastActivity, attend, CHECK, list, reconcile, WATCHER } from './fill.ts';

const ADMIN_TOKEN = 'an-administrators-token-for-the-benchmark';
const CLUSTERS_PER_TENANT = 100;
const WARM_SAMPLES = 3;
const AT_ONCE = 10;

const FIRST = '/clusters/tenant-0/cluster-0';
const FLEET_VIEW = ['/summary', '/clusters?limit=25', '/problems?limit=5', '/series', '/workers'];
const ROWS = [
  FLEET_VIEW,
  ...[
    '/summary',
    '/clusters?limit=25',
    '/problems?limit=50',
    '/failing?limit=50',
    '/controllers',
    '/functions',
    '/series',
    '/search?q=app&limit=25',
    '/search?q=app-1-of-10&limit=25',
    '/findings?limit=25',
    '/findings/subjects?limit=25',
    '/findings/subjects?q=app-1-of-10&limit=25',
    `/findings/occurrences?id=${CHECK}&limit=25`,
  ].map((path) => [path]),
  [FIRST, `${FIRST}/observed`, '/series?tenant=tenant-0&cluster=cluster-0'],
  [`${FIRST}/object?kind=RBACDefinition&name=app-0-of-0`],
  [`${FIRST}/findings?kind=ReplicaSet&namespace=team-0&name=app-0-of-0-5d8f7c`],
];

function atLeast20(text: string): number {
  if (/^\d{2,6}$/.test(text) && Number(text) >= 20) return Number(text);
  throw new InvalidArgumentError('Give a whole number of at least 20.');
}

const sizes = new Command('npm run bench:console --')
  .description("Times the routes that the console's views call, in a large fleet")
  .option('--clusters <count>', 'clusters in the fleet', atLeast20, 1000)
  .option('--objects <count>', 'objects in each', atLeast20, 100)
  .parse()
  .opts<{ clusters: number; objects: number }>();

const harness = await startHarness();
try {
  const { definitions } = await loadFunctions({ functions: ['rbac', 'config-audit'], namespaces: undefined });
  const app = await harness.install(definitions, { fleet: { hub: true } });
  await harness.admin.createNamespace('tenant-0');
  const tenantToken = await createAccount(harness.admin, 'tenant-0/viewer', allowing(['get']));

  // The hub reviews the tenant's token. No member is dialled, so they share its client.
  const { home, registry } = app.runtime.fleet;
  const members = Array.from({ length: sizes.clusters }, (_, i) => {
    const ref = { tenant: `tenant-${Math.floor(i / CLUSTERS_PER_TENANT)}`, name: `cluster-${i}` };
    return memberOf({ ...home, name: `${ref.tenant}/${ref.name}` }, { ref });
  });
  const fleet = Object.assign(new SimpleFleet(home, members), { registry, close: async () => {} });
  const runtime = { ...app.runtime, fleet };
  const store = openStore(runtime);
  await store.whenConnected(5000);
  async function inEach(work: (cluster: StoredCluster, number: number) => Promise<unknown>): Promise<void> {
    const left = store.clusters.entries();
    const drain = async () => {
      for (const [number, cluster] of left) await work(cluster, number);
    };
    await Promise.all(Array.from({ length: AT_ONCE }, drain));
  }

  await inEach((cluster, number) => list(cluster, number, sizes.objects));
  await Promise.all([
    inEach((cluster) => addPastActivity(store, runtime.redis.prefix, cluster)),
    delay(LOCK_MS),
  ]);
  await inEach(reconcile);
  const beat = { role: 'watcher', id: WATCHER, lifeMs: 600_000, hasInbox: false } as const;
  await store.membership.beat({ ...beat, wakeUps: [], since: undefined });
  console.error(`Filled after ${Math.round(performance.now() / 1000)} s`);

  /** The first time and the median of the later ones, on a gateway that has read nothing yet. */
  async function time(paths: string[], token: string): Promise<string[]> {
    const own = { ...runtime, metrics: new Metrics() };
    const address = { host: '127.0.0.1', port: 0 };
    const gateway = await startService(own, address, () => [], undefined, { apiToken: ADMIN_TOKEN });
    async function get(path: string): Promise<any> {
      const response = await fetch(`${gateway.url}/api/v1${path}`, {
        headers: { authorization: `Bearer ${token}` },
      });
      const body: any = await response.json();
      assert.equal(response.status, 200, `${path}: ${body.error}`);
      assert.ok(!body.redisProblem, body.redisProblem);
      if (/^\/(search|problems|failing|findings\/)/.test(path))
        assert.ok(body.items.length > 0, `${path} is empty`);
      return body;
    }
    async function once(): Promise<{ ms: number; text: string; isWhole: boolean }> {
      const startedAt = performance.now();
      const bodies = await Promise.all(paths.map(get));
      const ms = performance.now() - startedAt;
      const isCut = bodies.some((body, i) => /^\/(search|series)/.test(paths[i]!) && !body.complete);
      return {
        ms,
        text: `${Math.round(ms)}${isCut ? '*' : ''}`,
        isWhole: !bodies.some(({ points }) => points?.length === 0),
      };
    }
    await get('/whoami');
    const cold = await once();
    for (let last = cold; !last.isWhole;) last = await once();
    const warm = [];
    while (warm.length < WARM_SAMPLES) warm.push(await once());
    await gateway.stop();
    return [cold.text, warm.sort((a, b) => a.ms - b.ms)[WARM_SAMPLES >> 1]!.text];
  }

  const { machine, versions, commit } = await describeRun([]);
  console.log(
    `${sizes.clusters} clusters of ${sizes.objects} objects, at ${commit} on ${machine}. ${versions}\n`,
  );
  console.log(
    '| Milliseconds | Administrator, cold | Warm | Tenant, cold | Warm |\n| --- | --: | --: | --: | --: |',
  );
  let attendedAt = -Infinity;
  for (const paths of ROWS) {
    if (performance.now() - attendedAt > 30_000) {
      attendedAt = performance.now();
      await inEach(attend);
    }
    const times = [...(await time(paths, ADMIN_TOKEN)), ...(await time(paths, tenantToken))];
    const label = paths.map(
      (path) => `\`${path.replace(FIRST, '…').replace(/[?&](limit|kind|tenant)=.*/, '')}\``,
    );
    console.log(`| ${label.join(', ')} | ${times.join(' | ')} |`);
  }
  console.log('\n* The answer said that it was incomplete.');
  await store.close();
} finally {
  await harness.stop();
}
