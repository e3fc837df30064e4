// Reads the request of an AdmissionReview as a write to one whole object. The request of an eviction or a scaling holds
// an object of another kind, so the one that it affects is read from the API server.

import { z } from 'zod';
import type { KubeObject } from '../../../infra/kube/types.ts';
import { asSent } from '../../../infra/primitives/json.ts';
import type { AdmissionRoute } from '../../manifests/admission.ts';
import type { ObjectSource } from '../../model/object-source.ts';
import { merged } from '../../reconcile/json.ts';
import { operationsOf, replicasPathOf, subresourcesOf } from '../../sdk/admission-checks.ts';
import type { Admission, AdmissionOperation, AdmissionSubresource, UserInfo } from '../../sdk/hooks.ts';
import { matchesSelector } from '../../sdk/selector.ts';
import { listOf, mapOf } from './review.ts';

export const REVIEW = { apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview' } as const;
/** The limit on a user's groups, on their extra keys, and on the values of one key. */
const MOST_USER_DETAILS = 10_000;

/** The fields of a Scale and of an Eviction that say what it does. */
type IndirectObject = { spec?: { replicas?: number }; deleteOptions?: { dryRun?: string[] } };

interface AdmissionRequest {
  uid: string;
  operation: AdmissionOperation;
  name?: string;
  namespace?: string;
  subResource?: AdmissionSubresource;
  object?: (KubeObject & IndirectObject) | null;
  oldObject?: KubeObject | null;
  dryRun?: boolean | null;
  userInfo: Partial<UserInfo>;
}

type Review = { request: AdmissionRequest };

interface ReviewedWrite {
  operation: AdmissionOperation;
  object: KubeObject;
  old: KubeObject | undefined;
  dryRun: boolean;
}

/**
 * Accepts only what this function was written for. During a rollout the registration may be a newer release's, and the
 * failure policy then decides.
 */
export function reviewSchema({ verb, admission }: AdmissionRoute): z.ZodType<Review, Review> {
  const { apiVersion, kind, namespaced } = admission.for;
  const object = z.object({
    apiVersion: z.literal(apiVersion),
    kind: z.literal(kind),
    metadata: z.object({ name: z.string().optional() }),
  });
  const strings = listOf(z.string(), MOST_USER_DETAILS);
  const common = z.object({
    uid: z.string(),
    namespace: z.string().optional(),
    dryRun: z.boolean().nullish(),
    userInfo: z.object({
      username: z.string().optional(),
      uid: z.string().optional(),
      groups: strings.optional(),
      extra: mapOf(strings, MOST_USER_DETAILS).optional(),
    }),
  });
  const direct = common.extend({ subResource: z.enum(subresourcesOf(admission, 'direct')).optional() });
  const writes = operationsOf(admission, verb).map((operation) =>
    direct.extend({
      operation: z.literal(operation),
      ...(operation === 'DELETE' ? { oldObject: object } : { object, oldObject: object.nullish() }),
    }),
  );
  const indirect = (verb === 'validate' ? subresourcesOf(admission, 'indirect') : []).map((subresource) =>
    common.extend({
      subResource: z.literal(subresource),
      name: z.string().min(1),
      ...(namespaced && { namespace: z.string().min(1) }),
      object: z.object({ spec: z.object({ replicas: z.int().optional() }).optional() }),
    }),
  );
  const request = z.discriminatedUnion('subResource', [
    z.discriminatedUnion('operation', [writes[0]!, ...writes.slice(1)]),
    ...indirect,
  ]);
  const review = z.object({
    apiVersion: z.literal(REVIEW.apiVersion),
    kind: z.literal(REVIEW.kind),
    request,
  });
  return review as unknown as z.ZodType<Review, Review>;
}

/** Undefined if the write is none of the admission's business. */
export async function writeOf(
  { for: kind, objectSelector = {} }: Admission,
  { operation, name, namespace, subResource, object, oldObject, dryRun }: AdmissionRequest,
  live: ObjectSource,
): Promise<ReviewedWrite | undefined> {
  if (subResource !== 'eviction' && subResource !== 'scale') {
    const subject = operation === 'DELETE' ? oldObject : object;
    return { operation, object: subject!, old: oldObject ?? undefined, dryRun: dryRun === true };
  }
  const old = await live.get(kind, { name: name!, namespace });
  // The API server itself answers for an object that does not exist.
  if (!old || !matchesSelector(objectSelector, old.metadata.labels)) return undefined;
  if (subResource === 'eviction') {
    if (old.metadata.deletionTimestamp) return undefined;
    // `kubectl drain --dry-run=server` says so in the Eviction alone.
    return {
      operation: 'DELETE',
      object: old,
      old,
      dryRun: Boolean(dryRun || object!.deleteOptions?.dryRun?.length),
    };
  }
  // A Scale leaves out a zero.
  const replicas = object!.spec?.replicas ?? 0;
  const patch = replicasPathOf(kind)!.reduceRight<unknown>((value, field) => ({ [field]: value }), replicas);
  return {
    operation: 'UPDATE',
    object: merged(asSent(old), patch) as KubeObject,
    old,
    dryRun: dryRun === true,
  };
}
