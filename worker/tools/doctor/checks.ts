// The checks that `doctor` makes in any cluster: the connection, permissions, CRDs and expiry.
import type { ClusterConfig } from '../../../infra/kube/config.ts';
import { isApiError, LoginError } from '../../../infra/kube/errors.ts';
import { getObject, unlessForbidden } from '../../../infra/kube/reads.ts';
import type { KubeClient, KubeObject, ResourceType } from '../../../infra/kube/types.ts';
import { settlesWithin } from '../../../infra/primitives/waiting.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { isOverdue, type IssuedToken, issuedTokenOf } from '../../fleet/issued-token.ts';
import { admissionsOf, type Definition, isController, resourcesOf } from '../../manifests/crds.ts';
import { crdName } from '../../manifests/webhooks.ts';
import { CustomResourceDefinition, Role } from '../../sdk/builtin.ts';
import { crdDifferences } from '../../sdk/crd-differences.ts';
import { isSomeoneElses } from '../../sdk/crd.ts';
import { mirroredKinds } from '../../sdk/declarations.ts';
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

type SelfReview = { status?: { userInfo?: { username?: string } } };

/** How a cluster's credentials, permissions and CRDs are mended, which depends on where it came from. */
export type Fixes = Record<'credentials' | 'permissions' | 'crds', string> & { connection?: string };

/** The checks of one cluster, which share a deadline. */
export class ClusterChecks {
  /** Aborts at the deadline. */
  readonly signal: AbortSignal;
  /** These two are set by `connection`. The user is undefined where the cluster does not say, as before 1.28. */
  isReached = false;
  user: string | undefined;
  private readonly deadline: number;

  constructor(
    readonly client: KubeClient,
    readonly fixes: Fixes,
    timeout: number,
  ) {
    this.signal = AbortSignal.timeout(timeout);
    this.deadline = performance.now() + timeout;
  }

  /** Runs one check. An error or a missed deadline becomes a finding, so this never rejects. */
  async run(check: CheckName, step: () => Promise<CheckResult[]>, leastMs = 0): Promise<CheckResult[]> {
    const result = step().catch((error: unknown) =>
      this.signal.aborted ? undefined : [this.failureOf(check, error)],
    );
    const left = Math.max(this.deadline - performance.now(), leastMs);
    const findings = (await settlesWithin(result, left)) && (await result);
    const fix = 'Check that the API server is up and that nothing drops its traffic, or raise --timeout';
    return findings || [failure(check, 'No answer in time', fix)];
  }

  async connection(): Promise<CheckResult[]> {
    const findings = await this.run('connection', async () => {
      const review = await this.client
        .request<SelfReview>({ method: 'POST', type: SELF_REVIEW, body: {}, signal: this.signal })
        .catch((error: unknown) => (isApiError(error, 404) ? undefined : unlessForbidden(error)));
      this.user = review?.status?.userInfo?.username;
      return [ok('connection', this.user ? `Logged in as ${this.user}` : 'It answers')];
    });
    this.isReached = findings[0]?.status === 'ok';
    return findings;
  }

  /** Checks the permissions and the CRDs, if the cluster was reached. The kinds are listed in `namespace`. */
  async installation(
    permissions: () => Promise<CheckResult[]>,
    definitions: Definition[],
    namespace: string | undefined,
  ): Promise<CheckResult[]> {
    if (!this.isReached) return [];
    const crds = (): Promise<CheckResult[]> => this.crds(definitions, namespace);
    return (await Promise.all([this.run('permissions', permissions), this.run('crds', crds)])).flat();
  }

  async permissions(rbac: KubeObject[], who = 'It', client = this.client): Promise<CheckResult[]> {
    const missing = await missingPermissions(client, rbac, this.signal);
    if (missing.length === 0) return [ok('permissions', `${who} has all that it needs`)];
    return [failure('permissions', `${who} may not:`, this.fixes.permissions, describePermissions(missing))];
  }

  async expiries(config: ClusterConfig, warnWithin: number): Promise<CheckResult[]> {
    const token = config.login.type === 'token' ? issuedTokenOf(config.login.token) : undefined;
    const isRenewed = token && !isOverdue(token) && (await this.mayRenew(token));
    return (await expiriesOf(config)).map((expiry) => {
      if (isRenewed && expiry.what === 'token')
        return ok('expiry', `The token ${describeExpiry(expiry.at)}, and is renewed at half its life`);
      const first = expiry.what === 'CA certificate' ? "Rotate the cluster's CA. " : '';
      return checkExpiry(expiry, warnWithin, first + this.fixes.credentials);
    });
  }

  private async mayRenew({ account: { namespace, name } }: IssuedToken): Promise<boolean> {
    if (!this.isReached) return false;
    const rules = [
      { apiGroups: [''], resources: ['serviceaccounts/token'], resourceNames: [name], verbs: ['create'] },
    ];
    const role = Role.of({ metadata: { namespace, name }, rules });
    const missing = await missingPermissions(this.client, [role], this.signal).catch(() => undefined);
    return missing?.length === 0;
  }

  private async crds(definitions: Definition[], namespace: string | undefined): Promise<CheckResult[]> {
    const own = resourcesOf(definitions).map((resource) => this.ownCrd(resource, namespace));
    // A kind that is only read live, as Flux's are by `stack`, may be absent: only a run that asks for it fails.
    const kinds = [
      ...definitions.filter(isController).flatMap(mirroredKinds),
      // The API server accepts a webhook for a kind that it does not serve, and never calls it.
      ...admissionsOf(definitions).map((admission) => admission.for),
    ];
    const others = new Map(
      kinds.filter((kind) => !isResource(kind)).map((kind) => [`${kind.kind} in ${kind.apiVersion}`, kind]),
    );
    const fix = 'Install the project that defines it, or leave the function out, in a fleet with --enable';
    const unserved = [...others].map(async ([title, kind]) =>
      (await this.isUnserved(kind, namespace)) ? failure('crds', `${title} is not served`, fix) : [],
    );
    return (await Promise.all([...own, ...unserved])).flat();
  }

  private async ownCrd(resource: Resource, namespace: string | undefined): Promise<CheckResult> {
    const { client, signal, fixes } = this;
    const name = crdName(resource);
    const installed = await getObject(client, CustomResourceDefinition, { name }, signal).catch(
      (error: unknown) => unlessForbidden(error) ?? ('forbidden' as const),
    );
    if (!installed || (installed === 'forbidden' && (await this.isUnserved(resource, namespace)))) {
      return failure('crds', `${name} is not installed`, fixes.crds);
    }
    if (installed === 'forbidden') return skipped('crds', `${name} may not be read, so it was not compared`);
    if (isSomeoneElses(resource.crd(), installed))
      return ok('crds', `${name} is another project's, and will do`);
    const differences = crdDifferences(resource.crd(), installed).map(({ text }) => text);
    if (differences.length === 0) return ok('crds', `${name} is up to date`);
    return warning(
      'crds',
      `${name} is outdated, so fields may be dropped or refused:`,
      fixes.crds,
      differences,
    );
  }

  /** A 403 does not tell whether the kind is served, so it counts as served. The permissions check reports it. */
  private async isUnserved(type: Kind, namespace: string | undefined): Promise<boolean> {
    const { client, signal } = this;
    try {
      await client.list({ type, namespace, metadataOnly: true, signal }, 1)[Symbol.asyncIterator]().next();
      return false;
    } catch (error) {
      return isApiError(error, 404) || (unlessForbidden(error) ?? false);
    }
  }

  private failureOf(check: CheckName, error: unknown): CheckResult {
    const { credentials, permissions } = this.fixes;
    const message = messageOf(error);
    if (isApiError(error, 401)) return failure(check, 'The cluster refuses the credentials', credentials);
    if (isApiError(error, 403)) return failure(check, message, permissions);
    let fix =
      this.fixes.connection ??
      'Check the address, and that the API server is up and can be reached from here';
    if (error instanceof LoginError)
      fix = "Check that the login's command is installed here, and has what it needs";
    else if (/certificate/i.test(message)) fix = `Check the address and the CA. ${credentials}`;
    return failure(check, message, fix);
  }
}

export function checkExpiry({ what, at }: Expiry, warnWithin: number, fix: string): CheckResult {
  const message = `The ${what} ${describeExpiry(at)}`;
  if (at <= Date.now()) return failure('expiry', message, fix);
  return at - Date.now() < warnWithin ? warning('expiry', message, fix) : ok('expiry', message);
}
