/** Arbitraries that damage a valid input. FUZZ_RUNS and FUZZ_SEED make a longer search of the tests that use them. */
import fc from 'fast-check';

export const SEARCH = {
  seed: Number(process.env.FUZZ_SEED ?? 14),
  numRuns: Number(process.env.FUZZ_RUNS ?? 150),
};

const key = fc.constantFrom(
  'a',
  '',
  'a/b',
  '~1',
  '0',
  '-',
  '__proto__',
  'constructor',
  'toString',
  'toJSON',
  'length',
);

/** JSON as a cluster can hold it, with keys and numbers that JavaScript treats specially. */
export const { value: awkwardJson } = fc.letrec<{ value: unknown }>((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.constantFrom(
      null,
      true,
      0,
      1.5,
      1e21,
      1234567890123456789n,
      -(2n ** 63n) + 1n,
      '',
      '\\"',
      ':12345678901234567',
    ),
    fc.string({ unit: 'binary', maxLength: 4 }),
    fc.array(tie('value'), { maxLength: 3 }),
    fc.array(fc.tuple(key, tie('value')), { maxLength: 3 }).map(Object.fromEntries),
  ),
}));

function pathsIn(value: any): string[][] {
  if (typeof value !== 'object' || value === null) return [[]];
  return [[], ...Object.keys(value).flatMap((name) => pathsIn(value[name]).map((path) => [name, ...path]))];
}

function replaced(value: any, [name, ...rest]: string[], by: unknown): unknown {
  if (name === undefined) return by;
  if (typeof value !== 'object' || value === null) return value;
  return Object.assign(Array.isArray(value) ? [...value] : { ...value }, {
    [name]: replaced(value[name], rest, by),
  });
}

/** The value with up to two of its parts removed or replaced. */
export function damagedValue(
  value: unknown,
  parts: fc.Arbitrary<unknown> = awkwardJson,
): fc.Arbitrary<unknown> {
  const edit = fc.tuple(fc.constantFrom(...pathsIn(value).slice(1)), fc.option(parts, { nil: undefined }));
  return fc
    .array(edit, { maxLength: 2 })
    .map((edits) => edits.reduce((all, [path, by]) => replaced(all, path, by), value));
}

/** The text with up to three stretches replaced by `words`. */
export function damagedText(text: string, words: string[]): fc.Arbitrary<string> {
  const edit = fc.tuple(fc.noBias(fc.nat(text.length)), fc.nat(4), fc.constantFrom('', ...words));
  return fc
    .array(edit, { minLength: 1, maxLength: 3 })
    .map((edits) =>
      edits.reduce((all, [at, length, word]) => all.slice(0, at) + word + all.slice(at + length), text),
    );
}
