import { abridged } from 'longshore';

export type FailureReason =
  | 'InvalidImage'
  | 'RegistryNotAllowed'
  | 'RegistryUnavailable'
  | 'Unauthorized'
  | 'ImageNotFound'
  | 'ImageTooLarge'
  | 'ScannerUnavailable'
  | 'ScannerFailed'
  | 'Timeout'
  | 'NotScanned';

const MAX_MESSAGE_LENGTH = 600;

/** Why an image has no result. Tenants read the message, and it is the same each time that the cause is. */
export class ScanFailure extends Error {
  override readonly name = 'ScanFailure';
  readonly reason: FailureReason;

  constructor(reason: FailureReason, message: string) {
    super(abridged(message, MAX_MESSAGE_LENGTH));
    this.reason = reason;
  }
}

/** Registries answer 404 to a user who may not see a repository, and 401 for one that is missing, so both are alike. */
export function isRefusal(error: unknown): error is ScanFailure {
  return (
    error instanceof ScanFailure && (error.reason === 'Unauthorized' || error.reason === 'ImageNotFound')
  );
}
