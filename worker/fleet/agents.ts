// The registration of a cluster that is reached through its agent. In place of a kubeconfig, the Secret has the key
// `agent`: at first the hash of a join token and its expiry, and after the join only the agent's public key. Neither
// lets anyone into the cluster. A release that knows no agents finds no kubeconfig, and refuses the registration.

import { createHash, randomBytes } from 'node:crypto';
import { z } from 'zod';
import type { ClusterConfig } from '../../infra/kube/config.ts';
import { Informer } from '../../infra/kube/informer.ts';
import type { Collection, KubeClient, Stored } from '../../infra/kube/types.ts';
import { ConnectionError } from '../../infra/net/errors.ts';
import type { Relay } from '../../infra/net/relay.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { parseJson } from '../../infra/primitives/json.ts';
import { type ClientCredentials, type Gateways, relayTo } from '../../infra/tunnel/relay-client.ts';
import { type AgentTerms, type ClusterRef, refText } from '../model/cluster.ts';
import { Secret } from '../sdk/builtin.ts';
import { checked, dataOf } from './cluster-secret.ts';
import { waitWhile } from './members.ts';

export const AGENT_KEY = 'agent';
/** In the gateways' Secret: what the installation's own processes prove themselves with. */
export const CLIENT_KEY = 'client-key';
/** A client needs a URL for its messages. This one is never looked up. */
const SERVER_SUFFIX = '.agent.invalid';
const FIRST_READ_MS = 4000;

const termsSchema = z.union(
  [
    z.strictObject({ publicKey: z.string().max(64) }),
    z.strictObject({ tokenHash: z.string().length(64), expiresAt: z.iso.datetime() }),
  ],
  'must be as `longshore cluster add --agent` wrote it',
);

/** A `ClusterAccess`. */
type AgentAccess = Record<'revision' | 'address' | 'identity' | 'endpoint', string> & {
  config: ClusterConfig;
  agent: AgentTerms;
  authority: undefined;
};

interface Installation {
  systemNamespace: string;
  serviceAccount: string;
}

/** The Secret in the system namespace with the gateways' certificate and the client key. */
export function gatewaySecretName({ serviceAccount }: Installation): string {
  return `${serviceAccount}-agent-tls`;
}

/** The ConfigMap there with what a manifest needs: the gateways' `url` and `ca`, and perhaps the agent's `image`. */
export function gatewayConfigMapName({ serviceAccount }: Installation): string {
  return `${serviceAccount}-agents`;
}

/** Every process of a hub may list and watch the Secrets of the system namespace, but not get one. */
export function gatewaySecretIn(installation: Installation): Collection {
  const fieldSelector = `metadata.name=${gatewaySecretName(installation)}`;
  return { type: Secret, namespace: installation.systemNamespace, fieldSelector };
}

export function hashOf(token: string): string {
  return createHash('sha256').update(token).digest('hex');
}

export function encodeTerms(terms: z.infer<typeof termsSchema>): string {
  return Buffer.from(JSON.stringify(terms)).toString('base64');
}

/** A join token, and the data of the registration that it can join. */
export function newJoinToken(expiresAt: number): { token: string; data: Record<string, string> } {
  const token = randomBytes(32).toString('base64url');
  const terms = { tokenHash: hashOf(token), expiresAt: new Date(expiresAt).toISOString() };
  return { token, data: { [AGENT_KEY]: encodeTerms(terms) } };
}

export function hasAgent(secret: Secret | undefined): boolean {
  return secret?.data?.[AGENT_KEY] !== undefined;
}

/** For wording only, since a kubeconfig may name such a server too. */
export function isAgentServer(server: string | undefined): boolean {
  return server?.endsWith(SERVER_SUFFIX) ?? false;
}

export function readTerms(secret: Stored<Secret>): AgentTerms {
  const terms = checked(termsSchema, parseJson(dataOf(secret, AGENT_KEY) ?? ''), `the key "${AGENT_KEY}"`);
  const { uid } = secret.metadata;
  if ('publicKey' in terms) return { uid, publicKey: terms.publicKey };
  return { uid, join: { ...terms, stored: secret.data![AGENT_KEY]! } };
}

/** Changes when the cluster is removed or added again, so that neither an old agent nor a stale process gets through. */
export function identityOf({ uid, publicKey }: AgentTerms): string | undefined {
  return publicKey && `${uid} ${publicKey}`;
}

export function joinProblem(terms: AgentTerms | undefined): string | undefined {
  const join = terms?.join;
  return (
    join && `no agent has joined yet, and the join token is good until ${join.expiresAt.replace(/\.\d+/, '')}`
  );
}

/**
 * The route is the operator's, so no allow-list applies. Its address is a digest that no kubeconfig can give, and it has
 * no CA: among clusters behind the same gateways, only the uid of kube-system shows two to be one.
 */
export function agentAccess(secret: Stored<Secret>, ref: ClusterRef, gateways?: Gateways): AgentAccess {
  const agent = readTerms(secret);
  const [name, identity] = [refText(ref), identityOf(agent)];
  const unjoined: Relay = () =>
    Promise.reject(new ConnectionError('unreachable', `Cannot reach ${name}: no agent has joined yet`));
  const relay = identity && gateways ? relayTo(name, identity, gateways) : unjoined;
  const server = `https://${ref.name}.${ref.tenant}${SERVER_SUFFIX}`;
  const address = hexDigest(AGENT_KEY, ref.tenant, ref.name);
  const config = { name, server, relay, ignoresProxyVariables: true, login: { type: 'none' } } as const;
  const revision = hexDigest(address, identity);
  return { config, agent, revision, address, authority: undefined, identity: address, endpoint: address };
}

/** Follows the gateways' Secret from its first use, so a fleet without agents pays nothing, and an absent hub is borne. */
export function gatewaysAt(
  addresses: readonly string[],
  hub: KubeClient,
  installation: Installation,
  signal: AbortSignal,
): Gateways {
  let informer: Informer<ClientCredentials> | undefined;
  return {
    addresses,
    async credentials() {
      const secrets = (informer ??= new Informer({
        client: hub,
        collection: { ...gatewaySecretIn(installation), signal },
        title: "the gateways' Secret",
        transform(secret) {
          const [ca, clientKey] = [dataOf(secret as Secret, 'ca.crt'), dataOf(secret as Secret, CLIENT_KEY)];
          return ca && clientKey ? { ca, clientKey } : undefined;
        },
        onChange() {},
        onOutage() {},
      }));
      const unready = await waitWhile(() => secrets.unready, FIRST_READ_MS, signal);
      const [credentials] = secrets.values();
      if (!credentials) throw new Error(unready ?? 'no gateway takes agents. Start one with --agent-url');
      return credentials;
    },
  };
}
