// An HTTP agent that connects only to allowed addresses. Its implementation is loaded on first use.
import type { Agent } from 'node:http';

/** Where a `guardedAgent` may connect, and how. */
export interface GuardedAgentOptions {
  /**
   * Hosts, `*.domain`, addresses or CIDRs, each with an optional `:PORT` or `:FROM-TO`. Loopback, link-local and
   * metadata addresses pass only if they are listed as such. Default: `['*']`.
   */
  allow?: readonly string[] | undefined;
  /** Names the list in refusals, such as the setting that it comes from. */
  title?: string | undefined;
  /** True for `node:https`, and false for `node:http`. */
  secure: boolean;
  /** An `http://`, `https://` or `socks5://` proxy to tunnel through. It need not be on the list. */
  proxy?: string | undefined;
  /** Certificates to trust, as PEM, in place of the system's. */
  ca?: string | undefined;
  /** Accepts any certificate. Default: false. */
  insecure?: boolean | undefined;
}

/**
 * An agent for requests to hosts that a cluster's users name. It connects only to an address that it has checked, so
 * neither a redirect nor DNS leads elsewhere. Throws for an entry that makes no sense. Call its `destroy` when done.
 */
export async function guardedAgent(options: GuardedAgentOptions): Promise<Agent> {
  const { createGuardedAgent } = await import('../../infra/net/guarded-agent.ts');
  return createGuardedAgent(options);
}
