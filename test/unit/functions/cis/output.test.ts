import { describe, expect, test } from 'vitest';
import { logTail, parseOutput } from '../../../../functions/cis/output.ts';
import { findingsOf } from '../../../../functions/cis/report.ts';
import { benchLog, check, COMMAND_LINE, recordedLog, section } from '../../../support/kube-bench.ts';

describe('a result that means nothing', () => {
  const resultsOf = (log: string, hostPaths?: string[]) =>
    parseOutput(log, hostPaths).flatMap(({ tests }) => tests.flatMap(({ results }) => results));
  const statusesOf = (log: string, hostPaths?: string[]) =>
    Object.fromEntries(resultsOf(log, hostPaths).map((result) => [result.test_number, result.status]));

  test('is neither a pass nor a failure, if its check needs the journal or credentials', () => {
    const log = recordedLog('k3s');
    expect(statusesOf(log)).toEqual({ '4.1.5': 'PASS', '4.2.1': 'WARN', '4.2.4': 'WARN', '5.1.1': 'WARN' });
    expect(parseOutput(log)[0]).toMatchObject({ total_pass: 1, total_fail: 0, total_warn: 2 });
    expect(resultsOf(log).at(-1)!.remediation).toMatch(/^Not checked: it needs credentials\.\n\w/);
    expect(statusesOf(log, ['/var/log/journal'])).toMatchObject({ '4.2.1': 'PASS', '4.2.4': 'FAIL' });
  });

  test.for([
    [{ audit: 'for n in $(oc get nodes); do :; done' }, 'WARN'],
    [{ audit: '/bin/ps -fC $kubeletbin' }, 'WARN'],
    [{ audit: 'stat -c %U:%G /node/var/lib/etcd' }, 'WARN'],
    [{ reason: 'failed to run: "check.sh", output: "not found", error: exit status 127' }, 'WARN'],
    [{ reason: 'failed to run: "stat /ca.crt", output: "No such file", error: exit status 1' }, 'FAIL'],
    [{ audit: 'stat /etc/kubectl.conf /proc' }, 'FAIL'],
    [{ audit: 'kubectl get pods', status: 'INFO' }, 'INFO'],
  ] as const)('%j is %s', ([fields, status]) => {
    const only = section('4', ['FAIL']);
    Object.assign(only.tests[0].results[0], fields);
    expect(statusesOf(JSON.stringify([only]))).toEqual({ '4.1.1': status });
  });

  test('is left out, if it is about an etcd that runs elsewhere', () => {
    expect(statusesOf(recordedLog('external-etcd'))).toEqual({ '1.2.15': 'PASS' });
  });
});

describe("kube-bench's output", () => {
  const sections = [section('1', ['PASS', 'FAIL']), section('4', ['WARN', 'INFO', 'FAIL'])];
  const current = JSON.stringify({ Controls: sections, Totals: {} });
  const pretty = JSON.stringify({ Controls: sections, Totals: {} }, null, 2);

  test('gives a finding with its remedy for each failed check', () => {
    const failed = sections.map(({ tests }) => tests[0].results.find(({ status }) => status === 'FAIL'));
    expect(findingsOf(parseOutput(current))).toMatchObject(
      failed.map((result) => ({ id: `CIS-${result.test_number}`, remedy: result.remediation })),
    );
  });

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

  test.for(
    [
      ['', 'printed no JSON'],
      ['[PASS] 4.1.1 A check\n', 'printed no JSON: [PASS] 4.1.1 A check'],
      ['{"Controls":null,"Totals":{}}', 'ran no checks'],
      [JSON.stringify([section('1', [])]), 'ran no checks'],
      [`${JSON.stringify(sections[0])}\n{"id":"4","tests":[`, 'cut short'],
      [current.replace('"tests":', 'E0102 a line from standard error\n"tests":'), 'not valid JSON'],
      [benchLog(['PASS', 'MAYBE']), 'not as expected at Controls.0.tests.0.results.1.status'],
      ['{"id":"1"}', 'not as expected at Controls.0.tests'],
      ['{"id":'.repeat(1e6), 'cut short'],
    ].map(([log, cause]) => ({ log, cause })),
  )('is refused with $cause', ({ log, cause }) => {
    expect(() => parseOutput(log)).toThrow(cause);
  });

  test('never passes for whole when it is cut, and its values stay out of causes', () => {
    for (const whole of [current, pretty]) {
      for (let length = 0; length < whole.length; length += 7) {
        expect(() => parseOutput(whole.slice(0, length))).toThrow();
        expect(logTail(whole.slice(0, length))).not.toContain(COMMAND_LINE);
      }
    }
  });
});
