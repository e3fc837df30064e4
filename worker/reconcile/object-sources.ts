import { isApiError } from '../../infra/kube/errors.ts';
import type { Stored } from '../../infra/kube/types.ts';
import type { Cluster } from '../model/cluster.ts';
import { matchesQuery, type ObjectSource } from '../model/object-source.ts';
import type { Kind } from '../sdk/kind.ts';
import { selectorText } from '../sdk/selector.ts';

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

/** Reads from the API server. `onPage` is called for each page of a list. */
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
