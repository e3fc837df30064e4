// When a report is next due.
import type { Report } from './formats.ts';
import { annotationsOf } from './report.ts';

/** Beyond this, a time in the future is not a clock's drift. */
const CLOCK_DRIFT_MS = 5 * 60_000;
const LONGEST_RETRY_MS = 10 * 60_000;

/**
 * Milliseconds until a worker that has `database` should renew a successful report. Only a newer database replaces a
 * report early. A worker with an older one leaves the renewal to the others for one more TTL.
 */
export function timeLeft(
  report: Report,
  database: string | undefined,
  ttl: number,
  now = Date.now(),
): number {
  const { database: reported = '' } = annotationsOf(report);
  const age = now - Date.parse(report.report.updateTimestamp);
  if (!(age > -CLOCK_DRIFT_MS) || (database && database > reported)) return 0;
  return Math.max((database && database < reported ? 2 * ttl : ttl) - age, 0);
}

/**
 * The delay before a retry: a quarter of the time for which the scan has been failing, so that a broken image uses few
 * of the scan slots.
 */
export function retryDelay(failingSince: string | undefined, retryAfter: number, now = Date.now()): number {
  const age = now - Date.parse(failingSince ?? '') || 0;
  return Math.max(retryAfter, Math.min(Math.round(age / 4), LONGEST_RETRY_MS));
}
