// What an agent's account is for. Its member cannot be asked, and a tenant can edit its registration, so `cluster add
// --agent` notes it for `cluster sync` in a ConfigMap of the hub's system namespace.
import { z } from 'zod';
import { isApiError } from '../../../infra/kube/errors.ts';
import { getObject, unlessForbidden } from '../../../infra/kube/reads.ts';
import { parseJson } from '../../../infra/primitives/json.ts';
import type { ClusterRef } from '../../model/cluster.ts';
import { ConfigMap } from '../../sdk/builtin.ts';
import { accountName, applyObject, specSchema } from './account.ts';
import type { Hub } from './hub.ts';

const agentSpecSchema = z.object({
  /** Of the registration's Secret, so that the next registration of its name inherits nothing. */
  uid: z.string(),
  account: z.object({ namespace: z.string(), name: z.string() }),
  spec: specSchema,
});

type AgentSpec = z.infer<typeof agentSpecSchema>;

async function keyOf(
  { client, systemNamespace }: Hub,
  ref: ClusterRef,
): Promise<{ namespace: string; name: string }> {
  return {
    namespace: systemNamespace,
    name: accountName((await client.uid()) ?? client.identity, ref, 'agent'),
  };
}

export async function writeAgentSpec(hub: Hub, ref: ClusterRef, noted: AgentSpec): Promise<void> {
  const data = { spec: JSON.stringify(noted) };
  await applyObject(hub.client, ConfigMap, ConfigMap.of({ metadata: await keyOf(hub, ref), data }));
}

export async function readAgentSpec(hub: Hub, ref: ClusterRef, uid: string): Promise<AgentSpec | undefined> {
  const found = await getObject(hub.client, ConfigMap, await keyOf(hub, ref)).catch(unlessForbidden);
  const { data } = agentSpecSchema.safeParse(parseJson(found?.data?.spec ?? ''));
  return data?.uid === uid ? data : undefined;
}

export async function deleteAgentSpec(hub: Hub, ref: ClusterRef): Promise<void> {
  await hub.client
    .request({ method: 'DELETE', type: ConfigMap, ...(await keyOf(hub, ref)) })
    .catch((error: unknown) => {
      if (!isApiError(error, 403, 404)) throw error;
    });
}
