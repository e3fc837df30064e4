import { lstat, readdir, rm, utimes } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createScratchDirectory } from '../../infra/os/scratch-directory.ts';

const PREFIX = 'longshore-run-';
const TOUCH_MS = 60_000;
const ABANDONED_MS = 10 * TOUCH_MS;

export interface TempDir {
  path: string;
  remove(): Promise<void>;
}

let sweptAt = -Infinity;

/** When a whole container is killed, nothing is left to clean up, and its volume may outlive it. */
async function removeAbandoned(): Promise<void> {
  const names = (await readdir(tmpdir())).filter((name) => name.startsWith(PREFIX));
  await Promise.allSettled(
    names.map(async (name) => {
      const path = join(tmpdir(), name);
      const { uid, mtimeMs } = await lstat(path);
      if (uid === process.getuid?.() && Date.now() - mtimeMs > ABANDONED_MS)
        await rm(path, { recursive: true });
    }),
  );
}

export async function createTempDir(): Promise<TempDir> {
  if (performance.now() - sweptAt > TOUCH_MS) {
    sweptAt = performance.now();
    await removeAbandoned().catch(() => {});
  }
  const directory = await createScratchDirectory(join(tmpdir(), PREFIX));
  const touch = (): void => void utimes(directory.path, new Date(), new Date()).catch(() => {});
  const timer = setInterval(touch, TOUCH_MS);
  return {
    path: directory.path,
    async remove() {
      clearInterval(timer);
      await directory.remove().finally(() => directory.keep());
    },
  };
}
