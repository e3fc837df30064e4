// The decision: from one observation, the next steps, or else why there are none.
//
// The stages are asked in order, and the first that has steps decides. Every step is safe by itself, and what comes
// after it is found by observing again, so a run may end after any of them.
import { podNames } from '../names.ts';
import {
  type Formed,
  givesUpData,
  givesUpVote,
  hasMasters,
  isDataRole,
  lacksPrimary,
  namesOf,
  type Node,
  type Observation,
  ordinalOf,
  setOf,
  total,
  type View,
  viewOf,
} from './observation.ts';
import { type Choice, choose, hasNeverRun, rankOf, REMOVAL_RULES, RESTART_RULES } from './rules.ts';

export type ClusterStep =
  | { do: 'drain' | 'pauseAllocation'; nodes: string[] }
  | { do: 'retire'; name: string }
  | { do: 'resumeAllocation' | 'clearVotingExclusions' | 'forgetRetired' };

export type KubeStep =
  | { do: 'bootstrap'; masters: string[] }
  | { do: 'recordUuid'; uuid: string }
  | { do: 'applySet'; name: string; replicas: number }
  | { do: 'saveSet' | 'orphanSet' | 'restoreSet' | 'forgetSet' | 'deleteSet'; name: string }
  | { do: 'ownClaim' | 'disownClaim' | 'deleteClaim' | 'deletePod'; name: string }
  | { do: 'growClaim'; name: string; set: string; template: string };

export type Step = ClusterStep | KubeStep;

export interface Plan {
  steps: Step[];
  phase: 'Ready' | 'ApplyingChanges' | 'MigratingData' | 'Stalled';
  message: string;
}

interface Verdict {
  message: string;
  steps?: Step[];
  /** Only a change in the cluster ends this wait, so it is a stall if nothing is changing. */
  isBlocked?: boolean;
  /** No later stage may act. */
  isFinal?: boolean;
}

type Stage<V = View> = (view: V) => Verdict | undefined;
type NamedStep = Exclude<Extract<KubeStep, { name: string }>, { replicas: number } | { set: string }>;

/** Replicas are allocated again after this long, even if a restarted node is not back. */
export const MAX_PAUSE_MS = 600_000;

const act = (message: string, ...steps: Step[]): Verdict => ({ message, steps });
const blocked = (message?: string): Verdict | undefined =>
  message ? { message, isBlocked: true } : undefined;
const isFormed = (view: View): view is Formed => typeof view.cluster !== 'string';
const formed =
  (stage: Stage<Formed>): Stage =>
  (view) =>
    isFormed(view) ? stage(view) : undefined;

/** The same step for each, if there is any. */
function each(step: NamedStep['do'], message: string, named: { name: string }[]): Verdict | undefined {
  const names = namesOf(named);
  if (names.length === 0) return undefined;
  return act(`${message} ${names.join(', ')}`, ...names.map((name) => ({ do: step, name })));
}

/** A cluster is bootstrapped only where there is no trace of one. */
function bootstrap(view: View): Verdict | undefined {
  const { uuid, initialMasters, sets, pods, claims, desired } = view;
  const isEnding = sets.length === 0 && [...pods, ...claims].some(({ state }) => state === 'terminating');
  if (view.hasRemnants || (isEnding && view.saved.length === 0))
    return { message: 'Waiting for the Pods and claims that were deleted to go', isFinal: true };
  if (isFormed(view)) {
    const found = view.cluster.uuid;
    if (!uuid || initialMasters.length > 0)
      return act('The cluster has formed', { do: 'recordUuid', uuid: uuid ?? found });
    const message = `The nodes have formed the cluster ${found}, but the annotation cluster-uuid says ${uuid}`;
    return found === uuid ? undefined : { message, isBlocked: true, isFinal: true };
  }
  const isBare = sets.length + pods.length + claims.length === 0 && !view.hasForeignClaims;
  const usesClaims = [...sets, ...desired].every(({ sizes }) => Object.keys(sizes).length > 0);
  if (uuid) {
    const message = `The cluster ${uuid} has no claims. Restore them, or remove the annotation cluster-uuid to start an empty one`;
    return isBare && usesClaims ? { message, isBlocked: true, isFinal: true } : undefined;
  }
  const masters = desired.filter(hasMasters).flatMap((set) => podNames(set.name, set.replicas));
  if (masters.toSorted().join() === initialMasters.toSorted().join()) return undefined;
  if (isBare) return act('Bootstrapping the cluster', { do: 'bootstrap', masters });
  // The first masters were edited before any node could start, as when a storage class was wrong.
  const mayHaveRun = !usesClaims || view.hasForeignClaims || claims.some(({ state }) => state !== 'unbound');
  if (initialMasters.length === 0 || mayHaveRun) return undefined;
  const message = 'No node has ever started. Beginning again without';
  return (
    each('deleteSet', message, sets) ?? (pods.length === 0 ? each('deleteClaim', message, claims) : undefined)
  );
}

function ownClaims({ claims, ownsClaims }: View): Verdict | undefined {
  const wrong = claims.filter(({ isOwned, state }) => isOwned !== ownsClaims && state !== 'terminating');
  return each(ownsClaims ? 'ownClaim' : 'disownClaim', 'Applying volumeClaimDeletePolicy to', wrong);
}

/** Claim templates cannot be changed, so a saved set is deleted without its Pods and made again. */
function replaceSets({ saved: [saved], sets }: View): Verdict | undefined {
  if (!saved) return undefined;
  const { name, hasOriginal } = saved;
  const set = sets.find((other) => other.name === name);
  const message = `Replacing the StatefulSet ${name} for its larger claims`;
  if (hasOriginal && set?.isChanging) return { message, isFinal: true };
  return act(message, { do: hasOriginal ? 'orphanSet' : set ? 'forgetSet' : 'restoreSet', name });
}

/** Creates, updates and enlarges sets, masters first. */
function applySets(view: View): Verdict | undefined {
  const { desired, sets, claims, pods } = view;
  const isRed = isFormed(view) && lacksPrimary(view.cluster);
  const kept = claims.filter(({ state }) => state === 'bound' || state === 'growing').map(({ node }) => node);
  const ordered = [...desired.filter(hasMasters), ...desired, ...sets];
  let room = total(desired) + view.maxSurge - view.nodes.length;
  const steps = [...new Set(namesOf(ordered))].flatMap((name): Extract<Step, { do: 'applySet' }>[] => {
    const [wanted, set] = [desired, sets].map((list) => list.find((other) => other.name === name));
    // A claim that has no node may hold data that is missed, so its node comes back, and leaves by the rules.
    const owed = [...(!set || isRed ? kept : []), ...(set ? [] : [...namesOf(pods), ...view.initialMasters])];
    const had = set?.replicas ?? 0;
    const least = Math.max(
      had,
      ...owed.filter((node) => setOf(node) === name).map((node) => ordinalOf(node) + 1),
    );
    let replicas = Math.max(least, Math.min(wanted?.replicas ?? 0, had + room));
    // Pods that have lost their set would be deleted by a smaller one.
    if (claims.some(({ node, state }) => setOf(node) === name && state === 'terminating'))
      replicas = set ? had : least;
    room -= replicas - had;
    const isCurrent = set && replicas === had && (!wanted || wanted.digest === set.digest);
    return isCurrent ? [] : [{ do: 'applySet', name, replicas }];
  });
  if (steps.length > 0) return act(`Updating the StatefulSet ${namesOf(steps).join(', ')}`, ...steps);
  // Until then, a deleted Pod could come back from the old template.
  const changing = sets.find(({ isChanging }) => isChanging);
  return changing && { message: `Waiting for Kubernetes to act on ${changing.name}`, isFinal: true };
}

/** A Pod that is down cannot get any less available, and its new template may be the cure. */
function replaceDownPods(view: View): Verdict | undefined {
  const isNew = view.initialMasters.length > 0;
  const isWhole = isNew || (isFormed(view) && !lacksPrimary(view.cluster));
  const down = view.nodes.filter((node) => {
    const { pod } = node;
    if (!pod || !node.isOutdated || node.isMember || pod.state === 'terminating') return false;
    if (node.isEphemeral && pod.state !== 'pending' && !isWhole) return false;
    // It would not get at its shards again, so it has its chance to rejoin and be drained.
    const losesData = pod.roles.some(isDataRole) && !node.set.roles.some(isDataRole);
    if (losesData && !(node.isStuck && isWhole)) return false;
    if (!node.wanted) return pod.state === 'failing';
    // Without a master, nothing tells whether an unready Pod is down, or whether its vote is needed.
    return isFormed(view) || (node.isStuck && (isNew || !givesUpVote(node)));
  });
  return each('deletePod', 'Replacing what is down and outdated:', down);
}

const isSurgeSpent = ({ nodes, desired, maxSurge }: View): boolean =>
  nodes.filter(({ wanted }) => !wanted).length > maxSurge &&
  nodes.filter(({ wanted }) => wanted).length < total(desired);

/** The nodes to be removed now. Where maxSurge holds back their successors, they make room one at a time. */
function nextToLeave(view: View): Node[] {
  const present = view.nodes.filter(({ isRemoved }) => !isRemoved);
  const leaving = present.filter(({ wanted }) => !wanted);
  if (!isSurgeSpent(view)) return leaving;
  function surplus(node: Node): number {
    const isAlike = ({ roles }: { roles: string[] }): boolean => roles.join() === node.roles.join();
    return node.isStuck
      ? present.length + 1
      : present.filter(isAlike).length - total(view.desired.filter(isAlike));
  }
  const highest = leaving.filter((node) => leaving.find(({ set }) => set === node.set) === node);
  return highest.sort((a, b) => surplus(b) - surplus(a)).slice(0, 1);
}

const removals = (view: Formed): Choice => choose(nextToLeave(view), REMOVAL_RULES, view);

function restarts(view: Formed): Choice {
  const { nodes, desired } = view;
  const outdated = nodes.filter((node) => node.wanted && node.isOutdated && node.isHealthy);
  outdated.sort((a, b) => rankOf(a) - rankOf(b));
  const masters = Math.max(
    nodes.filter(({ isMaster }) => isMaster).length,
    total(desired.filter(hasMasters)),
  );
  const keepAll = nodes.every(
    (node) => node.wanted && !node.isEphemeral && !givesUpVote(node) && !givesUpData(node),
  );
  // So few masters lose their quorum in any case, so an upgrade has one outage and never two versions.
  if (masters <= 2 && keepAll && outdated.some(({ awaitsUpgrade }) => awaitsUpgrade))
    return { chosen: outdated };
  return choose(outdated, RESTART_RULES, view);
}

/** The master whose vote is all that holds it back, or that is on its way out. */
function retiree(view: Formed): Node | undefined {
  const last = view.nodes.find(({ name }) => name === view.cluster.ours.retiring);
  if (last?.isRemoved || last?.pod?.state === 'terminating') return last;
  return [...removals(view).chosen, ...restarts(view).chosen].find(givesUpVote);
}

/** Of the chosen nodes, those that need not wait for a vote to move. */
function released({ chosen }: Choice, view: Formed): Node[] {
  const { voters, votingExclusions } = view.cluster;
  const going = retiree(view);
  const isRetired = ({ name }: Node): boolean => votingExclusions.includes(name) && !voters.includes(name);
  return chosen.filter((node) => !node.isMaster || !going || (node === going && isRetired(node)));
}

/** The API clears all voting exclusions or none, so ours cannot be taken back beside someone else's. */
function foreignVotingExclusions({ cluster }: Formed): Verdict | undefined {
  const names = cluster.votingExclusions.filter((name) => name !== cluster.ours.retiring).join(', ');
  return blocked(
    names && `Someone has excluded ${names} from voting. Clear that, so that masters can be retired`,
  );
}

function reinstate(view: Formed): Verdict | undefined {
  const { ours, votingExclusions } = view.cluster;
  if (!ours.retiring || ours.retiring === retiree(view)?.name) return undefined;
  const message = `Clearing the voting exclusion of ${ours.retiring}`;
  if (!votingExclusions.includes(ours.retiring)) return act(message, { do: 'forgetRetired' });
  return (
    foreignVotingExclusions(view) ?? act(message, { do: 'clearVotingExclusions' }, { do: 'forgetRetired' })
  );
}

function retire(view: Formed): Verdict | undefined {
  const { name } = retiree(view) ?? {};
  if (!name) return undefined;
  const { votingExclusions, voters } = view.cluster;
  if (votingExclusions.includes(name))
    return blocked(voters.includes(name) ? `${name} still has a vote` : undefined);
  return foreignVotingExclusions(view) ?? act(`Retiring the master ${name}`, { do: 'retire', name });
}

/** Keeps our allocation exclusions to the nodes that must be empty. */
function drain(view: Formed): Verdict | undefined {
  const { allocationExclusions, ours } = view.cluster;
  const due = [...nextToLeave(view), ...view.nodes.filter((node) => node.wanted && givesUpData(node))];
  const targets = view.nodes.filter((node) => node.isHealthy && !due.includes(node));
  // With all of a tier's nodes excluded, a new index would be red.
  const isServed = (role: string): boolean =>
    targets.some(({ roles }) => roles.includes(role)) ||
    !view.desired.some((set) => set.replicas > 0 && set.roles.includes(role));
  const nodes = namesOf([
    ...view.nodes.filter(({ isRemoved }) => isRemoved),
    ...due.filter((node) => node.isStuck || node.roles.filter(isDataRole).every(isServed)),
  ]);
  const isSet = nodes.every((name) => allocationExclusions.includes(name));
  if (isSet && ours.drained.every((name) => nodes.includes(name))) return undefined;
  return act(nodes.length > 0 ? `Draining ${nodes.join(', ')}` : 'Clearing the allocation exclusions', {
    do: 'drain',
    nodes,
  });
}

function scaleDown(view: Formed): Verdict | undefined {
  const choice = removals(view);
  const going = released(choice, view);
  const steps = [...new Set(going.map(({ set }) => set))].flatMap((set): Step[] => {
    let { replicas } = set;
    while (namesOf(going).includes(`${set.name}-${replicas - 1}`)) replicas--;
    return replicas < set.replicas ? [{ do: 'applySet', name: set.name, replicas }] : [];
  });
  if (steps.length > 0) return act(`Removing ${namesOf(going).join(', ')}`, ...steps);
  const advice = isSurgeSpent(view) ? `. maxSurge is ${view.maxSurge}, so no more nodes are added` : '';
  return blocked(choice.reason && choice.reason + advice);
}

/** A claim goes once its node has, and the cluster is whole without it. A set outlasts its claims, to vouch for them. */
function deleteLeftovers(view: Formed): Verdict | undefined {
  const { cluster, sets, desired, claims, nodes } = view;
  const isGone = (node: string): boolean =>
    sets.some(({ name }) => name === setOf(node)) &&
    !desired.some(({ name, replicas }) => name === setOf(node) && ordinalOf(node) < replicas) &&
    !namesOf([...nodes, ...cluster.members]).includes(node);
  const left = claims.filter(({ node }) => isGone(node));
  const missing = cluster.copies.find(({ state }) => state === 'UNASSIGNED');
  const due = left.filter(
    ({ node, state }) => state !== 'terminating' && (!missing || hasNeverRun(node, view)),
  );
  const used = [
    ...namesOf(desired),
    ...claims.map(({ node }) => setOf(node)),
    ...nodes.map(({ set }) => set.name),
  ];
  const verdict =
    each('deleteClaim', 'Deleting the claim', due) ??
    each(
      'deleteSet',
      'Deleting the StatefulSet',
      sets.filter(({ name }) => !used.includes(name)),
    );
  return (
    verdict ??
    blocked(
      left[0] &&
        missing &&
        `The claim ${left[0].name} is kept while a copy of ${missing.shard} is unassigned`,
    )
  );
}

/** The nodes for whose restart allocation is paused: those that are down, or else those that may still go. */
function batch(view: Formed): { down: Node[]; due: Node[] } {
  const isIn = ({ name }: Node): boolean => view.cluster.ours.restarting.includes(name);
  const down = view.nodes.filter((node) => isIn(node) && !node.isHealthy);
  const chosen = down.length > 0 ? [] : released(restarts(view), view);
  // A node may have been chosen only because those before it were.
  return { down, due: chosen.filter((_, at) => chosen.slice(0, at + 1).every(isIn)) };
}

function resume(view: Formed): Verdict | undefined {
  const { restarting, pausedMs } = view.cluster.ours;
  if (restarting.length === 0) return undefined;
  const { down, due } = batch(view);
  const isOver = down.length + due.length === 0 || pausedMs > MAX_PAUSE_MS;
  return isOver ? act('Allocating replicas again', { do: 'resumeAllocation' }) : undefined;
}

/** The flush takes time, so Pods are deleted by a later run, which judges them again. */
function restart(view: Formed): Verdict | undefined {
  if (view.cluster.ours.restarting.length > 0) {
    const { down, due } = batch(view);
    return (
      each('deletePod', 'Restarting', due) ?? {
        message: `Waiting for ${namesOf(down).join(', ')} to restart`,
      }
    );
  }
  const choice = restarts(view);
  const nodes = namesOf(released(choice, view));
  if (nodes.length === 0) return blocked(choice.reason);
  return act(`Preparing to restart ${nodes.join(', ')}`, { do: 'pauseAllocation', nodes });
}

/** It comes last, so that a storage class which refuses holds up nothing else. Only a bound claim can grow. */
function growVolumes({ desired, sets, claims }: View): Verdict | undefined {
  const sizeOf = (set: string, template: string): number =>
    desired.find(({ name }) => name === set)?.sizes[template] ?? 0;
  const steps = claims
    .filter(({ state }) => state === 'bound' || state === 'growing')
    .filter(({ node, template, size }) => size < sizeOf(setOf(node), template))
    .map(({ name, node, template }) => ({ do: 'growClaim' as const, name, set: setOf(node), template }));
  if (steps.length > 0) return act(`Growing the claim ${namesOf(steps).join(', ')}`, ...steps);
  const small = sets.filter(({ name, sizes }) =>
    Object.entries(sizes).some(([template, size]) => size < sizeOf(name, template)),
  );
  const growing = claims.find(({ state }) => state === 'growing');
  return (
    each('saveSet', 'Saving the StatefulSet', small.slice(0, 1)) ??
    (growing && { message: `Waiting for the volume of ${growing.name} to grow` })
  );
}

function awaitNodes(view: View): Verdict | undefined {
  const { cluster: why, uuid, initialMasters } = view;
  if (typeof why !== 'string') {
    const node = view.nodes.find(({ isHealthy, pod }) => !isHealthy || pod?.state !== 'ready');
    if (node) return { message: `Waiting for ${node.name} to ${node.isRemoved ? 'stop' : 'be ready'}` };
    const claim = view.claims.find(({ state }) => state === 'terminating');
    return claim && { message: `Waiting for the claim ${claim.name} to go` };
  }
  if (uuid) return blocked(`Waiting for Elasticsearch: ${why}`);
  if (initialMasters.length > 0)
    return blocked(`Waiting for ${initialMasters.join(', ')} to form the cluster: ${why}`);
  const stray = view.claims.find(({ node }) => !namesOf(view.sets).includes(setOf(node)));
  const hint = stray
    ? `No node set has the claim ${stray.name}`
    : 'If they are empty, delete the resource and them';
  return blocked(
    `Waiting for the existing volumes' cluster, since none is bootstrapped over them: ${why}. ${hint}`,
  );
}

/** What takes back a setting comes early, so that a write which Kubernetes keeps refusing leaves none behind. */
export const STAGES = {
  bootstrap,
  ownClaims,
  resume: formed(resume),
  reinstate: formed(reinstate),
  replaceSets,
  drain: formed(drain),
  applySets,
  replaceDownPods,
  retire: formed(retire),
  scaleDown: formed(scaleDown),
  deleteLeftovers: formed(deleteLeftovers),
  restart: formed(restart),
  growVolumes,
  awaitNodes,
} satisfies Record<string, Stage>;

export function plan(seen: Observation): Plan {
  const view = viewOf(seen);
  const isDraining = view.nodes.some((node) => givesUpData(node) && node.copies.length > 0);
  const phase = isDraining ? 'MigratingData' : 'ApplyingChanges';
  const waits: Verdict[] = [];
  for (const stage of Object.values(STAGES)) {
    const verdict = stage(view);
    if (verdict?.steps) return { steps: verdict.steps, phase, message: verdict.message };
    if (verdict) waits.push(verdict);
    if (verdict?.isFinal) break;
  }
  const final = waits.find(({ isFinal }) => isFinal);
  const { message } = final ?? waits[0] ?? {};
  if (!message) return { steps: [], phase: 'Ready', message: '' };
  const failing = view.pods.find(({ state }) => state === 'failing');
  const fault = failing ? `The Pod ${failing.name} does not get ready` : view.overdue;
  if (fault) return { steps: [], phase: 'Stalled', message: `${fault}. ${message}` };
  const isStill = isFormed(view)
    ? !view.cluster.isMoving
    : view.nodes.every(({ pod }) => pod?.state === 'ready');
  const isStalled = final ? final.isBlocked : isStill && waits.every(({ isBlocked }) => isBlocked);
  return { steps: [], phase: isStalled ? 'Stalled' : phase, message };
}

/** Takes back our allocation exclusions, but for nodes that are about to lose their shards in any case. */
function undrain({ nodes, cluster }: Formed): Verdict | undefined {
  const { drained } = cluster.ours;
  const kept = namesOf(nodes.filter(givesUpData)).filter((name) => drained.includes(name));
  if (kept.length === drained.length) return undefined;
  return act('Clearing the allocation exclusions', { do: 'drain', nodes: kept });
}

/** While the spec is not followed, nothing begins, and nothing that was meant for a moment is left in place. */
export function windDown(seen: Observation): Plan {
  const view = viewOf({ ...seen, desired: seen.sets });
  for (const node of view.nodes) node.isOutdated = false;
  const stages = [STAGES.resume, STAGES.reinstate, replaceSets, formed(undrain)];
  const { steps = [], message = '' } = stages.map((stage) => stage(view)).find((each) => each?.steps) ?? {};
  return { steps, phase: steps.length > 0 ? 'ApplyingChanges' : 'Ready', message };
}
