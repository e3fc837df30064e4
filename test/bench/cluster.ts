import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { promisify } from 'node:util';
import { parseAllDocuments } from 'yaml';
import { type ControlPlane, startControlPlane } from '../../infra/sandbox/control-plane.ts';
import { writeKubeconfig } from '../../infra/sandbox/kubeconfig.ts';
import { Admin } from '../support/admin.ts';
import { binding, RBAC_GROUP } from '../support/rbac.ts';
import type { Programs } from './programs.ts';
import { metricTotal, type Roles } from './usage.ts';

const run = promisify(execFile);

export const WIDGET = { apiVersion: 'bench.longshore.dev/v1', kind: 'Widget' };
export const CHILD = { apiVersion: 'v1', kind: 'ConfigMap' };
export const PATIENCE_MS = 600_000;

const NAMESPACES = 10;
/** Time for the load generator to start and connect, so that this is no part of a measurement. */
export const DRIVER_START_MS = 500;
export const SYSTEM_NAMESPACE = 'longshore-system';
const WORKLOAD_RULES = [
  { apiGroups: ['bench.longshore.dev'], resources: ['*'], verbs: ['*'] },
  { apiGroups: [''], resources: ['configmaps', 'events', 'namespaces'], verbs: ['*'] },
  { apiGroups: ['coordination.k8s.io'], resources: ['leases'], verbs: ['*'] },
];

/** As `keyOf` in driver/seed.go. */
export const namespaceOf = (number: number) => `bench-${String(number).padStart(4, '0')}`;
export const keyOf = (number: number) =>
  `${namespaceOf(number % NAMESPACES)}/widget-${String(number).padStart(7, '0')}`;

/** The wall-clock times of one change, in milliseconds. */
export type Sample = Record<'sent' | 'stored' | 'child' | 'status', number>;

export type Flags = Record<string, string | number | boolean>;

/** A control plane with the workload installed, and the load generator that drives it. */
export class Cluster {
  readonly plane: ControlPlane;
  readonly admin: Admin;
  readonly programs: Programs;
  /** For every process that is started beside it. */
  readonly onCrash: (error: Error) => void;

  private constructor(plane: ControlPlane, programs: Programs, onCrash: (error: Error) => void) {
    this.onCrash = onCrash;
    this.plane = plane;
    this.admin = new Admin(plane);
    this.programs = programs;
  }

  static async start(programs: Programs, onCrash: (error: Error) => void): Promise<Cluster> {
    return new Cluster(await startControlPlane({ controllerManager: false, onCrash }), programs, onCrash);
  }

  get roles(): Roles {
    const { apiServer, etcd } = this.plane.pids;
    return { apiServer: [apiServer], etcd: [etcd], harness: [process.pid] };
  }

  kubeconfigOf(account: string): string {
    return join(this.plane.directory, `${account}.kubeconfig`);
  }

  /** Installs the workload, and gives each side and the load generator a ServiceAccount token. */
  async prepare(): Promise<void> {
    const { admin } = this;
    await this.createSystemNamespace();
    for (let n = 0; n < NAMESPACES; n++) await admin.createNamespace(namespaceOf(n));
    await this.install(this.programs.workload);
    for (const name of ['peer', 'client-node', 'driver']) {
      const account = { name, namespace: SYSTEM_NAMESPACE };
      await admin.apply({ apiVersion: 'v1', kind: 'ServiceAccount', metadata: account });
      const role = { apiVersion: `${RBAC_GROUP}/v1`, kind: 'ClusterRole', metadata: { name } };
      await admin.apply({ ...role, rules: WORKLOAD_RULES });
      await admin.apply(binding(name, `ClusterRole/${name}`, [{ kind: 'ServiceAccount', ...account }]));
    }
    for (const name of ['longshore', 'peer', 'client-node', 'driver']) await this.issueKubeconfig(name);
    await this.drive('capture');
  }

  async createSystemNamespace(): Promise<void> {
    await this.admin.createNamespace(SYSTEM_NAMESPACE);
  }

  async issueToken(account: string): Promise<string> {
    const path = `/api/v1/namespaces/${SYSTEM_NAMESPACE}/serviceaccounts/${account}/token`;
    return (await this.admin.request('POST', path, { spec: { expirationSeconds: 86_400 } })).status.token;
  }

  async issueKubeconfig(account: string, server = this.plane.server): Promise<void> {
    const token = await this.issueToken(account);
    await writeKubeconfig(this.kubeconfigOf(account), { ...this.plane, server, token });
  }

  /** Applies the CRDs and permissions that Longshore generates for `functions`. */
  async install(functions: string): Promise<void> {
    const print = (what: string) =>
      run(process.execPath, [this.programs.longshore, 'manifests', what, '--functions', functions], {
        env: {},
      });
    for (const { stdout } of await Promise.all([print('crds'), print('rbac')])) {
      for (const document of parseAllDocuments(stdout)) await this.admin.apply(document.toJS());
    }
  }

  /** Runs a command of driver/main.go. Aborting `cue` sends it a line, which as a rule ends it. */
  async drive<Result>(command: string, flags: Flags = {}, cue?: AbortSignal): Promise<Result> {
    const { etcdUrl: etcd, directory } = this.plane;
    const kubeconfig = this.kubeconfigOf('driver');
    const all = { etcd, kubeconfig, template: join(directory, 'template.json'), ...flags };
    const args = Object.entries(all).map(([name, value]) => `-${name}=${value}`);
    const running = run(this.programs.driver, [...args, command], {
      env: {},
      timeout: PATIENCE_MS,
      maxBuffer: Infinity,
    });
    cue?.addEventListener('abort', () => running.child.stdin!.write('\n'));
    return JSON.parse((await running).stdout);
  }

  /** Leaves exactly `count` converged widgets. No controller may be running. */
  async populate(count: number): Promise<void> {
    await this.drive('clear');
    await this.drive('seed', { count });
  }

  /** Changes widgets ten times a second once `event` is over. Returns the seconds from its start to the first child. */
  async firstServedAfter(event: () => Promise<void>, among: number): Promise<number> {
    const over = new AbortController();
    const flags = { among, interval: '100ms', 'until-served': true };
    const probing = this.drive<Sample[]>('probe', flags, over.signal);
    await delay(DRIVER_START_MS);
    const startedAt = Date.now();
    await event();
    over.abort();
    return (Math.min(...(await probing).map(({ child }) => child)) - startedAt) / 1000;
  }

  /** The API server's own count of requests for the workload's kinds, and of writes to Leases. */
  async requests(): Promise<{ reads: number; writes: number; leases: number }> {
    const { kubectl, kubeconfig } = this.plane;
    const { stdout } = await run(kubectl, ['--kubeconfig', kubeconfig, 'get', '--raw', '/metrics'], {
      env: {},
      maxBuffer: Infinity,
    });
    const total = (resource: RegExp, verb: RegExp) =>
      metricTotal(stdout, 'apiserver_request_total', { resource, verb });
    const writing = /^(POST|PUT|PATCH|APPLY|DELETE)$/;
    return {
      reads: total(/^(widgets|configmaps)$/, /^(GET|LIST)$/),
      writes: total(/^(widgets|configmaps|events)$/, writing),
      leases: total(/^leases$/, writing),
    };
  }

  async stop(): Promise<void> {
    this.admin.close();
    await this.plane.stop();
  }
}
