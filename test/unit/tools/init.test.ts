import { expect, it } from 'vitest';
import { packageName } from '../../../worker/tools/init/init.ts';

it.each([
  ['.Café_Ops 2', 'cafe-ops-2'],
  ['日本語', 'operator'],
  ['longshore', 'longshore-operator'],
  ['http', 'http-operator'],
])('makes a package name of %j', (directory, name) => {
  expect(packageName(directory)).toBe(name);
});

it("keeps a package name within npm's limit", () => {
  expect(packageName('x'.repeat(255)).length).toBeLessThanOrEqual(214);
});
