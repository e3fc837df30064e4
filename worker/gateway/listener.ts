import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { ListenerRuntime, Routes } from './routes.ts';

export interface Listener {
  url: string;
  close(): Promise<void>;
}

/**
 * Serves a process's probes, metrics and due work. The probes are answered here and Express is imported for the
 * first other request, because probes arrive as a worker starts and the import would hold up its first job.
 */
export async function startListener(
  runtime: ListenerRuntime,
  { host, port }: { host: string; port: number },
  /** By path, each probe's reason for failing. */
  probes: ReadonlyMap<string, () => string | undefined>,
): Promise<Listener> {
  let routes: Promise<Routes> | undefined;
  const server = createServer((request, response) => {
    const probe =
      ['GET', 'HEAD'].includes(request.method ?? '') && probes.get(request.url?.split('?')[0] ?? '');
    if (probe) {
      const reason = probe();
      answer(response, reason ? 503 : 200, reason ?? 'ok');
      return;
    }
    routes ??= import('./routes.ts').then(({ createRoutes }) => createRoutes(runtime));
    routes
      .then(({ handle }) => handle(request, response))
      .catch((error: unknown) => answer(response, 500, messageOf(error)));
  });
  await once(server.listen(port, host || undefined), 'listening');

  const bound = server.address() as AddressInfo;
  return {
    url: `http://${bound.family === 'IPv6' ? `[${bound.address}]` : bound.address}:${bound.port}`,
    async close() {
      const closed = once(server.close(), 'close');
      server.closeAllConnections();
      await Promise.allSettled([closed, routes?.then((loaded) => loaded.close())]);
    },
  };
}

function answer(response: ServerResponse, status: number, text: string): void {
  response.writeHead(status, { 'content-type': 'text/plain; charset=utf-8' }).end(`${text}\n`);
}
