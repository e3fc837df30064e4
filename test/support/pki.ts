// A root CA, an intermediate, and a server's certificate from the intermediate, as a company's PKI issues them.
import 'reflect-metadata';
import { KeyObject, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };

async function issue(
  name: string,
  extensions: x509.Extension[],
  issuer?: { name: string; keys: webcrypto.CryptoKeyPair },
) {
  const keys = await webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);
  const certificate = await x509.X509CertificateGenerator.create({
    subject: `CN=${name}`,
    issuer: `CN=${issuer?.name ?? name}`,
    notBefore: new Date(Date.now() - 60_000),
    publicKey: keys.publicKey,
    signingKey: (issuer?.keys ?? keys).privateKey,
    signingAlgorithm: ALGORITHM,
    extensions,
  });
  return { name, keys, pem: `${certificate.toString('pem')}\n` };
}

/** `server` has the chain without its root, as a server sends it. */
export async function createPki(name: string, hosts: string[]) {
  const isCa = [new x509.BasicConstraintsExtension(true, undefined, true)];
  const root = await issue(`${name} root`, isCa);
  const intermediate = await issue(`${name} intermediate`, isCa, root);
  const names = hosts.map((value) => ({ type: isIP(value) ? ('ip' as const) : ('dns' as const), value }));
  const leaf = await issue(name, [new x509.SubjectAlternativeNameExtension(names)], intermediate);
  const key = KeyObject.from(leaf.keys.privateKey).export({ type: 'pkcs8', format: 'pem' }).toString();
  return {
    root: root.pem,
    intermediate: intermediate.pem,
    leaf: leaf.pem,
    server: { cert: leaf.pem + intermediate.pem, key },
  };
}
