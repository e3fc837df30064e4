// An HTTP agent and a proxy that connect only to allowed addresses. Their implementations are loaded on first use.
import type { Agent } from 'node:http';
import type { GuardedAgentOptions } from '../../infra/net/guarded-agent.ts';
import type { GuardedProxy, GuardedProxyOptions } from '../../infra/net/guarded-proxy.ts';

/**
 * An agent for requests to hosts that a cluster's users name. It connects only to an address that it has checked, so
 * neither a redirect nor DNS leads elsewhere. Throws for an entry that makes no sense. Call its `destroy` when done.
 */
export async function guardedAgent(options: GuardedAgentOptions): Promise<Agent> {
  const { createGuardedAgent } = await import('../../infra/net/guarded-agent.ts');
  return createGuardedAgent(options);
}

/** The same guard for a program, as an HTTP proxy on loopback. Call its `close` when done. */
export async function guardedProxy(options: GuardedProxyOptions): Promise<GuardedProxy> {
  const { startGuardedProxy } = await import('../../infra/net/guarded-proxy.ts');
  return startGuardedProxy(options);
}
