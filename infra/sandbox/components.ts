// The programs of a control plane (etcd, kube-apiserver, kube-controller-manager): their flags, their secrets, and how
// to tell that each is ready. `control-plane.ts` decides when they start and stop.

import { generateKeyPairSync, randomBytes, randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readFile, rm, writeFile } from 'node:fs/promises';
import { Agent } from 'node:https';
import { join } from 'node:path';
import { getPath } from './discovery.ts';
import { type KubeconfigFields, writeKubeconfig } from './kubeconfig.ts';
import {
  type CommandLine,
  runToCompletion,
  serverEnv,
  type StartOptions,
  startServer,
  type Subprocess,
} from './process.ts';
import { ETCD_ENV, findPrograms } from './programs.ts';

interface ControlPlaneSecrets {
  adminToken: string;
  /** A user of its own, so that an audit log tells garbage collection from the administrator's writes. */
  controllerManagerToken: string;
  tokenFile: string;
  serviceAccountKeyFile: string;
}

/** Creates the control plane's secrets in `directory`, or reuses those of an earlier run. */
export async function ensureCredentials(directory: string): Promise<ControlPlaneSecrets> {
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

const randomToken = (): string => randomBytes(24).toString('hex');

function signingKey(): string {
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  return privateKey.export({ type: 'sec1', format: 'pem' }).toString();
}

export interface EtcdSettings {
  program: string;
  directory: string;
  clientUrl: string;
  peerUrl: string;
  /** Without fsync, writes are much faster and a power cut may lose them. */
  fsync: boolean;
}

export function startEtcd(etcd: EtcdSettings, options: StartOptions): Promise<Subprocess> {
  const args = [
    ...memberFlags(etcd),
    `--listen-client-urls=${etcd.clientUrl}`,
    `--advertise-client-urls=${etcd.clientUrl}`,
    `--listen-peer-urls=${etcd.peerUrl}`,
    `--unsafe-no-fsync=${!etcd.fsync}`,
    // Even a lone member waits for an election before it serves. Shorter times would cost CPU while it idles.
    '--heartbeat-interval=50',
    '--election-timeout=250',
  ];
  const env = { ...serverEnv(), ...ETCD_ENV };
  const command = { program: etcd.program, args, logFile: join(etcd.directory, 'etcd.log'), env };
  // Readiness comes from the log: an answer on the port could be from an etcd that won the race for it.
  return startServer(command, (log) => log.includes('ready to serve client requests'), options);
}

/** Resolves to the snapshot's path. */
export async function saveSnapshot(etcd: EtcdSettings, signal: AbortSignal): Promise<string> {
  const file = join(etcd.directory, `snapshot-${randomUUID()}.db`);
  await etcdctl(etcd, [`--endpoints=${etcd.clientUrl}`, 'snapshot', 'save', file], signal);
  return file;
}

/** Replaces the data of a stopped etcd. */
export async function restoreSnapshot(etcd: EtcdSettings, file: string, signal: AbortSignal): Promise<void> {
  await rm(dataDirectory(etcd), { recursive: true, force: true });
  await etcdctl(etcd, ['snapshot', 'restore', file, ...memberFlags(etcd)], signal);
}

async function etcdctl(etcd: EtcdSettings, args: string[], signal: AbortSignal): Promise<void> {
  const { etcdctl: program } = await findPrograms(['etcdctl'], undefined, signal);
  await runToCompletion({ program, args, logFile: join(etcd.directory, 'etcdctl.log') }, signal);
}

const dataDirectory = (etcd: EtcdSettings): string => join(etcd.directory, 'etcd');

function memberFlags(etcd: EtcdSettings): string[] {
  return [
    '--name=sandbox',
    `--data-dir=${dataDirectory(etcd)}`,
    `--initial-cluster=sandbox=${etcd.peerUrl}`,
    `--initial-advertise-peer-urls=${etcd.peerUrl}`,
  ];
}

export interface ApiServerOptions {
  /** An `audit.k8s.io/v1` Policy; `rules` is enough. Events go to `auditLog`, one JSON object a line. */
  auditPolicy?: object;
  /**
   * Enforce the permissions of owner references, as OpenShift does. The admission plugin learns of new kinds every
   * 30 s, and until then refuses their children. Default: true.
   */
  ownerPermissions?: boolean;
  /** More kube-apiserver flags. They come last, so they override the defaults. */
  apiServerFlags?: string[];
}

export interface ApiServerSettings extends ApiServerOptions {
  program: string;
  directory: string;
  port: number;
  etcdUrl: string;
  credentials: ControlPlaneSecrets;
}

export function adminAccess({ directory, port, credentials }: ApiServerSettings): KubeconfigFields {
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
  const { program, directory, credentials, ownerPermissions = true, apiServerFlags = [] } = settings;
  const args = [
    `--etcd-servers=${settings.etcdUrl}`,
    '--bind-address=127.0.0.1',
    '--advertise-address=127.0.0.1',
    `--secure-port=${settings.port}`,
    `--cert-dir=${directory}`,
    `--token-auth-file=${credentials.tokenFile}`,
    '--authorization-mode=RBAC',
    ...(ownerPermissions ? ['--enable-admission-plugins=OwnerReferencesPermissionEnforcement'] : []),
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
    ...apiServerFlags,
  ];
  const command = { program, args, logFile: join(directory, 'kube-apiserver.log') };
  // /readyz runs dozens of checks, so the cheaper question comes first.
  return startUntilOk(command, adminAccess(settings), ['/api/v1/namespaces/default', '/readyz'], options);
}

/** Starts a program, and resolves once a GET of each path has answered 200, in that order. */
async function startUntilOk(
  command: CommandLine,
  access: KubeconfigFields,
  paths: string[],
  options: StartOptions,
): Promise<Subprocess> {
  // A TLS handshake for each poll would cost a fifth as much as the start itself.
  const agent = new Agent({ keepAlive: true });
  const awaited = [...paths];
  async function isReady(): Promise<boolean> {
    // The request fails until the server has written its certificate and listens.
    while (awaited[0] && (await getPath(access, awaited[0], 2000, agent).catch(() => {}))?.status === 200)
      awaited.shift();
    return awaited.length === 0;
  }
  return startServer(command, isReady, options).finally(() => agent.destroy());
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

const CONTROLLERS_WITHOUT_NODES = [
  'clusterrole-aggregation-controller',
  'cronjob-controller',
  'deployment-controller',
  'garbage-collector-controller',
  'job-controller',
  'namespace-controller',
  // It removes a finalizer that admission adds to every claim.
  'persistentvolumeclaim-protection-controller',
  'replicaset-controller',
  'serviceaccount-controller',
  'serviceaccount-token-controller',
  'statefulset-controller',
];

export async function startControllerManager(
  program: string,
  apiServer: ApiServerSettings,
  options: StartOptions,
): Promise<Subprocess> {
  const { directory, credentials } = apiServer;
  const access = { ...adminAccess(apiServer), token: credentials.controllerManagerToken };
  const kubeconfig = join(directory, 'controller-manager.kubeconfig');
  await writeKubeconfig(kubeconfig, access);
  const args = [
    `--kubeconfig=${kubeconfig}`,
    `--controllers=${CONTROLLERS_WITHOUT_NODES.join(',')}`,
    `--service-account-private-key-file=${credentials.serviceAccountKeyFile}`,
    `--root-ca-file=${access.caFile}`,
    '--leader-elect=false',
    '--secure-port=0',
    '--kube-api-qps=200',
    '--kube-api-burst=400',
  ];
  const command = { program, args, logFile: join(directory, 'kube-controller-manager.log') };
  return startUntilOk(command, access, ['/api/v1/namespaces/default/serviceaccounts/default'], options);
}
