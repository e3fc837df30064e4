// The connections to one server under one TLS identity: an HTTP/1.1 pool for writes, and HTTP/2 for watches. Other
// reads use the pool only while writes have it open, so a client that only reads makes one handshake.
//
// HTTP/1.1 has no ping, so one HTTP/2 connection stays open for as long as the pool has any. When its pings go
// unanswered, the pool's quiet connections are closed too, and their requests fail long before their deadlines.

import type { TLSSocket } from 'node:tls';
import { unlessAborted } from '../primitives/waiting.ts';
import type { Dial } from './dial.ts';
import { ConnectionError } from './errors.ts';
import { type HttpRequest, type HttpResponse, IDLE_MS } from './exchange.ts';
import { PingedConnection } from './pinged-connection.ts';
import { RequestPool } from './request-pool.ts';

const PING_RECONNECT_MS = 1000;

export class Transport {
  private readonly pool: RequestPool;
  /** For a server without HTTP/2. It is a pool of its own, so that a quiet watch is never taken for a silent request. */
  private readonly http1Watches: RequestPool;
  private readonly pinged = new Set<PingedConnection>();
  private connecting: Promise<void> | undefined;
  private speaksHttp2: boolean;
  private reconnectAt = 0;
  private idleMs = IDLE_MS;

  /** `silenceMs` is how long a ping may go unanswered. */
  constructor(
    private readonly server: string,
    readonly dial: Dial,
    private readonly silenceMs: number,
    isRelayed = false,
  ) {
    this.speaksHttp2 = server.startsWith('https:');
    this.pool = new RequestPool(server, dial, () => this.keepPinging(), isRelayed);
    this.http1Watches = new RequestPool(server, dial, () => {});
  }

  get isEmpty(): boolean {
    return this.pool.isEmpty && this.http1Watches.isEmpty && this.pinged.size === 0 && !this.connecting;
  }

  send(outgoing: HttpRequest): Promise<HttpResponse> {
    const isPlainRead = outgoing.method === 'GET' && !outgoing.body && !outgoing.beforeSend;
    if (!isPlainRead || !this.pool.isEmpty) return this.pool.send(outgoing);
    return this.overHttp2(outgoing, (connection) => connection?.get(outgoing) ?? this.pool.send(outgoing));
  }

  /** Opens a watch. `pathFor` is told whether pings will guard it. */
  stream(outgoing: HttpRequest, pathFor: (isPinged: boolean) => string): Promise<HttpResponse> {
    return this.overHttp2(outgoing, (connection) => {
      const watch = { ...outgoing, path: pathFor(connection !== undefined) };
      return connection?.get(watch, true) ?? this.http1Watches.send(watch, true);
    });
  }

  /** Lets what is under way finish. The remaining connections close once they are idle. */
  retire(): void {
    this.idleMs = 0;
    this.pool.dropIdle();
    this.http1Watches.dropIdle();
  }

  close(reason: Error): void {
    this.pool.close(reason);
    this.http1Watches.close(reason);
    for (const connection of this.pinged) connection.close(reason);
  }

  /** Calls `send` with a connection that has room, or with none if the server has no HTTP/2. */
  private async overHttp2(
    { signal }: HttpRequest,
    send: (connection?: PingedConnection) => Promise<HttpResponse>,
  ): Promise<HttpResponse> {
    while (this.speaksHttp2) {
      const connection = [...this.pinged].find(({ hasRoom }) => hasRoom);
      if (connection) return send(connection);
      await unlessAborted(this.connect(), signal);
    }
    return send();
  }

  private keepPinging(): void {
    if (!this.speaksHttp2 || this.pinged.size > 0 || performance.now() < this.reconnectAt) return;
    this.reconnectAt = performance.now() + PING_RECONNECT_MS;
    // Requests report an unreachable server themselves.
    this.connect().catch(() => {});
  }

  private connect(): Promise<void> {
    return (this.connecting ??= this.addConnection().finally(() => (this.connecting = undefined)));
  }

  private async addConnection(): Promise<void> {
    const socket = await this.dial(['h2', 'http/1.1']);
    if ((socket as TLSSocket).alpnProtocol !== 'h2') {
      this.speaksHttp2 = false;
      socket.destroy();
      return;
    }
    const { server, silenceMs } = this;
    const connection: PingedConnection = new PingedConnection(socket, {
      server,
      silenceMs,
      isNeeded: (msSinceStream) =>
        !this.pool.isEmpty || this.connecting !== undefined || msSinceStream < this.idleMs,
      // A pooled connection that has received bytes since the pings stopped is alive, and is spared.
      onSilent: (error) => this.pool.dropSilent(silenceMs / 2, error),
      onClose: () => this.pinged.delete(connection),
    });
    this.pinged.add(connection);
    await connection.ready;
    if (!connection.hasRoom) throw new ConnectionError('unsent', `${this.server} takes no new streams`);
  }
}
