// Invites a member's agent, for `cluster add --agent` and the API. The hub gets the hash of a join token, and whoever
// can reach the member gets a manifest. The token is in that manifest and nowhere else.
import type { KubeObject } from '../../../infra/kube/types.ts';
import { newJoinToken } from '../../fleet/agents.ts';
import {
  ACCOUNT_ANNOTATION,
  ACCOUNT_LABEL,
  type AccountRef,
  type AccountSpec,
  controllerNames,
  memberRbac,
  memberResources,
} from '../../manifests/account.ts';
import { AGENT_WEBHOOK_PORT, agentObjects } from '../../manifests/agent.ts';
import type { Definition } from '../../manifests/crds.ts';
import { memberCrd } from '../../manifests/member-webhooks.ts';
import type { HubAccess } from '../../manifests/stored-functions.ts';
import { AGENT_NAMESPACE, DEFAULT_JOIN_LIFETIME, parseJoinLifetime } from '../../model/agent.ts';
import { type AgentRegistration, type ClusterRef, refText } from '../../model/cluster.ts';
import { VERSION } from '../../model/release.ts';
import { type ConfigMap, type CustomResourceDefinition, Namespace } from '../../sdk/builtin.ts';
import { agentAccountName } from './agent-spec.ts';

export const HOW_TO_TAKE_AGENTS = "Start one with --agent-url, or set the chart's hub.agents.url";

/** Named as the flags of `cluster add`. */
export interface InvitationRequest extends Pick<AccountSpec, 'functions' | 'installCrds' | 'webhooks'> {
  ref: ClusterRef;
  /** Those of the image. */
  definitions: Definition[];
  crds?: boolean | undefined;
  accountNamespace?: string | undefined;
  agentImage?: string | undefined;
  agentProxy?: string | undefined;
  /** In milliseconds. */
  joinLifetime?: number | undefined;
}

export interface Invitation extends AgentRegistration {
  account: AccountRef;
  /** Of the join token, in epoch milliseconds. */
  expiresAt: number;
  warnings: string[];
  /** These two take all the member's definitions, with those of deployed functions. */
  crdsFor(definitions: Definition[]): CustomResourceDefinition[];
  /** The member's objects in the order in which to apply them, and what their account is for. */
  manifestFor(
    definitions: Definition[],
    crds: CustomResourceDefinition[],
    namespaces: readonly string[] | undefined,
  ): { manifest: KubeObject[]; spec: AccountSpec };
}

/** `published` is the gateways' ConfigMap. Without it there is nowhere to invite to, and the result is undefined. */
export async function invite(
  hub: HubAccess,
  published: ConfigMap | undefined,
  request: InvitationRequest,
): Promise<Invitation | undefined> {
  const { url: gateway, ca, image: publishedImage } = published?.data ?? {};
  if (!gateway || !ca) return undefined;
  const { ref, functions, installCrds, webhooks, agentProxy: proxy } = request;
  const [namespace, name] = [request.accountNamespace ?? AGENT_NAMESPACE, await agentAccountName(hub, ref)];
  const account = { namespace, name };
  const expiresAt = Date.now() + (request.joinLifetime ?? parseJoinLifetime(DEFAULT_JOIN_LIFETIME));
  const { token, data } = newJoinToken(expiresAt);
  const known = request.agentImage ?? publishedImage;
  const image = known ?? `longshore:${VERSION}`;
  return {
    data,
    annotations: { [ACCOUNT_ANNOTATION]: `${namespace}/${name}` },
    account,
    expiresAt,
    warnings: known
      ? []
      : [`No image is published, so the member must have ${image}. Name yours with --agent-image`],
    crdsFor: (definitions) =>
      (request.crds ? memberResources(definitions) : []).map((resource) =>
        memberCrd(resource, undefined, { ...account, port: AGENT_WEBHOOK_PORT }),
      ),
    manifestFor(definitions, crds, namespaces) {
      // The kubelet renews an agent's token.
      const spec: AccountSpec = {
        functions,
        controllers: controllerNames(request.definitions),
        namespaces: namespaces?.slice(),
        installCrds,
        webhooks,
        subjects: [],
        tokenLifetime: 'never',
      };
      const own = [
        ...memberRbac(definitions, account, spec),
        ...agentObjects(account, image, { cluster: refText(ref), gateway, ca, token, proxy }),
      ];
      const manifest = [
        Namespace.of({ metadata: { name: namespace } }),
        ...crds,
        ...own.map((object) => ({
          ...object,
          metadata: { ...object.metadata, labels: { [ACCOUNT_LABEL]: name } },
        })),
      ];
      return { manifest, spec };
    },
  };
}
