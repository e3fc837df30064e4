// The command of the compose service `setup`. It installs what the functions need, as an administrator would, and
// leaves the other services their credentials. It runs again at every `docker compose up`.
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Command } from 'commander';
import { parseAllDocuments } from 'yaml';
import type { KubeObject } from '../kube/types.ts';
import { writeKubeconfig } from '../sandbox/kubeconfig.ts';
import { messageOf } from '../telemetry/message.ts';

const { server, caFile, directory } = new Command('setup')
  .requiredOption('--server <url>', 'where the services reach the API server of KUBECONFIG')
  .requiredOption('--ca-file <path>', 'signs its certificate')
  .requiredOption('--directory <path>', 'receives `kubeconfig` and `api-token`')
  .parse()
  .opts<{ server: string; caFile: string; directory: string }>();

try {
  const account = install();
  await writeRolesKubeconfig(account);
  await ensureApiToken();
  console.log('The functions are installed');
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}

/** Returns the ServiceAccount that has the generated permissions. Nothing is applied unless the functions load. */
function install(): KubeObject {
  const [crds, permissions] = [manifests('crds'), manifests('rbac')];
  const names = new Set(permissions.flatMap(({ metadata }) => metadata.namespace ?? []));
  const namespaces = [...names].map((name) => ({ apiVersion: 'v1', kind: 'Namespace', metadata: { name } }));
  const list = { apiVersion: 'v1', kind: 'List', items: [...crds, ...namespaces, ...permissions] };
  const apply = ['apply', '--server-side', '--force-conflicts', '--filename=-'];
  console.log(kubectl(apply, JSON.stringify(list)));
  return permissions.find(({ kind }) => kind === 'ServiceAccount')!;
}

async function writeRolesKubeconfig({ metadata: { name, namespace } }: KubeObject): Promise<void> {
  // As long as the API server's certificate lasts.
  const token = kubectl(['create', 'token', name, `--namespace=${namespace}`, '--duration=8760h']);
  // Roles from an earlier `up` may be reading the file.
  const file = join(directory, 'kubeconfig');
  await writeKubeconfig(`${file}.new`, { server, caFile, token });
  await rename(`${file}.new`, file);
}

/** Kept, so that an open console stays signed in. */
async function ensureApiToken(): Promise<void> {
  const file = join(directory, 'api-token');
  if (!existsSync(file)) await writeFile(file, `${randomBytes(24).toString('hex')}\n`, { mode: 0o600 });
}

function manifests(what: 'crds' | 'rbac'): KubeObject[] {
  const documents = parseAllDocuments(run('longshore', ['manifests', what]));
  return documents.map((document) => document.toJS() as KubeObject);
}

function kubectl(args: string[], input?: string): string {
  return run('kubectl', [`--server=${server}`, ...args], input);
}

/** The program reports its own errors. */
function run(program: string, args: string[], input?: string): string {
  return execFileSync(program, args, {
    input,
    stdio: ['pipe', 'pipe', 'inherit'],
    encoding: 'utf8',
    maxBuffer: Infinity,
  }).trim();
}
