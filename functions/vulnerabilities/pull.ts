import { createHash } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import { mkdir, open, readFile, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { PassThrough, type Transform } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import zlib from 'node:zlib';
import { messageOf, z } from 'longshore';
import { ScanFailure } from './failure.ts';
import { type Blob, digestOf, jsonIn, OCI_MANIFEST } from './manifests.ts';
import type { Resolved } from './resolver.ts';

const MAX_CONFIG_BYTES = 4 << 20;
const GZIP_MAGIC = '1f8b';
const ZSTD_MAGIC = '28b52ffd';

const Config = z.object({ rootfs: z.object({ diff_ids: z.array(z.string()).nullish() }) });

/** The config comes last, so that its own size counts even if a layer declares the same digest. */
function blobsOf({ manifest: { layers, config } }: Resolved): Blob[] {
  return [...new Map([...layers, config].map((blob) => [blob.digest, blob])).values()];
}

/** The bytes that `pull` writes. Throws if the image is over the limit. */
export function checkedSize(image: Resolved, maxBytes: number): number {
  const size = blobsOf(image).reduce((sum, blob) => sum + blob.size, 0);
  if (size > maxBytes) {
    throw new ScanFailure('ImageTooLarge', `The image has ${size} bytes, and the limit is ${maxBytes}`);
  }
  if (image.manifest.config.size > MAX_CONFIG_BYTES) {
    throw new ScanFailure('ImageTooLarge', `The image's config has over ${MAX_CONFIG_BYTES} bytes`);
  }
  return size;
}

/**
 * Downloads an image into an OCI layout, and checks every byte against its digest. So a result depends on the digest
 * alone, whichever registry served it, and Trivy needs neither the image's name nor a login.
 */
export async function pull(image: Resolved, directory: string, signal: AbortSignal): Promise<void> {
  const { config, layers } = image.manifest;
  for (const blob of blobsOf(image))
    await download(image, blob, await placeFor(directory, blob.digest), signal);

  // Written afresh, so that Trivy follows no `urls` and reads no field that was not checked.
  const manifest = JSON.stringify({ schemaVersion: 2, mediaType: OCI_MANIFEST, config, layers });
  const entry = { mediaType: OCI_MANIFEST, digest: digestOf(manifest), size: Buffer.byteLength(manifest) };
  await writeFile(await placeFor(directory, entry.digest), manifest);
  await writeFile(join(directory, 'index.json'), JSON.stringify({ schemaVersion: 2, manifests: [entry] }));
  await writeFile(join(directory, 'oci-layout'), JSON.stringify({ imageLayoutVersion: '1.0.0' }));
}

/**
 * A Trivy server remembers each layer under the ID that the image's config gives it, and takes that on trust. A false
 * one would read another image's packages, or replace them.
 */
export async function checkLayerIds(
  { manifest }: Resolved,
  directory: string,
  signal: AbortSignal,
): Promise<void> {
  const config = await readFile(pathOf(directory, manifest.config.digest));
  const json = jsonIn(config);
  const claimed = Config.safeParse(json).data?.rootfs.diff_ids ?? [];
  const actual: string[] = [];
  for (const layer of manifest.layers) actual.push(await layerId(pathOf(directory, layer.digest), signal));
  if (json === undefined || claimed.join() !== actual.join() || isAmbiguous(config)) {
    throw new ScanFailure('InvalidImage', "The image's config does not name the layers that it has");
  }
}

/** Go reads field names in any case and merges repeated ones, so it could find other IDs than those checked here. */
function isAmbiguous(config: Buffer): boolean {
  let lists = 0;
  for (const [, name, colon] of config.toString().matchAll(/("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?/gs)) {
    if (colon && /^diff_ids$/iu.test(JSON.parse(name!) as string)) lists++;
  }
  return lists > 1;
}

async function download({ client }: Resolved, blob: Blob, file: string, signal: AbortSignal): Promise<void> {
  const [algorithm, expected] = blob.digest.split(':') as [string, string];
  const mismatch = new ScanFailure('InvalidImage', `What the registry sent is not ${blob.digest}`);
  const response = await client.open('GET', `blobs/${blob.digest}`, '*/*', signal);
  async function* checked(): AsyncGenerator<Buffer> {
    const hash = createHash(algorithm);
    let size = 0;
    try {
      for await (const chunk of response as AsyncIterable<Buffer>) {
        size += chunk.length;
        if (size > blob.size) break;
        hash.update(chunk);
        yield chunk;
      }
    } catch (error) {
      throw new ScanFailure(
        'RegistryUnavailable',
        `The download of ${blob.digest} broke off: ${messageOf(error)}`,
      );
    }
    if (size !== blob.size || hash.digest('hex') !== expected) throw mismatch;
  }
  try {
    await pipeline(checked, createWriteStream(file), { signal });
  } finally {
    response.destroy();
  }
}

async function layerId(file: string, signal: AbortSignal): Promise<string> {
  const hash = createHash('sha256');
  const decompressor = await decompressorFor(file);
  const absorb = async (chunks: AsyncIterable<Buffer>): Promise<void> => {
    for await (const chunk of chunks) hash.update(chunk);
  };
  await pipeline(createReadStream(file), decompressor, absorb, { signal }).catch((error: unknown) => {
    throw new ScanFailure('InvalidImage', `A layer cannot be unpacked: ${messageOf(error)}`);
  });
  return `sha256:${hash.digest('hex')}`;
}

/** By the first bytes and not by the media type, as Trivy does. */
async function decompressorFor(file: string): Promise<Transform> {
  const handle = await open(file);
  const { buffer } = await handle.read(Buffer.alloc(4), 0, 4, 0).finally(() => handle.close());
  const magic = buffer.toString('hex');
  if (magic.startsWith(GZIP_MAGIC)) return zlib.createGunzip({ chunkSize: 1 << 18 });
  if (magic !== ZSTD_MAGIC) return new PassThrough();
  const { createZstdDecompress } = zlib as { createZstdDecompress?: () => Transform };
  if (createZstdDecompress) return createZstdDecompress();
  throw new ScanFailure('ScannerUnavailable', 'With a Trivy server, zstd layers need Node.js 22.15 or newer');
}

function pathOf(directory: string, digest: string): string {
  return join(directory, 'blobs', ...digest.split(':'));
}

async function placeFor(directory: string, digest: string): Promise<string> {
  const path = pathOf(directory, digest);
  await mkdir(dirname(path), { recursive: true });
  return path;
}
