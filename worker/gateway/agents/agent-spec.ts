// What an agent's account is for, and which CRDs its member was given. That member cannot be asked, and a tenant can edit
// its registration, so both are noted in the hub's system namespace. The note decides which roles `cluster sync`
// prints, so it is a Secret: many functions may write ConfigMaps there.
import { gunzipSync, gzipSync } from 'node:zlib';
import { z } from 'zod';
import { isApiError } from '../../../infra/kube/errors.ts';
import { getObject, unlessForbidden } from '../../../infra/kube/reads.ts';
import { isMapping } from '../../../infra/primitives/json.ts';
import { attempt } from '../../fleet/registration.ts';
import { accountName, applyObject, specSchema } from '../../manifests/account.ts';
import type { HubAccess } from '../../manifests/stored-functions.ts';
import type { ClusterRef } from '../../model/cluster.ts';
import { CustomResourceDefinition, Secret } from '../../sdk/builtin.ts';

const NOTE_KEY = 'spec.json.gz';

const agentSpecSchema = z.object({
  /** Of the registration's Secret, so that the next registration of its name inherits nothing. */
  uid: z.string(),
  account: z.object({ namespace: z.string(), name: z.string() }),
  spec: specSchema,
  /** By name, each as it was last printed for the member. */
  crds: z.record(z.string(), z.custom<CustomResourceDefinition>(isMapping)),
});

export type AgentSpec = z.infer<typeof agentSpecSchema>;

export async function agentAccountName({ client }: HubAccess, ref: ClusterRef): Promise<string> {
  return accountName((await client.uid()) ?? client.identity, ref, 'agent');
}

async function keyOf(hub: HubAccess, ref: ClusterRef): Promise<{ namespace: string; name: string }> {
  return { namespace: hub.systemNamespace, name: await agentAccountName(hub, ref) };
}

/** The CRDs that are now `printed` replace those of their names in `noted`. */
export async function writeAgentSpec(
  hub: HubAccess,
  ref: ClusterRef,
  noted: AgentSpec,
  printed: CustomResourceDefinition[],
): Promise<void> {
  const crds = { ...noted.crds, ...Object.fromEntries(printed.map((crd) => [crd.metadata.name, crd])) };
  const data = { [NOTE_KEY]: gzipSync(JSON.stringify({ ...noted, crds })).toString('base64') };
  await applyObject(hub.client, Secret, Secret.of({ metadata: await keyOf(hub, ref), data }));
}

export async function readAgentSpec(
  hub: HubAccess,
  ref: ClusterRef,
  uid: string,
): Promise<AgentSpec | undefined> {
  const found = await getObject(hub.client, Secret, await keyOf(hub, ref)).catch(unlessForbidden);
  const packed = Buffer.from(found?.data?.[NOTE_KEY] ?? '', 'base64');
  const { value } = await attempt(() => agentSpecSchema.parse(JSON.parse(gunzipSync(packed).toString())));
  return value?.uid === uid ? value : undefined;
}

export async function deleteAgentSpec(hub: HubAccess, ref: ClusterRef): Promise<void> {
  await hub.client
    .request({ method: 'DELETE', type: Secret, ...(await keyOf(hub, ref)) })
    .catch((error: unknown) => {
      if (!isApiError(error, 403, 404)) throw error;
    });
}
