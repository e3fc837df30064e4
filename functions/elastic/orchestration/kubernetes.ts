// The cluster's objects in Kubernetes: reading them into an observation, and the steps that change them.
import {
  AppsV1Api,
  type Context,
  type KubeObject,
  type ObjectMeta,
  PersistentVolumeClaim,
  Pod,
  StatefulSet,
  type Stored,
} from 'longshore';
import { bytesOf } from '../claims.ts';
import {
  CLUSTER_UUID,
  CONTAINER,
  ES,
  HOME,
  INITIAL_MASTERS,
  partsOf,
  POD_DIGEST,
  roleLabel,
  SET_LABEL,
  VERSION_LABEL,
} from '../names.ts';
import type { Elasticsearch } from '../resource.ts';
import { ROLES } from '../settings.ts';
import {
  type Claim,
  type NodePod,
  type NodeSet,
  type Observation,
  ordinalOf,
  setOf,
  type Template,
} from './observation.ts';
import type { KubeStep } from './plan.ts';

/** With a StatefulSet's name, an annotation of the resource: that set as it is to be made again. */
const RECREATE = `${ES}recreate-`;
const FAILING_AFTER_MS = 300_000;

export interface Objects {
  es: Stored<Elasticsearch>;
  desired: StatefulSet[];
  sets: Stored<StatefulSet>[];
  pods: Stored<Pod>[];
  claims: Stored<PersistentVolumeClaim>[];
  /** All in the namespace. They matter, and are read, only while there is no set or no UUID. */
  allClaims: Stored<PersistentVolumeClaim>[];
}

/** Every read is live, since a mirror that is behind would show a deleted Pod as ready. */
export async function readObjects(
  es: Stored<Elasticsearch>,
  desired: StatefulSet[],
  ctx: Context,
): Promise<Objects> {
  const options = { ...partsOf(es), live: true };
  const sets = await ctx.list(StatefulSet, options);
  const pods = await ctx.list(Pod, options);
  const claims = await ctx.list(PersistentVolumeClaim, options);
  const allClaims =
    sets.length > 0 && es.metadata.annotations?.[CLUSTER_UUID]
      ? []
      : await ctx.list(PersistentVolumeClaim, { namespace: options.namespace, live: true });
  return { es, desired, sets, pods, claims, allClaims };
}

const named = <T extends KubeObject>(objects: T[], name: string): T | undefined =>
  objects.find(({ metadata }) => metadata.name === name);
const requestOf = (claim?: Pick<PersistentVolumeClaim, 'spec'>): string | undefined =>
  claim?.spec?.resources?.requests?.storage;
const claimTemplates = (
  set?: StatefulSet,
): NonNullable<NonNullable<StatefulSet['spec']>['volumeClaimTemplates']> =>
  set?.spec?.volumeClaimTemplates ?? [];
const savedSet = ({ metadata }: KubeObject, name: string): StatefulSet =>
  JSON.parse(metadata.annotations![RECREATE + name]!) as StatefulSet;

function templateOf({
  labels = {},
  annotations = {},
}: Pick<ObjectMeta, 'labels' | 'annotations'> = {}): Template {
  const roles = ROLES.filter((role) => labels[roleLabel(role)] === 'true');
  return { version: labels[VERSION_LABEL] ?? '', roles, digest: annotations[POD_DIGEST] };
}

function nodeSetOf(set: StatefulSet): NodeSet {
  const sizes = claimTemplates(set).map((claim): [string, number] => [
    claim.metadata!.name!,
    bytesOf(requestOf(claim)),
  ]);
  const { replicas = 1, template } = set.spec!;
  return {
    name: set.metadata.name,
    replicas,
    sizes: Object.fromEntries(sizes),
    ...templateOf(template.metadata),
  };
}

function stateOf({ metadata, status = {} }: Stored<Pod>, now: number): NodePod['state'] {
  if (metadata.deletionTimestamp) return 'terminating';
  const ready = status.conditions?.find(({ type }) => type === 'Ready');
  if (ready?.status === 'True') return 'ready';
  const containers = [...(status.initContainerStatuses ?? []), ...(status.containerStatuses ?? [])];
  const cannotStart = containers.some(({ state }) =>
    /BackOff|Err|Invalid/.test(state?.waiting?.reason ?? ''),
  );
  const since = Date.parse(ready?.lastTransitionTime ?? metadata.creationTimestamp!);
  if (cannotStart || now - since > FAILING_AFTER_MS) return 'failing';
  return status.phase === 'Pending' ? 'pending' : 'starting';
}

/** The user may mount a volume of any name as the data directory. */
function isEphemeral({ spec }: Pod): boolean {
  const mounts = spec?.containers.find(({ name }) => name === CONTAINER)?.volumeMounts;
  const data = mounts?.find(({ mountPath }) => mountPath.replace(/\/$/, '') === `${HOME}/data`);
  const volume = spec?.volumes?.find(({ name }) => name === data?.name);
  return !!(volume?.emptyDir ?? volume?.ephemeral);
}

function claimStateOf(claim: Stored<PersistentVolumeClaim>): Claim['state'] {
  if (claim.metadata.deletionTimestamp) return 'terminating';
  if (!claim.spec?.volumeName && claim.status?.phase === 'Pending') return 'unbound';
  const capacity = claim.status?.capacity?.storage;
  return capacity && bytesOf(capacity) < bytesOf(requestOf(claim)) ? 'growing' : 'bound';
}

function overdueOf({ sets, pods, claims }: Objects, now: number): string | undefined {
  const isLongAgo = (time = ''): boolean => now - Date.parse(time) > FAILING_AFTER_MS;
  const ending = [...pods, ...claims].find(({ metadata }) => isLongAgo(metadata.deletionTimestamp));
  if (ending) return `The ${ending.kind} ${ending.metadata.name} is deleted, but does not go`;
  // A set's status is written whenever a Pod comes or goes, and its managed fields say when that was.
  const short = sets.find(
    ({ metadata, spec, status }) =>
      (status?.replicas ?? 0) < spec!.replicas! &&
      metadata.managedFields?.every(({ time }) => isLongAgo(time)),
  );
  return short && `The StatefulSet ${short.metadata.name} cannot create a Pod, and its Events say why`;
}

export function observe(objects: Objects, now: number): Omit<Observation, 'cluster'> {
  const { es, desired, sets, pods, claims, allClaims } = objects;
  const { annotations = {}, uid } = es.metadata;
  const { maxUnavailable = 1, maxSurge = -1 } = es.spec.updateStrategy?.changeBudget ?? {};
  const ownersOf = ({ metadata }: Stored): string[] =>
    (metadata.ownerReferences ?? []).filter(({ kind }) => kind === es.kind).map((owner) => owner.uid);
  const mounted = desired.flatMap((set) =>
    claimTemplates(set).map((claim) => `${claim.metadata!.name}-${set.metadata.name}`),
  );
  const saved = Object.keys(annotations)
    .filter((key) => key.startsWith(RECREATE))
    .map((key) => key.slice(RECREATE.length));
  return {
    desired: desired.map(nodeSetOf),
    maxUnavailable: maxUnavailable < 0 ? Infinity : maxUnavailable,
    maxSurge: maxSurge < 0 ? Infinity : maxSurge,
    ownsClaims: es.spec.volumeClaimDeletePolicy !== 'DeleteOnScaledownOnly',
    uuid: annotations[CLUSTER_UUID] || undefined,
    initialMasters: annotations[INITIAL_MASTERS]?.split(',').filter(Boolean) ?? [],
    saved: saved.map((name) => ({
      name,
      hasOriginal: sets.some(({ metadata }) => metadata.uid === savedSet(es, name).metadata.uid),
    })),
    sets: sets.map((set) => ({
      ...nodeSetOf(set),
      isChanging:
        !!set.metadata.deletionTimestamp || set.status?.observedGeneration !== set.metadata.generation,
    })),
    // A copy of a Pod, as `kubectl debug` makes, may have its labels.
    pods: pods
      .filter(
        ({ metadata }) =>
          metadata.labels?.[SET_LABEL] === setOf(metadata.name) && ordinalOf(metadata.name) >= 0,
      )
      .map((pod) => ({
        name: pod.metadata.name,
        state: stateOf(pod, now),
        isEphemeral: isEphemeral(pod),
        ...templateOf(pod.metadata),
      })),
    claims: claims.flatMap((claim): Claim[] => {
      const { name, labels } = claim.metadata;
      const node = `${labels?.[SET_LABEL]}-${ordinalOf(name)}`;
      if (!name.endsWith(`-${node}`)) return [];
      const template = name.slice(0, -node.length - 1);
      const isOwned = ownersOf(claim).includes(uid);
      return [{ name, node, template, size: bytesOf(requestOf(claim)), state: claimStateOf(claim), isOwned }];
    }),
    hasForeignClaims: allClaims.some(
      ({ metadata: { name } }) => mounted.includes(setOf(name)) && !named(claims, name),
    ),
    hasRemnants: [...sets, ...claims].some((object) => ownersOf(object).some((owner) => owner !== uid)),
    overdue: overdueOf(objects, now),
  };
}

/** A patch or a deletion fails with 409 unless the object is still as it was read. */
export async function changeObjects(step: KubeStep, objects: Objects, ctx: Context): Promise<unknown> {
  const { es } = objects;
  const annotate = (annotations: Record<string, string | null>): Promise<unknown> =>
    ctx.patch(es, { metadata: { annotations } });
  if (step.do === 'bootstrap') return annotate({ [INITIAL_MASTERS]: step.masters.join() });
  if (step.do === 'recordUuid') return annotate({ [CLUSTER_UUID]: step.uuid, [INITIAL_MASTERS]: null });
  const { name } = step;
  const set = named(objects.sets, name);
  const desired = named(objects.desired, name);
  const claim = named(objects.claims, name)!;
  switch (step.do) {
    case 'applySet': {
      const { replicas } = step;
      if (!desired) return ctx.patch(set!, { spec: { replicas } });
      // These cannot be changed, and ECK's differ from ours in their defaults.
      const { selector, serviceName, volumeClaimTemplates, podManagementPolicy } = (set ?? desired).spec!;
      const spec = {
        ...desired.spec!,
        selector,
        serviceName,
        volumeClaimTemplates,
        podManagementPolicy,
        replicas,
      };
      return ctx.apply({ ...desired, spec }, { adopt: !!set });
    }
    case 'saveSet': {
      const { uid, labels } = set!.metadata;
      const spec = { ...set!.spec, volumeClaimTemplates: claimTemplates(desired) };
      return annotate({ [RECREATE + name]: JSON.stringify({ metadata: { name, uid, labels }, spec }) });
    }
    case 'orphanSet': {
      const { namespace, uid } = set!.metadata;
      const body = { propagationPolicy: 'Orphan', preconditions: { uid } };
      return ctx.client(AppsV1Api).deleteNamespacedStatefulSet({ name, namespace: namespace!, body });
    }
    case 'restoreSet': {
      const { metadata, spec } = savedSet(es, name);
      return ctx.apply(StatefulSet.of({ metadata: { name, labels: metadata.labels }, spec }));
    }
    case 'forgetSet':
      return annotate({ [RECREATE + name]: null });
    case 'deleteSet':
      return ctx.delete(set!);
    case 'deletePod':
      return ctx.delete(named(objects.pods, name)!);
    case 'deleteClaim':
      return ctx.delete(claim);
    case 'growClaim': {
      const template = claimTemplates(named(objects.desired, step.set)).find(
        (each) => each.metadata?.name === step.template,
      );
      return ctx.patch(claim, { spec: { resources: { requests: { storage: requestOf(template)! } } } });
    }
    case 'ownClaim':
    case 'disownClaim': {
      const owner = {
        apiVersion: es.apiVersion,
        kind: es.kind,
        name: es.metadata.name,
        uid: es.metadata.uid,
      };
      const others = (claim.metadata.ownerReferences ?? []).filter(({ uid }) => uid !== owner.uid);
      return ctx.patch(claim, {
        metadata: { ownerReferences: step.do === 'ownClaim' ? [...others, owner] : others },
      });
    }
  }
}
