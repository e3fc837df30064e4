// Runs installed workloads as local processes, in place of a kubelet. Arguments, variables, Secrets and the account are
// the pod's. Only addresses and mount paths change.
import assert from 'node:assert/strict';
import { mkdir, mkdtemp, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { ControlPlane } from '../../../infra/sandbox/control-plane.ts';
import { writeContexts } from '../../../infra/sandbox/kubeconfig.ts';
import {
  freePort,
  retryLostPort,
  serverEnv,
  startServer,
  type Subprocess,
} from '../../../infra/sandbox/process.ts';
import { findPrograms } from '../../../infra/sandbox/programs.ts';
import type { Admin } from '../../support/admin.ts';
import { podOf } from '../../support/chart.ts';
import { CliProcess, runCli } from '../../support/cli-process.ts';

export type LocalPod = CliProcess & { webhookPort: number; readinessPath?: string };

export class LocalPods {
  private readonly processes: CliProcess[] = [];
  private redis?: { server: Subprocess; url: string; localUrl: string };

  constructor(
    private readonly plane: ControlPlane,
    private readonly admin: Admin,
  ) {}

  async startRedis(statefulSet: any, service: any): Promise<void> {
    const { namespace } = statefulSet.metadata;
    const [container] = podOf(statefulSet).spec.containers;
    const programs = await findPrograms(['redis-server']);
    const directory = await mkdtemp(join(this.plane.directory, 'redis-'));
    const env = { ...serverEnv(), ...(await this.envOf(container, namespace)) };
    env.PATH = `${dirname(programs['redis-server'])}:${env.PATH}`;
    const [program, ...args] = [...container.command, ...container.args];
    this.redis = await retryLostPort(async () => {
      const port = await freePort();
      const local = ['--bind', '127.0.0.1', '--port', String(port), '--dir', directory];
      const command = { program, args: [...args, ...local], env, logFile: join(directory, 'log') };
      return {
        server: await startServer(command, (log) => /ready to accept connections/i.test(log), {}),
        url: `redis://${service.metadata.name}.${namespace}.svc:${service.spec.ports[0].port}`,
        localUrl: `redis://127.0.0.1:${port}`,
      };
    });
  }

  get redisUrl(): string {
    return this.redis!.localUrl;
  }

  /** Runs a Job that needs nothing but its account, and returns what it printed. */
  async complete(job: any): Promise<string> {
    const [container] = podOf(job).spec.containers;
    const KUBECONFIG = await this.kubeconfigOf(job);
    const env = { ...(await this.envOf(container, job.metadata.namespace)), KUBECONFIG };
    const { code, stdout, stderr } = await runCli(container.args, { env });
    assert.equal(code, 0, stderr);
    return stdout;
  }

  /** `image` stands for one other than the checkout's: its `longshore` command, and its working directory. */
  async start(workload: any, image?: { program: string; cwd: string }): Promise<LocalPod> {
    const { namespace } = workload.metadata;
    const { containers, volumes } = podOf(workload).spec;
    const [container] = containers;
    const root = await mkdtemp(join(this.plane.directory, 'pod-'));
    const env = await this.envOf(container, namespace);
    for (const { name, mountPath } of container.volumeMounts) {
      const { secret } = volumes.find((volume: any) => volume.name === name);
      await mkdir(root + mountPath, { recursive: true });
      for (const [key, text] of Object.entries(secret ? await this.secret(namespace, secret.secretName) : {}))
        await writeFile(join(root, mountPath, key), text);
      for (const [variable, value] of Object.entries(env)) {
        // A function's path stands for one in the image, and the checkout may lie under a mount such as /tmp.
        if (variable === 'LONGSHORE_FUNCTIONS') continue;
        if (value === mountPath || value.startsWith(`${mountPath}/`)) env[variable] = root + value;
      }
    }

    const portOf = (name: string) => container.ports.find((port: any) => port.name === name)?.containerPort;
    const webhookPort = await freePort();
    assert.equal(env.REDIS_URL, this.redis!.url);
    assert.equal(env.LONGSHORE_LISTEN, `:${portOf('http')}`);
    if (env.LONGSHORE_WEBHOOK_SERVICE) {
      assert.equal(env.LONGSHORE_WEBHOOK_LISTEN, `:${portOf('webhooks')}`);
      env.LONGSHORE_WEBHOOK_LISTEN = `127.0.0.1:${webhookPort}`;
    }

    const KUBECONFIG = await this.kubeconfigOf(workload);
    const local = {
      REDIS_URL: this.redisUrl,
      LONGSHORE_LISTEN: '127.0.0.1:0',
      KUBERNETES_SERVICE_HOST: '127.0.0.1',
    };
    const child = new CliProcess(container.args, { ...image, env: { ...env, ...local, KUBECONFIG } });
    this.processes.push(child);
    return Object.assign(child, { webhookPort, readinessPath: container.readinessProbe?.httpGet.path });
  }

  async secret(namespace: string, name: string): Promise<Record<string, string>> {
    const { data = {} } = await this.admin.request('GET', `/api/v1/namespaces/${namespace}/secrets/${name}`);
    return Object.fromEntries(
      Object.entries<string>(data).map(([key, value]) => [key, Buffer.from(value, 'base64').toString()]),
    );
  }

  /** Leaves Redis running. */
  async killProcesses(): Promise<void> {
    await Promise.all(this.processes.splice(0).map((child) => child.stop('SIGKILL')));
  }

  async stop(): Promise<void> {
    await this.killProcesses();
    await this.redis?.server.kill();
  }

  private async kubeconfigOf(workload: any): Promise<string> {
    const account = `${workload.metadata.namespace}/serviceaccounts/${podOf(workload).spec.serviceAccountName}`;
    const { status } = await this.admin.request('POST', `/api/v1/namespaces/${account}/token`, { spec: {} });
    const file = join(await mkdtemp(join(this.plane.directory, 'account-')), 'kubeconfig');
    await writeContexts(file, { 'in-cluster': { ...this.plane, token: status.token } });
    return file;
  }

  private async envOf(container: any, namespace: string): Promise<Record<string, string>> {
    const env: Record<string, string> = {};
    for (const { name, value, valueFrom } of container.env) {
      const reference = valueFrom?.secretKeyRef;
      env[name] = reference ? (await this.secret(namespace, reference.name))[reference.key] : value;
      assert.equal(typeof env[name], 'string', `${name} has no value`);
    }
    return env;
  }
}
