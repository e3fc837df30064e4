import { execFile } from 'node:child_process';
import { appendFileSync } from 'node:fs';
import { cp, mkdir, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { promisify } from 'node:util';
import { parseAllDocuments } from 'yaml';
import { type ControlPlane, startControlPlane } from '../../infra/sandbox/control-plane.ts';
import { startTcpProxy } from '../support/tcp-proxy.ts';
import { type Break, Build } from './build.ts';
import { Api, pathOf } from './checker/api.ts';
import { AuditLog, auditPolicy } from './checker/audit-log.ts';
import type { Finding } from './checker/rules.ts';
import { Replica } from './processes.ts';
import { Random } from './random.ts';
import { type ChaosRedis, startTopology, type TopologyName } from './redis.ts';
import { Workload } from './workload.ts';

const NAMESPACE = 'longshore-system';
const ACCOUNT = 'longshore';
const USER = `system:serviceaccount:${NAMESPACE}:${ACCOUNT}`;
const SEAT_HOLDER = 'seat-holder';
const WATCHERS = 2;
const WORKERS = 3;

export interface RigOptions {
  /** For the build, the credentials and the logs. */
  directory: string;
  seed: string;
  topology: TopologyName;
  broken?: Break;
}

/** A control plane, a Redis and Longshore's processes, with the handles that faults pull. */
export class Rig {
  readonly plane: ControlPlane;
  readonly redis: ChaosRedis;
  readonly build: Build;
  readonly api: Api;
  readonly audit: AuditLog;
  readonly workload: Workload;
  readonly watchers: Replica[] = [];
  readonly workers: Replica[] = [];
  /** Processes that ended unasked, and what a fault found while it lasted. */
  readonly findings: Finding[] = [];
  /** When each connection to the API server was opened. */
  readonly connections: number[] = [];
  private readonly directory: string;
  private readonly logs: string;
  private readonly counting: NodeJS.Timeout;
  private tokens = 0;

  private constructor(options: RigOptions, build: Build, plane: ControlPlane, redis: ChaosRedis) {
    this.directory = options.directory;
    this.logs = join(options.directory, 'logs');
    this.build = build;
    this.plane = plane;
    this.redis = redis;
    this.api = new Api(plane);
    this.audit = new AuditLog(plane.auditLog);
    this.workload = new Workload(this.api, new Random(`${options.seed}/workload`));
    this.counting = setInterval(() => {
      const accepted = this.replicas.reduce((sum, { setup }) => sum + setup.apiProxy.accepted, 0);
      while (this.connections.length < accepted) this.connections.push(Date.now());
    }, 100);
  }

  /** The replicas are not started yet. */
  static async start(options: RigOptions): Promise<Rig> {
    const build = await Build.copy(join(options.directory, 'build'), options.broken);
    const [plane, redis, manifests] = await Promise.all([
      startControlPlane({ controllerManager: false, auditPolicy: auditPolicy(USER) }),
      startTopology(options.topology),
      Promise.all(['crds', 'rbac'].map((what) => printManifests(build, what))),
    ]);
    const rig = new Rig(options, build, plane, redis);
    await mkdir(rig.logs);
    await rig.api.apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: NAMESPACE } });
    for (const object of [...manifests.flat(), ...NARROW_LEVEL]) await rig.api.apply(object);
    await rig.rotateToken();
    for (let i = 1; i <= WATCHERS; i++) rig.watchers.push(await rig.replica(`watcher-${i}`, 'watch'));
    for (let i = 1; i <= WORKERS; i++) rig.workers.push(await rig.replica(`worker-${i}`, 'work'));
    return rig;
  }

  get replicas(): Replica[] {
    return [...this.watchers, ...this.workers];
  }

  note(line: string): void {
    appendFileSync(join(this.logs, 'timeline.log'), `${new Date().toISOString()} ${line}\n`);
  }

  /** What `/due` answers. */
  async work(): Promise<{ settled: boolean; controllers: Record<string, any>[] }> {
    return JSON.parse(await this.watchers[0]!.current.get('/due'));
  }

  /** Replaces the token file, and revokes the token that it held by deleting the Secret that it is bound to. */
  async rotateToken(): Promise<void> {
    const name = `token-${++this.tokens}`;
    await this.api.apply({ apiVersion: 'v1', kind: 'Secret', metadata: { namespace: NAMESPACE, name } });
    const spec = { expirationSeconds: 86_400, boundObjectRef: { apiVersion: 'v1', kind: 'Secret', name } };
    const path = `${pathOf(`serviceaccounts/${NAMESPACE}/${ACCOUNT}`)}/token`;
    const { status } = await this.api.send('POST', path, { spec });
    await writeFile(join(this.directory, name), status.token, { mode: 0o600 });
    await rename(join(this.directory, name), join(this.directory, 'token'));
    await this.api.delete(`secrets/${NAMESPACE}/token-${this.tokens - 1}`);
  }

  /** Has the API server answer Longshore with 429 and Retry-After, by moving it to a level whose one seat is taken. */
  async throttle(ms: number): Promise<void> {
    const subjects = [USER, SEAT_HOLDER].map((name) => ({ kind: 'User', user: { name } }));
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

  /** Ends every process, and leaves the API server's logs beside theirs. */
  async stop(): Promise<void> {
    clearInterval(this.counting);
    await Promise.all(this.replicas.map((replica) => replica.close()));
    this.api.close();
    for (const name of ['audit.log', 'kube-apiserver.log'])
      await cp(join(this.plane.directory, name), join(this.logs, name));
    await Promise.all([this.plane.stop(), this.redis.stop()]);
  }

  private async replica(name: string, command: 'watch' | 'work'): Promise<Replica> {
    const apiProxy = await startTcpProxy(Number(new URL(this.plane.server).port));
    const cluster = {
      server: `https://127.0.0.1:${apiProxy.port}`,
      'certificate-authority': this.plane.caFile,
    };
    const kubeconfig = {
      apiVersion: 'v1',
      kind: 'Config',
      clusters: [{ name: 'chaos', cluster }],
      users: [{ name: 'chaos', user: { tokenFile: 'token' } }],
      contexts: [{ name: 'chaos', context: { cluster: 'chaos', user: 'chaos' } }],
      'current-context': 'chaos',
    };
    const KUBECONFIG = join(this.directory, `${name}.kubeconfig`);
    await writeFile(KUBECONFIG, JSON.stringify(kubeconfig));

    const env: Replica['setup']['env'] = { ...this.redis.env, KUBECONFIG, LONGSHORE_LISTEN: '127.0.0.1:0' };
    // Sentinels and cluster nodes give out each other's real addresses, so no proxy can stand in front of them.
    const url = env.REDIS_URL ? new URL(env.REDIS_URL) : undefined;
    const redisProxy = url && (await startTcpProxy(Number(url.port)));
    if (url) env.REDIS_URL = Object.assign(url, { port: redisProxy!.port }).href;
    const report = (finding: Finding) => void this.findings.push(finding);
    const { build, logs: logDirectory } = this;
    return new Replica({ name, command, build, env, logDirectory, apiProxy, redisProxy, report });
  }
}

async function printManifests(build: Build, what: string): Promise<object[]> {
  const args = [build.main, 'manifests', what, '--functions', build.functions];
  const { stdout } = await promisify(execFile)(process.execPath, args, { env: {} });
  return parseAllDocuments(stdout).map((document) => document.toJS());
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
