// Inspects credentials for `cluster add` and `doctor`: which permissions they lack, and when they expire.
import { createClient } from '../../../infra/kube/client.ts';
import type { ClusterConfig } from '../../../infra/kube/config.ts';
import { readPem, tokenExpiry } from '../../../infra/kube/stored-credential.ts';
import type { KubeClient } from '../../../infra/kube/types.ts';
import { certificatesIn, expiryOf } from '../../sdk/certificates.ts';

export { describePermissions, missingPermissions, rulesOf } from '../../manifests/missing-permissions.ts';

const DAY_MS = 86_400_000;

export interface Expiry {
  what: string;
  /** In epoch milliseconds. */
  at: number;
}

/** What expires among a config's credentials. A token that a plugin or the kubelet renews is left out. */
export async function expiriesOf({ login, ca, clientCertificate }: ClusterConfig): Promise<Expiry[]> {
  const [leaf] = clientCertificate
    ? certificatesIn(await readPem(clientCertificate.cert, 'client certificate'))
    : [];
  const authorities = ca ? certificatesIn(await readPem(ca, 'certificate authority')) : [];
  const times = {
    token: login.type === 'token' ? tokenExpiry(login.token) : undefined,
    'client certificate': leaf && expiryOf(leaf),
    // A bundle holds the old CA beside its successor during a rotation.
    'CA certificate': authorities.length > 0 ? Math.max(...authorities.map(expiryOf)) : undefined,
  };
  return Object.entries(times).flatMap(([what, at]) => (typeof at === 'number' ? { what, at } : []));
}

/** Such as `expires on 2027-03-01T12:00:00Z, in 65 days`. */
export function describeExpiry(at: number): string {
  const time = new Date(at).toISOString().replace(/\.\d+/, '');
  const left = at - Date.now();
  if (left <= 0) return `expired on ${time}`;
  const [unit, length] =
    left >= 2 * DAY_MS ? ['days', DAY_MS] : left >= 7_200_000 ? ['hours', 3_600_000] : ['minutes', 60_000];
  return `expires on ${time}, in ${Math.round(left / length)} ${unit}`;
}

/** Connects with these credentials for as long as `use` takes. */
export async function withClient<T>(
  config: ClusterConfig,
  use: (client: KubeClient) => Promise<T>,
): Promise<T> {
  const client = await createClient(config);
  try {
    return await use(client);
  } finally {
    await client.close();
  }
}
