// An update's pod as the controllers know it: its name, its label, and the annotation that says what it is for.
import { createHash } from 'node:crypto';
import {
  allowing,
  defineResource,
  type KubeObject,
  matching,
  metadataOnly,
  type ObjectKey,
  Pod,
  Role,
  RoleBinding,
  Secret,
  ServiceAccount,
  TokenRequest,
  z,
} from 'longshore';
import { CLEAR_PENDING_ANNOTATION, UNLOCK_ANNOTATION } from '../pulumi/types.ts';
import type { Settings } from '../settings.ts';

/** Names the pod's Stack. */
export const STACK_LABEL = 'longshore.dev/stack';
export const PURPOSE_ANNOTATION = 'longshore.dev/stack-update';
/** Keeps a deleted pod until its Stack has seen how it ended. */
export const POD_FINALIZER = 'longshore.dev/stack-pod';
/** Keeps a pod from a node until it has its inputs. A kubelet would warn of the missing Secret, and back off. */
export const INPUTS_GATE = 'longshore.dev/stack-inputs';

/** A pod's spec holds the values of its template, so only its metadata is mirrored. */
export const StackPods = metadataOnly(
  matching(Pod, { selector: { matchExpressions: [{ key: STACK_LABEL, operator: 'Exists' }] } }),
);

/**
 * Where a pod stores its record. Through a status, a program can set no label or finalizer, and other software trusts
 * labelled Secrets and ConfigMaps.
 */
export const StackRecord = defineResource({
  group: 'longshore.dev',
  version: 'v1',
  kind: 'StackRecord',
  description: "What the pod of the same name reports of its Stack's update.",
  status: z.object({ record: z.string().describe('JSON, in which secrets are masked.') }),
});

export const POD_DECLARATIONS = {
  readsLive: [Pod],
  writesLive: [
    allowing(Pod, 'create', 'patch', 'delete'),
    allowing(Secret, 'create'),
    // A worker never writes the status, but can grant only what it may do itself.
    allowing(StackRecord, 'create', 'status'),
    allowing(ServiceAccount, 'create', 'delete'),
    allowing(Role, 'create'),
    allowing(RoleBinding, 'create'),
    TokenRequest,
  ],
};

const Purpose = z.object({
  /** The uid of its Stack. */
  stack: z.string(),
  attempt: z.object({
    name: z.string(),
    type: z.enum(['up', 'preview', 'destroy']),
    generation: z.int().optional(),
    reconcileRequest: z.string().optional(),
    commit: z.string().optional(),
  }),
  cause: z.string(),
  /** Two pods with the same digest were asked to do the same. */
  digest: z.string(),
  /** The update before it had no result, so the Stack stays due if this one is blocked. */
  followsCutOff: z.boolean(),
});
export type Purpose = z.output<typeof Purpose>;

export function digestOf(
  { type, generation, reconcileRequest, commit }: Purpose['attempt'],
  { metadata: { annotations = {} } }: KubeObject,
  { image, runnerImage }: Settings,
): string {
  const asked = [annotations[UNLOCK_ANNOTATION], annotations[CLEAR_PENDING_ANNOTATION]];
  const facts = [type, generation, reconcileRequest, commit, asked, image, runnerImage];
  return createHash('sha256').update(JSON.stringify(facts)).digest('hex').slice(0, 16);
}

/** Only an update in a pod has its type in its name, as in `site-up-0123456789`. */
export function stackInName(name: string): string | undefined {
  return /^(.+)-(?:up|preview|destroy)-[\da-f]{10}$/.exec(name)?.[1];
}

export function isPodName(name: string | undefined, stack: string | undefined): name is string {
  return stackInName(name ?? '') === (stack ?? '');
}

/**
 * Undefined for a pod that is not an update's. Anyone who can create a pod can forge a purpose, and a pod is bound to
 * the Role of its name, so that name must be one that no other Role has.
 */
export function purposeOf({ metadata: { name, labels, annotations } }: KubeObject): Purpose | undefined {
  try {
    const purpose = Purpose.parse(JSON.parse(annotations?.[PURPOSE_ANNOTATION] ?? ''));
    return purpose.attempt.name === name && isPodName(name, labels?.[STACK_LABEL]) ? purpose : undefined;
  } catch {
    return undefined;
  }
}

export function stackOfPod({ metadata: { labels, namespace } }: KubeObject): ObjectKey[] {
  const name = labels?.[STACK_LABEL];
  return name ? [{ name, namespace }] : [];
}

export function podsOfStack({ metadata: { name, namespace } }: KubeObject): {
  namespace?: string;
  selector: { matchLabels: Record<string, string> };
} {
  return { namespace, selector: { matchLabels: { [STACK_LABEL]: name } } };
}
