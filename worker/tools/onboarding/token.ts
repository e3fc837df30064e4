import { randomBytes } from 'node:crypto';
import { getObject, listAll } from '../../../infra/kube/reads.ts';
import type { KubeClient, Stored } from '../../../infra/kube/types.ts';
import { Secret, ServiceAccount } from '../../sdk/builtin.ts';
import { ACCOUNT_LABEL, type AccountRef, type Report, type Terms } from './account.ts';
import { deleteObject, eventually, FIELD_MANAGER } from './objects.ts';

/** How long the member's token controller has to fill a Secret. */
const FILL_LIMIT_MS = 15_000;

export interface Token {
  value: string;
  /** In epoch milliseconds. */
  expiresAt: number | undefined;
}

/** A Secret in the member that a token is bound to. A token cannot be revoked by itself, but ends with its Secret. */
export function tokenAnchor({ namespace, name }: AccountRef, lifetime: Terms['tokenLifetime']): Secret {
  const metadata = {
    namespace,
    name: `${name}-${randomBytes(4).toString('hex')}`,
    labels: { [ACCOUNT_LABEL]: name },
  };
  if (lifetime !== 'never') return Secret.of({ metadata });
  const annotations = { 'kubernetes.io/service-account.name': name };
  return Secret.of({ metadata: { ...metadata, annotations }, type: 'kubernetes.io/service-account-token' });
}

/** Creates the anchor, and a token that is bound to it. */
export async function issueToken(
  client: KubeClient,
  account: AccountRef,
  anchor: Secret,
  lifetime: Terms['tokenLifetime'],
): Promise<Token> {
  const { metadata } = await client.request<Stored<Secret>>({
    method: 'POST',
    type: Secret,
    namespace: account.namespace,
    query: { fieldManager: FIELD_MANAGER },
    body: anchor,
  });
  if (lifetime === 'never') return { value: await filledToken(client, anchor), expiresAt: undefined };

  const expirationSeconds = Math.round(lifetime / 1000);
  const boundObjectRef = { apiVersion: 'v1', kind: 'Secret', name: metadata.name, uid: metadata.uid };
  const { spec, status } = await client.request<{
    spec: { expirationSeconds: number };
    status: { token: string; expirationTimestamp: string };
  }>({
    method: 'POST',
    type: ServiceAccount,
    ...account,
    subresource: 'token',
    body: { spec: { expirationSeconds, boundObjectRef } },
  });
  if (spec.expirationSeconds < expirationSeconds) {
    const most =
      spec.expirationSeconds % 3600 === 0
        ? `${spec.expirationSeconds / 3600}h`
        : `${spec.expirationSeconds}s`;
    throw new Error(
      `This cluster gives tokens for at most ${most}. Use a --profile, or --token-lifetime never, ` +
        `or give --token-lifetime ${most} and run this again before each token expires`,
    );
  }
  return { value: status.token, expiresAt: Date.parse(status.expirationTimestamp) };
}

export async function listAnchors(client: KubeClient, { namespace, name }: AccountRef): Promise<string[]> {
  const labelSelector = `${ACCOUNT_LABEL}=${name}`;
  const secrets = await listAll(client, { type: Secret, namespace, labelSelector, metadataOnly: true });
  return secrets.map(({ metadata }) => metadata.name);
}

export async function revokeToken(
  client: KubeClient,
  { namespace }: AccountRef,
  name: string,
  report: Report,
): Promise<void> {
  if (await deleteObject(client, Secret, { namespace, name })) {
    report(`deleted Secret ${namespace}/${name}, which revokes its token`);
  }
}

function filledToken(client: KubeClient, anchor: Secret): Promise<string> {
  return eventually(FILL_LIMIT_MS, async () => {
    const token = (await getObject(client, Secret, anchor.metadata))?.data?.token;
    if (token) return Buffer.from(token, 'base64').toString();
    throw new Error('This cluster does not fill token Secrets. Give --token-lifetime a duration');
  });
}
