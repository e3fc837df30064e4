// A gateway's TLS port. Until a caller has proved who it is, it gets a few seconds, one short line, and a place among a
// bounded number. When those are full the oldest is dropped, so idle connections cannot shut a quick caller out.

import { once } from 'node:events';
import type { AddressInfo, Socket } from 'node:net';
import { createServer, type Server, type TLSSocket } from 'node:tls';
import { HANDSHAKE_MS, type Message, readMessage, Refusal, sendMessage } from './handshake.ts';

export const MAX_STRANGERS = 512;
const OPTIONS = {
  minVersion: 'TLSv1.3',
  noDelay: true,
  keepAlive: true,
  keepAliveInitialDelay: 5000,
} as const;

/** Takes the socket over, or throws. Only the message of a `Refusal` is passed to the caller. */
export type Admit = (socket: TLSSocket, hello: Message) => void | Promise<void>;

export class Entrance {
  readonly #server: Server;
  /** By address, since the TLS socket is not the accepted one. The oldest is first. */
  readonly #strangers = new Map<string, { tcp: Socket; timer: NodeJS.Timeout }>();

  constructor(protocols: string[], admit: Admit) {
    this.#server = createServer({ ...OPTIONS, ALPNProtocols: protocols });
    this.#server.on('connection', (tcp: Socket) => this.#accept(tcp));
    this.#server.on('secureConnection', (socket) => void this.#greet(socket, admit));
  }

  /** Resolves to the port. Every handshake fails until there is a certificate. */
  async listen({ host, port }: { host: string; port: number }): Promise<number> {
    await once(this.#server.listen(port, host || undefined), 'listening');
    return (this.#server.address() as AddressInfo).port;
  }

  setCertificate(pair: { cert: string; key: string }): void {
    this.#server.setSecureContext({ ...pair, minVersion: OPTIONS.minVersion });
  }

  /** Admitted connections stay open. */
  close(): void {
    this.#server.close();
    for (const address of this.#strangers.keys()) this.#forget(address)?.destroy();
  }

  #accept(tcp: Socket): void {
    const address = addressOf(tcp);
    const drop = (which: string): void => void this.#forget(which)?.destroy();
    drop(address);
    this.#strangers.set(address, { tcp, timer: setTimeout(drop, HANDSHAKE_MS, address) });
    tcp.once('close', () => this.#strangers.get(address)?.tcp === tcp && this.#forget(address));
    if (this.#strangers.size > MAX_STRANGERS) drop(this.#strangers.keys().next().value!);
  }

  async #greet(socket: TLSSocket, admit: Admit): Promise<void> {
    const address = addressOf(socket);
    socket.on('error', () => socket.destroy());
    try {
      await admit(socket, await readMessage(socket));
      this.#forget(address);
    } catch (error) {
      if (!(error instanceof Refusal)) return void socket.destroy();
      void sendMessage(socket, { refusal: error.message });
      socket.destroySoon();
    }
  }

  #forget(address: string): Socket | undefined {
    const stranger = this.#strangers.get(address);
    this.#strangers.delete(address);
    clearTimeout(stranger?.timer);
    return stranger?.tcp;
  }
}

function addressOf(socket: Socket): string {
  return `${socket.remoteAddress} ${socket.remotePort} ${socket.localAddress}`;
}
