// The backend stacks in which a Stack may have resources: an up has begun in each, and no destroy has emptied it.
import { StackProblem } from './problem.ts';
import type { ProjectInfo, PulumiOutcome } from './pulumi/types.ts';
import type { Deployment, Stack } from './resources.ts';

export type Deployed = Pick<Stack, 'status'>;

export const SKIP_DESTROY = 'set spec.destroyOnFinalize to false';

export function without(deployments: Deployment[] | undefined, id: string): Deployment[] {
  return (deployments ?? []).filter((deployment) => deployment.id !== id);
}

/** The project to destroy next. The operator's CRD keeps only `projectInfo`. */
export function deployedProjectOf({ status }: Deployed): ProjectInfo | undefined {
  return status?.deployments?.at(-1)?.project ?? status?.projectInfo;
}

/** After an edit, the spec may name a stack that is someone else's. */
export function checkDeployed({ status }: Deployed, id: string): void {
  const deployments = status?.deployments ?? [];
  const latest = deployments.at(-1);
  if (!latest || deployments.some((deployment) => deployment.id === id)) return;
  throw new StackProblem(
    'SpecInvalid',
    `This Stack deployed the stack ${latest.stack} of the project ${latest.project.name}, and spec.stack or ` +
      `the backend has changed since. To destroy it, change them back. To leave it, ${SKIP_DESTROY}`,
  );
}

/**
 * Turns a destroy that found no stack into a failure if Pulumi may have looked in the wrong place, such as an empty
 * mount.
 */
export function judgeAbsence(
  { status }: Deployed,
  outcome: PulumiOutcome,
  isBackendKnown: boolean,
): PulumiOutcome {
  if (outcome.state !== 'succeeded' || !outcome.wasAbsent) return outcome;
  const { deployments, lastUpdate } = status ?? {};
  const isDeployed = deployments ? deployments.length > 0 : Boolean(lastUpdate?.lastSuccessfulCommit);
  if (isBackendKnown && !isDeployed) return outcome;
  const doubt = isBackendKnown
    ? `${outcome.message}, though this Stack deployed it. Check spec.stack, the backend and its storage`
    : 'The source is not in use, and the default backend has no such stack. Name its backend in spec.backend';
  const message = `${doubt}. If it is already destroyed, as by another Stack that names it, ${SKIP_DESTROY}`;
  return { ...outcome, state: 'failed', message };
}
