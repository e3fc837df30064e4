// The role that takes members' agents and relays to them: see infra/tunnel/gateway.ts. The replicas share a self-signed
// certificate and a client key in one Secret, and publish in a ConfigMap what `cluster add --agent` puts in a manifest.
// It needs no permission beyond those of a hub's gateway, and nothing of Redis.

import { randomBytes } from 'node:crypto';
import { isApiError } from '../../../infra/kube/errors.ts';
import { Informer } from '../../../infra/kube/informer.ts';
import { listAll } from '../../../infra/kube/reads.ts';
import type { KubeClient } from '../../../infra/kube/types.ts';
import { isSameJson } from '../../../infra/primitives/json.ts';
import { backoff, pause } from '../../../infra/primitives/waiting.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { Entrance } from '../../../infra/tunnel/entrance.ts';
import { type Reviewer, TunnelGateway } from '../../../infra/tunnel/gateway.ts';
import { GATEWAY_NAME } from '../../../infra/tunnel/handshake.ts';
import {
  CLIENT_KEY,
  gatewayConfigMapName,
  gatewaySecretIn,
  gatewaySecretName,
  identityOf,
} from '../../fleet/agents.ts';
import { dataOf } from '../../fleet/cluster-secret.ts';
import type { InstallationIdentity } from '../../manifests/admission.ts';
import type { AgentTerms } from '../../model/cluster.ts';
import type { Role, Runtime } from '../../model/runtime.ts';
import { ConfigMap, Secret } from '../../sdk/builtin.ts';
import type { ListenAddress } from '../../sdk/parsers.ts';
import { SelfSigned } from '../certificates/self-signed.ts';
import { ListedObject, type NamedObject } from '../named-object.ts';
import { FleetDirectory } from './directory.ts';

const DAY_MS = 24 * 3_600_000;
/** An agent that is away for all of the notice of the next CA needs a new manifest, so that is long, and seldom given. */
const POLICY = { host: GATEWAY_NAME, validity: 3650 * DAY_MS, notice: 90 * DAY_MS, purpose: 'agent' };
const REFRESH_MS = 60_000;
const PRUNE_MS = 100;
/** Each refresh tells the connected agents the CAs, and there is nobody else to wait for. */
const PUBLISHED = { anywhere: [], holds: () => true };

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

  const stopping = new AbortController();
  const { signal } = stopping;
  const secret = new ListedObject(client, Secret, gatewaySecretName(options), options.systemNamespace);
  const source = new SelfSigned(secret, POLICY, log);
  let problem: string | undefined = "reading the agents' certificate";
  let hasRefreshed = false;
  let waking = new AbortController();

  async function keepCurrent(): Promise<void> {
    for (let failures = 0; !signal.aborted;) {
      waking = new AbortController();
      try {
        const { pair, bundle = [] } = await source.refresh(PUBLISHED, signal);
        const ca = bundle.join('');
        gateway.setCredentials({ pair, ca, clientKey: await clientKeyOf(secret, signal) });
        await publish(client, options, ca, signal);
        [problem, failures, hasRefreshed] = [undefined, 0, true];
      } catch (error) {
        failures++;
        const found = `cannot keep the agents' certificate: ${messageOf(error)}`;
        // After a conflict, another replica has done the work.
        if (found !== problem && !signal.aborted && !isApiError(error, 409)) log.warn((problem = found));
      }
      await pause(failures > 0 ? backoff(failures, 100, 5000) : REFRESH_MS, waking.signal);
    }
  }
  const keeping = keepCurrent();
  const onChange = (): void => waking.abort();
  const collection = { ...gatewaySecretIn(options), metadataOnly: true, signal };
  new Informer({
    client,
    collection,
    title: "the gateways' Secret",
    transform() {},
    onChange,
    onOutage() {},
  });
  const pruning = setInterval(() => gateway.prune(), PRUNE_MS);

  return {
    // The tunnels work without the hub, so a later problem must not take every replica out of service.
    unready: () => fleet.unready() ?? (hasRefreshed ? undefined : problem),
    connectedOf: (terms) => gateway.tunnelsOf(identityOf(terms) ?? ''),
    async stop() {
      gateway.leave();
      await pause(options.shutdownDelay);
      gateway.close();
      clearInterval(pruning);
      stopping.abort();
      waking.abort();
      await keeping;
    },
  };
}

/** Makes one if there is none, so removing it rotates it. */
async function clientKeyOf(secret: NamedObject<Secret>, signal: AbortSignal): Promise<string> {
  const found = (await secret.read(signal)) ?? (await secret.create(signal));
  const stored = dataOf(found, CLIENT_KEY);
  if (stored) return stored;
  const patch = { metadata: {}, stringData: { [CLIENT_KEY]: randomBytes(32).toString('base64url') } };
  await secret.patch(found, patch, signal);
  return patch.stringData[CLIENT_KEY];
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
  const [found] = await listAll(client, { ...target, fieldSelector: `metadata.name=${name}` });
  const data = { url, ca, ...(image && { image }) };
  if (isSameJson((found as ConfigMap | undefined)?.data, data)) return;
  const body = ConfigMap.of({ metadata: found?.metadata ?? { namespace, name }, data });
  await client.request({ ...target, body, ...(found ? { method: 'PUT', name } : { method: 'POST' }) });
}
