// Inspects credentials for `cluster add` and `doctor`: which permissions they lack, and when they expire.
import { createClient } from '../../../infra/kube/client.ts';
import type { ClusterConfig } from '../../../infra/kube/config.ts';
import { readPem, tokenExpiry } from '../../../infra/kube/stored-credential.ts';
import type { KubeClient, KubeObject } from '../../../infra/kube/types.ts';
import { certificatesIn, expiryOf } from '../../gateway/certificates/pem.ts';
import { covers, grantsOf, type RbacGrant } from '../../manifests/policy-rules.ts';
import type { PolicyRule } from '../../sdk/builtin.ts';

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

const DAY_MS = 86_400_000;

export interface Expiry {
  what: string;
  /** In epoch milliseconds. */
  at: number;
}

/** What expires among a config's credentials. A token that a plugin or the kubelet renews is left out. */
export async function expiriesOf({ login, ca, clientCertificate }: ClusterConfig): Promise<Expiry[]> {
  const [leaf] = clientCertificate
    ? certificatesIn(await readPem(clientCertificate.cert, 'client certificate'))
    : [];
  const authorities = ca ? certificatesIn(await readPem(ca, 'certificate authority')) : [];
  const times = {
    token: login.type === 'token' ? tokenExpiry(login.token) : undefined,
    'client certificate': leaf && expiryOf(leaf),
    // A bundle holds the old CA beside its successor during a rotation.
    'CA certificate': authorities.length > 0 ? Math.max(...authorities.map(expiryOf)) : undefined,
  };
  return Object.entries(times).flatMap(([what, at]) => (typeof at === 'number' ? { what, at } : []));
}

/** Such as `expires on 2027-03-01T12:00:00Z, in 65 days`. */
export function describeExpiry(at: number): string {
  const time = new Date(at).toISOString().replace(/\.\d+/, '');
  const left = at - Date.now();
  if (left <= 0) return `expired on ${time}`;
  const [unit, length] =
    left >= 2 * DAY_MS ? ['days', DAY_MS] : left >= 7_200_000 ? ['hours', 3_600_000] : ['minutes', 60_000];
  return `expires on ${time}, in ${Math.round(left / length)} ${unit}`;
}

/** Connects with these credentials for as long as `use` takes. */
export async function withClient<T>(
  config: ClusterConfig,
  use: (client: KubeClient) => Promise<T>,
): Promise<T> {
  const client = await createClient(config);
  try {
    return await use(client);
  } finally {
    await client.close();
  }
}
