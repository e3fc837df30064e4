// Asks a cluster which of some roles' permissions a client lacks.
import type { KubeClient, KubeObject } from '../../infra/kube/types.ts';
import type { PolicyRule } from '../sdk/builtin.ts';
import { covers, grantsOf, type RbacGrant } from './policy-rules.ts';

/** A rules review needs a namespace. None can have this name, so only cluster-wide rules answer. */
const NO_NAMESPACE = 'cluster.wide';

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
    const { namespace } = role.metadata;
    const rules = await review(client, 'Rules', { namespace: namespace ?? NO_NAMESPACE }, signal);
    const held = grantsOf(rules?.resourceRules ?? []);
    // Only RBAC lists its rules. A cloud's own authorizer may allow the rest, so each is asked for.
    const doubtful = grantsOf(rulesOf(role))
      .filter((grant) => !held.some((wider) => covers(wider, grant)))
      .map((grant) => ({ ...grant, namespace }));
    const reviews = doubtful.map((grant) => {
      const [resource, subresource] = grant.resource.split('/');
      return review(client, 'Access', { resourceAttributes: { ...grant, resource, subresource } }, signal);
    });
    const answers = await Promise.all(reviews);
    return doubtful.filter((_, index) => answers[index]?.allowed !== true);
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

type ReviewStatus = { resourceRules?: PolicyRule[] | null; allowed?: boolean };

/** Sends a SelfSubjectRulesReview or a SelfSubjectAccessReview. */
async function review(
  client: KubeClient,
  of: 'Rules' | 'Access',
  spec: object,
  signal?: AbortSignal,
): Promise<ReviewStatus | undefined> {
  const kind = `SelfSubject${of}Review`;
  const plural = `${kind.toLowerCase()}s`;
  const type = { group: 'authorization.k8s.io', version: 'v1', kind, plural, namespaced: false };
  return (await client.request<{ status?: ReviewStatus }>({ method: 'POST', type, body: { spec }, signal }))
    .status;
}
