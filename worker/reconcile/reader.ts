import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import { scopesOf } from '../model/catalog.ts';
import type { Member } from '../model/cluster.ts';
import { isWatched, keyText } from '../model/key.ts';
import type { ObjectQuery, ObjectSource } from '../model/object-source.ts';
import { UNINDEXED } from '../model/projection.ts';
import type { Index, ListOptions, Reader, ReadOptions } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind, isSecret, kindId } from '../sdk/declarations.ts';
import type { Kind, ObjectKey } from '../sdk/kind.ts';
import { selectorProblem } from '../sdk/selector.ts';
import { checkOptions } from '../sdk/unknown-option.ts';

const LIST_OPTIONS = ['live', 'namespace', 'selector'] satisfies (keyof ListOptions)[];

export interface ReaderSetup {
  controller: Controller;
  cluster: Member;
  mirror: ObjectSource;
  live: ObjectSource;
  /** Of a key that is given without one. */
  defaultNamespace?: string | undefined;
  /** Hears of each read. */
  onRead?: (kind: Kind) => void;
}

/** The namespace that a read or write of `kind` goes to. Throws if there is none, or if it is out of bounds. */
export function resolveNamespace(
  { cluster, defaultNamespace }: Pick<ReaderSetup, 'cluster' | 'defaultNamespace'>,
  kind: Kind,
  key: ObjectKey,
): string | undefined {
  if (!kind.namespaced) return undefined;
  const namespace = key.namespace || kind.onlyIn || defaultNamespace;
  if (!namespace) throw new TypeError(`${kind.kind} is namespaced: give a namespace for "${key.name}"`);
  if (kind.onlyIn && namespace !== kind.onlyIn) {
    throw new TypeError(`${kind.kind} is declared for the namespace ${kind.onlyIn} alone, not ${namespace}`);
  }
  if (!isWatched(cluster, namespace)) {
    throw new Error(`${kind.kind} ${namespace}/${key.name} is outside the namespaces in WATCH_NAMESPACE`);
  }
  return namespace;
}

/** The reads of one controller, held to what it declared. The methods work unbound. */
export function createReader(setup: ReaderSetup): Reader {
  const { controller, cluster } = setup;

  function declared(kind: Kind): Kind {
    const found = declaredKind(controller, kind);
    if (found) return found;
    throw new TypeError(
      `${controller.name} reads ${kind.kind} without declaring it: add it to \`reads\` or \`readsLive\``,
    );
  }

  function sourceFor(kind: Kind, options: ReadOptions): ObjectSource {
    const isUnwatched = controller.readsLive?.some((other) => kindId(other) === kindId(kind));
    return options.live || isSecret(kind) || isUnwatched ? setup.live : setup.mirror;
  }

  async function search<T extends KubeObject>(
    source: ObjectSource,
    query: Pick<ObjectQuery, 'kind' | 'filed' | 'fields'>,
    { namespace, selector }: ListOptions,
  ): Promise<Stored<T>[]> {
    const { kind } = query;
    setup.onRead?.(kind);
    const problem = selector && selectorProblem(selector);
    if (problem) throw new TypeError(`The selector for ${kind.plural} is invalid: ${problem}`);
    const scopes = namespace
      ? [resolveNamespace(setup, kind, { namespace, name: '*' })]
      : scopesOf(cluster, kind);
    const found = await Promise.all(
      scopes.map((scope) => source.list({ ...query, namespace: scope, selector })),
    );
    return found.flat() as Stored<T>[];
  }

  return {
    cluster: { name: cluster.ref.name, tenant: cluster.ref.tenant, labels: { ...cluster.labels } },
    namespaces: cluster.namespaces,

    async get<T extends KubeObject>(given: Kind<T>, key: string | ObjectKey, options: ReadOptions = {}) {
      checkOptions('get', options, ['live']);
      const kind = declared(given);
      const wanted = typeof key === 'string' ? { name: key } : key;
      setup.onRead?.(kind);
      const namespace = resolveNamespace(setup, kind, wanted);
      return (await sourceFor(kind, options).get(kind, { name: wanted.name, namespace })) as
        Stored<T> | undefined;
    },

    async list<T extends KubeObject>(given: Kind<T>, options: Parameters<Reader['list']>[1] = {}) {
      checkOptions('list', options, [...LIST_OPTIONS, 'fields']);
      const kind = declared(given);
      const { fields } = options;
      return search<T>(sourceFor(kind, fields ? { live: true } : options), { kind, fields }, options);
    },

    async find<T extends KubeObject>(index: Index<T>, value: string, options: ListOptions = {}) {
      checkOptions('find', options, LIST_OPTIONS);
      if (!controller.indexes?.includes(index)) {
        throw new TypeError(`${controller.name} uses the index "${index.name}": add it to \`indexes\``);
      }
      const kind = declared(index.kind);
      const source = options.live ? setup.live : setup.mirror;
      const found = await search<T>(source, { kind, filed: { index, value } }, options);
      if (!isSecret(kind)) return found;
      const [unindexed] = await search(source, { kind, filed: { index, value: UNINDEXED } }, options);
      if (unindexed) {
        throw new TypeError(
          `The index "${index.name}" reads a part of the Secret ${keyText(unindexed.metadata)} that the mirror does not hold: see keepAnnotations`,
        );
      }
      if (options.live) return found;
      // The index knows which Secrets, and only the API server knows what is in them.
      const secrets = await Promise.all(found.map(({ metadata }) => setup.live.get(kind, metadata)));
      return secrets.filter((secret) => secret !== undefined) as Stored<T>[];
    },
  };
}
