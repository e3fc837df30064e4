/**
 * Runs Longshore on a real control plane and Redis, under exactly the permissions that `rbacOf` generates.
 *
 *   let harness: Harness;
 *   beforeAll(async () => void (harness = await startHarness()));   // one for each file
 *   afterEach(() => harness.reset());                               // ends every installation
 *   afterAll(() => harness.stop());
 *
 *   const app = await harness.install([website], { namespaces: ['shop'] }); // CRDs, RBAC, a token
 *   await app.start();                       // a watcher and a pool in this process, ready
 *   await app.startWebhooks();               // served on loopback, registered, ready
 *   await harness.admin.apply(site);         // also get, list, create, patch, delete: see admin.ts
 *   await expect.poll(() => harness.admin.get(Deployment, 'shop/site')).toBeDefined();
 *   await app.settled();
 *   app.logs;  await app.writes();  await app.metric('longshore_reconciles_total', { result: 'error' });
 *
 *   const worker = app.spawn(['work', '--functions', 'rbac']);      // a process: see cli-process.ts
 *   await worker.ready();  worker.signal('SIGSTOP');  await worker.stop();
 *
 * Each installation has its own ServiceAccount and Redis prefix. Objects that a test makes stay in the cluster.
 * Processes run from dist/, which `npx tsc` refreshes. TEST_LOG=1 prints the logs of in-process roles.
 */
import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import {
  type ControlPlane,
  type ControlPlaneOptions,
  startControlPlane,
} from '../../infra/sandbox/control-plane.ts';
import { writeKubeconfig } from '../../infra/sandbox/kubeconfig.ts';
import { type RedisOptions, type RedisServer, startRedis } from '../../infra/sandbox/redis.ts';
import { whenKnown } from '../../worker/fleet/members.ts';
import type { WebhookOptions } from '../../worker/gateway/webhooks/role.ts';
import { openFleet } from '../../worker/manager/runtime.ts';
import { FLEET, hubAccessOf } from '../../worker/manager/settings/fleet.ts';
import { readRedisSettings } from '../../worker/manager/settings/redis.ts';
import { readSettings, type SettingValues } from '../../worker/manager/settings/settings.ts';
import { crdsOf, type Definition, isController } from '../../worker/manifests/crds.ts';
import { rbacOf } from '../../worker/manifests/rbac.ts';
import type { Fleet } from '../../worker/model/cluster.ts';
import { Metrics } from '../../worker/model/metrics.ts';
import type { Role, Runtime } from '../../worker/model/runtime.ts';
import type { WatcherOptions } from '../../worker/watcher/watcher.ts';
import { Admin } from './admin.ts';
import { capturedLog } from './captured-log.ts';
import { CliProcess, type Env, type LogLine } from './cli-process.ts';
import { until } from './until.ts';

export const SYSTEM_NAMESPACE = 'longshore-system';
const WRITE_VERBS = ['create', 'update', 'patch', 'delete', 'deletecollection'];
const IDLE_READS = 5;

const AUDIT_POLICY = {
  omitStages: ['RequestReceived'],
  rules: [{ level: 'Metadata', userGroups: [`system:serviceaccounts:${SYSTEM_NAMESPACE}`] }],
};

export interface InstallOptions {
  /** As WATCH_NAMESPACE. They are created. Default: all. */
  namespaces?: string[];
  /** False leaves the CRDs to the test. */
  crds?: boolean;
  /** Variables that name another Redis, such as REDIS_URL. Default: the harness's own. */
  redis?: Env;
  /** Fleet settings by name, such as `{ hub: true, allowedServers: '127.0.0.1' }`. The tenants' namespaces are created. */
  fleet?: Partial<Record<keyof typeof FLEET, string | number | boolean | string[]>>;
}

/** A request in the audit log. A watch is listed when it opens. */
export interface AuditedRequest {
  verb: string;
  resource?: string;
  subresource?: string;
  namespace?: string;
  name?: string;
  code: number;
  uri: string;
  userAgent: string;
}

export interface Harness {
  plane: ControlPlane;
  redis: RedisServer;
  admin: Admin;
  install(definitions: Definition[], options?: InstallOptions): Promise<Installation>;
  /** Ends the roles and processes of every installation. */
  reset(): Promise<void>;
  stop(): Promise<void>;
}

/** kube-controller-manager, and so garbage collection, runs only with `controllerManager: true`. */
export async function startHarness(
  options: ControlPlaneOptions & { redis?: RedisOptions } = {},
): Promise<Harness> {
  const [plane, redis] = await Promise.all([
    startControlPlane({ controllerManager: false, auditPolicy: AUDIT_POLICY, ...options }),
    startRedis(options.redis),
  ]);
  const admin = new Admin(plane);
  const installations: Installation[] = [];
  let installed = 0;
  const harness: Harness = {
    plane,
    redis,
    admin,
    async install(definitions, installOptions = {}) {
      const installation = new Installation(harness, `longshore-${++installed}`, definitions, installOptions);
      installations.push(installation);
      await installation.prepare();
      return installation;
    },
    async reset() {
      await Promise.all(installations.splice(0).map((installation) => installation.stop()));
    },
    async stop() {
      await harness.reset();
      admin.close();
      await Promise.all([plane.stop(), redis.stop()]);
    },
  };
  return harness;
}

export class Installation {
  /** The name of its ServiceAccount, and its Redis prefix. */
  readonly name: string;
  readonly user: string;
  readonly kubeconfig: string;
  /** What `rbacOf` gave. Delete one and apply it again to take a permission away for a while. */
  readonly rbac: any[];
  /** The variables that `spawn` sets. */
  readonly env: Env;
  /** What its in-process roles logged, debug lines included. */
  readonly logs: LogLine[] = [];
  readonly metrics = new Metrics();
  /** What its in-process roles get. Pass it to `drain`, `plan` or `WorkReport`. */
  runtime!: Runtime;
  private fleet?: Fleet;
  private readonly settings: SettingValues<typeof FLEET>;
  private readonly harness: Harness;
  private readonly definitions: Definition[];
  private readonly options: InstallOptions;
  private readonly roles = new Set<Role>();
  private readonly processes: CliProcess[] = [];
  private readonly watcherProcesses: CliProcess[] = [];

  constructor(harness: Harness, name: string, definitions: Definition[], options: InstallOptions) {
    const { namespaces } = options;
    this.harness = harness;
    this.name = name;
    this.definitions = definitions;
    this.options = options;
    this.user = `system:serviceaccount:${SYSTEM_NAMESPACE}:${name}`;
    this.kubeconfig = join(harness.plane.directory, `${name}.kubeconfig`);
    this.settings = readSettings(FLEET, { ...options.fleet, serviceAccount: name }, {});
    this.rbac = rbacOf(definitions, { ...this.settings, namespaces, hub: hubAccessOf(this.settings) });
    const fleetVariables = Object.entries(options.fleet ?? {}).map(([key, value]) => [
      FLEET[key as keyof typeof FLEET].variable,
      String(value),
    ]);
    this.env = {
      ...Object.fromEntries(fleetVariables),
      ...(options.redis ?? { REDIS_URL: harness.redis.url }),
      KUBECONFIG: this.kubeconfig,
      WATCH_NAMESPACE: namespaces?.join(','),
      LONGSHORE_REDIS_PREFIX: name,
      LONGSHORE_SERVICE_ACCOUNT: name,
      LONGSHORE_LISTEN: '127.0.0.1:0',
    };
  }

  /** Called by `Harness.install`. */
  async prepare(): Promise<void> {
    const { admin, plane } = this.harness;
    const { namespaces, crds = true } = this.options;
    for (const name of [SYSTEM_NAMESPACE, ...(namespaces ?? []), ...(this.settings.tenants ?? [])]) {
      if (!(await admin.get({ apiVersion: 'v1', kind: 'Namespace' }, name)))
        await admin.createNamespace(name);
    }
    const metadata = { namespace: SYSTEM_NAMESPACE, name: this.name };
    await admin.apply({ apiVersion: 'v1', kind: 'ServiceAccount', metadata });
    for (const object of [...this.rbac, ...(crds ? crdsOf(this.definitions) : [])]) await admin.apply(object);
    const tokenPath = `/api/v1/namespaces/${SYSTEM_NAMESPACE}/serviceaccounts/${this.name}/token`;
    const { status } = await admin.request('POST', tokenPath, { spec: { expirationSeconds: 86_400 } });
    await writeKubeconfig(this.kubeconfig, {
      server: plane.server,
      caFile: plane.caFile,
      token: status.token,
    });

    const controllers = this.definitions
      .filter(isController)
      .map((controller) => ({ controller, version: 'test' }));
    const user = { controllers, log: capturedLog(this.logs) };
    const fleet = await openFleet({ ...this.settings, kubeconfig: this.kubeconfig, namespaces }, user);
    this.runtime = { ...user, fleet, redis: readRedisSettings({}, this.env)!, metrics: this.metrics };
    this.fleet = fleet;
    await whenKnown(fleet, 120_000);
  }

  /** `runtime` replaces parts of the installation's, such as `controllers` with another version. */
  async startWatcher(options: Partial<WatcherOptions> = {}, runtime?: Partial<Runtime>): Promise<Role> {
    const { startWatcher } = await import('../../worker/watcher/watcher.ts');
    const defaults = { resyncPeriod: 36e6, systemNamespace: SYSTEM_NAMESPACE };
    return this.track(startWatcher({ ...this.runtime, ...runtime }, { ...defaults, ...options }));
  }

  async startPool(
    options: { concurrency?: number; shutdownGrace?: number } = {},
    runtime?: Partial<Runtime>,
  ): Promise<Role> {
    const { startPool } = await import('../../worker/pool/pool.ts');
    const defaults = { concurrency: 16, shutdownGrace: 2000 };
    return this.track(startPool({ ...this.runtime, ...runtime }, { ...defaults, ...options }));
  }

  /** Serves the webhooks in this process, and waits until they are registered. They stay so after it stops. */
  async startWebhooks(options: Partial<WebhookOptions> = {}, definitions = this.definitions): Promise<Role> {
    const { startWebhooks } = await import('../../worker/gateway/webhooks/role.ts');
    const identity = { systemNamespace: SYSTEM_NAMESPACE, serviceAccount: this.name };
    const role = this.track(
      await startWebhooks({ ...this.runtime, definitions }, { address: 'loopback', ...identity, ...options }),
    );
    await until(() => assert.equal(role.unready(), undefined));
    return role;
  }

  /** Starts a watcher and a pool in this process, and waits until they have settled. */
  async start(): Promise<{ watcher: Role; pool: Role }> {
    const [watcher, pool] = await Promise.all([this.startWatcher(), this.startPool()]);
    await this.settled();
    return { watcher, pool };
  }

  /** Starts `longshore` with this installation's kubeconfig, Redis and namespaces, on a free port. */
  spawn(args: string[], env?: Env): CliProcess {
    const child = new CliProcess(args, { env: { ...this.env, ...env } });
    this.processes.push(child);
    if (args[0] === 'watch' || args[0] === 'run') this.watcherProcesses.push(child);
    return child;
  }

  /**
   * Waits until the roles and spawned watchers are ready, and nothing has been due or running for a few reads in
   * a row. A change made just before may still be on its way to the watcher: poll for its effect first.
   */
  async settled(timeout?: number): Promise<void> {
    const { BacklogReader } = await import('../../worker/gateway/backlog.ts');
    const report = new BacklogReader({ ...this.runtime, metrics: new Metrics() });
    const expectSettled = async () => {
      for (let read = 0; read < IDLE_READS; read++) {
        const watchers = this.watcherProcesses.filter((child) => child.running);
        const reasons = [...this.roles].map((role) => role.unready());
        reasons.push(...(await Promise.all(watchers.map((child) => child.unready()))));
        const work = await report.read();
        if (reasons.some(Boolean) || !work.settled)
          throw new Error(`Not settled: ${JSON.stringify([...reasons.filter(Boolean), work])}`);
        await delay(25);
      }
    };
    try {
      await until(expectSettled, timeout);
    } finally {
      report.close();
    }
  }

  /** Every request that this installation has made, oldest first. */
  async requests(): Promise<AuditedRequest[]> {
    const completeLines = (await readFile(this.harness.plane.auditLog, 'utf8')).split('\n').slice(0, -1);
    const events = completeLines.map((line) => JSON.parse(line));
    const seen = new Set<string>();
    return events
      .filter(({ user, auditID }) => user.username === this.user && !seen.has(auditID) && seen.add(auditID))
      .map(({ verb, objectRef = {}, responseStatus, requestURI: uri, userAgent }) => {
        const { resource, subresource, namespace, name } = objectRef;
        return { verb, resource, subresource, namespace, name, code: responseStatus?.code, uri, userAgent };
      });
  }

  /** The requests that tried to change something, Events and dry runs included. */
  async writes(): Promise<AuditedRequest[]> {
    return (await this.requests()).filter(({ verb }) => WRITE_VERBS.includes(verb));
  }

  /** The sum of an in-process counter or gauge over the series that have `labels`. */
  async metric(name: string, labels: Record<string, string> = {}): Promise<number> {
    const { values } = await this.metrics.registry.getSingleMetric(name)!.get();
    return values
      .filter((series) => Object.entries(labels).every(([label, value]) => series.labels[label] === value))
      .reduce((sum, { value }) => sum + value, 0);
  }

  async stop(): Promise<void> {
    await Promise.all([
      ...[...this.roles].map((role) => role.stop()),
      ...this.processes.map((child) => child.stop('SIGKILL')),
    ]);
    await this.fleet?.close();
    this.fleet = undefined;
  }

  private track(role: Role): Role {
    const tracked: Role = {
      unready: () => role.unready(),
      stop: async () => {
        if (this.roles.delete(tracked)) await role.stop();
      },
    };
    this.roles.add(tracked);
    return tracked;
  }
}
