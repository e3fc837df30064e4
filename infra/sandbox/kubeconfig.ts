// Writes kubeconfigs for sandboxes.

import { readFile, writeFile } from 'node:fs/promises';
import { stringify } from 'yaml';

export interface KubeconfigFields {
  server: string;
  caFile: string;
  token: string;
}

/** Writes a self-contained kubeconfig, readable by its owner alone, with the one context `sandbox`. */
export function writeKubeconfig(file: string, access: KubeconfigFields): Promise<void> {
  return writeContexts(file, { sandbox: access });
}

/** As `writeKubeconfig`, with a context for each name. The first is the current one. */
export async function writeContexts(file: string, contexts: Record<string, KubeconfigFields>): Promise<void> {
  const entries = Object.entries(contexts);
  const clusters = entries.map(async ([name, { server, caFile }]) => ({
    name,
    cluster: { server, 'certificate-authority-data': await readFile(caFile, 'base64') },
  }));
  const kubeconfig = {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: await Promise.all(clusters),
    users: entries.map(([name, { token }]) => ({ name, user: { token } })),
    contexts: entries.map(([name]) => ({ name, context: { cluster: name, user: name } })),
    'current-context': entries[0]?.[0],
  };
  await writeFile(file, stringify(kubeconfig), { mode: 0o600 });
}
