// Addresses are only classified here. Nothing is looked up or dialled.
import { describe, expect, test } from 'vitest';
import { AllowList } from '../../../../infra/net/allow-list.ts';

const allowsIp = (list: AllowList, address: string, port = 443) => list.allows(address, port, address);

describe('by default', () => {
  test.each([
    '127.0.0.1',
    '127.9.9.9',
    '0.0.0.0',
    '169.254.169.254',
    '100.100.100.200',
    '168.63.129.16',
    '192.0.0.192',
    '224.0.0.1',
    '255.255.255.255',
    '::',
    '::1',
    '::7f00:1',
    '::ffff:127.0.0.1',
    '::ffff:a9fe:a9fe',
    '64:ff9b::a9fe:a9fe',
    '2002:7f00:1::',
    'fe80::1',
    'fd00:ec2::254',
    'fd20:ce::254',
  ])('%s is refused, also behind a name and inside a wide network', (address) => {
    expect(allowsIp(new AllowList(), address)).toBe(false);
    const wide = new AllowList(['*', 'api.example.com', '0.0.0.0/0', '::/0', '100.64.0.0/10', 'fc00::/7']);
    expect(wide.allows('api.example.com', 443, address)).toBe(false);
  });

  test.each(['10.0.0.1', '192.168.1.1', '100.64.0.1', '34.1.2.3', '2600:1f18::1', 'fd12::1'])(
    '%s is allowed',
    (address) => expect(allowsIp(new AllowList(), address)).toBe(true),
  );
});

test.each([
  ['api.example.com', 'API.example.com.', 443, '10.0.0.1', true],
  ['api.example.com', 'x.api.example.com', 443, '10.0.0.1', false],
  ['*.example.com', 'a.b.example.com', 443, '10.0.0.1', true],
  ['*.example.com', 'example.com', 443, '10.0.0.1', false],
  ['*.example.com', 'badexample.com', 443, '10.0.0.1', false],
  ['*.example.com:6443', 'a.example.com', 443, '10.0.0.1', false],
  ['10.1.0.0/16:6443-6445', 'any.test', 6445, '10.1.2.3', true],
  ['10.1.0.0/16:6443-6445', 'any.test', 6446, '10.1.2.3', false],
  ['10.1.0.0/16', 'any.test', 443, '10.2.0.1', false],
  ['10.1.0.0/16', 'any.test', 443, '::ffff:10.1.0.1', true],
  ['127.0.0.1', '127.0.0.1', 443, '127.0.0.1', true],
  ['127.0.0.1', '127.0.0.2', 443, '127.0.0.2', false],
  ['localhost', 'localhost', 443, '127.0.0.1', true],
  ['localhost', 'localhost', 443, '169.254.0.1', false],
  ['::1', '::1', 443, '::1', true],
  ['[fd12::/16]:443', 'fd12::1', 443, 'fd12::1', true],
])('%s: %s port %i at %s is %s', (rule, host, port, address, verdict) => {
  expect(new AllowList([rule]).allows(host, port, address)).toBe(verdict);
});

test('of the addresses of a name, only the allowed ones are given out', async () => {
  const list = new AllowList();
  expect(await list.resolve('a.test', 443, ['127.0.0.1', '10.0.0.1'])).toEqual(['10.0.0.1']);
  await expect(list.resolve('a.test', 443, ['127.0.0.1'])).rejects.toThrow('resolves to no address');
});

test.each([
  'https://me:hunter2@a.test',
  'a*.test',
  '10.0.0.0/33',
  '10.0.0',
  '10.*',
  'a.test:0',
  'a.test:9-1',
  '',
])('the entry %j is refused', (entry) =>
  expect(() => new AllowList([entry])).toThrow(/^has the invalid entry (?!.*hunter2)/),
);
