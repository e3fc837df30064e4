// Temporary directories that are removed however this process ends. A small shell waits on a pipe from this process,
// and removes the directory if the pipe closes without a line.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';

export interface ScratchDirectory {
  path: string;
  /** Lets the directory outlive this process. */
  keep(): Promise<void>;
  remove(): Promise<void>;
}

// End of input without a line means that the owner died. Its programs may write, or make it anew, for a moment longer.
const CLEANER = 'read _ || { rm -rf "$1"; sleep 1; rm -rf "$1"; }';

/** Creates a directory with mode 0700 that disappears when this process ends, even by SIGKILL. */
export async function createScratchDirectory(prefix: string): Promise<ScratchDirectory> {
  const path = await mkdtemp(prefix);
  const cleaner = spawn('/bin/sh', ['-c', CLEANER, 'sh', path], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
    env: { PATH: '/usr/bin:/bin' },
  });
  await once(cleaner, 'spawn');
  const cleanerExited = once(cleaner, 'exit');

  async function keep(): Promise<void> {
    if (cleaner.stdin.writable) cleaner.stdin.end('\n');
    await cleanerExited;
  }

  return {
    path,
    keep,
    async remove() {
      await rm(path, { recursive: true, force: true, maxRetries: 3 });
      await keep();
    },
  };
}
