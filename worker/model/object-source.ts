// The interface through which a run reads objects. The mirror and the API server each implement it.
import type { Stored } from '../../infra/kube/types.ts';
import type { Index } from '../sdk/context.ts';
import type { Kind, ObjectKey } from '../sdk/kind.ts';
import { type LabelSelector, matchesSelector } from '../sdk/selector.ts';
import { indexValuesOf } from './projection.ts';

export interface ObjectQuery {
  kind: Kind;
  namespace: string | undefined;
  selector?: LabelSelector | undefined;
  /** Only the API server selects by these. */
  fields?: Record<string, string> | undefined;
  /** Only the objects that an index has under a value. */
  byIndex?: { index: Index; value: string };
}

/** Somewhere to read objects from. Each call returns objects that the caller may change. */
export interface ObjectSource {
  get(kind: Kind, key: ObjectKey): Promise<Stored | undefined>;
  list(query: ObjectQuery): Promise<Stored[]>;
}

export function matchesQuery({ kind, namespace, selector, byIndex }: ObjectQuery, object: Stored): boolean {
  return (
    (namespace === undefined || object.metadata.namespace === namespace) &&
    (!selector || matchesSelector(selector, object.metadata.labels)) &&
    (!byIndex || indexValuesOf(byIndex.index, kind, object).includes(byIndex.value))
  );
}
