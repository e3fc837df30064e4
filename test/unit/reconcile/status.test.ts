import { expect, test } from 'vitest';
import { statusPatch } from '../../../worker/reconcile/status.ts';

test('a condition keeps its time until its status changes, and others’ conditions and fields stay', () => {
  const theirs = { type: 'Theirs', status: 'True', reason: 'R', message: '', lastTransitionTime: 'then' };
  const ready = { ...theirs, type: 'Ready', observedGeneration: 1 };
  const object: any = { status: { kept: 1, gone: 1, observedGeneration: 1, conditions: [theirs, ready] } };
  const report = (status: boolean, reason: string, fields = {}) =>
    statusPatch(
      object,
      { fields, conditions: [{ type: 'Ready', status, reason }], standard: true, generation: 1 },
      new Date(0),
    );

  expect(report(true, 'R')).toBeUndefined();
  expect(report(true, 'R', { gone: undefined })).toEqual({ gone: null });
  expect(report(true, 'Other')).toEqual({ conditions: [theirs, { ...ready, reason: 'Other' }] });
  expect(report(false, 'R')).toEqual({
    conditions: [theirs, { ...ready, status: 'False', lastTransitionTime: '1970-01-01T00:00:00Z' }],
  });
});

test('a field named __proto__ is kept and written like any other', () => {
  const patchOf = (status: string, fields: string) =>
    JSON.stringify(
      statusPatch({ status: JSON.parse(status) } as any, {
        fields: JSON.parse(fields),
        conditions: [],
        standard: false,
        generation: 1,
      }),
    );
  expect(patchOf('{"__proto__":{"a":1}}', '{"b":2}')).toBe('{"b":2}');
  expect(patchOf('{}', '{"__proto__":{"a":1}}')).toBe('{"__proto__":{"a":1}}');
});
