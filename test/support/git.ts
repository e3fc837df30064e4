import { execFileSync } from 'node:child_process';
import { mkdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** By path: a file's text, or a symbolic link's target. */
export type Files = Record<string, string | { link: string }>;

export type GitRepository = ReturnType<typeof gitRepository>;

export const GIT_ENV = { PATH: process.env.PATH, GIT_CONFIG_GLOBAL: '/dev/null', GIT_CONFIG_NOSYSTEM: '1' };
const AUTHOR = ['-c', 'user.name=test', '-c', 'user.email=test@example.com'];

export function writeFiles(directory: string, files: Files): void {
  for (const [name, content] of Object.entries(files)) {
    const path = join(directory, name);
    mkdirSync(dirname(path), { recursive: true });
    rmSync(path, { force: true });
    if (typeof content === 'string') writeFileSync(path, content);
    else symlinkSync(content.link, path);
  }
}

/** Makes `path` a repository whose branch `main` has one commit, `first`, of these files and any that are there. */
export function gitRepository(path: string, files: Files = {}, initFlags: string[] = []) {
  const git = (...args: string[]) =>
    execFileSync('git', [...AUTHOR, ...args], { cwd: path, env: GIT_ENV, encoding: 'utf8' }).trim();

  function commit(changes: Files = {}): string {
    writeFiles(path, changes);
    git('add', '.');
    git('commit', '--quiet', '--allow-empty', '--message', 'Change');
    return git('rev-parse', 'HEAD');
  }

  mkdirSync(path, { recursive: true });
  git('init', '--quiet', '--initial-branch', 'main', ...initFlags);
  return { path, git, commit, first: commit(files) };
}
