// Carries out `cluster add --agent`. It cannot reach the member, so it registers the hash of a join token in the hub, and
// gives a manifest with the token for whoever can. The token is in that manifest and nowhere else.
import { isApiError } from '../../../infra/kube/errors.ts';
import { getObject } from '../../../infra/kube/reads.ts';
import type { KubeObject, Stored } from '../../../infra/kube/types.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { gatewayConfigMapName, hasAgent, newJoinToken, readTerms } from '../../fleet/agents.ts';
import {
  ALL_NAMESPACES,
  checked,
  clusterSecret,
  NAMESPACES_ANNOTATION,
  newRegistrationSchema,
} from '../../fleet/cluster-secret.ts';
import { keepSettings, readSettingsOf } from '../../fleet/kept-settings.ts';
import { attempt, readMetadata } from '../../fleet/registration.ts';
import { AGENT_NAMESPACE } from '../../manager/settings/agents.ts';
import { AGENT_WEBHOOK_PORT, agentObjects } from '../../manifests/agent.ts';
import { memberCrd } from '../../manifests/member-webhooks.ts';
import { refText } from '../../model/cluster.ts';
import { VERSION } from '../../model/release.ts';
import { ConfigMap, Namespace, type Secret } from '../../sdk/builtin.ts';
import { CLUSTER_ADD, DEFAULT_JOIN_LIFETIME } from '../settings.ts';
import { planAgentCrds, readAgentSpec, writeAgentSpec } from './agent-spec.ts';
import { ACCOUNT_LABEL, accountName, type AccountSpec, memberRbac } from './account.ts';
import { writeHubSecret } from './add.ts';
import { ACCOUNT_ANNOTATION, type Hub, readRegistered, SETTINGS_NOT_KEPT } from './hub.ts';
import {
  type AddRequest,
  checkRequest,
  controllerNames,
  memberDefinitions,
  memberResources,
  previousSecret,
} from './proposal.ts';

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
  const { ref, functions, installCrds, webhooks, dryRun } = request;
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
  const gateways = await readGateways(hub);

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

  const namespace = request.accountNamespace ?? AGENT_NAMESPACE;
  const name = accountName((await hub.client.uid()) ?? hub.client.identity, ref, 'agent');
  const account = `${namespace}/${name}`;
  const expiresAt =
    Date.now() + (request.joinLifetime ?? CLUSTER_ADD.joinLifetime.parse(DEFAULT_JOIN_LIFETIME));
  const { token, data } = newJoinToken(expiresAt);
  secret.data = data;
  Object.assign(secret.metadata.annotations!, {
    [ACCOUNT_ANNOTATION]: account,
    ...(request.allNamespaces && before && { [NAMESPACES_ANNOTATION]: ALL_NAMESPACES }),
  });

  const { definitions, warnings } = await memberDefinitions(hub, request, registered);
  const noted = previous && (await readAgentSpec(hub, ref, previous.metadata.uid));
  const service = { namespace, name, port: AGENT_WEBHOOK_PORT };
  let crds = request.crds
    ? memberResources(definitions).map((each) => memberCrd(each, undefined, service))
    : [];
  if (previous) {
    const planned = await planAgentCrds(hub, noted, crds, request);
    crds = planned.crds;
    warnings.push(...planned.warnings, ...planned.prunings.map(({ message }) => message));
  }
  const image = request.agentImage ?? gateways.image ?? `longshore:${VERSION}`;
  if (!request.agentImage && !gateways.image)
    warnings.push(`No image is published, so the member must have ${image}. Name yours with --agent-image`);
  const { url: gateway, ca } = gateways;
  const invitation = { cluster: refText(ref), gateway, ca, token, proxy: request.agentProxy };
  const controllers = controllerNames(request.definitions);
  // The kubelet renews an agent's token.
  const spec: AccountSpec = {
    functions,
    controllers,
    namespaces,
    installCrds,
    webhooks,
    subjects: [],
    tokenLifetime: 'never',
  };
  const own = [
    ...memberRbac(definitions, { namespace, name }, spec),
    ...agentObjects({ namespace, name }, image, invitation),
  ];
  const manifest = [
    Namespace.of({ metadata: { name: namespace } }),
    ...crds,
    ...own.map((object) => ({
      ...object,
      metadata: { ...object.metadata, labels: { [ACCOUNT_LABEL]: name } },
    })),
  ];

  const written = await writeHubSecret(hub, { previous }, secret, dryRun);
  // The token must be printed whatever happens from here on.
  if (!dryRun && !(await keepSettings(hub.client, written.metadata).catch(() => false)))
    warnings.push(SETTINGS_NOT_KEPT);
  if (!dryRun) {
    const note = { uid: written.metadata.uid, account: { namespace, name }, spec, crds: noted?.crds ?? {} };
    await writeAgentSpec(hub, ref, note, crds).catch((error: unknown) =>
      warnings.push(`\`cluster sync\` will not know what this account is for: ${messageOf(error)}`),
    );
  }
  const earlier = previous?.metadata.annotations?.[ACCOUNT_ANNOTATION];
  const abandoned = earlier === account ? undefined : earlier;
  return { manifest, secret: dryRun ? undefined : written, expiresAt, abandoned, warnings };
}

/** What the gateways have published. */
async function readGateways(hub: Hub): Promise<{ url: string; ca: string; image: string | undefined }> {
  const key = { namespace: hub.systemNamespace, name: gatewayConfigMapName(hub) };
  const title = `the ConfigMap ${key.namespace}/${key.name}`;
  const found = await getObject(hub.client, ConfigMap, key).catch((cause: unknown) => {
    if (!isApiError(cause, 403)) throw cause;
    throw new Error(`You may not get ${title}, which has the gateways' address and no secret`, { cause });
  });
  const { url, ca, image } = found?.data ?? {};
  if (url && ca) return { url, ca, image };
  throw new Error(
    `No gateway takes agents: the hub lacks ${title}. Start one with --agent-url, or set the chart's hub.agents.url`,
  );
}
