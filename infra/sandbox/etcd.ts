import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { runToCompletion, serverEnv, type StartOptions, startServer, type Subprocess } from './process.ts';
import { ETCD_ENV, findPrograms } from './programs.ts';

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
  const logFile = join(etcd.directory, 'etcd.log');
  // Readiness comes from the log: an answer on the port could be from an etcd that won the race for it.
  return startServer(
    { program: etcd.program, args, logFile, env: { ...serverEnv(), ...ETCD_ENV } },
    (log) => log.includes('ready to serve client requests'),
    options,
  );
}

export function saveSnapshot(etcd: EtcdSettings, file: string, signal: AbortSignal): Promise<void> {
  return etcdctl(etcd, [`--endpoints=${etcd.clientUrl}`, 'snapshot', 'save', file], signal);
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

function dataDirectory(etcd: EtcdSettings): string {
  return join(etcd.directory, 'etcd');
}

function memberFlags(etcd: EtcdSettings): string[] {
  return [
    '--name=sandbox',
    `--data-dir=${dataDirectory(etcd)}`,
    `--initial-cluster=sandbox=${etcd.peerUrl}`,
    `--initial-advertise-peer-urls=${etcd.peerUrl}`,
  ];
}
