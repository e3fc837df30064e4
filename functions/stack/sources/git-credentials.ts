import type { References } from '../inputs/references.ts';
import { invalid } from '../problem.ts';
import type { GitAuth, StackSpec } from '../resources.ts';
import type { Login, Repository } from './git-address.ts';

export interface SshKey {
  privateKey: string;
  passphrase: string | undefined;
  /** Host keys from the Secret that has the private key. */
  knownHosts: string;
}

export interface Credentials {
  login?: Login | undefined;
  ssh?: SshKey | undefined;
}

export interface Remote {
  repository: Repository;
  credentials: Credentials;
}

const METHODS = ['sshAuth', 'accessToken', 'basicAuth'] as const;
const KNOWN_HOSTS_KEY = 'known_hosts';

/** Refuses credentials that would go unused, before any Secret is read. */
export function checkAuth({ gitAuth, gitAuthSecret }: StackSpec, { transport, login }: Repository): void {
  const methods = METHODS.filter((method) => gitAuth?.[method]);
  if (gitAuth && methods.length === 0) throw invalid(`spec.gitAuth needs one of ${METHODS.join(', ')}`);
  const [field, second] = [
    ...methods.map((method) => `spec.gitAuth.${method}`),
    ...(gitAuthSecret ? ['spec.gitAuthSecret'] : []),
    ...(login?.password ? ['a password in spec.projectRepo'] : []),
  ];
  if (second) throw invalid(`Give git one credential, not both ${field} and ${second}`);
  if (transport === 'ssh' && !gitAuth?.sshAuth && !gitAuthSecret) {
    throw invalid(`An SSH repository needs spec.gitAuth.sshAuth${field ? `, not ${field}` : ''}`);
  }
  const isUsed = transport === 'ssh' || (transport.startsWith('http') && !gitAuth?.sshAuth);
  if (field && !isUsed) throw invalid(`${field} is of no use with a ${transport}:// repository`);
}

export async function resolveCredentials(
  { gitAuth, gitAuthSecret }: StackSpec,
  repository: Repository,
  refs: References,
): Promise<Credentials> {
  let found: Credentials = { login: repository.login };
  if (gitAuth) found = await fromFields(gitAuth, repository, refs);
  else if (gitAuthSecret) found = await fromSecret(gitAuthSecret, repository, refs);

  const field = gitAuth ? 'spec.gitAuth' : gitAuthSecret ? 'spec.gitAuthSecret' : 'spec.projectRepo';
  /** `echo` and editors end a value with a line break, and git and ssh each read one line. */
  function oneLine(text: string): string {
    const line = text.replace(/^\uFEFF/, '').replace(/\r?\n$/, '');
    if (/[\0\r\n]/.test(line) || line.length > 16_384) {
      throw refs.unusable(
        field,
        'a user name, password or token must be one line of at most 16,384 characters',
      );
    }
    return line;
  }
  const { login, ssh } = found;
  return {
    login: login && { username: oneLine(login.username), password: oneLine(login.password) },
    ssh: ssh && { ...ssh, passphrase: ssh.passphrase && oneLine(ssh.passphrase) },
  };
}

/** Most hosts take any user name with a token. One that does not gets it from the URL. */
function tokenLogin(token: string, { login }: Repository): Credentials {
  return { login: { username: login?.username || 'git', password: token.trim() } };
}

async function fromFields(auth: GitAuth, repository: Repository, refs: References): Promise<Credentials> {
  const { sshAuth, accessToken, basicAuth } = auth;
  if (accessToken) return tokenLogin(await refs.resolve('spec.gitAuth.accessToken', accessToken), repository);
  if (basicAuth) {
    const username = await refs.resolve('spec.gitAuth.basicAuth.userName', basicAuth.userName);
    const password = await refs.resolve('spec.gitAuth.basicAuth.password', basicAuth.password);
    return { login: { username, password } };
  }
  const field = 'spec.gitAuth.sshAuth';
  const { sshPrivateKey, password } = sshAuth!;
  const privateKey = await refs.resolve(`${field}.sshPrivateKey`, sshPrivateKey);
  const passphrase = password && (await refs.resolve(`${field}.password`, password));
  const hosts =
    sshPrivateKey.secret && (await optional(field, sshPrivateKey.secret.name, KNOWN_HOSTS_KEY, refs));
  return { ssh: { privateKey, passphrase, knownHosts: hosts ?? '' } };
}

/** The Secret may serve several repositories, so the address decides which of its keys count. */
async function fromSecret(name: string, repository: Repository, refs: References): Promise<Credentials> {
  const field = 'spec.gitAuthSecret';
  const required = (key: string): Promise<string> => refs.value(field, 'Secret', { name, key });
  if (repository.transport === 'ssh') {
    const privateKey = await required('sshPrivateKey');
    const passphrase = await optional(field, name, 'password', refs);
    const knownHosts = (await optional(field, name, KNOWN_HOSTS_KEY, refs)) ?? '';
    return { ssh: { privateKey, passphrase, knownHosts } };
  }
  const token = await optional(field, name, 'accessToken', refs);
  if (token !== undefined) return tokenLogin(token, repository);
  const username = await optional(field, name, 'username', refs);
  if (username === undefined) throw refs.unusable(field, `Secret ${name} has no key accessToken or username`);
  return { login: { username, password: await required('password') } };
}

async function optional(
  field: string,
  name: string,
  key: string,
  refs: References,
): Promise<string | undefined> {
  const keys = await refs.keys(field, 'Secret', name);
  return keys.includes(key) ? refs.value(field, 'Secret', { name, key }) : undefined;
}
