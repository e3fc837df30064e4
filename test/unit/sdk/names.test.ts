import fc from 'fast-check';
import { matchesGlob } from 'longshore';
import { expect, test } from 'vitest';

test('a name pattern agrees with the regular expression that it stands for', () => {
  const text = (...units: string[]) => fc.string({ unit: fc.constantFrom(...units), maxLength: 7 });
  const agrees = fc.property(text('a', 'b', '*', '?'), text('a', 'b', '*'), (pattern, name) => {
    const expression = new RegExp(`^${pattern.replaceAll('*', '.*').replaceAll('?', '.')}$`);
    expect(matchesGlob(pattern, name)).toBe(expression.test(name));
  });
  fc.assert(agrees, { seed: 1, numRuns: 2000 });
  expect(matchesGlob(`${'*a'.repeat(40)}b`, 'a'.repeat(63))).toBe(false);
});
