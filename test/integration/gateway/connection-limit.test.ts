import { once } from 'node:events';
import { createServer } from 'node:http';
import { type AddressInfo, connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { limitConnections } from '../../../worker/gateway/connection-limit.ts';

test('a new connection replaces the oldest that awaits its client, and never one that awaits an answer', async () => {
  const server = createServer();
  const endAll = limitConnections(server, 3);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  async function open(sent: string, event: 'connection' | 'request') {
    const socket = connect((server.address() as AddressInfo).port, '127.0.0.1').on('error', () => {});
    socket.write(sent);
    const [, response] = await once(server, event);
    return { response, received: text(socket).catch(() => '') };
  }
  const whole = 'GET / HTTP/1.0\r\n\r\n';
  const waiting = await open(whole, 'request');
  const slowBody = await open('POST / HTTP/1.0\r\ncontent-length: 9\r\n\r\n1', 'request');
  const slowHead = await open('GET /', 'connection');
  const next = await open(whole, 'request');
  expect(await slowBody.received).toBe('');
  const last = await open(whole, 'request');
  expect(await slowHead.received).toBe('');
  for (const { response, received } of [waiting, next]) {
    response.end('answered');
    expect(await received).toContain('answered');
  }
  endAll();
  expect(await last.received).toBe('');
});
