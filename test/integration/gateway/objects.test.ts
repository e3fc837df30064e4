// An object's timeline and its requeue, in the API and on the command line, with the bundled functions.
import { ConfigMap, defineController, Deployment, on, ReplicaSet, Secret } from 'longshore';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { configAudit } from '../../../functions/config-audit/library.ts';
import { rbacControllers, RBACDefinition } from '../../../functions/rbac/index.ts';
import { connectApi } from '../../../worker/cli/api-client.ts';
import { fetchObject, renderObject } from '../../../worker/cli/objects.ts';
import { startService } from '../../../worker/manager/service.ts';
import { Metrics } from '../../../worker/model/metrics.ts';
import { ADMIN_TOKEN, ApiProbe } from '../../support/api.ts';
import { runCli } from '../../support/cli-process.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';
import { definition, viewers } from '../../support/rbac.ts';
import { until } from '../../support/until.ts';
import { hardenedPod, workload } from '../../support/workloads.ts';

const TEAMS = 55;
/** Only the first line of a cause is kept, which must not keep a part of this. */
const PASSWORD = 'hunter2-do-not-copy\nsecond line';

/** A keyed controller that does not say what its keys work for. */
const login = defineController({
  name: 'login',
  watches: [
    on(ConfigMap, {
      map: ({ metadata: { namespace, name, labels } }) => (labels?.login ? [{ namespace, name }] : []),
    }),
  ],
  readsLive: [Secret],
  backoff: { initial: 600_000, max: 600_000 },
  async reconcile({ name }, ctx) {
    if (name !== 'portal') return;
    const [regarding, secret] = [await ctx.get(ConfigMap, name), await ctx.get(Secret, name)];
    const password = atob(secret!.data!.password);
    if (regarding) ctx.event({ reason: 'LoggingIn', message: `With ${password}`, regarding });
    throw new Error(`Cannot log in: ${'x'.repeat(5000)}`, { cause: new Error(`${password} has expired`) });
  },
});

let harness: Harness;
let app: Installation;
let service: { url: string; stop(): Promise<void> };
let call: ReturnType<ApiProbe['as']>;
let cluster: string;

const get = async (path: string) => (await call(`GET /clusters/longshore-system/${cluster}/${path}`)).body;
const requeue = async (what: object) => (await call('POST /requeue', { cluster, ...what })).body;
const runsIn = (report: any) => report.timeline.filter(({ type }: any) => type === 'run');
const eventsIn = (report: any) => report.timeline.flatMap(({ event }: any) => event ?? []);
const everyTeam = viewers('all', { matchLabels: { team: 'yes' } }, 'ann');
const crew = { kind: 'RBACDefinition', namespace: null, name: 'crew' };
const noSuchObject = { code: 'missing', error: expect.stringMatching(/^No such object/) };

beforeAll(async () => {
  harness = await startHarness();
  const { admin } = harness;
  await admin.createNamespace('shop');
  await Promise.all(
    Array.from({ length: TEAMS }, (_, i) => admin.createNamespace(`team-${i}`, { team: 'yes' })),
  );
  app = await harness.install([
    ...rbacControllers(),
    configAudit({ env: { OPERATOR_EXCLUDE_NAMESPACES: 'team-*,kube-*' } })[0] as any,
    login,
  ]);
  cluster = app.runtime.fleet.home.name;
  await admin.apply(definition('crew', everyTeam));
  const web = await admin.apply(workload('Deployment', 'shop/web', hardenedPod()));
  const owner = {
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    name: 'web',
    uid: web.metadata.uid,
    controller: true,
  };
  for (const [name, ownerReferences] of [
    ['web-5d9c', [owner]],
    ['web-stray', []],
  ] as const) {
    const set = workload('ReplicaSet', `shop/${name}`, hardenedPod());
    await admin.apply({ ...set, metadata: { ...set.metadata, ownerReferences } });
  }
  const metadata = (name: string) => ({ namespace: 'shop', name, labels: { login: 'yes' } });
  await admin.apply(Secret.of({ metadata: metadata('portal'), stringData: { password: PASSWORD } }));
  for (const name of ['portal', 'web']) await admin.apply(ConfigMap.of({ metadata: metadata(name) }));
  await app.start();
  const runtime = { ...app.runtime, metrics: new Metrics() };
  service = await startService(runtime, { host: '127.0.0.1', port: 0 }, () => [], undefined, {
    apiToken: ADMIN_TOKEN,
  });
  call = (await ApiProbe.open(service.url)).as(ADMIN_TOKEN);
  await until(async () => expect((await get('object?kind=rbacdefinitions&name=crew')).state).toBe('ready'));
});
afterAll(async () => {
  await service?.stop();
  await harness.stop();
});

test('a definition shows its conditions, its Events, and the one write among the runs of all its keys', async () => {
  await harness.admin.apply(
    definition('crew', everyTeam, viewers('one', 'team-7', 'bo'), viewers('lost', 'nowhere', 'cy')),
  );
  const report = () => get('object?kind=RBACDefinition&name=crew');
  await expect
    .poll(async () => runsIn(await report()), { interval: 200 })
    .toContainEqual(
      expect.objectContaining({
        key: { controller: 'rbac-namespace', namespace: 'team-7', name: 'crew' },
        run: expect.objectContaining({
          cause: { object: crew, key: null },
          writes: [expect.objectContaining({ action: 'create', name: 'crew-one-view' })],
        }),
      }),
    );
  const missing = expect.stringContaining('nowhere');
  await expect
    .poll(async () => eventsIn(await report()), { interval: 200 })
    .toContainEqual(expect.objectContaining({ type: 'Warning', message: missing, regarding: crew }));
  await expect
    .poll(report, { interval: 200 })
    .toMatchObject({ exists: true, state: 'not-ready', message: missing });

  const { keys, moreKeys, timeline, moreRuns, conditions } = await report();
  // Beside the teams' keys, there are those of `nowhere`, the ClusterRoleBindings and the status.
  expect([keys.length, keys.length + moreKeys]).toEqual([50, TEAMS + 3]);
  expect([runsIn({ timeline }).length <= 60, moreRuns > 0]).toEqual([true, true]);
  expect(conditions).toContainEqual(expect.objectContaining({ type: 'Ready', status: 'False' }));
  const times = timeline.map(({ at }: any) => at);
  expect(times).toEqual(times.toSorted().reverse());
});

test('a binding leads to its owner, and shows the run that wrote it', async () => {
  const report = () => get('object?kind=rolebinding&namespace=team-3&name=crew-all-view');
  await expect
    .poll(async () => runsIn(await report()))
    .toMatchObject([{ key: { controller: 'rbac-namespace' } }]);
  expect(await report()).toMatchObject({ kind: 'RoleBinding', exists: true, owners: [crew] });
  expect(await get('key?controller=rbac-namespace&namespace=team-3&name=crew')).toMatchObject({
    object: crew,
    exists: true,
  });
});

test("a Deployment shows and requeues the keys of its ReplicaSets, and not of another's", async () => {
  const web = { kind: Deployment.kind, namespace: 'shop', name: 'web' };
  const report = () => get(`object?${new URLSearchParams(web)}`);
  await expect.poll(async () => runsIn(await report())).not.toEqual([]);
  const { keys } = await report();
  expect(keys.map(({ name }: any) => name)).toContain('ReplicaSet:web-5d9c');
  expect(JSON.stringify(keys)).not.toContain('stray');
  expect(await get(`object?kind=${ReplicaSet.kind}&namespace=shop&name=web-5d9c`)).toMatchObject({
    owners: [web],
  });
  await app.settled();
  const env = { LONGSHORE_SERVER: service.url, LONGSHORE_API_TOKEN: ADMIN_TOKEN };
  expect(await runCli(['requeue', cluster, 'deploy/web', '-n', 'shop'], { env })).toMatchObject({ code: 0 });
  await expect
    .poll(async () => runsIn(await report()).map(({ run }: any) => run.trigger))
    .toContain('requeued by longshore:administrator');
  expect(await runCli(['status', cluster, 'Deployment/shop/web'], { env })).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(
      /^Object: +Deployment shop\/web\n[^]*\n {2}create ConfigAuditReport shop\/replicaset-web-5d9c/,
    ),
  });
});

test("an Event and an error keep their cause and no Secret's value, and a failing key outlives its object", async () => {
  const report = () => get('object?kind=cm&namespace=shop&name=portal');
  await expect
    .poll(async () => eventsIn(await report()))
    .toMatchObject([{ reason: 'LoggingIn', message: 'With ***' }]);
  const { failure } = await get('key?controller=login&namespace=shop&name=portal');
  expect(failure.error).toMatch(/^Cannot log in: x+ … x+: \*\*\* has expired$/);
  await harness.admin.delete(ConfigMap, 'shop/portal');
  await expect.poll(report).toMatchObject({ exists: false });
  expect(await requeue({ controller: 'login', namespace: 'shop', name: 'portal' })).toMatchObject({
    keys: 1,
  });
});

test('a missing object is told from one of which nothing is known', async () => {
  const empty = { state: null, keys: [], timeline: [] };
  expect(await get('object?kind=RBACDefinition&name=crow')).toMatchObject({
    exists: false,
    unknown: null,
    ...empty,
  });
  expect(await get('object?kind=Gadget&name=crew')).toMatchObject({
    exists: null,
    unknown: 'No controller there watches the kind Gadget',
    ...empty,
  });
});

test.each([
  { controller: 'rbac', name: 'crow' },
  { controller: 'rbac-cluster', name: 'crow' },
  { controller: 'rbac-namespace', namespace: 'taem-3', name: 'crew' },
  { controller: 'config-audit', namespace: 'shop', name: 'web' },
  { controller: 'config-audit', namespace: 'shop', name: 'ReplicaSet:web' },
  { controller: 'login', namespace: 'shop', name: 'wbe' },
  { kind: RBACDefinition.kind, name: 'crow' },
])('a requeue of %j finds no such object', async (what) => {
  expect(await requeue(what)).toMatchObject(noSuchObject);
});

test('a requeue takes a key that a mapper names, and all keys of an object', async () => {
  expect(await requeue({ controller: 'login', namespace: 'shop', name: 'web' })).toMatchObject({ keys: 1 });
  expect(await requeue({ kind: 'RoleBinding', namespace: 'team-3', name: 'crew-all-view' })).toMatchObject({
    keys: 2,
  });
  expect(await requeue({ kind: 'RBACDefinition', name: 'crew', controller: 'rbac' })).toMatchObject({
    keys: 1,
  });
  expect((await requeue({ kind: 'RBACDefinition', name: 'crew' })).keys).toBeGreaterThan(TEAMS);
});

test.each([
  ['crew', /^Object: +RBACDefinition crew\n/],
  ['rbacdefinition/crew', /^Object: +RBACDefinition crew\n/],
  ['team-3/crew-all-view', /^Owned by: +RBACDefinition crew$/m],
  ['RBACDefinition/crow', /crow \(no such object\)/],
  ['shop/wbe', /^No such object .*: shop\/wbe/],
  ['shop/web', /one of the kinds: ConfigMap, Deployment$/],
  ['deployment/web', /"web" needs a namespace/],
])('the command line reads %s', async (operand, expected) => {
  const api = await connectApi({ server: service.url, apiToken: ADMIN_TOKEN } as any);
  const fetched = fetchObject(api, { tenant: 'longshore-system', name: cluster } as any, operand, undefined);
  expect(await fetched.then(renderObject, ({ message }) => message)).toMatch(expected);
});
