import { isIPv6 } from 'node:net';
import { join } from 'node:path';
import type { ClusterConfig } from './config.ts';
import { KubeconfigError } from './errors.ts';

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
    ca: { file: join(directory, 'ca.crt') },
    login: { type: 'tokenFile', file: join(directory, 'token') },
  };
}
