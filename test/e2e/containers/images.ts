// Builds every image that the tests run. No registry is used: the Dockerfile's base images are stand-ins, made of Debian
// and conda-forge packages. Their instructions run unchanged.
import { execFile } from 'node:child_process';
import { appendFile, cp, mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { IMAGE as KUBE_BENCH } from '../../../functions/cis/platforms.ts';
import { MAIN } from '../../support/cli-process.ts';
import { ROOT } from '../../support/compose-file.ts';
import { startDocker, stopDocker } from './docker.ts';
import { Host } from './host.ts';
import type { Programs } from './programs.ts';

/** The release from which an upgrade is tested. */
export const RELEASED = '6e5398f';
export const IMAGES = {
  longshore: 'localhost/longshore:new',
  tools: 'localhost/longshore:new-tools',
  released: `localhost/longshore:${RELEASED}`,
  operator: 'localhost/pages:new',
  pulumi: 'localhost/pulumi:nonroot',
  kubeBench: KUBE_BENCH,
  redis: 'localhost/redis:8',
  pause: 'localhost/pause:1',
};
const DOCKERFILE = 'infra/deploy/Dockerfile';
const DEBIAN = 'localhost/debian:stand-in';
const CERTIFICATES = '/etc/ssl/certs/ca-certificates.crt';
/** As in Debian's official images, so that apt leaves no cache in a layer. */
const NO_APT_CACHE = `RUN echo 'Dir::Cache { pkgcache ""; srcpkgcache ""; }; DPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb"; };' > /etc/apt/apt.conf.d/no-cache`;

/** Where the results are. */
export interface Images {
  /** A Docker engine's data, with every image and the build cache. */
  store: string;
  /** The images that pods run: in the tests of the chart, and in those of Stacks and scans. */
  archive: string;
  stackArchive: string;
  /** The source of the release. */
  released: string;
  /** The project that `longshore init` makes, after `longshore build`, whose output is in commands.txt. */
  operator: string;
}

/** Builds an image from `files`, by the names that they get in the context. */
async function standIn(
  host: Host,
  tags: string[],
  files: Record<string, string>,
  instructions: string,
): Promise<void> {
  const context = host.path(tags[0]!.replaceAll(/\W/g, '-'));
  await mkdir(context);
  for (const [name, path] of Object.entries(files)) await host.run(['cp', '-aH', path, join(context, name)]);
  await host.run(['docker', 'build', ...tags.map((tag) => `--tag=${tag}`), '--file=-', context], {
    input: instructions,
  });
}

async function buildStandIns(host: Host, { debian, node, redis, micromamba, pulumi, packages }: Programs) {
  const [pulumiImage] = /pulumi\/pulumi-base:\S+/.exec(await readFile(join(ROOT, DOCKERFILE), 'utf8'))!;
  const path = 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
  // An import gives a new id each time, which would void the build cache of a store that was kept.
  if (!(await host.run(['docker', 'images', '--quiet', DEBIAN])))
    await host.run([
      'sh',
      '-c',
      'tar -C "$0" -c . | docker import --change "$1" - "$2"',
      debian,
      path,
      DEBIAN,
    ]);
  const partsOf = (prefix: string) => ({ bin: join(prefix, 'bin'), lib: join(prefix, 'lib') });

  async function nodeImages(): Promise<void> {
    // Like the real one, it has the user `node` and no CA certificates.
    const slim = `FROM ${DEBIAN}
      ${NO_APT_CACHE}
      COPY . /opt/node
      RUN useradd --uid 1000 --create-home node && ln -s /opt/node/bin/node /opt/node/bin/npm /opt/node/bin/npx /usr/local/bin`;
    await standIn(host, ['node:24-slim'], partsOf(node), slim);
    // Only stages that fetch use it, so the machine's certificates reach no final image.
    const full = `FROM node:24-slim
      COPY ca ${CERTIFICATES}
      ENV NODE_EXTRA_CA_CERTS=${CERTIFICATES} SSL_CERT_FILE=${CERTIFICATES} npm_config_audit=false npm_config_update_notifier=false`;
    await standIn(host, ['node:24'], { ca: CERTIFICATES }, full);
  }
  const redisImage = `FROM ${DEBIAN}
    COPY . /opt/redis
    RUN useradd --uid 999 redis && install -d -o redis /data && ln -s /opt/redis/bin/redis-* /usr/local/bin
    WORKDIR /data`;
  const pause = 'FROM scratch\nCOPY pause /\nUSER 65535\nENTRYPOINT ["/pause", "-P"]';
  const kubeBench = {
    'kube-bench': join(import.meta.dirname, 'kube-bench.sh'),
    'recorded.json': join(ROOT, 'test/support/kube-bench/worker.json'),
  };
  await Promise.all([
    nodeImages(),
    standIn(host, [IMAGES.kubeBench], kubeBench, `FROM ${DEBIAN}\nCOPY . /usr/local/bin`),
    standIn(host, [IMAGES.redis, 'redis:8'], partsOf(redis), redisImage),
    standIn(host, [IMAGES.pause], { pause: join(packages, 'usr/bin/catatonit') }, pause),
    standIn(host, ['mambaorg/micromamba:2'], { micromamba }, 'FROM scratch\nCOPY . /bin'),
    standIn(host, [pulumiImage], { pulumi }, 'FROM scratch\nCOPY . /pulumi/bin'),
  ]);
}

/**
 * Like Pulumi's own, it names its user and starts the CLI. It has no Node.js, so the runner must bring its own. The
 * project in /home/pulumi/site is for Stacks whose source is their image.
 */
function buildPulumi(host: Host, { pulumi, pythonPackages, yamlHost }: Programs): Promise<void> {
  const names = [
    'pulumi',
    'pulumi-language-python',
    'pulumi-language-python-exec',
    'pulumi-resource-pulumi-python',
  ];
  const files = {
    ...Object.fromEntries(names.map((name) => [name, join(dirname(pulumi), name)])),
    'pulumi-language-yaml': yamlHost,
    packages: pythonPackages,
    site: join(ROOT, 'test/support/pulumi-site'),
  };
  const instructions = `FROM ${DEBIAN}
    ${NO_APT_CACHE}
    RUN apt-get update && apt-get install --yes --no-install-recommends python3 && rm -rf /var/lib/apt/lists/* \\
     && useradd --uid 1000 --create-home pulumi
    COPY packages /usr/local/lib/python3.11/dist-packages
    COPY pulumi* /usr/bin/
    COPY --chown=pulumi site /home/pulumi/site
    USER pulumi:pulumi
    ENTRYPOINT ["pulumi"]`;
  return standIn(host, [IMAGES.pulumi], files, instructions);
}

/** Compose builds them, since it would not find the layers of `docker build` when it builds again with no network. */
async function buildCurrent(host: Host): Promise<void> {
  const options = { cwd: ROOT, env: { WORKER_TARGET: 'tools' } };
  for (const service of ['gateway', 'worker', 'control-plane'])
    await host.run(['docker-compose', '--env-file=/dev/null', 'build', service], options);
  await host.run(['docker', 'tag', 'longshore-gateway', IMAGES.longshore]);
  await host.run(['docker', 'tag', 'longshore-worker', IMAGES.tools]);
}

async function buildReleased(host: Host, cwd: string): Promise<void> {
  await mkdir(cwd, { recursive: true });
  await promisify(execFile)(
    'bash',
    ['-o', 'pipefail', '-c', `git archive ${RELEASED} | tar -x -C "$0"`, cwd],
    { cwd: ROOT },
  );
  // This builder runs every stage before the target, needed or not.
  const stages = (await readFile(join(cwd, DOCKERFILE), 'utf8')).split(/^(?=FROM )/m);
  const input = stages
    .filter((stage) => / AS (manifest|dependencies|build|base|longshore)\n/.test(stage))
    .join('');
  await host.run(['docker', 'build', '--file=-', `--tag=${IMAGES.released}`, '.'], { cwd, input });
}

/** A new project that also uses an npm package, through the first two of the commands that ship it. */
async function buildOperator(host: Host, cwd: string): Promise<void> {
  const longshore = (...args: string[]) => host.run([process.execPath, MAIN, ...args], { cwd });
  await mkdir(cwd, { recursive: true });
  await longshore('init', '.');
  await cp(join(ROOT, 'node_modules/ipaddr.js'), join(cwd, 'node_modules/ipaddr.js'), { recursive: true });
  await appendFile(join(cwd, 'controller.ts'), "import ipaddr from 'ipaddr.js';\nipaddr.parse('::1');\n");
  const commands = await longshore('build', `--image=${IMAGES.operator}`);
  await writeFile(join(cwd, 'commands.txt'), commands);
  // The node gets the image from the archive, as there is no registry.
  await host.run(['sh', '-c', /docker build .*/.exec(commands)![0].replace(' --push', '')], { cwd });
}

export function imagesIn(directory: string): Images {
  const at = (name: string) => join(directory, name);
  return {
    store: at('docker'),
    archive: at('images.tar'),
    stackArchive: at('stack-images.tar'),
    released: at('released'),
    operator: at('pages'),
  };
}

export async function buildImages(programs: Programs, images: Images): Promise<void> {
  for (const folder of [images.released, images.operator]) await rm(folder, { recursive: true, force: true });
  const host = await Host.start(programs.env);
  const link = await host.connect();
  async function step(name: string, work: () => Promise<unknown>): Promise<void> {
    const startedAt = performance.now();
    await work();
    console.log(`Built ${name} in ${Math.round((performance.now() - startedAt) / 1000)} s`);
  }
  try {
    await startDocker(host, images.store);
    await step('the stand-in base images', () => buildStandIns(host, programs));
    await Promise.all([
      step('every target of the Dockerfile', () => buildCurrent(host)),
      step('the stand-in for Pulumi’s image', () => buildPulumi(host, programs)),
      step(`the release ${RELEASED}`, () => buildReleased(host, images.released)).then(() =>
        step("an operator's image", () => buildOperator(host, images.operator)),
      ),
    ]);
    const save = (archive: string, ...names: string[]) =>
      host.run([
        'docker',
        'save',
        `--output=${archive}`,
        IMAGES.longshore,
        IMAGES.redis,
        IMAGES.pause,
        ...names,
      ]);
    await step('their archives', () =>
      Promise.all([
        save(images.archive, IMAGES.released, IMAGES.operator),
        save(images.stackArchive, IMAGES.tools, IMAGES.pulumi, IMAGES.kubeBench),
      ]),
    );
    await stopDocker(host);
  } finally {
    await link.kill();
    await host.stop();
  }
}
