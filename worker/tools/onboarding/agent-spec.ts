// What an agent's account is for, and which CRDs its member was given. That member cannot be asked, and a tenant can edit
// its registration, so the commands note both in the hub's system namespace. The note decides which roles `cluster sync`
// prints, so it is a Secret: many functions may write ConfigMaps there.
import { gunzipSync, gzipSync } from 'node:zlib';
import { z } from 'zod';
import { isApiError } from '../../../infra/kube/errors.ts';
import { getObject, unlessForbidden } from '../../../infra/kube/reads.ts';
import { isMapping } from '../../../infra/primitives/json.ts';
import { attempt } from '../../fleet/registration.ts';
import type { ClusterRef } from '../../model/cluster.ts';
import { CustomResourceDefinition, Secret } from '../../sdk/builtin.ts';
import { type CrdPlanOptions, planCrd, type Pruning } from '../crd-plan.ts';
import { accountName, applyObject, specSchema } from './account.ts';
import type { Hub } from './hub.ts';

const NOTE_KEY = 'spec.json.gz';

const agentSpecSchema = z.object({
  /** Of the registration's Secret, so that the next registration of its name inherits nothing. */
  uid: z.string(),
  account: z.object({ namespace: z.string(), name: z.string() }),
  spec: specSchema,
  /** By name, each as it was last printed for the member. */
  crds: z.record(z.string(), z.custom<CustomResourceDefinition>(isMapping)),
});

type AgentSpec = z.infer<typeof agentSpecSchema>;

interface AgentCrds {
  crds: CustomResourceDefinition[];
  prunings: Pruning[];
  warnings: string[];
}

async function keyOf(
  { client, systemNamespace }: Hub,
  ref: ClusterRef,
): Promise<{ namespace: string; name: string }> {
  return {
    namespace: systemNamespace,
    name: accountName((await client.uid()) ?? client.identity, ref, 'agent'),
  };
}

/** The CRDs that are now `printed` replace those of their names in `noted`. */
export async function writeAgentSpec(
  hub: Hub,
  ref: ClusterRef,
  noted: AgentSpec,
  printed: CustomResourceDefinition[],
): Promise<void> {
  const crds = { ...noted.crds, ...Object.fromEntries(printed.map((crd) => [crd.metadata.name, crd])) };
  const data = { [NOTE_KEY]: gzipSync(JSON.stringify({ ...noted, crds })).toString('base64') };
  await applyObject(hub.client, Secret, Secret.of({ metadata: await keyOf(hub, ref), data }));
}

export async function readAgentSpec(hub: Hub, ref: ClusterRef, uid: string): Promise<AgentSpec | undefined> {
  const found = await getObject(hub.client, Secret, await keyOf(hub, ref)).catch(unlessForbidden);
  const packed = Buffer.from(found?.data?.[NOTE_KEY] ?? '', 'base64');
  const { value } = await attempt(() => agentSpecSchema.parse(JSON.parse(gunzipSync(packed).toString())));
  return value?.uid === uid ? value : undefined;
}

export async function deleteAgentSpec(hub: Hub, ref: ClusterRef): Promise<void> {
  await hub.client
    .request({ method: 'DELETE', type: Secret, ...(await keyOf(hub, ref)) })
    .catch((error: unknown) => {
      if (!isApiError(error, 403, 404)) throw error;
    });
}

/**
 * Those of `wanted` that may be printed for a member which is registered already. Two CRDs stand in for the installed
 * one: the last that was printed, and the hub's, which has the fields of every version that was ever current.
 */
export async function planAgentCrds(
  hub: Hub,
  noted: AgentSpec | undefined,
  wanted: CustomResourceDefinition[],
  options: CrdPlanOptions,
): Promise<AgentCrds> {
  const planned: AgentCrds = { crds: [], prunings: [], warnings: [] };
  for (const crd of wanted) {
    const { name } = crd.metadata;
    // Only the watcher knows which version it has installed.
    if (noted?.spec.installCrds && !noted.crds[name] && !options.dropFields) {
      planned.warnings.push(
        `The CRD ${name} is left to the watcher's --install-crds. --drop-fields prints it all the same`,
      );
      continue;
    }
    const inHub = await getObject(hub.client, CustomResourceDefinition, { name }).catch(unlessForbidden);
    const [pruning] = [noted?.crds[name], inHub].flatMap(
      (known) => planCrd(crd, known, options).pruning ?? [],
    );
    if (pruning) planned.prunings.push(pruning);
    else planned.crds.push(crd);
  }
  return planned;
}
