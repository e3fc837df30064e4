// The Secret in the member that an agent's replicas share. The manifest fills in where to dial and the join token. The
// agents add a random seed, and the CAs that a gateway has announced since.
//
// The key is derived from the seed and the token, so a cluster that is added again leaves a leaked key behind. The seed is
// stored before the key is first shown to a gateway, and only one replica's write of it can succeed. So replicas that
// start together join as one, and an agent that never heard the answer to its join is admitted by its key.

import { createHmac, createPrivateKey, type KeyObject, randomBytes } from 'node:crypto';
import { isApiError } from '../kube/errors.ts';
import type { KubeClient, ResourceType, Stored } from '../kube/types.ts';
import { isProxyUrl, PROXY_URL_RULE } from '../net/proxy.ts';
import { hexDigest } from '../primitives/digest.ts';
import type { OwnName } from './forwarder.ts';

const SECRET: ResourceType = {
  group: '',
  version: 'v1',
  kind: 'Secret',
  plural: 'secrets',
  namespaced: true,
};

/** What precedes the 32 bytes of an Ed25519 key in PKCS #8 (RFC 8410). */
const ED25519_PREFIX = Buffer.from('302e020100300506032b657004220420', 'hex');

/** The keys that the manifest sets. */
export interface Invitation {
  /** As `TENANT/NAME`. */
  cluster: string;
  /** An https URL. */
  gateway: string;
  /** The gateways' CAs, as PEM. */
  ca: string;
  token: string;
  proxy?: string | undefined;
}

export interface AgentConfig extends Invitation {
  key: KeyObject;
}

export class AgentSecret {
  /** As last read. It is put back if the Secret is replaced by one without it, since no other key is admitted. */
  #seed: string | undefined;
  /** A digest of the manifest's token and CAs. Announced CAs count only until another manifest is applied. */
  #invitation = '';

  constructor(
    private readonly client: KubeClient,
    private readonly own: OwnName,
  ) {}

  async read(): Promise<AgentConfig> {
    const request = { method: 'GET', type: SECRET, ...this.own } as const;
    const { metadata, data = {} } = await this.client.request<Stored & { data?: Record<string, string> }>(
      request,
    );
    const text = (key: string): string =>
      Buffer.from(data[key] ?? '', 'base64')
        .toString()
        .trim();
    const invalid = (problem: string): never => {
      throw new Error(`In the Secret ${this.own.namespace}/${this.own.name}, ${problem}`);
    };
    const [cluster, gateway, ca, token] = (['cluster', 'gateway', 'ca', 'token'] as const).map(
      (key) => text(key) || invalid(`the key "${key}" is missing or empty`),
    ) as [string, string, string, string];
    const proxy = text('proxy') || undefined;
    if (!URL.canParse(gateway) || !gateway.startsWith('https://'))
      invalid('"gateway" must be an https:// URL');
    if (proxy && !isProxyUrl(proxy)) invalid(`"proxy" ${PROXY_URL_RULE}`);
    if (!text('seed')) {
      const seed = this.#seed ?? randomBytes(32).toString('base64url');
      await this.#store({ seed }, metadata.resourceVersion).catch((error: unknown) => {
        if (!isApiError(error, 409)) throw error;
      });
      return this.read();
    }
    this.#seed = text('seed');
    this.#invitation = hexDigest(token, ca);
    const trusted = (text('announced-for') === this.#invitation && text('announced-ca')) || ca;
    return { cluster, gateway, ca: trusted, token, proxy, key: keyFrom(this.#seed, token) };
  }

  trust(ca: string): Promise<unknown> {
    return this.#store({ 'announced-ca': ca, 'announced-for': this.#invitation });
  }

  #store(values: Record<string, string>, resourceVersion?: string): Promise<unknown> {
    const body = { metadata: { resourceVersion }, stringData: values };
    return this.client.request({ method: 'PATCH', patchType: 'merge', type: SECRET, ...this.own, body });
  }
}

function keyFrom(seed: string, token: string): KeyObject {
  const key = Buffer.concat([ED25519_PREFIX, createHmac('sha256', seed).update(token).digest()]);
  return createPrivateKey({ key, format: 'der', type: 'pkcs8' });
}
