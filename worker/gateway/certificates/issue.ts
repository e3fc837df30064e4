// Issues a self-signed CA and a serving certificate. The x509 library is large, so import this module lazily.

import 'reflect-metadata';
import { createPrivateKey, KeyObject, randomBytes, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';
import { BACKDATE_MS, certificatesIn, type KeyPair } from './pem.ts';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };

/**
 * A new CA, and a certificate from it for `hosts`. The CA's key is dropped, so it can sign nothing else. With `signs`,
 * the certificate can, through `issueUnder`.
 */
export async function issue(
  hosts: string[],
  validity: number,
  signs = false,
): Promise<KeyPair & { ca: string }> {
  const [caKeys, keys] = await Promise.all([newKeys(), newKeys()]);
  const shared = {
    notBefore: new Date(Date.now() - BACKDATE_MS),
    notAfter: new Date(Date.now() + validity),
    signingAlgorithm: ALGORITHM,
  };
  const ca = await x509.X509CertificateGenerator.createSelfSigned({
    ...shared,
    name: `CN=Longshore webhook CA ${randomBytes(8).toString('hex')}`,
    keys: caKeys,
    extensions: [
      new x509.BasicConstraintsExtension(true, Number(signs), true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
    ],
  });
  const leaf = await x509.X509CertificateGenerator.create({
    ...shared,
    subject: 'CN=Longshore webhooks',
    issuer: ca.subject,
    publicKey: keys.publicKey,
    signingKey: caKeys.privateKey,
    extensions: servingExtensions(hosts, signs),
  });
  return { ca: canonical(ca), cert: canonical(leaf), key: privateKeyOf(keys) };
}

/** A certificate for another host, followed by its signer's. It lasts as long as that does. */
export async function issueUnder(signer: KeyPair, host: string): Promise<KeyPair> {
  const { subject: issuer, notBefore, notAfter } = new x509.X509Certificate(signer.cert);
  const der = createPrivateKey(signer.key).export({ type: 'pkcs8', format: 'der' });
  const keys = await newKeys();
  const leaf = await x509.X509CertificateGenerator.create({
    subject: 'CN=Longshore agent',
    issuer,
    notBefore,
    notAfter,
    signingAlgorithm: ALGORITHM,
    publicKey: keys.publicKey,
    signingKey: await webcrypto.subtle.importKey('pkcs8', der, ALGORITHM, false, ['sign']),
    extensions: servingExtensions([host], false),
  });
  return { cert: canonical(leaf) + signer.cert, key: privateKeyOf(keys) };
}

function servingExtensions(hosts: string[], signs: boolean): x509.Extension[] {
  const { digitalSignature, keyCertSign } = x509.KeyUsageFlags;
  return [
    new x509.BasicConstraintsExtension(signs, signs ? 0 : undefined, true),
    new x509.KeyUsagesExtension(digitalSignature | (signs ? keyCertSign : 0), true),
    new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
    new x509.SubjectAlternativeNameExtension(
      hosts.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value })),
    ),
  ];
}

function newKeys(): Promise<webcrypto.CryptoKeyPair> {
  return webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);
}

function canonical(certificate: x509.X509Certificate): string {
  return certificatesIn(certificate.toString('pem')).join('');
}

function privateKeyOf({ privateKey }: webcrypto.CryptoKeyPair): string {
  return KeyObject.from(privateKey).export({ type: 'pkcs8', format: 'pem' }).toString();
}
