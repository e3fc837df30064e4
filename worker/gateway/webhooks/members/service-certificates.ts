// Certificates for the agents' Services, whose names differ in each member. The members' certificate signs them, so they
// are trusted wherever it is, and each gateway makes its own, in memory.

import { createSecureContext, type SecureContext } from 'node:tls';
import { LRUCache } from 'lru-cache';
import { issueCertificate, type KeyPair } from '../../../sdk/certificates.ts';

const SERVICE_HOST = /^[a-z\d-]{1,63}\.[a-z\d-]{1,63}\.svc$/;
const MOST_HOSTS = 4096;

export class ServiceCertificates {
  private readonly hosts = new LRUCache<string, { signer?: string; context?: Promise<SecureContext> }>({
    max: MOST_HOSTS,
  });

  /** Only a name that an admitted agent has given gets a certificate, so a stranger cannot have any issued. */
  expect(host: unknown): void {
    if (typeof host === 'string' && SERVICE_HOST.test(host) && !this.hosts.get(host))
      this.hosts.set(host, {});
  }

  contextFor(host: string, signer: KeyPair): Promise<SecureContext> | undefined {
    const known = this.hosts.get(host);
    if (known && known.signer !== signer.cert) {
      known.signer = signer.cert;
      known.context = issueCertificate({
        commonName: 'Longshore agent',
        hosts: [host],
        issuer: signer,
        validity: Infinity,
      }).then(({ cert, key }) => createSecureContext({ cert: cert + signer.cert, key }));
    }
    return known?.context;
  }
}
