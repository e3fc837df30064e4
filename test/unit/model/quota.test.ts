import { expect, test } from 'vitest';
import { commonBytesOf, hasQuota, parseQuotaRules, quotaOf } from '../../../worker/model/quota.ts';

const east = { tenant: 'shop', name: 'east' };
const hub = { tenant: 'system', name: 'arn:aws:eks/hub' };

test('the narrowest rule wins for each resource, and the rest follows Redis', () => {
  const rules = parseQuotaRules(
    '*/*:keys=1,withheld=2;\r\n shop/*: keys=3 ;shop/east:withheld=4;*:keys=5;shop:bytes=1Gi;',
  );
  expect(quotaOf(east, rules, 'system', 1000)).toEqual({
    cluster: { bytes: 250, keys: 3, withheld: 4 },
    tenant: { bytes: 2 ** 30, keys: 5, withheld: 1e6 },
  });
  expect(quotaOf({ tenant: 'bank', name: 'east' }, rules, 'system', 1000)).toEqual({
    cluster: { bytes: 250, keys: 1, withheld: 2 },
    tenant: { bytes: 400, keys: 5, withheld: 1e6 },
  });
});

test('a tenant that can have no neighbour gets twice the bytes', () => {
  const bytesAmong = (...tenants: string[]) =>
    Object.values(quotaOf(east, new Map(), 'system', 1000, tenants)).map(({ bytes }) => bytes);
  expect(bytesAmong('shop', 'system')).toEqual([500, 800]);
  expect(bytesAmong('bank', 'shop')).toEqual([250, 400]);
});

test('only tenants with neighbours and no rule for their bytes are held to the common ones', () => {
  const common = (rules: string, ref = east, tenants?: string[]) =>
    commonBytesOf(ref, parseQuotaRules(rules), 'system', 1000, tenants);
  expect(common('bank:bytes=1;shop:keys=1;*/*:bytes=1')).toBe(800);
  expect([common('*:bytes=1'), common('shop:bytes=1'), common('', hub), common('', east, ['shop'])]).toEqual(
    Array(4).fill(undefined),
  );
});

test("the operator's own clusters have only the quota that names them", () => {
  expect(hasQuota(east, new Map(), 'system')).toBe(true);
  expect(hasQuota(hub, parseQuotaRules('*:keys=1;*/*:keys=1'), 'system')).toBe(false);
  const rules = parseQuotaRules('*/*:bytes=1;system/arn:aws:eks/hub:keys=7');
  expect(hasQuota(hub, rules, 'system')).toBe(true);
  expect(quotaOf(hub, rules, 'system', 1000).cluster).toMatchObject({
    keys: 7,
    bytes: Number.MAX_SAFE_INTEGER,
  });
});

test.for([
  ['bytes=1Gi', 'must be TENANT:FIGURES'],
  ['*/east:keys=1', 'must be TENANT:FIGURES'],
  ['shop:bytes=1GB', 'not "bytes=1GB"'],
  ['shop:objects=1', 'not "objects=1"'],
  ['shop:keys=0', 'above 0'],
  ['shop:bytes=99999999Ti', 'whole number'],
  ['shop:keys=1;shop:bytes=1', 'two rules for "shop"'],
])('refuses %s', ([text, message]) => expect(() => parseQuotaRules(text)).toThrow(message));
