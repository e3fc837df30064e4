// Carries out `cluster init`. The hub is a member of its own fleet, so like any other it needs the functions' CRDs, and a
// mode before Longshore first starts.
import { getObject } from '../../../infra/kube/reads.ts';
import { modeRequest } from '../../fleet/cluster-secret.ts';
import { applyObject } from '../../manifests/account.ts';
import { type Definition, resourcesOf } from '../../manifests/crds.ts';
import { converts, crdName } from '../../manifests/webhooks.ts';
import { type Mode, refText } from '../../model/cluster.ts';
import { DeployedFunction } from '../../model/deployed.ts';
import { CustomResourceDefinition, Namespace, type Secret } from '../../sdk/builtin.ts';
import { type CrdPlanOptions, planCrdIn } from '../crd-plan.ts';
import { describeObject } from '../output.ts';
import { type Hub, readContexts } from './hub.ts';
import { isSpared, SPARED } from './proposal.ts';

export interface HubProposal {
  /** In order. Each is described as it reads once it is done. */
  changes: { description: string; make(): Promise<unknown> }[];
  /** The hub's mode afterwards. One that it already has stays, so that a script cannot undo a pause. */
  mode: Mode;
  warnings: string[];
}

/** Decides what the hub lacks. It only reads. */
export async function proposeHub(
  hub: Hub,
  name: string,
  definitions: Definition[],
  { mode, dropFields }: { mode: Mode } & CrdPlanOptions,
): Promise<HubProposal> {
  const { client, systemNamespace: tenant } = hub;
  const changes: HubProposal['changes'] = [];
  const warnings: string[] = [];
  if (!(await getObject(client, Namespace, { name: tenant }))) {
    const make = (): Promise<unknown> =>
      applyObject(client, Namespace, Namespace.of({ metadata: { name: tenant } }));
    changes.push({ description: `created Namespace ${tenant}`, make });
  }

  // The mode comes before the CRDs, which may be all that keeps a running Longshore from writing.
  const known = (await readContexts(hub)).find(({ ref }) => ref.name === name);
  if (!known?.secret) {
    const ref = { tenant, name };
    const request = modeRequest(ref, undefined, mode);
    const description = `created ${describeObject(request.body as Secret)}, which holds the mode of ${refText(ref)}`;
    changes.push({ description, make: () => client.request(request) });
  }

  for (const resource of [...resourcesOf(definitions), DeployedFunction]) {
    const { crd, fault, pruning } = await planCrdIn(client, resource, { dropFields });
    if (!fault) continue;
    const state = `The CRD ${crdName(resource)} is ${fault} in the hub`;
    // Without its webhook, such a CRD would drop the fields that differ between versions.
    if (converts(resource))
      warnings.push(`${state}. It needs a conversion webhook, so apply \`longshore manifests crds\``);
    else if (resource !== DeployedFunction && isSpared(fault, mode)) warnings.push(`${state}. ${SPARED}`);
    else if (pruning) warnings.push(pruning.message);
    else if (crd) {
      const make = (): Promise<unknown> => applyObject(client, CustomResourceDefinition, crd);
      changes.push({ description: `applied ${describeObject(crd)}`, make });
    }
  }
  return { changes, mode: known?.secret ? known.mode : mode, warnings };
}
