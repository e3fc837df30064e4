import type { ClusterConfig } from '../../../infra/kube/config.ts';
import { readPem } from '../../../infra/kube/credential-files.ts';
import { tokenExpiry } from '../../../infra/kube/token-expiry.ts';
import { certificatesIn, expiryOf } from '../../gateway/certificates/pem.ts';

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
