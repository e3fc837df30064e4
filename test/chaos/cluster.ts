import { cp, mkdir, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { type ControlPlane, startControlPlane } from '../../infra/sandbox/control-plane.ts';
import { startTcpProxy, type TcpProxy } from '../support/tcp-proxy.ts';
import { Api, pathOf } from './checker/api.ts';
import { ACCOUNTS, AUDIT_POLICY, AuditLog } from './checker/audit-log.ts';
import { Random } from './random.ts';
import { Workload } from './workload.ts';

export const SYSTEM_NAMESPACE = 'longshore-system';
const SEAT_HOLDER = 'seat-holder';

export interface ClusterOptions {
  /** As TENANT/NAME. */
  ref: string;
  /** For the credentials. */
  directory: string;
  seed: string;
  /** How many clusters share the work that a lone one has. */
  among: number;
}

/** A control plane with a workload and an audit log of its own. */
export class Cluster {
  readonly ref: string;
  readonly name: string;
  readonly plane: ControlPlane;
  readonly api: Api;
  readonly audit: AuditLog;
  readonly workload: Workload;
  /** In a fleet, all of Longshore's connections to the API server pass it. The workload's do not. */
  door: TcpProxy | undefined;
  /** When each connection to the API server was opened. */
  readonly connections: number[] = [];
  /** The ServiceAccount that Longshore acts as. */
  account = { namespace: SYSTEM_NAMESPACE, name: 'longshore' };
  /** Hands a new token to those who do not read it from the file. */
  onToken: ((token: string) => Promise<unknown>) | undefined;
  private readonly directory: string;
  private readonly proxies: TcpProxy[] = [];
  private readonly counting: NodeJS.Timeout;
  private tokens = 0;

  private constructor({ ref, directory, seed, among }: ClusterOptions, plane: ControlPlane) {
    this.ref = ref;
    this.name = ref.split('/')[1]!;
    this.directory = join(directory, this.name);
    this.plane = plane;
    this.api = new Api(plane);
    this.audit = new AuditLog(plane.auditLog);
    const random = new Random(among > 1 ? `${seed}/${ref}` : `${seed}/workload`);
    this.workload = new Workload(this.api, random, ref, among);
    this.counting = setInterval(() => {
      const counted = this.door ? [this.door] : this.proxies;
      const accepted = counted.reduce((sum, proxy) => sum + proxy.accepted, 0);
      while (this.connections.length < accepted) this.connections.push(Date.now());
    }, 100);
  }

  static async start(options: ClusterOptions): Promise<Cluster> {
    const plane = await startControlPlane({ controllerManager: false, auditPolicy: AUDIT_POLICY });
    const cluster = new Cluster(options, plane);
    await mkdir(cluster.directory, { recursive: true });
    if (options.among > 1) cluster.door = await startTcpProxy(cluster.port);
    await cluster.install([
      { apiVersion: 'v1', kind: 'Namespace', metadata: { name: SYSTEM_NAMESPACE } },
      ...NARROW_LEVEL,
    ]);
    return cluster;
  }

  /** Where Longshore's connections go. */
  get port(): number {
    return this.door?.port ?? Number(new URL(this.plane.server).port);
  }

  async install(objects: object[]): Promise<void> {
    for (const object of objects) await this.api.apply(object);
  }

  /** One process's own way to the API server, and the path of a kubeconfig that takes it. */
  async openAccess(name: string): Promise<{ apiProxy: TcpProxy; kubeconfig: string }> {
    const apiProxy = await startTcpProxy(this.port);
    this.proxies.push(apiProxy);
    const kubeconfig = join(this.directory, `${name}.kubeconfig`);
    const cluster = {
      server: `https://127.0.0.1:${apiProxy.port}`,
      'certificate-authority': this.plane.caFile,
    };
    await writeFile(kubeconfig, kubeconfigOf(cluster, { tokenFile: 'token' }));
    return { apiProxy, kubeconfig };
  }

  /** Replaces the token, and revokes the last one by deleting the Secret that it is bound to. */
  async rotateToken(): Promise<void> {
    const { namespace, name: account } = this.account;
    const name = `token-${++this.tokens}`;
    await this.api.apply({ apiVersion: 'v1', kind: 'Secret', metadata: { namespace, name } });
    const spec = { expirationSeconds: 86_400, boundObjectRef: { apiVersion: 'v1', kind: 'Secret', name } };
    const path = `${pathOf(`serviceaccounts/${namespace}/${account}`)}/token`;
    const { status } = await this.api.send('POST', path, { spec });
    await writeFile(join(this.directory, name), status.token, { mode: 0o600 });
    await rename(join(this.directory, name), join(this.directory, 'token'));
    await this.onToken?.(status.token);
    await this.api.delete(`secrets/${namespace}/token-${this.tokens - 1}`);
  }

  /** Has the API server answer Longshore with 429 and Retry-After, by moving it to a level whose one seat is taken. */
  async throttle(ms: number): Promise<void> {
    const subjects = [
      { kind: 'Group', group: { name: ACCOUNTS } },
      { kind: 'User', user: { name: SEAT_HOLDER } },
    ];
    const all = { verbs: ['*'], apiGroups: ['*'], resources: ['*'], namespaces: ['*'], clusterScope: true };
    await this.api.apply({
      apiVersion: 'flowcontrol.apiserver.k8s.io/v1',
      kind: 'FlowSchema',
      metadata: { name: 'narrow' },
      spec: {
        priorityLevelConfiguration: { name: 'narrow' },
        matchingPrecedence: 2,
        rules: [{ subjects, resourceRules: [all] }],
      },
    });
    const seats = [this.api.holdSeat(SEAT_HOLDER)];
    const taking = setInterval(() => seats.push(this.api.holdSeat(SEAT_HOLDER)), 250);
    await delay(ms);
    clearInterval(taking);
    seats.forEach((seat) => seat.destroy());
    await this.api.delete('flowschemas//narrow');
  }

  /** Leaves the API server's logs in `logs`. */
  async stop(logs: string): Promise<void> {
    clearInterval(this.counting);
    this.api.close();
    await Promise.all([this.door, ...this.proxies].map(async (proxy) => proxy?.stop()));
    for (const name of ['audit.log', 'kube-apiserver.log'])
      await cp(join(this.plane.directory, name), join(logs, `${this.name}.${name}`));
    await this.plane.stop();
  }
}

export function kubeconfigOf(cluster: object, user: object): string {
  return JSON.stringify({
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'chaos', cluster }],
    users: [{ name: 'chaos', user }],
    contexts: [{ name: 'chaos', context: { cluster: 'chaos', user: 'chaos' } }],
    'current-context': 'chaos',
  });
}

const NARROW_LEVEL = [
  {
    apiVersion: 'flowcontrol.apiserver.k8s.io/v1',
    kind: 'PriorityLevelConfiguration',
    metadata: { name: 'narrow' },
    spec: {
      type: 'Limited',
      limited: { nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: { type: 'Reject' } },
    },
  },
  {
    apiVersion: 'rbac.authorization.k8s.io/v1',
    kind: 'ClusterRoleBinding',
    metadata: { name: SEAT_HOLDER },
    subjects: [{ kind: 'User', name: SEAT_HOLDER }],
    roleRef: { kind: 'ClusterRole', name: 'cluster-admin' },
  },
];
