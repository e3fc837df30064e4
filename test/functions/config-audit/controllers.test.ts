import { rm } from 'node:fs/promises';
import { Redis } from 'ioredis';
import {
  ClusterRole,
  ClusterRoleBinding,
  ConfigMap,
  Deployment,
  LimitRange,
  Pod,
  ReplicaSet,
  Role,
  RoleBinding,
  ServiceAccount,
} from 'longshore';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import examples from '../../../functions/config-audit/examples.ts';
import { configAudit, definePodCheck } from '../../../functions/config-audit/library.ts';
import {
  ClusterComplianceReport,
  ClusterConfigAuditReport,
  ClusterRbacAssessmentReport,
  ConfigAuditReport,
  nameHash,
  RbacAssessmentReport,
  spareName,
} from '../../../functions/reports/index.ts';
import { BacklogReader } from '../../../worker/gateway/backlog.ts';
import { startService } from '../../../worker/manager/service.ts';
import { Metrics } from '../../../worker/model/metrics.ts';
import type { Admin } from '../../support/admin.ts';
import { ADMIN_TOKEN, ApiProbe } from '../../support/api.ts';
import { runCli } from '../../support/cli-process.ts';
import { writeExamples } from '../../support/doc-examples.ts';
import { installForeignCrds } from '../../support/foreign-crds.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';
import { until } from '../../support/until.ts';
import { hardenedContainer, hardenedPod, workload, WORKLOAD_VERSIONS } from '../../support/workloads.ts';

const SECRET = 'hunter2-do-not-copy';
const EXEMPT = 'longshore.dev/audit-exempt';
const REVISION = 'deployment.kubernetes.io/revision';
const ENV = {
  OPERATOR_CLUSTER_COMPLIANCE_ENABLED: 'false',
  OPERATOR_EXCLUDE_NAMESPACES: 'kube-*,excluded',
  LONGSHORE_CONFIG_AUDIT_ENABLE: 'KSV109',
  LONGSHORE_CONFIG_AUDIT_EXEMPT: 'ClusterRole/system:*,ClusterRoleBinding/system:*',
  LONGSHORE_CONFIG_AUDIT_SELF_EXEMPT: 'trusted',
};
const fragile = definePodCheck({
  id: 'OWN1',
  title: 'Fragile',
  severity: 'LOW',
  run: (_pod, { metadata }) => (metadata.name === 'fragile' ? JSON.parse('{') : []),
});
const risky = () => hardenedPod({ hostPID: true });

let harness: Harness;
let admin: Admin;
let app: Installation;
let roles: Awaited<ReturnType<Installation['start']>>;

async function addNamespace(namespace: string) {
  await admin.createNamespace(namespace);
  await admin.apply(ServiceAccount.of({ metadata: { name: 'default', namespace } }));
}

const installOwnCrds = () =>
  Promise.all(
    [ConfigAuditReport, ClusterConfigAuditReport, RbacAssessmentReport, ClusterRbacAssessmentReport].map(
      (kind) => admin.apply(kind.crd()),
    ),
  );

async function start(env: Record<string, string>, options?: { namespaces: string[] }) {
  app = await harness.install(configAudit({ env, checks: [fragile] }), { crds: false, ...options });
  roles = await app.start();
}

beforeAll(async () => {
  harness = await startHarness();
  admin = harness.admin;
  await installOwnCrds();
});
afterAll(() => harness.stop());

const report = (key: string) =>
  admin.get(key.includes('/') ? ConfigAuditReport : ClusterRbacAssessmentReport, key);
const written = (key: string) =>
  until(async () => (await report(key)) ?? Promise.reject(new Error(`no ${key}`)));
const failures = async (key: string) => (await report(key))?.report.checks.map(({ checkID }: any) => checkID);
const names = async (namespace: string) =>
  (await admin.list(ConfigAuditReport, { namespace })).map(({ metadata }) => metadata.name);
const ownerRef = ({ apiVersion, kind, metadata: { name, uid } }: any) => ({
  apiVersion,
  kind,
  name,
  uid,
  controller: true,
});
const withMetadata = (object: any, metadata: object) => ({
  ...object,
  metadata: { ...object.metadata, ...metadata },
});
const annotate = (kind: any, key: string, annotations: object) =>
  admin.patch(kind, key, { metadata: { annotations } });

/** As Starboard leaves one. */
const leftover = (owner: any, name: string) =>
  ConfigAuditReport.of({
    metadata: {
      name,
      namespace: owner.metadata.namespace,
      labels: {
        'starboard.resource.kind': owner.kind,
        'starboard.resource.name': owner.metadata.name,
        team: 'web',
      },
      annotations: { 'starboard.aquasecurity.github.io/report-ttl': '24h' },
      ownerReferences: [ownerRef(owner)],
    },
    report: {
      updateTimestamp: '2022-01-01T00:00:00Z',
      scanner: { name: 'Starboard', vendor: 'Aqua Security', version: '0.15' },
      summary: { criticalCount: 9, highCount: 0, mediumCount: 0, lowCount: 0 },
      checks: [],
      podChecks: [{ checkID: 'old' }],
    } as any,
  });

async function counted(severity: string) {
  const work = new BacklogReader(app.runtime);
  await work.readFindings().finally(() => work.close());
  return app.metric('longshore_findings', { controller: 'config-audit', severity });
}

async function inRedis<T>(use: (redis: Redis) => Promise<T>) {
  const redis = new Redis(harness.redis.url);
  return use(redis).finally(() => redis.disconnect());
}

describe('in a whole cluster', () => {
  beforeAll(async () => {
    await Promise.all(['shop', 'kinds', 'trusted', 'excluded'].map(addNamespace));
    await start(ENV);
  });
  afterAll(() => harness.reset());

  describe.concurrent('while it runs', () => {
    it('reports on every kind of workload, and not on what one controls', async () => {
      const kinds = Object.keys(WORKLOAD_VERSIONS);
      const made = await Promise.all(kinds.map((kind) => admin.create(workload(kind, 'kinds/web', risky()))));
      const under = (kind: string, owner: string) =>
        withMetadata(workload(kind, 'kinds/child', risky()), {
          ownerReferences: [ownerRef(made[kinds.indexOf(owner)])],
        });
      await Promise.all(
        [under('Pod', 'ReplicaSet'), under('Job', 'CronJob')].map((child) => admin.create(child)),
      );
      await admin.create(workload('Pod', 'excluded/web', risky()));
      const expected = kinds.map((kind) => `${kind.toLowerCase()}-web`).sort();
      await until(async () => expect(await names('kinds')).toEqual(expected));

      const { metadata, report: body } = await report('kinds/replicaset-web');
      expect(metadata.ownerReferences).toEqual([
        { ...ownerRef(made[kinds.indexOf('ReplicaSet')]), blockOwnerDeletion: false },
      ]);
      for (const family of ['starboard', 'trivy-operator']) {
        expect(metadata.labels).toMatchObject({
          [`${family}.resource.kind`]: 'ReplicaSet',
          [`${family}.resource.name`]: 'web',
          [`${family}.resource.namespace`]: 'kinds',
          'resource-spec-hash': expect.any(String),
          'plugin-config-hash': expect.any(String),
        });
      }
      expect(body).toMatchObject({
        summary: { criticalCount: 0, highCount: 1, mediumCount: 0, lowCount: 0 },
        checks: [{ checkID: 'KSV010', severity: 'HIGH', success: false, messages: ['The Pod sets hostPID'] }],
      });

      await admin.patch(Pod, 'kinds/child', { metadata: { ownerReferences: null } });
      await admin.delete(ReplicaSet, 'kinds/web');
      await until(async () =>
        expect(await names('kinds')).toEqual(
          [...expected.filter((name) => name !== 'replicaset-web'), 'pod-child'].sort(),
        ),
      );
      expect(await names('excluded')).toEqual([]);
    });

    it('reports on the examples, cluster-scoped ones included', async () => {
      for (const example of examples) await admin.apply(example);
      await until(async () => expect(await failures('clusterrole-secret-reader')).toEqual(['KSV041']));
      await until(async () => expect(await failures('audit-demo/service-legacy')).toEqual(['KSV108']));
    });

    it('hashes a name that is unfit for a label, and gives a second report of that name another', async () => {
      const role = (name: string) => ({
        apiVersion: 'rbac.authorization.k8s.io/v1',
        kind: 'ClusterRole',
        metadata: { name },
      });
      const hash = nameHash('team:web');
      await admin.create(role('team:web'));
      const { metadata } = await written(`clusterrole-${hash}`);
      expect(metadata.labels).toMatchObject({
        'starboard.resource.name-hash': hash,
        'starboard.resource.namespace': '',
      });
      expect(metadata.annotations['trivy-operator.resource.name']).toBe('team:web');
      await admin.create(role(hash));
      expect((await written(spareName('ClusterRole', hash))).metadata.ownerReferences[0].name).toBe(hash);
      expect((await report(`clusterrole-${hash}`)).metadata).toEqual(metadata);
    });

    it('refreshes a report in place, and puts back one that is edited or deleted', async () => {
      const key = 'shop/replicaset-cart';
      await admin.apply(workload('ReplicaSet', 'shop/cart', risky()));
      const first = await written(key);
      await admin.apply(workload('ReplicaSet', 'shop/cart', hardenedPod({ hostIPC: true })));
      await until(async () => expect(await failures(key)).toEqual(['KSV008']));
      const { labels, ownerReferences } = (await report(key)).metadata;
      expect(labels['resource-spec-hash']).not.toBe(first.metadata.labels['resource-spec-hash']);

      await admin.patch(ConfigAuditReport, key, { report: { checks: [] } });
      await until(async () => expect(await failures(key)).toEqual(['KSV008']));
      await admin.patch(ConfigAuditReport, key, { metadata: { labels: null, ownerReferences: null } });
      await until(async () =>
        expect((await report(key)).metadata).toMatchObject({
          uid: first.metadata.uid,
          labels,
          ownerReferences,
        }),
      );
      await admin.delete(ConfigAuditReport, key);
      await until(async () => expect(await failures(key)).toEqual(['KSV008']));
    });

    it("follows a Deployment's current revision, and its exemptions", async () => {
      const at = (revision: string) => ({ annotations: { [REVISION]: revision } });
      const deployment = await admin.create(
        withMetadata(workload('Deployment', 'trusted/web', risky()), at('1')),
      );
      for (const revision of ['1', '2']) {
        const set = workload(
          'ReplicaSet',
          `trusted/web-${revision}`,
          hardenedPod({ hostPID: true, hostIPC: true }),
        );
        await admin.create(withMetadata(set, { ...at(revision), ownerReferences: [ownerRef(deployment)] }));
        await written(`trusted/replicaset-web-${revision}`);
      }
      await annotate(Deployment, 'trusted/web', { [REVISION]: '2', [EXEMPT]: 'KSV010' });
      await until(async () => expect(await names('trusted')).toEqual(['replicaset-web-2']));
      await until(async () => expect(await failures('trusted/replicaset-web-2')).toEqual(['KSV008']));
      expect(
        (await report('trusted/replicaset-web-2')).metadata.annotations['longshore.dev/audit-exempted'],
      ).toBe('KSV010');
      await annotate(Deployment, 'trusted/web', { [EXEMPT]: 'all' });
      await until(async () => expect(await names('trusted')).toEqual([]));
      await annotate(Deployment, 'trusted/web', { [EXEMPT]: null });
      await until(async () =>
        expect(await failures('trusted/replicaset-web-2')).toEqual(['KSV008', 'KSV010']),
      );
    });

    it('says so where an object may not exempt itself, and where a check broke', async () => {
      await admin.create(workload('Pod', 'shop/fragile', risky(), { [EXEMPT]: 'all' }));
      const { metadata, report: body } = await written('shop/pod-fragile');
      expect(metadata.annotations['longshore.dev/audit-note']).toContain(
        'LONGSHORE_CONFIG_AUDIT_SELF_EXEMPT',
      );
      expect(body.checks).toMatchObject([
        { checkID: 'KSV010' },
        { checkID: 'OWN1', messages: [expect.stringContaining('could not run')] },
      ]);
      await annotate(Pod, 'shop/fragile', { [EXEMPT]: null });
      await until(async () =>
        expect(
          (await report('shop/pod-fragile')).metadata.annotations['longshore.dev/audit-note'],
        ).toBeUndefined(),
      );
    });

    it('keeps values out of Redis, reports and logs', async () => {
      const container = {
        ...hardenedContainer(),
        env: [{ name: 'KEPT_NAME', value: SECRET }],
        args: [SECRET],
      };
      const pod = hardenedPod({ containers: [container], initContainers: [{ ...container, name: 'init' }] });
      for (const kind of ['Deployment', 'CronJob', 'Pod'])
        await admin.create(workload(kind, 'shop/private', pod));
      await admin.create(
        ConfigMap.of({ metadata: { name: 'private', namespace: 'shop' }, data: { size: SECRET } }),
      );
      await Promise.all(['cronjob', 'pod', 'configmap'].map((kind) => written(`shop/${kind}-private`)));
      await admin.patch(ConfigMap, 'shop/private', { data: { size: `password=${SECRET}` } });
      await until(async () => expect(await failures('shop/configmap-private')).toEqual(['KSV109']));

      const mirror = await inRedis(async (redis) =>
        Promise.all((await redis.keys('*:objects:*')).map((key) => redis.hvals(key))),
      );
      expect(mirror.flat().filter((json) => json.includes('KEPT_NAME'))).toHaveLength(3);
      expect(JSON.stringify([mirror, await admin.list(ConfigAuditReport), app.logs])).not.toContain(SECRET);
    });

    it("runs the manual's module from outside the package", async () => {
      const { directory, files } = await writeExamples(
        new URL('../../../docs/functions/config-audit.md', import.meta.url),
      );
      const { stdout, stderr } = await runCli(['manifests', 'rbac', '--functions', files[0]!]);
      await rm(directory, { recursive: true });
      expect(stdout, stderr).toMatch(/persistentvolumeclaims/);
      expect(stdout).toMatch(/configauditreports/);
    });
  });

  it('writes nothing after a restart and a loss of Redis, and publishes its findings again', async () => {
    await admin.create(workload('Pod', 'shop/restarted', hardenedPod({ hostPID: true, hostIPC: true })));
    await written('shop/pod-restarted');
    await app.settled();
    const reports = await admin.list(ConfigAuditReport);
    const places = ({ messages }: any) =>
      new Set(messages.map((text: string) => /^Container "(.*?)"/.exec(text)?.[1])).size;
    const high = reports
      .flatMap((one) => one.report.checks)
      .reduce((sum, check) => sum + (check.severity === 'HIGH' ? places(check) : 0), 0);
    expect(high).toBeGreaterThan(1);
    expect(await counted('high')).toBe(high);
    const writes = (await app.writes()).length;
    await Promise.all([roles.watcher.stop(), roles.pool.stop()]);
    await inRedis((redis) => redis.flushall());
    roles = await app.start();
    expect(await counted('high')).toBe(high);
    expect(await app.writes()).toHaveLength(writes);
  });

  // It comes last, since stopping the service closes the fleet that the others share.
  it("finds a check through the API in each of its ID's spellings, and a workload by its name", async () => {
    const init = hardenedContainer('init');
    init.securityContext.readOnlyRootFilesystem = false;
    await admin.create(workload('Pod', 'shop/spelled', hardenedPod({ initContainers: [init] })));
    await written('shop/pod-spelled');
    await app.settled();
    const runtime = { ...app.runtime, metrics: new Metrics() };
    const service = await startService(runtime, { host: '127.0.0.1', port: 0 }, () => [], undefined, {
      apiToken: ADMIN_TOKEN,
    });
    onTestFinished(() => service.stop());
    const call = (await ApiProbe.open(service.url)).as(ADMIN_TOKEN);
    for (const id of ['KSV014', 'KSV-0014', 'avd-ksv-0014']) {
      const { items } = (await call(`GET /findings/occurrences?id=${id}`)).body;
      expect(
        items.find(({ subject }) => subject.name === 'spelled'),
        id,
      ).toMatchObject({
        parts: [{ name: 'init' }],
        findings: [{ id: 'KSV014', remedy: expect.stringContaining('readOnlyRootFilesystem') }],
      });
    }

    // A rollout mends one of two checks, while the old revision still has a Pod.
    const deployment = await admin.create(workload('Deployment', 'shop/till', risky()));
    async function revise(number: number, pod: object) {
      const set = workload('ReplicaSet', `shop/till-${number}`, pod);
      await admin.create(
        withMetadata(set, {
          annotations: { [REVISION]: `${number}` },
          ownerReferences: [ownerRef(deployment)],
        }),
      );
      await admin.patch(ReplicaSet, `shop/till-${number}`, { status: { replicas: 1 } }, 'status');
    }
    await revise(1, hardenedPod({ hostPID: true, hostIPC: true }));
    await revise(2, risky());
    const { tenant, name } = runtime.fleet.members()[0].ref;
    const path = `/clusters/${tenant}/${encodeURIComponent(name)}/findings?kind=Deployment&namespace=shop&name=till`;
    const till = async () =>
      (await call(`GET ${path}`)).body.items?.map(({ id, subjects }) => [id, ...subjects].join());
    await expect.poll(async () => (await till())?.sort()).toEqual(['KSV008,till-1', 'KSV010,till-2,till-1']);
    await admin.patch(ReplicaSet, 'shop/till-1', { status: { replicas: 0 } }, 'status');
    await expect.poll(till).toEqual(['KSV010,till-2']);
    const listed = async (query: string) => (await call(`GET /findings/subjects?${query}`)).body.items;
    expect(await listed('q=TIL')).toMatchObject([
      { revisionOf: { kind: 'Deployment', name: 'till', number: 2 } },
    ]);

    // Kubernetes' own roles can be left out, but not one that someone has changed.
    const admins = async (query = '') =>
      (await listed(`q=cluster-admin${query}`)).map(({ subject }) => subject.kind).sort();
    expect(await admins()).toEqual(['ClusterRole', 'ClusterRoleBinding']);
    expect(await admins('&builtIn=false')).toEqual([]);
    const [all, own] = await Promise.all(
      ['', '?builtIn=false'].map(async (query) => (await call(`GET /findings${query}`)).body),
    );
    expect(own.builtIn.totals.critical).toBeGreaterThan(0);
    expect(own.totals.critical).toBeLessThan(all.totals.critical);
    await admin.patch(ClusterRoleBinding, 'cluster-admin', {
      subjects: ['system:masters', 'interns'].map((name) => ({ kind: 'Group', name })),
    });
    await expect.poll(() => admins('&builtIn=false')).toEqual(['ClusterRoleBinding']);
    await admin.patch(ClusterRole, 'cluster-admin', { metadata: { managedFields: [{}] } });
    const untracked = await admin.patch(ClusterRole, 'cluster-admin', {
      rules: [{ apiGroups: ['*'], resources: ['*'], verbs: ['*'] }],
    });
    expect(untracked.metadata.managedFields).toBeUndefined();
    await expect.poll(() => admins('&builtIn=false')).toEqual(['ClusterRole', 'ClusterRoleBinding']);
  });
});

it("follows changed settings, and leaves another operator's reports alone where it has no business", async () => {
  onTestFinished(() => harness.reset());
  const namespaces = ['kept', 'dropped', 'theirs'];
  const [, , pod] = await Promise.all(
    namespaces.map(async (namespace) => {
      await addNamespace(namespace);
      return admin.create(workload('Pod', `${namespace}/web`, hardenedPod({ hostIPC: true })));
    }),
  );
  const theirs = await admin.create(leftover(pod, 'pod-web'));
  const before = { WATCH_NAMESPACE: namespaces.join(), OPERATOR_EXCLUDE_NAMESPACES: 'theirs' };
  await start(before, { namespaces });
  await expect.poll(() => failures('kept/pod-web')).toEqual(['KSV008']);
  await written('dropped/pod-web');

  await Promise.all([roles.watcher.stop(), roles.pool.stop()]);
  const env = {
    ...before,
    OPERATOR_EXCLUDE_NAMESPACES: 'theirs,dropped',
    LONGSHORE_CONFIG_AUDIT_DISABLE: 'KSV008',
  };
  const controllers = configAudit({ env }).map((controller: any) => ({ controller, version: 'changed' }));
  await Promise.all([app.startWatcher({}, { controllers }), app.startPool({}, { controllers })]);
  await expect.poll(() => failures('kept/pod-web')).toEqual([]);
  await expect.poll(() => names('dropped')).toEqual([]);
  await app.settled();
  expect(await report('theirs/pod-web')).toEqual(theirs);
});

it.each(['starboard', 'trivy-operator'] as const)(
  "takes over under %s's CRDs, and falls silent",
  async (operator) => {
    onTestFinished(async () => {
      await harness.reset();
      await installOwnCrds();
    });
    await installForeignCrds(admin, operator, [ConfigAuditReport]);
    await addNamespace(operator);
    await admin.create(workload('ReplicaSet', `${operator}/cart`, risky()));
    const pod = await admin.create(workload('Pod', `${operator}/web`, hardenedPod()));
    const old = await admin.create(leftover(pod, 'pod-web'));
    await start(
      { WATCH_NAMESPACE: operator, LONGSHORE_CONFIG_AUDIT_LIST_PASSES: 'true' },
      { namespaces: [operator] },
    );
    await app.settled();

    const { metadata, report: body } = await report(`${operator}/pod-web`);
    expect(metadata).toMatchObject({
      uid: old.metadata.uid,
      labels: { team: 'web', 'trivy-operator.resource.kind': 'Pod' },
    });
    expect(Object.keys(metadata.annotations)).toEqual(['longshore.dev/report-seal']);
    expect(Object.keys(body).sort()).toEqual(['checks', 'scanner', 'summary', 'updateTimestamp']);
    expect(body.summary.criticalCount).toBe(0);
    expect(body.checks).toContainEqual(
      expect.objectContaining({ checkID: 'KSV001', success: true, messages: [] }),
    );
    // One for each report: the runs that those writes caused found nothing to do.
    const writes = await app.writes();
    const assessments = await admin.list(RbacAssessmentReport, { namespace: operator });
    expect(writes.map(({ name }) => name).sort()).toEqual(
      [...(await names(operator)), ...assessments.map(({ metadata }) => metadata.name)].sort(),
    );
    expect(writes.filter(({ code }) => code >= 300)).toEqual([]);
  },
);

async function restart(env: Record<string, string>) {
  await Promise.all([roles.watcher.stop(), roles.pool.stop()]);
  await start(env, { namespaces: [env.WATCH_NAMESPACE] });
}

it("moves a role's report to its RBAC assessment, and keeps it until that CRD is there", async () => {
  onTestFinished(() => harness.reset());
  const namespace = 'moving';
  const metadata = { name: 'a', namespace };
  await addNamespace(namespace);
  const crd = RbacAssessmentReport.crd();
  await admin.delete(crd, crd.metadata.name);
  await expect.poll(() => admin.get(crd, crd.metadata.name)).toBeUndefined();
  await admin.create(
    Role.of({ metadata, rules: [{ apiGroups: [''], resources: ['secrets'], verbs: ['get'] }] }),
  );
  await admin.create(
    RoleBinding.of({ metadata, roleRef: { apiGroup: Role.group, kind: 'Role', name: 'a' } }),
  );
  const env = { WATCH_NAMESPACE: namespace };
  // This is also where earlier releases put it.
  await start({ ...env, OPERATOR_MERGE_RBAC_FINDING_WITH_CONFIG_AUDIT: 'true' }, { namespaces: [namespace] });
  const old = await written('moving/role-a');

  await Promise.all([roles.watcher.stop(), roles.pool.stop()]);
  app = await harness.install(configAudit({ env }), { crds: false, namespaces: [namespace] });
  const [watcher, pool] = await Promise.all([app.startWatcher(), app.startPool()]);
  roles = { watcher, pool };
  await admin.create(workload('Pod', 'moving/web', risky()));
  await written('moving/pod-web');
  await expect.poll(() => counted('medium')).toBe(1);
  expect(await report('moving/role-a')).toEqual(old);

  await installForeignCrds(admin, 'trivy-operator', [RbacAssessmentReport]);
  await expect.poll(() => names(namespace)).not.toContain('role-a');
  expect(await names(namespace)).toContain('rolebinding-a');
  await app.settled();
  const assessment = await admin.get(RbacAssessmentReport, 'moving/role-a');
  expect(assessment).toMatchObject({
    metadata: { name: 'role-a' },
    report: { checks: [{ checkID: 'KSV113' }] },
  });
  expect((await app.writes()).filter(({ name }) => name === 'role-a')).toHaveLength(2);

  const labels = { 'app.kubernetes.io/managed-by': 'trivy-operator' };
  await admin.create({ ...assessment, metadata: { name: 'theirs', namespace, labels } });
  await restart({ ...env, OPERATOR_RBAC_ASSESSMENT_SCANNER_ENABLED: 'false' });
  await expect
    .poll(async () =>
      (await admin.list(RbacAssessmentReport, { namespace })).map(({ metadata }) => metadata.name),
    )
    .toEqual(['theirs']);
  await expect
    .poll(async () => (await app.requests()).map(({ uri }) => decodeURIComponent(uri)))
    .toContainEqual(expect.stringMatching(/rbacassessmentreports\?.*managed-by=longshore/));
  await app.settled();
  expect(await counted('medium')).toBe(0);
});

it("keeps compliance reports under trivy-operator's CRD, and then under its own", async () => {
  onTestFinished(() => harness.reset());
  const [BASELINE, NSA] = ['k8s-pss-baseline-0.1', 'k8s-nsa-1.0'];
  await installForeignCrds(admin, 'trivy-operator', [ClusterComplianceReport]);
  const control = (id: string, ...ids: string[]) => ({
    id,
    name: id,
    severity: 'HIGH',
    checks: ids.map((id) => ({ id })),
  });
  const standard = (name: string, controls: object[], labels = {}) => {
    const texts = { title: 'a', description: 'a', version: '1', platform: 'k8s', type: 'a' };
    const compliance = { id: name, ...texts, relatedResources: [], controls };
    return ClusterComplianceReport.of({
      metadata: { name, labels },
      spec: { cron: '0 1 * * *', reportType: 'all', compliance } as any,
    });
  };
  const get = (name: string) => admin.get(ClusterComplianceReport, name);
  const totals = async (name: string) =>
    Object.fromEntries(
      (await get(name))?.status?.summaryReport.controlCheck.map((one: any) => [one.id, one.totalFail]) ?? [],
    );

  await addNamespace('counted');
  await admin.create(
    standard(BASELINE, [control('2', 'AVD-KSV-0008')], { 'app.kubernetes.io/name': 'trivy-operator' }),
  );
  for (const name of ['web', 'spared']) await admin.create(workload('Pod', `counted/${name}`, risky()));
  const limits = [{ type: 'PersistentVolumeClaim', max: { storage: '1Gi' } }];
  await admin.create(LimitRange.of({ metadata: { namespace: 'counted', name: 'spared' }, spec: { limits } }));
  await addNamespace('uncounted');
  await admin.create(workload('Pod', 'uncounted/web', risky()));
  await start({
    OPERATOR_TARGET_NAMESPACES: 'counted',
    LONGSHORE_CONFIG_AUDIT_EXEMPT: 'counted/*/spared',
    LONGSHORE_CONFIG_AUDIT_DISABLE: 'KSV026',
    LONGSHORE_CONFIG_AUDIT_STANDARDS: `${NSA},${BASELINE}`,
  });
  await expect.poll(() => totals(BASELINE)).toMatchObject({ 1: 0, 2: 1, 11: undefined });
  const { spec, status } = await get(BASELINE);
  expect(spec).toMatchObject({ cron: '0 1 * * *', reportType: 'all' });
  expect(status).toMatchObject({
    summary: { passCount: 9, failCount: 1 },
    summaryReport: { undecidedCount: 1 },
  });
  expect(status.detailReport.results[1]).toMatchObject({
    status: 'FAIL',
    checks: [{ checkID: 'KSV010', target: 'counted/pod-web', messages: ['The Pod sets hostPID'] }],
  });
  expect(status.detailReport.results[10]).toMatchObject({ status: 'WARN', checks: [{ success: false }] });
  await expect
    .poll(() => totals(NSA))
    .toMatchObject({ '1.4': 1, '1.5': 0, '3.0': undefined, '4.0': 1, '4.1': 0, '7.0': undefined });
  expect((await get(NSA)).status).toMatchObject({ summaryReport: { undecidedCount: 11 } });
  expect((await admin.list(ClusterComplianceReport)).map(({ metadata }) => metadata.name)).toEqual([
    NSA,
    BASELINE,
  ]);

  // The pass that serves a user's report has nothing to write to the others.
  await app.settled();
  const before = (await app.writes()).length;
  const own = await admin.create(standard('own', [control('a', 'ksv-0010', 'own1'), control('b', 'own1')]));
  await expect.poll(() => totals('own')).toEqual({ a: 1, b: 0 });
  await app.settled();
  expect((await get('own')).spec).toEqual(own.spec);
  expect((await app.writes()).slice(before).map(({ name }) => name)).toEqual(['own']);

  await admin.apply(ClusterComplianceReport.crd());
  await admin.patch(ClusterComplianceReport, BASELINE, { spec: { reportType: 'summary' } });
  await admin.delete(ClusterComplianceReport, NSA);
  await admin.delete(Pod, 'counted/web');
  await expect.poll(() => totals(BASELINE)).toMatchObject({ 2: 0 });
  await expect.poll(() => totals(NSA)).toMatchObject({ '1.4': 0 });
  expect((await get(BASELINE)).status.detailReport).toBeUndefined();
  await expect.poll(async () => (await get('own')).status.detailReport.results[0].status).toBe('PASS');
});
