import { setMaxListeners } from 'node:events';
import type { ClusterConfig } from '../../infra/kube/config.ts';
import { tokenExpiry } from '../../infra/kube/stored-credential.ts';
import type { Limits } from '../../infra/kube/throttle.ts';
import type { KubeClient } from '../../infra/kube/types.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Cluster, Fleet, Member, Registration, Registry, ViewAge } from '../model/cluster.ts';
import type { Enablement } from './enablement.ts';
import { refText, type Target } from './entry.ts';
import type { Following } from './following.ts';
import type { Candidate, Keyspaces } from './keyspaces.ts';
import type { Directory, Listed, Listing } from './listing.ts';
import { MemberSet } from './members.ts';

/** A burst of changes is weighed once in this time. */
const SETTLE_MS = 10;
/** Lets the roles stop their own requests first, so that a removal logs no failure. */
const CLOSE_DELAY_MS = 2000;

export interface LiveFleetOptions {
  home: Cluster;
  /** The revision of the config that `home.client` was made with. */
  homeRevision: string;
  /** A digest of the settings that decide membership. */
  settings: string;
  /** Names the members' keyspaces, where the hub keeps no records. The fleet closes it. */
  keyspaces?: Keyspaces | undefined;
  log: Logger;
  /** The most that a registration may ask for. */
  limits: Limits;
  enablement: Enablement;
  connect(name: string, config: ClusterConfig, limits: Limits): Promise<KubeClient>;
  /** Called once no client has this name any more. */
  forget(name: string): Promise<void> | undefined;
}

interface Connection {
  client: KubeClient;
  revision: string;
  limits: string;
  /** A digest of what the member last announced. */
  shape?: string;
}

/** A fleet that follows a directory. */
export class LiveFleet<D extends Directory = Directory> extends MemberSet implements Fleet {
  readonly home: Cluster;
  readonly directory: D;
  registry: Registry | undefined;
  readonly #options: LiveFleetOptions;
  readonly #closing = new AbortController();
  readonly #connections = new Map<string, Connection>();
  readonly #homeConnection: Connection;
  readonly #retiring = new Set<Promise<void>>();
  #registrations: Registration[] | undefined;
  /** By id, what each member was made from. */
  #listed = new Map<string | undefined, Listed>();
  #resizedAt = 0;
  #applying: Promise<void> | undefined;
  #isStale = false;

  constructor(options: LiveFleetOptions, openDirectory: (following: Following) => D) {
    super();
    const { home, homeRevision, limits, log } = options;
    this.home = home;
    this.#options = options;
    this.#homeConnection = { client: home.client, revision: homeRevision, limits: hexDigest(limits) };
    const { signal } = this.#closing;
    setMaxListeners(0, signal);
    this.directory = openDirectory({ hub: home.client, log, signal, changed: () => this.#changed() });
  }

  get view(): string {
    const hub = this.members().find(({ isHub }) => isHub);
    return hexDigest(hub?.id, this.#options.settings);
  }

  registrations(): Registration[] {
    return this.#registrations ?? [];
  }

  ageOf(id: string): ViewAge {
    const now = performance.now();
    return { registrationMs: now - (this.#listed.get(id)?.heardAt ?? 0), sizeMs: now - this.#resizedAt };
  }

  reread(id: string): void {
    this.#listed.get(id)?.reread?.();
  }

  unready(): string | undefined {
    return this.#registrations ? undefined : (this.directory.unready() ?? 'reading the registrations');
  }

  /** Resolves once the members reflect what the directory last read. */
  async applied(): Promise<void> {
    await this.#applying;
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await this.#applying;
    const clients = [this.#homeConnection, ...this.#connections.values()].map(({ client }) => client);
    const closing = [this.#options.keyspaces, ...clients].map(async (each) => each?.close());
    await Promise.all([...this.#retiring, ...closing]);
  }

  #changed(): void {
    this.#isStale = true;
    const { signal } = this.#closing;
    this.#applying ??= pause(SETTLE_MS, signal)
      .then(async () => {
        this.#isStale = false;
        if (!signal.aborted && !this.directory.unready()) await this.#apply(this.directory.read());
      })
      .catch((error: unknown) =>
        this.#options.log.error({ error: messageOf(error) }, 'Cannot update the fleet'),
      )
      .finally(() => {
        this.#applying = undefined;
        if (this.#isStale && !signal.aborted) this.#changed();
      });
  }

  /** Gives each member the id that the installation's processes agree on. */
  async #withKeyspaces(listed: Listed[]): Promise<Listed[]> {
    const { keyspaces } = this.#options;
    if (!keyspaces) return listed;
    const candidates = listed.map(({ listing: { name, id, address, isHub } }): Candidate | undefined =>
      id ? { name, id, address: isHub ? undefined : address } : undefined,
    );
    await keyspaces.track(
      candidates.flatMap((each) => each ?? []),
      () => this.#changed(),
    );
    return listed.map((each, index) => {
      const { id, isProvisional } = candidates[index] ? keyspaces.of(candidates[index]) : {};
      return { ...each, listing: { ...each.listing, id }, isProvisional };
    });
  }

  async #apply(read: Listed[]): Promise<void> {
    const listed = await this.#withKeyspaces(read);
    const failures = new Map<Listing, string>();
    for (const { listing, target } of listed) {
      if (!listing.id || !target) continue;
      await this.#connect(listing.id, listing, target).catch((error) =>
        failures.set(listing, messageOf(error)),
      );
    }
    if (this.#closing.signal.aborted) return;

    // All in one step, with the registrations first, so that no subscriber sees half of a change.
    const before = new Map(this.registrations().map((each) => [refText(each.ref), each]));
    const registrations = listed.map(({ listing, target, isProvisional }): Registration => {
      const { ref, source, server, labels, namespaces, mode, grants } = listing;
      const problem = failures.get(listing) ?? listing.problem;
      const login = target?.config.login;
      return {
        ref,
        source,
        server,
        labels,
        namespaces,
        mode,
        grants,
        member: this.#memberOf(listing, isProvisional),
        problem,
        tokenExpiresAt: login?.type === 'token' ? tokenExpiry(login.token) : undefined,
      };
    });
    this.#listed = new Map(listed.map((each) => [each.listing.id, each]));
    if (registrations.length !== before.size) this.#resizedAt = performance.now();
    this.#registrations = registrations.sort((a, b) => (refText(a.ref) < refText(b.ref) ? -1 : 1));
    const members = registrations.flatMap(({ member }) => member ?? []);
    const ids = new Set(members.map(({ id }) => id));
    for (const id of this.#connections.keys()) if (!ids.has(id)) this.#retire(id);
    for (const member of members) if (member !== this.member(member.id)) this.put(member);
    for (const each of registrations) this.#report(each, before.get(refText(each.ref)));
  }

  async #connect(id: string, listing: Listing, { config, revision }: Target): Promise<void> {
    const limits = lowered(this.#options.limits, listing.limits);
    let connection = listing.isHub ? this.#homeConnection : this.#connections.get(id);
    if (!connection) {
      const client = await this.#options.connect(listing.name, config, limits);
      connection = { client, revision, limits: hexDigest(limits) };
    }
    this.#connections.set(id, connection);
    const isRenewed = connection.revision !== revision;
    if (!isRenewed && connection.limits === hexDigest(limits)) return;
    await connection.client.update({ config: isRenewed ? config : undefined, limits });
    Object.assign(connection, { revision, limits: hexDigest(limits) });
    if (isRenewed && listing.isHub) void this.#options.keyspaces?.askUid();
    if (isRenewed) this.#options.log.info({ cluster: listing.name }, 'Using new credentials');
  }

  #memberOf(listing: Listing, isProvisional: boolean | undefined): Member | undefined {
    const { id, name, ref, labels, namespaces, mode, isHub, grants } = listing;
    const connection = id === undefined ? undefined : this.#connections.get(id);
    if (id === undefined || !connection) return undefined;
    const enabled = this.#options.enablement(listing);
    const shape = hexDigest(labels, namespaces, mode, grants, enabled, isProvisional);
    const current = this.member(id);
    if (current && connection.shape === shape) return current;
    connection.shape = shape;
    const runs = (controller: string): boolean => enabled.includes(controller);
    const { client } = connection;
    return { id, isProvisional, name, ref, client, labels, namespaces, mode, isHub, grants, runs };
  }

  #retire(id: string): void {
    const { client } = this.#connections.get(id)!;
    this.#options.log.info({ cluster: this.member(id)?.name }, 'The cluster has left the fleet');
    this.#connections.delete(id);
    this.drop(id);
    if (client === this.home.client) return;
    const closed: Promise<void> = pause(CLOSE_DELAY_MS, this.#closing.signal)
      .then(async () => {
        await client.close();
        if (!this.members().some(({ name }) => name === client.name)) await this.#options.forget(client.name);
      })
      .finally(() => this.#retiring.delete(closed));
    this.#retiring.add(closed);
  }

  #report({ ref, member, mode, problem }: Registration, before: Registration | undefined): void {
    const { log } = this.#options;
    const cluster = member?.name ?? refText(ref);
    if (problem && problem !== before?.problem) {
      log.warn({ cluster, problem }, member ? 'A registration has a problem' : 'A registration is refused');
    }
    if (member && member.id !== before?.member?.id)
      log.info({ cluster, mode }, 'The cluster is in the fleet');
    else if (member && mode !== before?.mode) log.info({ cluster, mode }, "The cluster's mode has changed");
  }
}

function lowered(most: Limits, { rate, burst, inFlight }: Listing['limits']): Limits {
  return {
    rate: Math.min(most.rate, rate ?? Infinity),
    burst: Math.min(most.burst, burst ?? (rate ?? Infinity) * 2),
    inFlight: Math.min(most.inFlight, inFlight ?? Infinity),
  };
}
