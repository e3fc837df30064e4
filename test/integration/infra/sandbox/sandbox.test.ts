import { execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { promisify } from 'node:util';
import { Redis } from 'ioredis';
import { afterAll, afterEach, beforeEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import { type ControlPlane, startControlPlane } from '../../../../infra/sandbox/control-plane.ts';
import { freePort, retryLostPort } from '../../../../infra/sandbox/process.ts';
import { findPrograms } from '../../../../infra/sandbox/programs.ts';
import { startRedis } from '../../../../infra/sandbox/redis.ts';

function temporaryDirectory() {
  const directory = mkdtempSync(join(tmpdir(), 'sandbox-test-'));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

function processesMentioning(text: string) {
  const table = execFileSync('ps', ['-A', '-ww', '-o', 'args='], { encoding: 'utf8' });
  return table.split('\n').filter((line) => line.includes(text));
}

afterEach(() => vi.unstubAllEnvs());

describe('finding programs', () => {
  function writeScript(directory: string, name: string, body: string) {
    writeFileSync(join(directory, name), `#!/bin/sh\nPATH=/usr/bin:/bin\n${body}\n`, { mode: 0o755 });
    return join(directory, name);
  }

  function emptyMachine() {
    const [bin, cache] = [temporaryDirectory(), temporaryDirectory()];
    vi.stubEnv('PATH', bin);
    vi.stubEnv('LONGSHORE_CACHE', cache);
    for (const name of ['KUBEBUILDER_ASSETS', 'MAMBA_EXE', 'CONDA_EXE']) vi.stubEnv(name, undefined);
    return { bin, cache };
  }

  // The fourth argument is the prefix.
  const createRedis = 'mkdir -p "$4/bin" && touch "$4/bin/redis-server" && chmod +x "$4/bin/redis-server"';

  it('prefers KUBEBUILDER_ASSETS to PATH, and skips an unsuitable version', async () => {
    const { bin } = emptyMachine();
    const assets = temporaryDirectory();
    vi.stubEnv('KUBEBUILDER_ASSETS', assets);
    writeScript(bin, 'etcd', 'echo etcd Version: 3.5.9');
    writeScript(assets, 'kube-apiserver', 'echo Kubernetes v1.9.11');
    const expected = {
      etcd: writeScript(assets, 'etcd', 'echo etcd Version: 3.6.4'),
      'kube-apiserver': writeScript(bin, 'kube-apiserver', 'echo Kubernetes v1.35.12'),
    };
    expect(await findPrograms(['etcd', 'kube-apiserver'])).toEqual(expected);
  });

  it('says what to install when there is no installer', async () => {
    const { bin } = emptyMachine();
    writeScript(bin, 'redis-server', 'echo Redis server v=5.0.7');
    await expect(findPrograms(['redis-server'])).rejects.toThrow(
      /redis-server 7\.0 or newer\nInstall micromamba .* mamba or conda/,
    );
  });

  it('installs only the package asked for, from conda-forge alone, and only once', async () => {
    const { bin } = emptyMachine();
    writeScript(bin, 'conda', `echo "$@" >> "${bin}/calls"; ${createRedis}`);
    expect(await findPrograms(['redis-server'])).toEqual(await findPrograms(['redis-server']));
    expect(readFileSync(join(bin, 'calls'), 'utf8')).toMatch(
      /^create --yes --prefix \S+ --override-channels --channel conda-forge redis-server=8\.8\.0\n$/,
    );
  });

  it('gives concurrent installs a complete program each', async () => {
    const { bin } = emptyMachine();
    writeScript(bin, 'mamba', createRedis);
    const results = await Promise.all([1, 2, 3].map(() => findPrograms(['redis-server'])));
    expect(results.map((paths) => existsSync(paths['redis-server']))).toEqual([true, true, true]);
  });

  it('keeps nothing of a failed or interrupted install', async () => {
    const { bin, cache } = emptyMachine();
    writeScript(bin, 'micromamba', `${createRedis}; echo disk full; exit 1`);
    await expect(findPrograms(['redis-server'])).rejects.toThrow(/micromamba failed \(1\).*\ndisk full/);
    expect(readdirSync(cache)).toEqual([]);

    writeScript(bin, 'micromamba', `${createRedis}; touch "${bin}/halfway"; sleep 600`);
    const interrupt = new AbortController();
    const install = findPrograms(['redis-server'], undefined, interrupt.signal);
    await expect.poll(() => existsSync(join(bin, 'halfway'))).toBe(true);
    interrupt.abort(new Error('interrupted'));
    await expect(install).rejects.toThrow('interrupted');
    expect(readdirSync(cache)).toEqual([]);
  });

  it('removes what a killed install left long ago, and neither a finished nor a running one', async () => {
    const { bin, cache } = emptyMachine();
    writeScript(bin, 'mamba', `${createRedis}; cp "$4/bin/redis-server" "$4/bin/etcd"`);
    const installed = await findPrograms(['redis-server']);
    mkdirSync(join(cache, 'install-killed/env'), { recursive: true });
    for (const name of readdirSync(cache)) utimesSync(join(cache, name), 0, 0);
    mkdirSync(join(cache, 'install-active'));
    await findPrograms(['etcd']);
    const paths = [installed['redis-server'], join(cache, 'install-active'), join(cache, 'install-killed')];
    expect(paths.map(existsSync)).toEqual([true, true, false]);
  });
});

describe('Redis', () => {
  function connect(address: string) {
    const client = new Redis(address, { retryStrategy: () => null }).on('error', () => undefined);
    onTestFinished(() => client.disconnect());
    return client;
  }

  it('listens on a private socket alone, and neither evicts nor persists', async () => {
    const redis = await startRedis();
    onTestFinished(() => redis.stop());
    const client = connect(new URL(redis.url).pathname);
    const setting = async (name: string) =>
      Object.values((await client.config('GET', name)) as object).at(-1);
    expect(statSync(redis.directory).mode & 0o777).toBe(0o700);
    expect(await setting('port')).toBe('0');
    expect(await setting('maxmemory-policy')).toBe('noeviction');
    expect(await setting('save')).toBe('');
  });

  it('needs a password over TCP, and restarts empty at the same address', async () => {
    const redis = await startRedis({ tcp: true });
    onTestFinished(() => redis.stop());
    await expect(connect(`redis://127.0.0.1:${redis.port}`).get('key')).rejects.toThrow(/NOAUTH|closed/);
    expect(processesMentioning(redis.password!)).toEqual([]);

    await connect(redis.url).set('key', 'value');
    await redis.kill('SIGTERM');
    await redis.restart();
    expect(await connect(redis.url).get('key')).toBeNull();
  });

  it('reports an early exit with the end of the log', async () => {
    await expect(startRedis({ args: ['--no-such-setting', 'yes'] })).rejects.toThrow(
      /redis-server exited \(1\) before it was ready.*no-such-setting/s,
    );
  });

  it('reports a crash, and stays stopped after stop', async () => {
    const onCrash = vi.fn();
    const redis = await startRedis({ onCrash });
    await redis.restart();
    process.kill(redis.pid, 'SIGKILL');
    await expect.poll(() => onCrash.mock.calls.join()).toContain('redis-server exited (SIGKILL)');
    await Promise.all([redis.stop(), redis.stop()]);
    await expect(redis.restart()).rejects.toThrow('Redis was stopped');
    expect(onCrash).toHaveBeenCalledOnce();
    expect(existsSync(redis.directory)).toBe(false);
  });

  it('tries again after losing its port', async () => {
    const taken = await freePort();
    const rival = createServer().listen(taken, '127.0.0.1');
    onTestFinished(() => void rival.close());
    await once(rival, 'listening');
    const attempts = [['--port', String(taken)], []];
    const redis = await retryLostPort(() => startRedis({ tcp: true, args: attempts.shift() }));
    onTestFinished(() => redis.stop());
    expect(attempts).toEqual([]);
    expect(await connect(redis.url).ping()).toBe('PONG');
  });
});

describe('the control plane', () => {
  let plane: ControlPlane;

  async function kubectl(command: string) {
    const flags = [`--kubeconfig=${plane.kubeconfig}`, `--cache-dir=${plane.directory}/kubectl-cache`];
    return (await promisify(execFile)(plane.kubectl, [...flags, ...command.split(' ')])).stdout.trim();
  }

  // The tests share a control plane, until one of them stops it.
  beforeEach(async () => {
    if (plane && existsSync(plane.directory)) return;
    const rules = [{ level: 'Metadata', verbs: ['create'], users: ['admin'] }];
    plane = await startControlPlane({ auditPolicy: { rules } });
  });
  afterAll(() => plane?.stop());

  it('holds a service account token to RBAC', async () => {
    const token = await kubectl('create token default');
    await expect(kubectl(`--token=${token} get secrets`)).rejects.toThrow(
      'User "system:serviceaccount:default:default" cannot list',
    );
  });

  it('runs controllers and collects garbage without a Lease', async () => {
    await kubectl('create deployment web --image=web');
    await expect.poll(() => kubectl('get pods -o name')).toMatch(/^pod\/web-/);
    await kubectl('delete deployment web');
    await expect.poll(() => kubectl('get replicasets,pods -o name')).toBe('');
    expect(await kubectl('get leases --all-namespaces -o name')).toBe('');
  });

  it('writes the audit log', async () => {
    await kubectl('create configmap audited');
    await expect.poll(() => readFileSync(plane.auditLog, 'utf8')).toContain('"name":"audited"');
  });

  it('restarts the API server with its address and data', async () => {
    await kubectl('create configmap survivor');
    await plane.stopApiServer();
    await expect(kubectl('get --raw /readyz')).rejects.toThrow('refused');
    await plane.startApiServer();
    expect(await kubectl('get configmap survivor -o name')).toBe('configmap/survivor');
  });

  it('restores etcd to an older revision', async () => {
    const create = async (name: string) =>
      Number(await kubectl(`create configmap ${name} -o jsonpath={.metadata.resourceVersion}`));
    await create('before');
    const snapshot = await plane.snapshot();
    await kubectl('create deployment busy --image=busy --replicas=40');
    await expect.poll(async () => (await kubectl('get pods -o name')).split('\n')).toHaveLength(40);
    const lostRevision = await create('after');
    await plane.restore(snapshot);
    expect(await kubectl('get configmap before after --ignore-not-found -o name')).toBe('configmap/before');
    expect(await create('restored')).toBeLessThan(lostRevision);
  });

  it('leaves nothing after stop', async () => {
    expect(processesMentioning(plane.directory)).not.toEqual([]);
    await Promise.all([plane.stop(), plane.stop()]);
    expect(existsSync(plane.directory)).toBe(false);
    await expect.poll(() => processesMentioning(plane.directory)).toEqual([]);
  });
});

describe('an interrupted sandbox leaves nothing behind', () => {
  const sandbox = new URL('../../../../infra/sandbox/', import.meta.url).href;
  const owner = `
    import { startControlPlane } from '${sandbox}control-plane.ts';
    import { startRedis } from '${sandbox}redis.ts';
    await startRedis();
    await startControlPlane({ onProgress: console.log });
    console.log('Ready');`;

  it.each([
    ['SIGINT', 'Starting kube-apiserver'],
    ['SIGKILL', 'Ready'],
  ])('after %s to the process group at "%s"', async (signal, moment) => {
    const directory = temporaryDirectory();
    const child = spawn(process.execPath, ['--import=tsx', '--input-type=module', '--eval', owner], {
      detached: true,
      stdio: ['ignore', 'pipe', 'inherit'],
      env: { ...process.env, TMPDIR: directory, TSX_DISABLE_CACHE: '1' },
    });
    onTestFinished(() => void child.kill('SIGKILL'));
    for await (const line of createInterface(child.stdout)) if (line === moment) break;
    // Redis rewrites its command line, but the shell that is tied to it still shows the directory.
    expect(processesMentioning(directory).join()).toMatch(/redis-server.*etcd|etcd.*redis-server/);

    process.kill(-child.pid!, signal);
    await expect.poll(() => processesMentioning(directory)).toEqual([]);
    expect(readdirSync(directory).filter((name) => name.startsWith('longshore-'))).toEqual([]);
  });

  it('when start-up is aborted or fails', async () => {
    const directory = temporaryDirectory();
    vi.stubEnv('TMPDIR', directory);
    const interrupt = new AbortController();
    const aborted = startControlPlane({ signal: interrupt.signal });
    await expect.poll(() => processesMentioning(directory).join()).toContain('kube-apiserver');
    interrupt.abort(new Error('interrupted'));
    await expect(aborted).rejects.toThrow('interrupted');

    await expect(startControlPlane({ apiServerFlags: ['--no-such-flag'] })).rejects.toThrow(
      /kube-apiserver exited \(1\) before it was ready.*unknown flag: --no-such-flag/s,
    );
    expect(readdirSync(directory)).toEqual([]);
    await expect.poll(() => processesMentioning(directory)).toEqual([]);
  });
});
