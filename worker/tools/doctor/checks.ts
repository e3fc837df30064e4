import { isApiError } from '../../../infra/kube/api-error.ts';
import { LoginError } from '../../../infra/kube/errors.ts';
import { getObject, unlessForbidden } from '../../../infra/kube/reads.ts';
import type { KubeClient, KubeObject, ResourceType } from '../../../infra/kube/types.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { type Definition, isController, kindsOf, resourcesOf } from '../../manifests/crds.ts';
import { crdName } from '../../manifests/webhooks.ts';
import { settlesWithin } from '../../../infra/primitives/waiting.ts';
import { CustomResourceDefinition } from '../../sdk/builtin.ts';
import { crdDifferences } from '../../sdk/crd-differences.ts';
import { isSomeoneElses } from '../../sdk/crd.ts';
import type { Kind } from '../../sdk/kind.ts';
import { isResource, type Resource } from '../../sdk/resource.ts';
import { describeExpiry, type Expiry } from '../onboarding/expiry.ts';
import { describePermissions, missingPermissions } from '../onboarding/permissions.ts';
import { type Check, failure, type Finding, ok, skipped, warning } from './finding.ts';

const SELF_REVIEW: ResourceType = {
  group: 'authentication.k8s.io',
  version: 'v1',
  kind: 'SelfSubjectReview',
  plural: 'selfsubjectreviews',
  namespaced: false,
};

/** One cluster under examination. */
export interface Patient {
  client: KubeClient;
  /** Aborts at the deadline. */
  signal: AbortSignal;
  deadline: number;
  /** How its credentials, permissions and CRDs are mended, which depends on where it came from. */
  fixes: Record<'credentials' | 'permissions' | 'crds', string>;
}

/** Never rejects, and resolves by the deadline. */
export async function guarded(
  check: Check,
  patient: Patient,
  step: () => Promise<Finding[]>,
): Promise<Finding[]> {
  const result = step().catch((error: unknown) =>
    patient.signal.aborted ? undefined : [failureOf(check, error, patient)],
  );
  const findings = (await settlesWithin(result, patient.deadline - performance.now())) && (await result);
  const fix = 'Check that the API server is up and that nothing drops its traffic, or raise --timeout';
  return findings || [failure(check, 'No answer in time', fix)];
}

/** Who the client is to the cluster. Undefined where the cluster does not say, as before Kubernetes 1.28. */
export async function whoAmI({
  client,
  signal,
}: Pick<Patient, 'client' | 'signal'>): Promise<string | undefined> {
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
  { client, signal, fixes }: Patient,
  rbac: KubeObject[],
  who = 'It',
): Promise<Finding[]> {
  const missing = await missingPermissions(client, rbac, signal);
  if (missing.length === 0) return [ok('permissions', `${who} has all that the functions need`)];
  return [failure('permissions', `${who} may not:`, fixes.permissions, describePermissions(missing))];
}

/** `namespace` is one in which the kinds may be listed. */
export async function checkCrds(
  patient: Patient,
  definitions: Definition[],
  namespace: string | undefined,
): Promise<Finding[]> {
  const own = resourcesOf(definitions).map((resource) => checkOwnCrd(patient, resource, namespace));
  const kinds = definitions.filter(isController).flatMap(kindsOf);
  const others = new Map(
    kinds.filter((kind) => !isResource(kind)).map((kind) => [`${kind.kind} in ${kind.apiVersion}`, kind]),
  );
  const unserved = [...others].map(async ([title, kind]) =>
    (await isUnserved(patient, kind, namespace))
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

export function checkExpiry({ what, at }: Expiry, warnWithin: number, fix: string): Finding {
  const message = `The ${what} ${describeExpiry(at)}`;
  if (at <= Date.now()) return failure('expiry', message, fix);
  return at - Date.now() < warnWithin ? warning('expiry', message, fix) : ok('expiry', message);
}

async function checkOwnCrd(
  patient: Patient,
  resource: Resource,
  namespace: string | undefined,
): Promise<Finding[]> {
  const { client, signal, fixes } = patient;
  const name = crdName(resource);
  const installed = await getObject(client, CustomResourceDefinition, { name }, signal).catch(
    (error: unknown) => unlessForbidden(error) ?? ('forbidden' as const),
  );
  if (!installed || (installed === 'forbidden' && (await isUnserved(patient, resource, namespace)))) {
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

/** A refusal tells nothing, and the check of the permissions reports it. */
async function isUnserved(
  { client, signal }: Patient,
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

function failureOf(check: Check, error: unknown, { fixes }: Patient): Finding {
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
