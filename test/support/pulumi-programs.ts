import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { mkdir, rename, symlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { createScratchDirectory } from '../../infra/os/scratch-directory.ts';
import { cacheDirectory, findPrograms, MissingProgramError } from '../../infra/sandbox/programs.ts';

const LIBRARY = 'pulumi==3.125.0';

/** One directory with the CLI, the official Python host, and a Python that has Pulumi's library. */
export async function pulumiPrograms(onProgress?: (line: string) => void): Promise<string> {
  const home = join(cacheDirectory(), `venv-${LIBRARY.replace('==', '-')}`);
  if (existsSync(home)) return join(home, 'bin');

  const programs = await findPrograms(['pulumi', 'pulumi-language-python', 'python3.11'], onProgress);
  onProgress?.(`Installing ${LIBRARY} from PyPI into ${home} (first run only)`);
  await mkdir(dirname(home), { recursive: true });
  const scratch = await createScratchDirectory(`${home}-`);
  try {
    const venv = join(scratch.path, 'venv');
    const run = promisify(execFile);
    await run(programs['python3.11'], ['-m', 'venv', venv]);
    await run(join(venv, 'bin/python'), ['-m', 'pip', 'install', '--quiet', LIBRARY]).catch(
      (cause: Error) => {
        throw new MissingProgramError(`Cannot install ${LIBRARY}: ${cause.message}`, { cause });
      },
    );
    await symlink(programs.pulumi, join(venv, 'bin/pulumi'));
    for (const name of ['pulumi-language-python', 'pulumi-resource-pulumi-python']) {
      await symlink(join(dirname(programs['pulumi-language-python']), name), join(venv, 'bin', name));
    }
    await rename(venv, home).catch((error) => {
      // Another process may have been quicker.
      if (!existsSync(home)) throw error;
    });
  } finally {
    await scratch.remove();
  }
  return join(home, 'bin');
}
