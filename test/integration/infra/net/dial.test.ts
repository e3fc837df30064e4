import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { AllowList } from '../../../../infra/net/allow-list.ts';
import { createDial } from '../../../../infra/net/dial.ts';

/** It accepts connections, and never answers a handshake. */
async function silentServer() {
  const sockets: Socket[] = [];
  const server = createServer((socket) => sockets.push(socket.on('error', () => {})));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return { url: `https://127.0.0.1:${(server.address() as AddressInfo).port}`, sockets };
}

test('all clients of one server have eight handshakes under way, and hold up no other server’s', async () => {
  const [slow, other] = [await silentServer(), await silentServer()];
  const closed = new AbortController();
  const dial = (server: string) => createDial({ server }, {}, 60_000, closed.signal)([]);
  const dials = Promise.allSettled([...Array.from({ length: 30 }, () => dial(slow.url)), dial(other.url)]);
  await expect.poll(() => [slow.sockets.length, other.sockets.length]).toEqual([8, 1]);
  slow.sockets[0]!.destroy();
  await expect.poll(() => slow.sockets.length).toBe(9);
  closed.abort();
  expect((await dials).map(({ status }) => status)).toEqual(Array(31).fill('rejected'));
});

test('a dial that got no turn says so, and one that got it late has its whole time', async () => {
  const { url: server } = await silentServer();
  const [first, never] = [new AbortController(), new AbortController()];
  const dial = (ms: number, { signal }: AbortController) =>
    createDial({ server }, {}, ms, signal)([]).catch((error) => error.message);
  for (let count = 0; count < 8; count++) void dial(60_000, first);
  expect(await dial(10, never)).toMatch(/not tried, .* after 0.01 s$/);
  const late = dial(600, never);
  await delay(300);
  first.abort();
  expect(await Promise.race([late, delay(450, 'under way')])).toBe('under way');
  expect(await late).toMatch(/no connection within 0.6 s$/);
});

test('the operator’s dial goes ahead of tenants’', async () => {
  const { url: server, sockets } = await silentServer();
  const [tenants, operator] = [new AbortController(), new AbortController()];
  const guard = new AllowList(['127.0.0.1']);
  const dials = Promise.allSettled([
    ...Array.from({ length: 9 }, () => createDial({ server, guard }, {}, 60_000, tenants.signal)([])),
    createDial({ server }, {}, 60_000, operator.signal)(['operator']),
  ]);
  await expect.poll(() => sockets.length).toBe(8);
  sockets[0]!.destroy();
  await expect.poll(() => sockets.length).toBe(9);
  // A ClientHello has the offered protocols in the clear.
  expect(String(await once(sockets[8]!, 'data'))).toContain('operator');
  tenants.abort();
  operator.abort();
  await dials;
});
