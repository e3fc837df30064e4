// A function's own metrics, as a scrape of two processes gives them. findings.test.ts runs this on its control plane.
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { rm } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Redis } from 'ioredis';
import { ConfigMap, defineController, defineCounter, defineGauge } from 'longshore';
import { expect, it, onTestFinished } from 'vitest';
import { SimpleFleet } from '../../../worker/fleet/members.ts';
import { startListener } from '../../../worker/gateway/listener.ts';
import { Metrics } from '../../../worker/model/metrics.ts';
import { findDebianProgram } from '../../support/debian-programs.ts';
import { writeExamples } from '../../support/doc-examples.ts';
import type { Harness } from '../../support/harness.ts';

const gauge = (name: string, samples) =>
  defineGauge({ name, help: 'A "help"\nof \\ two lines', labels: ['text'], for: ConfigMap, samples });

const runs = defineCounter({ name: 'texts_runs_total', help: 'Runs' });
const dryRuns: string[] = [];

const texts = defineController({
  name: 'texts',
  for: ConfigMap,
  metrics: [
    runs,
    gauge('texts_maps', () => [{ value: 1 }]),
    gauge('texts_length', ({ data: { text } }) => [{ value: text.length, labels: { text } }]),
    gauge('texts_flood', ({ data }) =>
      Array.from({ length: data?.flood ?? 0 }, (_, text) => ({ value: 1, labels: { text } })),
    ),
    gauge('texts_async', () => Promise.reject(new Error('too late'))),
  ],
  reconcile({ metadata }, ctx) {
    ctx.record(runs, 1);
    if (ctx.dryRun) dryRuns.push(metadata.namespace!);
  },
});

export function testCustomMetrics(harnessOf: () => Harness) {
  it("serves a function's metrics once, through deletions, a loss of data and a pool at zero", async () => {
    const harness = harnessOf();
    const { admin } = harness;
    const { directory, files } = await writeExamples(
      new URL('../../../docs/controllers/metrics.md', import.meta.url),
    );
    onTestFinished(() => rm(directory, { recursive: true }));
    const certificate = (await import(files[0])).default;

    const answers = [503];
    const issuer = createServer((_, response) =>
      response.writeHead(answers.pop() ?? 200).end('1970-01-02T00:00:00Z'),
    );
    await once(issuer.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void issuer.close());
    const spec = { issuer: `http://127.0.0.1:${(issuer.address() as AddressInfo).port}` };

    const app = await harness.install([certificate, texts], { namespaces: ['e1', 'e2', 'w1', 'o1'] });
    onTestFinished(() => app.stop());
    const [home] = app.runtime.fleet.members();
    const member = (name: string, ...namespaces: string[]) => ({ ...home, id: name, name, namespaces });
    const fleet = new SimpleFleet(home, [member('east', 'e1', 'e2'), member('west', 'w1')]);
    const processes = await Promise.all(
      [new Metrics(), new Metrics()].map(async (metrics) => {
        const runtime = { ...app.runtime, fleet, metrics };
        const listener = await startListener(runtime, { host: '127.0.0.1', port: 0 }, { probes: new Map() });
        onTestFinished(() => listener.close());
        const [watcher, pool] = await Promise.all([
          app.startWatcher({}, runtime),
          app.startPool({}, runtime),
        ]);
        return {
          runtime,
          watcher,
          pool,
          scrape: async () => (await fetch(`${listener.url}/metrics`)).text(),
        };
      }),
    );
    const scrapes = () => Promise.all(processes.map(({ scrape }) => scrape()));
    /** Each series of a metric by its labels' values, without `controller`, summed over the processes. */
    async function summed(name: string) {
      const sums: Record<string, number> = {};
      const lines = (await scrapes()).join('').matchAll(new RegExp(`^${name}\\{(.*)\\} (\\S+)$`, 'gm'));
      for (const [, labels, value] of lines) {
        const values = [...labels.matchAll(/(\w+)=("(?:[^"\\]|\\.)*")/g)]
          .filter(([, label]) => label !== 'controller')
          .map(([, , text]) => JSON.parse(text));
        sums[values.join(' ')] = (sums[values.join(' ')] ?? 0) + Number(value);
      }
      return sums;
    }
    const shows = (name: string, series: object) => expect.poll(() => summed(name)).toEqual(series);
    const putMap = (namespace: string, data?: Record<string, string>) =>
      admin.apply(ConfigMap.of({ metadata: { namespace, name: 'map' }, data }));

    // Counters and histograms have every run, the failed one too, and a gauge has each object once.
    const expiry = 'certs_expiry_timestamp_seconds';
    await admin.apply(certificate.for.of({ metadata: { namespace: 'e1', name: 'a' }, spec }));
    await shows(expiry, { 'east e1 a': 86_400 });
    await admin.apply(certificate.for.of({ metadata: { namespace: 'w1', name: 'b' }, spec }));
    await shows(expiry, { 'east e1 a': 86_400, 'west w1 b': 86_400 });
    await shows('certs_requests_total', { 'east 503': 1, 'east 200': 1, 'west 200': 1 });
    await shows('certs_request_seconds_count', { east: 2, west: 1 });
    expect(await summed('certs_request_seconds_bucket')).toMatchObject({ 'east +Inf': 2, 'west +Inf': 1 });

    // Labels take any text, equal ones are summed, and a function that throws loses only that object.
    const text = 'a "b"\n\\ é},c="';
    await Promise.all([putMap('e1', { text }), putMap('e2'), putMap('w1', { text: 'west' })]);
    await shows('texts_maps', { east: 2, west: 1 });
    await shows('texts_length', { [`east ${text}`]: text.length, 'west west': 4 });
    const warnings = () => app.logs.map(({ msg }) => msg).join('\n');
    expect(warnings()).toMatch(/texts_length drops samples: ConfigMap e2\/map: Cannot read/);
    expect(warnings()).toMatch(/texts_async drops samples: .* cannot be async/);

    // prom-client's own metrics have names that promtool dislikes.
    const { program, env } = await findDebianProgram('promtool');
    for (const input of await scrapes()) {
      const { stderr, error } = spawnSync(program, ['check', 'metrics'], { input, env, encoding: 'utf8' });
      expect([error, stderr.replace(/^nodejs_.*\n/gm, '')]).toEqual([undefined, '']);
    }

    // A cluster that floods a metric is cut off and named, and takes nothing from another.
    await Promise.all([putMap('e2', { flood: '50001' }), putMap('w1', { text: 'west', flood: '1' })]);
    // The limit is half as high if one watcher has both clusters.
    const flooded = async () => (await scrapes()).join('').match(/^texts_flood\{/gm)?.length;
    await expect.poll(flooded).toBeOneOf([25_001, 50_001]);
    await putMap('e2');
    await shows('texts_flood', { 'west 0': 1 });
    expect((await summed('longshore_dropped_samples_total'))['east texts_flood limit']).toBeGreaterThan(0);
    expect(warnings()).toMatch(/texts_flood drops samples: it has reached its limit of (25|50)000 series/);

    // An observe-only cluster has gauges, and its runs count nothing.
    await putMap('o1');
    fleet.put({ ...member('observed', 'o1'), mode: 'observe' });
    await expect.poll(() => dryRuns).toContain('o1');
    await shows('texts_maps', { east: 2, west: 1, observed: 1 });
    expect(Object.keys(await summed('texts_runs_total')).sort()).toEqual(['east', 'west']);
    fleet.drop('observed');

    // Gauges need no worker: they follow deletions, a watcher that leaves, and a loss of data.
    await processes[0].pool.stop();
    await admin.delete(certificate.for, 'e1/a');
    await shows(expiry, { 'west w1 b': 86_400 });
    fleet.drop('west');
    await expect.poll(async () => (await processes[1].scrape()).includes('"west"')).toBe(false);
    await Promise.all([processes[1].pool.stop(), processes[0].watcher.stop()]);
    await shows('texts_maps', { east: 2 });
    await processes[1].watcher.stop();
    expect(await summed('texts_maps')).toEqual({});

    const redis = new Redis(harness.redis.url);
    onTestFinished(() => redis.disconnect());
    expect(await redis.del(await redis.keys(`*${app.name}*`))).toBeGreaterThan(0);
    await app.startWatcher({}, processes[0].runtime);
    await shows('texts_maps', { east: 2 });
  });
}
