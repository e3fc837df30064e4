// OpenSSL and Node's TLS as the judges of certificates, and as the makers of other people's.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { connect, type ConnectionOptions, createServer, type TlsOptions } from 'node:tls';

/** Runs a command among the files, and gives its output. Throws if it fails. */
export function openssl(command: string, files: Record<string, string> = {}) {
  const cwd = mkdtempSync(join(tmpdir(), 'openssl-'));
  try {
    for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text);
    return execFileSync('openssl', command.split(' '), { cwd, encoding: 'utf8', stdio: 'pipe' });
  } finally {
    rmSync(cwd, { recursive: true });
  }
}

/** A CA like ECK's: an RSA key in PKCS#1, and a key identifier that is not the usual digest. */
export function rsaCa(days = 365) {
  const key = openssl('genrsa -traditional 2048');
  const extensions = [
    'basicConstraints=critical,CA:true',
    'keyUsage=critical,digitalSignature,keyCertSign',
    'extendedKeyUsage=serverAuth,clientAuth',
    'subjectKeyIdentifier=0102030405',
    'authorityKeyIdentifier=none',
  ].map((extension) => `-addext ${extension}`);
  const config = '[req]\ndistinguished_name=dn\n[dn]\n';
  const command = `req -x509 -config config -key key -subj /OU=logs/CN=logs-http -days ${days}`;
  return { key, cert: openssl([command, ...extensions].join(' '), { key, config }) };
}

/** Resolves once both ends have accepted each other. A client with a certificate must pass the server's `ca`. */
export async function handshake(serverOptions: TlsOptions, client: ConnectionOptions) {
  const server = createServer({ ...serverOptions, requestCert: !!client.cert }, (socket) => socket.end('ok'));
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  try {
    const socket = connect({ ...client, host: '127.0.0.1', port: (server.address() as any).port });
    if ((await socket.toArray()).join('') !== 'ok') throw new Error('The server refused the client');
  } finally {
    server.close();
  }
}
