import { mkdir, rename, symlink } from 'node:fs/promises';
import { homedir } from 'node:os';
import { basename, join, resolve } from 'node:path';
import { executablesIn, isExecutable } from '../os/executables.ts';
import { createScratchDirectory } from '../os/scratch-directory.ts';
import { runToCompletion, type StartOptions } from './process.ts';

/** A program and the pinned conda-forge package, as `name=version`, that holds it. */
export interface PinnedProgram {
  name: string;
  pin: string;
}

export function cacheDirectory(): string {
  const { LONGSHORE_CACHE, XDG_CACHE_HOME } = process.env;
  return resolve(LONGSHORE_CACHE || join(XDG_CACHE_HOME || join(homedir(), '.cache'), 'longshore'));
}

function packageLink(pin: string): string {
  return join(cacheDirectory(), pin.replace('=', '-'));
}

/** Where the program is once installed. Nothing is at this path before its installation is complete. */
export function cachedPath({ name, pin }: PinnedProgram): string {
  return join(packageLink(pin), 'bin', name);
}

export function findInstaller(): string | undefined {
  const { PATH, MAMBA_EXE, CONDA_EXE } = process.env;
  const onPath = ['micromamba', 'mamba', 'conda'].flatMap((name) => executablesIn(PATH, name));
  // Their shell set-up defines a function and one of these variables, and may leave PATH alone.
  return [...onPath, MAMBA_EXE, CONDA_EXE].find((file) => file && isExecutable(file));
}

/**
 * Installs into a new environment, then publishes it with one symbolic link per package. Conda environments
 * cannot be moved, and the atomic link makes concurrent and interrupted installs safe without a lock.
 */
export async function installIntoCache(
  installer: string,
  programs: PinnedProgram[],
  { onProgress, signal }: StartOptions,
): Promise<void> {
  const cache = cacheDirectory();
  const pins = [...new Set(programs.map(({ pin }) => pin))];
  onProgress?.(`Installing ${pins.join(', ')} from conda-forge into ${cache} (first run only)`);
  await mkdir(cache, { recursive: true });
  const install = await createScratchDirectory(join(cache, 'install-'));
  const prefix = join(install.path, 'env');
  let isNeeded = false;
  try {
    const args = ['create', '--yes', '--prefix', prefix, '--override-channels', '--channel', 'conda-forge'];
    const logFile = join(install.path, 'install.log');
    await runToCompletion(
      { program: installer, args: [...args, ...pins], logFile, env: process.env },
      signal,
    );

    const absent = programs.find(({ name }) => !isExecutable(join(prefix, 'bin', name)));
    if (absent) throw new Error(`${basename(installer)} installed ${absent.pin} without ${absent.name}`);

    for (const program of programs) {
      if (isExecutable(cachedPath(program))) continue;
      isNeeded = true;
      await install.keep();
      const link = join(install.path, 'link');
      await symlink(join(basename(install.path), 'env'), link);
      await rename(link, packageLink(program.pin));
    }
  } finally {
    if (!isNeeded) await install.remove();
  }
}
