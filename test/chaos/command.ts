import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { onTestFinished } from 'vitest';

const MAIN = fileURLToPath(new URL('main.ts', import.meta.url));
/** For a machine many times slower than a quiet one. */
export const TIMEOUT_MS = 600_000;

/** Runs `npm run chaos` within a test. */
export async function chaos(flags: string) {
  const child = spawn(process.execPath, ['--import', 'tsx', MAIN, ...flags.split(' ')]);
  onTestFinished(() => void child.kill());
  const [stdout, stderr, [code]] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, 'exit'),
  ]);
  return { code, output: stdout + stderr };
}
