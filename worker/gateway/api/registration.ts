// Adds and removes clusters for the API. One with an agent gets the manifest that `cluster add --agent` would print.

import { z } from 'zod';
import { isProxyUrl, PROXY_URL_RULE } from '../../../infra/net/proxy.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { gatewayConfigMapName } from '../../fleet/agents.ts';
import { newRegistrationSchema } from '../../fleet/cluster-secret.ts';
import { ruleLabels } from '../../fleet/enablement.ts';
import { type HubAccess, readDeployed } from '../../manifests/stored-functions.ts';
import { toYaml } from '../../manifests/yaml.ts';
import { parseImage, parseJoinLifetime } from '../../model/agent.ts';
import { type Registration, type Registry, RegistryError } from '../../model/cluster.ts';
import { ConfigMap } from '../../sdk/builtin.ts';
import { dnsLabel, type Parser } from '../../sdk/parsers.ts';
import { deleteAgentSpec, writeAgentSpec } from '../agents/agent-spec.ts';
import { HOW_TO_TAKE_AGENTS, invite } from '../agents/invitation.ts';
import { ListedObject } from '../named-object.ts';
import type { FunctionsRuntime } from '../webhooks/enabled.ts';
import type { FleetData } from './fleet-data.ts';
import type { RegisteredCluster } from './schemas/clusters.ts';
import { isoTime } from './schemas/common.ts';

const HUB_TIMEOUT_MS = 10_000;

function parsedBy<Value>(parse: Parser<Value>): z.ZodOptional<z.ZodType<Value, string>> {
  return z
    .string()
    .transform((text, context) => {
      try {
        return parse(text);
      } catch (error) {
        context.addIssue(messageOf(error));
        return z.NEVER;
      }
    })
    .optional();
}

/** They mean what the flags of `cluster add` do. */
const OF_AGENT = {
  crds: z.boolean().optional().describe("Put the functions' CRDs in the manifest"),
  installCrds: z.boolean().optional(),
  webhooks: z.boolean().optional(),
  accountNamespace: parsedBy(dnsLabel),
  agentImage: parsedBy(parseImage),
  agentProxy: z.string().refine(isProxyUrl, PROXY_URL_RULE).optional(),
  joinLifetime: parsedBy(parseJoinLifetime).describe('Such as 30m. Default: 24h'),
};

export const NewCluster = newRegistrationSchema
  .extend({
    kubeconfig: z.string().optional(),
    agent: z
      .boolean()
      .optional()
      .describe('In place of a kubeconfig: the cluster dials in, and `join` says how'),
    ...OF_AGENT,
  })
  .superRefine((body, context) => {
    const strays = body.agent ? ['kubeconfig', 'profile', 'parameters'] : Object.keys(OF_AGENT);
    const message = body.agent ? 'cannot be used with agent: true' : 'needs agent: true';
    for (const field of strays.filter((each) => each in body))
      context.addIssue({ code: 'custom', path: [field], message });
    if (!body.agent && body.kubeconfig === undefined) context.addIssue('needs a kubeconfig, or agent: true');
  });

function hubOf({ runtime }: FleetData, { installation }: Registry): HubAccess {
  return { ...installation, client: runtime.fleet.home.client };
}

export async function register(
  data: FleetData,
  registry: Registry,
  body: z.infer<typeof NewCluster>,
): Promise<{ registration: Registration; join: RegisteredCluster['join'] }> {
  const {
    tenant,
    name,
    kubeconfig = '',
    labels,
    namespaces,
    mode,
    profile,
    parameters,
    grants,
    limits,
  } = body;
  const wanted = { tenant, name, kubeconfig, labels, namespaces, mode, profile, parameters, grants, limits };
  if (!body.agent) return { registration: await registry.register(wanted), join: null };

  const hub = hubOf(data, registry);
  const runtime: FunctionsRuntime = data.runtime;
  const definitions = [...(runtime.definitions ?? [])];
  const gateways = new ListedObject(hub.client, ConfigMap, gatewayConfigMapName(hub), hub.systemNamespace);
  const [published, deployed] = await Promise.all([
    gateways.read(AbortSignal.timeout(HUB_TIMEOUT_MS)),
    runtime.deployed?.all.length ? readDeployed(hub) : undefined,
  ]);
  const ref = { tenant, name };
  const invitation = await invite(hub, published, {
    ...body,
    ref,
    definitions,
    functions: data.roles.functions,
  });
  if (!invitation) throw new RegistryError('conflict', `No gateway takes agents. ${HOW_TO_TAKE_AGENTS}`);

  // The manifest goes by the registration, which may have kept a confinement and labels from an earlier one.
  const registration = await registry.register(wanted, invitation);
  const { member, agent } = registration;
  // A tenant is not shown a function that runs only for others.
  const isEnabled = (deployedAs: string): boolean =>
    runtime.deployed!.all.some((each) => each.name === deployedAs && member && each.isEnabledIn(member));
  const all = [
    ...definitions,
    ...(deployed?.definitionsFor(definitions, ruleLabels(registration), isEnabled) ?? []),
  ];
  const crds = invitation.crdsFor(all);
  const { manifest, spec } = invitation.manifestFor(all, crds, registration.namespaces);
  const warnings = [...invitation.warnings];
  if (deployed?.warnings.length)
    warnings.push('Some deployed functions get no permissions: see `longshore functions`');
  // The token must be returned whatever happens from here on.
  if (agent) {
    const note = { uid: agent.uid, account: invitation.account, spec, crds: {} };
    await writeAgentSpec(hub, ref, note, crds).catch((error: unknown) => {
      data.runtime.log.warn({ cause: messageOf(error) }, "Cannot note what an agent's account is for");
      warnings.push('`cluster sync` will not know what this account is for');
    });
  }
  const fileName = `longshore-agent-${name}.yaml`;
  const join = {
    manifest: manifest.map((object) => `---\n${toYaml(object)}`).join(''),
    fileName,
    command: `kubectl --context ${name} apply --server-side -f ${fileName}`,
    expiresAt: isoTime(invitation.expiresAt),
    warnings,
  };
  return { registration, join };
}

export async function unregister(data: FleetData, registry: Registry, { ref }: Registration): Promise<void> {
  await registry.remove(ref);
  // A registration that is refused may not show that it had an agent.
  await deleteAgentSpec(hubOf(data, registry), ref);
}
