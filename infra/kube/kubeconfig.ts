// Reads kubeconfigs by kubectl's rules, and makes a `ClusterConfig` of one context. An entry is checked only when a
// context uses it. An error names the place and never quotes a value, which may be a credential.

import { createReadStream } from 'node:fs';
import { delimiter, dirname, resolve, sep } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { describeCause } from '../net/errors.ts';
import { isMapping } from '../primitives/json.ts';
import type { ClusterConfig, ExecConfig, Impersonation, Login, OidcConfig, Pem } from './config.ts';
import { KubeconfigError } from './errors.ts';
import { decode, parseYaml } from './yaml.ts';

const MAX_KUBECONFIG_BYTES = 16 * 2 ** 20;
/** The words that kubectl's YAML 1.1 has for a boolean, beside true and false. */
const YES = /^(y|yes|on)$/i;
const NO = /^(n|no|off)$/i;

/** One or more kubeconfig files. */
export interface Kubeconfig {
  /** Where it came from, for messages. */
  source: string;
  currentContext: string | undefined;
  clusters: Map<string, KubeconfigFields>;
  users: Map<string, KubeconfigFields>;
  contexts: Map<string, KubeconfigFields>;
}

/** Reads a list of paths, separated as in PATH. Undefined if none of the files exists. */
export async function readKubeconfig(paths: string): Promise<Kubeconfig | undefined> {
  const parts: Kubeconfig[] = [];
  for (const path of new Set(paths.split(delimiter).filter(Boolean))) {
    const text = await readIfPresent(path);
    if (text === undefined) continue;
    parts.push(kubeconfigOf(await parseYaml(text, `kubeconfig ${path}`), resolve(path), path));
  }
  if (parts.length === 0) return undefined;
  const merge = (section: 'clusters' | 'users' | 'contexts'): Map<string, KubeconfigFields> => {
    const merged = new Map<string, KubeconfigFields>();
    for (const [name, entry] of parts.flatMap((part) => [...part[section]])) {
      if (!merged.has(name)) merged.set(name, entry);
    }
    return merged;
  };
  return {
    source: parts.map(({ source }) => source).join(delimiter),
    currentContext: parts.find(({ currentContext }) => currentContext)?.currentContext,
    clusters: merge('clusters'),
    users: merge('users'),
    contexts: merge('contexts'),
  };
}

/** Relative paths in the value start from the directory of `file`, and `source` names it in messages. */
export function kubeconfigOf(value: unknown, file: string, source = file): Kubeconfig {
  const root = new KubeconfigFields(value, `kubeconfig ${source}`, file);
  if ((root.text('kind') ?? 'Config') !== 'Config') root.fail('is not a kubeconfig: its kind is not Config');
  return {
    source,
    currentContext: root.text('current-context'),
    clusters: namedEntries(root, 'cluster'),
    users: namedEntries(root, 'user'),
    contexts: namedEntries(root, 'context'),
  };
}

function namedEntries(root: KubeconfigFields, noun: string): Map<string, KubeconfigFields> {
  const entries = new Map<string, KubeconfigFields>();
  for (const entry of root.mappings(`${noun}s`)) {
    const name = entry.text('name') ?? '';
    if (entries.has(name)) root.fail(`has two ${noun}s named "${name}"`);
    entries.set(name, entry.mapping(noun, `${root.place}: ${noun} "${name}"`));
  }
  return entries;
}

async function readIfPresent(path: string): Promise<string | undefined> {
  // A stream, because the path may be a pipe, which has no size to check first.
  const stream = createReadStream(path, { end: MAX_KUBECONFIG_BYTES });
  let bytes: Buffer;
  try {
    bytes = await buffer(stream);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw new KubeconfigError(`kubeconfig ${path}: cannot be read: ${describeCause(error)}`);
  }
  if (bytes.length <= MAX_KUBECONFIG_BYTES) return decode(bytes);
  throw new KubeconfigError(`kubeconfig ${path}: is larger than ${MAX_KUBECONFIG_BYTES / 2 ** 20} MiB`);
}

/** Checked access to one mapping of a kubeconfig. */
export class KubeconfigFields {
  readonly #values: Record<string, unknown>;

  constructor(
    values: unknown,
    readonly place: string,
    /** The absolute path of the file that holds it. */
    readonly file: string,
  ) {
    if (values != null && !isMapping(values)) this.fail('must be a mapping');
    this.#values = values ?? {};
  }

  fail(problem: string): never {
    throw new KubeconfigError(`${this.place}: ${problem}`);
  }

  keys(): string[] {
    return Object.keys(this.#values);
  }

  /** As in kubectl, null and empty text count as absent. */
  raw(key: string): unknown {
    const value = this.#values[key];
    return value === null || value === '' ? undefined : value;
  }

  has(key: string): boolean {
    return this.raw(key) !== undefined;
  }

  text(key: string): string | undefined {
    const value = this.raw(key);
    if (value === undefined || typeof value === 'string') return value;
    return this.fail(`${key} must be text; put it in quotes`);
  }

  requiredText(key: string): string {
    return this.text(key) ?? this.fail(`${key} is missing`);
  }

  flag(key: string): boolean {
    const value = this.raw(key) ?? false;
    if (typeof value === 'string' && (YES.test(value) || NO.test(value))) return YES.test(value);
    return typeof value === 'boolean' ? value : this.fail(`${key} must be true or false, without quotes`);
  }

  texts(key: string): string[] {
    return this.#list(key).map((item, index) =>
      typeof item === 'string' || item === null
        ? (item ?? '')
        : this.fail(`${key}[${index}] must be text; put it in quotes`),
    );
  }

  mapping(key: string, place = `${this.place}: ${key}`): KubeconfigFields {
    return new KubeconfigFields(this.raw(key), place, this.file);
  }

  mappings(key: string): KubeconfigFields[] {
    return this.#list(key).map(
      (item, index) => new KubeconfigFields(item, `${this.place}: ${key}[${index}]`, this.file),
    );
  }

  path(key: string): string | undefined {
    const path = this.text(key);
    return path && resolve(dirname(this.file), path);
  }

  /** From the file that `key` names, or from the base64 in `key-data`. With `mayHaveBoth`, the latter wins. */
  pem(key: string, mayHaveBoth = false): Pem | undefined {
    const file = this.path(key);
    const encoded = this.text(`${key}-data`);
    if (file && encoded && !mayHaveBoth) this.fail(`has both ${key} and ${key}-data; keep one`);
    if (!encoded) return file ? { file } : undefined;
    const data = Buffer.from(encoded, 'base64').toString();
    return data.includes('-----BEGIN ') ? { data } : this.fail(`${key}-data must be PEM, encoded in base64`);
  }

  url(key: string, schemes: string[], defaultScheme?: string): URL | undefined {
    const given = this.text(key);
    if (!given) return undefined;
    const text = defaultScheme && !given.includes('://') ? `${defaultScheme}://${given}` : given;
    const url = URL.canParse(text) ? new URL(text) : undefined;
    if (url?.hostname && schemes.includes(url.protocol.slice(0, -1))) return url;
    return this.fail(`${key} must be a URL that starts with ${schemes.map((s) => `${s}://`).join(' or ')}`);
  }

  #list(key: string): unknown[] {
    const value = this.raw(key) ?? [];
    return Array.isArray(value) ? value : this.fail(`${key} must be a list`);
  }
}

const EXEC_VERSIONS = ['client.authentication.k8s.io/v1', 'client.authentication.k8s.io/v1beta1'];
const INTERACTIVE_MODES = ['Never', 'IfAvailable', 'Always'] as const;
const REPLACEMENT_PLUGINS = new Map([
  ['gcp', 'the exec plugin gke-gcloud-auth-plugin'],
  ['azure', 'the exec plugin kubelogin'],
]);

/** Checks one context, by default the current one, with its cluster and user. It reads no file. */
export function selectContext(kubeconfig: Kubeconfig, wanted?: string): ClusterConfig {
  const name = wanted || kubeconfig.currentContext;
  const context = name ? kubeconfig.contexts.get(name) : undefined;
  if (!name || !context) {
    const problem = name ? `has no context "${name}"` : 'has no current-context, and no context was given';
    const known = [...kubeconfig.contexts.keys()].join(', ') || 'none';
    throw new KubeconfigError(`kubeconfig ${kubeconfig.source}: ${problem} (contexts: ${known})`);
  }
  const lookUp = (noun: 'cluster' | 'user'): KubeconfigFields => {
    const entry = context.requiredText(noun);
    return kubeconfig[`${noun}s`].get(entry) ?? context.fail(`its ${noun} "${entry}" is not defined`);
  };
  const cluster = lookUp('cluster');
  const route = readCluster(cluster);
  const isPlain = route.server.startsWith('http:');
  const userName = context.text('user');
  const user = !userName ? undefined : isPlain ? kubeconfig.users.get(userName) : lookUp('user');
  const config: ClusterConfig = {
    name,
    ...route,
    login: { type: 'none' },
    impersonate: user && readImpersonation(user),
  };
  // Like kubectl, never send a credential in the clear.
  if (!userName || !user || isPlain) return config;
  const clientCertificate = readClientCertificate(user);
  const login = readLogin(user, userName, cluster, clientCertificate !== undefined);
  return { ...config, clientCertificate, login };
}

function readCluster(cluster: KubeconfigFields): Omit<ClusterConfig, 'name' | 'login'> {
  const ca = cluster.pem('certificate-authority');
  const insecureSkipTlsVerify = cluster.flag('insecure-skip-tls-verify');
  // kubectl takes a bare address for plain HTTP, as `kubectl proxy` serves it. Beside TLS settings that is a mistake.
  const defaultScheme = ca || insecureSkipTlsVerify ? undefined : 'http';
  const url = cluster.url('server', ['https', 'http'], defaultScheme) ?? cluster.fail('server is missing');
  if (url.username || url.password) cluster.fail('server must have no user name or password');
  if (ca && insecureSkipTlsVerify) {
    cluster.fail('has both a certificate authority and insecure-skip-tls-verify; keep one');
  }
  return {
    server: url.origin + url.pathname.replace(/\/+$/, ''),
    ca,
    insecureSkipTlsVerify,
    tlsServerName: cluster.text('tls-server-name'),
    proxyUrl: cluster.url('proxy-url', ['http', 'https', 'socks5'])?.href,
  };
}

function readClientCertificate(user: KubeconfigFields): ClusterConfig['clientCertificate'] {
  const cert = user.pem('client-certificate');
  return (
    cert && { cert, key: user.pem('client-key') ?? user.fail('needs both client-certificate and client-key') }
  );
}

/** The order is kubectl's: a credential written in the file wins over a plugin. */
function readLogin(
  user: KubeconfigFields,
  name: string,
  cluster: KubeconfigFields,
  hasCertificate: boolean,
): Login {
  if (user.has('exec') && user.has('auth-provider')) user.fail('has both exec and auth-provider; keep one');
  const file = user.path('tokenFile');
  const token = user.text('token')?.trim();
  const username = user.text('username');
  if (username && (file || token)) user.fail('has both a token and a username; keep one');
  if (file) return { type: 'tokenFile', file, fallback: token };
  if (token) return { type: 'token', token };
  if (username) return { type: 'basic', username, password: user.text('password') ?? '' };
  if (user.has('auth-provider')) return { type: 'oidc', oidc: readOidc(user, name) };
  if (user.has('exec') && !hasCertificate) {
    return { type: 'exec', exec: readExec(user.mapping('exec'), cluster) };
  }
  if (user.has('token-file') && !hasCertificate)
    user.fail('token-file is not a kubeconfig field; write tokenFile');
  return { type: 'none' };
}

function readExec(exec: KubeconfigFields, cluster: KubeconfigFields): ExecConfig {
  const apiVersion = exec.requiredText('apiVersion');
  if (!EXEC_VERSIONS.includes(apiVersion)) exec.fail(`apiVersion must be ${EXEC_VERSIONS.join(' or ')}`);
  const mode = exec.text('interactiveMode') ?? 'IfAvailable';
  const interactiveMode =
    INTERACTIVE_MODES.find((known) => known === mode) ??
    exec.fail(`interactiveMode must be ${INTERACTIVE_MODES.join(' or ')}`);
  const command = exec.requiredText('command');
  const env = exec.mappings('env').map((entry) => [entry.requiredText('name'), entry.text('value') ?? '']);
  return {
    apiVersion,
    command: command.includes(sep) ? resolve(dirname(exec.file), command) : command,
    args: exec.texts('args'),
    env: Object.fromEntries(env) as Record<string, string>,
    interactiveMode,
    installHint: exec.text('installHint'),
    provideClusterInfo: exec.flag('provideClusterInfo'),
    clusterExtension: cluster
      .mappings('extensions')
      .find((entry) => entry.text('name') === 'client.authentication.k8s.io/exec')
      ?.raw('extension'),
  };
}

export function readOidc(user: KubeconfigFields, userName: string): OidcConfig {
  const provider = user.mapping('auth-provider');
  const name = provider.requiredText('name');
  if (name !== 'oidc') {
    provider.fail(`"${name}" is not supported; use ${REPLACEMENT_PLUGINS.get(name) ?? 'an exec plugin'}`);
  }
  const config = provider.mapping('config');
  const oidc = {
    file: user.file,
    user: userName,
    issuer: config.url('idp-issuer-url', ['https'])?.href ?? config.fail('idp-issuer-url is missing'),
    clientId: config.requiredText('client-id'),
    clientSecret: config.text('client-secret'),
    idToken: config.text('id-token'),
    refreshToken: config.text('refresh-token'),
    ca: config.pem('idp-certificate-authority', true),
  };
  return oidc.idToken || oidc.refreshToken ? oidc : config.fail('needs an id-token or a refresh-token');
}

function readImpersonation(user: KubeconfigFields): Impersonation | undefined {
  const name = user.text('as');
  const uid = user.text('as-uid');
  const groups = user.texts('as-groups');
  const extras = user.mapping('as-user-extra');
  const extra = Object.fromEntries(extras.keys().map((key) => [key, extras.texts(key)]));
  if (!name) {
    if (uid || groups.length > 0 || extras.keys().length > 0) {
      user.fail('as-uid, as-groups and as-user-extra need as');
    }
    return undefined;
  }
  const texts = [name, uid ?? '', ...groups, ...Object.entries(extra).flat(2)];
  if (texts.some((text) => /[\p{Cc}\p{Cs}]/u.test(text))) {
    user.fail('an impersonated name has a control character, or is not valid Unicode');
  }
  return { user: name, uid, groups, extra };
}
