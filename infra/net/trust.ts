// Whom a TLS client trusts, by Go's rules, so that a certificate that kubectl accepts is accepted here. Any listed
// certificate ends a chain, an intermediate too. Without a list, the system's store counts, and Node's own beside it.
// Names are checked by Node, which unlike Go takes the Common Name of a certificate that lists no DNS name.

import { readdirSync, readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import tls, { createSecureContext, type SecureContext } from 'node:tls';

/** PEM text: whom to trust, and the client's own certificate and key. */
export interface TlsIdentity {
  ca?: string | undefined;
  cert?: string | undefined;
  key?: string | undefined;
}

/** Where the distributions keep their bundle. The first that exists is read. */
const SYSTEM_FILES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
  '/etc/pki/tls/cacert.pem',
  '/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem',
  '/etc/ssl/cert.pem',
];
const SYSTEM_DIRECTORIES = ['/etc/ssl/certs', '/etc/pki/tls/certs'];

let systemCertificates: string[] | undefined;
let systemContext: SecureContext | undefined;

/** The system's store is read once, and only by a process that needs it. */
export function secureContextOf({ ca, cert, key }: TlsIdentity, trustsSystem = !ca): SecureContext {
  const options = { cert, key, allowPartialTrustChain: true };
  // OpenSSL would stop at a broken entry, and Go passes over it.
  const listed = ca ? ca.split(/(?=-----BEGIN )/) : [];
  if (!trustsSystem) return createSecureContext({ ...options, ca: listed });
  const isShared = !ca && !cert;
  if (isShared && systemContext) return systemContext;
  // The option `ca` would replace Node's roots, and each context would then parse and hold copies of them all.
  const secureContext = createSecureContext(options);
  const store = secureContext.context as { addCACert(pem: string): void };
  systemCertificates ??= readSystemCertificates();
  for (const pem of [...systemCertificates, ...listed]) store.addCACert(pem);
  if (isShared) systemContext = secureContext;
  return secureContext;
}

/** Those that are not among Node's own roots. As in Go, what cannot be read is passed over. */
function readSystemCertificates(): string[] {
  const { SSL_CERT_FILE, SSL_CERT_DIR, NODE_EXTRA_CA_CERTS } = process.env;
  const read = (file: string): string[] => orNone(() => [readFileSync(file, 'latin1')]);
  const filesIn = (directory: string): string[] =>
    orNone(() => readdirSync(directory).map((name) => join(directory, name)));
  // The keychain of macOS and the store of Windows are no files. Node reads them from 22.15 on.
  const { getCACertificates } = tls as { getCACertificates?: (type: 'system') => string[] };
  const texts = [
    ...(SSL_CERT_FILE ? [SSL_CERT_FILE] : SYSTEM_FILES).flatMap(read).slice(0, 1),
    ...(SSL_CERT_DIR ? SSL_CERT_DIR.split(delimiter) : SYSTEM_DIRECTORIES).flatMap(filesIn).flatMap(read),
    // Some versions of Node leave these out of a context that has a store of its own.
    ...(NODE_EXTRA_CA_CERTS ? read(NODE_EXTRA_CA_CERTS) : []),
    ...(process.platform === 'linux' ? [] : (getCACertificates?.('system') ?? [])),
  ];
  const compact = (pem: string): string => pem.replace(/\s/g, '');
  const known = new Set(tls.rootCertificates.map(compact));
  return texts
    .flatMap((text) => text.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [])
    .filter((pem) => known.size < known.add(compact(pem)).size);
}

function orNone(read: () => string[]): string[] {
  try {
    return read();
  } catch {
    return [];
  }
}
