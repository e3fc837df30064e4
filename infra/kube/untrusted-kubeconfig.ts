// Reads a kubeconfig that a tenant wrote. Its size and its cost to parse are bounded, it may name no file and no
// program of this host, and every address in it must pass the operator's guard.

import type { AddressGuard } from '../net/dial.ts';
import { describeCause } from '../net/errors.ts';
import { addressOf, type ProxyRoute } from '../net/proxy.ts';
import type { ClusterConfig, ExecConfig } from './config.ts';
import { KubeconfigError } from './errors.ts';
import { KubeconfigFields, kubeconfigOf, selectContext } from './kubeconfig.ts';
import { parseYaml } from './yaml.ts';

export const MAX_UNTRUSTED_BYTES = 128 * 1024;
const MAX_ALIASES = 16;
const MAX_ESCAPES = 2000;
const MAX_TOKENS = 10_000;
const MAX_URL_LENGTH = 512;
const SOURCE = 'of the registration';
const PLACE = `kubeconfig ${SOURCE}`;
const FILE_FIELDS = new Map([
  ['certificate-authority', 'certificate-authority-data'],
  ['client-certificate', 'client-certificate-data'],
  ['client-key', 'client-key-data'],
  ['tokenFile', 'token'],
]);

export interface VetOptions {
  /** The cluster's name in messages. */
  name: string;
  guard: AddressGuard;
  /** The operator's own plugin. The kubeconfig's user is then ignored. */
  exec?: ExecConfig | undefined;
  /** The operator's own proxy, for the tokens of `exec`. The kubeconfig may name this one, and no other. */
  proxyUrl?: string | undefined;
}

/** Parses YAML or JSON from a stranger, within limits that keep it quick. */
export async function parseUntrusted(text: string): Promise<unknown> {
  if (Buffer.byteLength(text) > MAX_UNTRUSTED_BYTES)
    refuse(`is larger than ${MAX_UNTRUSTED_BYTES / 1024} KiB`);
  let [tokens, aliases, escapes] = [0, 0, 0];
  const onToken = (token: string): void => {
    // Each escape can cost the parser an error of its own.
    if (token.startsWith('"') && (escapes += token.split('\\').length - 1) > MAX_ESCAPES)
      refuse(`has more than ${MAX_ESCAPES} backslashes in quoted text`);
    if (++tokens > MAX_TOKENS) refuse('has too many entries; keep only the context in use');
    if (token.startsWith('*') && ++aliases > MAX_ALIASES) refuse(`has more than ${MAX_ALIASES} YAML aliases`);
  };
  // A copy, since a parsed string is a slice that would keep the whole text alive.
  return structuredClone(await parseYaml(text, PLACE, { onToken }));
}

/**
 * Checks the current context, or the only one. The result names no file and no program of the author's choice. With
 * `exec`, the caller must still confine the server and its path to those that may get the operator's tokens.
 */
export function vetKubeconfig(value: unknown, { name, guard, exec, proxyUrl }: VetOptions): ClusterConfig {
  const kubeconfig = kubeconfigOf(value, '/', SOURCE);
  const { contexts, clusters, users } = kubeconfig;
  const wanted = kubeconfig.currentContext ?? (contexts.size === 1 ? [...contexts.keys()][0] : undefined);
  const context = contexts.get(wanted ?? '');
  const userName = context?.text('user') ?? '';
  if (exec) users.set(userName, new KubeconfigFields({}, PLACE, '/'));
  const user = users.get(userName);
  for (const entry of [clusters.get(context?.text('cluster') ?? ''), user]) {
    for (const [field, inline] of FILE_FIELDS) {
      if (entry?.has(field)) entry.fail(`${field} names a file, which is not allowed; use ${inline}`);
    }
  }
  for (const plugin of ['exec', 'auth-provider']) {
    if (user?.has(plugin)) user.fail(`${plugin} is not allowed; name a credential profile of the operator`);
  }

  const config = { ...selectContext(kubeconfig, wanted), name, guard };
  checkAddresses(exec ? { server: config.server } : config, guard);
  if (!exec) return config;
  // With any of these, whoever wrote the kubeconfig could receive the operator's token.
  const originOf = (url: string): string => `${new URL(url).protocol}//${new URL(url).host}`;
  if (config.proxyUrl && originOf(config.proxyUrl) !== (proxyUrl && originOf(proxyUrl)))
    refuse("proxy-url is not allowed with a credential profile, unless it is the profile's own proxy");
  if (config.insecureSkipTlsVerify)
    refuse('insecure-skip-tls-verify is not allowed with a credential profile');
  if (config.tlsServerName) refuse('tls-server-name is not allowed with a credential profile');
  return { ...config, ...(proxyUrl && { proxyUrl, trustsProxy: true }), login: { type: 'exec', exec } };
}

function checkAddresses({ server, proxyUrl }: ProxyRoute, guard: AddressGuard): void {
  if (!server.startsWith('https:')) refuse('server must start with https://');
  for (const [field, url] of Object.entries({ server, 'proxy-url': proxyUrl })) {
    if (!url) continue;
    if (url.length > MAX_URL_LENGTH) refuse(`${field} is longer than ${MAX_URL_LENGTH} characters`);
    const { host, port } = addressOf(new URL(url));
    try {
      guard.check(host, port);
    } catch (error) {
      refuse(`${field}: ${describeCause(error)}`);
    }
  }
}

function refuse(problem: string): never {
  throw new KubeconfigError(`${PLACE}: ${problem}`);
}
