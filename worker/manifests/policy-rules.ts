// Merges single RBAC grants into compact rules that allow nothing more.
import type { PolicyRule } from '../sdk/builtin.ts';

/** The right to use one verb on one resource, or on one named object of it. */
export interface RbacGrant {
  group: string;
  resource: string;
  verb: string;
  name?: string;
}

const VERB_ORDER = ['get', 'list', 'watch', 'create', 'update', 'patch', 'delete', 'deletecollection'];

/** Whether `wider` allows all that `grant` does. */
export function covers(wider: RbacGrant, grant: RbacGrant): boolean {
  const parts = ['group', 'resource', 'verb'] as const;
  return (
    parts.every((part) => wider[part] === grant[part] || wider[part] === '*') &&
    (wider.name === undefined || wider.name === grant.name)
  );
}

/** The single grants that the rules allow. */
export function grantsOf(rules: readonly PolicyRule[]): RbacGrant[] {
  return rules.flatMap(({ apiGroups = [], resources = [], resourceNames, verbs }) =>
    apiGroups.flatMap((group) =>
      resources.flatMap((resource) =>
        (resourceNames?.length ? resourceNames : [undefined]).flatMap((name) =>
          verbs.map((verb) => ({ group, resource, verb, name })),
        ),
      ),
    ),
  );
}

/** Rules that allow exactly these grants, merged, and the same in whatever order the grants come. */
export function policyRules(grants: readonly RbacGrant[]): PolicyRule[] {
  const needed = grants.filter(
    (grant) => !grants.some((other) => covers(other, grant) && !covers(grant, other)),
  );
  let rules: PolicyRule[] = needed.map(({ group, resource, verb, name }) => ({
    apiGroups: [group],
    resources: [resource],
    ...(name !== undefined && { resourceNames: [name] }),
    verbs: [verb],
  }));
  for (const list of ['verbs', 'resourceNames', 'resources'] as const) rules = mergeBy(list, rules);
  const sortKey = ({ apiGroups, resources, resourceNames, verbs }: PolicyRule): string =>
    [apiGroups, resources, resourceNames, verbs].join(' ');
  return rules.sort((a, b) => (sortKey(a) < sortKey(b) ? -1 : 1));
}

/** Joins the rules that differ in this list alone, which is the only merge that allows nothing more. */
function mergeBy(list: 'verbs' | 'resourceNames' | 'resources', rules: PolicyRule[]): PolicyRule[] {
  const merged = new Map<string, PolicyRule>();
  for (const rule of rules) {
    const values = rule[list];
    const key = JSON.stringify({ ...rule, [list]: values && [] });
    const joined = [...new Set([...(merged.get(key)?.[list] ?? []), ...(values ?? [])])].sort();
    if (list === 'verbs') joined.sort((a, b) => verbRank(a) - verbRank(b));
    merged.set(key, values ? { ...rule, [list]: joined } : rule);
  }
  return [...merged.values()];
}

function verbRank(verb: string): number {
  return VERB_ORDER.includes(verb) ? VERB_ORDER.indexOf(verb) : VERB_ORDER.length;
}
