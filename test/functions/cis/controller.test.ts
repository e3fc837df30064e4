import { fileURLToPath } from 'node:url';
import { Job, Node, Pod, ResourceQuota } from 'longshore';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { jobFor } from '../../../functions/cis/job.ts';
import { scanOf } from '../../../functions/cis/scan.ts';
import { CISKubeBenchReport } from '../../../functions/reports/index.ts';
import { startRedis } from '../../../infra/sandbox/redis.ts';
import { cisIn } from './function.ts';
import { type Cis, installCis } from './installation.ts';
import { FOREIGN_CRDS } from '../../support/foreign-crds.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import { benchLog } from '../../support/kube-bench.ts';
import { type Kubelet, startKubelet } from '../../support/kubelet.ts';
import { until } from '../../support/until.ts';

const STALLING = fileURLToPath(new URL('./function.ts', import.meta.url));
const ONE_SCAN = ['create job', 'create report', 'delete job'];
const NO_RETRY = { OPERATOR_SCAN_JOB_RETRY_AFTER: '1h' };

let harness: Harness;
let kubelet: Kubelet;
let admin: Harness['admin'];
let cis: Cis;
const installed: Cis[] = [];

async function install(namespace: string, env = {}, options = {}) {
  const added = await installCis({ harness, kubelet }, namespace, env, { crds: false, ...options });
  installed.push(added);
  return added;
}

const start = ({ app }: Cis) => Promise.all([app.startWatcher(), app.startPool()]);

beforeAll(async () => {
  harness = await startHarness({ controllerManager: true });
  admin = harness.admin;
  kubelet = await startKubelet(admin);
  cis = await install(
    'main',
    { OPERATOR_SCAN_JOB_RETRY_AFTER: '2s', LONGSHORE_CIS_CONCURRENCY: '20' },
    { crds: true },
  );
  await start(cis);
});
afterAll(async () => {
  await Promise.all(installed.map((one) => one.stop()));
  kubelet.stop();
  await harness.stop();
});

// Five tests run at once, so those that wait longest stand first to save time.
describe.concurrent('cis', () => {
  test('a worker that is killed at any step leaves one Job and one report', async ({ expect }) => {
    const killed = await install('killed', NO_RETRY);
    const finished = ['log-read', 'report-written', 'job-deleted'];
    await killed.app.startWatcher();
    const worker = killed.app.spawn(['work', '--functions', STALLING]);
    const stalls = () => worker.logs.filter(({ msg }) => msg.startsWith('stalled at')).length;
    await Promise.all(['reading', 'failure-noted', ...finished].map((name) => killed.addNode(name)));

    let isReading = false;
    const held = await killed.finish('reading', () => (isReading = true));
    await Promise.all(finished.map((name) => killed.finish(name)));
    await killed.finish('failure-noted', 'no such benchmark\n', 1);
    await killed.addNode('job-created');
    await expect.poll(() => [stalls(), isReading]).toEqual([5, true]);
    await worker.stop('SIGKILL');

    kubelet.serve(held, benchLog());
    await killed.app.startPool();
    await killed.finish('job-created');
    for (const name of ['job-created', 'reading', ...finished]) {
      await killed.done(name);
      await expect
        .poll(() => killed.findings(name))
        .toEqual({ error: '', pending: false, ids: ['CIS-4.1.2'] });
      expect([name, await killed.writes(name)]).toEqual([name, ONE_SCAN]);
    }
    await expect.poll(() => killed.failure('failure-noted')).toContain('no such benchmark');
    expect(await killed.writes('failure-noted')).toEqual(['create job', 'patch job']);
    await killed.stop();
  });

  test('an observed cluster gets no Job, and the limit holds across workers and a Redis loss', async ({
    expect,
  }) => {
    const redis = await startRedis();
    const options = { redis: { REDIS_URL: redis.url }, fleet: { hub: true, allowedServers: '127.0.0.1' } };
    const limited = await install('limited', { OPERATOR_CONCURRENT_SCAN_JOBS_LIMIT: '2' }, options);
    const { fleet } = limited.app.runtime;
    await fleet.registry!.setMode(fleet.members()[0].ref, 'observe');
    await expect.poll(() => fleet.members()[0].mode).toBe('observe');
    const names = ['a', 'b', 'c', 'd', 'e'];
    await Promise.all(names.map((name) => limited.addNode(name)));
    await Promise.all([start(limited), limited.app.startPool()]);
    await expect.poll(limited.observed).toMatchObject([{ key: '/scans' }]);
    await expect.poll(() => limited.findings('e')).toMatchObject({ pending: true });
    expect(await limited.writes()).toEqual([]);

    await fleet.registry!.setMode(fleet.members()[0].ref, 'active');
    await limited.scan('a');
    await limited.pod('c');
    await redis.restart();
    await expect.poll(() => limited.findings('a')).toMatchObject({ ids: ['CIS-4.1.2'] });
    await Promise.all(names.slice(1).map((name) => limited.scan(name)));

    let running = 0;
    const writes = await limited.writes();
    const counts = writes.map((write) => (running += { 'create job': 1, 'delete job': -1 }[write] ?? 0));
    expect(Math.max(...counts)).toBe(2);
    expect(writes.toSorted()).toEqual(names.flatMap(() => ONE_SCAN).toSorted());
    await limited.stop();
    await redis.stop();
  });

  test('a report is refreshed in place after its TTL, and for other settings', async ({ expect }) => {
    const aging = await install('aging', { LONGSHORE_CIS_REPORT_TTL: '2s' });
    await aging.addNode('a');
    const [, pool] = await start(aging);
    const first = await aging.scan('a');
    await aging.pod('a');
    const { creationTimestamp } = (await aging.job('a')).metadata;
    expect(Date.parse(creationTimestamp) - Date.parse(first.report.updateTimestamp)).toBeGreaterThanOrEqual(
      2000,
    );

    await pool.stop();
    const controller = cisIn('aging', { LONGSHORE_CIS_IMAGE: 'registry.example:5000/kube-bench:v1' });
    await aging.app.startPool({}, { controllers: [{ controller, version: 'other' }] });
    await expect.poll(async () => (await aging.pod('a')).spec.containers[0].image).toMatch(/:v1$/);
    const second = await aging.scan('a', benchLog(['PASS']));
    expect(second.metadata.uid).toBe(first.metadata.uid);
    expect(second.report).toMatchObject({
      scanner: { version: 'v1' },
      summary: { passCount: 1, failCount: 0 },
    });
    await aging.stop();
  });

  test('a pod that never starts times out with its cause, and is stopped', async ({ expect }) => {
    const env = { ...NO_RETRY, OPERATOR_SCAN_JOB_TIMEOUT: '2s' };
    const slow = await install('slow', env);
    // As a worker left it, so that the test need not beat the timeout.
    const job = jobFor(scanOf(await slow.addNode('a'), cisIn('slow', env).settings)!);
    await admin.request('POST', '/apis/batch/v1/namespaces/slow/jobs?fieldManager=longshore-cis', job);
    const pod = await slow.pod('a');
    await kubelet.stall(pod, 'ImagePullBackOff', 'Back-off pulling image');
    await start(slow);
    await expect
      .poll(() => slow.failure('a'))
      .toBe('The pod had not started after 2 s: ImagePullBackOff: Back-off pulling image');
    await expect
      .poll(async () => (await admin.get(Pod, `slow/${pod.metadata.name}`)).metadata.deletionTimestamp)
      .toBeDefined();
    await slow.stop();
  });

  test('a refused Job and a pod that Pod Security refuses show their causes', async ({ expect }) => {
    const guarded = await install('guarded', NO_RETRY);
    await admin.createNamespace('guarded', { 'pod-security.kubernetes.io/enforce': 'baseline' });
    const hard = { 'count/jobs.batch': '0' };
    await admin.create(
      ResourceQuota.of({ metadata: { name: 'none', namespace: 'guarded' }, spec: { hard } }),
    );
    await admin.patch(ResourceQuota, 'guarded/none', { status: { hard, used: hard } }, 'status');
    await guarded.addNode('a');
    await start(guarded);
    await expect
      .poll(() => guarded.failure())
      .toMatch(/^Cannot start the scan of guarded-a .*exceeded quota/);

    await admin.delete(ResourceQuota, 'guarded/none');
    await expect
      .poll(() => guarded.findings('a'))
      .toMatchObject({
        error: expect.stringMatching(/^Pod Security admission refused the pod: "baseline:latest"/),
      });
    expect(await guarded.report('a')).toBeUndefined();
    await guarded.stop();
  });

  test('a node is scanned once by a confined Job, which is then removed', async ({ expect }) => {
    const node = await cis.addNode('a');
    await cis.addNode('windows', { os: 'windows' });
    const pod = await cis.pod('a');
    expect(pod.spec).toMatchObject({
      nodeName: 'main-a',
      hostPID: true,
      automountServiceAccountToken: false,
      tolerations: [{ operator: 'Exists' }],
      containers: [{ command: ['kube-bench'], args: ['run', '--targets=node', '--json', '--version=1.34'] }],
    });
    expect(pod.spec.volumes.filter(({ hostPath }) => !hostPath)).toEqual([]);
    expect(pod.spec.containers[0].volumeMounts.filter(({ readOnly }) => !readOnly)).toEqual([]);
    await expect.poll(() => cis.findings('a')).toEqual({ error: '', pending: true, ids: [] });

    const report = await cis.scan('a');
    expect(report.metadata).toMatchObject({
      labels: { 'starboard.resource.kind': 'Node', 'starboard.resource.name': 'main-a' },
      ownerReferences: [
        { kind: 'Node', uid: node.metadata.uid, controller: true, blockOwnerDeletion: false },
      ],
    });
    expect(report.report).toMatchObject({
      scanner: { name: 'kube-bench', vendor: 'Aqua Security', version: 'v0.15.6' },
      summary: { passCount: 2, failCount: 1, warnCount: 1, infoCount: 1 },
      sections: [{ id: '4', total_fail: 1, tests: [{ results: { length: 5 } }] }],
    });
    await expect.poll(() => cis.findings('a')).toEqual({ error: '', pending: false, ids: ['CIS-4.1.2'] });
    await expect.poll(() => admin.get(Pod, `main/${pod.metadata.name}`)).toBeUndefined();
    expect(await cis.writes('a')).toEqual(ONE_SCAN);
    expect(await cis.writes('windows')).toEqual([]);
    const watched = (await cis.app.requests()).filter(({ verb }) => verb === 'watch');
    expect(new Set(watched.map(({ resource, namespace = '*' }) => `${namespace} ${resource}`))).toEqual(
      new Set(['* nodes', '* ciskubebenchreports', 'main jobs']),
    );

    await admin.delete(CISKubeBenchReport, 'main-a');
    expect((await cis.scan('a')).metadata.uid).not.toBe(report.metadata.uid);
  });

  test('a failed scan keeps the last good report, shows its cause, and is retried later', async ({
    expect,
  }) => {
    await cis.addNode('flaky');
    const good = await cis.scan('flaky');
    await admin.patch(Node, 'main-flaky', { status: { nodeInfo: { kubeletVersion: 'v1.35.0' } } }, 'status');
    await cis.pod('flaky');
    const before = Date.now();
    await cis.finish('flaky', benchLog().slice(0, -50));
    expect((await cis.pod('flaky')).spec.containers[0].args).toContain('--version=1.35');
    // The API server cuts its times to seconds.
    expect(Date.parse((await cis.job('flaky')).metadata.creationTimestamp) - before).toBeGreaterThan(1000);
    const error = "kube-bench's JSON is cut short";
    await expect.poll(() => cis.findings('flaky')).toEqual({ error, pending: false, ids: ['CIS-4.1.2'] });
    expect(await cis.report('flaky')).toEqual(good);
    const events = await admin.list({ apiVersion: 'v1', kind: 'Event' }, { namespace: 'default' });
    expect(events.find(({ involvedObject }) => involvedObject.name === 'main-flaky')).toMatchObject({
      reason: 'CISScanFailed',
      message: error,
    });

    const mended = await cis.scan('flaky', benchLog(['PASS']));
    expect(mended.metadata.uid).toBe(good.metadata.uid);
    await expect.poll(() => cis.findings('flaky')).toEqual({ error: '', pending: false, ids: [] });
  });

  test('a log that the kubelet cannot serve just now is asked for again', async ({ expect }) => {
    await cis.addNode('busy');
    const pod = await cis.finish('busy', (response) => response.writeHead(500).end('out of files'));
    await expect
      .poll(() => cis.failure('busy'))
      .toMatch(/^Cannot collect the scan's results: .*out of files/);
    kubelet.serve(pod, benchLog());
    await cis.done('busy');
    expect(await cis.writes('busy')).toEqual(ONE_SCAN);
  });

  test('a node that is deleted or recreated takes nothing from its earlier scans', async ({ expect }) => {
    await Promise.all([cis.addNode('reborn'), cis.addNode('gone')]);
    await cis.scan('reborn');
    await admin.delete(Node, 'main-reborn');
    await cis.addNode('reborn');
    const old = await cis.pod('reborn');
    await expect.poll(() => cis.report('reborn')).toBeUndefined();
    await admin.delete(Node, 'main-reborn');
    const node = await cis.addNode('reborn');
    await kubelet.finish(old, benchLog(['FAIL', 'FAIL']));
    const report = await cis.scan('reborn');
    expect(report.report.summary.failCount).toBe(1);
    expect(report.metadata.ownerReferences[0].uid).toBe(node.metadata.uid);

    await cis.pod('gone');
    await admin.delete(Node, 'main-gone');
    await expect
      .poll(() => Promise.all([cis.job('gone'), cis.findings('gone')]))
      .toEqual([undefined, undefined]);
  });

  test('a node that turns out to be OpenShift loses its report, and says why', async ({ expect }) => {
    await cis.addNode('red');
    await cis.scan('red');
    await admin.patch(Node, 'main-red', { metadata: { labels: { 'node.openshift.io/os_id': 'rhcos' } } });
    await expect
      .poll(() => cis.findings('red'))
      .toMatchObject({ error: expect.stringContaining('OpenShift'), ids: [] });
    expect([await cis.report('red'), await cis.job('red')]).toEqual([undefined, undefined]);
  });

  test('a node with the longest name is scanned once it is ready', async ({ expect }) => {
    const name = `${'a'.repeat(36)}.${Array.from({ length: 4 }, () => 'b'.repeat(52)).join('.')}`;
    await cis.addNode(name, { ready: 'False' });
    await expect.poll(() => cis.findings(name)).toMatchObject({ pending: true });
    expect(await cis.job(name)).toBeUndefined();
    await admin.patch(
      Node,
      cis.full(name),
      { status: { conditions: [{ type: 'Ready', status: 'True' }] } },
      'status',
    );
    const { metadata } = await cis.scan(name);
    expect(metadata.name).toHaveLength(253);
    expect(metadata.annotations['starboard.resource.name']).toBe(metadata.name);
  });

  test("someone else's Job or pod is neither trusted nor deleted", async ({ expect }) => {
    await cis.addNode('copied');
    const real = await cis.pod('copied');
    const { metadata, spec } = await cis.job('copied');
    const { labels, ownerReferences } = real.metadata;
    const stray = await admin.create(
      Pod.of({ metadata: { name: 'a-stray', namespace: 'main', labels, ownerReferences }, spec: real.spec }),
    );
    await kubelet.finish(stray, benchLog(['PASS']));
    await kubelet.finish(real, benchLog());
    expect((await cis.done('copied')).report.summary.failCount).toBe(1);

    const { name, namespace, annotations } = metadata;
    const copy = await admin.create(
      Job.of({
        metadata: {
          name,
          namespace,
          annotations,
          labels: metadata.labels,
          ownerReferences: metadata.ownerReferences,
        },
        spec: { template: { spec: spec.template.spec } },
      }),
    );
    await cis.finish('copied', benchLog(['PASS']));
    await admin.delete(CISKubeBenchReport, 'main-copied');
    await expect.poll(() => cis.failure('copied')).toContain(`${cis.jobKey('copied')} is not Longshore's`);
    expect((await cis.job('copied')).metadata.uid).toBe(copy.metadata.uid);
    expect(await cis.report('copied')).toBeUndefined();
    await admin.request('DELETE', `/apis/batch/v1/namespaces/main/jobs/${name}?propagationPolicy=Background`);
    await cis.scan('copied');
  });

  test('a cluster that is confined to other namespaces is left alone', async ({ expect }) => {
    const confined = await install('confined', {}, { namespaces: ['shop'] });
    await confined.addNode('a');
    await confined.app.startWatcher();
    await confined.app.startPool();
    await expect
      .poll(() => confined.app.logs.some(({ msg }) => msg.startsWith('no node is scanned')))
      .toBe(true);
    expect(await confined.app.writes()).toEqual([]);
    expect(JSON.stringify(confined.app.rbac)).not.toMatch(/jobs|pods/);
    await confined.stop();
  });
});

test("under Starboard's CRD, its report is taken over in place", async ({ expect, onTestFinished }) => {
  onTestFinished(() => admin.apply(CISKubeBenchReport.crd()));
  await admin.apply(FOREIGN_CRDS.starboard.find(({ spec }) => spec.names.kind === CISKubeBenchReport.kind));
  const labels = { 'starboard.resource.kind': 'Node', 'starboard.resource.name': 'main-heir' };
  const report: any = { legacy: true };
  const theirs = await until(() =>
    admin.create(CISKubeBenchReport.of({ metadata: { name: 'main-heir', labels }, report })),
  );
  await cis.addNode('heir');
  const ours = await cis.scan('heir');
  expect(ours.metadata.uid).toBe(theirs.metadata.uid);
  expect(Object.keys(ours.report)).toEqual(['scanner', 'sections', 'summary', 'updateTimestamp']);
});
