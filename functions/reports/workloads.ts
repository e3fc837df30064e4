// Which workloads get reports.
import { isDeepStrictEqual } from 'node:util';
import {
  type Index,
  type Kind,
  type KubeObject,
  type ObjectKey,
  on,
  type Reader,
  type Source,
  type Stored,
} from 'longshore';
import { isSuperseded, replicaSetsByOwner, revisionSources } from './revisions.ts';
import { coversNamespace, type Scope } from './scope.ts';
import { controllerOf, keyOf, type Subject, subjectOf } from './subjects.ts';
import { asMirrored, Deployment, ReplicaSet, type Workload, WORKLOAD_KINDS } from './workload-kinds.ts';

/**
 * - `current`: it gets reports.
 * - `retired`: it is gone, superseded or covered by its controller's reports. Any report on it goes.
 * - `out-of-scope`: Longshore's own reports on it go. Those of another operator stay.
 */
export type SubjectState<T extends KubeObject = Workload, More = unknown> =
  ({ is: 'current'; object: Stored<T> } & More) | { is: 'retired' | 'out-of-scope' };

/**
 * The owners that get the reports, by the kind that they own. The API version counts, since other projects have kinds
 * of the same names.
 */
const COVERED_BY: Record<string, string[]> = {
  Pod: [
    'apps/v1 ReplicaSet',
    'apps/v1 StatefulSet',
    'apps/v1 DaemonSet',
    'batch/v1 Job',
    'v1 ReplicationController',
  ],
  Job: ['batch/v1 CronJob'],
};

/**
 * Whether the object's controller gets the reports in its place, as a ReplicaSet does for a Pod and a CronJob for a
 * Job.
 */
export function isCovered(object: KubeObject): boolean {
  const owner = controllerOf(object);
  return (owner && COVERED_BY[object.kind]?.includes(`${owner.apiVersion} ${owner.kind}`)) ?? false;
}

/** Passes for any change but one of the status. */
export function contentChanged(before: Stored, after: Stored): boolean {
  const content = (object: Stored): object => ({
    ...object,
    status: undefined,
    metadata: { ...object.metadata, resourceVersion: undefined, managedFields: undefined },
  });
  return !isDeepStrictEqual(content(before), content(after));
}

function kindsIn({ workloads }: Scope): Kind<Workload>[] {
  return WORKLOAD_KINDS.filter(({ kind }) => workloads.includes(kind));
}

/** The key of an object, unless it could have no report. */
export function keysInScope(scope: Scope, object: KubeObject): ObjectKey[] {
  return coversNamespace(scope, object.metadata.namespace) && !isCovered(object)
    ? [keyOf(subjectOf(object))]
    : [];
}

/** What a keyed controller declares so that each workload's key runs, and `findWorkload` can read. */
export function stateSources(scope: Scope): { watches: Source[]; indexes: Index[] } {
  const { watches, indexes } = revisionSources(scope);
  for (const kind of kindsIn(scope))
    watches.push(on(kind, { when: contentChanged, map: (object) => keysInScope(scope, object) }));
  return { watches, indexes };
}

/** As `stateSources`, for `findSubject`, which also reads Deployments. */
export function workloadSources(scope: Scope): { watches: Source[]; indexes: Index[] } {
  const { watches, indexes } = stateSources(scope);
  if (!scope.workloads.includes(ReplicaSet.kind)) return { watches, indexes };
  const deployments = on(Deployment, {
    when: (before, after) => !isDeepStrictEqual(before.metadata.annotations, after.metadata.annotations),
    async map({ metadata: { uid, namespace } }, mirror) {
      const sets = await mirror.find(replicaSetsByOwner, uid, { namespace });
      return sets.flatMap((set) => keysInScope(scope, set));
    },
  });
  return { watches: [...watches, deployments], indexes };
}

async function deploymentOf(reader: Reader, object: Stored): Promise<Stored | undefined> {
  const owner = controllerOf(object);
  if (object.kind !== ReplicaSet.kind || owner?.kind !== Deployment.kind) return undefined;
  const found = await reader.get(Deployment, { name: owner.name, namespace: object.metadata.namespace });
  return found?.metadata.uid === owner.uid ? found : undefined;
}

/** Reads an object of one of `kinds`, as the mirror holds it, and says whether it gets reports. */
async function stateOf<T extends KubeObject>(
  reader: Reader,
  subject: Subject,
  scope: Scope,
  kinds: Kind<T>[],
): Promise<SubjectState<T>> {
  const kind = kinds.find(
    (one) => one.kind === subject.kind && one.namespaced === Boolean(subject.namespace),
  );
  if (!kind || !coversNamespace(scope, subject.namespace)) return { is: 'out-of-scope' };
  const object = await reader.get(kind, subject);
  if (!object || object.metadata.deletionTimestamp || isCovered(object)) return { is: 'retired' };
  if (scope.onlyCurrentRevisions && (await isSuperseded(reader, object))) return { is: 'retired' };
  return { is: 'current', object: asMirrored(kind, object) };
}

/** The state of an object of one of `kinds`. A ReplicaSet comes with its Deployment, whose annotations count for it. */
export async function findSubject<T extends KubeObject>(
  reader: Reader,
  subject: Subject,
  scope: Scope,
  kinds: Kind<T>[],
): Promise<SubjectState<T, { deployment: Stored | undefined }>> {
  const state = await stateOf(reader, subject, scope, kinds);
  return state.is === 'current' ? { ...state, deployment: await deploymentOf(reader, state.object) } : state;
}

export function findWorkload(reader: Reader, subject: Subject, scope: Scope): Promise<SubjectState> {
  return stateOf(reader, subject, scope, kindsIn(scope));
}
