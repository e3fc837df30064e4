import { access } from 'node:fs/promises';
import { resolve } from 'node:path';
import { type Environment, guardedAgent, parseCount, parseDelay, parseList, readSetting } from 'longshore';
import { parseDirectories } from '../directory-list.ts';

export interface SourceSettings {
  /** Directories of the worker whose git repositories a Stack may name. */
  localRepositories: string[];
  /** A file of SSH host keys. */
  knownHosts: string;
  /** Where a Flux artifact may be fetched from, as `guardedAgent` takes it. */
  artifactHosts: string[];
  /** Where git may connect from a worker for a tenant's cluster, in the same form. */
  tenantGitHosts: string[];
  /** Of a download, and of the files in it. */
  maxBytes: number;
  maxFiles: number;
  /** Milliseconds for a download. */
  timeout: number;
  /** What git gets of the worker's environment: proxies and certificates. */
  gitEnv: Record<string, string | undefined>;
}

export const ARTIFACT_HOSTS = 'LONGSHORE_STACK_ARTIFACT_HOSTS';
export const TENANT_GIT_HOSTS = 'LONGSHORE_STACK_TENANT_GIT_HOSTS';
export const LOCAL_REPOSITORIES = 'LONGSHORE_STACK_LOCAL_REPOSITORIES';
export const KNOWN_HOSTS = 'LONGSHORE_STACK_KNOWN_HOSTS';

const SYSTEM_KNOWN_HOSTS = '/etc/ssh/ssh_known_hosts';
const PROXIES = ['HTTPS_PROXY', 'HTTP_PROXY', 'NO_PROXY'].flatMap((name) => [name, name.toLowerCase()]);

export function readSourceSettings(env: Environment): SourceSettings {
  return {
    localRepositories: readSetting(env, [LOCAL_REPOSITORIES], parseDirectories) ?? [],
    knownHosts: readSetting(env, [KNOWN_HOSTS, 'SSH_KNOWN_HOSTS'], resolve) ?? SYSTEM_KNOWN_HOSTS,
    artifactHosts: readSetting(env, [ARTIFACT_HOSTS], parseList) ?? ['*'],
    tenantGitHosts: readSetting(env, [TENANT_GIT_HOSTS], parseList) ?? ['*'],
    maxBytes: (readSetting(env, ['LONGSHORE_STACK_MAX_SOURCE_MEGABYTES'], parseCount) ?? 1000) * 1e6,
    maxFiles: readSetting(env, ['LONGSHORE_STACK_MAX_SOURCE_FILES'], parseCount) ?? 200_000,
    timeout: readSetting(env, ['LONGSHORE_STACK_FETCH_TIMEOUT'], parseDelay) ?? 600_000,
    gitEnv: {
      ...Object.fromEntries(PROXIES.map((name) => [name, env[name]])),
      // Git reads only the lower-case name of this one.
      http_proxy: env.http_proxy ?? env.HTTP_PROXY,
      GIT_SSL_CAINFO: readSetting(env, ['GIT_SSL_CAINFO', 'SSL_CERT_FILE'], resolve),
      GIT_SSL_CAPATH: readSetting(env, ['GIT_SSL_CAPATH', 'SSL_CERT_DIR'], resolve),
    },
  };
}

/** For a worker's start. Git is not looked for, since only some Stacks need it. */
export async function checkSourceSettings(settings: SourceSettings): Promise<void> {
  const { artifactHosts, tenantGitHosts, knownHosts } = settings;
  (await guardedAgent({ allow: artifactHosts, title: ARTIFACT_HOSTS, secure: false })).destroy();
  (await guardedAgent({ allow: tenantGitHosts, title: TENANT_GIT_HOSTS, secure: false })).destroy();
  if (knownHosts === SYSTEM_KNOWN_HOSTS) return;
  await access(knownHosts).catch((cause: unknown) => {
    throw new Error(`${KNOWN_HOSTS} names ${knownHosts}, which does not exist`, { cause });
  });
}
