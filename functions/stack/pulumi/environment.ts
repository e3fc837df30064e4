import { mkdir, symlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { invalid } from './early-exit.ts';
import { isVariableName, type PulumiSettings, RESERVED_VARIABLES } from './settings.ts';

/** Linux starts no program with a longer variable. The sum leaves room under its usual limit of 2 MiB. */
const MAX_VARIABLE_BYTES = 128 * 1024 - 2;
const MAX_TOTAL_BYTES = 2 ** 20;

export function checkVariables(env: Record<string, string>, isInPod: boolean): void {
  let total = 0;
  for (const [name, value] of Object.entries(env)) {
    const bytes = Buffer.byteLength(name + value);
    total += bytes;
    if (!isInPod && !isVariableName(name)) {
      throw invalid(
        `The variable ${JSON.stringify(name)} must be named with letters, digits and underscores`,
      );
    }
    if (!isInPod && RESERVED_VARIABLES.includes(name))
      throw invalid(`A Stack cannot set the variable ${name}`);
    if (value.includes('\0')) throw invalid(`The variable ${name} holds a NUL`);
    if (bytes > MAX_VARIABLE_BYTES) throw invalid(`The variable ${name} is larger than 128 KiB`);
  }
  if (total > MAX_TOTAL_BYTES) throw invalid('The variables are larger than 1 MiB together');
}

export function passedEnv({ passEnv }: PulumiSettings): Record<string, string> {
  return Object.fromEntries(
    passEnv.filter((name) => name in process.env).map((name) => [name, process.env[name]!]),
  );
}

/** Language hosts are installed beside the CLI. */
export function searchPath({ program }: PulumiSettings): string {
  return [program.includes('/') && dirname(program), process.env.PATH].filter(Boolean).join(':');
}

function defaults({ install }: PulumiSettings): Record<string, string> {
  return {
    LANG: 'C.UTF-8',
    // Pulumi needs it to lock a stack if /etc/passwd does not know the user.
    USER: 'longshore',
    PULUMI_SKIP_UPDATE_CHECK: 'true',
    ...(!install && { PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION: 'true' }),
  };
}

/** The environment of Pulumi and the program in a pod. They start through a shell, which keeps no name such as `a.b`. */
export function podEnvironment(
  settings: PulumiSettings,
  own: Record<string, string>,
): Record<string, string> {
  return {
    ...defaults(settings),
    ...Object.fromEntries(Object.entries(own).filter(([name]) => isVariableName(name))),
  };
}

/** The same on a worker. It points into `directory` for all that they keep. */
export async function prepareEnvironment(
  directory: string,
  settings: PulumiSettings,
  own: Record<string, string>,
): Promise<Record<string, string>> {
  const [HOME, TMPDIR] = [join(directory, 'home'), join(directory, 'tmp')];
  const PULUMI_HOME = join(HOME, '.pulumi');
  await Promise.all([mkdir(PULUMI_HOME, { recursive: true }), mkdir(TMPDIR)]);
  if (settings.pluginDir) await symlink(settings.pluginDir, join(PULUMI_HOME, 'plugins'));
  return {
    ...defaults(settings),
    ...passedEnv(settings),
    ...own,
    PATH: searchPath(settings),
    HOME,
    TMPDIR,
    PULUMI_HOME,
  };
}
