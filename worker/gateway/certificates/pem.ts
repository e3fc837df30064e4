// Reads and checks PEM certificates as an API server would, with nothing but `node:crypto`.

import { createPrivateKey, X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import { messageOf } from '../../../infra/telemetry/message.ts';

/** Our certificates are valid from this long before their issue, for an API server whose clock is behind. */
export const BACKDATE_MS = 600_000;

/** A serving certificate, followed by any intermediates, and its key. Both are PEM. */
export interface KeyPair {
  cert: string;
  key: string;
}

/** The readable certificates in a text, each in one canonical form, so that they can be compared. */
export function certificatesIn(text: string): string[] {
  const blocks = text.match(/-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----/g) ?? [];
  return blocks.flatMap((block) => {
    try {
      return [new X509Certificate(block).toString()];
    } catch {
      return [];
    }
  });
}

export function expiryOf(cert: string): number {
  return Date.parse(new X509Certificate(cert).validTo);
}

/** The distinct certificates that have not expired, in an order on which all replicas agree. */
export function bundleOf(certificates: readonly string[]): string[] {
  return [...new Set(certificates)].filter((cert) => expiryOf(cert) > Date.now()).sort();
}

/** The CAs in `bundle` that make a client trust the chain in `cert`. */
export function anchorsOf(cert: string, bundle: readonly string[]): string[] {
  const chain = certificatesIn(cert).map((pem) => new X509Certificate(pem));
  const broken = chain.findIndex((link, index) => index > 0 && !issued(link, chain[index - 1]!));
  const links = broken < 0 ? chain : chain.slice(0, broken);
  return bundle.filter((pem) => {
    const anchor = new X509Certificate(pem);
    return links.some((link) => link.raw.equals(anchor.raw) || issued(anchor, link));
  });
}

/** Why an API server that dials `host` would refuse the pair. Trust is checked only if a `bundle` is given. */
export function pairProblem(
  { cert, key }: KeyPair,
  host: string,
  bundle?: readonly string[],
): string | undefined {
  const [first] = certificatesIn(cert);
  if (!first) return 'tls.crt holds no certificate';
  const leaf = new X509Certificate(first);
  try {
    if (!leaf.checkPrivateKey(createPrivateKey(key))) return 'tls.key is not the key of tls.crt';
  } catch (error) {
    return `tls.key holds no unencrypted private key (${messageOf(error)})`;
  }
  if (Date.parse(leaf.validFrom) > Date.now()) return `tls.crt is not valid before ${leaf.validFrom}`;
  if (Date.parse(leaf.validTo) <= Date.now()) return `tls.crt expired on ${leaf.validTo}`;
  if (
    !(isIP(host) ? leaf.checkIP(host) : leaf.checkHost(host, { subject: 'never', partialWildcards: false }))
  ) {
    return `tls.crt is not valid for ${host}`;
  }
  if (bundle && bundleOf(anchorsOf(cert, bundle)).length === 0)
    return 'no valid certificate in ca.crt signs tls.crt';
  return undefined;
}

function issued(issuer: X509Certificate, subject: X509Certificate): boolean {
  return issuer.ca && subject.checkIssued(issuer) && subject.verify(issuer.publicKey);
}
