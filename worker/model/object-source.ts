// The interface through which a run reads objects. The mirror and the API server each implement it.
import type { Collection, KubeObject, Stored } from '../../infra/kube/types.ts';
import type { Index } from '../sdk/context.ts';
import type { Filter, Kind, ObjectKey } from '../sdk/kind.ts';
import {
  type FieldSelector,
  fieldSelectorText,
  type LabelSelector,
  matchesSelector,
  selectorText,
} from '../sdk/selector.ts';
import { indexValuesOf, valuesAt } from './projection.ts';

export interface ObjectQuery {
  kind: Kind;
  namespace: string | undefined;
  selector?: LabelSelector | undefined;
  /** Only the API server selects by these. */
  fields?: FieldSelector | undefined;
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

/** Whether an object's labels pass the filter of a kind. Its other fields may be the server's to set. */
export function hasLabelsOf({ filter }: Kind, { metadata }: KubeObject): boolean {
  return !filter?.selector || matchesSelector(filter.selector, metadata.labels);
}

/** It takes a selector's field for a path, as nearly all are. One that is not set is selected as `''` or `false`. */
export function hasFields(object: Stored, fields: FieldSelector = {}): boolean {
  return Object.entries(fields).every(([path, wanted]) => {
    const [value] = valuesAt(object, path.split('.')) as (string | number | boolean | undefined)[];
    const is = (text: string): boolean =>
      value === undefined ? ['', 'false'].includes(text) : text === String(value);
    return typeof wanted === 'string' ? is(wanted) : !wanted.not.some(is);
  });
}

export function passesFilter(kind: Kind, object: Stored): boolean {
  return hasLabelsOf(kind, object) && hasFields(object, kind.filter?.fields);
}

/** Asks the API server for the objects that pass all of the filters. */
export function selectorsOf(
  ...filters: (Filter | undefined)[]
): Pick<Collection, 'labelSelector' | 'fieldSelector'> {
  const all = (textOf: (filter: Filter) => string): string | undefined =>
    filters.flatMap((filter) => (filter && textOf(filter)) || []).join(',') || undefined;
  return {
    labelSelector: all(({ selector = {} }) => selectorText(selector)),
    fieldSelector: all(({ fields = {} }) => fieldSelectorText(fields)),
  };
}
