// The agent's side of a member's webhooks. Its API server connects to the agent's Service, and each such connection is
// carried to a gateway on one of its own, byte for byte. TLS ends at the gateway, so the agent has no certificate, and
// neither sees nor changes a review.

import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { backoff, pause } from '../primitives/waiting.ts';
import type { Logger } from '../telemetry/log.ts';
import { messageOf } from '../telemetry/message.ts';

export const REVIEW_PURPOSE = 'webhooks';
/** For one agent, and for one cluster at one gateway. */
export const MAX_REVIEW_CONNECTIONS = 128;
/** The gateways' address may lead to one that is down or starting. */
const ATTEMPTS = 12;
/** While stopping, a connection is closed once it has been quiet for this long after an answer. */
const QUIET_MS = 200;
const DRAIN_MS = 5000;

/** Joins two connections. What one has yet to send when the other ends is still sent. */
export function splice(one: Socket, other: Socket): void {
  for (const [from, to] of [
    [one, other],
    [other, one],
  ] as const) {
    from.on('error', () => from.destroy()).once('close', () => to.destroySoon());
    if (from.destroyed) to.destroy();
    else from.pipe(to);
  }
}

export class ReviewCarrier {
  readonly #server = createServer({ noDelay: true }, (socket) => void this.#carry(socket));
  /** When each connection was last answered. Infinity while it awaits an answer. */
  readonly #answeredAt = new Map<Socket, number>();

  /** `connect` opens a connection that a gateway has admitted for `REVIEW_PURPOSE`. */
  constructor(
    private readonly connect: () => Promise<Socket>,
    private readonly log: Logger,
  ) {
    this.#server.maxConnections = MAX_REVIEW_CONNECTIONS;
  }

  /** Resolves to the port. */
  async listen({ host, port }: { host: string; port: number }): Promise<number> {
    await once(this.#server.listen(port, host || undefined), 'listening');
    return (this.#server.address() as AddressInfo).port;
  }

  /** Goes on accepting for `delay` ms, while the Service drops this pod, and then lets the reviews under way finish. */
  async close(delay: number): Promise<void> {
    await pause(delay);
    this.#server.close();
    const deadline = performance.now() + DRAIN_MS;
    while (this.#answeredAt.size > 0) {
      const now = performance.now();
      for (const [socket, at] of this.#answeredAt)
        if (now > Math.min(at + QUIET_MS, deadline)) socket.destroy();
      await pause(QUIET_MS / 4);
    }
  }

  async #carry(caller: Socket): Promise<void> {
    this.#answeredAt.set(caller, Infinity);
    caller.on('error', () => caller.destroy()).once('close', () => this.#answeredAt.delete(caller));
    for (let attempt = 1; !caller.destroyed; attempt++) {
      try {
        const gateway = await this.connect();
        splice(caller, gateway);
        const note = (at: number): unknown => caller.destroyed || this.#answeredAt.set(caller, at);
        caller.on('data', () => note(Infinity));
        gateway.on('data', () => note(performance.now()));
        return;
      } catch (error) {
        if (attempt < ATTEMPTS) await pause(backoff(attempt, 10, 200));
        else {
          this.log.warn({ problem: messageOf(error) }, 'Cannot carry a review to a gateway');
          caller.destroy();
        }
      }
    }
  }
}
