import { Redis } from 'ioredis';
import { ConfigMap, defineController, on, TerminalError } from 'longshore';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { SimpleFleet } from '../../../worker/fleet/members.ts';
import { startService } from '../../../worker/manager/service.ts';
import { Metrics } from '../../../worker/model/metrics.ts';
import type { Role } from '../../../worker/model/runtime.ts';
import { ADMIN_TOKEN, ApiProbe } from '../../support/api.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';
import { until } from '../../support/until.ts';
import { testCustomMetrics } from './custom-metrics.ts';
import { testReportMetrics } from './report-metrics.ts';

/** The keys whose findings were gathered, and those that have run. */
const gathered: string[] = [];
const seen: string[] = [];

/** Keyed, and it never withdraws, so whatever goes is removed for it. */
const scanner = defineController({
  name: 'scanner',
  findings: true,
  watches: [on(ConfigMap, { map: ({ metadata: { namespace, name } }) => [{ namespace, name }] })],
  async reconcile(key, ctx) {
    const { ids, mishap } = (await ctx.get(ConfigMap, key))?.data ?? {};
    seen.push(`${key.name} ${mishap}`);
    if (mishap === 'throws') throw new TerminalError('before it published');
    if (mishap === 'exempt') return ctx.publishFindings(null);
    if (!ids || ids === (await ctx.publishedVersion())) return;
    gathered.push(key.name);
    const findings = ids.split(' ').map((id) => ({ id, severity: 'high' as const }));
    ctx.publishFindings({
      subject: { kind: ConfigMap, ...key },
      parts: [{ findings, error: mishap }],
      version: ids,
    });
    if (mishap) throw new TerminalError(mishap);
  },
});

let harness: Harness;
let app: Installation;
let roles: { watcher: Role; pool: Role };
let service: Awaited<ReturnType<typeof startService>>;
let call: ReturnType<ApiProbe['as']>;

const put = (key: string, data: Record<string, string>) => {
  const [namespace, name] = key.split('/');
  return harness.admin.apply(ConfigMap.of({ metadata: { namespace, name }, data }));
};
const listed = async () =>
  (await call('GET /findings/subjects')).body.items.map(
    ({ subject, totals }) => `${subject.name} ${totals.high}`,
  );
const lists = (...subjects: string[]) => expect.poll(listed).toEqual(subjects);

/** The gauges of findings, as a process with no worker gives them. */
async function gauges() {
  const text = await (await fetch(`${service.url}/metrics`)).text();
  const series = text.matchAll(/^longshore_(findings\w*|\w+_scans)\{.*?(?:severity="(\w+)")?\} (\d+)$/gm);
  return Object.fromEntries(
    [...series].map(([, name, severity, value]) => [severity ?? name, Number(value)]),
  );
}

beforeAll(async () => {
  harness = await startHarness();
  app = await harness.install([scanner], { namespaces: ['shop', 'bank'] });
  await Promise.all([
    put('shop/a', { ids: 'A B' }),
    put('shop/b', { ids: 'A' }),
    put('bank/c', { ids: 'C' }),
  ]);
  const runtime = { ...app.runtime, metrics: new Metrics() };
  service = await startService(runtime, { host: '127.0.0.1', port: 0 }, () => [], undefined, {
    apiToken: ADMIN_TOKEN,
  });
  [roles, call] = await Promise.all([
    app.start(),
    ApiProbe.open(service.url).then((api) => api.as(ADMIN_TOKEN)),
  ]);
});
afterAll(async () => {
  await service?.stop();
  await harness?.stop();
});

it('keeps findings true through changes, failures, deletions and a loss of data', async () => {
  // A run replaces the findings. One that publishes nothing, or fails, keeps them.
  await lists('a 2', 'c 1', 'b 1');
  await until(async () =>
    expect(await gauges()).toMatchObject({ high: 4, critical: 0, failed_scans: 0, findings_complete: 1 }),
  );
  await put('shop/b', { ids: 'A B C' });
  await lists('b 3', 'a 2', 'c 1');

  await put('shop/b', { mishap: 'silent' });
  await put('shop/a', { ids: 'Z', mishap: 'throws' });
  await expect.poll(() => seen).toEqual(expect.arrayContaining(['b silent', 'a throws']));
  await until(async () => expect(await gauges()).toEqual({ high: 6, findings_complete: 0 }));
  await lists('b 3', 'a 2', 'c 1');

  // A failed scan is taken from a run that then throws, and a run can withdraw its findings.
  await put('shop/a', { ids: 'A', mishap: 'unauthorized' });
  await put('shop/b', { mishap: 'exempt' });
  await lists('a 1', 'c 1');
  await until(async () =>
    expect(await gauges()).toMatchObject({ high: 2, failed_scans: 1, findings_complete: 1 }),
  );

  // The findings of a deleted object go.
  await harness.admin.delete(ConfigMap, 'shop/a');
  await lists('c 1');

  // A resync drops those whose deletion was missed, with no worker, and nothing reads as clean meanwhile.
  await put('shop/d', { ids: 'D' });
  await lists('c 1', 'd 1');
  await roles.pool.stop();
  const redis = new Redis(harness.redis.url);
  onTestFinished(() => redis.disconnect());
  const [mirror] = await redis.keys('*:objects:configmaps.v1@shop');
  await redis.hdel(mirror, 'shop/d');
  await redis.zrem(mirror.replace('objects', 'names'), 'shop/d');
  const { tenant, name } = (await call('GET /clusters')).body.items[0];
  await call('POST /requeue', { tenant, cluster: name });
  await lists('c 1');
  expect(await gauges()).toEqual({ high: 1, findings_complete: 0 });
  expect(gathered.filter((name) => name === 'c')).toHaveLength(1);

  // After Redis has lost its data, they are incomplete until every key has published again.
  await redis.flushall();
  const summary = async () => (await call('GET /findings')).body;
  await expect.poll(summary).toMatchObject({
    complete: false,
    subjects: 0,
    gaps: [{ reason: expect.stringMatching(/Not every object/) }],
  });
  expect(await gauges()).toEqual({ findings_complete: 0 });
  await app.startPool();
  await expect.poll(async () => (await summary()).complete).toBe(true);
  expect(await summary()).toMatchObject({ totals: { high: 2 }, gaps: [] });

  // Those of a namespace that is no longer watched go.
  const { fleet } = app.runtime;
  const member = { ...fleet.members()[0]!, namespaces: ['shop'] };
  const narrowed = new SimpleFleet(member, [member], fleet.view);
  await roles.watcher.stop();
  await app.startWatcher({}, { fleet: narrowed });
  await lists('d 1');
});

testCustomMetrics(() => harness);
testReportMetrics(() => harness);
