import { execFile } from 'node:child_process';
import { symlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { findPrograms, MissingProgramError } from '../../infra/sandbox/programs.ts';
import { cached } from './cached.ts';

const LIBRARY = 'pulumi==3.125.0';

/** One directory with the CLI, the official Python host, and a Python that has Pulumi's library. */
export async function pulumiPrograms(onProgress?: (line: string) => void): Promise<string> {
  const home = await cached(`venv-${LIBRARY.replace('==', '-')}`, async (venv) => {
    const programs = await findPrograms(['pulumi', 'pulumi-language-python', 'python3.11'], onProgress);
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
  });
  return join(home, 'bin');
}
