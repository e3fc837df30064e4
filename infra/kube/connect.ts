// Finds this process's own cluster as controller-runtime does: the flag, KUBECONFIG, ~/.kube/config, and last the
// pod's ServiceAccount.

import { isIPv6 } from 'node:net';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { createClient } from './client.ts';
import type { ClusterConfig } from './config.ts';
import { KubeconfigError } from './errors.ts';
import { readKubeconfig, selectContext } from './kubeconfig.ts';
import type { ClientOptions } from './rest-client.ts';
import type { KubeClient } from './types.ts';

export interface ConnectOptions extends ClientOptions {
  /** A path, or several separated as in PATH. Default: KUBECONFIG, else ~/.kube/config, else in-cluster. */
  kubeconfig?: string;
  /** Default: the kubeconfig's current context. */
  context?: string;
}

/** Reads and checks the kubeconfig and the files it names. It sends no request and runs no plugin. */
export async function connectCluster(options: ConnectOptions = {}): Promise<KubeClient> {
  return createClient(await findClusterConfig(options), options);
}

/** Where the kubeconfig is looked for, separated as in PATH. */
export function kubeconfigPaths(kubeconfig: string | undefined): string {
  return kubeconfig || process.env.KUBECONFIG || join(homedir(), '.kube', 'config');
}

export async function findClusterConfig({ kubeconfig, context }: ConnectOptions): Promise<ClusterConfig> {
  const given = kubeconfig || process.env.KUBECONFIG;
  const paths = kubeconfigPaths(kubeconfig);
  const found = await readKubeconfig(paths);
  // A mistyped path or context must not fall through to the pod's own cluster.
  const inCluster = given || context || found?.contexts.size ? undefined : inClusterConfig();
  if (inCluster) return inCluster;
  if (found) return selectContext(found, context);
  const advice = given ? '' : '; give --kubeconfig or KUBECONFIG, or run in a pod';
  throw new KubeconfigError(`kubeconfig ${paths}: no such file${advice}`);
}

/** The pod's own ServiceAccount, or undefined outside a pod. */
export function inClusterConfig(
  env: NodeJS.ProcessEnv = process.env,
  directory = '/var/run/secrets/kubernetes.io/serviceaccount',
): ClusterConfig | undefined {
  const host = env.KUBERNETES_SERVICE_HOST;
  if (!host) return undefined;
  const address = `https://${isIPv6(host) ? `[${host}]` : host}:${env.KUBERNETES_SERVICE_PORT || 443}`;
  if (!URL.canParse(address)) {
    throw new KubeconfigError(`KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT make no URL: ${address}`);
  }
  return {
    name: 'in-cluster',
    server: new URL(address).origin,
    // A pod has the variables for what lies outside its cluster, and NO_PROXY often lacks this address.
    ignoresProxyVariables: true,
    ca: { file: join(directory, 'ca.crt') },
    login: { type: 'tokenFile', file: join(directory, 'token') },
  };
}
