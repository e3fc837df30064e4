import type { Context, Stored } from 'longshore';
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
