import type { Limits } from '../../infra/kube/throttle.ts';
import type { KubeClient } from '../../infra/kube/types.ts';

/** `paused` runs nothing. `observe` runs the functions, and shows their writes without sending them. */
export type Mode = 'active' | 'paused' | 'observe';

/** Identifies a cluster to people. A tenant is a namespace of the hub. */
export interface ClusterRef {
  tenant: string;
  name: string;
}

/** A cluster that the roles work for. It is a snapshot: a change makes a new one. */
export interface Member extends Cluster {
  /**
   * Names its data in Redis, and differs between clusters that have shared a name. While it stays the same, so does
   * `client`, even as its credentials and its CA change.
   */
  id: string;
  /** Other processes may know the cluster by another id, so nothing may run in it yet. */
  isProvisional?: boolean | undefined;
  ref: ClusterRef;
  labels: Readonly<Record<string, string>>;
  mode: Mode;
  /** Whether it is the cluster that holds the registrations. */
  isHub: boolean;
  /** Whether a controller is enabled in it. */
  runs(controller: string): boolean;
  /** Controllers that may reach it from other clusters of its tenant. */
  grants: readonly string[];
}

/** What the fleet knows of a cluster, usable or not. It holds no credential. */
export interface Registration {
  ref: ClusterRef;
  source: 'kubeconfig' | 'longshore' | 'capi' | 'argocd';
  /** Undefined if the registration cannot be read. */
  server: string | undefined;
  labels: Readonly<Record<string, string>>;
  namespaces: readonly string[] | undefined;
  mode: Mode;
  grants: readonly string[];
  /** Undefined while it is refused. */
  member: Member | undefined;
  /** Why it is refused, or what is amiss with it. Fit for its tenant to read. */
  problem: string | undefined;
  /** In epoch milliseconds, for a token that says so and that nothing renews. */
  tokenExpiresAt?: number | undefined;
}

/** One member added, changed or gone. Both sides have the same `id`. */
export interface MemberChange {
  before: Member | undefined;
  after: Member | undefined;
}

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

/** A change that the registry will not make. The message names the cause, and is fit for the tenant to read. */
export class RegistryError extends Error {
  override readonly name = 'RegistryError';
  readonly kind: 'invalid' | 'conflict' | 'missing';

  constructor(kind: RegistryError['kind'], message: string) {
    super(message);
    this.kind = kind;
  }
}

/** Changes the registrations in the hub. Each call resolves once this process's fleet shows the change. */
export interface Registry {
  register(registration: NewRegistration): Promise<Registration>;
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
  /** How old this process's knowledge of a member is. Absent where no hub can know better. */
  ageOf?(id: string): ViewAge;
  /** Reads a member's registration from the hub again soon, since another process has heard otherwise. */
  reread?(id: string): void;
  /** Hears of each later change, synchronously. Returns a function that ends the subscription. */
  subscribe(listener: (change: MemberChange) => void): () => void;
  /** Why the registrations are not known yet. Until they are, a cluster's absence means nothing. */
  unready(): string | undefined;
  /** Closes every client, and announces nothing. */
  close(): Promise<void>;
}

export interface Cluster {
  /** Shown in logs and metrics: a context's name, or `TENANT/NAME` for a cluster registered in the hub. */
  name: string;
  client: KubeClient;
  /** Undefined for all. */
  namespaces: readonly string[] | undefined;
}

/** How long ago a process learnt what it believes of a cluster's registration, and of the size of the fleet. */
export interface ViewAge {
  registrationMs: number;
  sizeMs: number;
}

/** With one cluster and no hub, that cluster's trouble is the process's own, and it has no neighbour to spare. */
export function isLone(fleet: Fleet): boolean {
  return !fleet.registry && fleet.members().length === 1;
}

export interface IdProposal {
  /** What the cluster is known by, the surest first. */
  aliases: string[];
  /** Its id, if no alias has one yet. Undefined only asks. */
  id: string | undefined;
}

/** Where the processes of an installation without a hub agree on each member's `id`. */
export interface ClusterIdDirectory {
  /** Resolves when it can be asked, or after `ms`. */
  whenConnected(ms: number): Promise<void>;
  /** Resolves to the id of each cluster, or null if it has none, and has all of its aliases lead there. */
  agree(proposals: IdProposal[]): Promise<(string | null)[]>;
  close(): Promise<void>;
}
