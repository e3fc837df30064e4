// Stand-ins for Elastic's image, in the cache: a minimal Debian, and on it Elastic's test distribution with a JDK.
import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';
import { cached } from '../../support/cached.ts';
import { IMAGES } from '../containers/images.ts';
import type { Programs } from '../containers/programs.ts';

export const [OLD, NEW] = ['8.19.21', '9.5.3'];
const SHA256 = {
  [OLD]: '215d5f3dbf0609a149f6218a9e47b6ae2df34ebbff3c5754e35f15a5e5393c8a',
  [NEW]: 'bec49f3b8d00e75c8d1cec85c35298635ec9fbd3ae80ef5aeb6bc05abdb3db2d',
};
const MAVEN =
  'https://repo.maven.apache.org/maven2/org/elasticsearch/distribution/integ-test-zip/elasticsearch';
const JDK = 'openjdk=25.0.2';
const HOME = '/usr/share/elasticsearch';
const ENTRYPOINT = '/usr/local/bin/docker-entrypoint.sh';

/** As that of Elastic's image. */
export const IMAGE_CONFIG = {
  User: '1000:0',
  WorkingDir: HOME,
  Env: [`PATH=${HOME}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin`],
  Entrypoint: ['/bin/tini', '--', ENTRYPOINT],
  Cmd: ['eswrapper'],
};

export interface ElasticImages {
  /** Each image's layers as folders, the lowest first. */
  layers: Record<string, string[]>;
  /** For containerd: the pause image, and that of the new version. */
  archive: string;
}

const run = promisify(execFile);
const imageOf = (version: string) => `docker.elastic.co/elasticsearch/elasticsearch:${version}`;

async function sha256(file: string): Promise<string> {
  const hash = createHash('sha256');
  await pipeline(createReadStream(file), hash);
  return hash.digest('hex');
}

/** Debian has the few libraries that a JDK without a display needs. */
function jdkLayer({ micromamba, packages }: Programs): Promise<string> {
  return cached(`image-${JDK.replace('=', '-')}`, async (path, scratch) => {
    const channel = ['--override-channels', '--channel=conda-forge'];
    await run(micromamba, ['create', '--yes', '--no-deps', '-p', join(scratch, 'env'), ...channel, JDK]);
    const script = `
      mkdir -p "$0${HOME}" "$0/usr/bin"
      mv env/lib/jvm "$0${HOME}/jdk"
      cp "$1" "$0/usr/bin/tini"`;
    await run('sh', ['-ec', script, path, join(packages, 'usr/bin/catatonit')], { cwd: scratch });
  });
}

function elasticsearchLayer(version: string, jdk: string): Promise<string> {
  return cached(`image-elasticsearch-${version}`, async (path, scratch) => {
    const url = `${MAVEN}/${version}/elasticsearch-${version}.zip`;
    const response = await fetch(url);
    if (!response.ok) throw new Error(`Cannot fetch ${url}: ${response.status}`);
    await writeFile(join(scratch, 'zip'), response.body!);
    const digest = await sha256(join(scratch, 'zip'));
    if (digest !== SHA256[version])
      throw new Error(`${url} has the SHA-256 ${digest}, not ${SHA256[version]}`);
    const script = `
      "$1${HOME}/jdk/bin/java" -m jdk.jartool/sun.tools.jar.Main xf zip
      mkdir -p "$0/usr/share" "$0/usr/local/bin"
      printf '#!/bin/sh\\nexec elasticsearch\\n' > "$0${ENTRYPOINT}"
      mv elasticsearch-${version} "$0${HOME}"
      cd "$0${HOME}"
      sed -i s/ES_DISTRIBUTION_TYPE=zip/ES_DISTRIBUTION_TYPE=docker/ bin/elasticsearch-env
      mkdir data
      chmod 555 bin/* "$0${ENTRYPOINT}"
      chown -R 1000:0 config data logs plugins
      chmod -R g+w config data logs plugins`;
    await run('sh', ['-ec', script, path, jdk], { cwd: scratch });
  });
}

/** Writes what `docker save` would. */
async function save(
  images: { name: string; layers: string[]; config: object }[],
  file: string,
  scratch: string,
) {
  const content = join(scratch, 'content');
  await mkdir(content);
  const manifest = [];
  for (const [i, { name, layers, config }] of images.entries()) {
    const Layers = layers.map((_, n) => `${i}-${n}.tar`);
    for (const [n, layer] of layers.entries())
      await run('tar', ['--numeric-owner', '-C', layer, '-cf', join(content, Layers[n]!), '.']);
    const digests = await Promise.all(Layers.map((layer) => sha256(join(content, layer))));
    const rootfs = { type: 'layers', diff_ids: digests.map((digest) => `sha256:${digest}`) };
    await writeFile(
      join(content, `${i}.json`),
      JSON.stringify({ architecture: 'amd64', os: 'linux', config, rootfs }),
    );
    manifest.push({ Config: `${i}.json`, RepoTags: [name], Layers });
  }
  await writeFile(join(content, 'manifest.json'), JSON.stringify(manifest));
  await run('tar', ['-C', content, '-cf', file, '.']);
}

export async function fetchImages(programs: Programs): Promise<ElasticImages> {
  const jdk = await jdkLayer(programs);
  const layers: ElasticImages['layers'] = {};
  for (const version of [OLD, NEW])
    layers[imageOf(version)] = [programs.debian, jdk, await elasticsearchLayer(version, jdk)];
  const pause = { User: '65535', Entrypoint: ['/catatonit', '-P'] };
  const archive = await cached(`image-elasticsearch-${NEW}.tar`, async (path, scratch) => {
    await run('install', [
      '-D',
      join(programs.packages, 'usr/bin/catatonit'),
      join(scratch, 'pause/catatonit'),
    ]);
    const images = [
      { name: IMAGES.pause, layers: [join(scratch, 'pause')], config: pause },
      { name: imageOf(NEW), layers: layers[imageOf(NEW)]!, config: IMAGE_CONFIG },
    ];
    await save(images, path, scratch);
  });
  return { layers, archive };
}
