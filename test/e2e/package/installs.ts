// The ways to install Longshore, with the real npm and the registry that it is set up for.
import { cpSync, existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { CHECKOUT, type Shell } from './shell.ts';
import type { Installation } from './uses.ts';

export interface Sources {
  tarball: string;
  git: string;
}

/** Commits the working tree to a new repository, which has no dependencies and no build, and packs that. */
export async function makeSources(shell: Shell, root: string): Promise<Sources> {
  const repository = join(root, 'repository');
  const listed = await shell.run(
    CHECKOUT,
    'git',
    'ls-files',
    '-z',
    '--cached',
    '--others',
    '--exclude-standard',
  );
  for (const file of listed.split('\0').filter((name) => name && existsSync(join(CHECKOUT, name))))
    cpSync(join(CHECKOUT, file), join(repository, file));
  const settings = ['user.name=check', 'user.email=check@example.com', 'commit.gpgsign=false'];
  const git = (...args: string[]) =>
    shell.run(repository, 'git', ...settings.flatMap((setting) => ['-c', setting]), ...args);
  await git('init');
  await git('add', '.');
  await git('commit', '--message=The working tree');
  const tarball = (await shell.run(repository, 'npm', 'pack', '--silent')).trim();
  return { tarball: join(repository, tarball), git: `git+${pathToFileURL(repository)}` };
}

export async function installLocally(shell: Shell, cwd: string, source: string): Promise<Installation> {
  mkdirSync(cwd, { recursive: true });
  writeFileSync(join(cwd, 'package.json'), '{ "private": true }');
  await shell.run(cwd, 'npm', 'install', source);
  const modules = join(cwd, 'node_modules');
  return { shell, cwd, program: join(modules, '.bin/longshore'), home: join(modules, 'longshore') };
}

export async function installGlobally(shell: Shell, cwd: string, source: string): Promise<Installation> {
  const prefix = join(cwd, 'prefix');
  mkdirSync(prefix, { recursive: true });
  const flags = source.startsWith('git+') ? ['--install-links'] : [];
  await shell.run(cwd, 'npm', 'install', '--global', '--prefix', prefix, ...flags, source);
  const home = join(prefix, 'lib/node_modules/longshore');
  return { shell, cwd, program: join(prefix, 'bin/longshore'), home };
}
