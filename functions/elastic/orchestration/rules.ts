// When a node may be removed or restarted. docs/functions/elastic-safety.md gives the reasons.
import { TIERS } from '../settings.ts';
import {
  type Copy,
  type Formed,
  givesUpData,
  givesUpVote,
  hasMasters,
  type Node,
  ordinalOf,
  total,
  type View,
} from './observation.ts';

/** Says why the node must stay, given the nodes that are chosen to go with it. */
type Rule = (node: Node, chosen: Node[], view: Formed) => string | false | undefined;

export interface Choice {
  chosen: Node[];
  /** Why the first node that must stay must. */
  reason?: string;
}

const isActive = ({ state }: Copy): boolean => state === 'STARTED' || state === 'RELOCATING';

/** The healthy nodes that would be left. */
const others = (node: Node, chosen: Node[], { nodes }: View): Node[] =>
  nodes.filter((each) => each.isHealthy && each !== node && !chosen.includes(each));

/** A node that has no bound claim has never started, so it holds nothing. */
export function hasNeverRun(node: string, { claims }: View): boolean {
  const own = claims.filter((claim) => claim.node === node);
  return own.length > 0 && own.every(({ state }) => state === 'unbound');
}

/** Lower ranks restart first. A change of roles may have to wait for others' new roles, so it comes late. */
export function rankOf(node: Node): number {
  const warmest = TIERS.findLastIndex((tier) => node.roles.includes(tier));
  const tier = warmest < 0 ? TIERS.length : Math.min(warmest, TIERS.indexOf('data_hot'));
  const changesRoles = givesUpVote(node) || givesUpData(node);
  return (node.awaitsUpgrade ? tier : 100) + (changesRoles ? 20 : 0) + (node.isMaster ? 10 : 0);
}

const ALWAYS = {
  budget(node, chosen, view) {
    const left = others(node, chosen, view);
    // Leaving nodes are no licence to restart more of those that stay.
    const down = view.nodes.filter((each) => each.wanted && !left.includes(each));
    const isOver = node.wanted && down.length > view.maxUnavailable;
    const isShort = total(view.desired) - left.length > view.maxUnavailable;
    return node.isHealthy && (isOver || isShort) && `maxUnavailable is ${view.maxUnavailable}`;
  },
  oneMaster(node, chosen, view) {
    const isUp = (each: Node): boolean =>
      !chosen.includes(each) && (each.isHealthy || !!(each.isStuck && !each.wanted));
    // A master that is down anyway waits only for those that are going.
    const isInTheWay = (each: Node): boolean =>
      node.isHealthy ? !isUp(each) : each.isRemoved || chosen.includes(each);
    const other = view.nodes.find((each) => each.isMaster && each !== node && isInTheWay(each));
    return node.isMaster && other && `the master ${other.name} is not up`;
  },
  enoughMasters(node, chosen, view) {
    const left = others(node, chosen, view).filter(
      (each) => each.isMaster && !each.roles.includes('voting_only'),
    );
    const electable = view.desired.filter((set) => hasMasters(set) && !set.roles.includes('voting_only'));
    const isShort = left.length < Math.max(1, total(electable) - 1);
    return node.isHealthy && givesUpVote(node) && isShort && 'too few masters would be left';
  },
  lastOfRole(node, chosen, view) {
    const left = others(node, chosen, view);
    const isLast = (role: string): boolean =>
      view.nodes.some((each) => each !== node && each.wanted && each.roles.includes(role)) &&
      !left.some(({ roles }) => roles.includes(role));
    const role = node.roles.find(isLast);
    return node.isHealthy && role && `it is the last healthy node with the role ${role}`;
  },
} satisfies Record<string, Rule>;

export const REMOVAL_RULES = {
  highestFirst(node, chosen, { nodes }) {
    const isAbove = (each: Node): boolean =>
      each.set === node.set && ordinalOf(each.name) > ordinalOf(node.name);
    return (
      nodes.some((each) => isAbove(each) && !each.isRemoved && !chosen.includes(each)) && 'it is not next'
    );
  },
  /** An absent node looks empty. */
  present: (node) => !node.isHealthy && !node.isStuck && 'it is not in the cluster',
  excluded: (node, _, { cluster }) =>
    !cluster.allocationExclusions.includes(node.name) && 'no other node is ready to take its shards',
  empty: ({ copies }, _, { cluster }) =>
    copies.length > 0 &&
    `it still holds ${copies.length === 1 ? 'a shard' : 'shards'}, such as ${copies[0]!.shard}` +
      (cluster.isMoving ? '' : ', and none is moving. GET _cluster/allocation/explain says why'),
  allAssigned(node, _, view) {
    const copy = view.cluster.copies.find(({ state }) => state === 'UNASSIGNED');
    return copy && !hasNeverRun(node.name, view) && `a copy of ${copy.shard} is unassigned`;
  },
  ...ALWAYS,
} satisfies Record<string, Rule>;

export const RESTART_RULES = {
  order(node, chosen, { nodes }) {
    const first = nodes.find(
      (each) => each.wanted && each.isOutdated && !chosen.includes(each) && rankOf(each) < rankOf(node),
    );
    return first && `${first.name} goes first`;
  },
  ...ALWAYS,
  health(node, _, { cluster: { health, isMoving }, nodes }) {
    // Replicas cannot go to older nodes, so an upgrade may not see green until it is over.
    const takesYellow = nodes.length === 1 || (node.awaitsUpgrade && !isMoving);
    return health !== 'green' && !(health === 'yellow' && takesYellow) && `the cluster is ${health}`;
  },
  quorum(node, chosen, view) {
    const { voters } = view.cluster;
    if (!voters.includes(node.name) || givesUpVote(node)) return false;
    const left = others(node, chosen, view).filter(({ name }) => voters.includes(name));
    // One or two masters cannot keep a quorum, but regain it from their disks.
    const mustPause = view.nodes.filter((each) => each.isMaster).length <= 2 && !node.isEphemeral;
    return left.length * 2 <= voters.length && !mustPause && 'the other voters would have no majority';
  },
  lastCopy(node, chosen, view) {
    const { copies } = view.cluster;
    const safe = others(node, chosen, view).flatMap((each) => each.copies.filter(isActive));
    const covered = new Set(safe.map(({ shard }) => shard));
    const replicated = new Set(copies.filter(({ isPrimary }) => !isPrimary).map(({ shard }) => shard));
    const mustBeCovered = (copy: Copy): boolean =>
      node.isEphemeral || (isActive(copy) && replicated.has(copy.shard) && view.nodes.length > 1);
    const last = node.copies.find((copy) => mustBeCovered(copy) && !covered.has(copy.shard));
    return last && `it has the only started copy of ${last.shard}`;
  },
  sharedShard(node, chosen, { nodes }) {
    const shards = new Set(node.copies.map(({ shard }) => shard));
    const going = nodes.filter((each) => !each.isHealthy || chosen.includes(each));
    const other = going.find(({ copies }) => copies.some(({ shard }) => shards.has(shard)));
    return other && `it shares a shard with ${other.name}`;
  },
  /** Elasticsearch refuses to start without a data role on a disk that has shards. */
  drained: (node, chosen, view) =>
    givesUpData(node) &&
    (REMOVAL_RULES.excluded(node, chosen, view) || REMOVAL_RULES.empty(node, chosen, view)),
} satisfies Record<string, Rule>;

/** Takes each of the candidates, in their order, that no rule holds back. */
export function choose(candidates: Node[], rules: Record<string, Rule>, view: Formed): Choice {
  const choice: Choice = { chosen: [] };
  for (const node of candidates) {
    let reason: ReturnType<Rule>;
    for (const rule of Object.values(rules)) reason ||= rule(node, choice.chosen, view);
    if (!reason) choice.chosen.push(node);
    else choice.reason ??= `${node.name} cannot be ${node.wanted ? 'restarted' : 'removed'} yet: ${reason}`;
  }
  return choice;
}
