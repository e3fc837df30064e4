// The agent: it keeps tunnels to the gateways, and gives the connections that come through them to its `Forwarder`.
//
// The gateways share one address, and it cannot know how many there are. So it goes on dialling, ever more slowly, and
// keeps a tunnel to each new one that it meets. Gaining or losing one starts the search afresh.

import { once } from 'node:events';
import { performServerHandshake, type ServerHttp2Session, type ServerHttp2Stream } from 'node:http2';
import type { TLSSocket } from 'node:tls';
import type { RestClient } from '../kube/rest-client.ts';
import type { KubeClient } from '../kube/types.ts';
import { createDial } from '../net/dial.ts';
import { backoff, pause, settlesWithin } from '../primitives/waiting.ts';
import type { Logger } from '../telemetry/log.ts';
import { messageOf } from '../telemetry/message.ts';
import { type AgentConfig, AgentSecret } from './agent-secret.ts';
import { Forwarder, type OwnName } from './forwarder.ts';
import {
  AGENT_PROTOCOL,
  GATEWAY_NAME,
  greet,
  HANDSHAKE_MS,
  type Message,
  NOT_ADMITTED,
  Refusal,
  signedBy,
} from './handshake.ts';
import { CONNECTION_PATH, type Notice, PROTOCOL_HEADER, SESSION_OPTIONS, supervise } from './session.ts';

const MAX_TUNNELS = 16;
const FIRST_PAUSE_MS = 50;
/** The longest pause between dials: with no tunnel, with one, with more, and after a refusal. */
const LONGEST_PAUSE_MS = { none: 5000, one: 10_000, more: 60_000, refused: 30_000 };
const DRAIN_MS = 5000;
/** For the last answers to leave the process. */
const FLUSH_MS = 100;

export class Agent {
  readonly #secret: AgentSecret;
  readonly #forwarder: Forwarder;
  /** By the gateway's id. */
  readonly #tunnels = new Map<unknown, { session: ServerHttp2Session; socket: TLSSocket }>();
  readonly #stopping = new AbortController();
  #config: AgentConfig | undefined;
  /** The CAs that a gateway has announced, until they are in the Secret. */
  #unstoredCa: string | undefined;
  #waking = new AbortController();
  #fruitlessDials = 0;
  #problem: string | undefined;
  /** Whether `onDisowned` has succeeded since the last tunnel was made. */
  #hasLeft = false;

  /** It starts as it is made. Both clients are of its own cluster. */
  constructor(
    client: KubeClient,
    rest: Pick<RestClient, 'sendOnce'>,
    own: OwnName,
    private readonly log: Logger,
    /** Called each time that the gateways say that they know no such agent, until it resolves to true. */
    private readonly onDisowned: () => Promise<boolean> = () => Promise.resolve(true),
  ) {
    this.#secret = new AgentSecret(client, own);
    this.#forwarder = new Forwarder(rest, own);
    void this.#search();
  }

  unready(): string | undefined {
    return this.#tunnels.size > 0 ? undefined : (this.#problem ?? 'connecting');
  }

  /** Opens a connection on which a gateway has admitted this cluster. `hello` says what it is for. */
  async connect(hello: Message): Promise<{ socket: TLSSocket; answer: Message }> {
    const { gateway, proxy, ca, cluster, token, key } = (this.#config ??= await this.#secret.read());
    const route = { server: gateway, proxyUrl: proxy, certificateName: GATEWAY_NAME };
    const dial = createDial(route, { ca }, HANDSHAKE_MS, this.#stopping.signal);
    const socket = (await dial([AGENT_PROTOCOL])) as TLSSocket;
    const timer = setTimeout(() => socket.destroy(new Error(`${gateway} did not answer`)), HANDSHAKE_MS);
    try {
      return { socket, answer: await greet(socket, { ...hello, cluster, token, ...signedBy(socket, key) }) };
    } catch (error) {
      socket.destroy();
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    this.#waking.abort();
    for (const { session } of this.#tunnels.values()) session.close();
    await settlesWithin(this.#forwarder.drain(), DRAIN_MS);
    await pause(FLUSH_MS);
    for (const { socket } of this.#tunnels.values()) socket.destroy();
  }

  async #search(): Promise<void> {
    const { signal } = this.#stopping;
    while (!signal.aborted) {
      this.#waking = new AbortController();
      let isRefused = false;
      try {
        await this.#syncSecret();
        if (this.#tunnels.size < MAX_TUNNELS) await this.#addTunnel();
      } catch (error) {
        isRefused = error instanceof Refusal;
        if (!signal.aborted) this.#report(`${isRefused ? 'The gateway refuses: ' : ''}${messageOf(error)}`);
        if (!this.#hasLeft && this.#problem?.endsWith(NOT_ADMITTED)) this.#hasLeft = await this.onDisowned();
      }
      const { none, one, more, refused } = LONGEST_PAUSE_MS;
      const longestMs = isRefused ? refused : ([none, one][this.#tunnels.size] ?? more);
      await pause(backoff(++this.#fruitlessDials, FIRST_PAUSE_MS, longestMs), this.#waking.signal);
      // A tunnel that is lost as soon as it is made must not cause a tight loop.
      await pause(FIRST_PAUSE_MS / 2, signal);
    }
  }

  /** A new manifest may be what mends a problem. While the API server is down, what was last read will do. */
  async #syncSecret(): Promise<void> {
    try {
      if (this.#unstoredCa) await this.#secret.trust(this.#unstoredCa);
      this.#unstoredCa = undefined;
      if (this.#problem && this.#tunnels.size === 0) this.#config = await this.#secret.read();
    } catch (error) {
      if (!this.#config) throw error;
    }
  }

  async #addTunnel(): Promise<void> {
    const known = [...this.#tunnels.keys()];
    const { socket, answer } = await this.connect({ purpose: 'tunnel', known });
    if (known.includes(answer.gateway) || this.#stopping.signal.aborted) return void socket.destroy();
    const session = performServerHandshake(socket, SESSION_OPTIONS);
    supervise(session, socket);
    session.on('stream', (stream, headers) => {
      stream.on('error', () => {});
      if (headers[':path'] !== CONNECTION_PATH)
        return void this.#takeNotice(stream).catch(() => stream.destroy());
      if (stream.closed || stream.destroyed) return;
      // The answer leaves only in a later turn of the event loop, and so after the forwarder has read its clock.
      stream.respond();
      this.#forwarder.accept(stream, headers[PROTOCOL_HEADER]);
    });
    this.#tunnels.set(answer.gateway, { session, socket });
    [this.#problem, this.#fruitlessDials, this.#hasLeft] = [undefined, 0, false];
    this.log.info({ tunnels: this.#tunnels.size }, 'Connected to a gateway');
    socket.once('close', () => {
      this.#tunnels.delete(answer.gateway);
      this.log.info({ tunnels: this.#tunnels.size }, 'Disconnected from a gateway');
      this.#searchAfresh();
    });
  }

  async #takeNotice(stream: ServerHttp2Stream): Promise<void> {
    const chunks: Buffer[] = [];
    await once(
      stream.on('data', (chunk: Buffer) => chunks.push(chunk)),
      'end',
    );
    stream.respond({}, { endStream: true });
    const { ca, isLeaving } = JSON.parse(Buffer.concat(chunks).toString()) as Notice;
    const isNewCa = ca !== undefined && ca.trim() !== this.#config!.ca;
    if (isNewCa) this.#unstoredCa = this.#config!.ca = ca.trim();
    if (isNewCa || isLeaving) this.#searchAfresh();
  }

  #searchAfresh(): void {
    this.#fruitlessDials = 0;
    this.#waking.abort();
  }

  /** With a tunnel open, a failed dial only means that one more gateway was not found. */
  #report(problem: string): void {
    if (this.#tunnels.size > 0) return this.log.debug(problem);
    if (problem === this.#problem) return;
    this.#problem = problem;
    this.log.warn({ problem }, 'No tunnel to a gateway');
  }
}
