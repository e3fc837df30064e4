import type { Pair } from './pem.ts';

export interface Certificates {
  /** What to serve, once the API servers trust it. */
  pair: Pair;
  /** The CAs to publish. Empty for the API server's own roots, and undefined when another program injects them. */
  bundle: string[] | undefined;
  /** When to ask again although nothing has changed, in milliseconds since 1970. */
  dueAt: number;
}

/** What the clusters' registrations hold. */
export interface Published {
  /** The CAs in any of them that this installation wrote. */
  anywhere: string[];
  /** Whether all of them could be read, and hold all of these CAs. */
  holds(bundle: readonly string[]): boolean;
}

export interface CertificateSource {
  /** Takes any step that is due. Throws when there is no usable pair; the last good one stays in service. */
  refresh(published: Published, signal: AbortSignal): Promise<Certificates>;
  /** Calls `changed` whenever `refresh` may have something new, until the signal aborts. */
  follow(changed: () => void, signal: AbortSignal): Promise<void>;
}
