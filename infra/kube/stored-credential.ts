// The credential that a config gives without a login: its certificates and its token, inline or in files.

import { X509Certificate } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { createSecureContext } from 'node:tls';
import { describeCause } from '../net/errors.ts';
import type { TlsIdentity } from '../net/trust.ts';
import { parseJson } from '../primitives/json.ts';
import type { ClusterConfig, Pem } from './config.ts';
import { KubeconfigError } from './errors.ts';

/** When a token that is a JWT expires, in epoch milliseconds. Undefined for any other, and for one that never does. */
export function tokenExpiry(token: string): number | undefined {
  const claims = parseJson(Buffer.from(token.split('.')[1] ?? '', 'base64url').toString());
  const seconds = (claims as { exp?: unknown } | null | undefined)?.exp;
  return typeof seconds === 'number' && !Number.isNaN(new Date(seconds * 1000).getTime())
    ? seconds * 1000
    : undefined;
}

/** What a request is sent with: its Authorization header, and the certificates of its connection. */
export interface Credential {
  authorization: string | undefined;
  tls: TlsIdentity;
}

export async function readStoredCredential(
  config: ClusterConfig,
  previous?: Credential,
): Promise<Credential> {
  try {
    const { ca, clientCertificate } = config;
    const files = {
      ca: ca && (await readPem(ca, 'certificate authority')),
      cert: clientCertificate && (await readPem(clientCertificate.cert, 'client certificate')),
      key: clientCertificate && (await readPem(clientCertificate.key, 'client key')),
    };
    return {
      tls: tlsIdentity(files, previous?.tls),
      authorization: await readAuthorization(config, previous),
    };
  } catch (error) {
    throw new KubeconfigError(`cluster ${config.name}: ${describeCause(error)}`);
  }
}

/** Returns the same object while the certificates stay the same, so `===` tells whether they changed. */
export function tlsIdentity({ ca, cert, key }: TlsIdentity, previous?: TlsIdentity): TlsIdentity {
  if (previous && previous.ca === ca && previous.cert === cert && previous.key === key) return previous;
  // createSecureContext accepts any text as a CA, and then trusts nobody.
  if (ca !== undefined)
    explain('the certificate authority is not a PEM certificate', () => new X509Certificate(ca));
  if (cert === '' || key === '') throw new Error('the client certificate or its key is empty');
  if (cert ?? key)
    explain('the client certificate and key are not a usable pair', () =>
      createSecureContext({ ca, cert, key }),
    );
  return { ca, cert, key };
}

export function bearer(token: string): string {
  if (/^[ -~]+$/.test(token)) return `Bearer ${token}`;
  throw new Error('the token is empty, or has a line break or a character outside ASCII');
}

export async function readPem(pem: Pem, what: string): Promise<string> {
  return 'data' in pem ? pem.data : readTrimmed(pem.file, what);
}

async function readAuthorization(
  { login }: ClusterConfig,
  previous?: Credential,
): Promise<string | undefined> {
  if (login.type === 'token') return bearer(login.token);
  if (login.type === 'tokenFile') {
    try {
      return bearer(await readTrimmed(login.file, 'token file'));
    } catch (error) {
      if (previous || !login.fallback) throw error;
      return bearer(login.fallback);
    }
  }
  if (login.type !== 'basic') return undefined;
  return `Basic ${Buffer.from(`${login.username}:${login.password}`).toString('base64')}`;
}

async function readTrimmed(file: string, what: string): Promise<string> {
  try {
    return (await readFile(file, 'utf8')).trim();
  } catch (error) {
    // A key or a token pasted in place of its path would otherwise be quoted.
    const path = /\n|[^/]{100}/.test(file) ? ', whose path looks like its content' : ` ${file}`;
    throw new Error(`cannot read the ${what}${path} (${(error as NodeJS.ErrnoException).code})`);
  }
}

function explain<T>(problem: string, step: () => T): T {
  try {
    return step();
  } catch (error) {
    throw new Error(`${problem} (${(error as NodeJS.ErrnoException).code})`);
  }
}
