// The leases and shared results of the whole pool. They live in the keyspace `fleet`, whose epoch tells when Redis may
// have lost holders. ../lua/leases.lua explains how waiters take turns.
//
// No process owns the upkeep of leases. Every script does some of it, and returns the calls that its caller must
// deliver, with `Workqueue.enqueueCalled` and then `endCalls`. A call that is not ended is handed out again.
import { type LeaseRequest, type NewResult, RESULT_OVERHEAD_BYTES } from '../../model/leases.ts';
import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';

/** A key that waits for a lease. Its controller is the one in the lease's name. */
export interface LeaseWaiter {
  /** A member's id. */
  cluster: string;
  key: string;
}

/** A waiter whose turn has come. */
export interface LeaseCall extends LeaseWaiter {
  lease: string;
}

export interface LeaseUpkeep {
  calls: LeaseCall[];
  /** Some key waits, so the caller must go on asking, even if it holds no lease. */
  isContended: boolean;
}

/** `busy` names the lease that is full, and `ready` has the result that made the leases needless. */
export type LeaseAnswer =
  { state: 'held'; epoch: string } | { state: 'busy'; name: string } | { state: 'ready'; result: string };
const DETAIL_FIELDS = { held: 'epoch', busy: 'name', ready: 'result' } as const;

/** The leases that were taken together. */
export interface HeldLeases {
  id: string;
  epoch: string;
  names: string[];
}

type UpkeepReply = [calls: string[], isContended: 0 | 1];

const scripts = {
  acquire: script<[state: LeaseAnswer['state'], detail: string, UpkeepReply]>('leases/acquire'),
  renew: script<[(0 | 1)[], UpkeepReply]>('leases/renew'),
  release: script<UpkeepReply>('leases/release'),
  endCalls: script<UpkeepReply>('leases/end-calls'),
  isHeld: script<-1 | 0 | 1>('leases/is-held'),
  readResult: script<string | null>('leases/read-result'),
  forgetResults: script('leases/forget-results'),
};

const waiterText = ({ cluster, key }: LeaseWaiter): string => `${encodeURIComponent(cluster)} ${key}`;

function parseUpkeep([calls, isContended]: UpkeepReply): LeaseUpkeep {
  return {
    isContended: isContended === 1,
    calls: calls.map((text) => {
      const [, lease, cluster, key] = /^(\S+) (\S+) (.*)$/s.exec(text)!;
      return { lease: lease!, cluster: decodeURIComponent(cluster!), key: key! };
    }),
  };
}

export class Leases {
  constructor(private readonly keyspace: Keyspace) {}

  async acquire(request: {
    id: string;
    waiter: LeaseWaiter;
    mayWait: boolean;
    wanted: LeaseRequest[];
  }): Promise<[LeaseAnswer, LeaseUpkeep]> {
    const { id, waiter, mayWait, wanted } = request;
    const leases = wanted.flatMap(({ name, limit }) => [name, String(limit)]);
    const args = [id, waiterText(waiter), Number(mayWait), leases];
    const [state, detail, upkeep] = await scripts.acquire(this.keyspace, ...args);
    return [{ state, [DETAIL_FIELDS[state]]: detail } as LeaseAnswer, parseUpkeep(upkeep)];
  }

  /** Extends leases, and says of each holder whether it has held them without a break. */
  async renew(held: HeldLeases[]): Promise<[boolean[], LeaseUpkeep]> {
    const args = held.flatMap(({ id, epoch, names }) => [id, epoch, names.join(' ')]);
    const [kept, upkeep] = await scripts.renew(this.keyspace, args);
    return [kept.map(Boolean), parseUpkeep(upkeep)];
  }

  /** The result is stored only if the leases have been held without a break. */
  async release({ id, epoch, names }: HeldLeases, result?: NewResult): Promise<LeaseUpkeep> {
    const { text = '', ttl = 0, maxBytes = 0 } = result ?? {};
    const size = text.length + RESULT_OVERHEAD_BYTES;
    return parseUpkeep(await scripts.release(this.keyspace, id, epoch, text, size, ttl, maxBytes, names));
  }

  async endCalls(calls: [LeaseCall, isComing: boolean][]): Promise<LeaseUpkeep> {
    const args = calls.flatMap(([call, isComing]) => [call.lease, waiterText(call), isComing ? '1' : '0']);
    return parseUpkeep(await scripts.endCalls(this.keyspace, args));
  }

  /** Undefined just after a loss of data, when a live holder may have yet to renew. */
  async isHeld(id: string): Promise<boolean | undefined> {
    const reply = await scripts.isHeld(this.keyspace, id);
    return reply === -1 ? undefined : reply === 1;
  }

  async readResult(name: string): Promise<string | undefined> {
    return (await scripts.readResult(this.keyspace, name)) ?? undefined;
  }

  async forgetResults(controllers: string[]): Promise<void> {
    await scripts.forgetResults(this.keyspace, controllers);
  }
}
