// The Secret in the member that an agent's replicas share. The manifest fills in where to dial and the join token. The
// agents add their key, and the CAs that a gateway has announced since.
//
// The key is stored before it is first shown to a gateway, and only one replica's write of it can succeed. So replicas
// that start together join as one, and an agent that never heard the answer to its join is admitted by its key.

import { createPrivateKey, generateKeyPairSync, type KeyObject } from 'node:crypto';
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
  #key: string | undefined;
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
    if (!text('key')) {
      await this.#store({ key: this.#key ?? newKey() }, metadata.resourceVersion).catch((error: unknown) => {
        if (!isApiError(error, 409)) throw error;
      });
      return this.read();
    }
    this.#key = text('key');
    this.#invitation = hexDigest(token, ca);
    const trusted = (text('announced-for') === this.#invitation && text('announced-ca')) || ca;
    return { cluster, gateway, ca: trusted, token, proxy, key: createPrivateKey(this.#key) };
  }

  trust(ca: string): Promise<unknown> {
    return this.#store({ 'announced-ca': ca, 'announced-for': this.#invitation });
  }

  #store(values: Record<string, string>, resourceVersion?: string): Promise<unknown> {
    const body = { metadata: { resourceVersion }, stringData: values };
    return this.client.request({ method: 'PATCH', patchType: 'merge', type: SECRET, ...this.own, body });
  }
}

function newKey(): string {
  return generateKeyPairSync('ed25519').privateKey.export({ type: 'pkcs8', format: 'pem' }).toString();
}
