import { once } from 'node:events';
import { request } from 'node:https';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import { connect as connectTls } from 'node:tls';

/** Sends one request to a webhook listener on loopback. */
export function post(
  port: number,
  ca: string,
  path: string,
  body: string,
  options: { method?: string; headers?: object } = {},
) {
  const headers = { 'content-type': 'application/json', ...options.headers };
  return new Promise<{ status?: number; body: any }>((resolve, reject) => {
    request(
      { host: '127.0.0.1', port, ca, path, method: options.method ?? 'POST', headers, agent: false },
      (response) => {
        text(response).then(
          (answer) => resolve({ status: response.statusCode, body: JSON.parse(answer) }),
          reject,
        );
      },
    )
      .on('error', reject)
      .end(body);
  });
}

/** The certificate that a new connection to a loopback port gets, as PEM. */
export async function servedAt(port: number): Promise<string> {
  const socket = connectTls({ host: '127.0.0.1', port, rejectUnauthorized: false });
  await once(socket, 'secureConnect');
  const pem = socket.getPeerX509Certificate()!.toString();
  socket.destroy();
  return pem;
}

/** Hands each connection to the next of `ports`, as a Service does. Change `ports` to change its endpoints. */
export async function startBalancer(ports: number[]) {
  const sockets = new Set<Socket>();
  let connections = 0;
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port: ports[connections++ % ports.length], host: '127.0.0.1', noDelay: true });
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ]) {
      sockets.add(from);
      from
        .on('error', () => to.destroy())
        .on('close', () => sockets.delete(from))
        .pipe(to);
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    port: (server.address() as AddressInfo).port,
    close() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}
