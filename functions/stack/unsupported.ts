import { StackProblem } from './problem.ts';
import { Stack, type StackSpec } from './resources.ts';

interface Schema {
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  items?: Schema;
}

const NO_PODS = 'Pulumi runs in the workers, and not in a pod of its own';
const MAX_NAMED = 10;

/** The fields of the schema that Longshore cannot act on, and why. */
const UNSUPPORTED_FIELDS: ReadonlyMap<string, string> = new Map([
  ['spec.serviceAccountName', `${NO_PODS}, so give it credentials through envRefs`],
  ['spec.workspaceTemplate', NO_PODS],
  ['spec.updateTemplate', 'there are no Update objects'],
  ['spec.workspaceReclaimPolicy', 'no workspace outlives its update, so only Delete is possible'],
  ['spec.paths', 'every new commit starts an update'],
  ['spec.gitAuth.githubApp', 'use accessToken, sshAuth or basicAuth'],
]);

let specSchema: Schema | undefined;

/** Throws if the spec asks for anything that would be ignored, including a field of a newer operator's CRD. */
export function checkSupported(spec: StackSpec): void {
  specSchema ??= (Stack.crd().spec.versions[0]!.schema!.openAPIV3Schema as Schema).properties!.spec!;
  const found = [...unsupportedIn(spec, specSchema, 'spec')];
  if (found.length === 0) return;
  const rest = found.length > MAX_NAMED ? [`and ${found.length - MAX_NAMED} more`] : [];
  throw new StackProblem('SpecInvalid', [...found.slice(0, MAX_NAMED), ...rest].join('; '));
}

function* unsupportedIn(value: unknown, schema: Schema | undefined, path: string): Generator<string> {
  if (!schema) return yield `${path} is not a field that Longshore knows`;
  const why = UNSUPPORTED_FIELDS.get(path);
  if (why) {
    const isMet = isEmpty(value) || (path === 'spec.workspaceReclaimPolicy' && value === 'Delete');
    return isMet ? undefined : yield `${path} is not supported: ${why}`;
  }
  if (typeof value !== 'object' || value === null) return;
  const { properties, items, additionalProperties: others } = schema;
  for (const [name, child] of Object.entries(value)) {
    if (items) yield* unsupportedIn(child, items, `${path}[${name}]`);
    else if (typeof others === 'object') yield* unsupportedIn(child, others, `${path}[${name}]`);
    else if (properties) {
      const known = Object.hasOwn(properties, name) ? properties[name] : undefined;
      yield* unsupportedIn(child, known, `${path}.${name}`);
    }
  }
}

/** Templates render such values for a field that is not in use. */
function isEmpty(value: unknown): boolean {
  return typeof value === 'object' ? Object.keys(value ?? {}).length === 0 : (value ?? '') === '';
}
