// Finds an object in one cluster's mirror, and the keys that have to do with it. `worksFor` leads only from a key to its
// object, so the way back asks the controllers' mappers and looks through the keys that have left a trace.

import type { Stored } from '../../../infra/kube/types.ts';
import { decodeJson } from '../../../infra/primitives/json.ts';
import { memoized } from '../../../infra/primitives/memoized.ts';
import { streamId, streamsOf } from '../../model/catalog.ts';
import { controllerOf, displayKey, isWatched, keyText } from '../../model/key.ts';
import type { ObjectSource } from '../../model/object-source.ts';
import { isObserverLane } from '../../model/observers.ts';
import { objectId, objectOfKey } from '../../model/works-for.ts';
import { mapperOf, type MapToKeys } from '../../reconcile/mapping.ts';
import { createReader } from '../../reconcile/reader.ts';
import * as builtin from '../../sdk/builtin.ts';
import type { Controller } from '../../sdk/controller.ts';
import { declaredKind, isKind, kindId } from '../../sdk/declarations.ts';
import { NotSyncedError } from '../../sdk/errors.ts';
import type { Kind, ObjectKey, ObjectName } from '../../sdk/kind.ts';
import type { KeyRank } from '../../store/history/history.ts';
import { UnsyncedError } from '../../store/mirror/mirror.ts';
import { SupersededError } from '../../store/script.ts';
import type { StoredCluster } from '../../store/store.ts';
import { HttpError } from './errors.ts';
import { PromiseCache } from './promise-cache.ts';

/** People know these by the name of their controller, such as a Deployment. */
const REVISION_KINDS = ['ReplicaSet', 'ReplicationController'];
const MOST_REVISIONS = 50;
/** Bounds the mapping that tells whether anything leads to a key. A busy process still maps the `least` objects. */
const SAMPLE = { least: 20, most: 2000, ms: 300 };
/** A mapper may read thousands of objects, and an open page asks again and again. */
const MAPPED_MS = 5000;
const SHORT_NAMES = new Map(
  Object.entries({
    cj: 'cronjob',
    cm: 'configmap',
    deploy: 'deployment',
    ds: 'daemonset',
    ns: 'namespace',
    po: 'pod',
    rs: 'replicaset',
    sa: 'serviceaccount',
    sts: 'statefulset',
    svc: 'service',
  }),
);

/** What the mirror says of an object. */
export interface Found {
  name: ObjectName;
  /** Undefined if it cannot tell. `unknown` then says why. */
  exists: boolean | undefined;
  unknown?: string | undefined;
  /** Controllers that declare a kind differently each have a copy of its objects. */
  copies: { kind: Kind; object: Stored }[];
}

export interface RankedKey extends KeyRank {
  controller: Controller;
  /** It works for the object or for a revision of it. Otherwise the object's changes only run it. */
  isOwn: boolean;
}

interface Mapped {
  keys: string[];
  /** Every object that was to be mapped has been. */
  isWhole: boolean;
}

/** It goes with its snapshot of the cluster. */
const mappedIn = memoized((_cluster: StoredCluster) => new PromiseCache<Mapped>(20, () => MAPPED_MS));

const refuseLive = (): Promise<never> => Promise.reject(new TypeError('The API reads only the mirror'));

const isUnsynced = (error: unknown): boolean =>
  error instanceof UnsyncedError || error instanceof SupersededError;

export function describeName({ kind, ...key }: ObjectName): string {
  return `${kind} ${displayKey(keyText(key))}`;
}

/** The owners of an object, its controller first. */
export function ownersOf({ copies: [copy] }: Found, kinds: Kind[]): ObjectName[] {
  const { ownerReferences = [], namespace } = copy?.object.metadata ?? {};
  return ownerReferences
    .toSorted((a, b) => Number(b.controller ?? false) - Number(a.controller ?? false))
    .map(({ kind, name }) => {
      const isClusterScoped = kinds.find((each) => each.kind === kind)?.namespaced === false;
      return { kind, namespace: isClusterScoped ? undefined : namespace, name };
    });
}

/** Serves one request, within one epoch. */
export class ObjectFinder {
  /** The mirrored kinds, and then the built-in ones. */
  readonly kinds: Kind[];
  private readonly mirrored: Kind[];
  private readonly source: ObjectSource;

  /** The keys that have left a trace, by the `objectId` of what they work for. A search asks about many objects. */
  private readonly recordedKeys = memoized(async (controller: Controller): Promise<Map<string, string[]>> => {
    const byObject = new Map<string, string[]>();
    for (const key of controller.worksFor ? await this.cluster.history.recordedKeys(controller.name) : []) {
      const object = objectOfKey(controller, key);
      if (object && !byObject.get(objectId(object))?.push(key)) byObject.set(objectId(object), [key]);
    }
    return byObject;
  });

  private constructor(
    readonly cluster: StoredCluster,
    private readonly epoch: string,
  ) {
    this.mirrored = [...cluster.catalog.values()].map(({ kind }) => kind);
    this.kinds = [...this.mirrored, ...Object.values<unknown>(builtin).filter(isKind)];
    this.source = cluster.mirror.source(epoch);
  }

  static async open(cluster: StoredCluster): Promise<ObjectFinder> {
    return new ObjectFinder(cluster, await cluster.mirror.epoch());
  }

  /** Takes a kind as kubectl does. Without one, the name must be that of one object, or of one and its children. */
  async resolve(word: string | undefined, { namespace, name }: ObjectKey): Promise<Found> {
    if (word === undefined) return this.findByName({ namespace, name });
    const wanted = SHORT_NAMES.get(word) ?? word.toLowerCase();
    const kind = this.kinds.find((each) =>
      [each.kind.toLowerCase(), each.plural].some(
        (one) => wanted === one || wanted === `${one}.${each.group}`,
      ),
    );
    if (kind?.namespaced && !namespace)
      throw new HttpError('invalid', `${kind.kind} is namespaced, so "${name}" needs a namespace`);
    return this.find({
      kind: kind?.kind ?? word,
      namespace: kind?.namespaced === false ? undefined : namespace,
      name,
    });
  }

  async find(name: ObjectName): Promise<Found> {
    const { namespace } = name;
    const all = this.mirrored.filter(({ kind }) => kind === name.kind);
    if (all.length === 0)
      return {
        name,
        exists: undefined,
        unknown: `No controller there watches the kind ${name.kind}`,
        copies: [],
      };
    const scoped = all.filter(({ namespaced }) => namespaced === Boolean(namespace));
    if (scoped.length === 0) return { name, exists: false, copies: [] };
    const kinds = scoped.filter(
      ({ onlyIn }) => (onlyIn ?? namespace) === namespace && isWatched(this.cluster, namespace),
    );
    let unknown = `No controller watches the kind ${name.kind} in the namespace ${namespace}`;
    let isAbsent = false;
    const copies = await Promise.all(
      kinds.map(async (kind) => {
        try {
          const object = await this.source.get(kind, name);
          if (kind.filter) unknown = `The controllers there watch only some ${kind.plural}`;
          else isAbsent = true;
          return object ? [{ kind, object }] : [];
        } catch (error) {
          if (!(error instanceof NotSyncedError)) throw error;
          unknown = error.message;
          return [];
        }
      }),
    ).then((found) => found.flat());
    if (copies.length > 0 || isAbsent) return { name, exists: copies.length > 0, copies };
    return { name, exists: undefined, unknown, copies };
  }

  /** Every key that works for an object or for a revision of it, and those that its changes run. */
  async keysOf(found: Found): Promise<RankedKey[]> {
    const { history, controllers } = this.cluster;
    const family = [found, ...(await this.revisionsOf(found.name))];
    const ids = new Set(family.map(({ name }) => objectId(name)));
    const [owner] = ownersOf(found, this.kinds);
    const lanes = controllers
      .filter(({ controller }) => !isObserverLane(controller.name))
      .map(async ({ controller }) => {
        const isOwn = (key: string): boolean => {
          const object = objectOfKey(controller, key);
          return object !== undefined && ids.has(objectId(object));
        };
        const recorded = await this.recordedKeys(controller);
        const keys = new Set([...ids].flatMap((id) => recorded.get(id) ?? []));
        for (const each of family) {
          // A key that only its object's revisions run, such as one that counts them all, is not about the object.
          for (const key of await this.mappedFrom(controller, each))
            if (each === found || isOwn(key)) keys.add(key);
        }
        for (const each of [found.name, owner])
          if (each && each.kind === controller.for?.kind) keys.add(keyText(each));
        const ranks = await history.rank(controller.name, [...keys]);
        return ranks.map((rank) => ({ ...rank, controller, isOwn: isOwn(rank.key) }));
      });
    return (await Promise.all(lanes)).flat();
  }

  /**
   * Whether there is anything that a key stands for. Undefined if that cannot be told. A keyed controller's key is
   * real if it `hasTrace` or a mapper names it, and its object is not gone.
   */
  async keyExists(controller: Controller, key: string, hasTrace: boolean): Promise<boolean | undefined> {
    const { cluster } = this;
    if (controller.for) {
      const stream = streamId(cluster, declaredKind(controller, controller.for)!, key.split('/', 1)[0]);
      return cluster.mirror.contains(stream, key);
    }
    const object = objectOfKey(controller, key);
    const found = object && (await this.find(object));
    if (hasTrace || found?.exists === false) return found?.exists;
    if (found && (await this.mappedFrom(controller, found)).includes(key)) return true;
    // A trigger can name any key.
    if (controller.triggers?.length) return undefined;
    try {
      const { keys, isWhole } = await mappedIn(cluster).get(controller.name, () => this.sample(controller));
      if (keys.includes(key)) return true;
      // A controller that says what its keys work for has few that work for nothing, and any sample shows those.
      return isWhole || (controller.worksFor && (!found || found.exists)) ? false : undefined;
    } catch (error) {
      if (isUnsynced(error)) return undefined;
      throw error;
    }
  }

  private async findByName(key: ObjectKey): Promise<Found> {
    const kinds = new Set(this.mirrored.map(({ kind }) => kind));
    const all = await Promise.all([...kinds].map((kind) => this.find({ kind, ...key })));
    const present = all.filter(({ exists }) => exists);
    const matches = present.filter(({ copies }) => controllerOf(copies[0]!.object)?.name !== key.name);
    const [match = present[0], ...others] = matches;
    if (others.length > 0) {
      const names = matches.map(({ name }) => name.kind).sort();
      throw new HttpError(
        'invalid',
        `Several objects have that name. Give one of the kinds: ${names.join(', ')}`,
      );
    }
    if (match) return match;
    const doubt = all.find(({ unknown }) => unknown)?.unknown;
    const hint = doubt ?? (key.namespace ? undefined : 'An object in a namespace needs that too');
    const text = `No such object among those that are watched: ${displayKey(keyText(key))}`;
    throw new HttpError('missing', hint ? `${text}. ${hint}` : text);
  }

  /** A revision is named after its owner, so few objects are read. */
  private async revisionsOf({ kind: ownerKind, namespace, name }: ObjectName): Promise<Found[]> {
    const revisions = new Map<string, Found>();
    if (!namespace || !isWatched(this.cluster, namespace)) return [];
    for (const kind of this.mirrored.filter((each) => REVISION_KINDS.includes(each.kind))) {
      const scan = { stream: streamId(this.cluster, kind, namespace), namespace, namePrefix: `${name}-` };
      try {
        for await (const page of this.cluster.mirror.scan(this.epoch, scan)) {
          for (const { key, json } of page) {
            const object = decodeJson(json) as Stored;
            const owner = controllerOf(object);
            if (owner?.kind !== ownerKind || owner.name !== name) continue;
            const own = { kind: kind.kind, namespace, name: object.metadata.name };
            const copies = [...(revisions.get(key)?.copies ?? []), { kind, object }];
            revisions.set(key, { name: own, exists: true, copies });
          }
          if (revisions.size >= MOST_REVISIONS) break;
        }
      } catch (error) {
        if (!isUnsynced(error)) throw error;
      }
    }
    return [...revisions.values()].slice(0, MOST_REVISIONS);
  }

  private mapperOf(controller: Controller): MapToKeys {
    const { cluster, source: mirror } = this;
    const live = { get: refuseLive, list: refuseLive };
    return mapperOf(controller, cluster, createReader({ controller, cluster, mirror, live }));
  }

  /** The keys that a change to an object runs. A mapper that fails gives none: the watcher reports that. */
  private async mappedFrom(controller: Controller, { name, copies }: Found): Promise<string[]> {
    const mappings = (controller.watches ?? []).flatMap((source) => {
      const object = copies.find(({ kind }) => kindId(kind) === kindId(source.kind))?.object;
      return object ? { source, object } : [];
    });
    if (!mappings[0]) return [];
    const id = `${controller.name} ${objectId(name)} ${mappings[0].object.metadata.resourceVersion}`;
    const { keys } = await mappedIn(this.cluster).get(id, async () => {
      const map = this.mapperOf(controller);
      const lists = await Promise.all(mappings.map((mapping) => map(mapping).catch(() => undefined)));
      return { keys: lists.flatMap((list) => list ?? []), isWhole: lists.every(Boolean) };
    });
    return keys;
  }

  /** The keys that a resync would run, or in a large cluster those of its first objects. */
  private async sample(controller: Controller): Promise<Mapped> {
    const { cluster } = this;
    const [map, deadline] = [this.mapperOf(controller), performance.now() + SAMPLE.ms];
    const streams = streamsOf(cluster.catalog, cluster).filter(({ controllers }) =>
      controllers.some((loaded) => loaded.controller === controller),
    );
    const lists: (string[] | undefined)[] = [];
    const result = (isAtEnd: boolean): Mapped => ({
      keys: [...new Set(lists.flatMap((list) => list ?? []))],
      isWhole: isAtEnd && lists.every(Boolean),
    });
    for (const source of controller.watches ?? []) {
      for (const { id } of streams.filter(({ kind }) => kindId(kind) === kindId(source.kind))) {
        for await (const page of cluster.mirror.scan(this.epoch, { stream: id })) {
          for (const { json } of page) {
            lists.push(await map({ source, object: decodeJson(json) as Stored }).catch(() => undefined));
            if (lists.length >= (performance.now() > deadline ? SAMPLE.least : SAMPLE.most))
              return result(false);
          }
        }
      }
    }
    return result(true);
  }
}
