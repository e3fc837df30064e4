// The permissions that a controller's declarations give it to write. The roles grant these, and a run checks its writes
// against them, so that a missing declaration shows under any credentials.
import type { KubeObject } from '../../infra/kube/types.ts';
import { memoized } from '../../infra/primitives/memoized.ts';
import type { Controller, Permission } from '../sdk/controller.ts';
import { keepsStandardStatus, writableKinds } from '../sdk/declarations.ts';
import type { Kind, Verb } from '../sdk/kind.ts';

const DEFAULT_VERBS: readonly Verb[] = ['create', 'patch', 'delete'];
const RULES: Record<Verb, { verbs: string[]; subresource?: string }> = {
  create: { verbs: ['create'] },
  patch: { verbs: ['patch'] },
  delete: { verbs: ['delete'] },
  status: { verbs: ['patch'], subresource: 'status' },
  scale: { verbs: ['get', 'patch'], subresource: 'scale' },
  evict: { verbs: ['create'], subresource: 'eviction' },
};

/** RBAC verbs on a kind, or on a subresource of it. */
export function permissionOn(kind: Kind, verbs: string[], subresource = kind.subresource): Permission {
  const { group, plural, namespaced, onlyIn } = kind;
  const resource = subresource ? `${plural}/${subresource}` : plural;
  return { apiGroups: [group], resources: [resource], verbs, clusterWide: !namespaced, namespace: onlyIn };
}

export function permissionsToWrite(kind: Kind, verbs = kind.verbs ?? DEFAULT_VERBS): Permission[] {
  return verbs.map((verb) => permissionOn(kind, RULES[verb].verbs, RULES[verb].subresource));
}

/** For its writable kinds, and for the status and the finalizer of its own, with whatever `permissions` adds. */
export const writePermissionsOf = memoized((controller: Controller): Permission[] => {
  const all = [
    ...writableKinds(controller).flatMap((kind) => permissionsToWrite(kind)),
    ...(controller.permissions ?? []),
  ];
  if (!controller.for) return all;
  if (!controller.for.verbs || keepsStandardStatus(controller))
    all.push(...permissionsToWrite(controller.for, ['status']));
  if (controller.finalize) all.push(...permissionsToWrite(controller.for, ['patch']));
  return all;
});

/** Says what to declare, unless the controller may write the object in this way. */
export function undeclaredError(
  controller: Controller,
  kind: Kind,
  verb: Verb,
  { metadata }: KubeObject,
): TypeError | undefined {
  const { verbs, subresource = kind.subresource } = RULES[verb];
  const names = subresource ? [`${kind.plural}/${subresource}`, `*/${subresource}`] : [kind.plural];
  const has = (list: string[], wanted: string[]): boolean =>
    list.some((entry) => entry === '*' || wanted.includes(entry));
  const allows = (rule: Permission): boolean =>
    has(rule.resources, names) &&
    has(rule.apiGroups, [kind.group]) &&
    has(rule.verbs, verbs.slice(-1)) &&
    (rule.namespace ?? metadata.namespace) === metadata.namespace;
  if (writePermissionsOf(controller).some(allows)) return undefined;
  return new TypeError(
    `${controller.name} writes a ${kind.kind} in a way that it does not declare: declare allowing(${kind.kind}, ..., '${verb}'), or add the rule to \`permissions\``,
  );
}

export function checkDeclared(...write: Parameters<typeof undeclaredError>): void {
  const error = undeclaredError(...write);
  if (error) throw error;
}
