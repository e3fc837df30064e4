// The role that takes members' agents and relays to them: see infra/tunnel/gateway.ts. The replicas share a self-signed
// certificate and a client key in one Secret, and publish in a ConfigMap what `cluster add --agent` puts in a manifest.
// It needs no permission beyond those of a hub's gateway, and nothing of Redis.

import { getListed } from '../../../infra/kube/reads.ts';
import type { KubeClient } from '../../../infra/kube/types.ts';
import { isSameJson } from '../../../infra/primitives/json.ts';
import { pause } from '../../../infra/primitives/waiting.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { Entrance } from '../../../infra/tunnel/entrance.ts';
import { type Reviewer, TunnelGateway } from '../../../infra/tunnel/gateway.ts';
import { GATEWAY_NAME } from '../../../infra/tunnel/handshake.ts';
import { CLIENT_KEY, gatewayConfigMapName, gatewaySecretName, identityOf } from '../../fleet/agents.ts';
import type { InstallationIdentity } from '../../manifests/admission.ts';
import type { AgentTerms } from '../../model/cluster.ts';
import type { Role, Runtime } from '../../model/runtime.ts';
import { ConfigMap } from '../../sdk/builtin.ts';
import type { ListenAddress } from '../../sdk/parsers.ts';
import { CredentialKeeper } from '../certificates/keeper.ts';
import { FleetDirectory } from './directory.ts';

const DAY_MS = 24 * 3_600_000;
/** An agent that is away for all of the notice of the next CA needs a new manifest, so that is long, and seldom given. */
const POLICY = { host: GATEWAY_NAME, validity: 3650 * DAY_MS, notice: 90 * DAY_MS, purpose: 'agent' };
const PRUNE_MS = 100;

export interface AgentOptions extends InstallationIdentity {
  /** Where agents dial. */
  url: string;
  listen: ListenAddress;
  relayListen: ListenAddress;
  image?: string | undefined;
  /** How long `stop` goes on relaying while the agents find other gateways, in milliseconds. */
  shutdownDelay: number;
}

export interface AgentRole extends Role {
  /** How many of a registration's agents have a tunnel to this gateway. */
  connectedOf(terms: AgentTerms): number;
}

export async function startAgents(
  { fleet, log }: Pick<Runtime, 'fleet' | 'log'>,
  options: AgentOptions,
  reviewer: () => Reviewer | undefined = () => undefined,
): Promise<AgentRole> {
  const { client } = fleet.home;
  const gateway = new TunnelGateway(new FleetDirectory(fleet, log), log, reviewer);
  const listen = (entrance: Entrance, address: ListenAddress, flag: string): Promise<number> =>
    entrance.listen(address).catch((cause: unknown) => {
      gateway.close();
      throw new Error(`${flag} cannot be used: ${messageOf(cause)}`, { cause });
    });
  const port = await listen(gateway.agents, options.listen, '--agent-listen');
  const relayPort = await listen(gateway.relay, options.relayListen, '--relay-listen');
  log.info({ url: options.url, port, relayPort }, 'Listening for agents');

  let hasRefreshed = false;
  const keeper = new CredentialKeeper(
    { fleet, log },
    {
      secret: { namespace: options.systemNamespace, name: gatewaySecretName(options) },
      title: 'the agents',
      policy: POLICY,
      keyField: CLIENT_KEY,
      restoresKey: false,
      async use({ pair, bundle, key }, _isNew, signal) {
        const ca = bundle.join('');
        gateway.setCredentials({ pair, ca, clientKey: Buffer.from(key, 'base64').toString() });
        await publish(client, options, ca, signal);
        hasRefreshed = true;
      },
    },
  );
  const pruning = setInterval(() => gateway.prune(), PRUNE_MS);

  return {
    // The tunnels work without the hub, so a later problem must not take every replica out of service.
    unready: () =>
      fleet.unready() ?? (hasRefreshed ? undefined : (keeper.problem ?? "reading the agents' certificate")),
    connectedOf: (terms) => gateway.tunnelsOf(identityOf(terms) ?? ''),
    async stop() {
      gateway.leave();
      await pause(options.shutdownDelay);
      gateway.close();
      clearInterval(pruning);
      await keeper.stop();
    },
  };
}

async function publish(
  client: KubeClient,
  options: AgentOptions,
  ca: string,
  signal: AbortSignal,
): Promise<void> {
  const { systemNamespace: namespace, url, image } = options;
  const name = gatewayConfigMapName(options);
  const target = { type: ConfigMap, namespace, signal };
  const found = await getListed(client, target, name);
  const data = { url, ca, ...(image && { image }) };
  if (isSameJson((found as ConfigMap | undefined)?.data, data)) return;
  const body = ConfigMap.of({ metadata: found?.metadata ?? { namespace, name }, data });
  await client.request({ ...target, body, ...(found ? { method: 'PUT', name } : { method: 'POST' }) });
}
