// Asks a cluster which of some roles' permissions a client lacks.
import { isAllowed, reviewRules } from '../../infra/kube/self-reviews.ts';
import type { KubeClient, KubeObject } from '../../infra/kube/types.ts';
import type { PolicyRule } from '../sdk/builtin.ts';
import { covers, grantsOf, type RbacGrant } from './policy-rules.ts';

/** A grant in one namespace, or without one in all. */
interface ScopedGrant extends RbacGrant {
  namespace: string | undefined;
}

export function rulesOf(object: KubeObject | undefined): PolicyRule[] {
  return (object as { rules?: PolicyRule[] | null } | undefined)?.rules ?? [];
}

/** What the roles among `objects` allow and the client may not do. The reviews that it sends change nothing. */
export async function missingPermissions(
  client: KubeClient,
  objects: readonly KubeObject[],
  signal?: AbortSignal,
): Promise<ScopedGrant[]> {
  const roles = objects.filter((object) => rulesOf(object).length > 0);
  const missing = roles.map(async (role) => {
    // Only RBAC lists its rules. A cloud's own authorizer may allow the rest, so each is asked for.
    const doubtful = grantsBeyond(role, await reviewRules(client, role.metadata.namespace, signal));
    const reviews = doubtful.map((grant) => {
      const [resource = '', subresource] = grant.resource.split('/');
      return isAllowed(client, { ...grant, resource, subresource }, signal);
    });
    const answers = await Promise.all(reviews);
    return doubtful.filter((_, index) => !answers[index]);
  });
  return (await Promise.all(missing)).flat();
}

/** One line for each resource, such as `list, watch deployments.apps in namespace shop`. */
export function describePermissions(permissions: readonly ScopedGrant[]): string[] {
  const verbs = new Map<string, string[]>();
  for (const { group, resource, name, namespace, verb } of permissions) {
    const kind = group ? resource.replace(/(?=\/|$)/, `.${group}`) : resource;
    const target = `${kind}${name ? ` named ${name}` : ''} ${namespace ? `in namespace ${namespace}` : 'cluster-wide'}`;
    verbs.set(target, [...(verbs.get(target) ?? []), verb]);
  }
  return [...verbs].map(([target, list]) => `${list.join(', ')} ${target}`);
}

/** What a role grants and `other` does not, in the same words. Either may be absent. */
export function describeExcess(role: KubeObject | undefined, other: KubeObject | undefined): string[] {
  return describePermissions(grantsBeyond(role, rulesOf(other)));
}

function grantsBeyond(role: KubeObject | undefined, rules: PolicyRule[]): ScopedGrant[] {
  const held = grantsOf(rules);
  return grantsOf(rulesOf(role))
    .filter((grant) => !held.some((wider) => covers(wider, grant)))
    .map((grant) => ({ ...grant, namespace: role?.metadata.namespace }));
}
