// How `deploy`, `promote` and `rollback` change a Function's spec.
import { type DeployedFunction, type FunctionSpec, MOST_HISTORY, shortDigest } from '../../model/deployed.ts';
import type { LabelSelector } from '../../sdk/selector.ts';

type Candidate = NonNullable<FunctionSpec['candidate']>;

/** Without `clusters` or `observe`, the version becomes the current one. Either way it replaces any candidate. */
export function afterDeploy(
  before: Pick<DeployedFunction, 'spec' | 'status'>,
  digest: string,
  { clusters, observe }: { clusters?: LabelSelector | undefined; observe?: boolean | undefined },
): FunctionSpec {
  const { installation, current, history = [] } = before.spec;
  if (clusters || observe) {
    if (digest === current) throw new Error(`${shortDigest(digest)} is the current version already`);
    const candidate = { digest, mode: observe ? 'observe' : 'active', ...(clusters && { clusters }) };
    return { ...before.spec, candidate: candidate as Candidate };
  }
  // A version that never loaded is nothing to go back to.
  const hasFailed = before.status?.versions?.some(
    (each) => each.digest === current && each.state === 'Failed',
  );
  const earlier = [...(current && !hasFailed ? [current] : []), ...history].filter((each) => each !== digest);
  return withHistory({ installation, current: digest }, earlier);
}

/** With `clusters`, the candidate stays one, and writes there. */
export function afterPromotion(before: DeployedFunction, clusters: LabelSelector | undefined): FunctionSpec {
  const { candidate } = before.spec;
  if (!candidate) throw new Error(`${before.metadata.name} has no candidate to promote`);
  const failure = before.status?.versions?.find(({ digest, error }) => digest === candidate.digest && error);
  if (failure) throw new Error(`The candidate cannot be loaded: ${failure.error}`);
  return afterDeploy(before, candidate.digest, { clusters });
}

/** Drops the candidate if there is one, and else the current version. Each rollback goes one further back. */
export function afterRollback(
  { metadata: { name }, spec }: DeployedFunction,
  to: string | undefined,
): FunctionSpec {
  const { installation, current, candidate, history = [] } = spec;
  const earlier = [...(candidate && current ? [current] : []), ...history];
  if (earlier.length === 0)
    throw new Error(`${name} has no earlier version. To stop it, run \`longshore functions remove ${name}\``);
  const at = earlier.findIndex((digest) => digest.startsWith(`sha256:${to?.replace('sha256:', '') ?? ''}`));
  if (at < 0)
    throw new Error(`${name} has no earlier version ${to}. It has ${earlier.map(shortDigest).join(', ')}`);
  return withHistory({ installation, current: earlier[at] }, earlier.slice(at + 1));
}

function withHistory(spec: FunctionSpec, history: string[]): FunctionSpec {
  return history.length > 0 ? { ...spec, history: history.slice(0, MOST_HISTORY) } : spec;
}
