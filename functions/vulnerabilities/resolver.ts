import { messageOf } from 'longshore';
import { isRefusal, ScanFailure } from './failure.ts';
import type { Login } from './keyring.ts';
import {
  digestOf,
  imageFor,
  type ImageManifest,
  type IndexManifest,
  MANIFEST_TYPES,
  MAX_MANIFEST_BYTES,
  parseManifest,
} from './manifests.ts';
import { type Network, readBody } from './network.ts';
import { PromiseCache } from './promise-cache.ts';
import { DIGEST, type Reference, type Repository, repositoryName, type RunningImage } from './reference.ts';
import { RegistryClient } from './registry.ts';

export interface Wanted {
  reference: Reference;
  running: RunningImage | undefined;
  platform: string;
}

/** An image for one platform that the workload's own credentials have just been allowed to read. */
export interface Resolved {
  client: RegistryClient;
  manifest: ImageManifest;
  /** The digest of the index that lists it, if it was found through one. */
  index: string | undefined;
}

/** How long a successful lookup is cached, and so how long a revoked login or a moved tag goes unnoticed. */
const LOOKUP_LIFETIME_MS = 60_000;
const LOOKUP_TIMEOUT_MS = 30_000;
const MAX_INDEX_DEPTH = 3;

type Manifest = ImageManifest | IndexManifest;

/** Turns image names into digests. What it remembers of logins stays in this process. */
export class Resolver {
  private readonly network: Network;
  private readonly lookups: PromiseCache<Resolved>;
  /**
   * Manifests are cached by repository and digest, so that a registry which only claims a digest cannot learn its
   * layers.
   */
  private readonly manifests = new PromiseCache<Manifest>({ success: Infinity, failure: 0 });

  constructor(network: Network, { ttl, retryAfter }: { ttl: number; retryAfter: number }) {
    this.network = network;
    this.lookups = new PromiseCache({ success: Math.min(LOOKUP_LIFETIME_MS, ttl), failure: retryAfter });
  }

  async resolve(
    { reference, running, platform }: Wanted,
    loginsFor: (repository: Repository) => Promise<Login[]>,
  ): Promise<Resolved> {
    const find = async (repository: Repository, version: string): Promise<Resolved> =>
      this.withAnyLogin(repository, version, platform, await loginsFor(repository));
    if (reference.digest || !running) return find(reference, reference.digest ?? reference.tag!);

    const { digest, repository } = running;
    if (!repository) {
      const tagged = await find(reference, reference.tag!);
      return digestsOf(tagged).includes(digest) ? tagged : find(reference, digest).catch(() => tagged);
    }
    // A node that has one image under two names may give either.
    return find(reference, digest).catch((error: unknown) => {
      if (!isRefusal(error) || repositoryName(repository) === repositoryName(reference)) throw error;
      return find(repository, digest).catch(() => Promise.reject(error));
    });
  }

  private async withAnyLogin(
    repository: Repository,
    version: string,
    platform: string,
    logins: Login[],
  ): Promise<Resolved> {
    const failures: ScanFailure[] = [];
    for (const login of [...logins, undefined]) {
      const key = digestOf(JSON.stringify([repositoryName(repository), version, platform, login]));
      try {
        return await this.lookups.get(key, () => this.lookUp(repository, login, version, platform));
      } catch (error) {
        if (!isRefusal(error)) throw error;
        failures.push(error);
      }
    }
    const missing = failures.find(({ reason }) => reason === 'ImageNotFound');
    const tried = logins.length > 0 ? 'no login was accepted' : 'no login matches it';
    throw (
      missing ?? new ScanFailure('Unauthorized', `${failures[0]!.message}. It does not exist, or ${tried}`)
    );
  }

  /** Several runs may share this lookup, so it uses its own timeout and none of their signals. */
  private async lookUp(
    repository: Repository,
    login: Login | undefined,
    version: string,
    platform: string,
  ): Promise<Resolved> {
    const signal = AbortSignal.timeout(LOOKUP_TIMEOUT_MS);
    const client = new RegistryClient(this.network, repository, login);
    try {
      const top = await this.readNamed(client, version, signal);
      let manifest = top;
      for (let depth = 0; 'manifests' in manifest; depth++) {
        const digest = depth < MAX_INDEX_DEPTH ? imageFor(manifest, platform) : undefined;
        if (!digest) throw new ScanFailure('InvalidImage', `${top.digest} has no image for ${platform}`);
        manifest = await this.read(client, digest, signal);
      }
      return { client, manifest, index: top === manifest ? undefined : top.digest };
    } catch (error) {
      if (error instanceof ScanFailure && !signal.aborted) throw error;
      const cause = signal.aborted ? `no answer in ${LOOKUP_TIMEOUT_MS / 1000} s` : messageOf(error);
      throw new ScanFailure('RegistryUnavailable', `Cannot read from ${repository.registry}: ${cause}`);
    }
  }

  /** Registries count a GET against their pull limits, and not a HEAD. */
  private async readNamed(client: RegistryClient, version: string, signal: AbortSignal): Promise<Manifest> {
    const head = await client.open('HEAD', `manifests/${version}`, MANIFEST_TYPES, signal);
    const claimed = String(head.resume().statusCode === 200 && head.headers['docker-content-digest']);
    const named = [version, claimed].find((text) => DIGEST.test(text)) ?? version;
    // A login page answers 200 too, so the cache is used only if the response names the digest.
    return named === claimed && DIGEST.test(claimed)
      ? this.read(client, named, signal)
      : download(client, named, signal);
  }

  private read(client: RegistryClient, digest: string, signal: AbortSignal): Promise<Manifest> {
    const key = `${repositoryName(client.repository)}@${digest}`;
    return this.manifests.get(key, () => download(client, digest, signal));
  }
}

async function download(client: RegistryClient, version: string, signal: AbortSignal): Promise<Manifest> {
  const response = await client.open('GET', `manifests/${version}`, MANIFEST_TYPES, signal);
  const body = await readBody(response, MAX_MANIFEST_BYTES, 'The manifest');
  return parseManifest(body, DIGEST.test(version) ? version : undefined);
}

/** Every digest by which a runtime may know the image. */
export function digestsOf({ manifest, index }: Resolved): string[] {
  return [...(index ? [index] : []), manifest.digest, manifest.config.digest];
}
