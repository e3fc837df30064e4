// The fleet of `--hub` and `--all-contexts`. A cluster reaches the roles in these steps:
//
//   Secret or context     sources.ts         watches the hub's Secrets and the kubeconfig
//   -> registration spec  registration.ts    reads what one asks for, and how to connect
//   -> verified claim     claim-verifier.ts  tries its credentials on the namespaces that it claims
//   -> resolution         conflicts.ts       admits it, unless another holds its name or its claim
//   -> decision, record   records.ts         gives it an id, and stores the outcome in the hub
//   -> member             this file          gives it a client, and tells the subscribers, such as the watcher
//
// providers.ts runs the first five steps again after every change. Verification goes on in the background: a claim that
// nobody contests is admitted at once, and verifying it gives it priority over later ones.

import { setMaxListeners } from 'node:events';
import type { ClusterConfig } from '../../infra/kube/config.ts';
import { tokenExpiry } from '../../infra/kube/stored-credential.ts';
import type { Limits } from '../../infra/kube/throttle.ts';
import type { KubeClient, ResourceType } from '../../infra/kube/types.ts';
import type { AllowList } from '../../infra/net/allow-list.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { pause, WaitGroup } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { type Member, refText, type Registration } from '../model/cluster.ts';
import { gatewaysAt } from './agents.ts';
import type { Enablement } from './enablement.ts';
import { type ClusterAccess, joinProblems } from './registration.ts';
import type { Keyspaces } from './keyspaces.ts';
import { SimpleFleet, traitsOf } from './members.ts';
import { HubProvider, PoolProvider, type ProvidedCluster } from './providers.ts';
import type { Decision } from './records.ts';
import { HubRegistry } from './registry.ts';
import { TokenRenewer } from './renewal.ts';
import type { HubDeps } from './sources.ts';
import { writeAccessOf } from './write-access.ts';

/**
 * The changes within this time are applied together. Each pass goes over all registrations, so a large fleet gathers
 * them for several times as long as its last pass took.
 */
const BATCH = { leastMs: 10, mostMs: 2000, factor: 10 };
/** Lets the roles stop their own requests first, so that a removal logs no failure. */
const CLOSE_DELAY_MS = 2000;

export interface LiveFleetOptions extends Omit<HubDeps, 'signal' | 'changed' | 'mayWrite'> {
  /** The namespace of a pool's own Secrets, if it may not read the registrations. */
  poolCredentials: string | undefined;
  /** The gateways' relay ports, as `host:port`. */
  agentRelays: readonly string[];
  /** What tenants may reach, in place of `policy.servers`. The signal ends its watches of the hub. */
  tenantServers(signal: AbortSignal): AllowList;
  /** A digest of the settings that decide membership. */
  settings: string;
  /** Names the members' keyspaces, where the hub keeps no records. The fleet closes it. */
  keyspaces?: Keyspaces | undefined;
  /** The most that a registration may ask for. */
  limits: Limits;
  enablement: Enablement;
  connect(name: string, config: ClusterConfig, limits: Limits): Promise<KubeClient>;
  /** Called once no client has this name any more. */
  forget(name: string): Promise<void> | undefined;
}

/** A member's client, which it keeps for as long as it keeps its id. */
interface MemberConnection {
  client: KubeClient;
  /** Digests of the config and the limits that the client has. */
  revision: string;
  limits: string;
  /** What the current member was made from, and a digest of the parts that the subscribers are told about. */
  provided?: ProvidedCluster;
  announced?: string;
}

export class LiveFleet extends SimpleFleet {
  readonly #options: LiveFleetOptions;
  readonly #provider: HubProvider | PoolProvider;
  readonly #renewer: TokenRenewer;
  readonly #serversOf: (tenant: string) => AllowList;
  /** The image's kinds, then those of deployed functions. Each probe of a claim reads it anew. */
  readonly #kinds: ResourceType[];
  readonly #closing = new AbortController();
  /** By id. */
  readonly #connections = new Map<string, MemberConnection>();
  readonly #homeConnection: MemberConnection;
  readonly #retiring = new WaitGroup();
  #registrations: Registration[] | undefined;
  #applying: Promise<void> | undefined;
  #isStale = false;
  #lastPassMs = 0;

  constructor(options: LiveFleetOptions) {
    const { home, homeAccess, limits, poolCredentials, settings } = options;
    super(home, [], hexDigest(undefined, settings));
    this.#options = options;
    this.#kinds = [...options.kinds];
    this.#homeConnection = { client: home.client, revision: homeAccess.revision, limits: hexDigest(limits) };
    const { signal } = this.#closing;
    const tenantServers = options.tenantServers(signal);
    this.#serversOf = (tenant) =>
      tenant === options.systemNamespace ? options.policy.servers : tenantServers;
    const deps = {
      ...options,
      policy: {
        ...options.policy,
        serversOf: this.#serversOf,
        gateways: gatewaysAt(options.agentRelays, home.client, options, signal),
      },
      kinds: this.#kinds,
      signal,
      changed: () => this.#changed(),
      mayWrite: writeAccessOf(home.client, signal),
    };
    setMaxListeners(0, deps.signal);
    this.#renewer = new TokenRenewer(deps);
    this.#provider = poolCredentials ? new PoolProvider(deps, poolCredentials) : new HubProvider(deps);
    if (this.#provider instanceof HubProvider) this.registry = new HubRegistry(this, this.#provider, deps);
  }

  override registrations(): Registration[] {
    return this.#registrations ?? [];
  }

  ageOf(id: string): number {
    return performance.now() - (this.#connections.get(id)?.provided?.heardAt ?? 0);
  }

  reread(id: string): void {
    this.#connections.get(id)?.provided?.reread?.();
  }

  setDeployedKinds(kinds: readonly ResourceType[]): void {
    this.#kinds.splice(this.#options.kinds.length, Infinity, ...kinds);
  }

  /** A member's credentials, for `doctor` to check when they expire. */
  configOf(id: string): ClusterConfig | undefined {
    return this.#connections.get(id)?.provided?.access?.config;
  }

  override unready(): string | undefined {
    return this.#registrations ? undefined : (this.#provider.unready() ?? 'reading the registrations');
  }

  /** Resolves once the members reflect what the provider last read. */
  async applied(): Promise<void> {
    await this.#applying;
  }

  override async close(): Promise<void> {
    this.#closing.abort();
    await this.#applying;
    const clients = [this.#homeConnection, ...this.#connections.values()].map(({ client }) => client);
    const closing = [this.#options.keyspaces, ...clients].map(async (each) => each?.close());
    await Promise.all([this.#retiring.wait(), ...closing]);
  }

  #changed(): void {
    this.#isStale = true;
    const { signal } = this.#closing;
    const batchMs = Math.max(BATCH.leastMs, Math.min(BATCH.factor * this.#lastPassMs, BATCH.mostMs));
    this.#applying ??= pause(batchMs, signal)
      .then(async () => {
        this.#isStale = false;
        const startedAt = performance.now();
        const provided = signal.aborted || this.#provider.unready() ? undefined : this.#provider.read();
        if (provided) await this.#apply(provided);
        this.#lastPassMs = performance.now() - startedAt;
      })
      .catch((error: unknown) =>
        this.#options.log.error({ error: messageOf(error) }, 'Cannot update the fleet'),
      )
      .finally(() => {
        this.#applying = undefined;
        if (this.#isStale && !signal.aborted) this.#changed();
      });
  }

  async #apply(provided: ProvidedCluster[]): Promise<void> {
    const { keyspaces, settings } = this.#options;
    // With `--hub` there is no `keyspaces`, since the ids come from the records.
    await keyspaces?.track(
      provided.map(({ decision }) => decision),
      () => this.#changed(),
    );
    const clusters = provided.map((each) => ({
      ...each,
      decision: { ...each.decision, ...keyspaces?.of(each.decision) },
    }));
    for (const { decision, access } of clusters) {
      if (!decision.id || !access) continue;
      await this.#connect(decision.id, decision, access).catch(
        (error) => (decision.problem = messageOf(error)),
      );
    }
    if (this.#closing.signal.aborted) return;

    // Nothing is awaited from here on, and the registrations change first, so that no subscriber sees half of a change.
    const before = new Map(this.registrations().map((each) => [refText(each.ref), each]));
    this.#renewer.follow(
      clusters.flatMap(({ decision, access, ofPools = [] }) =>
        decision.id && access ? [access, ...ofPools] : [],
      ),
    );
    const registrations = clusters.map((cluster): Registration => {
      const { source, server } = cluster.decision;
      const overdue = this.#renewer.problemOf(cluster.access);
      const problem = joinProblems(cluster.decision.problem, overdue, ...this.#poolProblemsOf(cluster));
      const isTokenRenewed = cluster.access?.renewable !== undefined && !overdue;
      const login = cluster.access?.config.login;
      const tokenExpiresAt = login?.type === 'token' ? tokenExpiry(login.token) : undefined;
      const member = this.#memberOf(cluster);
      // A registration in conflict keeps its agent, through which the conflict may be settled.
      const agent = cluster.isOverLimit ? undefined : cluster.access?.agent;
      return {
        ...traitsOf(cluster.decision),
        source,
        server,
        member,
        problem,
        tokenExpiresAt,
        isTokenRenewed,
        agent,
      };
    });
    this.#registrations = registrations.sort((a, b) => (refText(a.ref) < refText(b.ref) ? -1 : 1));
    const members = registrations.flatMap(({ member }) => member ?? []);
    const ids = new Set(members.map(({ id }) => id));
    for (const id of this.#connections.keys()) if (!ids.has(id)) this.#retire(id);
    for (const member of members) if (member !== this.member(member.id)) this.put(member);
    this.view = hexDigest(this.members().find(({ isHub }) => isHub)?.id, settings);
    for (const each of registrations) this.#report(each, before.get(refText(each.ref)));
  }

  #poolProblemsOf({ ofPools = [] }: ProvidedCluster): string[] {
    return ofPools.flatMap((access) => {
      const problem = this.#renewer.problemOf(access);
      return problem ? `for the pool ${access.renewable!.secret.namespace}, ${problem}` : [];
    });
  }

  /** Makes a client for the cluster, or gives new credentials and limits to the one that it has. */
  async #connect(id: string, decision: Decision, { config, revision }: ClusterAccess): Promise<void> {
    const limits = lowered(this.#options.limits, decision.limits);
    let connection = decision.isHub ? this.#homeConnection : this.#connections.get(id);
    if (!connection) {
      const client = await this.#options.connect(decision.name, config, limits);
      connection = { client, revision, limits: hexDigest(limits) };
    }
    this.#connections.set(id, connection);
    const isRenewed = connection.revision !== revision;
    if (!isRenewed && connection.limits === hexDigest(limits)) return;
    await connection.client.update({ config: isRenewed ? config : undefined, limits });
    Object.assign(connection, { revision, limits: hexDigest(limits) });
    if (isRenewed && decision.isHub) void this.#options.keyspaces?.askUid();
    if (isRenewed) this.#options.log.info({ cluster: decision.name }, 'Using new credentials');
  }

  /** Gives the current member if nothing about it has changed, so that the subscribers are not told. */
  #memberOf(provided: ProvidedCluster & { decision: Pick<Member, 'isProvisional'> }): Member | undefined {
    const { id, name, labels, namespaces, mode, isHub, isFirst, source, grants } = provided.decision;
    const isProvisional = provided.isUnconfirmed || provided.decision.isProvisional;
    const connection = id === undefined ? undefined : this.#connections.get(id);
    if (id === undefined || !connection) return undefined;
    connection.provided = provided;
    const enabled = this.#options.enablement(provided.decision);
    const announced = hexDigest(labels, namespaces, mode, grants, enabled, isProvisional, isFirst, source);
    const current = this.member(id);
    if (current && connection.announced === announced) return current;
    connection.announced = announced;
    const runs = (controller: string): boolean => enabled.includes(controller);
    return {
      ...traitsOf(provided.decision),
      id,
      isProvisional,
      name,
      client: connection.client,
      isHub,
      isFirst,
      source,
      closedNetworks: this.#serversOf(provided.decision.ref.tenant).closed,
      runs,
    };
  }

  #retire(id: string): void {
    const { client } = this.#connections.get(id)!;
    this.#options.log.info({ cluster: this.member(id)?.name }, 'The cluster has left the fleet');
    this.#connections.delete(id);
    this.drop(id);
    if (client === this.home.client) return;
    const closed = pause(CLOSE_DELAY_MS, this.#closing.signal).then(async () => {
      await client.close();
      if (!this.members().some(({ name }) => name === client.name)) await this.#options.forget(client.name);
    });
    void this.#retiring.add(closed);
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

/** A registration can only lower the operator's limits. */
function lowered(most: Limits, { rate, burst, inFlight }: Decision['limits']): Limits {
  return {
    rate: Math.min(most.rate, rate ?? Infinity),
    burst: Math.min(most.burst, burst ?? (rate ?? Infinity) * 2),
    inFlight: Math.min(most.inFlight, inFlight ?? Infinity),
  };
}
