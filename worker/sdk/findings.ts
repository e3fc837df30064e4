// The findings that a controller publishes with `ctx.publishFindings`.
import type { Kind, ObjectKey } from './kind.ts';
import type { Severity } from './severity.ts';

/** One thing that is wrong, such as a CVE in a package or a failed check. */
export interface Finding {
  /** What people look it up by, such as `CVE-2024-3094`. 1 to 128 characters. It may repeat with another detail. */
  id: string;
  severity: Severity;
  /** Cut to 200 characters. Parts with equal findings are stored once, so keep the subject's name out of it. */
  detail?: string | undefined;
  /** What to do about it. Cut to 1,000 characters. */
  remedy?: string | undefined;
  /** Up to 8 other spellings of `id`, by which it is also found. Case never matters. Each must stand for one id only. */
  aliases?: readonly string[] | undefined;
}

/** What was examined in one go, such as a container. */
export interface FindingsPart {
  /** Default: none, for the subject as a whole. */
  name?: string | undefined;
  image?: string | undefined;
  findings: readonly Finding[];
  /** The true counts, if `findings` is not all of them. The part then shows as cut. */
  totals?: Partial<Record<Severity, number>> | undefined;
  /** Why the latest scan failed. Give the findings of the last good one with it. */
  error?: string | undefined;
  /** Its first scan has not ended, so no findings does not mean clean. */
  pending?: boolean | undefined;
  /** Why its scan could examine nothing, so that no findings does not mean clean. Cut to 500 characters. */
  uncovered?: string | undefined;
}

/** All that a key has found. */
export interface Publication {
  /** If its kind is mirrored, the findings go when the mirror no longer has it. */
  subject: ObjectKey & { kind: Kind };
  /**
   * The workload that people know the subject by, such as a ReplicaSet's Deployment. The findings of its revisions are
   * shown together under its name, the highest `number` first.
   */
  revisionOf?: { kind: string; name: string; number?: number | undefined } | undefined;
  /** The subject is as Kubernetes made it, like a default role. The console lists it only on request. */
  builtIn?: boolean | undefined;
  /** At most 100. None, or parts without findings, say that the subject is clean. */
  parts: readonly FindingsPart[];
  /** Up to 256 characters that `ctx.publishedVersion` gives back, for findings that are costly to gather. */
  version?: string | undefined;
}
