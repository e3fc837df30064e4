// Answers an AdmissionReview with an admission's `mutate` or `validate`. Returned problems and a `TerminalError` deny
// the write. Any other error, and a result of the wrong shape, is thrown, so that the API server applies the failure
// policy.

import { createPatch, type Operation, type Pointer } from 'rfc6902';
import { z } from 'zod';
import type { KubeObject } from '../../../infra/kube/types.ts';
import { asSent, encodeJson, isMapping } from '../../../infra/primitives/json.ts';
import type { AdmissionRoute, AdmissionScope } from '../../manifests/admission.ts';
import type { Member } from '../../model/cluster.ts';
import { createReader, liveSource } from '../../reconcile/reader.ts';
import type { Reader } from '../../sdk/context.ts';
import type { Controller } from '../../sdk/controller.ts';
import { TerminalError } from '../../sdk/errors.ts';
import type { AdmissionOperation, FieldProblem, ReviewContext } from '../../sdk/hooks.ts';
import type { Kind } from '../../sdk/kind.ts';
import { encodeResponse, MOST_BYTES, parseRequest, writeReader } from './admission-request.ts';
import { Converter } from './conversion.ts';
import type { ReviewResponse, WebhookEndpoint } from './review.ts';

const MOST_LISTED = 50;
/** A patch replaces a value this far down whole, so that its depth cannot overflow the stack. */
const DEEPEST_PATH = 32;
const PROBLEMS = z.array(z.object({ field: z.string().optional(), message: z.string() })).nullish();

type AdmissionDecision = { result: ReviewResponse['result']; response: object };
const ALLOWED: AdmissionDecision = { result: 'allowed', response: { allowed: true } };

/** `member` is the cluster whose API server asks. */
export function admissionEndpoint(
  route: AdmissionRoute,
  member: Member,
  scope: AdmissionScope,
): WebhookEndpoint {
  const { admission, path, timeout, converted } = route;
  const writeOf = writeReader(route, scope);
  const converter = converted && new Converter(converted);
  const controller = { name: admission.name, readsLive: admission.readsLive } as Controller;

  return {
    path,
    timeout,
    mostBytes: MOST_BYTES,
    async answer(body, { cluster, log, signal }) {
      const request = parseRequest(body);
      const live = liveSource(member, signal);
      const write = await writeOf(request, live);
      if (!write) return { result: 'allowed', json: encodeResponse(request, ALLOWED.response) };

      const { object, operation, subresource, old, dryRun } = write;
      const { username = '', uid, groups = [], extra = {} } = request.userInfo;
      const { namespace = '' } = request;
      const reader = (): Reader =>
        createReader({ controller, cluster: member, live, mirror: live, defaultNamespace: namespace });
      const warnings = new Set<string>();
      const { result, response } = await decide(route, converter, object, {
        cluster,
        log,
        signal,
        operation,
        subresource,
        old,
        dryRun,
        namespace,
        user: { username, uid, groups, extra },
        get: (kind, key, options) => reader().get(kind, key, options),
        list: (kind, options) => reader().list(kind, options),
        // A warning travels in a header, and the API server drops one with a line break.
        warn: (message) => void warnings.add(message.replace(/\p{Cc}+/gu, ' ')),
      });
      const listed = [...warnings].slice(0, MOST_LISTED);
      return { result, json: encodeResponse(request, { ...response, warnings: listed }) };
    },
  };
}

async function decide(
  { verb, admission }: AdmissionRoute,
  converter: Converter | undefined,
  object: KubeObject,
  ctx: ReviewContext,
): Promise<AdmissionDecision> {
  const deny = (problems: FieldProblem[]): AdmissionDecision =>
    denied(admission.for, object, ctx.operation, problems);
  try {
    if (verb === 'mutate') {
      const draft = asSent(object);
      const mutated = (await admission.mutate?.(draft, ctx)) ?? draft;
      const decision = patched(object, mutated);
      const invented = (await converter?.inventedFields(mutated, ctx)) ?? [];
      const lacks = invented.map((field) => ({ field, message: 'Required value' }));
      return lacks.length > 0 ? deny(lacks) : decision;
    }
    const problems = PROBLEMS.safeParse(await admission.validate?.(object, ctx));
    if (!problems.success)
      throw new TypeError('validate must return a list of { field, message }, or nothing');
    return problems.data?.length ? deny(problems.data) : ALLOWED;
  } catch (error) {
    if (error instanceof TerminalError) return deny([error]);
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
  if (before === after) return [];
  if (isMapping(before) && isMapping(after) && pointer.tokens.length <= DEEPEST_PATH) return undefined;
  return encodeJson(before) === encodeJson(after)
    ? []
    : [{ op: 'replace', path: pointer.toString(), value: after }];
}

/** Shaped like the API server's own refusal of an invalid object, which clients know how to show. */
function denied(
  { group, kind }: Kind,
  { metadata: { name } }: KubeObject,
  operation: AdmissionOperation,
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
  // An object that may not be deleted is not invalid.
  const refusal =
    operation === 'DELETE' ? { code: 403, reason: 'Forbidden' } : { code: 422, reason: 'Invalid' };
  const status = { ...refusal, message, details: { group, kind, name, causes } };
  return { result: 'denied', response: { allowed: false, status } };
}
