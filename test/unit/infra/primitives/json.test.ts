import { isDeepStrictEqual } from 'node:util';
import fc from 'fast-check';
import { expect, it } from 'vitest';
import { asSent, decodeJson, encodeJson, isSameJson } from '../../../../infra/primitives/json.ts';

it.each([
  ['1234567890123456789', 1234567890123456789n],
  ['{"a": [ -9223372036854775808,9007199254740993]}', { a: [-9223372036854775808n, 9007199254740993n] }],
  ['[9007199254740992,1000000000000000000,1e21]', [9007199254740992, 1e18, 1e21]],
  ['[0.12345678901234566,1234567890123456789e2]', [0.12345678901234566, 1.2345678901234568e20]],
  ['["\\",1234567890123456789",1234567890123456789]', ['",1234567890123456789', 1234567890123456789n]],
])('decodes %s', (text, value) => {
  expect(decodeJson(text)).toEqual(value);
});

it('keeps a long integer under the name __proto__', () => {
  const text = '{"__proto__":1234567890123456789}';
  expect(encodeJson(decodeJson(text))).toBe(text);
});

it('agrees with JSON.stringify on whatever stands beside a long integer', () => {
  const values = fc.oneof(fc.jsonValue(), fc.anything({ withDate: true, withSparseArray: true }));
  fc.assert(
    fc.property(values, fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n), (value, integer) => {
      const text = `${JSON.stringify([value]).slice(0, -1)},${integer}]`;
      expect(encodeJson([value, integer])).toBe(text);
      expect(encodeJson(decodeJson(text))).toBe(text);
    }),
    { seed: 1, numRuns: 500 },
  );
});

const key = fc.constantFrom('a', 'b', 'length', 'toJSON', '__proto__');

it('copies any value as its text would decode', () => {
  const sorts = {
    withBigInt: true,
    withDate: true,
    withMap: true,
    withNullPrototype: true,
    withSparseArray: true,
    withTypedArray: true,
  };
  const odd = [() => 1, Symbol('odd'), -0, NaN, { toJSON: () => undefined }];
  const value = fc.oneof(fc.anything({ key, ...sorts }), fc.constantFrom<unknown>(...odd));
  fc.assert(
    fc.property(fc.array(value), fc.dictionary(key, value), (list, fields) => {
      const given = [list, { fields }];
      expect(isDeepStrictEqual(asSent(given), decodeJson(encodeJson(given)))).toBe(true);
    }),
    { seed: 1, numRuns: 500 },
  );
});

it('compares decoded values as Node does', () => {
  const values = [fc.constantFrom<unknown>(null, 0, '')];
  const decoded = fc.anything({ key, values, maxDepth: 2, maxKeys: 2 }).map(asSent);
  fc.assert(
    fc.property(decoded, decoded, (a, b) => {
      expect([isSameJson(a, b), isSameJson(a, asSent(a))]).toEqual([isDeepStrictEqual(a, b), true]);
    }),
    { seed: 1, numRuns: 2000 },
  );
});

it('takes the deepest nesting and the longest text that the API server does', () => {
  const escapes = '\\"'.repeat(1_500_000);
  const text = `${'[{"a":'.repeat(5000)}["${escapes}",1234567890123456789]${'}]'.repeat(5000)}`;
  expect(encodeJson(asSent(decodeJson(text))) === text).toBe(true);
});

it('refuses a value that contains itself', () => {
  const list: unknown[] = [1n];
  list.push({ list });
  expect(() => encodeJson(list)).toThrow('contains itself');
  expect(() => asSent(list)).toThrow('contains itself');
});
