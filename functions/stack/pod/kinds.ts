// An update's pod as the controllers know it: its label, and the annotation that says what it is for.
import {
  allowing,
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

/** Names the pod's Stack. */
export const STACK_LABEL = 'longshore.dev/stack';
export const PURPOSE_ANNOTATION = 'longshore.dev/stack-update';
/** Keeps a deleted pod until its Stack has seen how it ended. */
export const POD_FINALIZER = 'longshore.dev/stack-pod';

/** A pod's spec holds the values of its template, so only its metadata is mirrored. */
export const StackPods = metadataOnly(
  matching(Pod, { selector: { matchExpressions: [{ key: STACK_LABEL, operator: 'Exists' }] } }),
);

export const POD_DECLARATIONS = {
  readsLive: [Pod],
  writesLive: [
    allowing(Pod, 'create', 'delete'),
    // It never patches one, and could not otherwise let a pod patch its record.
    allowing(Secret, 'create', 'patch'),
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

/** Undefined for a pod that is not an update's. */
export function purposeOf({ metadata }: KubeObject): Purpose | undefined {
  try {
    return Purpose.parse(JSON.parse(metadata.annotations?.[PURPOSE_ANNOTATION] ?? ''));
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
