import { type Kind, type KubeObject, type Reader, ServiceAccount, type Stored } from 'longshore';
import type { Limits } from './limits.ts';
import { planFor } from './plan.ts';
import { RBACDefinition } from './resource.ts';
import type { Change, Plan, Situation } from './situation.ts';
import { bindingKind, readScope, Survey } from './survey.ts';

const LIVE = { live: true };

function childId({ kind, metadata }: KubeObject): string {
  return `${kind}/${metadata.name}`;
}

export interface Confirmed extends Plan {
  /** The API server's copy of the definition has a blank value that the mirror cannot show. */
  hasHiddenBlank?: boolean;
}

/**
 * Decides again from the API server's copy of the definitions, the namespace and each object about to be changed.
 * A mirror that is stale, or that someone has written to, can thus delay a change but not cause one.
 */
export async function confirm(
  reader: Reader,
  mirrored: Situation,
  changes: Change[],
  limits: Limits,
): Promise<Confirmed> {
  const { name, scope } = mirrored;
  const touched = new Set(
    changes.filter(({ action }) => action !== 'create').map(({ object }) => childId(object)),
  );
  async function refresh<T extends KubeObject>(kind: Kind<T>, objects: Stored<T>[]): Promise<Stored<T>[]> {
    const read = async (object: Stored<T>): Promise<Stored<T> | undefined> =>
      touched.has(childId(object))
        ? reader.get(kind, { namespace: scope.namespace, name: object.metadata.name }, LIVE)
        : object;
    return (await Promise.all(objects.map(read))).filter((object) => object !== undefined);
  }

  const [bindings, accounts] = await Promise.all([
    refresh(bindingKind(scope), mirrored.bindings),
    refresh(ServiceAccount, mirrored.accounts),
  ]);
  // Read last, so that a child which an orphan deletion has let go is never seen beside a definition from before.
  const [definition, liveScope] = await Promise.all([
    reader.get(RBACDefinition, name, LIVE),
    readScope(reader, scope.namespace, LIVE),
  ]);
  const survey = new Survey(reader, name, definition, limits, LIVE);
  const plan = planFor(await survey.situation(liveScope, { bindings, accounts }));
  // Any other change stems from something that the mirror has yet to see, and that will run the key again.
  const confirmed = plan.changes.filter(
    ({ action, object }) => action === 'create' || touched.has(childId(object)),
  );
  const hasHiddenBlank =
    definition?.metadata.generation === mirrored.owner?.generation &&
    survey.owner?.intent.problems.length !== mirrored.owner?.intent.problems.length;
  return { ...plan, changes: confirmed, hasHiddenBlank };
}
