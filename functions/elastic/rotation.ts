// Decides what the Secrets that Pods mount hold: their leaves, and the CAs that they trust.
//
// Kubelets refresh a volume late, each at its own time, and Elasticsearch notices each file on its own. So a renewal
// keeps every key, and any mix of old and new files works. A CA with another key takes three steps, `SPREAD` apart:
// it joins the old one in `ca.crt`, it signs the leaves, and the old one leaves.
import { X509Certificate } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { bundleOf, certificatesIn, expiryOf, hostsOf, issueCertificate, pairProblem } from 'longshore';
import type { KeyPair, Secret, Stored } from 'longshore';
import { type DesiredSecret, type Texts, textsOf } from './secrets.ts';

const DAY = 86_400_000;
export const VALIDITY = 365 * DAY;
export const RENEW_BEFORE = DAY;
/** Long enough for every kubelet, and for Kibana to restart with a new CA. */
const SPREAD = 600_000;
/** When a Secret last changed while it trusted a former CA. */
const CHANGED_AT = 'longshore.dev/trust-changed-at';

export interface Leaf {
  /** Comes before `tls.crt` and `tls.key` in the Secret's keys. */
  prefix: string;
  commonName: string;
  hosts: string[];
}

export interface MountedSecret extends Pick<DesiredSecret, 'name' | 'labels'> {
  current: Stored<Secret> | undefined;
  leaves: Leaf[];
}

/** A CA that signs the leaves, or a user's pair that is served as it is, and what verifies either. */
export type Authority = { trusted: string[] } & ({ ca: KeyPair } | { pair: KeyPair });

export interface Rotation {
  secrets: (MountedSecret & DesiredSecret)[];
  /** What every Secret's `ca.crt` holds. */
  bundle: string;
  /** When there is next something to do or to report, in milliseconds since 1970. */
  dueAt: number;
}

export function pairIn(data: Texts, prefix = ''): KeyPair {
  return { cert: data[`${prefix}tls.crt`] ?? '', key: data[`${prefix}tls.key`] ?? '' };
}

export async function rotate(mounted: MountedSecret[], authority: Authority): Promise<Rotation> {
  const { trusted } = authority;
  const now = Date.now();
  const changedAt = ({ current }: MountedSecret): number =>
    Date.parse(current?.metadata.annotations?.[CHANGED_AT] ?? '') || 0;
  const bundles = mounted.flatMap(({ current }) =>
    current ? [certificatesIn(textsOf(current)['ca.crt'] ?? '')] : [],
  );
  const former = bundleOf(bundles.flat()).filter((ca) => !hasKeyOf(trusted, ca));
  const isSpread =
    mounted.every((secret) => now >= changedAt(secret) + SPREAD) &&
    bundles.every((bundle) => trusted.every((ca) => hasKeyOf(bundle, ca)));

  const expiries = bundleOf(trusted).map(expiryOf);
  let isSettled = isSpread;
  const files: Texts[] = [];
  for (const { current, leaves } of mounted) {
    const [stored, data]: [Texts, Texts] = [textsOf(current), {}];
    for (const leaf of leaves) {
      const old = pairIn(stored, leaf.prefix);
      const mustWait = !isSpread && !pairProblem(old, { trusted: former });
      const pair =
        'pair' in authority ? authority.pair : mustWait ? old : await signed(leaf, old, authority.ca);
      Object.assign(data, { [`${leaf.prefix}tls.crt`]: pair.cert, [`${leaf.prefix}tls.key`]: pair.key });
      expiries.push(expiryOf(pair.cert));
      isSettled &&= pair.cert === old.cert;
    }
    files.push(data);
  }

  const isChanging = former.length > 0 && !isSettled;
  const bundle = [...trusted, ...(isChanging ? former : [])].join('');
  let lastChange = 0;
  const secrets = mounted.map((secret, index) => {
    const data = { ...files[index], 'ca.crt': bundle };
    const at = isDeepStrictEqual(data, textsOf(secret.current)) ? changedAt(secret) : now;
    lastChange = Math.max(lastChange, at);
    return {
      ...secret,
      data,
      ...(isChanging && { annotations: { [CHANGED_AT]: new Date(at).toISOString() } }),
    };
  });
  // What is not renewed a day early is a user's, whose expiry is to be reported.
  const times = expiries.map((at) => (at - RENEW_BEFORE > now ? at - RENEW_BEFORE : at));
  return { secrets, bundle, dueAt: Math.min(...times, isChanging ? lastChange + SPREAD : Infinity) };
}

/** Whether the bundle has this CA, from before or after a renewal. */
function hasKeyOf(bundle: string[], ca: string): boolean {
  const { subject, publicKey } = new X509Certificate(ca);
  return bundle
    .map((pem) => new X509Certificate(pem))
    .some((other) => other.subject === subject && other.publicKey.equals(publicKey));
}

/** The old pair while it is right, and otherwise a new certificate, followed by the CA's. */
async function signed({ commonName, hosts }: Leaf, old: KeyPair, ca: KeyPair): Promise<KeyPair> {
  const isRight =
    !pairProblem(old, { hosts, trusted: [ca.cert] }) &&
    hostsOf(old.cert).length === hosts.length &&
    old.cert.endsWith(ca.cert) &&
    expiryOf(old.cert) >= Math.min(Date.now() + RENEW_BEFORE, expiryOf(ca.cert));
  if (isRight) return old;
  // A pair without the first name was a user's, whose key is not ours to keep.
  const key = pairProblem(old, { hosts: hosts.slice(0, 1) }) ? undefined : old.key;
  const uses = ['server', 'client'] as const;
  const pair = await issueCertificate({ commonName, hosts, uses, key, issuer: ca, validity: VALIDITY });
  return { ...pair, cert: pair.cert + ca.cert };
}
