// Issues, reads and checks PEM certificates. Only issuing needs more than `node:crypto`, and loads it on first use.
import { createPrivateKey, generateKeyPairSync, X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import { isMapping } from '../../infra/primitives/json.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { checkValues, isListOf, isNonEmptyListOf, mustBe, type OptionCheck } from './unknown-option.ts';

/** A certificate is valid from this long before its issue, for a peer whose clock is behind. */
export const BACKDATE_MS = 600_000;
/** X.509 has four digits for the year. */
const LATEST_EXPIRY = Date.UTC(10_000, 0) - 1;
const DNS_NAME = /^(\*\.)?[\w-]+(\.[\w-]+)*\.?$/;

/** A certificate, followed by any of its chain, and its private key. Both are PEM. */
export interface KeyPair {
  cert: string;
  key: string;
}

/** What `issueCertificate` is to make. */
export interface CertificateOptions {
  commonName: string;
  /** Milliseconds from now. A certificate never outlasts its issuer. */
  validity: number;
  /** DNS names, which may start with `*.`, and IP addresses. */
  hosts?: readonly string[];
  /** Default: `['server']`. */
  uses?: readonly ('server' | 'client' | 'ca')[];
  /** How many CAs may come between this CA and a leaf. Default: 0. */
  pathLength?: number;
  /** A CA with an RSA or ECDSA key. Default: the certificate signs itself. */
  issuer?: KeyPair;
  /** A private key to keep. Default: a new one, ECDSA on P-256. */
  key?: string;
}

const isText = (value: unknown): boolean => typeof value === 'string';

/** The library would sign a wrong value, and the certificate would fail only in a peer's handshake. */
const CHECKS = {
  commonName: mustBe('text that is not empty', (name) => isText(name) && name !== ''),
  validity: mustBe('a number of milliseconds', (ms) => typeof ms === 'number'),
  hosts: mustBe('a list of DNS names and IP addresses', isListOf(isText)),
  uses: mustBe(
    'a list of server, client or ca',
    isNonEmptyListOf((use) => use === 'server' || use === 'client' || use === 'ca'),
  ),
  pathLength: mustBe('a whole number from 0', (count) => Number.isInteger(count) && (count as number) >= 0),
  issuer: mustBe('{ cert, key }', (pair) => isMapping(pair) && isText(pair.cert) && isText(pair.key)),
  key: mustBe('a private key as PEM', isText),
} satisfies Record<keyof CertificateOptions, OptionCheck>;

/** Makes a CA or a leaf. The result's `cert` is that one certificate, without its chain. */
export async function issueCertificate(options: CertificateOptions): Promise<KeyPair> {
  checkValues('issueCertificate', options, CHECKS, ['commonName', 'validity']);
  const { commonName, validity, hosts = [], uses = ['server'], pathLength = 0, key = newKey() } = options;
  const issuer = options.issuer && checkedCa(options.issuer);
  const period = periodOf(Math.min(Date.now() + validity, issuer ? expiryOf(issuer.cert) : Infinity));
  const { sign } = await import('./certificate-signing.ts');
  const named = hosts.filter((host) => isIP(host) || DNS_NAME.test(host));
  const leaf = new X509Certificate(
    await sign({ commonName, key, hosts: named, uses, pathLength }, period, issuer),
  );
  // A caller that found a name missing would issue again, for ever.
  const wrong = hosts.find((host) => !named.includes(host) || !isValidFor(leaf, host));
  if (wrong !== undefined)
    throw new TypeError(`A certificate cannot name "${wrong}": give a DNS name in ASCII, or an IP address`);
  return { cert: leaf.toString(), key };
}

/**
 * A root CA for another `validity` milliseconds, even if it has expired. It keeps its name, key and key identifier, so
 * either certificate verifies what the other has signed.
 */
export async function renewCa(ca: KeyPair, validity: number): Promise<KeyPair> {
  const { cert, key } = checkedCa(ca);
  const { signAgain } = await import('./certificate-signing.ts');
  return { cert: certificatesIn(await signAgain(cert, key, periodOf(Date.now() + validity))).join(''), key };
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

/** When the first certificate in the text expires, in milliseconds since 1970. */
export function expiryOf(cert: string): number {
  return Date.parse(new X509Certificate(cert).validTo);
}

/** The DNS names and IP addresses of the first certificate in the text, if it has one. */
export function hostsOf(cert: string): string[] {
  const [first] = certificatesIn(cert);
  const names = (first && new X509Certificate(first).subjectAltName) ?? '';
  return [...names.matchAll(/(?:^|, )(?:DNS|IP Address):([\w*.:-]+)/g)].map(([, host = '']) => host);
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

/** Why a client that dials any of `hosts` would refuse the pair now. Trust is checked only if `trusted` is given. */
export function pairProblem(
  pair: KeyPair,
  { hosts = [], trusted }: { hosts?: readonly string[]; trusted?: readonly string[] } = {},
): string | undefined {
  const leaf = leafOf(pair);
  if (typeof leaf === 'string') return leaf;
  if (Date.parse(leaf.validFrom) > Date.now()) return `tls.crt is not valid before ${leaf.validFrom}`;
  if (Date.parse(leaf.validTo) <= Date.now()) return `tls.crt expired on ${leaf.validTo}`;
  const missing = hosts.find((host) => !isValidFor(leaf, host));
  if (missing !== undefined) return `tls.crt is not valid for ${missing}`;
  const anchors = trusted && anchorsOf(pair.cert, trusted);
  if (!anchors || bundleOf(anchors).length > 0) return undefined;
  const [expired] = anchors;
  return expired
    ? `the CA in ca.crt expired on ${new X509Certificate(expired).validTo}`
    : 'no valid certificate in ca.crt signs tls.crt';
}

/** Whether the pair is a CA with its key, expired or not. */
export function isCa(pair: KeyPair): boolean {
  const leaf = leafOf(pair);
  return typeof leaf !== 'string' && leaf.ca;
}

/** The pair's first certificate, or why the two are no pair. */
function leafOf({ cert, key }: KeyPair): X509Certificate | string {
  const [first] = certificatesIn(cert);
  if (!first) return 'tls.crt holds no certificate';
  const leaf = new X509Certificate(first);
  try {
    return leaf.checkPrivateKey(createPrivateKey(key)) ? leaf : 'tls.key is not the key of tls.crt';
  } catch (error) {
    return `tls.key holds no unencrypted private key (${messageOf(error)})`;
  }
}

function checkedCa(pair: KeyPair): KeyPair {
  const leaf = leafOf(pair);
  if (typeof leaf === 'string') throw new TypeError(`The CA cannot sign: ${leaf}`);
  if (!leaf.ca) throw new TypeError('The CA cannot sign: its certificate is not that of a CA');
  return { cert: leaf.toString(), key: pair.key };
}

function periodOf(expiry: number): { notBefore: Date; notAfter: Date } {
  if (!Number.isFinite(expiry) || expiry > LATEST_EXPIRY)
    throw new TypeError(
      "A certificate's validity must be a number of milliseconds, and end before the year 10000",
    );
  return { notBefore: new Date(Date.now() - BACKDATE_MS), notAfter: new Date(expiry) };
}

function newKey(): string {
  return generateKeyPairSync('ec', {
    namedCurve: 'P-256',
    publicKeyEncoding: { type: 'spki', format: 'pem' },
    privateKeyEncoding: { type: 'pkcs8', format: 'pem' },
  }).privateKey;
}

function isValidFor(leaf: X509Certificate, host: string): boolean {
  return !!(isIP(host)
    ? leaf.checkIP(host)
    : leaf.checkHost(host, { subject: 'never', partialWildcards: false }));
}

function issued(issuer: X509Certificate, subject: X509Certificate): boolean {
  return issuer.ca && subject.checkIssued(issuer) && subject.verify(issuer.publicKey);
}
