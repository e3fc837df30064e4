import { abridged } from 'longshore';

export const STALLED_REASONS = [
  'SpecInvalid',
  'CrossNamespaceRefForbidden',
  'SourceUnavailable',
  'PulumiVersionTooLow',
  'UpdateConflict',
  'UpdateFailed',
  'PendingOperations',
  'PrerequisiteCycle',
  'CrdOutdated',
  'WorkspaceFailed',
] as const;
export type StalledReason = (typeof STALLED_REASONS)[number];

/** Only an edit of the Stack fixes these, and an edit runs its key anyway. */
const NEEDS_EDIT = new Set<StalledReason>(['SpecInvalid', 'CrossNamespaceRefForbidden', 'PrerequisiteCycle']);

const MAX_MESSAGE_LENGTH = 2000;

/**
 * Why a Stack cannot run, shown as its Stalled condition. The message goes to the status, Events and Redis, so it
 * holds no secret. It should be the same each time that the cause is, or every retry writes the status.
 */
export class StackProblem extends Error {
  override readonly name = 'StackProblem';
  readonly reason: StalledReason;
  /**
   * Whether the cause may go away without an edit of the Stack, as a missing Secret can. The Stack is then retried on a
   * timer.
   */
  readonly retry: boolean;

  constructor(reason: StalledReason, message: string, { retry = !NEEDS_EDIT.has(reason) } = {}) {
    super(abridged(message, MAX_MESSAGE_LENGTH));
    this.reason = reason;
    this.retry = retry;
  }
}

export const invalid = (message: string): StackProblem => new StackProblem('SpecInvalid', message);
export const unavailable = (message: string): StackProblem => new StackProblem('SourceUnavailable', message);
