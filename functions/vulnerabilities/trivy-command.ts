import { type Context, ExecError, type ExecOptions } from 'longshore';
import { ScanFailure } from './failure.ts';
import type { TrivySettings } from './settings.ts';

/** Flags of `trivy image` that keep it from calling its makers. */
export const QUIET_FLAGS = ['--quiet', '--skip-version-check', '--disable-telemetry'];

/** Runs Trivy in an empty directory, where it finds no configuration and no list of findings to ignore. */
export async function runTrivy(
  ctx: Context,
  { program, token }: TrivySettings,
  args: string[],
  { cwd, env, timeout, signal }: ExecOptions & { cwd: string; timeout: number },
): Promise<string> {
  const environment = { ...env, HOME: env?.HOME ?? cwd, TMPDIR: cwd };
  const options = { cwd, timeout, signal, env: environment, lowPriority: true };
  const { status, stdout, stderr } = await ctx.exec(program, args, options).catch((error: unknown) => {
    if (!(error instanceof ExecError)) throw error;
    if (error.reason === 'Timeout') throw new ScanFailure('Timeout', 'Trivy did not finish in time');
    if (error.reason !== 'NotFound') throw new ScanFailure('ScannerFailed', error.message);
    const advice = "Put it in the worker's PATH, or set LONGSHORE_TRIVY to its path";
    throw new ScanFailure('ScannerUnavailable', `Trivy was not found as ${program}. ${advice}`);
  });
  if (status === 0) return stdout;
  const cause = causeIn(token ? stderr.replaceAll(token, '***') : stderr, cwd);
  throw new ScanFailure('ScannerFailed', `Trivy ended with ${status}${cause && `: ${cause}`}`);
}

/**
 * The cause in Trivy's output, without times and paths that differ between attempts. A Go error ends with its root
 * cause, so the end is kept.
 */
function causeIn(stderr: string, directory: string): string {
  return stderr
    .slice(Math.max(stderr.lastIndexOf('FATAL'), 0))
    .replace(/^FATAL\s+(Fatal error)?/, '')
    .replaceAll(directory, '.')
    .replace(/\d{4}-\d\d-\d\dT\S+|(?<=tcp )\S+->|\?\S+/g, '')
    .replace(/\s+/g, ' ')
    .trim()
    .slice(-450);
}
