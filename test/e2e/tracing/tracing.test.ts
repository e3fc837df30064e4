// Proves that one trace follows a change across processes, and that a missing collector does not hold up the work.
import { ServiceAccount } from 'longshore';
import { afterAll, afterEach, beforeAll, expect, it, onTestFinished } from 'vitest';
import type { Env } from '../../support/cli-process.ts';
import { compiled } from '../../support/compiled-functions.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import { notesIn } from '../../support/notes.ts';
import { startSpanCollector } from './span-collector.ts';
import controllers from './traced-functions.ts';

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterEach(() => harness.reset());
afterAll(() => harness.stop());

async function setUp(namespace: string, env: Env = {}) {
  const collector = await startSpanCollector();
  onTestFinished(() => collector.close());
  const app = await harness.install(controllers, { namespaces: [namespace] });
  Object.assign(app.env, {
    LONGSHORE_FUNCTIONS: compiled('traced-functions'),
    OTEL_EXPORTER_OTLP_ENDPOINT: collector.url,
    ...env,
  });
  return { app, collector, notes: notesIn(harness.admin, namespace) };
}

it('gives one trace from the watch event to the API write, across processes', async () => {
  const { app, collector, notes } = await setUp('traced');
  const [watcher, worker] = [app.spawn(['watch']), app.spawn(['work'])];
  await app.settled();
  await notes.converge('direct', 'a private text');
  await notes.write('broken', 'text', { mishap: 'invalid' });
  await harness.admin.apply(ServiceAccount.of({ metadata: { namespace: 'traced', name: 'relayed' } }));
  await expect.poll(async () => (await app.writes()).map(({ name }) => name)).toContain('relayed');
  await app.settled();
  // Spans are sent every five seconds, so these arrive because a process flushes as it stops.
  expect(await Promise.all([watcher.stop(), worker.stop()])).toEqual([0, 0]);

  const writeOf = (name: string) =>
    collector.spans.find(({ attributes }) => attributes['url.path']?.endsWith(`/configmaps/${name}`));
  expect(collector.pathTo(writeOf('direct'))).toEqual([
    'watch Note',
    'queue note',
    'reconcile note',
    'PATCH configmaps',
  ]);
  expect(collector.pathTo(writeOf('relayed'))).toEqual([
    'watch ServiceAccount',
    'queue relay',
    'reconcile relay',
    'queue echo',
    'reconcile echo',
    'own work',
    'PATCH configmaps',
  ]);
  const failed = collector.spans.find(({ error }) => error === 'this note is invalid')!;
  expect(failed.attributes).toMatchObject({ 'longshore.key': 'traced/broken', 'longshore.cause': 'Note' });
  expect(worker.logs).toContainEqual(expect.objectContaining({ level: 'error', trace_id: failed.traceId }));
  expect(JSON.stringify(collector.spans)).not.toContain('a private text');
});

it("follows the watcher's decision not to sample", async () => {
  const { app, collector, notes } = await setUp('unsampled');
  const watcher = app.spawn(['watch'], { OTEL_TRACES_SAMPLER: 'always_off' });
  const worker = app.spawn(['work']);
  await app.settled();
  await notes.converge('a', 'text');
  await Promise.all([watcher.stop(), worker.stop()]);
  expect(collector.spans.filter(({ attributes }) => attributes['longshore.cause'] === 'Note')).toEqual([]);
});

it('works on, and stops in good order, while the collector is down or misnamed', async () => {
  const { app, collector, notes } = await setUp('untraced', { OTEL_EXPORTER_OTLP_TIMEOUT: '100' });
  collector.close();
  const watcher = app.spawn(['watch'], { OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc' });
  const worker = app.spawn(['work']);
  await notes.converge('a', 'text');
  await app.settled();
  expect(await Promise.all([watcher.stop(), worker.stop()])).toEqual([0, 0]);
  expect(watcher.stderr).toContain('Tracing is off: OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf');
  expect(worker.stderr.match(/Spans are being dropped/g)).toHaveLength(1);
});
