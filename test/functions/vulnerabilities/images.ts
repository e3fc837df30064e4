// Container images, made without a container engine.
import { createHash } from 'node:crypto';
import { gzipSync } from 'node:zlib';

export const MANIFEST = 'application/vnd.oci.image.manifest.v1+json';
export const INDEX = 'application/vnd.oci.image.index.v1+json';

export interface Artifact {
  mediaType: string;
  manifest: Buffer;
  digest: string;
  blobs: Buffer[];
  children: Artifact[];
}

type Files = Record<string, string | Buffer>;

export const sha256 = (content: Buffer | string) =>
  `sha256:${createHash('sha256').update(content).digest('hex')}`;
const describe = (mediaType: string, content: Buffer) => ({
  mediaType,
  digest: sha256(content),
  size: content.length,
});

function tar(files: Files): Buffer {
  const blocks = Object.entries(files).flatMap(([name, text]) => {
    const content = Buffer.from(text);
    const header = Buffer.alloc(512);
    header.write(name);
    header.write('0000644', 100);
    header.write(content.length.toString(8).padStart(11, '0'), 124);
    header.write('        0', 148);
    header.write('ustar\x0000', 257);
    const checksum = header.reduce((sum, byte) => sum + byte, 0);
    header.write(`${checksum.toString(8).padStart(6, '0')}\0`, 148);
    return [header, content, Buffer.alloc(-content.length & 511)];
  });
  return Buffer.concat([...blocks, Buffer.alloc(1024)]);
}

function artifact(mediaType: string, fields: object, blobs: Buffer[], children: Artifact[] = []): Artifact {
  const manifest = Buffer.from(JSON.stringify({ schemaVersion: 2, mediaType, ...fields }));
  return { mediaType, manifest, digest: sha256(manifest), blobs, children };
}

/** An Alpine 3.19 image with these packages and versions. `layerId` replaces the true one in its config. */
export function alpineImage(packages: Record<string, string>, files: Files = {}, layerId?: string) {
  const installed = Object.entries(packages).map(
    ([name, version]) => `P:${name}\nV:${version}\no:${name}\n\n`,
  );
  return imageOf(
    { 'etc/alpine-release': '3.19.0\n', 'lib/apk/db/installed': installed.join(''), ...files },
    layerId,
  );
}

export function imageOf(files: Files, layerId?: string, runtime?: object) {
  const content = tar(files);
  const rootfs = { type: 'layers', diff_ids: [layerId ?? sha256(content)] };
  const config = Buffer.from(JSON.stringify({ architecture: 'amd64', os: 'linux', config: runtime, rootfs }));
  const layer = gzipSync(content);
  const fields = {
    config: describe('application/vnd.oci.image.config.v1+json', config),
    layers: [describe('application/vnd.oci.image.layer.v1.tar+gzip', layer)],
  };
  return {
    ...artifact(MANIFEST, fields, [config, layer]),
    layerId: sha256(content),
    configDigest: sha256(config),
  };
}

export function indexOf(byArchitecture: Record<string, Artifact>): Artifact {
  const manifests = Object.entries(byArchitecture).map(([architecture, { mediaType, manifest }]) => ({
    ...describe(mediaType, manifest),
    platform: { os: 'linux', architecture },
  }));
  return artifact(INDEX, { manifests }, [], Object.values(byArchitecture));
}

/** One of Trivy's databases, as a registry holds it. */
export function databaseArtifact(sort: 'db' | 'javadb', files: Files): Artifact {
  const [config, layer] = [Buffer.from('{}'), gzipSync(tar(files))];
  const fields = {
    config: describe('application/vnd.aquasec.trivy.config.v1+json', config),
    layers: [
      {
        ...describe(`application/vnd.aquasec.trivy.${sort}.layer.v1.tar+gzip`, layer),
        annotations: { 'org.opencontainers.image.title': `${sort}.tar.gz` },
      },
    ],
  };
  return artifact(MANIFEST, fields, [config, layer]);
}
