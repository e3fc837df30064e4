// Decides whether a command may apply or print a CRD over the one that is installed. The API server prunes from every
// object each field that its CRD has lost, and an older schema comes back easily: by a rollback, a dropped candidate,
// an old file or an old release. So a command takes its CRD from a plan, which withholds one that would prune unasked.
import { getObject } from '../../infra/kube/reads.ts';
import type { KubeClient } from '../../infra/kube/types.ts';
import { memberCrd } from '../manifests/member-webhooks.ts';
import { crdName } from '../manifests/webhooks.ts';
import { CustomResourceDefinition } from '../sdk/builtin.ts';
import { type CrdDifference, crdDifferences } from '../sdk/crd-differences.ts';
import { isSomeoneElses } from '../sdk/crd.ts';
import type { Resource } from '../sdk/resource.ts';

const MOST_NAMED = 5;

export interface CrdPlanOptions {
  dropFields?: boolean | undefined;
}

export interface Pruning {
  message: string;
  /** The definition also has a field that the installed CRD lacks, so either schema loses data. */
  isConflict: boolean;
}

export interface CrdPlan {
  /** What may be applied or printed. Undefined if it would prune, or another project has installed its own. */
  crd?: CustomResourceDefinition;
  /** Undefined for a CRD that is up to date, or that other project's. */
  fault?: 'missing' | 'outdated';
  differences: CrdDifference[];
  /** Why an outdated CRD must stay. */
  pruning?: Pruning;
}

export function planCrd(
  crd: CustomResourceDefinition,
  installed: CustomResourceDefinition | undefined,
  { dropFields }: CrdPlanOptions = {},
): CrdPlan {
  if (!installed) return { crd, fault: 'missing', differences: [] };
  if (isSomeoneElses(crd, installed)) return { differences: [] };
  const differences = crdDifferences(crd, installed);
  if (differences.length === 0) return { crd, differences };
  const [dropped, added] = [
    differences.filter(({ prunes }) => prunes),
    crdDifferences(installed, crd).filter(({ prunes }) => prunes),
  ];
  if (dropped.length === 0 || dropFields) return { crd, fault: 'outdated', differences };
  const isConflict = added.length > 0;
  const state = isConflict ? `lacks ${named(added)}, but` : 'stays as it is, since';
  const message =
    `The CRD ${crd.metadata.name} ${state} replacing it would prune ${named(dropped)} from every object. ` +
    'Declare that again, or give --drop-fields';
  return { fault: 'outdated', differences, pruning: { message, isConflict } };
}

/** The plan for a resource in a member that can be asked. */
export async function planCrdIn(
  client: KubeClient,
  resource: Resource,
  options: CrdPlanOptions,
): Promise<CrdPlan> {
  const installed = await getObject(client, CustomResourceDefinition, { name: crdName(resource) });
  return planCrd(memberCrd(resource, installed), installed, options);
}

function named(differences: CrdDifference[]): string {
  const paths = differences.slice(0, MOST_NAMED).map(({ path }) => path);
  return paths.join(', ') + (differences.length > MOST_NAMED ? ' and more' : '');
}
