/**
 * Times the routes and the scrape of findings in a large fleet. The findings go straight into a real Redis:
 *
 *   node --import tsx test/bench/findings.ts [CLUSTERS WORKLOADS CVES]
 */
import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { memberOf, SimpleFleet } from '../../worker/fleet/members.ts';
import { startService } from '../../worker/manager/service.ts';
import type { PreparedFindings } from '../../worker/model/findings.ts';
import { prepareFindings } from '../../worker/reconcile/findings.ts';
import { ConfigMap, defineController, SEVERITIES } from '../../worker/sdk/index.ts';
import { ADMIN_TOKEN } from '../support/api.ts';
import { startHarness } from '../support/harness.ts';
import { dataIn } from '../support/own-redis.ts';

const [CLUSTERS = 200, WORKLOADS = 500, CVES = 1000] = process.argv.slice(2).map(Number);
const [IMAGES, SAMPLES] = [5, 5];
/** Longer than the API shares a read. */
const REST_MS = 1100;
const PATHS = [
  '/api/v1/findings',
  '/api/v1/findings/subjects?limit=25',
  '/api/v1/findings/subjects?limit=25&q=w77',
  '/api/v1/findings/subjects?limit=25&q=w',
  '/api/v1/findings/occurrences?id=CVE-0-7&limit=50',
  '/api/v1/clusters/longshore-system/c0/findings?kind=ConfigMap&namespace=ns0&name=w0&limit=50',
  '/api/v1/functions',
  '/metrics',
];

const controller = defineController({ name: 'scanner', for: ConfigMap, findings: true, reconcile() {} });
const publications = Array.from({ length: WORKLOADS }, (_, i) => {
  const key = { namespace: `ns${i % 20}`, name: `w${i}` };
  const findings = Array.from({ length: CVES }, (_, n) => ({
    id: `CVE-${i % IMAGES}-${n}`,
    severity: SEVERITIES[n % 4]!,
    detail: `library-${n % 90} 1.2.3, fixed in 1.2.4`,
  }));
  const parts = [{ name: 'app', image: `registry.example.com/app-${i % IMAGES}:1`, findings }];
  const prepared = prepareFindings({ controller, key }, { subject: { kind: ConfigMap, ...key }, parts });
  return { key: `${key.namespace}/${key.name}`, prepared: prepared as PreparedFindings };
});

const harness = await startHarness();
const redis = new Redis(harness.redis.url);
try {
  const { runtime } = await harness.install([controller]);
  const { home } = runtime.fleet;
  const members = Array.from({ length: CLUSTERS }, (_, i) => memberOf({ ...home, name: `c${i}` }));
  for (const { id } of members) {
    const cluster = dataIn(redis, runtime.redis.prefix, id);
    const { epoch } = await cluster.assignments.join('watcher', { abilities: {}, watchers: ['watcher'] });
    const locks = `${cluster.base}lane:scanner:keys`;
    await redis.hset(locks, Object.fromEntries(publications.map(({ key }) => [key, 'running token'])));
    const publish = ({ key, prepared }: (typeof publications)[number]) =>
      cluster.findings.publish({ controller: 'scanner', key, token: 'token', epoch }, prepared);
    await Promise.all(publications.slice(0, IMAGES).map(publish));
    await Promise.all(publications.map(publish));
    await redis.del(locks);
  }
  const bytes = Number(/used_memory:(\d+)/.exec(await redis.info('memory'))![1]);
  console.log(`Redis: ${(bytes / CLUSTERS / 1e6).toFixed(2)} MB for each cluster`);

  const gateway = { ...runtime, fleet: new SimpleFleet(home, members) };
  const address = { host: '127.0.0.1', port: 0 };
  const service = await startService(gateway, address, () => [], undefined, { apiToken: ADMIN_TOKEN });
  for (const path of PATHS) {
    const times: number[] = [];
    while (times.length < SAMPLES) {
      await delay(REST_MS);
      const began = performance.now();
      const answer = await fetch(service.url + path, { headers: { authorization: `Bearer ${ADMIN_TOKEN}` } });
      assert.equal(answer.status, 200, await answer.text());
      times.push(performance.now() - began);
    }
    console.log(`${Math.round(times.sort((a, b) => a - b)[SAMPLES >> 1]!)} ms  ${path}`);
  }
  await service.stop();
} finally {
  redis.disconnect();
  await harness.stop();
}
