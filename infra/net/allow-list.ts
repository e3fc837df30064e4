// The hosts and ports that may be reached when a stranger chose the address, as in a tenant's kubeconfig. Loopback,
// link-local and the clouds' metadata addresses are "special": no wildcard and no wide network allows them.

import { lookup } from 'node:dns/promises';
import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import type { AddressGuard, ClosedNetworks } from './dial.ts';

type IpAddress = ipaddr.IPv4 | ipaddr.IPv6;
export type Network = [base: IpAddress, bits: number];

interface AllowRule {
  /** A name, `*.suffix` or `*`. */
  host?: string;
  network?: Network;
  ports: [number, number];
}

const ORDINARY_RANGES = ['unicast', 'private', 'uniqueLocal', 'carrierGradeNat'];
/** Clouds' metadata services that lie in ordinary ranges: Alibaba, Azure, AWS and Google. */
const METADATA = ['100.100.100.200/32', '168.63.129.16/32', 'fd00:ec2::/32', 'fd20:ce::254/128'].map((cidr) =>
  ipaddr.parseCIDR(cidr),
);
const GLOBAL_IPV6 = ipaddr.parseCIDR('2000::/3');
/** A pattern such as `*.vclusters.svc.cluster.local`. Any other wildcard may cover a name that a stranger controls. */
const SERVICE_NAMES = /\.svc(\.|$)/;
const HOST_PATTERN = /^(\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*)$/;

export class AllowList implements AddressGuard {
  readonly #rules: AllowRule[];
  readonly #title: string;
  readonly #closed: ClosedNetworks | undefined;

  /** Throws for an entry that makes no sense. `title` names the list in refusals. */
  constructor(
    entries: readonly string[] = ['*'],
    title = "the operator's allow-list",
    closed?: ClosedNetworks,
  ) {
    this.#closed = closed;
    this.#rules = entries.map(parseRule);
    this.#title = title;
  }

  get closed(): ClosedNetworks | undefined {
    return this.#closed;
  }

  /** Whether `host` may be reached at `address`, which it is or resolves to. Only `resolve` knows the closed networks. */
  allows(host: string, port: number, address: string): boolean {
    return this.#rulesAllowing(host, port, ipaddr.process(address)).length > 0;
  }

  listsName(host: string, port: number): boolean {
    return this.#rulesFor(port).some((rule) => rule.host === plain(host));
  }

  /** Throws if the host is refused whatever it resolves to. */
  check(host: string, port: number): void {
    const mayPass = isIP(host)
      ? this.allows(host, port, host)
      : this.#rulesFor(port).some((rule) => rule.network || matchesHost(rule, host));
    if (!mayPass) throw new AddressRefused(`${host} port ${port} is not allowed by ${this.#title}`);
  }

  async resolve(host: string, port: number, found?: string[]): Promise<string[]> {
    this.check(host, port);
    const addresses = found ?? (await lookup(host, { all: true })).map(({ address }) => address);
    const allowed = addresses.filter((address) => this.allows(host, port, address));
    const refusals = await Promise.all(allowed.map((address) => this.#whyClosed(host, port, address)));
    const open = allowed.filter((_, i) => !refusals[i]);
    if (open.length > 0) return open;
    if (refusals[0])
      throw new AddressRefused(`${host} port ${port} ${refusals[0]}, and ${this.#title} does not name it`);
    throw new AddressRefused(`${host} port ${port} resolves to no address that is allowed by ${this.#title}`);
  }

  /**
   * A closed network is opened by an entry for the very name, for Services' names, or for a network that is no wider.
   * While they are not all known, a private address needs some entry that is not a catch-all.
   */
  async #whyClosed(host: string, port: number, address: string): Promise<string | undefined> {
    const ip = ipaddr.process(address);
    if (!this.#closed || isSpecial(ip)) return undefined;
    const rules = this.#rulesAllowing(host, port, ip);
    const isWithin = (bits: number): boolean => rules.some(({ network }) => network && network[1] >= bits);
    const isNamed = rules.some((rule) => rule.host === plain(host) || SERVICE_NAMES.test(rule.host ?? ''));
    if (isNamed || isWithin(ip.toByteArray().length * 8)) return undefined;
    const { bits, isComplete } = await this.#closed.find(ip.toString());
    if (bits !== undefined) return isWithin(bits) ? undefined : `is in ${this.#closed.title}`;
    if (isComplete || ip.range() === 'unicast') return undefined;
    const isListed = isWithin(1) || rules.some((rule) => rule.host && rule.host !== '*');
    return isListed ? undefined : `is private while ${this.#closed.title} are not known`;
  }

  #rulesAllowing(host: string, port: number, ip: IpAddress): AllowRule[] {
    const special = isSpecial(ip);
    return this.#rulesFor(port).filter((rule) => {
      if (rule.network) return contains(rule.network, ip) && (!special || isSpecialNetwork(rule.network));
      if (!matchesHost(rule, host)) return false;
      return !special || (rule.host === 'localhost' && ip.range() === 'loopback');
    });
  }

  #rulesFor(port: number): AllowRule[] {
    return this.#rules.filter(({ ports }) => port >= ports[0] && port <= ports[1]);
  }
}

export class AddressRefused extends Error {
  override readonly name = 'AddressRefused';
}

/** Allows only what both lists do. */
export function bothOf(first: AllowList, second: AllowList): AddressGuard {
  return {
    check: (host, port) => [first, second].forEach((list) => list.check(host, port)),
    listsName: (host, port) => first.listsName(host, port) && second.listsName(host, port),
    resolve: async (host, port) => second.resolve(host, port, await first.resolve(host, port)),
  };
}

function parseRule(entry: string): AllowRule {
  const text = entry.trim().toLowerCase();
  const isBareIpv6 = isIP(text.split('/')[0] ?? '') === 6;
  const parts = isBareIpv6 ? [text, text] : /^(?:\[(.+)\]|([^:]+))(?::(\d+)(?:-(\d+))?)?$/.exec(text);
  const [, ipv6, place = ipv6 ?? '', from, to = from] = parts ?? [];
  const ports: AllowRule['ports'] = [Number(from ?? 1), Number(to ?? 65_535)];
  if (ports[0] >= 1 && ports[0] <= ports[1] && ports[1] <= 65_535) {
    const family = isIP(place.split('/')[0] ?? '');
    const cidr = place.includes('/') ? place : `${place}/${family === 4 ? 32 : 128}`;
    if (family && ipaddr.isValidCIDR(cidr)) return { network: ipaddr.parseCIDR(cidr), ports };
    if (HOST_PATTERN.test(plain(place)) && !/^[\d.*]{2,}$/.test(place)) return { host: plain(place), ports };
  }
  throw new Error(
    `has the invalid entry ${JSON.stringify(entry.replace(/\/\/.*@/s, '//***@'))}: write a host, *.domain, ` +
      'an address or a CIDR, with an optional :PORT or :FROM-TO',
  );
}

function matchesHost({ host: pattern }: AllowRule, host: string): boolean {
  if (pattern === '*') return true;
  if (pattern === undefined || isIP(host)) return false;
  return pattern.startsWith('*.') ? plain(host).endsWith(pattern.slice(1)) : plain(host) === pattern;
}

function plain(host: string): string {
  return host.toLowerCase().replace(/\.$/, '');
}

export function contains([base, bits]: Network, address: IpAddress): boolean {
  return base.kind() === address.kind() && address.match(base, bits);
}

function isSpecial(address: IpAddress): boolean {
  const range = address.range();
  if (!ORDINARY_RANGES.includes(range) || METADATA.some((network) => contains(network, address))) return true;
  return address.kind() === 'ipv6' && range === 'unicast' && !contains(GLOBAL_IPV6, address);
}

/** A wide network such as 0.0.0.0/0 is not a wish to reach the special ranges inside it. */
function isSpecialNetwork([base, bits]: Network): boolean {
  return bits >= 8 && isSpecial(base);
}
