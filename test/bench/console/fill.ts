// Fills Redis as the watchers and workers of a fleet would, through the store's own code.
import type { Stored } from '../../../infra/kube/types.ts';
import { streamsOf } from '../../../worker/model/catalog.ts';
import type { PreparedFindings } from '../../../worker/model/findings.ts';
import { keyText, parseKey } from '../../../worker/model/key.ts';
import { prepareFindings } from '../../../worker/reconcile/findings.ts';
import { ReplicaSet } from '../../../worker/sdk/builtin.ts';
import { SEVERITIES } from '../../../worker/sdk/severity.ts';
import { KEPT_STEPS, STATE_INDEX, STEP_MS } from '../../../worker/store/constants.ts';
import { activityCounts, type HistoryEntry } from '../../../worker/store/history/history.ts';
import { keyspaceOf } from '../../../worker/store/keyspace.ts';
import { resyncAssignment } from '../../../worker/store/membership/assignments.ts';
import { stateEntries } from '../../../worker/store/mirror/state-index.ts';
import type { Store, StoredCluster } from '../../../worker/store/store.ts';

export const WATCHER = 'bench-watcher';
export const AUDITOR = 'config-audit';
export const CHECK = 'KSV001';
/** Of a cluster's objects. */
const SHARES = { RBACDefinition: 0.1, Deployment: 0.2, ReplicaSet: 0.2, Service: 0.2, RoleBinding: 0.3 };
const ROOM = { capacity: 1000, count: 1000, backlogFirst: 0, perNamespace: 1000, running: new Map() };

/** Every tenth cluster has a failing object and one that is not ready. */
const isTroubled = (number: number) => number % 10 === 0;

function objectOf(kind: string, i: number, number: number): Stored {
  const name = `app-${i}-of-${number}`;
  const metadata = { name, namespace: `team-${i % 5}`, uid: `${kind}-${i}`, resourceVersion: '1' };
  if (kind === 'ReplicaSet') {
    const owner = {
      apiVersion: 'apps/v1',
      kind: 'Deployment',
      name,
      uid: `Deployment-${i}`,
      controller: true,
    };
    return { kind, metadata: { ...metadata, name: `${name}-5d8f7c`, ownerReferences: [owner] } } as Stored;
  }
  if (kind !== 'RBACDefinition') return { kind, metadata } as Stored;
  const ready =
    isTroubled(number) && i === 1
      ? { status: 'False', reason: 'MissingNamespace', message: 'The namespace "gone" does not exist' }
      : { status: 'True', reason: 'Reconciled', message: '' };
  const conditions = [{ type: 'Ready', ...ready, lastTransitionTime: new Date().toISOString() }];
  return {
    kind,
    metadata: { ...metadata, namespace: undefined },
    status: { conditions },
  } as unknown as Stored;
}

/** As a watcher's periodic sync, which keeps the mirror readable for a minute. */
export function attend(cluster: StoredCluster) {
  const ids = [
    ...streamsOf(cluster.catalog, cluster).map(({ id }) => id),
    ...cluster.controllers.map(({ controller }) => resyncAssignment(controller.name)),
  ];
  const abilities = Object.fromEntries(ids.map((id) => [id, true]));
  return cluster.assignments.join(WATCHER, { abilities, watchers: [WATCHER] });
}

const keeperIn = ({ controllers }: StoredCluster) =>
  controllers.find(({ controller }) => controller.for?.kind === 'RBACDefinition')!.controller.name;

/** Lists every stream, and enqueues the keys. */
export async function list(cluster: StoredCluster, number: number, objects: number): Promise<void> {
  const { assignments, mirror, workqueue } = cluster;
  await attend(cluster);
  const lists = streamsOf(cluster.catalog, cluster).map(async ({ id, kind: { kind }, shape, ...stream }) => {
    const writer = mirror.writer((await assignments.acquire(WATCHER, id))!);
    const versions = stream.controllers.map(({ controller, version }) => [controller.name, version]);
    const indexes = [...stream.indexes.map(({ name }) => name), ...(stream.hasStates ? [STATE_INDEX] : [])];
    await writer.open({ shape, indexes, controllers: Object.fromEntries(versions) });
    const length = Math.round(objects * (SHARES[kind as keyof typeof SHARES] ?? 0));
    const made = Array.from({ length }, (_, i) => objectOf(kind, i, number));
    const entries = made.map((object) => {
      const key = keyText(object.metadata);
      return { key, json: JSON.stringify(object), indexed: stateEntries(key, object), unindexed: [] };
    });
    const triggers = made.flatMap(({ metadata: { namespace, name } }) => {
      if (kind === 'RBACDefinition')
        return { controller: keeperIn(cluster), key: `/${name}`, cause: 'resync' };
      return kind === 'ReplicaSet'
        ? { controller: AUDITOR, key: `${namespace}/${kind}:${name}`, cause: 'resync' }
        : [];
    });
    if (length > 0) await writer.commit({ entries, triggers, unmapped: [] });
    await writer.finishList('1');
  });
  await Promise.all(lists);
  const resyncs = cluster.controllers.map(async ({ controller: { name }, version }) => {
    const by = (await assignments.acquire(WATCHER, resyncAssignment(name)))!;
    await workqueue.finishResync(by, name, version, (await workqueue.dueResync(by, name, version, 1e9))!);
  });
  await Promise.all(resyncs);
}

function runOf(error?: string): HistoryEntry {
  const writes = [{ action: 'create' as const, kind: 'RoleBinding', namespace: 'team-0', name: 'viewers' }];
  const timing = { cause: 'resync', worker: 'bench-worker', waitedMs: 3, durationMs: 20, observed: false };
  const record = { ...timing, result: error ? 'error' : 'success', error, writes, moreWrites: 0 };
  return { record, sort: error ? 'failed' : 'changed' };
}

function findingsOf(cluster: StoredCluster, key: string, count: number): PreparedFindings {
  const { controller } = cluster.controllers.find((each) => each.controller.name === AUDITOR)!;
  const { namespace, name } = parseKey(key);
  const own = name.slice('ReplicaSet:'.length);
  const findings = Array.from({ length: count }, (_, n) => ({
    id: `KSV00${n + 1}`,
    severity: SEVERITIES[n % 4]!,
    detail: 'A container may gain privileges',
  }));
  const publication = {
    subject: { kind: ReplicaSet, namespace, name: own },
    revisionOf: { kind: 'Deployment', name: own.replace(/-\w+$/, '') },
    parts: [{ findings }],
  };
  return prepareFindings({ controller, key: { namespace, name } }, publication) as PreparedFindings;
}

/** Runs the keys, once the cluster's epoch is open. */
export async function reconcile(cluster: StoredCluster, number: number): Promise<void> {
  for (const controller of [keeperIn(cluster), AUDITOR]) {
    const { runs } = await cluster.workqueue.dequeue({ controller, finished: [], room: ROOM });
    if (runs.length === 0) throw new Error(`No key of ${controller} runs in ${cluster.name}`);
    const finished = runs.map(async ({ held }, i) => {
      if (controller === AUDITOR)
        await cluster.findings.publish(held, findingsOf(cluster, held.key, 1 + ((i + number) % 8)));
      const message = controller !== AUDITOR && isTroubled(number) && i === 0 ? 'It is forbidden' : undefined;
      const failure = message ? { count: 1, message } : undefined;
      const history = runOf(message);
      return {
        held,
        ending: { expectations: [], ownWrites: [], carried: '', enqueue: [], failure, history },
      };
    });
    await cluster.workqueue.dequeue({
      controller,
      finished: await Promise.all(finished),
      room: { ...ROOM, count: 0 },
    });
  }
}

/** Runs in every step of the last hour. The store counts only in the current step, so these are written directly. */
export async function addPastActivity(
  { redis }: Store,
  prefix: string,
  { id }: StoredCluster,
): Promise<void> {
  const [current, counts] = [Math.floor(Date.now() / STEP_MS), activityCounts([runOf()]).slice(1)];
  const steps = Array.from({ length: KEPT_STEPS - 1 }, (_, i) => `[${current - i - 1},1,${counts}`);
  await redis.lpush(`${keyspaceOf(redis, prefix, id).base}activity`, ...steps);
}
