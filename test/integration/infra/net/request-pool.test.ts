import { once } from 'node:events';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { expect, test } from 'vitest';
import { RequestPool } from '../../../../infra/net/request-pool.ts';
import { listen } from '../../../support/kube-harness.ts';

test.for([
  [60, 1],
  [1, 3],
])('with a Keep-Alive timeout of %i s, three requests take %i connections', async ([seconds, expected]) => {
  const headers = { connection: 'keep-alive', 'keep-alive': `timeout=${seconds}, max=100` };
  const port = await listen(createServer((_request, response) => response.writeHead(200, headers).end('{}')));
  let dials = 0;
  async function dial() {
    dials++;
    const socket = connect(port, '127.0.0.1');
    await once(socket, 'connect');
    return socket.on('error', () => {});
  }
  const pool = new RequestPool(`http://127.0.0.1:${port}`, dial, () => {});
  for (let i = 0; i < 3; i++) {
    await pool.send({ method: 'POST', path: '/', headers: {}, deadlineMs: 10_000 });
    await new Promise(setImmediate);
  }
  expect(dials).toBe(expected);
});
