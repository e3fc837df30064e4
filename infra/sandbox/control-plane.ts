// A real Kubernetes control plane without nodes, for tests and `longshore dev`. Restarts, snapshots and the stop run
// one at a time. Nothing in this folder uses Longshore's own clients, since it serves to judge them.

import { access, mkdir } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { createScratchDirectory } from '../os/scratch-directory.ts';
import {
  adminAccess,
  type ApiServerOptions,
  type ApiServerSettings,
  auditLogPath,
  ensureCredentials,
  type EtcdSettings,
  restoreSnapshot,
  saveSnapshot,
  startApiServer,
  startControllerManager,
  startEtcd,
} from './components.ts';
import { writeKubeconfig } from './kubeconfig.ts';
import { createSequence, freePort, retryLostPort, type StartOptions, type Subprocess } from './process.ts';
import { findPrograms, type Program } from './programs.ts';

export interface ControlPlaneOptions extends StartOptions, ApiServerOptions {
  /** Run the built-in controllers that need no nodes, such as garbage collection. Default: true. */
  controllerManager?: boolean;
  /** The API server's port. Default: a free one. */
  port?: number;
  /** Keeps data and credentials here from one run to the next. Default: a temporary directory. */
  directory?: string;
}

export interface ControlPlane {
  /** Holds the data, the credentials and each program's log. */
  readonly directory: string;
  /** The API server's https URL. */
  readonly server: string;
  readonly caFile: string;
  readonly adminToken: string;
  /** Path of an administrator's kubeconfig, whose context is `sandbox`. */
  readonly kubeconfig: string;
  /** Path of the kubectl program. */
  readonly kubectl: string;
  /** Path of the audit log, which exists only with an `auditPolicy`. */
  readonly auditLog: string;
  readonly etcdUrl: string;
  /** They change with each restart. */
  readonly pids: { etcd: number; apiServer: number };
  /** Resolves once the API server is gone. Default: SIGKILL; SIGTERM shuts it down gracefully. */
  stopApiServer(signal?: NodeJS.Signals): Promise<void>;
  /** Starts the API server on the same port and data. One that still runs is killed first. */
  startApiServer(): Promise<void>;
  /**
   * Starts kube-controller-manager, in place of one that runs. A new one collects the garbage of every installed CRD
   * at once, where a running one looks for new kinds only every 30 s.
   */
  startControllerManager(): Promise<void>;
  /** Saves etcd's data and returns the file's path, which is valid until `stop`. */
  snapshot(): Promise<string>;
  /** Takes etcd back to the revision of a snapshot, and restarts every program. */
  restore(snapshot: string): Promise<void>;
  /** Ends every program and removes the directory, unless the caller chose it. Safe to call again. */
  stop(): Promise<void>;
}

/** Starts a real Kubernetes control plane, without nodes, on loopback. It never outlives this process. */
export async function startControlPlane(options: ControlPlaneOptions = {}): Promise<ControlPlane> {
  const { onProgress, onCrash } = options;
  let withControllerManager = options.controllerManager ?? true;
  const names: Program[] = ['etcd', 'kube-apiserver', 'kubectl'];
  if (withControllerManager) names.push('kube-controller-manager');
  const programs = await findPrograms(names, onProgress, options.signal);

  const scratch = options.directory ? undefined : await createScratchDirectory(join(tmpdir(), 'longshore-'));
  const directory = scratch?.path ?? resolve(options.directory ?? '');
  const kubeconfig = join(directory, 'kubeconfig');
  const running: { etcd?: Subprocess; apiServer?: Subprocess; controllerManager?: Subprocess } = {};

  async function killPrograms(): Promise<void> {
    await running.controllerManager?.kill();
    await running.apiServer?.kill();
    await running.etcd?.kill();
  }

  async function tearDown(): Promise<void> {
    await killPrograms();
    await scratch?.remove();
  }

  async function startControllers(settings: ApiServerSettings, start: StartOptions): Promise<void> {
    if (!withControllerManager) return;
    start.onProgress?.('Starting kube-controller-manager');
    const name = 'kube-controller-manager';
    const program = (await findPrograms([name], onProgress, start.signal))[name];
    await running.controllerManager?.kill();
    running.controllerManager = await startControllerManager(program, settings, start);
  }

  let etcd: EtcdSettings;
  let apiServer: ApiServerSettings;
  try {
    await mkdir(directory, { recursive: true, mode: 0o700 });
    const credentials = await ensureCredentials(directory);

    onProgress?.('Starting etcd');
    etcd = await retryLostPort(async () => {
      const settings = {
        program: programs.etcd,
        directory,
        clientUrl: `http://127.0.0.1:${await freePort()}`,
        peerUrl: `http://127.0.0.1:${await freePort()}`,
        fsync: !scratch,
      };
      running.etcd = await startEtcd(settings, options);
      return settings;
    });

    onProgress?.('Starting kube-apiserver');
    apiServer = await retryLostPort(async () => {
      const [program, port] = [programs['kube-apiserver'], options.port ?? (await freePort())];
      const settings = { ...options, program, directory, port, etcdUrl: etcd.clientUrl, credentials };
      running.apiServer = await startApiServer(settings, options);
      return settings;
    });

    await writeKubeconfig(kubeconfig, adminAccess(apiServer));
    await startControllers(apiServer, options);
    options.signal?.throwIfAborted();
  } catch (error) {
    await tearDown();
    throw error;
  }

  const inSequence = createSequence();
  const stopping = new AbortController();
  const restart = { signal: stopping.signal, onCrash };

  function unlessStopped<T>(step: () => Promise<T>): Promise<T> {
    return inSequence(() => {
      stopping.signal.throwIfAborted();
      return step();
    });
  }

  async function restartApiServer(): Promise<void> {
    await running.apiServer?.kill();
    running.apiServer = await retryLostPort(() => startApiServer(apiServer, restart));
  }

  const { server, caFile, token } = adminAccess(apiServer);
  return {
    directory,
    server,
    caFile,
    adminToken: token,
    kubeconfig,
    kubectl: programs.kubectl,
    auditLog: auditLogPath(apiServer),
    etcdUrl: etcd.clientUrl,
    get pids() {
      return { etcd: running.etcd!.pid, apiServer: running.apiServer!.pid };
    },
    stopApiServer: (signal) => running.apiServer!.kill(signal),
    startApiServer: () => unlessStopped(restartApiServer),
    startControllerManager: () =>
      unlessStopped(() => {
        withControllerManager = true;
        return startControllers(apiServer, restart);
      }),
    snapshot: () => unlessStopped(() => saveSnapshot(etcd, stopping.signal)),
    restore: (snapshot) =>
      unlessStopped(async () => {
        await access(snapshot);
        // The controller manager restarts too: its caches would stay ahead of the restored data.
        await killPrograms();
        await restoreSnapshot(etcd, snapshot, stopping.signal);
        running.etcd = await retryLostPort(() => startEtcd(etcd, restart));
        await restartApiServer();
        await startControllers(apiServer, restart);
      }),
    stop() {
      stopping.abort(new Error('The control plane was stopped'));
      return inSequence(tearDown);
    },
  };
}
