import type { Informer } from '../../infra/kube/informer.ts';
import { ClaimVerifier } from './claim-verifier.ts';
import type { Proof } from './claims.ts';
import { admit, type Verdict } from './conflicts.ts';
import type { Following } from './following.ts';
import {
  type Directory,
  followRecords,
  type Installation,
  type Listed,
  listingOf,
  type StoredRecord,
} from './listing.ts';
import type { Probe } from './probe.ts';
import { RecordKeeper } from './record-keeper.ts';
import { type SourceOptions, Sources } from './sources.ts';

const UPKEEP_MS = 1000;

export interface HubOptions extends SourceOptions, Installation {
  maxPerTenant: number;
  probe: Probe;
  /** False for a process that is too brief to prove claims and keep the records. */
  keepsRecords: boolean;
}

/** Decides the fleet from the registrations themselves. */
export class HubDirectory implements Directory {
  /** As of the last `read`. */
  verdicts: Verdict[] = [];
  readonly #options: HubOptions;
  readonly #following: Following;
  readonly #sources: Sources;
  readonly #prover: ClaimVerifier;
  /** Without tenants there is nobody to agree with, so proofs stay in this process and the hub is not written to. */
  readonly #records: { informer: Informer<StoredRecord>; keeper: RecordKeeper } | undefined;
  #proofs = new Map<string, Proof>();
  #listed: Listed[] | undefined;

  constructor(options: HubOptions, following: Following) {
    this.#options = options;
    this.#following = following;
    this.#sources = new Sources(options, following);
    this.#prover = new ClaimVerifier(options.probe, following);
    if (options.sources.length > 0) {
      this.#records = {
        informer: followRecords(following, options),
        keeper: new RecordKeeper(following, options),
      };
    }
    const timer = setInterval(() => this.#keepUp(), UPKEEP_MS).unref();
    following.signal.addEventListener('abort', () => clearInterval(timer));
  }

  unready(): string | undefined {
    return this.#sources.unready() ?? this.#records?.informer.unready;
  }

  read(): Listed[] {
    const records = this.#records?.informer.values().flatMap(({ record }) => record ?? []) ?? [];
    const recorded = new Map(records.map(({ key, listing }) => [key, listing]));
    const last = new Map(
      this.verdicts.map(({ entry }, index) => [entry.key, this.#listed?.[index]?.listing]),
    );
    if (this.#records) {
      this.#proofs = new Map(records.flatMap(({ key, proof }) => (proof ? [[key, proof]] : [])));
    }
    this.verdicts = admit(
      this.#sources.entries(),
      (key) => this.#proofs.get(key),
      this.#options.maxPerTenant,
    );
    this.#listed = this.verdicts.map((verdict) => {
      const { key, target } = verdict.entry;
      const listing = listingOf(verdict, [recorded.get(key), last.get(key)]);
      const informer = this.#sources.informerOf(verdict.entry);
      return { listing, target, heardAt: informer.heardAt, reread: () => informer.relist() };
    });
    this.#keepUp();
    return this.#listed;
  }

  #keepUp(): void {
    const listed = this.#listed;
    if (!listed || !this.#options.keepsRecords) return;
    const fresh = this.#prover.advance(this.verdicts, this.#proofs);
    if (!this.#records) {
      for (const [key, proof] of fresh) this.#proofs.set(key, proof);
      if (fresh.size > 0) this.#following.changed();
      return;
    }
    const stored = this.#records.informer.values();
    // From the very versions that will be written over, which may be newer than the last `read`.
    const held = new Map(stored.map(({ record }) => [record?.key, record?.proof]));
    const wanted = this.verdicts.flatMap(({ entry: { key, secret }, isOverLimit }, index) => {
      const proof = (held.get(key) === this.#proofs.get(key) && fresh.get(key)) || held.get(key);
      return isOverLimit
        ? []
        : [{ key, listing: listed[index]!.listing, secretVersion: secret?.version, proof }];
    });
    this.#records.keeper.keep(wanted, stored, (tenant) => this.#sources.isUnsure(tenant));
  }
}
