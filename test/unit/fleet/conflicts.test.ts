import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { overlaps, resolveConflicts, sinceToRecord } from '../../../worker/fleet/conflicts.ts';

const server = { address: 'one', authority: 'ca' };

function spec(key: string, age: number, namespaces?: string[], at: object = server): any {
  const [tenant, name] = key.split('/');
  const createdAt = String(99 - age);
  return {
    key,
    ref: { tenant, name },
    source: 'longshore',
    createdAt,
    options: { namespaces },
    access: at,
  };
}

const verified = (since: number | undefined, namespaces?: string[], at = {}) => ({
  since,
  claim: { ...server, ...at, namespaces },
});
const resolutionsOf = (specs: any[], claims: any = {}, limit = 9) =>
  resolveConflicts(specs, new Map<string, any>(Object.entries(claims)), limit);
const admitted = (specs: any[], claims?: any, limit?: number) =>
  resolutionsOf(specs, claims, limit).flatMap(({ isAdmitted, spec: { key } }) => (isAdmitted ? [key] : []));

describe('conflicts', () => {
  test('whatever the order of arrival, the same are admitted, and no two of them overlap', () => {
    const word = fc.constantFrom('a', 'b', 'c');
    const shape = fc.record({
      age: fc.nat(3),
      namespaces: fc.option(fc.uniqueArray(word, { minLength: 1 }), { nil: undefined }),
      at: fc.record({ address: word, authority: word, uid: fc.option(word, { nil: undefined }) }),
      since: fc.option(fc.nat(3), { nil: undefined }),
    });
    const property = fc.property(fc.array(shape, { maxLength: 8 }), (shapes) => {
      const specs = shapes.map(({ age, namespaces, at }, i) => spec(`t/${i}`, age, namespaces, at));
      const claims = Object.fromEntries(
        shapes.map((s, i) => [`t/${i}`, verified(s.since, s.namespaces, s.at)]),
      );
      expect(admitted(specs.toReversed(), claims)).toEqual(admitted(specs, claims));
      const held = resolutionsOf(specs, claims).flatMap(({ isAdmitted, claim }) =>
        isAdmitted ? [claim!] : [],
      );
      expect(held.filter((a) => held.some((b) => a !== b && overlaps(a, b)))).toEqual([]);
    });
    fc.assert(property, { seed: 6, numRuns: 200 });
  });

  test('an older Secret that is widened loses to the holder, whom the message does not name', () => {
    const claims = { 'old/x': verified(1, ['a']), 'new/secret-name': verified(2, ['b']) };
    const [holder, loser] = resolutionsOf(
      [spec('old/x', 9, ['a', 'b']), spec('new/secret-name', 1, ['b'])],
      claims,
    );
    expect([holder!.isAdmitted, loser!.isAdmitted]).toEqual([true, false]);
    expect(loser!.problem).toMatch(/^this cluster is registered already, with overlapping namespaces\./);
  });

  test('a holder that is edited stays ahead of one that waits', () => {
    const claims = { 'a/x': verified(5, ['a']), 'b/x': verified(undefined, ['a']) };
    expect(admitted([spec('a/x', 1, ['a', 'b']), spec('b/x', 9, ['a'])], claims)).toEqual(['a/x']);
  });

  test('a claim that waits gets no date until it is free', () => {
    const waiting = verified(undefined, ['a', 'b']);
    expect(sinceToRecord(waiting.claim, waiting, [waiting, verified(1, ['a'])], 7)).toBeUndefined();
    expect(sinceToRecord(waiting.claim, waiting, [waiting, verified(1, ['c'])], 7)).toBe(7);
  });

  test('an older Secret that moves to a cluster does not take its cluster-scoped objects', () => {
    const claims = {
      'old/x': verified(1, ['a'], { address: 'two', authority: 'other' }),
      'new/x': verified(2, ['b']),
    };
    const resolutions = resolutionsOf([spec('old/x', 9, ['a']), spec('new/x', 1, ['b'])], claims);
    expect(resolutions.map((each) => [each.spec.key, each.isFirst])).toEqual([
      ['new/x', true],
      ['old/x', false],
    ]);
  });

  test.for(['one', 'two'])(
    'clusters that share a CA are told apart by their uids, also at the address %s',
    (address) => {
      const specs = [spec('t/a', 2), spec('t/b', 1, undefined, { ...server, address })];
      expect(resolutionsOf(specs)[1]!.problem).toMatch(/already as a.*kube-system/);
      const claims = {
        't/a': verified(1, undefined, { uid: '1' }),
        't/b': verified(2, undefined, { address, uid: '2' }),
      };
      expect(admitted(specs, claims)).toEqual(['t/a', 't/b']);
    },
  );

  test('a broken Secret keeps its claim', () => {
    const specs = [{ ...spec('a/x', 1), access: undefined }, spec('b/x', 2)];
    expect(admitted(specs, { 'a/x': verified(1) })).toEqual([]);
  });
});

test("a tenant's oldest registrations fill its limit", () => {
  const specs = [spec('a/new', 1, ['a']), spec('a/old', 2, ['b']), spec('b/x', 0, ['c'])];
  expect(admitted(specs, {}, 1)).toEqual(['a/old', 'b/x']);
});
