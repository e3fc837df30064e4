// What one call of a function holds outside the cluster: leases, shared results, programs and directories. All of it is
// released when the call ends. A run does not wait for a lease that another holds: it throws `BusyError`, and its key
// runs again when its turn comes.
import { createHash } from 'node:crypto';
import { promisify } from 'node:util';
import { gunzip, gzip } from 'node:zlib';
import { decodeJson, encodeJson } from '../../infra/primitives/json.ts';
import { type Signal, WaitGroup } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { type LeaseRequest, type NewResult, RESULT_OVERHEAD_BYTES } from '../model/leases.ts';
import { uniqueToken } from '../model/token.ts';
import type { Log } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { BusyError } from '../sdk/errors.ts';
import type { Programs } from '../sdk/programs.ts';
import type { Lease, LeaseOptions, ShareOptions, Sharing } from '../sdk/sharing.ts';
import { checkOptions } from '../sdk/unknown-option.ts';
import type { TempDir } from '../sdk/exec.ts';

export interface LeaseGrant {
  state: 'held';
  id: string;
  /** Never rejects, and does nothing the second time. */
  release(result?: NewResult): Promise<void>;
}

/** Where leases and shared results are kept: in Redis for a worker, and in memory for a plan. */
export interface LeaseStore {
  /** Takes all the leases or none, unless a result is kept under the first one's name. With `mayWait`, a key queues. */
  acquire(
    wanted: LeaseRequest[],
    mayWait: boolean,
  ): Promise<LeaseGrant | { state: 'busy'; name: string } | { state: 'ready'; result: string }>;
  read(name: string): Promise<string | undefined>;
  isHeld(id: string): Promise<boolean>;
}

/** For runs that go one at a time. Only calls of the same run can then compete, so no key ever has to queue. */
export function localLeaseStore(): LeaseStore {
  const holds = new Map<string, LeaseRequest[]>();
  const results = new Map<string, { text: string; endsAt: number }>();
  const holders = (name: string): number =>
    [...holds.values()].flat().filter((its) => its.name === name).length;
  function read(name: string): string | undefined {
    const result = results.get(name);
    return result && result.endsAt > performance.now() ? result.text : undefined;
  }
  return {
    async acquire(wanted) {
      const { name } = wanted[0]!;
      const kept = read(name);
      if (kept !== undefined) return { state: 'ready', result: kept };
      const full = wanted.find((lease) => holders(lease.name) >= lease.limit);
      if (full) return { state: 'busy', name: full.name };
      const id = uniqueToken();
      holds.set(id, wanted);
      return {
        state: 'held',
        id,
        async release(result) {
          if (!holds.delete(id) || !result) return;
          results.set(name, { text: result.text, endsAt: performance.now() + result.ttl });
        },
      };
    },
    read: async (name) => read(name),
    isHeld: async (id) => holds.has(id),
  };
}

const MIB = 2 ** 20;
const DEFAULT_SHARED_BYTES = 64 * MIB;
const MAX_STORED_BYTES = 4 * MIB;
const MAX_JSON_BYTES = 64 * MIB;
const MAX_TTL_MS = 365 * 24 * 3_600_000;
const MAX_LEASES_AT_ONCE = 16;

export interface RunResourcesOptions {
  leaseStore: LeaseStore;
  controller: Controller;
  log: Log;
  signal: Signal;
  /** Gains the name of each lease that the key queues for. */
  waits: Set<string>;
}

/** Leases whose work is going on. */
interface HeldGrant {
  grant: LeaseGrant;
  names: string[];
  ended: Promise<void>;
  end(): void;
}

async function unpack(stored: string): Promise<string> {
  const json = await promisify(gunzip)(Buffer.from(stored, 'base64'), { maxOutputLength: MAX_JSON_BYTES });
  return json.toString();
}

/** The value is wrapped, so that `undefined` is a result too. */
const toJson = (value: unknown): string => encodeJson({ value });
const fromJson = <T>(json: string): T => (decodeJson(json) as { value: T }).value;

function checkedTtl(ttl: unknown): number {
  if (typeof ttl === 'number' && ttl >= 0) return Math.ceil(Math.min(ttl, MAX_TTL_MS));
  throw new TypeError(`The ttl of a shared result must be milliseconds, not ${String(ttl)}`);
}

/** The leases and shared results of one call of a function. */
export class RunSharing {
  /** The calls of `lease` and `share` that are under way. */
  readonly calls = new WaitGroup();
  private readonly held = new Set<HeldGrant>();
  /** The JSON of results that this run is getting, by name. */
  private readonly getting = new Map<string, Promise<string>>();
  /** One request at a time, so that each knows what the run holds. */
  private asking: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly run: RunResourcesOptions,
    private readonly programsEnded: () => Promise<unknown>,
  ) {}

  async lease<T>(options: LeaseOptions | LeaseOptions[], work: (lease: Lease) => Promise<T> | T): Promise<T> {
    const wanted = this.wanted(options);
    if (wanted.length === 0) throw new TypeError('ctx.lease needs at least one lease');
    return this.calls.add(this.hold(wanted, work));
  }

  /** Each caller gets a copy that has been through JSON, so the one that computed it sees what the others do. */
  async share<T>(options: ShareOptions<T>, compute: () => Promise<T> | T): Promise<T> {
    checkOptions('share', options, ['name', 'ttl', 'lease']);
    const name = this.nameOf('result', options.name);
    const wanted = [{ name, limit: 1 }, ...this.wanted(options.lease ?? [])];
    if (typeof options.ttl !== 'function') checkedTtl(options.ttl);
    let json = this.getting.get(name);
    if (!json) {
      json = this.calls.add(this.get(wanted, options, compute)).finally(() => this.getting.delete(name));
      this.getting.set(name, json);
    }
    return fromJson(await json);
  }

  async shared<T>(name: string): Promise<T | undefined> {
    const stored = await this.run.leaseStore.read(this.nameOf('result', name));
    return stored === undefined ? undefined : fromJson<T>(await unpack(stored));
  }

  /** Frees what the function still holds. Call it once the signal has aborted. */
  async close(): Promise<void> {
    await this.asking;
    await Promise.all([...this.held].map((taken) => this.release(taken)));
  }

  private async hold<T>(wanted: LeaseRequest[], work: (lease: Lease) => Promise<T> | T): Promise<T> {
    // No result has a lease's name, so this cannot resolve to one.
    const taken = (await this.acquire(wanted)) as HeldGrant;
    try {
      this.run.signal.throwIfAborted();
      return await work({ id: taken.grant.id });
    } finally {
      await this.release(taken);
    }
  }

  private async get<T>(
    wanted: LeaseRequest[],
    { ttl }: ShareOptions<T>,
    compute: () => Promise<T> | T,
  ): Promise<string> {
    const taken = await this.acquire(wanted);
    if (typeof taken === 'string') return unpack(taken);
    const { signal } = this.run;
    let result: NewResult | undefined;
    try {
      signal.throwIfAborted();
      const value = await compute();
      // A computation that was cut short may have caught the abort, and returned it as a failure.
      signal.throwIfAborted();
      const json = toJson(value);
      result = await this.pack(json, checkedTtl(typeof ttl === 'function' ? ttl(value) : ttl));
      return json;
    } finally {
      await this.release(taken, result);
    }
  }

  private async pack(json: string, ttl: number): Promise<NewResult | undefined> {
    if (ttl === 0) return undefined;
    const { controller, log } = this.run;
    const maxBytes = controller.maxSharedBytes ?? DEFAULT_SHARED_BYTES;
    const bytes = Buffer.byteLength(json);
    const text = bytes <= MAX_JSON_BYTES ? (await promisify(gzip)(json)).toString('base64') : undefined;
    if (text && text.length <= Math.min(MAX_STORED_BYTES, maxBytes - RESULT_OVERHEAD_BYTES)) {
      return { text, ttl, maxBytes };
    }
    log.warn(
      { bytes, storedBytes: text?.length },
      'a result is too large to share, so each run computes its own',
    );
    return undefined;
  }

  /**
   * Resolves to a stored result, or to the leases. If this run itself holds a lease that it wants, it waits here. Were
   * its key to queue, its own release would run it again, and the same would happen.
   */
  private async acquire(wanted: LeaseRequest[]): Promise<HeldGrant | string> {
    for (;;) {
      const asked = this.asking.then(() => this.ask(wanted));
      this.asking = asked.catch(() => {});
      const answer = await asked;
      if (!Array.isArray(answer)) return answer;
      await Promise.race(answer.map(({ ended }) => ended));
    }
  }

  private async ask(wanted: LeaseRequest[]): Promise<HeldGrant | string | HeldGrant[]> {
    const { signal, waits } = this.run;
    signal.throwIfAborted();
    const names = wanted.map(({ name }) => name);
    const own = [...this.held].filter((taken) => taken.names.some((name) => names.includes(name)));
    const answer = await this.run.leaseStore.acquire(wanted, own.length === 0);
    if (answer.state === 'ready') return answer.result;
    if (answer.state === 'busy') {
      if (own.length > 0) return own;
      waits.add(answer.name);
      throw new BusyError('Waiting for its turn at a lease or a shared result');
    }
    let end!: () => void;
    const ended = new Promise<void>((resolve) => (end = resolve));
    const taken = { grant: answer, names, ended, end };
    this.held.add(taken);
    return taken;
  }

  private async release(taken: HeldGrant, result?: NewResult): Promise<void> {
    // After an abort the work may end before a program that the lease covers has stopped.
    if (this.run.signal.aborted) await this.programsEnded();
    await taken.grant.release(result);
    this.held.delete(taken);
    taken.end();
  }

  private wanted(options: LeaseOptions | LeaseOptions[]): LeaseRequest[] {
    const wanted = [options].flat().map((lease) => {
      checkOptions('lease', lease, ['name', 'limit']);
      const name = this.nameOf('lease', lease?.name);
      const { limit = 1 } = lease;
      if (Number.isSafeInteger(limit) && limit > 0) return { name, limit };
      throw new TypeError(`The limit of a lease must be a positive whole number, not ${String(limit)}`);
    });
    if (wanted.length > MAX_LEASES_AT_ONCE || new Set(wanted.map(({ name }) => name)).size < wanted.length) {
      throw new TypeError(`Take at most ${MAX_LEASES_AT_ONCE} leases at once, each with a name of its own`);
    }
    return wanted;
  }

  /** The digest is not shortened, since tenants choose parts of names, and a collision would leak a result. */
  private nameOf(sort: 'lease' | 'result', name: unknown): string {
    if (typeof name !== 'string' || name === '') throw new TypeError(`A ${sort} needs a name`);
    const digest = createHash('sha256')
      .update(JSON.stringify([sort, name]))
      .digest('base64url');
    return `${this.run.controller.name}:${digest}`;
  }
}

/** Most functions hold nothing, so everything is loaded and made on first use. */
export class RunResources {
  private readonly programs = new Set<Promise<unknown>>();
  private readonly directories: Promise<TempDir>[] = [];
  private runSharing: RunSharing | undefined;

  constructor(private readonly options: RunResourcesOptions) {}

  /** The members of the context. They work unbound. */
  methods(): Readonly<Sharing & Programs> {
    const { signal } = this.options;
    return {
      lease: (wanted, work) => this.sharing.lease(wanted, work),
      isLeaseHeld: (id) => this.options.leaseStore.isHeld(String(id)),
      share: (wanted, compute) => this.sharing.share(wanted, compute),
      shared: (name) => this.sharing.shared(name),
      exec: (...command) => {
        const running = import('../sdk/exec.ts').then(({ exec }) => exec(signal, ...command));
        const ended: Promise<unknown> = running.catch(() => {}).then(() => this.programs.delete(ended));
        this.programs.add(ended);
        return running;
      },
      tempDir: async () => {
        signal.throwIfAborted();
        const directory = import('../sdk/exec.ts').then(({ createTempDir }) => createTempDir());
        this.directories.push(directory);
        return (await directory).path;
      },
    };
  }

  /** Resolves when no lease is held or asked for. */
  async idle(): Promise<void> {
    await this.runSharing?.calls.wait();
  }

  /** Call it once the signal has aborted. Never rejects. */
  async close(): Promise<void> {
    if (this.programs.size > 0) await Promise.all(this.programs);
    await this.runSharing?.close();
    for (const directory of this.directories) {
      const created = await directory.catch(() => undefined);
      await created?.remove().catch((error: unknown) => {
        this.options.log.warn(`a temporary directory is left: ${messageOf(error)}`);
      });
    }
  }

  private get sharing(): RunSharing {
    return (this.runSharing ??= new RunSharing(this.options, () => Promise.all(this.programs)));
  }
}
