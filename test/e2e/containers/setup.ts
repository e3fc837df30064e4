// Runs before the tests in containers, and builds their images.
import { spawnSync } from 'node:child_process';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import type { TestProject } from 'vitest/node';
import { executablesIn } from '../../../infra/os/executables.ts';
import { createScratchDirectory } from '../../../infra/os/scratch-directory.ts';
import { buildImages, type Images, imagesIn, RELEASED } from './images.ts';
import { fetchPrograms, type Programs } from './programs.ts';

declare module 'vitest' {
  interface ProvidedContext {
    programs: Programs;
    images: Images;
  }
}

/** The first thing that they need and this machine lacks. */
function lacking(): string | undefined {
  const fails = (program: string, ...args: string[]) => spawnSync(program, args).status !== 0;
  if (process.platform !== 'linux' || process.arch !== 'x64') return 'Linux on x86-64';
  if (process.getuid!() !== 0) return 'root';
  if (fails('unshare', '--net', '--mount', '--pid', '--cgroup', '--fork', 'true'))
    return 'the right to make namespaces';
  if (fails('git', 'cat-file', '-e', RELEASED)) return `a checkout whose history has the commit ${RELEASED}`;
  return ['apt-get', 'micromamba'].find((name) => executablesIn(process.env.PATH, name).length === 0);
}

/** Ends the process on a machine that cannot run containers. */
export function exitUnlessPossible(): void {
  const need = lacking();
  if (!need) return;
  console.log(`Skipped${process.env.CI ? ', which fails in CI' : ''}: the tests in containers need ${need}`);
  process.exit(process.env.CI ? 1 : 0);
}

/** Fetches the programs and builds the images. */
export async function prepare() {
  exitUnlessPossible();
  const programs = await fetchPrograms();
  const scratch = await createScratchDirectory(join(tmpdir(), 'longshore-images-'));
  const images = imagesIn(resolve(process.env.IMAGES_DIRECTORY ?? scratch.path, 'longshore-images'));
  await buildImages(programs, images);
  return { programs, images, remove: () => scratch.remove() };
}

export async function setup(project: TestProject) {
  const { programs, images, remove } = await prepare();
  project.provide('programs', programs);
  project.provide('images', images);
  return remove;
}
