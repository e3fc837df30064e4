import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import {
  coversNamespace,
  isCovered,
  isLabelValue,
  keyOf,
  labelsFor,
  nameHash,
  readScanLimits,
  readScope,
  reportName,
  spareName,
  subjectOfKey,
  subjectOfReport,
} from '../../../../functions/reports/index.ts';

const seeded = { seed: 7, numRuns: 300 };

describe('names and labels', () => {
  it("are the operators'", () => {
    expect(reportName('ClusterRole', 'system:controller:node-controller')).toBe('clusterrole-6f69bb5b79');
    expect(reportName('ReplicaSet', 'web-5d9c')).toBe('replicaset-web-5d9c');
    expect(reportName('Pod', 'a'.repeat(59))).toBe(`pod-${'a'.repeat(59)}`);
    expect(reportName('Pod', 'a'.repeat(60))).toBe(`pod-${nameHash('a'.repeat(60))}`);
    // A dot suits a label value, and not a DNS label.
    expect(reportName('Pod', 'a.b')).toBe(`pod-${nameHash('a.b')}`);
    expect(reportName('Pod', 'a.b', 'app')).toBe('pod-a.b-app');
    expect(reportName('Pod', 'a'.repeat(56), 'app')).toBe(`pod-${nameHash(`${'a'.repeat(56)}-app`)}`);
  });

  it('have a spare for names that collide', () => {
    expect(reportName('Pod', 'a-b', 'c')).toBe(reportName('Pod', 'a', 'b-c'));
    expect(spareName('Pod', 'a-b', 'c')).not.toBe(spareName('Pod', 'a', 'b-c'));
  });

  it('lead back to any subject', () => {
    const property = fc.property(fc.string({ minLength: 1, maxLength: 80, unit: 'grapheme' }), (name) => {
      const subject = { kind: 'Role', name, namespace: 'shop' };
      const { labels, annotations } = labelsFor(subject);
      expect(Object.values(labels).every(isLabelValue)).toBe(true);
      const metadata = { name: 'any', namespace: 'shop', labels, annotations };
      expect(subjectOfReport({ apiVersion: '', kind: '', metadata })).toEqual(subject);
      expect(subjectOfKey(keyOf(subject))).toEqual(subject);
    });
    fc.assert(property, seeded);
  });
});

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
