// The gateway's side of the tunnels, by which Longshore reaches a cluster that accepts no connection.
//
//   watcher, worker ──TLS──▶ relay port │ gateway │ agents' port ◀──TLS── agent ──TLS──▶ API server
//   (relay-client.ts)                                              (agent.ts, forwarder.ts)
//
// The gateway only joins a client's connection to a stream of a tunnel, and parses no request or response. So pings, flow
// control and a write's expiry run between the client and the agent, and nothing here can repeat a request. Gateways
// share no state: an agent keeps a tunnel to each that it meets, and a client tries until it finds one that has it.
//
// A tunnel carries nothing that the agent has begun. For its API server's reviews the agent opens other connections
// (review-carrier.ts), which are admitted and cut off as its tunnels are.

import { randomUUID } from 'node:crypto';
import { type ClientHttp2Session, connect } from 'node:http2';
import type { TLSSocket } from 'node:tls';
import { isSameSecret } from '../primitives/secrets.ts';
import type { Logger } from '../telemetry/log.ts';
import { Entrance } from './entrance.ts';
import { AGENT_PROTOCOL, type Message, proofOf, Refusal, sendMessage, signerOf } from './handshake.ts';
import { MAX_REVIEW_CONNECTIONS, REVIEW_PURPOSE } from './review-carrier.ts';
import {
  CONNECTION_PATH,
  type Notice,
  NOTICE_PATH,
  PROTOCOL_HEADER,
  SESSION_OPTIONS,
  STREAM_WINDOW_BYTES,
  supervise,
} from './session.ts';

/** Enough for the replicas of a rollout, and for tunnels that have died unnoticed. */
const MAX_SOCKETS_PER_CLUSTER = 16;

/** Says who an agent is. An identity stands for one registration together with one key. */
export interface Directory {
  /** Resolves to the identity of an agent that has proved its key, or throws a `Refusal`. */
  admit(cluster: string, publicKey: string, token: string): Promise<string>;
  has(identity: string): boolean;
}

/** The webhooks of the same process. */
export interface Reviewer {
  /** Takes a connection that an API server has made to `host`. Undefined while none can be answered. */
  readonly carrier: ((socket: TLSSocket, host: unknown) => void) | undefined;
  /** Hears that a cluster, given as `TENANT/NAME`, has a new tunnel. */
  retry(cluster: string): void;
}

export interface GatewayCredentials {
  pair: { cert: string; key: string };
  /** The CAs that agents should trust, as PEM. */
  ca: string;
  /** What the installation's own processes prove that they have. */
  clientKey: string;
}

/** The connections of one identity. */
interface Connected {
  sockets: Set<TLSSocket>;
  tunnels: Set<Tunnel>;
}

export class TunnelGateway {
  /** For agents, who come from anywhere. */
  readonly agents = new Entrance([AGENT_PROTOCOL], (socket, hello) => this.#admitAgent(socket, hello));
  /** For the installation's own processes. It is a port of its own, so that it need not be exposed. */
  readonly relay = new Entrance(['h2', 'http/1.1'], (socket, hello) => this.#admitClient(socket, hello));
  readonly #id = randomUUID();
  readonly #connected = new Map<string, Connected>();
  /** By identity. They end with the webhooks' listener, which first finishes their reviews. */
  readonly #reviews = new Map<string, Set<TLSSocket>>();
  #credentials: GatewayCredentials | undefined;

  constructor(
    private readonly directory: Directory,
    private readonly log: Logger,
    private readonly reviewer: () => Reviewer | undefined,
  ) {}

  setCredentials(credentials: GatewayCredentials): void {
    if (credentials.ca !== this.#credentials?.ca) this.#notify({ ca: credentials.ca });
    this.#credentials = credentials;
    for (const entrance of [this.agents, this.relay]) entrance.setCertificate(credentials.pair);
  }

  tunnelsOf(identity: string): number {
    return this.#connected.get(identity)?.tunnels.size ?? 0;
  }

  /** Cuts off the agents that the directory has no more. */
  prune(): void {
    for (const [identity, { sockets }] of this.#connected) {
      if (!this.directory.has(identity)) for (const socket of sockets) socket.destroy();
    }
    for (const [identity, sockets] of this.#reviews) {
      if (!this.directory.has(identity)) for (const socket of sockets) socket.destroy();
    }
  }

  /** Takes no more agents, and has those that it has look for other gateways. It still relays. */
  leave(): void {
    this.agents.close();
    this.#notify({ isLeaving: true });
  }

  close(): void {
    this.agents.close();
    this.relay.close();
    for (const { sockets } of this.#connected.values()) for (const socket of sockets) socket.destroy();
  }

  #notify(notice: Notice): void {
    for (const { tunnels } of this.#connected.values()) for (const tunnel of tunnels) tunnel.notify(notice);
  }

  async #admitAgent(socket: TLSSocket, hello: Message): Promise<void> {
    const { cluster, token, purpose, known } = hello;
    const publicKey = signerOf(socket, hello);
    if (!publicKey || typeof cluster !== 'string') throw new Refusal('the agent has not proved its key');
    const identity = await this.directory.admit(cluster, publicKey, typeof token === 'string' ? token : '');
    if (socket.destroyed) return;
    if (purpose === REVIEW_PURPOSE) return this.#admitReviews(identity, socket, hello.host);
    if (purpose !== 'tunnel') throw new Refusal('this gateway does not serve that purpose');
    if (Array.isArray(known) && known.includes(this.#id)) {
      void sendMessage(socket, { gateway: this.#id });
      return socket.destroySoon();
    }
    const { tunnels } = this.#track(identity, socket);
    await sendMessage(socket, { gateway: this.#id });
    if (socket.destroyed) return;
    const tunnel = new Tunnel(socket);
    tunnels.add(tunnel);
    tunnel.notify({ ca: this.#credentials!.ca });
    this.log.info({ cluster, tunnels: tunnels.size }, 'An agent has connected');
    this.reviewer()?.retry(cluster);
    socket.once('close', () => {
      tunnels.delete(tunnel);
      this.log.info({ cluster, tunnels: tunnels.size }, 'An agent has disconnected');
    });
  }

  async #admitReviews(identity: string, socket: TLSSocket, host: unknown): Promise<void> {
    const carry = this.reviewer()?.carrier;
    if (!carry) throw new Refusal('this gateway serves no webhooks');
    const sockets = this.#reviews.get(identity) ?? new Set();
    if (sockets.size >= MAX_REVIEW_CONNECTIONS)
      throw new Refusal(`the cluster has ${sockets.size} connections for reviews to this gateway already`);
    this.#reviews.set(identity, sockets.add(socket));
    socket.once(
      'close',
      () => sockets.delete(socket) && sockets.size === 0 && this.#reviews.delete(identity),
    );
    await sendMessage(socket, {});
    carry(socket, host);
  }

  #track(identity: string, socket: TLSSocket): Connected {
    const connected = this.#connected.get(identity) ?? { sockets: new Set(), tunnels: new Set() };
    const { sockets } = connected;
    if (sockets.size >= MAX_SOCKETS_PER_CLUSTER)
      throw new Refusal(`the cluster has ${sockets.size} connections to this gateway already`);
    this.#connected.set(identity, connected);
    sockets.add(socket);
    socket.once(
      'close',
      () => sockets.delete(socket) && sockets.size === 0 && this.#connected.delete(identity),
    );
    return connected;
  }

  #admitClient(socket: TLSSocket, { identity, proof }: Message): void {
    if (!isSameSecret(proof, proofOf(socket, this.#credentials!.clientKey)))
      throw new Refusal("the gateway refuses this process's client key");
    const isKnown = typeof identity === 'string' && this.directory.has(identity);
    const open = [...((isKnown && this.#connected.get(identity)?.tunnels) || [])].filter(
      ({ isOpen }) => isOpen,
    );
    // A frozen agent leaves its first connection unanswered, and from then on the others are preferred.
    const least = Math.min(...open.map(({ unanswered }) => unanswered));
    const best = open.filter(({ unanswered }) => unanswered === least);
    if (best.length === 0) throw new Refusal('no agent is connected');
    best[Math.floor(Math.random() * best.length)]!.carry(socket);
  }
}

class Tunnel {
  /** The connections that were offered since the agent last took one. */
  unanswered = 0;
  readonly #session: ClientHttp2Session;
  #streams = 0;
  /** How many more bytes the agent may send in this tick, beyond what its streams' windows allow. */
  #credit = 0;

  constructor(socket: TLSSocket) {
    this.#session = connect('https://agent.invalid', { ...SESSION_OPTIONS, createConnection: () => socket });
    // Flow control bounds only data. Frames that nobody asked for would cost CPU without end.
    supervise(this.#session, socket, (bytes) => {
      if (bytes > this.#credit + (this.#streams + 1) * STREAM_WINDOW_BYTES) socket.destroy();
      this.#credit = 0;
    });
  }

  get isOpen(): boolean {
    return !this.#session.closed && !this.#session.destroyed;
  }

  notify(notice: Notice): void {
    if (!this.isOpen) return;
    const stream = this.#session.request({ ':method': 'POST', ':path': NOTICE_PATH });
    stream.on('error', () => {}).once('response', () => stream.destroy());
    stream.end(JSON.stringify(notice));
  }

  /** The client gets its answer only once the agent has taken the connection. */
  carry(client: TLSSocket): void {
    const headers = {
      ':method': 'POST',
      ':path': CONNECTION_PATH,
      [PROTOCOL_HEADER]: `${client.alpnProtocol}`,
    };
    const stream = this.#session.request(headers).on('error', () => {});
    this.unanswered++;
    this.#streams++;
    client.once('close', () => stream.destroy());
    stream.once('close', () => {
      this.#streams--;
      this.#credit += STREAM_WINDOW_BYTES;
      if (stream.readableEnded && !stream.rstCode) client.destroySoon();
      else client.destroy();
    });
    stream.once('response', () => {
      this.unanswered = 0;
      void sendMessage(client, {});
      client.pipe(stream).pipe(client);
      stream.on('data', (chunk: Buffer) => (this.#credit += 2 * chunk.length));
    });
  }
}
