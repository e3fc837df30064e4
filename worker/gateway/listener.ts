// The HTTP listener of every process, for probes, metrics, due work and the API. The probes are answered here, and
// Express is imported for the first other request: probes arrive as a worker starts, and the import would hold up its
// first job.

import { once } from 'node:events';
import { createServer, type RequestListener, type Server, type ServerResponse } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { ApiOptions } from './api/api.ts';
import type { KeyPair } from '../sdk/certificates.ts';
import { limitConnections } from './connection-limit.ts';
import type { ListenerRoutes, ListenerRuntime } from './routes.ts';
import { followPair, type KeyPairFiles } from './tls-files.ts';

/** Each connection can hold a body of 256 KiB for the API. */
const MOST_CONNECTIONS = 256;

export interface ListenerOptions {
  /** By path, each probe's reason for failing. */
  probes: ReadonlyMap<string, () => string | undefined>;
  /** With it, the API and the console are served too. */
  api?: ApiOptions;
  /** The files, and what they held at the start. */
  tls?: KeyPairFiles & { pair: KeyPair };
}

export interface Listener {
  url: string;
  close(): Promise<void>;
}

export async function startListener(
  runtime: ListenerRuntime,
  { host, port }: { host: string; port: number },
  { probes, api, tls }: ListenerOptions,
): Promise<Listener> {
  let routes: Promise<ListenerRoutes> | undefined;
  const isReady = (): boolean => !probes.get('/readyz')?.();
  const handle: RequestListener = (request, response) => {
    const probe =
      ['GET', 'HEAD'].includes(request.method ?? '') && probes.get(request.url?.split('?')[0] ?? '');
    if (probe) {
      const reason = probe();
      answer(response, reason ? 503 : 200, reason ?? 'ok');
      return;
    }
    routes ??= import('./routes.ts').then(({ createRoutes }) => createRoutes(runtime, isReady, api));
    routes
      .then((loaded) => loaded.handle(request, response))
      .catch((error: unknown) => answer(response, 500, messageOf(error)));
  };
  const secure = tls && createSecureServer(tls.pair, handle);
  const server: Server = secure ?? createServer(handle);
  const endConnections = limitConnections(server, MOST_CONNECTIONS);
  await once(server.listen(port, host || undefined), 'listening');

  const stop = new AbortController();
  const use = (pair: KeyPair): void => secure?.setSecureContext(pair);
  const following = tls && followPair(tls, tls.pair, { use, log: runtime.log, signal: stop.signal });

  return {
    url: urlOf(server, tls ? 'https' : 'http'),
    async close() {
      const closed = once(server.close(), 'close');
      endConnections();
      stop.abort();
      await Promise.allSettled([closed, following, routes?.then((loaded) => loaded.close())]);
    },
  };
}

export function urlOf(server: Server, scheme: 'http' | 'https'): string {
  const { family, address, port } = server.address() as AddressInfo;
  return `${scheme}://${family === 'IPv6' ? `[${address}]` : address}:${port}`;
}

function answer(response: ServerResponse, status: number, text: string): void {
  response.writeHead(status, { 'content-type': 'text/plain; charset=utf-8' }).end(`${text}\n`);
}
