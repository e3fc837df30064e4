// The clusters that an installation works for, as the roles see them. A `Registration` is any cluster that someone has
// asked for, accepted or refused. A `Member` is one that was accepted and has a client. The `Fleet` holds both, and
// fleet/live-fleet.ts shows how the one becomes the other.

import type { Limits } from '../../infra/kube/throttle.ts';
import type { KubeClient, ResourceType } from '../../infra/kube/types.ts';
import type { ClosedNetworks } from '../../infra/net/dial.ts';

/** `paused` runs nothing. `observe` runs the functions, and shows their writes without sending them. */
export type Mode = 'active' | 'paused' | 'observe';

/** Identifies a cluster to people. A tenant is a namespace of the hub. */
export interface ClusterRef {
  tenant: string;
  name: string;
}

/** A connection to a cluster. */
export interface Cluster {
  /** Shown in logs and metrics: a context's name, or `TENANT/NAME` for a cluster registered in the hub. */
  name: string;
  client: KubeClient;
  /** Undefined for all. */
  namespaces: readonly string[] | undefined;
}

/** What a registration says about its cluster. Its member carries the same values. */
export interface ClusterTraits {
  ref: ClusterRef;
  labels: Readonly<Record<string, string>>;
  /** Undefined for all. */
  namespaces: readonly string[] | undefined;
  mode: Mode;
  /** Controllers that may reach it from other clusters of its tenant. */
  grants: readonly string[];
}

/** A cluster that the roles work for. It is a snapshot: a change makes a new one. */
export interface Member extends Cluster, ClusterTraits {
  /**
   * Names its data in Redis, and differs between clusters that have shared a name. While it stays the same, so does
   * `client`, even as its credentials and its CA change.
   */
  id: string;
  /** Nothing may run in it yet: other processes may know it by another id, or another member may be the same cluster. */
  isProvisional?: boolean | undefined;
  /** Whether it is the cluster that holds the registrations. */
  isHub: boolean;
  /** Default: `kubeconfig`. */
  source?: Registration['source'];
  /** False if an earlier registration has other namespaces of the same cluster. */
  isFirst?: boolean;
  /** What its runs are kept from, as its registration is. Undefined unless it is a tenant's. */
  closedNetworks?: ClosedNetworks | undefined;
  /** Whether a controller of the image is enabled in it. `controllersIn` knows the deployed ones too. */
  runs(controller: string): boolean;
}

/** What the fleet knows of a cluster, usable or not. It holds no credential. */
export interface Registration extends ClusterTraits {
  source: 'kubeconfig' | 'longshore' | 'capi' | 'argocd';
  /** Undefined if the registration cannot be read. */
  server: string | undefined;
  /** Undefined while it is refused. */
  member: Member | undefined;
  /** Why it is refused, or what is amiss with it. Fit for its tenant to read. */
  problem: string | undefined;
  /** In epoch milliseconds, for a token that says so. */
  tokenExpiresAt?: number | undefined;
  /** Whether Longshore renews that token, and is on time. */
  isTokenRenewed?: boolean;
  /** For a cluster that is reached through its agent. */
  agent?: AgentTerms | undefined;
}

/** Which agent a registration admits: before the join the one with the token, and after it the one with the key. */
export interface AgentTerms {
  /** Of the registration's Secret. */
  uid: string;
  /** `stored` is all this as the Secret has it, for a conditional write. */
  join?: { tokenHash: string; expiresAt: string; stored: string };
  publicKey?: string;
}

/** One member added, changed or gone. Both sides have the same `id`. */
export interface MemberChange {
  before: Member | undefined;
  after: Member | undefined;
}

/** What the API or `cluster add` asks for, which becomes a Secret in the hub. */
export interface NewRegistration extends ClusterRef {
  /** Untrusted text. */
  kubeconfig: string;
  labels?: Record<string, string>;
  namespaces?: string[];
  mode?: Mode;
  /** One of the operator's credential profiles, in place of the kubeconfig's user. */
  profile?: string;
  parameters?: Record<string, string>;
  grants?: string[];
  /** Each can only lower the operator's figure. */
  limits?: Partial<Limits>;
}

/** What a registration's Secret has for an agent, in place of a kubeconfig. */
export interface AgentRegistration {
  data: Record<string, string>;
  annotations: Record<string, string>;
}

/** A change that the registry will not make. The message names the cause, and is fit for the tenant to read. */
export class RegistryError extends Error {
  override readonly name = 'RegistryError';

  constructor(
    readonly kind: 'invalid' | 'conflict' | 'missing',
    message: string,
  ) {
    super(message);
  }
}

/** Changes the registrations in the hub. Each call resolves once this process's fleet shows the change. */
export interface Registry {
  readonly installation: { systemNamespace: string; serviceAccount: string };
  register(registration: NewRegistration, agent?: AgentRegistration): Promise<Registration>;
  remove(ref: ClusterRef): Promise<void>;
  setMode(ref: ClusterRef, mode: Mode): Promise<Registration>;
}

/** The clusters of an installation, as this process sees them. */
export interface Fleet {
  /** The cluster that Longshore's own kubeconfig names. It is the hub, if there is one. */
  readonly home: Cluster;
  /** Undefined where there is no hub, and so nothing to register, remove or pause with. */
  readonly registry: Registry | undefined;
  /** A digest of the settings that decide membership. Processes that share it agree on which clusters exist. */
  readonly view: string;
  members(): Member[];
  member(id: string): Member | undefined;
  registrations(): Registration[];
  /** The milliseconds since this process last heard of a member. A fleet without a hub is never out of date. */
  ageOf?(id: string): number;
  /** Reads a member's registration from the hub again soon, because another process has a different view of it. */
  reread?(id: string): void;
  /** Names the kinds that deployed functions use in members. Access to one verifies a claim, as to one of the image's. */
  setDeployedKinds?(kinds: readonly ResourceType[]): void;
  /** Calls the listener synchronously for each later change. Returns a function that ends the subscription. */
  subscribe(listener: (change: MemberChange) => void): () => void;
  /** Why the registrations are not known yet. Until they are, a cluster's absence means nothing. */
  unready(): string | undefined;
  /** Closes every client, without calling the subscribers. */
  close(): Promise<void>;
}

/** Whether there is one cluster and no hub. Then no other cluster needs protecting from that one's failures. */
export function isLone(fleet: Fleet): boolean {
  return !fleet.registry && fleet.members().length === 1;
}

/** Asks for the id of one cluster, and may offer one. */
export interface IdProposal {
  /** Digests that identify the cluster, the most reliable first. */
  aliases: string[];
  /** The id to store if no alias has one yet. If it is undefined, the aliases are only looked up. */
  id: string | undefined;
}

/** Where the processes of an installation without a hub agree on each member's `id`. */
export interface ClusterIdDirectory {
  /** Resolves when it can be asked, or after `ms`. */
  whenConnected(ms: number): Promise<void>;
  /** Resolves to the id of each cluster, or null if it has none, and stores that id under all of its aliases. */
  agree(proposals: IdProposal[]): Promise<(string | null)[]>;
  close(): Promise<void>;
}

export function refText({ tenant, name }: ClusterRef): string {
  return `${tenant}/${name}`;
}
