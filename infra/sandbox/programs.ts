// Finds the programs that the sandbox and the tests need, in a version that suits, and installs the missing ones from
// conda-forge into a cache.

import { execFile } from 'node:child_process';
import { mkdir, readdir, readlink, rename, rm, stat, symlink } from 'node:fs/promises';
import { devNull, homedir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { executablesIn, isExecutable } from '../os/executables.ts';
import { createScratchDirectory, type ScratchDirectory } from '../os/scratch-directory.ts';
import { runToCompletion, type StartOptions } from './process.ts';

interface Requirement {
  /** The conda-forge package that holds the program, as `name=version`. */
  pin: string;
  /** These make it print its version. Without them, only the pinned package is used. */
  versionArgs?: string[];
  /** Inclusive bounds. `newest` is a minor release and admits all of its patches. */
  oldest: string;
  newest?: string;
  /** Its package refuses to share an environment with another of these. */
  isApart?: boolean;
}

const ETCD = { pin: 'etcd=3.4.16', oldest: '3.4.16' };
const OPENSSH = { pin: 'openssh=10.5p1', oldest: '10.5' };
const KUBERNETES = {
  pin: 'kubernetes-server=1.34.3',
  versionArgs: ['--version'],
  oldest: '1.32',
  newest: '1.35',
};

const REQUIREMENTS = {
  etcd: { ...ETCD, versionArgs: ['--version'] },
  // `snapshot restore` left etcdctl in 3.6.
  etcdctl: { ...ETCD, versionArgs: ['version'], newest: '3.5' },
  'kube-apiserver': KUBERNETES,
  'kube-controller-manager': KUBERNETES,
  // kubectl supports servers within one minor release of its own.
  kubectl: {
    pin: 'kubernetes-client=1.34.3',
    versionArgs: ['version', '--client'],
    oldest: '1.33',
    newest: '1.35',
  },
  'redis-server': { pin: 'redis-server=8.8.0', versionArgs: ['--version'], oldest: '7.0' },
  // For the image and the tests. The tests compare with its checks, which change from release to release.
  trivy: { pin: 'trivy=0.70.0', versionArgs: ['--version'], oldest: '0.70', newest: '0.70' },
  // These too are for the tests. Pulumi's Python library of that release does not install on a newer Python.
  pulumi: { pin: 'pulumi-core=3.125.0', oldest: '3.125' },
  'pulumi-language-python': { pin: 'pulumi-sdk-python=3.125.0', oldest: '3.125' },
  'python3.11': { pin: 'python=3.11', oldest: '3.11' },
  actionlint: { pin: 'actionlint=1.7.12', oldest: '1.7' },
  'docker-compose': { pin: 'docker-compose=5.5.1', oldest: '5.5' },
  helm: { pin: 'kubernetes-helm=4.2.0', oldest: '4.2' },
  'valkey-server': { pin: 'valkey-server=9.1.0', oldest: '9.1', isApart: true },
  sshd: OPENSSH,
  // The tests ask for these only where PATH has none.
  git: { pin: 'git=2', oldest: '2' },
  openssl: { pin: 'openssl=3', oldest: '3' },
  ps: { pin: 'procps-ng=4', oldest: '4' },
  ssh: OPENSSH,
  'ssh-keygen': OPENSSH,
} satisfies Record<string, Requirement>;

export type Program = keyof typeof REQUIREMENTS;
export const ALL_PROGRAMS = Object.keys(REQUIREMENTS) as Program[];

/** A program is not on this machine, and cannot be fetched. */
export class MissingProgramError extends Error {
  override name = 'MissingProgramError';
}

/** etcd before 3.5 refuses to run on Arm without this. */
export const ETCD_ENV = process.arch === 'arm64' ? { ETCD_UNSUPPORTED_ARCH: 'arm64' } : {};

export function cacheDirectory(): string {
  const { LONGSHORE_CACHE, XDG_CACHE_HOME } = process.env;
  return resolve(LONGSHORE_CACHE || join(XDG_CACHE_HOME || join(homedir(), '.cache'), 'longshore'));
}

function packageLink(name: Program): string {
  return join(cacheDirectory(), REQUIREMENTS[name].pin.replace('=', '-'));
}

/** Where the program is once installed. Nothing is at this path before its installation is complete. */
function cachedPath(name: Program): string {
  return join(packageLink(name), 'bin', name);
}

function findInstaller(): string | undefined {
  const { PATH, MAMBA_EXE, CONDA_EXE } = process.env;
  const onPath = ['micromamba', 'mamba', 'conda'].flatMap((name) => executablesIn(PATH, name));
  // Their shell set-up defines a function and one of these variables, and may leave PATH alone.
  return [...onPath, MAMBA_EXE, CONDA_EXE].find((file) => file && isExecutable(file));
}

/** No install takes this long. */
const ABANDONED_MS = 86_400_000;

/**
 * A scratch directory in the cache. It first removes the old ones to which no package links: an install leaves its own
 * behind if it loses a race, or is killed together with its cleaner, as when a container stops.
 */
export async function createInstallDirectory(): Promise<ScratchDirectory> {
  const cache = cacheDirectory();
  await mkdir(cache, { recursive: true });
  const entries = await readdir(cache, { withFileTypes: true });
  const links = entries.filter((entry) => entry.isSymbolicLink());
  const linked = await Promise.all(links.map(async ({ name }) => dirname(await readlink(join(cache, name)))));
  for (const { name } of entries) {
    if (!/^install-\w{6}$/.test(name) || linked.includes(name)) continue;
    const path = join(cache, name);
    // Another process may be removing it too.
    const stats = await stat(path).catch(() => undefined);
    if (stats && Date.now() - stats.mtimeMs > ABANDONED_MS) await rm(path, { recursive: true, force: true });
  }
  return createScratchDirectory(join(cache, 'install-'));
}

/**
 * Installs into a new environment, then publishes it with one symbolic link per package. Conda environments
 * cannot be moved, and the atomic link makes concurrent and interrupted installs safe without a lock.
 */
async function installIntoCache(names: Program[], { onProgress, signal }: StartOptions): Promise<void> {
  const installer = findInstaller();
  if (!installer) throw new MissingProgramError(describeMissing(names));
  const cache = cacheDirectory();
  const pins = [...new Set(names.map((name) => REQUIREMENTS[name].pin))];
  onProgress?.(`Installing ${pins.join(', ')} from conda-forge into ${cache} (first run only)`);
  const install = await createInstallDirectory();
  const prefix = join(install.path, 'env');
  let isNeeded = false;
  try {
    const channel = ['--override-channels', '--channel', 'conda-forge'];
    const args = ['create', '--yes', '--prefix', prefix, ...channel, ...pins];
    const logFile = join(install.path, 'install.log');
    await runToCompletion({ program: installer, args, logFile, env: process.env }, signal).catch(
      (cause: Error) => {
        signal?.throwIfAborted();
        throw new MissingProgramError(`Cannot install ${pins.join(', ')}: ${cause.message}`, { cause });
      },
    );

    const absent = names.find((name) => !isExecutable(join(prefix, 'bin', name)));
    if (absent)
      throw new Error(`${basename(installer)} installed ${REQUIREMENTS[absent].pin} without ${absent}`);

    for (const name of names) {
      if (isExecutable(cachedPath(name))) continue;
      isNeeded = true;
      await install.keep();
      const link = join(install.path, 'link');
      await symlink(join(basename(install.path), 'env'), link);
      await rename(link, packageLink(name));
    }
  } finally {
    if (!isNeeded) await install.remove();
  }
}

/**
 * Returns the path of each program. It looks in KUBEBUILDER_ASSETS, the cache and PATH, in that order, and
 * installs the rest from conda-forge into the cache. A cached program is trusted without running it.
 */
export async function findPrograms<N extends Program>(
  names: N[],
  onProgress?: (line: string) => void,
  signal?: AbortSignal,
): Promise<Record<N, string>> {
  const found = await Promise.all(names.map(locate));
  const missing = names.filter((_, i) => !found[i]);
  const apart = missing.filter((name) => 'isApart' in REQUIREMENTS[name]);
  for (const group of [missing.filter((name) => !apart.includes(name)), ...apart.map((name) => [name])])
    if (group.length > 0) await installIntoCache(group, { onProgress, signal });
  const paths = names.map((name, i) => [name, found[i] ?? cachedPath(name)]);
  return Object.fromEntries(paths) as Record<N, string>;
}

async function locate(name: Program): Promise<string | undefined> {
  const cached = cachedPath(name);
  return (
    (await firstSuitable(process.env.KUBEBUILDER_ASSETS, name)) ??
    (isExecutable(cached) ? cached : await firstSuitable(process.env.PATH, name))
  );
}

async function firstSuitable(searchPath: string | undefined, name: Program): Promise<string | undefined> {
  const { versionArgs, oldest, newest }: Requirement = REQUIREMENTS[name];
  if (!versionArgs) return undefined;
  for (const file of executablesIn(searchPath, name)) {
    const version = await probeVersion(file, versionArgs);
    if (!version || compareVersions(version, oldest) < 0) continue;
    if (!newest || compareVersions(version.replace(/\.\d+$/, ''), newest) <= 0) return file;
  }
  return undefined;
}

async function probeVersion(file: string, args: string[]): Promise<string | undefined> {
  const env = { ...process.env, ...ETCD_ENV, KUBECONFIG: devNull };
  const output = await promisify(execFile)(file, args, { env, timeout: 10_000 }).catch(() => undefined);
  return output?.stdout.match(/\d+\.\d+\.\d+/)?.[0];
}

function compareVersions(left: string, right: string): number {
  return left.localeCompare(right, 'en', { numeric: true });
}

function describeMissing(names: Program[]): string {
  const wanted = names.map((name) => {
    const { oldest, newest }: Requirement = REQUIREMENTS[name];
    return `  ${name} ${oldest} ${newest ? `to ${newest}` : 'or newer'}`;
  });
  return [
    'These programs are missing, or their version is unsuitable:',
    ...wanted,
    'Install micromamba (https://mamba.readthedocs.io), mamba or conda and run this again: Longshore then',
    'fetches them from conda-forge. Or install them yourself, on PATH or in the directory KUBEBUILDER_ASSETS.',
  ].join('\n');
}
