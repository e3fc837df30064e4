// Gets what the hosts run, and the contents of the stand-in base images, into the cache.
import { execFile } from 'node:child_process';
import { mkdir, symlink } from 'node:fs/promises';
import { basename, delimiter, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { executablesIn } from '../../../infra/os/executables.ts';
import { findPrograms } from '../../../infra/sandbox/programs.ts';
import { cached } from '../../support/cached.ts';
import { unpackDebianPackages } from '../../support/debian-packages.ts';
import { findDebianProgram } from '../../support/debian-programs.ts';
import { pulumiPrograms } from '../../support/pulumi-programs.ts';

const DEBIAN_PACKAGES = [
  'catatonit',
  'containerd',
  'containernetworking-plugins',
  'debootstrap',
  'docker.io',
  'iproute2',
  'iptables',
  'runc',
  'slirp4netns',
];
/** The official Node images are built on it. */
const DEBIAN = { suite: 'bookworm', mirror: 'http://deb.debian.org/debian' };
const YAML_HOST = 'github.com/pulumi/pulumi-yaml/cmd/pulumi-language-yaml@v1.11.1';

const run = promisify(execFile);

export interface Programs {
  /** The variables by which a host finds its programs. */
  env: NodeJS.ProcessEnv;
  /** Debian's packages, laid out like `/`. */
  packages: string;
  micromamba: string;
  pulumi: string;
  /** Pulumi's library for Python 3.11, and its host for YAML programs. */
  pythonPackages: string;
  yamlHost: string;
  /** A minimal Debian. */
  debian: string;
  /** These work from /opt/node and /opt/redis. */
  node: string;
  redis: string;
}

export async function fetchPrograms(): Promise<Programs> {
  const micromamba = executablesIn(process.env.PATH, 'micromamba')[0]!;
  const install = (path: string, ...args: string[]) =>
    run(micromamba, ['create', '--yes', '-p', path, '--override-channels', '--channel=conda-forge', ...args]);
  const conda = (name: string, pin: string) =>
    cached(`image-${pin.replace('=', '-')}`, (path) => install(path, `--relocate-prefix=/opt/${name}`, pin));
  /** conda-forge has no package of it. Without optimization it compiles in half the time. */
  async function buildYamlHost(path: string, scratch: string): Promise<void> {
    await install(join(scratch, 'go'), 'go-nocgo=1.26');
    const flags = ['-modcacherw', '-gcflags=all=-N -l -dwarf=false', '-ldflags=-s -w'];
    const places = { GOBIN: path, GOPATH: join(scratch, 'modules'), GOCACHE: join(scratch, 'objects') };
    const env = { ...process.env, ...places, GOROOT: '', CGO_ENABLED: '0', GOGC: '400' };
    await run(join(scratch, 'go/bin/go'), ['install', ...flags, YAML_HOST], { env });
  }
  async function fromConda() {
    const names = ['etcd', 'kube-apiserver', 'kubectl', 'helm', 'docker-compose', 'pulumi'] as const;
    return {
      found: await findPrograms([...names], console.log),
      node: await conda('node', 'nodejs=24'),
      redis: await conda('redis', 'redis-server=8.8.0'),
      dns: await conda('coredns', 'coredns=1'),
      pythonPackages: join(await pulumiPrograms(console.log), '../lib/python3.11/site-packages'),
      yamlHost: join(await cached(basename(YAML_HOST), buildYamlHost), 'pulumi-language-yaml'),
    };
  }
  async function fromDebian() {
    const packages = await unpackDebianPackages(DEBIAN_PACKAGES);
    const debian = await cached(`image-debian-${DEBIAN.suite}`, async (path) => {
      const env = { ...process.env, DEBOOTSTRAP_DIR: join(packages, 'usr/share/debootstrap') };
      const debootstrap = [
        join(packages, 'usr/sbin/debootstrap'),
        '--variant=minbase',
        DEBIAN.suite,
        path,
        DEBIAN.mirror,
      ];
      // It mounts /proc and /sys in the new root.
      await run('unshare', ['--mount', '--pid', '--fork', ...debootstrap], { env });
      await run(
        'sh',
        ['-c', 'rm -rf var/cache/apt/archives/*.deb usr/share/doc usr/share/locale usr/share/man'],
        { cwd: path },
      );
    });
    return { packages, debian, registry: (await findDebianProgram('docker-registry')).program };
  }
  const [{ found, dns, ...contents }, { packages, debian, registry }] = await Promise.all([
    fromConda(),
    fromDebian(),
  ]);

  // Installing the packages would have made these links.
  const links = await cached(`image-links-${basename(packages)}`, async (path) => {
    await mkdir(path);
    for (const name of ['iptables', 'ip6tables'].flatMap((it) => [it, `${it}-save`, `${it}-restore`]))
      await symlink(join(packages, 'usr/sbin/xtables-nft-multi'), join(path, name));
    await symlink(join(packages, 'usr/bin/catatonit'), join(path, 'docker-init'));
    // The daemons must not load modules into the machine's kernel.
    await symlink('/bin/false', join(path, 'modprobe'));
  });
  const libraries = join(packages, 'usr/lib/x86_64-linux-gnu');
  const system = ['/usr/sbin', '/usr/bin', '/sbin', '/bin'];
  const path = [
    links,
    ...system.map((folder) => packages + folder),
    ...Object.values(found).map(dirname),
    join(dns, 'bin'),
    ...system,
    dirname(registry),
  ];
  const env = {
    PATH: path.join(delimiter),
    LD_LIBRARY_PATH: libraries,
    XTABLES_LIBDIR: join(libraries, 'xtables'),
  };
  return { env, packages, micromamba, pulumi: found.pulumi, debian, ...contents };
}
