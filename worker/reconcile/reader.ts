// The reads of a function or a mapper, held to the kinds that its controller declared and the namespaces that are
// watched. They come from the mirror, except for Secrets, unwatched kinds and those that ask for the API server.
import { isApiError } from '../../infra/kube/errors.ts';
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import type { Signal } from '../../infra/primitives/waiting.ts';
import { scopesOf } from '../model/catalog.ts';
import type { Cluster, Member } from '../model/cluster.ts';
import { isWatched, keyText } from '../model/key.ts';
import { matchesQuery, type ObjectQuery, type ObjectSource, selectorsOf } from '../model/object-source.ts';
import { UNINDEXED } from '../model/projection.ts';
import { Pod } from '../sdk/builtin.ts';
import type { Index, ListOptions, PodLog, PodLogOptions, Reader, ReadOptions } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind, isSecret, joined, mirrorsOf, wholeKind } from '../sdk/declarations.ts';
import { defineKind, type Kind, type ObjectKey } from '../sdk/kind.ts';
import { isDnsLabel, isDnsSubdomain } from '../sdk/names.ts';
import { selectorProblem } from '../sdk/selector.ts';
import { checkOptions } from '../sdk/unknown-option.ts';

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
export function liveSource({ client }: Cluster, signal?: Signal, onPage?: () => void): ObjectSource {
  async function list(query: ObjectQuery): Promise<Stored[]> {
    const { kind: type, namespace } = query;
    const collection = { type, namespace, metadataOnly: type.metadataOnly, signal, keepsPages: true };
    const found: Stored[] = [];
    for await (const page of client.list({ ...collection, ...selectorsOf(type.filter, query) })) {
      onPage?.();
      found.push(...page.items.filter((object) => matchesQuery(query, object)));
    }
    return found;
  }
  return {
    list,
    async get(type, { namespace, name }) {
      // Only a list takes a filter.
      if (type !== wholeKind(type))
        return (await list({ kind: type, namespace, fields: { 'metadata.name': name } }))[0];
      try {
        return await client.request({
          method: 'GET',
          type,
          namespace,
          name,
          subresource: type.subresource,
          signal,
        });
      } catch (error) {
        if (isApiError(error, 404)) return undefined;
        throw error;
      }
    },
  };
}

const DEFAULT_LOG_BYTES = 2 ** 20;
const MAX_LOG_BYTES = 64 * 2 ** 20;
const LIST_OPTIONS = ['live', 'namespace', 'selector'] satisfies (keyof ListOptions)[];

export interface ReadScope {
  controller: Controller;
  cluster: Member;
  mirror: ObjectSource;
  live: ObjectSource;
  /** The namespace of a key that is given without one. */
  defaultNamespace?: string | undefined;
  onRead?: (kind: Kind) => void;
  /** The kinds that `resolveKind` has given to this run. */
  resolved?: Kind[];
}

/** For a kind as `declaredKind` or `resolveKind` gives it. */
export function isMirrored(controller: Controller, kind: Kind): boolean {
  return mirrorsOf(controller).includes(kind);
}

/** The name may come from an object, so one that no kind can have is simply not served. */
export async function resolveKind(
  { controller, cluster, resolved }: ReadScope,
  name: Pick<KubeObject, 'apiVersion' | 'kind'>,
): Promise<Kind | undefined> {
  if (typeof name?.apiVersion !== 'string') throw new TypeError('resolveKind takes { apiVersion, kind }');
  const [, group = '', version] = /^(?:([^/]+)\/)?([^/]+)$/.exec(name.apiVersion) ?? [];
  if (!isDnsLabel(version) || (group && !isDnsSubdomain(group))) return undefined;
  const type = await cluster.client.discover({ group, version, kind: name.kind });
  const kind = type && { ...joined(controller, defineKind(type)), adopts: false, prunes: false };
  if (kind) resolved?.push(kind);
  return kind;
}

/** The namespace that a read or write of `kind` goes to. Throws if there is none, or if it is out of bounds. */
export function resolveNamespace(
  { cluster, defaultNamespace }: ReadScope,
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

/** The methods work unbound. */
export function createReader(scope: ReadScope): Readonly<Reader> {
  const { controller, cluster } = scope;

  function declared(kind: Kind): Kind {
    const found = scope.resolved?.includes(kind) ? kind : declaredKind(controller, kind);
    if (found) return found;
    // An admission has no mirror.
    const options = 'reconcile' in controller ? '`reads` or `readsLive`' : '`readsLive`';
    throw new TypeError(
      `${controller.name} reads ${kind.kind} without declaring it: add it to ${options}, or pass the kind as it is declared, with any filter`,
    );
  }

  function sourceFor(kind: Kind, options: ReadOptions): ObjectSource {
    return options.live || isSecret(kind) || !isMirrored(controller, kind) ? scope.live : scope.mirror;
  }

  async function search<T extends KubeObject>(
    source: ObjectSource,
    query: Pick<ObjectQuery, 'kind' | 'byIndex' | 'fields'>,
    { namespace, selector }: ListOptions,
  ): Promise<Stored<T>[]> {
    const { kind } = query;
    scope.onRead?.(kind);
    const problem = selector && selectorProblem(selector);
    if (problem) throw new TypeError(`The selector for ${kind.plural} is invalid: ${problem}`);
    const scopes = namespace
      ? [resolveNamespace(scope, kind, { namespace, name: '*' })]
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
      scope.onRead?.(kind);
      const namespace = resolveNamespace(scope, kind, wanted);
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
      const source = options.live ? scope.live : scope.mirror;
      const found = await search<T>(source, { kind, byIndex: { index, value } }, options);
      if (!isSecret(kind)) return found;
      const [unindexed] = await search(source, { kind, byIndex: { index, value: UNINDEXED } }, options);
      if (unindexed) {
        throw new TypeError(
          `The index "${index.name}" reads a part of the Secret ${keyText(unindexed.metadata)} that the mirror does not hold: see keepAnnotations`,
        );
      }
      if (options.live) return found;
      // The index knows which Secrets, and only the API server knows what is in them.
      const secrets = await Promise.all(found.map(({ metadata }) => scope.live.get(kind, metadata)));
      return secrets.filter((secret) => secret !== undefined) as Stored<T>[];
    },
  };
}

export async function readPodLog(
  scope: ReadScope,
  signal: Signal,
  pod: string | ObjectKey,
  options: PodLogOptions = {},
): Promise<PodLog> {
  checkOptions('podLog', options, ['container', 'maxBytes', 'tailLines', 'previous']);
  const { container, maxBytes = DEFAULT_LOG_BYTES, tailLines, previous } = options;
  if (!(Number.isInteger(maxBytes) && maxBytes > 0 && maxBytes <= MAX_LOG_BYTES)) {
    throw new TypeError(
      `maxBytes must be a whole number from 1 to ${MAX_LOG_BYTES}, not ${String(maxBytes)}`,
    );
  }
  const key = typeof pod === 'string' ? { name: pod } : pod;
  const text = await scope.cluster.client.request<string>({
    method: 'GET',
    type: Pod,
    namespace: resolveNamespace(scope, Pod, key),
    name: key.name,
    subresource: 'log',
    query: {
      container,
      // The extra byte tells a log that was cut from one that just fits.
      limitBytes: String(maxBytes + 1),
      tailLines: tailLines?.toString(),
      previous: previous ? 'true' : undefined,
    },
    asText: true,
    signal,
  });
  if (Buffer.byteLength(text) <= maxBytes) return { text, truncated: false };
  // As a stream, the decoder leaves out a character that the cut has split.
  const start = new TextDecoder().decode(Buffer.from(text).subarray(0, maxBytes), { stream: true });
  return { text: start, truncated: true };
}
