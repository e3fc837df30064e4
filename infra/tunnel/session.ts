// What both ends of a tunnel share. A tunnel is an HTTP/2 session with the roles reversed: the agent has dialled, and is
// the server. Only the gateway can open a stream, and there are two sorts:
//
//   POST /connection   one client's connection, byte for byte. A header names its protocol, `h2` or `http/1.1`
//   POST /notice       a `Notice`, as JSON

import type { Http2Session } from 'node:http2';
import type { Socket } from 'node:net';

export const CONNECTION_PATH = '/connection';
export const NOTICE_PATH = '/notice';
export const PROTOCOL_HEADER = 'longshore-protocol';
/** The most that either end buffers of one connection whose reader is slow. */
export const STREAM_WINDOW_BYTES = 512 * 1024;
const SESSION_WINDOW_BYTES = 8 * 2 ** 20;
export const SESSION_OPTIONS = {
  settings: { enablePush: false, initialWindowSize: STREAM_WINDOW_BYTES },
  /** In megabytes. Past it Node refuses new streams. */
  maxSessionMemory: 64,
};

const TICK_MS = 1000;
/** Counted in ticks, so that a pause of this process is not blamed on the peer. Clients notice a silence sooner. */
const TICKS_TO_PING = 3;
const TICKS_TO_DEATH = 10;

/** What a gateway tells its agents. */
export interface Notice {
  /** The CAs to trust from now on, as PEM. */
  ca?: string;
  /** It will stop soon, so the agent should look for others. */
  isLeaving?: boolean;
}

/** Ends the session and its socket together, and when the peer has gone silent. `onTick` is told the new bytes. */
export function supervise(session: Http2Session, socket: Socket, onTick?: (bytes: number) => void): void {
  let [seen, quietTicks] = [socket.bytesRead, 0];
  const ticker = setInterval(() => {
    const bytes = socket.bytesRead - seen;
    seen += bytes;
    quietTicks = bytes > 0 ? 0 : quietTicks + 1;
    if (quietTicks >= TICKS_TO_DEATH) socket.destroy();
    else if (quietTicks === TICKS_TO_PING && !session.destroyed) session.ping(() => {});
    onTick?.(bytes);
  }, TICK_MS).unref();
  session.once('connect', () => session.destroyed || session.setLocalWindowSize(SESSION_WINDOW_BYTES));
  // The session alone would wait for a peer that may never close.
  session.on('error', () => socket.destroy()).once('close', () => socket.destroy());
  socket.once('close', () => {
    clearInterval(ticker);
    session.destroy();
  });
}
