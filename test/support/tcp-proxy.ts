import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

export interface TcpProxy {
  /** On 127.0.0.1. */
  readonly port: number;
  /** How many connections are open now. */
  readonly open: number;
  /** How many connections it has ever accepted. */
  readonly accepted: number;
  /** Passes nothing on, not even a close, as in a network partition. New connections are accepted and held too. */
  silence(): void;
  /** Silences the connections that are open now and lets new ones work, as when a NAT forgets its table. */
  silenceOpen(): void;
  /** Resets the open connections. What they held is lost. */
  cut(): void;
  /** Resets the open connections, and every new one until `resume`. */
  refuse(): void;
  /** Ends a silence or a refusal. Held bytes are delivered, late. */
  resume(): void;
  stop(): Promise<void>;
}

/** A loopback proxy that misbehaves on request, in front of a loopback port or the path of a unix socket. */
export async function startTcpProxy(target: number | string): Promise<TcpProxy> {
  const links = new Set<Link>();
  let mode: 'passing' | 'silent' | 'refusing' = 'passing';
  let accepted = 0;

  const options = { allowHalfOpen: true, noDelay: true };
  const server = createServer(options, (client) => {
    accepted++;
    if (mode === 'refusing') return void client.on('error', () => {}).resetAndDestroy();
    const address = typeof target === 'string' ? { path: target } : { host: '127.0.0.1', port: target };
    const link: Link = new Link(client, connect({ ...address, ...options }), () => links.delete(link));
    links.add(link);
    if (mode === 'silent') link.silence();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');

  const silenceOpen = () => links.forEach((link) => link.silence());
  const cut = () => links.forEach((link) => link.cut());
  return {
    port: (server.address() as AddressInfo).port,
    get open() {
      return links.size;
    },
    get accepted() {
      return accepted;
    },
    silence() {
      mode = 'silent';
      silenceOpen();
    },
    silenceOpen,
    cut,
    refuse() {
      mode = 'refusing';
      cut();
    },
    resume() {
      mode = 'passing';
      links.forEach((link) => link.resume());
    },
    async stop() {
      const closed = new Promise((resolve) => server.close(resolve));
      cut();
      await closed;
    },
  };
}

/** One client's connection, and the one made for it. */
class Link {
  readonly #client: Socket;
  readonly #upstream: Socket;
  readonly #onClose: () => void;
  /** What happened during a silence, in order. Undefined while the link passes things on. */
  #held: (() => void)[] | undefined;

  constructor(client: Socket, upstream: Socket, onClose: () => void) {
    this.#client = client;
    this.#upstream = upstream;
    this.#onClose = onClose;
    this.#forward(client, upstream);
    this.#forward(upstream, client);
  }

  silence(): void {
    this.#held ??= [];
    this.#client.pause();
    this.#upstream.pause();
  }

  resume(): void {
    const held = this.#held;
    if (!held) return;
    this.#held = undefined;
    this.#client.resume();
    this.#upstream.resume();
    for (const step of held) step();
  }

  cut(): void {
    this.#held &&= [];
    // Node cannot reset a socket that it has begun to shut down.
    if (this.#client.writable) this.#client.resetAndDestroy();
    else this.#client.destroy();
    this.#upstream.destroy();
    this.#onClose();
  }

  #forward(from: Socket, to: Socket): void {
    const pass = (step: () => void) => (this.#held ? this.#held.push(step) : step());
    from.on('data', (chunk) => pass(() => to.writable && !to.write(chunk) && from.pause()));
    to.on('drain', () => this.#held ?? from.resume());
    from.on('end', () => pass(() => to.end()));
    from.on('error', () => pass(() => this.cut()));
    from.on('close', () => to.destroyed && this.#onClose());
  }
}
