import { isApiError, type KubeObject, type Permission, z } from 'longshore';
import { checkName } from '../inputs/references.ts';
import { invalid, unavailable } from '../problem.ts';
import type { FluxSource } from '../resources.ts';
import { parseDirectory } from './project-directory.ts';
import type { Source } from './types.ts';

type FluxObject = KubeObject & { status?: { artifact?: unknown } };

const GROUP = 'source.toolkit.fluxcd.io';
const KINDS = ['GitRepository', 'OCIRepository', 'Bucket', 'ExternalArtifact'];

/** Flux's sources are not watched, since most clusters have no such CRDs. */
export const FLUX_PERMISSION: Permission = {
  apiGroups: [GROUP],
  resources: ['gitrepositories', 'ocirepositories', 'buckets', 'externalartifacts'],
  verbs: ['get'],
};

const ArtifactStatus = z.object({
  url: z.url({ protocol: /^https?$/, error: 'must be an http:// or https:// URL' }),
  revision: z.string().min(1).max(1024),
  digest: z.string().optional(),
  /** What Flux wrote before it had `digest`. */
  checksum: z.string().optional(),
});

const DIGEST = /^(sha256:[\da-f]{64}|sha384:[\da-f]{96}|sha512:[\da-f]{128})$/;

export function fluxSource({ sourceRef, dir: path }: FluxSource, namespace: string): Source {
  const field = 'spec.fluxSource.sourceRef';
  if (!sourceRef.apiVersion.startsWith(`${GROUP}/`) || !KINDS.includes(sourceRef.kind))
    throw invalid(`${field} must name one of ${KINDS.join(', ')} in ${GROUP}/v1`);
  const name = checkName(`${field}.name`, sourceRef.name);
  const title = `${sourceRef.kind} ${name}`;
  const dir = parseDirectory('spec.fluxSource.dir', path);
  return {
    polls: true,
    async resolve(ctx) {
      const kind = await ctx.resolveKind<FluxObject>(sourceRef);
      if (!kind)
        throw unavailable(`${field}: the cluster does not serve ${sourceRef.kind} in that apiVersion`);
      const found = await ctx.get(kind, { name, namespace }).catch((error: unknown) => {
        throw isApiError(error, 403) ? unavailable(`${field}: Longshore may not read ${title}`) : error;
      });
      if (!found) throw unavailable(`${field}: ${title} does not exist`);
      const { revision: id, ...artifact } = artifactOf(found, title);
      return { id, origin: () => ({ type: 'flux', ...artifact, dir }) };
    },
  };
}

/** Flux keeps its last good artifact while the source fails, and that one still counts. */
function artifactOf({ status }: FluxObject, title: string): Record<'url' | 'revision' | 'digest', string> {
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
  return { url, revision, digest };
}
