// Reads the request of an AdmissionReview as a write to one whole object. The request of an eviction or a scaling holds
// an object of another kind, so the one that it affects is read from the API server.

import { z } from 'zod';
import type { KubeObject } from '../../../infra/kube/types.ts';
import { asSent, encodeJson } from '../../../infra/primitives/json.ts';
import { type AdmissionRoute, type AdmissionScope, exemptNamespaces } from '../../manifests/admission.ts';
import type { ObjectSource } from '../../model/object-source.ts';
import { merged } from '../../reconcile/json.ts';
import { operationsOf, replicasPathOf, subresourcesOf } from '../../sdk/admission-checks.ts';
import type { ReviewContext } from '../../sdk/hooks.ts';
import { matchesSelector } from '../../sdk/selector.ts';
import { checkReview, listOf, mapOf, parseReview, ReviewError } from './review.ts';

/** A review holds an object and its old version, each within the API server's 3 MiB. */
export const MOST_BYTES = 8 * 2 ** 20;
const REVIEW = { apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview' } as const;
/** The limit on a user's groups, on their extra keys, and on the values of one key. */
const MOST_USER_DETAILS = 10_000;

const STRINGS = listOf(z.string(), MOST_USER_DETAILS);
const ANY_REVIEW = z.object({
  apiVersion: z.literal(REVIEW.apiVersion),
  kind: z.literal(REVIEW.kind),
  request: z.object({
    uid: z.string(),
    operation: z.enum(['CREATE', 'UPDATE', 'DELETE']),
    namespace: z.string().optional(),
    subResource: z.string().optional(),
    dryRun: z.boolean().nullish(),
    userInfo: z.object({
      username: z.string().optional(),
      uid: z.string().optional(),
      groups: STRINGS.optional(),
      extra: mapOf(STRINGS, MOST_USER_DETAILS).optional(),
    }),
  }),
});

/** Of a Scale or an Eviction, with the fields that say what it does. */
const INDIRECT_REVIEW = z.object({
  request: z.object({
    name: z.string().min(1),
    object: z.object({
      spec: z.object({ replicas: z.int().optional() }).optional(),
      deleteOptions: z.object({ dryRun: STRINGS.nullish() }).nullish(),
    }),
  }),
});

type AdmissionRequest = z.input<typeof ANY_REVIEW>['request'];
type ReviewedWrite = Pick<ReviewContext, 'operation' | 'old' | 'dryRun' | 'subresource'> & {
  object: KubeObject;
};
/** Resolves to undefined if the write is none of the admission's business. */
type WriteReader = (request: AdmissionRequest, live: ObjectSource) => Promise<ReviewedWrite | undefined>;

/** Checks what every request has. Its objects are left to `writeReader`. */
export function parseRequest(body: Buffer): AdmissionRequest {
  return parseReview(body, ANY_REVIEW, REVIEW.kind).request;
}

export function encodeResponse({ uid }: AdmissionRequest, response: object): string {
  return encodeJson({ ...REVIEW, response: { uid, ...response } });
}

/**
 * A request may be for more than this admission covers. During a rollout the registration can be a newer release's. And
 * callers are not authenticated, so one could name a system namespace in order to have its objects read.
 */
export function writeReader({ verb, admission }: AdmissionRoute, scope: AdmissionScope): WriteReader {
  const { for: kind, objectSelector = {} } = admission;
  const operations = operationsOf(admission, verb);
  const direct = subresourcesOf(admission, 'direct');
  const indirect = verb === 'validate' ? subresourcesOf(admission, 'indirect') : [];
  const replicasPath = indirect.includes('scale') ? replicasPathOf(kind)! : [];
  const exempt = exemptNamespaces(admission, scope);
  const isExempt = (namespace: string | undefined): boolean =>
    !!namespace && (exempt.includes(namespace) || namespace !== (kind.onlyIn ?? namespace));

  const whole = z.object({
    apiVersion: z.literal(kind.apiVersion),
    kind: z.literal(kind.kind),
    metadata: z.object({ name: z.string().optional() }),
  });
  const change = z.object({ request: z.object({ object: whole, oldObject: whole.nullish() }) });
  const deletion = z.object({ request: z.object({ oldObject: whole }) });

  function directWrite(request: AdmissionRequest): ReviewedWrite | undefined {
    const { operation, subResource } = request;
    const subresource = direct.find((name) => name === subResource);
    if (!operations.includes(operation) || (subResource && !subresource)) return undefined;
    checkReview({ request }, operation === 'DELETE' ? deletion : change, REVIEW.kind);
    const sent = request as { object?: KubeObject; oldObject?: KubeObject | null };
    const old = sent.oldObject ?? undefined;
    const object = (operation === 'DELETE' ? old : sent.object)!;
    if (isExempt(object.metadata.namespace) || isExempt(old?.metadata.namespace))
      throw new ReviewError(400, "The object is not in the request's namespace");
    return { operation, subresource, object, old, dryRun: request.dryRun === true };
  }

  return async (request, live) => {
    const { namespace } = request;
    if (isExempt(namespace)) return undefined;
    const subresource = indirect.find((name) => name === request.subResource);
    if (!subresource) return directWrite(request);

    const { name, object: sent } = checkReview({ request }, INDIRECT_REVIEW, REVIEW.kind).request;
    if (kind.namespaced && !namespace) throw new ReviewError(400, 'The request has no namespace');
    if (namespace && scope.namespaces?.includes(namespace) === false) return undefined;
    const old = await live.get(kind, { name, namespace });
    // The API server itself answers for an object that does not exist.
    if (!old || !matchesSelector(objectSelector, old.metadata.labels)) return undefined;
    // `kubectl drain --dry-run=server` says so in the Eviction alone.
    const dryRun = Boolean(request.dryRun || sent.deleteOptions?.dryRun?.length);
    if (subresource === 'eviction') {
      if (old.metadata.deletionTimestamp) return undefined;
      return { operation: 'DELETE', subresource, object: old, old, dryRun };
    }
    // A Scale leaves out a zero.
    const replicas = sent.spec?.replicas ?? 0;
    const patch = replicasPath.reduceRight<unknown>((value, field) => ({ [field]: value }), replicas);
    return {
      operation: 'UPDATE',
      subresource,
      object: merged(asSent(old), patch) as KubeObject,
      old,
      dryRun,
    };
  };
}
