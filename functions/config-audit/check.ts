import { type Container, type Kind, type KubeObject, type PodSpec, z } from 'longshore';
import { type PodTemplate, podTemplateOf, type Workload, WORKLOAD_KINDS } from '../reports/index.ts';

/** A Pod, or the template from which a workload makes them. */
export interface PodView {
  metadata: NonNullable<PodTemplate['metadata']>;
  spec: PodSpec;
  /** The init, regular and ephemeral containers. */
  containers: Container[];
}

export function containersOf(spec: PodSpec): Container[] {
  return [...(spec.initContainers ?? []), ...(spec.containers ?? []), ...(spec.ephemeralContainers ?? [])];
}

/** What a report says of a check. */
export interface CheckInfo {
  /** Such as `ACME001`: letters, digits, `.`, `_` and `-`. Settings and annotations name the check by it. */
  id: string;
  /** What is wrong with an object that fails. */
  title: string;
  severity: 'CRITICAL' | 'HIGH' | 'MEDIUM' | 'LOW';
  /** Why that matters. */
  description?: string;
  remediation?: string;
  /** Default: `Kubernetes Security Check`. */
  category?: string;
  /**
   * Reads the whole object from the API server, with the fields that the mirror drops. Keep their values out of the
   * messages. Default: false.
   */
  live?: boolean;
  /** Runs only where the operator enables it. Default: false. */
  optIn?: boolean;
}

/** What is wrong: a message, or one with the name of the container that it is about. */
export type Fault = string | { message: string; container: string };

/** A rule for the objects of some kinds. */
export interface Check<T extends KubeObject = KubeObject> extends CheckInfo {
  kinds: Kind<T>[];
  /** The object's faults, so none if it passes. It must be pure, and cannot be async. */
  run(object: T): Fault[];
}

/** A rule for the Pods of every kind of workload. */
export interface PodCheck extends CheckInfo {
  /** As a `Check`'s. */
  run(pod: PodView, workload: Workload): Fault[];
}

const isKind = (kind: Partial<Kind> | null): boolean => Boolean(kind?.plural && Array.isArray(kind.dropped));

const definition = z.strictObject({
  id: z
    .string()
    .regex(/^[a-z][\w.-]{0,62}$/i, 'must be up to 63 letters, digits, ".", "_" and "-", from a letter')
    .refine((id) => id.toLowerCase() !== 'all', 'is taken: "all" stands for every check'),
  title: z.string().min(1).max(200),
  severity: z.enum(['CRITICAL', 'HIGH', 'MEDIUM', 'LOW']),
  description: z.string().max(1000).optional(),
  remediation: z.string().max(1000).optional(),
  category: z.string().max(200).optional(),
  live: z.boolean().optional(),
  optIn: z.boolean().optional(),
  kinds: z
    .array(
      z
        .custom<Kind>((kind) => isKind(kind as Kind), {
          error: 'must be a kind, such as Ingress',
          abort: true,
        })
        .refine(({ group, plural }) => group !== '' || plural !== 'secrets', 'Secrets are not audited'),
    )
    .min(1),
  run: z.custom((run) => typeof run === 'function', 'must be a function'),
});

/** Makes a check for objects of `kinds`. Throws a `TypeError` that names what is wrong with the definition. */
export function defineCheck<T extends KubeObject>(check: Check<T>): Check<T> {
  const [issue] = definition.safeParse(check).error?.issues ?? [];
  if (!issue) return check;
  const place = issue.path.length > 0 ? `${issue.path.join('.')}: ` : '';
  throw new TypeError(`Check ${JSON.stringify(check?.id)}: ${place}${issue.message}`);
}

/** Makes a check for every kind of workload, which gets the Pod or its template. */
export function definePodCheck(check: PodCheck): Check<Workload> {
  return {
    ...defineCheck<KubeObject>({ ...check, kinds: WORKLOAD_KINDS } as unknown as Check),
    kinds: WORKLOAD_KINDS,
    run(workload) {
      const { metadata = {}, spec } = podTemplateOf(workload);
      return check.run({ metadata, spec, containers: containersOf(spec) }, workload);
    },
  };
}
