// Settings come from the environment. Each has a name of Longshore's, which wins, and may have the operators' too.
import { type Environment, isDnsLabel, parseCount, parseDelay, type Parser, readSetting } from 'longshore';

export const parseNamespace: Parser<string> = (text) => {
  if (isDnsLabel(text)) return text;
  throw new Error(`must be the name of a namespace, not ${JSON.stringify(text)}`);
};

export interface ScanLimits {
  /** Scans at once. */
  concurrency: number;
  /** Milliseconds for one scan. */
  timeout: number;
  /** Milliseconds before a failed scan is tried again. */
  retryAfter: number;
}

/** Reads `PREFIX_CONCURRENCY`, `PREFIX_TIMEOUT` and `PREFIX_RETRY_AFTER`, or what the operators call them. */
export function readScanLimits(env: Environment, prefix: string): ScanLimits {
  const read = (own: string, alias: string, parse: Parser<number>): number | undefined =>
    readSetting(env, [`${prefix}_${own}`, `OPERATOR_${alias}`], parse);
  return {
    concurrency: read('CONCURRENCY', 'CONCURRENT_SCAN_JOBS_LIMIT', parseCount) ?? 10,
    timeout: read('TIMEOUT', 'SCAN_JOB_TIMEOUT', parseDelay) ?? 300_000,
    retryAfter: read('RETRY_AFTER', 'SCAN_JOB_RETRY_AFTER', parseDelay) ?? 30_000,
  };
}
