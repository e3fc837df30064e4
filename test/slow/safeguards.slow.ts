import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { expect, test } from 'vitest';
import { chaos, TIMEOUT_MS } from '../chaos/command.ts';

// `--break lock` removes the fence too, and leads to the same finding.
test.for([
  ['fence', /^FAIL overlap: run \S+ began a write/m],
  ['sync', /^FAIL deletion: delete configmaps\//m],
] as const)('without the %s check, the checker fails', { timeout: TIMEOUT_MS }, async ([what, finding]) => {
  const flags = `--seed 1 --break ${what}`;
  const { code, output } = await chaos(flags);
  expect(output).toMatch(finding);
  expect(output).toContain(`Repeat: npm run chaos -- ${flags}`);
  expect(code).toBe(1);
  const logs = /^Logs: (.+)/m.exec(output)![1]!;
  expect(existsSync(`${logs}/logs/hub.audit.log`)).toBe(true);
  await rm(logs, { recursive: true });
});
