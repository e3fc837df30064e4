// Output of kube-bench's: recorded, or in its shape with made-up checks.
import { readFileSync } from 'node:fs';

/** What kube-bench 0.15.6 printed for a few checks, given a node's files and processes with no Kubernetes behind them. */
export function recordedLog(node: 'worker' | 'k3s' | 'external-etcd'): string {
  return readFileSync(new URL(`kube-bench/${node}.json`, import.meta.url), 'utf8');
}

export const COMMAND_LINE = '/usr/bin/kubelet --token=hunter2';

export function check(number: string, status: string) {
  return {
    test_number: number,
    test_desc: `Check ${number} {with "brackets"]`,
    audit: '/bin/ps -fC kubelet',
    AuditEnv: '',
    AuditConfig: '',
    type: '',
    remediation: `Mend ${number}.\nThen restart.\n`,
    test_info: [`Mend ${number}.\nThen restart.\n`],
    status,
    actual_value: COMMAND_LINE,
    scored: status !== 'WARN',
    IsMultiple: false,
    expected_result: "'--flag' is present",
  };
}

export function section(id: string, statuses: string[]) {
  const [pass, fail, warn, info] = ['PASS', 'FAIL', 'WARN', 'INFO'].map(
    (wanted) => statuses.filter((status) => status === wanted).length,
  );
  const results = statuses.map((status, index) => check(`${id}.1.${index + 1}`, status));
  return {
    id,
    version: 'cis-1.11',
    detected_version: 'none',
    text: `Section ${id}`,
    node_type: 'node',
    tests: [{ section: `${id}.1`, type: '', pass, fail, warn, info, desc: `Group ${id}.1`, results }],
    total_pass: pass,
    total_fail: fail,
    total_warn: warn,
    total_info: info,
  };
}

/** A container's log, with a line from standard error before the JSON. */
export function benchLog(statuses = ['PASS', 'FAIL', 'WARN', 'INFO', 'PASS']): string {
  const only = section('4', statuses);
  const { total_pass, total_fail, total_warn, total_info } = only;
  const output = { Controls: [only], Totals: { total_pass, total_fail, total_warn, total_info } };
  return `W0102 03:04:05.000006    7 util.go:1] a warning\n${JSON.stringify(output)}\n`;
}
