import { ScanFailure } from './failure.ts';

export interface Repository {
  /** A host with an optional port. Docker Hub is `docker.io`. */
  registry: string;
  path: string;
}

export interface Reference extends Repository {
  tag?: string;
  digest?: string;
}

/** What a pod's `imageID` says. Without a repository, the digest is most often that of the image's config. */
export interface RunningImage {
  digest: string;
  repository?: Repository;
}

export const DOCKER_HUB = 'docker.io';
export const DIGEST = /^(?:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$/;

const HOST_LABEL = '[a-z0-9](?:[a-z0-9-]*[a-z0-9])?';
const REGISTRY = new RegExp(`^(?:${HOST_LABEL}(?:\\.${HOST_LABEL})*|\\[[0-9a-f:]+\\])(?::\\d{1,5})?$`, 'i');
const PATH_PART = /^[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*$/;
const TAG = /^\w[\w.-]{0,127}$/;
/** Runtimes take this for the id of an image, and refuse it as a name. */
const IMAGE_ID = /^[0-9a-f]{64}$/;
const MAX_PATH_LENGTH = 255;
const MAX_LENGTH = 600;

/** Reads an image name as a container runtime does. Each part of the result is safe in a URL's host or path. */
export function parseReference(text: string): Reference {
  const reference = text.length <= MAX_LENGTH ? split(text) : undefined;
  if (reference) return reference;
  throw new ScanFailure('InvalidImage', `${JSON.stringify(text.slice(0, 200))} is not an image name`);
}

/** Undefined until the image is pulled, and for a spelling that no runtime uses. */
export function parseImageId(imageId = ''): RunningImage | undefined {
  const text = imageId.replace(/^[a-z-]+:\/\//, '');
  const bare = text.includes(':') ? text : `sha256:${text}`;
  if (DIGEST.test(bare)) return { digest: bare };
  const { registry, path, digest } = (text.length <= MAX_LENGTH && split(text)) || {};
  return registry && path && digest ? { digest, repository: { registry, path } } : undefined;
}

export function repositoryName({ registry, path }: Repository): string {
  return `${registry}/${path}`;
}

function split(text: string): Reference | undefined {
  const [tagged = '', digest, ...extra] = text.split('@');
  const colon = tagged.lastIndexOf(':');
  const hasTag = colon > tagged.lastIndexOf('/');
  const name = hasTag ? tagged.slice(0, colon) : tagged;
  const tag = hasTag ? tagged.slice(colon + 1) : digest === undefined ? 'latest' : undefined;

  const parts = name.split('/');
  const hasRegistry = parts.length > 1 && /[.:A-Z]|^localhost$/.test(parts[0]!);
  const host = hasRegistry ? parts.shift()! : DOCKER_HUB;
  const registry = host === 'index.docker.io' ? DOCKER_HUB : host;
  if (registry === DOCKER_HUB && parts.length === 1) parts.unshift('library');
  const path = parts.join('/');
  const isValid =
    extra.length === 0 &&
    !IMAGE_ID.test(text) &&
    path.length <= MAX_PATH_LENGTH &&
    REGISTRY.test(host) &&
    isSameInUrl(host) &&
    parts.every((part) => PATH_PART.test(part)) &&
    (tag === undefined || TAG.test(tag)) &&
    (digest === undefined || DIGEST.test(digest));
  return isValid ? { registry, path, tag, digest } : undefined;
}

/** A URL reads `010.0.0.1` or `0x7f` as another address than a runtime does, and the image's login would go there. */
function isSameInUrl(host: string): boolean {
  if (!URL.canParse(`https://${host}`)) return false;
  return host.startsWith('[') || new URL(`https://${host}`).hostname === host.split(':')[0]!.toLowerCase();
}
