// An HTTP proxy on loopback that dials only what an allow-list permits. It is behind the SDK's `guardedProxy`.

import { once, setMaxListeners } from 'node:events';
import { createServer, type IncomingMessage, request, type ServerResponse } from 'node:http';
import type { AddressInfo, Socket } from 'node:net';
import { addAbortSignal, type Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { messageOf } from '../telemetry/message.ts';
import { createDial } from './dial.ts';
import { CONNECT_MS, guardOf, type GuardOptions } from './guarded-agent.ts';
import { addressOf, proxyOf } from './proxy.ts';

const BAD_GATEWAY = 'HTTP/1.1 502 Bad Gateway\r\nconnection: close\r\n\r\n';

/** Where a `guardedProxy` may connect, and how. */
export interface GuardedProxyOptions extends GuardOptions {
  /** Ignores the worker's own `HTTPS_PROXY` and `HTTP_PROXY`, as for a protocol other than HTTP. Default: false. */
  direct?: boolean | undefined;
}

/** A proxy that is listening. */
export interface GuardedProxy {
  /** `http://127.0.0.1:PORT`. It takes CONNECT, and plain HTTP requests. */
  readonly url: string;
  /** Why the latest connection that failed was not made. The program is told only 502. */
  readonly problem: string | undefined;
  /** Stops listening, and ends every connection. */
  close(): void;
}

export async function startGuardedProxy(options: GuardedProxyOptions): Promise<GuardedProxy> {
  const guard = guardOf(options);
  const closing = new AbortController();
  const { signal } = closing;
  setMaxListeners(0, signal);
  let problem: string | undefined;

  /** Opens TCP alone, since TLS is the program's. The scheme only chooses among the worker's proxies. */
  async function dial(target: URL): Promise<Socket> {
    try {
      const proxyUrl = proxyOf({ server: target.origin, ignoresProxyVariables: options.direct })?.url.href;
      const server = `http://${target.hostname}:${addressOf(target).port}`;
      const route = { server, guard, proxyUrl, trustsProxy: true, ignoresProxyVariables: true };
      return addAbortSignal(signal, await createDial(route, {}, CONNECT_MS, signal)([]));
    } catch (error) {
      problem = messageOf(error).replace('reach http://', 'reach ');
      throw error;
    }
  }

  async function tunnel({ url }: IncomingMessage, client: Duplex, head: Buffer): Promise<void> {
    const socket = await dial(new URL(`https://${url}`));
    client.write('HTTP/1.1 200 OK\r\n\r\n');
    socket.write(head);
    await Promise.allSettled([pipeline(client, socket), pipeline(socket, client)]);
  }

  async function forward(incoming: IncomingMessage, response: ServerResponse): Promise<void> {
    const { url, method, headers } = incoming;
    const socket = await dial(new URL(url!));
    const outgoing = request(url!, { method, headers, createConnection: () => socket }).on('error', ignore);
    const [answer] = (await once(incoming.pipe(outgoing), 'response')) as [IncomingMessage];
    await pipeline(answer, response.writeHead(answer.statusCode!, answer.rawHeaders));
  }

  const server = createServer()
    .on('connection', (client: Socket) => addAbortSignal(signal, client.on('error', ignore)))
    .on('connect', (incoming, client, head) => {
      tunnel(incoming, client, head).catch(() => client.end(BAD_GATEWAY));
    })
    .on('request', (incoming, response) => {
      forward(incoming, response).catch(() =>
        response.headersSent ? response.destroy() : incoming.socket.end(BAD_GATEWAY),
      );
    });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    get problem() {
      return problem;
    },
    close() {
      server.close();
      closing.abort(new Error('The proxy was closed'));
    },
  };
}

/** The program hears of a broken connection by its end. */
function ignore(): void {}
