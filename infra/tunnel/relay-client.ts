// How a watcher or worker gets a connection to a cluster's agent. One address may hide several gateways, any of which
// may be down, frozen or without that agent. So attempts follow one another, a slow one is overtaken by the next as in
// Happy Eyeballs, and the first that an agent accepts wins. The caller then sees no outage, and its watches resume.

import type { Socket } from 'node:net';
import type { TLSSocket } from 'node:tls';
import { createDial } from '../net/dial.ts';
import { ConnectionError, describeCause } from '../net/errors.ts';
import type { Relay } from '../net/relay.ts';
import { onAbort, pause, settlesWithin, unlessAborted } from '../primitives/waiting.ts';
import { GATEWAY_NAME, greet, HANDSHAKE_MS, proofOf, Refusal } from './handshake.ts';

const OVERTAKE_MS = 400;
/** A gateway is near, and a handshake with a frozen one takes a turn from the others. */
const TLS_MS = 2000;
const RETRY_MS = 75;
/** A cluster that was out of reach the last time gets one round, since it may be off for weeks. */
const MAX_ATTEMPTS = 20;

/** With these a process verifies a gateway, and proves itself to it. */
export interface ClientCredentials {
  ca: string;
  clientKey: string;
}

export interface Gateways {
  /** Their relay ports, each as `host:port`. */
  addresses: readonly string[];
  credentials(): Promise<ClientCredentials>;
}

/** The route to the agents of one identity. `cluster` names it in errors. */
export function relayTo(cluster: string, identity: string, gateways: Gateways): Relay {
  const { addresses } = gateways;
  let wasReached = true;

  async function race(protocols: string[], over: AbortController): Promise<Socket> {
    const { signal } = over;
    const credentials = await unlessAborted(gateways.credentials(), signal);
    const count = Math.max(addresses.length, wasReached ? MAX_ATTEMPTS : 2);
    const first = Math.floor(Math.random() * addresses.length);
    const attempts: Promise<void>[] = [];
    let winner: Socket | undefined;
    let failure: unknown;
    const won = (socket: Socket): void => {
      if (winner) socket.destroy();
      winner ??= socket;
      over.abort();
    };
    const failed = (error: unknown): void => {
      // A gateway's own word says more than another's silence.
      if (!signal.aborted && !(failure instanceof Refusal)) failure = error;
    };
    while (attempts.length < count && !signal.aborted) {
      if (attempts.length >= addresses.length) await pause(RETRY_MS, signal);
      const address = addresses[(first + attempts.length) % addresses.length]!;
      const attempt = open(address, credentials, identity, protocols, signal).then(won, failed);
      attempts.push(attempt);
      await settlesWithin(attempt, OVERTAKE_MS);
    }
    await Promise.all(attempts);
    if (winner && !winner.destroyed) return winner;
    throw failure ?? new Error(`no agent answered within ${HANDSHAKE_MS / 1000} s`);
  }

  return async (protocols, closed) => {
    closed.throwIfAborted();
    const over = new AbortController();
    const timer = setTimeout(() => over.abort(new Error('the hub did not answer in time')), HANDSHAKE_MS);
    const stopListening = onAbort(closed, () => over.abort());
    try {
      const socket = await race(protocols, over);
      wasReached = true;
      return socket;
    } catch (cause) {
      closed.throwIfAborted();
      wasReached = false;
      const why = describeCause(cause).replace(/^Cannot reach https:\/\//, 'no answer from the gateways at ');
      throw new ConnectionError('unreachable', `Cannot reach ${cluster}: ${why}`);
    } finally {
      clearTimeout(timer);
      stopListening();
    }
  };
}

async function open(
  address: string,
  { ca, clientKey }: ClientCredentials,
  identity: string,
  protocols: string[],
  signal: AbortSignal,
): Promise<Socket> {
  const route = { server: `https://${address}`, certificateName: GATEWAY_NAME, ignoresProxyVariables: true };
  const socket = (await createDial(route, { ca }, TLS_MS, signal)(protocols)) as TLSSocket;
  const stopListening = onAbort(signal, () => socket.destroy());
  try {
    signal.throwIfAborted();
    await greet(socket, { identity, proof: proofOf(socket, clientKey) });
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  } finally {
    stopListening();
  }
}
