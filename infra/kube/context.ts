import { resolve, sep } from 'node:path';
import type { ClusterConfig, ExecConfig, Impersonation, Login, OidcConfig } from './config.ts';
import { KubeconfigError } from './errors.ts';
import type { Fields } from './fields.ts';
import type { Kubeconfig } from './kubeconfig.ts';

const EXEC_VERSIONS = ['client.authentication.k8s.io/v1', 'client.authentication.k8s.io/v1beta1'];
const REPLACEMENT_PLUGINS = new Map([
  ['gcp', 'gke-gcloud-auth-plugin'],
  ['azure', 'kubelogin'],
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
  const lookUp = (noun: 'cluster' | 'user'): Fields => {
    const entry = context.requiredText(noun);
    return kubeconfig[`${noun}s`].get(entry) ?? context.fail(`its ${noun} "${entry}" is not defined`);
  };
  const cluster = lookUp('cluster');
  const user = context.has('user') ? lookUp('user') : undefined;
  const config: ClusterConfig = {
    name,
    ...readCluster(cluster),
    login: { type: 'none' },
    impersonate: user && readImpersonation(user),
  };
  // Like kubectl, never send a credential in the clear.
  if (!user || config.server.startsWith('http:')) return config;
  const clientCertificate = readClientCertificate(user);
  return { ...config, clientCertificate, login: readLogin(user, cluster, clientCertificate !== undefined) };
}

function readCluster(cluster: Fields): Omit<ClusterConfig, 'name' | 'login'> {
  const url = cluster.url('server', ['https', 'http']) ?? cluster.fail('server is missing');
  if (url.username || url.password || url.search || url.hash) {
    cluster.fail('server must have no user name, password, query or fragment');
  }
  const ca = cluster.pem('certificate-authority');
  const insecureSkipTlsVerify = cluster.flag('insecure-skip-tls-verify');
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

function readClientCertificate(user: Fields): ClusterConfig['clientCertificate'] {
  const cert = user.pem('client-certificate');
  const key = user.pem('client-key');
  if (cert && key) return { cert, key };
  if (cert || key) user.fail('needs both client-certificate and client-key, or neither');
  return undefined;
}

/** The order is kubectl's: a credential written in the file wins over a plugin. */
function readLogin(user: Fields, cluster: Fields, hasCertificate: boolean): Login {
  if (user.has('token-file')) user.fail('token-file is not a kubeconfig field; write tokenFile');
  if (user.has('exec') && user.has('auth-provider')) user.fail('has both exec and auth-provider; keep one');
  const file = user.path('tokenFile');
  const token = user.text('token')?.trim();
  const username = user.text('username');
  if (username && (file || token)) user.fail('has both a token and a username; keep one');
  if (file) return { type: 'tokenFile', file };
  if (token) return { type: 'token', token };
  if (username) return { type: 'basic', username, password: user.text('password') ?? '' };
  if (user.has('auth-provider')) return { type: 'oidc', oidc: readOidc(user.mapping('auth-provider')) };
  if (user.has('exec') && !hasCertificate) {
    return { type: 'exec', exec: readExec(user.mapping('exec'), cluster) };
  }
  return { type: 'none' };
}

function readExec(exec: Fields, cluster: Fields): ExecConfig {
  const apiVersion = exec.requiredText('apiVersion');
  if (!EXEC_VERSIONS.includes(apiVersion)) exec.fail(`apiVersion must be ${EXEC_VERSIONS.join(' or ')}`);
  if (exec.text('interactiveMode') === 'Always') {
    exec.fail('interactiveMode Always is not supported: a plugin gets no terminal');
  }
  const command = exec.requiredText('command');
  const env = exec.mappings('env').map((entry) => [entry.requiredText('name'), entry.text('value') ?? '']);
  return {
    apiVersion,
    command: command.includes(sep) ? resolve(exec.directory, command) : command,
    args: exec.texts('args'),
    env: Object.fromEntries(env) as Record<string, string>,
    installHint: exec.text('installHint'),
    provideClusterInfo: exec.flag('provideClusterInfo'),
    clusterExtension: cluster
      .mappings('extensions')
      .find((entry) => entry.text('name') === 'client.authentication.k8s.io/exec')
      ?.raw('extension'),
  };
}

function readOidc(provider: Fields): OidcConfig {
  const name = provider.requiredText('name');
  if (name !== 'oidc') {
    const plugin = REPLACEMENT_PLUGINS.get(name);
    provider.fail(
      `"${name}" is not supported; use ${plugin ? `the exec plugin ${plugin}` : 'an exec plugin'}`,
    );
  }
  const config = provider.mapping('config');
  const oidc = {
    issuer: config.url('idp-issuer-url', ['https'])?.href ?? config.fail('idp-issuer-url is missing'),
    clientId: config.requiredText('client-id'),
    clientSecret: config.text('client-secret'),
    idToken: config.text('id-token'),
    refreshToken: config.text('refresh-token'),
    ca: config.pem('idp-certificate-authority'),
  };
  return oidc.idToken || oidc.refreshToken ? oidc : config.fail('needs an id-token or a refresh-token');
}

function readImpersonation(user: Fields): Impersonation | undefined {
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
  if (
    [name, uid ?? '', ...groups, ...Object.entries(extra).flat(2)].some((text) =>
      /[\p{Cc}\p{Cs}]/u.test(text),
    )
  ) {
    user.fail('an impersonated name has a control character, or is not valid Unicode');
  }
  return { user: name, uid, groups, extra };
}
