import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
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
