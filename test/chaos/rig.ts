import assert from 'node:assert/strict';
import { appendFileSync } from 'node:fs';
import { mkdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { startGatewayFront } from '../support/agents.ts';
import { type Env, NODE_FLAGS } from '../support/cli-process.ts';
import { startTcpProxy, type TcpProxy } from '../support/tcp-proxy.ts';
import { until } from '../support/until.ts';
import { type Break, Build } from './build.ts';
import { versionIn } from './checker/rollout.ts';
import type { Finding } from './checker/rules.ts';
import { Cluster, kubeconfigOf, SYSTEM_NAMESPACE } from './cluster.ts';
import { Deployer } from './deployer.ts';
import { Replica } from './processes.ts';
import { type ChaosRedis, startTopology, type TopologyName } from './redis.ts';

const HUB = `${SYSTEM_NAMESPACE}/hub`;
const TENANT = 'shop';
/** The first is dialled, and the second is behind the agents. */
const MEMBERS = [`${TENANT}/direct`, `${TENANT}/edge`];
const WATCHERS = 2;
const WORKERS = { lone: 3, fleet: 2 };
const GATEWAYS = 2;
const AGENTS = 2;
/** A fleet is short of CPU, so its programs trade memory and peak speed for it, as under vitest. */
const LEAN_GO = { GOGC: '400', GOMAXPROCS: '1' };
const LEAN_NODE = ['--no-opt', '--min-semi-space-size=16', '--single-threaded-gc'];

export interface RigOptions {
  /** For the build, the credentials and the logs. */
  directory: string;
  seed: string;
  topology: TopologyName;
  fleet?: boolean;
  broken?: Break;
}

/** The clusters, a Redis and Longshore's processes, with the handles that faults pull. */
export class Rig {
  /** The hub comes first. Without a fleet it is the only one. */
  readonly clusters: Cluster[];
  readonly hub: Cluster;
  readonly redis: ChaosRedis;
  readonly build: Build;
  readonly watchers: Replica[] = [];
  readonly workers: Replica[] = [];
  readonly gateways: Replica[] = [];
  readonly agents: Replica[] = [];
  /** In a fleet the tally function is deployed, and otherwise it is part of the image. */
  deployer: Deployer | undefined;
  /** Every tunnel of the agents passes it. */
  tunnels: TcpProxy | undefined;
  /** Processes that ended unasked, and what a fault found while it lasted. */
  readonly findings: Finding[] = [];
  private readonly logs: string;
  private readonly env: Env;
  private readonly servers: { stop(): Promise<unknown> }[] = [];

  private constructor(directory: string, build: Build, clusters: Cluster[], redis: ChaosRedis) {
    this.logs = join(directory, 'logs');
    this.build = build;
    this.clusters = clusters;
    this.hub = clusters[0]!;
    this.redis = redis;
    this.env = { ...redis.env, LONGSHORE_LISTEN: '127.0.0.1:0' };
  }

  /** The watchers and workers are not started yet. */
  static async start({ directory, seed, topology, fleet, broken }: RigOptions): Promise<Rig> {
    const build = await Build.copy(join(directory, 'build'), broken);
    if (fleet) Object.assign(process.env, LEAN_GO);
    const refs = fleet ? [HUB, ...MEMBERS] : [HUB];
    const [clusters, redis, crds, rbac] = await Promise.all([
      Promise.all(refs.map((ref) => Cluster.start({ ref, directory, seed, among: refs.length }))),
      startTopology(topology),
      build.print(['manifests', 'crds']),
      build.print(['manifests', 'rbac', ...(fleet ? ['--hub'] : [])]),
    ]);
    const rig = new Rig(directory, build, clusters, redis);
    await mkdir(rig.logs);
    await rig.hub.install([...crds, ...rbac]);
    await rig.hub.rotateToken();
    if (fleet) await rig.formFleet(crds);
    else rig.hub.workload.model.allow(String(build.release));
    for (let i = 1; i <= WATCHERS; i++) rig.watchers.push(await rig.role(`watcher-${i}`, 'watch'));
    for (let i = 1; i <= WORKERS[fleet ? 'fleet' : 'lone']; i++)
      rig.workers.push(await rig.role(`worker-${i}`, 'work'));
    return rig;
  }

  get replicas(): Replica[] {
    return [...this.watchers, ...this.workers];
  }

  /** The release of the tally function that should write in a cluster. */
  releaseIn({ ref }: Cluster): string {
    return this.deployer ? versionIn(this.deployer.rollout, ref).release : String(this.build.release);
  }

  note(line: string): void {
    appendFileSync(join(this.logs, 'timeline.log'), `${new Date().toISOString()} ${line}\n`);
  }

  /** What `/due` answers. */
  async work(): Promise<{ settled: boolean; controllers: Record<string, any>[] }> {
    return JSON.parse(await this.watchers[0]!.current.get('/due'));
  }

  /** Resolves once every agent has a tunnel to every gateway. */
  async allTunnels(): Promise<void> {
    const counts = () => this.agents.map(({ current }) => current.tunnels());
    await until(() => assert.deepEqual(counts(), Array(AGENTS).fill(GATEWAYS), 'an agent lacks a tunnel'));
  }

  /** Ends every process, and leaves the API servers' logs beside theirs. */
  async stop(): Promise<void> {
    await Promise.all([...this.replicas, ...this.gateways, ...this.agents].map((replica) => replica.close()));
    await Promise.all(this.clusters.map((cluster) => cluster.stop(this.logs)));
    await Promise.all([this.redis, ...this.servers].map((server) => server.stop()));
  }

  private async formFleet(crds: object[]): Promise<void> {
    const [, direct, edge] = this.clusters;
    const front = await startGatewayFront(GATEWAYS);
    this.tunnels = await startTcpProxy(Number(new URL(front.url).port));
    this.servers.push(front, this.tunnels);
    Object.assign(this.env, {
      LONGSHORE_HUB: 'true',
      LONGSHORE_ALLOWED_SERVERS: '127.0.0.1',
      LONGSHORE_AGENT_RELAYS: front.relays,
    });
    await this.hub.install([{ apiVersion: 'v1', kind: 'Namespace', metadata: { name: TENANT } }]);
    this.deployer = await Deployer.start(this.build, this.clusters);
    const url = `--agent-url=https://127.0.0.1:${this.tunnels.port}`;
    for (let i = 0; i < GATEWAYS; i++)
      this.gateways.push(await this.role(`gateway-${i + 1}`, 'serve', ...front.flagsOf(i), url));
    this.gateways.forEach((gateway) => gateway.start());
    await Promise.all([this.register(direct!, crds), this.putBehindAgents(edge!)]);
  }

  private async register(member: Cluster, crds: object[]): Promise<void> {
    await member.install([...crds, ...(await this.build.print(['manifests', 'rbac', '--member']))]);
    const cluster = {
      server: `https://127.0.0.1:${member.port}`,
      'certificate-authority-data': await readFile(member.plane.caFile, 'base64'),
    };
    member.onToken = (token) =>
      this.hub.api.apply({
        apiVersion: 'v1',
        kind: 'Secret',
        metadata: {
          namespace: TENANT,
          name: member.name,
          labels: { 'longshore.dev/secret-type': 'cluster' },
        },
        data: { kubeconfig: btoa(kubeconfigOf(cluster, { token })) },
      });
    await member.rotateToken();
  }

  private async putBehindAgents(member: Cluster): Promise<void> {
    await Promise.all(this.gateways.map(({ current }) => current.ready()));
    const add = ['cluster', 'add', member.ref, '--agent', '--crds'];
    const manifest = await this.build.print(add, { KUBECONFIG: this.hub.plane.kubeconfig });
    await member.install(manifest);
    const { namespace, name } = manifest.find(({ kind }) => kind === 'Deployment').metadata;
    member.account = { namespace, name };
    await member.rotateToken();
    const args = () => ['agent', `--namespace=${namespace}`, `--secret=${name}`];
    for (let i = 1; i <= AGENTS; i++) this.agents.push(await this.replica(`agent-${i}`, member, args, {}));
    this.agents.forEach((agent) => agent.start());
    await this.allTunnels();
  }

  private role(name: string, command: string, ...flags: string[]): Promise<Replica> {
    const args = () => [command, '--functions', this.deployer ? 'rbac' : this.build.functions, ...flags];
    return this.replica(name, this.hub, args, this.env);
  }

  private async replica(name: string, home: Cluster, args: () => string[], given: Env): Promise<Replica> {
    const { apiProxy, kubeconfig } = await home.openAccess(name);
    const env: Env = { ...given, KUBECONFIG: kubeconfig };
    // Sentinels and cluster nodes give out each other's real addresses, so no proxy can stand in front of them.
    const url = env.REDIS_URL ? new URL(env.REDIS_URL) : undefined;
    const redisProxy = url && (await startTcpProxy(Number(url.port)));
    if (url) env.REDIS_URL = Object.assign(url, { port: redisProxy!.port }).href;
    if (redisProxy) this.servers.push(redisProxy);
    const report = (finding: Finding) => void this.findings.push(finding);
    const { build, logs: logDirectory } = this;
    const program = [...(this.deployer ? LEAN_NODE : NODE_FLAGS), build.main];
    return new Replica({ name, program, args, env, logDirectory, apiProxy, redisProxy, report });
  }
}
