import { ConnectionError } from '../../../infra/kube/errors.ts';
import { getObject, unlessForbidden } from '../../../infra/kube/reads.ts';
import type { KubeObject, Stored } from '../../../infra/kube/types.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { converts, crdName } from '../../manifests/webhooks.ts';
import { CustomResourceDefinition, Namespace, type Secret } from '../../sdk/builtin.ts';
import { crdDifferences } from '../../sdk/crd-differences.ts';
import { isSomeoneElses } from '../../sdk/crd.ts';
import { describeObject } from '../dev/summary.ts';
import { type Report, revokeCommand } from './account.ts';
import { checkEndpoint, hubSecretOf, merged, writeHubSecret } from './hub-secret.ts';
import { applyObject } from './objects.ts';
import { type AddRequest, ANCHOR_ANNOTATION, type MemberAccess, type Proposal, propose } from './proposal.ts';
import type { Hub } from './registrations.ts';
import { issueToken, listAnchors, revokeToken, tokenAnchor } from './token.ts';
import { verifySubjects, verifyToken } from './verify.ts';

export interface Added {
  proposal: Proposal;
  secret: Stored<Secret>;
  /** Undefined with a profile. */
  token: { expiresAt: number | undefined } | undefined;
  /** The member's Secret that keeps the previous token valid. */
  previousAnchor: string | undefined;
  /** What was done in the member. */
  changes: string[];
  warnings: string[];
}

export interface Preview {
  proposal: Proposal;
  inMember: KubeObject[];
  /** Without its data. */
  inHub: KubeObject;
  warnings: string[];
}

/** What `addCluster` would write. */
export async function previewCluster(hub: Hub, member: MemberAccess, request: AddRequest): Promise<Preview> {
  const { proposal, crds, warnings } = await prepare(hub, member, request);
  const { account, rbac, terms, previous } = proposal;
  const inMember = [
    ...(proposal.lacksNamespace ? [Namespace.of({ metadata: { name: account.ref.namespace } })] : []),
    ...crds,
    ...account.objectsOf(rbac, terms),
    ...(proposal.registration.profile ? [] : [tokenAnchor(account.ref, terms.tokenLifetime)]),
  ];
  const { apiVersion, kind, metadata } = merged(previous, hubSecretOf(proposal, request.pool));
  const { namespace, name, labels, annotations } = metadata;
  return {
    proposal,
    inMember,
    inHub: { apiVersion, kind, metadata: { namespace, name, labels, annotations } },
    warnings,
  };
}

/**
 * Makes credentials in the member, checks them, and registers them in the hub. Until that last write the earlier
 * registration keeps all that it had, so a failure at any step leaves it working.
 */
export async function addCluster(hub: Hub, member: MemberAccess, request: AddRequest): Promise<Added> {
  const { proposal, crds, warnings } = await prepare(hub, member, request);
  const { account, rbac, terms, previous, isMoving } = proposal;
  const { client } = member;
  const changes: string[] = [];
  const report: Report = (line) => changes.push(line);
  const anchor = proposal.registration.profile ? undefined : tokenAnchor(account.ref, terms.tokenLifetime);
  let hubState = previous ? 'The registration is unchanged.' : 'Nothing is registered.';
  let isTokenInUse = false;
  try {
    if (proposal.lacksNamespace) {
      await applyObject(client, Namespace, Namespace.of({ metadata: { name: account.ref.namespace } }));
      report(`created Namespace ${account.ref.namespace}`);
    }
    for (const crd of crds)
      report(`applied ${describeObject(await applyObject(client, CustomResourceDefinition, crd))}`);
    await account.widen(rbac, terms, report);
    // Listed before this run's own, so that the token of a run that starts later is never among them.
    const older = account.terms ? await listAnchors(client, account.ref) : [];
    const token = anchor && (await issueToken(client, account.ref, anchor, terms.tokenLifetime));
    const { config } = member;
    warnings.push(
      ...(await (token ? verifyToken(config, proposal, token.value) : verifySubjects(config, proposal))),
    );

    const login = token && { token: token.value, anchor: anchor.metadata.name };
    const secret = await writeHubSecret(hub, proposal, hubSecretOf(proposal, request.pool, login)).catch(
      (error: unknown) => {
        if (error instanceof ConnectionError)
          [isTokenInUse, hubState] = [true, 'The hub may have taken the registration.'];
        throw error;
      },
    );
    [isTokenInUse, hubState] = [true, 'The cluster is registered, and only the tidying up failed.'];
    if (anchor) report(`created ${describeObject(anchor)}, which the token is bound to`);

    await account.narrow(rbac, terms, report);
    // A process that is cut off from the hub still uses the previous token.
    const inUse = isMoving ? undefined : previous?.metadata.annotations?.[ANCHOR_ANNOTATION];
    for (const name of older.filter((each) => each !== inUse))
      await revokeToken(client, account.ref, name, report);
    const previousAnchor = older.find((name) => name === inUse);
    return {
      proposal,
      secret,
      token: token && { expiresAt: token.expiresAt },
      previousAnchor,
      changes,
      warnings,
    };
  } catch (error) {
    if (anchor && !isTokenInUse && changes.length + Number(account.terms !== undefined) > 0) {
      await revokeToken(client, account.ref, anchor.metadata.name, () => undefined).catch(() =>
        report(`perhaps created ${describeObject(anchor)}`),
      );
    }
    const made =
      changes.length > 0
        ? ['In the member:', ...changes.map((line) => `  ${line}`)]
        : ['The member is as it was.'];
    const undo =
      changes.length > 0 && !account.terms && !isTokenInUse
        ? [`To undo: ${revokeCommand([account.ref.name])}`]
        : [];
    const lines = [messageOf(error), ...made, `${hubState} It is safe to run this again.`, ...undo];
    throw new Error(lines.join('\n'), { cause: error });
  }
}

async function prepare(
  hub: Hub,
  member: MemberAccess,
  request: AddRequest,
): Promise<{ proposal: Proposal; crds: CustomResourceDefinition[]; warnings: string[] }> {
  const proposal = await propose(hub, member, request);
  await checkEndpoint(proposal);
  await writeHubSecret(hub, proposal, hubSecretOf(proposal, request.pool), true);

  const crds: CustomResourceDefinition[] = [];
  const warnings: string[] = [];
  for (const resource of proposal.resources) {
    const [name, crd] = [crdName(resource), resource.crd()];
    const installed = await getObject(member.client, CustomResourceDefinition, { name }).catch(
      (error: unknown) => unlessForbidden(error) ?? crd,
    );
    if (installed && (isSomeoneElses(crd, installed) || crdDifferences(crd, installed).length === 0))
      continue;
    const state = `The CRD ${name} is ${installed ? 'outdated' : 'missing'} in the member`;
    // Without its webhook, such a CRD would drop the fields that differ between versions.
    if (converts(resource))
      warnings.push(`${state}. It needs a conversion webhook there, so install it yourself`);
    else if (request.crds) crds.push(crd);
    else if (installed || !proposal.terms.installCrds) warnings.push(`${state}. Run this again with --crds`);
  }
  const { endpoint } = proposal;
  if (endpoint.insecureSkipTlsVerify)
    warnings.push("The member's certificate is not verified, as your kubeconfig says");
  if (member.config.proxyUrl && !endpoint.proxyUrl)
    warnings.push("Your kubeconfig's proxy-url is not registered");
  return { proposal, crds, warnings };
}
