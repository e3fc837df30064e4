// Runs a compose model's services as local processes. Commands, variables, health checks, replicas and their order
// all come from the model. Only addresses and paths are translated: to loopback ports and temporary directories.
import assert from 'node:assert/strict';
import { type ChildProcess, spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { delimiter, dirname, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { tethered } from '../../../infra/os/tether.ts';
import { findPrograms } from '../../../infra/sandbox/programs.ts';
import { MAIN, NODE_FLAGS } from '../../support/cli-process.ts';
import { imageOf, ROOT } from '../../support/compose-file.ts';

/** The ports that a service listens on without publishing them. */
const INNER_PORTS = ['6379', '8080', '9443'];
const HEALTHY_WITHIN_MS = 180_000;
const HEALTH_INTERVAL_MS = 1000;

const handedOut = new Set<number>();

/** A free port below the ephemeral range, so that no other test is given it in the seconds before its service starts. */
export async function sparePort(): Promise<number> {
  const port = randomInt(20_000, 32_000);
  if (handedOut.has(port)) return sparePort();
  handedOut.add(port);
  const server = createServer().listen(port, '127.0.0.1');
  const isFree = await once(server, 'listening').then(Boolean, () => false);
  if (!isFree) return sparePort();
  await once(server.close(), 'close');
  return port;
}

class Process {
  output = '';
  /** The exit code, or the name of the fatal signal. */
  readonly exited: Promise<number | string>;
  running = true;
  private readonly child: ChildProcess;

  constructor(command: string[], options: { cwd: string; env: NodeJS.ProcessEnv }) {
    this.child = spawn(...tethered(command), { ...options, detached: true });
    for (const stream of [this.child.stdout!, this.child.stderr!]) {
      stream.setEncoding('utf8').on('data', (text) => (this.output += text));
    }
    this.exited = once(this.child, 'close').then(([code, signal]) => {
      this.running = false;
      return code ?? signal;
    });
  }

  stop(): Promise<number | string> {
    this.child.kill('SIGTERM');
    return this.exited;
  }
}

export class LocalCompose {
  readonly replicas = new Map<string, Process[]>();
  /** From a container's port to the local one, by `service/replica`. */
  private readonly ports = new Map<string, Map<string, number>>();
  private path = '';

  constructor(
    private readonly model: any,
    private readonly directory: string,
  ) {}

  /** As `docker compose up --wait [--scale …] [services]`: starts what does not run, and waits until it is healthy. */
  async up(services = Object.keys(this.model.services), scale: Record<string, number> = {}): Promise<void> {
    this.path ||= await this.installPrograms();
    for (const name of Object.keys(this.model.services)) await this.allotPorts(name, 0);
    const started = new Map<string, Promise<void>>();
    const start = (name: string): Promise<void> => {
      if (!started.has(name)) {
        const dependencies = Object.keys(this.model.services[name].depends_on ?? {});
        const ready = Promise.all(dependencies.map(start));
        started.set(
          name,
          ready.then(() => this.startService(name, scale[name])),
        );
      }
      return started.get(name)!;
    };
    // Nothing may still be starting when a failure leads to `down`.
    const results = await Promise.allSettled(services.map(start));
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  /** Sends SIGTERM, and resolves to how each replica ended. */
  async stop(service: string): Promise<(number | string)[]> {
    return Promise.all((this.replicas.get(service) ?? []).map((replica) => replica.stop()));
  }

  /** Stops each service after those that depend on it, and keeps the volumes. */
  async down(): Promise<void> {
    for (const service of [...this.replicas.keys()].reverse()) await this.stop(service);
  }

  /** As `docker compose exec` or `run`, with `env` for `--env`. */
  async exec(service: string, command: string[], env: Record<string, string> = {}, replica = 0) {
    const child = this.spawn(service, replica, command, env);
    return { code: await child.exited, output: child.output.trim() };
  }

  async checkHealth(service: string, replica = 0) {
    const [form, ...test] = this.model.services[service].healthcheck.test;
    return this.exec(service, form === 'CMD-SHELL' ? ['sh', '-c', ...test] : test, {}, replica);
  }

  /** What `docker compose cp` would copy out. */
  read(service: string, path: string): string {
    return readFileSync(this.translator(service, 0)(path), 'utf8');
  }

  private async startService(name: string, count?: number): Promise<void> {
    const service = this.model.services[name];
    const declared = service.entrypoint ?? (service.build ? imageOf(service.build.target).entrypoint : []);
    // Outside a container, the machine's own process 1 reaps orphans.
    const entrypoint = declared[0] === 'tini' ? declared.slice(declared.indexOf('--') + 1) : declared;
    const replicas = this.replicas.get(name) ?? [];
    this.replicas.set(name, replicas);
    const starts = Array.from({ length: count ?? service.deploy?.replicas ?? 1 }, async (_, index) => {
      if (replicas[index]?.running) return;
      await this.allotPorts(name, index);
      const replica = (replicas[index] = this.spawn(name, index, [...entrypoint, ...service.command]));
      if (!service.healthcheck) return assert.equal(await replica.exited, 0, replica.output);
      const deadline = performance.now() + HEALTHY_WITHIN_MS;
      for (;;) {
        await delay(HEALTH_INTERVAL_MS);
        assert.ok(replica.running, `${name} has exited:\n${replica.output}`);
        const { code, output } = await this.checkHealth(name, index);
        if (code === 0) return;
        assert.ok(performance.now() < deadline, `${name} is unhealthy: ${output}\n${replica.output}`);
      }
    });
    await Promise.all(starts);
  }

  private spawn(
    name: string,
    replica: number,
    command: string[],
    extra: Record<string, string> = {},
  ): Process {
    const service = this.model.services[name];
    const image = service.build && imageOf(service.build.target);
    const translate = this.translator(name, replica);
    for (const { source, target } of service.configs ?? []) {
      const content = translate(this.model.configs[source].content);
      assert.match(
        content,
        /^bind 127\.0\.0\.1$/m,
        'Without a `bind`, this Redis would be open to the network',
      );
      writeFileSync(translate(target), content);
    }
    const variables = Object.entries<string>({ ...image?.env, ...service.environment, ...extra });
    const { GOGC, TMPDIR } = process.env;
    return new Process(command.map(translate), {
      cwd: translate(service.working_dir ?? image?.workdir ?? this.directory),
      env: {
        ...Object.fromEntries(variables.map(([key, value]) => [key, translate(value)])),
        // With an empty cache the programs are found on PATH, as in the image.
        HOME: this.directory,
        PATH: this.path,
        GOGC,
        TMPDIR,
      },
    });
  }

  /** Translates only the paths that this service mounts, so that any other fails as it would in the container. */
  private translator(name: string, replica: number): (text: string) => string {
    const { volumes = [], configs = [], build } = this.model.services[name];
    const paths = new Map<string, string>(build ? [['/app', ROOT]] : []);
    for (const { source, target } of configs) paths.set(target, join(this.directory, `config-${source}`));
    for (const { type, source, target } of volumes) {
      paths.set(target, type === 'bind' ? source : join(this.directory, `volume-${source}`));
      if (type === 'volume') mkdirSync(paths.get(target)!, { recursive: true });
    }
    const own = this.ports.get(`${name}/${replica}`)!;
    const words =
      /(?<=^|[\s=])\/[\w.]+(?:\/redis\.conf)?|(?<=\/\/)([a-z-]+):(\d+)|0\.0\.0\.0|(?<=[\s:])\d{4}\b/g;
    return (text) =>
      text.replace(words, (word, host?: string, port?: string) => {
        if (host) return `127.0.0.1:${this.portOf(host, port!)}`;
        return word === '0.0.0.0' ? '127.0.0.1' : String(paths.get(word) ?? own.get(word) ?? word);
      });
  }

  private portOf(host: string, port: string): number {
    const [name] =
      Object.entries<any>(this.model.services).find(
        ([each, { networks }]) => each === host || networks.default?.aliases?.includes(host),
      ) ?? [];
    const local = this.ports.get(`${name}/0`)?.get(port);
    assert.ok(local, `No service listens at ${host}:${port}`);
    return local;
  }

  private async allotPorts(name: string, replica: number): Promise<void> {
    if (this.ports.has(`${name}/${replica}`)) return;
    const ports = new Map<string, number>();
    for (const port of INNER_PORTS) ports.set(port, await sparePort());
    for (const { target, published } of this.model.services[name].ports ?? []) {
      ports.set(String(target), Number(published));
    }
    this.ports.set(`${name}/${replica}`, ports);
  }

  /** Returns a PATH with what the images have. */
  private async installPrograms(): Promise<string> {
    const bin = join(this.directory, 'bin');
    mkdirSync(bin);
    const script = `#!/bin/sh\nexec node ${NODE_FLAGS.join(' ')} '${MAIN}' "$@"\n`;
    writeFileSync(join(bin, 'longshore'), script, { mode: 0o755 });
    const programs = await findPrograms(['etcd', 'kube-apiserver', 'kubectl', 'redis-server']);
    const folders = [process.execPath, ...Object.values(programs)].map((file) => dirname(realpathSync(file)));
    return [bin, ...folders, '/usr/bin', '/bin'].join(delimiter);
  }
}
