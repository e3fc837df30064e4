// An HTTP agent that dials only what an allow-list permits. It is behind the SDK's `guardedAgent`.

import { setMaxListeners } from 'node:events';
import { Agent as HttpAgent } from 'node:http';
import { Agent as HttpsAgent } from 'node:https';
import { isIP } from 'node:net';
import { messageOf } from '../telemetry/message.ts';
import { AllowList } from './allow-list.ts';
import { type AddressGuard, type ClosedNetworks, createDial } from './dial.ts';
import { isProxyUrl, PROXY_URL_RULE } from './proxy.ts';

export const CONNECT_MS = 10_000;

/** Where a `guardedAgent` or a `guardedProxy` may connect. */
export interface GuardOptions {
  /**
   * Hosts, `*.domain`, addresses or CIDRs, each with an optional `:PORT` or `:FROM-TO`. Loopback, link-local and
   * metadata addresses pass only if they are listed as such. Default: `['*']`.
   */
  allow?: readonly string[] | undefined;
  /** Names the list in refusals, such as the setting that it comes from. */
  title?: string | undefined;
  /** The run's `ctx.closedNetworks`. An address in them passes only if `allow` names it, as `*` does not. */
  closed?: ClosedNetworks | undefined;
}

/** Where a `guardedAgent` may connect, and how. */
export interface GuardedAgentOptions extends GuardOptions {
  /** True for `node:https`, and false for `node:http`. */
  secure: boolean;
  /** An `http://`, `https://` or `socks5://` proxy to tunnel through. It need not be on the list. */
  proxy?: string | undefined;
  /** Certificates to trust, as PEM, in place of the system's. */
  ca?: string | undefined;
  /** Accepts any certificate. Default: false. */
  insecure?: boolean | undefined;
}

export function guardOf({ allow, title = 'the allow-list', closed }: GuardOptions): AddressGuard {
  try {
    return new AllowList(allow, title, closed);
  } catch (cause) {
    throw new TypeError(`${title} ${messageOf(cause)}`, { cause });
  }
}

export function createGuardedAgent(options: GuardedAgentOptions): HttpAgent {
  const { secure, proxy, ca, insecure = false } = options;
  const guard = guardOf(options);
  if (proxy && !isProxyUrl(proxy)) throw new TypeError(`A proxy ${PROXY_URL_RULE}`);
  const route = {
    guard,
    proxyUrl: proxy,
    trustsProxy: true,
    ignoresProxyVariables: true,
    insecureSkipTlsVerify: insecure,
  };
  const closing = new AbortController();
  setMaxListeners(0, closing.signal);
  const agent = new (secure ? HttpsAgent : HttpAgent)({ keepAlive: true });
  const destroy = agent.destroy.bind(agent);

  agent.createConnection = ({ host, port }, done) => {
    const connect = async (): Promise<Parameters<NonNullable<typeof done>>[1]> => {
      const server = `${secure ? 'https' : 'http'}://${isIP(host!) === 6 ? `[${host}]` : host}:${port}`;
      return createDial({ ...route, server }, { ca }, CONNECT_MS, closing.signal)(['http/1.1']);
    };
    connect().then(
      (socket) => done!(null, socket),
      (error: Error) => done!(error, undefined!),
    );
    return undefined;
  };
  agent.destroy = () => {
    closing.abort(new Error('The agent was destroyed'));
    destroy();
  };
  return agent;
}
