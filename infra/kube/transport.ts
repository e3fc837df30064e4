import type { TLSSocket } from 'node:tls';
import type { Dial } from '../net/dial.ts';
import { PingedConnection } from '../net/pinged-connection.ts';
import { RequestPool } from '../net/request-pool.ts';
import { unlessAborted } from '../primitives/waiting.ts';
import type { Timeouts } from './config.ts';
import { ConnectionError } from './errors.ts';
import type { Answer, Outgoing } from './exchange.ts';

const SENTINEL_RETRY_MS = 1000;

/**
 * The connections to one server under one TLS identity: a pool for requests, and HTTP/2 for watches. HTTP/1.1 has
 * no ping, so an HTTP/2 connection stays open beside the pool as its sentinel, and takes it along when it goes silent.
 */
export class Transport {
  readonly #server: string;
  readonly #dial: Dial;
  readonly #timeouts: Timeouts;
  readonly #pool: RequestPool;
  /** Apart from the requests, so that a quiet watch is never taken for a silent request. */
  readonly #http1Watches: RequestPool;
  readonly #pinged = new Set<PingedConnection>();
  #connecting: Promise<void> | undefined;
  #speaksHttp2: boolean;
  #nextSentinelAt = 0;

  constructor(server: string, dial: Dial, timeouts: Timeouts) {
    this.#server = server;
    this.#dial = dial;
    this.#timeouts = timeouts;
    this.#speaksHttp2 = server.startsWith('https:');
    this.#pool = new RequestPool(server, dial, () => this.#keepSentinel());
    this.#http1Watches = new RequestPool(server, dial, () => {});
  }

  get isEmpty(): boolean {
    return this.#pool.isEmpty && this.#http1Watches.isEmpty && this.#pinged.size === 0 && !this.#connecting;
  }

  send(outgoing: Outgoing): Promise<Answer> {
    return this.#pool.send(outgoing);
  }

  /** Opens a watch. `pathFor` is told whether pings will guard it. */
  async stream(outgoing: Outgoing, pathFor: (isPinged: boolean) => string): Promise<Answer> {
    while (this.#speaksHttp2) {
      const connection = [...this.#pinged].find(({ hasRoom }) => hasRoom);
      if (connection) return connection.open({ ...outgoing, path: pathFor(true) });
      await unlessAborted(this.#connect(), outgoing.signal);
    }
    return this.#http1Watches.send({ ...outgoing, path: pathFor(false) }, true);
  }

  /** Lets what is under way finish. The remaining connections close once they are idle. */
  retire(): void {
    this.#pool.dropIdle();
    this.#http1Watches.dropIdle();
  }

  close(reason: Error): void {
    this.#pool.close(reason);
    this.#http1Watches.close(reason);
    for (const connection of this.#pinged) connection.close(reason);
  }

  #keepSentinel(): void {
    if (!this.#speaksHttp2 || this.#pinged.size > 0 || performance.now() < this.#nextSentinelAt) return;
    this.#nextSentinelAt = performance.now() + SENTINEL_RETRY_MS;
    // Requests report an unreachable server themselves.
    this.#connect().catch(() => {});
  }

  #connect(): Promise<void> {
    return (this.#connecting ??= this.#addConnection().finally(() => (this.#connecting = undefined)));
  }

  async #addConnection(): Promise<void> {
    const socket = await this.#dial(['h2', 'http/1.1']);
    if ((socket as TLSSocket).alpnProtocol !== 'h2') {
      this.#speaksHttp2 = false;
      socket.destroy();
      return;
    }
    const silenceMs = this.#timeouts.silence;
    const connection: PingedConnection = new PingedConnection(socket, {
      server: this.#server,
      silenceMs,
      isNeeded: () => !this.#pool.isEmpty || this.#connecting !== undefined,
      // A connection that has shown life since the silence began does not share its cause.
      onSilent: (error) => this.#pool.dropSilent(silenceMs / 2, error),
      onClose: () => this.#pinged.delete(connection),
    });
    this.#pinged.add(connection);
    await connection.ready;
    if (!connection.hasRoom) throw new ConnectionError('unsent', `${this.#server} takes no new streams`);
  }
}
