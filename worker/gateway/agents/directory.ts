// Decides from the fleet's registrations which agents a gateway admits, and exchanges a join token for an agent's key.

import { isApiError } from '../../../infra/kube/errors.ts';
import { isSameSecret } from '../../../infra/primitives/secrets.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { Directory } from '../../../infra/tunnel/gateway.ts';
import { NOT_ADMITTED, Refusal } from '../../../infra/tunnel/handshake.ts';
import { AGENT_KEY, encodeTerms, hashOf, identityOf } from '../../fleet/agents.ts';
import { waitWhile } from '../../fleet/members.ts';
import {
  type AgentTerms,
  type ClusterRef,
  type Fleet,
  refText,
  type Registration,
} from '../../model/cluster.ts';
import { Secret } from '../../sdk/builtin.ts';

/** For a join to come back through the fleet's watch. An agent that waits in vain is admitted at its next try. */
const JOIN_MS = 3000;

export class FleetDirectory implements Directory {
  #indexed: Registration[] | undefined;
  #byName = new Map<string, Registration>();
  #identities = new Set<string | undefined>();

  constructor(
    private readonly fleet: Fleet,
    private readonly log: Logger,
  ) {}

  has(identity: string): boolean {
    this.#index();
    return this.#identities.has(identity);
  }

  async admit(cluster: string, publicKey: string, token: string): Promise<string> {
    if (this.fleet.unready()) throw new Error('The fleet is not known yet');
    const { ref, agent } = this.#find(cluster) ?? {};
    if (ref && agent?.join && isSameSecret(hashOf(token), agent.join.tokenHash)) {
      const { expiresAt, stored } = agent.join;
      if (Date.parse(expiresAt) <= Date.now())
        throw new Refusal(`the join token expired on ${expiresAt}. Add the cluster again`);
      await this.#join(ref, agent, publicKey);
      const isUnchanged = (): string | false =>
        this.#find(cluster)?.agent?.join?.stored === stored && 'joining';
      if (await waitWhile(isUnchanged, JOIN_MS)) throw new Error('The fleet does not show the join yet');
    }
    const current = this.#find(cluster)?.agent;
    if (current?.publicKey !== publicKey) throw new Refusal(NOT_ADMITTED);
    return identityOf(current)!;
  }

  /** The hub tests the token's hash and replaces it in one step, so of all gateways only one can spend it. */
  async #join(ref: ClusterRef, { uid, join }: AgentTerms, publicKey: string): Promise<void> {
    const [cluster, path] = [refText(ref), `/data/${AGENT_KEY}`];
    const body = [
      { op: 'test', path: '/metadata/uid', value: uid },
      { op: 'test', path, value: join?.stored },
      { op: 'replace', path, value: encodeTerms({ publicKey }) },
    ];
    const target = { type: Secret, namespace: ref.tenant, name: ref.name };
    try {
      await this.fleet.home.client.request({ ...target, method: 'PATCH', patchType: 'json', body });
      this.log.info({ cluster, publicKey }, 'An agent has joined');
    } catch (error) {
      if (isApiError(error, 404, 409, 422)) return;
      this.log.warn({ cluster, problem: messageOf(error) }, "Cannot record an agent's join");
      throw new Refusal("the hub did not record the join. The gateway's log has the cause");
    }
  }

  #find(cluster: string): Registration | undefined {
    this.#index();
    return this.#byName.get(cluster);
  }

  /** The fleet gives the same list until something changes. */
  #index(): void {
    const registrations = this.fleet.registrations();
    if (registrations === this.#indexed) return;
    this.#indexed = registrations;
    this.#byName = new Map(registrations.map((each) => [refText(each.ref), each]));
    this.#identities = new Set(registrations.map(({ agent }) => agent && identityOf(agent)));
  }
}
