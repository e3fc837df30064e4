// Builds and signs certificates for certificates.ts, which loads this on first use because the x509 library is large.
import 'reflect-metadata';
import { createPrivateKey, createPublicKey, type KeyObject, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';

const CURVES: Record<string, string> = { prime256v1: 'P-256', secp384r1: 'P-384', secp521r1: 'P-521' };
const USAGES = { server: x509.ExtendedKeyUsage.serverAuth, client: x509.ExtendedKeyUsage.clientAuth };

interface Period {
  notBefore: Date;
  notAfter: Date;
}

interface Subject {
  commonName: string;
  key: string;
  hosts: readonly string[];
  uses: readonly ('server' | 'client' | 'ca')[];
  pathLength: number;
}

/** A certificate in PEM. Without an issuer it signs itself. */
export async function sign(
  { commonName, key, hosts, uses, pathLength }: Subject,
  period: Period,
  issuer?: { cert: string; key: string },
): Promise<string> {
  const publicKey = createPublicKey(key);
  const spki = new x509.PublicKey(publicKey.export({ type: 'spki', format: 'der' }));
  const subject = new x509.Name([{ CN: [{ utf8String: commonName }] }]);
  const parent = issuer && new x509.X509Certificate(issuer.cert);
  const parentId = parent?.getExtension(x509.SubjectKeyIdentifierExtension)?.keyId;
  const isCa = uses.includes('ca');
  const purposes = uses.flatMap((use) => (use === 'ca' ? [] : USAGES[use]));
  const names = hosts.map((value) => ({ type: isIP(value) ? ('ip' as const) : ('dns' as const), value }));
  const { digitalSignature, keyCertSign, keyEncipherment } = x509.KeyUsageFlags;
  const forTls = digitalSignature | (publicKey.asymmetricKeyType === 'rsa' ? keyEncipherment : 0);
  const certificate = await x509.X509CertificateGenerator.create({
    ...period,
    subject,
    // Go compares names byte for byte, so the issuer's keeps its encoding.
    issuer: parent?.subjectName ?? subject,
    publicKey: spki,
    signingKey: await signingKeyOf(createPrivateKey(issuer?.key ?? key)),
    extensions: [
      new x509.BasicConstraintsExtension(isCa, isCa ? pathLength : undefined, true),
      new x509.KeyUsagesExtension((isCa ? keyCertSign : 0) | (purposes.length > 0 ? forTls : 0), true),
      await x509.SubjectKeyIdentifierExtension.create(spki),
      ...(parentId ? [new x509.AuthorityKeyIdentifierExtension(parentId)] : []),
      ...(purposes.length > 0 ? [new x509.ExtendedKeyUsageExtension(purposes)] : []),
      ...(names.length > 0 ? [new x509.SubjectAlternativeNameExtension(names)] : []),
    ],
  });
  return certificate.toString('pem');
}

/** The same self-signed certificate for another period. */
export async function signAgain(cert: string, key: string, period: Period): Promise<string> {
  const { subjectName, publicKey, extensions } = new x509.X509Certificate(cert);
  const certificate = await x509.X509CertificateGenerator.create({
    ...period,
    subject: subjectName,
    issuer: subjectName,
    publicKey,
    signingKey: await signingKeyOf(createPrivateKey(key)),
    // This one may name the serial number, which changes.
    extensions: extensions.filter((each) => !(each instanceof x509.AuthorityKeyIdentifierExtension)),
  });
  return certificate.toString('pem');
}

function signingKeyOf(key: KeyObject): Promise<webcrypto.CryptoKey> {
  const namedCurve = CURVES[key.asymmetricKeyDetails?.namedCurve ?? ''];
  if (!namedCurve && key.asymmetricKeyType !== 'rsa')
    throw new TypeError('Only an RSA key, or an ECDSA key on P-256, P-384 or P-521, can sign a certificate');
  const algorithm = namedCurve
    ? { name: 'ECDSA', namedCurve }
    : { name: 'RSASSA-PKCS1-v1_5', hash: 'SHA-256' };
  const der = key.export({ type: 'pkcs8', format: 'der' });
  return webcrypto.subtle.importKey('pkcs8', der, algorithm, false, ['sign']);
}
