// One HTTP/2 connection that carries watches and other reads. A quiet stream looks the same as a dead network,
// so the connection is pinged when no byte has come for a while, and is closed if none comes after that.
// A server that hangs may still answer pings, so a connection on which a request has timed out takes no more streams.

import { type ClientHttp2Session, type ClientHttp2Stream, connect, constants } from 'node:http2';
import type { Socket } from 'node:net';
import { onAbort } from '../primitives/waiting.ts';
import { ConnectionError, describeCause } from './errors.ts';
import { bodyStream, collect, type HttpRequest, type HttpResponse } from './exchange.ts';

/** The most that one watch buffers for a consumer that is not reading. */
const STREAM_WINDOW_BYTES = 512 * 1024;
const CONNECTION_WINDOW_BYTES = 8 * 2 ** 20;
const MAX_STREAMS = 100;
/** Silence is counted in ticks, not read off a clock, so that a pause of this process is not blamed on the server. */
const TICKS_TO_DEATH = 5;
const TICKS_TO_PING = 2;

interface PingedConnectionOptions {
  server: string;
  silenceMs: number;
  /** Whether to stay open without a stream. */
  isNeeded(msSinceStream: number): boolean;
  onSilent(error: ConnectionError): void;
  onClose(): void;
}

export class PingedConnection {
  /** Resolves once the server has said how many streams it takes. */
  readonly ready: Promise<void>;
  private readonly session: ClientHttp2Session;
  /** Each open stream, and whether it is a watch. */
  private readonly streams = new Map<ClientHttp2Stream, boolean>();
  private capacity = 0;
  private streamEndedAt = -Infinity;
  private bytesSeen = 0;
  private quietTicks = 0;
  private lastAcceptedStream = Infinity;
  private hasTimedOut = false;

  constructor(
    private readonly socket: Socket,
    private readonly options: PingedConnectionOptions,
  ) {
    const session = connect(new URL(options.server).origin, {
      createConnection: () => socket,
      settings: { enablePush: false, initialWindowSize: STREAM_WINDOW_BYTES },
    });
    this.session = session;
    const ticker = setInterval(() => this.tick(), options.silenceMs / TICKS_TO_DEATH).unref();
    session.once('connect', () => session.destroyed || session.setLocalWindowSize(CONNECTION_WINDOW_BYTES));
    session.on('goaway', (_code, lastStream) => (this.lastAcceptedStream = lastStream));
    this.ready = new Promise((resolve, reject) => {
      const lost = (cause: unknown): void =>
        reject(new ConnectionError('unreachable', `Cannot reach ${options.server}: ${describeCause(cause)}`));
      session.on('remoteSettings', ({ maxConcurrentStreams = MAX_STREAMS }) => {
        this.capacity = Math.min(maxConcurrentStreams, MAX_STREAMS);
        if (this.streams.size === 0) session.unref();
        resolve();
      });
      session.on('error', lost);
      session.once('close', () => {
        lost(new Error('the connection closed'));
        clearInterval(ticker);
        options.onClose();
      });
    });
  }

  get isOpen(): boolean {
    return !this.session.closed && !this.session.destroyed;
  }

  get hasRoom(): boolean {
    return this.isOpen && !this.hasTimedOut && this.streams.size < this.capacity;
  }

  /** Sends a GET. With `streamed`, a 200 resolves at its headers. Call it only while `hasRoom`. */
  get(outgoing: HttpRequest, streamed = false): Promise<HttpResponse> {
    const { path, headers, deadlineMs, signal } = outgoing;
    const { server } = this.options;
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const stream = this.session.request({ ':path': path, ...headers }, { endStream: true });
      const { id = 0 } = stream;
      this.track(stream, streamed);
      const settle = (): void => {
        stream.off('close', closedEarly);
        clearTimeout(deadline);
        stopListening();
      };
      const fail = (error: Error): void => {
        settle();
        reject(error);
        stream.destroy();
      };
      const broke = (cause: unknown): void => {
        if (cause instanceof ConnectionError) return fail(cause);
        const refused = stream.rstCode === constants.NGHTTP2_REFUSED_STREAM || id > this.lastAcceptedStream;
        const message = `${streamed ? 'A watch on' : 'A request to'} ${server} broke: ${describeCause(cause)}`;
        fail(new ConnectionError(refused ? 'unsent' : 'broken', message));
      };
      const closedEarly = (): void => broke(new Error('the connection closed'));
      const stopListening = onAbort(signal, fail);
      const deadline = setTimeout(() => {
        this.hasTimedOut = true;
        fail(new ConnectionError('deadline', `${server} did not answer within ${deadlineMs / 1000} s`));
      }, deadlineMs);

      stream.on('error', broke).on('close', closedEarly);
      stream.once('response', (received) => {
        const head = { status: received[':status'] ?? 0, headers: received };
        // Node ends the streams of a cut connection as if in good order, but with a reset code.
        const isComplete = (): boolean => !stream.rstCode;
        if (!streamed || head.status !== 200) {
          return collect(stream, head, outgoing, broke, (answer) => {
            if (!isComplete()) return closedEarly();
            settle();
            resolve(answer);
          });
        }
        settle();
        const body = bodyStream(stream, server, isComplete);
        stream.off('error', broke);
        resolve({ ...head, text: '', stream: body });
      });
    });
  }

  close(reason?: Error): void {
    this.session.destroy(reason);
    // The session alone would wait for a peer that may never answer.
    this.socket.destroy();
  }

  private track(stream: ClientHttp2Stream, isWatch: boolean): void {
    this.streams.set(stream, isWatch);
    this.session.ref();
    stream.once('close', () => {
      this.streams.delete(stream);
      this.streamEndedAt = performance.now();
      if (this.streams.size > 0) return;
      if (this.hasTimedOut) this.close();
      else this.session.unref();
    });
  }

  private tick(): void {
    const { bytesRead } = this.socket;
    this.quietTicks = bytesRead === this.bytesSeen ? this.quietTicks + 1 : 0;
    this.bytesSeen = bytesRead;
    if (this.quietTicks < TICKS_TO_PING) return;
    const isNeeded = this.isOpen && this.options.isNeeded(performance.now() - this.streamEndedAt);
    if (this.streams.size === 0 && !isNeeded) return this.close();
    if (!this.isOpen) {
      // After a GOAWAY Node sends no pings. Ending the watches moves them to a connection that has them.
      for (const [stream, isWatch] of this.streams) if (isWatch) stream.close();
    } else if (this.quietTicks === TICKS_TO_PING) {
      this.session.ping(() => {});
    } else if (this.quietTicks >= TICKS_TO_DEATH) {
      const { server, silenceMs } = this.options;
      const error = new ConnectionError('silent', `${server} has been silent for ${silenceMs / 1000} s`);
      this.close(error);
      this.options.onSilent(error);
    }
  }
}
