import { createHash } from 'node:crypto';
import { z } from 'longshore';
import { ScanFailure } from './failure.ts';
import { DIGEST } from './reference.ts';

export const OCI_MANIFEST = 'application/vnd.oci.image.manifest.v1+json';
export const MANIFEST_TYPES = [
  'application/vnd.oci.image.index.v1+json',
  'application/vnd.docker.distribution.manifest.list.v2+json',
  OCI_MANIFEST,
  'application/vnd.docker.distribution.manifest.v2+json',
].join(', ');
export const MAX_MANIFEST_BYTES = 1 << 20;

const CONFIG_TYPES = [
  'application/vnd.oci.image.config.v1+json',
  'application/vnd.docker.container.image.v1+json',
];
/** The most layers in an image, and images in an index. Manifests are cached, so their size must be bounded. */
const MAX_ENTRIES = 500;

const digest = z.string().regex(DIGEST);
const Blob = z.object({ mediaType: z.string().max(200), digest, size: z.int().min(0) });
const word = z.string().max(64);
const Platform = z.object({ os: word, architecture: word, variant: word.optional() });
const Index = z.object({
  manifests: z.array(z.object({ digest, platform: Platform.nullish() })).max(MAX_ENTRIES),
});
const Image = z.object({
  config: Blob.extend({ mediaType: z.enum(CONFIG_TYPES) }),
  layers: z.array(Blob).max(MAX_ENTRIES),
});

export type Blob = z.infer<typeof Blob>;
export type ImageManifest = z.infer<typeof Image> & { digest: string };
export type IndexManifest = z.infer<typeof Index> & { digest: string };

export function digestOf(content: Buffer | string, like = 'sha256:'): string {
  const algorithm = like.split(':')[0]!;
  return `${algorithm}:${createHash(algorithm).update(content).digest('hex')}`;
}

/** The digest is that of the bytes, whatever the registry says. */
export function parseManifest(bytes: Buffer, expected: string | undefined): ImageManifest | IndexManifest {
  const actual = digestOf(bytes, expected);
  if (expected && actual !== expected) {
    throw new ScanFailure('InvalidImage', `The registry's manifest does not have the digest ${expected}`);
  }
  const json = jsonIn(bytes);
  const [index, image] = [Index.safeParse(json).data, Image.safeParse(json).data];
  // A manifest that is both an index and an image is refused: it could run as one image and be scanned as another.
  if (!index !== !image) return { ...(index ?? image!), digest: actual };
  throw new ScanFailure('InvalidImage', `${actual} is not a container image in OCI or Docker schema 2 form`);
}

/** The digest of the image that a node of `platform`, such as `linux/arm64`, takes from an index. */
export function imageFor({ manifests }: IndexManifest, platform: string): string | undefined {
  const [os, architecture] = platform.split('/');
  const fitting = manifests.filter(
    (entry) => entry.platform?.os === os && entry.platform?.architecture === architecture,
  );
  const usual = architecture === 'arm' ? ['v7'] : [undefined, 'v8', 'v1'];
  const chosen = fitting.find((entry) => usual.includes(entry.platform!.variant)) ?? fitting[0];
  return (chosen ?? manifests.find((entry) => !entry.platform))?.digest;
}

export function jsonIn(bytes: Buffer): unknown {
  try {
    return JSON.parse(bytes.toString());
  } catch {
    return undefined;
  }
}
