import { execFile } from 'node:child_process';
import { tmpdir } from 'node:os';
import { promisify } from 'node:util';
import { searchPath } from './environment.ts';
import { failed, EarlyExit } from './early-exit.ts';
import type { PulumiSettings } from './settings.ts';

const OLDEST = '3.125.0';
const RUN_PROGRAM_SINCE = '3.160.0';

const versions = new Map<string, string>();

/** Asked once in a process, and with no Stack's variables, since the answer serves them all. */
export async function versionOf(settings: PulumiSettings): Promise<string> {
  const { program } = settings;
  if (!versions.has(program)) {
    const env = { PATH: searchPath(settings), HOME: tmpdir(), PULUMI_SKIP_UPDATE_CHECK: 'true' };
    const { stdout } = await promisify(execFile)(program, ['version'], { env, timeout: 60_000 }).catch(
      ({ code, signal }: { code?: string | number; signal?: string }) => {
        throw failed(
          `${program} cannot be run (${code ?? signal}). Install Pulumi, or set LONGSHORE_PULUMI to its path`,
        );
      },
    );
    const version = /^v?(\d+\.\d+\.\d+)/.exec(stdout.trim())?.[1];
    if (!version) throw failed(`${program} does not state a version of Pulumi`);
    versions.set(program, version);
  }
  return versions.get(program)!;
}

export function checkVersion(version: string, runsProgram: boolean): void {
  const [least, what] = runsProgram ? [RUN_PROGRAM_SINCE, 'spec.runProgram'] : [OLDEST, 'The stack function'];
  if (version.localeCompare(least, 'en', { numeric: true }) >= 0) return;
  throw new EarlyExit(
    { state: 'refused', reason: 'PulumiVersionTooLow' },
    `${what} needs Pulumi ${least} or newer, and the worker has ${version}`,
  );
}
