// Carries out `cluster add --agent`. It cannot reach the member, so it writes the registration in the hub, and gives a
// manifest for whoever can.
import { isApiError } from '../../../infra/kube/errors.ts';
import { getObject } from '../../../infra/kube/reads.ts';
import type { KubeObject, Stored } from '../../../infra/kube/types.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { gatewayConfigMapName, hasAgent, readTerms } from '../../fleet/agents.ts';
import {
  ALL_NAMESPACES,
  checked,
  clusterSecret,
  NAMESPACES_ANNOTATION,
  newRegistrationSchema,
} from '../../fleet/cluster-secret.ts';
import { keepSettings, readSettingsOf } from '../../fleet/kept-settings.ts';
import { attempt, readMetadata } from '../../fleet/registration.ts';
import { readAgentSpec, writeAgentSpec } from '../../gateway/agents/agent-spec.ts';
import { HOW_TO_TAKE_AGENTS, type Invitation, invite } from '../../gateway/agents/invitation.ts';
import { ACCOUNT_ANNOTATION } from '../../manifests/account.ts';
import { refText } from '../../model/cluster.ts';
import { ConfigMap, type Secret } from '../../sdk/builtin.ts';
import { writeHubSecret } from './add.ts';
import { planAgentCrds } from './agent-crds.ts';
import { type Hub, readRegistered, SETTINGS_NOT_KEPT } from './hub.ts';
import { type AddRequest, checkRequest, memberDefinitions, previousSecret } from './proposal.ts';

export interface AgentResult {
  /** For the member, in the order in which to apply them. */
  manifest: KubeObject[];
  /** Undefined after a dry run. */
  secret: Stored<Secret> | undefined;
  /** Of the join token, in epoch milliseconds. */
  expiresAt: number;
  /** The account of an earlier run that the manifest does not take over, as `NAMESPACE/NAME`. */
  abandoned: string | undefined;
  warnings: string[];
}

export async function addAgent(hub: Hub, request: AddRequest): Promise<AgentResult> {
  const { ref, dryRun } = request;
  checkRequest(request);
  const registered = (await readRegistered(hub, ref.tenant)).find((each) => each.ref.name === ref.name);
  const previous = await previousSecret(hub, request, registered);
  if (previous && !request.replace && !(await attempt(() => readTerms(previous))).value?.join) {
    const loss = hasAgent(previous) ? 'cuts its agent off' : 'drops its credentials';
    throw new Error(
      `${refText(ref)} is registered already. Give --replace, which ${loss} until the new manifest is applied. ` +
        '`longshore cluster sync` updates its roles without that',
    );
  }
  const invitation = await inviteTo(hub, request);
  const { account, expiresAt } = invitation;

  // A confinement stays unless it is lifted. A tenant who edits it can only narrow what the flags would grant.
  const key = { namespace: ref.tenant, name: ref.name };
  const kept = { ...(await readSettingsOf(hub.client, key))?.annotations, ...previous?.metadata.annotations };
  const before = readMetadata({ ...key, uid: '', resourceVersion: '', annotations: kept }).options
    ?.namespaces;
  const namespaces = request.namespaces ?? (request.allNamespaces ? undefined : before);
  const { labels, grants } = request;
  // A command that is run again must not undo what was decided since.
  const registration = { ...ref, labels, grants, namespaces, mode: previous ? undefined : request.mode };
  const secret = clusterSecret(checked(newRegistrationSchema, { ...registration, kubeconfig: '' }));

  secret.data = invitation.data;
  Object.assign(secret.metadata.annotations!, {
    ...invitation.annotations,
    ...(request.allNamespaces && before && { [NAMESPACES_ANNOTATION]: ALL_NAMESPACES }),
  });

  const { definitions, warnings } = await memberDefinitions(hub, request, registered);
  const noted = previous && (await readAgentSpec(hub, ref, previous.metadata.uid));
  let crds = invitation.crdsFor(definitions);
  if (previous) {
    const planned = await planAgentCrds(hub, noted, crds, request);
    crds = planned.crds;
    warnings.push(...planned.warnings, ...planned.prunings.map(({ message }) => message));
  }
  warnings.push(...invitation.warnings);
  const { manifest, spec } = invitation.manifestFor(definitions, crds, namespaces);

  const written = await writeHubSecret(hub, { previous }, secret, dryRun);
  // The token must be printed whatever happens from here on.
  if (!dryRun && !(await keepSettings(hub.client, written.metadata).catch(() => false)))
    warnings.push(SETTINGS_NOT_KEPT);
  if (!dryRun) {
    const note = { uid: written.metadata.uid, account, spec, crds: noted?.crds ?? {} };
    await writeAgentSpec(hub, ref, note, crds).catch((error: unknown) =>
      warnings.push(`\`cluster sync\` will not know what this account is for: ${messageOf(error)}`),
    );
  }
  const earlier = previous?.metadata.annotations?.[ACCOUNT_ANNOTATION];
  const abandoned = earlier === invitation.annotations[ACCOUNT_ANNOTATION] ? undefined : earlier;
  return { manifest, secret: dryRun ? undefined : written, expiresAt, abandoned, warnings };
}

async function inviteTo(hub: Hub, request: AddRequest): Promise<Invitation> {
  const key = { namespace: hub.systemNamespace, name: gatewayConfigMapName(hub) };
  const title = `the ConfigMap ${key.namespace}/${key.name}`;
  const found = await getObject(hub.client, ConfigMap, key).catch((cause: unknown) => {
    if (!isApiError(cause, 403)) throw cause;
    throw new Error(`You may not get ${title}, which has the gateways' address and no secret`, { cause });
  });
  const invitation = await invite(hub, found, request);
  if (invitation) return invitation;
  throw new Error(`No gateway takes agents: the hub lacks ${title}. ${HOW_TO_TAKE_AGENTS}`);
}
