// Bounds the connections of an HTTP server, each of which takes memory. Node's `maxConnections` would let slow
// clients shut the others out, so here a new connection replaces the one that has gone longest without a request and
// awaits its client.

import type { Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';

/** Whether the next step of an exchange is the client's: to send the rest of its request, or to read the answer. */
export function awaitsClient(response: ServerResponse): boolean {
  return !response.req.complete || response.writableEnded;
}

/** Returns a function that ends all connections, even those in a handshake, which `closeAllConnections` misses. */
export function limitConnections(server: Server, most: number): () => void {
  // The key is the address, since a request has the TLS socket and not the accepted one. The idlest is first.
  const connections = new Map<string, { socket: Socket; response?: ServerResponse }>();
  const addressOf = (socket: Socket): string =>
    `${socket.remoteAddress} ${socket.remotePort} ${socket.localAddress}`;

  server.on('connection', (socket) => {
    const address = addressOf(socket);
    connections.set(address, { socket });
    socket.once('close', () => connections.get(address)?.socket === socket && connections.delete(address));
    for (const [other, { socket: its, response }] of connections) {
      if (connections.size <= most) return;
      if (response && !awaitsClient(response)) continue;
      connections.delete(other);
      its.destroy();
    }
  });
  server.prependListener('request', (request, response) => {
    const address = addressOf(request.socket);
    const connection = connections.get(address);
    if (!connection) return;
    connections.delete(address);
    connections.set(address, Object.assign(connection, { response }));
    response.once('close', () => connection.response === response && delete connection.response);
  });
  return () => connections.forEach(({ socket }) => socket.destroy());
}
