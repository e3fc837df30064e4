import { isApiError } from '../../infra/kube/errors.ts';
import type { ApiRequest } from '../../infra/kube/types.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { backoff } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { ConfigMap } from '../sdk/builtin.ts';
import type { Following } from './following.ts';
import { type FleetRecord, type Installation, RECORD_LABEL, type StoredRecord } from './listing.ts';

const MAX_WRITES_AT_ONCE = 4;
/** Another process may have seen a Secret that has yet to arrive here. */
const ORPHAN_GRACE_MS = 5000;
/** How long a write may take to come back through the watch. */
const ECHO_MS = 1000;

interface Standing {
  /** The listing that this process last saw stored. It writes only when its own view moves on, so none fight. */
  agreed?: string;
  orphanedAt?: number;
  /** No write over this version before this time. */
  wait?: { version: string | undefined; until: number };
}

/** Keeps a ConfigMap for each registration. Any number of processes may, since each write names the version it saw. */
export class RecordKeeper {
  readonly #following: Following;
  readonly #installation: Installation;
  readonly #standings = new Map<string, Standing>();
  readonly #writing = new Set<string>();
  #failures = 0;
  #retryAt = 0;

  constructor(following: Following, installation: Installation) {
    this.#following = following;
    this.#installation = installation;
  }

  /** `isUnsure` tells of a tenant whose Secrets cannot be read just now. */
  keep(wanted: FleetRecord[], stored: StoredRecord[], isUnsure: (tenant: string) => boolean): void {
    const found = new Map(stored.map((each) => [each.name, each]));
    const names = new Set<string>();
    for (const record of wanted) {
      const name = `${this.#installation.serviceAccount}-cluster-${hexDigest(record.key).slice(0, 16)}`;
      names.add(name);
      if (!isUnsure(record.listing.ref.tenant)) this.#update(name, record, found.get(name));
    }
    for (const each of stored) {
      if (!names.has(each.name) && !isUnsure(each.record?.listing.ref.tenant ?? '')) this.#discard(each);
    }
    for (const name of this.#standings.keys()) {
      if (!names.has(name) && !found.has(name)) this.#standings.delete(name);
    }
  }

  #update(name: string, wanted: FleetRecord, stored: StoredRecord | undefined): void {
    const standing = this.#standingOf(name);
    const held = stored?.record;
    const listing = hexDigest(wanted.listing);
    standing.orphanedAt = undefined;
    if (hexDigest(held?.listing) === listing) standing.agreed = listing;
    const isBehind = Number(held?.secretVersion) < Number(wanted.secretVersion);
    const isListed =
      held && standing.agreed === listing && !(isBehind && hexDigest(held.listing) !== listing);
    if (isListed && held.proof === wanted.proof) return;
    const { systemNamespace: namespace, serviceAccount } = this.#installation;
    const body = ConfigMap.of({
      metadata: {
        namespace,
        name,
        resourceVersion: stored?.version,
        labels: { [RECORD_LABEL]: serviceAccount },
      },
      data: { record: JSON.stringify(isListed ? { ...held, proof: wanted.proof } : wanted) },
    });
    this.#send(name, stored, stored ? { method: 'PUT', name, body } : { method: 'POST', body }, () => {
      standing.agreed = listing;
    });
  }

  #discard(stored: StoredRecord): void {
    const { name, version: resourceVersion } = stored;
    const standing = this.#standingOf(name);
    standing.orphanedAt ??= performance.now();
    if (!standing.agreed && performance.now() - standing.orphanedAt < ORPHAN_GRACE_MS) return;
    this.#send(name, stored, { method: 'DELETE', name, body: { preconditions: { resourceVersion } } });
  }

  #send(
    name: string,
    over: StoredRecord | undefined,
    request: Omit<ApiRequest, 'type'>,
    done?: () => void,
  ): void {
    const { hub, log, signal, changed } = this.#following;
    const standing = this.#standingOf(name);
    const { wait } = standing;
    const notBefore = Math.max(this.#retryAt, wait && wait.version === over?.version ? wait.until : 0);
    if (performance.now() < notBefore || this.#writing.has(name) || this.#writing.size >= MAX_WRITES_AT_ONCE)
      return;
    this.#writing.add(name);
    const namespace = this.#installation.systemNamespace;
    void hub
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
        standing.wait = { version: over?.version, until: performance.now() + ECHO_MS };
        this.#writing.delete(name);
        changed();
      });
  }

  #standingOf(name: string): Standing {
    const standing = this.#standings.get(name) ?? {};
    this.#standings.set(name, standing);
    return standing;
  }
}
