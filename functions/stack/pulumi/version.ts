import { execFile } from 'node:child_process';
import { tmpdir } from 'node:os';
import { promisify } from 'node:util';
import { podEnvironment, searchPath } from './environment.ts';
import { failed, EarlyExit } from './early-exit.ts';
import type { PulumiSettings } from './settings.ts';

const OLDEST = '3.125.0';
const RUN_PROGRAM_SINCE = '3.160.0';

const versions = new Map<string, string>();

/** A worker asks once, and with no Stack's variables, since the answer serves them all. A pod asks with `own`. */
export async function versionOf(settings: PulumiSettings, own: Record<string, string> = {}): Promise<string> {
  const { program, isInPod } = settings;
  if (isInPod) {
    const env = { PATH: process.env.PATH, ...podEnvironment(settings, own) };
    return askVersion(program, env, "The pod's image must have Pulumi in its PATH");
  }
  if (!versions.has(program)) {
    const env = { PATH: searchPath(settings), HOME: tmpdir(), PULUMI_SKIP_UPDATE_CHECK: 'true' };
    versions.set(
      program,
      await askVersion(program, env, 'Install Pulumi, or set LONGSHORE_PULUMI to its path'),
    );
  }
  return versions.get(program)!;
}

async function askVersion(program: string, env: NodeJS.ProcessEnv, advice: string): Promise<string> {
  const { stdout } = await promisify(execFile)(program, ['version'], { env, timeout: 60_000 }).catch(
    ({ code, signal }: { code?: string | number; signal?: string }) => {
      throw failed(`${program} cannot be run (${code ?? signal}). ${advice}`);
    },
  );
  const version = /^v?(\d+\.\d+\.\d+)/.exec(stdout.trim())?.[1];
  if (!version) throw failed(`${program} does not state a version of Pulumi`);
  return version;
}

export function checkVersion(version: string, { isInPod }: PulumiSettings, runsProgram: boolean): void {
  const [least, what] = runsProgram ? [RUN_PROGRAM_SINCE, 'spec.runProgram'] : [OLDEST, 'The stack function'];
  if (version.localeCompare(least, 'en', { numeric: true }) >= 0) return;
  throw new EarlyExit(
    { state: 'refused', reason: 'PulumiVersionTooLow' },
    `${what} needs Pulumi ${least} or newer, and ${isInPod ? "the pod's image" : 'the worker'} has ${version}`,
  );
}
