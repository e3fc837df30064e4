// `longshore generate-secrets`, which the chart's Job runs: it fills in the Secrets that the chart renders empty.
import { randomBytes } from 'node:crypto';
import { connectCluster } from '../../infra/kube/connect.ts';
import { isApiError } from '../../infra/kube/errors.ts';
import { NamedObject } from '../gateway/named-object.ts';
import type { SettingValues } from '../manager/settings/settings.ts';
import { USER_AGENT } from '../model/release.ts';
import { Secret } from '../sdk/builtin.ts';
import { refuse } from '../sdk/parsers.ts';
import { print } from './output.ts';
import type { GENERATE_SECRETS } from './settings.ts';

const TIMEOUT_MS = 60_000;

/** Gives each `NAME/KEY` a random value, unless it has one. Of several runs at once, one wins and all succeed. */
export async function generateSecrets(
  { systemNamespace, kubeconfig, context }: SettingValues<typeof GENERATE_SECRETS>,
  targets: string[],
): Promise<void> {
  const keys = targets.map((text) => /^([a-z\d.-]+)\/([\w.-]+)$/.exec(text) ?? refuse('NAME/KEY', text));
  const client = await connectCluster({ kubeconfig, context, userAgent: USER_AGENT });
  const signal = AbortSignal.timeout(TIMEOUT_MS);

  async function fill(name: string, key: string): Promise<string> {
    const secret = new NamedObject(client, Secret, name, systemNamespace);
    const seen = await secret.read(signal);
    if (!seen) throw new Error(`There is no Secret ${systemNamespace}/${name}`);
    if (seen.data?.[key]) return 'kept';
    const patch = { metadata: {}, stringData: { [key]: randomBytes(24).toString('hex') } };
    try {
      await secret.patch(seen, patch, signal);
      return 'generated';
    } catch (error) {
      if (isApiError(error, 409)) return fill(name, key);
      throw error;
    }
  }
  try {
    for (const [target, name = '', key = ''] of keys) await print(`${target} ${await fill(name, key)}\n`);
  } finally {
    await client.close();
  }
}
