import { existsSync } from 'node:fs';
import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import { cacheDirectory, createInstallDirectory } from '../../infra/sandbox/programs.ts';

/**
 * A folder of the cache. If it is missing, `make` makes it at `path`, and may leave other files in `scratch`. It then
 * appears by one rename, so concurrent and interrupted runs need no lock.
 */
export async function cached(
  name: string,
  make: (path: string, scratch: string) => Promise<unknown>,
): Promise<string> {
  const home = join(cacheDirectory(), name);
  if (existsSync(home)) return home;
  const scratch = await createInstallDirectory();
  try {
    console.log(`Making ${home} (first run only)`);
    const path = join(scratch.path, name);
    await make(path, scratch.path);
    await rename(path, home).catch((error: unknown) => {
      // Another process may have been quicker.
      if (!existsSync(home)) throw error;
    });
  } finally {
    await scratch.remove();
  }
  return home;
}
