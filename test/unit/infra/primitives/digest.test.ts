// Digests name things that running installations have stored. If one changes, an upgrade loses those things.
import { expect, test } from 'vitest';
import { digest, hexDigest } from '../../../../infra/primitives/digest.ts';

test.each<[unknown, string]>([
  ['', 'Eq4yyx7ALQHto1gb'],
  [null, 'dCNOmK_nSY-12vHz'],
  [{ a: 1, b: [true, 'é😀'] }, 'WAdlXCpVXnWNFB3F'],
  [{ b: [true, 'é😀'], a: 1 }, 'TY730AnspvqgeHw4'],
  [{ size: 9007199254740993n, absent: undefined }, 'KdBkmQJ9642Napjk'],
])('digest of %o', (value, expected) => {
  expect(digest(value)).toBe(expected);
});

test.each<[unknown[], string]>([
  [[], '4f53cda18c2baa0c0354bb5f9a3ecbe5'],
  [['shop/east'], '0a9ca470385569434646b395c02a7efc'],
  [['shop', 'east'], '592c4276f827c761c90f3d165dcf385b'],
  [[undefined, { rate: Infinity, name: 'é😀' }], 'a353ef98fc9f155f955a90c3966f9849'],
])('hexDigest of %o', (parts, expected) => {
  expect(hexDigest(...parts)).toBe(expected);
});
