import { parseDuration } from 'longshore';
import { expect, test } from 'vitest';

test('durations are read as Go writes them', () => {
  const valid = {
    '0': 0,
    '0s': 0,
    '1h30m': 5_400_000,
    '.5s': 500,
    '1.s': 1000,
    '+2000µs': 2,
    ' 24h\r': 86_400_000,
  };
  expect(Object.keys(valid).map(parseDuration)).toEqual(Object.values(valid));
  for (const text of ['', '5', '1d', '-1s', '1h 30m', 's', '1e3s', '9999999h'])
    expect(parseDuration(text)).toBeUndefined();
});
