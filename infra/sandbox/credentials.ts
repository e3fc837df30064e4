import { generateKeyPairSync, randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';

export interface Credentials {
  adminToken: string;
  /** A user of its own, so that an audit log tells garbage collection from the administrator's writes. */
  controllerManagerToken: string;
  tokenFile: string;
  serviceAccountKeyFile: string;
}

/** Creates the control plane's secrets in `directory`, or reuses those of an earlier run. */
export async function ensureCredentials(directory: string): Promise<Credentials> {
  const adminToken = await ensureSecret(join(directory, 'admin.token'), randomToken);
  const controllerManagerToken = await ensureSecret(join(directory, 'controller-manager.token'), randomToken);
  const tokenFile = join(directory, 'tokens.csv');
  await ensureSecret(
    tokenFile,
    () =>
      `${adminToken},admin,admin,system:masters\n` +
      `${controllerManagerToken},system:kube-controller-manager,controller-manager,system:masters\n`,
  );
  const serviceAccountKeyFile = join(directory, 'service-account.key');
  await ensureSecret(serviceAccountKeyFile, signingKey);
  return { adminToken, controllerManagerToken, tokenFile, serviceAccountKeyFile };
}

async function ensureSecret(file: string, generate: () => string): Promise<string> {
  if (!existsSync(file)) await writeFile(file, generate(), { mode: 0o600 });
  return readFile(file, 'utf8');
}

function randomToken(): string {
  return randomBytes(24).toString('hex');
}

function signingKey(): string {
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  return privateKey.export({ type: 'sec1', format: 'pem' }).toString();
}
