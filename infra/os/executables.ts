// Looks programs up as a shell does.

import { accessSync, constants, statSync } from 'node:fs';
import { delimiter, resolve } from 'node:path';

export function isExecutable(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return statSync(file).isFile();
  } catch {
    return false;
  }
}

/** Every executable of that name in a PATH-style list of directories, in order. */
export function executablesIn(searchPath: string | undefined, name: string): string[] {
  const directories = (searchPath ?? '').split(delimiter).filter(Boolean);
  return directories.map((directory) => resolve(directory, name)).filter(isExecutable);
}
