// The record of each registration: a ConfigMap in the hub with what was decided about it, and its verified claim. It
// holds no credential. Through the records, ids and claims outlast restarts and Redis, and a pool that may not read the
// registrations learns of the fleet.
//
// Processes of other versions share the records, so the JSON may not change, not even in the order of its fields. Any
// number of processes may write them, because each write names the version that it replaces.

import { z } from 'zod';
import { isApiError } from '../../infra/kube/errors.ts';
import type { Informer } from '../../infra/kube/informer.ts';
import type { ApiRequest, Collection, Stored } from '../../infra/kube/types.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { memoized } from '../../infra/primitives/memoized.ts';
import { parseJson } from '../../infra/primitives/json.ts';
import { backoff } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { refText } from '../model/cluster.ts';
import { ConfigMap } from '../sdk/builtin.ts';
import type { Resolution } from './conflicts.ts';
import { type HubDeps, hubInformer } from './sources.ts';

const RECORD_LABEL = 'longshore.dev/fleet-record';
/** Each `sync` starts at most this many, and in a large fleet there may be only one a second. */
const MAX_WRITES_AT_ONCE = 32;
/** A record with no spec is kept this long, because another process may have seen a Secret that has yet to arrive. */
const ORPHAN_GRACE_MS = 5000;
/** How long a write may take to come back through the watch. */
const WATCH_DELAY_MS = 1000;

const text = z.string().optional();
const names = z.array(z.string());
const figure = z.number().optional();

const decisionSchema = z.object({
  ref: z.object({ tenant: z.string(), name: z.string() }),
  name: z.string(),
  source: z.enum(['kubeconfig', 'longshore', 'capi', 'argocd']),
  /** Absent while it is refused. */
  id: text,
  server: text,
  address: text,
  /** The stored name of `ClusterAccess.endpoint`. */
  place: text,
  isHub: z.boolean(),
  isFirst: z.boolean(),
  mode: z.enum(['active', 'paused', 'observe']),
  labels: z.record(z.string(), z.string()),
  namespaces: names.optional(),
  grants: names,
  limits: z.object({ rate: figure, burst: figure, inFlight: figure }),
  problem: text,
});

/** `listing` and `proof` are the stored names of the decision and the verified claim. */
const recordSchema = z.object({
  key: z.string(),
  listing: decisionSchema,
  /** The version of the Secret that the decision was made from. */
  secretVersion: text,
  proof: z
    .object({
      claim: z.object({ address: z.string(), authority: text, uid: text, namespaces: names.optional() }),
      since: figure,
    })
    .optional(),
});

/** All that is decided about a registration. */
export type Decision = z.infer<typeof decisionSchema>;

export type FleetRecord = z.infer<typeof recordSchema>;

export interface StoredRecord {
  name: string;
  version: string;
  /** Undefined if the ConfigMap cannot be parsed. */
  record: FleetRecord | undefined;
  /** When this version arrived, by `performance.now()`. */
  heardAt: number;
}

/**
 * A registration keeps the id of the first `earlier` decision that has its address, even if its CA has changed. The
 * hub keeps its id at any address. No answer of a cluster affects an id, so none can choose another's data in Redis.
 */
export function decisionOf(resolution: Resolution, earlier: (Decision | undefined)[]): Decision {
  const { spec, isAdmitted, isFirst, problem } = resolution;
  const { key, ref, source, isHub, mode, options, access } = spec;
  const name = source === 'kubeconfig' ? ref.name : refText(ref);
  const kept = earlier.find(
    (other) => other?.id && other.name === name && (isHub || other.address === access?.address),
  );
  return {
    ref,
    name,
    source,
    id: isAdmitted
      ? (kept?.id ?? `${name}.${hexDigest(key, isHub ? access?.identity : access?.endpoint).slice(0, 12)}`)
      : undefined,
    server: access?.config.server,
    address: access?.address,
    place: access?.endpoint,
    isHub,
    isFirst,
    mode,
    labels: options?.labels ?? {},
    namespaces: options?.namespaces,
    grants: options?.grants ?? [],
    limits: options?.limits ?? {},
    problem,
  };
}

export function recordsOf(namespace: string, serviceAccount: string): Collection {
  return { type: ConfigMap, namespace, labelSelector: `${RECORD_LABEL}=${serviceAccount}` };
}

export function recordOf(object: Stored): FleetRecord | undefined {
  return recordSchema.safeParse(parseJson((object as ConfigMap).data?.record ?? '')).data;
}

export function recordInformer(deps: HubDeps): Informer<StoredRecord> {
  return hubInformer(deps, recordsOf(deps.systemNamespace, deps.serviceAccount), (object) => {
    const { name, resourceVersion: version } = object.metadata;
    return { name, version, record: recordOf(object), heardAt: performance.now() };
  });
}

/** What the writer remembers about one record. */
interface WriteState {
  /** The digest of this process's decision when it last matched the record. */
  agreed?: string;
  orphanedAt?: number;
  /** This version is not written over again before this time. */
  wait?: { version: string | undefined; until: number };
}

const digestOf = memoized((listing: Decision) => hexDigest(listing));

export class RecordWriter {
  readonly #deps: HubDeps;
  readonly #states = new Map<string, WriteState>();
  readonly #writing = new Set<string>();
  /** Each record's ConfigMap name by key, kept so that `sync` does not hash every key each second. */
  #names = new Map<string, string>();
  #failures = 0;
  #retryAt = 0;

  constructor(deps: HubDeps) {
    this.#deps = deps;
  }

  /** Starts the writes that bring `stored` to `wanted`. The records of a stale tenant are left alone. */
  sync(wanted: FleetRecord[], stored: StoredRecord[], isStale: (tenant: string) => boolean): void {
    const found = new Map(stored.map((each) => [each.name, each]));
    const names = new Set<string>();
    const lastNames = this.#names;
    this.#names = new Map();
    for (const record of wanted) {
      const name =
        lastNames.get(record.key) ??
        `${this.#deps.serviceAccount}-cluster-${hexDigest(record.key).slice(0, 16)}`;
      this.#names.set(record.key, name);
      names.add(name);
      if (!isStale(record.listing.ref.tenant)) this.#update(name, record, found.get(name));
    }
    for (const each of stored) {
      if (!names.has(each.name) && !isStale(each.record?.listing.ref.tenant ?? '')) this.#delete(each);
    }
    for (const name of this.#states.keys()) {
      if (!names.has(name) && !found.has(name)) this.#states.delete(name);
    }
  }

  #update(name: string, wanted: FleetRecord, stored: StoredRecord | undefined): void {
    const state = this.#stateOf(name);
    const held = stored?.record;
    const decision = digestOf(wanted.listing);
    const isStored = held !== undefined && digestOf(held.listing) === decision;
    state.orphanedAt = undefined;
    if (isStored) state.agreed = decision;
    // A decision is written only if it has changed here or the record is of an older Secret. Otherwise two processes
    // with different views would overwrite each other for ever.
    const isBehind = Number(held?.secretVersion) < Number(wanted.secretVersion);
    const keepsDecision = held && state.agreed === decision && (isStored || !isBehind);
    if (keepsDecision && held.proof === wanted.proof) return;
    const { systemNamespace: namespace, serviceAccount } = this.#deps;
    const body = ConfigMap.of({
      metadata: {
        namespace,
        name,
        resourceVersion: stored?.version,
        labels: { [RECORD_LABEL]: serviceAccount },
      },
      data: { record: JSON.stringify(keepsDecision ? { ...held, proof: wanted.proof } : wanted) },
    });
    this.#send(name, stored, stored ? { method: 'PUT', name, body } : { method: 'POST', body }, () => {
      state.agreed = decision;
    });
  }

  #delete(stored: StoredRecord): void {
    const { name, version: resourceVersion } = stored;
    const state = this.#stateOf(name);
    state.orphanedAt ??= performance.now();
    if (!state.agreed && performance.now() - state.orphanedAt < ORPHAN_GRACE_MS) return;
    this.#send(name, stored, { method: 'DELETE', name, body: { preconditions: { resourceVersion } } });
  }

  #send(
    name: string,
    over: StoredRecord | undefined,
    request: Omit<ApiRequest, 'type'>,
    done?: () => void,
  ): void {
    const { home, systemNamespace: namespace, log, signal, changed } = this.#deps;
    const state = this.#stateOf(name);
    const { wait } = state;
    const notBefore = Math.max(this.#retryAt, wait && wait.version === over?.version ? wait.until : 0);
    if (performance.now() < notBefore || this.#writing.has(name) || this.#writing.size >= MAX_WRITES_AT_ONCE)
      return;
    this.#writing.add(name);
    void home.client
      .request({ ...request, type: ConfigMap, namespace, signal })
      .then(
        () => {
          this.#failures = 0;
          done?.();
        },
        (error: unknown) => {
          if (signal.aborted || isApiError(error, 409) || (over && isApiError(error, 404))) return;
          if (++this.#failures === 1)
            log.warn({ problem: messageOf(error) }, "Cannot keep the fleet's records");
          this.#retryAt = performance.now() + backoff(this.#failures, 500, 10_000);
        },
      )
      .finally(() => {
        state.wait = { version: over?.version, until: performance.now() + WATCH_DELAY_MS };
        this.#writing.delete(name);
        changed();
      });
  }

  #stateOf(name: string): WriteState {
    const state = this.#states.get(name) ?? {};
    this.#states.set(name, state);
    return state;
  }
}
