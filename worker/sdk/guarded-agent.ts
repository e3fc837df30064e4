// An HTTP agent that connects only to allowed addresses. Its implementation is loaded on first use.
import type { Agent } from 'node:http';
import type { GuardedAgentOptions } from '../../infra/net/guarded-agent.ts';

/**
 * An agent for requests to hosts that a cluster's users name. It connects only to an address that it has checked, so
 * neither a redirect nor DNS leads elsewhere. Throws for an entry that makes no sense. Call its `destroy` when done.
 */
export async function guardedAgent(options: GuardedAgentOptions): Promise<Agent> {
  const { createGuardedAgent } = await import('../../infra/net/guarded-agent.ts');
  return createGuardedAgent(options);
}
