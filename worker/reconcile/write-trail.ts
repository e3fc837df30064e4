import { isApiError } from '../../infra/kube/errors.ts';
import type { Stored } from '../../infra/kube/types.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import { streamId } from '../model/catalog.ts';
import type { Member } from '../model/cluster.ts';
import { keyText } from '../model/key.ts';
import type { Expectation } from '../model/writes.ts';
import type { Send } from './writer.ts';

const MIRROR_WAIT_MS = 2000;
const MAX_DELETIONS = 100;

/** The key's lock, as a run's writes need it. */
export interface WriteFence {
  readonly signal: AbortSignal;
  /** Throws unless a write may start now. */
  check(): void;
}

/** The run's own cluster, whose mirror can tell whether it shows some writes. */
export interface MirroredCluster extends Member {
  mirror: { meets(expectations: Expectation[]): Promise<boolean> };
}

/** Sends a run's writes under its lock, and keeps what the mirror must show before the key's next run trusts it. */
export class WriteTrail {
  private readonly latest = new Map<string, string>();
  private deletions: Expectation[] = [];

  constructor(
    private readonly cluster: MirroredCluster,
    private readonly lock: WriteFence,
  ) {}

  get writes(): Expectation[] {
    return [...this.latest, ...this.deletions.slice(-MAX_DELETIONS)];
  }

  /** Waits a while for the mirror to show earlier runs' writes. If it does not, they stay on the trail. */
  async catchUp(unseen: Expectation[]): Promise<boolean> {
    const until = performance.now() + MIRROR_WAIT_MS;
    for (
      let wait = 1;
      performance.now() < until && !this.lock.signal.aborted;
      wait = Math.min(wait * 2, 50)
    ) {
      await pause(wait);
      if (await this.cluster.mirror.meets(unseen).catch(() => false)) return true;
    }
    unseen.forEach((write) => this.note(write));
    return false;
  }

  /** Writes stop when `signal` aborts or the lock is lost, whichever comes first. */
  sender(signal: AbortSignal): Send {
    const beforeSend = (): void => {
      this.lock.check();
      signal.throwIfAborted();
    };
    return async (request, current) => {
      beforeSend();
      const stream = streamId(this.cluster, request.type, request.namespace);
      const noteGone = ({ metadata }: Stored): void =>
        this.note([stream, metadata.resourceVersion, keyText(metadata)]);
      // An error's text goes to Redis, where dropped fields may not.
      const hideValues = request.type.dropped.length > 0;
      try {
        const result = await this.cluster.client.request(
          Object.assign({}, request, { signal, beforeSend, hideValues }),
        );
        // Neither a deletion nor the removal of the last finalizer answers with a version of its own.
        const removes =
          request.method === 'DELETE' ||
          (result.metadata.deletionTimestamp &&
            !result.metadata.finalizers?.length &&
            current?.metadata.finalizers?.length);
        if (current && removes) noteGone(current);
        else this.note([stream, result.metadata.resourceVersion]);
        return result;
      } catch (error) {
        // The object has moved on from the version that was read, and a retry should wait to see how.
        if (current && isApiError(error, 404, 409) && !request.subresource) noteGone(current);
        throw error;
      }
    };
  }

  private note(write: Expectation): void {
    const [stream, version, deletedKey] = write;
    const known = this.latest.get(stream) ?? '';
    if (deletedKey) this.deletions.push(write);
    else if (version.length > known.length || (version.length === known.length && version > known)) {
      this.latest.set(stream, version);
    }
  }
}
