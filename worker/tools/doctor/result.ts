// The result of one of `doctor`'s checks. `doctor -o json` prints these as they are.

export type CheckName =
  'connection' | 'settings' | 'layout' | 'processes' | 'registration' | 'permissions' | 'crds' | 'expiry';

export interface CheckResult {
  check: CheckName;
  /** `skipped` says why a check could not be made. */
  status: 'ok' | 'skipped' | 'warning' | 'error';
  message: string;
  details?: string[];
  /** How to fix it. Every warning and error has one. */
  fix?: string;
}

/** What was found about Redis, the hub or one cluster. */
export interface Section {
  subject: string;
  address: string | undefined;
  findings: CheckResult[];
}

export function ok(check: CheckName, message: string): CheckResult {
  return { check, status: 'ok', message };
}

export function skipped(check: CheckName, message: string): CheckResult {
  return { check, status: 'skipped', message };
}

export function warning(check: CheckName, message: string, fix: string, details?: string[]): CheckResult {
  return { check, status: 'warning', message, details, fix };
}

export function failure(check: CheckName, message: string, fix: string, details?: string[]): CheckResult {
  return { check, status: 'error', message, details, fix };
}
