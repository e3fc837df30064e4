import { expect, test } from 'vitest';
import { conditionsAfter, reconciling, stalled } from '../../../functions/stack/conditions.ts';
import { stateOf, verdictsOf } from '../../../worker/model/object-state.ts';
import { statusPatch } from '../../../worker/reconcile/status.ts';

const AT = new Date('2030-01-01T00:00:00Z');
const ready = (status: boolean | 'Unknown', reason: string) => ({
  type: 'Ready',
  status,
  reason,
  message: reason,
});

/** An object with the status that the runtime writes for a run of generation 1. */
function after(conditions: any[], metadata = {}, before: any = {}, shared?: any): any {
  const object = { ...before, metadata: { name: 'a', generation: 1, ...metadata } };
  const status = statusPatch(object, { fields: {}, conditions, standard: true, generation: 1, shared }, AT);
  return { ...object, status: { ...before.status, ...status } };
}

const edited = { generation: 2 };
const deleted = { generation: 2, deletionTimestamp: AT.toISOString(), finalizers: ['example.com/hold'] };
const failedUpdate = (failures: number) =>
  conditionsAfter({ state: 'failed', failures, message: 'quota' } as any);

test.each([
  ['ready', 'Done', [ready(true, 'Done')], {}],
  ['not-ready', 'NoToken', [ready(false, 'NoToken')], {}],
  ['progressing', 'Asking', [ready('Unknown', 'Asking')], {}],
  ['progressing', 'Finalizing', [ready(false, 'Finalizing')], {}],
  [
    'progressing',
    'Scaling',
    [ready(true, 'Done'), { type: 'Reconciling', status: true, reason: 'Scaling' }],
    {},
  ],
  ['progressing', 'StackProcessing', reconciling('StackProcessing', 'Running pulumi up'), {}],
  ['progressing', 'PrerequisiteNotSatisfied', reconciling('PrerequisiteNotSatisfied', 'base'), {}],
  ['not-ready', 'RetryingAfterFailure', failedUpdate(1), {}],
  ['not-ready', 'UpdateFailed', failedUpdate(100), {}],
  ['not-ready', 'SpecInvalid', stalled('SpecInvalid', 'no source'), {}],
  ['progressing', 'NewGeneration', [ready(true, 'Done')], edited],
  ['not-ready', 'NoToken', [ready(false, 'NoToken')], edited],
  ['progressing', 'Terminating', [ready(false, 'NoToken')], deleted],
  ['not-ready', 'CannotDestroy', [ready(false, 'CannotDestroy')], { ...deleted, generation: 1 }],
])('an object is %s for the reason %s', (state, reason, conditions, metadata) => {
  const since = reason === 'NewGeneration' ? undefined : AT.getTime();
  expect(stateOf(after(conditions, metadata))).toMatchObject({ state, reason, since });
});

test('each of the controllers that share a status has its own verdict', () => {
  const by = (controller: string) => ({ controller, all: ['dns', 'tls', 'web'], keepsMessage: false });
  const object = after(
    [ready(false, 'NoIssuer')],
    {},
    after([ready(true, 'Done')], {}, {}, by('dns')),
    by('tls'),
  );
  expect(verdictsOf(object)).toMatchObject([
    ['dns', { state: 'ready' }],
    ['tls', { state: 'not-ready', message: 'NoIssuer' }],
  ]);
  expect(stateOf(object)).toMatchObject({ state: 'not-ready', message: 'tls: NoIssuer' });
  expect(stateOf(object, 'web')).toBeUndefined();
});

test('a status that is missing or of another shape gives no verdict, and odd fields are left out', () => {
  const of = (status: unknown) => stateOf({ metadata: { name: 'a', generation: 1 }, status } as any);
  for (const status of [undefined, null, 'ok', {}, { conditions: {} }, { conditions: [null, 1, {}] }])
    expect(of(status)).toBeUndefined();
  const odd = {
    type: 'Ready',
    status: 'False',
    reason: 7,
    message: 'x'.repeat(5000),
    lastTransitionTime: '+275760-01-01',
  };
  expect(of({ conditions: [odd] })).toEqual({
    state: 'not-ready',
    reason: '',
    message: expect.stringMatching(/^x{333} … x{664}$/),
  });
  expect(of({ observedGeneration: 1 })).toMatchObject({ state: 'ready' });
});
