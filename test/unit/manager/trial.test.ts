import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { expect, test, vi } from 'vitest';
import { evaluate, ScriptTimers } from '../../../worker/manager/deployed/evaluate.ts';

const TRIAL = fileURLToPath(new URL('../../../dist/worker/manager/deployed/trial.js', import.meta.url));
const scriptOf = (code: string, options = '') =>
  `${code}\nexports.default = { name: 'a', for: ConfigMap, reconcile() {}, ${options} };`;
const setup = { works: true, namespaces: undefined, fleet: false };

function verdictOn(code: string, options?: string): string | undefined {
  const script = scriptOf(`const { ConfigMap } = require('longshore'); ${code}`, options);
  const input = JSON.stringify({ script, filename: 'a', setup });
  const { output } = spawnSync(process.execPath, [TRIAL], {
    input,
    stdio: ['pipe', 'ignore', 'inherit', 'pipe'],
  });
  return JSON.parse(String(output[3])).error;
}

test.each([
  ['for (;;);', 'computes for over 1 s'],
  ['globalThis.process.exit(0);', 'it exits'],
  ['const all = []; for (;;) all.push(Buffer.alloc(2 ** 24, 1));', 'over 128 MiB'],
  ['setTimeout(() => { throw new Error("late"); }, 50);', 'throws as it loads: late'],
  ['Promise.reject(new Error("stray"));', 'throws as it loads: stray'],
  ['require("left-pad");', 'left-pad, which is not in the bundle'],
])('a trial refuses %s', (code, error) => expect(verdictOn(code)).toContain(error));

test('a trial refuses a dedicated controller, and passes a script that keeps a timer', () => {
  expect(verdictOn('', 'dedicated: true')).toContain('is dedicated');
  expect(verdictOn('setInterval(() => {}, 10);')).toBeUndefined();
});

test("a script's timers cannot end the process, and stop with it", async () => {
  const errors: string[] = [];
  const timers = new ScriptTimers((error) => errors.push((error as Error).message));
  const code = `const { ConfigMap } = require('longshore'); require('node:timers').setInterval(() => process.exit(1), 1);`;
  const imports = new Map([['longshore', await import('longshore')]]);
  await evaluate({ script: scriptOf(code), filename: 'a', setup }, imports, timers);
  await vi.waitFor(() => expect(errors).toContain('a deployed function may not call process.exit'));
  timers.stop();
  errors.length = 0;
  await new Promise((resolve) => setTimeout(resolve, 20));
  expect(errors).toEqual([]);
});
