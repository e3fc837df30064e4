// The conditions that the Pulumi operator uses. The runtime removes whichever of Reconciling and Stalled is not given.
import type { ConditionInput } from 'longshore';
import { failuresOf } from './history.ts';
import type { StalledReason } from './problem.ts';
import type { LastUpdate } from './resources.ts';
import { MAX_FAILURES } from './schedule.ts';

type ReconcilingReason =
  'StackProcessing' | 'RetryingAfterFailure' | 'PreviewFailed' | 'PrerequisiteNotSatisfied';

export function reconciling(reason: ReconcilingReason, message: string): ConditionInput[] {
  return [
    { type: 'Ready', status: false, reason: 'NotReadyInProgress', message: 'Reconciliation is in progress' },
    { type: 'Reconciling', status: true, reason, message },
  ];
}

export function stalled(reason: StalledReason, message: string): ConditionInput[] {
  return [
    { type: 'Ready', status: false, reason: 'NotReadyStalled', message: 'Reconciliation is stalled' },
    { type: 'Stalled', status: true, reason, message },
  ];
}

export function conditionsAfter(last: LastUpdate): ConditionInput[] {
  const { type = 'up', message } = last;
  const failures = failuresOf(last);
  if (failures === 0) {
    const done = type === 'up' ? 'The stack is up to date' : `The ${type} succeeded`;
    return [{ type: 'Ready', status: true, reason: 'ProcessingCompleted', message: done }];
  }
  const failed = `pulumi ${type} failed ${failures === 1 ? 'once' : `${failures} times`}`;
  const cause = message ? `: ${message}` : '';
  if (failures < MAX_FAILURES) {
    return reconciling(type === 'preview' ? 'PreviewFailed' : 'RetryingAfterFailure', failed + cause);
  }
  const next = type === 'destroy' ? 'is still retried' : 'waits for a new spec, revision or request';
  return stalled('UpdateFailed', `${failed}, and ${next}${cause}`);
}
