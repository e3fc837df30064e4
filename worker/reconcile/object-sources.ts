import { isApiError } from '../../infra/kube/api-error.ts';
import { decodeJson } from '../../infra/primitives/json.ts';
import type { Stored } from '../../infra/kube/types.ts';
import { streamId } from '../model/catalog.ts';
import type { Cluster } from '../model/cluster.ts';
import { keyText } from '../model/key.ts';
import { filedUnder } from '../model/projection.ts';
import { NotSyncedError } from '../sdk/errors.ts';
import type { Kind, ObjectKey } from '../sdk/kind.ts';
import { type LabelSelector, matchesSelector, selectorText } from '../sdk/selector.ts';
import type { Index } from '../sdk/sources.ts';
import { readObject, scanMirror, UnsyncedError } from '../store/mirror/mirror-reads.ts';
import { SupersededError } from '../store/script.ts';
import type { StoredCluster } from '../store/store.ts';

export interface Query {
  kind: Kind;
  namespace: string | undefined;
  selector?: LabelSelector | undefined;
  /** Only the API server selects by these. */
  fields?: Record<string, string> | undefined;
  filed?: { index: Index; value: string };
}

/** Somewhere to read objects from. Each call returns objects of the caller's own. */
export interface ObjectSource {
  get(kind: Kind, key: ObjectKey): Promise<Stored | undefined>;
  list(query: Query): Promise<Stored[]>;
}

/** The same source, with `note` called for each object that it gives. */
export function tapped(
  source: ObjectSource,
  note: <T extends Stored | undefined>(kind: Kind, object: T) => T,
): ObjectSource {
  return {
    get: async (kind, key) => note(kind, await source.get(kind, key)),
    list: async (query) => (await source.list(query)).map((object) => note(query.kind, object)),
  };
}

export function matchesQuery({ kind, namespace, selector, filed }: Query, object: Stored): boolean {
  return (
    (namespace === undefined || object.metadata.namespace === namespace) &&
    (!selector || matchesSelector(selector, object.metadata.labels)) &&
    (!filed || filedUnder(filed.index, kind, object).includes(filed.value))
  );
}

export function liveSource({ client }: Cluster, signal?: AbortSignal, onPage?: () => void): ObjectSource {
  return {
    async get(type, { namespace, name }) {
      try {
        return await client.request({ method: 'GET', type, namespace, name, signal });
      } catch (error) {
        if (isApiError(error, 404)) return undefined;
        throw error;
      }
    },
    async list(query) {
      const labelSelector = query.selector && selectorText(query.selector);
      const terms = Object.entries(query.fields ?? {}).map(
        ([path, value]) => `${path}=${value.replace(/[\\,=]/g, '\\$&')}`,
      );
      const found: Stored[] = [];
      for await (const page of client.list({
        type: query.kind,
        namespace: query.namespace,
        labelSelector,
        fieldSelector: terms.join() || undefined,
        signal,
      })) {
        onPage?.();
        found.push(...page.items.filter((object) => matchesQuery(query, object)));
      }
      return found;
    },
  };
}

/** The mirror as of one epoch. */
export function mirrorSource(cluster: StoredCluster, epoch: string): ObjectSource {
  function explain(error: unknown, kind: Kind, namespace: string | undefined): unknown {
    if (!(error instanceof UnsyncedError || error instanceof SupersededError)) return error;
    const where = namespace && cluster.namespaces ? ` in ${namespace}` : '';
    return new NotSyncedError(`The mirror of ${kind.plural}${where} is not synced: ${error.message}`);
  }
  return {
    async get(kind, key) {
      try {
        const json = await readObject(
          cluster.keyspace,
          epoch,
          streamId(cluster, kind, key.namespace),
          keyText(key),
        );
        return json === undefined ? undefined : (decodeJson(json) as Stored);
      } catch (error) {
        throw explain(error, kind, key.namespace);
      }
    },
    async list({ kind, namespace, selector, filed }) {
      const stream = streamId(cluster, kind, namespace);
      const index = filed && { name: filed.index.name, value: filed.value };
      const found: Stored[] = [];
      try {
        for await (const page of scanMirror(cluster.keyspace, epoch, { stream, namespace, index })) {
          const objects = page.map(({ json }) => decodeJson(json) as Stored);
          found.push(...objects.filter((object) => matchesQuery({ kind, namespace, selector }, object)));
        }
      } catch (error) {
        throw explain(error, kind, namespace);
      }
      return found;
    },
  };
}
