// Gets programs from the machine's Debian archive without root. Nothing is installed, so no package starts a service.
import { mkdir, readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { executablesIn } from '../../infra/os/executables.ts';
import { runToCompletion } from '../../infra/sandbox/process.ts';
import { cached } from './cached.ts';

/** apt reads the machine's sources and its list of installed packages, writes only to `directory`, and runs no hook. */
function aptConfig(directory: string): string {
  return `
    Dir::State::lists "${directory}/lists";
    Dir::Cache "${directory}";
    Dir::Cache::archives "${directory}/archives";
    Debug::NoLocking "true";
    Acquire::Languages "none";
    Acquire::Retries "3";
    #clear APT::Update;
  `;
}

/**
 * Resolves to a folder in the cache, laid out like `/`, with these packages and those of their dependencies that the
 * machine lacks.
 */
export function unpackDebianPackages(names: string[]): Promise<string> {
  return cached(`debian-${names.toSorted().join('_')}`, async (root, scratch) => {
    if (executablesIn(process.env.PATH, 'apt-get').length === 0)
      throw new Error(`Cannot fetch Debian's ${names.join(', ')}: this machine has no apt-get`);
    const at = (path: string): string => join(scratch, path);
    const run = (program: string, ...args: string[]): Promise<void> =>
      runToCompletion({ program, args, logFile: at('log'), env: process.env });
    const apt = (...args: string[]): Promise<void> =>
      run('apt-get', '--config-file', at('apt.conf'), '--quiet', '--yes', ...args);
    for (const folder of ['lists', 'archives']) await mkdir(at(`${folder}/partial`), { recursive: true });
    await writeFile(at('apt.conf'), aptConfig(scratch));
    // One source that fails, of some other vendor perhaps, leaves the lists of the rest usable.
    await apt('update').catch((error: Error) => console.warn(error.message));
    await apt('install', '--download-only', '--reinstall', '--no-install-recommends', ...names);

    const files = (await readdir(at('archives'))).filter((file) => file.endsWith('.deb'));
    // apt succeeds without an installed package whose version has left the archive.
    const absent = names.find((name) => !files.some((file) => file.startsWith(`${name}_`)));
    if (absent) throw new Error(`apt-get did not download ${absent}`);
    for (const file of files) await run('dpkg-deb', '--extract', at(`archives/${file}`), root);
  });
}
