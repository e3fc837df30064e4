import { Node } from 'longshore';
import { describe, expect, test, vi } from 'vitest';
import { isPodOf } from '../../../../functions/cis/collect.ts';
import { cisController } from '../../../../functions/cis/controller.ts';
import { failurePatch, jobFor, jobName, retryAt } from '../../../../functions/cis/job.ts';
import { lastWords, parseOutput } from '../../../../functions/cis/output.ts';
import { draftOf } from '../../../../functions/cis/report.ts';
import { scanOf, settingsFor } from '../../../../functions/cis/scan.ts';
import { readCisSettings } from '../../../../functions/cis/settings.ts';
import { rbacOf } from '../../../../worker/manifests/rbac.ts';
import { merged } from '../../../../worker/reconcile/json.ts';
import { benchLog, check, COMMAND_LINE, section } from '../../../support/kube-bench.ts';

const defaults = readCisSettings({});

function node(status = {}, labels = {}): any {
  return Node.of({
    metadata: { name: 'n', uid: 'u', labels: { 'kubernetes.io/os': 'linux', ...labels } },
    status: { nodeInfo: { kubeletVersion: 'v1.34.3-eks-1' }, ...status },
  });
}

describe("kube-bench's output", () => {
  const sections = [section('1', ['PASS', 'FAIL']), section('4', ['WARN', 'INFO', 'FAIL'])];
  const current = JSON.stringify({ Controls: sections, Totals: {} });
  const pretty = JSON.stringify({ Controls: sections, Totals: {} }, null, 2);

  test('is cut down to the fields of a report', () => {
    const [first] = parseOutput(current);
    expect(first).toMatchObject({
      id: '1',
      version: 'cis-1.11',
      node_type: 'node',
      total_pass: 1,
      total_fail: 1,
    });
    expect(first.tests[0]).toMatchObject({ section: '1.1', pass: 1, fail: 1, warn: 0, info: 0 });
    expect(first.tests[0].results[1]).toEqual({
      test_number: '1.1.2',
      test_desc: 'Check 1.1.2 {with "brackets"]',
      remediation: 'Mend 1.1.2.\nThen restart.\n',
      status: 'FAIL',
      scored: true,
    });
  });

  test.for([
    ['a list of sections', JSON.stringify(sections)],
    ['a section to a line', sections.map((one) => JSON.stringify(one)).join('\nW0102 between\n')],
    ['indented, with CRLF and a BOM', `\uFEFF${pretty.replaceAll('\n', '\r\n')}\r\n`],
    ['among log lines', `[WARN] no {kubectl}\n{"level":"info"}\n${current}\n[INFO] done }`],
  ])('reads the same as %s', ([, log]) => {
    expect(parseOutput(log)).toEqual(parseOutput(current));
  });

  test('of the oldest versions has its remediation and counts made up', () => {
    const { test_number, test_desc, test_info, status } = check('2.1.1', 'INFO');
    const results = [{ test_number, test_desc, test_info, status }];
    const tests = [
      { section: '2.1', desc: 'Kubelet', results },
      { section: '2.2', desc: 'Files', results: null },
    ];
    expect(
      parseOutput(JSON.stringify({ id: '2', version: '1.11', text: 'Node', node_type: 'node', tests })),
    ).toMatchObject([
      {
        total_info: 1,
        tests: [{ results: [{ remediation: test_info[0], scored: false }] }, { results: [] }],
      },
    ]);
  });

  test.for([
    ['', 'printed no JSON'],
    ['[PASS] 4.1.1 A check\n', 'printed no JSON: [PASS] 4.1.1 A check'],
    ['{"Controls":null,"Totals":{}}', 'ran no checks'],
    [JSON.stringify([section('1', [])]), 'ran no checks'],
    [`${JSON.stringify(sections[0])}\n{"id":"4","tests":[`, 'cut short'],
    [current.replace('"tests":', 'E0102 a line from standard error\n"tests":'), 'not valid JSON'],
    [benchLog(['PASS', 'MAYBE']), 'not as expected at Controls.0.tests.0.results.1.status'],
    ['{"id":"1"}', 'not as expected at Controls.0.tests'],
    ['{"id":'.repeat(1e6), 'cut short'],
  ])('is refused, case %#', ([log, cause]) => {
    expect(() => parseOutput(log)).toThrow(cause);
  });

  test('never passes for whole when it is cut, and its values stay out of causes', () => {
    for (const whole of [current, pretty]) {
      for (let length = 0; length < whole.length; length += 7) {
        expect(() => parseOutput(whole.slice(0, length))).toThrow();
        expect(lastWords(whole.slice(0, length))).not.toContain(COMMAND_LINE);
      }
    }
  });

  test('is refused if no report could hold it', () => {
    const many = parseOutput(benchLog(Array.from({ length: 10_000 }, () => 'FAIL')));
    expect(() => draftOf(scanOf(node(), defaults)!, node(), many, 0)).toThrow('over the 1 MiB');
  });
});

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
