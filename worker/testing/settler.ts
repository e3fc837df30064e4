// Tells when the controllers of a sandbox have nothing left to do, by comparing the clusters, the mirror and the queues.
import { isApiError } from '../../infra/kube/errors.ts';
import { listAll } from '../../infra/kube/reads.ts';
import type { KubeClient, Stored } from '../../infra/kube/types.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { collectionOf, type Stream, streamsOf } from '../model/catalog.ts';
import { scheduleCause } from '../model/cause.ts';
import type { Member } from '../model/cluster.ts';
import { displayKey, keyText } from '../model/key.ts';
import type { Runtime } from '../model/runtime.ts';
import { scheduledKeys } from '../reconcile/mapping.ts';
import { Namespace } from '../sdk/builtin.ts';
import { scheduleTriggers } from '../sdk/declarations.ts';
import { parseSchedule } from '../sdk/schedule.ts';
import type { ScheduleTrigger } from '../sdk/triggers.ts';
import { LOCK_MS } from '../store/constants.ts';
import { readHealth } from '../store/health.ts';
import { openStore, type Store, type StoredCluster } from '../store/store.ts';
import type { LaneDetails } from '../store/workqueue/lanes.ts';
import { mirrorReader } from '../watcher/mapper-queue.ts';

export const DEFAULT_TIMEOUT_MS = 20_000;
const POLL_MS = 20;
const MOST_LISTED = 20;
const COLLECTOR_FINALIZERS = ['foregroundDeletion', 'orphan'];

/** How `settled` waits. */
export interface SettleOptions {
  /** Milliseconds after which it throws. Default: 20,000. */
  timeout?: number;
  /** Counts a key that waits to be retried as settled, for a test of a failure. Default: false. */
  allowRetries?: boolean;
}

/** A key whose last run threw. */
export interface FailingKey {
  controller: string;
  /** `namespace/name`, or `name` for a cluster-scoped object. */
  key: string;
  message: string;
  /** Failures in a row. */
  count: number;
  /** False after a `TerminalError`. */
  retrying: boolean;
  /** Its cluster, unless that is the first. */
  cluster?: string;
}

export function describeFailure({ controller, key, count, message }: FailingKey): string {
  return `${controller} ${key} failed ${count === 1 ? 'once' : `${count} times`}: ${message}`;
}

/** A key as the store names it. */
export interface LaneKey {
  /** The member's id. */
  cluster: string;
  controller: string;
  key: string;
  /** Set if it waits for a schedule. */
  firing?: { trigger: ScheduleTrigger; time: Date };
}

/** A member, and the administrator's client for it. */
interface AdministeredMember {
  member: Member;
  client: KubeClient;
}

/** The metadata of one stream's objects, by key. */
type ObjectsByKey = Map<string, Stored['metadata']>;

/** Controllers may share a trigger, and are fired apart. */
function scheduleId(controller: string, { schedule, timeZone }: ScheduleTrigger): string {
  return `${controller} ${schedule} ${timeZone}`;
}

export class Settler {
  private readonly store: Store;
  private readonly startedAt = new Date();
  /** The last time that each schedule has fired for, which may be in the future. By `scheduleId`. */
  private readonly firedAt = new Map<string, Date>();

  /** The first of the clusters is the home cluster. */
  constructor(
    runtime: Runtime,
    private readonly clusters: AdministeredMember[],
    private readonly unready: () => string | undefined,
  ) {
    this.store = openStore(runtime);
  }

  async settled(signal: AbortSignal, options: SettleOptions = {}): Promise<void> {
    const { timeout = DEFAULT_TIMEOUT_MS, allowRetries = false } = options;
    if (!(timeout >= 0)) throw new TypeError(`timeout must be milliseconds, not ${String(timeout)}`);
    const deadline = performance.now() + timeout;
    for (;;) {
      signal.throwIfAborted();
      const obstacles = await this.obstacles(allowRetries).catch((error: unknown) => [messageOf(error)]);
      if (obstacles.length === 0) return;
      if (performance.now() > deadline && !signal.aborted) {
        throw new Error(titledList(`Not settled after ${timeout / 1000} s:`, obstacles, MOST_LISTED));
      }
      await pause(POLL_MS, signal);
    }
  }

  async failures(): Promise<FailingKey[]> {
    await this.store.whenConnected();
    const found = this.clusters.map(async ({ member }, index) =>
      (await failuresIn(this.stored(member))).map((each) =>
        index > 0 ? { ...each, cluster: member.name } : each,
      ),
    );
    return (await Promise.all(found)).flat();
  }

  /** The keys that wait for the next time of a schedule, their `requeueAfter` or their backoff. */
  async timers(): Promise<LaneKey[]> {
    return [...(await this.scheduled()), ...(await this.keysWhere(({ delayed }) => delayed))];
  }

  /** Moves the schedules of these timers on to their next times. A crash test does not, so its replays are alike. */
  advanceSchedules(fired: LaneKey[]): void {
    for (const { controller, firing } of fired)
      if (firing) this.firedAt.set(scheduleId(controller, firing.trigger), firing.time);
  }

  /** The keys that have a timer or are failing. */
  unfinished(): Promise<LaneKey[]> {
    return this.keysWhere(({ delayed, failing }) => [...delayed, ...failing.map(({ key }) => key)]);
  }

  /** Makes keys due, as the end of their delay would. */
  async run(keys: LaneKey[]): Promise<void> {
    // A key that waits for two timers runs once.
    const distinct = new Map(keys.map((each) => [`${each.cluster} ${each.controller} ${each.key}`, each]));
    await Promise.all(
      [...distinct.values()].map(({ cluster, controller, key, firing }) => {
        const cause = firing ? scheduleCause(firing.trigger.schedule, firing.time) : 'requeue';
        return this.store.cluster(cluster)!.requeue(controller, key, cause);
      }),
    );
  }

  /** Waits until the mirrors equal the clusters, but for no longer than the lock of a dead worker would last. */
  async mirrored(signal: AbortSignal): Promise<void> {
    const deadline = performance.now() + LOCK_MS;
    for (const { member, client } of this.clusters) {
      const cluster = this.stored(member);
      const streams = streamsOf(cluster.catalog, cluster);
      while (performance.now() < deadline && !signal.aborted) {
        if ((await unseenChanges(cluster, await liveObjects(client, streams))).length === 0) break;
        await pause(POLL_MS, signal);
      }
    }
  }

  close(): void {
    void this.store.close();
  }

  private async scheduled(): Promise<LaneKey[]> {
    const found: LaneKey[] = [];
    for (const cluster of this.store.clusters) {
      for (const { controller } of cluster.controllers) {
        for (const trigger of scheduleTriggers(controller)) {
          const last = this.firedAt.get(scheduleId(controller.name, trigger)) ?? this.startedAt;
          const time = parseSchedule(trigger.schedule, trigger.timeZone).next(last);
          const mirror = mirrorReader(cluster, controller, await cluster.mirror.epoch());
          for (const key of await scheduledKeys(controller, cluster, trigger, time, mirror))
            found.push({ cluster: cluster.id, controller: controller.name, key, firing: { trigger, time } });
        }
      }
    }
    return found;
  }

  private async keysWhere(pick: (lane: LaneDetails) => string[]): Promise<LaneKey[]> {
    const found = this.store.clusters.flatMap(({ id: cluster, controllers, lanes }) =>
      controllers.map(async ({ controller: { name: controller } }) =>
        pick(await lanes.describe(controller)).map((key) => ({ cluster, controller, key })),
      ),
    );
    return (await Promise.all(found)).flat();
  }

  private stored({ id }: Member): StoredCluster {
    const cluster = this.store.cluster(id);
    if (!cluster) throw new Error(`${id} is not in the fleet`);
    return cluster;
  }

  /** A controller in one cluster may give another more to do, so none may change while all of them are examined. */
  private async obstacles(allowRetries: boolean): Promise<string[]> {
    await this.store.whenConnected();
    const unready = this.unready();
    if (unready) return [unready];
    const before = await this.revisions();
    const found = this.clusters.map(async ({ member, client }, index) =>
      (await obstaclesIn(this.stored(member), client, allowRetries)).map((line) =>
        index > 0 ? `In ${member.name}: ${line}` : line,
      ),
    );
    const obstacles = (await Promise.all(found)).flat();
    return obstacles.length > 0 || (await this.revisions()) === before
      ? obstacles
      : ['the clusters keep changing'];
  }

  /** A sandbox has one etcd for all kinds, so any list's version moves with every write. */
  private async revisions(): Promise<string> {
    if (this.clusters.length === 1) return '';
    const versions = this.clusters.map(async ({ client }) => {
      for await (const page of client.list({ type: Namespace, metadataOnly: true }, 1))
        return page.resourceVersion;
      return '';
    });
    return (await Promise.all(versions)).join();
  }
}

/** A title, and below it the first lines. */
export function titledList(title: string, lines: string[], most: number): string {
  const rest = lines.length > most ? [`and ${lines.length - most} more`] : [];
  return [title, ...lines.slice(0, most), ...rest].join('\n  ');
}

/**
 * The order of the reads matters. A change enters the mirror in the same script that enqueues its keys. So if the
 * mirror matches the cluster, and after that no key is due or running, and after that the cluster is still the same,
 * then every change has been reconciled and none is on its way.
 */
async function obstaclesIn(
  cluster: StoredCluster,
  admin: KubeClient,
  allowRetries: boolean,
): Promise<string[]> {
  const retrying = async (): Promise<string[]> =>
    allowRetries || cluster.mode === 'paused'
      ? []
      : (await failuresIn(cluster)).filter((key) => key.retrying).map(describeFailure);
  // Most polls end here, without a request to the API server.
  const known = [...(await retrying()), ...(await workUnderWay(cluster))];
  if (known.length > 0) return known;

  const streams = streamsOf(cluster.catalog, cluster);
  const before = await liveObjects(admin, streams);
  const unseen = await unseenChanges(cluster, before);
  const work = [...(await workUnderWay(cluster)), ...(await retrying())];
  const after = await liveObjects(admin, streams);
  const changed = [...after].flatMap(([stream, objects]) => differences(stream, objects, before.get(stream)));
  return [
    ...work,
    ...unseen,
    ...changed.map((name) => `${name} is still changing`),
    ...garbageIn(after).map((name) => `${name} waits for the garbage collector`),
  ];
}

async function failuresIn({ controllers, lanes }: StoredCluster): Promise<FailingKey[]> {
  const found = controllers.map(async ({ controller: { name } }) =>
    (await lanes.describe(name)).failing.map((each) => ({
      ...each,
      controller: name,
      key: displayKey(each.key),
    })),
  );
  return (await Promise.all(found)).flat();
}

async function unseenChanges(
  { controllers, lanes, mirror }: StoredCluster,
  live: Map<Stream, ObjectsByKey>,
): Promise<string[]> {
  // A child that was created and deleted again leaves no difference to find, yet its events run the owner.
  const described = await Promise.all(controllers.map(({ controller }) => lanes.describe(controller.name)));
  const writes = described.flatMap((lane) => lane.expectations);
  if (!(await mirror.meets(writes))) return ["the watcher has yet to see a controller's write"];
  const epoch = await mirror.epoch();
  const names = [...live].map(async ([stream, objects]) => {
    const mirrored: ObjectsByKey = new Map();
    for await (const page of mirror.scan(epoch, { stream: stream.id })) {
      for (const { key, json } of page) mirrored.set(key, (JSON.parse(json) as Stored).metadata);
    }
    return differences(stream, objects, mirrored);
  });
  return (await Promise.all(names)).flat().map((name) => `the watcher has yet to see a change to ${name}`);
}

/** It reads in the direction that work flows, so that none can slip past: mappers, resyncs, then all keys at once. */
async function workUnderWay(cluster: StoredCluster): Promise<string[]> {
  const { streams, lanes } = await readHealth(cluster);
  const work = streams
    .filter(({ busy }) => busy)
    .map(({ id }) => `changes to ${id} are being listed or mapped`);
  for (const { controller, due, running, resyncing } of lanes) {
    if (resyncing) work.push(`${controller} is about to run every key`);
    if (due + running === 0) continue;
    const { active } = await cluster.lanes.describe(controller);
    const keys = active.map(({ key, running }) => `${displayKey(key)} is ${running ? 'running' : 'due'}`);
    work.push(...(keys.length > 0 ? keys : ['has keys due']).map((text) => `${controller} ${text}`));
  }
  return work;
}

/** What the API server holds now. A kind that it does not serve is left out. */
async function liveObjects(client: KubeClient, streams: Stream[]): Promise<Map<Stream, ObjectsByKey>> {
  const lists = streams.map(async (stream): Promise<[Stream, ObjectsByKey][]> => {
    try {
      const objects = await listAll(client, { ...collectionOf(stream), metadataOnly: true });
      return [[stream, new Map(objects.map(({ metadata }) => [keyText(metadata), metadata]))]];
    } catch (error) {
      if (isApiError(error, 404)) return [];
      throw error;
    }
  });
  return new Map((await Promise.all(lists)).flat());
}

/** Names the objects that are missing from `other`, extra in it, or at another version. */
function differences({ kind }: Stream, objects: ObjectsByKey, other: ObjectsByKey = new Map()): string[] {
  return [...new Set([...objects.keys(), ...other.keys()])]
    .filter((key) => objects.get(key)?.resourceVersion !== other.get(key)?.resourceVersion)
    .map((key) => `${kind.kind} ${displayKey(key)}`);
}

/** Names the objects that the garbage collector has yet to act on, as far as their owners' kinds are listed whole. */
function garbageIn(live: Map<Stream, ObjectsByKey>): string[] {
  const all = [...live].flatMap(([{ kind }, objects]) =>
    [...objects].map(([key, metadata]) => ({ kind, key, metadata })),
  );
  const uids = new Set(all.map(({ metadata }) => metadata.uid));
  const whole = [...live.keys()].filter(({ kind }) => !kind.filter && !kind.onlyIn);
  const kinds = new Set(whole.map(({ kind }) => `${kind.apiVersion} ${kind.kind}`));
  return all
    .filter(({ metadata: { deletionTimestamp, finalizers = [], ownerReferences = [] } }) =>
      deletionTimestamp
        ? finalizers.some((name) => COLLECTOR_FINALIZERS.includes(name))
        : ownerReferences.some(
            ({ apiVersion, kind, uid }) => kinds.has(`${apiVersion} ${kind}`) && !uids.has(uid),
          ),
    )
    .map(({ kind, key }) => `${kind.kind} ${displayKey(key)}`);
}
