// Opens connections: TCP, then an HTTP or SOCKS5 proxy if there is one, then TLS. With a guard, the address that is
// dialled is always one that the guard has judged, so a name that changes its answer in DNS gains nothing.

import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { connect, isIP, type LookupFunction, type Socket } from 'node:net';
import { unescape } from 'node:querystring';
import { setImmediate } from 'node:timers/promises';
import { checkServerIdentity, connect as connectTls, type SecureContext } from 'node:tls';
import { Semaphore } from '../primitives/limiters.ts';
import { onAbort, type Signal, unlessAborted } from '../primitives/waiting.ts';
import { ConnectionError, describeCause } from './errors.ts';
import { addressOf, type HostPort, proxyAuthorization, proxyOf, type ProxyRoute } from './proxy.ts';
import type { Relay } from './relay.ts';
import { secureContextOf, type TlsIdentity } from './trust.ts';

/** Resolves with a socket that is ready for the first byte of HTTP. `protocols` are offered in TLS. */
export type Dial = (protocols: string[]) => Promise<Socket>;

const TCP_KEEPALIVE_MS = 5000;
/**
 * How many of a process's dials to one server are under way at once. Many clients can share a server, as tenants of one
 * cluster do. Once their handshakes take longer than the timeout, each is wasted and repeated, and it never recovers.
 */
const DIALS_AT_ONCE = 8;

/** Decides where a connection may lead when a stranger chose its address. Each refusal is thrown. */
export interface AddressGuard {
  /** Refuses what it can without looking the host up. */
  check(host: string, port: number): void;
  /** The allowed addresses of a host, at least one. Only these may be dialled. */
  resolve(host: string, port: number): Promise<string[]>;
  /** Whether this very name is listed, so that a proxy may look it up. */
  listsName(host: string, port: number): boolean;
}

/** Networks that only an explicit entry opens. */
export interface ClosedNetworks {
  /** Names them in refusals. */
  readonly title: string;
  /** `bits` is the prefix length of the widest that has the address. Unless `isComplete`, there may be more of them. */
  find(address: string): Promise<{ bits: number | undefined; isComplete: boolean }>;
}

export interface DialRoute extends ProxyRoute {
  tlsServerName?: string;
  /** The name that the server's certificate must have, if it is not the one that SNI carries. */
  certificateName?: string;
  /** Gives the connections in place of the server's address, which then only names it. */
  relay?: Relay;
  insecureSkipTlsVerify?: boolean;
  guard?: AddressGuard;
}

const dialsByRoute = new Map<string, { turns: Semaphore; count: number }>();

/** Calls `dial` in its turn among those of the route, unless `giveUp` aborts first. */
async function inTurn(
  route: string,
  isUrgent: boolean,
  giveUp: Signal,
  dial: () => Promise<Socket>,
): Promise<Socket> {
  const dials = dialsByRoute.get(route) ?? { turns: new Semaphore(DIALS_AT_ONCE), count: 0 };
  dialsByRoute.set(route, dials);
  dials.count++;
  try {
    await dials.turns.acquire(giveUp, isUrgent);
    return await dial().finally(() => dials.turns.release());
  } finally {
    if (--dials.count === 0) dialsByRoute.delete(route);
  }
}

/**
 * The HTTP proxy that takes this route's requests itself, each with its whole URL, since most allow a tunnel only for
 * TLS. A guarded route always has a tunnel, which leads to the address that was judged.
 */
export function forwardingProxyOf(config: DialRoute): URL | undefined {
  const url = config.server.startsWith('http:') && !config.guard ? proxyOf(config)?.url : undefined;
  return url?.protocol.startsWith('http') ? url : undefined;
}

/**
 * `timeoutMs` is for the wait for a turn, and again for TCP, the proxy and TLS together. `closed` ends the dials that
 * are under way.
 */
export function createDial(
  config: DialRoute,
  tls: TlsIdentity,
  timeoutMs: number,
  closed: AbortSignal,
): Dial {
  const { guard, relay, insecureSkipTlsVerify: insecure } = config;
  if (relay) return (protocols) => relay(protocols, closed);
  const server = new URL(config.server);
  const { url: proxy, title, isOperators } = proxyOf(config) ?? {};
  const isTunnelled = proxy && !forwardingProxyOf(config);
  const route = proxy ? `${config.server} through ${title}` : config.server;
  const name = config.tlsServerName ?? addressOf(server).host;
  let serverContext: SecureContext | undefined;
  let proxyContext: SecureContext | undefined;

  /**
   * The server's CA, client certificate and `insecure` hold for the proxy too, but a stranger's never for the
   * operator's proxy. Unlike in kubectl, the system's store counts beside a CA.
   */
  async function secureProxy(tcp: Socket, url: URL, signal: AbortSignal): Promise<Socket> {
    const isApart = guard && isOperators;
    const socket = connectTls({
      socket: tcp,
      secureContext: (proxyContext ??= secureContextOf(isApart ? {} : tls, true)),
      ...verifying(addressOf(url).host),
      rejectUnauthorized: Boolean(isApart) || !insecure,
    }).on('error', ignore);
    await once(socket, 'secureConnect', { signal });
    return socket;
  }

  async function establish(tcp: Socket, protocols: string[], signal: AbortSignal): Promise<Socket> {
    await once(tcp, 'connect', { signal });
    let socket = proxy?.protocol === 'https:' ? await secureProxy(tcp, proxy, signal) : tcp;
    if (isTunnelled) socket = await tunnel(socket, proxy, await destinationOf(server, guard, signal), signal);
    if (server.protocol === 'http:') return setImmediate(socket);
    const secure = connectTls({
      socket,
      secureContext: (serverContext ??= secureContextOf(tls, !tls.ca && !insecure)),
      ...verifying(name, config.certificateName),
      ALPNProtocols: protocols,
      rejectUnauthorized: !insecure,
    }).on('error', ignore);
    await once(secure, 'secureConnect', { signal });
    // Inside the handshake's callback, TLS would hold a write back until other code had run.
    await setImmediate();
    return secure;
  }

  return async (protocols) => {
    closed.throwIfAborted();
    const { host, port } = addressOf(proxy ?? server);
    const hopGuard = isOperators ? undefined : guard;
    try {
      const target = addressOf(server);
      guard?.check(target.host, target.port);
      if (proxy) hopGuard?.check(host, port);
    } catch (cause) {
      throw new ConnectionError('unreachable', `Cannot reach ${route}: ${describeCause(cause)}`);
    }
    const giveUp = new AbortController();
    const timer = setTimeout(() => giveUp.abort(), timeoutMs);
    const stopListening = onAbort(closed, () => giveUp.abort());
    const options = { noDelay: true, keepAlive: true, keepAliveInitialDelay: TCP_KEEPALIVE_MS };
    const lookup = hopGuard && guardedLookup(hopGuard, port);
    let tcp: Socket | undefined;
    giveUp.signal.addEventListener('abort', () => tcp?.destroy());
    try {
      // A route without a guard is the operator's own, and tenants of the same server must not crowd it out.
      return await inTurn(`${server.host} ${name} ${proxy?.href}`, !guard, giveUp.signal, async () => {
        timer.refresh();
        // An address is not looked up, so `lookup` would never see it.
        if (hopGuard && isIP(host)) await unlessAborted(hopGuard.resolve(host, port), giveUp.signal);
        tcp = connect({ host, port, lookup, ...options }).on('error', ignore);
        const socket = await establish(tcp, protocols, giveUp.signal);
        if (socket.destroyed || tcp.destroyed)
          throw socket.errored ?? new Error('the connection closed at once');
        return socket;
      });
    } catch (cause) {
      tcp?.destroy();
      closed.throwIfAborted();
      const late = tcp
        ? `no connection within ${timeoutMs / 1000} s`
        : `not tried, since this process's other connections to it were still being opened after ${timeoutMs / 1000} s`;
      const why = giveUp.signal.aborted ? late : describeCause(cause);
      throw new ConnectionError('unreachable', `Cannot reach ${route}: ${why}`);
    } finally {
      clearTimeout(timer);
      stopListening();
    }
  };
}

/** The socket gets the very addresses that were checked, so a second answer from DNS changes nothing. */
function guardedLookup(guard: AddressGuard, port: number): LookupFunction {
  return (host, { all }, done) => {
    guard.resolve(host, port).then(
      (found) => {
        const addresses = found.map((address) => ({ address, family: isIP(address) }));
        if (all) done(null, addresses);
        else done(null, addresses[0]!.address, addresses[0]!.family);
      },
      (error: Error) => done(error, []),
    );
  };
}

/** A proxy would look a name up where no guard sees it, so it is given the checked address. */
async function destinationOf(
  server: URL,
  guard: AddressGuard | undefined,
  signal: AbortSignal,
): Promise<HostPort> {
  const { host, port } = addressOf(server);
  if (!guard || guard.listsName(host, port)) return { host, port };
  const [address] = await unlessAborted(guard.resolve(host, port), signal);
  return { host: address!, port };
}

async function tunnel(
  socket: Socket,
  proxy: URL,
  destination: HostPort,
  signal: AbortSignal,
): Promise<Socket> {
  if (proxy.protocol.startsWith('socks5')) {
    const [userId, password] = [unescape(proxy.username), unescape(proxy.password)];
    const { SocksClient } = await import('socks');
    const connection = await SocksClient.createConnection({
      command: 'connect',
      existing_socket: socket,
      destination,
      proxy: { type: 5, ...addressOf(proxy), userId, password },
    });
    return connection.socket;
  }
  const { host, port } = destination;
  const path = `${isIP(host) === 6 ? `[${host}]` : host}:${port}`;
  const headers = { host: path, ...proxyAuthorization(proxy) };
  const asking = request({ method: 'CONNECT', path, headers, createConnection: () => socket });
  asking.on('error', ignore).end();
  const [{ statusCode }] = (await once(asking, 'connect', { signal })) as [IncomingMessage];
  if (statusCode !== 200) throw new Error(`the proxy answered ${statusCode}`);
  return socket;
}

/** SNI may not carry an IP address, but the certificate is checked against it all the same. */
function verifying(
  name: string,
  certified = name,
): { servername?: string; checkServerIdentity: typeof checkServerIdentity } {
  return {
    servername: isIP(name) ? undefined : name,
    checkServerIdentity: (_host, certificate) => checkServerIdentity(certified, certificate),
  };
}

/** Whoever uses the socket hears of its errors. This keeps one that falls between two users from being thrown. */
function ignore(): void {}
