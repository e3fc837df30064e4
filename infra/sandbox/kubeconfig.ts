import { readFile, writeFile } from 'node:fs/promises';
import { stringify } from 'yaml';

export interface ClusterAccess {
  server: string;
  caFile: string;
  token: string;
}

/** Writes a self-contained kubeconfig, readable by its owner alone, with the one context `sandbox`. */
export async function writeKubeconfig(file: string, { server, caFile, token }: ClusterAccess): Promise<void> {
  const name = 'sandbox';
  const kubeconfig = {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name, cluster: { server, 'certificate-authority-data': await readFile(caFile, 'base64') } }],
    users: [{ name, user: { token } }],
    contexts: [{ name, context: { cluster: name, user: name } }],
    'current-context': name,
  };
  await writeFile(file, stringify(kubeconfig), { mode: 0o600 });
}
