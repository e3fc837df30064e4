// The settings with which a gateway takes agents, and those of the agent itself.
import type { AgentOptions } from '../../gateway/agents/role.ts';
import { AGENT_NAMESPACE, parseImage } from '../../model/agent.ts';
import { dnsLabel, type Environment, listenAddress, refuse, serverUrl } from '../../sdk/parsers.ts';
import { DEFAULT_RELAY, FLEET } from './fleet.ts';
import {
  CLUSTER,
  IDENTITY,
  LISTENER,
  LOG,
  nameOf,
  type SettingTable,
  type SettingValues,
} from './settings.ts';

const DEFAULT_PORT = 8443;
/** In a pod, for the Services to drop it too. */
const SHUTDOWN_DELAY_MS = { inPod: 5000, elsewhere: 1000 };

export const AGENTS = {
  agentUrl: {
    flag: '--agent-url <url>',
    variable: 'LONGSHORE_AGENT_URL',
    help: "with --hub: take members' agents, which dial this https://host[:port]",
    parse(text) {
      const url = serverUrl('https')(text);
      return url === new URL(url).origin ? url : refuse('https://host[:port], with no path', text);
    },
  },
  agentListen: {
    flag: '--agent-listen <host:port>',
    variable: 'LONGSHORE_AGENT_LISTEN',
    help: `address at which agents are taken; unless given, :${DEFAULT_PORT}, or that of a loopback URL`,
    parse: listenAddress,
  },
  relayListen: {
    flag: '--relay-listen <host:port>',
    variable: 'LONGSHORE_RELAY_LISTEN',
    help: `address at which watchers and workers are relayed to agents; ${DEFAULT_RELAY} unless given`,
    parse: listenAddress,
  },
  agentImage: {
    flag: '--agent-image <image>',
    variable: 'LONGSHORE_AGENT_IMAGE',
    help: "the image in an agent's manifest",
    parse: parseImage,
  },
} satisfies SettingTable;

/** For `longshore agent`. */
export const AGENT = {
  secret: {
    flag: '--secret <name>',
    variable: 'LONGSHORE_AGENT_SECRET',
    help: "the agent's Secret, from the manifest of `cluster add --agent`",
    parse: dnsLabel,
  },
  namespace: {
    flag: '--namespace <name>',
    variable: 'POD_NAMESPACE',
    help: 'namespace of that Secret',
    default: AGENT_NAMESPACE,
    parse: dnsLabel,
  },
  kubeconfig: CLUSTER.kubeconfig,
  context: CLUSTER.context,
  listen: { ...LISTENER.listen, help: 'address of the probes; none unless given' },
  webhookListen: {
    flag: '--webhook-listen <host:port>',
    variable: 'LONGSHORE_WEBHOOK_LISTEN',
    help: "address at which its API server's reviews are taken; none unless given",
    parse: listenAddress,
  },
  ...LOG,
} satisfies SettingTable;

/** Undefined without a URL. */
export function agentOptionsOf(
  settings: SettingValues<typeof AGENTS & typeof IDENTITY & Pick<typeof FLEET, 'hub'>>,
  env: Environment,
): AgentOptions | undefined {
  const { agentUrl: url, systemNamespace, serviceAccount } = settings;
  if (!url) {
    const stray = (['agentListen', 'relayListen'] as const).find((name) => settings[name]);
    if (stray) throw new Error(`${nameOf(AGENTS[stray])} needs ${nameOf(AGENTS.agentUrl)}`);
    return undefined;
  }
  if (!settings.hub) throw new Error(`${nameOf(AGENTS.agentUrl)} needs ${nameOf(FLEET.hub)}`);
  const { hostname, port } = new URL(url);
  const isLoopback = /^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname);
  return {
    url,
    systemNamespace,
    serviceAccount,
    listen:
      settings.agentListen ?? listenAddress(isLoopback ? `${hostname}:${port || 443}` : `:${DEFAULT_PORT}`),
    relayListen: settings.relayListen ?? listenAddress(DEFAULT_RELAY),
    image: settings.agentImage,
    shutdownDelay: SHUTDOWN_DELAY_MS[env.KUBERNETES_SERVICE_HOST ? 'inPod' : 'elsewhere'],
  };
}
