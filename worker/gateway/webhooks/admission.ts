// Answers an AdmissionReview with a resource's `mutate` or `validate`. Returned problems and a `TerminalError` deny
// the write. Any other error, and a result of the wrong shape, is thrown, so that the API server applies the failure
// policy.

import { createPatch, type Operation, type Pointer } from 'rfc6902';
import { z } from 'zod';
import type { KubeObject } from '../../../infra/kube/types.ts';
import { asSent, encodeJson, isMapping } from '../../../infra/primitives/json.ts';
import { type AdmissionRoute, isConvertedToMutate } from '../../manifests/webhooks.ts';
import { TerminalError } from '../../sdk/errors.ts';
import type { AdmissionContext, FieldProblem } from '../../sdk/hooks.ts';
import { Converter } from './conversion.ts';
import { listOf, mapOf, parseReview, type ReviewResponse, type WebhookEndpoint } from './review.ts';

/** A review holds an object and its old version, each within the API server's 3 MiB. */
const MOST_BYTES = 8 * 2 ** 20;
const MOST_LISTED = 50;
/** The limit on a user's groups, on their extra keys, and on the values of one key. */
const MOST_USER_DETAILS = 10_000;
/** A patch replaces a value this far down whole, so that its depth cannot overflow the stack. */
const DEEPEST_PATH = 32;
const REVIEW = { apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview' } as const;
const PROBLEMS = z.array(z.object({ field: z.string().optional(), message: z.string() })).nullish();

type AdmissionDecision = { result: ReviewResponse['result']; response: object };
const ALLOWED: AdmissionDecision = { result: 'allowed', response: { allowed: true } };

export function admissionEndpoint(route: AdmissionRoute): WebhookEndpoint {
  const { resource, hooks, path, timeout } = route;
  const object = z.object({
    apiVersion: z.literal(`${resource.group}/${hooks.version}`),
    kind: z.literal(resource.kind),
    metadata: z.object({ name: z.string().optional() }),
  });
  const strings = listOf(z.string(), MOST_USER_DETAILS);
  const schema = z.object({
    apiVersion: z.literal(REVIEW.apiVersion),
    kind: z.literal(REVIEW.kind),
    request: z.object({
      uid: z.string(),
      operation: z.enum(['CREATE', 'UPDATE']),
      object,
      oldObject: object.nullish(),
      dryRun: z.boolean().nullish(),
      userInfo: z.object({
        username: z.string().optional(),
        uid: z.string().optional(),
        groups: strings.optional(),
        extra: mapOf(strings, MOST_USER_DETAILS).optional(),
      }),
    }),
  });
  const converter = isConvertedToMutate(resource, hooks) ? new Converter(resource) : undefined;

  return {
    path,
    timeout,
    mostBytes: MOST_BYTES,
    async answer(body, context) {
      const { request } = parseReview(body, schema, REVIEW.kind);
      const { username = '', uid, groups = [], extra = {} } = request.userInfo;
      const warnings = new Set<string>();
      const { result, response } = await decide(route, converter, request.object as KubeObject, {
        ...context,
        operation: request.operation,
        old: (request.oldObject as KubeObject | null | undefined) ?? undefined,
        user: { username, uid, groups, extra },
        dryRun: request.dryRun === true,
        // A warning travels in a header, and the API server drops one with a line break.
        warn: (message) => void warnings.add(message.replace(/\p{Cc}+/gu, ' ')),
      });
      const listed = [...warnings].slice(0, MOST_LISTED);
      return {
        result,
        json: encodeJson({ ...REVIEW, response: { uid: request.uid, ...response, warnings: listed } }),
      };
    },
  };
}

async function decide(
  route: AdmissionRoute,
  converter: Converter | undefined,
  object: KubeObject,
  ctx: AdmissionContext,
): Promise<AdmissionDecision> {
  const { verb, hooks } = route;
  try {
    if (verb === 'mutate') {
      const draft = asSent(object);
      const mutated = (await hooks.mutate?.(draft, ctx)) ?? draft;
      const decision = patched(object, mutated);
      const invented = (await converter?.inventedFields(mutated, ctx)) ?? [];
      const lacks = invented.map((field) => ({ field, message: 'Required value' }));
      return lacks.length > 0 ? denied(route, object, lacks) : decision;
    }
    const problems = PROBLEMS.safeParse(await hooks.validate?.(object, ctx));
    if (!problems.success)
      throw new TypeError('validate must return a list of { field, message }, or nothing');
    return problems.data?.length ? denied(route, object, problems.data) : ALLOWED;
  } catch (error) {
    if (error instanceof TerminalError) return denied(route, object, [error]);
    throw error;
  }
}

function patched(before: KubeObject, after: unknown): AdmissionDecision {
  if (!isMapping(after) || after.kind !== before.kind || after.apiVersion !== before.apiVersion) {
    throw new TypeError(`mutate must return a whole ${before.kind}, or nothing`);
  }
  const operations = createPatch(before, asSent(after), replaceWhole);
  if (operations.length === 0) return ALLOWED;
  const patch = Buffer.from(encodeJson(operations)).toString('base64');
  return { result: 'patched', response: { allowed: true, patchType: 'JSONPatch', patch } };
}

/** Leaves only maps to the library, whose search for the shortest edit of a list takes quadratic time. */
function replaceWhole(before: unknown, after: unknown, pointer: Pointer): Operation[] | undefined {
  if (isMapping(before) && isMapping(after) && pointer.tokens.length <= DEEPEST_PATH) return undefined;
  return encodeJson(before) === encodeJson(after)
    ? []
    : [{ op: 'replace', path: pointer.toString(), value: after }];
}

/** Shaped like the API server's own refusal of an invalid object, which clients know how to show. */
function denied(
  { resource: { group, kind } }: AdmissionRoute,
  { metadata: { name } }: KubeObject,
  problems: FieldProblem[],
): AdmissionDecision {
  const listed = problems.slice(0, MOST_LISTED);
  if (problems.length > listed.length)
    listed.push({ message: `${problems.length - listed.length} more problems` });
  const message = listed
    .map((problem) => (problem.field ? `${problem.field}: ` : '') + problem.message)
    .join('; ');
  const causes = listed.map((problem) => ({
    reason: 'FieldValueInvalid',
    field: problem.field ?? kind,
    message: problem.message,
  }));
  const status = { code: 422, reason: 'Invalid', message, details: { group, kind, name, causes } };
  return { result: 'denied', response: { allowed: false, status } };
}
