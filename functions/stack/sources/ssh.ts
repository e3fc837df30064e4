import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { SshKey } from './git-credentials.ts';
import { KNOWN_HOSTS } from './settings.ts';
import type { FetchContext } from './types.ts';

/** The Stack's key and the listed hosts alone: nothing of the worker's own ~/.ssh, agent or /etc/ssh/ssh_config. */
const SSH_CONFIG = `IdentityFile "\${HOME}/key"
IdentitiesOnly yes
IdentityAgent none
PreferredAuthentications publickey
NumberOfPasswordPrompts 1
StrictHostKeyChecking yes
UserKnownHostsFile "\${HOME}/known_hosts"
GlobalKnownHostsFile /dev/null
UpdateHostKeys no
CheckHostIP no
ConnectTimeout 20
ServerAliveInterval 15
LogLevel ERROR
`;

const ASKPASS = `#!/bin/sh
printf '%s\\n' "$LONGSHORE_PASSPHRASE"
`;

/** OpenSSH refuses a key that has a BOM, CRLF or no final line break. */
const asUnixText = (text: string): string => `${text.trim().replaceAll('\r\n', '\n')}\n`;

/** Fills `home` for ssh, and returns the variables with which git uses it. */
export async function prepareSsh(
  home: string,
  { privateKey, passphrase = '', knownHosts }: SshKey,
  operatorsHosts: string,
  isGuarded: boolean,
): Promise<Record<string, string>> {
  const listed = await readFile(operatorsHosts, 'utf8').catch((error: NodeJS.ErrnoException) => {
    if (error.code === 'ENOENT') return '';
    throw error;
  });
  await Promise.all([
    writeFile(join(home, 'key'), asUnixText(privateKey), { mode: 0o600 }),
    writeFile(join(home, 'known_hosts'), asUnixText(listed) + asUnixText(knownHosts)),
    writeFile(join(home, 'ssh_config'), SSH_CONFIG),
    writeFile(join(home, 'askpass'), ASKPASS, { mode: 0o700 }),
  ]);
  return {
    // Git gives its own proxy command only to git://, so ssh is handed it here.
    GIT_SSH_COMMAND: `ssh -F "$HOME/ssh_config"${isGuarded ? ` -o 'ProxyCommand="$GIT_PROXY_COMMAND"'` : ''}`,
    GIT_SSH_VARIANT: 'ssh',
    SSH_ASKPASS: join(home, 'askpass'),
    SSH_ASKPASS_REQUIRE: 'force',
    LONGSHORE_PASSPHRASE: passphrase,
  };
}

/** The cause of a failure of ssh, where its own words mislead or run to a page. */
export async function explainSsh(
  stderr: string,
  ctx: FetchContext,
  env: Record<string, string | undefined> & { HOME: string },
): Promise<string | undefined> {
  if (stderr.includes('Host key verification failed')) {
    const what = /has changed|REVOKED/i.test(stderr) ? 'is not the one listed' : 'is not listed';
    return `the host's key ${what} under known_hosts in the private key's Secret, or in ${KNOWN_HOSTS}`;
  }
  if (!stderr.includes('Permission denied (')) return undefined;
  // ssh says the same when it could not open the key.
  const opened = await ctx.exec('ssh-keygen', ['-y', '-f', join(env.HOME, 'key')], { env, timeout: 20_000 });
  if (opened.status === 0) return 'the host does not accept the SSH key';
  return opened.stderr.includes('passphrase')
    ? "the SSH key's password is missing or wrong"
    : 'sshPrivateKey is not a private key that OpenSSH reads';
}
