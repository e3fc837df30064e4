import { describe, expect, it } from 'vitest';
import {
  coversNamespace,
  isCovered,
  readScanLimits,
  readScope,
} from '../../../../functions/reports/index.ts';

it.each([
  ['Pod', 'apps/v1', 'ReplicaSet', true],
  ['Pod', 'apps.kruise.io/v1beta1', 'StatefulSet', false],
  ['Pod', 'v1', 'Node', false],
  ['Job', 'batch/v1', 'CronJob', true],
  ['ReplicaSet', 'apps/v1', 'Deployment', false],
])('a %s under a %s %s is covered by it: %s', (kind, apiVersion, owner, covered) => {
  const ownerReferences = [{ apiVersion, kind: owner, name: 'a', uid: '1', controller: true }];
  expect(isCovered({ apiVersion: '', kind, metadata: { name: 'a', ownerReferences } })).toBe(covered);
});

describe('settings', () => {
  const covered = (env: Record<string, string>) =>
    ['shop', 'kube-system', undefined].filter((name) =>
      coversNamespace(readScope(env, 'CONFIG_AUDIT'), name),
    );

  it("take the operators' names, and prefer their own", () => {
    expect(covered({ OPERATOR_TARGET_NAMESPACES: ' ' })).toEqual(['shop', 'kube-system', undefined]);
    expect(covered({ OPERATOR_EXCLUDE_NAMESPACES: 'kube-*, ci,\r\n' })).toEqual(['shop', undefined]);
    expect(
      covered({ OPERATOR_EXCLUDE_NAMESPACES: 'kube-*', OPERATOR_TARGET_NAMESPACES: 'kube-system' }),
    ).toEqual(['kube-system']);
    expect(
      covered({ LONGSHORE_REPORTS_NAMESPACES: 'shop', OPERATOR_TARGET_NAMESPACES: 'kube-system' }),
    ).toEqual(['shop']);
    const env = {
      OPERATOR_TARGET_WORKLOADS: 'pod,cronjob',
      OPERATOR_VULNERABILITY_SCANNER_SCAN_ONLY_CURRENT_REVISIONS: 'False',
      OPERATOR_SCAN_JOB_TIMEOUT: '1m30s',
      OPERATOR_CONCURRENT_SCAN_JOBS_LIMIT: '3',
      OWN_CONCURRENCY: '4',
    };
    expect(readScope(env, 'VULNERABILITY')).toMatchObject({
      workloads: ['Pod', 'CronJob'],
      onlyCurrentRevisions: false,
    });
    expect(readScope(env, 'CONFIG_AUDIT').onlyCurrentRevisions).toBe(true);
    expect(readScanLimits(env, 'OWN')).toEqual({ concurrency: 4, timeout: 90_000, retryAfter: 30_000 });
  });

  it.each([
    ['OPERATOR_TARGET_WORKLOADS', 'deployment', 'belong to its ReplicaSet'],
    ['OPERATOR_TARGET_NAMESPACES', 'shop-*', 'must be the name of a namespace'],
    ['OPERATOR_EXCLUDE_NAMESPACES', 'kube-[sp]*', 'with * and ?'],
    ['LONGSHORE_REPORTS_ONLY_CURRENT_REVISIONS', 'yes', 'must be true or false'],
    ['OPERATOR_SCAN_JOB_TIMEOUT', '300', 'must be a duration'],
    ['OPERATOR_SCAN_JOB_RETRY_AFTER', '0s', 'must be above 0'],
    ['OPERATOR_CONCURRENT_SCAN_JOBS_LIMIT', '0', 'must be a whole number'],
  ])('refuse %s=%s', (name, value, cause) => {
    const read = () => [
      readScope({ [name]: value }, 'CONFIG_AUDIT'),
      readScanLimits({ [name]: value }, 'OWN'),
    ];
    expect(read).toThrow(name);
    expect(read).toThrow(cause);
  });
});
