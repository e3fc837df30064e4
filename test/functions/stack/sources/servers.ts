// Git's own HTTP backend and OpenSSH's server, on loopback.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { freePort, startServer } from '../../../../infra/sandbox/process.ts';
import { findPrograms } from '../../../../infra/sandbox/programs.ts';
import { GIT_ENV } from '../../../support/git.ts';
import type { KeyPair } from '../../../support/self-signed.ts';

export async function serve(listener: RequestListener, tls?: KeyPair) {
  const server = (tls ? createSecureServer(tls, listener) : createServer(listener)).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return {
    host,
    url: `${tls ? 'https' : 'http'}://${host}`,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}

interface BackendOptions {
  /** The `USER:PASSWORD` pairs that may read. Default: anyone may. */
  logins?: string[];
  /** Speaks protocol 0, in which a client may ask only for the tip of a ref. */
  isOld?: boolean;
}

export function loginOf(authorization = ''): string {
  return Buffer.from(authorization.replace(/^Basic /, ''), 'base64').toString();
}

/** Serves the repositories in `root` through `git http-backend`. */
export function gitBackend(root: string, { logins, isOld }: BackendOptions = {}): RequestListener {
  return (request, response) => {
    if (logins && !logins.includes(loginOf(request.headers.authorization))) {
      response.writeHead(401, { 'www-authenticate': 'Basic realm="git"' }).end();
      return;
    }
    const { pathname, search } = new URL(request.url!, 'http://127.0.0.1');
    const env = {
      ...GIT_ENV,
      GIT_PROJECT_ROOT: root,
      GIT_HTTP_EXPORT_ALL: '1',
      GIT_PROTOCOL: isOld ? undefined : (request.headers['git-protocol'] as string),
      REQUEST_METHOD: request.method,
      PATH_INFO: pathname,
      QUERY_STRING: search.slice(1),
      CONTENT_TYPE: request.headers['content-type'],
      HTTP_CONTENT_ENCODING: request.headers['content-encoding'],
    };
    const backend = spawn('git', ['http-backend'], { env, stdio: ['pipe', 'pipe', 'ignore'] });
    request.pipe(backend.stdin).on('error', () => {});
    void buffer(backend.stdout).then((output) => {
      const end = output.indexOf('\r\n\r\n');
      const lines = output.subarray(0, end).toString().split('\r\n');
      const { Status = '200', ...headers } = Object.fromEntries(lines.map((line) => line.split(': ')));
      response.writeHead(parseInt(Status), headers).end(output.subarray(end + 4));
    });
  };
}

export function sshKey(file: string, passphrase = '') {
  execFileSync('ssh-keygen', ['-q', '-t', 'ed25519', '-a', '1', '-C', '', '-N', passphrase, '-f', file]);
  return { privateKey: readFileSync(file, 'utf8'), publicKey: readFileSync(`${file}.pub`, 'utf8') };
}

/**
 * As root, sshd wants an account and a directory of its own on the machine. So it runs in namespaces that only it
 * sees, where it is the ordinary user `git`.
 */
function asOrdinaryUser(directory: string): string[] {
  const accounts = join(directory, 'passwd');
  writeFileSync(accounts, `git:x:1000:1000::${directory}:/bin/sh\n`);
  const script = 'mount --bind "$0" /etc/passwd && exec unshare --map-user=1000 --map-group=1000 "$@"';
  return ['unshare', '--map-root-user', '--mount', 'sh', '-c', script, accounts];
}

/** Lets the holders of `publicKeys` run git as the present user. */
export async function startSshd(directory: string, publicKeys: string[]) {
  const { sshd } = await findPrograms(['sshd']);
  mkdirSync(directory);
  const port = await freePort();
  const [hostKey, authorized, config, logFile] = ['host', 'authorized', 'config', 'log'].map((name) =>
    join(directory, name),
  ) as [string, string, string, string];
  const { publicKey } = sshKey(hostKey);
  writeFileSync(authorized, publicKeys.join(''));
  writeFileSync(
    config,
    `ListenAddress 127.0.0.1:${port}
    HostKey ${hostKey}
    AuthorizedKeysFile ${authorized}
    AuthenticationMethods publickey
    StrictModes no
    PidFile none
    PerSourcePenalties no
    DisableForwarding yes
    PermitUserRC no
    AcceptEnv GIT_PROTOCOL
    SetEnv HOME=${directory}
    ForceCommand git-shell -c "$SSH_ORIGINAL_COMMAND"
    `,
  );
  const isRoot = process.getuid?.() === 0;
  const [program, ...args] = [...(isRoot ? asOrdinaryUser(directory) : []), sshd, '-D', '-e', '-f', config];
  const server = await startServer(
    { program: program!, args, logFile },
    (log) => log.includes('listening'),
    {},
  );
  const host = `[127.0.0.1]:${port}`;
  return {
    url: `ssh://${isRoot ? 'git' : userInfo().username}@127.0.0.1:${port}`,
    host,
    knownHosts: `${host} ${publicKey}`,
    stop: () => server.kill('SIGTERM'),
  };
}
