// The hub's own addresses, which a tenant's registration may not lead to. They come from the hub's API, so that every
// process knows the same ones, and are watched only from the first time that a tenant's address is in question.
//
// No API gives a cluster's ranges on every version and network plugin. So Services count by their addresses, and pods by
// their node's podCIDRs and by their addresses in EndpointSlices. A subnet is never inferred from an address, since the
// hub's pods may share theirs with other clusters' private endpoints.
import { lookup } from 'node:dns/promises';
import { isIP } from 'node:net';
import { networkInterfaces } from 'node:os';
import ipaddr from 'ipaddr.js';
import { Informer } from '../../infra/kube/informer.ts';
import type { KubeClient, ResourceType, Stored } from '../../infra/kube/types.ts';
import { contains, type Network } from '../../infra/net/allow-list.ts';
import type { ClosedNetworks } from '../../infra/net/dial.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { EndpointSlice, Node, Service } from '../sdk/builtin.ts';
import { waitWhile } from './members.ts';

/** Less than a dial may take. */
const FIRST_LIST_MS = 5000;
const HOSTS_FRESH_MS = 30_000;
const MANAGED_BY = 'endpointslice.kubernetes.io/managed-by';

/** The addresses and CIDRs that each kind tells of. */
const SOURCES: [ResourceType, (object: Stored) => (string | undefined)[]][] = [
  [Service, (object) => (object as Stored<Service>).spec?.clusterIPs ?? []],
  [
    Node,
    (object) => {
      const { spec, status } = object as Stored<Node>;
      return [...(spec?.podCIDRs ?? []), ...(status?.addresses ?? []).map(({ address }) => address)];
    },
  ],
  [
    EndpointSlice,
    (object) => {
      const { metadata, endpoints } = object as Stored<EndpointSlice>;
      const isApiServer = metadata.namespace === 'default' && metadata.name === 'kubernetes';
      // Other slices are imported, or hold what someone wrote in an Endpoints: any address, such as another tenant's.
      const isOwn = isApiServer || metadata.labels?.[MANAGED_BY] === 'endpointslice-controller.k8s.io';
      return isOwn ? (endpoints ?? []).flatMap(({ addresses }) => addresses) : [];
    },
  ],
];

export interface HubNetworksOptions {
  client: KubeClient;
  /** The names or addresses by which this process reaches the hub's API server and Redis. */
  hosts: string[];
  /** The operator's own list. */
  given: readonly string[] | undefined;
  log: Logger;
  signal: AbortSignal;
}

export class HubNetworks implements ClosedNetworks {
  readonly title = "the hub's own networks";
  readonly #options: HubNetworksOptions;
  readonly #given: Network[];
  #informers: Informer<Network[]>[] | undefined;
  #hosts: { addresses: string[]; read: Promise<void>; at: number } | undefined;

  constructor(options: HubNetworksOptions) {
    this.#options = options;
    this.#given = networksOf(options.given ?? []);
  }

  async find(address: string): Promise<{ bits: number | undefined; isComplete: boolean }> {
    const informers = (this.#informers ??= SOURCES.map((source) => this.#follow(...source)));
    const isListing = (): string | undefined =>
      informers.find((each) => each.unready && !each.problem)?.unready;
    await Promise.all([waitWhile(isListing, FIRST_LIST_MS, this.#options.signal), this.#lookUpHosts()]);
    // A hub's endpoints change all the time, so an index would be rebuilt more often than it is asked.
    const ip = ipaddr.process(address);
    const lengths = [
      this.#given,
      networksOf(this.#hosts!.addresses),
      ...informers.flatMap((each) => each.values()),
    ]
      .flatMap((networks) => networks.filter((network) => contains(network, ip)))
      .map(([, bits]) => bits);
    return {
      bits: lengths.length > 0 ? lengths.reduce((least, bits) => Math.min(least, bits)) : undefined,
      // Only the operator's own list makes up for what the hub refuses to tell.
      isComplete: informers.every(
        ({ unready, isForbidden }) => !unready || (isForbidden && this.#given.length > 0),
      ),
    };
  }

  #follow(type: ResourceType, read: (object: Stored) => (string | undefined)[]): Informer<Network[]> {
    const { client, signal, log, given } = this.#options;
    return new Informer({
      client,
      collection: { type, signal },
      title: `the hub's ${type.plural}`,
      transform: (object) => networksOf(read(object)),
      onChange() {},
      onOutage(problem) {
        const hint = 'Grant what `longshore manifests rbac --hub` prints, or give --hub-networks';
        if (problem)
          log[given ? 'debug' : 'warn']({ problem }, `Some of the hub's own networks are not known. ${hint}`);
      },
    });
  }

  /** A host whose name cannot be looked up just now keeps the addresses that it had. */
  #lookUpHosts(): Promise<void> {
    if (this.#hosts && performance.now() - this.#hosts.at < HOSTS_FRESH_MS) return this.#hosts.read;
    const earlier = this.#hosts?.addresses ?? [];
    const lookups = this.#options.hosts.map((host) => lookup(host, { all: true }).catch(() => undefined));
    const read = Promise.all(lookups).then((answers) => {
      const found = [...answers, ...Object.values(networkInterfaces())].flatMap<{ address: string }>(
        (each) => each ?? [],
      );
      const kept = answers.includes(undefined) ? earlier : [];
      this.#hosts!.addresses = [...new Set([...kept, ...found.map(({ address }) => address)])];
    });
    this.#hosts = { addresses: earlier, read, at: performance.now() };
    return read;
  }
}

/** Passes over what is neither an address nor a CIDR, such as a node's host name or a headless Service's `None`. */
function networksOf(texts: readonly (string | undefined)[]): Network[] {
  return texts.flatMap((text = ''): Network[] => {
    if (!isIP(text.split('/')[0]!)) return [];
    if (ipaddr.isValidCIDR(text)) return [ipaddr.parseCIDR(text)];
    if (!ipaddr.isValid(text)) return [];
    const address = ipaddr.process(text);
    return [[address, address.kind() === 'ipv4' ? 32 : 128]];
  });
}
