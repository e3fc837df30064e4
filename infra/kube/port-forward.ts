// One TCP connection to a Pod's port, as a WebSocket that the API server and the kubelet pass on to the container
// runtime. Each message starts with its channel: 0 for data, and 1 for the runtime's error. The first two bytes on each
// channel repeat the port. The runtime sends those before it dials the Pod, so an open tunnel proves nothing yet.
// This version of the protocol has no half-close.
import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { WebSocket } from 'ws';
import { ConnectionError, describeCause } from '../net/errors.ts';
import { collect, type HttpRequest, type HttpResponse } from '../net/exchange.ts';
import { onAbort } from '../primitives/waiting.ts';
import { abridged } from '../telemetry/message.ts';

const PROTOCOL = 'v4.channel.k8s.io';
const DATA = Buffer.from([0]);
const PORT_BYTES = 2;
/** The runtime sends 32 KiB at a time, and takes no message that is fragmented or over 32 MiB. */
const MAX_MESSAGE_BYTES = 2 ** 20;
const MAX_PROBLEM_LENGTH = 400;
const CLOSED_ABNORMALLY = 1006;
/** Go's words, which containerd and CRI-O quote. Any other error may have come after the Pod had the data. */
const NOT_LISTENING = /connect: connection refused/;

/** It has as much of a `Socket` as HTTP and TLS need. */
export class PortForward extends Duplex {
  bytesRead = 0;
  /** Called with nothing between it and the write, however long TLS has held the bytes. If it throws, none is sent. */
  beforeWrite: (() => unknown) | undefined;
  private readonly portBytesLeft = [PORT_BYTES, PORT_BYTES];
  private problem = '';

  constructor(private readonly webSocket: WebSocket) {
    super({ allowHalfOpen: false });
    // Whoever uses it hears of its errors. One that falls between two requests must not be thrown.
    this.on('error', () => {});
    webSocket.on('message', (message: Buffer) => this.receive(message));
    webSocket.on('error', (error) => (this.problem ||= describeCause(error)));
    webSocket.on('close', (code) => this.finish(code));
  }

  ref(): this {
    return this;
  }

  unref(): this {
    return this;
  }

  override _read(): void {
    this.webSocket.resume();
  }

  override _write(bytes: Buffer, _encoding: string, done: (error?: Error) => void): void {
    try {
      this.beforeWrite?.();
    } catch (error) {
      return done(error as Error);
    }
    if (bytes.length === 0) return done();
    for (let start = 0; start < bytes.length; start += MAX_MESSAGE_BYTES) {
      const end = start + MAX_MESSAGE_BYTES;
      // A write fails only as the WebSocket closes, and then `finish` knows better why.
      const sent = end >= bytes.length ? () => done() : undefined;
      this.webSocket.send(Buffer.concat([DATA, bytes.subarray(start, end)]), sent);
    }
  }

  override _final(done: () => void): void {
    done();
    this.destroy();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.webSocket.terminate();
    done(error);
  }

  private receive(message: Buffer): void {
    const channel = message[0]!;
    const left = this.portBytesLeft[channel];
    if (left === undefined) return;
    this.portBytesLeft[channel] = Math.max(0, left - (message.length - 1));
    const bytes = message.subarray(1 + left);
    if (bytes.length === 0) return;
    if (channel === DATA[0]) {
      this.bytesRead += bytes.length;
      if (!this.push(bytes)) this.webSocket.pause();
    } else {
      this.problem ||= bytes.toString();
    }
  }

  private finish(code: number): void {
    if (!this.problem && code !== CLOSED_ABNORMALLY) return void this.push(null);
    const failure = this.bytesRead === 0 && NOT_LISTENING.test(this.problem) ? 'unsent' : 'broken';
    const message = failure === 'unsent' ? 'nothing listens on its port' : this.problem;
    const error = new ConnectionError(failure, abridged(message || 'the tunnel was cut', MAX_PROBLEM_LENGTH));
    // What came before the error may be a whole answer, and is read first.
    setImmediate(() => this.destroy(error));
  }
}

/** Asks for the upgrade on a new connection to the API server. A refusal is returned as any other answer. */
export function upgradeToPortForward(
  server: string,
  socket: Socket,
  outgoing: HttpRequest,
): Promise<HttpResponse> {
  const { host } = new URL(server);
  const { path, headers, deadlineMs, signal } = outgoing;
  return new Promise<HttpResponse>((resolve, reject) => {
    signal?.throwIfAborted();
    const webSocket = new WebSocket(`ws://${host}`, PROTOCOL, {
      createConnection: () => socket,
      headers: { ...headers, host },
      // For a proxy that forwards requests, the path is a whole URL.
      finishRequest: (request) => void Object.assign(request, { path }).end(),
      // Compression would put a write off to a later turn of the event loop.
      perMessageDeflate: false,
      maxPayload: MAX_MESSAGE_BYTES,
    });
    const tunnel = new PortForward(webSocket);
    const settle = (): void => {
      clearTimeout(deadline);
      stopListening();
      webSocket.off('error', broke);
    };
    const fail = (error: Error): void => {
      settle();
      reject(error);
      tunnel.destroy();
    };
    const broke = (cause: Error): void =>
      fail(new ConnectionError('broken', `A port-forward through ${server} broke: ${describeCause(cause)}`));
    const stopListening = onAbort(signal, fail);
    const deadline = setTimeout(() => {
      fail(new ConnectionError('deadline', `its node did not answer within ${deadlineMs / 1000} s`));
    }, deadlineMs);

    webSocket.on('error', broke);
    webSocket.once('open', () => {
      settle();
      resolve({ status: 101, headers: {}, text: '', tunnel });
    });
    webSocket.once('unexpected-response', (_, response) => {
      collect(
        response,
        { status: response.statusCode!, headers: response.headers },
        outgoing,
        broke,
        (answer) => {
          settle();
          resolve(answer);
          tunnel.destroy();
        },
      );
    });
  }).catch((error: unknown) => {
    socket.destroy();
    throw error;
  });
}
