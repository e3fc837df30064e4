// The rules for names and IPv6, which `like-kubectl.test.ts` cannot try without leaving loopback. Nothing is dialled.
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { inClusterConfig } from '../../../../infra/kube/connect.ts';
import { proxyOf } from '../../../../infra/net/proxy.ts';

beforeEach(() => {
  vi.stubEnv('HTTPS_PROXY', 'proxy.test:3128');
  vi.stubEnv('NO_PROXY', '');
  vi.stubEnv('no_proxy', '');
});
afterEach(() => void vi.unstubAllEnvs());

test.each([
  ['corp.test', ['corp.test', 'a.b.corp.test:6443'], ['mycorp.test', 'corp.test.other']],
  ['.corp.test', ['a.corp.test'], ['corp.test']],
  ['*.corp.test', ['a.corp.test'], ['corp.test']],
  [' x , Corp.Test:443 ', ['corp.test', 'a.corp.test'], ['corp.test:6443']],
  ['bücher.test', ['xn--bcher-kva.test'], []],
  ['a.test b.test,a*.test,https://c.test', [], ['a.test', 'b.test', 'ab.test', 'c.test']],
  ['10.0.0.0/8,192.0.2.*', ['10.96.0.1'], ['11.0.0.1', '192.0.2.1', '10.test']],
  [
    'fd00::/8,2001:db8:0::1,[2001:db8::2]:6443',
    ['[fd00::1]', '[2001:db8::1]', '[2001:db8::2]:6443'],
    ['[2001:db8::2]'],
  ],
  ['', ['[::1]', '127.1.2.3', 'localhost'], ['a.localhost']],
])('NO_PROXY=%s', (list, direct, proxied) => {
  vi.stubEnv('NO_PROXY', list);
  expect([...direct, ...proxied].filter((host) => !proxyOf({ server: `https://${host}` }))).toEqual(direct);
});

test("a pod's own API server is never proxied", () => {
  const config = inClusterConfig({ KUBERNETES_SERVICE_HOST: '10.96.0.1' })!;
  expect([proxyOf(config), proxyOf({ server: config.server })?.url.host]).toEqual([
    undefined,
    'proxy.test:3128',
  ]);
});

test('a variable that is no URL is named, and not quoted', () => {
  vi.stubEnv('HTTPS_PROXY', 'http://me:hunter#2@proxy.test');
  expect(() => proxyOf({ server: 'https://corp.test' })).toThrow(
    /^Cannot reach https:\/\/corp.test: HTTPS_PROXY must be an http:\/\/, https:\/\/ or socks5:\/\/ URL$/,
  );
});
