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
const JANITOR = 'read _ || { rm -rf "$1"; sleep 1; rm -rf "$1"; }';

/** Creates a directory with mode 0700 that disappears when this process ends, even by SIGKILL. */
export async function createScratchDirectory(prefix: string): Promise<ScratchDirectory> {
  const path = await mkdtemp(prefix);
  const janitor = spawn('/bin/sh', ['-c', JANITOR, 'sh', path], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
    env: { PATH: '/usr/bin:/bin' },
  });
  await once(janitor, 'spawn');
  const janitorExited = once(janitor, 'exit');

  async function keep(): Promise<void> {
    if (janitor.stdin.writable) janitor.stdin.end('\n');
    await janitorExited;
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
