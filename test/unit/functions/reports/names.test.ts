import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import {
  isLabelValue,
  keyOf,
  labelsFor,
  nameHash,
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
