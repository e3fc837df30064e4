// What the administrator lets definitions do, and the `bind` permissions that Longshore needs for it.
import type { Permission } from 'longshore';
import { isRbacName } from './names.ts';

export interface RoleName {
  kind: 'ClusterRole' | 'Role';
  name: string;
}

/** What an installation lets definitions do. */
export interface Limits {
  /** The roles that may be granted. Default: all. */
  allowedRoles?: readonly RoleName[];
  /** No ClusterRoleBinding is read or written, since it grants outside any list of namespaces. */
  confined?: boolean;
  /** The namespaces that may be written. Default: all. */
  namespaces?: readonly string[];
}

export const RBAC_GROUP = 'rbac.authorization.k8s.io';
export const ALLOWED_ROLES_VARIABLE = 'LONGSHORE_RBAC_ALLOWED_ROLES';

/** Reads `view,ClusterRole/edit,Role/deployer`. Unset or empty means no limit. */
export function parseAllowedRoles(text: string | undefined): RoleName[] | undefined {
  if (!text) return undefined;
  const entries = text.split(',').map((entry) => entry.trim());
  const roles = entries.filter(Boolean).map(parseRole);
  if (roles.length === 0) {
    throw new Error(`${ALLOWED_ROLES_VARIABLE} names no role. Unset it to allow every role.`);
  }
  return roles;
}

function parseRole(entry: string): RoleName {
  const refusal = (cause: string): Error =>
    new Error(`${ALLOWED_ROLES_VARIABLE}: ${JSON.stringify(entry)} ${cause}`);
  const slash = entry.indexOf('/');
  const kind = slash < 0 ? 'ClusterRole' : entry.slice(0, slash);
  const name = entry.slice(slash + 1);
  if (/\s/.test(entry)) throw refusal('has a space in it. Separate roles with commas.');
  if (name.includes('*'))
    throw refusal('has a wildcard, which a bind permission cannot hold. List each role.');
  if ((kind !== 'ClusterRole' && kind !== 'Role') || !isRbacName(name)) {
    throw refusal('is not NAME, ClusterRole/NAME or Role/NAME.');
  }
  return { kind, name };
}

export function sameRole(
  one: { kind: string; name: string },
  other: { kind: string; name: string },
): boolean {
  return one.kind === other.kind && one.name === other.name;
}

export function allowsRole({ allowedRoles }: Limits, role: RoleName): boolean {
  return allowedRoles?.some((allowed) => sameRole(allowed, role)) ?? true;
}

/** Lets Longshore grant a role of this kind without holding that role's permissions itself. */
export function bindPermissions({ allowedRoles }: Limits, kind: RoleName['kind']): Permission[] {
  const rule = { apiGroups: [RBAC_GROUP], resources: [`${kind.toLowerCase()}s`], verbs: ['bind'] };
  if (!allowedRoles) return [rule];
  const names = allowedRoles.filter((role) => role.kind === kind).map(({ name }) => name);
  // A rule with no resourceNames would allow every name.
  return names.length === 0 ? [] : [{ ...rule, resourceNames: [...new Set(names)].sort() }];
}
