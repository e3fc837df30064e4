// What one run sees of a cluster, as plain data, and the nodes that this describes.
import { podNames } from '../names.ts';
import { compareVersions } from '../version.ts';

export interface Template {
  version: string;
  roles: string[];
  /** A Pod whose digest is not its set's is outdated. */
  digest: string | undefined;
}

export interface NodeSet extends Template {
  name: string;
  replicas: number;
  /** Bytes, by the name of the claim template. */
  sizes: Record<string, number>;
}

export interface LiveSet extends NodeSet {
  /** Kubernetes has yet to act on its last change, or on its deletion. */
  isChanging: boolean;
}

export interface NodePod extends Template {
  name: string;
  /** A Pod is `failing` if a container cannot start, or it has long been unready. */
  state: 'pending' | 'starting' | 'ready' | 'failing' | 'terminating';
  /** Its data is on an emptyDir, and goes with it. */
  isEphemeral: boolean;
}

export interface Claim {
  name: string;
  node: string;
  template: string;
  size: number;
  state: 'unbound' | 'bound' | 'growing' | 'terminating';
  /** It is deleted with the resource. */
  isOwned: boolean;
}

/** One copy of a shard. While it relocates, there is also an initializing one on the target. */
export interface Copy {
  shard: string;
  isPrimary: boolean;
  state: 'STARTED' | 'RELOCATING' | 'INITIALIZING' | 'UNASSIGNED';
  node: string | undefined;
}

/** What an elected master says. Nodes go by their names. */
export interface Cluster {
  uuid: string;
  health: 'green' | 'yellow' | 'red';
  members: { name: string; roles: string[] }[];
  /** The voting configuration, in which an absent node has only its ID. */
  voters: string[];
  votingExclusions: string[];
  allocationExclusions: string[];
  copies: Copy[];
  /** Shards are being moved or recovered, or are about to be. */
  isMoving: boolean;
  /** What Longshore has set, as opposed to the user, and must take back. */
  ours: { drained: string[]; retiring: string | undefined; restarting: string[]; pausedMs: number };
}

export interface Observation {
  desired: NodeSet[];
  maxUnavailable: number;
  maxSurge: number;
  ownsClaims: boolean;
  uuid: string | undefined;
  initialMasters: string[];
  /** The sets that are saved on the resource to be replaced, and whether the original is still there. */
  saved: { name: string; hasOriginal: boolean }[];
  sets: LiveSet[];
  pods: NodePod[];
  claims: Claim[];
  /** There is no set or no UUID yet, and someone else has made a claim that a set would mount. */
  hasForeignClaims: boolean;
  /** A deleted resource of this name still owns something, which the garbage collector will take. */
  hasRemnants: boolean;
  /** What Kubernetes should long since have created or deleted. */
  overdue?: string | undefined;
  /** Text says why there is no answer from a master. */
  cluster: Cluster | string;
}

export interface Node {
  name: string;
  set: LiveSet;
  pod: NodePod | undefined;
  /** What it is to become. A node without this is leaving. */
  wanted: NodeSet | undefined;
  roles: string[];
  copies: Copy[];
  isMaster: boolean;
  isMember: boolean;
  /** It serves, and is not about to stop. */
  isHealthy: boolean;
  /** It is out of the cluster, and not merely starting. */
  isStuck: boolean;
  /** Its set has been scaled down, and its Pod has yet to end. */
  isRemoved: boolean;
  /** Its data goes with its Pod, being on an emptyDir or on a claim that someone has deleted. */
  isEphemeral: boolean;
  isOutdated: boolean;
  awaitsUpgrade: boolean;
}

export interface View extends Observation {
  /** Each set's, highest ordinal first. */
  nodes: Node[];
}

/** The view of a cluster that has a master. */
export type Formed = View & { cluster: Cluster };

export const setOf = (node: string): string => node.slice(0, node.lastIndexOf('-'));
export const ordinalOf = (node: string): number => Number(node.slice(node.lastIndexOf('-') + 1));
export const namesOf = (named: { name: string }[]): string[] => named.map(({ name }) => name);
export const total = (sets: NodeSet[]): number => sets.reduce((sum, set) => sum + set.replicas, 0);
export const hasMasters = ({ roles }: { roles: string[] }): boolean => roles.includes('master');
export const isDataRole = (role: string): boolean => role.startsWith('data');
export const lacksPrimary = ({ copies }: Cluster): boolean =>
  copies.some(({ isPrimary, state }) => isPrimary && state === 'UNASSIGNED');

/** It is leaving, or comes back from its restart without the role. */
export const givesUpVote = (node: Node): boolean => node.isMaster && !node.wanted?.roles.includes('master');
export const givesUpData = (node: Node): boolean =>
  (node.roles.some(isDataRole) || node.copies.length > 0) && !node.wanted?.roles.some(isDataRole);

export function viewOf(seen: Observation): View {
  const cluster = typeof seen.cluster === 'string' ? undefined : seen.cluster;
  function nodeOf(name: string, set: LiveSet): Node {
    const pod = seen.pods.find((each) => each.name === name);
    const member = cluster?.members.find((each) => each.name === name);
    const state = pod?.state ?? 'pending';
    const isRemoved = ordinalOf(name) >= set.replicas;
    return {
      name,
      set,
      pod,
      wanted: seen.desired.find((each) => each.name === set.name && ordinalOf(name) < each.replicas),
      roles: (pod ?? set).roles,
      copies: cluster?.copies.filter(({ node }) => node === name) ?? [],
      isMaster: hasMasters(member ?? pod ?? set),
      isMember: !!member,
      // A member that has long been unready has a wrong probe, and must be rolled with as much care as any.
      isHealthy: !!member && !isRemoved && (state === 'ready' || state === 'failing'),
      isStuck: !member && !isRemoved && (state === 'pending' || state === 'failing'),
      isRemoved,
      isEphemeral:
        !!pod?.isEphemeral ||
        seen.claims.some((claim) => claim.node === name && claim.state === 'terminating'),
      isOutdated: !!pod && !isRemoved && pod.digest !== set.digest,
      awaitsUpgrade: !!pod && compareVersions(pod.version, set.version) < 0,
    };
  }
  const nodes = seen.sets.flatMap((set) => {
    const running = namesOf(seen.pods).filter((name) => setOf(name) === set.name);
    const names = [...new Set([...podNames(set.name, set.replicas), ...running])];
    return names.sort((a, b) => ordinalOf(b) - ordinalOf(a)).map((name) => nodeOf(name, set));
  });
  return { ...seen, nodes };
}
