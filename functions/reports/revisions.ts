// Which of a controller's ReplicaSets or ReplicationControllers are past. Only they are read, so the rule holds for a
// Deployment, an Argo Rollout and any other owner, and needs no mirror of owners or Pods.
import { isDeepStrictEqual } from 'node:util';
import {
  defineIndex,
  type Index,
  type KubeObject,
  on,
  type Publication,
  type Reader,
  type Source,
  type Stored,
} from 'longshore';
import { coversNamespace, type Scope } from './scope.ts';
import { controllerOf, keyOf, subjectOf } from './subjects.ts';
import { ReplicaSet, ReplicationController } from './workload-kinds.ts';

type Revision = Stored & { spec?: { replicas?: number }; status?: { replicas?: number } };

function ownerUid(object: KubeObject): string[] {
  const owner = controllerOf(object);
  return owner ? [owner.uid] : [];
}

export const replicaSetsByOwner: Index = defineIndex(ReplicaSet, 'reportsOwner', ownerUid);
const BY_OWNER: Index[] = [replicaSetsByOwner, defineIndex(ReplicationController, 'reportsOwner', ownerUid)];

const hasPods = ({ status }: Revision): boolean => (status?.replicas ?? 0) > 0;
const wantsPods = ({ spec }: Revision): boolean => spec?.replicas !== 0;

/** These come first, since a ReplicaSet also inherits its owner's annotations, such as a commit's `…/revision`. */
const KNOWN_NUMBERS = ['deployment.kubernetes.io/revision', 'rollout.argoproj.io/revision'];

/** A rollback gives an old ReplicaSet the highest number. */
function numberOf({ metadata: { annotations = {} } }: Revision): number {
  const names = [...KNOWN_NUMBERS, ...Object.keys(annotations).filter((name) => name.endsWith('/revision'))];
  return names.map((name) => Number(annotations[name])).find(Number.isInteger) ?? 0;
}

function isLater(one: Revision, other: Revision): boolean {
  const age = ({ metadata }: Revision): string => `${metadata.creationTimestamp} ${metadata.name}`;
  return numberOf(one) === numberOf(other) ? age(one) > age(other) : numberOf(one) > numberOf(other);
}

/** The workload of which the object is a revision, such as a ReplicaSet's Deployment. */
export function revisionOf(object: Stored): Publication['revisionOf'] {
  const owner = controllerOf(object);
  if (!owner || !BY_OWNER.some(({ kind }) => kind.kind === object.kind)) return undefined;
  const number = numberOf(object);
  return { kind: owner.kind, name: owner.name, number: number > 0 && number <= 1e9 ? number : undefined };
}

/** The revisions that share the object's controller. None if it is no revision. */
async function revisionsBeside(reader: Reader, object: Stored): Promise<Revision[]> {
  const index = BY_OWNER.find(({ kind }) => kind.kind === object.kind);
  const [uid] = ownerUid(object);
  return index && uid ? reader.find(index, uid, { namespace: object.metadata.namespace }) : [];
}

/**
 * A revision counts while it has Pods. Without any, only the latest does, since it is what a workload that is scaled
 * to zero will run. Even that is past if it stays at zero while another serves, as after an aborted rollout.
 */
export async function isSuperseded(reader: Reader, object: Revision): Promise<boolean> {
  if (hasPods(object)) return false;
  return (await revisionsBeside(reader, object)).some(
    (other) =>
      other.metadata.uid !== object.metadata.uid &&
      (isLater(other, object) || (hasPods(other) && !wantsPods(object) && wantsPods(other))),
  );
}

/** Runs the keys of all of a controller's revisions when something changes that `isSuperseded` reads. */
export function revisionSources(scope: Scope): { watches: Source[]; indexes: Index[] } {
  const indexes = BY_OWNER.filter(({ kind }) => scope.workloads.includes(kind.kind));
  const facts = (one: Revision): unknown => [hasPods(one), wantsPods(one), numberOf(one), ownerUid(one)];
  const watches = indexes.map(({ kind }) =>
    on(kind, {
      when: (before, after) => !isDeepStrictEqual(facts(before), facts(after)),
      async map(object, mirror) {
        if (!coversNamespace(scope, object.metadata.namespace)) return [];
        return (await revisionsBeside(mirror, object)).map((one) => keyOf(subjectOf(one)));
      },
    }),
  );
  return { watches: scope.onlyCurrentRevisions ? watches : [], indexes };
}
