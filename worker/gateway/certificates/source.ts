// The contract between the webhook registrar and a source of certificates: files, or a self-signed Secret.

import type { KeyPair } from '../../sdk/certificates.ts';

export interface Certificates {
  /** What to serve, once the API servers trust it. */
  pair: KeyPair;
  /** The CAs to publish. Empty for the API server's own roots, and undefined when another program injects them. */
  bundle: string[] | undefined;
  /** When to ask again although nothing has changed, in milliseconds since 1970. */
  dueAt: number;
}

/** The CA bundles that the webhook configurations and CRDs hold now. */
export interface PublishedBundles {
  /** The CAs in any of them that this installation wrote. */
  anywhere: string[];
  /** Whether all of them could be read, and hold all of these CAs. */
  holds(bundle: readonly string[]): boolean;
}

export interface CertificateSource {
  /** Takes any step that is due. Throws when there is no usable pair; the last good one stays in service. */
  refresh(published: PublishedBundles, signal: AbortSignal): Promise<Certificates>;
  /** Calls `changed` whenever `refresh` may have something new, until the signal aborts. */
  follow(changed: () => void, signal: AbortSignal): Promise<void>;
}
