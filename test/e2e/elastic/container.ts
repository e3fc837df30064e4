// Runs a Pod's spec as a kubelet and a runtime would, but in the caller's network: its volumes, variables, init
// containers, readiness probe and preStop hook. It throws on what it does not know, so that nothing passes unrun.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { chmod, mkdir, mkdtemp, readdir, rename, rm, symlink, writeFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { dirname, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import type { Admin } from '../../support/admin.ts';
import type { Placement, RunningPod } from '../../support/pod-runner.ts';
import { type ElasticImages, IMAGE_CONFIG } from './images.ts';

const SCRIPT = join(import.meta.dirname, 'container.sh');
/** A kubelet takes up to a minute or two. Some lag is kept, so that a change that relies on none fails. */
const VOLUME_SYNC_MS = 3000;
const RETRY_MS = 1000;

export interface PodOptions extends Placement {
  admin: Admin;
  images: ElasticImages;
  /** Holds the volumes, and a log for each Pod name. */
  directory: string;
  /** Added to each container's variables. */
  env: Record<string, string>;
  /** Where a probe finds a port. */
  probePort(port: number): number;
}

type Files = Record<string, string>;

const fieldOf = (pod: any, path: string): string => {
  const [, map, key] = /^metadata\.(labels|annotations)\['(.+)'\]$/.exec(path) ?? [];
  const value = map ? (pod.metadata[map]?.[key!] ?? '') : path.split('.').reduce((it, name) => it[name], pod);
  if (typeof value === 'string') return value;
  return Object.entries(value ?? {})
    .map(([name, text]) => `${name}=${JSON.stringify(text)}`)
    .join('\n');
};
const base64 = (text: string) => Buffer.from(text).toString('base64');

/** The files of a volume, or of one source of a projected volume, in base64. It throws while something is missing. */
async function filesOf(volume: any, pod: any, admin: Admin): Promise<Files> {
  if (volume.projected) {
    const sources = volume.projected.sources.map((source: any) => filesOf(source, pod, admin));
    return Object.assign({}, ...(await Promise.all(sources)));
  }
  if (volume.downwardAPI) {
    const { items } = volume.downwardAPI;
    return Object.fromEntries(items.map((it: any) => [it.path, base64(fieldOf(pod, it.fieldRef.fieldPath))]));
  }
  const source = volume.secret ?? volume.configMap;
  if (!source) throw new Error(`Unsupported volume ${JSON.stringify(volume)}`);
  const { secretName, name = secretName, items, optional } = source;
  const kind = { apiVersion: 'v1', kind: volume.secret ? 'Secret' : 'ConfigMap' };
  const object = await admin.get(kind, `${pod.metadata.namespace}/${name}`);
  if (!object && !optional) throw new Error(`No ${kind.kind} ${name}`);
  const data = object?.data ?? {};
  const files: Files = {};
  for (const { key, path = key } of items ?? Object.keys(data).map((it) => ({ key: it }))) {
    if (key in data) files[path] = volume.secret ? data[key] : base64(data[key]);
    else if (!optional) throw new Error(`${kind.kind} ${name} has no key ${key}`);
  }
  return files;
}

/** As a kubelet does it: each name is a link through `..data`, which moves to a new folder in one step. */
async function project(folder: string, files: Files, mode: number): Promise<void> {
  const version = await mkdtemp(join(folder, '..version-'));
  await chmod(version, 0o755);
  for (const [path, content] of Object.entries(files)) {
    await mkdir(dirname(join(version, path)), { recursive: true });
    await writeFile(join(version, path), content, { encoding: 'base64', mode });
  }
  await symlink(version.slice(folder.length + 1), join(folder, '..next'));
  await rename(join(folder, '..next'), join(folder, '..data'));
  const [wanted, present] = [await readdir(version), await readdir(folder)];
  for (const name of wanted) if (!present.includes(name)) await symlink(`..data/${name}`, join(folder, name));
  for (const name of present)
    if (!name.startsWith('..') && !wanted.includes(name)) await rm(join(folder, name));
}

function isOpen(host: string, port: number): Promise<boolean> {
  const socket = connect(port, host);
  return once(socket, 'connect')
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

export function runPod(started: any, options: PodOptions): RunningPod {
  const { admin, images, directory, ip, claims } = options;
  const { metadata, spec } = started;
  let pod = { ...started, status: { podIP: ip, hostIP: '127.0.0.1' } };
  const home = mkdtempSync(join(directory, `${metadata.name}-`));
  const log = openSync(join(directory, `${metadata.name}.log`), 'a');
  const say = (line: string) => writeFileSync(log, `${new Date().toISOString()} kubelet: ${line}\n`);
  const stopping = new AbortController();
  const pause = (ms: number) => delay(ms, undefined, stopping).catch(() => {});
  const folderOf = (volume: string) =>
    claims[volume] ? join(directory, claims[volume].metadata.uid) : join(home, volume);
  const projected = new Map<string, string>();
  const [main, ...sidecars] = spec.containers;
  if (sidecars.length > 0) throw new Error('Only one container is supported');
  let current: { container: any; child: ChildProcess; exited: Promise<unknown> } | undefined;
  let [restarts, readyUntil] = [0, 0];

  async function syncVolumes(): Promise<void> {
    for (const volume of spec.volumes) {
      const folder = folderOf(volume.name);
      if (!existsSync(folder)) await mkdir(folder).then(() => chmod(folder, 0o777));
      if (volume.emptyDir || volume.persistentVolumeClaim) continue;
      const files = await filesOf(volume, pod, admin);
      if (projected.get(folder) === JSON.stringify(files)) continue;
      const { defaultMode } = volume.secret ?? volume.configMap ?? volume.projected ?? volume.downwardAPI;
      await project(folder, files, defaultMode);
      projected.set(folder, JSON.stringify(files));
    }
  }

  function settingsOf(container: any) {
    const env: Record<string, string> = Object.fromEntries(IMAGE_CONFIG.Env.map((it) => it.split('=')));
    const expand = (text: string) =>
      text.replaceAll(/\$\$|\$\((\w+)\)/g, (all, name) => (name ? (env[name] ?? all) : '$'));
    for (const { name, value = '', valueFrom } of container.env ?? [])
      env[name] = valueFrom ? fieldOf(pod, valueFrom.fieldRef.fieldPath) : expand(value);
    const { command = IMAGE_CONFIG.Entrypoint, args = container.command ? [] : IMAGE_CONFIG.Cmd } = container;
    const security = { ...spec.securityContext, ...container.securityContext };
    const [uid, gid] = IMAGE_CONFIG.User.split(':');
    const variables = Object.entries({ ...env, ...options.env }).map((entry) => entry.join('='));
    return {
      command: [...command, ...args].map(expand),
      mode: security.readOnlyRootFilesystem ? 'ro' : 'rw',
      user: [
        `--userspec=${security.runAsUser ?? uid}:${security.runAsGroup ?? gid}`,
        `--groups=${security.fsGroup ?? gid}`,
      ],
      prefix: ['env', '-i', '-C', container.workingDir ?? IMAGE_CONFIG.WorkingDir, ...variables],
    };
  }

  async function run(container: any): Promise<unknown> {
    const { command, mode, user, prefix } = settingsOf(container);
    const mounts = container.volumeMounts
      .toSorted((a: any, b: any) => a.mountPath.length - b.mountPath.length)
      .flatMap((it: any) => [
        join(folderOf(it.name), it.subPath ?? ''),
        it.mountPath,
        it.readOnly ? 'ro' : 'rw',
      ]);
    const layers = images.layers[container.image]!.toReversed().join(':');
    const place = [mkdtempSync(join(home, 'container-')), layers, mode, metadata.name];
    const hosts = [join(home, 'hosts'), '/etc/hosts', 'ro'];
    const unshare = ['unshare', '--mount', '--pid', '--uts', '--fork', '--kill-child'];
    const args = [...place, ...mounts, ...hosts, '--', ...user, ...prefix, ...command];
    const child = spawn('setpriv', ['--pdeathsig=KILL', ...unshare, SCRIPT, ...args], {
      stdio: ['ignore', log, log],
    });
    const exited = once(child, 'exit').then(([code, signal]) => code ?? signal);
    current = { container, child, exited };
    const code = await exited;
    current = undefined;
    say(`${container.name} exited with ${code}`);
    return code;
  }

  /** The container's first process. */
  function firstPid(): number | undefined {
    const children = `/proc/${current?.child.pid}/task/${current?.child.pid}/children`;
    return (existsSync(children) && Number(readFileSync(children, 'utf8'))) || undefined;
  }

  /** A probe or a hook. */
  async function succeeds({ exec, tcpSocket, sleep, ...other }: any): Promise<boolean> {
    if (tcpSocket) return isOpen(ip, options.probePort(tcpSocket.port));
    if (sleep) return delay(sleep.seconds * 1000, true);
    if (!exec) throw new Error(`Unsupported handler ${JSON.stringify(other)}`);
    const { user, prefix } = settingsOf(main);
    const pid = firstPid();
    const args = [`--target=${pid}`, '--pid', '--uts', 'chroot', ...user, `/proc/${pid}/root`, ...prefix];
    const child = spawn('nsenter', [...args, ...exec.command], { stdio: ['ignore', log, log] });
    return (await once(child, 'exit'))[0] === 0;
  }

  async function live(): Promise<void> {
    const name = `${spec.hostname}.${spec.subdomain}.${metadata.namespace}.svc`;
    writeFileSync(
      join(home, 'hosts'),
      `127.0.0.1 localhost\n${ip} ${name}.cluster.local ${name} ${spec.hostname}\n`,
    );
    const sync = () =>
      syncVolumes().then(
        () => true,
        (error) => (say(error.message), false),
      );
    while (!stopping.signal.aborted && !(await sync())) await pause(RETRY_MS);
    const syncing = (async () => {
      while ((await pause(VOLUME_SYNC_MS), !stopping.signal.aborted)) await sync();
    })();
    for (const container of spec.initContainers ?? [])
      while (!stopping.signal.aborted && (await run(container)) !== 0) await pause(RETRY_MS);
    for (; !stopping.signal.aborted; restarts++) await run(main).then(() => pause(RETRY_MS));
    await syncing;
  }
  const lived = live();

  return {
    address: (port) => ({ host: ip, port }),
    async sync(latest) {
      pod = { ...pod, metadata: latest.metadata };
      const { periodSeconds, failureThreshold } = main.readinessProbe;
      if (current?.container !== main) readyUntil = 0;
      else if (await succeeds(main.readinessProbe))
        readyUntil = Date.now() + (failureThreshold - 1) * periodSeconds * 1000;
      return { restarts, ready: Date.now() < readyUntil };
    },
    async stop(graceSeconds) {
      stopping.abort();
      const timer = setTimeout(() => current?.child.kill('SIGKILL'), graceSeconds * 1000);
      const hook = current?.container.lifecycle?.preStop;
      if (hook && graceSeconds > 0)
        await Promise.race([succeeds(hook).then((ok) => say(`preStop ${ok ? 'ran' : 'failed'}`)), lived]);
      const pid = firstPid();
      if (pid) process.kill(pid, 'SIGTERM');
      await lived;
      clearTimeout(timer);
    },
  };
}
