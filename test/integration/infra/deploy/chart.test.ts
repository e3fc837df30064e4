import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { mkdtemp, readdir, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, it, onTestFinished } from 'vitest';
import { parse } from 'yaml';
import { readSettings as readStackSettings } from '../../../../functions/stack/settings.ts';
import { readRedisSettings } from '../../../../worker/manager/settings/redis.ts';
import { VERSION } from '../../../../worker/model/release.ts';
import { chartValuesOf } from '../../../../worker/manifests/chart-values.ts';
import { RUNS_DEPLOYED } from '../../../../worker/manifests/rbac.ts';
import { registeredCrd } from '../../../../worker/manifests/webhooks.ts';
import { CHART, helm, podOf, render } from '../../../support/chart.ts';
import { MAIN } from '../../../support/cli-process.ts';
import note from '../../../support/note-function.ts';
import { Backend } from '../../../support/webhook-kinds.ts';

const NO_CRDS = { crds: { install: false } };
const LOCAL_STACK = { functions: ['stack'], namespaces: ['infra'], stack: { runner: 'local' } };
const MONITORING = {
  serviceMonitor: { enabled: true, tokenSecret: 'scraper' },
  rules: { enabled: true },
  dashboard: { enabled: true },
};
const OWN = chartValuesOf(new Map([['./backend.ts', [Backend]]]), false);

const generated = (name: string) => parse(readFileSync(join(CHART, `generated/${name}.yaml`), 'utf8'));
const named = (objects: any[], kind: string, suffix: string) =>
  objects.find((each) => each.kind === kind && each.metadata.name === `longshore-${suffix}`);
const containerOf = (workload: any) => podOf(workload).spec.containers[0];
const envOf = (workload: any) =>
  Object.fromEntries(
    containerOf(workload).env.map(({ name, value, valueFrom }: any) => [name, value ?? valueFrom]),
  );

async function filesIn(directory: string) {
  const entries = await readdir(directory, { recursive: true, withFileTypes: true });
  const paths = entries
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => join(parentPath, name));
  return Object.fromEntries(
    await Promise.all(paths.map(async (path) => [relative(directory, path), await readFile(path, 'utf8')])),
  );
}

describe('the chart', () => {
  it("gives the quotas to the watchers, and the hub's networks to all", async () => {
    const quotas = { '*/*': { bytes: '1Gi', keys: 2_000_000 }, shop: { withheld: 5 } };
    const objects = await render({ hub: { enabled: true, quotas, networks: ['10.0.0.0/16', 'fd00::/8'] } });
    expect(envOf(named(objects, 'Deployment', 'watcher')).LONGSHORE_QUOTAS).toBe(
      '*/*:bytes=1Gi,keys=2000000;shop:withheld=5',
    );
    expect(envOf(named(objects, 'Deployment', 'gateway')).LONGSHORE_HUB_NETWORKS).toBe(
      '10.0.0.0/16,fd00::/8',
    );
  });

  it('has what `npm run chart` generates', async () => {
    const directory = await mkdtemp(join(tmpdir(), 'chart-'));
    onTestFinished(() => rm(directory, { recursive: true }));
    await promisify(execFile)(process.execPath, [
      join(MAIN, '../../../infra/deploy/generate-chart.js'),
      directory,
    ]);
    expect(await filesIn(join(CHART, 'generated'))).toEqual(await filesIn(join(directory, 'generated')));
  });

  it("passes Helm's linter, and has the package's version", async () => {
    await helm(['lint', '--strict', CHART]);
    expect(parse(await readFile(join(CHART, 'Chart.yaml'), 'utf8'))).toMatchObject({
      version: VERSION,
      appVersion: VERSION,
    });
  });

  it.each([
    {
      ...OWN,
      functions: [...OWN.functions, 'rbac', 'fleet-rbac', 'config-audit', 'vulnerabilities'],
      hub: { enabled: true, enable: { rbac: 'a', 'config-audit': 'b' } },
      env: { A: 1, B: 2, C: 3 },
      pools: { rbac: { mode: 'jobs' }, reports: { functions: ['config-audit', 'vulnerabilities'] } },
      monitoring: MONITORING,
    },
    { profile: 'small', permissions: { create: false }, webhooks: { certificate: 'certManager' } },
  ])('renders the same bytes twice (%#)', async (values) => {
    const template = () => helm(['template', 'longshore', CHART, '--values', '-'], values);
    const [first, second] = await Promise.all([template(), template()]);
    expect(first).toContain('kind: Secret');
    expect(second).toBe(first);
  });

  it('has one pod beside Redis in the small profile, which every Service, policy and monitor reaches', async () => {
    const peer = (name: string) => ({ podSelector: { matchLabels: { name } } });
    const objects = await render({
      ...NO_CRDS,
      profile: 'small',
      functions: ['rbac', 'vulnerabilities'],
      manager: { concurrency: 4 },
      gateway: { tlsSecret: 'https' },
      networkPolicy: { apiFrom: [peer('ingress')], metricsFrom: [peer('prometheus')] },
      monitoring: MONITORING,
    });
    const all = (kind: string) => objects.filter((each) => each.kind === kind);
    const [manager, ...others] = all('Deployment');
    expect([manager.spec.replicas, others]).toEqual([1, []]);
    expect(containerOf(manager)).toMatchObject({
      args: ['run'],
      image: expect.stringMatching(/-tools$/),
      resources: { requests: { 'ephemeral-storage': '12Gi' }, limits: { memory: '4Gi' } },
    });
    expect(envOf(manager)).toMatchObject({
      LONGSHORE_CONCURRENCY: '4',
      LONGSHORE_TLS_KEY_FILE: expect.anything(),
    });
    const { labels } = podOf(manager).metadata;
    for (const suffix of ['gateway', 'webhooks'])
      expect(labels).toMatchObject(named(objects, 'Service', suffix).spec.selector);
    const policy = all('NetworkPolicy').find(({ metadata }) => metadata.name === 'longshore').spec;
    expect(labels).toMatchObject(policy.podSelector.matchLabels);
    expect(policy.ingress).toEqual([
      { from: [peer('prometheus'), peer('ingress')], ports: [{ port: 8080 }] },
      { ports: [{ port: 9443 }] },
    ]);
    const watched = all('ServiceMonitor').map(({ spec }) => spec.selector.matchExpressions[0].values);
    expect(watched).toEqual([
      [named(objects, 'Service', 'gateway').metadata.labels['app.kubernetes.io/component']],
    ]);
  });

  it.each([
    [{}, '12Gi', '12884'],
    [{ tmpSize: '1.5G' }, '1.5G', '1500'],
    [{ resources: { requests: { 'ephemeral-storage': '1Gi' } } }, '1Gi', '12884'],
    [{ resources: { limits: { 'ephemeral-storage': '5000Mi' } } }, undefined, '5242'],
  ])(
    'requests scratch disk for a pool of any name with %j, and tells scans',
    async (pool, request, megabytes) => {
      const pools = { scans: { ...pool, functions: ['vulnerabilities'] } };
      const objects = await render({ ...NO_CRDS, functions: ['rbac', 'vulnerabilities'], pools });
      const [rbac, scans] = ['rbac', 'scans'].map((name) => named(objects, 'Deployment', `worker-${name}`));
      expect(containerOf(scans).resources.requests['ephemeral-storage']).toBe(request);
      expect(envOf(scans).LONGSHORE_VULNERABILITIES_SCRATCH_MEGABYTES).toBe(megabytes);
      expect(containerOf(rbac).resources.requests).not.toHaveProperty('ephemeral-storage');
    },
  );

  it("must be told whether to install Elastic's CRDs where it sees no cluster, and never deletes them", async () => {
    const crds = async (installCrds: unknown) =>
      (await render({ functions: ['elastic'], elastic: { installCrds } })).filter(({ spec }) =>
        spec?.group?.endsWith('.k8s.elastic.co'),
      );
    const kept = { metadata: { annotations: { 'helm.sh/resource-policy': 'keep' } } };
    expect(await crds(true)).toMatchObject([kept, kept]);
    expect(await crds(false)).toEqual([]);
    await expect(crds('auto')).rejects.toThrow('elastic.installCrds must be true or false');
  });

  it("renders a user's CRD with its conversion, and a configuration for each kind of webhook", async () => {
    const objects = await render(OWN);
    const identity = {
      systemNamespace: 'longshore-system',
      serviceAccount: 'longshore',
      namespaces: undefined,
    };
    const { spec } = registeredCrd(Backend, {
      ...identity,
      address: { service: 'longshore-webhooks', port: 443 },
    });
    expect(objects.find(({ kind }) => kind === 'CustomResourceDefinition').spec).toEqual(spec);
    expect(objects.filter(({ kind }) => kind.endsWith('WebhookConfiguration'))).toHaveLength(2);
    expect(objects.filter(({ metadata }) => metadata.name.includes('worker'))).toEqual([]);
  });

  it('ends a Job with no deadline at its backstop, and starts every role through the entrypoint', async () => {
    const objects = await render({ functions: ['rbac', 'vulnerabilities'], worker: { mode: 'cron' } });
    const limitOf = (pool: string) =>
      named(objects, 'CronJob', `worker-${pool}`).spec.jobTemplate.spec.activeDeadlineSeconds;
    expect(['rbac', 'vulnerabilities'].map(limitOf)).toEqual([1200, 21_600]);
    const replacing = objects.filter((object) => podOf(object) && containerOf(object).command);
    expect(replacing.map(({ metadata }) => metadata.name)).toEqual(['longshore-redis']);
  });

  it('runs stack as any other function, and tells every role how', async () => {
    const objects = await render({
      ...NO_CRDS,
      functions: ['rbac', 'stack'],
      hub: { enabled: true },
      image: { tag: '7' },
      stack: { image: 'pulumi:mine' },
      pools: { stack: { mode: 'jobs' }, rbac: { mode: 'jobs' } },
    });
    const [stack, rbac] = ['stack', 'rbac'].map((pool) => named(objects, 'ScaledJob', `worker-${pool}`));
    const sizeOf = (job: any) => [
      containerOf(job).resources,
      podOf(job).spec.volumes,
      podOf(job).spec.terminationGracePeriodSeconds,
      job.spec.jobTargetRef.activeDeadlineSeconds,
      job.spec.triggers[0].metadata.targetValue,
    ];
    expect(sizeOf(stack)).toEqual(sizeOf(rbac));
    expect(stack.spec.triggers[0].metadata.url).toMatch(/=stack,stack-program,stack-pod$/);
    expect(containerOf(stack).image).toBe('longshore:7-tools');
    expect(readStackSettings(envOf(stack)).runnerImage).toBe('longshore:7-tools');
    for (const workload of [
      stack,
      ...['watcher', 'gateway'].map((role) => named(objects, 'Deployment', role)),
    ])
      expect(envOf(workload)).toMatchObject({
        LONGSHORE_STACK_RUNNER: 'pod',
        LONGSHORE_STACK_IMAGE: 'pulumi:mine',
      });
  });

  it.each([
    [{ profile: 'small', toolsImage: { repository: 'tools', tag: '1' } }, 'tools:1'],
    [{ pools: { all: { functions: ['rbac', 'stack'], image: 'mine:1' } } }, 'mine:1'],
    [{ stack: { runnerImage: 'public:1' } }, 'public:1'],
  ])("names the image that a Stack's pod starts from, with %j", async (values, image) => {
    const objects = await render({ ...NO_CRDS, functions: ['rbac', 'stack'], ...values });
    const workloads = objects.filter(({ kind }) => kind === 'Deployment');
    expect(workloads.flatMap((each) => envOf(each).LONGSHORE_STACK_RUNNER_IMAGE ?? [])).toEqual([image]);
  });

  it('gives a local stack the tools, the room, the time to stop, no deadline and no webhook', async () => {
    const objects = await render({
      ...LOCAL_STACK,
      env: { LONGSHORE_STACK_STATE_DIRS: '/state' },
      worker: { mode: 'jobs' },
      pools: { stack: { resources: { limits: { memory: '8Gi' } } } },
      image: { tag: '7' },
    });
    const job = named(objects, 'ScaledJob', 'worker-stack');
    expect(containerOf(job)).toMatchObject({
      image: 'longshore:7-tools',
      args: ['work', '--drain'],
      resources: { requests: { memory: '1Gi', 'ephemeral-storage': '10Gi' }, limits: { memory: '8Gi' } },
    });
    for (const workload of [job, ...['watcher', 'gateway'].map((role) => named(objects, 'Deployment', role))])
      expect(readStackSettings(envOf(workload)).runner).toBe('local');
    expect(podOf(job).spec.terminationGracePeriodSeconds).toBe(330);
    expect(job.spec.jobTargetRef.activeDeadlineSeconds).toBeUndefined();
    expect(envOf(job)).not.toHaveProperty('LONGSHORE_API_TOKEN');
    expect(objects.filter(({ kind }) => /Webhook|ClusterRole/.test(kind))).toEqual([]);
    const crd = objects.find(({ metadata }) => metadata.name === 'stacks.pulumi.com');
    expect(crd.spec).toEqual(generated('crds/stacks.pulumi.com').spec);
  });

  it.each(['pod', 'local'])(
    "lets a null remove a default of stack's pool, with the %s runner",
    async (runner) => {
      const pools = { stack: { tmpSize: null, resources: { requests: null, limits: { memory: null } } } };
      const objects = await render({ ...NO_CRDS, ...LOCAL_STACK, stack: { runner }, pools });
      const [stack, watcher] = ['worker-stack', 'watcher'].map((name) => named(objects, 'Deployment', name));
      expect(containerOf(stack).resources).toEqual(containerOf(watcher).resources);
    },
  );

  it("groups functions, lets a pool override the defaults, and keeps users' text as it is", async () => {
    const text = 'a: "b" # {{ c }}\n$d';
    const objects = await render({
      ...NO_CRDS,
      functions: ['rbac', 'config-audit', 'vulnerabilities'],
      hub: { enabled: true, enable: { rbac: 'env in (a,b)', 'config-audit': 'audit' } },
      env: { TEXT: text, BIG: 10_000_000, OFF: false, SHARED: 'all' },
      worker: { mode: 'keda' },
      pools: {
        rbac: { mode: 'standing', replicas: 0, env: { SHARED: '' }, nodeSelector: { disk: 'true' } },
        reports: { functions: ['config-audit', 'vulnerabilities'], autoscaling: { maxReplicas: 3 } },
      },
    });
    const [rbac, reports] = ['rbac', 'reports'].map((pool) => named(objects, 'Deployment', `worker-${pool}`));
    expect([rbac.spec.replicas, reports.spec.replicas]).toEqual([0, undefined]);
    expect(podOf(rbac).spec.nodeSelector).toEqual({ disk: 'true' });
    expect(envOf(rbac)).toMatchObject({
      TEXT: text,
      BIG: '10000000',
      OFF: 'false',
      SHARED: '',
      LONGSHORE_ENABLE: 'rbac:env in (a,b)',
    });
    expect(envOf(reports)).toMatchObject({
      SHARED: 'all',
      LONGSHORE_FUNCTIONS: 'config-audit,vulnerabilities',
    });
    expect(containerOf(reports).image).toMatch(/-tools$/);
    const { spec } = named(objects, 'ScaledObject', 'worker-reports');
    expect(spec).toMatchObject({
      minReplicaCount: 0,
      maxReplicaCount: 3,
      scaleTargetRef: { name: reports.metadata.name },
    });
    expect(spec.triggers[0].metadata.url).toMatch(
      /=config-audit,config-audit-cluster,config-audit-compliance,vulnerabilities$/,
    );
  });

  it('selects one workload with each Service, budget and policy, and keeps names valid', async () => {
    const pools = { ['p'.repeat(20)]: { functions: ['config-audit'], mode: 'cron' } };
    const release = { name: `1.${'x'.repeat(51)}`, namespace: '1'.repeat(63) };
    const objects = await render({ ...NO_CRDS, functions: ['rbac', 'config-audit'], pools }, release);
    const pods = objects.map(podOf).filter(Boolean);
    const selecting = objects.filter(({ kind }) =>
      ['Service', 'PodDisruptionBudget', 'NetworkPolicy'].includes(kind),
    );
    expect(selecting).toHaveLength(5 + 3 + 6);
    for (const { metadata, spec } of selecting) {
      const selector = Object.entries(
        spec.podSelector?.matchLabels ?? spec.selector.matchLabels ?? spec.selector,
      );
      expect(
        pods.filter((pod) => selector.every(([key, value]) => pod.metadata.labels[key] === value)),
      ).toHaveLength(1);
      expect(metadata).toMatchObject({
        name: expect.stringMatching(/^[a-z][a-z\d-]{0,51}$/),
        namespace: release.namespace,
      });
    }
    const env = envOf(objects.find(({ kind }) => kind === 'CronJob'));
    expect(readRedisSettings({}, { ...env, REDIS_PASSWORD: 'x' })).toBeDefined();
  });

  it("exposes the members' webhooks alone, on the port of their URL", async () => {
    const members = { url: 'https://hooks.example.com:8443', service: { type: 'LoadBalancer' } };
    const objects = await render({ ...NO_CRDS, hub: { enabled: true }, webhooks: { members } });
    const named = (kind: string, name: string) =>
      objects.find((each) => each.kind === kind && each.metadata.name === name);
    const exposed = objects.filter(({ spec }) => spec?.type === 'LoadBalancer');
    expect(exposed.map(({ spec }) => spec.ports)).toMatchObject([
      [{ port: 8443, targetPort: 'member-webhooks' }],
    ]);
    const [{ env, ports }] = podOf(named('Deployment', 'longshore-gateway')).spec.containers;
    expect(ports).toContainEqual({ name: 'member-webhooks', containerPort: 9444 });
    expect(env).toContainEqual({ name: 'LONGSHORE_MEMBER_WEBHOOK_URL', value: members.url });
    expect(named('NetworkPolicy', 'longshore-gateway').spec.ingress).toContainEqual({
      ports: [{ port: 9444 }],
    });
    await expect(render({ ...NO_CRDS, webhooks: { members } })).rejects.toThrow('needs hub.enabled');
  });

  it('admits nobody where no peer is listed, but for the webhooks', async () => {
    const objects = await render({
      ...NO_CRDS,
      networkPolicy: { metricsFrom: [] },
      worker: { mode: 'keda' },
    });
    const ingress = (suffix: string) => named(objects, 'NetworkPolicy', suffix).spec.ingress;
    expect(ingress('worker-rbac')).toBeUndefined();
    expect(ingress('gateway')).toEqual([{ ports: [{ port: 9443 }] }]);
    const keda = { namespaceSelector: { matchLabels: { 'kubernetes.io/metadata.name': 'keda' } } };
    expect(ingress('watcher')).toEqual([{ from: [keda], ports: [{ port: 8080 }] }]);
  });

  it.each([
    [{ url: 'rediss://app@cache:6380/2' }, { REDIS_URL: 'rediss://app@cache:6380/2' }],
    [
      { clusterNodes: ['a', 'b'], tls: true },
      { REDIS_CLUSTER_NODES: 'a,b', REDIS_TLS: 'true' },
    ],
    [
      { sentinels: ['a:1', 'b:2'], sentinelPasswordKey: 'other', caSecret: 'ca' },
      {
        REDIS_SENTINELS: 'a:1,b:2',
        REDIS_SENTINEL_PASSWORD: { secretKeyRef: { name: 'mine', key: 'other' } },
        REDIS_CA_FILE: '/etc/longshore/redis-ca/ca.crt',
      },
    ],
  ])('uses the managed Redis %j, and generates no Secret that is given', async (external, expected) => {
    const gateway = { existingTokenSecret: 'token', tlsSecret: 'https' };
    const objects = await render({
      ...NO_CRDS,
      gateway,
      redis: { bundled: false, existingSecret: 'mine', external },
    });
    const stores = objects.filter(({ kind }) => ['Secret', 'StatefulSet'].includes(kind));
    expect(stores.map(({ metadata, data }) => [metadata.name, data])).toEqual([
      ['longshore-webhook-tls', undefined],
    ]);
    const served = named(objects, 'Deployment', 'gateway');
    expect(envOf(served)).toMatchObject({
      ...expected,
      REDIS_PASSWORD: { secretKeyRef: { name: 'mine', key: 'password' } },
    });
    const { volumeMounts, readinessProbe } = containerOf(served);
    expect(readinessProbe.httpGet.scheme).toBe('HTTPS');
    for (const [name, path] of Object.entries<string>(envOf(served)).filter(([key]) => key.endsWith('_FILE')))
      expect(
        volumeMounts.map(({ mountPath }: any) => mountPath),
        name,
      ).toContain(join(path, '..'));
  });

  it.each<[object, string[]]>([
    [{}, ['worker-rbac']],
    [{ functions: ['rbac', 'config-audit'], pools: { rbac: { mode: 'keda' } } }, ['worker-config-audit']],
    [{ deployedFunctions: { pool: 'own' }, pools: { own: { replicas: 1 } } }, ['worker-own']],
    [{ functions: [], namespaces: ['a'] }, ['worker-deployed']],
    [LOCAL_STACK, []],
    [{ deployedFunctions: null }, []],
  ])('runs deployed functions in one pool at most, and marks the accounts, with %j', async (values, pool) => {
    const objects = await render({ ...NO_CRDS, ...values });
    const namesOf = (some: any[]) =>
      some.map(({ metadata }) => metadata.name.replace('longshore-', '')).sort();
    const expected = pool.length > 0 ? ['gateway', 'watcher', ...pool] : [];
    const workloads = objects.filter(({ kind }) => kind === 'Deployment');
    expect(namesOf(workloads.filter((each) => envOf(each).LONGSHORE_DEPLOYED_FUNCTIONS !== 'off'))).toEqual(
      expected,
    );
    expect(namesOf(objects.filter(({ metadata }) => metadata.labels[RUNS_DEPLOYED] === 'longshore'))).toEqual(
      expected,
    );
  });

  it('scales a pool by its deployed functions, and opens the gateway for them', async () => {
    const deployedFunctions = { serve: ['mutate', 'triggers'] };
    const objects = await render({ functions: [], worker: { mode: 'keda' }, deployedFunctions });
    expect(named(objects, 'ScaledObject', 'worker-deployed').spec.triggers[0].metadata.url).toMatch(
      /due\?deployed=true$/,
    );
    expect(envOf(named(objects, 'Deployment', 'gateway'))).toMatchObject({
      LONGSHORE_FUNCTIONS: 'none',
      LONGSHORE_TRIGGER_LISTEN: ':8081',
      LONGSHORE_WEBHOOK_SERVICE: 'longshore-webhooks',
    });
    expect(objects.map(({ kind }) => kind).filter((kind) => /Webhook|Custom/.test(kind))).toEqual([
      'CustomResourceDefinition',
      'MutatingWebhookConfiguration',
    ]);
  });

  it('leaves out what is switched off, and the user IDs on OpenShift', async () => {
    const off = { enabled: false };
    const values = {
      ...NO_CRDS,
      gateway: off,
      networkPolicy: off,
      podDisruptionBudgets: off,
      permissions: { create: false },
    };
    const objects = await render(values, { flags: ['--api-versions', 'security.openshift.io/v1'] });
    expect(new Set(objects.map(({ kind }) => kind))).toEqual(
      new Set(['ServiceAccount', 'Secret', 'Service', 'Deployment', 'StatefulSet', 'Job']),
    );
    expect(JSON.stringify(objects)).not.toMatch(/gateway|runAsUser/);
  });

  it('lets the Job of the Secrets run beside the pods that wait for it, with no sidecar', async () => {
    const affinity = {
      nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [] },
      podAntiAffinity: { a: 1 },
    };
    const objects = await render({
      watcher: { affinity, podAnnotations: { 'linkerd.io/inject': 'enabled' } },
    });
    const { metadata, spec } = objects.find(({ kind }) => kind === 'Job').spec.template;
    expect(Object.keys(spec.affinity)).toEqual(['nodeAffinity']);
    expect(metadata.annotations).toEqual({ 'linkerd.io/inject': 'disabled' });
  });

  it.each([
    [{ namespace: ['a'] }, "'namespace' not allowed"],
    [{ namespaces: ['Shop'] }, '/namespaces/0'],
    [{ pools: { rbac: { mode: 'lambda' } } }, '/pools/rbac/mode'],
    [{ rbac: { allowedRoles: ['view*'] } }, '/rbac/allowedRoles/0'],
    [{ functions: ['rbak'] }, '"rbak" is neither bundled nor in definitions'],
    [{ pools: { rbak: { replicas: 1 } } }, 'pools.rbak: no function has this name'],
    [{ pools: { a: { functions: ['rbac'] }, b: { functions: ['rbac'] } } }, 'is also in pools.a'],
    [{ env: { WATCH_NAMESPACE: 'a' } }, 'env.WATCH_NAMESPACE: the chart sets this'],
    [{ commonLabels: { 'app.kubernetes.io/name': 'a' } }, 'commonLabels: the chart sets'],
    [{ stack: { runner: 'job' } }, '/stack/runner'],
    [{ functions: ['stack'], env: { LONGSHORE_STACK_STATE_DIRS: '/state' } }, 'Set stack.runner=local, or'],
    [
      { functions: ['stack'], pools: { stack: { env: { LONGSHORE_PULUMI: '/opt/pulumi' } } } },
      'env.LONGSHORE_PULUMI is for Pulumi in the workers',
    ],
    [
      { functions: ['stack'], definitions: generated('local-stack') },
      'print it again with LONGSHORE_STACK_RUNNER=pod',
    ],
    [{ ...LOCAL_STACK, stack: { runner: 'local', image: 'pulumi' } }, 'need stack.runner=pod'],
    [{ ...LOCAL_STACK, namespaces: [] }, 'stack.runner=local needs exactly one'],
    [{ ...LOCAL_STACK, functions: ['stack', 'rbac'] }, 'give stack a release of its own'],
    [
      { ...LOCAL_STACK, functions: ['stack', 'rbac'], pools: { all: { functions: ['stack', 'rbac'] } } },
      'needs a pool of its own',
    ],
    [{ profile: 'small', worker: { mode: 'keda' } }, 'mode=keda needs profile=standard'],
    [{ profile: 'small', watcher: { nodeSelector: { a: 'b' } } }, 'Set manager.nodeSelector'],
    [{ ...LOCAL_STACK, profile: 'small', functions: ['stack', 'rbac'] }, 'and so profile=standard'],
    [{ ...LOCAL_STACK, deployedFunctions: { pool: 'stack' } }, 'is dedicated'],
    [{ functions: [], deployedFunctions: { enabled: false } }, 'functions is empty'],
    [{ functions: ['cis'] }, 'cis.namespace must name'],
    [{ functions: ['cis'], cis: { namespace: 'longshore-system' } }, "must not be the release's"],
    [{ hub: { tenants: ['a'] } }, 'need hub.enabled'],
    [{ webhooks: { certificate: 'secret' } }, 'webhooks.secretName'],
    [{ redis: { bundled: false } }, 'exactly one of url'],
    [{ redis: { external: { url: 'redis://a' } } }, 'needs redis.bundled=false'],
    [{ redis: { bundled: false, external: { url: 'redis://:p/w@a' } } }, 'must hold no password'],
    [{ ...OWN, namespaces: ['a'] }, 'print it again with --namespaces'],
    [{ ...OWN, webhooks: { enabled: false } }, 'has a convert'],
  ])('refuses bad values by name (%#)', async (values, cause) => {
    await expect(render(values)).rejects.toThrow(cause);
  });

  it('cannot be given two modules that would have one name', () => {
    const entries = new Map(['./a.ts', './b.ts'].map((entry) => [entry, [note]]));
    expect(() => chartValuesOf(entries, false)).toThrow('./a.ts and ./b.ts would both be named "note"');
  });
});
