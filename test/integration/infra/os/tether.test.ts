// What a tethered program can observe when the process that started it dies.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect, test } from 'vitest';
import { tethered } from '../../../../infra/os/tether.ts';

// Pulumi would take the death of its provider for a failed step, and forget that the step was cut off.
test('a program is killed before its children in other process groups, so it cannot react to their end', async () => {
  const script = 'set -m; for _ in {1..50}; do sleep 600 & done; echo ready; wait -n; echo saw a child end';
  const child = spawn(...tethered(['bash', '-c', script]), { detached: true });
  let output = '';
  child.stdout.on('data', (chunk) => (output += chunk));
  await once(child.stdout, 'data');

  child.stdin.end();
  // The children hold the output open, so this also waits for all of them.
  const [, signal] = await once(child, 'close');
  expect([output, signal]).toEqual(['ready\n', 'SIGKILL']);
});
