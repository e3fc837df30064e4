// Reads `spec.workspaceTemplate` and `spec.updateTemplate`. The CRD keeps whatever is in them, as stored Stacks need,
// so they are checked here. What goes into a pod as it is, the API server checks.
import { type Container, parseDuration, type PodTemplateSpec, z } from 'longshore';
import { invalid } from './problem.ts';
import type { StackSpec } from './resources.ts';

/** The operator puts these on its own Workspace and Update objects, which do not exist here. */
const withoutEffect = {
  apiVersion: z.unknown(),
  kind: z.unknown(),
  metadata: z.unknown(),
  status: z.unknown(),
};
const named = z.array(z.looseObject({ name: z.string() })).optional();
const containers = z
  .array(
    z.looseObject({
      name: z.string(),
      env: named,
      envFrom: z.array(z.looseObject({})).optional(),
      volumeMounts: named,
    }),
  )
  .optional();
const texts = z.record(z.string(), z.string()).optional();

const WorkspaceSpec = z
  .strictObject({
    serviceAccountName: z.string(),
    securityProfile: z.enum(['restricted', 'baseline']),
    image: z.string(),
    imagePullPolicy: z.string(),
    env: named,
    envFrom: z.array(z.looseObject({})),
    resources: z.looseObject({}),
    local: z.strictObject({ dir: z.string().regex(/^\/[^\0]*$/, 'must be an absolute path') }),
    podTemplate: z.strictObject({
      metadata: z.strictObject({ labels: texts, annotations: texts }).optional(),
      spec: z.looseObject({ initContainers: containers, containers, volumes: named }).optional(),
    }),
    // A pod needs no Service, and Pulumi's verbose log would hold secrets.
    serviceTemplate: z.unknown(),
    pulumiLogLevel: z.unknown(),
  })
  .partial();

const UpdateSpec = z
  .strictObject({
    parallel: z.int32().min(0),
    message: z.string().max(10_000),
    expectNoChanges: z.boolean(),
    replace: z.array(z.string()),
    target: z.array(z.string()),
    targetDependents: z.boolean(),
    refresh: z.boolean(),
    continueOnError: z.boolean(),
    remove: z.boolean(),
    runProgram: z.boolean(),
    ttlAfterCompleted: z.string().transform(parseDuration).pipe(z.number('must be a duration such as 1h')),
  })
  .partial();

export type Workspace = Pick<
  z.output<typeof WorkspaceSpec>,
  'serviceAccountName' | 'securityProfile' | 'local'
> &
  Pick<Container, 'image' | 'imagePullPolicy' | 'env' | 'envFrom' | 'resources'> & {
    podTemplate?: PodTemplateSpec;
  };

export function workspaceOf({ workspaceTemplate }: StackSpec): Workspace {
  return (read('workspaceTemplate', WorkspaceSpec, workspaceTemplate) ?? {}) as Workspace;
}

/** The options of an update: the Stack's own, with those of its template on top. */
export function updateOptionsOf(spec: StackSpec): z.output<typeof UpdateSpec> {
  const { targets: target, targetDependents, refresh, runProgram } = spec;
  return {
    target,
    targetDependents,
    refresh,
    runProgram,
    ...read('updateTemplate', UpdateSpec, spec.updateTemplate),
  };
}

/** Charts render a null for a field that is not in use, and the operator's CRD drops it. */
function withoutNulls(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value;
  if (Array.isArray(value)) return value.map(withoutNulls);
  const given = Object.entries(value).filter(([, item]) => item !== null);
  return Object.fromEntries(given.map(([name, item]) => [name, withoutNulls(item)]));
}

function read<Spec extends z.ZodType>(
  field: string,
  spec: Spec,
  template: unknown,
): z.output<Spec> | undefined {
  const parsed = z
    .strictObject({ ...withoutEffect, spec })
    .partial()
    .safeParse(withoutNulls(template ?? {}));
  if (parsed.success) return (parsed.data as { spec?: z.output<Spec> }).spec;
  const [issue] = parsed.error.issues as [z.core.$ZodIssue];
  const path = ['spec', field, ...issue.path].join('.');
  const problem =
    issue.code === 'unrecognized_keys'
      ? `${path}.${issue.keys[0]} is not supported`
      : `${path}: ${issue.message}`;
  throw invalid(problem);
}
