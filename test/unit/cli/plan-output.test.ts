import { describe, expect, it } from 'vitest';
import { renderDiff, renderPlanJson } from '../../../worker/cli/commands/plan.ts';

const object = (kind: string, fields: object, metadata: object = {}): any => ({
  apiVersion: 'v1',
  kind,
  metadata: { name: 'a', namespace: 'shop', ...metadata },
  ...fields,
});
const planOf = (...changes: any[]) => ({ changes, warnings: [], failures: [] });

describe('the output of plan', () => {
  it('shows the fields that change, whatever their order, and no bookkeeping', () => {
    const before = object(
      'ConfigMap',
      { data: { x: 'old', a: 'no' } },
      { resourceVersion: '1', managedFields: [] },
    );
    const after = object('ConfigMap', { data: { a: 'no', x: 'new' } }, { resourceVersion: '2' });
    expect(renderDiff(planOf({ action: 'update', controller: 'c', before, after }))).toBe(
      [
        '# update ConfigMap shop/a (c)',
        ' apiVersion: v1',
        ' data:',
        '   a: "no"',
        '-  x: old',
        '+  x: new',
        ' kind: ConfigMap',
        ' metadata:',
        '   name: a',
        '',
        'Plan: 0 to create, 1 to update, 0 to delete.\n',
      ].join('\n'),
    );
  });

  it('tells which keys of a Secret change, and never their values', () => {
    const annotations = { 'kubectl.kubernetes.io/last-applied-configuration': 'hidden-copy' };
    const before = object('Secret', { data: { same: 'hidden-1', changed: 'hidden-2' } }, { annotations });
    const after = object(
      'Secret',
      {
        data: { same: 'hidden-1', changed: 'hidden-3' },
        stringData: { n: 'hidden-4' },
        stringdata: { n: 'hidden-5' },
        values: ['hidden-6'],
      },
      { anotations: { n: 'hidden-7' } },
    );
    const plan = planOf(
      { action: 'update', controller: 'c', before, after },
      { action: 'create', controller: 'c', after },
      { action: 'delete', controller: 'c', before },
    );
    expect(renderDiff(plan) + renderPlanJson(plan)).not.toContain('hidden');
    expect(renderDiff(plan)).toContain(
      '-  changed: "*** (before)"\n+  changed: "*** (after)"\n   same: "***"',
    );
  });

  it('shows a 64-bit integer as it is', () => {
    const plan = planOf({
      action: 'create',
      controller: 'c',
      after: object('Thing', { id: 1234567890123456789n }),
    });
    expect(renderDiff(plan)).toContain('+id: 1234567890123456789\n');
    expect(renderPlanJson(plan)).toContain('"id": 1234567890123456789\n');
  });

  it('keeps a message on its own line, and says that a plan with failures is incomplete', () => {
    const failures = [{ controller: 'c', key: 'shop/a', message: 'bad\nNo changes.\u001B[2J' }];
    expect(renderDiff({ changes: [], warnings: [], failures })).toBe(
      'Failed: c shop/a: bad No changes. [2J\nNo changes. It is incomplete: 1 failed.\n',
    );
  });
});
