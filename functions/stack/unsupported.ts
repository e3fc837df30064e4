import { invalid } from './problem.ts';
import { Stack, type StackSpec } from './resources.ts';
import { RUNNER, type Settings } from './settings.ts';
import { updateOptionsOf, workspaceOf } from './templates.ts';

interface Schema {
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  items?: Schema;
}

const MAX_NAMED = 10;
const NEEDS_POD = `with ${RUNNER}=local, Pulumi runs in the workers, and not in a pod of its own`;

type Reasons = Readonly<Record<string, string>>;

/** The fields of the schema that Longshore cannot act on, and why. */
const NEVER: Reasons = {
  'spec.paths': 'every new commit starts an update',
  'spec.gitAuth.githubApp': 'use accessToken, sshAuth or basicAuth',
};
const UNSUPPORTED: Record<Settings['runner'], Reasons> = {
  pod: NEVER,
  local: { ...NEVER, 'spec.serviceAccountName': NEEDS_POD, 'spec.workspaceTemplate': NEEDS_POD },
};

let specSchema: Schema | undefined;

/** Throws if the spec asks for anything that would be ignored, including a field of a newer operator's CRD. */
export function checkSupported(spec: StackSpec, runner: Settings['runner']): void {
  specSchema ??= (Stack.crd().spec.versions[0]!.schema!.openAPIV3Schema as Schema).properties!.spec!;
  const found = [...unsupportedIn(spec, specSchema, 'spec', UNSUPPORTED[runner])];
  if (!['Retain', 'Delete'].includes(spec.workspaceReclaimPolicy || 'Retain'))
    found.push('spec.workspaceReclaimPolicy must be Retain or Delete');
  if (found.length === 0) {
    for (const read of [workspaceOf, updateOptionsOf]) read(spec);
    return;
  }
  const rest = found.length > MAX_NAMED ? [`and ${found.length - MAX_NAMED} more`] : [];
  throw invalid([...found.slice(0, MAX_NAMED), ...rest].join('; '));
}

function* unsupportedIn(
  value: unknown,
  schema: Schema | undefined,
  path: string,
  reasons: Reasons,
): Generator<string> {
  if (!schema) return yield `${path} is not a field that Longshore knows`;
  if (reasons[path]) return isEmpty(value) ? undefined : yield `${path} is not supported: ${reasons[path]}`;
  if (typeof value !== 'object' || value === null) return;
  const { properties, items, additionalProperties: others } = schema;
  for (const [name, child] of Object.entries(value)) {
    if (items) yield* unsupportedIn(child, items, `${path}[${name}]`, reasons);
    else if (typeof others === 'object') yield* unsupportedIn(child, others, `${path}[${name}]`, reasons);
    else if (properties) {
      const known = Object.hasOwn(properties, name) ? properties[name] : undefined;
      yield* unsupportedIn(child, known, `${path}.${name}`, reasons);
    }
  }
}

/** Templates render such values for a field that is not in use. */
function isEmpty(value: unknown): boolean {
  return typeof value === 'object' ? Object.keys(value ?? {}).length === 0 : (value ?? '') === '';
}
