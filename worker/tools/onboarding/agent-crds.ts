// Decides which CRDs to print for a member behind an agent, whose installed ones cannot be read.
import { getObject, unlessForbidden } from '../../../infra/kube/reads.ts';
import type { AgentSpec } from '../../gateway/agents/agent-spec.ts';
import { CustomResourceDefinition } from '../../sdk/builtin.ts';
import { type CrdPlanOptions, planCrd, type Pruning } from '../crd-plan.ts';
import type { Hub } from './hub.ts';

interface AgentCrds {
  crds: CustomResourceDefinition[];
  prunings: Pruning[];
  warnings: string[];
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
