import { parseCount, parseDelay, parseFlag, parseList, readSetting } from 'longshore';
import { expect, test } from 'vitest';
import { boolean } from '../../../worker/sdk/parsers.ts';

test('a function reads the first variable that is not blank', () => {
  expect(readSetting({ A: ' ', B: ' 3\n', C: '4' }, ['A', 'B', 'C'], parseCount)).toBe(3);
  expect(readSetting({ A: 'x, y z,x' }, ['A'], parseList)).toEqual(['x', 'y', 'z']);
  expect(readSetting({ A: '' }, ['A', 'B'], parseCount)).toBeUndefined();
});

test('an error names the variable, and leaves out the credentials of a URL', () => {
  expect(() => readSetting({ A: '25h' }, ['A'], parseDelay)).toThrow(
    'A must be above 0 and at most 24h, not "25h"',
  );
  expect(() => readSetting({ A: 'redis://:hunter2@cache' }, ['A'], parseFlag)).toThrow(
    'A must be true or false, not "redis://***@cache"',
  );
});

test("Longshore's own switches take Go's booleans, with white space around them", () => {
  expect([' TRUE\n', '1', 't', 'False', '0 '].map(boolean)).toEqual([true, true, true, false, false]);
  expect(() => boolean('yes')).toThrow('must be true or false, not "yes"');
});
