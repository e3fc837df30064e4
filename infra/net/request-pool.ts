// HTTP/1.1 keep-alive connections. Writes use these and not HTTP/2, which costs more CPU and puts off its writes
// to a later turn of the event loop: code that blocked in between would carry a write past `beforeSend`.
//
// This is where the write fence holds. Nothing may be awaited between `beforeSend` and `end` in `send`.

import { Agent, type ClientRequest, request } from 'node:http';
import type { Socket } from 'node:net';
import { onAbort } from '../primitives/waiting.ts';
import { abridged } from '../telemetry/message.ts';
import type { Dial } from './dial.ts';
import { ConnectionError, describeCause } from './errors.ts';
import { bodyStream, collect, type HttpRequest, type HttpResponse, IDLE_MS } from './exchange.ts';
import { DEFAULT_VALIDITY_MS, EXPIRY_HEADER, UNSENT_HEADER } from './relay.ts';

/** A connection is given up this long before the server says that it will close it. */
const KEEP_ALIVE_MARGIN_MS = 1000;
const MAX_REASON_LENGTH = 200;

/** What `ClientRequest` offers to an agent. */
interface AgentRequest extends Pick<ClientRequest, 'reusedSocket'> {
  onSocket(socket: Socket | undefined, error?: unknown): void;
}

export class RequestPool {
  private readonly host: string;
  /** Node's own pooling is made for many origins, and costs a third of a request's CPU. */
  private readonly agent = Object.assign(new Agent({ keepAlive: true }), {
    addRequest: (sending: AgentRequest) => this.connect(sending),
  });
  /** Every open connection, and when it last received bytes. */
  private readonly heardAt = new Map<Socket, number>();
  /** Only for connections to a relay: see relay.ts. */
  private readonly openedAt: WeakMap<Socket, number> | undefined;
  /** The most recently used is last, and is used first, so that the others expire. */
  private idle: Socket[] = [];
  private expiry: NodeJS.Timeout | undefined;
  private idleMs = IDLE_MS;

  constructor(
    private readonly server: string,
    private readonly dial: Dial,
    private readonly onSent: () => void,
    isRelayed = false,
  ) {
    if (isRelayed) this.openedAt = new WeakMap();
    this.host = new URL(server).host;
  }

  get isEmpty(): boolean {
    return this.heardAt.size === 0;
  }

  /** With `streamed`, a 200 resolves at its headers. */
  send(outgoing: HttpRequest, streamed = false): Promise<HttpResponse> {
    const { method, path, headers, body, deadlineMs, signal } = outgoing;
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      // Node writes a list of headers out at once, and a relay's requests get one more as they leave.
      const given = this.openedAt ? { ...headers, host: this.host } : this.headerLines(headers);
      const sending = request({ agent: this.agent, method, path, headers: given });
      let bytesBefore: number | undefined;
      let settled = false;
      const settle = (): void => {
        settled = true;
        clearTimeout(deadline);
        stopListening();
      };
      const fail = (error: unknown): void => {
        settle();
        reject(error as Error);
        sending.destroy();
      };
      const broke = (cause: unknown): void => {
        if (settled) return;
        const error = this.classify(cause, sending, bytesBefore);
        // Whatever ended this connection has probably ended the idle ones too.
        this.dropIdle();
        fail(error);
      };
      const stopListening = onAbort(signal, fail);
      const deadline = setTimeout(() => {
        broke(new ConnectionError('deadline', `${this.server} did not answer within ${deadlineMs / 1000} s`));
      }, deadlineMs);

      sending.on('error', broke);
      // Without a listener, Node would close the connection after a 101 and report nothing.
      sending.on('upgrade', (_, socket) => {
        socket.destroy();
        broke(new Error('the server switched protocols'));
      });
      sending.on('socket', (socket) => {
        if (settled) return;
        if (!socket.writable) return broke(new Error('the connection had closed'));
        try {
          // The age is read first, so that a pause here shortens the request's life.
          const ageMs = this.openedAt && performance.now() - this.openedAt.get(socket)!;
          const validMs = outgoing.beforeSend?.() ?? DEFAULT_VALIDITY_MS;
          if (ageMs !== undefined) sending.setHeader(EXPIRY_HEADER, Math.floor(ageMs + validMs));
        } catch (error) {
          return fail(error);
        }
        bytesBefore = socket.bytesRead;
        sending.end(body);
        this.onSent();
      });
      sending.on('response', (response) => {
        const { statusCode: status = 0, headers } = response;
        const unsent = this.openedAt && abridged(String(headers[UNSENT_HEADER] ?? ''), MAX_REASON_LENGTH);
        if (unsent)
          return broke(new ConnectionError('unsent', `A request to ${this.server} was not sent: ${unsent}`));
        const seconds = /\btimeout=(\d+)/.exec(String(headers['keep-alive']))?.[1];
        if (seconds) this.idleMs = Math.min(IDLE_MS, Number(seconds) * 1000 - KEEP_ALIVE_MARGIN_MS);
        if (streamed && status === 200) {
          settle();
          resolve({
            status,
            headers,
            text: '',
            stream: bodyStream(response, this.server, () => response.complete),
          });
          return;
        }
        const { socket } = response;
        response.on('data', () => socket.destroyed || this.heardAt.set(socket, performance.now()));
        collect(response, { status, headers }, outgoing, broke, (answer) => {
          settle();
          resolve(answer);
        });
      });
    });
  }

  /** Ends the connections that have received nothing for `ms`, and the requests on them. */
  dropSilent(ms: number, error: ConnectionError): void {
    const since = performance.now() - ms;
    for (const [socket, heardAt] of this.heardAt) if (heardAt < since) socket.destroy(error);
  }

  dropIdle(): void {
    for (const socket of this.idle.splice(0)) socket.destroy();
  }

  close(reason: Error): void {
    clearTimeout(this.expiry);
    for (const socket of this.heardAt.keys()) socket.destroy(reason);
  }

  /** A request gets a socket only after its handshake, so it never waits once it has one. */
  private connect(sending: AgentRequest): void {
    // The timer may be late, or have been set before the server named its limit.
    this.dropExpired();
    let idle = this.idle.pop();
    while (idle?.destroyed) idle = this.idle.pop();
    sending.reusedSocket = idle !== undefined;
    if (idle) return sending.onSocket(idle.ref());
    this.dial(['http/1.1']).then(
      (socket) => sending.onSocket(this.track(socket)),
      (error: unknown) => sending.onSocket(undefined, error),
    );
  }

  private track(socket: Socket): Socket {
    this.openedAt?.set(socket, performance.now());
    this.heardAt.set(socket, performance.now());
    // A request emits this once it is done with the socket, which would keep it and its body in memory.
    socket.on('free', () => {
      if (!socket.writable) return void socket.destroy();
      this.idle.push(Object.assign(socket.unref(), { _httpMessage: null }));
      if (!this.expiry) this.scheduleExpiry();
    });
    return socket.once('close', () => {
      this.heardAt.delete(socket);
      this.idle = this.idle.filter((other) => other !== socket);
    });
  }

  private leftMs(socket: Socket): number {
    return this.heardAt.get(socket)! + this.idleMs - performance.now();
  }

  private dropExpired(): void {
    while (this.idle[0] && this.leftMs(this.idle[0]) <= 0) this.idle.shift()!.destroy();
  }

  private scheduleExpiry(): void {
    this.dropExpired();
    this.expiry = this.idle[0] && setTimeout(() => this.scheduleExpiry(), this.leftMs(this.idle[0])).unref();
  }

  /** Names and values in turn, which Node writes out without building a table of its own. */
  private headerLines(headers: HttpRequest['headers']): string[] {
    const lines = ['host', this.host];
    for (const [name, given] of Object.entries(headers)) {
      for (const value of typeof given === 'string' ? [given] : given) lines.push(name, value);
    }
    return lines;
  }

  private classify(cause: unknown, sending: ClientRequest, bytesBefore: number | undefined): ConnectionError {
    if (cause instanceof ConnectionError) return cause;
    const unanswered = sending.reusedSocket && sending.socket?.bytesRead === bytesBefore;
    const failure = bytesBefore === undefined ? 'unsent' : unanswered ? 'stale' : 'broken';
    return new ConnectionError(failure, `A request to ${this.server} broke: ${describeCause(cause)}`);
  }
}
