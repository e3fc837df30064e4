// Runs every key once against a snapshot of a cluster, and returns the writes instead of sending them. It needs no
// Redis: the snapshot stands in for the mirror, and leases are kept in memory.
import { isApiError } from '../../infra/kube/errors.ts';
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import { asSent } from '../../infra/primitives/json.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import {
  type Catalog,
  catalogOf,
  collectionOf,
  scopesOf,
  type Stream,
  streamId,
  streamsOf,
} from '../model/catalog.ts';
import { childIndexes } from '../model/children.ts';
import type { Cluster, Fleet, Member } from '../model/cluster.ts';
import { runsIn } from '../model/grants.ts';
import { displayKey, keyText, parseKey } from '../model/key.ts';
import { matchesQuery, type ObjectSource } from '../model/object-source.ts';
import { outlineOf } from '../model/outline.ts';
import { indexValuesOf, project } from '../model/projection.ts';
import { Service } from '../sdk/builtin.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind, scheduleTriggers } from '../sdk/declarations.ts';
import { NotSyncedError } from '../sdk/errors.ts';
import type { Kind } from '../sdk/kind.ts';
import { parseSchedule } from '../sdk/schedule.ts';
import { ApplyDigests } from './apply-digests.ts';
import { childKeys, finalizerKeys } from './leftovers.ts';
import { mapperOf, scheduledKeys } from './mapping.ts';
import { createReader, liveSource } from './reader.ts';
import { reconcile } from './reconcile.ts';
import { localLeaseStore } from './run-resources.ts';
import { actionOf, simulatedResult, WITHHELD_ANSWER, type WriteRequest } from './sender.ts';

export interface PlannedChange {
  action: 'create' | 'update' | 'delete' | 'call';
  controller: string;
  /** Of a call, the method and the path. `before` and `after` then only name the Service. */
  request?: string;
  /** `TENANT/NAME`, for a write that the controller makes from the planned cluster to one that it is granted. */
  cluster?: string;
  before?: KubeObject;
  after?: KubeObject;
}

export interface Remark {
  controller: string;
  key: string;
  message: string;
}

export interface Plan {
  changes: PlannedChange[];
  /** The Warning Events that would be recorded. */
  warnings: Remark[];
  /** Where the plan is incomplete, because a function failed. */
  failures: Remark[];
}

export interface PlanOptions {
  controllers: Controller[];
  cluster: Cluster;
  /** Holds `cluster`, and the clusters that its controllers may be granted. */
  fleet?: Fleet;
  log: Logger;
}

/** Unless `knowsOthers`, the plan warns that writes to other clusters are missing from it. */
export async function planCluster(
  options: Required<PlanOptions> & { cluster: Member },
  knowsOthers: boolean,
): Promise<Plan> {
  const { cluster, fleet, log } = options;
  const enabled = options.controllers.filter((controller) => runsIn(fleet, cluster, controller));
  const catalog = catalogOf(enabled.map((controller) => ({ controller, version: '' })));
  const controllers = new Map(
    options.controllers.map((controller) => [
      controller.name,
      { ...outlineOf(controller), enabled: enabled.includes(controller) },
    ]),
  );
  const mirror = await takeSnapshot(cluster, catalog);
  const { changes, warnings, failures }: Plan = { changes: [], warnings: [], failures: [] };
  const { signal } = new AbortController();
  const leaseStore = localLeaseStore();

  /** Notes a write in place of sending it. Status is left out, since it only reports. */
  function record({ name }: Controller, request: WriteRequest, before?: Stored, target?: Member): Stored {
    const action = actionOf(request, before);
    if (action === 'status') return before!;
    const by = { controller: name, ...(target && { cluster: `${target.ref.tenant}/${target.ref.name}` }) };
    const result = simulatedResult(request, before);
    if (action === 'create') {
      const { uid, resourceVersion, ...metadata } = result.metadata;
      changes.push({ action, ...by, before, after: { ...result, metadata } });
    } else {
      changes.push({ action, ...by, before, ...(action === 'update' && { after: result }) });
    }
    return result;
  }

  for (const controller of enabled) {
    if (controller.remote && !knowsOthers) {
      const message = 'its writes to other clusters are not shown: plan with --hub or --all-contexts';
      warnings.push({ controller: controller.name, key: '*', message });
    }
    for (const key of await keysOf(controller, cluster, mirror, failures)) {
      const about = { controller: controller.name, key: displayKey(key) };
      const outcome = await reconcile({
        controller,
        controllers,
        cluster,
        fleet,
        key: parseKey(key),
        mirror,
        live: (runSignal) => liveSource(cluster, runSignal),
        send: async (request, before, _, target) => record(controller, request, before, target),
        async sendCall({ action, request, namespace, name }) {
          const service = Service.of({ metadata: { namespace, name } });
          changes.push({ action, controller: controller.name, request, before: service, after: service });
          return WITHHELD_ANSWER;
        },
        leaseStore,
        applyDigests: new ApplyDigests(),
        signal,
        log: log.child(about),
        dryRun: true,
        failures: 0,
      });
      if (outcome.message !== undefined) failures.push({ ...about, message: outcome.message });
      for (const { type, message } of outcome.events) {
        if (type === 'Warning' && message !== outcome.message) warnings.push({ ...about, message });
      }
    }
  }
  return { changes, warnings, failures };
}

async function keysOf(
  controller: Controller,
  cluster: Member,
  mirror: ObjectSource,
  failures: Remark[],
): Promise<string[]> {
  const keys = new Set<string>();
  const reader = createReader({ controller, cluster, mirror, live: liveSource(cluster) });
  const map = mapperOf(controller, cluster, reader);
  const note = (key: string, error: unknown): void =>
    void failures.push({ controller: controller.name, key, message: messageOf(error) });
  async function objectsOf(kind: Kind): Promise<Stored[]> {
    const lists = scopesOf(cluster, kind).map((namespace) =>
      mirror
        .list({ kind: declaredKind(controller, kind)!, namespace })
        .catch((error: unknown) => (note(kind.plural, error), [])),
    );
    return (await Promise.all(lists)).flat();
  }

  if (controller.for) {
    const { length } = failures;
    for (const { metadata } of await objectsOf(controller.for)) keys.add(keyText(metadata));
    if (failures.length > length) return [...keys];
    for (const namespace of scopesOf(cluster, controller.for))
      for await (const held of finalizerKeys(cluster, controller, namespace))
        for (const key of held) keys.add(key);
    for (const index of childIndexes(controller))
      for (const key of childKeys(cluster, index, await objectsOf(index.kind))) keys.add(key);
    return [...keys];
  }
  for (const trigger of scheduleTriggers(controller)) {
    const time = parseSchedule(trigger.schedule, trigger.timeZone).next(new Date());
    try {
      for (const key of await scheduledKeys(controller, cluster, trigger, time, reader)) keys.add(key);
    } catch (error) {
      note(trigger.schedule, error);
    }
  }
  for (const source of controller.watches ?? []) {
    for (const object of await objectsOf(source.kind)) {
      try {
        for (const key of await map({ source, object })) keys.add(key);
      } catch (error) {
        note(displayKey(keyText(object.metadata)), error);
      }
    }
  }
  return [...keys].sort();
}

interface StreamSnapshot {
  byKey: Map<string, Stored>;
  /** By namespace, and by index and value. */
  groups: Map<string, Stored[]>;
}

async function listStream({ client }: Cluster, stream: Stream): Promise<StreamSnapshot | NotSyncedError> {
  const { kind } = stream;
  const listing: StreamSnapshot = { byKey: new Map(), groups: new Map() };
  try {
    for await (const { items } of client.list(collectionOf(stream))) {
      for (const object of items.map((item) => project(item, stream))) {
        listing.byKey.set(keyText(object.metadata), object);
        const indexed = stream.indexes.flatMap((index) =>
          indexValuesOf(index, kind, object).map((value) => `${index.name}=${value}`),
        );
        for (const group of new Set([object.metadata.namespace ?? '', ...indexed])) {
          if (!listing.groups.has(group)) listing.groups.set(group, []);
          listing.groups.get(group)!.push(object);
        }
      }
    }
    return listing;
  } catch (error) {
    if (!isApiError(error, 400, 403, 404)) throw error;
    return new NotSyncedError(
      `Cannot list ${stream.id}: ${error.status === 404 ? 'its CRD is not installed' : error.message}`,
    );
  }
}

/** What the mirror would hold now, in memory. */
async function takeSnapshot(cluster: Cluster, catalog: Catalog): Promise<ObjectSource> {
  const listings = new Map<string, StreamSnapshot | NotSyncedError>();
  for (const stream of streamsOf(catalog, cluster))
    listings.set(stream.id, await listStream(cluster, stream));

  function listingOf(kind: Kind, namespace: string | undefined): StreamSnapshot {
    const listing = listings.get(streamId(cluster, kind, namespace))!;
    if (listing instanceof NotSyncedError) throw listing;
    return listing;
  }
  return {
    get: async (kind, key) => {
      const object = listingOf(kind, key.namespace).byKey.get(keyText(key));
      return object && asSent(object);
    },
    async list(query) {
      const { byKey, groups } = listingOf(query.kind, query.namespace);
      const group = query.byIndex ? `${query.byIndex.index.name}=${query.byIndex.value}` : query.namespace;
      const candidates = group === undefined ? [...byKey.values()] : (groups.get(group) ?? []);
      return asSent(candidates.filter((object) => matchesQuery(query, object)));
    },
  };
}
