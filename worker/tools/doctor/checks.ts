// The checks that `doctor` makes in any cluster: the connection, permissions, CRDs and expiry.
import type { ClusterConfig } from '../../../infra/kube/config.ts';
import { isApiError, LoginError } from '../../../infra/kube/errors.ts';
import { getObject, unlessForbidden } from '../../../infra/kube/reads.ts';
import type { KubeClient, KubeObject, ResourceType } from '../../../infra/kube/types.ts';
import { settlesWithin } from '../../../infra/primitives/waiting.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { type Definition, isController, kindsOf, resourcesOf } from '../../manifests/crds.ts';
import { crdName } from '../../manifests/webhooks.ts';
import { CustomResourceDefinition } from '../../sdk/builtin.ts';
import { crdDifferences } from '../../sdk/crd-differences.ts';
import { isSomeoneElses } from '../../sdk/crd.ts';
import type { Kind } from '../../sdk/kind.ts';
import { isResource, type Resource } from '../../sdk/resource.ts';
import {
  describeExpiry,
  describePermissions,
  expiriesOf,
  type Expiry,
  missingPermissions,
} from '../onboarding/credentials.ts';
import { type CheckName, type CheckResult, failure, ok, skipped, warning } from './result.ts';

const SELF_REVIEW: ResourceType = {
  group: 'authentication.k8s.io',
  version: 'v1',
  kind: 'SelfSubjectReview',
  plural: 'selfsubjectreviews',
  namespaced: false,
};

/** The cluster that a check runs against. */
export interface CheckedCluster {
  client: KubeClient;
  /** Aborts at the deadline. */
  signal: AbortSignal;
  deadline: number;
  /** How its credentials, permissions and CRDs are mended, which depends on where it came from. */
  fixes: Record<'credentials' | 'permissions' | 'crds', string>;
}

export function checkedCluster(
  client: CheckedCluster['client'],
  fixes: CheckedCluster['fixes'],
  timeout: number,
): CheckedCluster {
  return { client, fixes, signal: AbortSignal.timeout(timeout), deadline: performance.now() + timeout };
}

/** Runs one check. An error or a missed deadline becomes a finding, so this never rejects. */
export async function runCheck(
  check: CheckName,
  cluster: CheckedCluster,
  step: () => Promise<CheckResult[]>,
): Promise<CheckResult[]> {
  const result = step().catch((error: unknown) =>
    cluster.signal.aborted ? undefined : [failureOf(check, error, cluster)],
  );
  const findings = (await settlesWithin(result, cluster.deadline - performance.now())) && (await result);
  const fix = 'Check that the API server is up and that nothing drops its traffic, or raise --timeout';
  return findings || [failure(check, 'No answer in time', fix)];
}

/** Who the client is to the cluster. Undefined where the cluster does not say, as before Kubernetes 1.28. */
async function whoAmI({
  client,
  signal,
}: Pick<CheckedCluster, 'client' | 'signal'>): Promise<string | undefined> {
  try {
    const { status } = await client.request<{ status?: { userInfo?: { username?: string } } }>({
      method: 'POST',
      type: SELF_REVIEW,
      body: {},
      signal,
    });
    return status?.userInfo?.username;
  } catch (error) {
    if (isApiError(error, 403, 404)) return undefined;
    throw error;
  }
}

export async function checkPermissions(
  { client, signal, fixes }: CheckedCluster,
  rbac: KubeObject[],
  who = 'It',
): Promise<CheckResult[]> {
  const missing = await missingPermissions(client, rbac, signal);
  if (missing.length === 0) return [ok('permissions', `${who} has all that the functions need`)];
  return [failure('permissions', `${who} may not:`, fixes.permissions, describePermissions(missing))];
}

/** `namespace` is one in which the kinds may be listed. */
export async function checkCrds(
  cluster: CheckedCluster,
  definitions: Definition[],
  namespace: string | undefined,
): Promise<CheckResult[]> {
  const own = resourcesOf(definitions).map((resource) => checkOwnCrd(cluster, resource, namespace));
  const kinds = definitions.filter(isController).flatMap(kindsOf);
  const others = new Map(
    kinds.filter((kind) => !isResource(kind)).map((kind) => [`${kind.kind} in ${kind.apiVersion}`, kind]),
  );
  const unserved = [...others].map(async ([title, kind]) =>
    (await isUnserved(cluster, kind, namespace))
      ? [
          failure(
            'crds',
            `${title} is not served`,
            'Install the project that defines it, or keep the function out with --enable',
          ),
        ]
      : [],
  );
  return (await Promise.all([...own, ...unserved])).flat();
}

export function checkExpiry({ what, at }: Expiry, warnWithin: number, fix: string): CheckResult {
  const message = `The ${what} ${describeExpiry(at)}`;
  if (at <= Date.now()) return failure('expiry', message, fix);
  return at - Date.now() < warnWithin ? warning('expiry', message, fix) : ok('expiry', message);
}

async function checkOwnCrd(
  cluster: CheckedCluster,
  resource: Resource,
  namespace: string | undefined,
): Promise<CheckResult[]> {
  const { client, signal, fixes } = cluster;
  const name = crdName(resource);
  const installed = await getObject(client, CustomResourceDefinition, { name }, signal).catch(
    (error: unknown) => unlessForbidden(error) ?? ('forbidden' as const),
  );
  if (!installed || (installed === 'forbidden' && (await isUnserved(cluster, resource, namespace)))) {
    return [failure('crds', `${name} is not installed`, fixes.crds)];
  }
  if (installed === 'forbidden') return [skipped('crds', `${name} may not be read, so it was not compared`)];
  if (isSomeoneElses(resource.crd(), installed))
    return [ok('crds', `${name} is another project's, and will do`)];
  const differences = crdDifferences(resource.crd(), installed);
  if (differences.length === 0) return [ok('crds', `${name} is up to date`)];
  return [
    warning('crds', `${name} is outdated, so fields may be dropped or refused:`, fixes.crds, differences),
  ];
}

/** A 403 does not tell whether the kind is served, so it counts as served. The permissions check reports it. */
async function isUnserved(
  { client, signal }: CheckedCluster,
  type: Kind,
  namespace: string | undefined,
): Promise<boolean> {
  try {
    await client.list({ type, namespace, metadataOnly: true, signal }, 1)[Symbol.asyncIterator]().next();
    return false;
  } catch (error) {
    return isApiError(error, 404) || (unlessForbidden(error) ?? false);
  }
}

function failureOf(check: CheckName, error: unknown, { fixes }: CheckedCluster): CheckResult {
  const message = messageOf(error);
  if (isApiError(error, 401)) return failure(check, 'The cluster refuses the credentials', fixes.credentials);
  if (isApiError(error, 403)) return failure(check, message, fixes.permissions);
  if (error instanceof LoginError) {
    return failure(check, message, "Check that the login's command is installed here, and has what it needs");
  }
  if (/certificate/i.test(message))
    return failure(check, message, `Check the address and the CA. ${fixes.credentials}`);
  return failure(
    check,
    message,
    'Check the address, and that the API server is up and can be reached from here',
  );
}

export async function checkConnection(
  cluster: CheckedCluster,
): Promise<{ connection: CheckResult[]; isReached: boolean; user?: string }> {
  let user: string | undefined;
  const connection = await runCheck('connection', cluster, async () => {
    user = await whoAmI(cluster);
    return [ok('connection', user ? `Logged in as ${user}` : 'It answers')];
  });
  return { connection, isReached: connection[0]?.status === 'ok', user };
}

export async function expiryFindings(
  config: ClusterConfig,
  { fixes }: CheckedCluster,
  expiryWarning: number,
): Promise<CheckResult[]> {
  return (await expiriesOf(config)).map((expiry) => {
    const isCa = expiry.what === 'CA certificate';
    return checkExpiry(
      expiry,
      expiryWarning,
      `${isCa ? "Rotate the cluster's CA. " : ''}${fixes.credentials}`,
    );
  });
}
