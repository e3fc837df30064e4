import { z } from 'zod';
import { parseJson } from '../../infra/primitives/json.ts';
import { MAX_UNTRUSTED_BYTES } from '../../infra/kube/untrusted-kubeconfig.ts';
import type { Secret } from '../sdk/builtin.ts';
import { checked, dataOf } from './cluster-secret.ts';

/** Argo CD reaches this address with its own pod's credentials. */
const IN_CLUSTER = /^https:\/\/kubernetes\.default\.svc(:443)?\/?$/;

const text = z.string().nullish();
const configSchema = z.object(
  {
    bearerToken: text,
    username: text,
    password: text,
    proxyUrl: text,
    tlsClientConfig: z
      .object({
        insecure: z.boolean().nullish(),
        serverName: text,
        caData: text,
        certData: text,
        keyData: text,
      })
      .nullish(),
    awsAuthConfig: z.object({ clusterName: text }).nullish(),
    execProviderConfig: z.object({}).nullish(),
  },
  'must be a JSON object',
);

/** An Argo CD cluster Secret as a kubeconfig, and the profile parameters that it suggests. */
export function argoKubeconfig(
  secret: Secret,
  hasProfile: boolean,
): { kubeconfig: object; hints: Record<string, string> } {
  const server = dataOf(secret, 'server')?.trim();
  if (!server) throw new Error('the Secret has no key "server"');
  if (IN_CLUSTER.test(server)) {
    throw new Error("it is Argo CD's in-cluster address. That is the hub, which is a member already");
  }
  const json = dataOf(secret, 'config') ?? '{}';
  if (json.length > MAX_UNTRUSTED_BYTES)
    throw new Error(`config is larger than ${MAX_UNTRUSTED_BYTES / 1024} KiB`);
  const config = checked(configSchema, parseJson(json.trim()), 'config');
  const plugin = (['awsAuthConfig', 'execProviderConfig'] as const).find((key) => config[key]);
  if (plugin && !hasProfile) {
    throw new Error(
      `${plugin} is not run; name a credential profile in the annotation longshore.dev/profile`,
    );
  }
  const tls = config.tlsClientConfig;
  const cluster = {
    server,
    'proxy-url': config.proxyUrl,
    'tls-server-name': tls?.serverName,
    'insecure-skip-tls-verify': tls?.insecure,
    'certificate-authority-data': tls?.caData,
  };
  const user = {
    token: config.bearerToken,
    username: config.username,
    password: config.password,
    'client-certificate-data': tls?.certData,
    'client-key-data': tls?.keyData,
  };
  const name = 'config';
  const eksName = config.awsAuthConfig?.clusterName;
  return {
    kubeconfig: {
      clusters: [{ name, cluster }],
      users: [{ name, user }],
      contexts: [{ name, context: { cluster: name, user: name } }],
    },
    hints: eksName ? { cluster: eksName } : {},
  };
}
