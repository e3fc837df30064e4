import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { defineKind, isApiError, type Kind, type KubeObject, z } from 'longshore';
import { checkName } from '../inputs/references.ts';
import type { FluxSource } from '../resources.ts';
import { type Artifact, download } from './download.ts';
import { parseDirectory } from './project-directory.ts';
import { invalid, type Source, unavailable } from './types.ts';
import { unpack } from './unpack.ts';

type FluxObject = KubeObject & { status?: { artifact?: unknown } };

const GROUP = 'source.toolkit.fluxcd.io';
const KINDS = [
  ['GitRepository', 'gitrepositories', 'v1', 'v1beta2', 'v1beta1'],
  ['OCIRepository', 'ocirepositories', 'v1', 'v1beta2'],
  ['Bucket', 'buckets', 'v1', 'v1beta2', 'v1beta1'],
  ['ExternalArtifact', 'externalartifacts', 'v1'],
] as const;

/** For `readsLive`. They are not watched, since most clusters have no such CRDs. */
export const FLUX_KINDS: Kind<FluxObject>[] = KINDS.flatMap(([kind, plural, ...versions]) =>
  versions.map((version) =>
    defineKind<FluxObject>({ group: GROUP, version, kind, plural, namespaced: true }),
  ),
);

const ArtifactStatus = z.object({
  url: z.url({ protocol: /^https?$/, error: 'must be an http:// or https:// URL' }),
  revision: z.string().min(1).max(1024),
  digest: z.string().optional(),
  /** What Flux wrote before it had `digest`. */
  checksum: z.string().optional(),
});

const DIGEST = /^(sha256:[\da-f]{64}|sha384:[\da-f]{96}|sha512:[\da-f]{128})$/;

export function fluxSource({ sourceRef, dir }: FluxSource, namespace: string): Source {
  const field = 'spec.fluxSource.sourceRef';
  const kind = FLUX_KINDS.find(
    (each) => each.apiVersion === sourceRef.apiVersion && each.kind === sourceRef.kind,
  );
  if (!kind) {
    throw invalid(`${field} must name one of ${KINDS.map(([name]) => name).join(', ')} in ${GROUP}/v1`);
  }
  const name = checkName(`${field}.name`, sourceRef.name);
  const title = `${kind.kind} ${name}`;
  return {
    type: 'flux',
    polls: true,
    dir: parseDirectory('spec.fluxSource.dir', dir),
    async resolve(reader) {
      const found = await reader.get(kind, { name, namespace }).catch((error: unknown) => {
        throw isApiError(error, 403) ? unavailable(`${field}: Longshore may not read ${title}`) : error;
      });
      if (!found) {
        throw unavailable(
          `${field}: ${title} does not exist, or the cluster does not serve ${kind.apiVersion}`,
        );
      }
      const artifact = artifactOf(found, title);
      return {
        id: artifact.revision,
        async writeTo(root, ctx, settings) {
          const archive = join(await ctx.tempDir(), 'artifact.tar.gz');
          await download(artifact, archive, settings, ctx.signal);
          await unpack(archive, root, settings, ctx.signal);
          await rm(archive);
        },
      };
    },
  };
}

/** Flux keeps its last good artifact while the source fails, and that one still counts. */
function artifactOf({ status }: FluxObject, title: string): Artifact & { revision: string } {
  if (!status?.artifact) throw unavailable(`${title} has no artifact yet`);
  const parsed = ArtifactStatus.safeParse(status.artifact);
  if (!parsed.success) {
    const [{ path, message }] = parsed.error.issues as [z.core.$ZodIssue];
    throw unavailable(`${title}: ${['status.artifact', ...path].join('.')}: ${message}`);
  }
  const { url, revision, checksum } = parsed.data;
  const digest = parsed.data.digest || `sha256:${checksum}`;
  if (!DIGEST.test(digest)) {
    throw unavailable(`${title}: status.artifact.digest must be a sha256, sha384 or sha512 digest`);
  }
  return { url: new URL(url), revision, digest };
}
