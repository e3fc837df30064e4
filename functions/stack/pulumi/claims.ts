// A claim records a Pulumi process before it can lock the backend. When a later run meets a lock, the claims show
// whether one of this Stack's own processes took it, and whether that process is gone, so that it is safe to release.
import { hostname } from 'node:os';
import { Beacon, type ProcessIdentity, livenessOf, shortDigest, type Liveness } from './liveness.ts';

const MAX_CLAIMS = 8;
/** Pulumi locks a stack as it starts. A later lock is that of another process with the same id. */
const LOCKS_WITHIN_S = 600;
const CLAIM = /^(\w+):([1-9]\d{0,8}):(\d+):(\d*):(\w*):(\w*):(\w{0,32}):(ended|begun)$/;
/** The backend's query comes before the lock's path until Pulumi 3.142, and after it since. */
const LOCK = /^\s*\S.*?\/([\w-]+)\.json(?:[?#].*)?: created by .*@(\S*) \(pid (\d+)\) at (\S+)\s*$/gm;

/** A lock in a bucket or directory, as Pulumi reports it. */
export interface BackendLock {
  id: string;
  host: string;
  pid: number;
  time: string;
}

interface Claim extends ProcessIdentity {
  /** A digest of the host's name. */
  host: string;
  /** In epoch seconds, by the clock that also dates its lock. */
  at: number;
  /** Its runner saw it end, or its container has terminated. */
  hasEnded: boolean;
}

/** Undefined unless the text lists every lock that it counts. */
export function parseLocks(stderr: string): BackendLock[] | undefined {
  const count = Number(/the stack is currently locked by (\d+) lock/.exec(stderr)?.[1]);
  const locks = [...stderr.matchAll(LOCK)].map(([, id, host, pid, time]) => ({
    id: id!,
    host: host!,
    pid: Number(pid),
    time: time!,
  }));
  return count > 0 && locks.length === count ? locks : undefined;
}

function parseClaim(text: string): Claim[] {
  const [, host, pid, at, startTicks = '', pidSpace = '', netSpace = '', beacon = '', end] =
    CLAIM.exec(text) ?? [];
  if (!host) return [];
  return [
    {
      host,
      pid: Number(pid),
      at: Number(at),
      startTicks,
      pidSpace,
      netSpace,
      beacon,
      hasEnded: end === 'ended',
    },
  ];
}

function claimText({ host, pid, at, startTicks, pidSpace, netSpace, beacon, hasEnded }: Claim): string {
  return [host, pid, at, startTicks, pidSpace, netSpace, beacon, hasEnded ? 'ended' : 'begun'].join(':');
}

const parseClaims = (text = ''): Claim[] => text.split(',').flatMap(parseClaim).slice(0, MAX_CLAIMS);
const claimsText = (claims: Claim[]): string | undefined => claims.map(claimText).join(',') || undefined;

/**
 * Marks as ended the claims that a terminated container added to `earlier`, which it was started with. Its end proves
 * nothing about those.
 */
export function endClaims(text: string | undefined, earlier: string | undefined): string | undefined {
  const identity = (claim: Claim): string => claimText({ ...claim, hasEnded: false });
  const inherited = new Set(parseClaims(earlier).map(identity));
  return claimsText(
    parseClaims(text).map((claim) => (inherited.has(identity(claim)) ? claim : { ...claim, hasEnded: true })),
  );
}

function explains(claim: Claim, lock: BackendLock): boolean {
  const delay = Date.parse(lock.time) / 1000 - claim.at;
  return (
    claim.host === shortDigest(lock.host) && claim.pid === lock.pid && delay >= 0 && delay <= LOCKS_WITHIN_S
  );
}

export class Claims {
  private claims: Claim[];
  private readonly beacon = new Beacon();
  private readonly isInPod: boolean;

  /** A pod sees no other pod's processes, so there only a claim that is marked as ended counts as gone. */
  constructor(text?: string, isInPod = false) {
    this.claims = parseClaims(text);
    this.isInPod = isInPod;
  }

  get text(): string | undefined {
    return claimsText(this.claims);
  }

  /** Call the result once the process and all that it started are gone. */
  async add(pid: number): Promise<() => void> {
    const identity = await this.beacon.describe(pid);
    const claim = {
      ...identity,
      host: shortDigest(hostname()),
      at: Math.floor(Date.now() / 1000),
      hasEnded: false,
    };
    // The oldest claim is kept, since it may explain the lock that all the later commands ran into.
    if (this.claims.length === MAX_CLAIMS) this.claims.splice(1, 1);
    this.claims.push(claim);
    return () => void (claim.hasEnded = true);
  }

  /** Forgets the commands that left none of the stack's present locks. */
  keepFor(locks: BackendLock[]): void {
    this.claims = this.claims.filter((claim) => locks.some((lock) => explains(claim, lock)));
  }

  async judge(lock: BackendLock): Promise<Liveness | 'foreign'> {
    const own = this.claims.filter((claim) => explains(claim, lock));
    if (own.length === 0) return 'foreign';
    const verdicts = await Promise.all(
      own.map(async (claim) => (claim.hasEnded ? 'gone' : this.isInPod ? 'unknown' : livenessOf(claim))),
    );
    return verdicts.find((verdict) => verdict !== 'gone') ?? 'gone';
  }

  close(): Promise<void> {
    return this.beacon.close();
  }
}
