import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { guardedAgent, type GuardedAgentOptions, guardedProxy } from 'longshore';
import { expect, onTestFinished, test, vi } from 'vitest';
import { listen } from '../../../support/kube-harness.ts';
import { selfSigned } from '../../../support/self-signed.ts';

async function get(url: string, options: Omit<GuardedAgentOptions, 'secure'>) {
  const secure = url.startsWith('https:');
  const agent = await guardedAgent({ ...options, secure, title: 'THE_LIST' });
  const request = (secure ? https : http).get(url, { agent });
  return once(request, 'response')
    .then(([response]) => text(response), String)
    .finally(() => agent.destroy());
}

test('only a listed address and port is reached, by name too', async () => {
  const port = await listen(http.createServer((_request, response) => response.end('hello')));
  const allow = [`127.0.0.1:${port}`];
  expect(await get(`http://127.0.0.1:${port}/`, { allow })).toBe('hello');
  expect(await get(`http://localhost:${port}/`, { allow })).toBe('hello');
  expect(await get(`http://127.0.0.2:${port}/`, { allow })).toContain('is not allowed by THE_LIST');
  expect(await get(`http://127.0.0.1:${port}/`, {})).toContain('is not allowed by THE_LIST');
  expect(await get(`http://localhost:${port}/`, {})).toContain('resolves to no address that is allowed');
  await expect(get(`http://127.0.0.1:${port}/`, { allow: ['a b'] })).rejects.toThrow(
    'THE_LIST has the invalid entry',
  );
});

test('certificates are checked, and a proxy leads only where the list allows', async () => {
  const pair = selfSigned('server');
  const port = await listen(https.createServer(pair, (_request, response) => response.end('hello')));
  const tunnels: string[] = [];
  const tunnel = http.createServer().on('connect', (request, socket) => {
    tunnels.push(request.url!);
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    socket
      .on('error', () => {})
      .pipe(connect(port, '127.0.0.1').on('error', () => {}))
      .pipe(socket);
  });
  const proxy = `http://127.0.0.1:${await listen(tunnel)}`;
  const [url, allow] = [`https://127.0.0.1:${port}/`, [`127.0.0.1:${port}`]];
  expect(await get(url, { allow })).toMatch(/certificate/);
  expect(await get(url, { allow, insecure: true })).toBe('hello');
  expect(await get(url, { allow, ca: pair.cert, proxy })).toBe('hello');
  expect(await get(`https://127.0.0.2:${port}/`, { allow, proxy })).toContain('is not allowed by THE_LIST');
  expect(tunnels).toEqual([`127.0.0.1:${port}`]);
});

test("a program's proxy goes on through the worker's own", async () => {
  const tunnels: string[] = [];
  const workers = http.createServer().on('connect', (request, socket) => {
    tunnels.push(request.url!);
    socket.end('HTTP/1.1 403 Forbidden\r\n\r\n');
  });
  const port = await listen(workers);
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv('HTTPS_PROXY', `http://127.0.0.1:${port}`);
  for (const name of ['NO_PROXY', 'no_proxy']) vi.stubEnv(name, '');
  // With its final dot, the name is not exempt from proxies.
  const path = `localhost.:${port}`;
  const proxy = await guardedProxy({ allow: [path] });
  onTestFinished(proxy.close);
  const [, socket] = await once(http.request(proxy.url, { method: 'CONNECT', path }).end(), 'connect');
  socket.destroy();
  expect(proxy.problem).toContain('the proxy answered 403');
  expect(tunnels).toEqual([path]);
});
