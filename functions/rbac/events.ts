import type { Context, Stored } from 'longshore';
import { isOrphan, ownersOf } from './ownership.ts';
import type { Situation } from './situation.ts';
import { describeProblem, type Problem } from './problems.ts';
import { MAX_PROBLEMS } from './status.ts';

/** Records a Warning for each problem, up to as many as a status holds. */
export function warn(
  ctx: Context,
  regarding: Stored,
  problems: (Omit<Problem, 'reason'> & { reason: string })[],
): void {
  for (const problem of problems.slice(0, MAX_PROBLEMS)) {
    ctx.event({ type: 'Warning', reason: problem.reason, message: describeProblem(problem), regarding });
  }
}

/** With the definition gone, there is no status in which to report what it has left. */
export function warnOfOrphans(ctx: Context, { name, bindings, accounts }: Situation): void {
  const message = `RBACDefinition ${name} made this and does not exist, so nothing will revoke it`;
  for (const regarding of [...bindings, ...accounts]) {
    if (isOrphan(regarding) && ownersOf(regarding).includes(name))
      ctx.event({ type: 'Warning', reason: 'Orphaned', message, regarding });
  }
}
