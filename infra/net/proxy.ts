// Chooses the proxy for a server: the one that its config names, or else the one in `HTTPS_PROXY` or `HTTP_PROXY`. The
// variables are read by Go's rules, which differ from curl's, because kubectl's users have written them for those.

import { BlockList, isIP } from 'node:net';
import { unescape } from 'node:querystring';
import { domainToASCII } from 'node:url';
import { ConnectionError } from './errors.ts';

export interface HostPort {
  host: string;
  port: number;
}

export interface ProxyRoute {
  /** An http or https URL, perhaps with a path, without a trailing slash. */
  server: string;
  proxyUrl?: string;
  /** `proxyUrl` is the operator's own, so a guard judges only where it leads. */
  trustsProxy?: boolean;
  /** Without `proxyUrl` the server is dialled directly, whatever the variables say. */
  ignoresProxyVariables?: boolean;
}

export interface ChosenProxy {
  url: URL;
  /** Names it in errors, without its password. */
  title: string;
  isOperators: boolean;
}

const DEFAULT_PORTS: Record<string, number> = {
  'http:': 80,
  'https:': 443,
  'socks5:': 1080,
  'socks5h:': 1080,
};
const LOOPBACK = ['127.0.0.0/8', '::1'];

export function proxyOf(route: ProxyRoute): ChosenProxy | undefined {
  if (route.proxyUrl) {
    const url = new URL(route.proxyUrl);
    return { url, title: `the proxy ${url.host}`, isOperators: route.trustsProxy ?? false };
  }
  const server = new URL(route.server);
  const name = server.protocol === 'https:' ? 'HTTPS_PROXY' : 'HTTP_PROXY';
  const value = variable(name);
  if (!value || route.ignoresProxyVariables || isExempt(addressOf(server))) return undefined;
  const text = value.includes('://') ? value : `http://${value}`;
  if (!isProxyUrl(text)) {
    throw new ConnectionError('unreachable', `Cannot reach ${route.server}: ${name} ${PROXY_URL_RULE}`);
  }
  const url = new URL(text);
  return { url, title: `the proxy ${url.host} of ${name}`, isOperators: true };
}

export const PROXY_URL_RULE = 'must be an http://, https:// or socks5:// URL';

export function isProxyUrl(text: string): boolean {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  return Boolean(url?.hostname && url.protocol in DEFAULT_PORTS);
}

/** The header that logs in to an HTTP proxy, if its URL has a user. */
export function proxyAuthorization({ username, password }: URL): Record<string, string> {
  const login = Buffer.from(`${unescape(username)}:${unescape(password)}`).toString('base64');
  return username || password ? { 'proxy-authorization': `Basic ${login}` } : {};
}

export function addressOf({ hostname, port, protocol }: URL): HostPort {
  return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port || DEFAULT_PORTS[protocol]) };
}

function variable(name: string): string {
  return process.env[name] || process.env[name.toLowerCase()] || '';
}

function isExempt(server: HostPort): boolean {
  const entries = [...LOOPBACK, ...variable('NO_PROXY').toLowerCase().split(',')];
  return server.host === 'localhost' || entries.some((entry) => exempts(entry.trim(), server));
}

/** No name is looked up, so an address or a network exempts only a server that is written as an address. */
function exempts(entry: string, { host, port }: HostPort): boolean {
  if (entry === '*') return true;
  const [, ipv6, place = ipv6 ?? entry, onlyPort] = /^(?:\[(.+)\]|([^:/]+)):(\d*)$/.exec(entry) ?? [];
  if (!place || (onlyPort && Number(onlyPort) !== port)) return false;
  const [, base = place, bits] = /^(.+)\/(\d+)$/.exec(place) ?? [];
  if (isIP(base) && isIP(host)) {
    const familyOf = (address: string): 'ipv4' | 'ipv6' => (isIP(address) === 4 ? 'ipv4' : 'ipv6');
    const most = isIP(base) === 4 ? 32 : 128;
    if (Number(bits) > most) return false;
    const network = new BlockList();
    network.addSubnet(base, Number(bits ?? most), familyOf(base));
    // To a BlockList an IPv4 address is also inside `::/0`.
    return (isIP(base) === 4 || isIP(host) === 6) && network.check(host, familyOf(host));
  }
  const [, dot, name = ''] = /^(\*?\.)?(.*)$/s.exec(place)!;
  const domain = domainToASCII(name);
  return !isIP(host) && !bits && domain !== '' && (host.endsWith(`.${domain}`) || (!dot && host === domain));
}
