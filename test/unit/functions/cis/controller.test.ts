import { Node } from 'longshore';
import { describe, expect, test, vi } from 'vitest';
import { isPodOf } from '../../../../functions/cis/collect.ts';
import { cisController } from '../../../../functions/cis/controller.ts';
import { failurePatch, jobFor, jobName, retryAt } from '../../../../functions/cis/job.ts';
import { parseOutput } from '../../../../functions/cis/output.ts';
import { draftOf } from '../../../../functions/cis/report.ts';
import { scanOf, settingsFor } from '../../../../functions/cis/scan.ts';
import { readCisSettings } from '../../../../functions/cis/settings.ts';
import { rbacOf } from '../../../../worker/manifests/rbac.ts';
import { merged } from '../../../../worker/reconcile/json.ts';
import { benchLog } from '../../../support/kube-bench.ts';

const defaults = readCisSettings({});

function node(status = {}, labels = {}): any {
  return Node.of({
    metadata: { name: 'n', uid: 'u', labels: { 'kubernetes.io/os': 'linux', ...labels } },
    status: { nodeInfo: { kubeletVersion: 'v1.34.3-eks-1' }, ...status },
  });
}

describe('settings', () => {
  test("the operators' names work, and Longshore's win", () => {
    const theirs = {
      OPERATOR_NAMESPACE: 'starboard',
      OPERATOR_CONCURRENT_SCAN_JOBS_LIMIT: '3',
      OPERATOR_SCAN_JOB_TIMEOUT: '1m30s',
      OPERATOR_SCAN_JOB_RETRY_AFTER: '1m',
    };
    expect(readCisSettings(theirs)).toMatchObject({
      namespace: 'starboard',
      concurrency: 3,
      timeout: 90_000,
      retryAfter: 60_000,
    });
    expect(readCisSettings({ ...theirs, LONGSHORE_CIS_NAMESPACE: 'scans' }).namespace).toBe('scans');
  });

  test('disabled, the function is only its CRD', async () => {
    vi.stubEnv('OPERATOR_CIS_KUBERNETES_BENCHMARK_ENABLED', 'false');
    const loaded = await import('../../../../functions/cis/index.ts').finally(() => vi.unstubAllEnvs());
    expect(loaded.default).toMatchObject([{ kind: 'CISKubeBenchReport' }]);
  });

  test.for([
    ['NAMESPACE', 'Scans'],
    ['IMAGE', 'kube bench'],
    ['RESOURCES', '{"limits":{"cpu":"fast"}}'],
    ['TOLERATIONS', 'key=value'],
    ['NODE_SELECTOR', '{"matchExpressions":[{"key":"a","operator":"In"}]}'],
    ['HOST_PATHS', '/etc/..'],
    ['HOST_PATHS', '/etc/kubernetes:/var/lib/rancher'],
    ['PULL_SECRETS', 'mirror..old'],
    ['TARGETS', 'node,--outputfile=x'],
    ['REPORT_TTL', '1d'],
  ])('a wrong %s is named', ([name, value]) => {
    expect(() => readCisSettings({ [`LONGSHORE_CIS_${name}`]: value })).toThrow(`LONGSHORE_CIS_${name} `);
  });

  test("they shape the Job, and a cluster's label picks its benchmark", () => {
    const settings = readCisSettings({
      LONGSHORE_CIS_RESOURCES: '{"limits":{"cpu":1}}',
      LONGSHORE_CIS_TOLERATIONS: '[]',
      LONGSHORE_CIS_PULL_SECRETS: 'mirror',
      LONGSHORE_CIS_SERVICE_ACCOUNT: 'bench',
      LONGSHORE_CIS_HOST_PATHS: '/var/lib/rancher/, /var/lib/rancher',
      LONGSHORE_CIS_BENCHMARK: 'cis-1.11',
      LONGSHORE_CIS_TARGETS: 'node, etcd',
      LONGSHORE_CIS_SKIP: '4.2.6',
    });
    const job = jobFor(scanOf(node(), settingsFor(settings, { 'cis-benchmark': 'k3s-cis-1.7' }))!);
    expect(job.spec!.template.spec).toMatchObject({
      tolerations: [],
      imagePullSecrets: [{ name: 'mirror' }],
      serviceAccountName: 'bench',
      volumes: [{ hostPath: { path: '/var/lib/rancher' } }],
      containers: [
        {
          args: ['run', '--targets=node,etcd', '--json', '--benchmark=k3s-cis-1.7', '--skip=4.2.6'],
          resources: { limits: { cpu: '1' } },
        },
      ],
    });
  });
});

test('a heartbeat runs nothing, and a change that bears on the scan does', () => {
  const matters = (after) => cisController(defaults).watches![0].when!(node(ready('True', 'then')), after);
  const ready = (status, lastHeartbeatTime = 'now') => ({
    conditions: [{ type: 'Ready', status, lastHeartbeatTime }],
  });
  expect(matters(node({ ...ready('True'), images: [{ names: ['new'] }] }, { zone: 'b' }))).toBe(false);
  expect(matters(node(ready('Unknown')))).toBe(true);
  expect(matters(node({ ...ready('True'), nodeInfo: { kubeletVersion: 'v1.35.0' } }))).toBe(true);
  expect(matters(node(ready('True'), { 'kubernetes.io/os': 'windows' }))).toBe(true);
});

test('nodes whose names start alike get Jobs of their own', () => {
  const names = ['a.b', 'a-b', `${'a'.repeat(100)}1`, `${'a'.repeat(100)}2`].map(jobName);
  expect(new Set(names).size).toBe(4);
  for (const name of names) expect(name).toMatch(/^[a-z\d-]{1,62}[a-z\d]$/);
});

test('the delay before a retry doubles up to an hour, and other settings end it', () => {
  const scan = scanOf(node(), defaults)!;
  let failed: any;
  const delays = Array.from({ length: 9 }, () => {
    const job = jobFor(scan, failed);
    failed = merged(job, failurePatch(job, 'no luck', 0));
    return retryAt(scan, failed) / 1000;
  });
  expect(delays).toEqual([30, 60, 120, 240, 480, 960, 1920, 3600, 3600]);
  expect(retryAt(scanOf(node(), { ...defaults, resources: {} })!, failed)).toBe(0);
});

test('a pod counts only if the Job controller made it for this Job', () => {
  const written = (manager, fieldsV1) => [{ manager, fieldsV1 }];
  const job: any = jobFor(scanOf(node(), defaults)!);
  Object.assign(job.metadata, { uid: 'job', managedFields: written('k3s', { 'f:status': {} }) });
  const pod = ({ manager = 'k3s', uid = 'job', nodeName = 'n' }): any => ({
    metadata: {
      ownerReferences: [{ uid, controller: true }],
      managedFields: written(manager, { 'f:spec': { 'f:containers': {} } }),
    },
    spec: { nodeName },
  });
  const pods = [{}, { manager: 'kubectl' }, { uid: 'earlier' }, { nodeName: 'other' }].map(pod);
  expect(pods.map((one) => isPodOf(job, one))).toEqual([true, false, false, false]);
});

test('Jobs, pods and logs are granted in the scan namespace alone', () => {
  const roles: any[] = rbacOf([cisController({ ...defaults, namespace: 'scans' })], {
    systemNamespace: 'system',
  });
  const grants = roles.flatMap(({ metadata, rules = [] }) =>
    rules.flatMap(({ resources, verbs }) =>
      resources.map((resource) => `${metadata.namespace ?? '*'} ${resource} ${verbs.toSorted().join(',')}`),
    ),
  );
  expect(grants.filter((grant) => / (jobs|pods|nodes|secrets)/.test(grant)).toSorted()).toEqual([
    '* nodes get,list,watch',
    'scans jobs create,delete,get,list,patch,watch',
    'scans pods get,list',
    'scans pods/log get',
  ]);
});

test('results that no report could hold are refused', () => {
  const many = parseOutput(benchLog(Array.from({ length: 10_000 }, () => 'FAIL')));
  expect(() => draftOf(scanOf(node(), defaults)!, node(), many, 0)).toThrow('over the 1 MiB');
});
