import { readFile, writeFile } from 'node:fs/promises';
import { Agent, get } from 'node:https';
import { join } from 'node:path';
import type { Credentials } from './credentials.ts';
import type { ClusterAccess } from './kubeconfig.ts';
import { type Command, type StartOptions, startServer, type Subprocess } from './process.ts';

export interface ApiServerSettings {
  program: string;
  directory: string;
  port: number;
  etcdUrl: string;
  credentials: Credentials;
  auditPolicy?: object;
  ownerPermissions: boolean;
  extraFlags?: string[];
}

export function adminAccess({ directory, port, credentials }: ApiServerSettings): ClusterAccess {
  // kube-apiserver signs its own certificate on first start, and appends the CA to this file.
  const caFile = join(directory, 'apiserver.crt');
  return { server: `https://127.0.0.1:${port}`, caFile, token: credentials.adminToken };
}

export function auditLogPath({ directory }: ApiServerSettings): string {
  return join(directory, 'audit.log');
}

export async function startApiServer(
  settings: ApiServerSettings,
  options: StartOptions,
): Promise<Subprocess> {
  const { program, directory, credentials } = settings;
  const args = [
    `--etcd-servers=${settings.etcdUrl}`,
    '--bind-address=127.0.0.1',
    '--advertise-address=127.0.0.1',
    `--secure-port=${settings.port}`,
    `--cert-dir=${directory}`,
    `--token-auth-file=${credentials.tokenFile}`,
    '--authorization-mode=RBAC',
    ...(settings.ownerPermissions ? ['--enable-admission-plugins=OwnerReferencesPermissionEnforcement'] : []),
    '--service-account-issuer=https://kubernetes.default.svc',
    `--service-account-key-file=${credentials.serviceAccountKeyFile}`,
    `--service-account-signing-key-file=${credentials.serviceAccountKeyFile}`,
    '--service-cluster-ip-range=10.96.0.0/16',
    '--allow-privileged=true',
    // The reconciler refuses to publish a loopback address.
    '--endpoint-reconciler-type=none',
    // A webhook behind a Service then fails for want of endpoints, and no cluster IP is dialled.
    '--enable-aggregator-routing=true',
    // Leaves the cluster without any Lease, so a test can tell that nothing creates one.
    '--feature-gates=APIServerIdentity=false',
    // Open watches would otherwise hold up a SIGTERM for a minute.
    '--shutdown-watch-termination-grace-period=1s',
    '--shutdown-send-retry-after=true',
    ...(await prepareAudit(settings)),
    ...(settings.extraFlags ?? []),
  ];
  const command = { program, args, logFile: join(directory, 'kube-apiserver.log') };
  // /readyz runs dozens of checks, so the cheaper question comes first.
  return startUntilOk(command, adminAccess(settings), ['/api/v1/namespaces/default', '/readyz'], options);
}

/** Starts a program, and resolves once a GET of each path has answered 200, in that order. */
export async function startUntilOk(
  command: Command,
  access: ClusterAccess,
  paths: string[],
  options: StartOptions,
): Promise<Subprocess> {
  // A TLS handshake for each poll would cost a fifth as much as the start itself.
  const agent = new Agent({ keepAlive: true });
  const awaited = [...paths];
  async function isReady(): Promise<boolean> {
    while (awaited[0] && (await answersOk(access, awaited[0], agent))) awaited.shift();
    return awaited.length === 0;
  }
  return startServer(command, isReady, options).finally(() => agent.destroy());
}

/** A server that is not listening yet counts as no. */
async function answersOk(
  { server, caFile, token }: ClusterAccess,
  path: string,
  agent: Agent,
): Promise<boolean> {
  const ca = await readFile(caFile).catch(() => undefined);
  if (!ca?.length) return false;
  const headers = { authorization: `Bearer ${token}` };
  return new Promise((resolve) => {
    get(server + path, { ca, headers, agent, signal: AbortSignal.timeout(2000) }, (response) => {
      response.resume().once('close', () => resolve(response.statusCode === 200));
    }).on('error', () => resolve(false));
  });
}

async function prepareAudit(settings: ApiServerSettings): Promise<string[]> {
  if (!settings.auditPolicy) return [];
  const policyFile = join(settings.directory, 'audit-policy.json');
  const policy = { apiVersion: 'audit.k8s.io/v1', kind: 'Policy', ...settings.auditPolicy };
  await writeFile(policyFile, JSON.stringify(policy));
  return [
    `--audit-policy-file=${policyFile}`,
    `--audit-log-path=${auditLogPath(settings)}`,
    // In megabytes. Rotation would hide early requests from whoever reads the log.
    '--audit-log-maxsize=100000',
  ];
}
